//! What is shared between neighbouring layers: a layout, or a kernel.

use tenon::{Options, Stage};

use crate::samples::{check, with_weights};
use crate::support::parse;

fn kernels(parameters: &str, body: &str) -> Vec<String> {
    let loops = with_weights(parameters, body).show(Stage::Loops, &Options::new()).unwrap();
    loops.lines().filter(|line| line.starts_with("// kernel")).map(str::to_owned).collect()
}

fn transposes(parameters: &str, body: &str) -> usize {
    kernels(parameters, body).iter().map(|name| name.matches("transpose").count()).sum()
}

#[test]
fn a_norm_of_groups_leaves_the_channels_last() {
    let parameters = "%x: Tensor[(2, n, 7, 24), float32], %w: Tensor[(24, 24, 1, 1), float32],
        %wg: Tensor[(24), float32], %wb: Tensor[(24), float32], %s: Tensor[(2, 4, 1), float32]";
    let image = "let %image = nn.conv2d(transpose(%x, axes=[0, 3, 1, 2]), %w) + 100f;";
    let by_rows = "let %rows = reshape(nn.group_norm(%image, %wg, %wb, num_groups=4, center=False, scale=False), newshape=[2, 4, -1]);
        let %y = reshape_like(%rows * %s + 1f, %image);";
    for norm in [
        "let %y = nn.group_norm(%image, %wg, %wb, num_groups=1);",
        "let %y = nn.group_norm(%image, %wg, %wb, num_groups=4);",
        "let %y = nn.instance_norm(%image, %wg, %wb);",
        by_rows,
    ] {
        let body =
            format!("{image} {norm} transpose(nn.conv2d(nn.relu(%y), %w), axes=[0, 2, 3, 1])");
        check("sum", parameters, &body, &[0, 1, 5, 40]);
        assert_eq!(transposes(parameters, &body), 0, "{norm}");
    }
}

#[test]
fn patches_are_folded_by_one_transpose() {
    let parameters = "%x: Tensor[(n, 6, 8, 24), float32], %w: Tensor[(20, 24, 1, 1), float32]";
    let body = "let %image = nn.conv2d(transpose(%x, axes=[0, 3, 1, 2]), %w);
        let %cut = transpose(reshape(%image, newshape=[0, 60, 2, 4, 2]), axes=[0, 1, 3, 2, 4]);
        transpose(reshape(%cut, newshape=[0, 20, 12, 4]), axes=[0, 3, 2, 1])";
    check("kernel.matmul", parameters, body, &[0, 1, 3]);
    assert_eq!(transposes(parameters, body), 1);
}

#[test]
fn a_product_computes_a_large_operand_block_by_block() {
    let depthwise = r#"nn.relu(nn.conv2d(%x, %wd, groups=48, padding=[1, 1], data_layout="NHWC"))"#;
    for (image, left) in [
        ("1, 113, 56", depthwise),
        ("2, 60, 56", depthwise),
        ("1, 6001, 1", depthwise),
        ("1, 113, 56", "sigmoid(%x)"),
    ] {
        let parameters = format!(
            "%x: Tensor[({image}, 48), float32], %wd: Tensor[(48, 1, 3, 3), float32], %w: Tensor[(32, 48, 1, 1), float32]"
        );
        let body = format!(r#"nn.conv2d({left}, %w, data_layout="NHWC") + 1f"#);
        check("kernel.matmul", &parameters, &body, &[1]);
        assert_eq!(kernels(&parameters, &body).len(), 1, "{image}: {left}");
    }
}

#[test]
fn a_convolution_of_a_large_image_pads_the_rows_as_it_reads_them() {
    for (groups, padding) in [(1, "1, 1"), (2, "0, 3, 2, 1")] {
        let parameters = format!(
            "%x: Tensor[(2, 701, 25, 32), float32], %w: Tensor[(32, {}, 3, 3), float32]",
            32 / groups
        );
        let body = format!(
            r#"nn.conv2d(%x, %w, strides=[2, 2], padding=[{padding}], groups={groups}, data_layout="NHWC")"#
        );
        check("kernel.conv", &parameters, &body, &[1]);
        assert_eq!(kernels(&parameters, &body).len(), 1, "{body}");
    }
}

#[test]
fn tokens_are_convolved_as_an_image_where_they_lie() {
    let parameters = "%x: Tensor[(n, 320, 24), float32], %w: Tensor[(24, 1, 3, 3), float32]";
    let body = "let %image = reshape(transpose(%x, axes=[0, 2, 1]), newshape=[0, 24, 8, 40]);
        let %y = nn.relu(nn.conv2d(%image, %w, groups=24, padding=[1, 1]));
        transpose(reshape(%y, newshape=[0, 24, 320]), axes=[0, 2, 1])";
    check("kernel.depthwise", parameters, body, &[0, 2]);
    assert_eq!(transposes(parameters, body), 0);
}

#[test]
fn a_range_of_channels_is_read_where_it_lies() {
    let parameters = "%x: Tensor[(2, n, 9, 56), float32], %w: Tensor[(24, 32, 1, 1), float32],
        %wd: Tensor[(32, 1, 3, 3), float32], %wb: Tensor[(32, 1, 7, 7), float32]";
    for (kernel, rest) in [
        ("kernel.matmul", "%w"),
        ("kernel.depthwise", "%wd, groups=32, padding=[1, 1]"),
        ("kernel.depthwise", "%wb, groups=32, padding=[3, 3]"),
    ] {
        let part = "strided_slice(%x, begin=[19], end=[51], axes=[3])";
        let body = format!(r#"nn.conv2d({part}, {rest}, data_layout="NHWC")"#);
        check(kernel, parameters, &body, &[1, 8]);
        assert_eq!(kernels(parameters, &body).len(), 1, "{body}");
    }
}

#[test]
fn channels_stay_last_after_a_transposed_convolution() {
    let parameters = "%x: Tensor[(1, n, 5, 24), float32], %w: Tensor[(24, 16, 2, 2), float32],
        %wb: Tensor[(16), float32], %wc: Tensor[(8, 16, 1, 1), float32]";
    let body = "let %wide = nn.conv2d_transpose(transpose(%x, axes=[0, 3, 1, 2]), %w, strides=2);
        transpose(nn.conv2d(nn.relu(nn.bias_add(%wide, %wb)), %wc), axes=[0, 2, 3, 1])";
    check("kernel.matmul", parameters, body, &[0, 3]);
    // That one interleaves the phases.
    assert_eq!(transposes(parameters, body), 1);
}

#[test]
fn an_image_that_comes_with_its_channels_last_keeps_them_there() {
    let parameters = "%x: Tensor[(1, n, 5, 24), float32], %y: Tensor[(1, 7, 9, 16), float32],
        %w: Tensor[(8, 40, 1, 1), float32]";
    let body = "let %large = image.resize2d(transpose(%x, axes=[0, 3, 1, 2]), size=[7, 9]);
        let %both = concatenate((%large, transpose(%y, axes=[0, 3, 1, 2])), axis=1);
        transpose(nn.conv2d(%both, %w), axes=[0, 2, 3, 1])";
    check("kernel.matmul", parameters, body, &[1, 4]);
    assert_eq!(transposes(parameters, body), 0);
}

#[test]
fn a_product_does_not_widen_its_left_operand_again_for_each_panel() {
    for dtype in ["float16", "bfloat16"] {
        let parameters = format!("%x: Tensor[(n, 24), {dtype}], %w: Tensor[(24, 80), {dtype}]");
        let names = kernels(&parameters, "matmul(%x, %w)");
        assert_eq!(names, ["// kernel 0: cast", "// kernel 1: kernel.matmul+cast"]);
    }
}

#[test]
fn the_last_transpose_comes_before_an_image_grows() {
    let parameters = "%x: Tensor[(1, 5, 6, 24), float32], %w: Tensor[(21, 24, 1, 1), float32]";
    let body = "let %scores = nn.conv2d(transpose(%x, axes=[0, 3, 1, 2]), %w);
        image.resize2d(%scores, size=[40, 48])";
    check("kernel.matmul", parameters, body, &[1]);
    let fused = with_weights(parameters, body).show(Stage::Fused, &Options::new()).unwrap();
    let transposes: Vec<_> = fused.lines().filter(|line| line.contains("transpose(")).collect();
    assert!(matches!(transposes[..], [only] if only.contains("(1, 21, 5, 48)")), "{fused}");
}

/// The bound that intervals give such an extent is the cap, though it is never above 2.
#[test]
fn the_last_rows_of_a_capped_axis_make_small_tiles() {
    let parameters = "%x: Tensor[(2, n, 8, n), float32], %w: Tensor[(9, 8), float32],
        %wd: Tensor[(8, 1, 3, 3), float32]";
    for (cap, rows) in [
        (64, "begin=[-2], end=[9999]"),
        (2048, "begin=[-2], end=[9999]"),
        (2048, "begin=[-3], end=[-1]"),
    ] {
        let last = |axis| {
            let capped = format!("strided_slice(%x, begin=[0], end=[{cap}], axes=[{axis}])");
            format!("strided_slice({capped}, {rows}, axes=[{axis}])")
        };
        let turned = format!("transpose({}, axes=[0, 1, 3, 2])", last(3));
        let image = format!("transpose({}, axes=[0, 2, 1, 3])", last(1));
        for (kernel, body) in [
            ("transpose", turned),
            ("kernel.matmul", format!("nn.dense(sum({}, axis=3), %w)", last(1))),
            ("kernel.depthwise", format!("nn.conv2d({image}, %wd, groups=8, padding=[2, 2])")),
        ] {
            check(kernel, parameters, &body, &[1, 2, 3, 70]);
            let loops = with_weights(parameters, &body).show(Stage::Loops, &Options::new());
            assert!(loops.unwrap().lines().count() < 1000, "{body}");
        }
    }
}

#[test]
fn float64_is_interpolated_at_its_own_precision() {
    let text =
        r#"image.resize1d([[[0f64, 1f64]]], size=6, coordinate_transformation_mode="asymmetric")"#;
    let found = parse(text).compile(&Options::new()).unwrap().run(&[]).unwrap();
    for (at, found) in found[0].elements::<f64>().unwrap().iter().enumerate() {
        assert!((found - (at as f64 / 3.0).min(1.0)).abs() < 1e-15, "{found} at {at}");
    }
}
