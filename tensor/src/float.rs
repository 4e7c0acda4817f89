//! The formats of floats that are narrower than `float32`.

/// How the bits of a float are laid out: a sign, then the exponent, then the mantissa.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    /// The bits of the exponent.
    pub exponent_bits: u32,
    /// The bits of the mantissa, without its leading one.
    pub mantissa_bits: u32,
    /// What the exponent's field holds for numbers from 1 up to 2.
    pub bias: i32,
    /// Which codes are not numbers.
    pub specials: Specials,
}

/// The codes of a format that are not numbers. A number that is too large takes the first of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The highest exponent is for the infinities and NaN.
    Ieee,
    /// The highest code of each sign is NaN.
    HighestIsNan,
    /// What would be -0 is NaN.
    NegativeZeroIsNan,
    /// There are none. A number that is too large saturates, and NaN becomes 0.
    None,
    /// There is no sign and no zero, so each code is a power of two but the highest, which is NaN.
    PowersOfTwo,
}

impl FloatFormat {
    /// The bit above the exponent.
    pub fn sign_bit(self) -> u32 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The code of the greatest number.
    pub fn greatest_code(self) -> u32 {
        self.sign_bit()
            - match self.specials {
                Specials::Ieee => (1 << self.mantissa_bits) + 1,
                Specials::HighestIsNan | Specials::PowersOfTwo => 2,
                Specials::NegativeZeroIsNan | Specials::None => 1,
            }
    }

    /// The code, without its sign, of a number that is too large.
    pub fn overflow_code(self) -> u32 {
        self.greatest_code() + u32::from(self.specials != Specials::None)
    }

    /// The distance between neighbours whose exponent's field is `field`.
    fn unit(self, field: i32) -> f64 {
        libm::scalbn(1.0, field.max(1) - self.bias - self.mantissa_bits as i32)
    }

    /// The value of a code.
    pub fn decode(self, code: u32) -> f32 {
        let size = code & (self.sign_bit() - 1);
        let (field, leading) = ((size >> self.mantissa_bits) as i32, 1 << self.mantissa_bits);
        let magnitude = match self.specials {
            Specials::Ieee if size == self.overflow_code() => f64::INFINITY,
            _ if size > self.greatest_code() => f64::NAN,
            Specials::NegativeZeroIsNan if code == self.sign_bit() => f64::NAN,
            Specials::PowersOfTwo => libm::scalbn(1.0, field - self.bias),
            _ if field == 0 => f64::from(size) * self.unit(field),
            _ => f64::from(leading + size % leading) * self.unit(field),
        };
        (if code & self.sign_bit() == 0 { magnitude } else { -magnitude }) as f32
    }

    /// The code of the nearest value. A tie goes to the even code, or among powers of two upwards.
    pub fn encode(self, value: f32) -> u32 {
        let (size, overflow) = (f64::from(value.abs()), self.overflow_code());
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let field = libm::ilogb(size).saturating_add(self.bias);
        let code = match self.specials {
            Specials::PowersOfTwo if value > 0.0 && value.is_finite() => {
                let is_nearer_above = libm::frexp(size).0 >= 0.75;
                return ((field + i32::from(is_nearer_above)).max(0) as u32).min(overflow);
            }
            Specials::PowersOfTwo => return overflow,
            Specials::None if value.is_nan() => return 0,
            Specials::Ieee if value.is_nan() => {
                let payload = (value.to_bits() & 0x7f_ffff) >> (23 - self.mantissa_bits);
                overflow | payload | 1 << (self.mantissa_bits - 1)
            }
            _ if !value.is_finite() => overflow,
            _ => {
                let steps = (size / self.unit(field)).round_ties_even() as u32;
                ((((field.max(1) - 1) as u32) << self.mantissa_bits) + steps).min(overflow)
            }
        };
        if code == 0 && self.specials == Specials::NegativeZeroIsNan { 0 } else { code | sign }
    }
}

#[cfg(test)]
mod tests {
    use crate::{DType, bf16, f16};

    #[test]
    fn the_formats_of_16_bits_agree_with_the_half_crate() {
        let [half, brain] = [DType::F16, DType::BF16].map(|own| own.float_format().unwrap());
        let same = |a: f32, b: f32| a.to_bits() == b.to_bits() || a.is_nan() && b.is_nan();
        for code in 0..=u16::MAX {
            assert!(same(half.decode(code.into()), f16::from_bits(code).to_f32_const()));
            assert!(same(brain.decode(code.into()), bf16::from_bits(code).to_f32_const()));
            for low in [0, 1, 0x0fff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001] {
                let value = f32::from_bits(u32::from(code) << 16 | low);
                assert_eq!(
                    half.encode(value),
                    f16::from_f32_const(value).to_bits().into(),
                    "{value}"
                );
                assert_eq!(
                    brain.encode(value),
                    bf16::from_f32_const(value).to_bits().into(),
                    "{value}"
                );
            }
        }
    }

    #[test]
    fn the_small_formats_have_their_published_ranges() {
        let ranges = [
            (DType::F8E4M3FN, -9, 448.0),
            (DType::F8E4M3FNUZ, -10, 240.0),
            (DType::F8E5M2, -16, 57344.0),
            (DType::F8E5M2FNUZ, -17, 57344.0),
            (DType::F8E8M0, -126, 2f32.powi(127)),
            (DType::F6E2M3, -3, 7.5),
            (DType::F6E3M2, -4, 28.0),
            (DType::F4E2M1, -1, 6.0),
        ];
        for (dtype, second_power, greatest) in ranges {
            let format = dtype.float_format().unwrap();
            assert_eq!(format.decode(1), 2f32.powi(second_power), "{dtype}");
            assert_eq!(format.decode(format.greatest_code()), greatest, "{dtype}");
            for code in (0..1 << dtype.bits()).filter(|&code| !format.decode(code).is_nan()) {
                assert_eq!(format.encode(format.decode(code)), code, "{dtype}");
            }
        }
    }
}
