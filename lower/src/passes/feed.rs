//! Fusion across layers: a product computes its left operand itself, a block of rows at a time.
//!
//! ```text
//!   depthwise -> add -> clip  |  matmul -> add      =>      for each block of rows:
//!                                                               depthwise, add, clip into the cache
//!                                                               matmul, add
//! ```
//!
//! An operand that is larger than the cache would otherwise be written to memory only to be read back.

use rustc_hash::FxHashMap;
use tenon_relay::{Dataflow, Fusion, NodeId};
use tenon_te::Target;

use super::Group;
use crate::implementations::{can_feed, rows_to_feed};

/// The part of a group that computes its anchor's first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Feeder<Member> {
    pub root: Member,
    /// What is not element-wise in it.
    pub anchor: Option<Member>,
}

/// The same groups, with each that only feeds a product made a part of the product's.
pub fn feed_products(flow: &Dataflow, groups: Vec<Group>, target: &Target) -> Vec<Group> {
    let (graph, uses) = (&flow.graph, flow.use_counts());
    let mut kept: Vec<Option<Group>> = Vec::new();
    let mut positions: FxHashMap<NodeId, usize> = FxHashMap::default();
    for mut group in groups {
        let feeder = || {
            let (product, operands) = graph[group.anchor?].as_call()?;
            let mut views = Vec::new();
            let mut root = *operands.first()?;
            while let Some((_, &[source])) = graph[root].as_call().filter(|(op, _)| op.is_view()) {
                views.insert(0, std::mem::replace(&mut root, source));
            }
            let position = *positions.get(&root)?;
            let own = kept[position].as_ref()?;
            let suits = own
                .anchor
                .is_none_or(|anchor| graph[anchor].as_call().is_some_and(|(op, _)| can_feed(op)));
            let is_plain = |&member: &NodeId| {
                graph[member].as_call().is_some_and(|(op, _)| {
                    op.fusion() != Fusion::Opaque
                        && op.permutation(graph.tensor_type(member).rank()).is_none()
                })
            };
            let is_private = views
                .iter()
                .chain([&root])
                .all(|id| uses[id.index()] == 1 && !group.members.contains(id));
            (suits && is_private && own.feeder.is_none() && own.members.iter().all(is_plain))
                .then_some(())?;
            let (rows, [left, panels]) =
                (graph.tensor_type(root), [0, 1].map(|own| operands.get(own)));
            let shapes =
                [&rows.shape, &graph.tensor_type(*left?).shape, &graph.tensor_type(*panels?).shape];
            (graph.tensor_type(own.space) == rows && rows.dtype == graph.tensor_type(*left?).dtype)
                .then_some(())?;
            rows_to_feed(product.downcast_ref()?, shapes.map(Vec::as_slice), target)?;
            Some((position, views, Feeder { root, anchor: own.anchor }))
        };
        if let Some((position, views, feeder)) = feeder() {
            let earlier = kept[position].take().map(|own| own.members).unwrap_or_default();
            group.members = [earlier, views, group.members].concat();
            group.feeder = Some(feeder);
        }
        positions.insert(group.root(), kept.len());
        kept.push(Some(group));
    }
    kept.into_iter().flatten().collect()
}
