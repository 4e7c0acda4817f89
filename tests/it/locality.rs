//! A result depends only on what it reads, and a long sum does not drift.

use tenon::{Array, Backend, Model, OptLevel, Options, Stage, testing};

use crate::samples::{inputs, with_weights};
use crate::support::{assert_gives, parse};

fn floats(array: &Array) -> Vec<f32> {
    array.elements::<f32>().unwrap().to_vec()
}

/// Checks each element against the definition, relative to its own size or to 1.
#[track_caller]
fn assert_as_defined(model: &Model, kernel: &str, inputs: &[Array]) {
    let reference = Options::new().backend(Backend::Interpreter).opt(OptLevel::None);
    let expected = floats(&model.compile(&reference).unwrap().run(inputs).unwrap()[0]);
    for isa in testing::host_isas() {
        let options = Options::new().isa(isa);
        assert!(model.show(Stage::Fused, &options).unwrap().contains(kernel), "{isa}: no {kernel}");
        let found = floats(&model.compile(&options).unwrap().run(inputs).unwrap()[0]);
        for (position, (&a, &b)) in found.iter().zip(&expected).enumerate() {
            let is_near = b.is_finite() && (a - b).abs() <= 1e-3 * b.abs().max(1.0);
            assert!(
                is_near || a == b || (a.is_nan() && b.is_nan()),
                "{isa}, {position}: {a} is not {b}"
            );
        }
    }
}

/// The input with a few elements far apart replaced.
fn with_odd_elements(x: &Array, odd: &[f32]) -> Array {
    let mut elements = floats(x);
    let step = elements.len() / odd.len() - 7;
    odd.iter().enumerate().for_each(|(number, &value)| elements[number * step + 17] = value);
    Array::from_vec(x.shape(), elements).unwrap()
}

#[test]
fn winograd_keeps_an_odd_element_in_its_windows() {
    for (channels, side, extent, padding, groups) in [
        (16, "14", 0, 1, 1),
        (24, "n", 29, 1, 1),
        (16, "30", 0, 0, 1),
        (256, "7", 0, 1, 1),
        (64, "14", 0, 1, 2),
    ] {
        let members = channels / groups;
        let model = with_weights(
            &format!(
                "%x: Tensor[(1, {side}, {side}, {channels}), float32], %w: Tensor[({channels}, {members}, 3, 3), float32]"
            ),
            &format!(
                r#"nn.relu(nn.conv2d(%x, %w, padding={padding}, groups={groups}, data_layout="NHWC") + 1f)"#
            ),
        );
        for odd in [[f32::NAN, f32::NEG_INFINITY], [1e9, -1e5], [1e37, 1e30]] {
            let x = with_odd_elements(&inputs(&model, extent)[0], &odd);
            assert_as_defined(&model, "kernel.winograd", &[x]);
        }
    }
}

#[test]
fn a_transposed_convolution_multiplies_no_zeros_that_it_does_not_read() {
    // The places that the second element reaches, and those that the second cell does.
    assert_gives(
        "fn (%x: Tensor[(1, 1, 3), float32]) { nn.conv1d_transpose(%x, [[[1f, 2f, 3f]]], strides=2) }",
        "[[[1f, nanf, 10f]]]",
        "[[[1f, 2f, nanf, nanf, nanf, 20f, 30f]]]",
    );
    assert_gives(
        "fn (%x: Tensor[(1, 1, 2), float32]) { nn.conv1d_transpose(%x, [[[1f, inff]]], output_padding=1) }",
        "[[[1f, 10f]]]",
        "[[[1f, inff, inff, 0f]]]",
    );
    for (weight, attributes) in [
        ("(8, 20, 3, 3)", "strides=2, padding=1, output_padding=1"),
        ("(8, 3, 7, 5)", "strides=[2, 3], padding=[3, 0], groups=2"),
        ("(8, 5, 2, 3)", "strides=[4, 3], dilation=[1, 2]"),
    ] {
        let model = with_weights(
            &format!("%x: Tensor[(2, 8, n, 6), float32], %w: Tensor[{weight}, float32]"),
            &format!("nn.conv2d_transpose(%x, %w, {attributes})"),
        );
        let x = with_odd_elements(&inputs(&model, 5)[0], &[f32::NAN, f32::INFINITY]);
        assert_as_defined(&model, "kernel.overlap_add", &[x]);
    }
}

#[test]
fn attention_overflows_no_sooner_than_its_steps_and_hides_no_nan() {
    let attention = |weights: &str| {
        let matrix = "Tensor[(2, 2), float32]";
        parse(&format!(
            "fn (%q: {matrix}, %k: {matrix}, %v: {matrix}, %bias: {matrix}) {{
                let %p = nn.softmax(matmul(%q * 0.5f, %k * 0.5f) + %bias); matmul({weights}, %v) }}"
        ))
    };
    let matrices =
        |all: [[f32; 4]; 4]| all.map(|own| Array::from_vec(&[2, 2], own.to_vec()).unwrap());
    let large = matrices([[2e19, 0., 0., 0.], [2e19, 1., 1., 1.], [3e38, 4., 3e38, 3.], [0.; 4]]);
    assert_as_defined(&attention("%p"), "kernel.attention", &large);
    let hidden = f32::NEG_INFINITY;
    let masked =
        matrices([[1.; 4], [1.; 4], [f32::NAN, 1., 2., 3.], [hidden, hidden, f32::NAN, 0.]]);
    assert_as_defined(&attention("where(isnan(%p), 0f, %p)"), "zero_for_nan=True", &masked);
}

#[test]
fn a_long_sum_does_not_drift() {
    for (declared, shape, body) in [
        ("(512, 512, 16)", &[512, 512, 16][..], "mean(%x, axis=[0, 1])"),
        ("(h, w, 16)", &[1, 300_001, 16], "mean(%x, axis=[0, 1])"),
        ("(n)", &[6_000_001], "mean(%x)"),
        ("(2, n)", &[2, 3_000_000], "max(nn.softmax(%x), axis=1) * 2100000f"),
        ("(1, 262144)", &[1, 262_144], "matmul(%x, ones(shape=[262144, 16])) / 262144f"),
    ] {
        let model = parse(&format!("fn (%x: Tensor[{declared}, float32]) {{ {body} }}"));
        let x = Array::from_vec(shape, vec![0.7f32; shape.iter().product()]).unwrap();
        let all = testing::host_isas().into_iter().map(|isa| Options::new().isa(isa));
        for options in all.chain([Options::new().backend(Backend::Interpreter)]) {
            let means = model.compile(&options).unwrap().run(std::slice::from_ref(&x)).unwrap();
            let means = floats(&means[0]);
            assert!(means.iter().all(|mean| (mean - 0.7).abs() < 5e-4), "{body}: {means:?}");
        }
    }
}

/// Whether a NaN reaches the result depends on the grouping.
#[test]
fn a_product_of_no_terms_is_not_regrouped() {
    let ones = "full(1f, shape=[64, 64], dtype=\"float32\")";
    for (body, expected) in [
        ("matmul(matmul(%x, %tall), %wide)", "0f"),
        ("matmul(%x, matmul(%tall, %wide))", "nanf"),
        ("matmul(%tall, matmul(%wide, %x))", "0f"),
        ("matmul(matmul(%tall, %wide), %x)", "nanf"),
    ] {
        assert_gives(
            &format!(
                "fn (%x: Tensor[(64, 64), float32], %tall: Tensor[(64, 0), float32], %wide: Tensor[(0, 64), float32]) {{ {body} }}"
            ),
            &format!(
                "({ones} * nanf, zeros(shape=[64, 0], dtype=\"float32\"), zeros(shape=[0, 64], dtype=\"float32\"))"
            ),
            &format!("{ones} * {expected}"),
        );
    }
}
