//! One call takes borrowed inputs, a choice of outputs, a switch and a seed.

use std::time::Duration;

use tenon::{Array, Backend, Cancel, DType, Error, Fault, InputError, Options, Request, View};

use crate::onnx::build;
use crate::support::{parse, tensors};

/// The second result fails for an index past 1, so a run that succeeds has not computed it.
const TWO_RESULTS: &str = r#"fn (%x: Tensor[(n), int32], %i: int32) {
    let %total = cumsum(%x);
    (sum(%total), take(sort(%total), %i, mode="fast"), %x)
}"#;

#[test]
fn outputs_that_are_not_asked_for_are_not_computed() {
    let mut session = parse(TWO_RESULTS).compile(&Options::new()).unwrap().session();
    let x = [3, 4];
    let request =
        |i| Request::new().input("i", Array::scalar(i)).input("x", View::new(&[2], &x).unwrap());
    let results = session.run(request(5).outputs(["out2", "out0"])).unwrap();
    assert_eq!(results.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["out2", "out0"]);
    assert_eq!(results.into_vec(), tensors("([3, 4], 10)"));
    let error = session.run(request(5)).unwrap_err();
    assert_eq!(error.fault(), Some(&Fault::Index { index: 5, extent: 2 }));
    assert_eq!(session.run(request(1).outputs(["out1"])).unwrap()["out1"], Array::scalar(7));
    assert_eq!(session.run(request(0)).unwrap().into_vec(), tensors("(10, 3, [3, 4])"));
}

#[test]
fn each_choice_of_outputs_gives_what_the_whole_run_does() {
    let programs = [
        "fn (%n: int32) { let %r = arange(0, %n + 1, 1); (cumsum(%r), %n * 2, sum(sort(%r))) }",
        "def @main(%n: int32) -> (int32, int32, int32) {
            if (%n == 0) { (1, %n + 2, %n - 3) } else { let %r = @main(%n - 1); (%r.1 + %r.2, %r.0 * 2, %r.1 - 1) }
        }",
    ];
    for (program, backend) in
        programs.iter().flat_map(|text| [(text, Backend::Jit), (text, Backend::Interpreter)])
    {
        let compiled = parse(program).compile(&Options::new().backend(backend)).unwrap();
        let whole = compiled.run(&tensors("3")).unwrap();
        for (name, expected) in ["out0", "out1", "out2"].into_iter().zip(whole) {
            let request = Request::new().input("n", Array::scalar(3)).outputs([name]);
            assert_eq!(
                compiled.session().run(request).unwrap().into_vec(),
                [expected],
                "{name} of {program}"
            );
        }
    }
}

#[test]
fn an_output_is_named_even_if_the_model_waits_for_its_inputs() {
    let inputs = vec![build::input("x", DType::F32, "1 2"), build::input("axes", DType::I64, "1")];
    let file = build::model(
        inputs,
        &[],
        build::nodes("y = ReduceSum(x axes) keepdims=0; z = Neg(x)"),
        "z y",
    );
    let request = Request::new().input("x", View::new(&[1, 2], &[1f32, 2.]).unwrap());
    let request = request.input("axes", View::new(&[1], &[1i64]).unwrap()).outputs(["y"]);
    assert_eq!(
        build::compile(&file).session().run(request).unwrap()["y"],
        Array::vector(vec![3f32])
    );
}

#[test]
fn wrong_names_and_lengths_are_refused() {
    let mut session = parse(TWO_RESULTS).compile(&Options::new()).unwrap().session();
    let x = || Request::new().input("x", Array::vector(vec![1]));
    let mut refusal = |request| match session.run(request) {
        Err(Error::Input(refusal)) => refusal,
        other => panic!("{other:?}"),
    };
    assert!(matches!(refusal(x()), InputError::Missing { .. }));
    assert!(matches!(refusal(x().input("x", Array::scalar(0))), InputError::Repeated { .. }));
    assert!(matches!(refusal(x().input("i", Array::scalar(0f32))), InputError::ElementType { .. }));
    let unknown = refusal(x().input("i", Array::scalar(0)).outputs(["y"]));
    assert!(matches!(unknown, InputError::Unknown { kind: "output", .. }));
    assert!(View::new(&[3], &[1, 2]).is_err());
}

#[test]
fn a_seed_fixes_what_one_run_draws() {
    let model = parse("fn () { random.uniform(random.key(), shape=[8]) }");
    let mut session = model.compile(&Options::new()).unwrap().session();
    let mut drawn = |seed| session.run(Request::new().seed(seed)).unwrap().into_vec();
    assert_eq!(drawn(7), model.compile(&Options::new().seed(7)).unwrap().run(&[]).unwrap());
    assert_eq!(drawn(7), drawn(7));
    assert_ne!(drawn(7), drawn(8));
}

/// Each is one kernel that would run for minutes.
#[test]
fn a_run_is_cancelled_inside_a_kernel() {
    let programs = [
        "fn (%x: Tensor[(n), float32]) { sum(tanh(expand_dims(%x, axis=1) * %x)) }",
        "fn (%x: Tensor[(1000000), float32]) { max(tanh(expand_dims(%x, axis=1) * %x), axis=0) }",
        "fn (%x: Tensor[(n), float32]) { sum(tan(cast(expand_dims(%x, axis=1) + %x, dtype=\"float64\")), axis=1) }",
    ];
    let x = vec![0.5f32; 1_000_000];
    for program in programs {
        let (mut session, cancel) =
            (parse(program).compile(&Options::new()).unwrap().session(), Cancel::new());
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(50));
                cancel.cancel();
            });
            session
                .run(Request::new().input("x", View::new(&[x.len()], &x).unwrap()).cancel(&cancel))
        });
        assert!(matches!(outcome, Err(Error::Cancelled)), "{program}: {outcome:?}");
    }
}

#[test]
fn faults_have_kinds() {
    let fault = |program: &str, inputs| {
        let error =
            parse(program).compile(&Options::new()).unwrap().run(&tensors(inputs)).unwrap_err();
        error.fault().cloned()
    };
    let partial = "type Maybe { No, Yes(int32) }
        def @get(%n: int32) -> Maybe { if (%n == 0) { No } else { Yes(%n) } }
        def @main(%n: int32) { match? (@get(%n)) { Yes(%v) => %v } }";
    assert_eq!(fault(partial, "0"), Some(Fault::NoMatch));
    let endless = "def @main(%n: int32) -> (int32,) { (@main(%n).0,) }";
    assert_eq!(fault(endless, "0"), Some(Fault::Depth { limit: 1 << 21 }));
    assert_eq!(fault("fn (%n: int32) { %n }", "0f"), None);
}
