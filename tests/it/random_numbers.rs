//! Each run draws other numbers, and a seed repeats the sequence of runs.

use tenon::{Array, Backend, Options};

use crate::support::{parse, tenon};

const DRAW: &str = "random.uniform(random.key(), shape=[4])";

fn three_runs(text: &str, options: &Options) -> [Vec<Array>; 3] {
    let compiled = parse(text).compile(options).unwrap();
    [(); 3].map(|()| compiled.run(&[]).unwrap())
}

#[test]
fn runs_differ_and_a_seed_repeats_them() {
    let runs = |options: Options| three_runs(DRAW, &options);
    let [first, second, third] = runs(Options::new().seed(0));
    assert!(first != second && second != third && first != third);
    assert_eq!([first, second, third], runs(Options::new().seed(0).backend(Backend::Interpreter)));
    assert_ne!(runs(Options::new().seed(0)), runs(Options::new().seed(1)));
    assert_ne!(runs(Options::new()), runs(Options::new()));

    let own_seed = "random.uniform(random.key(seed=5), shape=[4], seed=5)";
    let [first, second, third] = three_runs(own_seed, &Options::new());
    assert_ne!(first, second);
    assert_eq!([first, second, third], three_runs(own_seed, &Options::new().seed(9)));
}

#[test]
fn each_pass_of_a_loop_draws_a_key() {
    let text = "def @keys(%n: int32, %last: int64) -> bool {
        if (%n == 0) { True } else { let %key = random.key(); if (%key == %last) { False } else { @keys(%n - 1, %key) } }
    }
    def @main() { @keys(5, 0i64) }";
    assert_eq!(three_runs(text, &Options::new())[0], [Array::scalar(true)]);
}

#[test]
fn the_command_draws_anew_unless_it_has_a_seed_or_compares() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.relay"), DRAW).unwrap();
    let output = |arguments: &[&str]| tenon(folder.path(), arguments, "").out;
    assert_ne!(output(&["run", "m.relay"]), output(&["run", "m.relay"]));
    assert_eq!(
        output(&["run", "m.relay", "--seed", "0"]),
        output(&["run", "m.relay", "--seed", "0"])
    );
    assert!(output(&["verify", "m.relay"]).contains("agrees"));
}
