//! Products and sums with a matrix in compressed sparse rows: its entries, the column of each, and
//! for each row and one more the number of entries before it.

use crate::ops::prelude::*;
use crate::ops::{ScatterMode, ScatterNd, SearchSorted};

/// Requires a dense matrix and then a sparse one, and gives the first with the number of rows of the second.
fn require_matrices<'a>(solver: &mut Solver<'a>) -> Result<(&'a TensorType, Dim), TypeError> {
    let (dense, entries) = (solver.tensor_of_rank(0, 2)?, solver.tensor(1)?);
    solver.same_dtype(dense, entries)?;
    let mut list = |operand| {
        solver.tensor_where(operand, "a vector of integers", |x| x.rank() == 1 && x.dtype.is_int())
    };
    let (columns, starts) = (list(2)?, list(3)?);
    solver.require_extent(columns, 0, &entries.shape[0])?;
    let rows = &starts.shape[0] - 1;
    solver
        .require_non_negative(&rows, "the starts of the rows must include the end of the last")?;
    Ok((dense, rows))
}

/// The row of each of `count` entries, from 1. Those that no row has get 0, or one more than the last.
fn rows_of<'f>(starts: Value<'f>, count: &Dim) -> Value<'f> {
    let search = SearchSorted { right: true, dtype: DType::I64 };
    starts.cast(DType::I64).apply_with(search, &[starts.builder().iota(count)])
}

const ADD: ScatterNd = ScatterNd { mode: ScatterMode::Add };

attributes! {
    /// `nn.dense` whose weight is sparse. Row i has the entries from `starts[i]` up to `starts[i + 1]`.
    /// They are numbers, or blocks of shape (rows, columns) that `columns` and `starts` count in.
    pub(crate) struct SparseDense = "nn.sparse_dense" {
        /// Whether the sparse matrix is the data and x the weight, which transposes the result.
        sparse_lhs: bool = false,
    }
}

impl Operator for SparseDense {
    fn relation(&self, solver: &mut Solver) -> Related {
        let entries =
            solver.tensor_where(1, "a tensor of rank 1 or 3", |x| [1, 3].contains(&x.rank()))?;
        let (x, rows) = require_matrices(solver)?;
        let mut shape = vec![x.shape[0].clone(), rows * entries.shape.get(1).unwrap_or(&Dim::ONE)];
        shape.rotate_left(usize::from(self.sparse_lhs));
        Ok(x.with_shape(shape).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, entries, columns, starts]| {
            let blocks = entries.widen().along(0, 3);
            let ([count, height, width], rows) = (blocks.dims(), starts.dim(0) - 1);
            let inner = columns.cast(DType::I64).unsqueeze(1) * &width + builder.iota(&width);
            let products = blocks.matmul(x.widen().transpose(&[1, 0]).rows_at(inner));
            let zeros = builder.full(&[&rows + 2, height, x.dim(0)], products.dtype(), 0.0);
            let sums = zeros.apply_with(ADD, &[rows_of(starts, &count).unsqueeze(0), products]);
            let matrix = sums.slice(0, 1, rows + 1).merge_axes(0, 2).cast(x.dtype());
            if self.sparse_lhs { matrix } else { matrix.transpose(&[1, 0]) }
        })
    }
}

attributes! {
    /// A matrix plus a sparse one, whose row i has the entries from `starts[i]` up to `starts[i + 1]`.
    pub(crate) struct SparseAdd = "nn.sparse_add" {}
}

impl Operator for SparseAdd {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.tensor_of_rank(1, 1)?;
        let (x, rows) = require_matrices(solver)?;
        solver.require_extent(x, 0, rows)?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, entries, columns, starts]| {
            let places =
                builder.stack(&[rows_of(starts, &columns.dim(0)), columns.below(&x.dim(1))], 0);
            x.pad(0, 1, 1, 0.0).apply_with(ADD, &[places, entries]).slice(0, 1, x.dim(0) + 1)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SparseDense>("nn.sparse_dense(x, entries, columns, starts)")
            .gives("nn.sparse_dense([[1f, 2f, 3f]], [4f, 5f, 6f], [0, 2, 1], [0, 2, 2, 3])", "[[19f, 0f, 12f]]")
            .gives("nn.sparse_dense([[1f, 2f, 3f, 4f]], [[[5f, 6f]]], [1], [0, 0, 1], sparse_lhs=True)", "[[0f], [39f]]"),
    );
    registry.add(Definition::new::<SparseAdd>("nn.sparse_add(x, entries, columns, starts)").gives(
        "nn.sparse_add([[1f, 2f], [3f, 4f]], [10f, 20f], [1, 0], [0, 1, 2])",
        "[[1f, 12f], [23f, 4f]]",
    ));
}
