//! What a run needs to know of types: how shapes follow from symbols, and symbols from shapes.

use std::fmt;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use tenon_tensor::DType;

use crate::{Bindings, Formula, Symbol};

/// An input or output of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// Its name.
    pub name: String,
    /// Its type.
    pub ty: TensorType,
}

/// An element type and a shape.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TensorType {
    /// The element type.
    #[serde(with = "crate::named")]
    pub dtype: DType,
    /// The extent of each axis.
    pub shape: Vec<Extent>,
}

/// The extent of one axis.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extent {
    /// Its value.
    pub formula: Formula,
    /// The ways to write it as `symbol * factor + rest`, by which it can give a symbol its value.
    pub solutions: Vec<(Symbol, Formula, Formula)>,
}

/// How a value is made of tensors.
#[derive(Clone, Serialize, Deserialize)]
pub enum Structure {
    /// It is one.
    Tensor(TensorType),
    /// It is a tuple.
    Tuple(Vec<Structure>),
    /// It is a function, a reference or a value of a data type.
    Opaque,
}

impl TensorType {
    /// Gives a value to each symbol without one that `shape` determines, as 6 does for `2 * n`.
    pub fn bind(&self, shape: &[usize], bindings: &mut Bindings) {
        for (extent, &actual) in self.shape.iter().zip(shape) {
            let solve = |factor: &Formula, rest: &Formula| {
                (actual as i64)
                    .checked_sub(rest.eval(bindings)?)?
                    .checked_div(factor.eval(bindings)?)
            };
            let mut open = extent.solutions.iter().filter(|(own, ..)| bindings.get(own).is_none());
            if let Some((symbol, value @ 0..)) =
                open.find_map(|(symbol, factor, rest)| Some((symbol, solve(factor, rest)?)))
            {
                bindings.bind(symbol, value);
            }
        }
    }

    /// For each axis, whether it has the extent in `shape`, if its symbols have values.
    fn agreements(
        &self,
        shape: &[usize],
        bindings: &Bindings,
    ) -> impl Iterator<Item = Option<bool>> {
        let axes = self.shape.iter().zip(shape);
        axes.map(|(extent, &actual)| Some(extent.formula.eval(bindings)? == actual as i64))
    }

    /// Whether its extents come to `shape`.
    pub(crate) fn has_shape(&self, shape: &[usize], bindings: &Bindings) -> bool {
        self.shape.len() == shape.len()
            && self.agreements(shape, bindings).all(|own| own == Some(true))
    }

    /// Whether none of its extents is known to differ from `shape`.
    pub fn admits(&self, shape: &[usize], bindings: &Bindings) -> bool {
        self.shape.len() == shape.len()
            && self.agreements(shape, bindings).all(|own| own != Some(false))
    }

    /// Its extents. One without a value is too large for any tensor.
    pub fn extents(&self, bindings: &Bindings) -> SmallVec<[usize; 4]> {
        let value = |extent: &Extent| extent.formula.eval(bindings)?.try_into().ok();
        self.shape.iter().map(|extent| value(extent).unwrap_or(usize::MAX)).collect()
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let extents: Vec<_> = self.shape.iter().map(|extent| extent.formula.to_string()).collect();
        write!(f, "Tensor[({}), {}]", extents.join(", "), self.dtype)
    }
}
