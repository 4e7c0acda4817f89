//! The order in which the nodes of a scope are evaluated.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Graph, Loop, NodeId, NodeKind, Scopes};

pub(super) struct Order<'a> {
    graph: &'a Graph,
    scopes: &'a Scopes<'a>,
    /// The fields of each tuple that control flow gives, of those that are taken in the same scope.
    fields: FxHashMap<NodeId, Vec<NodeId>>,
}

impl<'a> Order<'a> {
    pub fn new(graph: &'a Graph, root: NodeId, scopes: &'a Scopes<'a>) -> Self {
        let mut fields: FxHashMap<NodeId, Vec<NodeId>> = FxHashMap::default();
        for id in graph.reachable(&[root]) {
            let NodeKind::Field(tuple, _) = graph[id].kind else { continue };
            let tuple = scopes.resolve(tuple);
            if scopes.owned.contains_key(&tuple) && scopes.home(id) == scopes.home(tuple) {
                fields.entry(tuple).or_default().push(id);
            }
        }
        Self { graph, scopes, fields }
    }

    /// The nodes of a scope, each after what it needs. A tuple is taken apart at once, since a field
    /// that it still holds cannot be written over.
    pub fn of(&self, scope: usize) -> Vec<NodeId> {
        let (mut entered, mut order) = (FxHashSet::default(), Vec::new());
        let mut stack = vec![(self.scopes.scopes[scope].result, false)];
        let mut placed = FxHashSet::default();
        while let Some((id, ready)) = stack.pop() {
            if ready {
                let fields = self.fields.get(&id).into_iter().flatten().copied();
                order.extend([id].into_iter().chain(fields).filter(|&own| placed.insert(own)));
            } else if self.scopes.home(id) == Some(scope) && entered.insert(id) {
                stack.push((id, true));
                stack.extend(
                    self.scopes.prerequisites(id).into_iter().rev().map(|first| (first, false)),
                );
            }
        }
        order
    }

    /// The same for the body of a loop: first the calls that give the same value in every pass, then the rest.
    pub fn of_loop(&self, own: &Loop, scope: usize) -> (Vec<NodeId>, Vec<NodeId>) {
        let (graph, scopes) = (self.graph, self.scopes);
        let extents = |id: &NodeId| &graph.tensor_type(*id).shape;
        let pairs = own
            .variables
            .iter()
            .zip(&own.initial)
            .flat_map(|(own, first)| extents(own).iter().zip(extents(first)));
        let varying: FxHashSet<_> =
            pairs.filter(|(own, first)| own != first).flat_map(|(own, _)| own.vars()).collect();
        let mut fixed = FxHashSet::default();
        self.of(scope).into_iter().partition(|&id| {
            let may_be_fixed = match &graph[id].kind {
                NodeKind::Call(op, _) => {
                    !op.is_random() && !op.symbols().iter().any(|symbol| varying.contains(symbol))
                }
                NodeKind::Tuple(_) | NodeKind::Field(..) => true,
                _ => false,
            };
            let is_fixed = |needed: NodeId| {
                let needed = scopes.resolve(needed);
                scopes.home(needed) != Some(scope) || fixed.contains(&needed)
            };
            may_be_fixed && scopes.prerequisites(id).into_iter().all(is_fixed) && fixed.insert(id)
        })
    }
}
