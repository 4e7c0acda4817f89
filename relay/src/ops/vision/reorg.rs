//! `vision.yolo_reorg`.

use crate::ops::prelude::*;

attributes! {
    /// Darknet's reorganisation of (N, C, H, W) to (N, C * s * s, H / s, W / s). It reads x as if
    /// that were (N, C / (s * s), H * s, W * s), so it is not `nn.space_to_depth`.
    pub(crate) struct YoloReorg = "vision.yolo_reorg" {
        /// s.
        stride: i64 = 1,
    }
}

impl YoloReorg {
    fn shape(&self, x: &[Dim]) -> Vec<Dim> {
        let s = self.stride;
        vec![x[0].clone(), &x[1] * (s * s), x[2].floor_div(s), x[3].floor_div(s)]
    }
}

impl Operator for YoloReorg {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, s) = (solver.tensor_of_rank(0, 4)?, self.stride);
        require!((1..1 << 20).contains(&s), "stride cannot be {s}");
        for (axis, divisor) in [(1, s * s), (2, s), (3, s)] {
            let fault = format_args!("axis {axis} of {x} is no multiple of {divisor}");
            solver.require_multiple(&x.shape[axis], divisor, fault)?;
        }
        Ok(x.with_shape(self.shape(&x.shape)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            let ([batch, channels, height, width], s) = (x.dims(), Dim::from(self.stride));
            let cells =
                x.reshape(&[batch, channels.floor_div(&s * &s), height, s.clone(), width, s]);
            cells.transpose(&[0, 3, 5, 1, 2, 4]).reshape(&self.shape(&x.shape()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<YoloReorg>("vision.yolo_reorg(x)")
            .gives("vision.yolo_reorg([[[[0, 1], [2, 3]], [[4, 5], [6, 7]], [[8, 9], [10, 11]], [[12, 13], [14, 15]]]], stride=2)", "[[[[0]], [[2]], [[8]], [[10]], [[1]], [[3]], [[9]], [[11]], [[4]], [[6]], [[12]], [[14]], [[5]], [[7]], [[13]], [[15]]]]"),
    );
}
