//! One element with its type.

use std::fmt;

use half::f16;

use crate::{DType, Element, Specials, with_element};

/// One element of any type. Two scalars are equal when their bits are, so NaN equals itself and
/// 0 differs from -0.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Scalar {
    dtype: DType,
    bits: u64,
}

impl Scalar {
    /// The scalar whose representation is the low bits of `bits`.
    pub fn from_bits(dtype: DType, bits: u64) -> Scalar {
        let bits = bits & (u64::MAX >> (64 - dtype.bits()));
        Scalar { dtype, bits: if dtype == DType::Bool { u64::from(bits != 0) } else { bits } }
    }

    /// `value` [`cast`](Self::cast) to `dtype`.
    pub fn from_f64(dtype: DType, value: f64) -> Scalar {
        Scalar::from(value).cast(dtype)
    }

    /// `value` [`cast`](Self::cast) to `dtype`.
    pub fn from_i64(dtype: DType, value: i64) -> Scalar {
        Scalar::from(value).cast(dtype)
    }

    /// The least value of a type: minus infinity for the floats that have it.
    pub fn lowest(dtype: DType) -> Scalar {
        match dtype.float_format().map(|format| format.specials) {
            _ if dtype == DType::Bool => Scalar::from(false),
            None | Some(Specials::Ieee) => Scalar::from_f64(dtype, f64::NEG_INFINITY),
            Some(Specials::PowersOfTwo) => Scalar::from_bits(dtype, 0),
            Some(_) => Scalar::from_f64(dtype, -Scalar::highest(dtype).to_f64()),
        }
    }

    /// The greatest value of a type: infinity for the floats that have it.
    pub fn highest(dtype: DType) -> Scalar {
        match dtype.float_format().map(|format| format.specials) {
            None | Some(Specials::Ieee) => Scalar::from_f64(dtype, f64::INFINITY),
            Some(_) => Scalar::highest_finite(dtype),
        }
    }

    /// The greatest number of a type.
    pub fn highest_finite(dtype: DType) -> Scalar {
        match dtype.float_format() {
            Some(format) => Scalar::from_bits(dtype, format.greatest_code().into()),
            None if dtype == DType::F32 => Scalar::from(f32::MAX),
            None => Scalar::from_f64(dtype, f64::MAX),
        }
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The representation, extended with zeros.
    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value cast to `T`.
    pub fn get<T: Element>(self) -> T {
        let bytes = self.cast(T::DTYPE).bits.to_le_bytes();
        bytemuck::checked::pod_read_unaligned(&bytes[..size_of::<T>()])
    }

    /// The value cast to `float64`.
    pub fn to_f64(self) -> f64 {
        match self.dtype {
            DType::F16 => f16::from_bits(self.bits as u16).to_f64_const(),
            DType::F32 => f64::from(f32::from_bits(self.bits as u32)),
            DType::F64 => f64::from_bits(self.bits),
            dtype => match dtype.float_format() {
                Some(format) => f64::from(format.decode(self.bits as u32)),
                None => self.integer() as f64,
            },
        }
    }

    /// The value cast to `int64`.
    pub fn to_i64(self) -> i64 {
        self.cast(DType::I64).bits as i64
    }

    /// Converts as Rust's `as` does: integers wrap, floats round to nearest, and a float becomes an
    /// integer by truncating and saturating, with 0 for NaN. Anything but zero is `true`. A narrower
    /// float is rounded from the nearest `float32`.
    pub fn cast(self, dtype: DType) -> Scalar {
        macro_rules! convert {
            ($value:expr, $zero:expr) => {
                match dtype {
                    DType::Bool => Scalar::from($value != $zero),
                    DType::I8 => Scalar::from($value as i8),
                    DType::I16 => Scalar::from($value as i16),
                    DType::I32 => Scalar::from($value as i32),
                    DType::I64 => Scalar::from($value as i64),
                    DType::U8 => Scalar::from($value as u8),
                    DType::U16 => Scalar::from($value as u16),
                    DType::U32 => Scalar::from($value as u32),
                    DType::U64 => Scalar::from($value as u64),
                    DType::F16 => Scalar::from(f16::from_f32_const($value as f32)),
                    DType::F32 => Scalar::from($value as f32),
                    DType::F64 => Scalar::from($value as f64),
                    _ => self.coded(dtype),
                }
            };
        }
        if dtype == self.dtype {
            self
        } else if self.dtype.is_float() {
            convert!(std::convert::identity(self.to_f64()), 0.0)
        } else {
            convert!(self.integer(), 0)
        }
    }

    /// The code of a storage format that stands for the value.
    fn coded(self, dtype: DType) -> Scalar {
        let bits = match dtype.float_format() {
            Some(format) => format.encode(self.get()).into(),
            None if self.dtype.is_float() => {
                let count = 1i64 << dtype.bits();
                let least = if dtype.is_signed() { -count / 2 } else { 0 };
                self.to_i64().clamp(least, least + count - 1) as u64
            }
            None => self.integer() as u64,
        };
        Scalar::from_bits(dtype, bits)
    }

    fn integer(self) -> i128 {
        let spare = 64 - self.dtype.bits();
        if self.dtype.is_signed() {
            i128::from((self.bits as i64) << spare >> spare)
        } else {
            i128::from(self.bits)
        }
    }
}

impl<T: Element> From<T> for Scalar {
    fn from(value: T) -> Scalar {
        let mut bytes = [0; 8];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Scalar { dtype: T::DTYPE, bits: u64::from_le_bytes(bytes) }
    }
}

/// The shortest text that reads back to the same value, without its type.
impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shown = self.cast(self.dtype.arithmetic());
        with_element!(shown.dtype, T => write!(f, "{:?}", shown.get::<T>()))
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {}", self.dtype)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn casts_wrap_between_integers_and_saturate_from_floats() {
        assert_eq!(Scalar::from(-1i8).cast(DType::U16), Scalar::from(65535u16));
        assert_eq!(Scalar::from(300i32).cast(DType::U8), Scalar::from(44u8));
        assert_eq!(Scalar::from(300.7f32).cast(DType::U8), Scalar::from(255u8));
        assert_eq!(Scalar::from(-2.9f64).cast(DType::I64), Scalar::from(-2i64));
        assert_eq!(Scalar::from(f32::NAN).cast(DType::I32), Scalar::from(0i32));
        assert_eq!(Scalar::from(256i32).cast(DType::Bool), Scalar::from(true));
        assert_eq!(Scalar::from(9i32).cast(DType::I4).to_i64(), -7);
        assert_eq!(Scalar::from(9.5f32).cast(DType::I4).to_i64(), 7);
        assert_eq!(Scalar::lowest(DType::I2).to_i64(), -2);
        assert_eq!(Scalar::lowest(DType::F8E4M3FN).to_f64(), -448.0);
        assert_eq!(Scalar::lowest(DType::I16), Scalar::from(i16::MIN));
        assert_eq!(Scalar::highest(DType::U64), Scalar::from(u64::MAX));
    }
}
