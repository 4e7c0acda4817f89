//! Whether two tensors agree.

use tenon_relay::TensorType;
use tenon_te::{Array, DType, Scalar};

use super::Failure;

/// How far floats may differ. Other elements must be equal, and so must NaN and the infinities.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Tolerance {
    /// Not at all, and 0 is not -0.
    Exact,
    /// By a few dozen roundings of the element type, relative to the largest expected element.
    Rounding,
    /// By this fraction of the largest expected element.
    OfLargest(f64),
}

/// Compares lists of tensors, and says where they first differ.
///
/// ```
/// use tenon::Array;
/// use tenon::testing::{Tolerance, compare};
///
/// let (found, expected) = ([Array::scalar(0.1 + 0.2)], [Array::scalar(0.3)]);
/// compare(&found, &expected, Tolerance::Rounding)?;
/// assert!(compare(&found, &expected, Tolerance::Exact).is_err());
/// # Ok::<(), tenon::testing::Failure>(())
/// ```
pub fn compare(found: &[Array], expected: &[Array], tolerance: Tolerance) -> Result<(), Failure> {
    if found.len() != expected.len() {
        return Err(Failure::Mismatch(format!(
            "there are {} tensors, not {}",
            found.len(),
            expected.len()
        )));
    }
    for (position, (found, expected)) in found.iter().zip(expected).enumerate() {
        if let Some(difference) = difference(found, expected, tolerance) {
            return Err(Failure::Mismatch(format!("tensor {position}: {difference}")));
        }
    }
    Ok(())
}

pub(crate) fn difference(found: &Array, expected: &Array, tolerance: Tolerance) -> Option<String> {
    let (found_type, expected_type) = (TensorType::of(found), TensorType::of(expected));
    if found_type != expected_type {
        return Some(format!("it has type {found_type}, not {expected_type}"));
    }
    let fraction = match (tolerance, expected.dtype()) {
        (Tolerance::OfLargest(fraction), _) => fraction,
        (_, DType::F16) => 4e-3,
        (_, DType::BF16) => 3.2e-2,
        (_, DType::F32) => 1e-5,
        _ => 1e-12,
    };
    let finite = expected.scalars().map(Scalar::to_f64).filter(|value| value.is_finite());
    let allowed = fraction * finite.fold(0.0, |largest, value| value.abs().max(largest));
    let is_exact = tolerance == Tolerance::Exact || !expected.dtype().is_float();
    let differs = |(found, expected): (Scalar, Scalar)| {
        let (a, b) = (found.to_f64(), expected.to_f64());
        !(found == expected
            || (a.is_nan() && b.is_nan())
            || (!is_exact && (a - b).abs() <= allowed))
    };
    let position = found.scalars().zip(expected.scalars()).position(differs)?;
    Some(format!("element {position} is {}, not {}", found.get(position), expected.get(position)))
}
