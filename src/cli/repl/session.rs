//! What a REPL remembers, and how it evaluates Relay text.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;

use tenon_lower::planning::Emitted;
use tenon_relay::text::{self, ENTRY, ItemKind, Surroundings};
use tenon_relay::{Builder, Module, NodeKind, Registry, TensorType, Type};
use tenon_runtime::plan::Routine;
use tenon_runtime::{self as runtime, Bindings, Memory, Run, RunError, Runs, Tag};

use super::commands::COMMANDS;
use super::schedule::Scheduled;
use crate::cli::{Failure, Outcome, values};
use crate::te::Kernel;
use crate::{Array, Cancel, Error, Model, Options, Source};

type Value = runtime::Value<'static>;

pub(super) struct Session {
    pub registry: Registry,
    pub options: Options,
    /// The functions and data types so far.
    pub definitions: Module,
    /// The text of the definitions, which their nodes' places refer to.
    transcript: String,
    pub bindings: BTreeMap<String, (Type, Value)>,
    pub scheduled: Option<Scheduled>,
    pub cancel: Cancel,
    runs: Runs,
    pub has_quit: bool,
}

/// A compiled expression, with the values of the bindings that it uses.
pub(super) struct Ready {
    main: Value,
    arguments: Vec<Value>,
    model: Model,
    memory: RefCell<Memory>,
}

/// What `:schedule` puts in place of an expression's one graph: a kernel, and its last inputs.
struct Substitute(Kernel, Vec<Array>);

impl Routine for Substitute {
    fn run(&self, inputs: &[Array], _: &Bindings) -> Result<Vec<Array>, RunError> {
        self.0.run(&[inputs, &self.1].concat()).map_err(|fault| RunError::Compiler(fault.into()))
    }
}

impl Session {
    pub(super) fn new(options: Options) -> Self {
        Self {
            registry: Registry::new(),
            runs: options.runs(),
            options,
            definitions: Module::default(),
            transcript: String::new(),
            bindings: BTreeMap::new(),
            scheduled: None,
            cancel: Cancel::new(),
            has_quit: false,
        }
    }

    /// Everything that can be completed.
    pub(super) fn names(&self) -> Vec<String> {
        let commands = COMMANDS.iter().map(|command| command.name.to_owned());
        let operators = self.registry.iter().map(|definition| definition.name.clone());
        let functions = self.definitions.visible_functions().map(|name| format!("@{name}"));
        commands
            .chain(operators)
            .chain(functions)
            .chain(self.bindings.keys().map(|name| format!("%{name}")))
            .collect()
    }

    /// Evaluates a command, or some Relay text. What fails changes nothing.
    pub(super) fn enter(&mut self, entry: &str, out: &mut dyn Write) -> Outcome {
        if entry.trim_start().starts_with(':') {
            return self.command(entry.trim(), out);
        }
        if let word @ ("help" | "quit" | "exit") = entry.trim() {
            return self.command(if word == "help" { ":help" } else { ":quit" }, out);
        }
        for (kind, text) in text::items(entry) {
            match kind {
                ItemKind::Definitions => self.define(text, out)?,
                ItemKind::Binding => self.bind(text, out)?,
                ItemKind::Expression => {
                    let (ty, value) = self.evaluate(&self.model(text)?)?;
                    writeln!(out, "{}: {ty}", values::abridged(&value))?;
                }
            }
        }
        Ok(())
    }

    /// Reads `text` after the definitions so far.
    fn parse(&self, text: &str) -> Result<(Module, Arc<Source>), Error> {
        let source = Arc::new(Source {
            name: "<repl>".to_owned(),
            text: format!("{}{text}\n", self.transcript),
        });
        let variables: Vec<_> =
            self.bindings.iter().map(|(name, (ty, _))| (name.clone(), ty.clone())).collect();
        let around = Surroundings {
            start: self.transcript.len(),
            module: &self.definitions,
            variables: &variables,
        };
        match text::parse_within(&source.text, &self.registry, &around) {
            Ok(module) => Ok((module, source)),
            Err(faults) => Err(Error::from(faults).in_source(Some(&source))),
        }
    }

    /// The model whose `@main` computes an expression from the bindings that it uses.
    pub(super) fn model(&self, expression: &str) -> Result<Model, Failure> {
        let (mut module, source) = self.parse(expression)?;
        let entry = module
            .functions
            .remove(ENTRY)
            .ok_or(Failure::Other("expected an expression".into()))?;
        module.shadow("main", module.graph.len());
        module.functions.insert("main".into(), entry);
        Ok(Model { source: Some(source), ..module.into() })
    }

    pub(super) fn compile(&self, model: &Model) -> Result<Ready, Error> {
        let mut settings = self.options.settings();
        if let Some(Scheduled { schedule, constants, .. }) = self.schedule_of(model) {
            let kernel = Kernel::compile(schedule, &self.options)?;
            settings.substitute = Some(Arc::new(Substitute(kernel, constants.clone())));
        }
        let built = Emitted::new(&model.clone().seeded(self.options.seed).specialized())
            .and_then(|emitted| emitted.compile(&settings));
        let built = built.map_err(|fault| model.locate(fault))?;
        let module = model.module();
        let parameters = module.main().into_iter().flat_map(|main| &main.parameters);
        let value = |name: &str| match self.bindings.get(name) {
            Some((_, value)) => Ok(value.clone()),
            None => Err(Error::from(crate::InputError::Missing { names: vec![name.to_owned()] })),
        };
        let arguments = parameters
            .filter_map(|&id| module.graph[id].variable_name())
            .map(value)
            .collect::<Result<_, _>>()?;
        let main =
            Arc::new(built.program).global("main").expect("an expression's model has a @main");
        Ok(Ready { main, arguments, model: model.clone(), memory: RefCell::default() })
    }

    pub(super) fn run(&self, ready: &Ready) -> Result<Value, Error> {
        let (team, memory) = (self.options.threads.team(), &mut *ready.memory.borrow_mut());
        let mut run =
            Run { cancel: Some(&self.cancel), ..Run::new(team, memory, self.runs.next_keys()) };
        runtime::call(&ready.main, ready.arguments.clone(), &mut run)
            .map_err(|fault| ready.model.locate(fault))
    }

    /// The value of a model's `@main`, and its type with the shapes that it turned out to have.
    pub(super) fn evaluate(&self, model: &Model) -> Result<(Type, Value), Error> {
        let value = self.run(&self.compile(model)?)?;
        Ok((actual_type(result_type(model), &value), value))
    }

    fn bind(&mut self, binding: &str, out: &mut dyn Write) -> Outcome {
        let model = self.model(&format!("{binding}\n; ()"))?;
        let module = model.module();
        let main = module.main().expect("an expression's model has a @main");
        let NodeKind::Let { variable, value, .. } = module.graph[main.body].kind else {
            return Err(Failure::Other("expected `let %name = value;`".into()));
        };
        let mut b = Builder::continuing(&module.graph);
        let body = b.bind(variable, value, variable);
        let bound =
            Model { module: b.finish_in(module, &main.parameters, body).into(), ..model.clone() };
        let (ty, value) = self.evaluate(&bound)?;
        self.remember(module.graph[variable].variable_name().unwrap_or_default(), ty, value, out)
    }

    pub(super) fn remember(
        &mut self,
        name: &str,
        ty: Type,
        value: Value,
        out: &mut dyn Write,
    ) -> Outcome {
        let line = format!("%{}: {ty}", values::plain(name));
        self.bindings.insert(name.to_owned(), (ty, value));
        writeln!(out, "{line}")?;
        self.renew_schedule(out)
    }

    fn define(&mut self, text: &str, out: &mut dyn Write) -> Outcome {
        let (mut module, source) = self.parse(text)?;
        module.functions.remove(ENTRY);
        self.transcript.clone_from(&source.text);
        self.replace_definitions(module, out)
    }

    /// Takes `module`, which extends the definitions so far, and lists what is new in it.
    pub(super) fn replace_definitions(&mut self, module: Module, out: &mut dyn Write) -> Outcome {
        let old = std::mem::replace(&mut self.definitions, module);
        for name in
            self.definitions.data_types.keys().filter(|&name| !old.data_types.contains_key(name))
        {
            writeln!(out, "type {name}")?;
        }
        self.list_functions(old.graph.len(), out)?;
        self.renew_schedule(out)
    }

    /// Lists the functions whose nodes come at or after `first`.
    pub(super) fn list_functions(&self, first: usize, out: &mut dyn Write) -> Outcome {
        for name in self.definitions.visible_functions() {
            let id = self.definitions.functions[name];
            if id.index() >= first {
                writeln!(out, "@{}: {}", values::plain(name), self.definitions.graph[id].ty)?;
            }
        }
        Ok(())
    }
}

pub(super) fn result_type(model: &Model) -> &Type {
    let module = model.module();
    &module.graph[module.main().expect("an expression's model has a @main").body].ty
}

fn actual_type(ty: &Type, value: &Value) -> Type {
    match (value, value.tag()) {
        (Value::Tensor(tensor), _) => {
            TensorType::new(tensor.shape().iter().copied(), tensor.dtype()).into()
        }
        (_, Some(Tag::Tuple)) => {
            Type::tuple(ty.parts().zip(value.fields()).map(|(ty, field)| actual_type(ty, field)))
        }
        _ => ty.clone(),
    }
}
