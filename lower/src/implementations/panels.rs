//! What the products share: a right operand packed into panels.
//!
//! A panel holds as many columns as a register tile has, with its rows one after another. A tile
//! then streams through one panel, which stays in the second-level cache, and broadcasts the
//! elements of the left operand from wherever they are.

use te::Target;
use te::schedules::{RegisterTile, estimate};
use tenon_relay::ops::prelude::*;

use super::words::{Terms, padded};
use crate::choice::Planner;

/// Memory delivers more to this many runs through it than to one.
pub const STREAMS: i64 = 4;

/// The cache holds a panel, the next as it is fetched, and the rows that pass by.
fn most_panel_words(target: &Target) -> i64 {
    target.l2_bytes * 2 / 5 / 4
}

/// A product of `rows` by `columns` as the sum of its `part`s over ranges of `depth`, if panels as
/// wide as the best tile would be too large. With narrower ones, all the rows would have to come
/// from memory more often. Each step along `depth` takes `words_per_step` rows of a panel.
pub fn in_parts<'f>(
    target: &Target,
    [rows, columns, depth, words_per_step]: [&Dim; 4],
    part: impl Fn(Dim, Dim) -> Value<'f>,
) -> Value<'f> {
    const MOST_PARTS: i64 = 16;
    // In one chain, more terms than this could drift by 1e-3.
    const LONGEST_SUM: i64 = 1 << 15;
    let tile = RegisterTile::choose(target, rows, columns, 4 * target.lanes());
    let most = (most_panel_words(target) / tile.columns / estimate(words_per_step).max(1)).max(1);
    let is_worth_it =
        |whole: i64| whole > most && (estimate(rows) > 4 * tile.rows || whole > LONGEST_SUM);
    let Some(whole) = depth.as_const().filter(|&whole| is_worth_it(whole)) else {
        return part(Dim::ZERO, depth.clone());
    };
    let parts = ((whole + most - 1) / most).min(MOST_PARTS);
    let length = ((whole + parts - 1) / parts + 15) / 16 * 16;
    let starts = (0..whole).step_by(length as usize);
    // Each part's product is added to those before it, in its epilogue.
    let products = starts.map(|start| part(start.into(), whole.min(start + length).into()));
    products.reduce(|sum, product| sum + product).expect("the depth is not 0")
}

/// The register tile for a product with `depth` terms in each sum.
pub fn choose_tile(target: &Planner, terms: Terms, extents: [&Dim; 3]) -> RegisterTile {
    target.choose("tile", tiles(target, terms, extents))
}

/// Those that it is chosen from, the fastest first.
pub fn tiles(
    target: &Target,
    terms: Terms,
    [rows, columns, depth]: [&Dim; 3],
) -> Vec<RegisterTile> {
    let dtype = terms.dtype();
    let most_columns = most_panel_words(target) / estimate(depth).max(1) * 4 / dtype.size() as i64;
    // An unknown width is taken to be large, since only then does the choice matter.
    let columns = if columns.as_const().is_some() { columns.clone() } else { columns * 8 };
    let mut tiles = RegisterTile::ranked_for(dtype, target, rows, &columns, most_columns);
    // These also need registers for a product and for the ones that widen it.
    let registers = |tile: &RegisterTile| (tile.rows + 1) * tile.columns / target.lanes() + 3;
    tiles.retain(|tile| terms != Terms::SmallBytes || registers(tile) <= target.registers());
    tiles
}

/// Cuts the last axis into panels, whose number becomes the axis at `position`.
pub fn pack(x: Value<'_>, width: i64, position: usize) -> Value<'_> {
    let last = x.rank() - 1;
    let count = x.dim(last).ceil_div(width);
    padded(x, last, &(&count * width))
        .split_axis(last, &[count, width.into()])
        .move_axis(last, position)
}

/// Cuts the depth of `(panel, depth, ...)` into a few parts, whose number becomes the first axis. Each is
/// then one long run through memory, which delivers more to several of those than to one.
pub fn in_streams(panels: Value<'_>) -> Value<'_> {
    let divides = |count: &i64| panels.dim(1).exact_div(*count).is_some();
    let count = (1..=STREAMS).rfind(divides).unwrap_or(1);
    panels.split_axis(1, &[count.into(), panels.dim(1).floor_div(count)]).move_axis(1, 0)
}

/// The element that had the coordinates `outer`, `inner` and `column` before it was packed.
pub fn element(panels: &te::Tensor, outer: &[Dim], inner: &[Dim], column: &Dim) -> Expr {
    let width = width(panels.shape());
    panels
        .at_broadcast(&[outer, &[column.floor_div(width)], inner, &[column.modulo(width)]].concat())
}

pub fn width(panels: &[Dim]) -> i64 {
    panels.last().and_then(Dim::as_const).unwrap_or(1)
}

/// `shape` with its last axis rounded up to whole panels.
pub fn whole_panels(shape: &[Dim], width: i64) -> Vec<Dim> {
    let (columns, outer) = shape.split_last().expect("a product has columns");
    [outer, &[columns.ceil_div(width) * width]].concat()
}
