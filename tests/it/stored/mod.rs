//! Files that a release wrote, which every later one must read whole. They are never rewritten.

use std::fs;
use std::path::Path;

use tenon::rules::Rule;
use tenon::te::{self, Computation, Kernel, Schedule};
use tenon::{Array, DType, Isa, Model, Options, Registry, Stage, Tuning, files, testing};

use crate::saved_models::load;
use crate::support::{tenon, tensors};

/// `relu(x * weight - 300)` at columns 15, 0 and 2, where `weight[k, j]` is `k / 2 + j` for 32 `k`.
#[test]
fn a_layer_that_release_0_1_converted_and_tuned() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored/0.1");
    let weights = files::read_weights(stored.join("layer.safetensors")).unwrap();
    let model = Model::load(stored.join("layer.relay")).unwrap().with_weights(&weights).unwrap();

    let tuning = fs::read_to_string(stored.join("layer.tuning.json")).unwrap();
    let for_host = tempfile::NamedTempFile::new().unwrap();
    fs::write(&for_host, tuning.replace("PROCESSOR", &tenon_runtime::processor::processor_name()))
        .unwrap();
    let options = Options::new().isa(Isa::Portable).tuning(Tuning::load(&for_host).unwrap());
    // The entries are for the kernels as written. Rules would pick the columns out of the weight.
    let as_written = options.clone().cost(|_, _, _, _| 0.0);
    assert!(model.show(Stage::Fused, &as_written).unwrap().contains("tile_rows=2"));
    assert!(model.show(Stage::Schedule, &as_written).unwrap().contains("split take i0 455"));

    let ones = Array::from_vec(&[1, 32], vec![1f32; 32]).unwrap();
    let column = |j: f32| (248.0 + 32.0 * j - 300.0).max(0.0);
    for options in [as_written, options] {
        let results = model.compile(&options).unwrap().run(std::slice::from_ref(&ones)).unwrap();
        assert_eq!(results[0].elements::<f32>().unwrap()[..], [15.0, 0.0, 2.0].map(column));
    }
}

/// The same layer. A build that takes the file's code for its own runs that too, so a change to plans
/// that leaves their revision alone shows here.
#[test]
fn a_layer_in_the_first_format_of_saved_models() {
    for folder in ["saved-1", "0.2"] {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored").join(folder);
        let ones = Array::from_vec(&[1, 32], vec![1f32; 32]).unwrap();
        let results = load(&stored.join("layer.tenon")).unwrap().run(&[ones]).unwrap();
        assert_eq!(results[0].elements::<f32>().unwrap()[..], [428.0, 0.0, 12.0]);
        let program = tenon(&stored, &["verify", "layer.tenon"], "");
        assert_eq!(program.code, Some(0), "{}", program.err);
    }
}

/// `(x + y) * w + 100` and `-z`, with 100 as external data, `w` bound to 2 and the length of `z` to 1.
#[test]
fn an_onnx_model_in_the_first_format_of_saved_models() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored/saved-1/sum.tenon");
    let loaded = load(&path).unwrap();
    for (y, sum) in [("[3f, 4f]", "[108f, 112f]"), ("[3f]", "[108f, 110f]")] {
        let results = loaded.run(&tensors(&format!("([1f, 2f], {y}, [5f])"))).unwrap();
        assert_eq!(results, tensors(&format!("({sum}, [-5f])")));
    }
}

/// The running sums of rows, the first power of 2 past 100, `1.5 + 3` from narrow floats, and `7 + 1` over a list. The
/// saved model has code for AArch64 Linux.
#[test]
fn loops_narrow_literals_and_lists_as_text_and_saved() {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/stored/saved-1");
    let text = Model::load(stored.join("forms.relay")).unwrap().compile(&Options::new());
    for compiled in [text, load(&stored.join("forms.tenon"))] {
        let results = compiled.unwrap().run(&tensors("[[1f, 2f], [10f, 20f]]")).unwrap();
        assert_eq!(results, tensors("([[1f, 2f], [11f, 22f]], 128, 4.5f, 8)"));
    }
}

/// `y[i] = 2 * x[i] + 2 * x[i + 1]` along the rows, where `x[i, j]` is `3 * i + j`.
#[test]
fn the_text_of_a_schedule() {
    let x = te::placeholder("x", [10, 3], DType::F32);
    let rows = te::compute("rows", x.shape(), DType::F32, |i| x.at(i) * 2.0);
    let y = te::compute("y", [9, 3], DType::F32, |i| rows.at(i) + rows.read([&(&i[0] + 1), &i[1]]));
    let mut schedule = Schedule::new(&Computation::new(&[x], &[y])).unwrap();
    schedule.apply_text(include_str!("texts-1/schedule.txt")).unwrap();
    let x = Array::from_vec(&[10, 3], (0..30u8).map(f32::from).collect()).unwrap();
    let y = Kernel::compile(&schedule, &Options::new()).unwrap().run(&[x]).unwrap();
    let expected: Vec<_> = (0..27u8).map(|at| f32::from(4 * at + 6)).collect();
    assert_eq!(y[0].elements::<f32>().unwrap()[..], expected);
}

#[test]
fn the_text_of_rules() {
    for text in include_str!("texts-1/rules.txt").lines() {
        testing::check_pattern(&Rule::parse("stored", text, &Registry::new()).unwrap()).unwrap();
    }
}
