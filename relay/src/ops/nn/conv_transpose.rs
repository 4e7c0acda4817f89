//! Transposed convolution: the gradient of a convolution with respect to its data.

use te::Reducer;

use super::conv::{Convolution, weight_gradient};
use super::layout::{Layout, spatial_letters};
use super::matmul::explicit_dtype;
use super::window::{Window, inside, per_axis};
use crate::ops::prelude::*;

keywords! {
    /// The number of axes that a transposed convolution spreads along.
    #[non_exhaustive]
    pub enum ConvTransposeKind {
        Conv1d = "nn.conv1d_transpose",
        Conv2d = "nn.conv2d_transpose",
        Conv3d = "nn.conv3d_transpose",
    }
}

attributes! {
    /// Adds a copy of `weight`, of shape (C, O / groups, ...), to the result for each element of
    /// `x`, of shape (N, C, ...), scaled by that element.
    pub struct ConvTranspose = kind: ConvTransposeKind {
        /// O. With it and `kernel_size`, the weight needs no type of its own.
        channels: Option<Dim> = None,
        /// The kernel's spatial extents.
        kernel_size: Option<Vec<Dim>> = None,
        /// The distance between the copies on each spatial axis.
        strides: Vec<i64> = Vec::new(),
        /// How much longer the result is at the end of each axis.
        output_padding: Vec<Dim> = Vec::new(),
        /// How much is cut from the ends of the result, written as for a convolution.
        padding: Vec<Dim> = Vec::new(),
        /// The distance between the kernel's cells on each axis.
        dilation: Vec<i64> = Vec::new(),
        /// How many independent groups the channels form.
        groups: i64 = 1,
        /// The layout of `x`. Unset, `NCW`, `NCHW` or `NCDHW`.
        data_layout: Option<String> = None,
        /// The layout of `weight`. Unset, `IOW`, `IOHW` or `IODHW`.
        kernel_layout: Option<String> = None,
        /// The layout of the result. Unset, that of `x`.
        out_layout: Option<String> = None,
        /// The type that the operands are cast to before they are multiplied. Unset, that of `x`.
        out_dtype: Option<DType> = None,
    }
}

impl ConvTranspose {
    /// A transposed convolution of channels-first operands.
    #[doc(hidden)]
    pub fn spreading(
        windows: &[Window],
        output_padding: &[Dim],
        groups: i64,
    ) -> Result<Self, TypeError> {
        let Convolution { kind, strides, dilation, padding, .. } =
            Convolution::sliding(windows, groups)?;
        let (kind, output_padding) =
            (ConvTransposeKind::ALL[kind.rank() - 1], output_padding.to_vec());
        Ok(Self { strides, dilation, padding, output_padding, groups, ..Self::new(kind) })
    }

    fn rank(&self) -> usize {
        self.kind as usize + 1
    }

    /// Those of the data, the weight and the result.
    pub(crate) fn layouts(&self) -> Result<[Layout; 3], TypeError> {
        let logical = format!("IO{}", spatial_letters(self.rank()));
        Ok([
            Layout::of_data(&self.data_layout, self.rank())?,
            Layout::parse(self.kernel_layout.as_ref().unwrap_or(&logical), &logical)?,
            Layout::of_data(&self.out_layout.clone().or(self.data_layout.clone()), self.rank())?,
        ])
    }

    /// One window for each spatial axis of a weight of this logical shape.
    #[doc(hidden)]
    pub fn windows(&self, kernel_shape: &[Dim]) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(&kernel_shape[2..], &self.strides, &self.dilation, &self.padding)
    }

    fn output_padding(&self) -> Result<Vec<Dim>, TypeError> {
        per_axis("output_padding", &self.output_padding, self.rank(), Dim::ZERO)
    }
}

impl Operator for ConvTranspose {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, [data, kernel, out]) = (solver.tensor(0)?, self.layouts()?);
        require!(self.groups > 0, "groups must be positive, but is {}", self.groups);
        data.check(x)?;
        let data_shape = data.logical_shape(&x.shape);
        let sizes = self
            .kernel_size
            .as_ref()
            .map(|sizes| per_axis("kernel_size", sizes, self.rank(), Dim::ONE));
        let sizes = sizes.transpose()?;
        let weight = solver.tensor_or(1, || {
            let channels =
                vec![data_shape[1].clone(), self.channels.as_ref()?.floor_div(self.groups)];
            Some(x.with_shape(kernel.stored_shape(&[channels, sizes.clone()?].concat()).ok()?))
        })?;
        kernel.check(&weight)?;
        let kernel_shape = kernel.logical_shape(&weight.shape);
        let inputs = solver.unify(
            &data_shape[1],
            &kernel_shape[0],
            &format!("the input channels of {x} and {weight}"),
        )?;
        solver.require_multiple(
            &inputs,
            self.groups,
            format_args!("{inputs} input channels do not form {} groups", self.groups),
        )?;
        let mut channels = &kernel_shape[1] * self.groups;
        if let Some(stated) = &self.channels {
            channels =
                solver.unify(stated, &channels, "`channels` and the weight's output channels")?;
        }
        if let Some(stated) = &sizes {
            solver.unify_shapes(
                stated,
                &kernel_shape[2..],
                "`kernel_size` and the weight's extents",
            )?;
        }
        let mut shape = vec![data_shape[0].clone(), channels];
        let axes = self.windows(&kernel_shape)?.into_iter().zip(self.output_padding()?);
        for ((window, extra), extent) in axes.zip(&data_shape[2..]) {
            let extent = window.transposed_count(extent) + &extra;
            solver.require_non_negative(&extra, "output_padding cannot be negative")?;
            solver.require_non_negative(&extent, "the padding is larger than the result")?;
            shape.push(extent);
        }
        Ok(TensorType::new(out.stored_shape(&shape)?, self.out_dtype.unwrap_or(x.dtype)).into())
    }

    /// The canonical form is channels-first, and lists every stride, dilation and pad.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let [x, weight] = [0, 1].map(|operand| b.graph().tensor_type(operands[operand]).clone());
        let [data, kernel, out] = self.layouts()?;
        let windows = self.windows(&kernel.logical_shape(&weight.shape))?;
        let canonical = Self {
            out_dtype: explicit_dtype(self.out_dtype, x.dtype, weight.dtype),
            ..Self::spreading(&windows, &self.output_padding()?, self.groups)?
        };
        if canonical == *self {
            return Ok(None);
        }
        b.try_compose(operands, |_, [x, weight]| {
            let (x, weight) = (data.to_logical(x), kernel.to_logical(weight));
            out.to_stored(x.apply_with(canonical, &[weight]))
        })
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight, out) = (&operands[0], &operands[1], &results[0]);
        let windows = self.windows(weight.shape())?;
        let (inputs, outputs) =
            (weight.shape()[0].floor_div(self.groups), weight.shape()[1].maximum(1));
        let mut extents = vec![inputs.clone()];
        extents.extend(windows.iter().map(Window::taps));
        let dtype = out.dtype.arithmetic();
        let sum =
            te::reduce("conv_transpose", &out.shape, out.dtype, Reducer::Sum, &extents, |i, r| {
                let channel = i[1].floor_div(&outputs) * inputs + &r[0];
                let mut source = vec![i[0].clone(), channel.clone()];
                let mut cells = vec![channel, i[1].modulo(&outputs)];
                let mut conditions = Vec::new();
                for (axis, window) in windows.iter().enumerate() {
                    let [place, cell, exists] = window.reaching(&i[axis + 2], &r[axis + 1]);
                    source.push(place);
                    cells.push(cell);
                    conditions.push(exists);
                }
                conditions.extend(inside(&source[2..], &x.shape()[2..]));
                let product = x.at(&source).cast(dtype) * weight.at(&cells).cast(dtype);
                Expr::guard(&conditions, product.clone(), product.literal(0.0))
            });
        Ok(vec![sum])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, weight], _, gradient| {
            let windows = self.windows(&weight.shape())?;
            if operand == 1 {
                let sums =
                    weight_gradient(gradient, x.cast(gradient.dtype()), &windows, self.groups)?;
                return Ok(sums.cast(weight.dtype()));
            }
            let sums = gradient.apply_with(
                Convolution::sliding(&windows, self.groups)?,
                &[weight.cast(gradient.dtype())],
            );
            Ok((2..x.rank())
                .fold(sums, |sums, axis| sums.slice(axis, 0, x.dim(axis)))
                .cast(x.dtype()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<ConvTranspose>("nn.conv1d_transpose(x, weight)")
            .gives("nn.conv1d_transpose([[[1f, 10f]]], [[[1f, 2f, 3f]]], strides=2)", "[[[1f, 2f, 13f, 20f, 30f]]]")
            .gives(
                "nn.conv1d_transpose([[[1f, 10f]]], [[[1f, 2f, 3f, 4f]]], strides=2, padding=[1, 0], output_padding=1)",
                "[[[2f, 13f, 24f, 30f, 40f, 0f]]]",
            )
            .gives(
                "nn.conv1d_transpose([[[1f, 10f]]], [[[1f, 2f]]], strides=2, dilation=3)",
                "[[[1f, 0f, 10f, 2f, 0f, 20f]]]",
            ),
    );
    registry.add(
        Definition::new::<ConvTranspose>("nn.conv2d_transpose(x, weight)")
            .gives(
                "nn.conv2d_transpose([[[[1f, 10f]]]], [[[[1f, 2f], [3f, 4f]]]], strides=2)",
                "[[[[1f, 2f, 10f, 20f], [3f, 4f, 30f, 40f]]]]",
            )
            .gives(
                "nn.conv2d_transpose([[[[1f, 10f]]]], [[[[1f]], [[2f]]], [[[3f]], [[4f]]]], groups=2, data_layout=\"NHWC\")",
                "[[[[1f, 2f, 30f, 40f]]]]",
            ),
    );
    registry.add(Definition::new::<ConvTranspose>("nn.conv3d_transpose(x, weight)").gives(
        "nn.conv3d_transpose([[[[[1f]], [[10f]]]]], [[[[[1f]], [[2f]]]]])",
        "[[[[[1f]], [[12f]], [[20f]]]]]",
    ));
}
