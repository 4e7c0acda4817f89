//! Convolution whose every cell is read at an offset that comes from data.

use super::{ConvKind, Convolution, Layout, Window};
use crate::SharedBuilder;
use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;
use crate::ops::{Interpolation, Outside, interpolate};

/// The position along `axis` that each cell of `windows` reads at each of their `places`. Its axes
/// are those of a window, and then those of the places.
pub fn window_sources<'f>(
    builder: &'f SharedBuilder,
    windows: &[Window],
    places: &[Dim],
    axis: usize,
) -> Value<'f> {
    let (window, rank) = (&windows[axis], windows.len());
    let cells = (builder.iota(&window.size) * window.dilation).along(axis, 2 * rank);
    let starts =
        (builder.iota(&places[axis]) * window.stride - &window.before).along(rank + axis, 2 * rank);
    let sizes: Vec<Dim> = windows.iter().map(|window| window.size.clone()).collect();
    (cells + starts).broadcast_to(&[&sizes, places].concat())
}

/// The geometry of a deformable convolution on channels-first operands.
#[derive(Clone, Debug)]
pub struct Deformation {
    /// Where the cells are before they move.
    pub windows: Vec<Window>,
    /// As for a convolution.
    pub groups: Dim,
    /// How many groups of channels have offsets of their own.
    pub offset_groups: Dim,
    /// Whether a sample before the first pixel is 0, instead of fading as one after the last does.
    pub starts_at_once: bool,
}

impl Deformation {
    /// The convolution, in which each sample is also multiplied by its element of `mask`.
    pub fn convolve<'f>(
        &self,
        [x, weight, offsets]: [Value<'f>; 3],
        mask: Option<Value<'f>>,
    ) -> Result<Value<'f>, TypeError> {
        let Self { windows, groups, offset_groups, starts_at_once } = self.clone();
        let places = offsets.dims_from(2);
        let [cells, count] =
            [weight.dims_from(2), places.clone()].map(|dims| dims.iter().product::<Dim>());
        // Each offset group of each sample is an image of its own.
        let images = x
            .split_axis(1, &[offset_groups.clone(), x.dim(1).floor_div(offset_groups)])
            .merge_axes(0, 2);
        let per_point = [images.dim(0), &cells * &count];
        let offsets =
            offsets.reshape(&[images.dim(0), cells.clone(), windows.len().into(), count.clone()]);
        let points = |axis: usize| {
            let regular =
                window_sources(x.builder(), &windows, &places, axis).flatten().cast(x.dtype());
            (offsets.pick(2, axis).reshape(&per_point) + regular, Interpolation::Linear)
        };
        let points: Vec<_> = (0..windows.len()).map(points).collect();
        let mut samples = interpolate(images, &points, Outside::Zeros)?;
        for (at, _) in points.iter().filter(|_| starts_at_once) {
            samples = at.ge(0.0).unsqueeze(2).select(samples, 0.0);
        }
        let masked = mask.map_or(samples, |mask| samples * mask.reshape(&per_point).unsqueeze(2));
        let depth = weight.dim(1) * cells;
        let filters =
            weight.reshape(&[groups.clone(), weight.dim(0).floor_div(&groups), depth.clone()]);
        let columns = masked.move_axis(2, 1).reshape(&[x.dim(0), groups, depth, count]);
        Ok(filters.matmul(columns).merge_axes(1, 2).split_axis(2, &places))
    }
}

attributes! {
    /// `nn.conv2d` in which each cell is a bilinear sample at an offset. The channels of `offsets` are
    /// (group, cell, y or x), in the layout of x. A sample before the first pixel is 0, and those
    /// after the last fade to 0.
    pub(crate) struct DeformableConv = "nn.deformable_conv2d" {
        /// As for `nn.conv2d`.
        strides: Vec<i64> = Vec::new(),
        /// As for `nn.conv2d`.
        padding: Vec<Dim> = Vec::new(),
        /// As for `nn.conv2d`.
        dilation: Vec<i64> = Vec::new(),
        /// How many groups of channels have offsets of their own.
        deformable_groups: i64 = 1,
        /// As for `nn.conv2d`.
        groups: i64 = 1,
        /// As for `nn.conv2d`.
        channels: Option<Dim> = None,
        /// As for `nn.conv2d`.
        kernel_size: Option<Vec<Dim>> = None,
        /// As for `nn.conv2d`.
        data_layout: Option<String> = None,
        /// As for `nn.conv2d`.
        kernel_layout: Option<String> = None,
        /// It must be unset, or the same as `data_layout`.
        out_layout: Option<String> = None,
        /// The result's element type. Unset, that of x.
        out_dtype: Option<DType> = None,
    }
}

impl DeformableConv {
    fn regular(&self) -> Convolution {
        let own = self.clone();
        Convolution {
            kind: ConvKind::Conv2d,
            strides: own.strides,
            padding: own.padding,
            dilation: own.dilation,
            groups: own.groups,
            channels: own.channels,
            kernel_size: own.kernel_size,
            data_layout: own.data_layout,
            kernel_layout: own.kernel_layout,
            out_layout: own.out_layout,
            out_dtype: own.out_dtype,
        }
    }
}

impl Operator for DeformableConv {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, weight) = (solver.float_tensor(0)?, solver.tensor(2)?);
        solver.same_dtype(x, weight)?;
        let data = Layout::of_data(&self.data_layout, 2)?;
        let is_same = self.out_layout.as_deref().is_none_or(|out| out == data.text());
        require!(is_same, "out_layout must be the same as data_layout");
        let groups = self.deformable_groups;
        require!((1..=MAX_ELEMENTS).contains(&groups), "deformable_groups must be positive");
        let result =
            Op::from(self.regular()).result_type(&[x.clone().into(), weight.clone().into()])?;
        let fault = format_args!("the channels of {x} do not form {groups} groups");
        solver.require_multiple(&data.logical_shape(&x.shape)[1], groups, fault)?;
        let kernel = self.regular().geometry(&x.shape, &weight.shape)?.kernel_shape;
        let mut offsets = data.logical_shape(&result.tensors()[0].shape);
        offsets[1] = &kernel[2] * &kernel[3] * (2 * groups);
        solver.require_type(1, &x.with_shape(data.stored_shape(&offsets)?))?;
        Ok(result)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let data = Layout::of_data(&self.data_layout, 2)?;
        b.try_compose(operands, |_, [x, offsets, weight]| {
            let weight =
                self.regular().geometry(&x.shape(), &weight.shape())?.kernel.to_logical(weight);
            let deformation = Deformation {
                windows: Window::for_each_axis(
                    &weight.dims_from(2),
                    &self.strides,
                    &self.dilation,
                    &self.padding,
                )?,
                groups: self.groups.into(),
                offset_groups: self.deformable_groups.into(),
                starts_at_once: true,
            };
            let logical = [data.to_logical(x), weight, data.to_logical(offsets)].map(Value::widen);
            data.to_stored(
                deformation.convolve(logical, None)?.cast(self.out_dtype.unwrap_or(x.dtype())),
            )
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<DeformableConv>("nn.deformable_conv2d(x, offsets, weight)")
            .gives("nn.deformable_conv2d([[[[1f, 2f], [3f, 5f]]]], [[[[0.5f], [0.25f]], [[0.25f], [-0.5f]], [[0.75f], [-0.5f]], [[-0.5f], [0.5f]]]], [[[[1f, 10f]]]], channels=1, kernel_size=[1, 2])", "[[[[36.125f], [17.5f]]]]"),
    );
}
