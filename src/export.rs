//! Writing a model as an ONNX file.

use std::path::Path;

use rustc_hash::FxHashMap;
use tenon_lower::planning::pipeline;
use tenon_onnx::OutputValues;
use tenon_onnx::proto::{ModelProto, StringStringEntryProto};
use tenon_relay::{Obstacle, Origin, Primitives, TypeError};
use tenon_te::Bindings;

use crate::boundary::Boundary;
use crate::files::Draft;
use crate::port::by_position;
use crate::{Array, DType, Error, Model, Options, ValuePort, ValueType};

/// A protocol buffer can be no longer.
const MOST_BYTES: usize = i32::MAX as usize;
/// Smaller tensors stay in the model's own file, where shapes are inferred from them.
const SMALLEST_EXTERNAL: usize = 1024;
/// External tensors start on pages, so that they can be mapped.
const PAGE: usize = 4096;

/// How [`Model::export_onnx`] writes a model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Export {
    opset: i64,
    optimized: Option<Options>,
    inputs: Vec<(String, Array)>,
}

impl Default for Export {
    fn default() -> Self {
        Self { opset: 18, optimized: None, inputs: Vec::new() }
    }
}

impl Export {
    /// The model as it was loaded, at opset 18.
    pub fn new() -> Self {
        Self::default()
    }

    /// The version of ONNX's operators, from 14 to 26.
    pub fn opset(self, opset: i64) -> Self {
        Self { opset, ..self }
    }

    /// Writes the model as it is after the rewrites that these options choose, with small constants folded.
    pub fn optimized(self, options: &Options) -> Self {
        Self { optimized: Some(options.clone()), ..self }
    }

    /// A value of an input, for what the model leaves open. If it decides an axis or a rank, it becomes a
    /// constant of the file. Any other input stays one.
    pub fn input(mut self, name: &str, value: Array) -> Self {
        self.inputs.push((name.to_owned(), value));
        self
    }
}

impl Model {
    /// Writes it as an ONNX file of standard operators. Past 2 GB, its weights go to a file beside that,
    /// whose name has `.data` added.
    ///
    /// ```
    /// use tenon::{Export, Model};
    ///
    /// let folder = tempfile::tempdir()?;
    /// let path = folder.path().join("model.onnx");
    /// Model::parse("fn (%x: Tensor[(n, 4), float32]) { nn.softmax(%x) }")?.export_onnx(&path, &Export::new())?;
    /// assert_eq!(Model::load(&path)?.inputs()[0].ty.to_string(), "Tensor[(n, 4), float32]");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn export_onnx(&self, path: impl AsRef<Path>, export: &Export) -> Result<(), Error> {
        write(self.to_onnx(export)?, path.as_ref())
    }

    pub(crate) fn to_onnx(&self, export: &Export) -> Result<ModelProto, Error> {
        let is_numbers = |port: &ValuePort| matches!(port.ty, ValueType::Tensor { dtype, .. } if dtype != DType::Str);
        if let Some(port) = self.signature().inputs.iter().find(|port| !is_numbers(port)) {
            let message = format!(
                "a model that takes {} cannot be exported, as this does for {:?}",
                port.ty, port.name
            );
            return Err(Error::program(message, &Origin::Unknown));
        }
        let given = by_position(&self.inputs(), export.inputs.iter().cloned())?;
        let (model, decided) = self.clone().imported_for(&given)?;
        let model = model.self_contained()?;
        model.check_entry()?;
        let boundary = model.boundary();
        // No operator that could be exported reads the key of a run's strings.
        let key = boundary
            .iter()
            .filter(|own| own.strings.is_some())
            .filter_map(|_| model.inputs().pop());
        let key: Vec<_> = key.map(|port| (port.name, Array::scalar(0i64))).collect();
        let (model, program) =
            model.with_constant_inputs(key.into_iter())?.into_primitives(export, decided)?;
        let settings = export.optimized.as_ref().map(|options| options.for_one_model().settings());
        let optimizer = settings.as_ref().map(|settings| {
            move |flow| match pipeline::optimized(flow, settings) {
                Ok((flow, _)) => Ok(flow),
                Err(fault) => Err(tenon_relay::Error::from(TypeError::Invalid(fault.to_string()))),
            }
        });
        let values =
            boundary.as_deref().map(|Boundary { declared, assemblies, strings, .. }| {
                OutputValues {
                    outputs: declared
                        .outputs
                        .iter()
                        .map(|port| &*port.name)
                        .zip(assemblies.iter().flatten())
                        .collect(),
                    strings: strings.as_deref(),
                }
            });
        let suffix = if values.is_some() { ".tensor" } else { "" };
        let inputs = model.inputs().into_iter().map(|port| port.name).collect();
        let outputs = model.outputs().into_iter().map(|port| port.name + suffix).collect();
        let written = tenon_onnx::Export {
            opset: export.opset,
            inputs,
            outputs,
            values,
            optimizer: optimizer.as_ref().map(|own| own as _),
        };
        let mut file = written.model(&program).map_err(|fault| self.locate(fault))?;
        let is_own = |key: &str| key != "producer" && key.split(' ').next() != Some("opset");
        let own = self.metadata.iter().filter(|(key, _)| is_own(key));
        file.metadata_props = own.map(|(key, value)| entry(key, value)).collect();
        Ok(file)
    }

    /// The model without the inputs that are `decided` or that decide an axis, and its primitives.
    fn into_primitives(
        mut self,
        export: &Export,
        mut decided: Vec<String>,
    ) -> Result<(Self, Primitives), Error> {
        loop {
            let value = |name: &String| export.inputs.iter().find(|(own, _)| own == name).cloned();
            self = self.with_constant_inputs(decided.iter().filter_map(value))?;
            let (positions, fault) = match Primitives::of(&self.module) {
                Ok(program) => return Ok((self, program)),
                Err(Obstacle::Values(positions, fault)) => (positions, fault),
                Err(Obstacle::Fault(fault)) => return Err(self.locate(fault)),
            };
            let name = |&at: &usize| {
                self.module.graph[self.parameters()[at]]
                    .variable_name()
                    .unwrap_or_default()
                    .to_owned()
            };
            decided = positions.iter().map(name).collect();
            if let Some(name) = decided.iter().find(|name| value(name).is_none()) {
                let message = format!(
                    "the input {name:?} decides an axis, so it needs a value to be exported"
                );
                return Err(self.locate(Error::program(message, &fault.origin)));
            }
        }
    }

    fn with_constant_inputs(
        self,
        values: impl Iterator<Item = (String, Array)>,
    ) -> Result<Self, Error> {
        let (mut constants, mut bindings, ports) =
            (FxHashMap::default(), Bindings::new(), self.inputs());
        for (name, value) in values {
            let is_named = |id: &&_| self.module.graph[**id].variable_name() == Some(&name);
            let found = self
                .parameters()
                .iter()
                .find(is_named)
                .zip(ports.iter().find(|port| port.name == name));
            let (&id, port) = found.ok_or_else(|| {
                Error::program(format!("{name:?} is no input that can be fixed"), &Origin::Unknown)
            })?;
            port.accept(&value, &mut bindings)?;
            constants.insert(id, value);
        }
        Ok(if constants.is_empty() { self } else { self.specialized_to(&constants, &bindings) })
    }
}

fn entry(key: &str, value: impl ToString) -> StringStringEntryProto {
    StringStringEntryProto { key: key.to_owned(), value: value.to_string() }
}

pub(crate) fn write(model: ModelProto, path: &Path) -> Result<(), Error> {
    Ok(drafts(model, path, MOST_BYTES)?.into_iter().try_for_each(Draft::commit)?)
}

/// The file of a model, after that of its weights if it would be longer than `most_bytes` with them.
fn drafts(mut model: ModelProto, path: &Path, most_bytes: usize) -> Result<Vec<Draft>, Error> {
    let mut drafts = Vec::new();
    if model.encoded_bytes() > most_bytes {
        let beside = path.with_added_extension("data");
        let location = beside.file_name().unwrap_or_default().to_string_lossy();
        let mut end: usize = 0;
        drafts.push(Draft::new(&beside, |out| {
            for tensor in model.graph.iter_mut().flat_map(|graph| &mut graph.initializer) {
                let Some(bytes) = tensor.raw_data.take_if(|bytes| bytes.len() >= SMALLEST_EXTERNAL)
                else {
                    continue;
                };
                let start = end.next_multiple_of(PAGE);
                out.write_all(&[0; PAGE][..start - end])?;
                out.write_all(&bytes)?;
                end = start + bytes.len();
                tensor.external_data = vec![
                    entry("location", &location),
                    entry("offset", start),
                    entry("length", bytes.len()),
                ];
                tensor.data_location = 1;
            }
            Ok(())
        })?);
    }
    drafts.push(Draft::new(path, |out| out.write_all(&model.to_bytes()))?);
    Ok(drafts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::examples::with_literals_as_inputs;
    use crate::testing::{Tolerance, compare};
    use crate::{Backend, Registry, ir};

    fn interpreted(model: &Model, inputs: &[Array]) -> Result<Vec<Array>, Error> {
        model.compile(&Options::new().backend(Backend::Interpreter))?.run(inputs)
    }

    /// What the exported file of a model gives.
    fn round_trip(model: &Model, values: &[Array]) -> Result<Vec<Array>, Error> {
        let named = || model.inputs().into_iter().map(|port| port.name).zip(values.iter().cloned());
        let export = named()
            .fold(Export::new().opset(26), |export, (name, value)| export.input(&name, value));
        let again = crate::onnx::translated("exported".to_owned(), model.to_onnx(&export)?)?;
        let is_left =
            |(name, _): &(String, Array)| again.inputs().iter().any(|port| port.name == *name);
        interpreted(&again, &named().filter(is_left).map(|(_, value)| value).collect::<Vec<_>>())
    }

    #[test]
    fn every_operators_examples_give_the_same_when_exported() {
        let mut failures = Vec::new();
        for ir::Example { expression, outcome, .. } in
            Registry::new().iter().flat_map(|own| &own.examples)
        {
            let ir::Outcome::Value(value) = outcome else { continue };
            let expected = interpreted(&Model::parse(value).unwrap(), &[]).unwrap();
            for symbolic in [false, true] {
                let (model, inputs) = with_literals_as_inputs(
                    &Model::parse(expression).unwrap(),
                    &|own| Some(own.clone()),
                    symbolic,
                );
                // A file is one form of the program, so it cannot serve where that is compiled for each shape.
                let compiled =
                    model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
                if symbolic
                    && (compiled.run(&inputs).is_err()
                        || !compiled.causes_of_recompiling().is_empty())
                {
                    continue;
                }
                let compared = round_trip(&model, &inputs)
                    .map_err(Into::into)
                    .and_then(|found| compare(&found, &expected, Tolerance::Rounding));
                failures.extend(compared.err().map(|failure| format!("{expression}: {failure}")));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }

    #[test]
    fn weights_past_the_limit_go_to_a_file_of_their_own() {
        let model = Model::parse(
            "fn (%x: int32, %a: Tensor[(300), int32], %b: Tensor[(300), int32]) { %a * %x + %b }",
        );
        let weights = [("a", 1), ("b", 1000)].map(|(name, step)| {
            (name.to_owned(), Array::vector((0..300).map(|at| at * step).collect()))
        });
        let file = model.unwrap().with_weights(&weights).unwrap().to_onnx(&Export::new()).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("large.onnx");
        drafts(file, &path, 2000).unwrap().into_iter().try_for_each(Draft::commit).unwrap();
        assert!(path.metadata().unwrap().len() < 1000);
        let results =
            Model::load(&path).unwrap().compile(&Options::new()).unwrap().run(&[Array::scalar(2)]);
        assert_eq!(results.unwrap(), [Array::vector((0..300).map(|at| at * 1002).collect())]);
    }
}
