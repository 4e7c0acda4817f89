//! A model that is compiled to a file runs from it, and a file that cannot be trusted is refused.
#![allow(unsafe_code)]

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tenon::{Array, Backend, Compiled, DType, Error, Fault, Isa, Model, Options, Registry};
use tenon_runtime::saved::Saved;
use tenon_runtime::{Memory, Run, RunError, Runs, Team, View};

use crate::onnx::build::{self, input, nodes};
use crate::support::{attempt, parse, succeeds, tenon, tensors};

const LAYER: &str = "fn (%x: Tensor[(n, 2), float32]) {
    (nn.dense(%x, [[1f, 2f], [3f, 4f]]), tan(zeros_like(%x)), concatenate((%x, %x)))
}";
const ROW: &str = "[[1f, 10f]]";
const LAYER_OF_ROW: &str = "([[21f, 43f]], [[0f, 0f]], [[1f, 10f], [1f, 10f]])";
const SUM: &str = "fn (%x: Tensor[(n), int32], %y: Tensor[(m), int32]) { %x + %y }";

fn saved(model: &Model, options: &Options) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.tenon");
    model.save(&path, options).unwrap();
    (folder, path)
}

pub fn load(path: &Path) -> Result<Compiled, Error> {
    // SAFETY: the tests load only what tenon has written, or what its checksums refuse.
    unsafe { Compiled::load(path, &Options::new()) }
}

fn reloaded(model: &Model) -> Compiled {
    load(&saved(model, &Options::new()).1).unwrap()
}

#[track_caller]
fn assert_gives(compiled: &Compiled, inputs: &str, outputs: &str) {
    assert_eq!(compiled.run(&tensors(inputs)).unwrap(), tensors(outputs));
}

#[test]
fn a_loaded_model_has_its_ports_and_needs_neither_compiling_nor_its_file() {
    let model = parse(LAYER);
    let (_folder, path) = saved(&model, &Options::new());
    let loaded = load(&path).unwrap();
    fs::write(&path, "gone").unwrap();
    assert_eq!((loaded.inputs(), loaded.outputs()), (&model.inputs()[..], &model.outputs()[..]));
    assert_gives(&loaded, ROW, LAYER_OF_ROW);
    let tall = Array::from_vec(&[50, 2], vec![1f32; 100]).unwrap();
    assert_eq!(loaded.run(&[tall]).unwrap()[0].to_vec::<f32>().unwrap(), [3f32, 7.].repeat(50));
    assert_eq!((loaded.compilations(), loaded.why_compiled_on_load()), (0, None));
    build::assert_says(
        loaded.run(&tensors("[[1f]]")),
        &["\"x\" must have type Tensor[(n, 2), float32]"],
    );
}

#[test]
fn it_loads_mapped_and_from_bytes() {
    let (_folder, path) = saved(&parse(LAYER), &Options::new());
    let (options, registry) = (Options::new(), Registry::new());
    // SAFETY: the file has just been written, and is left alone.
    let mapped = unsafe { Compiled::load_mapped(&path, &options, &registry) };
    // SAFETY: these are the same bytes.
    let from_bytes = unsafe { Compiled::from_saved(fs::read(&path).unwrap(), &options, &registry) };
    assert_gives(&mapped.unwrap(), ROW, LAYER_OF_ROW);
    assert_gives(&from_bytes.unwrap(), ROW, LAYER_OF_ROW);
}

#[test]
fn control_flow_closures_and_extents_from_data_are_saved() {
    let loaded = reloaded(&parse(
        "type List { Nil, Cons(int32, List) }
         def @total(%l: List) -> int32 { match (%l) { Nil => 0, Cons(%h, %t) => %h + @total(%t) } }
         def @upto(%n: int32) -> List { if (%n == 0) { Nil } else { Cons(%n, @upto(%n - 1)) } }
         def @main(%n: int32) { let %f = fn (%k: int32) { %k * %n }; (%f(@total(@upto(%n))), arange(0, %n, 1)) }",
    ));
    assert_gives(&loaded, "3", "(18, [0, 1, 2])");
    assert_eq!(loaded.compilations(), 0);
}

#[test]
fn a_fault_keeps_its_kind_and_its_place() {
    let loaded = reloaded(&parse("fn (%i: int32) {\n  take([4, 5], %i, mode=\"fast\")\n}"));
    let error = loaded.run(&tensors("2")).unwrap_err();
    assert_eq!(error.fault(), Some(&Fault::Index { index: 2, extent: 2 }));
    assert!(error.to_string().starts_with("<text>:2:3: take"), "{error}");
}

#[test]
fn a_failed_assumption_compiles_the_saved_program() {
    let loaded = reloaded(&parse(SUM));
    assert_gives(&loaded, "([1, 2], [10, 20])", "[11, 22]");
    assert_eq!(loaded.compilations(), 0);
    assert_gives(&loaded, "([1, 2], [10])", "[11, 12]");
    assert!(loaded.compilations() > 0);
    build::assert_says(loaded.run(&tensors("([1, 2], [1, 2, 3])")), &["do not broadcast"]);
}

#[test]
fn the_runtime_alone_runs_it_and_refuses_what_needs_a_compiler() {
    let (_folder, path) = saved(&parse(SUM), &Options::new());
    // SAFETY: the file has just been written.
    let program = unsafe { Saved::open(&path).unwrap().program(&mut Team::new(1, None)) }.unwrap();
    let run = |inputs| {
        let inputs: Vec<View> = tensors(inputs).into_iter().map(View::from).collect();
        let (mut memory, keys) = (Memory::default(), Runs::new(None).next_keys());
        program.run(&inputs, &mut Run::new(Team::new(1, None), &mut memory, keys))
    };
    assert_eq!(run("([1, 2], [10, 20])").unwrap(), tensors("[11, 22]"));
    assert!(matches!(run("([1, 2], [10])"), Err(RunError::Unmet(_))));
    for wrong in ["[1]", "([1], [1f])", "([1], [[1]])"] {
        assert!(matches!(run(wrong), Err(RunError::Inputs(_))), "{wrong}");
    }
}

#[test]
fn an_onnx_model_is_imported_again_with_what_was_bound_in_it() {
    let inputs = ["x", "y", "w", "z"].into_iter().zip(["n", "n", "1", "k"]);
    let inputs = inputs.map(|(name, extents)| input(name, DType::F32, extents)).collect();
    let file = build::model(inputs, &[], nodes("a = Add(x y); b = Mul(a w)"), "b z");
    let model = build::load(&file).unwrap().with_dimension("k", 1).unwrap();
    let loaded = reloaded(&model.with_weights(&[("w".to_owned(), vec![2f32].into())]).unwrap());
    assert_gives(&loaded, "([1f, 2f], [3f, 4f], [0f])", "([8f, 12f], [0f])");
    assert_eq!(loaded.compilations(), 0);
    assert_gives(&loaded, "([1f, 2f], [3f], [0f])", "([8f, 10f], [0f])");
    build::assert_says(loaded.run(&tensors("([1f, 2f], [3f], [0f, 0f])")), &["\"z\""]);
}

#[test]
fn a_model_that_waits_for_a_value_is_saved_as_its_program() {
    let inputs = vec![input("x", DType::F32, "2 2"), input("axes", DType::I64, "1")];
    let file = build::model(inputs, &[], nodes("y = ReduceSum(x axes) keepdims=0"), "y");
    let loaded = reloaded(&build::load(&file).unwrap());
    assert!(loaded.why_compiled_on_load().unwrap().contains("values of its inputs"));
    assert_gives(&loaded, "([[1f, 2f], [3f, 4f]], [0i64])", "[4f, 6f]");
    assert_gives(&loaded, "([[1f, 2f], [3f, 4f]], [1i64])", "[3f, 7f]");
}

#[test]
fn code_for_every_instruction_set_is_saved_and_runs_or_is_compiled_again() {
    for &isa in Isa::ALL.iter().filter(|&&isa| cfg!(target_arch = "x86_64") || isa == Isa::Portable)
    {
        let loaded = load(&saved(&parse(LAYER), &Options::new().isa(isa)).1).unwrap();
        let runs_here = tenon::testing::host_isas().contains(&isa);
        assert_eq!(loaded.why_compiled_on_load().is_none(), runs_here, "{isa}");
        assert_gives(&loaded, ROW, LAYER_OF_ROW);
    }
}

/// Sums the plan's section and the header again, as docs/saved-models.md lays them out.
fn with_checksums(mut bytes: Vec<u8>) -> Vec<u8> {
    let length = u64::from_le_bytes(bytes[12..20].try_into().unwrap()) as usize;
    let of_plan = crc32fast::hash(&bytes[64..][..length]);
    bytes[20..24].copy_from_slice(&of_plan.to_le_bytes());
    let of_header = crc32fast::hash(&bytes[..60]);
    bytes[60..64].copy_from_slice(&of_header.to_le_bytes());
    bytes
}

#[test]
fn a_file_of_another_release_is_compiled_again_and_a_later_format_is_refused() {
    let (folder, path) = saved(&parse(LAYER), &Options::new());
    let mut bytes = fs::read(&path).unwrap();
    bytes[64 + 1 + "tenon ".len()] = b'9';
    fs::write(&path, with_checksums(bytes.clone())).unwrap();
    let loaded = load(&path).unwrap();
    assert!(loaded.why_compiled_on_load().unwrap().contains("tenon 9."));
    assert_gives(&loaded, ROW, LAYER_OF_ROW);
    let run = tenon(folder.path(), &["run", "model.tenon", "--random-inputs"], "");
    assert!(run.code == Some(0) && run.err.contains("is compiled: its code is for"), "{}", run.err);

    bytes[8] = 2;
    fs::write(&path, with_checksums(bytes)).unwrap();
    build::assert_says(load(&path), &["format 2", "later release"]);
}

#[test]
fn every_changed_byte_and_every_cut_is_refused() {
    let (_folder, path) = saved(&parse(LAYER), &Options::new());
    let bytes = fs::read(&path).unwrap();
    let is_refused = |contents: Vec<u8>| {
        // SAFETY: the checksums refuse it before any of it is used.
        unsafe { Compiled::from_saved(contents, &Options::new(), &Registry::new()) }.is_err()
    };
    for at in 0..bytes.len() {
        let mut changed = bytes.clone();
        changed[at] ^= 0x10;
        assert!(is_refused(changed) && is_refused(bytes[..at].to_vec()), "at byte {at}");
    }
    assert!(is_refused([&bytes[..], &[0]].concat()) && !is_refused(bytes.clone()));
    fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
    build::assert_says(load(&path), &["model.tenon", "cut or damaged"]);
}

#[test]
fn only_its_own_extension_and_its_own_call_load_it() {
    let (folder, path) = saved(&parse(LAYER), &Options::new());
    build::assert_says(Model::load(&path), &["machine code", "Compiled::load"]);
    for name in ["model.onnx", "model.relay", "model"] {
        let disguised = folder.path().join(name);
        fs::copy(&path, &disguised).unwrap();
        build::assert_says(load(&disguised), &["does not end in .tenon"]);
        assert_eq!(tenon(folder.path(), &["run", name, "--random-inputs"], "").code, Some(1));
        build::assert_says(parse(SUM).save(&disguised, &Options::new()), &["must end in .tenon"]);
    }
    fs::write(&path, LAYER).unwrap();
    build::assert_says(load(&path), &["does not start as a saved model"]);
}

#[test]
fn a_failed_save_leaves_the_old_file() {
    let (folder, path) = saved(&parse(LAYER), &Options::new());
    assert!(parse(SUM).save(&path, &Options::new().backend(Backend::Interpreter)).is_err());
    assert!(parse("def @other() { 1 }").save(&path, &Options::new()).is_err());
    assert_gives(&load(&path).unwrap(), ROW, LAYER_OF_ROW);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[test]
fn the_command_compiles_runs_times_and_describes_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let text = "fn (%x: Tensor[(n, k), float32]) { %x + random.uniform(random.key(), shape=[2]) }";
    fs::write(folder.path().join("m.relay"), text).unwrap();
    let command = |line: &str| succeeds(&folder, line);
    command("compile m.relay m.tenon --dim k=2");
    let direct = command("run m.relay --dim k=2 --random-inputs --seed 5");
    let loaded = command("run m.tenon --random-inputs --seed 5");
    assert_eq!((&loaded.out, &*loaded.err), (&direct.out, ""));
    let interpreted = command("run m.tenon --random-inputs --seed 5 --backend interp");
    assert!(
        interpreted.out == direct.out && interpreted.err.contains("--backend asks for other code")
    );
    let timed = command("bench m.tenon --seconds 0.01 --json --profile --vary n=1..9").out;
    assert!(timed.contains("\"recompilations\":0") && timed.contains("\"line 1\""), "{timed}");
    let described = command("info m.tenon").out;
    assert!(
        described.contains("which runs here") && described.contains("x: Tensor[(n, 2), float32]")
    );
}

#[test]
fn damage_is_found_in_a_large_program_that_is_not_needed() {
    let model = parse("fn (%x: float32, %w: Tensor[(1000000), float32]) { %x + sum(%w) }");
    let model = model.with_weights(&[("w".to_owned(), vec![1f32; 1_000_000].into())]).unwrap();
    let (folder, path) = saved(&model, &Options::new());
    assert_gives(&load(&path).unwrap(), "1f", "1000001f");
    let mut bytes = fs::read(&path).unwrap();
    *bytes.iter_mut().nth_back(5000).unwrap() ^= 1;
    fs::write(&path, bytes).unwrap();
    build::assert_says(load(&path), &["damaged in its program"]);
    assert_eq!(tenon(folder.path(), &["info", "model.tenon"], "").code, Some(1));
}

#[test]
fn only_an_onnx_model_may_have_two_lengths_for_one_name() {
    let file = build::model(vec![input("x", DType::F32, "n n")], &[], nodes("y = Neg(x)"), "y");
    assert_gives(&reloaded(&build::load(&file).unwrap()), "[[1f, 2f]]", "[[-1f, -2f]]");
    let loaded =
        reloaded(&parse("fn (%x: Tensor[(n, n), int32], %y: Tensor[(m), int32]) { %x + %y }"));
    assert!(loaded.run(&tensors("([[1, 2]], [1])")).is_err() && loaded.compilations() == 0);
}

#[test]
fn the_command_keeps_a_saved_model_and_its_level_and_says_what_is_left_to_compile() {
    let text =
        "fn (%x: Tensor[(2), float32], %w: Tensor[(1, 2), int64]) { dyn.nn.pad(exp(%x), %w, 0f) }";
    let (folder, _) = saved(&parse(text), &Options::new().opt(tenon::OptLevel::None));
    let command = |line: &str| attempt(&folder, line);
    assert!(command("convert model.tenon model.tenon").err.contains("not a name for Relay text"));
    assert!(command("compile model.tenon model.tenon").err.contains("will compile when run"));
    assert!(command("info model.tenon").out.contains("will compile when run"));
    let bytes = fs::read(folder.path().join("model.tenon")).unwrap();
    assert!(String::from_utf8_lossy(&bytes).contains("{\"opt\":0,"));
}

#[test]
fn the_seed_of_a_fixed_key_is_the_one_that_it_is_compiled_with() {
    let model = parse("fn () { random.uniform(5i64, shape=[4]) }");
    let drawn = |seed| model.compile(&Options::new().seed(seed)).unwrap().run(&[]).unwrap();
    assert_ne!(drawn(1), drawn(2));
    assert_eq!(
        load(&saved(&model, &Options::new().seed(2)).1).unwrap().run(&[]).unwrap(),
        drawn(2)
    );
}
