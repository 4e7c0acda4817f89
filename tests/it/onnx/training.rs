//! The training and preview domains. What is expected follows from the definitions by arithmetic.

use tenon::DType;

use super::build::*;
use super::values::*;

#[test]
fn optimisers_take_a_step() {
    let adagrad = "x h = ai.onnx.preview.training.Adagrad(a b c d e) decay_factor=0.5 norm_coefficient=1.0 epsilon=1.0";
    assert_computes(adagrad, "6f; 2i64; [1f]; [2f]; [16f]", "[-0.5f]; [25f]");
    let adam = "x v h = ai.onnx.preview.training.Adam(a b c d e f) alpha=0.5 beta=0.75 epsilon=0.0 norm_coefficient_post=0.5";
    assert_computes(adam, "2f; 1i64; [9f]; [2f]; [4f]; [4f]", "[3f]; [3f]; [4f]");
    let momentum = "x y v w = ai.onnx.preview.training.Momentum(a b c d e f g h) alpha=0.5 beta=2.0 norm_coefficient=0.0";
    let tensors = "[1f]; [2f, 3f]; [1f]; [0f, 2f]; [2f]; [4f, 0f]";
    assert_computes(
        &format!("{momentum} mode=standard"),
        &format!("1f; 0i64; {tensors}"),
        "[-1f]; [0f, 1f]; [2f]; [2f, 2f]",
    );
    assert_computes(
        &format!("{momentum} mode=nesterov"),
        &format!("1f; 1i64; {tensors}"),
        "[-1.5f]; [1f, -1f]; [3f]; [2f, 4f]",
    );
}

#[test]
fn a_gradient_is_taken_where_its_inputs_say() {
    let cubes = "s = Mul(a a); t = Mul(s a); y = Mul(t b)";
    let at = |rest: &str| format!("{cubes}; g = ai.onnx.preview.training.Gradient{rest}");
    let inputs = "[1f, 2f]; 10f; [3f, 4f]";
    assert_computes(&at("(a b) xs=['a'] zs=['b'] y=y"), inputs, "[30f, 120f]");
    assert_computes(&at("(c b) xs=['a'] zs=['b'] y=y"), inputs, "[270f, 480f]");
    assert_computes(&at("(s a b) xs=['s'] zs=['a','b'] y=y"), inputs, "[10f, 20f]");
    let second = "; da db = ai.onnx.preview.training.Gradient(a b) xs=['a','b'] y=g";
    assert_computes(&(at("(a b) xs=['a'] zs=['b'] y=y") + second), inputs, "[60f, 120f]; 15f");
    assert_fails(&at("(a) xs=['a'] y=nothing"), &[numbers("1f"), numbers("1f")], &["nothing"]);
}

#[test]
fn a_gradient_passes_weights_and_extents_from_data() {
    let lines = "is = Greater(x w); kept = Compress(x is); y = Mul(kept kept); g = ai.onnx.preview.training.Gradient(x) xs=['x'] y=y";
    let compiled =
        compile(&model(vec![input("x", DType::F32, "n")], &[("w", "1f")], nodes(lines), "y g"));
    assert_gives(&compiled, "[3f, 0.5f, 2f]", "[9f, 4f]; [6f, 0f, 4f]");
}

#[test]
fn flexible_attention_calls_its_graphs() {
    let (negated, doubled) =
        (graph("s", nodes("t = Neg(s)"), "t"), graph("p", nodes("r = Add(p p)"), "r"));
    let attention = node_with(
        "y = ai.onnx.preview.FlexAttention(q k v) scale=0.5",
        [("score_mod", negated), ("prob_mod", doubled)],
    );
    let inputs = [("q", "1 2 1 1"), ("k", "1 1 2 1"), ("v", "1 1 2 1")]
        .map(|(name, shape)| input(name, DType::F32, shape));
    let compiled = compile(&model(inputs.into(), &[], vec![attention], "y"));
    assert_gives(
        &compiled,
        "[[[[2f]], [[0f]]]]; [[[[0f], [1f]]]]; [[[[1f], [0f]]]]",
        "[[[[1.462117f]], [[1f]]]]",
    );
}
