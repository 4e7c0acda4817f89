//! `nn.dilate`.

use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;

attributes! {
    /// Spreads the elements of x out, with a constant between them.
    pub(crate) struct Dilate = "nn.dilate" {
        /// Their new distance along each axis.
        strides: Vec<i64> = vec![1, 1],
        /// The constant.
        dilation_value: f64 = 0.0,
    }
}

fn spread(extent: &Dim, stride: i64) -> Dim {
    (extent - 1) * stride + 1
}

impl Operator for Dilate {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_of_rank(0, self.strides.len())?;
        let is_valid = |stride: &i64| (1..=MAX_ELEMENTS).contains(stride);
        require!(self.strides.iter().all(is_valid), "strides must be positive");
        let shape =
            x.shape.iter().zip(&self.strides).map(|(extent, &stride)| spread(extent, stride));
        Ok(x.with_shape(shape.collect()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            self.strides.iter().enumerate().fold(x, |x, (axis, &stride)| {
                let spaced =
                    x.unsqueeze(axis + 1).pad(axis + 1, 0, stride - 1, self.dilation_value);
                spaced.merge_axes(axis, 2).slice(axis, 0, spread(&x.dim(axis), stride))
            })
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(Definition::new::<Dilate>("nn.dilate(x)").gives(
        "nn.dilate([[1f, 2f], [3f, 4f]], strides=[1, 3], dilation_value=9f)",
        "[[1f, 9f, 9f, 2f], [3f, 9f, 9f, 4f]]",
    ));
}
