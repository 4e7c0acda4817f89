//! Gradients with respect to initializers whose values the importer sees.

use tenon::{DType::*, Options};
use tenon_onnx::proto::GraphProto;

use super::build::*;

#[test]
fn the_bounds_of_a_clip_get_the_gradient_of_what_they_replace() {
    let weights = [("low", "-1f"), ("high", "2f")];
    let clip = model(vec![input("x", F32, "n")], &weights, nodes("y = Clip(x low high)"), "y");
    let gradient =
        |names| load(&clip).unwrap().gradient(names).unwrap().compile(&Options::new()).unwrap();
    assert_gives(&gradient(&["low", "high"][..]), "[-3f, 0f, 5f, 7f]", "[-1f, 0f, 2f, 2f]; 1f; 2f");
    assert_gives(&gradient(&["x"]), "[-1f, 0f, 2f]", "[-1f, 0f, 2f]; [0f, 1f, 0f]");
}

#[test]
fn a_number_inside_an_operator_is_no_weight() {
    let elu = load(&model(vec![input("x", F32, "n")], &[], nodes("y = Elu(x)"), "y")).unwrap();
    assert_says(elu.gradient(&["y"]), &["\"y\""]);
}

#[test]
fn an_initializer_of_a_mapped_body_counts_for_every_item() {
    let body = GraphProto {
        initializer: vec![tensor("w", &array("2f"))],
        ..graph("item", nodes("scaled = Mul(item w)"), "scaled")
    };
    let nodes = vec![
        node("items = SplitToSequence(x)"),
        node_with("all = SequenceMap(items)", [("body", body)]),
        node("y = ConcatFromSequence(all) axis=0"),
    ];
    let model = load(&model(vec![input("x", F32, "2")], &[], nodes, "y")).unwrap();
    let compiled = model.gradient(&["w"]).unwrap().compile(&Options::new()).unwrap();
    assert_gives(&compiled, "[3f, 4f]", "[6f, 8f]; 7f");
}
