//! No legal schedule changes a value.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tenon_te::{Step, Var};

use super::defaults::PROGRAMS;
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
    let text = match kind % 16 {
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
        _ => format!("rfactor {stage} r0 {factor} {}", ["", "0"][d % 2]),
    };
    Some(text.parse().unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

    #[test]
    fn random_schedules_keep_values(
        program in 0..PROGRAMS.len(),
        size in prop::array::uniform3(prop_oneof![0i64..6, 1i64..40]),
        symbolic in any::<[bool; 3]>(),
        choices in prop::collection::vec(prop::array::uniform5(0usize..960), 0..24),
    ) {
        let symbols = ["p", "q", "s"].map(Var::named);
        let extents = [0, 1, 2].map(|axis| if symbolic[axis] { Index::from(&symbols[axis]) } else { size[axis].into() });
        let (computation, bindings) = (PROGRAMS[program](&extents), symbols.into_iter().zip(size).collect::<Bindings>());
        let mut schedule = Schedule::new(&computation).unwrap();
        for choice in choices {
            let mut longer = schedule.clone();
            if step(&schedule, &computation, choice).is_some_and(|step| longer.apply(step).is_ok() && longer.lower().is_ok()) {
                schedule = longer;
            }
        }
        let mut replayed = Schedule::new(&computation).unwrap();
        replayed.apply_text(&schedule.to_string()).unwrap();
        prop_assert_eq!(replayed.steps(), schedule.steps());
        for target in targets() {
            let context = || format!("{}\n{schedule}{}", target.isa, schedule.lower().unwrap());
            let mut completed = replayed.clone();
            schedules::automatic(&mut completed, &target).unwrap();
            assert_matches(&compile(&completed, &target), &computation, &inputs(&computation, &bindings), &bindings, 0.0, &|| format!("{}\n{completed}", target.isa));
            assert_matches(&compile(&replayed, &target), &computation, &inputs(&computation, &bindings), &bindings, 0.0, &context);
        }
    }
}
