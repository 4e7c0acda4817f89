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
use tenon_relay::{Dataflow, Fusion, Graph, NodeId};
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
            let (product, &[left, panels]) = graph[group.anchor?].as_call()? else { return None };
            let (mut views, mut root) = (Vec::new(), left);
            while let Some((_, &[source])) = graph[root].as_call().filter(|(op, _)| op.is_view()) {
                views.insert(0, std::mem::replace(&mut root, source));
            }
            let position = *positions.get(&root)?;
            let own = kept[position].as_ref().filter(|own| works_by_rows(graph, own))?;
            let is_private = |id: &NodeId| uses[id.index()] == 1 && !group.members.contains(id);
            let types = [root, left, panels].map(|id| graph.tensor_type(id));
            rows_to_feed(product.downcast_ref()?, types.map(|ty| &ty.shape[..]), target)?;
            let is_alone = views.iter().chain([&root]).all(is_private);
            is_alone.then_some((position, views, Feeder { root, anchor: own.anchor }))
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

/// Whether a few rows of a group's result can be computed as quickly as the whole.
fn works_by_rows(graph: &Graph, group: &Group) -> bool {
    let suits = |&member: &NodeId| {
        let (Some((op, _)), Some(ty)) = (graph[member].as_call(), graph[member].ty.as_tensor())
        else {
            return false;
        };
        let is_plain = op.fusion() <= Fusion::Injective && op.permutation(ty.rank()).is_none();
        is_plain || can_feed(op)
    };
    group.members.iter().all(suits) && graph[group.space].ty == graph[group.root()].ty
}
