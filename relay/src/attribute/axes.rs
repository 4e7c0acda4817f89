//! Axis lists. This is the only code that resolves a negative axis.

use std::ops::RangeFull;

use crate::{AttributeType, AttributeValue, TypeError};

/// The position of `axis` among `rank` axes, where a negative one counts from the end.
pub fn resolve_axis(axis: i64, rank: usize) -> Result<usize, TypeError> {
    let position = if axis < 0 { axis + rank as i64 } else { axis };
    match usize::try_from(position) {
        Ok(position) if position < rank => Ok(position),
        _ => Err(TypeError::AxisOutOfRange { axis, rank }),
    }
}

/// Some axes of a tensor. It is made from `-1`, `[0, 2]`, `(0, 2)` or `..` alike.
///
/// ```
/// # use tenon_relay::Axes;
/// assert_eq!(Axes::from((0, -1)).resolve(3)?, [0, 2]);
/// assert_eq!(Axes::from(..).resolve(2)?, [0, 1]);
/// # Ok::<(), tenon_relay::TypeError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Axes {
    /// `None` in text: every axis, or whichever ones the operator says it takes by default.
    All,
    /// These axes, in this order. Negative ones count from the end.
    List(Vec<i64>),
}

impl Axes {
    /// The listed axes as positions, in the order given, or all `rank` of them.
    pub fn resolve(&self, rank: usize) -> Result<Vec<usize>, TypeError> {
        self.resolve_or(rank, || (0..rank).collect())
    }

    /// The listed axes as positions, in the order given, or `default` if there is no list.
    pub fn resolve_or(
        &self,
        rank: usize,
        default: impl FnOnce() -> Vec<usize>,
    ) -> Result<Vec<usize>, TypeError> {
        let Self::List(listed) = self else { return Ok(default()) };
        let mut positions = Vec::new();
        for &axis in listed {
            let axis = resolve_axis(axis, rank)?;
            if positions.contains(&axis) {
                return Err(TypeError::RepeatedAxis { axis });
            }
            positions.push(axis);
        }
        Ok(positions)
    }

    /// The list of these positions.
    pub fn of(positions: &[usize]) -> Self {
        Self::List(positions.iter().map(|&axis| axis as i64).collect())
    }
}

impl AttributeType for Axes {
    fn expected() -> String {
        "an axis, a list of axes, or None".to_owned()
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        Some(Option::from_value(value)?.map_or(Self::All, Self::List))
    }

    fn to_value(&self) -> AttributeValue {
        match self {
            Self::All => AttributeValue::None,
            Self::List(axes) => axes.to_value(),
        }
    }
}

impl From<RangeFull> for Axes {
    fn from(_: RangeFull) -> Self {
        Self::All
    }
}

impl From<i64> for Axes {
    fn from(axis: i64) -> Self {
        Self::List(vec![axis])
    }
}

impl From<Vec<i64>> for Axes {
    fn from(axes: Vec<i64>) -> Self {
        Self::List(axes)
    }
}

impl From<&[i64]> for Axes {
    fn from(axes: &[i64]) -> Self {
        Self::List(axes.to_vec())
    }
}

impl<const N: usize> From<[i64; N]> for Axes {
    fn from(axes: [i64; N]) -> Self {
        Self::List(axes.to_vec())
    }
}

impl From<(i64, i64)> for Axes {
    fn from(axes: (i64, i64)) -> Self {
        <[i64; 2]>::from(axes).into()
    }
}

impl From<(i64, i64, i64)> for Axes {
    fn from(axes: (i64, i64, i64)) -> Self {
        <[i64; 3]>::from(axes).into()
    }
}

impl From<(i64, i64, i64, i64)> for Axes {
    fn from(axes: (i64, i64, i64, i64)) -> Self {
        <[i64; 4]>::from(axes).into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_axis_resolves_exactly_when_it_is_in_range(axis in -12i64..12, rank in 0usize..9) {
            let in_range = (-(rank as i64)..rank as i64).contains(&axis);
            let expected = in_range.then(|| axis.rem_euclid(rank as i64) as usize);
            prop_assert_eq!(resolve_axis(axis, rank).ok(), expected);
        }

        #[test]
        fn both_spellings_of_an_axis_are_a_repeat(axis in 0i64..6, extra in 1usize..4) {
            let rank = axis as usize + extra;
            let error = Axes::from((axis, axis - rank as i64)).resolve(rank);
            prop_assert_eq!(error, Err(TypeError::RepeatedAxis { axis: axis as usize }));
        }
    }

    #[test]
    fn extreme_axes_are_out_of_range() {
        assert!(resolve_axis(i64::MIN, 3).is_err());
        assert!(resolve_axis(i64::MAX, 3).is_err());
    }
}
