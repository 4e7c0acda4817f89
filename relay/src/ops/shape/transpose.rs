//! `transpose`.

use crate::ops::prelude::*;

attributes! {
    /// Reorders the axes: axis `i` of the result is axis `axes[i]` of x.
    pub struct Transpose = "transpose" {
        /// Every axis once, or `None` to reverse them.
        axes: Axes = Axes::All,
    }
}

impl Transpose {
    /// The permutation for an operand of this rank.
    #[doc(hidden)]
    pub fn order(&self, rank: usize) -> Result<Vec<usize>, TypeError> {
        let order = self.axes.resolve_or(rank, || (0..rank).rev().collect())?;
        require!(
            order.len() == rank,
            "axes lists {} axes, but the operand has {rank}",
            order.len()
        );
        Ok(order)
    }
}

/// The permutation that undoes `order`.
pub fn inverse_permutation(order: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// `items[order[0]]`, `items[order[1]]` and so on.
pub fn permuted<T: Clone>(items: &[T], order: &[usize]) -> Vec<T> {
    order.iter().map(|&axis| items[axis].clone()).collect()
}

/// Where an axis that is not negative ends up when the axes are put in `order`.
pub(crate) fn transposed_axis(axis: i64, order: &[usize]) -> Option<i64> {
    order.iter().position(|&own| own as i64 == axis).map(|position| position as i64)
}

/// Whether a transpose leaves the elements in their order, because it moves only axes of extent 1.
pub fn is_reshape(shape: &[Dim], order: &[usize]) -> bool {
    order.iter().filter(|&&axis| shape[axis] != Dim::ONE).is_sorted()
}

impl Operator for Transpose {
    fn relation(&self, solver: &mut Solver) -> Related {
        let result = solver.result();
        let x = solver.tensor_or(0, || {
            let result = result?;
            let back = inverse_permutation(&self.order(result.rank()).ok()?);
            Some(result.with_shape(permuted(&result.shape, &back)))
        })?;
        Ok(x.with_shape(permuted(&x.shape, &self.order(x.rank())?)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let order = self.order(b.tensor(operands[0])?.rank())?;
        let canonical = self.axes == Axes::of(&order) && !order.is_sorted();
        (!canonical).then(|| b.transpose(operands[0], &order)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let back = inverse_permutation(&self.order(results[0].rank())?);
        each(self.name(), &results[0], |i| operands[0].at(&permuted(i, &back)))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn permutation(&self, rank: usize) -> Option<Vec<usize>> {
        self.order(rank).ok()
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let order = self.order(b.tensor(call.result)?.rank())?;
        b.transpose(call.gradient, &inverse_permutation(&order)).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Transpose>("transpose(x)")
            .gives("transpose([[1, 2, 3], [4, 5, 6]])", "[[1, 4], [2, 5], [3, 6]]")
            .gives("transpose([[[1f, 2f], [3f, 4f]]], axes=[-1, 0, 1])", "[[[1f, 3f]], [[2f, 4f]]]")
            .fails("transpose([[1]], axes=[0])", "the operand has 2"),
    );
}
