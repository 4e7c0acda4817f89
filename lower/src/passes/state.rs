//! State that grows where it is.
//!
//! ```text
//! present = concatenate(past, new, axis=2)   =>   present' = kernel.append(past', transpose(new))
//!                                                 present  = transpose(present')
//! ```
//!
//! The ports are the primed tensors, which have the growing axis first. Appending then moves nothing,
//! and attention reads through the transpose.

use rustc_hash::FxHashMap;
use te::Index;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Concatenate, Measure, UpdateCache, inverse_permutation, permuted};
use tenon_relay::{Copies, Graph, Module, NodeKind};
use tenon_runtime::plan::State;

attributes! {
    /// [`UpdateCache`] along the first axis. With no `start`, it is the end of the past.
    pub struct Append = "kernel.append" {
        /// The extent of the result.
        length: Dim,
    }
}

impl Operator for Append {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (past, new) = (solver.tensor(0)?, solver.tensor(1)?);
        if solver.operand_count() > 2 {
            solver.tensor(2)?;
        }
        solver.require_type(0, &new.with_extent(0, &past.shape[0]))?;
        solver.require_non_negative(&(&self.length - &past.shape[0]), "a cache cannot shrink")?;
        Ok(new.with_extent(0, &self.length).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (past, new, start, shape) =
            (&operands[0], &operands[1], operands.get(2), &results[0].shape);
        let (kept, added) = (&past.shape()[0], &new.shape()[0]);
        let varying =
            start.and_then(|start| start.shape().iter().rposition(|own| *own != Dim::ONE));
        let (sequences, row) = shape[1..].split_at(varying.unwrap_or(0));
        Ok(te::procedure("append", &[(shape.clone(), past.dtype())], |nest, out| {
            nest.for_all(past.shape(), |nest, at| nest.store(&out[0], at, past.at(at)));
            nest.for_all(sequences, |nest, sequence| {
                let at = |position: &Index, within: &[Index]| {
                    [std::slice::from_ref(position), sequence, within].concat()
                };
                let first = start.map_or(kept.clone(), |start| {
                    let own = start.at_broadcast(&at(&Dim::ZERO, &vec![Dim::ZERO; row.len()]));
                    Index::lookup(own, kept + 1)
                });
                nest.for_each(added.minimum(&shape[0] - &first), |nest, step| {
                    nest.for_all(row, |nest, within| {
                        nest.store(
                            &out[0],
                            &at(&(&first + &step), within),
                            new.at(&at(&step, within)),
                        )
                    })
                });
                nest.for_each(kept - &first - added, |nest, step| {
                    let stale = &first + added + step;
                    nest.for_all(row, |nest, within| {
                        nest.store(&out[0], &at(&stale, within), Expr::constant(false))
                    })
                });
            });
        }))
    }
}

/// The order of axes that has `axis` first.
pub fn with_axis_first(axis: usize, rank: usize) -> Vec<usize> {
    let mut order: Vec<usize> = (0..rank).collect();
    order.sort_by_key(|&own| own != axis);
    order
}

/// The operands of `present`, if it is `past` with more along `axis`.
fn appending(graph: &Graph, [past, present]: [NodeId; 2], axis: usize) -> Option<Vec<NodeId>> {
    let (op, operands) = graph[present].as_call()?;
    let operands = match &graph[*operands.first()?].kind {
        NodeKind::Tuple(parts) => parts,
        _ => operands,
    };
    let own = match (op.downcast_ref::<Concatenate>(), op.downcast_ref::<UpdateCache>()) {
        (Some(concatenate), _) if operands.len() == 2 => concatenate.axis,
        (_, update) => update?.axis,
    };
    let is_along =
        resolve_axis(own, graph.tensor_type(present).rank()).is_ok_and(|own| own == axis);
    (is_along && operands[0] == past).then(|| operands.to_vec())
}

/// The module with each of the `states` that it only appends to grown in place, which is noted in those.
pub fn append_in_place(module: &Module, states: &mut [State]) -> Result<Option<Module>, Error> {
    let (old, function) = (&module.graph, module.functions["main"]);
    let Some(main) = old[function].as_function() else { return Ok(None) };
    let results = match &old[main.body].kind {
        NodeKind::Tuple(fields) => fields.clone(),
        _ => vec![main.body],
    };
    let are_tensors =
        main.parameters.iter().chain(&results).all(|&id| old[id].ty.as_tensor().is_some());
    let live = old.reachable(&[main.body]);
    let mut reads: FxHashMap<NodeId, usize> = FxHashMap::default();
    for node in live.iter().map(|&id| &old[id]) {
        if !node.as_call().is_some_and(|(op, _)| op.is::<Measure>()) {
            node.kind.operands().into_iter().for_each(|own| *reads.entry(own).or_default() += 1);
        }
    }
    let (mut orders, mut appended) = (FxHashMap::default(), FxHashMap::default());
    for state in states.iter_mut().filter(|_| are_tensors) {
        let ends @ [past, present] = [main.parameters[state.input], results[state.output]];
        // Another reader might write over the past, which a run that fails must give back.
        let Some(axis) = state.axis.filter(|_| reads.get(&past) == Some(&1)) else { continue };
        let Some(operands) = appending(old, ends, axis) else { continue };
        orders.insert(past, with_axis_first(axis, old.tensor_type(past).rank()));
        appended.insert(present, operands);
        state.is_appended = true;
    }
    if appended.is_empty() {
        return Ok(None);
    }
    let (mut b, mut copies, mut held) = (Builder::new(), Copies::default(), FxHashMap::default());
    for (id, node) in old.iter().filter(|&(id, _)| id != function) {
        b.set_origin(node.origin.clone());
        let (own, order) = if let Some(order) = orders.get(&id) {
            let ty = old.tensor_type(id);
            (b.push(node.kind.clone(), ty.with_shape(permuted(&ty.shape, order)).into()), order)
        } else if let Some(operands) = appended.get(&id) {
            let (order, mut moved) = (&orders[&operands[0]], vec![held[&operands[0]]]);
            for &operand in &operands[1..] {
                moved.push(b.transpose(copies[operand], order)?);
            }
            (b.call(Append { length: old.tensor_type(id).shape[order[0]].clone() }, &moved)?, order)
        } else {
            copies.insert(id, b.push(copies.kind(node), node.ty.clone()));
            continue;
        };
        held.insert(id, own);
        copies.insert(id, b.transpose(own, &inverse_permutation(order))?);
    }
    let (mut parameters, mut outputs) = (copies.all(&main.parameters), copies.all(&results));
    for state in states.iter().filter(|state| state.is_appended) {
        parameters[state.input] = held[&main.parameters[state.input]];
        outputs[state.output] = held[&results[state.output]];
    }
    let (result, mut others) = (b.tuple(&outputs), module.clone());
    others.functions.remove("main");
    others.functions.values_mut().for_each(|id| *id = copies[*id]);
    let mut changed = b.finish_in(&others, &parameters, result);
    changed.result_names = others.result_names;
    Ok(Some(changed))
}
