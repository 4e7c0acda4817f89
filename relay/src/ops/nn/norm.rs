//! The normalisations. Those of one row are primitives; the others are built from them or expand.

use te::{Index, Reducer, UnaryOp};

use super::softmax::RowTotals;
use crate::ops::StopGradient;
use crate::ops::prelude::*;
use crate::ops::transposed_axis;

/// The type of operand 0, after requiring `count` more that have one element for each on its `axis`.
fn with_vectors<'a>(
    solver: &mut Solver<'a>,
    axis: i64,
    count: usize,
) -> Result<&'a TensorType, TypeError> {
    let x = solver.float_tensor(0)?;
    let vector = x.with_shape(vec![x.shape[resolve_axis(axis, x.rank())?].clone()]);
    (1..=count).try_for_each(|operand| solver.require_type(operand, &vector))?;
    Ok(x)
}

/// `1 / sqrt(mean of deviation² + epsilon)` for each row of `x`.
fn inverse_spread(
    x: &te::Tensor,
    axis: usize,
    epsilon: f64,
    deviation: impl Fn(&[Index]) -> Expr,
) -> RowTotals {
    let squares = RowTotals::new("squares", x, axis, Reducer::Sum, |at| {
        let deviation = deviation(at);
        &deviation * &deviation
    });
    squares.map("scale", |squares| {
        squares.literal(1.0) / (&squares / row_length(x, axis) + epsilon).unary(UnaryOp::Sqrt)
    })
}

fn row_length(x: &te::Tensor, axis: usize) -> Expr {
    Expr::index(&x.shape()[axis]).cast(x.dtype().arithmetic())
}

/// The gradient of a normalisation of rows with respect to `x`, `gamma` or `beta`: operand 0, 1 or 2.
fn row_gradient<'f>(
    values: [Value<'f>; 3],
    operand: usize,
    axis: usize,
    epsilon: f64,
    centres: bool,
) -> Value<'f> {
    let [x, gamma, gradient] = values.map(Value::widen);
    let centred = |rows: Value<'f>| if centres { rows - rows.mean(&[axis]) } else { rows };
    let deviation = centred(x);
    let spread = ((deviation * deviation).mean(&[axis]) + epsilon).sqrt();
    let (standard, scaled) = (deviation / spread, gradient * gamma.along(axis, x.rank()));
    let others: Vec<usize> = (0..x.rank()).filter(|&other| other != axis).collect();
    let back = match operand {
        0 => (centred(scaled) - standard * (scaled * standard).mean(&[axis])) / spread,
        1 => (gradient * standard).sum(&others).flatten(),
        _ => gradient.sum(&others).flatten(),
    };
    back.cast(values[0].dtype())
}

attributes! {
    /// `(x - mean) / sqrt(variance + epsilon) * gamma + beta`, with the mean and the biased variance
    /// taken along one axis.
    pub struct LayerNorm = "nn.layer_norm" {
        /// The axis that is normalised. `gamma` and `beta` have one element for each on it.
        axis: i64 = -1,
        /// Added to the variance.
        epsilon: f64 = 1e-5,
        /// Whether `beta` is added.
        center: bool = true,
        /// Whether `gamma` multiplies.
        scale: bool = true,
    }
}

impl LayerNorm {
    /// Normalises the last axis of `x`, with no scale and no shift.
    #[doc(hidden)]
    pub fn standardize(x: Value<'_>, epsilon: f64) -> Value<'_> {
        let vector = |value| x.like(value).broadcast_to(&[x.dim(-1)]);
        x.apply_with(Self { epsilon, ..Self::new() }, &[vector(1.0), vector(0.0)])
    }
}

impl Operator for LayerNorm {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(with_vectors(solver, self.axis, 2)?.clone().into())
    }

    /// The canonical form uses both vectors.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(operands[0])?.rank())? as i64;
        let canonical = Self { axis, center: true, scale: true, ..*self };
        if canonical == *self {
            return Ok(None);
        }
        b.compose(operands, |_, [x, gamma, beta]| {
            let gamma = if self.scale { gamma } else { x.like(1.0).broadcast_to(&gamma.shape()) };
            let beta = if self.center { beta } else { x.like(0.0).broadcast_to(&beta.shape()) };
            x.apply_with(canonical, &[gamma, beta])
        })
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let (x, gamma, beta) = (&operands[0], &operands[1], &operands[2]);
        let axis = resolve_axis(self.axis, x.rank())?;
        let total = RowTotals::new("total", x, axis, Reducer::Sum, |at| x.at(at));
        let mean = total.map("mean", |total| total / row_length(x, axis));
        let deviation = |at: &[Index]| x.at(at) - mean.at(at);
        let scale = inverse_spread(x, axis, self.epsilon, deviation);
        Ok(vec![te::compute("layer_norm", x.shape(), x.dtype(), |i| {
            deviation(i) * scale.at(i) * gamma.at(&i[axis..=axis]) + beta.at(&i[axis..=axis])
        })])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let axis = transposed_axis(self.axis, order)?;
        (order.len() > 1).then(|| Self { axis, ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, gamma, _], _, gradient| {
            Ok(row_gradient([x, gamma, gradient], operand, x.axis(self.axis), self.epsilon, true))
        })
    }
}

attributes! {
    /// `x / sqrt(mean of x² + epsilon) * gamma`, with the mean taken along one axis.
    pub struct RmsNorm = "nn.rms_norm" {
        /// The axis that is normalised. `gamma` has one element for each on it.
        axis: i64 = -1,
        /// Added to the mean of the squares.
        epsilon: f64 = 1e-5,
    }
}

impl Operator for RmsNorm {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(with_vectors(solver, self.axis, 1)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(operands[0])?.rank())? as i64;
        (axis != self.axis).then(|| b.call(Self { axis, ..*self }, operands)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let (x, gamma) = (&operands[0], &operands[1]);
        let axis = resolve_axis(self.axis, x.rank())?;
        let scale = inverse_spread(x, axis, self.epsilon, |at| x.at(at));
        Ok(vec![te::compute("rms_norm", x.shape(), x.dtype(), |i| {
            x.at(i) * scale.at(i) * gamma.at(&i[axis..=axis])
        })])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let axis = transposed_axis(self.axis, order)?;
        (order.len() > 1).then(|| Self { axis, ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, gamma], _, gradient| {
            Ok(row_gradient([x, gamma, gradient], operand, x.axis(self.axis), self.epsilon, false))
        })
    }
}

attributes! {
    /// `(x - mean) / sqrt(variance + epsilon) * gamma + beta` with stored statistics, as at inference.
    /// The result is that, `mean` and `variance`. In training, the batch's own statistics normalise it, and the
    /// last two results are the stored ones moved towards those. They pass on no gradient.
    pub struct BatchNorm = "nn.batch_norm" {
        /// The channel axis. Each vector has one element for each on it.
        axis: i64 = 1,
        /// Added to the variance.
        epsilon: f64 = 1e-5,
        /// Whether `beta` is added.
        center: bool = true,
        /// Whether `gamma` multiplies.
        scale: bool = true,
        /// Whether it trains.
        training: bool = false,
        /// The share of the batch's mean and biased variance in the new stored ones.
        momentum: f64 = 0.1,
    }
}

impl Operator for BatchNorm {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = with_vectors(solver, self.axis, 4)?;
        let vector = x.with_shape(vec![x.shape[resolve_axis(self.axis, x.rank())?].clone()]);
        Ok(Type::tuple([x.clone(), vector.clone(), vector]))
    }

    /// One multiplication and one addition, whose factors fold to constants.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, gamma, beta, mean, variance]| {
            let axis = x.axis(self.axis);
            let gamma = if self.scale { gamma.widen() } else { gamma.widen().like(1.0) };
            if self.training {
                let others: Vec<usize> = (0..x.rank()).filter(|&other| other != axis).collect();
                let centre = x.widen().mean(&others);
                let deviation = x.widen() - centre;
                let spread = (deviation * deviation).mean(&others);
                let factor =
                    (gamma / (spread.flatten() + self.epsilon).sqrt()).along(axis, x.rank());
                let result = if self.center {
                    deviation * factor + beta.widen().along(axis, x.rank())
                } else {
                    deviation * factor
                };
                let [mean, variance] = [(mean, centre), (variance, spread)].map(|(stored, own)| {
                    let moved =
                        stored.widen() * (1.0 - self.momentum) + own.flatten() * self.momentum;
                    moved.cast(x.dtype()).apply(StopGradient {})
                });
                return builder.tuple(&[result.cast(x.dtype()), mean, variance]);
            }
            let factor = gamma / (variance.widen() + self.epsilon).sqrt();
            let offset = if self.center {
                beta.widen() - mean.widen() * factor
            } else {
                -mean.widen() * factor
            };
            let result = x.widen() * factor.along(axis, x.rank()) + offset.along(axis, x.rank());
            builder.tuple(&[result.cast(x.dtype()), mean, variance])
        })
    }
}

keywords! {
    /// Which channels share their statistics.
    pub enum GroupNormKind {
        /// Normalises each group of channels of each sample, over those channels and all other axes.
        Group = "nn.group_norm",
        /// Normalises each channel of each sample, over all other axes.
        Instance = "nn.instance_norm",
    }
}

attributes! {
    /// A normalisation of each sample by groups of channels.
    pub struct GroupNorm = kind: GroupNormKind {
        /// How many groups the channels form. Unset, each is a group of its own.
        num_groups: Option<i64> = None,
        /// The channel axis. `gamma` and `beta` have one element for each on it.
        axis: i64 = 1,
        /// Added to the variance.
        epsilon: f64 = 1e-5,
        /// Whether `beta` is added.
        center: bool = true,
        /// Whether `gamma` multiplies.
        scale: bool = true,
    }
}

impl Operator for GroupNorm {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = with_vectors(solver, self.axis, 2)?;
        let axis = resolve_axis(self.axis, x.rank())?;
        require!(axis > 0, "axis 0 holds the samples, so it cannot hold the channels");
        if let Some(groups) = self.num_groups {
            let fault = || {
                TypeError::invalid(format!(
                    "{} channels do not form {groups} groups",
                    x.shape[axis]
                ))
            };
            let rest = Some(groups)
                .filter(|&groups| groups > 0)
                .map(|groups| x.shape[axis].modulo(groups));
            solver.unify(&rest.ok_or_else(fault)?, &Dim::ZERO, "").map_err(|_| fault())?;
        }
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, gamma, beta]| {
            let axis = x.axis(self.axis);
            let channels_first = x.widen().move_axis(axis, 1);
            let (groups, members) = match self.num_groups {
                Some(groups) => (groups.into(), x.dim(axis).floor_div(groups)),
                None => (x.dim(axis), Dim::ONE),
            };
            let row = members * channels_first.dims_from(2).iter().product::<Dim>();
            let rows = LayerNorm::standardize(
                channels_first.reshape(&[x.dim(0), groups, row]),
                self.epsilon,
            );
            let mut result = rows.reshape(&channels_first.shape()).move_axis(1, axis);
            if self.scale {
                result = result * gamma.widen().along(axis, x.rank());
            }
            if self.center {
                result = result + beta.widen().along(axis, x.rank());
            }
            result.cast(x.dtype())
        })
    }
}

attributes! {
    /// Local response normalisation: `x / (bias + alpha / size * s) ^ beta`, where s is the sum of
    /// x² over a window of channels centred on the element.
    pub struct Lrn = "nn.lrn" {
        /// The number of channels in the window. An even window reaches further up than down.
        size: i64 = 5,
        /// The channel axis.
        axis: i64 = 1,
        /// Added to the scaled sum.
        bias: f64 = 2.0,
        /// Scales the mean of the squares.
        alpha: f64 = 1e-4,
        /// The exponent.
        beta: f64 = 0.75,
    }
}

impl Operator for Lrn {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.float_tensor(0)?;
        resolve_axis(self.axis, x.rank())?;
        require!(self.size > 0, "size must be positive, but is {}", self.size);
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            let (axis, wide) = (x.axis(self.axis), x.widen());
            let (outer, inner) =
                (x.dims_to(axis).iter().product(), x.dims_from(axis + 1).iter().product());
            let window = super::Pool {
                padding: [(self.size - 1) / 2, 0, self.size / 2, 0].map(Dim::from).into(),
                count_include_pad: true,
                ..super::Pool::new(super::PoolKind::Average2d, vec![self.size.into(), Dim::ONE])
            };
            let means = (wide * wide).reshape(&[outer, Dim::ONE, x.dim(axis), inner]).apply(window);
            (wide / (means.reshape(&x.shape()) * self.alpha + self.bias).pow(self.beta))
                .cast(x.dtype())
        })
    }
}

attributes! {
    /// `x / sqrt(max(sum of x², eps))`.
    pub(crate) struct L2Normalize = "nn.l2_normalize" {
        /// The least sum that is divided by.
        eps: f64,
        /// The axes that are summed over.
        axis: Axes = Axes::All,
    }
}

impl Operator for L2Normalize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.float_tensor(0)?;
        self.axis.resolve(x.rank())?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axes = self.axis.resolve(b.tensor(operands[0])?.rank())?;
        b.compose(operands, |_, [x]| {
            let wide = x.widen();
            (wide / (wide * wide).sum(&axes).maximum(self.eps).sqrt()).cast(x.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<LayerNorm>("nn.layer_norm(x, gamma, beta)")
            .gives("nn.layer_norm([[1f, 5f], [8f, 0f]], [2f, 3f], [0f, 10f], epsilon=0f)", "[[-2f, 13f], [2f, 7f]]")
            .gives("nn.layer_norm([[1f], [5f]], [2f, 3f], [7f, 7f], axis=0, epsilon=12f, center=False)", "[[-1f], [1.5f]]")
            .fails("nn.layer_norm([1f, 2f], [1f], [0f])", "operand 1"),
    );
    registry.add(
        Definition::new::<RmsNorm>("nn.rms_norm(x, gamma)")
            .gives("nn.rms_norm([[1f, -7f]], [5f, 10f], epsilon=0f)", "[[1f, -14f]]"),
    );
    registry.add(
        Definition::new::<BatchNorm>("nn.batch_norm(x, gamma, beta, mean, variance)").gives(
            "nn.batch_norm([[3f, 5f]], [2f, 1f], [0f, 10f], [1f, 2f], [3f, 8f], epsilon=1f)",
            "([[2f, 11f]], [1f, 2f], [3f, 8f])",
        ),
    );
    let grouped = |kind: GroupNormKind| {
        Definition::new::<GroupNorm>(&format!("{}(x, gamma, beta)", kind.keyword())).doc(kind.doc())
    };
    registry.add(
        grouped(GroupNormKind::Group)
            .gives(
                "nn.group_norm([[1f, 3f, 9f, 5f]], [1f, 2f, 3f, 4f], [0f, 0f, 0f, 1f], num_groups=2, epsilon=0f)",
                "[[-1f, 2f, 3f, -3f]]",
            )
            .fails("nn.group_norm([[1f, 3f, 9f]], [1f, 1f, 1f], [0f, 0f, 0f], num_groups=2)", "groups"),
    );
    registry.add(grouped(GroupNormKind::Instance).gives(
        "nn.instance_norm([[[1f, 3f], [9f, 5f]]], [1f, 2f], [0f, 1f], epsilon=0f)",
        "[[[-1f, 1f], [3f, -1f]]]",
    ));
    registry.add(
        Definition::new::<Lrn>("nn.lrn(x)").gives(
            "nn.lrn([[1f, 2f, 0f]], size=3, bias=5f, alpha=3f, beta=1f)",
            "[[0.1f, 0.2f, 0f]]",
        ),
    );
    registry.add(Definition::new::<L2Normalize>("nn.l2_normalize(x)").gives(
        "nn.l2_normalize([[3f, 4f], [0f, 0f]], eps=0.01f, axis=1)",
        "[[0.6f, 0.8f], [0f, 0f]]",
    ));
}
