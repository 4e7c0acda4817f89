//! How far a compiled result may be from the interpreter's.
//!
//! Most calls must give the same bits. Sums and approximated functions get a few roundings of slack,
//! and each later call is run again on operands that are moved by their slack, to see what it makes
//! of that. One that would turn a rounding into a jump, as `floor` may, is left out of the program.

use tenon::testing::{Tolerance, compare};
use tenon::{Array, DType, Scalar};

use super::program::Value;

/// What a call's own arithmetic may do.
#[derive(Clone, Copy, PartialEq)]
pub enum Rounding {
    /// It gives the same bits, and each element comes from a few of the operands'.
    Exact,
    /// Each element is within a few roundings.
    Approximate,
    /// It sums many elements in some order.
    Regrouped,
    /// The same, but it was drawn with small whole numbers, whose sum is the same in any order. A loop
    /// may give it others.
    Whole,
}

/// A rounding of an operand would change the result too much for a comparison to mean anything.
pub struct IllConditioned;

/// The error of one rounding.
fn unit(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        DType::F32 => 1.2e-7,
        DType::F64 => 2.3e-16,
        _ => 0.5,
    }
}

/// The error of `count` roundings. Arithmetic on a narrow float is done in `float32`, and rounded once.
fn roundings(count: f64, dtype: DType) -> f64 {
    if dtype.size() < 4 { 2.0 * unit(dtype) } else { count * unit(dtype) }
}

fn floats(array: &Array) -> Vec<f64> {
    array.scalars().map(Scalar::to_f64).collect()
}

fn largest(values: &[f64]) -> f64 {
    values.iter().filter(|value| value.is_finite()).fold(0.0, |most, value| value.abs().max(most))
}

/// Whether it has an element so large that the order of a sum decides whether it overflows.
pub fn has_special_values(array: &Array) -> bool {
    array.dtype().is_float() && array.scalars().any(|x| !(0.0..1e9).contains(&x.to_f64().abs()))
}

pub fn has_infinity(array: &Array) -> bool {
    floats(array).iter().any(|value| value.is_infinite())
}

/// Whether a product of its finite elements could overflow.
pub fn has_huge_values(array: &Array) -> bool {
    largest(&floats(array)) > 1e15
}

/// Whether a call may have overflowed, which another grouping of its arithmetic need not.
pub fn may_overflow(operands: &[Array], result: &Array) -> bool {
    let is_huge = |operand: &Array| match result.dtype() {
        DType::F16 => largest(&floats(operand)) > 1e2,
        _ => has_huge_values(operand),
    };
    floats(result).iter().any(|value| !value.is_finite()) && operands.iter().any(is_huge)
}

fn is_small_and_whole(x: &Value) -> bool {
    x.slack.is_none() && floats(&x.array).iter().all(|x| x.fract() == 0.0 && x.abs() < 256.0)
}

fn is_same(a: f64, b: f64) -> bool {
    a == b || (a.is_nan() && b.is_nan())
}

/// A factor of either sign, which differs from one position to the next.
fn scatter(position: usize) -> f64 {
    let fraction = ((position + 1) as f64 * (position + 7) as f64 * 0.618_033_988_749_895).fract();
    if fraction < 0.5 { fraction - 1.0 } else { fraction }
}

/// The slack of each element of `result`, which `run` computes from `operands`.
pub fn slack(
    rounding: Rounding,
    operands: &[Value],
    result: &Array,
    run: &dyn Fn(&[Array]) -> Option<Array>,
) -> Result<Option<Vec<f64>>, IllConditioned> {
    let (dtype, exact) = (result.dtype(), floats(result));
    let rounding = match rounding {
        _ if !dtype.is_float() => Rounding::Exact,
        Rounding::Whole if operands.iter().all(is_small_and_whole) => Rounding::Exact,
        Rounding::Whole => Rounding::Regrouped,
        own => own,
    };
    if rounding == Rounding::Exact && operands.iter().all(|operand| operand.slack.is_none()) {
        return Ok(None);
    }
    // In a float of one byte, every rounding is a jump.
    if dtype.is_float() && dtype.size() == 1 {
        return Err(IllConditioned);
    }
    // Whether a sum of huge terms ends as an infinity or as NaN depends on its order.
    let arrays: Vec<Array> = operands.iter().map(|operand| operand.array.clone()).collect();
    if rounding == Rounding::Regrouped && may_overflow(&arrays, result) {
        return Err(IllConditioned);
    }
    let mut slack = vec![0.0; exact.len()];
    for position in 0..operands.len() {
        let moved = sensitivity(rounding, operands, position, result, run)?;
        slack.iter_mut().zip(moved).for_each(|(total, part)| *total += part);
    }
    if !dtype.is_float() {
        return Ok(None);
    }
    let least = Scalar::from_bits(dtype, 2).to_f64();
    let shared = match rounding {
        Rounding::Whole => unreachable!("settled above"),
        Rounding::Regrouped => {
            let terms =
                operands.iter().map(|x| largest(&floats(&x.array)).min(1e3)).fold(1.0, f64::max);
            largest(&slack) + roundings(128.0, dtype) * largest(&exact).max(terms)
        }
        Rounding::Approximate => roundings(16.0, dtype),
        Rounding::Exact => least,
    };
    let own = roundings(if rounding == Rounding::Exact { 2.0 } else { 32.0 }, dtype);
    let highest = if dtype == DType::F16 { 3e4 } else { 1e30 };
    for (slack, value) in slack.iter_mut().zip(&exact).filter(|(_, value)| value.is_finite()) {
        *slack += shared + own * value.abs();
        // A value near the top of the range may overflow, unless it is a mask's.
        if value.abs() > highest
            && (rounding != Rounding::Exact || *slack > 2.0 * own * value.abs())
        {
            return Err(IllConditioned);
        }
    }
    if largest(&slack) > 0.05 * largest(&exact).max(0.1) {
        Err(IllConditioned)
    } else {
        Ok(Some(slack))
    }
}

/// How far each element of `result` moves when one operand is off by its slack.
fn sensitivity(
    rounding: Rounding,
    operands: &[Value],
    position: usize,
    result: &Array,
    run: &dyn Fn(&[Array]) -> Option<Array>,
) -> Result<Vec<f64>, IllConditioned> {
    let (x, exact) = (&operands[position], floats(result));
    let mut furthest = vec![0f64; exact.len()];
    if !x.dtype().is_float() || (rounding != Rounding::Regrouped && x.slack.is_none()) {
        return Ok(furthest);
    }
    // Summing in another order is like summing slightly other terms.
    let own = if rounding == Rounding::Regrouped { roundings(4.0, x.dtype()) } else { 0.0 };
    let values = floats(&x.array);
    let directions: [fn(usize) -> f64; 4] = [scatter, |i| -scatter(i), |_| 1.0, |_| -1.0];
    for direction in directions {
        let moved = |i: usize| {
            let distance = x.slack.as_ref().map_or(0.0, |slack| slack[i]) + own * values[i].abs();
            let value = values[i] + direction(i) * distance;
            let is_in_range = Scalar::from_f64(x.dtype(), value).to_f64().is_finite();
            Scalar::from(if is_in_range { value } else { values[i] })
        };
        let mut arrays: Vec<Array> = operands.iter().map(|operand| operand.array.clone()).collect();
        arrays[position] = Array::from_fn(x.dtype(), &x.shape(), moved).unwrap();
        let other =
            run(&arrays).filter(|other| other.shape() == result.shape()).ok_or(IllConditioned)?;
        if !result.dtype().is_float() && other != *result {
            return Err(IllConditioned);
        }
        for ((furthest, &a), b) in furthest.iter_mut().zip(&exact).zip(floats(&other)) {
            if a.is_finite() && b.is_finite() {
                *furthest = furthest.max((a - b).abs());
            } else if !is_same(a, b) {
                return Err(IllConditioned);
            }
        }
    }
    Ok(furthest)
}

pub fn admits(expected: &Array, slack: Option<&[f64]>, found: &Array) -> Result<(), String> {
    let is_alike = (found.dtype(), found.shape()) == (expected.dtype(), expected.shape());
    let Some(slack) = slack.filter(|_| is_alike) else {
        let [found, expected] = [found, expected].map(std::slice::from_ref);
        return compare(found, expected, Tolerance::Exact).map_err(|fault| fault.to_string());
    };
    let (found, expected) = (floats(found), floats(expected));
    let differs = |&i: &usize| {
        !(is_same(found[i], expected[i]) || (found[i] - expected[i]).abs() <= slack[i])
    };
    match (0..found.len()).find(differs) {
        Some(i) => {
            Err(format!("element {i} is {:e}, not {:e} ± {:.1e}", found[i], expected[i], slack[i]))
        }
        None => Ok(()),
    }
}
