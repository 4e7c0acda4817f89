//! A product or a convolution of quantised operands, done on the bytes themselves.

use tenon_te::DType;

use super::{Call, Class, Rule, Term};
use crate::Axes;
use crate::Dim;
use crate::ops::BinaryKind::{Multiply, Subtract};
use crate::ops::{Cast, Convolution, Matmul, Pad, Reduce, ReduceKind};
use crate::optimizer::axes::{along, output_channels};

pub fn rules() -> Vec<Rule> {
    vec![
        Rule::rounding("integer-contraction", integer_contraction),
        Rule::exact("zero-point-moves-out", zero_point_moves_out),
    ]
}

/// Sums of this many products of bytes cannot overflow 32 bits.
const MOST_TERMS: i64 = 1 << 15;

/// `bytes - zero`
#[derive(Clone, Copy)]
struct Centred<'g> {
    bytes: Class<'g>,
    /// Absent if it is 0. Its values fit in the type of the bytes.
    zero: Option<Class<'g>>,
}

/// The bytes that `x` is a cast of.
fn bytes_of(x: Class) -> Option<Class> {
    x.of::<Cast>()
        .map(|(_, source)| source[0])
        .find(|source| matches!(source.dtype(), DType::U8 | DType::I8))
}

fn centred(x: Class) -> Option<Centred> {
    let is_wide = matches!(x.dtype(), DType::I16 | DType::I32);
    x.binary(Subtract).filter(|_| is_wide).find_map(|[wide, zero]| {
        let bytes = bytes_of(wide).filter(|bytes| bytes.shape() == x.shape())?;
        let fits = bytes_of(zero).is_some_and(|narrow| narrow.dtype() == bytes.dtype())
            || (zero.elements()?.scalars())
                .all(|value| value.cast(bytes.dtype()).cast(x.dtype()) == value);
        fits.then(|| Centred { bytes, zero: Some(zero).filter(|zero| zero.number() != Some(0.0)) })
    })
}

/// The steps and the constant scale that `x` is the product of.
fn dequantized(x: Class<'_>) -> Option<(Centred<'_>, Class<'_>)> {
    x.binary(Multiply)
        .filter(|[steps, scale]| steps.shape() == x.shape() && scale.is_constant())
        .find_map(|[steps, scale]| {
            let plain = bytes_of(steps).map(|bytes| Centred { bytes, zero: None });
            let shifted = || steps.of::<Cast>().find_map(|(_, source)| centred(source[0]));
            Some((plain.or_else(shifted)?, scale))
        })
}

fn integer_contraction(call: &Call) -> Option<Term> {
    let (channel, row) = output_channels(call).filter(|_| call.result.dtype() == DType::F32)?;
    let (x, x_scale) = dequantized(call.operands[0])?;
    let (weight, weight_scale) = dequantized(call.operands[1])?;
    let (rank, weight_rank) = (call.result.rank(), weight.bytes.rank());
    let terms = weight.bytes.ty().without_axes(&[row]).size().as_const()?;
    if !x_scale.is_single() || terms > MOST_TERMS || (call.op.is::<Matmul>() && weight_rank != 2) {
        return None;
    }
    let scale = Term::binary(
        Multiply,
        Term::from(x_scale).reshape(&[]),
        along(weight_scale, (row, weight_rank), (channel, rank))?,
    );
    let weight = match weight.zero {
        Some(zero) => Term::binary(
            Subtract,
            Term::from(weight.bytes).cast(DType::I16),
            Term::from(zero).cast(DType::I16),
        ),
        None => weight.bytes.into(),
    };
    Some(Term::binary(Multiply, on_bytes(call, x, weight)?.cast(DType::F32), scale))
}

fn zero_point_moves_out(call: &Call) -> Option<Term> {
    call.of::<Convolution>().filter(|_| call.result.dtype() == DType::I32)?;
    on_bytes(call, centred(call.operands[0])?, call.operands[1].into())
}

/// The `int32` result of `call` on `x` and `weight`: that of the bytes, less the zero point's share.
fn on_bytes(call: &Call, x: Centred, weight: Term) -> Option<Term> {
    let (channel, row) = output_channels(call).filter(|_| x.zero.is_none_or(Class::is_single))?;
    let weight_shape = call.operands[1].shape();
    let (mut data, zero) = (Term::from(x.bytes), x.zero.map(|zero| Term::from(zero).reshape(&[])));
    let op = match call.of::<Convolution>() {
        None => {
            crate::Op::new(Matmul { out_dtype: Some(DType::I32), ..call.of::<Matmul>()?.clone() })
        }
        Some(convolution) => {
            let mut padding = convolution.padding.clone();
            // The border must stand for 0, so it is made of the zero point.
            if let Some(zero) =
                zero.clone().filter(|_| padding.iter().any(|width| *width != Dim::ZERO))
            {
                let spatial = convolution
                    .geometry(x.bytes.shape(), weight_shape)
                    .ok()?
                    .data
                    .spatial_positions()
                    .ok()?;
                let mut widths = vec![[Dim::ZERO, Dim::ZERO]; x.bytes.rank()];
                for (position, &axis) in spatial.iter().enumerate() {
                    widths[axis] = [position, spatial.len() + position]
                        .map(|side| std::mem::take(&mut padding[side]));
                }
                data = Term::call(Pad::new(widths), [data, zero.cast(x.bytes.dtype())]);
            }
            Convolution { padding, out_dtype: Some(DType::I32), ..convolution.clone() }.into()
        }
    };
    let sum = Term::call(op, [data, weight.clone()]);
    let Some(zero) = zero else { return Some(sum) };
    let others: Vec<usize> = (0..weight_shape.len()).filter(|&axis| axis != row).collect();
    let mut shape = vec![Dim::ONE; call.result.rank()];
    shape[channel] = weight_shape[row].clone();
    let totals = Term::call(
        Reduce { axis: Axes::of(&others), ..Reduce::new(ReduceKind::Sum) },
        [weight.cast(DType::I32)],
    );
    let share = Term::binary(Multiply, totals.reshape(&shape), zero.cast(DType::I32));
    Some(Term::binary(Subtract, sum, share))
}
