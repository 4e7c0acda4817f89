//! Outputs that a session hands to the inputs of its next run.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tenon::ir::{Definition, Operator, Solver, TypeError, attributes};
use tenon::{
    Array, Backend, Compiled, Error, Model, OptLevel, Options, Registry, Request, Session,
    TensorType, Type, te,
};

use crate::onnx::build::{self, input, nodes};
use crate::support::{parse, tensors};

/// Appends to rows, and looks an element up in the first. A bad `%i` fails after the append.
const LOOKUP: &str = r#"fn (%past: Tensor[(b, p), int32], %x: Tensor[(b, s), int32], %i: int32) {
    let %present = concatenate((%past, %x), axis=1);
    (take(%present, %i, axis=1, mode="fast"), %present)
}"#;

fn one(literal: &str) -> Array {
    tensors(literal).remove(0)
}

fn look_up(session: &mut Session, x: &str, i: i32) -> Result<Array, Error> {
    Ok(session
        .run(Request::new().input("x", one(x)).input("i", Array::scalar(i)))?
        .into_vec()
        .remove(0))
}

fn state(session: &Session) -> Array {
    session.state("past").unwrap().unwrap()
}

/// In place at each level, then interpreted, saved, and through a copy.
fn every_form() -> Vec<Compiled> {
    let (model, options) = (parse(LOOKUP), Options::new().state("out1", "past"));
    let folder = tempfile::tempdir().unwrap();
    model.save(folder.path().join("a.tenon"), &options).unwrap();
    // SAFETY: this test has just written the file.
    #[allow(unsafe_code)]
    let saved = unsafe { Compiled::load(folder.path().join("a.tenon"), &Options::new()) }.unwrap();
    let copying = parse(&LOOKUP.replace("(%past, %x)", "(abs(%past), %x)")).compile(&options);
    let all = [
        options.clone(),
        options.clone().opt(OptLevel::None),
        options.backend(Backend::Interpreter),
    ];
    all.iter().map(|own| model.compile(own).unwrap()).chain([saved, copying.unwrap()]).collect()
}

#[test]
fn state_grows_and_can_be_read_cut_copied_set_and_reset() {
    for compiled in every_form() {
        let names = |ports: &[tenon::Port]| {
            ports.iter().map(|own| own.name.clone()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([compiled.inputs(), compiled.outputs()].map(names), ["x i", "out0"]);
        assert_eq!(compiled.states()[0].ty.to_string(), "Tensor[(b, p), int32]");
        let mut session = compiled.session();
        assert_eq!(session.state("past").unwrap(), None);
        assert_eq!(look_up(&mut session, "[[1, 2], [5, 6]]", 1).unwrap(), one("[2, 6]"));
        assert_eq!(look_up(&mut session, "[[3], [7]]", 0).unwrap(), one("[1, 5]"));

        let mut other = session.clone();
        session.truncate(1).unwrap();
        look_up(&mut session, "[[8], [9]]", 0).unwrap();
        look_up(&mut other, "[[4], [8]]", 0).unwrap();
        assert_eq!(state(&session), one("[[1, 8], [5, 9]]"));
        assert_eq!(state(&other), one("[[1, 2, 3, 4], [5, 6, 7, 8]]"));
        other.truncate(3).unwrap();
        assert_eq!(look_up(&mut other, "[[0], [0]]", 2).unwrap(), one("[3, 7]"));

        session.set_state("past", &one("[[4, 5, 6]]")).unwrap();
        assert_eq!(look_up(&mut session, "[[7]]", 2).unwrap(), one("[6]"));
        session.reset();
        look_up(&mut session, "[[1], [2], [3]]", 0).unwrap();
        assert_eq!(state(&session), one("[[1], [2], [3]]"));
        for _ in 0..2 {
            assert_eq!(compiled.run(&tensors("([[9]], 0)")).unwrap(), [one("[9]")]);
        }
        assert!(compiled.compilations() <= 1);
    }
}

#[test]
fn a_run_that_fails_leaves_the_state_as_it_was() {
    for compiled in every_form() {
        let mut session = compiled.session();
        look_up(&mut session, "[[1], [2], [3]]", 9).unwrap_err();
        assert_eq!(session.state("past").unwrap(), None);
        look_up(&mut session, "[[1, 2], [5, 6]]", 0).unwrap();
        let cancel = tenon::Cancel::new();
        cancel.cancel();
        let cancelled = Request::new()
            .input("x", one("[[0], [0]]"))
            .input("i", Array::scalar(0))
            .cancel(&cancel);
        assert!(matches!(session.run(cancelled), Err(Error::Cancelled)));
        assert!(look_up(&mut session, "[[3], [7]]", 3).unwrap_err().fault().is_some());
        look_up(&mut session, "[[3]]", 0).unwrap_err();
        assert!(session.truncate(3).unwrap_err().to_string().contains("has 2 positions"));
        session.set_state("past", &one("[1f]")).unwrap_err();
        assert_eq!(state(&session), one("[[1, 2], [5, 6]]"));
        assert_eq!(look_up(&mut session, "[[4], [8]]", 2).unwrap(), one("[4, 8]"));
    }
}

/// The output is the state's own memory, so its address tells whether that has moved.
#[test]
fn appending_rarely_moves_what_is_there() {
    let text = "fn (%past: Tensor[(p, 64), float32], %x: Tensor[(1, 64), float32]) {
        let %present = concatenate((%past, %x));
        (%present, reshape(%present, newshape=[-1]))
    }";
    let mut session = parse(text).compile(&Options::new().state("out0", "past")).unwrap().session();
    let x = Array::from_vec(&[1, 64], vec![1f32; 64]).unwrap();
    let mut addresses: Vec<_> = (0..1000)
        .map(|_| {
            session.run(Request::new().input("x", &x)).unwrap()["out1"].bytes().as_ptr().addr()
        })
        .collect();
    addresses.dedup();
    assert!(addresses.len() <= 12, "{}", addresses.len());
    assert_eq!(state(&session), Array::from_vec(&[1000, 64], vec![1f32; 64_000]).unwrap());
}

#[test]
fn state_of_a_fixed_size_starts_as_zeros_and_cannot_be_cut() {
    let model =
        parse("fn (%x: Tensor[(n), int32], %past: Tensor[(n), int32]) { (%past, %past + %x) }");
    let mut session = model.compile(&Options::new().state("out1", "past")).unwrap().session();
    for before in ["[0, 0]", "[1, 2]", "[2, 4]"] {
        assert_eq!(
            session.run(Request::new().input("x", one("[1, 2]"))).unwrap()["out0"],
            one(before)
        );
    }
    assert!(session.truncate(0).unwrap_err().to_string().contains("does not grow"));
    assert!(session.state("x").unwrap_err().to_string().contains("there is no state \"x\""));

    let untold = parse("fn (%past: Tensor[(n), int32]) { (sum(%past), %past + 1) }");
    let mut session = untold.compile(&Options::new().state("out1", "past")).unwrap().session();
    assert!(session.run(Request::new()).unwrap_err().to_string().contains("set_state"));
    session.set_state("past", &one("[1, 2]")).unwrap();
    assert_eq!(
        [(); 2].map(|()| session.run(Request::new()).unwrap()["out0"].clone()),
        [3, 5].map(Array::scalar)
    );
}

#[test]
fn a_pair_that_does_not_fit_is_refused() {
    for (options, words) in [
        (Options::new().state("out7", "past"), "there is no output \"out7\""),
        (Options::new().state("out1", "y"), "there is no input \"y\""),
        (Options::new().state("out0", "past"), "but the output \"out0\" has"),
        (Options::new().state("out1", "past").state("out1", "x"), "in two pairs"),
    ] {
        let message = parse(LOOKUP).compile(&options).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

/// The second sequence of the prompt is padded, so its later tokens land before the end of the cache.
#[test]
fn grouped_query_attention_gives_the_same_with_state_as_with_its_caches_passed_back() {
    let floats = |name, extents| input(name, tenon::DType::F32, extents);
    let declared = vec![
        floats("x", "b s 64"),
        floats("past_key", "b 2 p width"),
        floats("past_value", "b 2 p width"),
        input("lengths", tenon::DType::I32, "b"),
        input("mask", tenon::DType::I32, "total"),
    ];
    let graph = nodes(
        "count = Size(mask); total = Cast(count) to=6;
         y key value = com.microsoft.GroupQueryAttention(x _ _ past_key past_value lengths total) num_heads=4 kv_num_heads=2",
    );
    let model = build::load(&build::model(declared, &[], graph, "y key value")).unwrap();
    let stateful = model
        .compile(&Options::new().state("key", "past_key").state("value", "past_value"))
        .unwrap();
    let (plain, mut session) = (model.compile(&build::interpreter()).unwrap(), stateful.session());
    let mut caches = vec![Array::from_vec(&[2, 2, 0, 8], Vec::<f32>::new()).unwrap(); 2];
    for (steps, total, lengths) in
        [(20, 20, [19, 10]), (1, 21, [20, 11]), (1, 22, [21, 12]), (1, 9, [8, 3])]
    {
        let x = (0..2 * steps * 64).map(|at| ((at * 7 + total) as f32).sin()).collect();
        let x = Array::from_vec(&[2, steps, 64], x).unwrap();
        let (lengths, mask) = (Array::vector(lengths.to_vec()), Array::vector(vec![1; total]));
        let request = Request::new().input("x", &x).input("lengths", &lengths).input("mask", &mask);
        let mut found = session.run(request).unwrap().into_vec();
        found.extend(["past_key", "past_value"].map(|name| session.state(name).unwrap().unwrap()));
        let expected = plain.run(&[&[x], &caches[..], &[lengths, mask]].concat()).unwrap();
        assert!(build::agree(&found, &expected), "{found:?}\n{expected:?}");
        caches = expected[1..].to_vec();
    }
    assert_eq!(stateful.compilations(), 1);
}

/// A 0 in the shape of a `Reshape` means a copy, so the first run needs an import of its own.
#[test]
fn a_model_that_is_imported_again_for_an_empty_state_runs() {
    let declared = vec![input("past", tenon::DType::I32, "p"), input("x", tenon::DType::I32, "1")];
    let graph = nodes(
        "present = Concat(past x) axis=0; length = Shape(past); first = Slice(present zero length);
         same = Reshape(first length); y = ReduceSum(same)",
    );
    let model = build::model(declared, &[("zero", "[0i64]")], graph, "y present");
    let compiled = build::load(&model).unwrap().compile(&Options::new().state("present", "past"));
    let mut session = compiled.unwrap().session();
    for before in ["[0]", "[5]", "[10]"] {
        assert_eq!(session.run(Request::new().input("x", one("[5]"))).unwrap()["y"], one(before));
    }
}

attributes! {
    /// A copy that is compiled for each length, and panics at a length of 5.
    pub struct Fragile = "my.fragile" {}
}

impl Operator for Fragile {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn compute(&self, x: &[te::Tensor], out: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        let shape = out[0].static_shape().ok_or(TypeError::ValueNeeded { operand: 0 })?;
        assert_ne!(shape, [5]);
        Ok(vec![te::compute("copy", x[0].shape(), x[0].dtype(), |i| x[0].at(i))])
    }
}

#[test]
fn a_state_that_a_panic_has_lost_does_not_start_afresh_unnoticed() {
    let mut registry = Registry::new();
    registry.add(Definition::new::<Fragile>("my.fragile(x)"));
    let text = "fn (%total: int32, %x: Tensor[(n), int32]) {
        let %next = %total + sum(my.fragile(%x));
        (%next * 10, %next)
    }";
    let model = Model::parse_with(text, &registry).unwrap();
    let mut session = model.compile(&Options::new().state("out1", "total")).unwrap().session();
    let add = |session: &mut Session, x: &str| {
        session.run(Request::new().input("x", one(x))).map(|own| own.into_vec().remove(0))
    };
    assert_eq!(add(&mut session, "[3]").unwrap(), one("30"));
    assert!(catch_unwind(AssertUnwindSafe(|| add(&mut session, "[1, 1, 1, 1, 1]"))).is_err());
    let message = add(&mut session, "[4]").unwrap_err().to_string();
    assert!(message.contains("\"total\" was lost in a run that panicked"), "{message}");
    session.set_state("total", &one("3")).unwrap();
    assert_eq!(add(&mut session, "[4]").unwrap(), one("70"));
    assert_eq!(session.state("total").unwrap(), Some(one("7")));
}

#[test]
fn a_state_that_was_set_tells_the_shape_of_another() {
    let model = parse(
        "fn (%h: Tensor[(b), int32], %k: Tensor[(b, p), int32]) {
            (sum(%k, axis=1), %h + 1, concatenate((%k, expand_dims(%h, axis=1)), axis=1)) }",
    );
    let options = Options::new().state("out1", "h").state("out2", "k");
    let mut session = model.compile(&options).unwrap().session();
    session.set_state("h", &one("[1, 2]")).unwrap();
    for expected in ["[0, 0]", "[1, 2]", "[3, 5]"] {
        assert_eq!(session.run(Request::new()).unwrap().into_vec(), [one(expected)]);
    }
}
