//! Operators that turn lists of positions into other forms.

use crate::ops::prelude::*;
use crate::ops::{Scan, ScanKind, ScatterElements};

attributes! {
    /// The coordinates of row-major positions in a tensor of this shape, along a new first axis.
    pub(crate) struct UnravelIndex = "unravel_index" {}
}

impl Operator for UnravelIndex {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (positions, shape) = (solver.integer_tensor(0)?, solver.integer_tensor(1)?);
        solver.tensor_of_rank(1, 1)?;
        Ok(positions.with_shape([&shape.shape[..], &positions.shape].concat()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [positions, shape]| {
            let (shape, rank) = (shape.cast(DType::I64), positions.rank() + 1);
            let products = Scan { exclusive: true, ..Scan::new(ScanKind::Product) };
            let strides = shape.flip(0).apply(products).flip(0).along(0, rank);
            let coordinates = positions.cast(DType::I64).floor_div(strides);
            coordinates.floor_mod(shape.along(0, rank)).cast(positions.dtype())
        })
    }
}

attributes! {
    /// The permutation that undoes x: element `x[i]` of the result is i.
    pub(crate) struct InvertPermutation = "invert_permutation" {}
}

impl Operator for InvertPermutation {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.integer_tensor(0)?;
        Ok(solver.tensor_of_rank(0, 1)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x]| {
            let sources = builder.iota(&x.dim(0)).cast(x.dtype());
            let zeros = builder.full(&x.shape(), x.dtype(), 0.0);
            zeros.apply_with(ScatterElements::new(), &[x.below(&x.dim(0)), sources])
        })
    }
}

attributes! {
    /// A tensor that has `values` at `indices`, and `default` elsewhere. The indices are a row of
    /// coordinates for each value, or for a vector just positions. One out of range is an error.
    pub(crate) struct SparseToDense = "sparse_to_dense" {
        /// The shape of the result.
        output_shape: Vec<Dim>,
    }
}

impl Operator for SparseToDense {
    fn relation(&self, solver: &mut Solver) -> Related {
        let fits = |indices: &TensorType| indices.dtype.is_int() && indices.rank() <= 2;
        let indices = solver.tensor_where(0, "integers of rank 2 or less", fits)?;
        let values = solver.tensor_where(1, "a scalar or a vector", |x| x.rank() <= 1)?;
        solver.tensor_of_rank(2, 0)?;
        let extent = |axis: usize| indices.shape.get(axis).unwrap_or(&Dim::ONE).clone();
        let what = "the number of coordinates and the rank of the result";
        solver.unify(&extent(1), &self.output_shape.len().into(), what)?;
        if values.rank() == 1 {
            solver.require_extent(values, 0, extent(0))?;
        }
        Ok(values.with_shape(self.output_shape.clone()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [indices, values, default]| {
            let (count, shape) = (indices.dims_to(1).iter().product::<Dim>(), &self.output_shape);
            let rows = indices.reshape(&[count.clone(), shape.len().into()]);
            let start = builder.full(&[count], DType::I64, 0.0);
            let places = shape.iter().enumerate().fold(start, |outer, (axis, extent)| {
                outer * extent + rows.pick(1, axis).below(extent)
            });
            let dense = default.cast(values.dtype()).broadcast_to(&[shape.iter().product()]);
            let updates = [places, values.broadcast_to(&places.shape())];
            dense.apply_with(ScatterElements::new(), &updates).reshape(shape)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<UnravelIndex>("unravel_index(positions, shape)")
            .gives("unravel_index([22, 41, 37], [7, 6])", "[[3, 6, 6], [4, 5, 1]]")
            .gives("unravel_index(17, [2, 3, 4])", "[1, 1, 1]"),
    );
    registry.add(
        Definition::new::<InvertPermutation>("invert_permutation(x)")
            .gives("invert_permutation([2, 0, 3, 1])", "[1, 3, 0, 2]")
            .fails("invert_permutation([0, 2])", "out of range"),
    );
    registry.add(
        Definition::new::<SparseToDense>("sparse_to_dense(indices, values, default)")
            .gives(
                "sparse_to_dense([[0, 1], [1, 2]], [5f, 6f], 1f, output_shape=[2, 3])",
                "[[1f, 5f, 1f], [1f, 1f, 6f]]",
            )
            .gives("sparse_to_dense(1, 7, 0, output_shape=[3])", "[0, 7, 0]")
            .fails("sparse_to_dense([[0, 3]], [5], 0, output_shape=[2, 3])", "out of range"),
    );
}
