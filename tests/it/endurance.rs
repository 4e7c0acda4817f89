//! What a service asks of a model: many compilations, many shapes, many callers, too little memory.

use tenon::{Array, Compiled, DType, Model, Options};

use crate::samples::wave;

const NETWORK: &str =
    "fn (%x: Tensor[(batch, length, 32), float32], %w: Tensor[(32, 32), float32]) {
    let %h = nn.gelu(matmul(%x, %w));
    let %weights = nn.softmax(matmul(%h, %x, transpose_b=True));
    sum(matmul(%weights, %h), axis=1)
}";

fn compile(text: &str, weight: &[usize], options: &Options) -> Compiled {
    let model = Model::parse(text).unwrap().with_weights(&[("w".to_owned(), wave(weight))]);
    model.unwrap().compile(options).unwrap()
}

#[test]
fn eight_callers_get_the_bits_that_one_does() {
    let inputs: Vec<_> = (1..40).map(|n| [wave(&[1 + n % 3, 5 * n, 32])]).collect();
    let alone = compile(NETWORK, &[32, 32], &Options::new().threads(1));
    let expected: Vec<_> = inputs.iter().map(|input| alone.run(input).unwrap()).collect();
    for options in [Options::new(), Options::new().threads(3)] {
        let shared = compile(NETWORK, &[32, 32], &options);
        let caller = |first: usize| {
            for turn in (first..first + 3 * inputs.len()).map(|turn| turn % inputs.len()) {
                assert_eq!(shared.run(&inputs[turn]).unwrap(), expected[turn]);
            }
        };
        std::thread::scope(|scope| (0..8).for_each(|n| _ = scope.spawn(move || caller(5 * n))));
    }
}

#[cfg(target_os = "linux")]
mod memory {
    use std::process::Command;

    use super::*;
    use crate::process::{alone, words_to_start};

    fn status(field: &str) -> i64 {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse().unwrap()
    }

    fn resident_kilobytes() -> i64 {
        status("RssAnon:")
    }

    #[test]
    fn models_share_their_threads() {
        alone(|| {
            let model = || compile(NETWORK, &[32, 32], &Options::new().threads(3));
            let (_first, threads) = (model(), status("Threads:"));
            let _others = [(); 5].map(|()| model());
            assert_eq!(status("Threads:"), threads);
        });
    }

    #[test]
    fn of_a_large_run_goes_back() {
        alone(|| {
            let text = "fn (%x: Tensor[(n), float32]) { max(cumsum(expand_dims(%x, axis=1) * %x, axis=0)) }";
            let compiled = Model::parse(text).unwrap().compile(&Options::new()).unwrap();
            let held_after = |length| {
                compiled.run(&[wave(&[length])]).unwrap();
                resident_kilobytes()
            };
            let [before, during, after] = [10, 6000, 10].map(held_after);
            assert!(
                during - before > 100_000 && after - before < 10_000,
                "{before} {during} {after}"
            );
        });
    }

    #[test]
    fn holds_a_weight_once_for_all_forms() {
        alone(|| {
            let text = "fn (%x: Tensor[(n, 2048), float32], %b: Tensor[(m, 2560), float32],
                %w: Tensor[(2560, 2048), float32]) { nn.dense(%x, %w) + %b }";
            let compiled = compile(text, &[2560, 2048], &Options::new());
            let held_after = |[n, m]: [usize; 2]| {
                compiled.run(&[wave(&[n, 2048]), wave(&[m, 2560])]).unwrap();
                resident_kilobytes()
            };
            let [general, _, all] = [[2, 2], [2, 1], [2, 1]].map(held_after);
            assert_eq!(compiled.compilations(), 2);
            assert!(all - general < 10_000, "a weight of 20 MB added {} kB", all - general);
        });
    }

    /// After the first fifth of the rounds, which fills the allocator's caches, the rest may add less
    /// than a megabyte.
    fn assert_level(rounds: usize, mut round: impl FnMut(usize)) {
        (0..rounds / 5).for_each(&mut round);
        let before = resident_kilobytes();
        (rounds / 5..rounds).for_each(&mut round);
        let growth = resident_kilobytes() - before;
        assert!(growth < 1024, "memory grew by {growth} kB");
    }

    #[test]
    fn stays_level_over_a_thousand_compilations() {
        alone(|| {
            assert_level(1000, |round| {
                let text = format!(
                    "fn (%x{round}: Tensor[(n{round}, 32), float32], %w: Tensor[(32, 32), float32]) {{ matmul(%x{round}, %w) * {round}f }}"
                );
                compile(&text, &[32, 32], &Options::new().threads(2))
                    .run(&[wave(&[1, 32])])
                    .unwrap();
            });
        });
    }

    #[test]
    fn stays_level_over_ten_thousand_shapes() {
        alone(|| {
            let compiled = compile(NETWORK, &[32, 32], &Options::new());
            let compilations = compiled.compilations();
            let largest = wave(&[100, 100, 32]);
            assert_level(10_000, |round| {
                // The largest comes first, so that no buffer has a reason to grow.
                let shape = [100 - round / 100, 100 - round % 100, 32];
                let bytes = largest.bytes().slice(..4 * shape.iter().product::<usize>());
                let results =
                    compiled.run(&[Array::from_bytes(DType::F32, &shape, bytes).unwrap()]);
                assert_eq!(results.unwrap()[0].shape(), [shape[0], 32]);
            });
            assert_eq!(compiled.compilations(), compilations);
        });
    }

    #[test]
    fn that_the_system_refuses_is_an_error() {
        let programs = [
            "fn (%x: Tensor[(1), float32]) { broadcast_to(%x, shape=[100000, 100000]) }",
            "fn (%x: Tensor[(1), float32]) { sum(sort(broadcast_to(%x, shape=[10000000000]))) }",
            "fn (%x: Tensor[(100000, 100000), float32]) { %x }",
            "fn () { cumsum(ones(shape=[10000000000], dtype=\"int32\")) }",
            "fn (%x: Tensor[(100000, 1), float32]) { nn.softmax(matmul(%x, transpose(%x)), axis=0) }",
        ];
        programs.iter().for_each(|program| assert_runs_out(program, 4_000_000, &BACKENDS));
    }

    #[test]
    fn that_a_loop_gathers_without_end_is_an_error() {
        // The interpreter would take long to fill the memory with small tensors.
        for (length, backends) in [(1000, &BACKENDS[..1]), (100_000, &BACKENDS[..])] {
            let row = format!("Tensor[({length}), float32]");
            let main = |body: &str| format!("def @main(%x: {row}) {{ {body} }}");
            let programs = [
                format!(
                    "def @gather(%x: {row}, %all: List[{row}]) -> {row} {{ @gather(%x + 1f, Cons(%x, %all)) }} {}",
                    main("@gather(%x, Nil)")
                ),
                main(&format!(
                    "for (%t, %h = %x) {{ (%h + 1f, broadcast_to(%h, shape=[64, {length}])) }}"
                )),
            ];
            programs.iter().for_each(|program| assert_runs_out(program, 1_000_000, backends));
        }
    }

    const BACKENDS: [&str; 2] = ["jit", "interp"];

    /// With this limit on the address space.
    fn assert_runs_out(program: &str, kilobytes: usize, backends: &[&str]) {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, program).unwrap();
        for backend in backends {
            let output = Command::new("sh")
                .args(["-c", &format!("ulimit -v {kilobytes} && exec \"$@\""), "sh"])
                .args(words_to_start(env!("CARGO_BIN_EXE_tenon")))
                .args(["run", "--random-inputs", "--threads", "2", "--backend", backend])
                .arg(file.path())
                .output()
                .unwrap();
            let message = String::from_utf8_lossy(&output.stderr);
            assert_eq!(output.status.code(), Some(1), "{program} on {backend}: {message}");
            assert!(message.contains("not enough memory"), "{program} on {backend}: {message}");
        }
    }
}
