//! Finding elements among constants.

use std::collections::BTreeMap;

use tenon_te::Scalar;

use crate::converter::prelude::*;

/// A table with an entry for every number in the keys' range is used if it has no more gaps than this.
const MOST_GAPS: i128 = 1 << 12;

/// A `float32` or `float64` as an integer of its size that is ordered as it is. The two zeros are
/// one, and every NaN is the least integer, which no number comes near.
pub(crate) fn ordered(x: Value<'_>) -> Value<'_> {
    let dtype = if x.dtype() == DType::F64 { DType::I64 } else { DType::I32 };
    let bits = x.apply(ops::Reinterpret::new(dtype));
    let size = bits & Scalar::highest(dtype).to_i64();
    let infinity = ordinal(Scalar::highest(x.dtype()));
    size.le(infinity).select(bits.lt(0).select(-size, size), Scalar::lowest(dtype).to_i64())
}

/// What [`ordered`] makes of a float. An integer or the number of a string stays as it is.
pub(crate) fn ordinal(element: Scalar) -> i64 {
    if !element.dtype().is_float() {
        return element.to_i64();
    }
    let least = i64::MIN >> (64 - element.dtype().bits());
    let size = element.bits() as i64 & !least;
    match element.to_f64() {
        value if value.is_nan() => least,
        value if value < 0.0 => -size,
        _ => size,
    }
}

/// For each element of `x`, the position of the last of `keys` that equals it, or else their number,
/// as `int64`. NaN equals NaN.
pub(crate) fn position_among<'f>(keys: &Array, x: Value<'f>) -> One<'f> {
    let (found, wanted) = (x.dtype(), keys.dtype());
    require!(
        found == wanted
            || found.is_int() && wanted.is_int()
            || found.is_float() && wanted.is_float(),
        "its keys are {wanted}, but it is given {found}"
    );
    let x = x.widen();
    let compared = if found.is_float() { x.dtype() } else { DType::I64 };
    let pairs = keys.scalars().map(|key| ordinal(key.cast(compared))).zip(0..).collect();
    let sought = if found.is_float() { ordered(x) } else { x };
    Ok(looked_up(&pairs, sought.cast(DType::I64), keys.len() as i64))
}

/// What `pairs` give for each `int64` of `x`, or else `absent`.
pub(crate) fn looked_up<'f>(pairs: &BTreeMap<i64, i64>, x: Value<'f>, absent: i64) -> Value<'f> {
    let constant = |list: Vec<i64>| x.builder().constant(Array::vector(list));
    let [least, most] =
        [pairs.keys().next(), pairs.keys().next_back()].map(|key| key.copied().unwrap_or(0));
    let is_dense = i128::from(most) - i128::from(least) <= 4 * pairs.len() as i128 + MOST_GAPS;
    if let (Some(below), Some(above), true) = (least.checked_sub(1), most.checked_add(1), is_dense)
    {
        let table = (below..=above).map(|key| pairs.get(&key).copied().unwrap_or(absent));
        return constant(table.collect()).rows_at(x.maximum(below).minimum(above) - below);
    }
    let (keys, values) =
        (constant(pairs.keys().copied().collect()), constant(pairs.values().copied().collect()));
    let search = ops::SearchSorted { dtype: DType::I64, ..ops::SearchSorted::new() };
    let position = keys.apply_with(search, &[x]).minimum(pairs.len() as i64 - 1);
    keys.rows_at(position).eq(x).select(values.rows_at(position), absent)
}
