//! `split`.

use crate::AttributeType;
use crate::limits::MAX_RESULTS;
use crate::ops::prelude::*;

/// Where a [`Split`] cuts.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Cuts {
    /// Into this many equal parts.
    Sections(usize),
    /// At these positions.
    At(Vec<Dim>),
}

impl Cuts {
    fn parts(&self) -> usize {
        match self {
            Self::Sections(count) => *count,
            Self::At(positions) => positions.len() + 1,
        }
    }
}

impl AttributeType for Cuts {
    fn expected() -> String {
        "a number of parts, or a list of positions".to_owned()
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        match value {
            AttributeValue::List(_) => Vec::from_value(value).map(Self::At),
            _ => usize::from_value(value).map(Self::Sections),
        }
    }

    fn to_value(&self) -> AttributeValue {
        match self {
            Self::Sections(count) => count.to_value(),
            Self::At(positions) => positions.to_value(),
        }
    }
}

attributes! {
    /// Cuts x along an axis, and gives the parts as a tuple.
    pub struct Split = "split" {
        /// A number of equal parts, or a rising list of positions inside the axis.
        indices_or_sections: Cuts,
        /// The axis.
        axis: i64 = 0,
    }
}

impl Split {
    /// Where each part begins, and where the last one ends.
    fn boundaries(&self, extent: &Dim) -> Result<Vec<Dim>, TypeError> {
        match &self.indices_or_sections {
            Cuts::Sections(0) => Err(TypeError::invalid("there must be at least one part")),
            cuts if cuts.parts() > MAX_RESULTS => {
                Err(TypeError::limit("the number of parts", MAX_RESULTS))
            }
            Cuts::Sections(count) => {
                Ok((0..=*count).map(|part| extent.floor_div(*count) * part).collect())
            }
            Cuts::At(positions) => {
                Ok([&[Dim::ZERO], &positions[..], std::slice::from_ref(extent)].concat())
            }
        }
    }
}

impl Operator for Split {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let (extent, boundaries) = (&x.shape[axis], self.boundaries(&x.shape[axis])?);
        let sizes: Vec<Dim> = boundaries.windows(2).map(|pair| &pair[1] - &pair[0]).collect();
        let covers = solver.unify(extent, &boundaries[sizes.len()], "").is_ok();
        require!(covers, "axis {axis} of {x} does not divide into {} equal parts", sizes.len());
        if matches!(self.indices_or_sections, Cuts::At(_)) {
            let fault = format!("the positions must rise, and lie inside axis {axis} of {x}");
            sizes.iter().try_for_each(|size| solver.require_non_negative(&(size - 1), &fault))?;
        }
        Ok(Type::tuple(sizes.into_iter().map(|size| x.with_extent(axis, size))))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let mut parts = Vec::new();
        for pair in self.boundaries(&x.shape[axis])?.windows(2) {
            parts.push(b.slice_axis(operands[0], axis, pair[0].clone(), &pair[1] - &pair[0])?);
        }
        Ok(Some(b.tuple(&parts)))
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Split>("split(x)")
            .gives("split([1f, 2f, 3f, 4f], indices_or_sections=2)", "([1f, 2f], [3f, 4f])")
            .gives("split([[1, 2, 3]], indices_or_sections=[1], axis=-1)", "([[1]], [[2, 3]])")
            .fails("split([1, 2, 3], indices_or_sections=2)", "does not divide into 2 equal parts")
            .fails("split([1, 2, 3], indices_or_sections=[2, 1])", "must rise"),
    );
}
