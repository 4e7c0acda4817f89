//! The layers of networks, in shapes that reach each of their implementations.

use tenon::DType::{self, F32, I8, I16, I32, U8};

use super::Motif;
use super::draw::{Generator, call};
use super::operators::chain;
use super::program::{Value, extents};
use super::shapes;

pub const MOTIFS: &[Motif] = &[
    product,
    product,
    |g| {
        let x = product(g)?;
        chain(g, x)
    },
    convolution,
    convolution,
    |g| {
        let x = convolution(g)?;
        chain(g, x)
    },
    transposed_convolution,
    quantized,
    attention,
    pool,
    pool,
    normalization,
    normalization,
    resize,
];

/// The types of a contraction's operands and of its result.
fn contraction_types(g: &mut Generator) -> [DType; 3] {
    match g.int(0, 9) {
        0 | 1 => [g.pick(&[U8, U8, I8, I16]), g.pick(&[U8, I8, I8, I16]), I32],
        2 => [g.dtype(); 3],
        _ => [g.float_type(); 3],
    }
}

fn matrix(batch: &[usize], rows: usize, columns: usize, transposed: &str) -> Vec<usize> {
    [batch, &if transposed == "True" { [columns, rows] } else { [rows, columns] }].concat()
}

pub fn product(g: &mut Generator) -> Option<Value> {
    let [mut left, mut right, mut out] = contraction_types(g);
    let name = g.word("matmul matmul matmul nn.dense nn.matmul nn.batch_matmul");
    let a = match g.earlier(|x| x.rank() >= 2 && x.dtype().is_float()) {
        Some(a) => {
            [left, right, out] = [a.dtype(); 3];
            a
        }
        None => {
            let mut shape: Vec<usize> =
                (0..if name == "nn.batch_matmul" { 1 } else { g.int(0, 2) })
                    .map(|_| g.size(1, 3))
                    .collect();
            shape.extend([g.extent(), g.extent()]);
            g.input(left, &shape)
        }
    };
    let (shape, columns) = (a.shape(), g.extent());
    let (batch, last) = shape.split_at(shape.len() - 2);
    let batch = match name {
        "matmul" if g.chance(0.5) => g.within(batch),
        "nn.batch_matmul" => batch.to_vec(),
        _ => Vec::new(),
    };
    let [flip_a, flip_b] =
        if name == "nn.dense" { ["False", "True"] } else { [g.word("False False True"), g.flag()] };
    let shape = matrix(&batch, last[usize::from(flip_a == "False")], columns, flip_b);
    let b = if g.chance(0.6) { g.weight(right, &shape) } else { g.exactly(right, &shape) };
    let flips = if name == "nn.dense" {
        String::new()
    } else {
        format!(", transpose_a={flip_a}, transpose_b={flip_b}")
    };
    let typed = if out == left { String::new() } else { format!(", out_dtype=\"{out}\"") };
    Some(call!(g, Regrouped, "{name}({a}, {b}{flips}{typed})"))
}

/// A batch of signals, images or volumes, with the channels second.
pub fn image(g: &mut Generator, dtype: DType) -> Value {
    g.earlier(|x| (3..=5).contains(&x.rank()) && x.dtype() == dtype).unwrap_or_else(|| {
        let rank = g.pick(&[1, 2, 2, 2, 2, 3]);
        let channels =
            if g.chance(0.3) { g.short() } else { g.pick(&[3, 8, 12, 16, 17, 24, 32, 40, 64]) };
        let longest = [70, if channels < 20 { 20 } else { 12 }, 5][rank - 1];
        let shape = [vec![g.short().min(2), channels], g.sizes(rank, 1, longest)].concat();
        g.input(dtype, &shape)
    })
}

/// The sizes of a window, and its other attributes.
pub fn window(g: &mut Generator, rank: usize) -> (Vec<usize>, String) {
    let (sizes, padding) = match g.int(0, 3) {
        0 => (vec![1; rank], vec![0; 2 * rank]),
        1 => (g.sizes(rank, 1, if rank == 3 { 3 } else { 5 }), g.sizes(2 * rank, 0, 3)),
        _ => {
            (vec![3; rank], if g.chance(0.7) { vec![1; 2 * rank] } else { g.sizes(2 * rank, 0, 2) })
        }
    };
    let [strides, dilation] = [0.35, 0.15]
        .map(|chance| if g.chance(chance) { g.sizes(rank, 1, 3) } else { vec![1; rank] });
    (sizes, format!("strides={strides:?}, padding={padding:?}, dilation={dilation:?}"))
}

/// The number of groups, and the output channels of each.
fn groups(g: &mut Generator, channels: usize) -> (usize, usize) {
    match g.int(0, 5) {
        0 | 1 if channels > 0 => (channels, g.pick(&[1, 1, 1, 2])),
        2 if channels.is_multiple_of(2) => (2, g.extent().min(17)),
        _ => (1, g.extent().min(48)),
    }
}

pub fn convolve(g: &mut Generator, x: Value, [_, right, out]: [DType; 3]) -> Option<Value> {
    let (rank, channels) = (x.rank() - 2, x.shape()[1]);
    let ((sizes, window), (groups, outputs)) = (window(g, rank), groups(g, channels));
    let weight = g.weight(right, &[vec![groups * outputs, channels / groups], sizes].concat());
    let attributes = format!("{window}, groups={groups}, out_dtype=\"{out}\"");
    if rank != 2 || g.chance(0.85) {
        return Some(call!(g, Regrouped, "nn.conv{rank}d({x}, {weight}, {attributes})"));
    }
    let x = call!(g, Exact, "transpose({x}, axes=[0, 2, 3, 1])");
    let weight = call!(g, Exact, "transpose({weight}, axes=[2, 3, 1, 0])");
    let layouts = format!(
        "data_layout=\"NHWC\", kernel_layout=\"HWIO\", out_layout=\"{}\"",
        g.word("NHWC NCHW")
    );
    Some(call!(g, Regrouped, "nn.conv2d({x}, {weight}, {attributes}, {layouts})"))
}

pub fn convolution(g: &mut Generator) -> Option<Value> {
    let types = contraction_types(g);
    let x = image(g, types[0]);
    convolve(g, x, types)
}

fn transposed_convolution(g: &mut Generator) -> Option<Value> {
    let dtype = g.float_type();
    let x = image(g, dtype);
    let (rank, channels) = (x.rank() - 2, x.shape()[1]);
    let ((sizes, window), (groups, outputs)) = (window(g, rank), groups(g, channels));
    let weight = g.weight(dtype, &[vec![channels, outputs.min(17)], sizes].concat());
    let most = g.size(0, 1);
    let attributes =
        format!("{window}, groups={groups}, output_padding={:?}", g.sizes(rank, 0, most));
    let layout = format!("IO{}", &"DHW"[3 - rank..]);
    Some(call!(
        g,
        Regrouped,
        "nn.conv{rank}d_transpose({x}, {weight}, {attributes}, kernel_layout=\"{layout}\")"
    ))
}

fn quantized(g: &mut Generator) -> Option<Value> {
    let (left, right, outputs) = (g.pick(&[U8, I8]), g.pick(&[U8, I8]), g.extent());
    let zeros = if g.chance(0.3) { vec![outputs] } else { vec![] };
    let parameters =
        format!("{}, {}, 1f, 1f", g.integers(I32, &[], 0, 127), g.integers(I32, &zeros, 0, 3));
    let (rows, depth) = (g.extent(), g.extent());
    Some(match g.int(0, 2) {
        0 => call!(
            g,
            Exact,
            "qnn.dense({}, {}, {parameters})",
            g.input(left, &[rows, depth]),
            g.weight(right, &[outputs, depth])
        ),
        1 => {
            let (x, (sizes, window)) = (image(g, left), window(g, 2));
            let weight = g.weight(right, &[vec![outputs, x.shape()[1]], sizes].concat());
            call!(g, Exact, "qnn.conv2d({x}, {weight}, {parameters}, {window})")
        }
        _ => {
            let (bits, blocks, bytes) = (g.pick(&[2, 4, 4, 8]), g.short(), g.pick(&[1, 8, 16]));
            let x = g.input(F32, &[rows.min(17), blocks * bytes * 8 / bits]);
            let codes = g.weight(U8, &[blocks, bytes, outputs]);
            let (scales, zeros) =
                (g.positive(F32, &[blocks, outputs]), g.integers(F32, &[blocks, outputs], 0, 15));
            call!(g, Regrouped, "qnn.block_matmul({x}, {codes}, {scales}, {zeros}, bits={bits})")
        }
    })
}

/// Queries, keys and values, and the shape of the scores. They are views, as exporters make them.
pub fn attention_operands(g: &mut Generator) -> Option<([Value; 3], Vec<usize>)> {
    let batch: Vec<usize> = (0..g.int(0, 2)).map(|_| g.short().min(3)).collect();
    let [queries, keys, depth, width] = [0; 4].map(|_| g.extent().min(65));
    let mut operand = |rows: usize, columns: usize, may_broadcast: bool| {
        let own = if may_broadcast && g.chance(0.2) { g.within(&batch) } else { batch.clone() };
        let shape = [own, vec![rows, columns]].concat();
        if g.chance(0.5) {
            return Some(g.input(F32, &shape));
        }
        let order = g.order(shape.len());
        let mut stored = shape.clone();
        order.iter().zip(&shape).for_each(|(&axis, &extent)| stored[axis] = extent);
        Some(call!(g, Exact, "transpose({}, axes={order:?})", g.input(F32, &stored)))
    };
    let operands =
        [operand(queries, depth, false)?, operand(depth, keys, true)?, operand(keys, width, true)?];
    Some((operands, [batch, vec![queries, keys]].concat()))
}

/// Zeros, and very negative numbers for the keys that are hidden.
pub fn mask(g: &mut Generator, scores: &[usize]) -> Value {
    let (shape, hidden) =
        (g.within(scores), g.pick(&[f64::NEG_INFINITY, f32::MIN.into(), -1e4, -1.0]));
    g.leaf(0.3, F32, &shape, |g| g.pick(&[0.0, 0.0, 0.0, hidden]).into())
}

fn attention(g: &mut Generator) -> Option<Value> {
    let ([queries, keys, values], scores) = attention_operands(g)?;
    let (bias, shape) = (mask(g, &scores), g.within(&scores));
    let keep =
        if g.chance(0.4) { format!(", {}", g.input(DType::Bool, &shape)) } else { String::new() };
    let attributes = format!(
        "scale={}, masked_score={}, zero_for_nan={}",
        g.word("0.125f 0.3f -0.2f 0f"),
        g.word("-inff -1e4f 1f"),
        g.flag()
    );
    Some(call!(
        g,
        Regrouped,
        "nn.attention({queries}, {keys}, {values}, {bias}{keep}, {attributes})"
    ))
}

fn pool(g: &mut Generator) -> Option<Value> {
    let dtype = if g.chance(0.7) { F32 } else { g.dtype() };
    let x = image(g, dtype);
    let rank = x.rank() - 2;
    let (sizes, window) = window(g, rank);
    let window = format!("pool_size={sizes:?}, {window}, ceil_mode={}", g.flag());
    let adaptive = format!("output_size={:?}", g.sizes(rank, 1, 5));
    Some(match g.int(0, 10) {
        0 | 1 => call!(g, Exact, "nn.max_pool{rank}d({x}, {window})"),
        2 | 3 => {
            call!(g, Regrouped, "nn.avg_pool{rank}d({x}, {window}, count_include_pad={})", g.flag())
        }
        4 => call!(g, Exact, "nn.adaptive_max_pool{rank}d({x}, {adaptive})"),
        5 => call!(g, Regrouped, "nn.adaptive_avg_pool{rank}d({x}, {adaptive})"),
        6 => call!(g, Regrouped, "nn.global_{}_pool2d({x})", g.word("max avg")),
        7 => call!(g, Exact, "nn.max_pool_position({x}, {window})"),
        8 => call!(g, Exact, "nn.max_pool2d({x}, {window}, layout=\"NHWC\")"),
        _ => {
            let pooled = call!(g, Exact, "nn.max_pool2d({x}, {window})");
            let gradient = g.input(dtype, &pooled.shape());
            call!(g, Regrouped, "nn.{}_pool2d_grad({gradient}, {x}, {window})", g.word("max avg"))
        }
    })
}

fn normalization(g: &mut Generator) -> Option<Value> {
    let x = g.float();
    let axis = if g.chance(0.5) { x.rank().checked_sub(1)? } else { g.axis(&x)? };
    let (dtype, extent) = (x.dtype(), x.shape()[axis]);
    let [gamma, beta, mean] = [0; 3].map(|_| g.weight(dtype, &[extent]));
    Some(match g.int(0, 11) {
        0..=2 => call!(
            g,
            Regrouped,
            "nn.{}({x}, axis={axis})",
            g.word("softmax softmax log_softmax fast_softmax")
        ),
        3 | 4 => call!(
            g,
            Regrouped,
            "nn.layer_norm({x}, {gamma}, {beta}, axis={axis}, center={}, scale={})",
            g.flag(),
            g.flag()
        ),
        5 => call!(g, Regrouped, "nn.rms_norm({x}, {gamma}, axis={axis})"),
        6 => call!(
            g,
            Regrouped,
            "nn.batch_norm({x}, {gamma}, {beta}, {mean}, {}, axis={axis}).0",
            g.positive(dtype, &[extent])
        ),
        7 => call!(
            g,
            Regrouped,
            "nn.group_norm({x}, {gamma}, {beta}, axis={axis}, num_groups={})",
            g.int(1, 2)
        ),
        8 => call!(g, Regrouped, "nn.instance_norm({x}, {gamma}, {beta}, axis={axis})"),
        9 => call!(g, Regrouped, "nn.lrn({x}, axis={axis}, size={}, alpha=0.1f)", g.int(1, 5)),
        10 => call!(g, Regrouped, "nn.l2_normalize({x}, eps=1e-4f, axis={:?})", g.axes(&x)),
        _ => call!(
            g,
            Regrouped,
            "nn.{}({}, {x})",
            g.word("cross_entropy cross_entropy_with_logits"),
            g.positive(dtype, &x.shape())
        ),
    })
}

fn resize(g: &mut Generator) -> Option<Value> {
    let dtype = g.float_type();
    let x = image(g, dtype);
    let (rank, method) = (x.rank() - 2, g.word("nearest_neighbor linear cubic"));
    if g.chance(0.2) {
        let scales = format!("scale_h={}f, scale_w={}f", g.int(1, 3), g.int(1, 2));
        return Some(call!(g, Regrouped, "nn.upsampling({x}, {scales}, method=\"{method}\")"));
    }
    let size = extents(&g.sizes(rank, 1, [70, 17, 5][rank - 1]));
    let sampling = g.word("half_pixel pytorch_half_pixel asymmetric align_corners");
    let resized = call!(
        g,
        Regrouped,
        "image.resize{rank}d({x}, size=[{size}], method=\"{method}\", coordinate_transformation_mode=\"{sampling}\")"
    );
    if g.chance(0.8) { Some(resized) } else { shapes::join(g, resized) }
}
