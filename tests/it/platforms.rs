//! Code for other platforms than the one that compiles it.

use std::path::Path;

use tenon::{Array, Backend, DType, Isa, Model, Options, Platform, Stage};

use crate::onnx::build::assert_says;
use crate::samples::{inputs, with_weights};
use crate::saved_models::load;
use crate::support::{attempt, parse, tensors};

const AARCH64: &str = "aarch64-unknown-linux-gnu";

fn for_aarch64() -> Options {
    Options::new().platform(AARCH64.parse().unwrap())
}

/// The instructions of the straight run of code that has the most multiply-adds.
fn busiest_loop(model: &Model) -> Vec<String> {
    let listing = model.show(Stage::Asm, &for_aarch64()).unwrap();
    let runs =
        listing.split("\nblock").map(|run| run.lines().skip(1).map(|own| own.trim().to_owned()));
    let multiply_adds =
        |run: &Vec<String>| run.iter().filter(|own| own.starts_with("fmla")).count();
    runs.map(Vec::from_iter).max_by_key(multiply_adds).unwrap()
}

#[test]
fn the_tiles_of_aarch64_stay_in_its_registers() {
    for (parameters, body) in [
        ("%x: Tensor[(240, 256), float32], %w: Tensor[(240, 256), float32]", "nn.dense(%x, %w)"),
        (
            "%x: Tensor[(1, 64, 49, 49), float32], %w: Tensor[(96, 64, 3, 3), float32]",
            "nn.conv2d(%x, %w, strides=[2, 2])",
        ),
    ] {
        let lines = busiest_loop(&with_weights(parameters, body));
        let count = |is_counted: fn(&&String) -> bool| lines.iter().filter(is_counted).count();
        let by_element = count(|line| line.starts_with("fmla") && line.ends_with("s[0]"));
        let loads = count(|line| line.starts_with("ld"));
        let moves = count(|line| line.contains("[sp") || line.starts_with("mov v"));
        // Sixteen registers could not hold so many sums.
        assert!(by_element >= 20 && 2 * loads <= by_element && moves == 0, "{}", lines.join("\n"));
    }
}

#[test]
fn aarch64_converts_float16_and_moves_known_tails_in_vector_registers() {
    let listing = |text| parse(text).show(Stage::Asm, &for_aarch64()).unwrap();
    let halves = listing("fn (%x: Tensor[(4096), float16]) { %x * %x }");
    assert!(halves.contains("fmul v") && !halves.contains("blr"), "{halves}");
    let tail = listing("fn (%x: Tensor[(7), float32]) { %x * %x }");
    assert!(tail.contains("fmul v") && !tail.contains("csel"), "{tail}");
}

#[test]
fn a_file_for_another_platform_names_it_and_is_compiled_again_here() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.tenon");
    // The sum is so long that it is folded by machine code, which must be this machine's.
    let model = parse("fn (%x: int64) { %x + sum(cumsum(ones(shape=[100000], dtype=\"int64\"))) }");
    let is_made_here =
        |triple: &&&str| cfg!(target_arch = "x86_64") || triple.starts_with("aarch64");
    for triple in Platform::TRIPLES.iter().filter(is_made_here) {
        let platform: Platform = triple.parse().unwrap();
        model.save(&path, &Options::new().platform(platform)).unwrap();
        let loaded = load(&path).unwrap();
        let names_it =
            loaded.why_compiled_on_load().map(|why| why.contains(&format!("on {platform}\", and")));
        assert_eq!(names_it, (platform != Platform::HOST).then_some(true), "{triple}");
        assert_eq!(loaded.run(&tensors("1i64")).unwrap(), tensors("5000050001i64"));
    }
}

#[test]
fn what_a_platform_cannot_have_is_refused() {
    let (folder, model) =
        (tempfile::tempdir().unwrap(), parse("fn (%x: float32) { negative(%x) }"));
    let path = folder.path().join("model.tenon");
    assert_says(model.save(&path, &for_aarch64().isa(Isa::Avx2)), &["aarch64 linux has no avx2"]);
    let mut platforms = Platform::TRIPLES.iter().map(|triple| triple.parse().unwrap());
    let other = platforms.find(|&platform| platform != Platform::HOST).unwrap();
    assert_says(model.compile(&Options::new().platform(other)), &["cannot run here"]);
    assert!("aarch64".parse::<Platform>().unwrap_err().to_string().contains(AARCH64));
}

#[test]
fn the_command_takes_a_target() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.relay"), "fn (%x: Tensor[(8), float32]) { negative(%x) }")
        .unwrap();
    let command = |line: &str| attempt(&folder, line);
    assert_eq!(command("compile m.relay m.tenon --target aarch64-apple-darwin").code, Some(0));
    let is_here = Platform::HOST.triple() == Some("aarch64-apple-darwin");
    assert!(command("info m.tenon").out.contains(if is_here {
        "runs here"
    } else {
        "aarch64 macos"
    }));
    assert!(command(&format!("show m.relay --stage asm --target {AARCH64}")).out.contains(".16b"));
    let unknown = command("compile m.relay m.tenon --target pdp11");
    assert!(unknown.code == Some(2) && unknown.err.contains(AARCH64), "{}", unknown.err);
}

/// The type of `%x`, the weights, and a result. Each reaches another kind of kernel.
const SAMPLE: &[[&str; 3]] = &[
    ["(13, 37), float32", "%w: Tensor[(83, 37), float32]", "nn.gelu(nn.dense(%x, %w))"],
    ["(13, 37), float64", "%w: Tensor[(19, 37), float64]", "tanh(nn.dense(%x, %w))"],
    [
        "(13, 37), float16",
        "%w: Tensor[(21, 37), float16]",
        r#"nn.dense(%x, %w, out_dtype="float32")"#,
    ],
    ["(13, 70), uint8", "%w: Tensor[(21, 70), int8]", r#"nn.dense(%x, %w, out_dtype="int32")"#],
    [
        "(1, 32, 19, 19), float32",
        "%w: Tensor[(34, 32, 3, 3), float32]",
        "nn.conv2d(%x, %w, padding=[1, 1])",
    ],
    [
        "(1, 3, 19, 19), float32",
        "%w: Tensor[(18, 3, 5, 5), float32]",
        "nn.max_pool2d(nn.conv2d(%x, %w, strides=[2, 2]), pool_size=[2, 2])",
    ],
    [
        "(1, 18, 9, 9), float32",
        "%w: Tensor[(18, 1, 3, 3), float32]",
        "nn.conv2d(%x, %w, groups=18, padding=[1, 1])",
    ],
    [
        "(2, 33, 16), float32",
        "%w: Tensor[(2, 16, 33), float32]",
        "matmul(nn.softmax(matmul(%x, %w)), %x)",
    ],
    ["(5, 131), float32", "%w: Tensor[(131), float32]", "nn.layer_norm(%x, %w, %w)"],
    [
        "(3, 101), float32",
        "%w: Tensor[(101), float32]",
        "mod(cumsum(sort(%x), axis=1) + tan(%w), 100f)",
    ],
    ["(300, 1001), int16", "%w: Tensor[(1001), int16]", "argmax(%x / %w, axis=1)"],
    // One kernel is needed twice: here, to fold the constant, and there.
    ["(60000), int32", "%w: Tensor[(60000), int32]", "cumsum(%x) - cumsum(%w)"],
    // The extent comes from data, so the tails have masks.
    ["(23), int32", "%w: Tensor[(23), int32]", "%x + sum(arange(0, max(%x + %w), 1) * 3)"],
];

/// A model of one input, which is to be 0. It gives the result, and its greatest distance from the interpreter's as
/// a part of the largest element.
fn checking_itself(&[ty, weights, body]: &[&str; 3]) -> (Model, Vec<f64>) {
    let plain = with_weights(&format!("%x: Tensor[{ty}], {weights}"), body);
    let (x, reference) = (inputs(&plain, 1), Options::new().backend(Backend::Interpreter));
    let result = plain.compile(&reference).unwrap().run(&x).unwrap().remove(0);
    let numbers: Vec<f64> = result.scalars().map(|own| own.to_f64()).collect();
    let expected = Array::from_fn(DType::F64, result.shape(), |at| numbers[at].into()).unwrap();
    let parameters = format!(
        "%zero: {}, %given: Tensor[{ty}], %expected: {}, {weights}",
        x[0].dtype(),
        tenon::TensorType::of(&expected)
    );
    let body = format!(
        r#"let %x = %given + %zero; let %y = {body};
        (%y, max(abs(cast(%y, dtype="float64") - %expected)) / max(abs(%expected)))"#
    );
    let constants = [("given".to_owned(), x[0].clone()), ("expected".to_owned(), expected)];
    (with_weights(&parameters, &body).with_weights(&constants).unwrap(), numbers)
}

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"))
}

/// The first elements of each result, as the example `run_saved` prints them.
fn run_saved(path: &Path) -> Vec<Vec<f64>> {
    let output =
        crate::process::start(variable("TENON_SAMPLE_RUNTIME")).arg(path).output().unwrap();
    assert!(
        output.status.success(),
        "{}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    let numbers = |line: &str| {
        let list = line.split_once("starting [").unwrap().1.trim_end_matches(']');
        list.split(", ").map(|number| number.parse().unwrap()).collect()
    };
    String::from_utf8(output.stdout).unwrap().lines().map(numbers).collect()
}

#[test]
#[ignore = "needs an emulator and a runtime for it; `.ci/platforms sample` runs it"]
fn the_small_runtime_elsewhere_agrees_with_the_interpreter() {
    const TOLERANCE: f64 = 2e-5;
    let folder = tempfile::tempdir().unwrap();
    for case in SAMPLE {
        let (model, expected) = checking_itself(case);
        std::fs::write(folder.path().join("m.relay"), model.to_text()).unwrap();
        let line = format!("compile m.relay m.tenon {}", variable("TENON_SAMPLE_FLAGS"));
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tenon"));
        let saved = command.current_dir(&folder).args(line.split(' ')).output().unwrap();
        assert!(saved.status.success() && saved.stderr.is_empty(), "{case:?}: {saved:?}");
        let [first, distance] = &run_saved(&folder.path().join("m.tenon"))[..] else {
            panic!("{case:?}")
        };
        let largest = expected.iter().fold(0f64, |most, own| most.max(own.abs()));
        let is_close = |(a, b): (&f64, &f64)| (a - b).abs() <= TOLERANCE * largest;
        assert!(first.iter().zip(&expected).all(is_close), "{case:?}: {first:?}");
        assert!(distance[0] <= TOLERANCE, "{case:?}: {distance:?}");
    }
}
