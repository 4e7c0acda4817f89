//! The sweep from the results back to the inputs.
//!
//! The gradient of an `if` is another `if`, whose arms compute their forward values again: sharing
//! those with the first would move them out of the arms, to run every time.

use rustc_hash::{FxHashMap, FxHashSet};

use super::forward::{Forward, History};
use crate::limits::MAX_NESTING;
use crate::operator::check_kept;
use crate::ops::{
    BroadcastTo, FillLike, FillLikeKind, RandomKey, ScatterElements, ScatterMode, ScatterNd,
};
use crate::{
    Backward, Builder, Error, Graph, Node, NodeId, NodeKind, Scopes, Substitution, Type, TypeError,
};

/// The gradient of each tensor of a node, in order. `None` is zero.
pub(super) type Adjoint = Vec<Option<NodeId>>;
pub(super) type Adjoints = FxHashMap<NodeId, Adjoint>;

/// The nodes and the dimensions that hold forward values, where those are not the original ones.
#[derive(Clone, Default)]
pub(super) struct Values {
    pub nodes: FxHashMap<NodeId, NodeId>,
    pub dimensions: Substitution,
}

impl Values {
    pub fn of(&self, id: NodeId) -> NodeId {
        self.nodes.get(&id).copied().unwrap_or(id)
    }
}

pub(super) struct BackwardSweep<'a> {
    pub b: Builder,
    /// The forward program, whose nodes are also the first ones of `b`.
    pub graph: &'a Graph,
    pub scopes: Scopes<'a>,
    /// The nodes of each scope, operands first.
    pub members: Vec<Vec<NodeId>>,
    pub active: FxHashSet<NodeId>,
    pub histories: FxHashMap<NodeId, History>,
}

impl<'a> BackwardSweep<'a> {
    pub fn new(forward: Forward, graph: &'a Graph, main: NodeId) -> Result<Self, Error> {
        let Forward { b, active, histories, .. } = forward;
        let scopes = Scopes::new(graph, main)?;
        let mut members = vec![Vec::new(); scopes.scopes.len()];
        graph
            .ids()
            .filter_map(|id| Some((scopes.home(id)?, id)))
            .for_each(|(home, id)| members[home].push(id));
        Ok(Self { b, graph, scopes, members, active, histories })
    }

    pub fn ones_like(&mut self, result: NodeId) -> Result<Option<NodeId>, Error> {
        let ty = self
            .b
            .ty(result)
            .as_tensor()
            .ok_or(TypeError::invalid("only tensors and tuples have gradients"))?;
        let ones = FillLike::new(FillLikeKind::Ones);
        ty.dtype.is_float().then(|| self.b.call(ones, &[result])).transpose()
    }

    /// The gradient of each tensor of `value`, with zeros where it has none.
    pub fn or_zeros(
        &mut self,
        value: NodeId,
        adjoint: &[Option<NodeId>],
    ) -> Result<Vec<NodeId>, Error> {
        let mut tensors = self.b.flatten(&[value])?;
        for (position, tensor) in tensors.iter_mut().enumerate() {
            *tensor = match adjoint.get(position) {
                Some(Some(gradient)) => *gradient,
                _ => self.b.call(FillLike::new(FillLikeKind::Zeros), &[*tensor])?,
            };
        }
        Ok(tensors)
    }

    /// Adds `gradients` to those of the tensors of `id`, from the one at `offset` on.
    pub fn add(
        &mut self,
        adjoints: &mut Adjoints,
        id: NodeId,
        offset: usize,
        gradients: &[Option<NodeId>],
    ) -> Result<(), Error> {
        for (position, gradient) in
            (offset..).zip(gradients).filter_map(|(at, g)| Some((at, (*g)?)))
        {
            let adjoint = adjoints.entry(id).or_default();
            adjoint.resize(adjoint.len().max(position + 1), None);
            adjoint[position] =
                Some(adjoint[position].map_or(Ok(gradient), |sum| self.sum(sum, gradient))?);
        }
        Ok(())
    }

    /// What is scattered into zeros is scattered into the other term instead. A loop that picks one row
    /// in each pass then adds to one row of the gradient, and not to all.
    fn sum(&mut self, total: NodeId, term: NodeId) -> Result<NodeId, Error> {
        let call = |id: NodeId| self.b.node(id).as_call();
        let is_zeros = |id: NodeId| {
            let element = call(id)
                .filter(|(op, _)| op.is::<BroadcastTo>())
                .and_then(|(_, own)| self.b.value(own[0]));
            element.is_some_and(|own| own.bytes().iter().all(|&byte| byte == 0))
        };
        if let Some((op, &[base, positions, updates])) = call(term)
            && let mode = op.downcast_ref::<ScatterElements>().map(|own| own.reduction)
            && mode.or(op.downcast_ref::<ScatterNd>().map(|own| own.mode)) == Some(ScatterMode::Add)
            && is_zeros(base)
        {
            return self.b.call(op.clone(), &[total, positions, updates]);
        }
        self.b.add(total, term)
    }

    /// Carries the gradient of a scope's result back to the nodes around it, and adds it to their `adjoints`.
    pub fn scope(
        &mut self,
        scope: usize,
        seed: Adjoint,
        mut adjoints: Adjoints,
        values: &Values,
        depth: usize,
    ) -> Result<Adjoints, Error> {
        self.add(&mut adjoints, self.scopes.scopes[scope].result, 0, &seed)?;
        let graph = self.graph;
        let count = |ty: &Type| ty.tensors().len();
        for id in self.members[scope].clone().into_iter().rev() {
            let node = &graph[id];
            let is_needed = node.variable_name().is_none() && self.active.contains(&id);
            let Some(adjoint) = is_needed.then(|| adjoints.remove(&id)).flatten() else { continue };
            self.b.set_origin(node.origin.clone());
            match &node.kind {
                NodeKind::Call(..) => self.call(id, &adjoint, values, &mut adjoints)?,
                NodeKind::Let { body, .. } => self.add(&mut adjoints, *body, 0, &adjoint)?,
                NodeKind::Tuple(fields) => {
                    let mut rest = &adjoint[..];
                    for &field in fields {
                        let own = rest
                            .split_off(..count(&graph[field].ty).min(rest.len()))
                            .unwrap_or_default();
                        self.add(&mut adjoints, field, 0, own)?;
                    }
                }
                NodeKind::Field(tuple, index) => {
                    let offset = graph[*tuple].ty.parts().take(*index).map(count).sum();
                    self.add(&mut adjoints, *tuple, offset, &adjoint)?;
                }
                NodeKind::If { condition, .. } if depth < MAX_NESTING => {
                    self.choice(id, *condition, &adjoint, values, &mut adjoints, depth)?;
                }
                NodeKind::Loop(own) if depth < MAX_NESTING => {
                    self.repetition((id, own), &adjoint, values, &mut adjoints, depth)?;
                }
                NodeKind::If { .. } | NodeKind::Loop(_) => {
                    return Err(Error::new(
                        TypeError::limit("the depth of nesting", MAX_NESTING),
                        node.origin.clone(),
                    ));
                }
                _ => return Err(no_rule(node)),
            }
        }
        Ok(adjoints)
    }

    fn call(
        &mut self,
        id: NodeId,
        adjoint: &Adjoint,
        values: &Values,
        adjoints: &mut Adjoints,
    ) -> Result<(), Error> {
        let node = &self.graph[id];
        let Some((op, original)) = node.as_call() else { return Ok(()) };
        let op = op.substitute(&values.dimensions);
        let value = |id: NodeId| values.of(id);
        let operands: Vec<NodeId> = original.iter().copied().map(value).collect();
        let gradients = self.or_zeros(value(id), adjoint)?;
        let gradient =
            if node.ty.as_tensor().is_some() { gradients[0] } else { self.b.tuple(&gradients) };
        let call = Backward { operands: &operands, result: value(id), gradient };
        for (position, &operand) in original.iter().enumerate() {
            if self.active.contains(&operand) {
                let found = op.gradient(&mut self.b, call, position).and_then(|found| {
                    let expected = &self.graph[operand].ty;
                    let check = |&id: &NodeId| check_kept("its gradient", expected, self.b.ty(id));
                    found.iter().try_for_each(check)?;
                    Ok(found)
                });
                let found = found.map_err(|fault| fault.in_call(op.name(), &node.origin))?;
                let tensors = self.b.flatten(found.as_slice())?;
                self.add(
                    adjoints,
                    operand,
                    0,
                    &tensors.into_iter().map(Some).collect::<Adjoint>(),
                )?;
            }
        }
        Ok(())
    }

    fn choice(
        &mut self,
        id: NodeId,
        condition: NodeId,
        adjoint: &Adjoint,
        values: &Values,
        adjoints: &mut Adjoints,
        depth: usize,
    ) -> Result<(), Error> {
        let value = |id: NodeId| values.of(id);
        let mut arms = Vec::new();
        for scope in self.scopes.owned[&id].clone() {
            let recomputed = self.recompute(scope, values.clone())?;
            arms.push(self.scope(
                scope,
                adjoint.clone(),
                Adjoints::default(),
                &recomputed,
                depth + 1,
            )?);
        }
        let outer = |node: &NodeId| {
            self.graph[*node].ty.is_first_order() && !self.graph[*node].kind.is_immediate()
        };
        let mut reached: Vec<NodeId> =
            arms.iter().flat_map(Adjoints::keys).copied().filter(outer).collect();
        reached.sort_unstable();
        reached.dedup();
        let mut results = Vec::new();
        for arm in &arms {
            let mut gradients = Vec::new();
            for node in &reached {
                gradients
                    .extend(self.or_zeros(value(*node), arm.get(node).map_or(&[], Vec::as_slice))?);
            }
            results.push(self.b.tuple(&gradients));
        }
        let chosen = self.b.if_else(value(condition), results[0], results[1])?;
        let mut gradients = self.b.flatten(&[chosen])?.into_iter().map(Some);
        for node in reached {
            let own: Adjoint =
                gradients.by_ref().take(self.graph[node].ty.tensors().len()).collect();
            self.add(adjoints, node, 0, &own)?;
        }
        Ok(())
    }

    /// Copies the nodes of a scope, and of the scopes inside it. Its own variables have their `values`.
    pub fn recompute(&mut self, arm: usize, mut values: Values) -> Result<Values, Error> {
        let (mut inside, mut next) = (self.members[arm].clone(), 0);
        while let Some(id) = inside.get(next) {
            let scopes = self.scopes.owned.get(id).into_iter().flatten();
            inside.extend(scopes.flat_map(|&scope| &self.members[scope]));
            next += 1;
        }
        inside.sort_unstable();
        for id in inside {
            let node = &self.graph[id];
            self.b.set_origin(node.origin.clone());
            let copy = match node.kind.map(&mut |operand| values.of(operand)) {
                NodeKind::Let { body, .. } => body,
                NodeKind::Variable(_) if self.scopes.home(id) == Some(arm) => continue,
                // A copy would draw another key. A loop's are in its history, or cannot be had.
                NodeKind::Call(op, _) if op.is::<RandomKey>() => {
                    if self.scopes.is_in_loop(id) && !values.nodes.contains_key(&id) {
                        return Err(no_rule(node));
                    }
                    continue;
                }
                NodeKind::MissingConstant(_) => continue,
                NodeKind::NewRef(_)
                | NodeKind::ReadRef(_)
                | NodeKind::WriteRef(..)
                | NodeKind::Apply(..) => {
                    return Err(no_rule(node));
                }
                kind => self.b.retyped(kind, &node.ty, &values.dimensions)?,
            };
            values.dimensions.follow(self.graph, id, self.b.ty(copy));
            values.nodes.insert(id, copy);
        }
        Ok(values)
    }
}

fn no_rule(node: &Node) -> Error {
    let what = match node.kind {
        NodeKind::Apply(..) => {
            "a call of a function that is recursive but no loop, is chosen at run time, or uses references or data types"
        }
        NodeKind::Match { .. } => "a match",
        NodeKind::Call(..) => {
            "a random key in a loop that is in another or in an arm, or whose extents change"
        }
        _ => "a reference",
    };
    Error::new(
        TypeError::Invalid(format!("there is no gradient through {what}")),
        node.origin.clone(),
    )
}
