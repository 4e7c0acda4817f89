//! The seeded tensors that rules are tried on.

use tenon_te::{Array, DType, Scalar};

use crate::TensorType;

/// 32 bits that look random, for each number.
pub(super) fn mixed(number: u64) -> u64 {
    let spread = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (spread ^ spread >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}

/// Seeded values. About one in `rarity` is at an edge of its type.
pub(super) fn values(ty: &TensorType, seed: u64, rarity: Option<u64>) -> Result<Array, String> {
    const SPECIAL: [f64; 6] = [0.0, -0.0, f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 1.0];
    let shape = ty.static_shape().ok_or("its shapes must be fixed")?;
    let element = |position: usize| {
        let bits = mixed(seed << 32 | position as u64);
        match ty.dtype {
            _ if rarity.is_some_and(|rarity| bits.is_multiple_of(rarity)) => {
                Scalar::from(SPECIAL[(bits >> 3) as usize % SPECIAL.len()])
            }
            DType::Bool => Scalar::from(bits & 8 == 0),
            dtype if dtype.is_float() => Scalar::from(bits as f64 / f64::from(1 << 30) - 2.0),
            _ => Scalar::from((bits % 200) as i64 - 100),
        }
    };
    Array::from_fn(ty.dtype, &shape, element).map_err(|fault| fault.to_string())
}

/// The order of a sum is free, so for an exact rule its terms are made short enough to add up exactly.
pub(super) fn shortened(array: Array) -> Result<Array, String> {
    let element = |at| ((array.get(at).to_f64() * 16.0).round() / 16.0).into();
    if !array.dtype().is_float() {
        return Ok(array);
    }
    Array::from_fn(array.dtype(), array.shape(), element).map_err(|fault| fault.to_string())
}
