//! How each element type is held in a shader, and converted.
//!
//! An integer of 8 or 16 bits is held in 32, extended as its sign says.

use tenon_te::{DType, Scalar};

/// The WGSL type of a value.
pub(super) fn name(dtype: DType) -> &'static str {
    match (dtype, dtype.size() == 8, dtype.is_signed()) {
        (DType::Bool, ..) => "bool",
        _ if dtype.is_float() => "f32",
        (_, true, true) => "i64",
        (_, true, false) => "u64",
        (_, false, true) => "i32",
        (_, false, false) => "u32",
    }
}

/// The WGSL type of its bits.
pub(super) fn unsigned(dtype: DType) -> &'static str {
    if dtype.size() == 8 { "u64" } else { "u32" }
}

/// The low 32 bits of a number, which are all that wrapping arithmetic needs.
pub(super) fn index_literal(value: i64) -> String {
    literal(Scalar::from(value as i32))
}

pub(super) fn literal(value: Scalar) -> String {
    let (dtype, number) = (value.dtype(), value.to_i64());
    let suffix = if dtype.size() == 8 { "l" } else { "" };
    match dtype {
        DType::Bool => (number != 0).to_string(),
        DType::F32 => format!("number({:#x}u /* {value} */)", value.bits()),
        _ if !dtype.is_signed() => format!("{}{suffix}u", value.bits()),
        // The least number has no positive twin to negate.
        _ if dtype.size() >= 4 && value == Scalar::lowest(dtype) => {
            format!("(~{}{suffix}i)", !number)
        }
        _ if number < 0 => format!("({number}{suffix}i)"),
        _ => format!("{number}{suffix}i"),
    }
}

pub(super) fn integer(dtype: DType, value: i64) -> String {
    literal(Scalar::from_i64(dtype, value))
}

/// The bits of a value, extended as its register has them.
pub(super) fn bits(dtype: DType, value: &str) -> String {
    match dtype {
        DType::F16 => format!("to_half({value})"),
        DType::F32 => format!("bitcast<u32>({value})"),
        _ if name(dtype) == unsigned(dtype) => value.to_owned(),
        _ => format!("{}({value})", unsigned(dtype)),
    }
}

/// The value whose bits are the low ones of `bits`.
pub(super) fn from_bits(dtype: DType, bits: &str) -> String {
    match dtype {
        DType::Bool => format!("(({bits} & 0xffu) != 0u)"),
        DType::F16 => format!("from_half({bits})"),
        DType::F32 => format!("bitcast<f32>({bits})"),
        _ if dtype.is_signed() => wrapped(dtype, &format!("{}({bits})", name(dtype))),
        _ => wrapped(dtype, bits),
    }
}

/// The result of integer arithmetic, brought back into the range of its type.
pub(super) fn wrapped(dtype: DType, value: &str) -> String {
    match dtype.size() {
        size @ (1 | 2) => format!("extractBits({value}, 0u, {}u)", 8 * size),
        _ => format!("({value})"),
    }
}

/// As [`Scalar::cast`].
pub(super) fn cast(from: DType, to: DType, value: &str) -> String {
    match (from, to) {
        (DType::F32, DType::Bool) => format!("(magnitude({value}) != 0u)"),
        (_, DType::Bool) => format!("({value} != {})", integer(from, 0)),
        (DType::Bool, _) => format!("select({}, {}, {value})", integer(to, 0), integer(to, 1)),
        (_, DType::F32) => format!("kept(f32({value}))"),
        (DType::F32, _) if to.size() >= 4 => format!("to_{}({value})", name(to)),
        (DType::F32, _) => {
            let [least, most] = [Scalar::lowest(to), Scalar::highest(to)].map(literal);
            format!("clamp(to_{}({value}), {least}, {most})", name(to))
        }
        _ if to.size() == 8 && from.is_signed() => format!("{}(i64({value}))", name(to)),
        _ if to.size() == 8 => format!("{}(u64({value}))", name(to)),
        _ if from.size() == 8 => from_bits(to, &format!("u32(u64({value}) & 0xfffffffflu)")),
        _ => from_bits(to, &bits(from, value)),
    }
}
