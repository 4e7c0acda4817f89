//! No legal steps change a value: those that a search draws, and any at all.

use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tenon::te::{self, Computation, Expr, Kernel, Reducer, Schedule};
use tenon::{Array, DType, named};
use tenon_te::schedules::gpu::{self, Sizes};

use super::on_gpu;

/// A padded convolution, less the greatest of each of its rows. It is exact, in integers.
fn computation() -> Computation {
    let (n, depth) = (named("n"), 21);
    let x = te::placeholder("x", [depth.into(), n.clone()], DType::I32);
    let w = te::placeholder("w", [19, depth, 3], DType::I32);
    let padded = te::compute("padded", [depth.into(), &n + 2], DType::I32, |i| {
        Expr::guard(&[&i[1] - 1, &n - &i[1]], x.read([i[0].clone(), &i[1] - 1]), Expr::constant(0))
    });
    let conv =
        te::reduce("conv", [19.into(), n.clone()], DType::I32, Reducer::Sum, [depth, 3], |i, r| {
            padded.read([r[0].clone(), &i[1] + &r[1]]) * w.read([&i[0], &r[0], &r[1]])
        });
    let peak = te::reduce("peak", [19], DType::I32, Reducer::Max, [n.clone()], |i, r| {
        conv.read([&i[0], &r[0]])
    });
    let y = te::compute("y", conv.shape(), DType::I32, |i| conv.at(i) - peak.read([&i[0]]));
    Computation::new(&[x, w], &[y])
}

fn agrees(computation: &Computation, schedule: &Schedule, kernel: &Kernel) {
    for n in [1, 45, 64] {
        let values = |shape: &[usize]| {
            let count = shape.iter().product::<usize>() as i32;
            Array::from_vec(shape, (0..count).map(|at| (at * 37 + 11) % 101 - 50).collect())
                .unwrap()
        };
        let inputs = [values(&[21, n]), values(&[19, 21, 3])];
        let bindings = [(tenon_te::Var::named("n"), n as i64)].into_iter().collect();
        let expected = tenon_te::interp::run(computation, &inputs, &bindings).unwrap();
        assert!(
            kernel.run(&inputs).unwrap() == expected,
            "with {n}:\n{schedule}\n{}",
            kernel.loops()
        );
    }
}

#[test]
fn any_sizes_give_the_same_values() {
    let (computation, target) = (computation(), &tenon::adapters().unwrap()[0].target);
    let check = |&seed: &u64| {
        let (mut numbers, mut schedule) =
            (StdRng::seed_from_u64(seed), Schedule::new(&computation).unwrap());
        gpu::with_sizes(
            &mut schedule,
            target,
            &Sizes::drawn(&mut |count| numbers.random_range(0..count)),
        )
        .unwrap();
        Kernel::compile(&schedule, &on_gpu())
            .map(|kernel| agrees(&computation, &schedule, &kernel))
            .is_ok()
    };
    assert!((0..16).into_par_iter().filter(check).count() >= 12);
}

/// Steps for one stage, whose consumers have theirs. Many are illegal.
fn random_steps(schedule: &mut Schedule, stage: &str, numbers: &mut StdRng) {
    let attempt = |schedule: &mut Schedule, step: String| schedule.apply_text(&step).is_ok();
    let any_loop = |schedule: &Schedule, stage: &str, numbers: &mut StdRng| {
        schedule.loop_names(stage).choose(numbers).unwrap().clone()
    };
    let is_inside = (0..4).any(|_| {
        let host = ["y", "peak", "conv"].choose(numbers).unwrap();
        attempt(
            schedule,
            format!("compute_at {stage} {host} {}", any_loop(schedule, host, numbers)),
        )
    });
    let is_shared =
        is_inside && numbers.random_bool(0.7) && attempt(schedule, format!("share {stage}"));
    for axis in schedule.loop_names(stage) {
        if axis == "i1" || numbers.random_bool(0.6) {
            attempt(
                schedule,
                format!("split {stage} {axis} {}", [2, 3, 4, 8].choose(numbers).unwrap()),
            );
        }
    }
    let mut loops = schedule.loop_names(stage);
    loops.shuffle(numbers);
    if numbers.random_bool(0.7) {
        loops.sort_by_key(|axis| (axis.starts_with('r'), axis != "i1o"));
    }
    attempt(schedule, format!("reorder {stage} {}", loops.join(" ")));
    let outermost = if is_inside { 0 } else { numbers.random_range(1..3) };
    for axis in loops.iter().take(outermost) {
        attempt(schedule, format!("bind {stage} {axis} workgroups"));
    }
    for _ in 0..if is_inside && !is_shared { 0 } else { 3 } {
        attempt(schedule, format!("bind {stage} {} threads", loops.choose(numbers).unwrap()));
    }
    if let Some(inner) = loops.last().filter(|axis| axis.ends_with('i') && numbers.random_bool(0.4))
    {
        attempt(schedule, format!("unroll {stage} {inner}"));
    }
}

#[test]
fn random_steps_give_the_same_values_or_are_refused() {
    let count = std::env::var("TENON_SCHEDULES").map_or(150, |count| count.parse().unwrap());
    let computation = computation();
    let has_barriers = |&seed: &u64| {
        let (mut numbers, mut schedule) =
            (StdRng::seed_from_u64(seed), Schedule::new(&computation).unwrap());
        ["y", "peak", "conv", "padded"]
            .into_iter()
            .for_each(|stage| random_steps(&mut schedule, stage, &mut numbers));
        match Kernel::compile(&schedule, &on_gpu()) {
            Ok(kernel) => {
                agrees(&computation, &schedule, &kernel);
                kernel.loops().contains("barrier")
            }
            Err(fault) => {
                assert!(fault.fault().is_none(), "{fault}\n{schedule}");
                false
            }
        }
    };
    let shared = (0..count).into_par_iter().filter(has_barriers).count() as u64;
    assert!(shared * 5 > count, "only {shared} schedules had a shared stage");
}
