//! Images whose height and width are named keep the fast kernels, whatever formulas those have become.

use tenon::{Options, Stage};

use crate::samples::{check, with_weights};

const IMAGE: &str = "%x: Tensor[(2, 16, h, w), float32]";

/// As [`check`], and no index but one from data is checked while the kernels run.
#[track_caller]
fn check_proved(kernel: &str, parameters: &str, body: &str, extents: &[usize]) {
    check(kernel, parameters, body, extents);
    let loops = with_weights(parameters, body).show(Stage::Loops, &Options::new()).unwrap();
    let unproved = loops.split("checked(").skip(1).find(|rest| !rest.starts_with("int64("));
    assert_eq!(unproved.and_then(|rest| rest.lines().next()), None, "{body}");
}

#[test]
fn winograd_reads_its_tiles_unchecked() {
    let pool = |x: &str, size: i64| format!("nn.max_pool2d({x}, pool_size={size}, strides=2)");
    let parameters = format!("{IMAGE}, %w: Tensor[(32, 16, 3, 3), float32]");
    for (image, padding) in [
        ("%x".to_owned(), 0),
        (pool("%x", 2), 1),
        (pool("%x", 3), 0),
        (
            format!(
                "repeat(repeat({}, repeats=2, axis=2), repeats=2, axis=3)",
                pool(&pool("%x", 2), 2)
            ),
            1,
        ),
    ] {
        let body = format!("nn.conv2d({image}, %w, padding={padding})");
        check_proved("kernel.winograd", &parameters, &body, &[7, 12, 21]);
    }
}

/// Weights that do not stay in the cache have all the tiles of the batch numbered in one run.
#[test]
fn winograd_numbers_the_tiles_of_a_batch_unchecked() {
    let parameters = "%x: Tensor[(n, 96, h, w), float32], %w: Tensor[(160, 96, 3, 3), float32]";
    let smaller = "nn.max_pool2d(%x, pool_size=3)";
    for (image, padding, extents) in [("%x", 0, &[2, 5]), ("%x", 1, &[0, 3]), (smaller, 0, &[4, 6])]
    {
        let body = format!("nn.conv2d({image}, %w, padding={padding})");
        check_proved("kernel.winograd", parameters, &body, extents);
    }
}

#[test]
fn wide_borders_are_read_unchecked() {
    let parameters = "%x: Tensor[(2, h, w, 40), float32], %w: Tensor[(40, 1, 7, 7), float32]";
    let body = r#"nn.conv2d(%x, %w, groups=40, padding=3, data_layout="NHWC")"#;
    check_proved("kernel.depthwise", parameters, body, &[0, 1, 9]);
    let body = r#"nn.pad(%x, 0f, pad_width=[[0, 0], [3, 3], [3, 3], [0, 0]], pad_mode="reflect")"#;
    check_proved("nn.pad", parameters, body, &[1, 2, 9]);
}

#[test]
fn a_wide_dilation_multiplies_no_padding() {
    let parameters = "%x: Tensor[(2, 70, h, w), float32], %w: Tensor[(61, 70, 3, 3), float32]";
    let body = "nn.conv2d(%x, %w, dilation=[24, 20], padding=[24, 20])";
    check_proved("kernel.matmul", parameters, body, &[0, 1, 20, 21, 26]);
}
