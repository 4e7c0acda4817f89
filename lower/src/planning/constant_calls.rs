//! Short computations on constants, such as the transpose of a weight.
//!
//! Each region that uses one gets its own copy, which it can fold and pack. Passed in from another
//! region, it would be a value like any other.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Graph, NodeId, NodeKind, Scopes};

/// Longer ones are not copied, or a chain of them through many regions would take quadratic time.
const MOST_CALLS: usize = 64;

pub(super) struct ConstantCalls {
    /// The number of calls that each is made of.
    sizes: FxHashMap<NodeId, usize>,
    /// Those that something other than a region needs as a value.
    handled: FxHashSet<NodeId>,
}

impl ConstantCalls {
    /// Finds them in the function `root`.
    pub fn new(graph: &Graph, root: NodeId, scopes: &Scopes) -> Self {
        let mut sizes = FxHashMap::default();
        let mut handled: FxHashSet<_> =
            scopes.scopes.iter().map(|scope| scopes.resolve(scope.result)).collect();
        for id in graph.reachable(&[root]) {
            let node = &graph[id];
            let operands = node.kind.operands().into_iter().map(|operand| scopes.resolve(operand));
            match &node.kind {
                NodeKind::Call(op, _) if !op.is_random() && op.symbols().is_empty() => {
                    let size = |operand| match graph[operand].kind {
                        NodeKind::Constant(_) => Some(0),
                        _ => sizes.get(&operand).copied(),
                    };
                    let below: Option<usize> = operands.map(size).sum();
                    let below = below.filter(|&n| n < MOST_CALLS && node.ty.symbols().is_empty());
                    sizes.extend(below.map(|below| (id, below + 1)));
                }
                NodeKind::Call(..) | NodeKind::Let { .. } => {}
                _ => handled.extend(operands),
            }
        }
        Self { sizes, handled }
    }

    pub fn contains(&self, id: NodeId) -> bool {
        self.sizes.contains_key(&id)
    }

    /// Whether it is one of them, and all its users have their own copies.
    pub fn is_only_copied(&self, id: NodeId) -> bool {
        self.contains(id) && !self.handled.contains(&id)
    }
}
