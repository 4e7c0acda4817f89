//! The determinant.

use te::{CompareOp, Index, UnaryOp};

use super::Counter;
use crate::ops::prelude::*;

attributes! {
    /// The determinant of each square matrix in the last two axes.
    pub struct Determinant = "det" {}
}

impl Operator for Determinant {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver
            .tensor_where(0, "matrices of floats", |x| x.rank() >= 2 && x.dtype.is_float())?;
        let (batch, matrix) = x.shape.split_at(x.rank() - 2);
        solver.unify(&matrix[0], &matrix[1], "the rows and the columns")?;
        Ok(x.with_shape(batch.to_vec()).into())
    }

    /// Gaussian elimination with partial pivoting, in `float64`.
    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let x = &operands[0];
        let (batch, square) = x.shape().split_at(x.rank() - 2);
        let order = &square[0];
        Ok(te::procedure("det", &[(batch.to_vec(), x.dtype())], |nest, out| {
            let matrix = nest.buffer("matrix", square, DType::F64);
            let cell = |row: &Index, column: &Index| matrix.at(&[row.clone(), column.clone()]);
            nest.for_all(batch, |nest, which| {
                nest.for_all(square, |nest, at| {
                    nest.store(&matrix, at, x.at(&[which, at].concat()))
                });
                let product = nest.variable("product", Expr::constant(1f64));
                nest.for_each(order, |nest, step| {
                    let best = Counter::new(nest, "best", Expr::index(&step));
                    let (pivot_row, below) = (best.position(order), order - 1 - &step);
                    let size = |row: &Index| cell(row, &step).unary(UnaryOp::Abs);
                    nest.for_each(&below, |nest, offset| {
                        let row = &step + offset + 1;
                        nest.when(size(&row).compare(CompareOp::Gt, size(&pivot_row)), |nest| {
                            best.set(nest, Expr::index(&row))
                        });
                    });
                    nest.when(best.value().compare(CompareOp::Ne, Expr::index(&step)), |nest| {
                        nest.store(&product, &[], -product.at(&[]));
                        nest.for_each(order, |nest, column| {
                            let held = nest.variable("held", cell(&step, &column));
                            nest.store(
                                &matrix,
                                &[step.clone(), column.clone()],
                                cell(&pivot_row, &column),
                            );
                            nest.store(&matrix, &[pivot_row.clone(), column], held.at(&[]));
                        });
                    });
                    let pivot = cell(&step, &step);
                    nest.store(&product, &[], product.at(&[]) * &pivot);
                    nest.when(pivot.compare(CompareOp::Ne, 0.0), |nest| {
                        nest.for_each(&below, |nest, offset| {
                            let row = &step + offset + 1;
                            let factor = nest.variable("factor", cell(&row, &step) / &pivot);
                            nest.for_each(order, |nest, column| {
                                let reduced =
                                    cell(&row, &column) - factor.at(&[]) * cell(&step, &column);
                                nest.store(&matrix, &[row.clone(), column], reduced);
                            });
                        });
                    });
                });
                nest.store(&out[0], which, product.at(&[]));
            });
        }))
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Determinant>("det(x)")
            .not_differentiable("its gradient needs a matrix inverse, which is not an operator")
            .gives("det([[[0f, 2f], [3f, 4f]], [[1f, 2f], [2f, 4f]]])", "[-6f, 0f]")
            .gives("det([[2f, 0f, 1f], [1f, 3f, 2f], [1f, 1f, 4f]])", "18f")
            .fails("det([[1f, 2f]])", "rows and the columns"),
    );
}
