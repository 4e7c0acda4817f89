//! Fast ways to compute primitives. Each is an operator with a compute and a schedule like
//! any other, over operands that `select` has packed or transposed for it. Their names start with
//! `kernel.`, and no program can call them.

mod attention;
mod blocks;
mod borders;
mod cached_attention;
mod cells;
mod convolution;
mod depthwise;
mod direct;
mod group_norm;
mod in_turn;
mod leaders;
mod matmul;
mod overlap;
mod panels;
mod patches;
mod pool;
mod rounded_blocks;
mod rows;
mod scatter;
mod streamed;
mod streamed_attention;
mod thin;
mod tiling;
mod transposed;
mod winograd;
mod words;

use std::sync::LazyLock;

use tenon_relay::DataflowPattern;
use tenon_relay::ops::prelude::{Built, NodeId, Op};

use crate::selection::Selection;
pub(crate) use depthwise::can_feed;
pub(crate) use matmul::rows_to_feed;

/// Builds a faster way to the value of a call, or gives `None` if it has none for that call.
type Implementation = fn(&Op, &mut Selection, &[NodeId]) -> Built;

/// A row of a table: a pattern, as rules have them, and what implements the calls that match. A user's
/// operator of the same name does not match, and so keeps its compute.
macro_rules! row {
    ($pattern:literal => $implement:path) => {
        |op, selection, operands| {
            static PATTERN: LazyLock<DataflowPattern> =
                LazyLock::new(|| DataflowPattern::built_in($pattern));
            match op.downcast_ref() {
                Some(op) if selection.matches(&PATTERN) => $implement(op, selection, operands),
                _ => Ok(None),
            }
        }
    };
}

/// The implementations for a target, in the order that they are tried.
fn table(selection: &Selection) -> &'static [Implementation] {
    if selection.gpu().is_some() {
        // Its default schedule tiles any product, so it needs no packed operands.
        return &[
            row!("nn.attention(%q, %k, %v, %bias, ..)" => streamed_attention::attention),
            row!("nn.attention(%q, %k, %v, %bias, %keep, ..)" => streamed_attention::attention),
            row!("slice(argsort(%x, ..), ..)" => leaders::leaders),
            row!("scatter_elements(%x, broadcast_to(%positions, ..), %updates, ..)" => scatter::scatter),
            row!("transposed_convolution(%x, %w, ..)" => transposed::transposed_convolution),
        ];
    }
    // Processors share one table: each row reads lanes, registers and caches from the target.
    &[
        row!("nn.attention(%q, %k, %v, %bias, ..)" => cached_attention::attention),
        row!("nn.attention(%q, %k, %v, %bias, %keep, ..)" => cached_attention::attention),
        row!("nn.attention(%q, %k, %v, %bias, ..)" => attention::attention),
        row!("nn.attention(%q, %k, %v, %bias, %keep, ..)" => attention::attention),
        row!("qnn.block_matmul(%x, %codes, %scales, %zeros, ..)" => rounded_blocks::block_matmul),
        row!("qnn.block_matmul(%x, %codes, %scales, %zeros, ..)" => blocks::block_matmul),
        // No pattern has any number of operands.
        in_turn::concatenate,
        row!("convolution(%x, %w, ..)" => convolution::convolution),
        row!("slice(argsort(%x, ..), ..)" => leaders::leaders),
        row!("nn.layer_norm(%x, %gamma, %beta, ..)" => group_norm::group_norm),
        row!("matmul(%a, %b, ..)" => matmul::matmul),
        row!("max_pool|average_pool(%x, ..)" => pool::pool),
        row!("scatter_elements(%x, broadcast_to(%positions, ..), %updates, ..)" => scatter::scatter),
        row!("transposed_convolution(%x, %w, ..)" => transposed::transposed_convolution),
    ]
}

/// The first implementation that the selection's target has for a call, or `None` to keep its compute.
pub(crate) fn implement(op: &Op, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let mut rows = table(selection).iter();
    rows.find_map(|row| row(op, selection, operands).transpose()).transpose()
}
