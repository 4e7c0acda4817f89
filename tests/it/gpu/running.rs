//! Runs that cross between the device and the processor, and what can go wrong in them.

use tenon::testing::{Tolerance, compare};
use tenon::{Array, Cancel, Compiled, DType, DeviceArray, Error, Fault, Options, Request, Scalar};

use super::{inputs_for, on_gpu};
use crate::process::alone;
use crate::support::{parse, tensors};

fn compiled(program: &str) -> Compiled {
    parse(program).compile(&on_gpu()).unwrap()
}

#[test]
fn kernels_of_both_kinds_and_control_flow_share_a_run() {
    let programs = [
        "fn (%x: Tensor[(n, 5), float32]) { exp(sort(%x * 2f)) + cast(sqrt(abs(cast(%x, dtype=\"float64\"))), dtype=\"float32\") }",
        "fn (%x: Tensor[(n, 5), float32]) { if (sum(%x * %x) > 1f) { %x + 1f } else { %x - 1f } }",
        "fn (%x: Tensor[(n, 5), float32]) { argwhere(%x > 0f) * 2 }",
        "def @grow(%x: Tensor[(?, 5), float32], %left: int32) -> Tensor[(?, 5), float32] {
           if (%left == 0) { %x } else { @grow(concatenate((%x, tanh(mean(%x, axis=0, keepdims=True)))), %left - 1) }
         }
         def @main(%x: Tensor[(n, 5), float32]) { @grow(%x, 40) }",
        "fn (%x: Tensor[(n, 5), float32]) { let %cell = ref(%x + 1f); let %f = fn () { ref_read(%cell) * %x }; (%f(), %x) }",
        "fn (%x: Tensor[(n, 5), float32]) { let %s = sort(%x); for (%t < 9, %h = %x) { (sort(%h * %s + 1f),) }.0 }",
    ];
    for program in programs {
        let (model, on_device) = (parse(program), compiled(program));
        for n in [3, 40, 3] {
            let inputs = inputs_for(&model, &[n]);
            let expected = model.compile(&Options::new()).unwrap().run(&inputs).unwrap();
            compare(&on_device.run(&inputs).unwrap(), &expected, Tolerance::Rounding)
                .unwrap_or_else(|fault| panic!("{fault}\n{program}"));
        }
        assert!(on_device.device_kernels() > 0, "{program}");
    }
}

#[test]
fn a_loop_stacks_its_slices_past_one_submission_and_in_parts_of_words() {
    for (passes, dtype) in [(1100, DType::I32), (20, DType::U8)] {
        let body = format!("let %next = %sum + %x; (%next, cast(%next, dtype=\"{dtype}\"))");
        let program = format!(
            "fn (%x: Tensor[(3), int32]) {{ for (%pass < {passes}, %sum = %x) {{ {body} }} }}"
        );
        let found = compiled(&program).run(&tensors("[1, 2, 3]")).unwrap();
        let sum = |at: usize| Scalar::from((at / 3 + 2) as u64 * (at % 3 + 1) as u64);
        assert_eq!(found[1], Array::from_fn(dtype, &[passes, 3], sum).unwrap());
    }
}

#[test]
fn a_bad_index_is_reported_as_on_the_processor() {
    let program = "fn (%x: Tensor[(n), float32], %i: Tensor[(3), int64]) {\n  sum(exp(%x)) +\n  take(%x, %i, mode=\"fast\") }";
    let (on_device, on_processor) =
        (compiled(program), parse(program).compile(&Options::new()).unwrap());
    for index in [2, -1, 1 << 32, i64::MIN] {
        let inputs = [Array::vector(vec![0f32; 2]), Array::vector(vec![0, index, 1])];
        let [found, expected] =
            [&on_device, &on_processor].map(|own| own.run(&inputs).unwrap_err());
        assert_eq!(found.fault(), Some(&Fault::Index { index, extent: 2 }));
        assert_eq!(found.to_string(), expected.to_string());
    }
    assert_eq!(
        on_device.run(&tensors("([0f, 0f], [1i64, 0i64, 1i64])")).unwrap(),
        tensors("[2f, 2f, 2f]")
    );
    assert_eq!(on_device.device_kernels(), on_device.kernels());
}

#[test]
fn the_processor_stands_in_where_extents_are_past_the_limits() {
    let far = compiled(
        "fn (%x: Tensor[(n, 0), float32], %y: Tensor[(2), int64]) { %y + shape_of(%x, dtype=\"int64\") }",
    );
    let run = |n: usize| {
        far.run(&[
            Array::from_vec(&[n, 0], Vec::<f32>::new()).unwrap(),
            Array::vector(vec![0i64, 1]),
        ])
        .unwrap()
    };
    assert_eq!(run(5), [Array::vector(vec![5i64, 1])]);
    assert_eq!(far.device_kernels(), far.kernels());
    assert_eq!(run(1 << 35), [Array::vector(vec![1i64 << 35, 1])]);
    assert!(far.device_kernels() < far.kernels());

    let length = tenon::adapters().unwrap()[0].most_bytes + 1;
    for extent in [length.to_string(), "n".to_owned()] {
        let large = compiled(&format!("fn (%x: Tensor[({extent}), uint8]) {{ max(%x) }}"));
        let mut x = vec![0u8; length];
        x[length - 1] = 9;
        assert_eq!(large.run(&[Array::vector(x)]).unwrap(), [Array::scalar(9u8)]);
        assert_eq!(large.device_kernels(), 0);
    }
}

#[test]
fn a_session_keeps_results_on_the_device() {
    let step = compiled(
        "fn (%state: Tensor[(n), float32]) { let %next = %state * 2f; (%next, sum(%next)) }",
    );
    let mut session = step.session();
    let mut states = vec![DeviceArray::from(Array::vector(vec![1f32, 2.0]))];
    for total in [6f32, 12.0, 24.0] {
        let request = Request::new().kept_input("state", states.last().unwrap()).keep(["out0"]);
        let results = session.run(request).unwrap();
        assert!(results.get("out0").is_none() && results["out1"] == Array::scalar(total));
        states.push(results.kept("out0").unwrap().clone());
    }
    drop(session);
    assert!(states[1..].iter().all(DeviceArray::is_only_on_device));
    assert_eq!(states[1].to_array().unwrap(), Array::vector(vec![2f32, 4.0]));
    for (state, options, first) in [(2, on_gpu(), 4f32), (3, Options::new(), 8.0)] {
        let both = parse("fn (%x: Tensor[(2), float32]) { (%x, negative(%x)) }")
            .compile(&options)
            .unwrap();
        let results = both.session().run(Request::new().kept_input("x", &states[state])).unwrap();
        assert_eq!(
            results.into_vec(),
            [1.0, -1.0].map(|sign| Array::vector(vec![sign * first, sign * 2.0 * first]))
        );
    }
}

#[test]
fn state_stays_on_the_device_and_can_be_cut_back() {
    let program = "fn (%past: Tensor[(1, p), float32], %x: Tensor[(1, 1), float32]) {
        let %present = concatenate((%past, %x), axis=1);
        (sum(%present), %present)
    }";
    let options = super::on_gpu().state("out1", "past");
    let mut session = crate::support::parse(program).compile(&options).unwrap().session();
    for (x, total) in [(1f32, 1f32), (2.0, 3.0), (4.0, 7.0), (8.0, 9.0)] {
        if x == 8.0 {
            session.truncate(1).unwrap();
        }
        let request = Request::new().input("x", Array::from_vec(&[1, 1], vec![x]).unwrap());
        assert_eq!(session.run(request).unwrap()["out0"], Array::scalar(total));
    }
    assert_eq!(session.state("past").unwrap().unwrap().to_vec::<f32>().unwrap(), [1.0, 8.0]);
}

#[test]
fn reading_a_kept_result_does_not_disturb_the_session_s_next_runs() {
    let program = "fn (%x: Tensor[(4), float32], %i: Tensor[(2), int32]) {
        for (%pass < 20, %y = %x) { (%y + sum(take(%y, %i, mode=\"fast\")) * 0f,) }.0
    }";
    let (mut session, x) = (compiled(program).session(), Array::vector(vec![1f32; 4]));
    let mut run = |index: i32| {
        session.run(
            Request::new().input("x", &x).input("i", Array::vector(vec![0, index])).keep(["out0"]),
        )
    };
    let kept: Vec<_> = (0..40).map(|_| run(0).unwrap().kept("out0").unwrap().clone()).collect();
    std::thread::scope(|scope| {
        let reader =
            scope.spawn(|| kept.iter().for_each(|own| assert_eq!(own.to_array().unwrap(), x)));
        while !reader.is_finished() {
            assert_eq!(run(4).unwrap_err().fault(), Some(&Fault::Index { index: 4, extent: 4 }));
        }
    });
}

#[test]
fn a_long_scan_of_one_line_is_left_to_the_processor() {
    let sums = compiled("fn (%x: Tensor[(n), int32]) { cumsum(%x) }");
    for (n, on_device) in [(100, 1), (10_000, 0)] {
        let found = sums.run(&[Array::vector(vec![1; n])]).unwrap();
        assert_eq!(
            (found, sums.device_kernels()),
            (vec![Array::vector((1..=n as i32).collect::<Vec<_>>())], on_device)
        );
    }
}

#[test]
fn threads_share_a_model_and_fill_their_own_buffers() {
    let model =
        compiled("fn (%x: Tensor[(n), int32]) { cumsum(%x * 2) + sum([1, 2, 3] * max(%x)) }");
    std::thread::scope(|scope| {
        for thread in 1..5 {
            let model = &model;
            scope.spawn(move || {
                for n in 1..30 {
                    let mut found = [0; 30];
                    model.run_into(&[Array::vector(vec![thread; n])], &mut [&mut found]).unwrap();
                    assert!(
                        (0..n).all(|at| found[at] == 2 * thread * (at as i32 + 1) + 6 * thread)
                    );
                }
            });
        }
    });
    assert_eq!(model.compilations(), 1);
}

#[test]
fn an_endless_loop_can_be_cancelled() {
    let endless =
        compiled("def @main(%x: Tensor[(4), float32]) -> Tensor[(4), float32] { @main(%x + 1f) }");
    let cancel = Cancel::new();
    let switch = cancel.clone();
    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        switch.cancel();
    });
    assert!(matches!(
        endless.run_cancellable(&tensors("[0f, 0f, 0f, 0f]"), &cancel),
        Err(Error::Cancelled)
    ));
}

#[test]
fn a_lost_device_is_an_error_and_compiling_again_opens_it() {
    alone(|| {
        let (program, x) = ("fn (%x: Tensor[(2), float32]) { %x + 1f }", tensors("[1f, 2f]"));
        let model = compiled(program);
        let kept = model.session().run(Request::new().input("x", &x[0]).keep(["out0"])).unwrap();
        tenon_gpu::lose(0);
        for error in
            [model.run(&x).unwrap_err(), kept.kept("out0").unwrap().to_array().unwrap_err()]
        {
            assert!(matches!(error.fault(), Some(Fault::DeviceLost { .. })), "{error}");
        }
        assert_eq!(compiled(program).run(&x).unwrap(), tensors("[2f, 3f]"));
    });
}
