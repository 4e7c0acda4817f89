//! A few rows times the transpose of a matrix that is not worth packing. The vectors run along the sums, and
//! the matrix is read once, in the order of memory.

use te::schedules::{estimate, parallelize};
use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::prelude::*;

attributes! {
    /// The product of `(..., rows, depth)` and the transpose of `(..., columns, depth)`.
    pub struct ThinMatmul = "kernel.thin_matmul" {}
}

impl Operator for ThinMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [a, b] = solver.tensors()?;
        let mut shape = solver.broadcast(&a.shape[..a.rank() - 2], &b.shape[..b.rank() - 2])?;
        shape.extend([a, b].map(|own| own.shape[own.rank() - 2].clone()));
        Ok(a.with_shape(shape).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (a, b, out) = (&operands[0], &operands[1], &results[0]);
        let (last, depth) = (out.rank() - 1, &a.shape()[a.rank() - 1..]);
        let sum = te::reduce("sum", &out.shape, out.dtype, Reducer::Sum, depth, |i, r| {
            a.at_broadcast(&[&i[..last], r].concat())
                * b.at_broadcast(&[&i[..last - 1], &i[last..], r].concat())
        });
        each("matmul", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (mut loops, sum) = (kernel.output_loops()?.axes, kernel.own_loops("sum")?);
        let last = loops.len() - 1;
        let (columns, rows) = (loops.remove(last), loops.remove(last - 1));
        let [pieces, column] = kernel.split(&columns, 4 * target.lanes())?;
        loops.push(pieces);
        kernel.reorder(loops.iter().chain([&rows, &column]))?;
        kernel.vectorize(&column)?;
        let operations = estimate(&(column.extent() * sum.terms[0].extent()));
        let loops = parallelize(kernel, loops, operations)?;
        kernel.compute_at(&sum.stage, &loops[last - 1])?;
        kernel.reorder([&sum.axes[last], &sum.axes[last - 1]])?;
        kernel.vectorize(&sum.terms[0])
    }
}
