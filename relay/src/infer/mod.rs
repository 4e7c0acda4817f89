//! Type inference for programs that are read from text.
//!
//! Each node starts with an unknown type and a rule. A rule that lacks what it needs waits on the
//! unknowns that it mentions and is tried again when one is solved, so facts flow in both
//! directions and a long chain takes linear time. When everything waits, as in a recursive function
//! with no result type, the first rule that can make a guess is forced to.

mod coverage;
mod loops;
mod rules;
mod unify;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, DType, Var};
use unify::Unknowns;

use crate::{
    Error, FunctionType, Graph, Module, NodeId, NodeKind, Op, Scopes, TensorType, Type, TypeError,
};

/// The most type errors that are reported at once.
const MOST_FAULTS: usize = 20;

/// A module as it was written. The types in its graph mean nothing yet.
#[derive(Default)]
pub(crate) struct Untyped {
    pub module: Module,
    /// How many of the first nodes come from an earlier module, and do have their types.
    pub typed: usize,
    /// The type written for a variable or a missing constant, or for the result of a function.
    pub annotations: FxHashMap<NodeId, Type>,
    pub type_parameters: FxHashMap<NodeId, Vec<Arc<str>>>,
    /// The types in the `ty=` comments of calls.
    pub hints: FxHashMap<NodeId, Type>,
    /// Integer literals that are `int64` if a relation needs them to be.
    pub bare_integers: FxHashSet<NodeId>,
    /// Each constructor's data type, and its position in it.
    pub constructors: FxHashMap<Arc<str>, (Arc<str>, usize)>,
    unknowns: u32,
}

impl Untyped {
    /// The start of a module that extends `earlier`.
    pub(crate) fn after(earlier: &Module) -> Self {
        let mut source =
            Self { module: earlier.clone(), typed: earlier.graph.len(), ..Self::default() };
        for (owner, data_type) in &earlier.data_types {
            let positions = data_type.constructors.iter().enumerate();
            source
                .constructors
                .extend(positions.map(|(at, made)| (made.name.clone(), (owner.clone(), at))));
        }
        for &function in earlier.functions.values() {
            let ty = source.adopt(&earlier.graph[function].ty);
            source.annotations.insert(function, ty);
        }
        source
    }

    /// A type from an earlier inference, whose unknowns had numbers of their own.
    pub(crate) fn adopt(&mut self, ty: &Type) -> Type {
        match ty {
            Type::Unknown(_) => self.unknown(),
            _ => ty.map_parts(&mut |part| self.adopt(part)),
        }
    }

    /// A type that is left to inference.
    pub(crate) fn unknown(&mut self) -> Type {
        self.unknowns += 1;
        Type::Unknown(self.unknowns - 1)
    }
}

/// What a rule may do when it is forced, from the safest to the boldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Guess {
    /// Give arguments the types of the parameters.
    Arguments,
    /// Take the type of a choice from the arms that have one.
    Arms,
    /// Take a call's result to be the function's, unknowns and all.
    Result,
}

/// How far a rule got.
enum Progress {
    Done,
    Waiting(Option<Guess>),
}

struct Inference<'a> {
    source: &'a Untyped,
    graph: &'a Graph,
    replaced: &'a FxHashMap<NodeId, Op>,
    unknowns: Unknowns,
    types: Vec<Type>,
    /// The bare integers that turned out to be `int64`.
    widened: FxHashSet<NodeId>,
    /// For each application, the callee's type with its type parameters replaced by unknowns.
    instances: FxHashMap<NodeId, FunctionType>,
    /// The first node whose annotation names each symbol, or that reads it from data.
    first_mentions: FxHashMap<Var, NodeId>,
}

/// Types every function. The calls in `replaced` are taken to be of those operators.
pub(crate) fn infer(
    source: &Untyped,
    replaced: &FxHashMap<NodeId, Op>,
) -> Result<Module, Vec<Error>> {
    let module = &source.module;
    let mut unknowns = Unknowns::new(source.unknowns);
    let types = module.graph.ids().map(|_| unknowns.fresh()).collect();
    let mut inference = Inference {
        source,
        graph: &module.graph,
        replaced,
        unknowns,
        types,
        widened: FxHashSet::default(),
        instances: FxHashMap::default(),
        first_mentions: loops::first_mentions(source),
    };
    let (mut order, mut seen) = (Vec::new(), FxHashSet::default());
    for name in module.callees_first(module.functions.keys().map(|name| &**name)) {
        let root = module.functions[&name];
        if root.index() < source.typed {
            inference.types[root.index()] = source.annotations[&root].clone();
            continue;
        }
        Scopes::new(&module.graph, root).map_err(|fault| vec![fault])?;
        let ids = module.graph.reachable(&[root]);
        inference.check_bound(&ids).map_err(|fault| vec![fault])?;
        order.extend(ids.into_iter().filter(|&id| seen.insert(id)));
    }
    inference.declare(&order);
    inference.solve(&order)?;
    inference.typed_module(&seen).map_err(|fault| vec![fault])
}

impl Inference<'_> {
    fn ty(&self, id: NodeId) -> &Type {
        &self.types[id.index()]
    }

    fn op<'b>(&'b self, id: NodeId, written: &'b Op) -> &'b Op {
        self.replaced.get(&id).unwrap_or(written)
    }

    fn blame(&self, id: NodeId, cause: TypeError) -> Error {
        let node = &self.graph[id];
        let operator = node.as_call().map(|(op, _)| op.name().to_owned());
        Error { cause: Box::new(cause), operator, origin: node.origin.clone() }
    }

    /// Refuses a variable that a function uses and does not bind, as one may through a graph binding.
    fn check_bound(&self, ids: &[NodeId]) -> Result<(), Error> {
        let bound: FxHashSet<NodeId> =
            ids.iter().flat_map(|&id| self.graph[id].kind.binders()).collect();
        let unbound = |&id: &NodeId| {
            Some((id, self.graph[id].variable_name().filter(|_| !bound.contains(&id))?))
        };
        match ids.iter().find_map(unbound) {
            Some((id, name)) => {
                Err(self
                    .blame(id, TypeError::Invalid(format!("%{name} is used outside its scope"))))
            }
            None => Ok(()),
        }
    }

    /// Gives each node the type that its form or its annotation fixes.
    fn declare(&mut self, order: &[NodeId]) {
        for &id in order {
            let annotation = self.source.annotations.get(&id).cloned();
            let declared = match &self.graph[id].kind {
                NodeKind::Constant(array) => Some(TensorType::of(array).into()),
                NodeKind::Constructor(name) => Some(self.constructor_type(name)),
                NodeKind::Function(function) => Some(Type::Function(Arc::new(FunctionType {
                    type_parameters: self
                        .source
                        .type_parameters
                        .get(&id)
                        .cloned()
                        .unwrap_or_default(),
                    parameters: function.parameters.iter().map(|&id| self.ty(id).clone()).collect(),
                    result: annotation.unwrap_or_else(|| self.unknowns.fresh()),
                }))),
                _ => annotation,
            };
            if let Some(declared) = declared {
                self.types[id.index()] = declared;
            }
        }
        for &id in order {
            match &self.graph[id].kind {
                NodeKind::Global(name) => {
                    self.types[id.index()] = self.ty(self.source.module.functions[name]).clone()
                }
                NodeKind::Let { variable, value, .. }
                    if !self.source.annotations.contains_key(variable) =>
                {
                    let (variable, value) = (self.ty(*variable).clone(), self.ty(*value).clone());
                    // This cannot fail unless the type contains itself, which the rule then reports.
                    let _ = self.unknowns.unify(&variable, &value);
                }
                _ => {}
            }
        }
    }

    fn solve(&mut self, order: &[NodeId]) -> Result<(), Vec<Error>> {
        let mut ready: VecDeque<usize> = (0..order.len()).collect();
        let (mut guesses, mut faults) = (BTreeSet::new(), Vec::new());
        let mut finished = vec![false; order.len()];
        loop {
            let next = ready.pop_front().map(|position| (None, position));
            let forced = || {
                guesses
                    .pop_first()
                    .filter(|_| faults.is_empty())
                    .map(|(guess, at)| (Some(guess), at))
            };
            let Some((guess, position)) = next.or_else(forced) else { break };
            let id = order[position];
            if finished[position] {
                continue;
            }
            match self.apply_rule(id, guess) {
                Ok(Progress::Waiting(guess)) => {
                    guesses.extend(guess.map(|guess| (guess, position)));
                    for related in self.graph[id].kind.operands().into_iter().chain([id]) {
                        self.unknowns.wait_on(&self.types[related.index()], position);
                    }
                }
                outcome => {
                    finished[position] = true;
                    faults.extend(outcome.err().map(|cause| self.blame(id, cause)));
                }
            }
            ready.extend(self.unknowns.take_woken());
        }
        if faults.is_empty() {
            faults.extend(self.first_unsolved(order, &finished));
        }
        faults.truncate(MOST_FAULTS);
        if faults.is_empty() { Ok(()) } else { Err(faults) }
    }

    /// The error for the variable or constant without a type that most likely holds the rest up.
    fn first_unsolved(&self, order: &[NodeId], finished: &[bool]) -> Option<Error> {
        let is_unknown =
            |id: NodeId| matches!(self.unknowns.outermost(self.ty(id)), Type::Unknown(_));
        let (&stuck, _) = order.iter().zip(finished).find(|(_, finished)| !**finished)?;
        let culprit =
            self.graph.reachable(&[stuck]).into_iter().find(|&id| is_unknown(id)).unwrap_or(stuck);
        let message = match &self.graph[culprit].kind {
            NodeKind::Variable(name) => format!("the type of %{name} cannot be inferred; annotate it"),
            NodeKind::MissingConstant(_) => "this constant is not in a #[metadata] section, and has no `ty=` comment".into(),
            _ => "the type of this cannot be inferred; annotate the variables and results that it uses".into(),
        };
        Some(self.blame(culprit, TypeError::Invalid(message)))
    }

    fn typed_module(&self, used: &FxHashSet<NodeId>) -> Result<Module, Error> {
        let mut graph = Graph::default();
        for (id, node) in self.graph.iter() {
            let (kind, ty) = match &node.kind {
                kind if id.index() < self.source.typed => (kind.clone(), Ok(node.ty.clone())),
                _ if !used.contains(&id) => {
                    (NodeKind::Tuple(Vec::new()), Ok(Type::Tuple([].into())))
                }
                NodeKind::Call(op, operands) => (
                    NodeKind::Call(self.op(id, op).clone(), operands.clone()),
                    self.unknowns.resolve(self.ty(id)),
                ),
                NodeKind::Constant(array) if self.widened.contains(&id) => {
                    (NodeKind::Constant(widened(array)), Ok(TensorType::scalar(DType::I64).into()))
                }
                kind => (kind.clone(), self.unknowns.resolve(self.ty(id))),
            };
            graph.push(kind, ty.map_err(|cause| self.blame(id, cause))?, node.origin.clone());
        }
        let Module { functions, data_types, .. } = &self.source.module;
        Ok(Module {
            graph,
            functions: functions.clone(),
            data_types: data_types.clone(),
            result_names: Vec::new(),
        })
    }
}

fn widened(scalar: &Array) -> Array {
    Array::scalar(scalar.get(0).to_i64())
}
