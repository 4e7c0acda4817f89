//! Element types, and the Rust types that stand for them.

use std::fmt;

use half::{bf16, f16};

use crate::float::{FloatFormat, Specials};

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Bool,
    Signed,
    Unsigned,
    /// One that processors compute with.
    Float,
    NarrowFloat(FloatFormat),
    String,
}

const fn narrow(exponent_bits: u32, mantissa_bits: u32, bias: i32, specials: Specials) -> Kind {
    Kind::NarrowFloat(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
}

/// What other formats call an element type.
#[derive(Clone, Copy, Debug)]
pub struct ForeignNames {
    /// ONNX's code.
    pub onnx: i32,
    /// DLPack's code for the kind of number.
    pub dlpack: Option<u8>,
    /// Its name in a `.safetensors` file, if that holds it as memory does.
    pub safetensors: Option<&'static str>,
}

struct Row {
    name: &'static str,
    bits: u32,
    kind: Kind,
    foreign: ForeignNames,
}

macro_rules! element_types {
    ($($(#[doc = $doc:literal])* $variant:ident: $name:literal, $bits:literal, $kind:expr,
        $onnx:literal, $dlpack:expr, $safetensors:expr;)*) => {
        /// The type of a tensor's elements.
        ///
        /// Those of fewer than 8 bits take a byte each in memory, with the code in its low bits. The
        /// floats below 32 bits and the integers below 8 are storage formats: they are read as
        /// `float32` or as bytes, and rounded or wrapped when they are stored.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`.")] $(#[doc = $doc])* $variant,)*
        }

        const VARIANTS: &[DType] = &[$(DType::$variant),*];

        const TABLE: &[Row] = &[$(Row {
            name: $name,
            bits: $bits,
            kind: $kind,
            foreign: ForeignNames { onnx: $onnx, dlpack: $dlpack, safetensors: $safetensors },
        }),*];
    };
}

// The name, the bits and the kind, and then the names in ONNX, DLPack and safetensors. Saved machine
// code knows the first twelve by their positions, and strings come last.
element_types! {
    /// One byte, 0 or 1.
    Bool: "bool", 8, Kind::Bool, 9, Some(6), Some("BOOL");
    I8: "int8", 8, Kind::Signed, 3, Some(0), Some("I8");
    I16: "int16", 16, Kind::Signed, 5, Some(0), Some("I16");
    I32: "int32", 32, Kind::Signed, 6, Some(0), Some("I32");
    I64: "int64", 64, Kind::Signed, 7, Some(0), Some("I64");
    U8: "uint8", 8, Kind::Unsigned, 2, Some(1), Some("U8");
    U16: "uint16", 16, Kind::Unsigned, 4, Some(1), Some("U16");
    U32: "uint32", 32, Kind::Unsigned, 12, Some(1), Some("U32");
    U64: "uint64", 64, Kind::Unsigned, 13, Some(1), Some("U64");
    F16: "float16", 16, narrow(5, 10, 15, Specials::Ieee), 10, Some(2), Some("F16");
    F32: "float32", 32, Kind::Float, 1, Some(2), Some("F32");
    F64: "float64", 64, Kind::Float, 11, Some(2), Some("F64");
    /// The upper half of a `float32`.
    BF16: "bfloat16", 16, narrow(8, 7, 127, Specials::Ieee), 16, Some(4), Some("BF16");
    F8E4M3FN: "float8_e4m3fn", 8, narrow(4, 3, 7, Specials::HighestIsNan), 17, Some(10), Some("F8_E4M3");
    F8E4M3FNUZ: "float8_e4m3fnuz", 8, narrow(4, 3, 8, Specials::NegativeZeroIsNan), 18, Some(11), Some("F8_E4M3FNUZ");
    F8E5M2: "float8_e5m2", 8, narrow(5, 2, 15, Specials::Ieee), 19, Some(12), Some("F8_E5M2");
    F8E5M2FNUZ: "float8_e5m2fnuz", 8, narrow(5, 2, 16, Specials::NegativeZeroIsNan), 20, Some(13), Some("F8_E5M2FNUZ");
    /// A power of two.
    F8E8M0: "float8_e8m0fnu", 8, narrow(8, 0, 127, Specials::PowersOfTwo), 24, Some(14), Some("F8_E8M0");
    F6E2M3: "float6_e2m3fn", 6, narrow(2, 3, 1, Specials::None), 27, Some(15), None;
    F6E3M2: "float6_e3m2fn", 6, narrow(3, 2, 3, Specials::None), 28, Some(16), None;
    F4E2M1: "float4_e2m1fn", 4, narrow(2, 1, 1, Specials::None), 23, Some(17), None;
    I4: "int4", 4, Kind::Signed, 22, Some(0), None;
    U4: "uint4", 4, Kind::Unsigned, 21, Some(1), None;
    I2: "int2", 2, Kind::Signed, 26, Some(0), None;
    U2: "uint2", 2, Kind::Unsigned, 25, Some(1), None;
    /// Only ONNX models have it. Kernels see each string as a number that stands for it in one run.
    Str: "string", 32, Kind::String, 8, None, None;
}

impl DType {
    /// Every type of numbers, and `bool`.
    pub const ALL: &[DType] = VARIANTS.split_at(VARIANTS.len() - 1).0;

    /// The twelve that NumPy has too.
    pub const COMMON: &[DType] = VARIANTS.split_at(12).0;

    #[inline]
    fn row(self) -> &'static Row {
        &TABLE[self as usize]
    }

    /// The name in Relay text, such as `float32`.
    pub fn name(self) -> &'static str {
        self.row().name
    }

    /// The inverse of [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<DType> {
        VARIANTS.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// What other formats call it.
    #[doc(hidden)]
    pub fn foreign_names(self) -> ForeignNames {
        self.row().foreign
    }

    /// The bits of an element that count.
    #[inline]
    pub fn bits(self) -> u32 {
        self.row().bits
    }

    /// Bytes per element in memory.
    #[inline]
    pub fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a floating-point type.
    #[inline]
    pub fn is_float(self) -> bool {
        matches!(self.row().kind, Kind::Float | Kind::NarrowFloat(_))
    }

    /// Whether this is an integer type, signed or not. `bool` is none.
    #[inline]
    pub fn is_int(self) -> bool {
        matches!(self.row().kind, Kind::Signed | Kind::Unsigned)
    }

    /// Whether this is a signed integer type.
    #[inline]
    pub fn is_signed(self) -> bool {
        matches!(self.row().kind, Kind::Signed)
    }

    /// The layout of a float that is narrower than `float32`.
    #[doc(hidden)]
    #[inline]
    pub fn float_format(self) -> Option<FloatFormat> {
        let Kind::NarrowFloat(format) = self.row().kind else { return None };
        Some(format)
    }

    /// The type in which arithmetic on these elements is done.
    #[inline]
    pub fn arithmetic(self) -> DType {
        match self.row().kind {
            Kind::NarrowFloat(_) => DType::F32,
            Kind::Signed if self.bits() < 8 => DType::I8,
            Kind::Unsigned if self.bits() < 8 => DType::U8,
            Kind::String => DType::I32,
            _ => self,
        }
    }

    /// Whether its elements are codes, which are converted to [another type](Self::arithmetic) when read.
    #[doc(hidden)]
    #[inline]
    pub fn is_coded(self) -> bool {
        self != self.arithmetic()
    }

    /// The unsigned integer type of the same size.
    #[doc(hidden)]
    pub fn unsigned(self) -> DType {
        [DType::U8, DType::U16, DType::U32, DType::U64][self.size().ilog2() as usize]
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

mod sealed {
    pub trait Sealed {}
}

/// A Rust type that is the element of a tensor: `bool`, the integers, `half::f16`, `half::bf16`, `f32`, `f64`.
pub trait Element:
    bytemuck::NoUninit
    + bytemuck::CheckedBitPattern
    + Default
    + PartialOrd
    + fmt::Debug
    + Send
    + Sync
    + sealed::Sealed
{
    /// The element type that this Rust type stands for.
    const DTYPE: DType;

    /// The bytes of `elements`, if any values of those are valid.
    #[doc(hidden)]
    fn bytes_of(elements: &mut [Self]) -> Option<&mut [u8]>;
}

impl sealed::Sealed for bool {}
impl Element for bool {
    const DTYPE: DType = DType::Bool;

    fn bytes_of(_: &mut [Self]) -> Option<&mut [u8]> {
        None
    }
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;

            fn bytes_of(elements: &mut [Self]) -> Option<&mut [u8]> {
                Some(bytemuck::cast_slice_mut(elements))
            }
        }
    )*};
}

elements!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, u8 => U8, u16 => U16);
elements!(u32 => U32, u64 => U64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);

/// Evaluates `$body` with `$T` naming the Rust type of `$dtype`, or of its codes if it has none.
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body; Bool bool, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, F16 $crate::f16, BF16 $crate::bf16, F32 f32, F64 f64)
    };
    (@arms $dtype:expr, $T:ident, $body:expr; $($name:ident $rust:ty),*) => {{
        let mut dtype: $crate::DType = $dtype;
        if !matches!(dtype, $($crate::DType::$name)|*) {
            dtype = dtype.unsigned();
        }
        match dtype {
            $($crate::DType::$name => {
                type $T = $rust;
                $body
            })*
            _ => unreachable!("every unsigned type is listed"),
        }
    }};
}
