//! Blobs, inputs and outputs.

use tenon::{Compiled, DType, Model, Options, Port, TensorType, named};

use super::build::{Files, net};
use crate::onnx::build::{array, arrays};
use crate::support::{assert_fails, assert_model_gives};

pub const WEIGHTS: &str = "w = GivenTensorFill() shape=[2,2] values=[1.0,2.0,3.0,-4.0]; \
    b = ConstantFill() shape=[2] value=0.5";

pub fn layer() -> Files {
    Files::new(&net("x w b", "y = FC(x w b); y = Relu(y)", "y"), WEIGHTS)
}

fn names(ports: Vec<Port>) -> Vec<String> {
    ports.into_iter().map(|port| port.name).collect()
}

fn batches() -> TensorType {
    TensorType::new([named("batch"), 2.into()], DType::F32)
}

#[test]
fn a_net_with_no_types_is_compiled_for_the_arrays_that_it_is_given() {
    let model = layer().load().unwrap();
    assert_eq!(names(model.inputs()), ["x"]);
    assert_model_gives(&model, "[[1f, 1f]]", "[[3.5f, 0f]]");
    assert_model_gives(&model, "[[[1f], [0f]], [[0f], [1f]]]", "[[1.5f, 3.5f], [2.5f, 0f]]");
    assert_fails(model.gradient(&["w"]), "none was given for \"x\"");
}

#[test]
fn a_stated_type_serves_every_batch_with_one_compilation() {
    let model = layer().typed(&[("x", batches())]).unwrap();
    assert_eq!(model.outputs()[0].ty, batches());
    let compiled = model.compile(&Options::new()).unwrap();
    assert_eq!(compiled.run(&arrays("[[1f, 1f]]")).unwrap(), arrays("[[3.5f, 0f]]"));
    let results = compiled.run(&arrays("[[0f, 0f], [1f, 0f]]")).unwrap();
    assert_eq!(results, arrays("[[0.5f, 0.5f], [1.5f, 3.5f]]"));
    assert_eq!(compiled.compilations(), 1);
    assert_fails(layer().typed(&[("z", batches())]), "no input \"z\"; the model has \"x\"");
}

#[test]
fn a_weight_has_a_gradient_by_its_name() {
    let model = layer().typed(&[("x", batches())]).unwrap().gradient(&["w"]).unwrap();
    assert_model_gives(&model, "[[1f, 2f]]", "([[5.5f, 0f]], [[1f, 2f], [0f, 0f]])");
}

#[test]
fn a_filled_blob_can_be_made_an_input_or_given_another_value() {
    let vector = TensorType::new([2], DType::F32);
    let model = layer().typed(&[("b", vector), ("x", batches())]).unwrap();
    assert_model_gives(&model, "([[1f, 1f]], [0f, 9f])", "[[3f, 8f]]");
    let model = layer().load().unwrap().with_weights(&[("b".into(), array("[0f, 9f]"))]).unwrap();
    assert_model_gives(&model, "[[1f, 1f]]", "[[3f, 8f]]");
}

#[test]
fn each_operator_reads_the_latest_value_of_a_blob() {
    let operators = "n = Negative(x); x = Relu(x); w = Add(w x); x = Sum(x n w)";
    let files = Files::new(
        &net("x w", operators, "x w n n"),
        "w = ConstantFill() shape=[2] value=1.0; w = Scale(w) scale=10.0",
    );
    let model = files.typed(&[("x", TensorType::new([2], DType::F32))]).unwrap();
    assert_eq!(names(model.outputs()), ["x_out", "w", "n", "n"]);
    assert_model_gives(&model, "[2f, -3f]", "([12f, 13f], [12f, 10f], [-2f, 3f], [-2f, 3f])");
}

#[test]
fn an_exporters_placeholder_is_an_input() {
    for fill in ["GivenTensorFill() shape=[1,1] values=[0.0]", "ConstantFill() shape=[1]"] {
        let files =
            Files::new(&net("w b x", "y = FC(x w b)", "y"), &format!("{WEIGHTS}; x = {fill}"));
        assert_eq!(files.run("[[1f, 1f]]").unwrap(), arrays("[[3.5f, -0.5f]]"));
    }
    let init = "b = GivenTensorFill() shape=[1] values=[0.0]; x = ConstantFill() shape=[1]";
    let files = Files::new(&net("x b", "y = Add(x b)", "y"), init);
    assert_eq!(names(files.load().unwrap().inputs()), ["x"]);
    let files = Files::new(&net("x b", "y = Add(x b)", "y"), "b = ConstantFill() shape=[1]");
    assert_eq!(names(files.load().unwrap().inputs()), ["x"]);
}

#[test]
fn a_list_of_inputs_or_of_outputs_may_be_absent() {
    let operators = "h mask = Dropout(x) is_test=1; y = FC(h w b); z sizes = Concat(h h)";
    let results = Files::new(&net("x w b", operators, ""), WEIGHTS).run("[[1f, 1f]]");
    assert_eq!(results.unwrap(), arrays("[[3.5f, -0.5f]]; [[1f, 1f, 1f, 1f]]"));
    let results = Files::new(&net("", operators, "y mask"), WEIGHTS).run("[[1f, 1f]]");
    assert_eq!(results.unwrap(), arrays("[[3.5f, -0.5f]]; [[True, True]]"));
}

#[test]
fn what_no_output_needs_may_be_unsupported() {
    let predict = net(
        "x label words",
        "y = Frob(x); y = Relu(x) use_cudnn=1 order=NCHW; loss = Accuracy(y label)",
        "y",
    );
    let files = Files::new(&predict, "words = GivenTensorStringFill() values=[cat]");
    assert_eq!(files.run("[-1f, 2f]").unwrap(), arrays("[0f, 2f]"));
}

#[test]
fn all_that_is_unsupported_is_named_at_once() {
    let predict = net("x w", "a = Frob(x w); b = Relu(a) slope=1; c = Frob(b); y = Sqr(c)", "y")
        .replace("type: \"Sqr\"", "type: \"Sqr\" engine: \"DNNLOWP\"");
    assert_fails(
        Files::new(&predict, "w = Load()").load(),
        "predict_net.pbtxt: the net uses what tenon does not support:\n  \
         operator Load, in Load \"w\" (op[0] of the init net)\n  \
         operator Frob, in Frob \"a\" (op[0]) and 1 more\n  \
         argument \"slope\" of Relu, in Relu \"b\" (op[1])\n  \
         engine \"DNNLOWP\", in Sqr \"y\" (op[3])",
    );
}

#[test]
fn a_blob_that_nothing_writes_is_named() {
    assert_fails(
        Files::new(&net("x", "y = Add(x z)", "y"), "").load(),
        "Add \"y\" (op[0]): it reads \"z\"",
    );
    assert_fails(Files::new(&net("x", "y = Relu(x)", "z"), "").load(), "the external output \"z\"");
    assert_fails(
        Files::new(&net("w", "", "w"), "w = Relu(v)").load(),
        "of the init net): it reads \"v\"",
    );
}

#[test]
fn an_init_net_cannot_draw_without_limit() {
    let files = Files::new(&net("w", "", "w"), "w = XavierFill() shape=[1000000,1000000]");
    assert_fails(files.load(), "more than the limit");
}

#[test]
#[allow(unsafe_code)]
fn a_saved_net_runs_however_much_was_known_of_its_types() {
    let files = Files::new(&net("x z w b", "y = FC(x w b); y = Add(y z)", "y"), WEIGHTS);
    let other = TensorType::new([named("rows"), 2.into()], DType::F32);
    let (types, path) = ([("x", batches()), ("z", other)], files.path("net.tenon"));
    let models: Vec<Model> = (0..=2).map(|count| files.typed(&types[..count]).unwrap()).collect();
    for model in models {
        model.save(&path, &Options::new()).unwrap();
        // SAFETY: this test has just written the file.
        let compiled = unsafe { Compiled::load(&path, &Options::new()) }.unwrap();
        // `rows` broadcasts, which the code for both types does not serve.
        let results = compiled.run(&arrays("[[1f, 1f], [0f, 0f]]; [[1f, 2f]]")).unwrap();
        assert_eq!(results, arrays("[[4.5f, 1.5f], [1.5f, 2.5f]]"));
    }
}
