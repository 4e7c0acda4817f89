//! Drops the stacks of a loop that nothing reads.

use rustc_hash::FxHashMap;

use super::Rebuild;
use crate::{Graph, Loop, NodeId, NodeKind, Type};

/// For each loop among `ids` that has such stacks, their positions among its fields.
pub(super) fn unused(graph: &Graph, ids: &[NodeId]) -> FxHashMap<NodeId, Vec<usize>> {
    let mut unused: FxHashMap<NodeId, Vec<usize>> = FxHashMap::default();
    for &id in ids {
        match graph[id].kind {
            NodeKind::Field(tuple, index) => {
                unused.entry(tuple).and_modify(|fields| fields.retain(|&own| own != index));
            }
            _ if unused.is_empty() => {}
            _ => graph.dependencies(id).iter().for_each(|whole| drop(unused.remove(whole))),
        }
        if let Some(own) = graph[id].as_loop() {
            unused.insert(id, (own.variables.len()..graph[id].ty.parts().count()).collect());
        }
    }
    unused.retain(|_, fields| !fields.is_empty());
    unused
}

impl Rebuild<'_> {
    /// A tuple of the fields of the loop `id`, in which those that are `unused` are stand-ins of their
    /// `old` types, so that nothing comes to depend on `id`.
    pub(super) fn without_stacks(
        &mut self,
        id: NodeId,
        old: &Type,
        unused: &[usize],
    ) -> Option<NodeId> {
        let whole = Some(self.b.node(id).clone()).filter(|_| !self.has_effects.contains(&id))?;
        let own = whole.as_loop()?;
        let given = self.b.flatten(&[own.body]).ok()?.into_iter().enumerate();
        let kept: Vec<_> =
            given.filter(|(at, _)| !unused.contains(at)).map(|(_, own)| own).collect();
        let body = self.b.tuple(&kept);
        let smaller = self.b.repeat(Loop { body, ..own.clone() }).ok()?;
        let mut kept = self.b.flatten(&[smaller]).ok()?.into_iter();
        let field = |(at, ty): (usize, &Type)| {
            if unused.contains(&at) {
                Some(self.b.variable("unused", ty.clone()))
            } else {
                kept.next()
            }
        };
        let fields = old.parts().enumerate().map(field).collect::<Option<Vec<_>>>()?;
        Some(self.b.tuple(&fields))
    }
}
