//! `sliding_window`.

use crate::ops::Window;
use crate::ops::prelude::*;

attributes! {
    /// Every place of a window that slides along the axes from `axis` on. The result has the axes
    /// before those, then one for the places along each, and then the window's own.
    pub struct SlidingWindow = "sliding_window" {
        /// The first axis that it slides along.
        axis: i64,
        /// Its extent along each.
        window_shape: Vec<Dim>,
        /// How far it moves along each.
        strides: Vec<i64>,
    }
}

impl SlidingWindow {
    fn windows(&self) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(&self.window_shape, &self.strides, &[], &[])
    }
}

impl Operator for SlidingWindow {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let (outer, slid) = x.shape.split_at(resolve_axis(self.axis, x.rank())?);
        require!(
            self.window_shape.len() == slid.len(),
            "window_shape must have {} values",
            slid.len()
        );
        let mut shape = outer.to_vec();
        for (window, extent) in self.windows()?.iter().zip(slid) {
            shape.push(window.checked_count(solver, extent, false)?);
        }
        Ok(x.with_shape([shape, self.window_shape.clone()].concat()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |builder, [x]| {
            let axes = (x.axis(self.axis)..).zip(self.windows()?);
            Ok(axes.fold(x, |x, (axis, window)| {
                let starts = builder.iota(&window.count(&x.dim(axis), false)) * window.stride;
                x.take(starts.unsqueeze(1) + builder.iota(&window.size), axis)
                    .move_axis(axis + 1, -1)
            }))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SlidingWindow>("sliding_window(x)")
            .gives("sliding_window([1f, 2f, 3f, 4f, 5f, 6f], axis=0, window_shape=[3], strides=[2])", "[[1f, 2f, 3f], [3f, 4f, 5f]]")
            .gives("sliding_window([[1, 2, 3], [4, 5, 6]], axis=0, window_shape=[2, 2], strides=[1, 1])", "[[[[1, 2], [4, 5]], [[2, 3], [5, 6]]]]"),
    );
}
