//! Sorting, the first of a sorted order and suppression, against plain Rust.

use std::cmp::Ordering;

use tenon::{Array, DType, Options, Scalar, testing};

use crate::support::{assert_gives, parse};

/// With a `spread` of a few, most elements tie. Floats have zeros of both signs, infinities and NaN.
fn elements(dtype: DType, shape: &[usize], spread: u64) -> Array {
    let element = |position: usize| {
        let bits = (position as u64 % spread + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let bits = (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let special = [0.0, -0.0, f64::INFINITY, f64::NEG_INFINITY, f64::NAN, -f64::NAN];
        match special.get((bits >> 57) as usize) {
            Some(&value) => Scalar::from_f64(dtype, value),
            None if dtype == DType::Bool => Scalar::from(bits >> 63 == 1),
            None => Scalar::from_bits(dtype, bits),
        }
    };
    Array::from_fn(dtype, shape, element).unwrap()
}

/// NaN is the greatest.
fn rising(a: Scalar, b: Scalar) -> Ordering {
    let [x, y] = [a, b].map(Scalar::to_f64);
    match a.dtype() {
        DType::U64 => a.bits().cmp(&b.bits()),
        DType::I64 => a.to_i64().cmp(&b.to_i64()),
        _ => x.partial_cmp(&y).unwrap_or_else(|| x.is_nan().cmp(&y.is_nan())),
    }
}

#[test]
fn sorting_is_stable_for_every_type_and_length() {
    for (number, &dtype) in DType::COMMON.iter().enumerate() {
        let [up, down] = ["True", "False"];
        let (whole, first) = if number % 2 == 0 { (up, down) } else { (down, up) };
        let model = parse(&format!(
            r#"def @main(%x: Tensor[(3, n), {dtype}]) {{
                (argsort(%x, is_ascend={whole}), topk(%x, k=5, ret_type="indices", is_ascend={first}))
            }}"#
        ));
        for isa in testing::host_isas() {
            let compiled = model.compile(&Options::new().isa(isa)).unwrap();
            for length in [5, 6, 16, 17, 64, 65, 1000, 5003] {
                for spread in [1, 7, u64::MAX] {
                    let x = elements(dtype, &[3, length], spread);
                    let results = compiled.run(std::slice::from_ref(&x)).unwrap();
                    for (result, is_ascend) in results.iter().zip([whole, first]) {
                        let line = |row: usize| {
                            let mut order: Vec<usize> = (0..length).collect();
                            order.sort_by(|&a, &b| {
                                let order =
                                    rising(x.get(row * length + a), x.get(row * length + b));
                                if is_ascend == up { order } else { order.reverse() }
                            });
                            order.into_iter().take(result.shape()[1])
                        };
                        let found = result.scalars().map(|position| position.to_i64() as usize);
                        assert!(found.eq((0..3).flat_map(line)), "{dtype}, {length}, {spread}");
                    }
                }
            }
        }
    }
}

#[test]
fn kernels_that_share_their_code_keep_their_own_dimensions() {
    let branch = |name: &str| {
        format!(
            "let %{name}_all = argwhere(%{name}); let %{name}_twice = concatenate((%{name}_all, %{name}_all * 2));"
        )
    };
    let program = format!(
        "def @main(%a: Tensor[(4), bool], %b: Tensor[(4), bool]) {{ {} {} (%a_twice, %b_twice) }}",
        branch("a"),
        branch("b")
    );
    let inputs = "([False, True, False, False], [True, False, True, True])";
    assert_gives(&program, inputs, "([[1], [2]], [[0], [2], [3], [0], [4], [6]])");
}

#[test]
fn suppression_keeps_what_no_kept_box_overlaps() {
    const BOXES: usize = 700;
    let model = parse(
        "def @main(%boxes: Tensor[(2, n, 4), float32], %open: Tensor[(2, n), bool], %limit: int64) {
            vision.suppress_overlaps(%boxes, %open, %limit, 0.25f)
        }",
    );
    let numbers = elements(DType::U8, &[2 * BOXES * 4], u64::MAX);
    // The first list is one crowd. The second is crowds that touch, in a long row.
    let corner = |(at, own): (usize, Scalar)| {
        let crowd = if at >= 4 * BOXES && at % 2 == 0 { at / 4 % 23 } else { 0 };
        (own.bits() / 8 + 11 * crowd as u64) as f32
    };
    let corners: Vec<f32> = numbers.scalars().enumerate().map(corner).collect();
    let open = elements(DType::Bool, &[2, BOXES], u64::MAX);
    let overlap = |a: usize, b: usize| {
        let span = |own: usize, axis: usize| {
            let [start, end] = [0, 2].map(|part| corners[4 * own + axis + part]);
            (start.min(end), start.max(end))
        };
        let shared = |a, b| {
            let side =
                |axis| span(a, axis).1.min(span(b, axis).1) - span(a, axis).0.max(span(b, axis).0);
            side(0).max(0.0) * side(1).max(0.0)
        };
        shared(a, b) / (shared(a, a) + shared(b, b) - shared(a, b))
    };
    for isa in testing::host_isas() {
        let compiled = model.compile(&Options::new().isa(isa)).unwrap();
        for limit in [0, 32, 33, BOXES] {
            let mut expected = vec![false; 2 * BOXES];
            for list in 0..2 {
                let mut kept = Vec::new();
                for own in (list * BOXES..(list + 1) * BOXES).filter(|&own| open.get(own).get()) {
                    if kept.len() < limit && !kept.iter().any(|&rival| overlap(rival, own) > 0.25) {
                        kept.push(own);
                        expected[own] = true;
                    }
                }
                assert!(kept.len() >= limit.min(65));
            }
            let boxes = Array::from_vec(&[2, BOXES, 4], corners.clone()).unwrap();
            let limit = Array::from_vec(&[], vec![limit as i64]).unwrap();
            let found = compiled.run(&[boxes, open.clone(), limit]).unwrap();
            assert_eq!(found[0], Array::from_vec(&[2, BOXES], expected).unwrap());
        }
    }
}
