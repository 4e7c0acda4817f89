//! The default schedules, at sizes that have tiles, tails and parts.

use rayon::prelude::*;
use tenon::testing::{Tolerance, compare};
use tenon::{Array, Backend, Model, Options, Stage};

use super::{inputs_for, on_gpu};
use crate::samples::parameters;
use crate::support::parse;

/// Checks that the whole model runs on the device, with one compilation, and gives its loops.
fn agrees(model: &Model, inputs: &[Vec<Array>]) -> String {
    let compiled = model.compile(&on_gpu()).unwrap_or_else(|fault| panic!("{fault}\n{model}"));
    let reference = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
    for inputs in inputs {
        let [found, expected] = [&compiled, &reference].map(|own| own.run(inputs).unwrap());
        compare(&found, &expected, Tolerance::Rounding)
            .unwrap_or_else(|fault| panic!("{fault}\n{model}"));
    }
    let loops = model.show(Stage::Loops, &on_gpu()).unwrap();
    assert_eq!(compiled.device_kernels(), compiled.kernels(), "{loops}");
    loops
}

/// A layer from its operands' shapes, as `x: 2, n; y: 3`, and its body.
fn layer(operands: &str, dtype: &str, body: &str) -> Model {
    parse(&format!("fn ({}) {{ {body} }}", parameters(operands, dtype)))
}

/// Each layer must have `mark` in its loops.
fn check_all(layers: &[(&str, &str, &str)], mark: &str) {
    layers.par_iter().for_each(|(operands, dtype, body)| {
        let model = layer(operands, dtype, body);
        let extents: &[[usize; 3]] =
            if operands.contains(" n") { &[[3, 37, 70], [1, 1, 1], [65, 9, 5]] } else { &[[0; 3]] };
        let loops =
            agrees(&model, &extents.iter().map(|own| inputs_for(&model, own)).collect::<Vec<_>>());
        assert!(loops.contains(mark), "{body} lacks `{mark}`:\n{loops}");
    });
}

#[test]
fn products_and_convolutions_are_tiled() {
    let layers = [
        ("a: 70, 45; b: 45, 131", "float32", "matmul(%a, %b)"),
        ("a: 45, 5; b: 9, 45", "float32", "matmul(%a, %b, transpose_a=True, transpose_b=True)"),
        ("a: n, m, k; b: 1, k, 33", "float32", "nn.relu(matmul(%a, %b) + 1f)"),
        ("a: n, m; b: k, m; c: k", "float32", "tanh(nn.dense(%a, %b) + %c)"),
        ("a: 9, 1100; b: 1100, 20", "float32", "matmul(%a, %b) * 2f"),
        ("a: 1024, 9; b: 9, 1100", "float32", "matmul(%a, %b)"),
        ("a: 33, 40; b: 40, 21", "float16", "exp(matmul(%a, %b) * 0.125f16)"),
        ("a: 33, 40; b: 21, 40", "int8", "nn.dense(%a, %b, out_dtype=\"int32\")"),
        (
            "x: 2, 5, 13, 11; w: 20, 5, 3, 3",
            "float32",
            "nn.conv2d(%x, %w, padding=[1, 2], strides=[2, 1])",
        ),
        (
            "x: n, 4, m, k; w: 6, 4, 3, 3; b: 6",
            "float32",
            "nn.bias_add(nn.conv2d(%x, %w, padding=[1, 1]), %b)",
        ),
        (
            "x: 1, 7, 7, 160; w: 3, 3, 160, 24",
            "float32",
            "nn.conv2d(%x, %w, data_layout=\"NHWC\", kernel_layout=\"HWIO\")",
        ),
        ("x: 3, 6, 40; w: 8, 6, 5", "float32", "nn.conv1d(%x, %w, dilation=[3])"),
    ];
    check_all(&layers, "_product[");
}

#[test]
fn long_rows_are_reduced_by_workgroups() {
    let layers = [
        ("x: 5, 300", "float32", "nn.softmax(%x)"),
        ("x: n, m", "float32", "nn.log_softmax(%x)"),
        ("x: n, 3, 200; g: 200", "float32", "nn.layer_norm(%x + 3f, %g, %g)"),
        ("x: 2, 40, 7, 7", "float16", "mean(%x, axis=[2, 3])"),
        ("x: 300000", "float32", "(mean(abs(%x)), max(%x), argmin(%x))"),
        ("x: 7, 77", "int64", "(sum(%x, axis=1), min(%x))"),
        ("x: 7, 77", "int8", "(sum(%x, axis=1), argmax(%x, axis=1))"),
        ("x: 3, 99", "bool", "(any(%x, axis=1), all(%x))"),
        ("a: 1, 500; b: 30, 500", "float32", "nn.dense(%a, %b)"),
    ];
    check_all(&layers, "across the threads");
}

#[test]
fn the_rest_gets_a_thread_for_each_result() {
    let layers = [
        ("x: 2, 6, 9, 9; w: 6, 1, 3, 3", "float32", "nn.conv2d(%x, %w, groups=6, padding=[1, 1])"),
        ("x: 1, 4, 5, 5; w: 4, 3, 3, 3", "float32", "nn.conv2d_transpose(%x, %w, strides=[2, 2])"),
        (
            "x: n, 2, m, k",
            "float32",
            "nn.max_pool2d(%x, pool_size=[3, 3], strides=[2, 2], padding=[1, 1])",
        ),
        ("x: 3000, 50", "float32", "(sum(%x, axis=0), nn.softmax(%x, axis=0))"),
        ("x: 40, 5", "float32", "nn.softmax(%x)"),
        ("x: n, m", "int16", "cumsum(%x, axis=1)"),
        ("x: 3, 1100; y: 3, 1100", "uint8", "concatenate((%x + %y, %x * %y), axis=1)"),
    ];
    check_all(&layers, "threads for");
    check_all(
        &[
            ("x: 2, 37, 50", "uint8", "transpose(%x, axes=[0, 2, 1])"),
            ("x: n, m", "float32", "exp(transpose(%x))"),
        ],
        "with shared",
    );
}

#[test]
fn attention_takes_one_pass() {
    let layers = [
        (
            "q: n, m, 8; k: n, 8, k; v: n, k, 20",
            "float32",
            "nn.attention(%q, %k, %v, 0f, scale=0.3)",
        ),
        (
            "q: 2, 3, 5, 64; k: 1, 3, 64, 90; v: 2, 1, 90, 64; b: 5, 90",
            "float32",
            "nn.attention(%q, %k, %v, %b, %b > 0f, scale=0.1)",
        ),
        ("q: 20, n; k: n, 33; v: 33, 150", "float32", "nn.attention(%q, %k, %v, 0f, scale=0.2)"),
    ];
    check_all(&layers, "running");
}

#[test]
fn attention_treats_masked_blocks_and_rows_as_its_definition_does() {
    for zero_for_nan in ["False", "True"] {
        let body = format!("nn.attention(%q, %k, %v, %b, zero_for_nan={zero_for_nan})");
        let model = layer("q: 5, 4; k: 4, n; v: n, 3; b: 5, n", "float32", &body);
        let mut inputs = inputs_for(&model, &[100]);
        let bias = |at: usize| match (at / 100, at % 100) {
            (0, _) | (1, ..70) | (2, 3..) => f32::NEG_INFINITY,
            (3, 50) => f32::INFINITY,
            (4, 99) => f32::NAN,
            _ => 0.0,
        };
        inputs[3] = Array::from_vec(&[5, 100], (0..500).map(bias).collect()).unwrap();
        agrees(&model, &[inputs, inputs_for(&model, &[0])]);
    }
}

#[test]
fn a_long_sum_does_not_drift() {
    let compiled = parse("fn (%x: Tensor[(n, m), float32]) { (sum(%x), sum(%x, axis=0)) }")
        .compile(&on_gpu())
        .unwrap();
    let found =
        compiled.run(&[Array::from_vec(&[1 << 20, 2], vec![0.1f32; 1 << 21]).unwrap()]).unwrap();
    let column = 0.1f32 * (1 << 20) as f32;
    compare(
        &found,
        &[Array::scalar(2.0 * column), Array::vector(vec![column; 2])],
        Tolerance::OfLargest(1e-4),
    )
    .unwrap();
}
