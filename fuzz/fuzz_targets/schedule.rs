//! Any steps are refused, or give a schedule whose text gives it again, and which is lowered or refused.

#![no_main]

use tenon::te::{self, Computation, Index, Reducer, Schedule};
use tenon::{DType, named};

/// `y = exp(x) · w + 1`, in the stages `e`, `p` and `y`.
fn layer() -> Computation {
    let x = te::placeholder("x", [named("n"), Index::from(12)], DType::F32);
    let w = te::placeholder("w", [12, 20], DType::F32);
    let e = te::compute("e", x.shape(), DType::F32, |i| x.at(i).unary(te::UnaryOp::Exp));
    let p =
        te::reduce("p", [named("n"), Index::from(20)], DType::F32, Reducer::Sum, [12], |i, k| {
            e.at(&[i[0].clone(), k[0].clone()]) * w.at(&[k[0].clone(), i[1].clone()])
        });
    let y = te::compute("y", p.shape(), DType::F32, |i| p.at(i) + 1.0);
    Computation::new(&[x, w], &[y])
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [mut schedule, mut again] = [(); 2].map(|()| Schedule::new(&layer()).unwrap());
    let lowered = schedule.apply_text(text).and_then(|()| {
        again.apply_text(&schedule.to_string()).unwrap();
        assert_eq!(again.to_string(), schedule.to_string());
        schedule.lower()
    });
    if let Err(fault) = lowered {
        assert!(!fault.to_string().is_empty());
    }
});
