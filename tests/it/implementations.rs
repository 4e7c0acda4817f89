//! Each fast kernel, on each instruction set, against the interpreter on the operator's definition.

use tenon::{Array, Options, Scalar, Stage, testing};

use crate::samples::{check, values, with_weights};
use crate::support::parse;

const LENGTHS: &[usize] = &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 33, 65, 130];
const SIDES: &[usize] = &[3, 4, 5, 6, 9, 14, 19];

#[test]
fn products() {
    let dense = "nn.relu(nn.bias_add(nn.dense(%x, %w), %wb))";
    for (depth, columns) in [(1, 1), (37, 83), (300, 1100), (9001, 70)] {
        let parameters = format!(
            "%x: Tensor[(n, {depth}), float32], %w: Tensor[({columns}, {depth}), float32],
             %wb: Tensor[({columns}), float32]"
        );
        check("kernel.matmul", &parameters, dense, LENGTHS);
    }
    let square = "%a: Tensor[(2, n, n), float32], %b: Tensor[(2, n, n), float32]";
    check("kernel.matmul", square, "nn.batch_matmul(%a, %b)", LENGTHS);
}

#[test]
fn products_of_doubles() {
    let parameters = "%x: Tensor[(n, 37), float64], %w: Tensor[(83, 37), float64]";
    check("kernel.matmul", parameters, "tanh(nn.dense(%x, %w))", LENGTHS);
    let parameters = "%x: Tensor[(2, 10, n, n), float64], %w: Tensor[(19, 10, 3, 2), float64]";
    check("kernel.conv", parameters, "nn.conv2d(%x, %w, padding=[1, 1])", SIDES);
}

#[test]
fn products_with_a_matrix_that_few_rows_leave_unpacked() {
    for (shape, body) in [("(n, 300)", "nn.dense(%x, %y)"), ("(300, 70)", "nn.matmul(%x, %y)")] {
        let parameters = format!("%x: Tensor[(n, 300), float32], %y: Tensor[{shape}, float32]");
        check("kernel.matmul", &parameters, &format!("nn.relu({body})"), LENGTHS);
    }
    let parameters = "%x: Tensor[(2, 3, 70), float32], %y: Tensor[(2, n, 70), float32]";
    check("kernel.thin_matmul", parameters, "nn.batch_matmul(%x, %y, transpose_b=True)", LENGTHS);
}

#[test]
fn a_scatter_of_whole_rows() {
    let parameters = "%x: Tensor[(256, 19), float32], %i: Tensor[(300, 1), uint8], %y: Tensor[(300, 19), float32]";
    for reduction in ["update", "add", "max"] {
        let body = format!(
            r#"scatter_elements(%x, broadcast_to(%i, shape=[300, 19]), %y, reduction="{reduction}")"#
        );
        check("scatter_nd", parameters, &body, &[1]);
    }
}

#[test]
fn narrow_products() {
    let parameters = "%x: Tensor[(n, 67), float32], %w: Tensor[(67, 2), float32]";
    check(" matmul", parameters, "nn.relu(nn.matmul(%x, %w))", LENGTHS);
}

#[test]
fn convolutions_with_few_channels_in_a_group() {
    for (weight, attributes) in [
        ("(1, 6, 3, 3)", "padding=[2, 1], dilation=[2, 1]"),
        ("(6, 2, 3, 2)", "groups=3, strides=[1, 2], padding=[1, 1]"),
        ("(12, 1, 1, 3)", "groups=6"),
    ] {
        let parameters =
            format!("%x: Tensor[(2, 6, n, n), float32], %w: Tensor[{weight}, float32]");
        let body = format!("nn.relu(nn.conv2d(%x, %w, {attributes}))");
        check("kernel.conv_rows", &parameters, &body, &[3, 4, 9, 19, 70]);
    }
}

#[test]
fn pools_along_one_axis_at_a_time() {
    let parameters = "%x: Tensor[(2, 9, n, n), float32], %w: Tensor[(9, 9, 1, 1), float32]";
    for (kind, attributes) in [
        ("max", "pool_size=[7, 5], strides=[2, 2], padding=[3, 1], ceil_mode=True"),
        ("avg", "pool_size=[7, 4], padding=[3, 2], dilation=[1, 2]"),
        (
            "avg",
            "pool_size=[6, 5], strides=[3, 1], padding=[2, 2], count_include_pad=True, ceil_mode=True",
        ),
    ] {
        for x in ["%x", "nn.conv2d(%x, %w)"] {
            check(
                "kernel.pool",
                parameters,
                &format!("nn.{kind}_pool2d({x}, {attributes})"),
                SIDES,
            );
        }
    }
}

#[test]
fn products_of_narrow_integers() {
    for (left, right) in
        [("uint8", "int8"), ("int8", "int8"), ("uint8", "uint8"), ("int8", "int16")]
    {
        let parameters = format!("%x: Tensor[(n, 70), {left}], %w: Tensor[(45, 70), {right}]");
        let product = if right == "int16" { r#"cast(%x, dtype="int16")"# } else { "%x" };
        let body = format!(r#"nn.dense({product}, %w, out_dtype="int32")"#);
        check("kernel.matmul", &parameters, &body, &[1, 7, 20]);
    }
}

#[test]
fn weights_of_a_reduced_range_are_multiplied_as_bytes_and_no_sum_saturates() {
    for (left, x) in [("uint8", 255), ("int8", 127), ("int8", -128)] {
        for weight in [64i8, -64, 65, -128] {
            for (shapes, body) in [
                (["9, 70", "45, 70"], r#"nn.dense(%x, %w, out_dtype="int32")"#),
                (["1, 10, 9, 9", "45, 10, 1, 7"], r#"nn.conv2d(%x, %w, out_dtype="int32")"#),
            ] {
                let [of_x, of_w] = shapes;
                let model = parse(&format!(
                    "def @main(%x: Tensor[({of_x}), {left}], %w: Tensor[({of_w}), int8]) {{ {body} }}"
                ));
                let filled = |position: usize, value: i32| {
                    let like = values(&model.inputs()[position], 1);
                    let element = Scalar::from(value).cast(like.dtype());
                    Array::from_fn(like.dtype(), like.shape(), |_| element).unwrap()
                };
                let (input, weights) = (filled(0, x), [("w".to_owned(), filled(1, weight.into()))]);
                let model = model.with_weights(&weights).unwrap();
                for isa in testing::host_isas() {
                    let options = Options::new().isa(isa);
                    let fused = model.show(Stage::Fused, &options).unwrap();
                    assert!(weight.unsigned_abs() <= 64 || !fused.contains("small_bytes"));
                    let sums = model.compile(&options).unwrap().run(std::slice::from_ref(&input));
                    let expected = Scalar::from(70 * x * i32::from(weight));
                    assert!(sums.unwrap()[0].scalars().all(|sum| sum == expected), "{fused}");
                }
            }
        }
    }
}

#[test]
fn a_product_of_many_rows_goes_band_by_band() {
    let parameters = "%x: Tensor[(401, 300), float32], %w: Tensor[(500, 300), float32]";
    check("kernel.matmul", parameters, "sigmoid(nn.dense(%x, %w))", &[1]);
}

#[test]
fn convolutions_whose_windows_do_not_overlap() {
    for (channels, window, strides) in
        [(3, "4, 2", "4, 2"), (9, "1, 1", "2, 3"), (9, "2, 1", "2, 3")]
    {
        let parameters = format!(
            "%x: Tensor[(n, {channels}, 13, 10), float32], %w: Tensor[(130, {channels}, {window}), float32]"
        );
        check(
            "kernel.matmul",
            &parameters,
            &format!("nn.conv2d(%x, %w, strides=[{strides}])"),
            &[0, 1, 2],
        );
    }
}

#[test]
fn products_with_weights_of_a_few_bits() {
    for bits in [2, 4, 8] {
        let parameters = format!(
            "%x: Tensor[(n, {}), float32], %w: Tensor[(3, 8, 75), uint8],
             %ws: Tensor[(3, 75), float32], %wz: Tensor[(3, 75), float32]",
            3 * 8 * 8 / bits
        );
        let body = format!("qnn.block_matmul(%x, %w, %ws, %wz, bits={bits})");
        check("kernel.block_matmul", &parameters, &body, &[0, 1, 3, 4, 5, 9, 16, 250]);
        for rows in ["(3,", "(7,"] {
            check("kernel.block_matmul", &parameters.replacen("(n,", rows, 1), &body, &[1]);
        }
    }
}

#[test]
fn direct_convolutions() {
    for (channels, weight, attributes) in [
        (3, "(20, 3, 7, 7)", "strides=[2, 2], padding=[3, 3]"),
        (10, "(37, 10, 3, 3)", "strides=[2, 1], padding=[0, 1, 1, 2]"),
        (10, "(18, 5, 3, 2)", "groups=2, dilation=[2, 2], padding=[2, 1]"),
        (24, "(40, 24, 1, 1)", "strides=[2, 2]"),
    ] {
        let parameters =
            format!("%x: Tensor[(2, {channels}, n, n), float32], %w: Tensor[{weight}, float32]");
        check("kernel.conv", &parameters, &format!("nn.conv2d(%x, %w, {attributes})"), SIDES);
    }
}

#[test]
fn convolutions_of_bytes() {
    for (left, right) in [("uint8", "int8"), ("int8", "int8"), ("int8", "uint8")] {
        for (weight, groups) in [("(37, 10, 3, 3)", 1), ("(18, 5, 3, 2)", 2)] {
            let parameters =
                format!("%x: Tensor[(2, 10, n, n), {left}], %w: Tensor[{weight}, {right}]");
            let body =
                format!("qnn.conv2d(%x, %w, 17, 0, 1f, 1f, padding=[1, 2], groups={groups})");
            check("kernel.conv", &parameters, &body, SIDES);
            check("kernel.conv", &parameters, &body.replace("17", "0"), SIDES);
        }
    }
}

#[test]
fn many_zero_points_of_0_leave_the_weight_in_bytes() {
    let zeros = vec!["0"; 200].join(", ");
    let parameters = "%x: Tensor[(1, 4, 5, 5), uint8], %w: Tensor[(200, 4, 3, 3), int8]";
    let model = with_weights(parameters, &format!("qnn.conv2d(%x, %w, 9, [{zeros}], 1f, 1f)"));
    let optimized = model.show(Stage::Optimized, &Options::new()).unwrap();
    assert!(!optimized.contains("(200, 4, 3, 3), int16"), "{optimized}");
}

#[test]
fn a_convolution_too_deep_for_the_cache() {
    let parameters = "%x: Tensor[(1, 700, n, 13), float32], %w: Tensor[(64, 700, 3, 3), float32]";
    check("kernel.conv", parameters, "nn.conv2d(%x, %w, strides=[2, 2], padding=[1, 1])", &[1, 9]);
}

#[test]
fn convolutions_whose_windows_are_mostly_padding() {
    for (image, attributes) in [
        ("20, 17", "dilation=[12, 12], padding=[12, 12]"),
        ("20, 17", "dilation=[36, 11], padding=[36, 11]"),
        ("21, 16", "dilation=[12, 9], padding=[13, 4, 19, 11], strides=[2, 3]"),
        ("1, 2", "padding=[1, 1]"),
    ] {
        let parameters =
            format!("%x: Tensor[(n, 70, {image}), float32], %w: Tensor[(61, 70, 3, 3), float32]");
        let body = format!("nn.relu(nn.conv2d(%x, %w, {attributes}))");
        check("kernel.matmul", &parameters, &body, &[0, 2]);
    }
}

#[test]
fn convolutions_of_narrow_images() {
    for shape in ["(1, 12, n, 1)", "(9, 12, 2, 2)"] {
        let parameters =
            format!("%x: Tensor[{shape}, float32], %w: Tensor[(20, 12, 3, 1), float32]");
        check("kernel.conv", &parameters, "nn.conv2d(%x, %w, padding=[1, 0])", SIDES);
    }
}

#[test]
fn a_convolution_of_a_signal_longer_than_a_typical_dimension() {
    let parameters = "%x: Tensor[(1, 1, n), float32], %w: Tensor[(9, 1, 400), float32]";
    check("kernel.conv", parameters, "nn.conv1d(%x, %w, strides=[160])", &[400, 2000]);
}

#[test]
fn the_first_of_a_sorted_order_with_ties_and_nan() {
    for is_ascend in ["True", "False"] {
        let body =
            format!(r#"topk(sqrt(%x + 0.97f), k=5, ret_type="indices", is_ascend={is_ascend})"#);
        check("kernel.leaders", "%x: Tensor[(3, n), float32]", &body, &[5, 9, 10, 11, 16, 2000]);
    }
}

#[test]
fn depthwise_convolutions() {
    for attributes in ["padding=[1, 1]", "strides=[2, 2], padding=[0, 0, 1, 1]"] {
        let parameters = "%x: Tensor[(2, 21, n, n), float32], %w: Tensor[(21, 1, 3, 3), float32]";
        let body = format!("nn.conv2d(%x, %w, groups=21, {attributes})");
        check("kernel.depthwise", parameters, &body, SIDES);
    }
    for (window, attributes) in [
        ("7, 7", "padding=[3, 3]"),
        ("5, 4", "strides=[2, 2], dilation=[1, 2], padding=[2, 3]"),
        ("1, 41", "padding=[0, 20]"),
    ] {
        let parameters =
            format!("%x: Tensor[(2, 21, n, n), float32], %w: Tensor[(21, 1, {window}), float32]");
        let body = format!("nn.conv2d(%x, %w, groups=21, {attributes})");
        check("kernel.depthwise", &parameters, &body, SIDES);
    }
}

#[test]
fn depthwise_convolutions_in_blocks_and_in_whole_cache_lines() {
    for (channels, window, attributes, in_blocks) in [
        (75, "5, 5", "padding=[2, 2]", true),
        (75, "7, 7", "strides=[2, 2], padding=[3, 0, 4, 5]", true),
        (40, "5, 5", "dilation=[2, 2], padding=[4, 4]", true),
        (512, "3, 3", "padding=[1, 1]", true),
        (256, "3, 3", "padding=[1, 1]", false),
        (128, "3, 3", "strides=[2, 2], padding=[1, 1]", false),
    ] {
        let [fixed, named] = ["1, 17, 59", "2, n, n"].map(|image| format!(
            "%x: Tensor[({image}, {channels}), float32], %w: Tensor[({channels}, 1, {window}), float32]"
        ));
        let body =
            format!(r#"nn.conv2d(%x, %w, groups={channels}, {attributes}, data_layout="NHWC")"#);
        check("kernel.depthwise", &fixed, &body, &[1]);
        check("kernel.depthwise", &named, &body, &[3, 15]);
        let fused = with_weights(&fixed, &body).show(Stage::Fused, &Options::new());
        assert_eq!(fused.unwrap().contains("block=None"), !in_blocks, "{body}");
    }
    let signal = "%x: Tensor[(1, 9, n), float16], %w: Tensor[(9, 1, 31), float16]";
    let body = r#"nn.conv1d(%x, %w, groups=9, padding=[15], out_dtype="float32")"#;
    check("kernel.depthwise", signal, body, &[1, 900]);
    let volume = "%x: Tensor[(1, 9, 4, n, 8), float32], %w: Tensor[(9, 1, 3, 3, 7), float32]";
    check("kernel.depthwise", volume, "nn.conv3d(%x, %w, groups=9, padding=[2, 1, 3])", &[1, 16]);
    let bytes = "%x: Tensor[(1, 37, n, n), uint8], %w: Tensor[(37, 1, 5, 5), int8]";
    let body = "qnn.conv2d(%x, %w, 17, 0, 1f, 1f, padding=[2, 2], groups=37)";
    check("kernel.depthwise", bytes, body, SIDES);
}

#[test]
fn winograd_convolutions_with_a_residual() {
    let body = "nn.relu(add(nn.conv2d(%x, %w, padding=[1, 1]), %x))";
    for (shape, extents) in [("(1, 40, n, n)", SIDES), ("(n, 40, 30, 27)", &[1, 2])] {
        let parameters =
            format!("%x: Tensor[{shape}, float32], %w: Tensor[(40, 40, 3, 3), float32]");
        check("kernel.winograd", &parameters, body, extents);
    }
}

#[test]
fn winograd_convolutions_in_groups_or_dilated() {
    for (image, weight, attributes) in [
        ("96, 14, 9", "96, 32", "groups=3, padding=[1, 1]"),
        ("48, 9, 30", "128, 24", "groups=2"),
        ("120, 14, 13", "160, 24", "groups=5, padding=[1, 1]"),
        ("40, 16, 24", "40, 40", "dilation=[2, 3], padding=[2, 3]"),
        ("40, 33, 8", "24, 40", "dilation=[2, 1], padding=[2, 1]"),
    ] {
        let parameters =
            format!("%x: Tensor[(n, {image}), float32], %w: Tensor[({weight}, 3, 3), float32]");
        let body = format!("nn.relu(nn.conv2d(%x, %w, {attributes}))");
        check("kernel.winograd", &parameters, &body, &[1, 2]);
    }
}

#[test]
fn transposed_convolutions() {
    for (kernel, attributes) in [
        ("kernel.conv", "strides=[2, 2], padding=[1, 1]"),
        ("kernel.overlap_add", "strides=[3, 1], output_padding=[2, 0]"),
    ] {
        let parameters = "%x: Tensor[(1, 9, n, 5), float32], %w: Tensor[(9, 6, 4, 4), float32]";
        check(kernel, parameters, &format!("nn.conv2d_transpose(%x, %w, {attributes})"), SIDES);
    }
}

#[test]
fn a_concatenation_of_many_named_extents() {
    let parameters: Vec<_> = (0..12)
        .map(|own| format!("%x{own}: Tensor[(2, n{own} + {}, 3), int16]", own % 3))
        .collect();
    let parts: Vec<_> = (0..12).map(|own| format!("%x{own}")).collect();
    let body = format!("concatenate(({}), axis=1)", parts.join(", "));
    check("kernel.concatenate", &parameters.join(", "), &body, &[0, 1, 9]);
}

#[test]
fn attention_with_a_mask() {
    let parameters = "%q: Tensor[(3, n, 20), float32], %k: Tensor[(3, n, 20), float32],
        %v: Tensor[(3, 24, n), float32], %keep: Tensor[(n, n), bool]";
    let body =
        "nn.batch_matmul(nn.softmax(where(%keep, nn.batch_matmul(%q, %k) * 0.25f, -50f)), %v)";
    check("kernel.attention", parameters, body, LENGTHS);
}

#[test]
fn sines_and_cosines_of_every_magnitude() {
    let model = parse("def @main(%x: Tensor[(n), float32]) { (sin(%x), cos(%x)) }");
    let special = [0.0, -0.0, f32::INFINITY, f32::MAX, std::f32::consts::PI];
    let x: Vec<f32> = (0..=u32::MAX).step_by(16411).map(f32::from_bits).chain(special).collect();
    for isa in testing::host_isas() {
        let compiled = model.compile(&Options::new().isa(isa)).unwrap();
        let results = compiled.run(&[Array::from_vec(&[x.len()], x.clone()).unwrap()]).unwrap();
        // MinGW's own are rough for large numbers.
        for (result, function) in results.iter().zip([libm::sin, libm::cos]) {
            for (&x, &found) in x.iter().zip(result.elements::<f32>().unwrap().iter()) {
                let exact = function(x.into()) as f32;
                let close = found.to_bits().abs_diff(exact.to_bits()) <= 4
                    || (x.abs() > 1.0 && (found - exact).abs() < 5e-11);
                assert!(close || (exact.is_nan() && found.is_nan()), "{isa}, {x:e}: {found:e}");
            }
        }
    }
}

#[test]
fn a_weight_that_two_products_use_is_packed_once() {
    let parameters = "%x: Tensor[(9, 70), float32], %w: Tensor[(70, 70), float32]";
    let model = with_weights(parameters, "nn.dense(tanh(nn.dense(%x, %w)), %w)");
    let fused = model.show(Stage::Fused, &Options::new()).unwrap();
    assert_eq!(fused.matches("meta[relay.Constant][0]").count(), 2, "{fused}");
}
