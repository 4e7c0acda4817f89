//! A whole program as primitives, branches and loops, for writing in another format.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::ops::Assume;
use crate::ops::prelude::Built;
use crate::specialize::{Inlining, specialize_with};
use crate::{
    Builder, Condition, Copies, Error, Graph, Module, Node, NodeId, NodeKind, Op, Scopes,
    Substitution, TypeError, broadcast_extent,
};

/// One function, which has only constants, calls of primitives, tuples, fields, `if`s and loops.
///
/// An element-wise call may have operands whose extents are written differently, and broadcast when it
/// runs. An `assume` states what is taken to hold of extents, where nothing else would fail if it did not.
pub struct Primitives {
    /// The nodes.
    pub graph: Graph,
    /// The function.
    pub main: NodeId,
}

/// Why a module has no [`Primitives`].
pub enum Obstacle {
    /// An operator needs the values of these parameters of `@main`, which are given by position.
    Values(Vec<usize>, Error),
    /// Anything else.
    Fault(Error),
}

/// Gives what stands for a call, unless it stays.
type Adapter<'a> = &'a dyn Fn(&mut Builder, &Op, &[NodeId]) -> Built;

impl Primitives {
    /// Those of `@main`.
    pub fn of(module: &Module) -> Result<Self, Obstacle> {
        let module = specialize_with(
            module,
            &FxHashMap::default(),
            &Substitution::default(),
            Inlining::HigherOrder,
        )
        .module;
        let (graph, main) = (&module.graph, module.functions["main"]);
        rebuilt(graph, main, &|_, _, _| Ok(None)).map_err(|(id, fault)| {
            let demanded =
                graph[id].as_call().map_or(&[][..], |(op, operands)| &operands[op.demands()]);
            let sources = graph.reachable(demanded);
            let parameters = graph[main].kind.binders().into_iter().enumerate();
            let needed: Vec<usize> =
                parameters.filter(|(_, own)| sources.contains(own)).map(|(at, _)| at).collect();
            match *fault.cause {
                TypeError::ValueNeeded { .. } if !needed.is_empty() => {
                    Obstacle::Values(needed, fault)
                }
                _ => Obstacle::Fault(fault),
            }
        })
    }

    /// The same with some calls replaced.
    pub fn adapted(&self, adapt: Adapter) -> Result<Self, Error> {
        rebuilt(&self.graph, self.main, adapt).map_err(|(_, fault)| fault)
    }
}

fn rebuilt(old: &Graph, main: NodeId, adapt: Adapter) -> Result<Primitives, (NodeId, Error)> {
    let ids = old.reachable(&[main]);
    if let Some((id, what)) =
        ids.iter().filter(|&&id| id != main).find_map(|&id| Some((id, beyond_tensors(&old[id])?)))
    {
        let cause = TypeError::Invalid(format!(
            "only tensors, branches and loops can be exported, and this is {what}"
        ));
        return Err((id, Error::new(cause, old[id].origin.clone())));
    }
    let (mut b, mut copies, mut dimensions) =
        (Builder::broadcasting(), Copies::default(), Substitution::default());
    let scopes = Scopes::new(old, main).map_err(|fault| (main, fault))?;
    let mut guesses = vec![Guesses::new(); scopes.scopes.len()];
    for id in ids {
        let node = &old[id];
        b.set_origin(node.origin.clone());
        let mut kind = copies.kind(node);
        for (result, &scope) in
            scope_results(&mut kind).into_iter().zip(scopes.owned.get(&id).into_iter().flatten())
        {
            let check = check_of_unused(b.graph(), &guesses[scope], *result);
            *result = checked(&mut b, &check, *result).map_err(|fault| (id, fault))?;
        }
        let earlier = b.assumptions().len();
        let copy = match kind {
            NodeKind::Call(op, operands) => {
                call(&mut b, &op.substitute(&dimensions), &operands, adapt)
            }
            NodeKind::Let { body, .. } => Ok(body),
            NodeKind::Function(own) => Ok(b.function(&own.parameters, own.body)),
            other => b.retyped(other, &node.ty, &dimensions),
        };
        let copy = copy.map_err(|fault| (id, fault))?;
        if let Some(home) = scopes.home(id) {
            guesses[home].extend(behind_shape(&b, earlier, copy).map(|own| (copy, own)));
        }
        dimensions.follow(old, id, b.ty(copy));
        copies.insert(id, copy);
    }
    Ok(Primitives { graph: b.into_graph(), main: copies[main] })
}

fn beyond_tensors(node: &Node) -> Option<&'static str> {
    Some(match node.kind {
        NodeKind::Function(_) | NodeKind::Global(_) | NodeKind::Apply(..) => {
            "a function that is recursive, is chosen at run time or has effects"
        }
        NodeKind::Constructor(_) | NodeKind::Match { .. } => "a value of a data type",
        NodeKind::NewRef(_) | NodeKind::ReadRef(_) | NodeKind::WriteRef(..) => "a reference",
        NodeKind::MissingConstant(_) => "a constant whose value is missing",
        _ => return None,
    })
}

fn call(b: &mut Builder, op: &Op, operands: &[NodeId], adapt: Adapter) -> Result<NodeId, Error> {
    let earlier = b.assumptions().len();
    let result = adapt(b, op, operands)?.map_or_else(|| b.call(op.clone(), operands), Ok)?;
    let shape = b.ty(result).as_tensor().map_or(&[][..], |ty| &ty.shape);
    // Unequal extents make another operator fail or broadcast, but what follows an `assume` relies on them.
    let check = Assume::that(assumed_since(b, earlier).filter(|own| match own {
        Condition::NonNegative(dim) => !shape.contains(dim),
        Condition::Equal(..) => op.is::<Assume>(),
    }));
    checked(b, &check, result)
}

/// The conditions after the `earlier` ones, less those on a composite's own symbols.
fn assumed_since(b: &Builder, earlier: usize) -> impl Iterator<Item = &Condition> {
    let conditions = b.assumptions()[earlier..].iter().map(|assumed| &assumed.condition);
    conditions
        .filter(|own| own.symbols().iter().all(|symbol| b.graph().definition(symbol).is_some()))
}

/// Calls, each with something that its shape rests on.
type Guesses = Vec<(NodeId, Condition)>;

/// What must hold for the type of `call` to be right, of what has been assumed since `earlier`.
fn behind_shape(b: &Builder, earlier: usize, call: NodeId) -> impl Iterator<Item = Condition> {
    let is_extent = move |dim| b.ty(call).tensors().iter().any(|ty| ty.shape.contains(dim));
    assumed_since(b, earlier).filter_map(move |own| match own {
        Condition::Equal(kept, other) => {
            is_extent(kept).then(|| Condition::Equal(kept.clone(), broadcast_extent(kept, other)))
        }
        Condition::NonNegative(_) => Some(own.clone()),
    })
}

/// The check of the guesses whose calls `result` does not need. Only their shapes are used, so they
/// will not be there to fail.
fn check_of_unused(graph: &Graph, guesses: &Guesses, result: NodeId) -> Assume {
    let Some(first) = guesses.iter().map(|&(call, _)| call).min() else { return Assume::new() };
    let (mut needed, mut open) = (FxHashSet::default(), vec![result]);
    while let Some(id) = open.pop() {
        if id >= first && needed.insert(id) {
            open.extend(graph.dependencies(id));
        }
    }
    Assume::that(guesses.iter().filter(|(call, _)| !needed.contains(call)).map(|(_, own)| own))
}

/// The result of each scope that a node owns.
fn scope_results(kind: &mut NodeKind) -> Vec<&mut NodeId> {
    match kind {
        NodeKind::Function(own) => vec![&mut own.body],
        NodeKind::Loop(own) => vec![&mut own.body],
        NodeKind::If { then, otherwise, .. } => vec![then, otherwise],
        _ => Vec::new(),
    }
}

/// `value` with a check on each of its tensors.
fn checked(b: &mut Builder, check: &Assume, value: NodeId) -> Result<NodeId, Error> {
    if *check == Assume::new() {
        return Ok(value);
    }
    let ty = b.ty(value).clone();
    if ty.as_tensor().is_some() {
        return Ok(b.push(NodeKind::Call(check.clone().into(), vec![value]), ty));
    }
    let mut fields = Vec::new();
    for position in 0..ty.parts().count() {
        let field = b.field(value, position)?;
        fields.push(checked(b, check, field)?);
    }
    Ok(b.tuple(&fields))
}
