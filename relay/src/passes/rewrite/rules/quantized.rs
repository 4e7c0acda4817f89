//! A product or a convolution of dequantised operands, done on the integers instead.

use tenon_te::DType;

use super::weights::{along, channel_axes};
use super::{Call, Class, Rule, Term};
use crate::Axes;
use crate::Dim;
use crate::ops::BinaryKind::{Multiply, Subtract};
use crate::ops::{Cast, Convolution, Matmul, Pad, Reduce, ReduceKind};

pub fn rules() -> Vec<Rule> {
    vec![Rule::rounding("integer-contraction", integer_contraction)]
}

/// Sums of this many products of bytes cannot overflow 32 bits.
const MOST_TERMS: i64 = 1 << 15;

/// `(bytes - zero) * scale`
struct Dequantized<'g> {
    bytes: Class<'g>,
    /// Absent if it is 0.
    zero: Option<Class<'g>>,
    scale: Class<'g>,
}

fn dequantized(x: Class) -> Option<Dequantized> {
    fn bytes_of(x: Class) -> Option<Class> {
        x.of::<Cast>()
            .map(|(_, source)| source[0])
            .find(|source| matches!(source.dtype(), DType::U8 | DType::I8))
    }
    x.binary(Multiply)
        .filter(|[steps, scale]| steps.shape() == x.shape() && scale.is_constant())
        .find_map(|[steps, scale]| {
            let centred = || {
                let differences = steps
                    .of::<Cast>()
                    .filter(|(_, source)| source[0].dtype() == DType::I32)
                    .flat_map(|(_, source)| source[0].binary(Subtract));
                differences.into_iter().find_map(|[wide, zero]| {
                    let bytes = bytes_of(wide).filter(|bytes| bytes.shape() == x.shape())?;
                    let fits = zero
                        .elements()?
                        .scalars()
                        .all(|value| value.cast(bytes.dtype()).cast(DType::I32) == value);
                    fits.then_some((bytes, Some(zero).filter(|zero| zero.number() != Some(0.0))))
                })
            };
            let (bytes, zero) = bytes_of(steps).map(|bytes| (bytes, None)).or_else(centred)?;
            Some(Dequantized { bytes, zero, scale })
        })
}

fn integer_contraction(call: &Call) -> Option<Term> {
    let (channel, row) = channel_axes(call).filter(|_| call.result.dtype() == DType::F32)?;
    let (x, weight) = (dequantized(call.operands[0])?, dequantized(call.operands[1])?);
    let (rank, weight_rank) = (call.result.rank(), weight.bytes.rank());
    let terms = weight.bytes.ty().without_axes(&[row]).size().as_const()?;
    let is_single = |parameter: Class| parameter.ty().size() == Dim::ONE;
    if !is_single(x.scale)
        || !x.zero.is_none_or(is_single)
        || terms > MOST_TERMS
        || (call.op.is::<Matmul>() && weight_rank != 2)
    {
        return None;
    }
    let scale = Term::binary(
        Multiply,
        Term::from(x.scale).reshape(&[]),
        along(weight.scale, (row, weight_rank), (channel, rank))?,
    );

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
                    .geometry(x.bytes.shape(), weight.bytes.shape())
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
    let centred = match weight.zero {
        Some(zero) => Term::binary(
            Subtract,
            Term::from(weight.bytes).cast(DType::I16),
            Term::from(zero).cast(DType::I16),
        ),
        None => weight.bytes.into(),
    };
    let mut sum = Term::call(op, [data, centred.clone()]);
    if let Some(zero) = zero {
        let others: Vec<usize> = (0..weight_rank).filter(|&axis| axis != row).collect();
        let mut shape = vec![Dim::ONE; rank];
        shape[channel] = weight.bytes.shape()[row].clone();
        let totals = Term::call(
            Reduce { axis: Axes::of(&others), ..Reduce::new(ReduceKind::Sum) },
            [centred.cast(DType::I32)],
        );
        sum = Term::binary(Subtract, sum, Term::binary(Multiply, totals.reshape(&shape), zero));
    }
    Some(Term::binary(Multiply, sum.cast(DType::F32), scale))
}
