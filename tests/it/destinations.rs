//! Results that are written where they are needed: over an operand, into a concatenation, or into the
//! caller's memory.

use tenon::testing::{Tolerance, compare};
use tenon::{Array, Backend, Options, Stage};

use crate::samples::wave;
use crate::support::{assert_fails, assert_gives, parse, tensors};

#[test]
fn an_operand_that_is_still_needed_is_not_written_over() {
    let set = |x: &str| format!("scatter_nd({x}, [[0]], [9])");
    for (body, expected) in [
        (format!("({}, %x)", set("%x")), "([9, 2], [1, 2])"),
        (format!("%0 = %x * 2; ({}, sum(%0))", set("%0")), "([9, 4], 6)"),
        (format!("%0 = %x * 2; (sort({}), %0)", set("%0")), "([4, 9], [2, 4])"),
        ("%0 = %x * 2; scatter_nd(%0, [[1, 0]], %0)".to_owned(), "[4, 2]"),
        (format!("%0 = %x * 2; %1 = if (sum(%0) > 0) {{ {} }} else {{ %x }}; (%1, %0)", set("%0")), "([9, 4], [2, 4])"),
        (
            "%0 = %x * 2; (for (%t < 2, %v = %0) { (scatter_nd(%v, reshape(%t, newshape=[1, 1]), [9]), %v) }, %0)".to_owned(),
            "([9, 9], [[2, 4], [9, 4]], [2, 4])",
        ),
        (
            "%0 = %x * 2; for (%t < 2, %same = %0) { (%same, scatter_nd(%same, reshape(%t, newshape=[1, 1]), [9]),
               scatter_nd(%0, reshape(%t, newshape=[1, 1]), [7])) }".to_owned(),
            "([2, 4], [[9, 4], [2, 9]], [[7, 4], [2, 7]])",
        ),
        (
            "for (%t < 2, %a: Tensor[(?), int32] = %x, %b: Tensor[(?), int32] = %x) { (concatenate((%a, [7])), %a) }".to_owned(),
            "([1, 2, 7, 7], [1, 2, 7])",
        ),
    ] {
        assert_gives(&format!("fn (%x: Tensor[(2), int32]) {{ {body} }}"), "[1, 2]", expected);
    }
}

/// A copy in each pass would move more than a terabyte.
#[test]
fn a_pass_does_not_copy_what_it_updates_or_appends_to() {
    const PASSES: usize = 20_000;
    let row = "broadcast_to(cast(%t, dtype=\"int32\"), shape=[1, 1024])";
    let update = format!("scatter_nd(%v, reshape(%t, newshape=[1, 1]), {row})");
    let empty = |rows: usize| format!("zeros(shape=[{rows}, 1024], dtype=\"int32\")");
    for repeat in [
        format!("for (%t < {PASSES}, %v = {}) {{ ({update},) }}", empty(PASSES)),
        format!(
            "for (%t < {PASSES}, %v = {}) {{ (if (%t > 0i64) {{ {update} }} else {{ %v }},) }}",
            empty(PASSES)
        ),
        format!(
            "for (%t < {PASSES}, %v: Tensor[(?, 1024), int32] = {}) {{ (concatenate((%v, {row})),) }}",
            empty(0)
        ),
    ] {
        let compiled = parse(&format!("max({repeat}.0, axis=1)")).compile(&Options::new()).unwrap();
        assert_eq!(compiled.run(&[]).unwrap(), [Array::vector((0..PASSES as i32).collect())]);
    }
}

#[test]
fn the_parts_of_a_concatenation_are_computed_in_place() {
    let parts = "(nn.relu(nn.conv2d(%x, %w, padding=1)), %x, nn.conv2d(%x, %v), nn.max_pool2d(%x, pool_size=3, padding=1), exp(%x))";
    for (batch, joined) in [
        ("1", format!("concatenate({parts}, axis=1)")),
        ("n", format!("concatenate({parts}, axis=1)")),
        (
            "n",
            format!(
                "nn.conv2d(concatenate({parts}, axis=1), ones(shape=[4, 80, 1, 1], dtype=\"float32\"))"
            ),
        ),
        ("2", "concatenate((matmul(%x, %x), matmul(%x, exp(%x))), axis=2)".to_owned()),
        ("2", "concatenate((matmul(%x, %x), matmul(%x, exp(%x))), axis=0)".to_owned()),
    ] {
        let model = parse(&format!(
            "fn (%x: Tensor[({batch}, 16, 9, 9), float32], %w: Tensor[(16, 16, 3, 3), float32], %v: Tensor[(16, 16, 1, 1), float32]) {{ {joined} }}"
        ));
        let fused = model.show(Stage::Fused, &Options::new()).unwrap();
        assert!(fused.contains("kernel.joined") && !fused.contains("concatenate"), "{fused}");
        let inputs = [
            wave(&[batch.parse().unwrap_or(3), 16, 9, 9]),
            wave(&[16, 16, 3, 3]),
            wave(&[16, 16, 1, 1]),
        ];
        let [found, expected] = [Backend::Jit, Backend::Interpreter].map(|backend| {
            model.compile(&Options::new().backend(backend)).unwrap().run(&inputs).unwrap()
        });
        compare(&found, &expected, Tolerance::Rounding)
            .unwrap_or_else(|failure| panic!("{failure}\n{fused}"));
    }
}

#[test]
fn results_of_every_origin_reach_the_callers_buffers() {
    let program = "fn (%x: Tensor[(n), int32]) {
        %0 = %x + 1; %1 = %x * 3; (%0, sort(%0), %1, %1, %x, scatter_nd(%x, [[0]], [9]), %x > 4) }";
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let (mut all, mut flags) = ([[-1; 3]; 6], [true; 2]);
    let [a, b, c, d, e, f] = &mut all;
    let shapes =
        compiled.run_into(&tensors("[5, 4]"), &mut [a, b, c, d, e, f, &mut flags]).unwrap();
    assert_eq!(shapes, [[2]; 7]);
    assert_eq!(all, [[6, 5, -1], [5, 6, -1], [15, 12, -1], [15, 12, -1], [5, 4, -1], [9, 4, -1]]);
    assert_eq!(flags, [true, false]);

    let mut untouched = [[-1; 3]; 6];
    let [a, b, c, d, e, f] = &mut untouched;
    assert!(compiled.run_into(&tensors("[5, 4]"), &mut [a, b, c, d, e, f, &mut [true]]).is_err());
    assert_eq!(untouched, [[-1; 3]; 6]);
}

#[test]
fn a_buffer_that_does_not_fit_leaves_all_unwritten() {
    let compiled = parse("([1, 2], [3f, 4f])").compile(&Options::new()).unwrap();
    let (mut first, mut second) = ([0; 2], [0f32; 1]);
    assert_fails(
        compiled.run_into(&[], &mut [&mut first, &mut second]),
        "does not fit a buffer of 1 float32",
    );
    assert_eq!(first, [0, 0]);
}
