//! The kernels that generating text needs, against the interpreter or against arithmetic.

use tenon::testing::{self, Tolerance, compare};
use tenon::{Array, Backend, DType, Model, OptLevel, Options, Request, Scalar, Stage};

use crate::samples::{check, inputs, with_weights};
use crate::support::parse;

const ATTENTION: &str = "kernel.cached_attention";
/// On both sides of each change: from few queries to many, and of the tiles, the chunks and the parts.
const QUERIES: &[usize] = &[0, 1, 3, 4, 7, 8, 16, 25, 49, 130];

fn attention(keys: &str, values: &str, bias: &str) -> String {
    format!(
        "matmul(nn.softmax(matmul(%q, transpose({keys}, axes=[0, 1, 3, 2])) * 0.3f + {bias}), {values})"
    )
}

/// 0 for the `window` keys up to a query's own, which come after `past` others, and otherwise `hiding`.
fn window_bias(past: usize, window: usize, hiding: &str) -> String {
    let own = "cumsum(ones_like(%mask), axis=0)";
    let behind = format!("({own} + {past}f - cumsum(ones_like(%mask), axis=1))");
    format!("where(logical_and({behind} >= 0f, {behind} < {window}f), 0f, {hiding})")
}

#[test]
fn attention_in_groups_with_the_positions_first() {
    for (group, depth, width, past) in [(3, 16, 40, 140), (5, 5, 3, 0), (1, 20, 72, 270)] {
        let parameters = format!(
            "%q: Tensor[(2, {}, n, {depth}), float32], %k: Tensor[(n + {past}, 2, 2, {depth}), float32],
             %v: Tensor[(n + {past}, 2, 2, {width}), float16], %mask: Tensor[(n, n + {past}), float32]",
            2 * group
        );
        let heads = |name: &str| {
            format!("repeat(transpose({name}, axes=[1, 2, 0, 3]), repeats={group}, axis=1)")
        };
        let values = heads(r#"cast(%v, dtype="float32")"#);
        for bias in [window_bias(past, 999, "-inff"), window_bias(past, 20, "-3e38f")] {
            check(ATTENTION, &parameters, &attention(&heads("%k"), &values, &bias), QUERIES);
        }
    }
}

#[test]
fn attention_as_plain_exports_write_it() {
    let parameters = "%q: Tensor[(1, 8, n, 8), float32], %k: Tensor[(1, 2, n + 150, 8), float32],
        %v: Tensor[(1, 2, n + 150, 8), float32], %bias: Tensor[(8, n, n + 150), float32]";
    let heads = |name: &str| {
        format!(
            "reshape(broadcast_to(expand_dims({name}, axis=2), shape=[1, 2, 4, n + 150, 8]), newshape=[1, 8, -1, 8])"
        )
    };
    for bias in ["%bias", "0f"] {
        check(ATTENTION, parameters, &attention(&heads("%k"), &heads("%v"), bias), QUERIES);
    }
    let parameters = "%q: Tensor[(6, n, 8), float32], %k: Tensor[(6, 200, 8), float32],
        %v: Tensor[(6, 8, 200), float32], %u: Tensor[(6, 200, 8), float32], %keep: Tensor[(6, 1, 200), bool]";
    let body = "matmul(nn.softmax(where(%keep, nn.batch_matmul(%q, %k), -inff)), %u)";
    check(ATTENTION, parameters, body, QUERIES);
}

/// Equal keys weigh the values evenly, so the result is the mean of those that a query sees.
#[test]
fn attention_ignores_the_unused_part_of_a_cache() {
    let heads = |name: &str| format!("repeat({name}, repeats=2, axis=1)");
    let model = parse(&format!(
        "fn (%q: Tensor[(1, 2, n, 4), float32], %k: Tensor[(1, 1, m, 4), float32],
             %v: Tensor[(1, 1, m, 4), float32], %bias: Tensor[(m), float32]) {{ {} }}",
        attention(&heads("%k"), &heads("%v"), "%bias")
    ));
    let filled = |shape: &[usize], element: &dyn Fn(usize) -> f32| {
        Array::from_fn(DType::F32, shape, |at| element(at).into()).unwrap()
    };
    for isa in testing::host_isas() {
        let compiled = model.compile(&Options::new().isa(isa)).unwrap();
        for (queries, first, end, mean) in
            [(1, 0, 101, 50.0), (30, 200, 301, 250.0), (1, 0, 0, f32::NAN), (30, 0, 0, f32::NAN)]
        {
            let is_used = |key: usize| (first..end).contains(&key);
            let inputs = [
                filled(&[1, 2, queries, 4], &|_| -300.0),
                filled(&[1, 1, 700, 4], &|at| if is_used(at / 4) { 1.0 } else { f32::NAN }),
                filled(&[1, 1, 700, 4], &|at| (at / 4) as f32),
                filled(&[700], &|key| if is_used(key) { 0.0 } else { f32::NEG_INFINITY }),
            ];
            let expected = [filled(&[1, 2, queries, 4], &|_| mean)];
            compare(&compiled.run(&inputs).unwrap(), &expected, Tolerance::Rounding).unwrap();
        }
    }
}

/// Blocks of whole numbers that reach 127 are rounded to themselves, so the integer kernel must be exact.
#[test]
fn integer_products_with_weights_of_a_few_bits() {
    for (bits, length, blocks, zeros) in
        [(4, 32, 6, "8f"), (4, 128, 5, "%wz"), (4, 16, 1, "%wz"), (2, 64, 4, "2u8")]
    {
        let parameters = format!(
            "%x: Tensor[(n, {}), float32], %w: Tensor[({blocks}, {}, 21), uint8],
             %ws: Tensor[({blocks}, 21), float16], %wz: Tensor[({blocks}, 21), uint8]",
            blocks * length,
            length * bits / 8
        );
        let model = with_weights(
            &parameters,
            &format!("qnn.block_matmul(%x, %w, %ws, {zeros}, bits={bits}, may_round=True)"),
        );
        let reference = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
        for isa in testing::host_isas() {
            let options = Options::new().isa(isa);
            let rounds =
                model.show(Stage::Fused, &options).unwrap().contains("kernel.rounded_block_matmul");
            assert_eq!(rounds, isa != tenon::Isa::Portable || options.target().unwrap().byte_dot);
            let compiled = model.compile(&options).unwrap();
            for rows in [0, 1, 3, 4, 9] {
                let element = |at: usize| {
                    let whole = if at % length == 3 || at / length == 1 {
                        -127
                    } else {
                        (at * 37 % 255) as i32 - 127
                    };
                    Scalar::from(whole as f32 * [1.0, 0.25, 8.0, 0.0][at / length % 4])
                };
                let x = [Array::from_fn(DType::F32, &[rows, blocks * length], element).unwrap()];
                let (found, expected) = (compiled.run(&x).unwrap(), reference.run(&x).unwrap());
                compare(&found, &expected, Tolerance::OfLargest(2e-5)).unwrap();
            }
            let poisoned = |at: usize| Scalar::from(if at == 5 { f32::NAN } else { 1.0 });
            let x = Array::from_fn(DType::F32, &[2, blocks * length], poisoned).unwrap();
            let results = compiled.run(&[x]).unwrap()[0].to_vec::<f32>().unwrap();
            assert!(
                results[..21].iter().all(|own| own.is_nan())
                    && results[21..].iter().all(|own| own.is_finite())
            );
        }
        let exact = model.show(Stage::Fused, &Options::new().opt(OptLevel::Exact)).unwrap();
        assert!(!exact.contains("rounded"));
    }
}

#[test]
fn a_model_with_state_streams_its_weights_and_keeps_them_narrow() {
    let saved_bytes = |model: &Model, options: &Options| {
        let folder = tempfile::tempdir().unwrap();
        model.save(folder.path().join("a.tenon"), options).unwrap();
        std::fs::metadata(folder.path().join("a.tenon")).unwrap().len()
    };
    for (x, w, out, depth, bytes) in [
        ("float32", "float32", "float32", 510, 4),
        ("float16", "float16", "float32", 512, 2),
        ("uint8", "int8", "int32", 512, 1),
        ("int8", "uint8", "int32", 516, 1),
    ] {
        let parameters = format!(
            "%x: Tensor[(n, {depth}), {x}], %w: Tensor[(501, {depth}), {w}], %count: int32"
        );
        let model = with_weights(
            &parameters,
            &format!(r#"(nn.dense(%x, %w, out_dtype="{out}"), %count + 1)"#),
        );
        let reference = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
        for isa in testing::host_isas() {
            let options = Options::new().isa(isa).state("out1", "count");
            let mut session = model.compile(&options).unwrap().session();
            for rows in [1, 2, 7] {
                let given = inputs(&model, rows);
                let found = session.run(Request::new().input("x", &given[0])).unwrap().into_vec();
                compare(&found, &reference.run(&given).unwrap()[..1], Tolerance::OfLargest(2e-5))
                    .unwrap();
            }
            // A file holds the weights as they were given, and as they are packed.
            if isa != tenon::Isa::Portable {
                assert!(
                    saved_bytes(&model, &options) < 501 * depth * bytes * 5 / 2,
                    "{w} on {isa}"
                );
            }
        }
    }
}

#[test]
fn only_the_last_position_is_computed() {
    let parameters = "%x: Tensor[(2, n, 32), float32], %w: Tensor[(1, 16, 640), uint8], %ws: Tensor[(1, 640), float32]";
    let whole = with_weights(parameters, "qnn.block_matmul(tanh(%x), %w, %ws, 8f, bits=4)");
    let last = whole.with_last("out0", -2).unwrap();
    let fused = last.show(Stage::Fused, &Options::new()).unwrap();
    assert!(!fused.contains("n, 640)"), "{fused}");
    let [whole_results, last_results] = [&whole, &last]
        .map(|own| own.compile(&Options::new()).unwrap().run(&inputs(&whole, 5)).unwrap());
    let expected = Array::from_fn(DType::F32, &[2, 1, 640], |at| {
        whole_results[0].get((at / 640 * 5 + 4) * 640 + at % 640)
    });
    compare(&last_results, &[expected.unwrap()], Tolerance::OfLargest(2e-5)).unwrap();
    assert!(last.compile(&Options::new()).unwrap().run(&inputs(&whole, 0)).is_err());
    assert!(whole.with_last("out0", 3).is_err() && whole.with_last("logits", 0).is_err());
}

#[test]
fn a_model_with_state_multiplies_batches_of_few_rows_and_of_many() {
    let parameters =
        "%x: Tensor[(6, n, 70), float32], %k: Tensor[(6, n + 90, 70), float32], %count: int32";
    let model = with_weights(
        parameters,
        "(matmul(tanh(matmul(%x, %k, transpose_b=True)), %k), %count + 1)",
    );
    let reference = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
    let compiled = model.compile(&Options::new().state("out1", "count")).unwrap();
    for &rows in QUERIES {
        let given = inputs(&model, rows);
        let (found, expected) =
            (compiled.run(&given[..2]).unwrap(), reference.run(&given).unwrap());
        compare(&found, &expected[..1], Tolerance::OfLargest(2e-5)).unwrap();
    }
}
