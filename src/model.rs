//! A program that has been read and type-checked.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use tenon_lower::planning::Emitted;
use tenon_relay::{
    Builder, Dataflow, Graph, Module, NodeId, NodeKind, Origin, Registry, Specialized,
    Substitution, TensorType, Type, text,
};
use tenon_te::{Array, Bindings, Var};

use crate::deferred::Deferred;
use crate::files::{self, Access, FileError};
use crate::{Compiled, Error, InputError, Options, Port, Source, caffe2, onnx};

/// A type-checked program. It tells its inputs and outputs, and can be compiled. Cloning is cheap.
///
/// ```
/// let model = tenon::Model::parse("fn (%x: Tensor[(n, 4), int8]) { transpose(%x) }")?;
/// assert_eq!(model.inputs()[0].name, "x");
/// assert_eq!(model.outputs()[0].ty.to_string(), "Tensor[(4, n), int8]");
/// assert_eq!(model.dimensions(), ["n"]);
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) module: Arc<Module>,
    pub(crate) source: Option<Arc<Source>>,
    pub(crate) metadata: Vec<(String, String)>,
    /// Set if the model may be imported again when it runs, which replaces `module`. A
    /// transformation that changes the results must clear it.
    pub(crate) deferred: Option<Arc<Deferred>>,
}

impl Model {
    /// Reads an `.onnx` file, a [Caffe2 net](Self::load_caffe2) in a `.pb` or `.pbtxt` file, or Relay
    /// text from a file with any other name but a saved model's. The model does not depend on its files afterwards.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_with(path, &Registry::new())
    }

    /// As [`load`](Self::load), with the operators of `registry`.
    pub fn load_with(path: impl AsRef<Path>, registry: &Registry) -> Result<Self, Error> {
        Self::open(path.as_ref(), registry, Access::Read)
    }

    /// As [`load_with`](Self::load_with), but the weights of an ONNX file are the pages of that file
    /// or of its external data, which processes share and the system can take back.
    ///
    /// # Safety
    /// Those files must not be modified or truncated while the model, or anything made from it, is
    /// alive. They may be deleted, or replaced by renaming.
    #[allow(unsafe_code)]
    pub unsafe fn load_mapped(path: impl AsRef<Path>, registry: &Registry) -> Result<Self, Error> {
        Self::open(path.as_ref(), registry, Access::Map)
    }

    pub(crate) fn open(path: &Path, registry: &Registry, access: Access) -> Result<Self, Error> {
        if tenon_runtime::saved::is_saved(path) {
            let reason = "it is a saved model, which holds machine code; `Compiled::load` reads it"
                .to_owned();
            return Err(
                FileError::Contents { path: path.to_owned(), format: "a program", reason }.into()
            );
        }
        if onnx::is_onnx(path) {
            return onnx::load(path, registry, access);
        }
        if caffe2::is_net(path) {
            return caffe2::Untyped::read(path, None, access)?.into_model();
        }
        let text =
            String::from_utf8(files::contents(path, Access::Read)?.into()).map_err(|fault| {
                FileError::Contents {
                    path: path.to_owned(),
                    format: "Relay text",
                    reason: format!("{}; save it as UTF-8", fault.utf8_error()),
                }
            })?;
        Self::from_source(Source { name: path.display().to_string(), text }, &[], registry)
    }

    /// Reads Relay text.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::parse_with(text, &Registry::new())
    }

    /// As [`parse`](Self::parse), with the operators of `registry`.
    pub fn parse_with(text: &str, registry: &Registry) -> Result<Self, Error> {
        Self::from_source(
            Source { name: "<text>".to_owned(), text: text.to_owned() },
            &[],
            registry,
        )
    }

    pub(crate) fn from_source(
        source: Source,
        constants: &[Array],
        registry: &Registry,
    ) -> Result<Self, Error> {
        let _span = tracing::info_span!("parse").entered();
        let source = Arc::new(source);
        match text::parse_with_constants(&source.text, constants, registry) {
            Ok(module) => Ok(Self { source: Some(source), ..module.into() }),
            Err(faults) => Err(Error::from(faults).in_source(Some(&source))),
        }
    }

    /// The program's functions.
    pub fn module(&self) -> &Module {
        &self.module
    }

    /// The keys and values that the file's author attached to it.
    pub fn metadata(&self) -> &[(String, String)] {
        &self.metadata
    }

    pub(crate) fn parameters(&self) -> &[NodeId] {
        self.module.main().map_or(&[], |main| &main.parameters)
    }

    /// The tensors that `@main` takes, in order.
    pub fn inputs(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for node in self.parameters().iter().map(|&id| &self.module.graph[id]) {
            Port::collect(node.variable_name().unwrap_or_default(), &node.ty, &mut ports);
        }
        ports
    }

    /// The tensors that `@main` gives, in order, with tuples flattened. There are none yet for an
    /// ONNX model whose types depend on the values of its inputs, or a Caffe2 net that lacks its types.
    pub fn outputs(&self) -> Vec<Port> {
        let result = self.module.main().map(|main| &self.module.graph[main.body].ty);
        let port = |(position, ty): (usize, &TensorType)| {
            let name = self.module.result_names.get(position).cloned();
            Port { name: name.unwrap_or_else(|| format!("out{position}")), ty: ty.clone() }
        };
        result.into_iter().flat_map(Type::tensors).enumerate().map(port).collect()
    }

    /// The named dimensions of the inputs, in order of name.
    pub fn dimensions(&self) -> Vec<String> {
        crate::port::dimensions(&self.inputs())
    }

    pub(crate) fn unknown_input(&self, name: &str) -> InputError {
        let known = self.inputs().into_iter().map(|port| port.name).collect();
        InputError::Unknown { kind: "input", name: name.to_owned(), known }
    }

    /// The model for just one value of a named dimension.
    ///
    /// ```
    /// let model = tenon::Model::parse("fn (%x: Tensor[(n), int8]) { concatenate((%x, %x)) }")?;
    /// assert_eq!(model.with_dimension("n", 3)?.outputs()[0].ty.static_shape(), Some(vec![6]));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn with_dimension(&self, name: &str, value: usize) -> Result<Self, Error> {
        let known = self.dimensions();
        if !known.iter().any(|other| other == name) {
            return Err(
                InputError::Unknown { kind: "dimension", name: name.to_owned(), known }.into()
            );
        }
        let value = i64::try_from(value).unwrap_or(i64::MAX);
        if let Some(deferred) = &self.deferred {
            return deferred.with_dimension(name, value);
        }
        let model = self.specialized_to(
            &FxHashMap::default(),
            &[(Var::named(name), value)].into_iter().collect(),
        );
        for port in model.inputs() {
            port.ty.check_limits().map_err(tenon_relay::Error::from)?;
        }
        Ok(model)
    }

    /// The model that gives this one's results, and then the gradient of the sum of all their float
    /// elements with respect to each of `names`: inputs, or initializers of an ONNX file.
    ///
    /// ```
    /// use tenon::{Array, Model, Options};
    ///
    /// let square = Model::parse("fn (%x: Tensor[(n), float32]) { %x * %x }")?;
    /// let results = square.gradient(&["x"])?.compile(&Options::new())?.run(&[Array::vector(vec![3f32])])?;
    /// assert_eq!(results[1].elements::<f32>()?[..], [6.0]);
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn gradient(&self, names: &[impl AsRef<str>]) -> Result<Self, Error> {
        self.check_entry()?;
        self.require_only_tensors("differentiated")?;
        self.clone().resolved_for(&[])?;
        let names: Vec<&str> = names.iter().map(AsRef::as_ref).collect();
        let _span = tracing::info_span!("gradient").entered();
        let known = tenon_relay::gradient_targets(&self.module);
        if let Some(&name) = names.iter().find(|&name| !known.iter().any(|other| other == name)) {
            return Err(InputError::Unknown { kind: "input", name: name.to_owned(), known }.into());
        }
        let module = tenon_relay::gradient(&self.self_contained()?.module, &names)
            .map_err(|fault| self.locate(fault))?;
        Ok(Self { module: Arc::new(module), deferred: None, ..self.clone() })
    }

    pub(crate) fn specialized_to(
        &self,
        constants: &FxHashMap<NodeId, Array>,
        bindings: &Bindings,
    ) -> Self {
        let mut dimensions = Substitution::default();
        bindings.iter().for_each(|(symbol, value)| dimensions.insert(symbol.clone(), value.into()));
        let module = tenon_relay::specialize(&self.module, constants, &dimensions).module;
        Self { module: Arc::new(module), ..self.clone() }
    }

    /// The module with its calls inlined, as the evaluator takes it.
    pub(crate) fn specialized(&self) -> Specialized {
        let _span = tracing::info_span!("specialize").entered();
        let mut specialized = tenon_relay::specialize_to_compile(&self.module);
        specialized.module.graph = with_constants_apart(&specialized.module.graph);
        specialized
    }

    /// Gives an error the text that its places refer to.
    pub(crate) fn locate(&self, error: impl Into<Error>) -> Error {
        error.into().in_source(self.source.as_ref())
    }

    /// Refuses a module whose `@main` cannot be called with tensors.
    pub(crate) fn check_entry(&self) -> Result<(), Error> {
        self.module
            .main()
            .ok_or_else(|| Error::program("there is no @main to run", &Origin::Unknown))?;
        let mut nodes = self.parameters().iter().map(|&id| &self.module.graph[id]);
        match nodes.find(|node| !node.ty.is_first_order()) {
            None => Ok(()),
            Some(node) => {
                let message =
                    format!("@main can take only tensors and tuples of them, not {}", node.ty);
                Err(self.locate(Error::program(message, &node.origin)))
            }
        }
    }

    /// The straight-line graphs of primitives that the program is cut into.
    pub(crate) fn dataflows(&self) -> Result<Vec<Dataflow>, Error> {
        self.emitted()?.dataflows().map_err(|fault| self.locate(fault))
    }

    /// Its instructions and its ports.
    pub(crate) fn emitted(&self) -> Result<Emitted, Error> {
        self.check_entry()?;
        let mut emitted = Emitted::new(&self.specialized()).map_err(|fault| self.locate(fault))?;
        let numbered =
            |ports: Vec<Port>| ports.iter().map(|port| port.numbered(&emitted.symbols)).collect();
        let interface = &mut emitted.plan.interface;
        (interface.inputs, interface.outputs) = (numbered(self.inputs()), numbered(self.outputs()));
        Ok(emitted)
    }

    /// Compiles it, once for every value of its symbolic dimensions.
    pub fn compile(&self, options: &Options) -> Result<Compiled, Error> {
        self.clone().into_compiled(options)
    }

    /// As [`compile`](Self::compile), with less memory: if no clone of the model is left, a weight
    /// can be freed as soon as it has been packed.
    pub fn into_compiled(self, options: &Options) -> Result<Compiled, Error> {
        let _span = tracing::info_span!("compile").entered();
        Compiled::new(self.seeded(options.seed), options)
    }

    /// The model whose random operators with fixed keys have this seed.
    pub(crate) fn seeded(self, seed: Option<u64>) -> Self {
        let seeded = seed.map(|seed| Arc::new(self.module.seeded(seed as i64)));
        Self { module: seeded.unwrap_or(self.module), ..self }
    }

    /// Applies a pass of one's own. `replace` sees each call once its operands have been rebuilt, and
    /// may give another node of the same type to stand for it.
    ///
    /// ```
    /// use tenon::ir::DataflowPattern;
    ///
    /// let model = tenon::Model::parse("fn (%x: float32) { exp(negative(negative(%x))) }")?;
    /// let twice = DataflowPattern::parse("negative(negative(%x))", &tenon::Registry::new())?;
    /// let shorter = model.rewrite(|b, call| Ok(twice.matches(b.graph(), call).map(|found| found["x"])))?;
    /// assert!(shorter.to_string().contains("exp(%x)"));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn rewrite(
        &self,
        replace: impl FnMut(&mut Builder, NodeId) -> Result<Option<NodeId>, tenon_relay::Error>,
    ) -> Result<Self, Error> {
        self.require_only_tensors("rewritten")?;
        self.clone().resolved_for(&[])?;
        let _span = tracing::info_span!("rewrite").entered();
        let module = tenon_relay::rewrite(&self.self_contained()?.module, replace)
            .map_err(|fault| self.locate(fault))?;
        Ok(Self { module: Arc::new(module), deferred: None, ..self.clone() })
    }

    /// Relay text with a metadata section for the large constants, which [`parse`](Self::parse) reads
    /// back to a model that runs.
    pub fn to_text(&self) -> String {
        match self.self_contained() {
            Ok(model) => text::with_metadata(&model.module),
            Err(fault) => format!(
                "// What this assumes of its dimensions is not checked: {:?}\n{}",
                fault.to_string(),
                text::with_metadata(&self.module)
            ),
        }
    }
}

/// The same graph, in which no constant keeps the rest of its file's contents in memory.
fn with_constants_apart(graph: &Graph) -> Graph {
    let (mut copy, mut by_storage) = (Graph::default(), FxHashMap::default());
    for (_, node) in graph.iter() {
        let apart = node.as_constant().and_then(|array| {
            let bytes = by_storage.entry(array.bytes().as_ptr_range());
            let bytes = bytes.or_insert_with(|| files::apart(array.bytes())).clone()?;
            Array::from_bytes(array.dtype(), array.shape(), bytes).ok()
        });
        let kind = apart.map_or_else(|| node.kind.clone(), NodeKind::Constant);
        copy.push(kind, node.ty.clone(), node.origin.clone());
    }
    copy
}

impl From<Module> for Model {
    fn from(mut module: Module) -> Self {
        module.set_entry_apart();
        Self { module: Arc::new(module), source: None, metadata: Vec::new(), deferred: None }
    }
}

/// Relay text with the type of every call, and without the metadata section.
impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.module.fmt(f)
    }
}
