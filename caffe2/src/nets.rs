//! A predict net with its init net: their interface, and their translation.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_onnx::Environment;
use tenon_onnx::proto::ModelProto;
use tenon_relay::TensorType;
use tenon_tensor::Array;

use crate::blob::Blob;
use crate::call::Call;
use crate::external::{External, external_blobs};
use crate::graph::Graph;
use crate::liveness::{Needed, needed, unread};
use crate::net::Operator;
use crate::{Error, Net, operators, survey};

/// A model in which all that the outputs need is supported.
#[derive(Debug)]
pub struct Nets {
    predict: Net,
    init: Net,
    external: Vec<External>,
    outputs: Vec<String>,
}

/// What a caller says of a blob that the predict net starts from, in place of the init net.
#[derive(Clone, Debug, PartialEq)]
pub enum Given {
    /// It is an input of this type.
    Input(TensorType),
    /// It is this constant.
    Weight(Array),
}

impl Nets {
    /// Joins the two. With no init net, the weights are inputs too.
    pub fn new(predict: Net, mut init: Net) -> Result<Self, Error> {
        // The lists come last in a file, so one that is cut between two operators has neither.
        if predict.inputs.is_empty() && predict.outputs.is_empty() {
            return Err(Error::Interface(
                "it names no external input or output, so it is truncated or is not a predict net"
                    .into(),
            ));
        }
        init.operators.iter_mut().for_each(|operator| operator.is_in_init_net = true);
        let outputs = Some(predict.outputs.clone()).filter(|listed| !listed.is_empty());
        let outputs = outputs.unwrap_or_else(|| unread(&predict.operators));
        if outputs.is_empty() {
            return Err(Error::Interface("the net has no output".into()));
        }

        let mut live = outputs.iter().map(String::as_str).collect();
        let predicting = needed(&predict.operators, &mut live);
        let read = predicting.iter().flat_map(|step| &step.operator.inputs).chain(&outputs);
        let external = external_blobs(&predict.inputs, read, &live, &init.operators);
        let initializing = needed(&init.operators, &mut live);
        survey::check(initializing.iter().chain(&predicting).map(|step| step.operator))?;
        check_definitions(&[], &initializing, &[])?;
        check_definitions(&external, &predicting, &outputs)?;
        Ok(Self { predict, init, external, outputs })
    }

    /// The blobs that must be [`Given`].
    pub fn inputs(&self) -> impl Iterator<Item = &String> {
        self.external.iter().filter(|own| own.is_input).map(|own| &own.name)
    }

    /// The blobs that may be [`Given`].
    pub fn external(&self) -> &[External] {
        &self.external
    }

    /// One ONNX model that computes what the init net and then the predict net do.
    pub fn translate(
        &self,
        given: &BTreeMap<String, Given>,
        environment: &dyn Environment,
    ) -> Result<ModelProto, Error> {
        let given =
            || self.external.iter().filter_map(|own| Some((&*own.name, given.get(&own.name)?)));
        let mut live: FxHashSet<&str> = self.outputs.iter().map(String::as_str).collect();
        let predicting = needed(&self.predict.operators, &mut live);
        given().for_each(|(name, _)| _ = live.remove(name));
        let initializing = needed(&self.init.operators, &mut live);

        let typed = given().filter_map(|(name, own)| match own {
            Given::Input(ty) => Some((name, ty)),
            Given::Weight(_) => None,
        });
        let graph = Graph::new(typed, &self.outputs, environment)?;
        let mut workspace = Workspace { graph: &graph, blobs: FxHashMap::default() };
        initializing.iter().try_for_each(|step| workspace.run(step))?;
        for (name, own) in given() {
            let blob = match own {
                Given::Input(_) => Blob::input(&graph, name),
                Given::Weight(value) => Blob::weight(&graph, name, value.clone()),
            };
            graph.check().map_err(|cause| Error::Interface(format!("{name:?}: {cause}")))?;
            workspace.blobs.insert(name, blob);
        }
        predicting.iter().try_for_each(|step| workspace.run(step))?;
        for name in &self.outputs {
            let blob = workspace.blobs.get(&**name).ok_or_else(|| undefined_output(name))?;
            graph.add_output(name, blob.id);
        }
        Ok(graph.finish(&self.predict.name))
    }
}

fn undefined_input(operator: &Operator, name: &str) -> Error {
    operator.fault(format!("it reads {name:?}, which is no external input and nothing has written"))
}

fn undefined_output(name: &str) -> Error {
    Error::Interface(format!("nothing writes the external output {name:?}"))
}

fn check_definitions(
    start: &[External],
    steps: &[Needed],
    outputs: &[String],
) -> Result<(), Error> {
    let mut defined: FxHashSet<&str> = start.iter().map(|own| &*own.name).collect();
    for Needed { operator, .. } in steps {
        if let Some(name) = operator.inputs.iter().find(|name| !defined.contains(&***name)) {
            return Err(undefined_input(operator, name));
        }
        defined.extend(operator.outputs.iter().map(String::as_str));
    }
    let missing = outputs.iter().find(|name| !defined.contains(&***name));
    missing.map_or(Ok(()), |name| Err(undefined_output(name)))
}

/// The latest value of each blob. Writing a blob again gives it another ONNX name.
struct Workspace<'g> {
    graph: &'g Graph<'g>,
    blobs: FxHashMap<&'g str, Blob<'g>>,
}

impl<'g> Workspace<'g> {
    fn run(&mut self, Needed { operator, wanted }: &'g Needed<'g>) -> Result<(), Error> {
        let read = |name: &String| {
            self.blobs.get(&**name).copied().ok_or_else(|| undefined_input(operator, name))
        };
        let inputs = operator.inputs.iter().map(read).collect::<Result<_, _>>()?;
        self.graph.name_nodes(operator.node_name());
        let row = operators::find(&operator.kind).expect("the survey found it");
        let results = row.translate(&Call { graph: self.graph, operator, inputs, wanted });
        self.graph.check().map_err(|cause| operator.fault(cause))?;
        if let Some(last) = wanted.iter().rposition(|&own| own).filter(|&n| n >= results.len()) {
            let name = &operator.outputs[last];
            return Err(operator.fault(format!("its output {name:?} is not supported")));
        }
        self.blobs.extend(operator.outputs.iter().map(String::as_str).zip(results));
        Ok(())
    }
}
