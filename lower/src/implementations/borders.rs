//! The zeros around an image, for kernels that add them on their own.

use tenon_relay::ops::Window;
use tenon_relay::ops::prelude::*;

/// An image with `windows` along its axes from `first` on.
pub(super) struct Bordered<'a> {
    pub image: &'a te::Tensor,
    pub windows: &'a [Window],
    pub first: usize,
}

impl Bordered<'_> {
    /// An element, or 0 outside the image.
    pub fn at(&self, at: &[Dim]) -> Expr {
        self.unless_outside(at, self.image.at(at))
    }

    /// The stage `padded`: the image with its borders.
    pub fn copy(&self, dtype: DType) -> te::Tensor {
        let shape = self.image.shape();
        let element = |i: &[Dim]| {
            let at = self.shifted(i, |window| -&window.before);
            // A masked load is slow far outside the tensor, so wide borders take the nearest row.
            let mut near = at.clone();
            for (window, axis) in self.windows[..self.windows.len() - 1].iter().zip(self.first..) {
                if window.before.maximum(&window.after).as_const().is_none_or(|rows| rows > 1) {
                    near[axis] = at[axis].minimum(&shape[axis] - 1).maximum(0);
                }
            }
            self.unless_outside(&at, self.image.at(&near)).cast(dtype)
        };
        te::compute("padded", &self.shifted(shape, |own| &own.before + &own.after), dtype, element)
    }

    /// Where the copy has an element of the image.
    pub fn in_copy(&self, at: &[Dim]) -> Vec<Dim> {
        self.shifted(at, |window| window.before.clone())
    }

    fn unless_outside(&self, at: &[Dim], element: Expr) -> Expr {
        let margins = (self.first..self.first + self.windows.len())
            .flat_map(|axis| [at[axis].clone(), &self.image.shape()[axis] - 1 - &at[axis]]);
        Expr::guard(&margins.collect::<Vec<_>>(), element.clone(), element.literal(0.0))
    }

    fn shifted(&self, at: &[Dim], by: impl Fn(&Window) -> Dim) -> Vec<Dim> {
        let mut at = at.to_vec();
        at[self.first..].iter_mut().zip(self.windows).for_each(|(at, own)| *at = &*at + by(own));
        at
    }
}
