//! Fast ways to compute primitives. Each is an operator with a compute and a schedule like
//! any other, over operands that `select` has packed or transposed for it. Their names start with
//! `kernel.`, and no program can call them.

mod attention;
mod blocks;
mod convolution;
mod depthwise;
mod direct;
mod leaders;
mod matmul;
mod overlap;
mod panels;
mod pool;
mod rows;
mod transposed;
mod winograd;
mod words;

use tenon_relay::ops::prelude::{Built, NodeId, Op, Operator};
use tenon_te::Target;

use crate::selection::Selection;

/// Builds a faster way to the value of a call, or gives `None` if it has none for that call.
type Implementation = fn(&Op, &mut Selection, &[NodeId]) -> Built;

/// A row of a table. It goes by the operator's type, so a user's of the same name keeps its compute.
macro_rules! row {
    ($implement:path) => {
        |op, selection, operands| of_type($implement, op, selection, operands)
    };
}

/// The implementations for a target, in the order that they are tried.
fn table(_: &Target) -> &'static [Implementation] {
    // Processors share one table: each row reads lanes, registers and caches from the target.
    &[
        row!(attention::attention),
        row!(blocks::block_matmul),
        row!(convolution::convolution),
        row!(leaders::leaders),
        row!(matmul::matmul),
        row!(pool::pool),
        row!(transposed::transposed_convolution),
    ]
}

fn of_type<T: Operator>(
    implement: fn(&T, &mut Selection, &[NodeId]) -> Built,
    op: &Op,
    selection: &mut Selection,
    operands: &[NodeId],
) -> Built {
    op.downcast_ref().map_or(Ok(None), |op| implement(op, selection, operands))
}

/// The first implementation that the selection's target has for a call, or `None` to keep its compute.
pub(crate) fn implement(op: &Op, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let mut rows = table(selection.target()).iter();
    rows.find_map(|row| row(op, selection, operands).transpose()).transpose()
}
