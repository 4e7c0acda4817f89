//! Normalisations and softmax.

use super::row::prelude::*;

fn epsilon(c: &Call) -> f32 {
    c.float_or("epsilon", 1e-5)
}

/// The image with its channels first, and the other inputs, which have a value for each channel.
fn per_channel<'g>(c: &Call<'g>) -> (Blob<'g>, Vec<Blob<'g>>) {
    let x = c.channels_first(c.input(0));
    (x, c.inputs[1..].iter().map(|&own| c.one_for_each("channels", x.extent(1), own)).collect())
}

fn batch_norm<'g>(c: &Call<'g>) -> Blob<'g> {
    c.require(c.flag("is_test"), "it is set to train; only \"is_test\" 1 is supported");
    let (x, parameters) = per_channel(c);
    c.own_order(x.node("BatchNormalization", &parameters, [float("epsilon", epsilon(c))]))
}

/// The mean and the standard deviation along the last axis.
fn moments<'g>(c: &Call<'g>, rows: Blob<'g>, keeps: bool) -> [Blob<'g>; 2] {
    let deviation = rows - rows.reduce("ReduceMean", [-1], true);
    let variance = (deviation * deviation).reduce("ReduceMean", [-1], keeps);
    [rows.reduce("ReduceMean", [-1], keeps), (variance + epsilon(c)).unary("Sqrt")]
}

/// Normalises `groups` of channels, or else each alone.
fn group_norm<'g>(c: &Call<'g>, groups: Option<i64>) -> Vec<Blob<'g>> {
    let ((x, parameters), epsilon) = (per_channel(c), float("epsilon", epsilon(c)));
    let mut results = vec![c.own_order(match groups {
        Some(groups) => {
            x.node("GroupNormalization", &parameters, [epsilon, int("num_groups", groups)])
        }
        None => x.node("InstanceNormalization", &parameters, [epsilon]),
    })];
    if c.wants_more() {
        let groups = groups.map_or(x.size(1..2), |groups| c.list([groups]));
        let rows = x.reshape(&[x.size(0..1), groups, x.size(1..x.rank()) / groups]);
        let [mean, deviation] = moments(c, rows, false);
        results.extend([mean, deviation.unary("Reciprocal")]);
    }
    results
}

fn layer_norm<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let x = c.input(0);
    let axis = c.axis(x, "axis", 1);
    let rows = x.reshape(&[x.extents(0..axis), x.size(axis..x.rank())]);
    let parameters = if c.flag("elementwise_affine") {
        [1, 2].map(|n| c.one_for_each("elements in a row", rows.extent(axis), c.input(n)))
    } else {
        c.require(c.inputs.len() == 1, "it has a scale, but no \"elementwise_affine\"");
        [x.like(1), x.like(0)]
    };
    let y = rows.node("LayerNormalization", &parameters, [float("epsilon", epsilon(c))]);
    let statistics = c.wants_more().then(|| moments(c, rows, true));
    [y.reshape(&[x.shape()])].into_iter().chain(statistics.into_iter().flatten()).collect()
}

/// The second result is the base of the power that divides the input.
fn lrn<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let (x, size) = (c.channels_first(c.input(0)), c.required("size", Call::count));
    let [alpha, beta] = ["alpha", "beta"].map(|name| c.required(name, Call::float));
    let bias = c.float_or("bias", 1.0);
    let attributes =
        [int("size", size), float("alpha", alpha), float("beta", beta), float("bias", bias)];
    let mut results = vec![c.own_order(x.node("LRN", &[], attributes))];
    if c.wants_more() {
        let squares =
            (x * x).reshape(&[x.size(0..1), c.list([1]), x.size(1..2), x.size(2..x.rank())]);
        let window = [
            ints("kernel_shape", [size, 1]),
            ints("pads", [(size - 1) / 2, 0, size / 2, 0]),
            int("count_include_pad", 1),
        ];
        let base = squares.node("AveragePool", &[], window) * alpha + bias;
        results.push(c.own_order(base.reshape(&[x.shape()])));
    }
    results
}

fn affine_channel<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let axis = c.channel_axis(x);
    let [scale, bias] = [1, 2]
        .map(|n| c.one_for_each("channels", x.extent(axis), c.input(n)).along(axis, x.rank()));
    x * scale + bias
}

fn normalize_planar<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let [mean, deviation] = [1, 2]
        .map(|n| c.one_for_each("channels", x.extent(x.axis(1)), c.input(n)).along(1, x.rank()));
    (x - mean) / deviation
}

fn normalize<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    x / x.reduce("ReduceL2", [c.axis(x, "axis", -1)], true).binary("Max", 1e-12)
}

/// All the axes from `axis` on are one.
pub(super) fn softmax<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    match c.axis(x, "axis", 1) {
        last if last + 1 == x.rank() => x.unary("Softmax"),
        axis => x.matrix(axis).unary("Softmax").reshape(&[x.shape()]),
    }
}

/// `momentum`, `num_batches` and `is_learnable` concern only training, and `is_test` only says which
/// outputs a norm of instances or groups has.
#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("AffineChannel", 3..=3, &["is_learnable"], affine_channel),
    many("GroupNorm", 3..=3, &["epsilon group is_test"], |c| group_norm(c, Some(c.count("group").unwrap_or(32)))),
    many("InstanceNorm", 3..=3, &["epsilon is_test"], |c| group_norm(c, None)),
    many("LRN", 1..=1, &["alpha beta bias size"], lrn),
    many("LayerNorm", 1..=3, &["axis elementwise_affine epsilon"], layer_norm),
    one("Normalize", 1..=1, &["axis"], normalize),
    one("NormalizeL1", 1..=1, &["axis"], |c| c.input(0).node("LpNormalization", &[], [int("p", 1), int("axis", c.axis(c.input(0), "axis", -1))])),
    one("NormalizePlanarYUV", 3..=3, &[], normalize_planar),
    one("Softmax", 1..=1, &["axis"], softmax),
    one("SpatialBN", 5..=5, &["epsilon is_test momentum num_batches"], batch_norm),
];
