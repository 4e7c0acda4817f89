//! Convolution over one, two or three axes.

use te::Reducer;

use super::layout::{Layout, spatial_letters};
use super::matmul::explicit_dtype;
use super::window::{Window, inside, per_axis};
use crate::ops::prelude::*;

keywords! {
    /// The number of axes that a convolution slides along.
    #[non_exhaustive]
    pub enum ConvKind { Conv1d = "nn.conv1d", Conv2d = "nn.conv2d", Conv3d = "nn.conv3d" }
}

impl ConvKind {
    /// The number of spatial axes.
    pub fn rank(self) -> usize {
        self as usize + 1
    }
}

attributes! {
    /// Slides `weight`, of shape (O, C / groups, ...), over `x`, of shape (N, C, ...), and sums the
    /// products. The kernel is not flipped, the padding is zeros, and there is no bias.
    pub struct Convolution = kind: ConvKind {
        /// The step on each spatial axis.
        strides: Vec<i64> = Vec::new(),
        /// One value, one for each axis, or all the befores and then all the afters.
        padding: Vec<Dim> = Vec::new(),
        /// The distance between the kernel's cells on each axis.
        dilation: Vec<i64> = Vec::new(),
        /// How many independent groups the channels form.
        groups: i64 = 1,
        /// O. With it and `kernel_size`, the weight needs no type of its own.
        channels: Option<Dim> = None,
        /// The kernel's spatial extents.
        kernel_size: Option<Vec<Dim>> = None,
        /// The layout of `x`. Unset, `NCW`, `NCHW` or `NCDHW`.
        data_layout: Option<String> = None,
        /// The layout of `weight`. Unset, `OIW`, `OIHW` or `OIDHW`.
        kernel_layout: Option<String> = None,
        /// The layout of the result. Unset, that of `x`.
        out_layout: Option<String> = None,
        /// The type that the operands are cast to before they are multiplied. Unset, that of `x`.
        out_dtype: Option<DType> = None,
    }
}

/// A convolution's attributes, resolved against its operands.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConvGeometry {
    /// The layout of the data.
    pub data: Layout,
    /// The layout of the weight.
    pub kernel: Layout,
    /// The layout of the result.
    pub out: Layout,
    /// The data's logical shape: batch, channels, then the spatial axes.
    pub data_shape: Vec<Dim>,
    /// The weight's logical shape.
    pub kernel_shape: Vec<Dim>,
    /// One window for each spatial axis.
    pub windows: Vec<Window>,
}

impl Convolution {
    /// A convolution of channels-first operands, with one of `windows` for each spatial axis.
    #[doc(hidden)]
    pub fn sliding(windows: &[Window], groups: i64) -> Result<Self, TypeError> {
        let kind = ConvKind::ALL.iter().find(|kind| kind.rank() == windows.len());
        let kind =
            kind.ok_or_else(|| TypeError::invalid("a convolution has one to three spatial axes"))?;
        let (strides, dilation, padding) = Window::attributes(windows);
        Ok(Self { strides, dilation, padding, groups, ..Self::new(*kind) })
    }

    fn kernel_layout(&self) -> Result<Layout, TypeError> {
        let logical = format!("OI{}", spatial_letters(self.kind.rank()));
        Layout::parse(self.kernel_layout.as_ref().unwrap_or(&logical), &logical)
    }

    /// Resolves the attributes for operands of these stored shapes, which passed the relation.
    #[doc(hidden)]
    pub fn geometry(&self, x: &[Dim], weight: &[Dim]) -> Result<ConvGeometry, TypeError> {
        let rank = self.kind.rank();
        let (data, kernel) = (Layout::of_data(&self.data_layout, rank)?, self.kernel_layout()?);
        let out = Layout::of_data(&self.out_layout.clone().or(self.data_layout.clone()), rank)?;
        let (data_shape, kernel_shape) = (data.logical_shape(x), kernel.logical_shape(weight));
        let windows = Window::for_each_axis(
            &kernel_shape[2..],
            &self.strides,
            &self.dilation,
            &self.padding,
        )?;
        Ok(ConvGeometry { data, kernel, out, data_shape, kernel_shape, windows })
    }

    /// Whether the weight has TVM's depthwise form, (C, multiplier, ...).
    fn has_multiplier_form(&self, geometry: &ConvGeometry) -> bool {
        let groups = Dim::from(self.groups);
        self.groups > 1
            && self.channels.is_some()
            && [&geometry.data_shape[1], &geometry.kernel_shape[0]] == [&groups; 2]
            && geometry.kernel_shape[1] != Dim::ONE
    }

    /// The relation on the first two operands.
    pub(crate) fn result(&self, solver: &mut Solver) -> Result<TensorType, TypeError> {
        let (x, rank) = (solver.tensor(0)?, self.kind.rank());
        require!(self.groups > 0, "groups must be positive, but is {}", self.groups);
        let (data, kernel) = (Layout::of_data(&self.data_layout, rank)?, self.kernel_layout()?);
        data.check(x)?;
        let sizes =
            self.kernel_size.as_ref().map(|sizes| per_axis("kernel_size", sizes, rank, Dim::ONE));
        let sizes = sizes.transpose()?;
        let weight = solver.tensor_or(1, || {
            let per_group = data.logical_shape(&x.shape)[1].floor_div(self.groups);
            let logical = [vec![self.channels.clone()?, per_group], sizes.clone()?].concat();
            Some(x.with_shape(kernel.stored_shape(&logical).ok()?))
        })?;
        kernel.check(&weight)?;
        let geometry = self.geometry(&x.shape, &weight.shape)?;
        let ConvGeometry { data_shape, kernel_shape, .. } = &geometry;
        let mut channels = kernel_shape[0].clone();
        if self.has_multiplier_form(&geometry) {
            channels = channels * &kernel_shape[1];
        } else {
            let what = format!(
                "the channels of {x}, and those that {weight} takes in {} group(s),",
                self.groups
            );
            solver.unify(&data_shape[1], &(&kernel_shape[1] * self.groups), &what)?;
            solver.require_multiple(
                &channels,
                self.groups,
                format_args!("{channels} output channels do not form {} groups", self.groups),
            )?;
        }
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
        for (window, extent) in geometry.windows.iter().zip(&data_shape[2..]) {
            shape.push(window.checked_count(solver, extent, false)?);
        }
        Ok(TensorType::new(geometry.out.stored_shape(&shape)?, self.out_dtype.unwrap_or(x.dtype)))
    }
}

impl Operator for Convolution {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(self.result(solver)?.into())
    }

    /// The canonical form lists every stride, dilation and pad, and leaves default layouts unset.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let [x, weight] = [0, 1].map(|operand| b.graph().tensor_type(operands[operand]).clone());
        let geometry = self.geometry(&x.shape, &weight.shape)?;
        let regroups = self.has_multiplier_form(&geometry);
        let canonical = Self {
            data_layout: geometry.data.unless_logical(),
            kernel_layout: geometry.kernel.unless_logical().filter(|_| !regroups),
            out_layout: (geometry.out != geometry.data).then(|| geometry.out.text().to_owned()),
            out_dtype: explicit_dtype(self.out_dtype, x.dtype, weight.dtype),
            ..Self::sliding(&geometry.windows, self.groups)?
        };
        if canonical == *self {
            return Ok(None);
        }
        b.compose(operands, |_, [x, mut weight]| {
            if regroups {
                let mut shape = geometry.kernel_shape.clone();
                (shape[0], shape[1]) = (&shape[0] * &shape[1], Dim::ONE);
                weight = geometry.kernel.to_logical(weight).reshape(&shape);
            }
            x.apply_with(canonical, &[weight])
        })
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, weight, out) = (&operands[0], &operands[1], &results[0]);
        let geometry = self.geometry(x.shape(), weight.shape())?;
        let ConvGeometry { data_shape, kernel_shape, windows, .. } = &geometry;
        let outputs_per_group = kernel_shape[0].floor_div(self.groups).maximum(1);
        let dtype = out.dtype.arithmetic();
        let sum =
            te::reduce("conv", &out.shape, out.dtype, Reducer::Sum, &kernel_shape[1..], |i, r| {
                let at = geometry.out.logical_coordinates(i);
                let group =
                    if self.groups == 1 { Dim::ZERO } else { at[1].floor_div(outputs_per_group) };
                let mut source = vec![at[0].clone(), group * &kernel_shape[1] + &r[0]];
                source.extend(
                    (0..windows.len())
                        .map(|axis| windows[axis].source(&at[axis + 2], &r[axis + 1])),
                );
                let element = x.at(&geometry.data.stored_coordinates(&source)).cast(dtype);
                let zero = element.literal(0.0);
                let padded = Expr::guard(&inside(&source[2..], &data_shape[2..]), element, zero);
                padded
                    * weight
                        .at(&geometry.kernel.stored_coordinates(&[&at[1..2], r].concat()))
                        .cast(dtype)
            });
        Ok(vec![sum])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, weight], _, gradient| {
            let ConvGeometry { data, kernel, out, data_shape, windows, .. } =
                self.geometry(&x.shape(), &weight.shape())?;
            let gradient = out.to_logical(gradient);
            if operand == 1 {
                let x = data.to_logical(x).cast(gradient.dtype());
                return kernel.to_stored(
                    weight_gradient(x, gradient, &windows, self.groups)?.cast(weight.dtype()),
                );
            }
            // The elements that no window reaches come back as output padding.
            let unreached = |axis: usize| {
                &data_shape[axis + 2] - windows[axis].transposed_count(&gradient.dim(axis + 2))
            };
            let unreached: Vec<Dim> = (0..windows.len()).map(unreached).collect();
            let spread = super::ConvTranspose::spreading(&windows, &unreached, self.groups)?;
            data.to_stored(
                gradient
                    .apply_with(spread, &[kernel.to_logical(weight).cast(gradient.dtype())])
                    .cast(x.dtype()),
            )
        })
    }
}

/// The gradient of a channels-first convolution of `x` with respect to its weight. It is itself a
/// convolution, by the result's gradient, in which samples and channels change places and so do
/// strides and dilation.
pub(super) fn weight_gradient<'f>(
    x: Value<'f>,
    gradient: Value<'f>,
    windows: &[Window],
    groups: i64,
) -> Result<Value<'f>, TypeError> {
    let exchanged = |(window, size): (&Window, Dim)| Window {
        size,
        stride: window.dilation,
        dilation: window.stride,
        ..window.clone()
    };
    let exchanged: Vec<Window> = windows.iter().zip(gradient.dims_from(2)).map(exchanged).collect();
    let by_channel = x
        .split_axis(1, &[groups.into(), x.dim(1).floor_div(groups)])
        .move_axis(0, 2)
        .move_axis(0, 1)
        .merge_axes(1, 2);
    let sums = by_channel
        .apply_with(Convolution::sliding(&exchanged, groups)?, &[gradient.move_axis(0, 1)]);
    Ok(windows
        .iter()
        .zip(2..)
        .fold(sums.move_axis(0, 1), |sums, (window, axis)| sums.slice(axis, 0, &window.size)))
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Convolution>("nn.conv1d(x, weight)")
            .gives(
                "nn.conv1d([[[1f, 2f, 3f]]], [[[1f, 10f]]], padding=[1, 0])",
                "[[[10f, 21f, 32f]]]",
            )
            .gives(
                "nn.conv1d([[[1f, 2f, 3f, 4f, 5f]]], [[[1f, 10f]]], strides=2, dilation=2)",
                "[[[31f, 53f]]]",
            )
            .gives("nn.conv1d([[[1f], [2f]]], [[[3f]], [[4f]]], groups=2)", "[[[3f], [8f]]]"),
    );
    registry.add(
        Definition::new::<Convolution>("nn.conv2d(x, weight)")
            .gives("nn.conv2d([[[[1f, 2f], [3f, 4f]]]], [[[[1f], [10f]]]])", "[[[[31f, 42f]]]]")
            .gives(
                "nn.conv2d([[[[1f, 2f]]]], [[[[1f, 2f], [10f, 20f]]]], data_layout=\"NHWC\", kernel_layout=\"HWIO\")",
                "[[[[21f, 42f]]]]",
            )
            .gives(
                "nn.conv2d([[[[1f]], [[10f]]]], [[[[1f]], [[2f]]], [[[3f]], [[4f]]]], groups=2, channels=4, kernel_size=1)",
                "[[[[1f]], [[2f]], [[30f]], [[40f]]]]",
            )
            .has_type(
                "%x: Tensor[(n, 3, 224, 224), float32], %w",
                "nn.conv2d(%x, %w, strides=2, padding=3, channels=64, kernel_size=[7, 7])",
                "Tensor[(n, 64, 112, 112), float32]",
            )
            .fails("nn.conv2d([[[[1f]], [[2f]]]], [[[[1f]]]])", "channels"),
    );
    registry.add(
        Definition::new::<Convolution>("nn.conv3d(x, weight)")
            .gives("nn.conv3d([[[[[1f]], [[2f]]]]], [[[[[1f]], [[10f]]]]])", "[[[[[21f]]]]]"),
    );
}
