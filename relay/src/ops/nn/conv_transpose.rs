//! Transposed convolution: the gradient of a convolution with respect to its data.

use te::Reducer;

use super::conv::{Convolution, weight_gradient};
use super::layout::{Layout, spatial_letters};
use super::matmul::explicit_dtype;
use super::window::{Window, inside, per_axis};
use crate::ops::prelude::*;

keywords! {
    /// The number of axes that a transposed convolution spreads along.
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
    fn layouts(&self) -> Result<[Layout; 3], TypeError> {
        let logical = format!("IO{}", spatial_letters(self.rank()));
        Ok([
            Layout::of_data(&self.data_layout, self.rank())?,
            Layout::parse(self.kernel_layout.as_ref().unwrap_or(&logical), &logical)?,
            Layout::of_data(&self.out_layout.clone().or(self.data_layout.clone()), self.rank())?,
        ])
    }

    /// One window for each spatial axis of a weight of this logical shape.
    pub fn windows(&self, kernel_shape: &[Dim]) -> Result<Vec<Window>, TypeError> {
        Window::for_each_axis(&kernel_shape[2..], &self.strides, &self.dilation, &self.padding)
    }

    fn output_padding(&self) -> Result<Vec<Dim>, TypeError> {
        per_axis("output_padding", &self.output_padding, self.rank(), Dim::ZERO)
    }

    /// When the stride divides the kernel, the results of each phase of the stride are an ordinary
    /// convolution with every stride-th cell. That has none of the direct form's zero products.
    fn by_phases<'f>(
        &self,
        x: Value<'f>,
        weight: Value<'f>,
        windows: &[Window],
    ) -> Result<Value<'f>, TypeError> {
        let (rank, groups) = (windows.len(), Dim::from(self.groups));
        let (inputs, outputs) = (weight.dim(0).floor_div(&groups), weight.dim(1));
        let strides: Vec<Dim> = windows.iter().map(|window| window.stride.into()).collect();
        let taps: Vec<Dim> =
            windows.iter().map(|window| window.size.floor_div(window.stride)).collect();

        // (group, input, output, tap, phase, ...) becomes (group, output, phases..., input, taps...).
        let mut split = vec![groups.clone(), inputs.clone(), outputs.clone()];
        split.extend(
            taps.iter().zip(&strides).flat_map(|(taps, stride)| [taps.clone(), stride.clone()]),
        );
        let pairs = |first: usize| (0..rank).map(move |axis| first + 2 * axis);
        let order: Vec<usize> =
            [0, 2].into_iter().chain(pairs(4)).chain([1]).chain(pairs(3)).collect();
        let channels = groups * outputs;
        let filters = [&[&channels * strides.iter().product::<Dim>(), inputs], &taps[..]].concat();
        let weight = weight.reshape(&split).transpose(&order).reshape(&filters);
        let weight = (0..rank).fold(weight, |weight, axis| weight.flip(axis + 2));

        let full = |(window, taps): (&Window, &Dim)| {
            let reach = (taps - 1) * window.dilation;
            Window { size: taps.clone(), stride: 1, before: reach.clone(), after: reach, ..*window }
        };
        let full: Vec<Window> = windows.iter().zip(&taps).map(full).collect();
        let out_dtype = explicit_dtype(self.out_dtype, x.dtype(), weight.dtype());
        let phases = x.apply_with(
            Convolution { out_dtype, ..Convolution::sliding(&full, self.groups)? },
            &[weight],
        );

        let (leading, places) = ([x.dim(0), channels], phases.dims_from(2));
        let interleaved = (0..rank).flat_map(|axis| [2 + rank + axis, 2 + axis]);
        let order: Vec<usize> = [0, 1].into_iter().chain(interleaved).collect();
        let extents: Vec<Dim> =
            places.iter().zip(&strides).map(|(places, stride)| places * stride).collect();
        let mut result = phases
            .reshape(&[&leading[..], &strides, &places].concat())
            .transpose(&order)
            .reshape(&[&leading[..], &extents].concat());
        for (axis, (window, extra)) in windows.iter().zip(self.output_padding()?).enumerate() {
            let end = &extents[axis] + &extra - &window.after;
            result = result.pad(axis + 2, 0, (extra - &window.after).maximum(0), 0.0);
            result = result.slice(axis + 2, &window.before, end);
        }
        Ok(result)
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
        solver.unify(&inputs.modulo(self.groups), &Dim::ZERO, "").map_err(|_| {
            TypeError::invalid(format!(
                "{inputs} input channels do not form {} groups",
                self.groups
            ))
        })?;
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
        let has_phases = windows.iter().all(|window| {
            window.stride == 1
                || (window.dilation == 1 && window.size.exact_div(window.stride).is_some())
        });
        let canonical = Self {
            out_dtype: explicit_dtype(self.out_dtype, x.dtype, weight.dtype),
            ..Self::spreading(&windows, &self.output_padding()?, self.groups)?
        };
        if canonical == *self && !has_phases {
            return Ok(None);
        }
        b.try_formula(operands, |_, [x, weight]| {
            let (x, weight) = (data.to_logical(x), kernel.to_logical(weight));
            out.to_stored(if has_phases {
                self.by_phases(x, weight, &windows)?
            } else {
                x.apply_with(canonical, &[weight])
            })
        })
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight, out) = (&operands[0], &operands[1], &results[0]);
        let windows = self.windows(weight.shape())?;
        let (inputs, outputs) =
            (weight.shape()[0].floor_div(self.groups), weight.shape()[1].maximum(1));
        let mut extents = vec![inputs.clone()];
        extents.extend(windows.iter().map(|window| match window.dilation {
            1 => window.size.ceil_div(window.stride),
            _ => window.size.clone(),
        }));
        let dtype = out.dtype.arithmetic();
        let sum =
            te::reduce("conv_transpose", &out.shape, out.dtype, Reducer::Sum, &extents, |i, r| {
                let channel = i[1].floor_div(&outputs) * inputs + &r[0];
                let mut source = vec![i[0].clone(), channel.clone()];
                let mut cells = vec![channel, i[1].modulo(&outputs)];
                let mut conditions = Vec::new();
                for (axis, window) in windows.iter().enumerate() {
                    let (at, tap) = (&i[axis + 2] + &window.before, &r[axis + 1]);
                    if window.dilation == 1 {
                        // Only every stride-th cell reaches this element.
                        cells.push(at.modulo(window.stride) + tap * window.stride);
                        source.push(at.floor_div(window.stride) - tap);
                    } else {
                        let start = at - tap * window.dilation;
                        conditions.push(-start.modulo(window.stride));
                        cells.push(tap.clone());
                        source.push(start.floor_div(window.stride));
                    }
                }
                conditions.extend(inside(&source[2..], &x.shape()[2..]));
                conditions.extend(inside(&cells[2..], &weight.shape()[2..]));
                let product = x.at(&source).cast(dtype) * weight.at(&cells).cast(dtype);
                Expr::guard(&conditions, product.clone(), product.literal(0.0))
            });
        Ok(vec![sum])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.gradient_formula(call, |[x, weight], _, gradient| {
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
