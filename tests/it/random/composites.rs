//! The rarer operators, which front ends emit and tenon writes in terms of others.

use tenon::DType::{self, F32, I32};

use super::Motif;
use super::draw::{Generator, call};
use super::operators::quantization;
use super::program::Value;

pub const MOTIFS: &[Motif] =
    &[matrices, positions, sampling, detection, quantized, dynamic, windows, sparse, anchors];

fn matrices(g: &mut Generator) -> Option<Value> {
    let (rows, columns, k) = (g.size(1, 9), g.size(2, 17), g.int(-2, 2));
    let x = g.exactly(F32, &[rows, columns]);
    let lengths = g.integers(I32, &[rows], 0, 20);
    Some(match g.int(0, 11) {
        0 => call!(g, Exact, "trilu({x}, {k}, upper={})", g.flag()),
        1 => call!(g, Exact, "matrix_set_diag({x}, {})", g.input(F32, &[rows.min(columns)])),
        2 => call!(g, Exact, "reverse_sequence({x}, {lengths})"),
        3 => call!(g, Exact, "sequence_mask({x}, {lengths}, axis=1, mask_value=3f)"),
        4 => call!(g, Exact, "sliding_window({x}, axis=1, window_shape=[2], strides=[3])"),
        5 => {
            call!(g, Exact, "strided_set({x}, {}, [0, {k}], [9, 17], [2])", g.input(F32, &[9, 17]))
        }
        6 => {
            let after = columns % 2;
            call!(g, Exact, "nn.space_to_batch_nd({x}, block_shape=[2], paddings=[[2, {after}]])")
        }
        7 => call!(g, Exact, "nn.batch_to_space_nd({x}, block_shape=[{rows}], crops=[[1, 0]])"),
        8 => call!(
            g,
            Regrouped,
            "einsum(({x}, {}), equation=\"ij,kj\")",
            g.weight(F32, &[3, columns])
        ),
        9 => {
            let (targets, weights) = (g.integers(I32, &[rows], 0, 1), g.positive(F32, &[columns]));
            call!(g, Exact, "nn.nll_loss({x}, {targets}, {weights}, reduction=\"none\")")
        }
        10 => {
            let [real, imaginary] = [(); 2].map(|()| g.positive(F32, &[rows, columns]));
            call!(g, Regrouped, "dft({real}, {imaginary}, inverse={}).0", g.flag())
        }
        _ => {
            let (signal, window) = (g.positive(F32, &[rows, 20]), g.positive(F32, &[5]));
            call!(g, Regrouped, "stft({signal}, {window}, n_fft=5, hop_length=3, win_length=5)")
        }
    })
}

fn positions(g: &mut Generator) -> Option<Value> {
    let count = g.size(1, 20);
    let x = g.integers(I32, &[count], 0, 11);
    Some(match g.int(0, 5) {
        0 => {
            call!(g, Exact, "unique({x}, sorted={}, return_counts=True).{}", g.flag(), g.int(0, 4))
        }
        1 => call!(g, Exact, "searchsorted(sort({x}), {}, right={})", g.input(I32, &[7]), g.flag()),
        2 => call!(g, Exact, "unravel_index({x}, [3, 4])"),
        3 => call!(g, Exact, "invert_permutation(argsort({x}))"),
        4 => call!(
            g,
            Exact,
            "sparse_to_dense({x}, {}, 1f, output_shape=[12])",
            g.input(F32, &[count])
        ),
        _ => call!(g, Exact, "dyn.sparse_to_dense({x}, 2f, 1f, {})", g.vector(&[12])),
    })
}

fn sampling(g: &mut Generator) -> Option<Value> {
    let shape = [2, g.size(1, 9), g.size(1, 6), g.size(1, 6)];
    let (x, corners) = (g.positive(F32, &shape), g.positive(F32, &[3, 4]));
    let regions = format!("concatenate(([[0f], [1f], [0f]], {corners}), axis=1)");
    Some(match g.int(0, 4) {
        0 => call!(
            g,
            Regrouped,
            "image.grid_sample({x}, {} - 1f, method=\"{}\", padding_mode=\"{}\")",
            g.positive(F32, &[2, 2, 3, 5]),
            g.word("bilinear bicubic"),
            g.word("zeros border reflection")
        ),
        1 => call!(
            g,
            Regrouped,
            "image.affine_grid({}, target_shape=[3, 5])",
            g.positive(F32, &[2, 2, 3])
        ),
        2 => call!(
            g,
            Regrouped,
            "vision.roi_align({x}, {regions}, pooled_size=[2, 3], spatial_scale=2f)"
        ),
        3 => {
            call!(g, Exact, "vision.roi_pool({x}, {regions}, pooled_size=[2, 4], spatial_scale=2f)")
        }
        _ => call!(
            g,
            Regrouped,
            "image.crop_and_resize({x}, {corners}, [1, 0, 1], crop_size=[2, 3])"
        ),
    })
}

fn detection(g: &mut Generator) -> Option<Value> {
    let (batch, count, limit) = (g.size(1, 3), g.size(1, 17), g.int(-1, 5));
    // Small whole numbers, whose areas are exact.
    let (boxes, scores) =
        (g.integers(F32, &[batch, count, 6], 0, 4), g.integers(F32, &[batch, 2, count], 0, 9));
    Some(match g.int(0, 2) {
        0 => call!(g, Exact, "vision.get_valid_counts({boxes}, 1f).{}", g.int(0, 2)),
        1 => call!(
            g,
            Exact,
            "vision.non_max_suppression({boxes}, {}, {}, {limit}, 0.27f, force_suppress={}).0",
            g.integers(I32, &[batch], 0, count as i64),
            g.integers(I32, &[batch, count], 0, 9),
            g.flag()
        ),
        _ => call!(
            g,
            Exact,
            "vision.all_class_non_max_suppression({}, {scores}, {limit}, 0.27f, 1f).0",
            g.integers(F32, &[batch, count, 4], 0, 4)
        ),
    })
}

fn quantized(g: &mut Generator) -> Option<Value> {
    let (dtype, shape) = (g.pick(&[DType::I8, DType::U8]), [1, 2, g.size(2, 9), g.size(2, 9)]);
    let (q, own, other) = (g.exactly(dtype, &shape), quantization(g, None), quantization(g, None));
    let words = g.integers(I32, &[2, 7], -999, 999);
    Some(match g.int(0, 11) {
        0 => call!(g, Exact, "qnn.avg_pool2d({q}, {own}, {other}, pool_size=[2, 2])"),
        1 => call!(g, Exact, "qnn.concatenate(({q}, {q}), (0.5f, 2f), (3, 0), {other}, axis=2)"),
        2 => call!(
            g,
            Exact,
            "qnn.conv2d_transpose({q}, {}, 3, 1, 1f, 1f)",
            g.weight(dtype, &[2, 3, 2, 2])
        ),
        3 => {
            let [a, b] = [3, 9].map(|rows| g.input(dtype, &[2, rows, shape[3]]));
            call!(g, Exact, "qnn.batch_matmul({a}, {b}, 3, 1, 1f, 1f)")
        }
        4 => call!(
            g,
            Exact,
            "fixed_point_multiply({words}, multiplier=1395864371, shift={})",
            g.int(-4, 4)
        ),
        5 => call!(
            g,
            Exact,
            "fixed_point_multiply_per_axis({words}, [1395864371, 7], [0, 0], [1, 2], axes=[0])"
        ),
        6 => {
            let (name, x) = (g.word("quantize dequantize"), g.input(F32, &shape));
            call!(g, Exact, "qnn.simulated_{name}({x}, {}, {own})", g.int(0, 3))
        }
        _ => {
            let name =
                g.word("abs erf exp hardswish log rsqrt sigmoid sqrt tanh leaky_relu softmax");
            call!(g, Exact, "qnn.{name}({q}, {own}, {other})")
        }
    })
}

fn dynamic(g: &mut Generator) -> Option<Value> {
    let (shape, count) = (g.sizes(4, 1, 4), g.size(1, 3));
    let (x, one, two) = (g.exactly(F32, &shape), g.vector(&[count]), g.vector(&[count, 2]));
    let volume = format!("expand_dims({x}, axis=0)");
    Some(match g.int(0, 7) {
        0 => call!(g, Exact, "dyn.expand_dims({x}, {one})"),
        1 => call!(g, Exact, "dyn.tile({x}, {two})"),
        2 => call!(g, Exact, "dyn.topk({x}, {one}).1"),
        3 => call!(g, Exact, "dyn.one_hot({}, 2f, 1f, {one})", g.integers(I32, &shape, 0, 3)),
        4 => call!(
            g,
            Exact,
            "dyn.image.resize2d({x}, {two}, [0f, 0f, 0f, 0f], method=\"nearest_neighbor\")"
        ),
        5 => call!(g, Exact, "dyn.nn.upsampling({x}, 2f, {count}f)"),
        6 => call!(g, Exact, "dyn.nn.upsampling3d({volume}, 1f, 2f, {count}f)"),
        _ => call!(g, Exact, "nn.upsampling3d({volume}, scale_d=2f, scale_w={count}f)"),
    })
}

fn windows(g: &mut Generator) -> Option<Value> {
    let shape = [g.size(1, 2), 4, 2 * g.size(1, 3), 2 * g.size(1, 5)];
    let (x, y) = (g.positive(F32, &shape), g.positive(F32, &shape));
    Some(match g.int(0, 5) {
        0 => call!(g, Exact, "nn.dilate({x}, strides=[1, 1, 2, 3])"),
        1 => call!(
            g,
            Exact,
            "nn.fifo_buffer({}, {y}, axis=3)",
            g.input(F32, &[shape[0], 4, shape[2], 1])
        ),
        2 => call!(g, Exact, "vision.yolo_reorg({x}, stride=2)"),
        3 => call!(
            g,
            Exact,
            "image.dilation2d({x}, {}, padding=[1, 1])",
            g.positive(F32, &[4, 2, 3])
        ),
        4 => call!(
            g,
            Regrouped,
            "nn.correlation({x}, {y}, padding=[1, 1], is_multiply={})",
            g.flag()
        ),
        _ => call!(
            g,
            Regrouped,
            "nn.deformable_conv2d({x}, {y}, {}, padding=[0, 1, 0, 0])",
            g.positive(F32, &[3, 4, 1, 2])
        ),
    })
}

fn sparse(g: &mut Generator) -> Option<Value> {
    let (x, entries) = (g.positive(F32, &[3, 9]), g.positive(F32, &[7]));
    let (columns, coordinates) = (g.integers(I32, &[7], 0, 8), g.integers(I32, &[7, 2], 0, 5));
    let matrix = format!("{entries}, {columns}, [0, {}, 5, 7]", g.int(0, 5));
    Some(match g.int(0, 3) {
        0 => call!(g, Regrouped, "nn.sparse_dense({x}, {matrix}, sparse_lhs={})", g.flag()),
        1 => call!(g, Regrouped, "nn.sparse_add({x}, {matrix})"),
        2 => call!(g, Exact, "sparse_reshape({coordinates}, [6, 6], [2, -1, 3]).0"),
        _ => call!(
            g,
            Exact,
            "sparse_fill_empty_rows({coordinates}, {entries}, [8, 6], [5f]).{}",
            g.int(0, 2)
        ),
    })
}

fn anchors(g: &mut Generator) -> Option<Value> {
    let count = g.size(1, 9);
    let (scores, boxes) =
        (g.positive(F32, &[1, count, count]), g.integers(F32, &[1, count, 4], 0, 4));
    Some(match g.int(0, 3) {
        0 => call!(
            g,
            Regrouped,
            "vision.multibox_prior({}, ratios=[1f, 2f])",
            g.input(F32, &[1, 1, 3, count])
        ),
        1 => call!(
            g,
            Regrouped,
            "vision.multibox_transform_loc({scores}, {}, {boxes}).0",
            g.positive(F32, &[1, 4 * count])
        ),
        2 => call!(
            g,
            Exact,
            "vision.regular_non_max_suppression({boxes}, {scores}, max_detections_per_class=2, \
             max_detections=5, num_classes={count}, iou_threshold=0.27f, score_threshold=0.5f).0"
        ),
        _ => call!(
            g,
            Exact,
            "vision.proposal({}, {}, [[40f, 99f, 1f]], scales=[2f], ratios=[1f], rpn_post_nms_top_n=9, iou_loss=True)",
            g.positive(F32, &[1, 2, 2, count]),
            g.integers(F32, &[1, 4, 2, count], -3, 3)
        ),
    })
}
