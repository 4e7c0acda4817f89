//! The steps for a GPU, as far as they need none.

use tenon::te::{self, Computation, Kernel, Reducer, Schedule};
use tenon::{DType, Options, Stage, named};

fn refusal(steps: &str) -> String {
    let x = te::placeholder("x", [named("n"), 64.into()], DType::F32);
    let e = te::compute("e", x.shape(), DType::F32, |i| x.at(i) * 2.0);
    let s = te::reduce("s", [named("n")], DType::F32, Reducer::Sum, [64], |i, r| {
        e.read([&i[0], &r[0]])
    });
    let mut schedule = Schedule::new(&Computation::new(&[x], &[s])).unwrap();
    match schedule.apply_text(steps) {
        Ok(()) => Kernel::compile(&schedule, &Options::new()).unwrap_err().to_string(),
        Err(fault) => fault.to_string(),
    }
}

#[test]
fn illegal_bindings_say_why() {
    for (steps, words) in [
        ("bind s r0 workgroups", "would write the same element"),
        ("bind e i1 workgroups", "inside a loop that is not bound to workgroups"),
        ("bind s i0 blocks", "bind STAGE LOOP workgroups|threads"),
        ("bind s i0 threads; split s i0 2", "already bound"),
        ("bind s i0 threads; bind s r0 threads", "must be outside it"),
        ("reorder s r0 i0; bind s r0 threads", "must be outside it"),
        ("split e i1 8; bind e i0 threads; bind e i1i threads", "stands between"),
        ("vectorize e i1; bind s i0 workgroups", "is for a processor"),
        ("share e", "use `compute_at` first"),
        ("compute_at e s i0; bind e i1 threads", "`share` it before"),
        ("compute_at e s i0; bind e i0 workgroups", "inside another stage"),
        (
            "split s i0 4; bind s i0o threads; bind s i0i threads; compute_at e s i0o",
            "bound together",
        ),
        ("bind s r0 threads; compute_at e s r0; share e", "already dividing"),
        ("bind s i0 threads; compute_at e s r0; share e", "must be a number up to 1024"),
        ("as_product s 4 4 4", "not a sum of two factors"),
        ("bind s i0 workgroups", "being compiled for the processor"),
    ] {
        assert!(refusal(steps).contains(words), "{steps}: {}", refusal(steps));
    }
}

#[test]
fn names_stay_out_of_a_shader_s_code() {
    let hostile = "*/ }; fn main() { //";
    let graph = tenon::Graph::new();
    let x = graph.input(hostile, [named(hostile), 4.into()], DType::F32);
    let model = graph.finish(&[x.softmax(0).unwrap()]).unwrap();
    let shader = model.show(Stage::Wgsl, &Options::new()).unwrap();
    assert!(shader.contains("@compute") && !shader.contains("main("), "{shader}");
    naga::front::wgsl::parse_str(&shader).unwrap();
}

#[test]
#[cfg(not(feature = "gpu"))]
fn without_the_feature_the_error_names_it() {
    let refused =
        crate::support::parse("1").compile(&Options::new().device(tenon::Device::Gpu)).unwrap_err();
    assert!(refused.to_string().contains("--features gpu"), "{refused}");
    assert!(tenon::adapters().is_err());
}
