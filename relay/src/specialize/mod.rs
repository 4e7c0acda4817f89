//! Rebuilds a module with what is known before it runs: weights, the values of dimensions, and
//! which function each call reaches.
//!
//! Tail calls become loops, functions without recursion or effects are inlined and `let` is seen through,
//! so that the optimiser gets long stretches of operators. The new types are only as binding as the old: the evaluator checks each
//! stretch's inputs against them, and compiles again for the actual shapes if they differ.

mod inline;
mod seeding;
mod stacks;
mod tail_calls;

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, Var};

use crate::limits::MAX_NESTING;
use crate::ops::ReadDimension;
use crate::{Builder, Dim, Graph, Known, Module, NodeId, NodeKind, Substitution, Type};

/// A module after [`specialize`].
#[derive(Debug)]
pub struct Specialized {
    /// `@main` and the functions that it still calls by name.
    pub module: Module,
    /// What is known of each node's elements, by [`NodeId::index`].
    pub known: Vec<Option<Known>>,
}

/// Rebuilds `module` with some parameters of `@main` made constants, and some symbols in `@main`
/// replaced.
pub fn specialize(
    module: &Module,
    constants: &FxHashMap<NodeId, Array>,
    dimensions: &Substitution,
) -> Specialized {
    specialize_with(module, constants, dimensions, Inlining::FirstOrder)
}

/// Rebuilds `module` to be compiled. Its attributes may then mention a `?`, so it cannot be printed
/// and read back.
pub fn specialize_to_compile(module: &Module) -> Specialized {
    rebuilt(module, (&FxHashMap::default(), &Substitution::default()), Inlining::FirstOrder, false)
}

/// Which calls are replaced by the callee's body.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Inlining {
    FirstOrder,
    /// Also those that take or give functions. What a closure captures may then be computed in each
    /// call of it, so this is only for gradients, which need to see every operator.
    HigherOrder,
}

pub(crate) fn specialize_with(
    module: &Module,
    constants: &FxHashMap<NodeId, Array>,
    dimensions: &Substitution,
    inlining: Inlining,
) -> Specialized {
    rebuilt(module, (constants, dimensions), inlining, true)
}

fn rebuilt(
    module: &Module,
    (constants, dimensions): (&FxHashMap<NodeId, Array>, &Substitution),
    inlining: Inlining,
    keeps_names: bool,
) -> Specialized {
    let mut rebuild = Rebuild {
        keeps_names,
        inlining,
        depth: 0,
        old: &module.graph,
        b: Builder::new(),
        functions: BTreeMap::new(),
        has_effects: FxHashSet::default(),
        inlined: 0,
    };
    for name in module.callees_first(["main"]) {
        let (none, unchanged) = (FxHashMap::default(), Substitution::default());
        let given = if &*name == "main" { (constants, dimensions) } else { (&none, &unchanged) };
        let function = rebuild.function(module.functions[&name], given.0, given.1.clone());
        let itself = |kind: &NodeKind, _| matches!(kind, NodeKind::Global(own) if *own == name);
        let function = rebuild.as_loop(function, &itself, &[]).unwrap_or(function);
        rebuild.functions.insert(name, function);
    }
    let Rebuild { b, functions, .. } = rebuild;
    let known = b.graph().ids().map(|id| b.known(id).cloned()).collect();
    let (data_types, result_names) = (module.data_types.clone(), module.result_names.clone());
    let mut module = Module { graph: b.into_graph(), functions, data_types, result_names };
    let called: FxHashSet<_> = module.callees_first(["main"]).into_iter().collect();
    module.functions.retain(|name, _| called.contains(name));
    Specialized { module, known }
}

struct Rebuild<'a> {
    old: &'a Graph,
    b: Builder,
    functions: BTreeMap<Arc<str>, NodeId>,
    /// The new nodes whose evaluation may use a reference or run a function.
    has_effects: FxHashSet<NodeId>,
    inlining: Inlining,
    /// Whether an extent that has been given a name is never written as a `?` again.
    keeps_names: bool,
    inlined: usize,
    /// How many calls are being inlined, each within the last.
    depth: usize,
}

impl Rebuild<'_> {
    fn function(
        &mut self,
        root: NodeId,
        constants: &FxHashMap<NodeId, Array>,
        mut dimensions: Substitution,
    ) -> NodeId {
        let old = self.old;
        let ids = old.reachable(&[root]);
        let unused_stacks = stacks::unused(old, &ids);
        let mut values = FxHashMap::default();
        let mut closures: FxHashSet<NodeId> = FxHashSet::default();
        for &id in &ids {
            match &old[id].kind {
                NodeKind::Let { variable, value, .. } => drop(values.insert(*variable, *value)),
                NodeKind::Function(_) if id != root => drop(closures.insert(id)),
                NodeKind::Apply(callee, _) => drop(closures.remove(callee)),
                _ => {}
            }
        }
        let mut copies: FxHashMap<NodeId, NodeId> = FxHashMap::default();
        let mut still_named = FxHashSet::default();
        let names: FxHashMap<_, _> = values.iter().map(|(&name, &value)| (value, name)).collect();
        // A name for a name stands for its value. The `let` of the first is around that of the second.
        for &id in ids.iter().rev() {
            if let NodeKind::Let { variable, value, .. } = old[id].kind
                && let Some(&named) = values.get(&value)
            {
                values.insert(variable, named);
            }
        }
        let uses = tail_calls::Uses::of(old, &ids);
        for id in ids {
            let node = &old[id];
            self.b.set_origin(node.origin.clone());
            let mut kind = node.kind.clone();
            if let NodeKind::Function(function) = &mut kind {
                function.parameters.retain(|parameter| !constants.contains_key(parameter));
            }
            // A function has no copy yet where it names itself.
            let mut seen_through = |operand: NodeId| {
                let value = values.get(&operand).and_then(|value| copies.get(value));
                *value.unwrap_or_else(|| {
                    still_named.insert(operand);
                    &copies[&operand]
                })
            };
            if let NodeKind::Let { variable, value, body } = kind {
                let [value, body] = [value, body].map(seen_through);
                // Without its `let`, a value used only inside a closure would be computed in every call.
                let pins = !closures.is_empty()
                    && matches!(
                        self.b.node(value).kind,
                        NodeKind::Call(..)
                            | NodeKind::Field(..)
                            | NodeKind::If { .. }
                            | NodeKind::Loop(_)
                    );
                let stays =
                    pins || still_named.contains(&variable) || self.has_effects.contains(&value);
                let copy = if stays { self.b.bind(copies[&variable], value, body) } else { body };
                self.note_effects(copy);
                copies.insert(id, copy);
            } else {
                let kind = kind.map(&mut seen_through);
                let mut copy = match constants.get(&id) {
                    Some(array) => self.b.constant(array.clone()),
                    None => self.node(kind, &node.ty, &mut dimensions),
                };
                if let Some(name) = names.get(&id).filter(|name| still_named.contains(*name))
                    && let private =
                        uses.private_to(id).iter().map(|own| copies[own]).collect::<Vec<_>>()
                    && let Some(looping) =
                        self.as_loop(copy, &|_, own| own == copies[name], &private)
                {
                    still_named.remove(name);
                    copy = looping;
                }
                if let Some(unused) = unused_stacks.get(&id) {
                    copy = self.without_stacks(copy, &node.ty, unused).unwrap_or(copy);
                }
                dimensions.follow(old, id, self.b.ty(copy));
                copies.insert(id, copy);
            }
        }
        copies[&root]
    }

    /// Adds a node whose operands are already new. It keeps the type `old` if it gets no other.
    fn node(&mut self, kind: NodeKind, old: &Type, dimensions: &mut Substitution) -> NodeId {
        let kind = match kind {
            // A gradient's copy of a body reads the same symbols again, and to other values.
            NodeKind::Call(ref op, _) if op.is::<ReadDimension>() => {
                op.symbols().iter().for_each(|own| dimensions.insert(own.clone(), own.into()));
                kind
            }
            NodeKind::Call(op, operands) => NodeKind::Call(op.substitute(dimensions), operands),
            other => other,
        };
        let retyped = match &kind {
            NodeKind::Call(op, operands) => {
                let read =
                    op.downcast_ref::<ReadDimension>().and_then(|read| read.dimension.as_var());
                let value = operands.first().and_then(|&x| self.b.known(x)?.dims()?.pop());
                let is_named = |value: &Dim| value.vars().iter().all(Var::is_named);
                let value = value.filter(|value| !self.keeps_names || is_named(value));
                match (read, value.filter(Dim::is_nonnegative)) {
                    (Some(symbol), Some(value)) => {
                        dimensions.insert(symbol.clone(), value);
                        Some(operands[0])
                    }
                    _ => self.b.call(op.clone(), operands).ok(),
                }
            }
            NodeKind::Tuple(fields) => Some(self.b.tuple(fields)),
            NodeKind::Field(tuple, _) if self.has_effects.contains(tuple) => None,
            NodeKind::Field(tuple, index) => self.b.field(*tuple, *index).ok(),
            NodeKind::Function(function) => {
                Some(self.b.function(&function.parameters, function.body))
            }
            NodeKind::If { condition, then, otherwise } => match self.b.value(*condition) {
                Some(truth) => Some(if truth.get(0).get() { *then } else { *otherwise }),
                None => self.b.if_else(*condition, *then, *otherwise).ok(),
            },
            NodeKind::Loop(own) => self.b.repeat((**own).clone()).ok(),
            NodeKind::Apply(callee, arguments) if self.depth < MAX_NESTING => {
                self.depth += 1;
                let body = self.inline(*callee, arguments);
                self.depth -= 1;
                body
            }
            _ => None,
        };
        let id = retyped.unwrap_or_else(|| self.b.push(kind, old.substitute(dimensions)));
        self.note_effects(id);
        id
    }

    fn note_effects(&mut self, id: NodeId) {
        let kind = &self.b.node(id).kind;
        let has_effects = match kind {
            NodeKind::Function(_) => false,
            NodeKind::Apply(..)
            | NodeKind::NewRef(_)
            | NodeKind::ReadRef(_)
            | NodeKind::WriteRef(..) => true,
            _ => kind.operands().iter().any(|operand| self.has_effects.contains(operand)),
        };
        if has_effects {
            self.has_effects.insert(id);
        }
    }
}
