//! How a product's result is cut into register tiles, and in which order those are computed.

use te::schedules::{accumulate_in_registers, estimate, parallelize};
use te::{Loop, Schedule, ScheduleError, StageLoops, Target};
use tenon_relay::ops::prelude::*;

use super::panels::STREAMS;

/// An epilogue with more operations than this loops over the tile's rows, to keep the code small.
const UNROLLED_EPILOGUE: usize = 12;
/// A band of rows must be long enough to hide the fetching of each panel.
const SHORTEST_BAND: i64 = 96;
/// A loop over this few terms is unrolled.
const FEW_TERMS: i64 = 4;
/// A panel with at least this many terms that is read only once is read in streams.
const LONG_STREAM: i64 = 128;

/// Computes `sum` at a consumer's loop, as a register tile along two of its axes.
pub fn sum_in_registers(
    schedule: &mut Schedule,
    sum: &StageLoops,
    at: &Loop,
    rows: usize,
    columns: usize,
) -> Result<(), ScheduleError> {
    schedule.compute_at(&sum.stage, at)?;
    accumulate_in_registers(schedule, &sum.axes[rows..=rows], &sum.axes[columns])
}

/// Takes two terms of a sum in each pass, since a loop's own instructions take turns from the
/// multiply-adds. Gives the loop that is left.
pub fn in_pairs(
    schedule: &mut Schedule,
    step: &Loop,
    target: &Target,
) -> Result<Loop, ScheduleError> {
    if !target.has_fused_multiply_add()
        || step.extent().as_const().is_none_or(|terms| terms % 2 != 0)
    {
        return Ok(step.clone());
    }
    let [pairs, pair] = schedule.split(step, 2)?;
    schedule.unroll(&pair).map(|()| pairs)
}

/// A stage that reads a sum of products of its own shape, and the tiles to cut both into.
pub struct Tiling {
    pub result: StageLoops,
    pub sum: StageLoops,
    /// The extents of the sum's reduction axes that run through a panel.
    pub terms: Vec<Dim>,
    /// The buffer of the panels.
    pub panels: Option<String>,
    /// The axis along which a tile has its rows. Its columns are along the last.
    pub row_axis: usize,
    /// The axes that choose other panels. The remaining ones, like the rows, share theirs.
    pub batch_axes: Vec<usize>,
    pub rows: i64,
    pub columns: i64,
}

/// The way through the tiles of a result.
#[derive(Clone, Copy)]
enum Order {
    RowsFirst,
    /// All the panels pass by one band of rows, then by the next.
    PanelsFirst {
        bands: i64,
    },
}

/// The loops over the tiles of a stage.
struct Tiles {
    /// Outermost first.
    loops: Vec<Loop>,
    /// The positions among them of the loop down the rows and of the one across the panels.
    down: usize,
    across: usize,
}

impl Tiling {
    /// Schedules the tiles as tasks of their own.
    pub fn parallel(&self, schedule: &mut Schedule, target: &Target) -> Result<(), ScheduleError> {
        self.parallel_with(schedule, target, 1)
    }

    /// The same, where the innermost terms are as much work as `weight` products each.
    pub fn parallel_with(
        &self,
        schedule: &mut Schedule,
        target: &Target,
        weight: i64,
    ) -> Result<(), ScheduleError> {
        let depth = estimate(&self.terms.iter().product()).saturating_mul(weight);
        let order = match self.keeps_all_panels(target, depth) {
            true => Order::RowsFirst,
            false => Order::PanelsFirst { bands: self.bands(target) },
        };
        let mut tiles = self.split(schedule, order)?;
        // A vector multiply-add is about as quick as two scalar operations.
        let operations = (self.rows * self.columns / 2).saturating_mul(depth);
        tiles.loops = parallelize(schedule, tiles.loops, operations)?;
        self.fill(schedule, &tiles, target)
    }

    /// Makes a task of each block of `rows`, which first computes them of the left operand's `stage`.
    pub fn fed(
        mut self,
        schedule: &mut Schedule,
        target: &Target,
        stage: &str,
        rows: i64,
    ) -> Result<(), ScheduleError> {
        let [blocks, within] = schedule.split(&self.result.axes[self.row_axis], rows)?;
        self.result.axes[self.row_axis] = within;
        self.panels = None;
        let tiles = self.split(schedule, Order::RowsFirst)?;
        schedule.parallel(&blocks)?;
        self.fill(schedule, &tiles, target)?;
        schedule.compute_at(stage, &blocks)
    }

    /// Makes a task of each panel in each band of `rows`, which is about `operations` of work. Gives
    /// the loop over the panels, and the one over their tiles.
    pub fn by_panels(
        mut self,
        schedule: &mut Schedule,
        target: &Target,
        rows: i64,
        operations: i64,
    ) -> Result<[Loop; 2], ScheduleError> {
        let [bands, within] = schedule.split(&self.result.axes[self.row_axis], rows)?;
        self.result.axes[self.row_axis] = within;
        let tiles = self.split(schedule, Order::PanelsFirst { bands: 1 })?;
        let tasks =
            parallelize(schedule, vec![bands, tiles.loops[tiles.across].clone()], operations)?;
        self.fill(schedule, &tiles, target)?;
        Ok([tasks[1].clone(), tiles.loops[tiles.down].clone()])
    }

    /// Makes a task of each row of an image. Gives the loop over those, and the innermost over tiles.
    pub fn by_rows(
        &self,
        schedule: &mut Schedule,
        target: &Target,
    ) -> Result<[Loop; 2], ScheduleError> {
        let tiles = self.split(schedule, Order::RowsFirst)?;
        tiles.loops[..self.row_axis].iter().try_for_each(|axis| schedule.parallel(axis))?;
        self.fill(schedule, &tiles, target)?;
        Ok([self.row_axis, tiles.loops.len()].map(|end| tiles.loops[end - 1].clone()))
    }

    /// Schedules the tiles of a stage that is computed inside another's loop.
    pub fn serial(&self, schedule: &mut Schedule, target: &Target) -> Result<(), ScheduleError> {
        let tiles = self.split(schedule, Order::PanelsFirst { bands: 1 })?;
        self.fill(schedule, &tiles, target)
    }

    fn column_axis(&self) -> usize {
        self.result.axes.len() - 1
    }

    /// How many rows of the result share each panel.
    fn sharing_rows(&self) -> Dim {
        let sharing = (0..self.column_axis()).filter(|axis| !self.batch_axes.contains(axis));
        sharing.map(|axis| self.result.axes[axis].extent()).product()
    }

    fn is_one_tile_high(&self) -> bool {
        self.sharing_rows().as_const().is_some_and(|rows| rows <= self.rows)
    }

    /// Whether to go through the rows once, because all panels fit in the cache and are the smaller part.
    fn keeps_all_panels(&self, target: &Target, depth: i64) -> bool {
        let (columns, rows) =
            (self.result.axes[self.column_axis()].extent(), estimate(&self.sharing_rows()));
        let panels = (self.terms.iter().product::<Dim>() * columns).as_const();
        panels.is_some_and(|words| words <= target.l2_bytes / 8)
            && rows >= 2 * depth.min(estimate(columns))
    }

    /// Into how many bands to cut the rows. A band stays in the cache while the panels pass, and with
    /// the thread that computed it, but each reads all the panels again.
    fn bands(&self, target: &Target) -> i64 {
        let (Some(rows), Some(depth)) =
            (self.sharing_rows().as_const(), self.terms[self.terms.len() - 1].as_const())
        else {
            return 1;
        };
        let wanted = (rows.saturating_mul(depth) / (target.l2_bytes / 8) + 1).max(2);
        let bands = wanted.min(rows / SHORTEST_BAND).max(1);
        if bands > 1 { bands / 2 * 2 } else { 1 }
    }

    /// Cuts the stage into tiles.
    fn split(&self, schedule: &mut Schedule, order: Order) -> Result<Tiles, ScheduleError> {
        let (axes, last) = (&self.result.axes, self.column_axis());
        let [row_tiles, row] = schedule.split(&axes[self.row_axis], self.rows)?;
        let [column_tiles, column] = schedule.split(&axes[last], self.columns)?;
        let (mut loops, mut down, mut across) = (Vec::new(), Vec::new(), Vec::new());
        for position in (0..last).filter(|&position| position != self.row_axis) {
            let group = match self.batch_axes.contains(&position) {
                true if position < self.row_axis => &mut loops,
                true => &mut across,
                false => &mut down,
            };
            group.push(axes[position].clone());
        }
        down.push(row_tiles);
        across.push(column_tiles);
        let outermost = down.iter().position(|axis| *axis.extent() != Dim::ONE);
        if let (Order::PanelsFirst { bands: bands @ 2.. }, Some(outermost)) = (order, outermost) {
            let length = estimate(&down[outermost].extent().ceil_div(bands));
            let [band, within] = schedule.split(&down[outermost], length)?;
            loops.push(band);
            down[outermost] = within;
        }
        let mut append = |group: Vec<Loop>| {
            loops.extend(group);
            loops.len() - 1
        };
        let (down, across) = if matches!(order, Order::RowsFirst) {
            (append(down), append(across))
        } else {
            let across = append(across);
            (append(down), across)
        };

        schedule.reorder(loops.iter().chain([&row, &column]))?;
        schedule.vectorize(&column)?;
        if schedule.operations(&self.result.stage) <= UNROLLED_EPILOGUE {
            schedule.unroll(&row)?;
        }
        Ok(Tiles { loops, down, across })
    }

    /// Sums each tile in registers.
    fn fill(
        &self,
        schedule: &mut Schedule,
        tiles: &Tiles,
        target: &Target,
    ) -> Result<(), ScheduleError> {
        let tile = &tiles.loops[tiles.loops.len() - 1];
        sum_in_registers(schedule, &self.sum, tile, self.row_axis, self.column_axis())?;
        let last = self.terms.len() - 1;
        let step = self.sum.terms[last].clone();
        match self.terms[last].as_const() {
            Some(..=FEW_TERMS) => return schedule.unroll(&step),
            // Panels that are read once come at the speed of memory, which is higher in several streams.
            Some(terms @ LONG_STREAM..) if self.is_one_tile_high() && terms % STREAMS == 0 => {
                let [stream, along] = schedule.split(&step, terms / STREAMS)?;
                schedule.reorder([&along, &stream])?;
                return schedule.unroll(&stream);
            }
            _ => {}
        }
        let step = in_pairs(schedule, &step, target)?;
        self.prefetch(schedule, &step, tiles, target)
    }

    /// Fetches during the loop `step` of a sum what later tiles need: the next panel if the rows
    /// pass by each panel, and otherwise the next rows of whatever is large.
    fn prefetch(
        &self,
        schedule: &mut Schedule,
        step: &Loop,
        Tiles { loops, down, across }: &Tiles,
        target: &Target,
    ) -> Result<(), ScheduleError> {
        let Some(panels) = self.panels.as_ref().filter(|_| !self.is_one_tile_high()) else {
            return Ok(());
        };
        let sources =
            if across < down { vec![panels.clone()] } else { passing(schedule, panels, target) };
        let ahead = &loops[*across.min(down)];
        sources.iter().try_for_each(|source| schedule.prefetch(step, source, ahead))
    }
}

/// The large operands and results beside the panels, if the kernel's do not all fit in the cache.
pub fn passing(schedule: &Schedule, panels: &str, target: &Target) -> Vec<String> {
    let bytes = |buffer: &te::Tensor| {
        estimate(&buffer.shape().iter().product()) * buffer.dtype().size() as i64
    };
    let overflows = schedule.inputs_and_outputs().map(bytes).sum::<i64>() > target.l2_bytes;
    let large = schedule.inputs_and_outputs().filter(|buffer| {
        overflows && buffer.name() != panels && bytes(buffer) >= target.l2_bytes / 8
    });
    large.map(|buffer| buffer.name().to_owned()).collect()
}
