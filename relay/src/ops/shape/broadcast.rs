//! Broadcasting to a shape, and summing back to one.

use crate::ops::prelude::*;
use crate::types::shape_text;

/// Requires that broadcasting `from` can give `to`.
fn require_broadcast(solver: &mut Solver, from: &[Dim], to: &[Dim]) -> Result<(), TypeError> {
    let mut pairs = from.iter().rev().zip(to.iter().rev());
    let fits = pairs.all(|(from, to)| *from == Dim::ONE || solver.unify(to, from, "").is_ok());
    require!(
        fits && from.len() <= to.len(),
        "the shape {} does not broadcast to {}",
        shape_text(from),
        shape_text(to)
    );
    Ok(())
}

attributes! {
    /// Repeats x along new leading axes and along its axes of extent 1.
    pub struct BroadcastTo = "broadcast_to" {
        /// The shape of the result.
        shape: Vec<Dim>,
        /// Has no effect.
        dtype: Option<DType> = None,
    }
}

impl BroadcastTo {
    /// The canonical form.
    pub fn to(shape: &[Dim]) -> Self {
        Self::new(shape.to_vec())
    }
}

impl Operator for BroadcastTo {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        require_broadcast(solver, &x.shape, &self.shape)?;
        Ok(x.with_shape(self.shape.clone()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let canonical = self.dtype.is_none() && b.tensor(operands[0])?.shape != self.shape;
        (!canonical).then(|| b.broadcast_to(operands[0], &self.shape)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| operands[0].at_broadcast(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn states_shape(&self) -> bool {
        true
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        b.sum_like(call.gradient, call.operands[0]).map(Some)
    }
}

attributes! {
    /// Broadcasts x to the shape of y.
    pub(crate) struct BroadcastToLike = "broadcast_to_like" {}
}

impl Operator for BroadcastToLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        BroadcastTo::to(&solver.tensor(1)?.shape).relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.broadcast_to(operands[0], &b.tensor(operands[1])?.shape).map(Some)
    }

    fn states_shape(&self) -> bool {
        true
    }
}

attributes! {
    /// `broadcast_to` with its shape in a tensor.
    pub(crate) struct DynBroadcastTo = "dyn.broadcast_to" {
        /// Has no effect.
        shape: AttributeValue = AttributeValue::None,
        /// Has no effect.
        dtype: Option<DType> = None,
    }
}

impl Operator for DynBroadcastTo {
    fn relation(&self, solver: &mut Solver) -> Related {
        BroadcastTo::to(&solver.shape_in(1)?).relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let shape = b.read_shape(operands[1])?;
        b.broadcast_to(operands[0], &shape).map(Some)
    }

    fn states_shape(&self) -> bool {
        true
    }
}

fn collapse(b: &mut Builder, x: NodeId, shape: &[Dim]) -> Built {
    let from = b.tensor(x)?.shape;
    let added = from.len() - shape.len();
    let filled = |&axis: &usize| axis < added || shape[axis - added] == Dim::ONE;
    let axes: Vec<_> = (0..from.len()).filter(filled).filter(|&i| from[i] != Dim::ONE).collect();
    b.sum(x, &axes, true).and_then(|sums| b.reshape(sums, shape)).map(Some)
}

attributes! {
    /// Sums away the axes that broadcasting y to the shape of x would fill.
    pub(crate) struct CollapseSumLike = "collapse_sum_like" {}
}

impl Operator for CollapseSumLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, like] = solver.tensors()?;
        require_broadcast(solver, &like.shape, &x.shape)?;
        Ok(x.with_shape(like.shape.clone()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        collapse(b, operands[0], &b.tensor(operands[1])?.shape)
    }
}

attributes! {
    /// Sums away the axes that broadcasting from `shape` would fill. The second operand repeats
    /// the attribute, and may be left out.
    pub(crate) struct CollapseSumTo = "collapse_sum_to" {
        /// The shape of the result.
        shape: Vec<Dim>,
        /// Has no effect.
        dtype: Option<DType> = None,
    }
}

impl Operator for CollapseSumTo {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        if solver.operand_count() > 1 {
            solver.integer_tensor(1)?;
        }
        require_broadcast(solver, &self.shape, &x.shape)?;
        Ok(x.with_shape(self.shape.clone()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        collapse(b, operands[0], &self.shape)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<BroadcastTo>("broadcast_to(x)")
            .gives("broadcast_to([[1f], [2f]], shape=[1, 2, 2])", "[[[1f, 1f], [2f, 2f]]]")
            .fails("broadcast_to([1, 2], shape=[3])", "does not broadcast to (3)"),
    );
    registry.add(
        Definition::new::<BroadcastToLike>("broadcast_to_like(x, y)")
            .gives("broadcast_to_like(7f, [0, 0])", "[7f, 7f]"),
    );
    registry.add(
        Definition::new::<DynBroadcastTo>("dyn.broadcast_to(x, shape)")
            .gives("dyn.broadcast_to([1f, 2f], [2, 2])", "[[1f, 2f], [1f, 2f]]"),
    );
    registry.add(
        Definition::new::<CollapseSumLike>("collapse_sum_like(x, y)")
            .gives("collapse_sum_like([[1f, 2f], [3f, 4f]], [0f, 0f])", "[4f, 6f]"),
    );
    registry.add(
        Definition::new::<CollapseSumTo>("collapse_sum_to(x, shape)")
            .gives("collapse_sum_to([[1f, 2f], [3f, 4f]], [2, 1], shape=[2, 1])", "[[3f], [7f]]"),
    );
}
