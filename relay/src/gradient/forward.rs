//! The forward program, as the backward sweep needs it.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::Var;

use crate::ops::RandomKey;
use crate::{Builder, Copies, Error, Graph, Loop, NodeId, NodeKind, Substitution, Type};

/// Whether a value of this type can pass a gradient on.
fn can_carry(ty: &Type) -> bool {
    ty.has_floats() || !ty.is_first_order()
}

/// The nodes among `ids` whose floats are those of a source, or depend on one round a loop.
fn with_carried(
    graph: &Graph,
    ids: &[NodeId],
    mut sources: FxHashSet<NodeId>,
) -> FxHashSet<NodeId> {
    loop {
        let (mut reached, known) = (sources.clone(), sources.len());
        for &id in ids {
            let node = &graph[id];
            if can_carry(&node.ty) && node.kind.operands().iter().any(|own| reached.contains(own)) {
                reached.insert(id);
            }
            let Some(own) = node.as_loop() else { continue };
            for (position, (&variable, first)) in own.variables.iter().zip(&own.initial).enumerate()
            {
                let next = match &graph[own.body].kind {
                    NodeKind::Tuple(fields) => &fields[position],
                    _ => &own.body,
                };
                if can_carry(&graph[variable].ty)
                    && (reached.contains(first) || reached.contains(next))
                {
                    sources.insert(variable);
                }
            }
        }
        if sources.len() == known {
            return sources;
        }
    }
}

/// What a loop keeps of each pass, as stacks after its own.
pub(super) struct History {
    /// The position among its fields of the stack of the passes' numbers.
    pub first: usize,
    /// The nodes of its body that the next stacks are of: the random keys, and the carried variables
    /// whose extents stay.
    pub kept: Vec<NodeId>,
    /// The other variables, whose shapes the last stacks are of.
    pub varying: Vec<NodeId>,
}

/// The copy of the program in which each call that needs a gradient has a rule, or is a primitive.
#[derive(Default)]
pub(super) struct Forward {
    pub b: Builder,
    dimensions: Substitution,
    /// The old variables of loops.
    carried: FxHashSet<NodeId>,
    pub copies: Copies,
    /// The new nodes whose floats depend on a chosen input.
    pub active: FxHashSet<NodeId>,
    /// That of each active loop.
    pub histories: FxHashMap<NodeId, History>,
}

impl Forward {
    pub fn new(old: &Graph, roots: &[NodeId], chosen: &[NodeId]) -> Result<Self, Error> {
        let ids = old.reachable(roots);
        let writes_cells = ids.iter().any(|&id| matches!(old[id].kind, NodeKind::WriteRef(..)));
        // An input may reach a node by way of a cell, where the graph does not show it.
        let may_read_cell = |&&id: &&NodeId| {
            writes_cells && matches!(old[id].kind, NodeKind::ReadRef(_) | NodeKind::Apply(..))
        };
        let sources = with_carried(
            old,
            &ids,
            ids.iter().filter(may_read_cell).chain(chosen).copied().collect(),
        );
        let loops = ids.iter().filter_map(|&id| old[id].as_loop());
        let carried = loops.flat_map(|own| own.variables.iter().copied()).collect();
        let mut forward = Self { carried, ..Self::default() };
        ids.iter().try_for_each(|&id| forward.copy(old, id, sources.contains(&id)))?;
        Ok(forward)
    }

    fn copy(&mut self, old: &Graph, id: NodeId, is_source: bool) -> Result<(), Error> {
        let node = &old[id];
        let kind = self.copies.kind(node);
        let first_new = self.b.graph().len();
        let is_active =
            node.ty.has_floats() && kind.operands().iter().any(|own| self.active.contains(own));
        self.b.set_origin(node.origin.clone());
        let copy = match kind {
            NodeKind::Call(op, operands) if is_active => {
                self.b.decompose(op.substitute(&self.dimensions), &operands)?
            }
            NodeKind::Loop(own) if is_active => self.recording(*own)?,
            // The gradient's attributes will have to refer to the extents of a loop's variable.
            variable if self.carried.contains(&id) => {
                let is_own =
                    |symbol: &Var| !symbol.is_named() && old.definition(symbol) == Some(id);
                for (axis, symbol) in node.ty.symbols().into_iter().filter(is_own).enumerate() {
                    self.dimensions
                        .insert(symbol, self.b.unused_symbol(&format!("varying_{axis}")).into());
                }
                self.b.push(variable, node.ty.substitute(&self.dimensions))
            }
            other => self.b.retyped(other, &node.ty, &self.dimensions)?,
        };
        self.copies.insert(id, copy);
        self.dimensions.follow(old, id, self.b.ty(copy));
        self.active.extend(is_source.then_some(copy));
        for new in self.b.graph().ids().rev().take(self.b.graph().len() - first_new).rev() {
            let node = self.b.node(new);
            if can_carry(&node.ty)
                && node.kind.operands().iter().any(|own| self.active.contains(own))
            {
                self.active.insert(new);
            }
        }
        Ok(())
    }

    /// The value of a loop, from one that also keeps its history.
    fn recording(&mut self, own: Loop) -> Result<NodeId, Error> {
        let given = self.b.flatten(&[own.body])?;
        let history = self.history(&own, &given);
        let mut fields = [&given[..], &[own.pass], &history.kept].concat();
        for &variable in &history.varying {
            fields.push(self.b.dimensions(&self.b.tensor(variable)?.shape)?);
        }
        let body = self.b.tuple(&fields);
        let whole = self.b.repeat(Loop { body, ..own })?;
        self.histories.insert(whole, history);
        let mut fields = Vec::new();
        for position in 0..given.len() {
            let field = self.b.field(whole, position)?;
            fields.extend(self.b.compose(&[field], |_, [x]| x.with_named_extents())?);
        }
        Ok(self.b.tuple(&fields))
    }

    fn history(&self, own: &Loop, given: &[NodeId]) -> History {
        let graph = self.b.graph();
        let (mut pending, mut seen) = (vec![own.body], FxHashSet::default());
        let (mut kept, mut inner_loops) = (Vec::new(), Vec::new());
        while let Some(id) = pending.pop() {
            if id > own.pass && seen.insert(id) {
                pending.extend(graph.dependencies(id));
                kept.extend(graph[id].as_call().filter(|(op, _)| op.is::<RandomKey>()).map(|_| id));
                inner_loops.extend(graph[id].as_loop().map(|inner| inner.pass..id));
            }
        }
        kept.retain(|key| !inner_loops.iter().any(|inner| inner.contains(key)));
        let mut varying = Vec::new();
        for ((&variable, &first), &next) in own.variables.iter().zip(&own.initial).zip(given) {
            let stays = [first, next].iter().all(|&other| graph[other].ty == graph[variable].ty);
            if stays { kept.push(variable) } else { varying.push(variable) }
        }
        History { first: given.len(), kept, varying }
    }
}
