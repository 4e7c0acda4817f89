//! Replaces calls by the implementations that a target has for them.

use tenon_relay::{Dataflow, Error, NodeId, NodeKind};
use tenon_te::Target;

use super::layout::in_held_layout;
use super::share::share_equal_calls;
use crate::choice::Chooser;
use crate::implementations::implement;
use crate::selection::Selection;

/// The same program in terms of implementations. With `may_regroup`, those include the ones that
/// change rounding, such as Winograd's convolution.
pub fn select(
    flow: &Dataflow,
    target: &Target,
    may_regroup: bool,
    chooser: Chooser,
) -> Result<Dataflow, Error> {
    let mut selection = Selection::new(flow, target, may_regroup, chooser);
    let mut copies: Vec<NodeId> = Vec::with_capacity(flow.graph.len());
    for (_, node) in flow.graph.iter() {
        selection.begin(node);
        let kind = node.kind.map(&mut |operand| copies[operand.index()]);
        let replacement = match &kind {
            NodeKind::Call(op, operands) => match implement(op, &mut selection, operands)? {
                None => in_held_layout(&mut selection, op, operands, &node.ty)?,
                implemented => implemented,
            },
            _ => None,
        };
        let b = selection.builder();
        copies.push(match replacement {
            // An implementation may spell a symbolic extent in another way.
            Some(id) if *b.ty(id) != node.ty => {
                let shape = &b.tensor(id).map(|_| node.ty.tensors()[0].shape.clone())?;
                b.reshape(id, shape)?
            }
            Some(id) => id,
            None => b.push(kind, node.ty.clone()),
        });
    }
    let copied = |ids: &[NodeId]| ids.iter().map(|id| copies[id.index()]).collect::<Vec<_>>();
    let flow =
        selection.builder().finish_dataflow(&copied(&flow.parameters), &copied(&flow.results));
    Ok(share_equal_calls(&flow))
}
