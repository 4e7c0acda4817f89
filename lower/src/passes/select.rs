//! Replaces calls by the implementations that a target has for them.

use tenon_relay::{Copies, Dataflow, Error, NodeKind};
use tenon_te::{GpuTarget, Target};

use super::layout::{in_held_layout, in_own_layout};
use super::share::share_equal_calls;
use crate::choice::Chooser;
use crate::implementations::implement;
use crate::selection::Selection;

/// The same program in terms of implementations. With `may_regroup`, those include the ones that
/// change rounding, such as Winograd's convolution.
pub fn select(
    flow: &Dataflow,
    target: &Target,
    gpu: Option<&GpuTarget>,
    may_regroup: bool,
    has_state: bool,
    chooser: Chooser,
) -> Result<Dataflow, Error> {
    let mut selection =
        Selection::new(flow, target, may_regroup, chooser).for_gpu(gpu).with_state(has_state);
    let (mut copies, in_own_layout) = (Copies::default(), in_own_layout(&flow.graph));
    for (id, node) in flow.graph.iter() {
        selection.begin(id);
        let kind = copies.kind(node);
        let replacement = match &kind {
            NodeKind::Call(op, operands) => match implement(op, &mut selection, operands)? {
                None if in_own_layout[id.index()] => None,
                None => in_held_layout(&mut selection, op, operands, &node.ty)?,
                implemented => implemented,
            },
            _ => None,
        };
        let b = selection.builder();
        let copy = match replacement {
            // An implementation may spell a symbolic extent in another way.
            Some(new) if *b.ty(new) != node.ty => {
                let shape = &b.tensor(new).map(|_| node.ty.tensors()[0].shape.clone())?;
                b.reshape(new, shape)?
            }
            Some(new) => new,
            None => b.push(kind, node.ty.clone()),
        };
        copies.insert(id, copy);
    }
    let (parameters, results) = (copies.all(&flow.parameters), copies.all(&flow.results));
    Ok(share_equal_calls(&selection.builder().finish_dataflow(&parameters, &results)))
}
