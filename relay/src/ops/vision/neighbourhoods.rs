//! Sliding windows that are neither convolutions nor pools.

use crate::ops::prelude::*;
use crate::ops::{Layout, ReduceKind, Window};

/// Replaces an axis, once padded with zeros, by the places of a window and its cells. Each is moved
/// on by `shifts`, whose axes come before those two.
fn slid<'f>(
    x: Value<'f>,
    axis: usize,
    window: &Window,
    places: &Dim,
    shifts: Value<'f>,
) -> Value<'f> {
    let [places, cells] = [places, &window.size].map(|extent| x.builder().iota(extent));
    let sources = places.unsqueeze(1) * window.stride + cells * window.dilation;
    let padded = x.pad(axis, &window.before, &window.after, 0.0);
    padded.take(shifts.unsqueeze(-1).unsqueeze(-1) + sources, axis)
}

attributes! {
    /// Grey-scale dilation: in each channel, the maximum over a window of x plus the weight. As in
    /// TVM, the padding is zeros.
    pub(crate) struct Dilation2d = "image.dilation2d" {
        /// As for `nn.conv2d`.
        strides: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d`.
        padding: Vec<Dim> = Vec::new(),
        /// The distance between the cells of the window.
        dilations: Vec<i64> = Vec::new(),
        /// The layout of x and of the result. Unset, `NCHW`.
        data_layout: Option<String> = None,
        /// The layout of the weight. Unset, `IHW`.
        kernel_layout: Option<String> = None,
        /// The result's element type. Unset, that of x.
        out_dtype: Option<DType> = None,
    }
}

impl Dilation2d {
    fn layouts(&self) -> Result<[Layout; 2], TypeError> {
        let kernel = Layout::parse(self.kernel_layout.as_deref().unwrap_or("IHW"), "IHW")?;
        Ok([Layout::of_data(&self.data_layout, 2)?, kernel])
    }

    fn windows(&self, weight: &[Dim]) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(&weight[1..], &self.strides, &self.dilations, &self.padding)
    }
}

impl Operator for Dilation2d {
    fn relation(&self, solver: &mut Solver) -> Related {
        let ([x, weight], [data, kernel]) = (solver.tensors()?, self.layouts()?);
        data.check(x)?;
        kernel.check(weight)?;
        let (mut shape, weight) =
            (data.logical_shape(&x.shape), kernel.logical_shape(&weight.shape));
        solver.unify(&shape[1], &weight[0], "the channels of x and of the weight")?;
        for (extent, window) in shape[2..].iter_mut().zip(self.windows(&weight)?) {
            *extent = window.checked_count(solver, extent, false)?;
        }
        Ok(TensorType::new(data.stored_shape(&shape)?, self.out_dtype.unwrap_or(x.dtype)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let [data, kernel] = self.layouts()?;
        b.try_compose(operands, |builder, [x, weight]| {
            let dtype = self.out_dtype.unwrap_or(x.dtype());
            let (x, weight) =
                (data.to_logical(x).cast(dtype), kernel.to_logical(weight).cast(dtype));
            let cells =
                self.windows(&weight.shape())?.iter().enumerate().rfold(x, |x, (nth, window)| {
                    slid(
                        x,
                        nth + 2,
                        window,
                        &window.count(&x.dim(nth + 2), false),
                        builder.dim(&Dim::ZERO),
                    )
                });
            let sums = cells + weight.unsqueeze(2).unsqueeze(1);
            data.to_stored(sums.reduce(ReduceKind::Max, &[3, 5], false))
        })
    }
}

attributes! {
    /// FlowNet's comparison of patches of two images. The result has a channel for each displacement
    /// of the second patch, which holds the mean over the patch and the channels.
    pub(crate) struct Correlation = "nn.correlation" {
        /// The side of a patch, which is odd.
        kernel_size: i64 = 1,
        /// The largest displacement along an axis.
        max_displacement: i64 = 1,
        /// The distance between patches of the first image.
        stride1: i64 = 1,
        /// The distance between displacements.
        stride2: i64 = 1,
        /// As for `nn.conv2d`.
        padding: Vec<Dim> = Vec::new(),
        /// Whether pixels are multiplied. If not, it is the magnitude of their difference.
        is_multiply: bool = true,
        /// It must be `NCHW`, which it is when unset.
        layout: Option<String> = None,
    }
}

impl Correlation {
    fn patches(&self) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(
            &vec![self.kernel_size.into(); 2],
            &[self.stride1],
            &[],
            &self.padding,
        )
    }

    /// The displacements to one side.
    fn reach(&self) -> i64 {
        self.max_displacement / self.stride2
    }
}

impl Operator for Correlation {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        let a = solver.tensor_of_rank(0, 4)?;
        solver.require_type(1, a)?;
        require!(
            self.layout.as_deref().is_none_or(|own| own == "NCHW"),
            "a layout other than NCHW is not supported"
        );
        require!(self.kernel_size % 2 == 1, "kernel_size must be odd");
        require!(self.stride2 > 0, "stride2 must be positive");
        require!(
            (0..1 << 20).contains(&self.max_displacement),
            "max_displacement cannot be {}",
            self.max_displacement
        );
        let mut shape = vec![a.shape[0].clone(), (2 * self.reach() + 1).pow(2).into()];
        for (patch, extent) in self.patches()?.iter().zip(&a.shape[2..]) {
            shape.push(patch.checked_count(
                solver,
                &(extent - 2 * self.max_displacement),
                false,
            )?);
        }
        Ok(a.with_shape(shape).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (patches, margin) = (self.patches()?, self.max_displacement);
        b.compose(operands, |builder, [a, b]| {
            // The axes are batch and channel, and then displacement, place and cell down and across.
            let [first, second] = [(a, 0), (b, self.reach())].map(|(image, reach)| {
                let shifts =
                    (builder.iota(&(2 * reach + 1).into()) - reach) * self.stride2 + margin;
                patches.iter().enumerate().rfold(image.widen(), |x, (nth, patch)| {
                    slid(
                        x,
                        nth + 2,
                        patch,
                        &patch.count(&(a.dim(nth + 2) - 2 * margin), false),
                        shifts,
                    )
                })
            });
            let terms = if self.is_multiply { first * second } else { (first - second).abs() };
            let means = terms.reduce(ReduceKind::Mean, &[1, 4, 7], false);
            means.move_axis(3, 2).merge_axes(1, 2).cast(a.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(Definition::new::<Dilation2d>("image.dilation2d(x, weight)").gives(
        "image.dilation2d([[[[1f, 5f, 2f], [3f, 0f, 9f]]]], [[[0.5f, 0f], [1f, -2f]]])",
        "[[[[5f, 7f]]]]",
    ));
    registry.add(
        Definition::new::<Correlation>("nn.correlation(a, b)")
            .gives("nn.correlation([[[[1f, 2f]]]], [[[[3f, 5f]]]], padding=[1, 1])", "[[[[0f, 0f]], [[0f, 0f]], [[0f, 0f]], [[0f, 6f]], [[3f, 10f]], [[5f, 0f]], [[0f, 0f]], [[0f, 0f]], [[0f, 0f]]]]"),
    );
}
