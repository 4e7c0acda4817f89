//! Operators whose steps depend on earlier ones, so that no index expression can state them. Each
//! is a loop nest.

mod determinant;
mod nonzero;
mod scan;
mod scatter;
mod sort;
mod sorter;
mod suppression;

pub use sorter::{Sorter, extremes};
use tenon_te::{self as te, Expr, Index, Nest};

use crate::Dim;

operators! {
    determinant,
    nonzero,
    scan,
    scatter,
    sort,
    suppression,
}

/// The coordinates of the element at `position` on one line.
pub type Line<'a> = &'a dyn Fn(Index) -> Vec<Index>;

/// Loops over the lines of `shape` that run along `axis`.
pub fn for_each_line(
    nest: &mut Nest,
    shape: &[Dim],
    axis: usize,
    body: impl FnOnce(&mut Nest, Line),
) {
    let others = [&shape[..axis], &shape[axis + 1..]].concat();
    nest.for_all(&others, |nest, at| {
        body(nest, &|position| [&at[..axis], &[position], &at[axis..]].concat())
    });
}

/// An `int64` variable of a loop nest.
pub struct Counter(te::Tensor);

impl Counter {
    /// Declares it in `nest`.
    pub fn new(nest: &mut Nest, name: &str, start: Expr) -> Self {
        Self(nest.variable(name, start))
    }

    /// What it holds now.
    pub fn value(&self) -> Expr {
        self.0.at(&[])
    }

    /// The value as a position on an axis of `extent`.
    pub fn position(&self, extent: &Dim) -> Index {
        Index::lookup(self.value(), extent)
    }

    /// The value as the extent of a loop, which is no more than `most`.
    pub fn count(&self, most: &Dim) -> Index {
        Index::lookup(self.value(), most + 1)
    }

    /// Stores `value` in it.
    pub fn set(&self, nest: &mut Nest, value: Expr) {
        nest.store(&self.0, &[], value);
    }

    /// Adds one to it.
    pub fn advance(&self, nest: &mut Nest) {
        self.set(nest, self.value() + 1);
    }

    /// Adds one to it if a `bool` holds. That takes no branch, which data would make hard to predict.
    pub fn advance_if(&self, nest: &mut Nest, condition: Expr) {
        self.set(nest, self.value() + condition.cast(te::DType::I64));
    }
}
