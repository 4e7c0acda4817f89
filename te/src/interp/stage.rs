//! Runs one stage: chooses the axis that rows run along, and shares the rows among threads.

use rayon::prelude::*;

use super::executor::{Executed, Executor, ROW_LENGTH};
use super::instructions::{Block, Translator};
use super::{Available, InterpError, rows, zeros};
use crate::{Array, Compute, DType, Index, Procedure, Reducer, Tensor, Var, with_element};

/// About how many terms make a task that is worth handing to another thread.
const TERMS_PER_TASK: usize = 1 << 16;

/// How many partial totals a reduction along the row keeps.
const PARTIAL_TOTALS: usize = 32;

/// How many terms a total takes before it is set aside and another is begun.
const TERMS_PER_BLOCK: usize = 1024;

pub(super) fn run_procedure(
    procedure: &Procedure,
    known: &Available,
) -> Result<Vec<Array>, InterpError> {
    let mut translator = Translator::new(known, &[], None);
    translator.buffers = procedure.outputs.clone();
    let instructions = translator.body(&procedure.body)?;
    let mut executor = Executor::new(translator.register_count, translator.slot_count, 1);
    for buffer in &translator.buffers {
        executor.buffers.push(zeros(buffer.dtype(), &known.shape(buffer.shape())?)?);
    }
    executor.run(&instructions, &(0..1)).map_err(|error| *error)?;
    let array = |(output, bytes): (&Tensor, Vec<u8>)| {
        Ok(Array::from_bytes(output.dtype(), &known.shape(output.shape())?, bytes.into())?)
    };
    procedure.outputs.iter().zip(executor.buffers).map(array).collect()
}

pub(super) fn run_compute(compute: &Compute, known: &Available) -> Result<Array, InterpError> {
    let (tensor, reducer) = (&compute.results[0], compute.as_reduced().map(|(reducer, _)| reducer));
    let (dtype, shape) = (tensor.dtype(), known.shape(tensor.shape())?);
    let mut bytes = zeros(dtype, &shape)?;
    if bytes.is_empty() {
        return Ok(Array::from_bytes(dtype, &shape, bytes.into())?);
    }
    let axes = [&compute.axes[..], &compute.reduce_axes].concat();
    let reduced = known.shape(compute.reduce_axes.iter().filter_map(Var::extent))?;
    let mut extents = [&shape[..], &reduced].concat();
    let all: Vec<usize> = (0..axes.len()).collect();
    let row_axis = cheapest_row_axis(compute, &axes, &extents, &all, known);
    let mut translator = Translator::new(known, &axes, row_axis.map(|axis| axes[axis].clone()));
    let body = translator.block(&compute.values[0])?;
    let row_extent = row_axis.map_or(1, |axis| std::mem::replace(&mut extents[axis], 1));
    let reduces_rows = row_axis.is_some_and(|axis| axis >= shape.len());
    let walk = Walk { body, dtype, reducer, extents, rank: shape.len(), row_extent };

    let terms = reduced.iter().fold(1usize, |terms, &extent| terms.saturating_mul(extent));
    let row_length = row_extent.min(ROW_LENGTH);
    let task_length = (TERMS_PER_TASK / terms.max(1)).max(1);
    let task_length = task_length.next_multiple_of(if reduces_rows { 1 } else { row_length });
    let run_task = |(task, out): (usize, &mut [u8])| {
        let mut executor =
            Executor::new(translator.register_count, translator.slot_count, row_length);
        let run = if reduces_rows { Walk::reduce_rows } else { Walk::fill_rows };
        run(&walk, &mut executor, task * task_length, out).err()
    };
    let failure = match task_length * dtype.size() {
        task_bytes if task_bytes >= bytes.len() => run_task((0, &mut bytes)),
        task_bytes if !crate::has_thread_pool() => {
            bytes.chunks_mut(task_bytes).enumerate().find_map(run_task)
        }
        task_bytes => bytes.par_chunks_mut(task_bytes).enumerate().find_map_first(run_task),
    };
    if let Some(error) = failure {
        return Err(*error);
    }
    if let Some(axis) = row_axis.filter(|_| !reduces_rows) {
        bytes = with_last_axis_at(axis, bytes, dtype, &shape)?;
    }
    Ok(Array::from_bytes(dtype, &shape, bytes.into())?)
}

/// The one of the `candidates` along which an element costs least: a long axis, read contiguously.
pub(super) fn cheapest_row_axis(
    compute: &Compute,
    axes: &[Var],
    extents: &[usize],
    candidates: &[usize],
    known: &Available,
) -> Option<usize> {
    // Costs are in contiguous reads of one element.
    const STRIDED_READ: f64 = 5.0;
    const SCATTERED_READ: f64 = 40.0;
    const STARTING_A_READ: f64 = 250.0;
    let position = |(tensor, at): (Tensor, Vec<Index>)| {
        at.iter().zip(tensor.shape()).fold(Index::ZERO, |outer, (at, extent)| outer * extent + at)
    };
    let positions: Vec<Index> = compute.reads().into_iter().map(position).collect();
    let cost = |&axis: &usize| {
        let read = |position: &Index| match position.linear_in(&axes[axis]) {
            Some((stride, _)) if matches!(stride.eval(known.bindings), Some(0 | 1)) => 1.0,
            Some(_) => STRIDED_READ,
            None => SCATTERED_READ,
        };
        let starting = STARTING_A_READ / extents[axis].min(ROW_LENGTH) as f64;
        positions.iter().map(|position| read(position) + starting).sum::<f64>() + starting
    };
    let candidates = candidates.iter().copied().rev().filter(|&axis| extents[axis] > 1);
    candidates.map(|axis| (axis, cost(&axis))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|best| best.0)
}

/// Rows are computed into place as if their axis were the last. This moves it to where it belongs.
fn with_last_axis_at(
    axis: usize,
    bytes: Vec<u8>,
    dtype: DType,
    shape: &[usize],
) -> Result<Vec<u8>, InterpError> {
    let (extent, inner) = (shape[axis], shape[axis + 1..].iter().product::<usize>());
    if inner == 1 {
        return Ok(bytes);
    }
    let mut moved = zeros(dtype, shape)?;
    for (line, out) in moved.chunks_mut(inner * dtype.size()).enumerate() {
        let first = line / extent * extent * inner + line % extent;
        rows::copy_strided(out, &bytes, dtype.size(), first as i64, extent as i64);
    }
    Ok(moved)
}

/// The iteration space of a compute.
struct Walk<'a> {
    body: Block<'a>,
    /// The type that results are stored in.
    dtype: DType,
    reducer: Option<Reducer>,
    /// Of the tensor's axes and then the reduction's, with 1 for the row's axis.
    extents: Vec<usize>,
    rank: usize,
    row_extent: usize,
}

impl Walk<'_> {
    /// Computes the elements from `first` on, when rows run along an axis of the result.
    fn fill_rows(&self, executor: &mut Executor, first: usize, mut out: &mut [u8]) -> Executed {
        let mut position = first;
        let mut totals = Totals::new(self.body.value.dtype, self.row_extent.min(ROW_LENGTH));
        while !out.is_empty() {
            let row_start = position % self.row_extent;
            let length =
                (self.row_extent - row_start).min(ROW_LENGTH).min(out.len() / self.dtype.size());
            let (row, rest) = out.split_at_mut(length * self.dtype.size());
            self.move_to(executor, position / self.row_extent);
            executor.row_start = row_start as i64;
            match self.reducer {
                None => self.store(row, executor.evaluate(&self.body, &(0..length))?),
                Some(reducer) => {
                    totals.reset(reducer, length);
                    self.for_each_term(executor, |executor| {
                        totals.take(reducer, executor.evaluate(&self.body, &(0..length))?);
                        Ok(())
                    })?;
                    self.store(row, totals.bytes());
                }
            }
            (out, position) = (rest, position + length);
        }
        Ok(())
    }

    /// Computes the elements from `first` on, when rows run along an axis of the reduction.
    fn reduce_rows(&self, executor: &mut Executor, first: usize, out: &mut [u8]) -> Executed {
        let reducer = self.reducer.expect("a compute with a reduction axis has a reducer");
        let width = self.row_extent.min(PARTIAL_TOTALS);
        let mut partial = Totals::new(self.body.value.dtype, width);
        let mut total = Totals::new(self.body.value.dtype, 1);
        for (element, position) in out.chunks_mut(self.dtype.size()).zip(first..) {
            self.move_to(executor, position);
            partial.reset(reducer, width);
            self.for_each_term(executor, |executor| {
                for row_start in (0..self.row_extent).step_by(ROW_LENGTH) {
                    executor.row_start = row_start as i64;
                    let lanes = 0..(self.row_extent - row_start).min(ROW_LENGTH);
                    partial.take(reducer, executor.evaluate(&self.body, &lanes)?);
                }
                Ok(())
            })?;
            total.reset(reducer, 1);
            total.take(reducer, partial.bytes());
            self.store(element, total.bytes());
        }
        Ok(())
    }

    fn move_to(&self, executor: &mut Executor, mut position: usize) {
        for (slot, extent) in executor.slots.iter_mut().zip(&self.extents[..self.rank]).rev() {
            *slot = (position % extent) as i64;
            position /= extent;
        }
    }

    fn for_each_term(
        &self,
        executor: &mut Executor,
        mut visit: impl FnMut(&mut Executor) -> Executed,
    ) -> Executed {
        let mut more = !self.extents.contains(&0);
        while more {
            visit(executor)?;
            more = executor.advance(self.rank..self.extents.len(), &self.extents);
        }
        Ok(())
    }

    fn store(&self, out: &mut [u8], values: &[u8]) {
        match self.body.value.dtype {
            computed if computed == self.dtype => out.copy_from_slice(values),
            computed => rows::cast(out, self.dtype, values, computed),
        }
    }
}

/// The running totals of a reduction.
struct Totals {
    words: Vec<u64>,
    /// The totals of the finished blocks of a long sum of floats, which would drift in one chain.
    settled: Vec<u8>,
    taken: usize,
    dtype: DType,
    length: usize,
}

impl Totals {
    fn new(dtype: DType, capacity: usize) -> Totals {
        Totals { words: vec![0; capacity], settled: Vec::new(), taken: 0, dtype, length: 0 }
    }

    fn running(&mut self) -> &mut [u8] {
        &mut bytemuck::cast_slice_mut(&mut self.words)[..self.length * self.dtype.size()]
    }

    fn bytes(&mut self) -> &mut [u8] {
        let settled = std::mem::take(&mut self.settled);
        self.combine(Reducer::Sum, &settled);
        self.running()
    }

    fn reset(&mut self, reducer: Reducer, length: usize) {
        (self.length, self.taken) = (length, 0);
        let (identity, size) =
            (reducer.identity(self.dtype).bits().to_le_bytes(), self.dtype.size());
        rows::copy_strided(self.running(), &identity, size, 0, 0);
    }

    fn take(&mut self, reducer: Reducer, terms: &[u8]) {
        self.combine(reducer, terms);
        self.taken += terms.len();
        if reducer == Reducer::Sum && self.taken >= TERMS_PER_BLOCK * self.running().len() {
            self.settled = self.bytes().to_vec();
            self.reset(reducer, self.length);
        }
    }

    fn combine(&mut self, reducer: Reducer, terms: &[u8]) {
        if !terms.is_empty() {
            with_element!(self.dtype, T => rows::accumulate::<T>(self.running(), reducer, terms));
        }
    }
}
