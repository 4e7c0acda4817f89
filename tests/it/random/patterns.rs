//! What the rewrite rules and fusion look for, and near misses of it.

use tenon::DType::{self, F32, I8, I16, I32, U8};

use super::algebra::algebra;
use super::draw::{Generator, call};
use super::operators::{self, chain, elementwise, quantization};
use super::program::Value;
use super::rounding::{Rounding, has_special_values};
use super::{Motif, layers, shapes};

pub const MOTIFS: &[Motif] = &[
    twice,
    twice,
    across,
    across,
    pieces,
    integer_algebra,
    scaled_contraction,
    scaled_contraction,
    scaled_layer,
    padded_convolution,
    residual_block,
    siblings,
    activation,
    normalization,
    attention,
    dequantized_contraction,
    algebra,
    algebra,
];

type Step = fn(&mut Generator, Value) -> Option<Value>;

/// Two or three calls of a kind, which may merge or cancel.
fn twice(g: &mut Generator) -> Option<Value> {
    let bound: Step = |g, x| {
        Some(call!(g, Exact, "{}({x}, {})", g.word("minimum maximum"), g.notable(x.dtype())))
    };
    let involution: Step = |g, x| {
        let name = g.word("negative abs sign floor round bitwise_not logical_not");
        let once = call!(g, Exact, "{name}({x})");
        Some(call!(g, Exact, "{name}({once})"))
    };
    let power: Step = |g, x| {
        let exponent = g.pick(&[2.0, 3.0]);
        Some(call!(g, Approximate, "power({x}, {})", about(g, &x, exponent)))
    };
    let kinds: &[&[Step]] = &[
        &[shapes::transpose],
        &[shapes::reshape, shapes::transpose],
        &[shapes::slice],
        &[shapes::join, shapes::slice],
        &[shapes::broadcast],
        &[operators::cast],
        &[operators::clip, bound],
        &[involution],
        &[power],
    ];
    let (steps, x) = (g.pick(kinds), g.any());
    (0..g.int(2, 3)).try_fold(x, |x, _| g.pick(steps)(g, x))
}

/// Shape operators on both sides of a computation, across which they may move.
fn across(g: &mut Generator) -> Option<Value> {
    let moves: [Step; 5] =
        [shapes::transpose, shapes::transpose, shapes::reshape, shapes::slice, shapes::broadcast];
    let (step, x, seed) = (g.pick(&moves), g.any(), g.int(0, i64::MAX) as u64);
    let y = g.input(x.dtype(), &x.shape());
    let [x, y] = [x, y].map(|operand| {
        g.reseed(seed);
        step(g, operand)
    });
    let (x, y) = (x?, y?);
    let middle = match g.int(0, 3) {
        0 => call!(g, Exact, "{}({x}, {y})", g.word("add subtract multiply maximum less")),
        1 => operators::reduction(g, x)?,
        2 => call!(g, Exact, "concatenate(({x}, {y}), axis={})", g.axis(&x)?),
        _ => elementwise(g, x)?,
    };
    g.pick(&[step, shapes::slice, elementwise])(g, middle)
}

/// Slices that are joined again, not always as they were.
fn pieces(g: &mut Generator) -> Option<Value> {
    let x = g.any();
    let axis = g.axis(&x)?;
    let cut = g.size(0, x.shape()[axis]);
    let first = call!(g, Exact, "strided_slice({x}, begin=[0], end=[{cut}], axes=[{axis}])");
    let second = call!(
        g,
        Exact,
        "strided_slice({x}, begin=[{}], end=[999], axes=[{axis}])",
        cut + g.pick(&[0, 0, 1])
    );
    let (first, second) =
        if g.chance(0.7) { (first, second) } else { (elementwise(g, second)?, first) };
    let joined = call!(g, Exact, "concatenate(({first}, {second}), axis={axis})");
    if g.chance(0.7) {
        return Some(joined);
    }
    // Concatenations that meet only once the transposes have moved out.
    let (turned, other) =
        (call!(g, Exact, "transpose({joined})"), call!(g, Exact, "transpose({x})"));
    let outer = call!(g, Exact, "concatenate(({turned}, {other}), axis={})", x.rank() - 1 - axis);
    Some(call!(g, Exact, "transpose({outer})"))
}

fn integer_algebra(g: &mut Generator) -> Option<Value> {
    // Floats are the near miss.
    let x = if g.chance(0.8) { g.integer() } else { g.float() };
    let (a, b) = (g.partner(&x), g.partner(&x));
    let [first, second] =
        [0; 2].map(|_| g.word("add add subtract subtract multiply bitwise_xor bitwise_and"));
    Some(match g.int(0, 2) {
        0 => {
            let (left, right) =
                (call!(g, Exact, "multiply({x}, {a})"), call!(g, Exact, "multiply({b}, {x})"));
            call!(g, Exact, "{first}({left}, {right})")
        }
        1 => call!(g, Exact, "{first}({}, {b})", call!(g, Exact, "{first}({x}, {a})")),
        _ => call!(
            g,
            Exact,
            "{second}({}, {})",
            call!(g, Exact, "{first}({x}, {a})"),
            g.pick(&[a, x])
        ),
    })
}

/// Scales and biases, mostly along the channels.
fn affine(g: &mut Generator, mut x: Value, channel: usize) -> Option<Value> {
    for _ in 0..g.int(1, 3) {
        let axis = if g.chance(0.8) { channel } else { g.axis(&x)? };
        let shape: Vec<usize> =
            (axis..x.rank()).map(|own| if own == axis { x.shape()[axis] } else { 1 }).collect();
        let constant =
            if g.chance(0.2) { g.notable(x.dtype()) } else { g.weight(x.dtype(), &shape) };
        x = call!(
            g,
            Exact,
            "{}({x}, {constant})",
            g.word("add add multiply multiply divide subtract")
        );
    }
    Some(x)
}

fn scaled_contraction(g: &mut Generator) -> Option<Value> {
    let is_product = g.chance(0.5);
    let x = if is_product { layers::product(g)? } else { layers::convolution(g)? };
    affine(g, x.clone(), if is_product { x.rank() - 1 } else { 1 })
}

/// A bias and then a scale, as a batch normalisation after a dense layer leaves them.
fn scaled_layer(g: &mut Generator) -> Option<Value> {
    let [rows, depth, columns] = [0; 3].map(|_| g.size(1, 20));
    let (x, weight) = (g.input(F32, &[rows, depth]), g.weight(F32, &[depth, columns]));
    let product = call!(g, Regrouped, "matmul({x}, {weight})");
    let biased = call!(g, Exact, "add({product}, {})", g.weight(F32, &[columns]));
    Some(call!(g, Exact, "{}({biased}, {})", g.word("multiply divide"), g.weight(F32, &[columns])))
}

fn padded_convolution(g: &mut Generator) -> Option<Value> {
    let x = layers::image(g, F32);
    let spared = g.pick(&[2, 2, 2, 1]);
    let widths: Vec<[i64; 2]> = (0..x.rank())
        .map(|axis| if axis < spared { [0, 0] } else { [g.int(0, 2), g.int(-1, 2)] })
        .collect();
    let x = call!(g, Exact, "nn.pad({x}, {}, pad_width={widths:?})", g.word("0f 0f 0f -0f 1f"));
    layers::convolve(g, x, [F32; 3])
}

/// Convolutions in a row, between which the layout is kept.
fn residual_block(g: &mut Generator) -> Option<Value> {
    let x = layers::image(g, F32);
    let x = layers::convolve(g, x, [F32; 3])?;
    let (channels, rank) = (x.shape()[1], x.rank() - 2);
    let y = call!(g, Exact, "nn.relu({})", affine(g, x.clone(), 1)?);
    let (size, groups) = (g.pick(&[1, 3, 3]), g.pick(&[1, 1, channels.max(1)]));
    let weight = g.weight(F32, &[vec![channels, channels / groups], vec![size; rank]].concat());
    let y =
        call!(g, Regrouped, "nn.conv{rank}d({y}, {weight}, padding={}, groups={groups})", size / 2);
    Some(match g.int(0, 3) {
        0 => call!(g, Exact, "concatenate(({x}, {y}), axis=1)"),
        1 => call!(
            g,
            Exact,
            "multiply({x}, {})",
            call!(g, Regrouped, "mean({y}, axis=[0, 1], exclude=True, keepdims=True)")
        ),
        _ => call!(g, Exact, "nn.relu({})", call!(g, Exact, "add({x}, {y})")),
    })
}

/// Products of one operand, which may become one product.
fn siblings(g: &mut Generator) -> Option<Value> {
    let rank = g.size(2, 3);
    let (shape, columns) = (g.shape(rank), g.extent());
    let x = g.exactly(F32, &shape);
    for _ in 0..g.int(2, 3) {
        let shape = [shape[rank - 1], if g.chance(0.7) { columns } else { g.extent() }];
        let y = call!(g, Regrouped, "matmul({x}, {})", g.weight(F32, &shape));
        let y = call!(g, Exact, "add({y}, {})", g.weight(F32, &shape[1..]));
        let y = if g.chance(0.3) { chain(g, y)? } else { y };
        g.program.results.push(y);
    }
    None
}

/// Usually `value`, and now and then a number that no rule must take for it.
fn about(g: &mut Generator, x: &Value, value: f64) -> Value {
    let factor = if g.chance(0.9) { 1.0 } else { g.pick(&[1.01, -1.0, 0.5]) };
    g.number(x.dtype(), value * factor)
}

/// The product of three factors, in some order.
fn product_of(g: &mut Generator, factors: [Value; 3]) -> Option<Value> {
    let order = g.order(3);
    let inner = call!(g, Exact, "multiply({}, {})", factors[order[0]], factors[order[1]]);
    g.program.call(Rounding::Approximate, format!("multiply({inner}, {})", factors[order[2]]))
}

fn activation(g: &mut Generator) -> Option<Value> {
    let x = g.float();
    let odd = match g.int(0, 3) {
        0 => {
            let (name, factor) = g.pick(&[("multiply", 0.5f64.sqrt()), ("divide", 2f64.sqrt())]);
            call!(
                g,
                Approximate,
                "erf({})",
                call!(g, Exact, "{name}({x}, {})", about(g, &x, factor))
            )
        }
        1 => {
            let cube = call!(g, Approximate, "power({x}, {})", about(g, &x, 3.0));
            let sum = call!(
                g,
                Exact,
                "add({x}, {})",
                call!(g, Exact, "multiply({cube}, {})", about(g, &x, 0.044715))
            );
            let slope = about(g, &x, (2.0 / std::f64::consts::PI).sqrt());
            call!(g, Approximate, "tanh({})", call!(g, Exact, "multiply({sum}, {slope})"))
        }
        2 => {
            let exponential = call!(g, Approximate, "exp({})", call!(g, Exact, "negative({x})"));
            let (one, numerator) = (about(g, &x, 1.0), about(g, &x, 1.0));
            let sum = call!(g, Exact, "add({one}, {exponential})");
            return Some(call!(g, Approximate, "divide({}, {sum})", g.pick(&[numerator, x])));
        }
        _ => {
            let shifted = call!(g, Exact, "add({x}, {})", about(g, &x, 3.0));
            let gate =
                call!(g, Exact, "clip({shifted}, a_min=0f, a_max={})", g.word("6f 6f 6f 5f"));
            if g.chance(0.5) {
                let product = call!(g, Exact, "multiply({x}, {gate})");
                return Some(call!(g, Approximate, "divide({product}, {})", about(g, &x, 6.0)));
            }
            let sixth = about(g, &x, 1.0 / 6.0);
            return product_of(g, [x, gate, sixth]);
        }
    };
    let (gate, half) = (call!(g, Exact, "add({odd}, {})", about(g, &x, 1.0)), about(g, &x, 0.5));
    product_of(g, [x, gate, half])
}

/// Usually along `axis`.
fn along(g: &mut Generator, x: &Value, axis: usize) -> Option<String> {
    Some(format!("axis={}, keepdims=True", if g.chance(0.9) { axis } else { g.axis(x)? }))
}

fn softmax(g: &mut Generator, x: Value, axis: usize) -> Option<Value> {
    let greatest = call!(g, Exact, "max({x}, {})", along(g, &x, axis)?);
    let exponentials =
        call!(g, Approximate, "exp({})", call!(g, Exact, "subtract({x}, {greatest})"));
    let total = call!(g, Regrouped, "sum({exponentials}, {})", along(g, &x, axis)?);
    Some(call!(g, Approximate, "divide({exponentials}, {total})"))
}

fn normalization(g: &mut Generator) -> Option<Value> {
    let x = g.float();
    let axis = if g.chance(0.6) { x.rank().checked_sub(1)? } else { g.axis(&x)? };
    let x = match g.int(0, 2) {
        0 => return softmax(g, x, axis),
        1 => call!(
            g,
            Exact,
            "subtract({x}, {})",
            call!(g, Regrouped, "mean({x}, {})", along(g, &x, axis)?)
        ),
        _ => x,
    };
    let factor = if g.chance(0.5) {
        format!("multiply({x}, {x})")
    } else {
        format!("power({x}, {})", about(g, &x, 2.0))
    };
    let mean =
        call!(g, Regrouped, "mean({}, {})", call!(g, Approximate, "{factor}"), along(g, &x, axis)?);
    let radicand = call!(g, Exact, "add({mean}, {})", about(g, &x, 1e-3));
    let (name, root) = g.pick(&[("divide", "sqrt"), ("multiply", "rsqrt")]);
    let normalized =
        call!(g, Approximate, "{name}({x}, {})", call!(g, Exact, "{root}({radicand})"));
    affine(g, normalized, axis)
}

fn attention(g: &mut Generator) -> Option<Value> {
    let ([mut queries, keys, values], shape) = layers::attention_operands(g)?;
    if g.chance(0.5) {
        queries = call!(g, Exact, "multiply({queries}, 0.3f)");
    }
    let mut scores = call!(g, Regrouped, "matmul({queries}, {keys})");
    for _ in 0..g.int(0, 3) {
        let within = g.within(&shape);
        let hidden = g.word("-inff -3.4028235e38f -1e4f 0f");
        scores = match g.int(0, 3) {
            0 => call!(
                g,
                Exact,
                "{}({scores}, {})",
                g.word("multiply divide"),
                g.word("0.35f 8f -2f")
            ),
            1 => call!(g, Exact, "where({}, {scores}, {hidden})", g.input(DType::Bool, &within)),
            2 => call!(g, Exact, "where({}, {hidden}, {scores})", g.weight(DType::Bool, &within)),
            _ => call!(g, Exact, "add({scores}, {})", layers::mask(g, &shape)),
        };
    }
    let axis = shape.len() - g.pick(&[1, 1, 1, 1, 1, 2]);
    let mut weights = if g.chance(0.8) {
        call!(g, Regrouped, "nn.softmax({scores}, axis={axis})")
    } else {
        softmax(g, scores, axis)?
    };
    if g.chance(0.3) {
        g.program.spares_full_level |= has_special_values(&values.array);
        weights = call!(g, Exact, "where({}, 0f, {weights})", call!(g, Exact, "isnan({weights})"));
    }
    let result = call!(g, Regrouped, "matmul({weights}, {values})");
    g.pick::<Step>(&[shapes::transpose, chain, |_, x| Some(x)])(g, result)
}

fn dequantized_contraction(g: &mut Generator) -> Option<Value> {
    let (left, right, outputs) = (g.pick(&[U8, I8]), g.pick(&[U8, I8]), g.extent().min(48));
    let (x, shape, mut axis, text) = if g.chance(0.5) {
        let shape = [g.short(), g.extent(), g.extent()];
        (
            g.input(left, &shape),
            vec![shape[2], outputs],
            1,
            ("matmul".to_owned(), "transpose_b=False".to_owned()),
        )
    } else {
        let x = layers::image(g, left);
        let (rank, channels) = (x.rank() - 2, x.shape()[1]);
        let ((sizes, window), groups) = (layers::window(g, rank), g.pick(&[1, 1, channels.max(1)]));
        let shape =
            [vec![if groups > 1 { groups } else { outputs }, channels / groups], sizes].concat();
        (x, shape, 0, (format!("nn.conv{rank}d"), format!("{window}, groups={groups}")))
    };
    axis ^= usize::from(g.chance(0.1));
    let weight = g.weight(right, &shape);
    let (scale, zero) = (g.number(F32, 0.02), g.pick(&[0.0, 3.0, 127.0, 128.0, 300.0]));
    if g.chance(0.3) {
        let zero = if g.chance(0.3) { g.input(left, &[]) } else { g.number(I16, zero) };
        let x = call!(g, Exact, r#"cast({x}, dtype="int16")"#);
        let zero = call!(g, Exact, r#"cast({zero}, dtype="int16")"#);
        let (x, (name, attributes)) = (call!(g, Exact, "subtract({x}, {zero})"), text);
        return Some(call!(g, Exact, r#"{name}({x}, {weight}, {attributes}, out_dtype="int32")"#));
    }
    let x = call!(g, Exact, "qnn.dequantize({x}, {scale}, {})", g.number(I32, zero));
    let weight = call!(
        g,
        Exact,
        "qnn.dequantize({weight}, {}, axis={axis})",
        quantization(g, Some(shape[axis]))
    );
    Some(call!(g, Regrouped, "{}({x}, {weight}, {})", text.0, text.1))
}
