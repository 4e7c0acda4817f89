//! A model is compiled again only for a reason, which can be seen.

use tenon::ir::{Definition, Fusion, Operator, Solver, TypeError, attributes};
use tenon::testing::{Tolerance, compare};
use tenon::{Array, Backend, Model, Options, Registry, Stage, TensorType, Type, te};

use crate::samples::{inputs, with_weights};
use crate::support::{parse, tenon, tensors};

#[test]
fn a_product_after_padding_by_named_widths_is_compiled_once() {
    let model = with_weights(
        "%x: Tensor[(1, 16, h, w), float32], %y: Tensor[(a, b, c, d), float32],
         %wk: Tensor[(16, 16, 1, 1), float32], %wb: Tensor[(16), float32]",
        "nn.bias_add(nn.conv2d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [a - b, c], [d, b - a]]), %wk), %wb)",
    );
    let compiled = model.compile(&Options::new()).unwrap();
    for extent in [1, 2, 5] {
        let results = compiled.run(&inputs(&model, extent)).unwrap();
        assert_eq!(results[0].shape(), [1, 16, 2 * extent, 2 * extent]);
    }
    assert_eq!(compiled.compilations(), 1);
}

#[test]
fn a_dimension_that_broadcasts_costs_one_compilation_for_all_shapes() {
    let model = parse(
        "fn (%x: Tensor[(n, 2), int32], %b: Tensor[(m, 1), int32]) { nn.dense(%x, [[1, 10]]) + %b }",
    );
    let compiled = model.compile(&Options::new()).unwrap();
    for rows in 1..=20 {
        let x = Array::from_vec(&[rows, 2], [2, 3].repeat(rows)).unwrap();
        let results = compiled.run(&[x, tensors("[[100]]").remove(0)]).unwrap();
        assert_eq!(results, [Array::from_vec(&[rows, 1], vec![132; rows]).unwrap()]);
    }
    assert_eq!(compiled.compilations(), 2);
    assert_eq!(compiled.run(&tensors("([[2, 3]], [[1], [2]])")).unwrap(), tensors("[[33], [34]]"));
}

#[test]
fn a_part_whose_extents_come_from_data_is_shown() {
    let model = parse("fn (%n: int32) { exp(cast(arange(0, %n, 1), dtype=\"float32\")) }");
    let fused = model.show(Stage::Fused, &Options::new()).unwrap();
    assert!(fused.contains("exp(") && !fused.contains("malformed"), "{fused}");
}

attributes! {
    /// A copy whose schedule is illegal for a named extent.
    pub struct Unrolled = "my.unrolled" {}
}

impl Operator for Unrolled {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn compute(&self, x: &[te::Tensor], _: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        Ok(vec![te::compute("copy", x[0].shape(), x[0].dtype(), |i| x[0].at(i))])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Opaque
    }

    fn schedule(&self, kernel: &mut te::Anchored, _: &te::Target) -> Result<(), te::ScheduleError> {
        kernel.stage("copy").unroll("i0").map(drop)
    }
}

#[test]
fn an_illegal_default_schedule_is_an_error_wherever_it_is() {
    let mut registry = Registry::new();
    registry.add(Definition::new::<Unrolled>("my.unrolled(x)"));
    for body in ["my.unrolled(%x)", "if (%c) { my.unrolled(%x) } else { %x }"] {
        let text = format!("fn (%x: Tensor[(n), int32], %c: bool) {{ {body} }}");
        let model = Model::parse_with(&text, &registry).unwrap();
        let message = model.compile(&Options::new()).unwrap_err().to_string();
        assert!(message.contains("illegal step `unroll copy i0`"), "{message}");
        let fixed = model.with_dimension("n", 1).unwrap().compile(&Options::new()).unwrap();
        assert_eq!(fixed.run(&tensors("([5], True)")).unwrap(), [Array::vector(vec![5])]);
    }
}

#[test]
fn the_profile_times_what_was_recompiled_at_the_sizes_drawn() {
    let folder = tempfile::tempdir().unwrap();
    let text = "fn (%x: Tensor[(n), float32], %y: Tensor[(m), float32]) { exp(%x + %y) }";
    std::fs::write(folder.path().join("m.relay"), text).unwrap();
    // Only a drawn `n` differs from `m`, which is 1.
    let arguments = ["bench", "m.relay", "--vary", "n=2..3", "--seconds", "0.01", "--profile"];
    let json = tenon(folder.path(), &[&arguments[..], &["--json"]].concat(), "").out;
    let report: serde_json::Value = serde_json::from_str(&json).unwrap();
    let [row] = &report["profile"].as_array().unwrap()[..] else { panic!("{json}") };
    assert_eq!(row["notes"], serde_json::json!(["recompiled"]));
    assert_eq!(row["share"], 1.0);
    let text = tenon(folder.path(), &arguments, "").out;
    assert!(text.contains("[recompiled]") && text.contains("must be equal"), "{text}");
}

#[test]
fn a_convolution_of_a_short_slice_is_compiled_once() {
    // The slice has at most 3 rows, which can be proved but which no interval shows.
    let model = with_weights(
        "%x: Tensor[(1, 7, n, 3), float32], %w: Tensor[(9, 7, 2, 1), float32]",
        "nn.conv2d(strided_slice(%x, begin=[-3], end=[9223372036854775807], axes=[2]), %w, padding=[1, 0])",
    );
    let compiled = model.compile(&Options::new()).unwrap();
    let reference = model.compile(&Options::new().backend(Backend::Interpreter)).unwrap();
    for inputs in [1, 3, 20].map(|extent| inputs(&model, extent)) {
        let [found, expected] = [&compiled, &reference].map(|model| model.run(&inputs).unwrap());
        compare(&found, &expected, Tolerance::Rounding).unwrap();
    }
    assert_eq!(compiled.compilations(), 1);
}
