//! Runs a scan, or a reduction with a user's combiner: strictly in order along the axes that carry
//! values, and a row at a time across another.

use super::executor::{Executor, ROW_LENGTH};
use super::instructions::{Register, Translator};
use super::stage::cheapest_row_axis;
use super::{Available, InterpError, rows, zeros};
use crate::{Array, Compute, Expr, Form, Index, Tensor, Var, placeholder};

/// Either kind of stage, as values that start somehow and change with each step.
struct Recurrence {
    carried: Vec<Tensor>,
    first: Vec<Expr>,
    next: Vec<Expr>,
}

impl Recurrence {
    fn of(compute: &Compute) -> Recurrence {
        match &compute.form {
            Form::Scan(scan) => Recurrence {
                carried: scan.previous.clone(),
                first: scan.initial.clone(),
                next: compute.values.clone(),
            },
            Form::Combine(combiner) => {
                let like = |result: &Tensor| placeholder("total", &[], result.dtype());
                let carried: Vec<Tensor> = compute.results.iter().map(like).collect();
                let totals: Vec<Expr> = carried.iter().map(|total| total.at(&[])).collect();
                let first = combiner.identity.iter().copied().map(Expr::constant).collect();
                Recurrence { carried, first, next: combiner.apply(&totals, &compute.values) }
            }
            Form::Plain | Form::Reduce(_) => unreachable!("these carry nothing of a user's"),
        }
    }
}

pub(super) fn run(compute: &Compute, known: &Available) -> Result<Vec<Array>, InterpError> {
    let shape = known.shape(compute.results[0].shape())?;
    let outputs = compute.results.iter().map(|result| zeros(result.dtype(), &shape));
    let mut outputs = outputs.collect::<Result<Vec<_>, _>>()?;
    if !outputs[0].is_empty() {
        fill(compute, &shape, &mut outputs, known)?;
    }
    let array = |(result, bytes): (&Tensor, Vec<u8>)| {
        Ok(Array::from_bytes(result.dtype(), &shape, bytes.into())?)
    };
    compute.results.iter().zip(outputs).map(array).collect()
}

fn fill(
    compute: &Compute,
    shape: &[usize],
    outputs: &mut [Vec<u8>],
    known: &Available,
) -> Result<(), InterpError> {
    let axes = [&compute.axes[..], &compute.reduce_axes].concat();
    let extents =
        known.shape(axes.iter().map(|axis: &Var| axis.extent().unwrap_or(&Index::ZERO)))?;
    let (along, mut across): (Vec<usize>, Vec<usize>) =
        (0..axes.len()).partition(|&axis| compute.carrying_axes().contains(&axes[axis]));
    let row_axis = cheapest_row_axis(compute, &axes, &extents, &across, known);
    across.retain(|&axis| Some(axis) != row_axis);
    let row_extent = row_axis.map_or(1, |axis| extents[axis]);

    let Recurrence { carried, first, next } = Recurrence::of(compute);
    let mut translator = Translator::new(known, &axes, row_axis.map(|axis| axes[axis].clone()));
    let state: Vec<Register> = carried.iter().map(|own| translator.carry(own)).collect();
    let (first, next) = (translator.tuple(&first)?, translator.tuple(&next)?);
    let mut executor =
        Executor::new(translator.register_count, translator.slot_count, row_extent.min(ROW_LENGTH));

    let stride = row_axis.map_or(1, |axis| shape[axis + 1..].iter().product());
    let mut converted = vec![0u64; ROW_LENGTH];
    let mut store = |executor: &Executor, length: usize| {
        let coordinates = executor.slots.iter().zip(shape);
        let start = coordinates.fold(0, |outer, (&at, extent)| outer * extent + at as usize);
        let start = start + executor.row_start as usize * stride;
        for ((out, result), register) in outputs.iter_mut().zip(&compute.results).zip(&state) {
            let (mut row, size) = (executor.row(*register, &(0..length)), result.dtype().size());
            if register.dtype != result.dtype() {
                let narrow = &mut bytemuck::cast_slice_mut(&mut converted)[..length * size];
                rows::cast(narrow, result.dtype(), row, register.dtype);
                row = narrow;
            }
            for (lane, element) in row.chunks_exact(size).enumerate() {
                out[(start + lane * stride) * size..][..size].copy_from_slice(element);
            }
        }
    };
    let has_steps = along.iter().all(|&axis| extents[axis] > 0);
    loop {
        for row_start in (0..row_extent).step_by(ROW_LENGTH) {
            let length = (row_extent - row_start).min(ROW_LENGTH);
            executor.row_start = row_start as i64;
            executor.assign(&state, &first, &(0..length)).map_err(|error| *error)?;
            let mut more = has_steps;
            while more {
                executor.assign(&state, &next, &(0..length)).map_err(|error| *error)?;
                if !compute.is_reduction() {
                    store(&executor, length);
                }
                more = executor.advance(along.iter().copied(), &extents);
            }
            if compute.is_reduction() {
                store(&executor, length);
            }
        }
        if !executor.advance(across.iter().copied(), &extents) {
            return Ok(());
        }
    }
}
