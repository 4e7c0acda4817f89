//! Replaces a call of a function by its body.

use rustc_hash::FxHashSet;

use super::{Inlining, Rebuild};
use crate::limits::MAX_NODES;
use crate::ops::{RandomKey, ReadDimension};
use crate::{Copies, NodeId, NodeKind, Substitution, Type};

/// Inlining stops here, so that functions which each call the last one twice stay small.
const MAX_INLINED_NODES: usize = MAX_NODES / 32;

impl Rebuild<'_> {
    /// The body of `callee` on these arguments, if it is a known function without recursion or effects.
    pub(super) fn inline(&mut self, callee: NodeId, arguments: &[NodeId]) -> Option<NodeId> {
        let callee = match &self.b.node(callee).kind {
            NodeKind::Global(name) => *self.functions.get(name)?,
            _ => callee,
        };
        let function = self.b.node(callee).as_function()?.clone();
        if self.inlined > MAX_INLINED_NODES
            || arguments.iter().any(|id| self.has_effects.contains(id))
        {
            return None;
        }
        // With no parameters, all of the body is shared, and each call would have the same key.
        let draws = |id| self.b.node(id).as_call().is_some_and(|(op, _)| op.is::<RandomKey>());
        if function.parameters.is_empty()
            && self.b.graph().reachable(&[function.body]).into_iter().any(draws)
        {
            return None;
        }
        let passes_functions = || {
            let mut types = arguments.iter().chain([&function.body]).map(|&id| self.b.ty(id));
            types.any(|ty| ty.any(&mut |part| matches!(part, Type::Function(_))))
        };
        let inlining = if passes_functions() { self.inlining } else { Inlining::FirstOrder };
        let body = self.inlinable_body(&function.parameters, function.body, inlining)?;
        self.inlined += body.len();
        let mut dimensions = Substitution::default();
        for (&parameter, &argument) in function.parameters.iter().zip(arguments) {
            dimensions.bind_shapes(self.b.ty(parameter), self.b.ty(argument));
        }
        let mut copies: Copies =
            function.parameters.into_iter().zip(arguments.iter().copied()).collect();
        self.copy_all(&body, &mut copies, &mut dimensions)?;
        Some(copies.get(function.body).unwrap_or(function.body))
    }

    /// Builds again those of `ids` that have no copy, unless one of them has effects.
    pub(super) fn copy_all(
        &mut self,
        ids: &[NodeId],
        copies: &mut Copies,
        dimensions: &mut Substitution,
    ) -> Option<()> {
        for &id in ids {
            if copies.get(id).is_some() {
                continue;
            }
            let node = self.b.node(id).clone();
            let kind = copies.kind_in_place(&node);
            self.b.set_origin(node.origin);
            let copy = match kind {
                NodeKind::Let { body, .. } => body,
                kind => self.node(kind, &node.ty, dimensions),
            };
            if self.has_effects.contains(&copy) {
                return None;
            }
            dimensions.follow(self.b.graph(), id, self.b.ty(copy));
            copies.insert(id, copy);
        }
        Some(())
    }

    /// The nodes of a function's body that may depend on its parameters, operands first, unless one
    /// of them is more than a call, a tuple, a field, an `if`, a loop or a `let`, or else a closure or a call
    /// of one where `inlining` allows that.
    pub(super) fn inlinable_body(
        &self,
        parameters: &[NodeId],
        body: NodeId,
        inlining: Inlining,
    ) -> Option<Vec<NodeId>> {
        let first = parameters.iter().min().copied();
        let (mut found, mut pending) = (Vec::new(), vec![body]);
        let mut seen: FxHashSet<NodeId> = parameters.iter().copied().collect();
        let is_higher = inlining == Inlining::HigherOrder;
        while let Some(id) = pending.pop() {
            let is_outside = first.is_none_or(|first| id < first);
            if self.has_effects.contains(&id) && (is_outside || !is_higher) {
                return None;
            }
            if is_outside || !seen.insert(id) {
                continue;
            }
            let kind = &self.b.node(id).kind;
            match kind {
                NodeKind::Constant(_) | NodeKind::MissingConstant(_) => continue,
                NodeKind::Variable(_) if !is_higher => continue,
                NodeKind::Global(_) if is_higher => continue,
                NodeKind::Call(op, _) if op.is::<ReadDimension>() => return None,
                NodeKind::Let { body, .. } if !is_higher => pending.push(*body),
                NodeKind::Function(_) | NodeKind::Apply(..) if !is_higher => return None,
                NodeKind::Function(_) | NodeKind::Loop(_) => {
                    seen.extend(kind.binders());
                    found.extend(kind.binders());
                    pending.extend(kind.operands());
                }
                NodeKind::Call(..)
                | NodeKind::Tuple(_)
                | NodeKind::Field(..)
                | NodeKind::If { .. }
                | NodeKind::Let { .. }
                | NodeKind::Apply(..) => pending.extend(self.b.graph().dependencies(id)),
                // A variable that is no parameter is one through which a closure calls itself.
                _ => return None,
            }
            found.push(id);
        }
        found.sort_unstable();
        Some(found)
    }
}
