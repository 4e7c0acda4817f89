//! What is shared between neighbouring layers: a layout, or a kernel.

use tenon::{Options, Stage};

use crate::implementations::{check, with_weights};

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
