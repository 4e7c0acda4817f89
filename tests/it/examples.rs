//! Runs the examples that need no download, and checks the kernels of those that are benchmarks.

use tenon::te::{Kernel, Schedule};
use tenon::{Array, DType, Options, testing};

macro_rules! examples {
    ($($name:ident $path:literal),* $(,)?) => {$(
        #[path = $path]
        mod $name;

        #[test]
        fn $name() {
            $name::main().unwrap();
        }
    )*};
}

examples! {
    build_graph "../../examples/build_graph.rs",
    custom_kernel "../../examples/custom_kernel.rs",
    custom_operator "../../examples/custom_operator.rs",
    custom_pass "../../examples/custom_pass.rs",
    custom_rule "../../examples/custom_rule.rs",
    run_model "../../examples/run_model.rs",
    serve "../../examples/serve.rs",
    train "../../examples/train.rs",
}

#[path = "../../examples/fused_layers.rs"]
#[allow(dead_code, reason = "its `main` is a benchmark")]
mod fused_layers;

#[path = "../../examples/matmul.rs"]
#[allow(dead_code, reason = "its `main` is a benchmark")]
mod matmul;

#[path = "../../examples/streaming.rs"]
#[allow(dead_code, reason = "its `main` is a benchmark")]
mod streaming;

/// The product of two matrices with this side, whose elements are small whole numbers.
fn known_product(side: usize) -> ([Array; 2], Array) {
    let matrix = |element: &dyn Fn(usize, usize) -> usize| {
        Array::from_fn(DType::F32, &[side, side], |at| {
            (element(at / side, at % side) as f32).into()
        })
        .unwrap()
    };
    // The sum over r of (i + r % 3) * (j % 5 + r % 2), multiplied out.
    let total = |term: fn(usize) -> usize| (0..side).map(term).sum::<usize>();
    let (thirds, halves, both) = (total(|r| r % 3), total(|r| r % 2), total(|r| r % 3 * (r % 2)));
    (
        [matrix(&|i, r| i + r % 3), matrix(&|r, j| j % 5 + r % 2)],
        matrix(&|i, j| side * i * (j % 5) + i * halves + j % 5 * thirds + both),
    )
}

#[test]
fn each_schedule_of_matmul_is_compiled_once_for_every_size() {
    let options = |isa| Options::new().isa(isa);
    let mut kernels = Vec::new();
    for options in testing::host_isas().into_iter().map(options) {
        let schedules = matmul::schedules(&options.target().unwrap());
        for (position, (idea, steps)) in schedules.iter().enumerate() {
            let mut schedule = Schedule::new(&matmul::product()).unwrap();
            schedule.apply_text(steps).unwrap();
            let largest = if position + 1 == schedules.len() { 257 } else { 70 };
            kernels.push((*idea, largest, Kernel::compile(&schedule, &options).unwrap()));
        }
    }
    for side in 0..=257 {
        let (inputs, expected) = known_product(side);
        for (idea, _, kernel) in kernels.iter().filter(|(_, largest, _)| side <= *largest) {
            assert!(kernel.run(&inputs).unwrap()[0] == expected, "{idea}, with side {side}");
        }
    }
}

#[test]
fn the_streaming_kernels_agree_with_plain_loops() {
    use streaming::{compile, plain, sample};
    for options in testing::host_isas().into_iter().map(|isa| Options::new().isa(isa)) {
        let blurs = [streaming::BLUR_SLIDING, streaming::BLUR_INLINED]
            .map(|steps| compile(&streaming::blur(), steps, &options).unwrap());
        let recurrence =
            compile(&streaming::recurrence(), streaming::RECURRENCE_BY_STEPS, &options).unwrap();
        for shape in [[0, 3], [3, 0], [1, 1], [2, 2], [3, 9], [32, 18], [33, 1], [70, 67]] {
            let inputs = [1, 2].map(|seed| sample(&shape, seed).unwrap());
            for blur in &blurs {
                plain::assert_close(&blur.run(&inputs[..1]).unwrap()[0], &plain::blur(&inputs[0]));
            }
            plain::assert_close(&recurrence.run(&inputs).unwrap()[0], &plain::recurrence(&inputs));
        }
        let steps = streaming::attention_by_blocks(&options.target().unwrap());
        for shape @ [heads, length, depth] in [[2, 7, 5], [1, 300, 20]] {
            let attention = streaming::attention(heads as i64, length as i64, depth as i64);
            let inputs = [1, 2, 3].map(|seed| sample(&shape, seed).unwrap());
            let found = compile(&attention, &steps, &options).unwrap().run(&inputs).unwrap();
            plain::assert_close(&found[0], &plain::attention(&inputs));
        }
    }
}

#[test]
fn layers_give_the_same_together_as_with_no_schedule() {
    for (name, layers) in fused_layers::groups(14) {
        let inputs = layers.samples().unwrap();
        let run =
            |steps: &str| layers.compile(steps, &Options::new()).unwrap().run(&inputs).unwrap();
        let expected = run("");
        for steps in [layers.apart(), layers.together(2)] {
            let same =
                testing::compare(&run(&steps), &expected, testing::Tolerance::OfLargest(1e-5));
            same.unwrap_or_else(|failure| panic!("{name}: {failure}"));
        }
    }
}
