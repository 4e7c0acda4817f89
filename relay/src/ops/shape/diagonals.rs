//! Operators that keep or replace diagonals of the matrices in the last two axes.

use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;
use crate::ops::{IndexMode, Take};

/// The diagonal that each element of a matrix of `x` lies on. Positive ones are above the main one.
fn diagonal_numbers(x: Value<'_>) -> Value<'_> {
    x.builder().iota(&x.dim(-1)) - x.builder().iota(&x.dim(-2)).unsqueeze(1)
}

fn matrices<'a>(solver: &mut Solver<'a>) -> Result<&'a TensorType, TypeError> {
    solver.tensor_where(0, "a tensor of rank 2 or more", |x| x.rank() >= 2)
}

attributes! {
    /// Keeps diagonal k of each matrix and one side of it, and makes the rest zero. Diagonal 0 is the
    /// main one, and positive ones lie above it.
    pub struct Trilu = "trilu" {
        /// Whether the upper side is kept.
        upper: bool = true,
    }
}

impl Trilu {
    /// Its value.
    pub fn of<'f>(&self, x: Value<'f>, k: Value<'f>) -> Value<'f> {
        let (diagonal, edge) = (diagonal_numbers(x), k.reshape(&[]).cast(DType::I64));
        (if self.upper { diagonal.ge(edge) } else { diagonal.le(edge) }).select(x, 0.0)
    }
}

impl Operator for Trilu {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.tensor_where(1, "one integer", |k| k.dtype.is_int() && k.size() == Dim::ONE)?;
        Ok(matrices(solver)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, k]| self.of(x, k))
    }
}

attributes! {
    /// Replaces the diagonals from `k1` to `k2` of each matrix. `diagonals` has a row for each, from
    /// the highest down, as long as the longest. For a single one, it lacks that axis.
    pub(crate) struct MatrixSetDiag = "matrix_set_diag" {
        /// The lowest diagonal. 0 is the main one, and positive ones lie above it.
        k1: i64 = 0,
        /// The highest.
        k2: i64 = 0,
        /// Whether a shorter diagonal above the main one is at the end of its row.
        super_diag_right_align: bool = true,
        /// The same for one below it.
        sub_diag_right_align: bool = false,
    }
}

impl MatrixSetDiag {
    fn longest(&self, shape: &[Dim]) -> Dim {
        let [rows, columns] = [2, 1].map(|back| &shape[shape.len() - back]);
        (rows + self.k2.min(0)).minimum(columns - self.k1.max(0))
    }
}

impl Operator for MatrixSetDiag {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, k1, k2) = (matrices(solver)?, self.k1, self.k2);
        require!(k1 <= k2, "k1 cannot be above k2");
        require!(-MAX_ELEMENTS < k1 && k2 < MAX_ELEMENTS, "a diagonal misses the matrix");
        let (batch, sides) = x.shape.split_at(x.rank() - 2);
        for room in [&sides[0] + k1, &sides[1] - k2] {
            solver.require_non_negative(&(room - 1), "a diagonal misses the matrix")?;
        }
        let mut shape = batch.to_vec();
        shape.extend((k1 < k2).then(|| Dim::from(k2 - k1 + 1)));
        shape.push(self.longest(&x.shape));
        solver.require_type(1, &x.with_shape(shape))?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, diagonals]| {
            let (batch, width) = (x.rank() - 2, diagonals.dim(-1));
            let (k, rows, columns) = (diagonal_numbers(x), x.dim(-2), x.dim(-1));
            let spare = -(k.minimum(0) + &rows).minimum(-k.maximum(0) + &columns) + &width;
            let [above, below] = [self.super_diag_right_align, self.sub_diag_right_align]
                .map(|is_right| spare * i64::from(is_right));
            let along = builder.iota(&rows).unsqueeze(1).minimum(builder.iota(&columns));
            let places = (-k + self.k2) * &width + along + k.ge(0).select(above, below);
            let take = Take { batch_dims: 0, axis: Some(-1), mode: IndexMode::Clip };
            let packed = diagonals.merge_axes(batch, diagonals.rank() - batch);
            (k.ge(self.k1) & k.le(self.k2)).select(packed.apply_with(take, &[places]), x)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Trilu>("trilu(x, k)")
            .gives("trilu([[1f, 2f, 3f], [4f, 5f, 6f]], 1)", "[[0f, 2f, 3f], [0f, 0f, 6f]]")
            .gives("trilu([[[1, 2], [3, 4]]], 0, upper=False)", "[[[1, 0], [3, 4]]]"),
    );
    registry.add(
        Definition::new::<MatrixSetDiag>("matrix_set_diag(x, diagonals)")
            .gives(
                "matrix_set_diag([[1f, 2f, 3f], [4f, 5f, 6f]], [8f, 9f], k1=1, k2=1)",
                "[[1f, 8f, 3f], [4f, 5f, 9f]]",
            )
            .gives(
                "matrix_set_diag([[0, 0], [0, 0]], [[1, 2], [3, 4], [5, 6]], k1=-1, k2=1)",
                "[[3, 2], [5, 4]]",
            )
            .fails("matrix_set_diag([[0, 0]], [1], k1=2, k2=2)", "misses the matrix"),
    );
}
