//! TensorFlow's sparse tensors, which have a row of coordinates for each value.

use crate::ops::prelude::*;
use crate::ops::{ReduceKind, Scan, ScanKind, ScatterElements, Sort, TruePositions, UnravelIndex};

/// Requires rows of coordinates, and at this operand the shape that they lie in.
fn coordinates<'a>(solver: &mut Solver<'a>, shape: usize) -> Result<&'a TensorType, TypeError> {
    let rows =
        solver.tensor_where(0, "a matrix of integers", |x| x.rank() == 2 && x.dtype.is_int())?;
    let shape = solver.integer_tensor(shape)?;
    solver.unify_shapes(&rows.shape[1..], &shape.shape, "the coordinates and the shape")?;
    Ok(rows)
}

attributes! {
    /// The coordinates that a reshape moves these to, and the new shape with any -1 in it resolved.
    pub(crate) struct SparseReshape = "sparse_reshape" {}
}

impl Operator for SparseReshape {
    fn relation(&self, solver: &mut Solver) -> Related {
        let rows = coordinates(solver, 1)?;
        let shape = solver
            .tensor_where(2, "a vector of integers", |x| x.rank() == 1 && x.dtype.is_int())?;
        Ok(Type::tuple([rows.with_extent(1, &shape.shape[0]), shape.clone()]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [rows, old, new]| {
            let [at, from, to] = [rows, old, new].map(|x| x.cast(DType::I64));
            let [size, stated] =
                [from, to.abs()].map(|shape| shape.reduce(ReduceKind::Prod, &[0], true));
            let to = to.eq(-1).select(size / stated.maximum(1), to);
            let products = Scan { exclusive: true, ..Scan::new(ScanKind::Product) };
            let positions = (at * from.flip(0).apply(products).flip(0)).sum(&[1]).squeeze(1);
            let moved = positions.apply_with(UnravelIndex {}, &[to]).transpose(&[1, 0]);
            builder.tuple(&[moved.cast(rows.dtype()), to.cast(new.dtype())])
        })
    }
}

attributes! {
    /// Gives each row that has no value the value `default` at its start. The result is the
    /// coordinates and the values in order of their rows, and for each row 1 if it was empty.
    pub(crate) struct SparseFillEmptyRows = "sparse_fill_empty_rows" {}
}

impl Operator for SparseFillEmptyRows {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (rows, values) = (coordinates(solver, 2)?, solver.tensor_of_rank(1, 1)?);
        solver.require_extent(values, 0, &rows.shape[0])?;
        solver.tensor_where(3, "one number", |default| default.size() == Dim::ONE)?;
        let count = solver.fresh();
        let flags = TensorType::new([solver.fresh()], DType::I64);
        Ok(Type::tuple([rows.with_extent(0, &count), values.with_extent(0, count), flags]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [rows, values, shape, default]| {
            let height = shape.pick(0, 0).to_dim();
            let used = rows.pick(1, 0).below(&height);
            let is_empty = builder.full(&[height], DType::I64, 1.0);
            let zeros = builder.full(&used.shape(), DType::I64, 0.0);
            let is_empty = is_empty.apply_with(ScatterElements::new(), &[used, zeros]);
            let empty = TruePositions::of(is_empty).cast(rows.dtype());
            let added = empty.unsqueeze(1).pad(1, 0, rows.dim(1) - 1, 0.0);
            let defaults = default.reshape(&[]).cast(values.dtype()).broadcast_to(&empty.shape());
            let [rows, values] =
                [[rows, added], [values, defaults]].map(|parts| builder.concatenate(&parts, 0));
            let order = rows.pick(1, 0).apply(Sort::positions(0, true));
            builder.tuple(&[rows.rows_at(order), values.rows_at(order), is_empty])
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SparseReshape>("sparse_reshape(coordinates, shape, new_shape)").gives(
            "sparse_reshape([[0, 1], [1, 2]], [2, 3], [3, -1])",
            "([[0, 1], [2, 1]], [3, 2])",
        ),
    );
    registry.add(
        Definition::new::<SparseFillEmptyRows>("sparse_fill_empty_rows(coordinates, values, shape, default)")
            .gives("sparse_fill_empty_rows([[0i64, 1i64], [2i64, 1i64]], [5i64, 6i64], [4i64, 2i64], [9i64])", "([[0i64, 1i64], [1i64, 0i64], [2i64, 1i64], [3i64, 0i64]], [5i64, 9i64, 6i64, 9i64], [0i64, 1i64, 0i64, 1i64])"),
    );
}
