//! Turns a function that calls itself in tail position into a loop.
//!
//! ```text
//! def @f(%x) {                          def @f(%x) {
//!   %y = g(%x);                           %y = g(%x);
//!   if (p(%y)) { @f(h(%y)) }              %last = for (%i, %y = %y, %go = p(%y)) while (%go) {
//!   else { k(%y) }                          %next = g(h(%y));
//! }                                         (%next, p(%next))
//!                                         };
//!                                         k(%last.0)
//!                                       }
//! ```
//!
//! A pass ends with the next one's test, so it has no branch. What the test shares with the arms is
//! carried, and so is computed no more often than before.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Inlining, Rebuild};
use crate::limits::MAX_NESTING;
use crate::ops::{ReadDimension, UnaryKind};
use crate::{Copies, Graph, NodeId, NodeKind, Pass, Substitution};

/// Whether a callee is the function that is being looked at.
type Itself<'a> = &'a dyn Fn(&NodeKind, NodeId) -> bool;

/// How often each node of a function is used.
pub(super) struct Uses<'a> {
    graph: &'a Graph,
    counts: FxHashMap<NodeId, usize>,
}

impl<'a> Uses<'a> {
    pub fn of(graph: &'a Graph, ids: &[NodeId]) -> Self {
        let mut counts = FxHashMap::default();
        for operand in ids.iter().flat_map(|&id| graph[id].kind.operands()) {
            *counts.entry(operand).or_default() += 1;
        }
        Self { graph, counts }
    }

    /// The nodes that nothing but `closure` uses, so that they are evaluated in it wherever they are written.
    pub fn private_to(&self, closure: NodeId) -> Vec<NodeId> {
        let (mut found, mut pending) = (Vec::new(), vec![closure]);
        let mut met: FxHashMap<NodeId, usize> = FxHashMap::default();
        while let Some(id) = pending.pop() {
            for operand in self.graph[id].kind.operands() {
                let count = met.entry(operand).or_default();
                *count += 1;
                if *count == self.counts[&operand] {
                    found.push(operand);
                    pending.push(operand);
                }
            }
        }
        found
    }
}

impl Rebuild<'_> {
    /// The same function with a loop, if it is an `if` of which one arm always calls it again, and it
    /// has no other effects. Only the function uses the `private` nodes.
    pub(super) fn as_loop(
        &mut self,
        function: NodeId,
        itself: Itself,
        private: &[NodeId],
    ) -> Option<NodeId> {
        let (origin, function) =
            (self.b.node(function).origin.clone(), self.b.node(function).as_function()?.clone());
        let parameters = &function.parameters;
        let NodeKind::If { mut condition, then, otherwise } =
            self.b.node(self.past_lets(function.body)?).kind
        else {
            return None;
        };
        self.b.set_origin(origin.clone());
        let (arguments, exit) = match self.arguments_of(then, itself, 0) {
            Some(arguments) => (arguments, otherwise),
            None => {
                let arguments = self.arguments_of(otherwise, itself, 0)?;
                condition = self.b.unary(UnaryKind::LogicalNot, condition).ok()?;
                (arguments, then)
            }
        };
        if arguments.len() != parameters.len() {
            return None;
        }
        let (changing, next): (Vec<_>, Vec<_>) =
            parameters.iter().copied().zip(arguments).filter(|(own, next)| own != next).unzip();
        // A call gives a symbol its value from a formula too, but a substitution does not.
        let is_plain = |id: &NodeId| {
            let tensor = self.b.ty(*id).as_tensor();
            tensor.is_some_and(|x| {
                x.shape.iter().all(|dim| dim.as_const().is_some() || dim.as_var().is_some())
            })
        };
        if !changing.iter().all(is_plain) {
            return None;
        }
        let step = self.b.tuple(&next);
        let [test, step, end] = [condition, step, exit]
            .map(|root| self.inlinable_body(parameters, root, Inlining::FirstOrder));
        let (test, step, end) = (test?, step?, end?);
        let kinds =
            |ids: &[NodeId]| ids.iter().map(|&id| &self.b.node(id).kind).collect::<Vec<_>>();
        let mut used =
            kinds(&[&test[..], &step, &end].concat()).into_iter().flat_map(NodeKind::operands);
        // Two copies of a call with a seed would draw the same keys.
        let draws = |kind: &&NodeKind| matches!(kind, NodeKind::Call(op, _) if op.is_random());
        if kinds(&test).iter().any(draws)
            || used.any(|id| itself(&self.b.node(id).kind, id))
            || !self.b.ty(exit).is_first_order()
        {
            return None;
        }

        let shared = self.shared(&changing, &test, &[&step[..], &end].concat(), exit);
        let carried = [&changing[..], &shared].concat();
        // Left before the loop, they would be evaluated, and might fail, though no pass needs them.
        let is_early = |id: &NodeId| {
            let can_be_copied = match &self.b.node(*id).kind {
                NodeKind::Call(op, _) => !op.is::<ReadDimension>(),
                kind => {
                    matches!(kind, NodeKind::Tuple(_) | NodeKind::Field(..) | NodeKind::If { .. })
                }
            };
            can_be_copied && !self.has_effects.contains(id) && parameters.iter().all(|own| id < own)
        };
        let mut step: Vec<NodeId> = private.iter().copied().filter(is_early).chain(step).collect();
        step.sort_unstable();
        let mut open = self.b.open_loop(None, &carried);
        let repeated = loop {
            let next = self.evaluated(parameters, (&carried, &open.variables), &step, &next)?;
            let roots = [&shared[..], &[condition]].concat();
            let mut tested = self.evaluated(parameters, (&changing, &next), &test, &roots)?;
            let condition = Some([condition, tested.pop()?]);
            self.b.set_origin(origin.clone());
            let pass = Pass { carried: [next, tested].concat(), stacked: Vec::new(), condition };
            if let Some(repeated) = self.b.close_loop(&mut open, pass).ok()? {
                break repeated;
            }
        };
        let result = self.evaluated(parameters, (&carried, &repeated.last), &end, &[exit])?;
        self.b.set_origin(origin);
        Some(self.b.function(parameters, result[0]))
    }

    /// What `id` gives, unless a `let` on the way has effects.
    fn past_lets(&self, mut id: NodeId) -> Option<NodeId> {
        while let NodeKind::Let { value, body, .. } = self.b.node(id).kind {
            id = Some(body).filter(|_| !self.has_effects.contains(&value))?;
        }
        Some(id)
    }

    /// The arguments that `arm` calls the function with, if it does nothing else.
    fn arguments_of(&mut self, arm: NodeId, itself: Itself, depth: usize) -> Option<Vec<NodeId>> {
        match self.b.node(self.past_lets(arm)?).kind.clone() {
            NodeKind::Apply(callee, arguments) if itself(&self.b.node(callee).kind, callee) => {
                arguments.iter().all(|id| !self.has_effects.contains(id)).then_some(arguments)
            }
            NodeKind::If { condition, then, otherwise }
                if depth < MAX_NESTING && !self.has_effects.contains(&condition) =>
            {
                let [then, otherwise] =
                    [then, otherwise].map(|arm| self.arguments_of(arm, itself, depth + 1));
                let (mut arguments, others) = (then?, otherwise?);
                let differing: Vec<usize> = (0..arguments.len())
                    .filter(|&at| others.get(at) != Some(&arguments[at]))
                    .collect();
                let [then, otherwise] = [&arguments, &others].map(|all| {
                    self.b.tuple(
                        &differing
                            .iter()
                            .filter_map(|&at| all.get(at).copied())
                            .collect::<Vec<_>>(),
                    )
                });
                let chosen = self.b.if_else(condition, then, otherwise).ok()?;
                for (field, &at) in differing.iter().enumerate() {
                    arguments[at] = self.b.field(chosen, field).ok()?;
                }
                Some(arguments)
            }
            _ => None,
        }
    }

    /// The tensors of the `test` that change from pass to pass, and that the `arms` use or that are the `exit`.
    fn shared(
        &self,
        changing: &[NodeId],
        test: &[NodeId],
        arms: &[NodeId],
        exit: NodeId,
    ) -> Vec<NodeId> {
        let mut changes: FxHashSet<NodeId> = changing.iter().copied().collect();
        let operands = |id: NodeId| self.b.node(id).kind.operands();
        let of_arms = arms.iter().filter(|id| test.binary_search(id).is_err());
        let used: FxHashSet<NodeId> = of_arms.flat_map(|&id| operands(id)).chain([exit]).collect();
        let is_shared = |&id: &NodeId| {
            operands(id).iter().any(|operand| changes.contains(operand))
                && changes.insert(id)
                && used.contains(&id)
                && self.b.ty(id).as_tensor().is_some()
        };
        test.iter().copied().filter(is_shared).collect()
    }

    /// The `roots`, which are computed by `nodes`, when the `old` nodes have the `new` values.
    fn evaluated(
        &mut self,
        parameters: &[NodeId],
        (old, new): (&[NodeId], &[NodeId]),
        nodes: &[NodeId],
        roots: &[NodeId],
    ) -> Option<Vec<NodeId>> {
        let mut copies: Copies = old.iter().copied().zip(new.iter().copied()).collect();
        let mut dimensions = Substitution::default();
        for &id in parameters.iter().chain(old) {
            dimensions.bind_shapes(self.b.ty(id), self.b.ty(copies.get(id).unwrap_or(id)));
        }
        self.copy_all(nodes, &mut copies, &mut dimensions)?;
        Some(roots.iter().map(|&root| copies.get(root).unwrap_or(root)).collect())
    }
}
