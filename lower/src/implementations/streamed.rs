//! The product with a constant matrix that most runs read for a row or two, as when text is generated.
//! Memory is then the limit, so the weights stay narrow and lie in several streams.

use te::{Reducer, ScheduleError, Target};
use tenon_relay::ops::prelude::*;

use super::panels;
use super::tiling::Tiling;
use super::words::{Terms, pair_of};

attributes! {
    /// The product of `(rows, depth)` and the panels `(stream, panel, depth, width)`.
    pub struct StreamedMatmul = "kernel.streamed_matmul" {
        /// The columns of the result, which the last panel may exceed.
        columns: Dim,
        /// The rows of a register tile.
        tile_rows: i64,
        /// What the elements hold.
        terms: Terms,
    }
}

impl Operator for StreamedMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [a, _] = solver.tensors()?;
        Ok(TensorType::new([&a.shape[0], &self.columns], self.terms.dtype()).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (a, panels, out) = (&operands[0], &operands[1], &results[0]);
        let shape = panels::whole_panels(&out.shape, panels::width(panels.shape()));
        let (length, steps) = (&panels.shape()[2], self.terms.steps());
        let terms = [length.clone(), panels.shape()[0].clone(), steps.into()];
        let sum = te::reduce("sum", &shape, out.dtype, Reducer::Sum, &terms, |i, r| {
            let word = panels::element(panels, &r[1..2], &r[..1], &i[1]);
            self.terms.product(
                a.read([&i[0], &((&r[1] * length + &r[0]) * steps + &r[2])]),
                if self.terms == Terms::Quads { pair_of(word, &r[2]) } else { word },
            )
        });
        each("matmul", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::Broadcast } else { Access::Stored }
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (sum, (_, packed)) = (kernel.own_loops("sum")?, kernel.operand(1));
        let tiling = Tiling {
            result: kernel.output_loops()?,
            terms: sum.terms.iter().map(|own| own.extent().clone()).collect(),
            sum,
            panels: None,
            row_axis: 0,
            batch_axes: Vec::new(),
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        tiling.parallel(kernel, target)?;
        kernel.unroll(&tiling.sum.terms[1])
    }
}
