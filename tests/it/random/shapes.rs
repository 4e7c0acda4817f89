//! Operators that move, pick or make elements.

use tenon::DType;

use super::Motif;
use super::draw::{Generator, call};
use super::program::{Value, extents};

pub const MOTIFS: &[Motif] = &[
    |g| {
        let x = g.any();
        movement(g, x)
    },
    |g| {
        let x = g.any();
        let x = movement(g, x)?;
        movement(g, x)
    },
    |g| {
        let x = g.any();
        (0..4).try_fold(x, |x, _| movement(g, x.clone()).or(Some(x)))
    },
    |g| {
        let x = g.any();
        gather(g, x)
    },
    |g| {
        let x = g.any();
        by_value(g, x)
    },
    |g| {
        let x = g.any();
        like(g, x)
    },
    made,
    rearrange,
];

pub fn movement(g: &mut Generator, x: Value) -> Option<Value> {
    g.pick(&[
        transpose, transpose, reshape, reshape, unit_axes, slice, slice, broadcast, join, pad,
        repeat,
    ])(g, x)
}

pub fn transpose(g: &mut Generator, x: Value) -> Option<Value> {
    Some(call!(g, Exact, "transpose({x}, axes={:?})", g.order(x.rank())))
}

/// Another shape with as many elements: axes merged, split or exchanged.
fn regrouped(g: &mut Generator, x: &Value) -> Vec<usize> {
    let mut shape = x.shape();
    for _ in 0..g.int(1, 2) {
        let axis = g.size(0, shape.len().saturating_sub(1));
        match g.int(0, 4) {
            _ if shape.is_empty() => shape.push(1),
            0 | 1 if axis > 0 => shape[axis - 1] *= shape.remove(axis),
            2 if axis > 0 => shape.swap(axis - 1, axis),
            _ => {
                let divisors: Vec<_> =
                    (1..=shape[axis].max(1)).filter(|d| shape[axis].is_multiple_of(*d)).collect();
                let divisor = g.pick(&divisors);
                shape[axis] /= divisor;
                shape.insert(axis, divisor);
            }
        }
    }
    shape
}

pub fn reshape(g: &mut Generator, x: Value) -> Option<Value> {
    let shape = regrouped(g, &x);
    let mut written: Vec<String> = shape.iter().map(|&extent| extents(&[extent])).collect();
    if !x.array.is_empty() && g.chance(0.5) {
        written[g.size(0, shape.len() - 1)] = "-1".to_owned();
    }
    let name = if g.chance(0.9) { "reshape" } else { "contrib_reverse_reshape" };
    Some(call!(g, Exact, "{name}({x}, newshape=[{}], allowzero=True)", written.join(", ")))
}

fn unit_axes(g: &mut Generator, x: Value) -> Option<Value> {
    Some(match x.shape().iter().position(|&extent| extent == 1) {
        Some(axis) if g.chance(0.7) => call!(g, Exact, "squeeze({x}, axis={axis})"),
        _ if g.chance(0.2) => call!(g, Exact, "nn.batch_flatten({x})"),
        _ => call!(g, Exact, "expand_dims({x}, axis={})", g.size(0, x.rank())),
    })
}

pub fn slice(g: &mut Generator, x: Value) -> Option<Value> {
    let axis = g.axis(&x)?;
    let extent = x.shape()[axis] as i64;
    let stride = g.pick(&[1, 1, 1, 2, 3, -1, -2]);
    let mut ends = [g.int(-1, extent / 2), g.int(extent / 2, extent + 1)];
    ends = ends.map(|end| if end < extent && g.chance(0.3) { end - extent } else { end });
    let [begin, end] = if stride > 0 { ends } else { [ends[1], ends[0]] };
    Some(match g.int(0, 9) {
        0 => call!(g, Exact, "reverse({x}, axis={axis})"),
        1 => call!(
            g,
            Exact,
            "split({x}, indices_or_sections=[{}], axis={axis}).{}",
            g.int(0, extent),
            g.int(0, 1)
        ),
        2 => call!(g, Exact, "split({x}, indices_or_sections=2, axis={axis}).{}", g.int(0, 1)),
        3 => {
            let size: Vec<usize> = x.shape().iter().map(|extent| extent.div_ceil(2)).collect();
            call!(
                g,
                Exact,
                "slice({x}, begin={:?}, size={size:?}, strides={:?})",
                vec![0; x.rank()],
                g.sizes(x.rank(), 1, 2)
            )
        }
        _ => call!(
            g,
            Exact,
            "strided_slice({x}, begin=[{begin}], end=[{end}], strides=[{stride}], axes=[{axis}])"
        ),
    })
}

fn widened(g: &mut Generator, x: &Value) -> Vec<usize> {
    let leading = g.size(0, 1);
    let shape = [vec![1; leading], x.shape()].concat();
    shape.into_iter().map(|extent| if extent == 1 { g.short() } else { extent }).collect()
}

pub fn broadcast(g: &mut Generator, x: Value) -> Option<Value> {
    Some(call!(g, Exact, "broadcast_to({x}, shape=[{}])", extents(&widened(g, &x))))
}

pub fn join(g: &mut Generator, x: Value) -> Option<Value> {
    let (axis, name) = (g.axis(&x)?, g.word("concatenate concatenate concatenate stack"));
    let (mut parts, mut shape) = (vec![x.to_string()], x.shape());
    for _ in 0..g.int(1, 3) {
        if name == "concatenate" && g.chance(0.7) {
            shape[axis] = g.extent();
        }
        let part = g.exactly(x.dtype(), &shape);
        parts.insert(g.size(0, parts.len()), part.to_string());
    }
    Some(call!(g, Exact, "{name}(({}), axis={axis})", parts.join(", ")))
}

fn pad(g: &mut Generator, x: Value) -> Option<Value> {
    let least = g.pick(&[0, 0, -1]);
    let widths: Vec<[i64; 2]> = (0..x.rank())
        .map(|_| if g.chance(0.5) { [0, 0] } else { [g.int(least, 3), g.int(least, 3)] })
        .collect();
    let (value, mode) = (
        g.notable(x.dtype()),
        g.word("constant constant constant edge reflect symmetric wrap mirror"),
    );
    Some(match mode {
        "mirror" => call!(g, Exact, "nn.mirror_pad({x}, pad_width={widths:?})"),
        _ => call!(g, Exact, "nn.pad({x}, {value}, pad_width={widths:?}, pad_mode=\"{mode}\")"),
    })
}

fn repeat(g: &mut Generator, x: Value) -> Option<Value> {
    Some(match g.chance(0.5) {
        true => call!(g, Exact, "tile({x}, reps={:?})", g.sizes(x.rank().clamp(1, 3), 1, 2)),
        false => call!(g, Exact, "repeat({x}, repeats={}, axis={})", g.size(1, 3), g.axis(&x)?),
    })
}

fn gather(g: &mut Generator, x: Value) -> Option<Value> {
    let (axis, mut shape, rank) = (g.axis(&x)?, x.shape(), g.size(0, 2));
    let (extent, picked) = (shape[axis], g.shape(rank));
    Some(match g.int(0, 5) {
        0 => {
            shape[axis] = g.extent();
            call!(g, Exact, "gather({x}, {}, axis={axis})", g.indices(&shape, extent))
        }
        1 => {
            let indices =
                g.indices(&[&[axis + 1], &picked[..]].concat(), *shape[..=axis].iter().min()?);
            call!(g, Exact, "gather_nd({x}, {indices})")
        }
        2 if g.chance(0.2) => {
            call!(g, Exact, "check_index({}, extent={extent})", g.indices(&picked, extent))
        }
        2 => call!(g, Exact, "adv_index(({x}, {}))", g.indices(&picked, shape[0])),
        _ => call!(
            g,
            Exact,
            "take({x}, {}, axis={axis}, mode=\"{}\")",
            g.indices(&picked, extent),
            // An exported file checks even the indices that an empty result does not use.
            g.word(if shape.contains(&0) { "clip wrap signed" } else { "clip wrap fast signed" })
        ),
    })
}

/// The operators that take a shape or an axis as a tensor.
fn by_value(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, dtype) = (x.shape(), x.dtype());
    Some(match g.int(0, 6) {
        0 => {
            let shape = regrouped(g, &x);
            call!(g, Exact, "dyn.reshape({x}, {}, allowzero=True)", g.vector(&shape))
        }
        1 => {
            let shape = widened(g, &x);
            call!(g, Exact, "dyn.broadcast_to({x}, {})", g.vector(&shape))
        }
        2 => {
            let [begin, end, strides] = [(-3, 2), (-2, 40), (1, 2)]
                .map(|(low, high)| g.integers(DType::I64, &[x.rank()], low, high));
            call!(g, Exact, "dyn.strided_slice({x}, {begin}, {end}, {strides})")
        }
        3 => call!(
            g,
            Exact,
            "dyn.nn.pad({x}, {}, {})",
            g.integers(DType::I64, &[x.rank(), 2], 0, 2),
            g.notable(dtype)
        ),
        4 => call!(
            g,
            Exact,
            "dyn.squeeze({x}, {})",
            g.vector(&[shape.iter().position(|&extent| extent == 1)?])
        ),
        5 => call!(
            g,
            Exact,
            "dyn.full({}, {}, dtype=\"{dtype}\")",
            g.notable(dtype),
            g.vector(&shape)
        ),
        _ => {
            call!(g, Exact, "dyn.{}({}, dtype=\"{dtype}\")", g.word("zeros ones"), g.vector(&shape))
        }
    })
}

/// The operators that take a shape from another tensor.
fn like(g: &mut Generator, x: Value) -> Option<Value> {
    let (dtype, smaller) = (x.dtype(), g.within(&x.shape()));
    let (name, shape) = match g.int(0, 7) {
        0 => ("reshape_like", regrouped(g, &x)),
        1 => ("broadcast_to_like", widened(g, &x)),
        2 => ("slice_like", x.shape().iter().map(|&extent| g.size(0, extent)).collect()),
        3 => {
            return Some(call!(
                g,
                Regrouped,
                "collapse_sum_like({x}, {})",
                g.input(dtype, &smaller)
            ));
        }
        4 => {
            return Some(call!(
                g,
                Regrouped,
                "collapse_sum_to({x}, {}, shape={smaller:?})",
                g.vector(&smaller)
            ));
        }
        5 => return Some(call!(g, Exact, "full_like({x}, {})", g.notable(dtype))),
        _ => {
            return Some(call!(
                g,
                Exact,
                "{}({x})",
                g.word("zeros_like ones_like eye_like shape_of ndarray_size")
            ));
        }
    };
    Some(call!(g, Exact, "{name}({x}, {})", g.input(dtype, &shape)))
}

fn made(g: &mut Generator) -> Option<Value> {
    let (dtype, rank, extent) = (g.dtype(), g.size(0, 2), g.extent());
    let shape = g.shape(rank);
    let typed = format!("shape=[{}], dtype=\"{dtype}\"", extents(&shape));
    Some(match g.int(0, 7) {
        0 => call!(g, Exact, "{}({typed})", g.word("zeros ones")),
        1 => call!(g, Exact, "full({}, {typed})", g.input(dtype, &[])),
        2 => call!(g, Exact, "iota(extent=<{extent}>)"),
        3 => {
            let [start, stop, step] =
                [(0, 5), (0, 70), (1, 3)].map(|(low, high)| g.integers(dtype, &[], low, high));
            call!(g, Exact, "arange({start}, {stop}, {step})")
        }
        4 => {
            let (indices, on, off) =
                (g.indices(&shape, extent), g.input(dtype, &[]), g.notable(dtype));
            call!(
                g,
                Exact,
                "one_hot({indices}, {on}, {off}, depth=<{extent}>, axis={})",
                g.size(0, rank)
            )
        }
        5 => call!(
            g,
            Exact,
            "meshgrid(({}, {}), indexing=\"{}\").{}",
            g.input(dtype, &[extent]),
            g.input(dtype, &[3]),
            g.word("ij xy"),
            g.int(0, 1)
        ),
        6 => call!(
            g,
            Exact,
            "read_dimension({}, dimension={extent})",
            g.number(DType::I64, extent as f64)
        ),
        _ => call!(g, Exact, "dimensions(values=[{}], shape=[{rank}])", extents(&shape)),
    })
}

fn rearrange(g: &mut Generator) -> Option<Value> {
    let (dtype, block) = (g.dtype(), g.size(1, 3));
    let shape = [g.short(), g.short() * block * block, g.short() * block, g.short() * block];
    let x = g.exactly(dtype, &shape);
    Some(match g.word("nn.depth_to_space nn.space_to_depth NHWC blocked") {
        "NHWC" => {
            call!(g, Exact, "layout_transform({x}, src_layout=\"NCHW\", dst_layout=\"NHWC\")")
        }
        "blocked" => call!(
            g,
            Exact,
            "layout_transform({x}, src_layout=\"NCHW\", dst_layout=\"NCHW{block}c\")"
        ),
        name => call!(g, Exact, "{name}({x}, block_size={block}, mode=\"{}\")", g.word("DCR CRD")),
    })
}
