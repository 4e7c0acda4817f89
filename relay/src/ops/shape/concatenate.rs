//! Joining tensors.

use crate::ops::prelude::*;
use crate::ops::transposed_axis;

/// The time to compile a kernel grows with the square of its operands, so more parts than this are
/// joined in groups first.
const MOST_PARTS: usize = 64;

attributes! {
    /// Joins tensors along an axis. They are given as one tuple, or as separate operands, which is
    /// the canonical form.
    pub struct Concatenate = "concatenate" {
        /// The axis whose extents add up. All others must agree.
        axis: i64 = 0,
    }
}

impl Operator for Concatenate {
    fn relation(&self, solver: &mut Solver) -> Related {
        let parts = solver.tensor_list()?;
        let first = parts[0];
        let axis = resolve_axis(self.axis, first.rank())?;
        let mut shape = first.shape.clone();
        for part in &parts[1..] {
            solver.same_dtype(first, part)?;
            require!(part.rank() == first.rank(), "{first} and {part} differ in rank");
            for (position, (joined, extent)) in shape.iter_mut().zip(&part.shape).enumerate() {
                *joined = match position == axis {
                    true => &*joined + extent,
                    false => {
                        solver.unify(joined, extent, &format!("the extents of axis {position}"))?
                    }
                };
            }
        }
        Ok(first.with_shape(shape).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let mut parts = b.flatten(operands)?;
        let first = parts[0];
        let axis = resolve_axis(self.axis, b.tensor(first)?.rank())?;
        parts.retain(|&part| b.graph().tensor_type(part).shape[axis] != Dim::ZERO);
        match parts[..] {
            [] => Ok(Some(first)),
            [only] => Ok(Some(only)),
            _ if parts.len() > MOST_PARTS => {
                let groups = parts.chunks(MOST_PARTS).map(|group| b.concatenate(group, axis));
                let groups = groups.collect::<Result<Vec<_>, _>>()?;
                b.concatenate(&groups, axis).map(Some)
            }
            _ if parts == operands && self.axis >= 0 => Ok(None),
            _ => b.concatenate(&parts, axis).map(Some),
        }
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let axis = resolve_axis(self.axis, results[0].rank())?;
        each(self.name(), &results[0], |i| search(operands, axis, i.to_vec()))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn access(&self, _: usize) -> Access {
        Access::Part
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        Some(Self { axis: transposed_axis(self.axis, order)? }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(call.result)?.rank())?;
        let extent = |&part: &NodeId| b.graph().tensor_type(part).shape[axis].clone();
        let begin = call.operands[..operand].iter().map(extent).sum();
        b.slice_axis(call.gradient, axis, begin, extent(&call.operands[operand])).map(Some)
    }
}

/// The element at `at` of the joined `parts`. Halving keeps the expression shallow.
fn search(parts: &[te::Tensor], axis: usize, at: Vec<Dim>) -> Expr {
    if let [only] = parts {
        return only.at(&at);
    }
    let (left, right) = parts.split_at(parts.len() / 2);
    let mut in_right = at.clone();
    in_right[axis] = &at[axis] - left.iter().map(|part| &part.shape()[axis]).sum::<Dim>();
    let past_left = [in_right[axis].clone()];
    Expr::guard(&past_left, search(right, axis, in_right), search(left, axis, at))
}

attributes! {
    /// Joins tensors of one shape along a new axis.
    pub struct Stack = "stack" {
        /// Where the new axis goes, from `-rank - 1` to `rank`.
        axis: i64 = 0,
    }
}

impl Operator for Stack {
    fn relation(&self, solver: &mut Solver) -> Related {
        let parts = solver.tensor_list()?;
        let mut shape = parts[0].shape.clone();
        for part in &parts[1..] {
            solver.same_dtype(parts[0], part)?;
            shape = solver.unify_shapes(&shape, &part.shape, "the shapes")?;
        }
        shape.insert(resolve_axis(self.axis, shape.len() + 1)?, parts.len().into());
        Ok(parts[0].with_shape(shape).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let mut parts = b.flatten(operands)?;
        for part in &mut parts {
            *part = b.call(super::ExpandDims::new(self.axis), &[*part])?;
        }
        b.call(Concatenate { axis: self.axis }, &parts).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Concatenate>("concatenate(tensors)")
            .gives(
                "concatenate(([[1f], [2f]], [[3f, 4f], [5f, 6f]]), axis=-1)",
                "[[1f, 3f, 4f], [2f, 5f, 6f]]",
            )
            .gives("concatenate([1], [2, 3], [4])", "[1, 2, 3, 4]")
            .has_type(
                "%x: Tensor[(n), int32]",
                "concatenate((%x, %x, [0]))",
                "Tensor[(2 * n + 1), int32]",
            )
            .fails("concatenate(([[1]], [[1, 2]]))", "extents of axis 1 must agree"),
    );
    registry.add(
        Definition::new::<Stack>("stack(tensors)")
            .gives("stack(([1f, 2f], [3f, 4f]), axis=-1)", "[[1f, 3f], [2f, 4f]]"),
    );
}
