//! No legal schedule changes a value.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use tenon_te::{Step, Var};

use super::carrying::STENCILS;
use super::defaults::programs;
use super::*;

/// A step, legal or not, chosen by some random numbers.
fn step(
    schedule: &Schedule,
    computation: &Computation,
    [kind, a, b, c, d]: [usize; 5],
) -> Option<Step> {
    let pick = |names: &[String], number: usize| names.get(number % names.len().max(1)).cloned();
    let (stage, other) = (pick(&schedule.stage_names(), a)?, pick(&schedule.stage_names(), d)?);
    let loops = schedule.loop_names(&stage);
    let (axis, second) = (pick(&loops, b)?, pick(&loops, c)?);
    let factor = [1, 2, 3, 4, 8, 16, 20, 32][c % 8];
    let text = match kind % 20 {
        2 => format!("specialize {stage} {axis}"),
        0 | 1 => format!("split {stage} {axis} {factor}"),
        3 | 4 => format!("reorder {stage} {axis} {second}"),
        5 => format!("fuse {stage} {axis} {}", pick(&loops, b + 1)?),
        6 => format!("unroll {stage} {}", pick(&loops, loops.len() - 1 - b % 2.min(loops.len()))?),
        7 => format!("vectorize {stage} {axis}"),
        8 => format!("vectorize {stage} {}", loops.last()?),
        9 => format!("parallel {stage} {}", loops[b % 2.min(loops.len())]),
        10 => format!("inline {stage}"),
        11 | 12 => format!("compute_at {stage} {other} {}", pick(&schedule.loop_names(&other), c)?),
        13 => format!(
            "cache_read {stage} {}",
            computation.inputs[d % computation.inputs.len()].name()
        ),
        14 => format!("cache_write {stage}"),
        15 => format!("tile {stage} {axis} {second} {factor} {}", d % 5 + 1),
        16 | 17 => format!("store_at {stage} {other} {}", pick(&schedule.loop_names(&other), c)?),
        18 => format!("store_root {stage}"),
        _ => format!("rfactor {stage} r0 {factor} {}", ["", "0"][d % 2]),
    };
    Some(text.parse().unwrap())
}

/// Applies the steps if all are legal.
fn attempt(schedule: &mut Schedule, steps: impl IntoIterator<Item = Step>) -> bool {
    let mut longer = schedule.clone();
    let is_legal =
        steps.into_iter().all(|step| longer.apply(step).is_ok()) && longer.lower().is_ok();
    if is_legal {
        *schedule = longer;
    }
    is_legal
}

/// A program for extents of which some are known only at the call.
fn instance(
    program: fn(&[Index]) -> Computation,
    size: [i64; 3],
    symbolic: [bool; 3],
) -> (Computation, Bindings) {
    let symbols = ["p", "q", "s"].map(Var::named);
    let extent =
        |axis: usize| if symbolic[axis] { Index::from(&symbols[axis]) } else { size[axis].into() };
    (program(&[0, 1, 2].map(extent)), symbols.into_iter().zip(size).collect())
}

/// Checks a schedule that has been printed and read again, as it is and once it is completed.
fn assert_keeps_values(schedule: &Schedule, computation: &Computation, bindings: &Bindings) {
    let mut replayed = Schedule::new(computation).unwrap();
    replayed.apply_text(&schedule.to_string()).unwrap();
    assert_eq!(replayed.steps(), schedule.steps());
    for target in targets() {
        let mut completed = replayed.clone();
        schedules::automatic(&mut completed, &target).unwrap();
        for schedule in [&completed, &replayed] {
            let context = || format!("{}\n{schedule}{}", target.isa, schedule.lower().unwrap());
            let (kernel, inputs) = (compile(schedule, &target), inputs(computation, bindings));
            assert_matches(&kernel, computation, &inputs, bindings, 0.0, &context);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, cases: 2 * ProptestConfig::default().cases, ..Default::default() })]

    #[test]
    fn random_schedules_keep_values(
        program in 0..programs().len(),
        size in prop::array::uniform3(prop_oneof![0i64..6, 1i64..40]),
        symbolic in any::<[bool; 3]>(),
        choices in prop::collection::vec(prop::array::uniform5(0usize..960), 0..24),
    ) {
        let (computation, bindings) = instance(programs()[program], size, symbolic);
        let mut schedule = Schedule::new(&computation).unwrap();
        for choice in choices {
            let step = step(&schedule, &computation, choice);
            attempt(&mut schedule, step);
        }
        assert_keeps_values(&schedule, &computation, &bindings);
    }
}

/// Chance alone seldom makes a window slide, so every producer is given a `store_at` here, between
/// random steps.
#[test]
fn sliding_windows_keep_values() {
    let cases = ProptestConfig::default().cases;
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    };
    let choices = |most| prop::collection::vec(prop::array::uniform5(0usize..960), 0..most);
    let sizes = prop::array::uniform3(prop_oneof![1 => 0i64..4, 4 => 4i64..24]);
    let places = prop::array::uniform3(0usize..960);
    let strategy = (0..STENCILS.len(), sizes, any::<[bool; 3]>(), choices(6), places, choices(8));
    let sliding = Cell::new(0);
    let outcome = TestRunner::new(config).run(
        &strategy,
        |(program, size, symbolic, before, [at, up, apart], after)| {
            let (computation, bindings) = instance(STENCILS[program], size, symbolic);
            let mut schedule = Schedule::new(&computation).unwrap();
            let mut producers = schedule.stage_names();
            for [kind, _, b, c, d] in before {
                // Splits, orders, vectors, threads and tiles, of the last stage.
                let step = step(
                    &schedule,
                    &computation,
                    [[0, 1, 3, 8, 9, 15][kind % 6], producers.len() - 1, b, c, d],
                );
                attempt(&mut schedule, step);
            }
            let (last, loops) = (producers.pop().unwrap(), schedule.loop_names("out"));
            let mut level = at % loops.len();
            for stage in producers.iter().rev() {
                let computing = format!("compute_at {stage} {last} {}", loops[level]);
                let storing = |further: usize| match level.checked_sub(further) {
                    Some(outer) => format!("store_at {stage} {last} {}", loops[outer]),
                    None => format!("store_root {stage}"),
                };
                let mut texts = (1..=up % 3 + 1)
                    .rev()
                    .map(|further| format!("{computing}; {}", storing(further)));
                texts.any(|text| attempt(&mut schedule, Step::parse_all(&text).unwrap()));
                level = level.saturating_sub(usize::from(apart % 4 == 0));
            }
            for choice in after {
                let step = step(&schedule, &computation, choice);
                attempt(&mut schedule, step);
            }
            sliding.set(
                sliding.get()
                    + u32::from(schedule.lower().unwrap().to_string().contains("for back in")),
            );
            assert_keeps_values(&schedule, &computation, &bindings);
            Ok(())
        },
    );
    outcome.unwrap();
    assert!(sliding.get() > cases / 4, "only {} of {cases} had a window that slid", sliding.get());
}
