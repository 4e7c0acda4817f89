//! The loops over one row. Rows arrive as aligned bytes; tensors may be unaligned.

use bytemuck::checked::{cast_slice, cast_slice_mut};

use super::InterpError;
use super::executor::Executed;
use crate::{
    Arithmetic, BinaryOp, CompareOp, DType, Element, IndexOp, Reducer, Scalar, UnaryOp, f16,
};

#[inline(always)]
fn map<A: Element, R: Element>(out: &mut [u8], a: &[u8], f: impl Fn(A) -> R) {
    for (out, &a) in cast_slice_mut::<_, R>(out).iter_mut().zip(cast_slice(a)) {
        *out = f(a);
    }
}

#[inline(always)]
fn zip<A: Element, R: Element>(out: &mut [u8], a: &[u8], b: &[u8], f: impl Fn(A, A) -> R) {
    let operands = cast_slice(a).iter().zip(cast_slice(b));
    for (out, (&a, &b)) in cast_slice_mut::<_, R>(out).iter_mut().zip(operands) {
        *out = f(a, b);
    }
}

pub(super) fn unary<T: Arithmetic>(out: &mut [u8], op: UnaryOp, a: &[u8]) {
    map(out, a, |a: T| a.unary(op));
}

/// The commonest operations are named, so that each gets a loop with no branch in it.
pub(super) fn binary<T: Arithmetic>(out: &mut [u8], op: BinaryOp, a: &[u8], b: &[u8]) {
    match op {
        BinaryOp::Add => zip(out, a, b, |a: T, b| a.binary(BinaryOp::Add, b)),
        BinaryOp::Mul => zip(out, a, b, |a: T, b| a.binary(BinaryOp::Mul, b)),
        _ => zip(out, a, b, |a: T, b| a.binary(op, b)),
    }
}

pub(super) fn compare<T: Element>(out: &mut [u8], op: CompareOp, a: &[u8], b: &[u8]) {
    zip(out, a, b, |a: T, b| op.holds(a, b));
}

pub(super) fn index(out: &mut [u8], op: IndexOp, a: &[u8], b: &[u8]) -> Executed {
    let operands = cast_slice(a).iter().zip(cast_slice(b));
    for (out, (&a, &b)) in cast_slice_mut::<_, i64>(out).iter_mut().zip(operands) {
        *out = op.eval(a, b).ok_or(InterpError::Divisor(b))?;
    }
    Ok(())
}

pub(super) fn ramp(out: &mut [u8], first: i64, step: i64) {
    for (out, lane) in cast_slice_mut::<_, i64>(out).iter_mut().zip(0..) {
        *out = first.wrapping_add(step.wrapping_mul(lane));
    }
}

/// The exact conversions that sit inside products have loops of their own.
pub(super) fn cast(out: &mut [u8], to: DType, a: &[u8], from: DType) {
    match (from, to) {
        (DType::I8, DType::I32) => map::<i8, _>(out, a, i32::from),
        (DType::U8, DType::I32) => map::<u8, _>(out, a, i32::from),
        (DType::F16, DType::F32) => map::<f16, _>(out, a, f32::from),
        _ => {
            for (out, a) in out.chunks_exact_mut(to.size()).zip(a.chunks_exact(from.size())) {
                let bits = a.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let converted = Scalar::from_bits(from, bits).cast(to).bits().to_le_bytes();
                out.copy_from_slice(&converted[..out.len()]);
            }
        }
    }
}

pub(super) fn select(out: &mut [u8], conditions: &[u8], if_true: &[u8], if_false: &[u8]) {
    let size = out.len() / conditions.len();
    for (lane, (out, &holds)) in out.chunks_exact_mut(size).zip(conditions).enumerate() {
        let chosen = if holds != 0 { if_true } else { if_false };
        out.copy_from_slice(&chosen[lane * size..][..size]);
    }
}

/// Copies the element at `position(lane)` of `source` to each lane.
#[inline(always)]
fn copy_each(out: &mut [u8], source: &[u8], size: usize, position: impl Fn(usize) -> i64) {
    #[inline(always)]
    fn sized<const N: usize>(out: &mut [u8], source: &[u8], position: impl Fn(usize) -> i64) {
        let source = source.as_chunks::<N>().0;
        for (lane, out) in out.as_chunks_mut::<N>().0.iter_mut().enumerate() {
            *out = source[position(lane) as usize];
        }
    }
    match size {
        1 => sized::<1>(out, source, position),
        2 => sized::<2>(out, source, position),
        4 => sized::<4>(out, source, position),
        _ => sized::<8>(out, source, position),
    }
}

pub(super) fn copy_strided(out: &mut [u8], source: &[u8], size: usize, first: i64, stride: i64) {
    match stride {
        0 => copy_each(out, source, size, |_| first),
        1 => out.copy_from_slice(&source[first as usize * size..][..out.len()]),
        _ => copy_each(out, source, size, |lane| {
            first.wrapping_add(stride.wrapping_mul(lane as i64))
        }),
    }
}

pub(super) fn gather(out: &mut [u8], source: &[u8], size: usize, positions: &[i64]) {
    copy_each(out, source, size, |lane| positions[lane]);
}

/// Combines `terms` into `totals` lane by lane, starting over at the first total after the last.
pub(super) fn accumulate<T: Arithmetic>(totals: &mut [u8], reducer: Reducer, terms: &[u8]) {
    #[inline(always)]
    fn with<T: Arithmetic>(totals: &mut [T], reducer: Reducer, terms: &[T]) {
        for terms in terms.chunks(totals.len()) {
            for (total, &term) in totals.iter_mut().zip(terms) {
                *total = reducer.combine(*total, term);
            }
        }
    }
    match reducer {
        Reducer::Sum => with::<T>(cast_slice_mut(totals), Reducer::Sum, cast_slice(terms)),
        _ => with::<T>(cast_slice_mut(totals), reducer, cast_slice(terms)),
    }
}
