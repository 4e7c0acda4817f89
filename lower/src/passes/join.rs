//! Concatenations that copy nothing: each part is computed where it belongs in the result.
//!
//! ```text
//! concatenate(relu(conv(x)), y)   =>   kernel.joined(kernel.part(relu(conv(x))), kernel.part(y))
//! ```
//!
//! A `kernel.part` fuses as any element-wise call does, and its kernel writes to a window of the
//! result. `kernel.joined` has no kernel. Its first operand may also be an input that is no part: the
//! result then starts as that input, whose memory grows in place if nothing else needs it.

use rustc_hash::{FxHashMap, FxHashSet};
use te::Window;
use te::schedules::estimate;
use tenon_relay::ops::Concatenate;
use tenon_relay::ops::prelude::*;
use tenon_relay::{Copies, Dataflow, Graph, NodeKind, Op};

use super::{Group, fuse};

/// A row that is shorter fills neither a cache line nor a vector.
const SHORTEST_ROW: i64 = 16;
/// Copying fewer elements than this takes less time than starting a kernel.
const SMALLEST_PART: i64 = 1024;

attributes! {
    /// x, as a part of a `kernel.joined`.
    pub struct Part = "kernel.part" {
        /// The elements that lie together in the whole, unless all do.
        row: Option<i64>,
        /// The elements of a row of the whole.
        pitch: Dim,
        /// Where in that its own row starts.
        start: Dim,
        /// Whether x is computed first, since it may read the input that the whole is written over.
        is_appended: bool,
    }
}

impl Part {
    pub fn window(&self) -> Window {
        Window { row: self.row, pitch: self.pitch.clone(), start: self.start.clone() }
    }
}

impl Operator for Part {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each("part", &results[0], |i| operands[0].at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn access(&self, _: usize) -> Access {
        if self.is_appended { Access::Stored } else { Access::Once }
    }
}

attributes! {
    /// A concatenation whose parts are in place.
    pub struct Joined = "kernel.joined" {
        /// The axis whose extents add up.
        axis: i64,
    }
}

impl Operator for Joined {
    fn relation(&self, solver: &mut Solver) -> Related {
        Concatenate { axis: self.axis }.relation(solver)
    }

    fn is_view(&self) -> bool {
        true
    }
}

/// The groups of [`fuse`], after the concatenations that gain by it have been put in place.
pub fn fuse_and_join(flow: Dataflow) -> (Dataflow, Vec<Group>) {
    let (graph, groups, uses) = (&flow.graph, fuse(&flow), flow.use_counts());
    let is_fusable =
        |id: &NodeId| graph[*id].as_call().is_some_and(|(op, _)| op.fusion() != Fusion::Opaque);
    let roots: FxHashSet<NodeId> = groups.iter().map(Group::root).filter(is_fusable).collect();
    let is_stored_to_be_copied = |part: NodeId| {
        let mut chain = viewed(graph, part);
        chain.clone().all(|id| uses[id.index()] == 1) && chain.any(|id| roots.contains(&id))
    };
    let chosen =
        |group: &Group| Some((group.root(), parts(graph, group.root(), &is_stored_to_be_copied)?));
    let chosen: FxHashMap<NodeId, _> = groups.iter().filter_map(chosen).collect();
    if chosen.is_empty() {
        return (flow, groups);
    }
    let (mut new, mut copies) = (Graph::default(), Copies::default());
    for (id, node) in graph.iter() {
        let (Some((joined, parts)), Some((_, operands))) = (chosen.get(&id), node.as_call()) else {
            copies.copy(graph, id, &mut new);
            continue;
        };
        let mut call = |op: Op, operands, of: NodeId| {
            new.push(NodeKind::Call(op, operands), graph[of].ty.clone(), node.origin.clone())
        };
        let placed = |(part, &x): (&Option<Part>, &NodeId)| {
            part.clone().map_or(copies[x], |part| call(part.into(), vec![copies[x]], x))
        };
        let operands = parts.iter().zip(operands).map(placed).collect();
        copies.insert(id, call(joined.clone().into(), operands, id));
    }
    let flow = Dataflow {
        graph: new,
        parameters: copies.all(&flow.parameters),
        results: copies.all(&flow.results),
    };
    let groups = fuse(&flow);
    (flow, groups)
}

/// `id`, and each node that the last is a view of.
fn viewed(graph: &Graph, id: NodeId) -> impl Iterator<Item = NodeId> + Clone {
    let source =
        |&id: &NodeId| graph[id].as_call().filter(|(op, _)| op.is_view()).map(|(_, own)| own[0]);
    std::iter::successors(Some(id), source)
}

/// What takes the place of `id` and wraps each of its operands, if it is a concatenation that would gain.
fn parts(
    graph: &Graph,
    id: NodeId,
    is_stored_to_be_copied: &dyn Fn(NodeId) -> bool,
) -> Option<(Joined, Vec<Option<Part>>)> {
    let (op, operands) = graph[id].as_call()?;
    let (axis, whole) = (op.downcast_ref::<Concatenate>()?.axis, graph.tensor_type(id));
    let row_of = |x: &NodeId| graph.tensor_type(*x).shape[axis as usize..].iter().product::<Dim>();
    let rows: Vec<Dim> = operands.iter().map(row_of).collect();
    let is_one_row = whole.shape[..axis as usize].iter().all(|extent| *extent == Dim::ONE);
    let extent = |x: &NodeId| graph.tensor_type(*x).shape[axis as usize].as_const();
    let is_appended = is_one_row
        && extent(&operands[0]).is_none()
        && viewed(graph, operands[0]).any(|own| graph[own].variable_name().is_some());
    let gains = operands.iter().any(|&part| is_stored_to_be_copied(part))
        && estimate(&whole.size()) >= SMALLEST_PART * operands.len() as i64
        // The kernel of a part that is empty, while the whole is not, might divide by 0.
        && operands.iter().all(|part| extent(part).is_some())
        && (is_one_row || rows.iter().all(|row| row.as_const() >= Some(SHORTEST_ROW)));
    let part = |(position, row): (usize, &Dim)| {
        (position > 0 || !is_appended).then(|| Part {
            row: row.as_const().filter(|_| !is_one_row),
            pitch: row_of(&id),
            start: rows[..position].iter().sum(),
            is_appended,
        })
    };
    (is_appended || gains).then(|| (Joined { axis }, rows.iter().enumerate().map(part).collect()))
}
