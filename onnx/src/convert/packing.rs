//! Small codes packed into bytes and words.

use crate::converter::prelude::*;

/// The last axis of `words`, each replaced by its `count` digits in base `radix`, least first.
fn digits(words: Value<'_>, radix: i64, count: u32) -> Value<'_> {
    let places =
        words.builder().constant(Array::vector((0..count).map(|digit| radix.pow(digit)).collect()));
    (words.cast(DType::I64).unsqueeze(-1) / places % radix).merge_axes(-2, 2)
}

/// The inverse of [`digits`]. A last word that is short of digits gets zeros.
fn words(digits: Value<'_>, radix: i64, count: u32) -> Value<'_> {
    let places = digits
        .builder()
        .constant(Array::vector((0..count).map(|digit| radix.pow(digit)).collect()));
    let (length, count) = (digits.dim(-1), i64::from(count));
    let grouped = digits
        .cast(DType::I64)
        .pad(-1, 0, length.ceil_div(count) * count - &length, 0.0)
        .split_axis(-1, &[length.ceil_div(count), count.into()]);
    (grouped * places).reduce(ops::ReduceKind::Sum, &[digits.rank()], false)
}

/// How codes form groups, each of which is stored as one number.
struct Grouping {
    radix: i64,
    codes: u32,
    bits: u32,
}

impl Grouping {
    fn of(n: &Node) -> Result<Self, Fault> {
        let (radix, codes) = match n.int("bits") {
            Some(bits) => (if (1..=8).contains(&bits) { 1 << bits } else { 0 }, 1),
            None => {
                (n.required("radix", Node::count)?, n.required("group_size", Node::count)? as u32)
            }
        };
        let values = Some(radix)
            .filter(|radix| (2..=256).contains(radix))
            .and_then(|radix| radix.checked_pow(codes));
        let values =
            values.ok_or(TypeError::invalid("its bits, radix or group size is out of range"))?;
        Ok(Self { radix, codes, bits: (values - 1).ilog2() + 1 })
    }
}

fn word_bits(dtype: DType) -> Result<u32, TypeError> {
    require!(matches!(dtype, DType::U8 | DType::U32), "words are uint8 or uint32, not {dtype}");
    Ok(8 * dtype.size() as u32)
}

fn pack<'f>(n: &Node<'f>) -> One<'f> {
    let (grouping, axis, dtype) = (
        Grouping::of(n)?,
        n.int("axis").unwrap_or(-1),
        n.dtype("output_type").unwrap_or(DType::U8),
    );
    let groups = words(n.input(0).move_axis(axis, -1), grouping.radix, grouping.codes);
    Ok(words(digits(groups, 2, grouping.bits), 2, word_bits(dtype)?)
        .cast(dtype)
        .move_axis(-1, axis))
}

fn unpack<'f>(n: &Node<'f>) -> One<'f> {
    let (x, grouping, axis) = (n.input(0), Grouping::of(n)?, n.int("axis").unwrap_or(-1));
    let groups = words(digits(x.move_axis(axis, -1), 2, word_bits(x.dtype())?), 2, grouping.bits);
    Ok(digits(groups, grouping.radix, grouping.codes)
        .slice(-1, 0, n.input(1).to_dim())
        .cast(DType::U8)
        .move_axis(-1, axis))
}

/// The bytes along the last axis, each replaced by its fields of `bits` bits, least first.
pub(super) fn bit_fields(bytes: Value<'_>, bits: u8) -> Value<'_> {
    let shifts = bytes.builder().constant(Array::vector((0..8u8).step_by(bits.into()).collect()));
    ((bytes.unsqueeze(-1) >> shifts) & ((1i64 << bits) - 1)).merge_axes(-2, 2)
}

/// Blocks of 32 elements in one of GGUF's layouts, one block to a row of bytes.
#[derive(Clone, Copy)]
struct Blocks<'f>(Value<'f>);

impl<'f> Blocks<'f> {
    fn half(self, offset: i64) -> Value<'f> {
        words(self.0.slice(1, offset, offset + 2), 256, 2)
            .cast(DType::U16)
            .apply(ops::Reinterpret::new(DType::F16))
            .widen()
    }

    /// The low halves of the last 16 bytes, and then their high halves.
    fn nibbles(self) -> Value<'f> {
        let bytes = self.0.slice(1, self.0.dim(1) - 16, self.0.dim(1));
        self.0.builder().concatenate(&[bytes & 15, bytes >> 4], 1)
    }

    /// The nibbles, each with a fifth bit from the four bytes at `offset`.
    fn five_bits(self, offset: i64) -> Value<'f> {
        (self.nibbles() | (bit_fields(self.0.slice(1, offset, offset + 4), 1) << 4))
            .cast(DType::F32)
    }

    fn signed_bytes(self) -> Value<'f> {
        self.0.slice(1, self.0.dim(1) - 32, self.0.dim(1)).cast(DType::I8).cast(DType::F32)
    }

    fn looked_up(self, table: [i8; 16]) -> Value<'f> {
        self.0
            .builder()
            .constant(Array::vector(table.map(f32::from).into()))
            .take(self.nibbles(), 0)
    }
}

const NON_LINEAR_LEVELS: [i8; 16] =
    [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
const DOUBLED_FLOAT4: [i8; 16] = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12];

type Decoder = for<'f> fn(Blocks<'f>) -> Value<'f>;

/// Each format with the bytes in one of its blocks.
#[rustfmt::skip]
const FORMATS: [(&str, (i64, Decoder)); 8] = [
    ("gguf:q4_0", (18, |block| (block.nibbles().cast(DType::F32) - 8.0) * block.half(0))),
    ("gguf:q4_1", (20, |block| block.nibbles().cast(DType::F32) * block.half(0) + block.half(2))),
    ("gguf:q5_0", (22, |block| (block.five_bits(2) - 16.0) * block.half(0))),
    ("gguf:q5_1", (24, |block| block.five_bits(4) * block.half(0) + block.half(2))),
    ("gguf:q8_0", (34, |block| block.signed_bytes() * block.half(0))),
    ("gguf:q8_1", (36, |block| block.signed_bytes() * block.half(0))),
    ("gguf:iq4_nl", (18, |block| block.looked_up(NON_LINEAR_LEVELS) * block.half(0))),
    ("gguf:mxfp4", (17, |block| {
        let exponent = block.0.slice(1, 0, 1).cast(DType::F64) - 128.0;
        block.looked_up(DOUBLED_FLOAT4) * exponent.like(2.0).pow(exponent).cast(DType::F32)
    })),
];

fn dequantize_packed<'f>(n: &Node<'f>) -> One<'f> {
    n.required("format", Node::text)?;
    let shape: Vec<Dim> = n.required("shape", Node::ints)?.into_iter().map(Dim::from).collect();
    let (dtype, count) =
        (n.dtype("output_dtype").unwrap_or(DType::F32), shape.iter().product::<Dim>());
    if count == Dim::ZERO {
        return Ok(n.input(0).reshape(&shape).cast(dtype));
    }
    let (block_bytes, decode) = n.choice("format", &FORMATS);
    Ok(decode(Blocks(n.input(0).reshape(&[count.floor_div(32), block_bytes.into()])))
        .reshape(&shape)
        .cast(dtype))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("DequantizePacked", 29, "format output_dtype shape", dequantize_packed),
    one("Pack", 29, "axis bits group_size output_type radix", pack),
    one("Unpack", 29, "axis bits group_size radix", unpack),
];
