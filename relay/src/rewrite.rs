//! Tools for passes of one's own: patterns with captures, and a walk that rebuilds a module.

use std::collections::BTreeMap;

use crate::{Builder, Copies, Error, Graph, Module, NodeId, NodeKind, Substitution, TypeError};

/// A shape of graph to look for.
#[derive(Clone, Debug)]
pub struct DataflowPattern {
    form: PatternKind,
    capture: Option<String>,
}

#[derive(Clone, Debug)]
enum PatternKind {
    Any,
    Constant,
    Call(String, Vec<DataflowPattern>),
}

/// The nodes that a [`DataflowPattern`] matched, by the names that it gave them.
pub type Captures = BTreeMap<String, NodeId>;

impl DataflowPattern {
    /// Any node, captured as `name`. A name that is used twice must match one node.
    pub fn any(name: &str) -> Self {
        Self { form: PatternKind::Any, capture: Some(name.to_owned()) }
    }

    /// A constant, captured as `name`.
    pub fn constant(name: &str) -> Self {
        Self { form: PatternKind::Constant, capture: Some(name.to_owned()) }
    }

    /// A call of this operator, with any attributes. The operands of a commutative one match in
    /// either order.
    pub fn call(operator: &str, operands: impl IntoIterator<Item = Self>) -> Self {
        Self {
            form: PatternKind::Call(operator.to_owned(), operands.into_iter().collect()),
            capture: None,
        }
    }

    /// The same pattern, with the node that it matches captured as `name`.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { capture: Some(name.to_owned()), ..self }
    }

    /// The captures, if the graph that ends at `id` has this shape.
    pub fn matches(&self, graph: &Graph, id: NodeId) -> Option<Captures> {
        self.ways(graph, id, Captures::new()).into_iter().next()
    }

    /// Every way to match that agrees with what has been captured so far.
    fn ways(&self, graph: &Graph, id: NodeId, mut captures: Captures) -> Vec<Captures> {
        if self
            .capture
            .as_ref()
            .is_some_and(|name| *captures.entry(name.clone()).or_insert(id) != id)
        {
            return Vec::new();
        }
        match (&self.form, &graph[id].kind) {
            (PatternKind::Any, _) | (PatternKind::Constant, NodeKind::Constant(_)) => {
                vec![captures]
            }
            (PatternKind::Call(name, patterns), NodeKind::Call(op, operands))
                if op.name() == name && patterns.len() == operands.len() =>
            {
                let swapped = op.is_commutative().then(|| operands.iter().rev().copied().collect());
                let in_order = |operands: Vec<NodeId>| {
                    patterns.iter().zip(operands).fold(
                        vec![captures.clone()],
                        |ways, (pattern, operand)| {
                            ways.into_iter()
                                .flat_map(|way| pattern.ways(graph, operand, way))
                                .collect()
                        },
                    )
                };
                [operands.clone()].into_iter().chain(swapped).flat_map(in_order).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// Rebuilds a module from its operands up. `replace` sees each call once its operands have been
/// rebuilt, and may give another node of the same type to stand for it.
pub fn rewrite(
    module: &Module,
    mut replace: impl FnMut(&mut Builder, NodeId) -> Result<Option<NodeId>, Error>,
) -> Result<Module, Error> {
    let (old, mut b) = (&module.graph, Builder::new());
    let (mut copies, mut dimensions) = (Copies::default(), Substitution::default());
    for id in old.reachable(&module.functions.values().copied().collect::<Vec<_>>()) {
        let node = &old[id];
        b.set_origin(node.origin.clone());
        let ty = node.ty.substitute(&dimensions);
        let copy = match copies.kind(node) {
            NodeKind::Call(op, operands) => {
                let call = b.push(NodeKind::Call(op.substitute(&dimensions), operands), ty.clone());
                replace(&mut b, call)?.unwrap_or(call)
            }
            other => b.push(other, ty.clone()),
        };
        if b.ty(copy).to_string() != ty.to_string() {
            let mismatch = TypeError::Mismatch { expected: ty, found: b.ty(copy).clone() };
            return Err(Error::new(mismatch, node.origin.clone()));
        }
        dimensions.follow(old, id, b.ty(copy));
        copies.insert(id, copy);
    }
    let functions = module.functions.iter().map(|(name, id)| (name.clone(), copies[*id])).collect();
    let (data_types, result_names) = (module.data_types.clone(), module.result_names.clone());
    Ok(Module { graph: b.into_graph(), functions, data_types, result_names })
}
