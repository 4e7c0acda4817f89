//! Changes of element type.

use tenon_te::Scalar;

use crate::converter::prelude::*;
use crate::host;
use crate::shared::quantized::saturated_float;

/// The first opset gives the type by its name in the standard.
const NAMES: [(&str, DType); 13] = [
    ("FLOAT", DType::F32),
    ("DOUBLE", DType::F64),
    ("FLOAT16", DType::F16),
    ("INT8", DType::I8),
    ("INT16", DType::I16),
    ("INT32", DType::I32),
    ("INT64", DType::I64),
    ("UINT8", DType::U8),
    ("UINT16", DType::U16),
    ("UINT32", DType::U32),
    ("UINT64", DType::U64),
    ("BOOL", DType::Bool),
    ("STRING", DType::Str),
];

fn cast<'f>(n: &Node<'f>) -> One<'f> {
    let is_named = n.attributes.iter().any(|(name, own)| *name == "to" && !own.s.is_empty());
    let to = if is_named && n.opset < 6 {
        n.choice("to", &NAMES)
    } else {
        n.required("to", Node::dtype)?
    };
    Ok(converted(n, n.input(0), to))
}

fn converted<'f>(n: &Node<'f>, x: Value<'f>, to: DType) -> Value<'f> {
    let saturates = n.int("saturate") != Some(0);
    match (x.dtype(), to) {
        (DType::Str, DType::Str) => x,
        (DType::Str, _) => converted(n, n.on_host(host::Parse::new(to.arithmetic()), &[x]), to),
        (_, DType::Str) => n.on_host(host::Format::new(), &[x]),
        (_, DType::F8E8M0) => power_of_two(n, x.cast(DType::F32), saturates),
        _ if to.is_float() && to.bits() == 8 && saturates => saturated_float(x, to),
        (from, _) if from.is_float() && to.is_int() && to.bits() < 8 => {
            // The standard leaves a float that is out of range open, and its evaluator gives 0.
            let [least, most] = [Scalar::lowest(to), Scalar::highest(to)].map(Scalar::to_f64);
            let x = x.widen();
            (x.gt(least - 1.0) & x.lt(most + 1.0)).select(x, 0.0).cast(to)
        }
        _ => x.cast(to),
    }
}

/// The magnitude of a `float32` as a power of two.
fn power_of_two<'f>(n: &Node<'f>, x: Value<'f>, saturates: bool) -> Value<'f> {
    const MANTISSA: i64 = 1 << 23;
    const NAN: i64 = 255;
    // The bits of the least power, which is subnormal, and of the greatest.
    let (least, greatest) = (MANTISSA / 2, (NAN - 1) * MANTISSA);
    // What carries into the exponent, and the bits from which the least power is left.
    let (carry, second) = n.choice(
        "round_mode",
        &[
            ("up", (MANTISSA - 1, least + 1)),
            ("down", (0, MANTISSA)),
            ("nearest", (MANTISSA / 2, least * 3 / 2)),
        ],
    );
    let bits = x.apply(ops::Reinterpret::new(DType::I32)) & i64::from(i32::MAX);
    let code = bits.ge(second).select((bits.minimum(greatest) + carry) >> 23, 0);
    let is_number =
        if saturates { bits.le(NAN * MANTISSA) } else { bits.ge(least) & bits.le(greatest) };
    is_number.select(code, NAN).cast(DType::U8).apply(ops::Reinterpret::new(DType::F8E8M0))
}

fn bit_cast<'f>(n: &Node<'f>) -> One<'f> {
    let to = n.required("to", Node::dtype)?;
    require!(to != DType::Str, "no bits make a string");
    Ok(n.input(0).apply(ops::Reinterpret::new(to)))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("BitCast", 26, "to", bit_cast),
    one("Cast", 1, "to saturate round_mode", cast),
    one("CastLike", 15, "saturate round_mode", |n| Ok(converted(n, n.input(0), n.input(1).dtype()))),
];
