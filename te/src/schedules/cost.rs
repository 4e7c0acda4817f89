//! What graph passes need to know about a compute.

use super::access::extent;
use super::estimate;
use crate::{BinaryOp, Computation, Expr, ExprKind, Index, Reducer, Tensor};

/// Roughly the arithmetic instructions of a whole computation in scalar code, with a multiply-add as
/// one. A hand-written nest counts as a fixed number for each element.
pub fn operation_count(computation: &Computation) -> f64 {
    const PROCEDURE_OPERATIONS: f64 = 64.0;
    let count = |stage: &Tensor| {
        let each = stage.as_compute().map_or(PROCEDURE_OPERATIONS, |compute| {
            let terms: f64 =
                compute.reduce_axes.iter().map(|axis| estimate(&extent(axis)) as f64).product();
            terms * compute.operations().max(usize::from(compute.is_reduction())) as f64
                / compute.results.len() as f64
        });
        estimate(&stage.size()) as f64 * each
    };
    computation.stages().iter().map(count).sum()
}

/// Whether a stage only moves elements, and reads them at coordinates that are linear in its own.
pub fn is_affine_view(stage: &Tensor) -> bool {
    stage.as_compute().is_some_and(|compute| match compute.as_element().map(Expr::kind) {
        Some(ExprKind::Read(source, at)) if source.as_compute().is_none() => at.iter().all(|at| {
            !at.reads_data() && compute.axes.iter().all(|axis| at.linear_in(axis).is_some())
        }),
        _ => false,
    })
}

/// The terms of all its sums of products.
pub fn multiply_adds(computation: &Computation) -> Index {
    let terms = |stage: &Tensor| {
        let compute = stage.as_compute()?;
        let (Reducer::Sum, term) = compute.as_reduced()? else { return None };
        let each = match term.kind() {
            ExprKind::Binary(BinaryOp::Mul, ..) => 1,
            ExprKind::Binary(BinaryOp::DotPairs, ..) => 2,
            ExprKind::Binary(BinaryOp::DotBytes | BinaryOp::DotSmallBytes, ..) => 4,
            _ => return None,
        };
        Some(compute.reduce_axes.iter().map(extent).product::<Index>() * stage.size() * each)
    };
    computation.stages().iter().filter_map(terms).sum()
}
