//! Differentiation of whole programs. Each operator's own rule is checked with its examples.

use tenon::testing::check_gradient;
use tenon::{Array, DType, Model};

use crate::support::{assert_model_gives, parse, tensors};

fn gradient(program: &str, names: &[&str]) -> Model {
    parse(program).gradient(names).unwrap_or_else(|error| panic!("{error}"))
}

fn refusal(program: &str, name: &str) -> String {
    parse(program).gradient(&[name]).unwrap_err().to_string()
}

#[test]
fn shared_values_tuples_and_calls() {
    let program = "def @square(%v: Tensor[(n), float32]) { (%v * %v, %v) }
        def @main(%x: Tensor[(?), float32], %y: float32) { let %p = @square(%x); (%p.0 * %y + %p.1, argmax(%x)) }";
    let model = gradient(program, &["y", "x"]);
    let names: Vec<_> = model.outputs().into_iter().map(|port| port.name).collect();
    assert_eq!(names, ["out0", "out1", "grad_y", "grad_x"]);
    for model in [&model, &parse(&model.to_text())] {
        assert_model_gives(model, "([1f, 3f], 2f)", "([3f, 21f], 1, 10f, [5f, 13f])");
    }
}

#[test]
fn functions_that_take_and_give_functions() {
    // With y = x * x, the result is x * y * y * y.
    let program = "def @compose[A, B, C](%f: fn (B) -> C, %g: fn (A) -> B) { fn (%v: A) { %f(%g(%v)) } }
        def @times(%k: float32) { fn (%v: float32) { %v * %k } }
        def @twice(%f: fn (float32) -> float32, %v: float32) { let %once = %f(%v); %f(%once) }
        def @main(%x: float32) { let %y = %x * %x; @compose(@times(%x), @times(%y))(@twice(@times(%y), 1f)) }";
    assert_model_gives(&gradient(program, &["x"]), "2f", "(128f, 448f)");
    let counting = "def @apply(%f: fn (float32) -> float32, %v: float32) { %f(%v) }
        def @main(%x: float32) { let %r = ref(1f); @apply(fn (%v: float32) { ref_write(%r, %v); %v }, %x) }";
    assert!(refusal(counting, "x").contains("references"));
}

#[test]
fn a_shape_may_be_an_input() {
    let program = "fn (%x: Tensor[(2, 1), float32], %s: Tensor[(2), int32]) { sum(dyn.broadcast_to(%x, %s)) }";
    assert_model_gives(&gradient(program, &["x"]), "([[1f], [2f]], [2, 3])", "(9f, [[3f], [3f]])");
}

#[test]
fn the_gradient_of_a_gradient() {
    // The results are x^3 and 3x^2, so the second gradient is 3x^2 + 6x.
    let twice = gradient("fn (%x: float32) { %x * %x * %x }", &["x"]).gradient(&["x"]).unwrap();
    assert_model_gives(&twice, "2f", "(8f, 12f, 24f)");
}

#[test]
fn only_the_chosen_arm_is_differentiated() {
    let program = r#"def @pick(%x: Tensor[(2), float32], %i: int32) {
          if (%i < 2) { let %v = take(%x, %i, mode="fast"); if (%v > 0f) { %v * %v } else { %v * 3f } } else { sum(%x) } }
        def @main(%x: Tensor[(2), float32], %i: int32) { @pick(%x * 2f, %i) }"#;
    let model = gradient(program, &["x"]);
    for model in [&model, &parse(&model.to_text())] {
        assert_model_gives(model, "([1f, -1f], 0)", "(4f, [8f, 0f])");
        assert_model_gives(model, "([1f, -1f], 1)", "(-6f, [0f, 6f])");
        assert_model_gives(model, "([1f, -1f], 9)", "(0f, [2f, 2f])");
    }
}

#[test]
fn kinks_and_ties_are_as_documented() {
    let at = |body: &str, x: &str, expected: &str| {
        assert_model_gives(
            &gradient(&format!("fn (%x: Tensor[(3), float32]) {{ sum({body}) }}"), &["x"]),
            x,
            expected,
        );
    };
    at("clip(%x, a_min=0f, a_max=2f)", "[0f, 1f, 2f]", "(3f, [0f, 1f, 0f])");
    at("nn.relu(%x)", "[-1f, 0f, 1f]", "(1f, [0f, 0f, 1f])");
    at("maximum(%x, 1f)", "[0f, 1f, 2f]", "(4f, [0f, 0.5f, 1f])");
    at("max(%x)", "[5f, 1f, 5f]", "(5f, [0.5f, 0f, 0.5f])");
    at("prod(%x)", "[2f, 0f, 3f]", "(0f, [0f, 6f, 0f])");
    at("take(%x, [2, 2, 0])", "[1f, 1f, 1f]", "(3f, [1f, 0f, 2f])");
    let product = r#"scatter_elements([2f, 5f], [0, 0, 1], %x, reduction="mul")"#;
    at(product, "[0f, 3f, 4f]", "(20f, [6f, 0f, 5f])");
}

#[test]
fn an_input_that_does_not_matter_gets_zeros() {
    let model = gradient(
        "fn (%x: Tensor[(n), float32], %t: (float32, float32)) { %t.1 * 3f }",
        &["x", "t"],
    );
    assert_model_gives(&model, "([1f, 2f], 1f, 1f)", "(3f, [0f, 0f], 0f, 3f)");
}

#[test]
fn what_has_no_gradient_is_an_error_and_not_a_zero() {
    assert!(
        refusal("fn (%x: float32, %w: float32) { %x }", "v").contains(r#"the model has "x", "w""#)
    );
    assert!(refusal("fn (%i: int32) { %i }", "i").contains(r#""i" has no gradient"#));
    let recursive = "def @f(%x: float32) -> float32 { if (%x > 9f) { %x } else { @f(%x * 2f) + 1f } } def @main(%x: float32) { @f(%x) }";
    assert!(refusal(recursive, "x").contains("recursive"));
    assert!(
        refusal("fn (%x: float32) { let %r = ref(0f); ref_write(%r, %x); ref_read(%r) * 2f }", "x")
            .contains("reference")
    );
}

#[test]
fn recursion_that_the_input_does_not_reach_is_no_obstacle() {
    let program = "def @f(%k: float32) -> float32 { if (%k > 9f) { %k } else { @f(%k * 2f) * 1f } }
        def @main(%x: float32, %k: float32) { %x * @f(%k) }";
    assert_model_gives(&gradient(program, &["x"]), "(2f, 3f)", "(24f, 12f)");
}

#[test]
fn an_extent_that_broadcasts_only_at_run_time_is_refused() {
    let model = gradient(
        "fn (%a: Tensor[(n), float32], %b: Tensor[(m), float32]) { mean(%a * %b) }",
        &["a"],
    );
    assert_model_gives(&model, "([1f, 2f], [4f, 6f])", "(8f, [2f, 3f])");
    let outcome = model.compile(&tenon::Options::new()).unwrap().run(&tensors("([1f], [4f, 6f])"));
    assert!(outcome.unwrap_err().to_string().contains("taken to be equal"));
}

#[test]
fn layers_agree_with_finite_differences() {
    let x = "%x: Tensor[(n, 4, 5, 6), float64]";
    for (weight, body) in [
        (
            "6, 2, 3, 2",
            "nn.conv2d(%x, %w, strides=[2, 1], padding=[0, 1, 2, 0], dilation=[1, 2], groups=2)",
        ),
        ("4, 1, 3, 3", "nn.conv2d(%x, %w, strides=[2, 2], padding=[1, 1], groups=4)"),
        (
            "4, 3, 3, 2",
            "nn.conv2d_transpose(%x, %w, strides=[2, 2], output_padding=[1, 0], padding=[1, 0], groups=2)",
        ),
        (
            "6",
            "nn.max_pool2d(%x * %w, pool_size=[3, 3], strides=[2, 2], padding=[1, 1], ceil_mode=True)",
        ),
        ("6", "nn.avg_pool2d(%x * %w, pool_size=[3, 2], strides=[2, 1], padding=[1, 0, 1, 1])"),
        ("6", "nn.log_softmax(nn.layer_norm(%x, %w, %w), axis=1)"),
        (
            "6",
            r#"nn.pad(strided_slice(%x * %w, begin=[4, 1], end=[-9, 6], strides=[-2, 3], axes=[2, 3]), 0f64, pad_width=[[0, 0], [0, 0], [2, 1], [0, 1]], pad_mode="reflect")"#,
        ),
    ] {
        let model = parse(&format!("fn ({x}, %w: Tensor[({weight}), float64]) {{ {body} }}"));
        let scattered = |port: tenon::Port| {
            let shape: Vec<usize> =
                port.ty.shape.iter().map(|dim| dim.as_const().unwrap_or(1) as usize).collect();
            Array::from_fn(DType::F64, &shape, |position| {
                ((position * position + 1) as f64).sin().into()
            })
            .unwrap()
        };
        let inputs: Vec<_> = model.inputs().into_iter().map(scattered).collect();
        check_gradient(&model, &inputs).unwrap_or_else(|failure| panic!("{body}: {failure}"));
    }
}

#[test]
fn a_running_product_has_a_gradient_at_the_highest_rank() {
    let shape = format!("[{}3]", "1, ".repeat(31));
    let program = format!(
        "fn (%x: Tensor[(3), float32]) {{ sum(cumprod(reshape(%x, newshape={shape}), axis=-1)) }}"
    );
    assert_model_gives(&gradient(&program, &["x"]), "[2f, 3f, 4f]", "(32f, [16f, 10f, 6f])");
}

fn wave(shape: &[usize]) -> Array {
    Array::from_fn(DType::F64, shape, |at| (at as f64 * 1.3 + 0.4).sin().into()).unwrap()
}

#[test]
fn loops_agree_with_differences() {
    for body in [
        "for (%t < n, %h = sum(%w, axis=0)) { %0 = tanh(%h * take(%x, %t, axis=0) + max(%w)); (%0, %0 * %h) }",
        // Values that change places, one that only receives, and one that no input reaches.
        "for (%t < 4, %a = sum(%x), %b = 1f64, %c = 0f64, %k = 2f64) { (%b, sin(%a * %b) * %k, sum(%w), %k + 1f64) }",
        "for (%t < 9, %v = sum(%w * %w), %go = True) while (%go) { (%v * (2f64 + max(%x)), %v < 30f64, sqrt(%v)) }.2",
        "mean(for (%t, %v = sum(%w * %w), %go = True) while (%go) { (%v * (2f64 + max(%x)), %v < 30f64, sqrt(%v)) }.2)",
        "for (%t < n, %s = 1f64) { %0 = sum(take(%x, %t, axis=0)); (if (%0 > 0f64) { %s * %0 } else { %s + sum(%w * %w) },) }",
        "for (%i < n, %s = 0.5f64) { (for (%j < %i + 1i64, %v = %s) { (sin(%v + take(%x, %j)) * take(%w, %i),) }.0,) }",
        "if (sum(%w) < 99f64) { for (%t < 3, %v = %w) { (sin(%v) * sum(%x),) }.0 } else { %w }",
        "for (%t < n, %all: Tensor[(?), float64] = reshape(%w, newshape=[4])) {
           (concatenate((%all, take(%x, %t, axis=0) * mean(%all))),) }",
        "for (%t < 0, %v = %w) { (%v * sum(%x),) }",
        "let %f = fn (%v: Tensor[(2, 2), float64], %left: int32) -> Tensor[(2, 2), float64] {
           if (%left == 0) { %v } else { %f(tanh(matmul(%v, %w)) + sum(%x), %left - 1) } }; %f(%w, 3)",
    ] {
        let model = parse(&format!("fn (%x: Tensor[(n, 2), float64], %w: Tensor[(2, 2), float64]) {{ {body} }}"));
        let inputs = [wave(&[3, 2]), wave(&[2, 2])];
        check_gradient(&model, &inputs).unwrap_or_else(|failure| panic!("{failure}\n{body}"));
        let printed = model.gradient(&["x", "w"]).unwrap().to_text();
        check_gradient(&parse(&printed), &inputs).unwrap_or_else(|failure| panic!("{failure}\n{printed}"));
    }
}

#[test]
fn stop_gradient_holds_for_every_order() {
    // With c for the stopped x, the results are c * x^2 and 2cx, and the second gradient is 2cx + 2c.
    let once = gradient("fn (%x: float32) { stop_gradient(%x) * %x * %x }", &["x"]);
    assert_model_gives(&once, "3f", "(27f, 18f)");
    assert_model_gives(&parse(&once.to_text()).gradient(&["x"]).unwrap(), "3f", "(27f, 18f, 24f)");
}

#[test]
fn the_gradient_of_dropout_has_the_mask_of_the_same_run() {
    let dropped = |x: &str| format!("nn.dropout({x}, random.key(), rate=0.25).0");
    for body in [
        dropped(&dropped("%x")),
        format!("if (sum(%x) > 0f) {{ {} }} else {{ %x }}", dropped(&dropped("%x"))),
        format!("for (%t < 2, %v = %x) {{ ({},) }}.0", dropped("%v")),
    ] {
        let compiled = gradient(&format!("fn (%x: Tensor[(4000), float32]) {{ {body} }}"), &["x"]);
        let compiled = compiled.compile(&tenon::Options::new().seed(1)).unwrap();
        let results = compiled.run(&[Array::vector(vec![1f32; 4000])]).unwrap();
        assert_eq!(results[0], results[1], "{body}");
        // Two masks that are independent keep 9 of 16.
        let kept = results[0].scalars().filter(|element| element.to_f64() > 0.0).count();
        assert!(kept.abs_diff(2250) < 130, "{kept}: {body}");
    }
    let nested = format!(
        "fn (%x: float32) {{ for (%i < 2, %a = %x) {{ for (%j < 2, %b = %a) {{ ({},) }} }} }}",
        dropped("%b")
    );
    assert!(refusal(&nested, "x").contains("a random key in a loop"));
}

#[test]
fn batch_normalisation_trains() {
    // The mean is 2 and the variance 1, so the result is [-g, g] + b whatever x is.
    let program = "fn (%x: Tensor[(2, 1), float32], %g: Tensor[(1), float32]) {
        %0 = nn.batch_norm(%x, %g, [10f], [0f], [3f], training=True, momentum=0.25, epsilon=0);
        (%0.0 * [[1f], [2f]], %0.1, %0.2) }";
    let expected = "([[6f], [28f]], [0.5f], [2.5f], [[0f], [0f]], [1f])";
    assert_model_gives(&gradient(program, &["x", "g"]), "([[1f], [3f]], [4f])", expected);
}

#[test]
fn the_gradient_of_a_growing_loop_that_reads_a_dimension_prints_as_text() {
    // The result is [a, b, a * a, a * a, b * b].
    let program = "fn (%x: Tensor[(2), float32]) {
        for (%i < 2i64, %all: Tensor[(?), float32] = %x) {
            let %k = read_dimension(%i + 1i64, dimension=k);
            let %first = slice(%all, begin=[0], size=[k], strides=[1]);
            (concatenate((%all, %first * %first), axis=0),)
        }.0
    }";
    let model = gradient(program, &["x"]);
    for model in [&model, &parse(&model.to_text())] {
        assert_model_gives(model, "[3f, 5f]", "([3f, 5f, 9f, 9f, 25f], [13f, 11f])");
    }
}
