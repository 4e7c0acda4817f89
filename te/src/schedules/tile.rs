//! Register tiles.

use super::access::extent;
use super::estimate;
use crate::{DType, Index, Loop, Schedule, ScheduleError, Target, Var};

/// The block of a product that is summed in registers. Each step loads one row of vectors and
/// multiplies it by one broadcast element for each row of the tile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RegisterTile {
    /// The rows.
    pub rows: i64,
    /// The columns, a whole number of vectors.
    pub columns: i64,
}

/// Two multiply-add units with a latency of four need this many independent sums to stay busy.
const SUMS_IN_FLIGHT: f64 = 8.0;
/// The multiply-adds that it takes to hide a load when vectors are a cache line wide. A tile of 7 by
/// 2 vectors, which has fewer, was measured an eighth slower than one of 7 by 3.
const LOAD_OF_A_LINE: f64 = 1.75;
/// The second-level cache delivers a line of 16 words in the time of about five multiply-adds.
const FETCH_OF_A_WORD: f64 = 5.0 / 16.0;
/// Rows that are a power of two apart compete for the ways of one cache set, and a row count that is
/// known only at run time needs a copy of the tile for every remainder.
const MOST_ROWS: i64 = 8;
/// The vectors across a tile that is no product: enough independent chains to hide latency.
const COLUMN_VECTORS: i64 = 4;

impl RegisterTile {
    /// The tile of a reduction with vectors along `across`. It has one row, unless there is an axis
    /// `down` along which the same vectors are read again.
    pub(super) fn for_reduction(
        dtype: DType,
        target: &Target,
        down: Option<&Var>,
        across: &Var,
    ) -> RegisterTile {
        match down {
            Some(down) => {
                RegisterTile::ranked_for(dtype, target, &extent(down), &extent(across), i64::MAX)[0]
            }
            None => {
                let narrowing = 4 / dtype.arithmetic().size().min(4) as i64;
                RegisterTile { rows: 1, columns: target.lanes() * COLUMN_VECTORS * narrowing }
            }
        }
    }

    /// The fastest tile for a product of `rows` by `columns`, no wider than `most_columns` or two vectors.
    pub fn choose(
        target: &Target,
        rows: &Index,
        columns: &Index,
        most_columns: i64,
    ) -> RegisterTile {
        RegisterTile::ranked(target, rows, columns, most_columns)[0]
    }

    /// Every tile that [`choose`](Self::choose) considers, the fastest by its estimate first.
    pub fn ranked(
        target: &Target,
        rows: &Index,
        columns: &Index,
        most_columns: i64,
    ) -> Vec<RegisterTile> {
        let lanes = target.lanes();
        let widths = (1..=target.registers() / 4)
            .filter(|vectors| *vectors <= 2 || vectors * lanes <= most_columns);
        let tiles = widths.flat_map(|vectors| {
            let tile = move |rows| RegisterTile { rows, columns: vectors * lanes };
            (1..=MOST_ROWS).map(tile).filter(|tile| tile.columns <= tile.widest(target))
        });
        let mut timed: Vec<_> =
            tiles.map(|tile| (tile.time(target, rows, columns), tile)).collect();
        timed.sort_by(|a, b| a.0.total_cmp(&b.0));
        timed.into_iter().map(|(_, tile)| tile).collect()
    }

    /// As [`ranked`](Self::ranked), for sums of this type. A vector of 64-bit elements takes two
    /// registers.
    #[doc(hidden)]
    pub fn ranked_for(
        dtype: DType,
        target: &Target,
        rows: &Index,
        columns: &Index,
        most_columns: i64,
    ) -> Vec<RegisterTile> {
        if dtype.size() <= 4 {
            return RegisterTile::ranked(target, rows, columns, most_columns);
        }
        let words =
            RegisterTile::ranked(target, rows, &(columns * 2), most_columns.saturating_mul(2));
        let halved =
            words.into_iter().map(|tile| RegisterTile { columns: tile.columns / 2, ..tile });
        halved.filter(|tile| tile.columns % target.lanes() == 0).collect()
    }

    /// The most columns that fit in the registers with this many rows.
    pub fn widest(self, target: &Target) -> i64 {
        // Beside the sums: a row of loaded vectors, the broadcast element, and on some processors a product.
        let spare = if target.has_fused_multiply_add() { 1 } else { 2 };
        (target.registers() - spare) / (self.rows + 1) * target.lanes()
    }

    /// The time of one step of every tile, in multiply-adds.
    fn time(self, target: &Target, rows: &Index, columns: &Index) -> f64 {
        let vectors = (self.columns / target.lanes()) as f64;
        let load = if target.vector_fills_cache_line() { LOAD_OF_A_LINE } else { 1.0 };
        let step = |rows: i64| {
            let (sums, loads) = (rows as f64 * vectors, rows as f64 + vectors);
            let fetching = self.columns as f64 * FETCH_OF_A_WORD;
            // Loads are mostly hidden, but those of vectors come from further away.
            let busiest = sums.max(SUMS_IN_FLIGHT).max(load * loads).max(fetching);
            if rows == 0 { 0.0 } else { busiest + 0.1 * loads + 0.1 * vectors }
        };
        let down = match rows.as_const() {
            Some(rows) => (rows / self.rows) as f64 * step(self.rows) + step(rows % self.rows),
            None => estimate(rows) as f64 / self.rows as f64 * step(self.rows),
        };
        let across = match columns.as_const() {
            Some(columns) => (columns as f64 / self.columns as f64).ceil(),
            None => estimate(columns) as f64 / self.columns as f64 + 0.5,
        };
        down * across
    }
}

impl std::fmt::Display for RegisterTile {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}x{}", self.rows, self.columns)
    }
}

/// Orders a reduction's loops so that its results stay in registers: the reduction loops, then the
/// `unrolled` axes, then the `vectorized` one. The stage's other axes go outside.
pub fn accumulate_in_registers(
    schedule: &mut Schedule,
    unrolled: &[Loop],
    vectorized: &Loop,
) -> Result<(), ScheduleError> {
    let mut outer = schedule.nest(vectorized.stage())?;
    outer.retain(|axis| axis != vectorized && !unrolled.contains(axis));
    schedule.reorder(outer.iter().chain(unrolled).chain([vectorized]))?;
    schedule.vectorize(vectorized)?;
    unrolled.iter().try_for_each(|axis| schedule.unroll(axis))
}
