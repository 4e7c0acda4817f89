//! Replaces calls by the implementations that their operators offer for a target.

use rustc_hash::FxHashSet;
use tenon_te::Target;

use super::{Chooser, Planner};
use crate::{Builder, Dataflow, Error, Node, NodeId, NodeKind, TensorType};

/// The graph that [`select`] is building, as an operator's `implement` sees it.
pub struct Selection<'a> {
    pub(super) builder: Builder,
    target: &'a Target,
    may_regroup: bool,
    chooser: Chooser<'a>,
    /// The node that is being implemented, and the graph that it comes from.
    current: (&'a Node, &'a Dataflow),
    /// Whether each node depends on constants alone. It is filled as it is asked for.
    constant: Vec<bool>,
    /// The transposes that restore the order of axes which an implementation changed.
    pub(super) restoring: FxHashSet<NodeId>,
}

impl<'a> Selection<'a> {
    pub(crate) fn planner(&self) -> Planner<'a> {
        let (node, flow) = self.current;
        let call = node.as_call().map_or_else(String::new, |(op, operands)| {
            let types = operands.iter().map(|&operand| flow.graph[operand].ty.to_string());
            super::kernel::call_text(op, types)
        });
        Planner { target: self.target, chooser: self.chooser, call, origin: node.origin.clone() }
    }

    /// Where new nodes are made.
    pub fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    /// The nodes so far.
    pub(crate) fn graph(&self) -> &crate::Graph {
        self.builder.graph()
    }

    /// The processor that is compiled for.
    pub fn target(&self) -> &Target {
        self.target
    }

    /// Whether an implementation may change rounding beyond the order of a sum.
    pub fn may_regroup(&self) -> bool {
        self.may_regroup
    }

    /// The type of an operand.
    pub fn tensor_type(&self, id: NodeId) -> TensorType {
        self.builder.graph().tensor_type(id).clone()
    }

    /// Whether a node is computed once, when compiling, so that rearranging it costs nothing later.
    pub fn is_constant(&mut self, id: NodeId) -> bool {
        for (_, node) in self.builder.graph().iter().skip(self.constant.len()) {
            self.constant.push(super::constants::is_constant(node, &|operand| {
                self.constant[operand.index()]
            }));
        }
        self.constant[id.index()]
    }
}

/// The same program in terms of implementations. With `may_regroup`, those include the ones that
/// change rounding, such as Winograd's convolution.
pub fn select(
    flow: &Dataflow,
    target: &Target,
    may_regroup: bool,
    chooser: Chooser,
) -> Result<Dataflow, Error> {
    let Some((_, first)) = flow.graph.iter().next() else { return Ok(flow.clone()) };
    let ((constant, restoring), current) = (Default::default(), (first, flow));
    let mut selection = Selection {
        builder: Builder::expanding(),
        target,
        may_regroup,
        chooser,
        current,
        constant,
        restoring,
    };
    let mut copies: Vec<NodeId> = Vec::with_capacity(flow.graph.len());
    for (_, node) in flow.graph.iter() {
        selection.current.0 = node;
        selection.builder.set_origin(node.origin.clone());
        let kind = node.kind.map(&mut |operand| copies[operand.index()]);
        let replacement = match &kind {
            NodeKind::Call(op, operands) => match op.implement(&mut selection, operands)? {
                None => selection.in_held_layout(op, operands, &node.ty)?,
                implemented => implemented,
            },
            _ => None,
        };
        copies.push(match replacement {
            // An implementation may spell a symbolic extent in another way.
            Some(id) if *selection.builder.ty(id) != node.ty => {
                let shape =
                    &selection.builder.tensor(id).map(|_| node.ty.tensors()[0].shape.clone())?;
                selection.builder.reshape(id, shape)?
            }
            Some(id) => id,
            None => selection.builder.push(kind, node.ty.clone()),
        });
    }
    let copied = |ids: &[NodeId]| ids.iter().map(|id| copies[id.index()]).collect::<Vec<_>>();
    let flow = selection.builder.finish_dataflow(&copied(&flow.parameters), &copied(&flow.results));
    Ok(super::share::share_equal_calls(&flow))
}
