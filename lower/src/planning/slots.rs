//! Memory planning: where each tensor of a graph lives.
//!
//! Sizes are known only at run time, so intermediate tensors are given *slots*, buffers that grow
//! to what they must hold and are reused as soon as their tensor has been read for the last time.

use tenon_relay::{Dataflow, NodeId, NodeKind};
use tenon_runtime::plan::Place;
use tenon_te::Array;
use tenon_te::schedules::estimate;

/// A kernel's call: the nodes that it reads, and the node that it computes.
pub(super) type Call = (Vec<NodeId>, NodeId);

#[derive(Default)]
pub(super) struct Places {
    pub constants: Vec<Array>,
    /// For each call, the places of its inputs and the slots of its outputs.
    pub calls: Vec<(Vec<Place>, Vec<usize>)>,
    pub results: Vec<Place>,
    pub slots: usize,
}

/// One tensor of a node.
type Storage = (NodeId, usize);

pub(super) fn plan(flow: &Dataflow, calls: &[Call]) -> Places {
    let graph = &flow.graph;
    // A view or a field has no memory of its own, unless a kernel computes it.
    let mut storage: Vec<Storage> = graph.ids().map(|id| (id, 0)).collect();
    let computed: rustc_hash::FxHashSet<NodeId> = calls.iter().map(|(_, root)| *root).collect();
    for (id, node) in graph.iter() {
        match &node.kind {
            NodeKind::Field(call, index) => storage[id.index()] = (*call, *index),
            NodeKind::Call(op, operands) if op.is_view() && !computed.contains(&id) => {
                storage[id.index()] = storage[operands[0].index()]
            }
            _ => {}
        }
    }
    let mut last_use = rustc_hash::FxHashMap::default();
    for (position, (inputs, _)) in calls.iter().enumerate() {
        last_use.extend(inputs.iter().map(|input| (storage[input.index()], position)));
    }
    last_use.extend(flow.results.iter().map(|result| (storage[result.index()], usize::MAX)));

    let mut plan = Places::default();
    let mut places: rustc_hash::FxHashMap<Storage, Place> = flow
        .parameters
        .iter()
        .enumerate()
        .map(|(position, &id)| ((id, 0), Place::Input(position)))
        .collect();
    for (id, node) in graph.iter().filter(|(id, _)| last_use.contains_key(&(*id, 0))) {
        if let Some(array) = node.as_constant() {
            places.insert((id, 0), Place::Constant(plan.constants.len()));
            plan.constants.push(array.clone());
        }
    }
    let mut slots = Slots::default();
    for (position, (inputs, root)) in calls.iter().enumerate() {
        let mut outputs = Vec::new();
        for (index, ty) in graph[*root].ty.tensors().into_iter().enumerate() {
            // A result's buffer is given away, so it takes a new slot.
            let is_result = last_use.get(&(*root, index)) == Some(&usize::MAX);
            outputs.push(slots.take(estimate(&ty.size()) * ty.dtype.size() as i64, is_result));
            places.insert((*root, index), Place::Slot(outputs[index]));
        }
        let touched = inputs
            .iter()
            .map(|input| storage[input.index()])
            .chain((0..outputs.len()).map(|index| (*root, index)));
        let reads = inputs.iter().map(|input| places[&storage[input.index()]]).collect();
        for tensor in
            touched.filter(|tensor| last_use.get(tensor).is_none_or(|&last| last == position))
        {
            if let Some(Place::Slot(slot)) =
                places.get(&tensor).copied().filter(|place| matches!(place, Place::Slot(_)))
            {
                places.remove(&tensor);
                slots.free.push(slot);
            }
        }
        plan.calls.push((reads, outputs));
    }
    plan.results = flow.results.iter().map(|result| places[&storage[result.index()]]).collect();
    plan.slots = slots.sizes.len();
    plan
}

#[derive(Default)]
struct Slots {
    sizes: Vec<i64>,
    /// The most recently freed last.
    free: Vec<usize>,
}

impl Slots {
    /// The latest slot that fits without much to spare is the likeliest to be in the cache. Failing
    /// that, the one nearest in size.
    fn take(&mut self, bytes: i64, fresh: bool) -> usize {
        const CONSIDERED: usize = 32;
        let recent = (0..self.free.len()).rev().take(if fresh { 0 } else { CONSIDERED });
        let size = |position: &usize| self.sizes[self.free[*position]];
        let snug = recent
            .clone()
            .find(|position| (bytes..=bytes.saturating_mul(16)).contains(&size(position)));
        let slot = match snug
            .or_else(|| recent.filter(|position| size(position) < bytes).max_by_key(size))
        {
            Some(position) => self.free.remove(position),
            None => {
                self.sizes.push(0);
                self.sizes.len() - 1
            }
        };
        self.sizes[slot] = self.sizes[slot].max(bytes);
        slot
    }
}
