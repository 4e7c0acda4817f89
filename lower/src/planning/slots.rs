//! Memory planning: where each tensor of a graph lives.
//!
//! Sizes are known only at run time, so intermediate tensors are given *slots*, buffers that grow
//! to what they must hold and are reused as soon as their tensor has been read for the last time.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::{Dataflow, Graph, NodeId, NodeKind};
use tenon_runtime::plan::{Base, Place};
use tenon_te::Array;
use tenon_te::schedules::estimate;

use crate::passes::{Joined, Part};

/// A kernel's call.
pub(super) struct Call {
    pub inputs: Vec<NodeId>,
    /// The node that its result starts as.
    pub base: Option<NodeId>,
    /// The node that it computes.
    pub root: NodeId,
}

/// The call of this number, with the places of its tensors.
pub(super) struct Placed {
    pub number: usize,
    pub inputs: Vec<Place>,
    pub outputs: Vec<usize>,
    pub base: Option<Base>,
}

#[derive(Default)]
pub(super) struct Places {
    pub constants: Vec<Array>,
    /// In the order in which they run.
    pub calls: Vec<Placed>,
    pub results: Vec<Place>,
    pub slots: usize,
}

/// One tensor of a node.
type Storage = (NodeId, usize);

/// The memory of each node. A view, a field or a part has none of its own. Gives the first part of
/// a concatenation the operand that the whole starts as.
fn storage(graph: &Graph, calls: &mut [Call]) -> Vec<Storage> {
    let mut storage: Vec<Storage> = graph.ids().map(|id| (id, 0)).collect();
    let computed: FxHashMap<NodeId, usize> = calls.iter().map(|call| call.root).zip(0..).collect();
    let is_part = |id: &&NodeId| graph[**id].as_call().is_some_and(|(op, _)| op.is::<Part>());
    for (id, node) in graph.iter() {
        match &node.kind {
            NodeKind::Field(call, index) => storage[id.index()] = (*call, *index),
            NodeKind::Call(op, operands) if op.is::<Joined>() => {
                operands.iter().filter(is_part).for_each(|part| storage[part.index()] = (id, 0));
                if !is_part(&&operands[0]) {
                    calls[computed[&operands[1]]].base = Some(operands[0]);
                }
            }
            NodeKind::Call(op, operands) if op.is_view() && !computed.contains_key(&id) => {
                storage[id.index()] = storage[operands[0].index()]
            }
            _ => {}
        }
    }
    storage
}

/// The calls with their numbers. One that could write over its base goes last if nothing waits for
/// it, so that the others have read that base by then.
fn ordered(calls: Vec<Call>, storage: &[Storage]) -> Vec<(usize, Call)> {
    let of = |id: &NodeId| storage[id.index()];
    let read: FxHashSet<Storage> =
        calls.iter().flat_map(|call| call.inputs.iter().chain(&call.base)).map(of).collect();
    let updates = calls.iter().filter(|call| call.base.is_some()).map(|call| of(&call.root));
    let late: FxHashSet<Storage> = updates.filter(|own| !read.contains(own)).collect();
    let mut calls: Vec<_> = calls.into_iter().enumerate().collect();
    calls.sort_by_key(|(_, call)| late.contains(&of(&call.root)));
    calls
}

pub(super) fn plan(flow: &Dataflow, mut calls: Vec<Call>) -> Places {
    let graph = &flow.graph;
    let storage = storage(graph, &mut calls);
    let (calls, of) = (ordered(calls, &storage), |id: &NodeId| storage[id.index()]);
    let mut last_use = FxHashMap::default();
    for (position, (_, call)) in calls.iter().enumerate() {
        last_use.extend(call.inputs.iter().chain(&call.base).map(|input| (of(input), position)));
    }
    last_use.extend(flow.results.iter().map(|result| (of(result), usize::MAX)));

    let mut plan = Places::default();
    let parameters = flow.parameters.iter().enumerate();
    let mut places: FxHashMap<Storage, Place> =
        parameters.map(|(position, &id)| ((id, 0), Place::Input(position))).collect();
    for (id, node) in graph.iter().filter(|(id, _)| last_use.contains_key(&(*id, 0))) {
        if let Some(array) = node.as_constant() {
            places.insert((id, 0), Place::Constant(plan.constants.len()));
            plan.constants.push(array.clone());
        }
    }
    let mut slots = Slots::default();
    for (position, (number, call)) in calls.into_iter().enumerate() {
        let inputs: Vec<Place> = call.inputs.iter().map(|input| places[&of(input)]).collect();
        let mut base = call.base.as_ref().map(of).map(|base| {
            let place = places[&base];
            Base { place, is_spent: last_use[&base] == position && !inputs.contains(&place) }
        });
        let (whole, mut outputs) = (of(&call.root).0, Vec::new());
        for (index, ty) in graph[whole].ty.tensors().into_iter().enumerate() {
            if let Some(&place @ Place::Slot(begun)) = places.get(&(whole, index)) {
                base = Some(Base { place, is_spent: false });
                outputs.push(begun);
                continue;
            }
            // A result's buffer is given away, so it takes a new slot.
            let is_result = last_use.get(&(whole, index)) == Some(&usize::MAX);
            outputs.push(slots.take(estimate(&ty.size()) * ty.dtype.size() as i64, is_result));
            places.insert((whole, index), Place::Slot(outputs[index]));
        }
        let written = (0..outputs.len()).map(|index| (whole, index));
        let touched = call.inputs.iter().chain(&call.base).map(of).chain(written);
        for tensor in
            touched.filter(|tensor| last_use.get(tensor).is_none_or(|&last| last == position))
        {
            if let Some(&Place::Slot(slot)) = places.get(&tensor) {
                places.remove(&tensor);
                slots.free.push(slot);
            }
        }
        plan.calls.push(Placed { number, inputs, outputs, base });
    }
    plan.results = flow.results.iter().map(|result| places[&of(result)]).collect();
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
