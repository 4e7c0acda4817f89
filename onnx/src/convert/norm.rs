//! Normalisations and softmax.

use ops::{GroupNormKind, SoftmaxKind};

use crate::converter::prelude::*;
use crate::shared::activations::softmax;
use crate::shared::arithmetic::biased;
use crate::shared::axes::{axes_or_all, flattened_at};

fn epsilon(n: &Node) -> f64 {
    n.float_or("epsilon", 1e-5)
}

/// Applies `function` along the node's axis. Before opset 13 all later axes joined that one.
fn along_rows<'f>(n: &Node<'f>, function: impl FnOnce(Value<'f>, i64) -> Value<'f>) -> One<'f> {
    let x = n.input(0);
    let axis = x.axis(n.int("axis").unwrap_or(if n.opset < 13 { 1 } else { -1 }));
    let is_alone = n.opset >= 13 || axis + 1 == x.rank();
    Ok(if is_alone {
        function(x, axis as i64)
    } else {
        function(flattened_at(x, axis), 1).reshape(&x.shape())
    })
}

fn hardmax(x: Value<'_>, axis: i64) -> Value<'_> {
    let first = ops::ArgReduce {
        axis: axis.into(),
        keepdims: true,
        dtype: DType::I64,
        ..ops::ArgReduce::new(ops::ArgKind::Max)
    };
    // An empty axis has no greatest element, but needs none.
    let filler = (Dim::ONE - x.dim(axis)).maximum(0);
    x.pad(axis, 0, filler, 0.0)
        .apply(first)
        .eq(x.builder().iota(&x.dim(axis)).along(x.axis(axis), x.rank()))
        .cast(x.dtype())
}

fn batch_normalization<'f>(n: &Node<'f>) -> Many<'f> {
    let x = n.input(0);
    // With `spatial=0`, each element of a sample has statistics of its own.
    let wide = match x.widen() {
        wide if x.rank() == 1 => wide.unsqueeze(1),
        wide if n.int("spatial") == Some(0) => flattened_at(wide, 1),
        wide => wide,
    };
    let [scale, bias, stored_mean, stored_variance] =
        [1, 2, 3, 4].map(|input| n.input(input).cast(wide.dtype()).flatten());
    let normalize = |mean, variance| {
        let norm = ops::BatchNorm { epsilon: epsilon(n), ..ops::BatchNorm::new() };
        wide.apply_with(norm, &[scale, bias, mean, variance])
            .field(0)
            .reshape(&x.shape())
            .cast(x.dtype())
    };
    // Before opset 14, a node trains if it gives its statistics.
    let gives_statistics = n.opset < 14 && (1..n.output_count()).any(|output| n.wants(output));
    if !n.flag("training_mode") && (!gives_statistics || n.flag("is_test")) {
        return Ok(vec![normalize(stored_mean, stored_variance)]);
    }
    let others: Vec<usize> = (0..wide.rank()).filter(|&axis| axis != 1).collect();
    let deviation = wide - wide.mean(&others);
    let (mean, variance) =
        (wide.mean(&others).flatten(), (deviation * deviation).mean(&others).flatten());
    let momentum = n.float_or("momentum", 0.9);
    let running = |stored: Value<'f>, current| stored * momentum + current * (1.0 - momentum);
    // The last two, which only the old opsets have, are as ONNX Runtime gives them.
    let inverse_deviation = 1.0 / (variance + epsilon(n)).sqrt();
    let statistics =
        [running(stored_mean, mean), running(stored_variance, variance), mean, inverse_deviation];
    let stored = statistics.map(|each| each.reshape(&n.input(3).shape()).cast(n.input(3).dtype()));
    Ok([normalize(mean, variance)].into_iter().chain(stored).collect())
}

/// A normalisation of all the axes from `axis` on, and the statistics that it used.
pub(super) struct RowNorm<'f> {
    pub x: Value<'f>,
    pub axis: usize,
    pub epsilon: f64,
    /// Whether the mean is taken away first.
    pub centres: bool,
}

impl<'f> RowNorm<'f> {
    pub fn apply(&self, scale: Value<'f>, bias: Option<Value<'f>>) -> Value<'f> {
        let Self { x, axis, epsilon, centres } = *self;
        let is_per_row = |vector: Value| vector.rank() + axis > x.rank();
        let scales_apart = is_per_row(scale) || bias.is_some_and(is_per_row);
        let x = if scale.dtype() == x.dtype() && !scales_apart { x } else { x.widen() };
        let (rows, row) = (x.merge_axes(axis, x.rank().saturating_sub(axis)), x.dims_from(axis));
        let normalize = |scale: Value<'f>, bias: Value<'f>| {
            let [scale, bias] =
                [scale, bias].map(|vector| vector.cast(x.dtype()).broadcast_to(&row).flatten());
            let normal = match centres {
                true => rows.apply_with(
                    ops::LayerNorm { epsilon, ..ops::LayerNorm::new() },
                    &[scale, bias],
                ),
                false => rows.apply_with(ops::RmsNorm { epsilon, axis: -1 }, &[scale]),
            };
            normal.reshape(&x.shape())
        };
        let result = if scales_apart {
            biased(
                normalize(x.like(1.0), x.like(0.0)) * scale.cast(x.dtype()),
                bias.map(|bias| bias.cast(x.dtype())),
            )
        } else {
            normalize(scale, bias.unwrap_or(x.like(0.0)))
        };
        result.cast(scale.dtype())
    }

    /// The mean, and the reciprocal of the standard deviation.
    pub fn statistics(&self) -> [Value<'f>; 2] {
        let (x, axes) = (self.x.widen(), (self.axis..self.x.rank()).collect::<Vec<_>>());
        let deviation = if self.centres { x - x.mean(&axes) } else { x };
        [x.mean(&axes), 1.0 / ((deviation * deviation).mean(&axes) + self.epsilon).sqrt()]
            .map(|each| each.cast(DType::F32))
    }
}

fn row_normalization<'f>(n: &Node<'f>, centres: bool) -> Many<'f> {
    let x = n.input(0);
    let norm =
        RowNorm { x, axis: x.axis(n.int("axis").unwrap_or(-1)), epsilon: epsilon(n), centres };
    let mut results = vec![norm.apply(n.input(1), if centres { n.optional(2) } else { None })];
    if n.output_count() > 1 {
        results.extend(norm.statistics().into_iter().skip(usize::from(!centres)));
    }
    Ok(results)
}

fn group_normalization<'f>(n: &Node<'f>, num_groups: Option<i64>) -> One<'f> {
    let x = n.input(0);
    // Before opset 21 there is one scale and one bias for each group.
    let per_channel = |vector: Value<'f>| match num_groups {
        Some(groups) if n.opset < 21 && vector.size() == groups.into() => {
            vector.repeat(0, x.dim(1).floor_div(groups))
        }
        _ => vector,
    };
    let kind = if num_groups.is_some() { GroupNormKind::Group } else { GroupNormKind::Instance };
    let norm = ops::GroupNorm { num_groups, epsilon: epsilon(n), ..ops::GroupNorm::new(kind) };
    Ok(x.apply_with(norm, &[per_channel(n.input(1)), per_channel(n.input(2))]))
}

fn lrn<'f>(n: &Node<'f>) -> One<'f> {
    let [alpha, beta, bias] = [("alpha", 1e-4), ("beta", 0.75), ("bias", 1.0)]
        .map(|(name, default)| n.float_or(name, default));
    Ok(n.input(0).apply(ops::Lrn {
        size: n.required("size", Node::count)?,
        axis: 1,
        bias,
        alpha,
        beta,
    }))
}

fn lp_normalization<'f>(n: &Node<'f>) -> One<'f> {
    let (x, order) = (n.input(0).widen(), n.int("p").unwrap_or(2));
    require!(order == 1 || order == 2, "p must be 1 or 2, but is {order}");
    let axis = [x.axis(n.int("axis").unwrap_or(-1))];
    let norm = if order == 1 { x.abs().sum(&axis) } else { (x * x).sum(&axis).sqrt() };
    Ok((x / norm.eq(0.0).select(x.like(1.0), norm)).cast(n.input(0).dtype()))
}

fn mean_variance_normalization<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0).widen();
    let default = if n.flag("across_channels") { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
    let listed = Some(n.ints("axes").unwrap_or(default)).filter(|axes| !axes.is_empty());
    let axes = axes_or_all(x, listed)?;
    let deviation = x - x.mean(&axes);
    if n.int("normalize_variance") == Some(0) {
        return Ok(deviation.cast(n.input(0).dtype()));
    }
    Ok((deviation / ((deviation * deviation).mean(&axes).sqrt() + n.float_or("epsilon", 1e-9)))
        .cast(n.input(0).dtype()))
}

/// Statistics are never narrower than `float32`, which is what `stash_type` is there to ask for.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("BatchNormalization", 1, "epsilon momentum spatial training_mode is_test", batch_normalization),
    one("GroupNormalization", 18, "epsilon num_groups stash_type", |n| group_normalization(n, Some(n.required("num_groups", Node::count)?))),
    one("Hardmax", 1, "axis", |n| along_rows(n, hardmax)),
    one("InstanceNormalization", 1, "epsilon", |n| group_normalization(n, None)),
    one("LRN", 1, "alpha beta bias size", lrn),
    // ONNX Runtime's optimiser wrote this operator before opset 17 adopted it.
    many("LayerNormalization", 1, "axis epsilon stash_type", |n| row_normalization(n, true)),
    one("LogSoftmax", 1, "axis", |n| along_rows(n, |x, axis| x.apply(ops::Softmax { kind: SoftmaxKind::LogSoftmax, axis }))),
    one("LpNormalization", 1, "axis p", lp_normalization),
    one("MeanVarianceNormalization", 1, "across_channels axes epsilon normalize_variance", mean_variance_normalization),
    many("RMSNormalization", 23, "axis epsilon stash_type", |n| row_normalization(n, false)),
    SIMPLIFIED_LAYER_NORMALIZATION,
    one("Softmax", 1, "axis", |n| along_rows(n, softmax)),
];

/// ONNX Runtime's name for `RMSNormalization`, which files have in either domain.
pub(super) const SIMPLIFIED_LAYER_NORMALIZATION: Converter =
    many("SimplifiedLayerNormalization", 1, "axis epsilon stash_type", |n| {
        row_normalization(n, false)
    });
