//! Element-wise operators, reductions, and those that sort, scan, scatter or quantise.

use tenon::DType;

use super::Motif;
use super::draw::{Generator, call};
use super::program::{Value, extents};
use super::rounding::Rounding;

pub const MOTIFS: &[Motif] = &[
    |g| {
        let x = g.any();
        unary(g, x)
    },
    |g| {
        let x = g.float();
        function(g, x)
    },
    |g| {
        let x = g.any();
        binary(g, x)
    },
    |g| {
        let x = g.any();
        binary(g, x)
    },
    |g| {
        let x = g.any();
        chain(g, x)
    },
    |g| {
        let x = g.any();
        chain(g, x)
    },
    |g| {
        let x = g.any();
        reduction(g, x)
    },
    |g| {
        let x = g.any();
        reduction(g, x)
    },
    sequential,
    scatter,
    suppression,
    forest,
    cache,
    routed,
    quantized,
    annotation,
];

pub fn unary(g: &mut Generator, x: Value) -> Option<Value> {
    let name = match x.dtype() {
        DType::Bool => g.word("logical_not bitwise_not"),
        dtype if dtype.is_int() => g.word("negative abs sign bitwise_not nn.relu"),
        _ => g.word("negative abs sign floor ceil trunc round round_even isnan isinf isfinite nn.relu nan_to_num sqrt rsqrt"),
    };
    Some(call!(g, Exact, "{name}({x})"))
}

pub fn function(g: &mut Generator, x: Value) -> Option<Value> {
    let name = match g.chance(0.6) {
        true => g.word("exp log sigmoid tanh erf nn.gelu nn.gelu_tanh"),
        false => g.word("expm1 log1p log2 log10 sin cos tan sinh cosh asin acos atan asinh acosh atanh fast_exp fast_tanh fast_erf"),
    };
    Some(call!(g, Approximate, "{name}({x})"))
}

pub fn binary(g: &mut Generator, x: Value) -> Option<Value> {
    let name = match (g.int(0, 5), x.dtype()) {
        (0, _) => g.word("equal not_equal less less_equal greater greater_equal"),
        (1, DType::Bool) => {
            g.word("add subtract multiply maximum minimum bitwise_and bitwise_or bitwise_xor")
        }
        (_, DType::Bool) => g.word("logical_and logical_or logical_xor"),
        (1, _) => g.word("divide trunc_divide floor_divide mod trunc_mod floor_mod power"),
        (2, dtype) if dtype.is_int() => {
            g.word("left_shift right_shift bitwise_and bitwise_or bitwise_xor")
        }
        _ => g.word("add add subtract multiply multiply divide maximum minimum"),
    };
    let y = g.partner(&x);
    let (x, y) = if g.chance(0.7) { (x, y) } else { (y, x) };
    // A remainder has a jump at each multiple, so that moving an operand either way may miss one.
    if name.contains("mod") && (x.slack.is_some() || y.slack.is_some()) {
        return None;
    }
    // A negative number has a power only where the exponent is whole, which a rounding can make it.
    if name == "power" && y.slack.is_some() && x.array.scalars().any(|own| own.to_f64() < 0.0) {
        return None;
    }
    let rounding = if name == "power" { Rounding::Approximate } else { Rounding::Exact };
    g.program.call(rounding, format!("{name}({x}, {y})"))
}

pub fn cast(g: &mut Generator, x: Value) -> Option<Value> {
    let dtype = g.dtype();
    // The bits of a NaN are not fixed.
    let has_fixed_bits = x.slack.is_none() && x.array.scalars().all(|x| !x.to_f64().is_nan());
    Some(match g.int(0, 5) {
        0 => call!(g, Exact, "cast_like({x}, {})", g.input(dtype, &[2])),
        1 if has_fixed_bits && dtype.size() == x.dtype().size() => {
            call!(g, Exact, "reinterpret({x}, dtype=\"{dtype}\")")
        }
        _ => call!(g, Exact, "cast({x}, dtype=\"{dtype}\")"),
    })
}

pub fn clip(g: &mut Generator, x: Value) -> Option<Value> {
    if g.chance(0.2) {
        let [low, high] = [(); 2].map(|()| g.notable(x.dtype()));
        return Some(call!(g, Exact, "dyn.clip({x}, {low}, {high})"));
    }
    let (low, high) =
        (g.word("-inff -1000f -1.5f -0f 0f 0.5f 3f"), g.word("-1f -0f 0f 1f 6f 300f inff"));
    Some(call!(g, Exact, "clip({x}, a_min={low}, a_max={high})"))
}

fn choice(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, y) = (g.within(&x.shape()), g.partner(&x));
    let condition = match g.int(0, 3) {
        0 => g.weight(DType::Bool, &shape),
        1 => call!(g, Exact, "{}({x}, {y})", g.word("less greater_equal equal")),
        _ => g.exactly(DType::Bool, &shape),
    };
    let (x, y) = if g.chance(0.5) { (x, y) } else { (y, x) };
    Some(call!(g, Exact, "where({condition}, {x}, {y})"))
}

fn per_channel(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(&x)?;
    let vector = g.weight(x.dtype(), &[x.shape()[axis]]);
    Some(match g.word("nn.bias_add nn.prelu nn.leaky_relu") {
        "nn.leaky_relu" => call!(g, Exact, "nn.leaky_relu({x}, alpha=0.1f)"),
        name => call!(g, Exact, "{name}({x}, {vector}, axis={axis})"),
    })
}

pub fn elementwise(g: &mut Generator, x: Value) -> Option<Value> {
    let of_floats = if x.dtype().is_float() { function } else { cast };
    g.pick(&[unary, of_floats, binary, binary, binary, cast, clip, choice, per_channel])(g, x)
}

/// A few element-wise calls, for fusion to join to what comes before.
pub fn chain(g: &mut Generator, mut x: Value) -> Option<Value> {
    for _ in 0..g.int(1, 4) {
        x = elementwise(g, x.clone()).unwrap_or(x);
    }
    Some(x)
}

pub fn reduction(g: &mut Generator, x: Value) -> Option<Value> {
    let (axes, exclude) = (g.axes(&x), g.word("False False False True"));
    let over = format!("axis={axes:?}, exclude={exclude}");
    let attributes = format!("{over}, keepdims={}", g.flag());
    Some(match g.word("sum sum mean prod max min all any argmax argmin variance") {
        name @ ("argmax" | "argmin") => {
            call!(g, Exact, "{name}({x}, {attributes}, select_last_index={})", g.flag())
        }
        name @ ("max" | "min" | "all" | "any") => call!(g, Exact, "{name}({x}, {attributes})"),
        "variance" => {
            let mean = call!(g, Regrouped, "mean({x}, {over}, keepdims=True)");
            call!(g, Regrouped, "variance({x}, {mean}, {attributes}, unbiased={})", g.flag())
        }
        "prod" if may_leave_range(&x) => return None,
        name => call!(g, Regrouped, "{name}({x}, {attributes})"),
    })
}

/// Whether the product of some of the elements may overflow or vanish.
fn may_leave_range(x: &Value) -> bool {
    let exponents =
        x.array.scalars().map(|x| x.to_f64().abs().log2().abs()).filter(|x| x.is_finite());
    x.dtype().is_float() && exponents.sum::<f64>() > 100.0
}

fn sequential(g: &mut Generator) -> Option<Value> {
    let x = g.any();
    let axis = g.axis(&x)?;
    Some(
        match g.word("sort argsort topk cumsum cumprod logcumsumexp argwhere true_positions det") {
            name @ ("sort" | "argsort") => {
                call!(g, Exact, "{name}({x}, axis={axis}, is_ascend={})", g.flag())
            }
            "topk" => {
                let k = g.size(0, x.shape()[axis]);
                call!(
                    g,
                    Exact,
                    "topk({x}, k={k}, axis={axis}, is_ascend={}).{}",
                    g.flag(),
                    g.int(0, 1)
                )
            }
            "argwhere" => call!(g, Exact, "argwhere({x})"),
            "true_positions" => {
                let extent = g.extent();
                call!(
                    g,
                    Exact,
                    "true_positions({}).{}",
                    g.exactly(DType::Bool, &[extent]),
                    g.int(0, 1)
                )
            }
            "det" => {
                let (dtype, batch, side) = (g.float_type(), g.short(), g.short());
                call!(g, Regrouped, "det({})", g.positive(dtype, &[batch, side, side]))
            }
            "logcumsumexp" => {
                call!(g, Regrouped, "logcumsumexp({x}, axis={axis}, exclusive={})", g.flag())
            }
            name => call!(g, Exact, "{name}({x}, axis={axis}, exclusive={})", g.flag()),
        },
    )
}

fn scatter(g: &mut Generator) -> Option<Value> {
    let x = g.any();
    let (axis, mut shape, mode) = (g.axis(&x)?, x.shape(), g.word("update add mul mean min max"));
    if g.chance(0.5) {
        let extent = std::mem::replace(&mut shape[axis], g.short());
        let (indices, updates) = (g.indices(&shape, extent), g.input(x.dtype(), &shape));
        return Some(call!(
            g,
            Exact,
            "scatter_elements({x}, {indices}, {updates}, axis={axis}, reduction=\"{mode}\")"
        ));
    }
    let count = g.short();
    let indices = g.indices(&[axis + 1, count], *shape[..=axis].iter().min()?);
    let updates = g.input(x.dtype(), &[&[count], &shape[axis + 1..]].concat());
    Some(call!(g, Exact, "scatter_nd({x}, {indices}, {updates}, mode=\"{mode}\")"))
}

fn suppression(g: &mut Generator) -> Option<Value> {
    let (batch, count, limit) = (g.short(), g.extent(), g.int(0, 9));
    let boxes = g.input(DType::F32, &[batch, count, 4]);
    let candidates = g.input(DType::Bool, &[batch, count]);
    Some(call!(g, Exact, "vision.suppress_overlaps({boxes}, {candidates}, {limit}i64, 0.1f)"))
}

/// The nodes are a heap, in which any may be a root.
fn forest(g: &mut Generator) -> Option<Value> {
    let (rows, columns, splits, width) = (g.extent(), g.size(1, 5), g.int(0, 15), g.size(1, 3));
    let (dtype, vote_type) = (g.pick(&[DType::I32, DType::I64]), g.pick(&[DType::F32, DType::F64]));
    let node = |position: i64| match position < splits {
        true => [g.int(0, columns as i64 - 1), g.int(-9, 30), g.int(0, 30), 2 * position + 1],
        false => [0, position - splits, -1, position],
    };
    let nodes: Vec<i64> = (0..=2 * splits).flat_map(node).collect();
    let (count, trees) = (g.size(1, 3), g.size(1, 8));
    let field = |at: usize| match at % (trees + 2) {
        0 => 4,
        1 => g.int(0, 3 - width as i64),
        _ => g.int(0, 2 * splits),
    };
    let groups: Vec<i64> = (0..count * (trees + 2)).map(field).collect();
    let [nodes, groups] = [(nodes, 4), (groups, trees + 2)].map(|(fields, length)| {
        let (shape, mut fields) = ([fields.len() / length, length], fields.into_iter());
        g.leaf(0.8, dtype, &shape, |_| fields.next().unwrap().into())
    });
    let keys = g.input(dtype, &[rows, columns]);
    let votes = g.integers(vote_type, &[splits as usize + 1, width], -9, 9);
    let (combine, sweep) = (g.word("sum min max"), g.flag());
    Some(call!(
        g,
        Exact,
        "forest({keys}, {nodes}, {groups}, {votes}, targets=3, combine=\"{combine}\", sweep={sweep})"
    ))
}

fn cache(g: &mut Generator) -> Option<Value> {
    let (dtype, batch, past, new, width) = (g.dtype(), g.short(), g.short(), g.short(), g.short());
    let [earlier, later] = [past, new].map(|length| g.input(dtype, &[batch, length, width]));
    let (sequences, length) = (g.pick(&[1, batch]), past + g.size(0, new + 1));
    let start = g.integers(DType::I64, &[sequences, 1, 1], 0, past as i64);
    Some(call!(g, Exact, "nn.update_cache({earlier}, {later}, {start}, length={length}, axis=1)"))
}

fn routed(g: &mut Generator) -> Option<Value> {
    let (rows, experts, columns, blocks) = (g.short(), g.size(1, 4), g.short(), g.size(1, 3));
    let (bits, bytes) = (g.pick(&[2, 4, 8]), blocks * g.pick(&[1, 5, 16]));
    let x = g.integers(DType::F32, &[rows, bytes * 8 / bits], -9, 9);
    let chosen = g.integers(DType::I64, &[rows], 0, experts as i64 - 1);
    // A sum of one term is that term at the highest level, even if it is -0.
    g.program.spares_full_level |= x.shape()[1] == 1;
    if g.chance(0.5) {
        let weights = g.integers(DType::F32, &[experts, columns, x.shape()[1]], -9, 9);
        return Some(call!(g, Whole, "nn.routed_dense({x}, {chosen}, {weights})"));
    }
    let codes = g.weight(DType::U8, &[experts, columns, bytes]);
    let [scales, zeros] = [0; 2].map(|_| g.integers(DType::F32, &[experts, columns, blocks], 1, 4));
    Some(call!(g, Whole, "nn.routed_dense({x}, {chosen}, {codes}, {scales}, {zeros}, bits={bits})"))
}

/// A scale and a zero point, for the whole tensor or along an axis of this extent.
pub fn quantization(g: &mut Generator, extent: Option<usize>) -> String {
    let shape: Vec<usize> = extent.filter(|_| g.chance(0.5)).into_iter().collect();
    let highest = g.pick(&[0, 127]);
    format!("{}, {}", g.positive(DType::F32, &shape), g.integers(DType::I32, &shape, 0, highest))
}

fn quantized(g: &mut Generator) -> Option<Value> {
    let (name, dtype) = (
        g.word("quantize dequantize requantize add subtract mul"),
        g.pick(&[DType::U8, DType::I8, DType::I32]),
    );
    let x = g.of(if name == "quantize" { DType::F32 } else { dtype });
    let axis = g.axis(&x)?;
    let (own, other, third) =
        (quantization(g, Some(x.shape()[axis])), quantization(g, None), quantization(g, None));
    Some(match name {
        "quantize" => {
            call!(g, Exact, "qnn.quantize({x}, {own}, axis={axis}, out_dtype=\"{dtype}\")")
        }
        "dequantize" => call!(g, Exact, "qnn.dequantize({x}, {own}, axis={axis})"),
        "requantize" => call!(
            g,
            Exact,
            "qnn.requantize({x}, {own}, {other}, axis={axis}, rounding=\"{}\", out_dtype=\"{}\")",
            g.word("UPWARD TONEAREST"),
            g.word("int8 uint8 int32")
        ),
        _ => call!(
            g,
            Exact,
            "qnn.{name}({x}, {}, {own}, {other}, {third}, lhs_axis={axis})",
            g.partner(&x)
        ),
    })
}

fn annotation(g: &mut Generator) -> Option<Value> {
    let x = g.any();
    Some(match g.int(0, 4) {
        0 => call!(g, Exact, "nn.dropout({x}).0"),
        1 => call!(g, Approximate, "random.{}(7i64, shape=[{}])", g.word("uniform normal"), extents(&x.shape())),
        2 => call!(g, Exact, "annotation.stop_fusion({x})"),
        _ => call!(g, Exact, "{}({x})", g.word("copy annotation.cast_hint annotation.compiler_begin annotation.compiler_end on_device device_copy assume stop_gradient")),
    })
}
