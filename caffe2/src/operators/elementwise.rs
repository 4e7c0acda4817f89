//! Activations, arithmetic, comparisons and copies.

use super::row::prelude::*;

/// The two operands. With `broadcast`, the second is stretched over the first from an axis on.
/// Without it, both broadcast as in NumPy.
fn operands<'g>(c: &Call<'g>) -> [Blob<'g>; 2] {
    let [a, b] = c.inputs();
    let order = if c.has_channels_last() { "NHWC" } else { "NCHW" };
    let lettered =
        c.choice("axis_str", &["N", "C", "H", "W"]).and_then(|letter| order.find(letter));
    let numbered = c.int("axis").filter(|&axis| axis != -1);
    c.require(lettered.is_none() || numbered.is_none(), "it has both \"axis\" and \"axis_str\"");
    let axis = numbered.or(lettered.map(|axis| axis as i64));
    if !c.flag("broadcast") {
        c.require(axis.is_none(), "it names an axis, which has no effect without \"broadcast\"");
        return [a, b];
    }
    if b.is_single() {
        return [a, b.only()];
    }
    let last = a.rank() - b.rank();
    let axis = axis.unwrap_or(last);
    let fits = |own: i64| {
        let extents = a.extent(axis + own).zip(b.extent(own));
        extents.is_none_or(|(stretched, own)| own == 1 || own == stretched)
    };
    if !((0..=last).contains(&axis) && (0..b.rank()).all(fits)) {
        return [a, c.fail(format!("{} does not fit {} from axis {axis}", b.ty(), a.ty()))];
    }
    [a, b.along(axis, a.rank())]
}

fn binary<'g>(c: &Call<'g>, operator: &str) -> Blob<'g> {
    let [a, b] = operands(c);
    a.binary(operator, b)
}

fn pow<'g>(c: &Call<'g>) -> Blob<'g> {
    if c.inputs.len() == 1 {
        return c.input(0).binary("Pow", c.required("exponent", Call::float));
    }
    c.require(!c.has("exponent"), "it has an exponent both as an input and as an argument");
    binary(c, "Pow")
}

fn variadic<'g>(c: &Call<'g>, operator: &str) -> Blob<'g> {
    let first = c.input(0);
    c.inputs.iter().for_each(|&other| c.require_same_shape(first, other));
    first.node(operator, &c.inputs[1..], [])
}

/// The inputs are tensors, each followed by its weight.
fn weighted_sum<'g>(c: &Call<'g>) -> Blob<'g> {
    let term = |position| {
        c.require_same_shape(c.input(0), c.input(position));
        c.input(position) * c.input(position + 1).only()
    };
    (2..c.inputs.len()).step_by(2).fold(term(0), |sum, position| sum + term(position))
}

/// `max` wins where it is below `min`. NaN passes, and as a bound it is none.
fn clip<'g>(c: &Call<'g>) -> Blob<'g> {
    let least = c.float_or("min", f32::MIN).max(f32::NEG_INFINITY);
    let greatest = c.float_or("max", f32::MAX).min(f32::INFINITY);
    clipped(c.input(0), least.min(greatest), greatest)
}

/// The sign of NaN is 0.
fn sign(x: Blob<'_>) -> Blob<'_> {
    x.binary("Greater", 0).cast(x.dtype()) - x.binary("Less", 0).cast(x.dtype())
}

fn clipped(x: Blob<'_>, least: f32, greatest: f32) -> Blob<'_> {
    x.node("Clip", &[x.like(least), x.like(greatest)], [])
}

fn replace_nan<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    x.unary("IsNaN").select(x.like(c.float_or("value", 0.0)), x)
}

/// The ONNX operator of the same name, with float attributes that have these defaults in Caffe2.
fn activation<'g>(c: &Call<'g>, defaults: &[(&str, f32)]) -> Blob<'g> {
    let attributes = defaults.iter().map(|&(name, default)| float(name, c.float_or(name, default)));
    c.input(0).node(&c.operator.kind, &[], attributes.collect::<Vec<_>>())
}

fn selu<'g>(c: &Call<'g>) -> Blob<'g> {
    let (alpha, scale) = (c.float_or("alpha", 1.673_263_2), c.float_or("scale", 1.050_701));
    c.input(0).node("Selu", &[], [float("alpha", alpha), float("gamma", scale)])
}

fn prelu<'g>(c: &Call<'g>) -> Blob<'g> {
    let [x, slopes] = c.inputs();
    if slopes.is_single() {
        return x.binary("PRelu", slopes.only());
    }
    let axis = c.channel_axis(x);
    x.binary("PRelu", c.one_for_each("channels", x.extent(axis), slopes).along(axis, x.rank()))
}

fn gelu<'g>(c: &Call<'g>) -> Blob<'g> {
    c.input(0).node(
        "Gelu",
        &[],
        [text("approximate", if c.flag("fast_gelu") { "tanh" } else { "none" })],
    )
}

fn glu<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let axis = c.axis(x, "dim", -1);
    let half = x.size(axis..axis + 1) / 2;
    let halves = x.reshape(&[x.extents(0..axis), c.list([2]), half, x.extents(axis + 1..x.rank())]);
    let [values, gates] =
        [0, 1].map(|n| halves.node("Gather", &[half.like(n)], [int("axis", axis)]));
    values * gates.unary("Sigmoid")
}

fn logit<'g>(c: &Call<'g>) -> Blob<'g> {
    let margin = c.float_or("eps", 1e-6);
    c.require(0.0 < margin && margin < 0.5, "its argument \"eps\" must be between 0 and 0.5");
    let x = clipped(c.input(0), margin, 1.0 - margin);
    (x / (x.like(1) - x)).unary("Log")
}

fn choose<'g>(c: &Call<'g>) -> Blob<'g> {
    let [condition, if_true, if_false] = c.inputs();
    c.require_same_shape(if_true, if_false);
    if c.flag("broadcast_on_rows") {
        let rows = c.one_for_each("rows", if_true.extent(0), condition);
        return rows.along(0, if_true.rank()).select(if_true, if_false);
    }
    c.require_same_shape(condition, if_true);
    condition.select(if_true, if_false)
}

fn modulo<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, divisor) = (c.input(0), c.required("divisor", Call::int));
    c.require(divisor != 0, "its divisor is 0");
    let truncates = int("fmod", !c.flag("sign_follow_divisor"));
    x.cast(DType::I64).node("Mod", &[c.list([divisor]).only()], [truncates]).cast(x.dtype())
}

fn cast<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let is_as_stated = c.dtype("from_type").is_none_or(|stated| stated == x.dtype());
    c.require(is_as_stated, format_args!("its \"from_type\" is not that of {}", x.ty()));
    x.cast(c.dtype("to").unwrap_or(DType::F32))
}

fn float_to_half<'g>(c: &Call<'g>) -> Blob<'g> {
    const LARGEST: f32 = 65504.0;
    let x = c.input(0);
    (if c.flag("clip") { clipped(x, -LARGEST, LARGEST) } else { x }).cast(DType::F16)
}

/// Caffe2 leaves the mask unwritten, though exporters list it among the outputs. Here it keeps all.
fn dropout<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    c.require(c.flag("is_test"), "it is set to train; only \"is_test\" 1 is supported");
    c.input(0).results("Dropout", &[], [], 1 + usize::from(c.wants_more()))
}

const BROADCAST: &[&str] = &["broadcast axis axis_str"];

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Mish Not Reciprocal Relu Sigmoid Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh",
        1..=1, &[], |c| activation(c, &[])),
    one("Add And Div Mul Or Sub Xor", 2..=2, BROADCAST, |c| binary(c, &c.operator.kind)),
    one("Alias Copy CopyCPUToGPU CopyFromCPUInput CopyGPUToCPU EnsureCPUOutput EnsureDense StopGradient", 1..=1, &[], |c| c.input(0)),
    one("Cast", 1..=1, &["to from_type"], cast),
    one("Clip", 1..=1, &["min max"], clip),
    one("Cube", 1..=1, &[], |c| c.input(0) * c.input(0) * c.input(0)),
    many("Dropout", 1..=1, &["is_test ratio"], dropout),
    one("EQ", 2..=2, BROADCAST, |c| binary(c, "Equal")),
    one("Elu ThresholdedRelu", 1..=1, &["alpha"], |c| activation(c, &[("alpha", 1.0)])),
    one("FloatToHalf", 1..=1, &["clip"], float_to_half),
    one("GE", 2..=2, BROADCAST, |c| binary(c, "GreaterOrEqual")),
    one("GT", 2..=2, BROADCAST, |c| binary(c, "Greater")),
    one("Gelu", 1..=1, &["fast_gelu"], gelu),
    one("Glu", 1..=1, &["dim"], glu),
    one("HalfToFloat", 1..=1, &[], |c| c.input(0).cast(DType::F32)),
    one("HardSigmoid", 1..=1, &["alpha beta"], |c| activation(c, &[("alpha", 0.2), ("beta", 0.5)])),
    one("IsNaN", 1..=1, &[], |c| c.input(0).unary("IsNaN").cast(DType::U8)),
    one("LE", 2..=2, BROADCAST, |c| binary(c, "LessOrEqual")),
    one("LT", 2..=2, BROADCAST, |c| binary(c, "Less")),
    one("LeakyRelu", 1..=1, &["alpha"], |c| activation(c, &[("alpha", 0.01)])),
    one("Logit", 1..=1, &["eps"], logit),
    one("Max Mean Min Sum", 1..=ANY, &[], |c| variadic(c, &c.operator.kind)),
    one("Mod", 1..=1, &["divisor sign_follow_divisor"], modulo),
    one("NE", 2..=2, BROADCAST, |c| binary(c, "Equal").unary("Not")),
    one("Negative", 1..=1, &[], |c| c.input(0).unary("Neg")),
    one("PRelu", 2..=2, &[], prelu),
    one("Pow", 1..=2, &["broadcast axis axis_str exponent"], pow),
    one("ReluN", 1..=1, &["n"], |c| clipped(c.input(0), 0.0, c.float_or("n", 6.0))),
    one("ReplaceNaN", 1..=1, &["value"], replace_nan),
    one("Rsqrt", 1..=1, &[], |c| c.input(0).unary("Sqrt").unary("Reciprocal")),
    one("Scale", 1..=1, &["scale"], |c| c.input(0) * c.float_or("scale", 1.0)),
    one("Selu", 1..=1, &["alpha scale"], selu),
    one("Sign", 1..=1, &[], |c| sign(c.input(0))),
    one("Sqr", 1..=1, &[], |c| c.input(0) * c.input(0)),
    one("SumRelu", 1..=ANY, &[], |c| variadic(c, "Sum").unary("Relu")),
    one("WeightedSum", 2..=ANY, &[], weighted_sum),
    one("Where", 3..=3, &["broadcast_on_rows"], choose),
];
