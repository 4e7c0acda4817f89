//! Inputs and outputs that are not tensors of numbers.

use prost::Message;
use tenon::{Array, Compiled, DType, Export, Map, Options, Strings, Value};
use tenon_onnx::proto::*;
use tenon_onnx::type_code;

use super::build::*;

fn container(element: Option<TypeProto>) -> Option<Box<ContainerTypeProto>> {
    Some(ContainerTypeProto { elem_type: element }.into())
}

fn sequence_of(ValueInfoProto { name, r#type }: ValueInfoProto) -> ValueInfoProto {
    let ty = TypeProto { sequence_type: container(r#type), ..Default::default() };
    ValueInfoProto { name, r#type: Some(ty) }
}

fn optional(ValueInfoProto { name, r#type }: ValueInfoProto) -> ValueInfoProto {
    let ty = TypeProto { optional_type: container(r#type), ..Default::default() };
    ValueInfoProto { name, r#type: Some(ty) }
}

/// The declaration of a tensor or a map like this one.
fn declared(name: &str, value: &Value) -> ValueInfoProto {
    let dtype = |value: &Value| {
        if let Value::Tensor(array) = value { array.dtype() } else { DType::Str }
    };
    match value {
        Value::Tensor(array) => input_like(name, array),
        Value::Strings(strings) => {
            let extents: Vec<_> = strings.shape().iter().map(usize::to_string).collect();
            input(name, DType::Str, &extents.join(" "))
        }
        Value::Map(map) => {
            let value_type = input("", dtype(map.values()), "").r#type;
            let map_type =
                Some(MapTypeProto { key_type: type_code(dtype(map.keys())), value_type }.into());
            ValueInfoProto {
                name: name.into(),
                r#type: Some(TypeProto { map_type, ..Default::default() }),
            }
        }
        _ => unimplemented!("a test declares the others itself"),
    }
}

pub fn numbers(literal: &str) -> Value {
    array(literal).into()
}

pub fn words(items: &[&str]) -> Value {
    Strings::vector(items.iter().copied()).into()
}

/// The model of some nodes, whose inputs `a`, `b` and so on are like these, and whose outputs are the last node's.
pub fn model_for(lines: &str, inputs: &[Value]) -> ModelProto {
    let nodes = nodes(lines);
    let outputs = nodes[nodes.len() - 1].output.join(" ");
    let inputs = ('a'..).zip(inputs).map(|(name, value)| declared(&name.to_string(), value));
    let mut model = model(inputs.collect(), &[], nodes, &outputs);
    model.opset_import.push(OperatorSetIdProto { domain: "ai.onnx.ml".into(), version: 5 });
    model
}

/// The results of a model, as machine code and as interpreted.
pub fn both_ways(model: &ModelProto, inputs: &[Value]) -> [Vec<Value>; 2] {
    let run = |options| load(model).and_then(|own| own.compile(&options)?.run_values(inputs));
    [Options::new(), interpreter()]
        .map(|options| run(options).unwrap_or_else(|fault| panic!("{fault}")))
}

fn shown(results: &[Value]) -> String {
    results.iter().map(Value::to_string).collect::<Vec<_>>().join("; ")
}

/// Checks the results of some nodes as they print.
#[track_caller]
pub fn assert_shows(lines: &str, inputs: &[Value], expected: &str) {
    both_ways(&model_for(lines, inputs), inputs)
        .iter()
        .for_each(|results| assert_eq!(shown(results), expected));
}

/// Checks the results of some nodes on numbers, to about five digits.
#[track_caller]
pub fn assert_computes(lines: &str, inputs: &str, outputs: &str) {
    let values: Vec<Value> = arrays(inputs).into_iter().map(Value::from).collect();
    assert_gives(&compile(&model_for(lines, &values)), inputs, outputs);
}

#[track_caller]
pub fn assert_fails(lines: &str, inputs: &[Value], words: &[&str]) {
    let model = load(&model_for(lines, inputs));
    assert_says(model.and_then(|own| own.compile(&Options::new())?.run_values(inputs)), words);
}

fn counting(lengths: impl Iterator<Item = i32>) -> Vec<Value> {
    lengths.map(|length| Array::vector((0..length).collect()).into()).collect()
}

#[test]
fn a_sequence_of_any_length_goes_in_and_comes_out() {
    let inputs = vec![sequence_of(input("s", DType::I32, "n")), input("x", DType::I32, "k")];
    let compiled = compile(&model(
        inputs,
        &[],
        nodes("t = SequenceInsert(s x); n = SequenceLength(s)"),
        "t n",
    ));
    assert!(!compiled.has_only_tensors());
    assert_eq!(compiled.signature().inputs[0].ty.to_string(), "Sequence[Tensor[(n), int32]]");
    let check = |length: i32| {
        let last = counting(length..length + 1).remove(0);
        let results = compiled.run_values(&[counting(0..length).into(), last]).unwrap();
        assert_eq!(
            results,
            [counting(0..length + 1).into(), Array::scalar(i64::from(length)).into()]
        );
    };
    [0, 2, 20].into_iter().for_each(check);
    let compilations = compiled.compilations();
    check(33);
    assert_eq!(compiled.compilations(), compilations);
    let wrong = [vec![numbers("[1f]")].into(), numbers("[1]")];
    assert_says(compiled.run_values(&wrong), &["\"s\"", "Sequence[", "float32"]);
}

#[test]
fn the_tensors_of_a_sequence_may_differ_in_rank() {
    let same =
        model(vec![sequence_of(input("s", DType::I32, ""))], &[], nodes("t = Identity(s)"), "t");
    let mixed =
        [Value::Sequence([vec![numbers("7"), numbers("[[1], [2]]")], counting(0..10)].concat())];
    assert_eq!(compile(&same).run_values(&mixed).unwrap(), mixed);
}

#[test]
fn an_optional_may_be_absent() {
    let lines = nodes("has = OptionalHasElement(x); same = Identity(x)");
    let compiled =
        compile(&model(vec![optional(input("x", DType::F32, "n"))], &[], lines, "has same"));
    assert_eq!(shown(&compiled.run_values(&[Value::Absent]).unwrap()), "False; absent");
    assert_eq!(shown(&compiled.run_values(&[numbers("[2f]")]).unwrap()), "True; [2f]");
    assert_says(compiled.run_values(&[words(&["2"])]), &["Optional[", "a tensor of string"]);
    assert_says(compiled.run_values(&[]), &["1 input"]);
}

#[test]
fn a_model_of_tensors_takes_values_too() {
    let compiled =
        compile(&model(vec![input("x", DType::F32, "n")], &[], nodes("y = Neg(x)"), "y"));
    assert!(compiled.has_only_tensors());
    assert_eq!(compiled.signature().outputs[0].ty.to_string(), "Tensor[(n), float32]");
    assert_eq!(compiled.run_values(&[numbers("[2f]")]).unwrap(), [numbers("[-2f]")]);
    assert_says(compiled.run_values(&[Value::Absent]), &["\"x\"", "absent"]);
}

#[test]
fn values_must_be_well_formed() {
    assert!(Strings::new(&[2, 2], ["a"]).is_err());
    assert!(Map::new(words(&["a"]), numbers("[1, 2]")).is_err());
    assert!(Map::new(numbers("[[1]]"), numbers("[[1]]")).is_err());
}

fn doubling() -> ModelProto {
    let lines = nodes(
        "y = StringConcat(x x); row = Cast(y) to=1; z = ai.onnx.ml.ZipMap(row) classlabels_strings=['p','q']",
    );
    model(vec![input("x", DType::Str, "n")], &[], lines, "y z")
}

#[test]
fn a_model_with_strings_is_saved_but_not_rewritten() {
    let (folder, model) = (tempfile::tempdir().unwrap(), load(&doubling()).unwrap());
    let path = folder.path().join("model.tenon");
    model.with_dimension("n", 2).unwrap().save(&path, &Options::new()).unwrap();
    // SAFETY: this test has just written the file.
    #[allow(unsafe_code)]
    let saved = unsafe { Compiled::load(&path, &Options::new()) }.unwrap();
    let results = saved.run_values(&[words(&["1", "2"])]).unwrap();
    assert_eq!(shown(&results), r#"["11", "22"]; [{"p": 11f, "q": 22f}]"#);
    assert_says(model.rewrite(|_, _| Ok(None)), &["strings", "rewritten"]);
    assert_says(
        model.export_onnx(path.with_extension("onnx"), &Export::new()),
        &["string", "exported"],
    );
}

#[test]
fn the_command_reads_and_writes_json() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.onnx"), doubling().encode_to_vec()).unwrap();
    let run = |json: &str| {
        std::fs::write(folder.path().join("x.json"), json).unwrap();
        crate::support::tenon(
            folder.path(),
            &["run", "m.onnx", "--input", "x=x.json", "--output", "out"],
            "",
        )
    };
    assert!(run(r#"["1", "2"]"#).out.starts_with("y: Tensor[(n), string] = [\"11\", \"22\"]\n"));
    let written =
        |name: &str| std::fs::read_to_string(folder.path().join("out").join(name)).unwrap();
    assert_eq!(
        [written("out0.json"), written("out1.json")],
        ["[\"11\",\"22\"]\n", "[{\"p\":11.0,\"q\":22.0}]\n"]
    );
    assert!(run("[1, 2]").err.contains("1 is no string"));
    assert!(run(r#"[["1"], []]"#).err.contains("differ in length"));
}

#[test]
fn labels_maps_and_lists_are_exported() {
    let lines = "l s = ai.onnx.ml.LinearClassifier(a) coefficients=[1.0,-1.0] intercepts=[0.0,0.0] classlabels_strings=['oak','ash']; \
        m = ai.onnx.ml.ZipMap(s) classlabels_strings=['oak','ash']; both = SequenceConstruct(a s); text = Cast(a) to=8; joined = StringConcat(l l)";
    let (folder, inputs) = (tempfile::tempdir().unwrap(), [numbers("[[-1f], [2f]]")]);
    let exported = |outputs: &str| {
        let (mut file, path) = (model_for(lines, &inputs), folder.path().join("again.onnx"));
        graph_of(&mut file).output = graph("", Vec::new(), outputs).output;
        load(&file)?.export_onnx(&path, &Export::new())?;
        tenon::Model::load(&path)?.compile(&Options::new())?.run_values(&inputs)
    };
    let expected = r#"["ash", "oak"]; [{"oak": -1f, "ash": 1f}, {"oak": 2f, "ash": -2f}]; [[[-1f], [2f]], [[-1f, 1f], [2f, -2f]]]"#;
    assert_eq!(shown(&exported("l m both").unwrap()), expected);
    ["text", "joined"]
        .into_iter()
        .for_each(|name| assert_says(exported(name), &["strings", "exported"]));
}
