use tenon_te::Isa;

use super::pattern::{Pattern, Reading};
use super::*;
use crate::Registry;

const PARAMETERS: &str = "%x: Tensor[(2, 3), float32], %y: Tensor[(2, 3), float32], %t: Tensor[(2, 3, 4), float32],
    %u: Tensor[(2, 4, 3), float32], %v: Tensor[(3), float32], %i: Tensor[(2, 3), int32], %j: Tensor[(2, 3), int32],
    %k: Tensor[(2, 3), int32], %keep: Tensor[(3, 3), bool], %bytes: Tensor[(1, 2, 4, 4), uint8],
    %image: Tensor[(1, 2, 4, 4), float32], %filter: Tensor[(3, 2, 3, 3), float32], %const_bytes: Tensor[(3, 2, 5, 5), int8],
    %const_filter: Tensor[(3, 2, 3, 3), float32], %const_channels: Tensor[(3, 1, 1), float32],
    %const_matrix: Tensor[(4, 3), float32], %const_row: Tensor[(4), float32], %square: Tensor[(2, 4, 4), float32],
    %column: Tensor[(4, 1), float32], %const_point: Tensor[(2, 3, 1, 1), float32], %const_same: Tensor[(2, 2, 3, 3), float32],
    %const_row_filter: Tensor[(2, 2, 1, 3), float32], %const_same_point: Tensor[(2, 2, 1, 1), float32]";

fn program(body: &str) -> String {
    format!("def @main({PARAMETERS}) {{ {body} }}")
}

/// A rule, a program that it applies to, and a near miss, at edges that random programs seldom reach.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str)] = &[
    ("reshapes-merge", "reshape(reshape(%x, newshape=[6]), newshape=[3, 2])", "reshape(transpose(%x), newshape=[6])"),
    ("transposes-merge", "transpose(transpose(%t, axes=[1, 2, 0]), axes=[1, 0, 2])", "transpose(exp(transpose(%t)))"),
    ("transpose-of-unit-axes", "transpose(%image, axes=[1, 0, 2, 3])", "transpose(%image, axes=[0, 1, 3, 2])"),
    ("transpose-before-merging-axes", "transpose(reshape(%t, newshape=[6, 1, 4]), axes=[2, 0, 1])", "transpose(reshape(%t, newshape=[4, 6]))"),
    ("broadcasts-merge", "broadcast_to(broadcast_to(%v, shape=[2, 3]), shape=[4, 2, 3])", "broadcast_to(%x, shape=[4, 2, 3])"),
    ("slices-merge", "strided_slice(reverse(%t, axis=2), begin=[1], end=[4], strides=[2], axes=[2])", "reverse(%t, axis=2)"),
    ("slice-of-concatenation", "strided_slice(concatenate((%x, %y)), begin=[3], end=[4], strides=[1])", "strided_slice(concatenate((%x, %y)), begin=[1], end=[3], strides=[1])"),
    ("concatenation-of-slices", "concatenate(split(%t, indices_or_sections=[1], axis=2), axis=2)", "%0 = split(%t, indices_or_sections=2, axis=2); concatenate((%0.1, %0.0), axis=2)"),
    ("concatenations-merge", "concatenate((%x, concatenate((%y, %x))))", "concatenate((concatenate((%x, %x), axis=1), concatenate((%y, %x), axis=1)))"),
    ("transpose-moves-out", "add(transpose(%t, axes=[1, 0, 2]), %const_row)", "add(transpose(%t, axes=[0, 2, 1]), %u)"),
    ("transpose-moves-out", "max(transpose(%t, axes=[2, 0, 1]), axis=1, keepdims=True)", "add(transpose(%t, axes=[0, 2, 1]), %v)"),
    ("transpose-moves-out", "nn.max_pool2d(transpose(%image, axes=[0, 3, 1, 2]), pool_size=[2, 1])", "cumsum(transpose(%x), axis=0)"),
    ("reduction-absorbs-transpose", "max(transpose(%t, axes=[2, 1, 0]), axis=1)", "argmax(transpose(%t), axis=[0, 1])"),
    ("reshape-moves-out", "add(reshape(%x, newshape=[6]), reshape(%y, newshape=[6]))", "add(reshape(%x, newshape=[6, 1]), reshape(%y, newshape=[1, 6]))"),
    ("slice-moves-in", "strided_slice(add(%x, %v), begin=[1, 1], end=[2, 3], strides=[1, 1])", "strided_slice(nn.softmax(%x), begin=[0, 1], end=[2, 3], strides=[1, 1])"),
    ("broadcast-is-implied", "add(%x, broadcast_to(%v, shape=[2, 3]))", "add(%v, broadcast_to(%v, shape=[2, 3]))"),
    ("broadcast-moves-out", "exp(broadcast_to(%v, shape=[2, 3]))", "nn.softmax(broadcast_to(%v, shape=[2, 3]), axis=0)"),
    ("neutral-operand", "add(%x, -0f)", "add(%x, 0f)"),
    ("neutral-operand", "multiply(1f, %x)", "multiply(%v, ones(shape=[2, 3], dtype=\"float32\"))"),
    ("neutral-operand", "subtract(%i, 0)", "subtract(0, %i)"),
    ("involution", "negative(negative(%i))", "negative(abs(%x))"),
    ("idempotent", "floor(floor(%x))", "exp(exp(%x))"),
    ("idempotent", "maximum(%x, %x)", "add(%x, %x)"),
    ("casts-merge", "cast(cast(%x, dtype=\"float64\"), dtype=\"int8\")", "cast(cast(%x, dtype=\"float16\"), dtype=\"float32\")"),
    ("casts-merge", "cast(cast(%i, dtype=\"int64\"), dtype=\"uint8\")", "cast(cast(%i, dtype=\"float64\"), dtype=\"uint8\")"),
    ("choice-is-known", "where(False, %x, %y)", "where(True, %v, %y)"),
    ("divide-by-power-of-two", "divide(%x, -8f)", "divide(%x, 3f)"),
    ("divide-by-power-of-two", "divide(%x, 0.25f)", "divide(%i, 4)"),
    ("square", "power(%x, 2f)", "power(2f, %x)"),
    ("cube", "power(%x, 3f)", "power(%x, -3f)"),
    ("bound-is-clip", "maximum(%x, 0f)", "maximum(%x, nanf)"),
    ("bound-is-clip", "minimum(-0f, %x)", "minimum(%x, %y)"),
    ("clips-merge", "clip(nn.relu(%x), a_min=-1f, a_max=-0f)", "clip(nn.relu(%x), a_min=1f, a_max=0.5f)"),
    ("clips-merge", "clip(clip(%i, a_min=-7.5f, a_max=50f), a_min=-20f, a_max=9.5f)", "clip(clip(%x, a_min=nanf, a_max=1f), a_min=0f, a_max=2f)"),
    ("clip-is-open", "clip(%x, a_min=-inff, a_max=inff)", "clip(%x, a_min=-3.4e38f, a_max=3.4e38f)"),
    ("integer-common-factor", "%i * %j - %k * %i", "%x * %y + %x * %v"),
    ("integer-constants-gather", "(%i + 2147483647) + 5", "(%x + 1e8f) + -1e8f"),
    ("integer-zero", "%i * 0", "%x * 0f"),
    ("integer-zero", "%i - %i", "%x - %x"),
    ("integer-terms-cancel", "(%j + %i) - %j", "(%x + %y) - %y"),
    ("scale-into-weight", "nn.conv2d(%image, %const_filter) * %const_channels", "nn.conv2d(%image, %const_filter) * [1f, 2f]"),
    ("scale-into-weight", "nn.dense(%x, %const_matrix) / %const_row", "nn.dense(%x, %const_matrix) * inff"),
    ("scale-into-bias", "(nn.dense(%x, %const_matrix) + %const_row) * 3f", "(%x + 1f) * 3f"),
    ("biases-merge", "nn.dense(%x, %const_matrix) + %const_row + 3f", "%x + 1f + 3f"),
    ("padding-into-convolution", "nn.conv2d(nn.pad(%image, 0f, pad_width=[[0, 0], [0, 0], [1, 0], [2, 1]]), %filter, padding=[1, 0])", "nn.conv2d(nn.pad(%image, 1f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %filter)"),
    ("padding-into-convolution", "nn.conv2d(nn.pad(%image, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %filter, strides=[2, 2])", "nn.conv2d(nn.pad(%image, 0f, pad_width=[[1, 0], [0, 0], [1, 1], [1, 1]]), %filter)"),
    ("transpose-into-product", "nn.matmul(transpose(%x), %y)", "nn.batch_matmul(transpose(%u, axes=[0, 2, 1]) * 2f, %u)"),
    ("gelu", "%x * (erf(%x / 1.4142135f) + 1f) * 0.5f", "%x * (erf(%x / 1.5f) + 1f) * 0.5f"),
    ("gelu", "(0.5f * %x) * (1f + erf(%x * 0.70710677f))", "(0.5f * %x) * (1f + erf(%y * 0.70710677f))"),
    ("gelu-tanh", "%x * 0.5f * (tanh((%x + power(%x, 3f) * 0.044715f) * 0.7978846f) + 1f)", "%x * 0.5f * (tanh((%x + power(%x, 2f) * 0.044715f) * 0.7978846f) + 1f)"),
    ("gelu-tanh", "%x * (0.5f * (1f + tanh(%x * 0.7978846f * (1f + 0.044715f * %x * %x))))", "%x * (0.5f * (1f + tanh(%x * 0.7978846f * (1f + 0.04f * %x * %x))))"),
    ("sigmoid", "%x / (1f + exp(negative(%x)))", "%x / (1f + exp(%x))"),
    ("hard-swish", "%x * clip(%x + 3f, a_min=0f, a_max=6f) / 6f", "%x * clip(%x + 2f, a_min=0f, a_max=6f) / 6f"),
    ("layer-norm", "nn.rms_norm(%x - mean(%x, axis=1, keepdims=True), %v)", "nn.rms_norm(%x - mean(%x, axis=0, keepdims=True), %v)"),
    ("rms-norm", "%x * rsqrt(mean(%x * %x, axis=1, keepdims=True) + 1e-6f)", "%x * rsqrt(mean(%x * %y, axis=1, keepdims=True) + 1e-6f)"),
    ("norm-takes-scale", "nn.layer_norm(%x, [1f, 1f, 1f], [0f, 0f, 0f]) * %v", "nn.layer_norm(%x, [1f, 1f, 1f], [0f, 1f, 0f]) * %v"),
    ("norm-takes-shift", "nn.layer_norm(%x, %v, [0f, 0f, 0f]) + %v", "nn.layer_norm(%x, %v, [0f, 0f, 0f]) + %y"),
    ("softmax", "%0 = exp(%x - max(%x, axis=0, keepdims=True)); %0 / sum(%0, axis=0, keepdims=True)", "%0 = exp(%x); %0 / sum(%0, axis=0, keepdims=True)"),
    ("attention", "nn.batch_matmul(nn.softmax(nn.batch_matmul(%t * 0.5f, %u) / 3f + %v), %t)", "nn.batch_matmul(nn.softmax(nn.batch_matmul(%t, %u), axis=1), %t)"),
    ("attention", "%0 = nn.softmax(where(%keep, -inff, nn.batch_matmul(%t, %t, transpose_b=True))); nn.batch_matmul(where(isnan(%0), 0f, %0), %t)", "nn.batch_matmul(nn.softmax((nn.batch_matmul(%t, %u) + %v) * %v), %t)"),
    ("scale-into-next-weight", "nn.conv2d(%image * [[[2f]], [[-3f]]], %const_filter, padding=1)", "nn.conv2d(%image * [2f, 1f, 2f, 3f], %const_filter)"),
    ("shift-into-next-bias", "nn.conv2d(%image * 3f + [[[2f]], [[-3f]]], %const_filter)", "nn.conv2d(%image * 3f + [[[2f]], [[-3f]]], %const_filter, padding=1)"),
    ("shift-into-next-bias", "nn.dense(%x * 3f + 2f, %const_matrix)", "nn.dense(%x + 2f, %const_matrix)"),
    ("shift-into-next-bias", "nn.dense(%x * 3f + [1f, 2f, 3f], %const_matrix)", "nn.dense(%x * 3f + -3000f, %const_matrix)"),
    ("product-distributes", "matmul(matmul(%u, %t) - %square, %column)", "matmul(%square - exp(%square), %column)"),
    ("convolutions-compose", "nn.conv2d(nn.conv2d(%image, %const_filter, strides=2, padding=1), %const_point)", "nn.conv2d(nn.conv2d(%image, %const_filter, padding=1), %const_point, padding=1)"),
    ("branches-merge", "nn.conv2d(%image, %const_same, padding=1) + 1f - (nn.conv2d(%image, %const_row_filter, padding=[0, 1]) + %image * [[[2f]], [[-3f]]])", "nn.conv2d(%image, transpose(%const_row_filter, axes=[0, 1, 3, 2]), padding=[1, 0]) + nn.conv2d(%image, %const_row_filter, padding=[0, 1])"),
    ("branches-merge", "nn.conv2d(%image, %const_same, padding=2, dilation=2) + %image", "nn.conv2d(%image, %const_same, padding=[1, 1, 3, 3], dilation=2) + %image"),
    ("branches-merge", "nn.dense(%x, %const_matrix) + %const_row + (nn.dense(%y, %const_matrix) + %const_row)", "nn.dense(%x, %const_matrix) + nn.dense(%y, exp(%const_matrix))"),
    ("crop-moves-in", "strided_slice(nn.conv2d(%image, %filter, padding=1), begin=[0, 1], end=[1, 4], strides=[1, 2], axes=[2, 3])", "strided_slice(nn.conv2d(%image, %filter, padding=1), begin=[3], end=[1], strides=[-1], axes=[2])"),
    ("slice-moves-in", "strided_slice(nn.conv2d(%image, %filter), begin=[1], end=[2], axes=[1])", "strided_slice(nn.conv2d(%image, %filter), begin=[1], end=[2], axes=[2])"),
    ("take-is-slice", "take(%t, -1, axis=2, mode=\"signed\")", "take(%t, 4, axis=2, mode=\"fast\")"),
    ("pool-before-bias", "nn.avg_pool2d(nn.conv2d(%image, %filter) + %const_channels, pool_size=2, padding=1)", "nn.avg_pool2d(nn.conv2d(%image, %filter) + %const_channels, pool_size=2, padding=1, count_include_pad=True)"),
    ("sum-moves-in", "sum(nn.dense(%x, %const_matrix) + %const_row, axis=0)", "mean(%x - 1000f, axis=0)"),
    ("sum-moves-in", "sum(reshape(nn.conv2d(%image, %const_same_point) + 3f, newshape=[2, 2, 2, 2, 2]), axis=[2, 4])", "sum(reshape(nn.conv2d(%image, %filter, padding=1), newshape=[3, 2, 2, 4]), axis=2)"),
    ("branches-merge", "nn.dense(%x, %y * 4f) - nn.dense(abs(%x), %y * 0.3f)", "nn.dense(%x, %y * 0f) + nn.dense(abs(%x), %y)"),
    ("sum-is-product", "sum(expand_dims(%x, axis=1) * %const_matrix, axis=2)", "sum(%x * %y, axis=1)"),
    ("interpolation-moves-out", "nn.conv2d(image.resize2d(%image, size=[6, 4]), %const_same_point)", "nn.conv2d(image.resize2d(%image, size=[6, 4]), %filter)"),
    ("repetition-moves-out", "nn.conv2d(repeat(%image, repeats=2, axis=3), %const_same_point)", "nn.conv2d(repeat(%image, repeats=2, axis=1), concatenate((%const_same_point, %const_same_point), axis=1))"),
    ("integer-contraction", "nn.conv2d(qnn.dequantize(%bytes, 0.01f, 120), qnn.dequantize(%const_bytes, [0.01f, 0.02f, 0.005f], 3, axis=0), padding=[1, 2])", "nn.conv2d(qnn.dequantize(%bytes, [0.1f, 0.2f], 120, axis=1), qnn.dequantize(%const_bytes, 0.01f, 0), padding=[1, 1])"),
    ("zero-point-moves-out", "qnn.conv2d(%bytes, %const_bytes, 120, 0, 1f, 1f, padding=[1, 2])", "qnn.conv2d(%bytes, %const_bytes, 300, 0, 1f, 1f, padding=[1, 2])"),
    ("zero-point-moves-out", r#"nn.conv2d(cast(%bytes, dtype="int16") - cast(max(%bytes), dtype="int16"), %const_bytes, padding=[2, 2], out_dtype="int32")"#, r#"nn.conv2d(cast(%bytes, dtype="int16") - cast(max(%const_bytes), dtype="int16"), %const_bytes, padding=[2, 2], out_dtype="int32")"#),
];

/// What programs are drawn from for each search.
#[rustfmt::skip]
const SEARCHED: &[(&str, &str)] = &[
    ("slice-of-concatenation", "slice(concatenate(%a, %b, ..), ..)"),
    ("concatenation-of-slices", "concatenate(slice(%x, ..), slice(%x, ..), ..)"),
    ("concatenations-merge", "concatenate(%a, concatenate(%b, %c, ..), ..)"),
    ("transpose-moves-out", "add|multiply(?f@transpose(%x), ?f(%y))"),
    ("transpose-moves-out", "exp|reduction|nn.softmax|average_pool(transpose(%x, ..), ..)"),
    ("reshape-moves-out", "add|less(reshape(%x, ..), %y)"),
    ("broadcast-is-implied", "add(broadcast_to(%x, ..), %y)"),
    ("broadcast-moves-out", "subtract(broadcast_to(%x, ..), %y)"),
    ("gelu", "%x * (erf(%x / 1.4142135f) + 1f) * 0.5f"),
    ("gelu-tanh", "%x * 0.5f * (tanh((%x + power(%x, 3f) * 0.044715f) * 0.7978846f) + 1f)"),
    ("hard-swish", "%x * clip(%x + 3f, a_min=0f, a_max=6f) / 6f"),
    ("attention", "matmul(nn.softmax(matmul(%q, %k, ..) * 0.5f + %b, ..), %v, ..)"),
    ("integer-contraction", r#"product(cast(%x, dtype="float32") * 0.01f, cast(%w, dtype="float32") * 0.02f, ..)"#),
    ("zero-point-moves-out", r#"convolution(cast(%x, dtype="int32") - 3, %w, ..)"#),
    ("branches-merge", "add|subtract(product(%x, %v, ..) + %b, product(%x, %w, ..)) if is_constant(%b)"),
    ("branches-merge", "add|subtract(%x * %s, convolution(%x, %w, ..)) if is_constant(%s), is_constant(%w)"),
    ("branches-merge", "add|subtract(%z - ?f@product(%x, %w), ?f(%y, %w))"),
    ("slice-moves-in", "slice(product|add|concatenate|take|nn.pad|nn.rms_norm(%x, %y, ..), ..)"),
    ("slice-moves-in", "slice(reduction|reshape|transpose|broadcast_to|nn.softmax|average_pool(%x, ..), ..)"),
    ("crop-moves-in", "slice(convolution(%x, %w, ..), ..)"),
    ("take-is-slice", "take(%x, %i, ..)"),
    ("take-moves-in", "take(product|add|concatenate|nn.rms_norm(%x, %y, ..), %i, ..)"),
    ("take-moves-in", "take(reduction|reshape|transpose|nn.softmax(%x, ..), %i, ..)"),
    ("concatenation-moves-in", "concatenate(?f@product(%x, %v) + %a, ?f(%x, %w) + %b, ..) if is_constant(%a), is_constant(%b)"),
    ("concatenation-moves-in", "concatenate(?f@product(%x, %w), ?f(%y, %w), ..)"),
    ("sum-moves-in", "sum|mean(product|multiply|divide(%x, %y, ..), ..)"),
    ("sum-moves-in", "sum|mean(add|subtract(product(%x, %w, ..), %b), ..)"),
    ("sum-moves-in", "sum|mean(reshape|transpose(%x, ..), ..)"),
    ("sum-moves-in", "sum|mean(reshape(product(%x, %w, ..), ..), ..)"),
    ("sum-is-product", "sum|mean(reshape(%x, ..) * %y, ..)"),
    ("take-moves-out", "product|add(take(%x, %i, ..), %w, ..)"),
    ("repetition-moves-out", "product(broadcast_to(%x, ..), %w, ..)"),
    ("interpolation-moves-out", "product(?f@take(%x, %i) * %a + ?f(%x, %i) * %b, %w, ..) if is_constant(%a), is_constant(%b)"),
];

#[test]
fn every_pattern_is_sound_on_the_programs_drawn_from_it() {
    let rules = built_in_rules();
    let fault = |rule: &Rule| Some(format!("{}: {:?}", rule.text()?, check_pattern(rule).err()?));
    let faults: Vec<String> = rules.iter().filter_map(fault).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_search_is_sound_on_the_programs_drawn_for_it() {
    let mut faults = Vec::new();
    for rule in built_in_rules().iter().filter(|rule| rule.text().is_none()) {
        let texts: Vec<_> = SEARCHED.iter().filter(|row| row.0 == rule.name()).collect();
        assert!(!texts.is_empty(), "{rule:?} has no pattern to draw from");
        for (name, text) in texts {
            let pattern = Pattern::alone(text, &rules::REGISTRY, Reading::BuiltInRule).unwrap();
            let fault = soundness::check_on_samples(rule, &pattern).err();
            faults.extend(fault.map(|fault| format!("{name} on {text}: {fault:?}")));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn rules_apply_at_their_edges_and_spare_what_lies_beyond() {
    let (registry, rules, mut faults) = (Registry::default(), built_in_rules(), Vec::new());
    for (name, hit, miss) in CASES {
        let mut applies = false;
        for rule in rules.iter().filter(|rule| rule.name() == *name) {
            // These add up weights beforehand, so infinities that cancelled to NaN may no longer meet.
            let merges = ["convolutions-compose", "branches-merge"].contains(name);
            let contract =
                if merges { soundness::Contract::Drawn } else { soundness::Contract::Strict };
            match soundness::check(
                rule,
                &soundness::read(&program(hit), &registry).unwrap(),
                contract,
            ) {
                Ok(()) => applies = true,
                Err(RuleFault::DoesNotApply) => {}
                Err(fault) => faults.push(format!("{name} on {hit}: {fault}")),
            }
            let spared = check_rule_spares(rule, &program(miss), &registry);
            faults.extend(spared.err().map(|fault| format!("{name} on {miss}: {fault}")));
        }
        faults.extend((!applies).then(|| format!("{name} does not apply to {hit}")));
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn drawn_programs_expose_a_condition_that_is_left_out() {
    for text in [
        "%x + 0f => %x",
        "cast(cast(%x, ..), dtype=?t) => cast(%x, dtype=?t)",
        "?f@matmul(matmul(%a, %b, ..), %c) => matmul(%a, ?f(%b, %c))",
        "?f@average_pool(?g@convolution(%x, %w)) => ?g(?f(%x), %w)",
    ] {
        let rule = Rule::parse("careless", text, &Registry::default()).unwrap();
        let rule = if text.contains("0f") { rule.keeping_rounding() } else { rule };
        assert!(matches!(check_pattern(&rule), Err(RuleFault::Differs { .. })), "{text}");
    }
}

#[test]
fn a_users_pattern_matches_what_it_expands_to() {
    let registry = Registry::default();
    for (text, hit, miss) in [
        ("nn.relu(exp(%x)) => exp(%x)", "nn.relu(exp(%x))", "clip(exp(%x), a_min=1f, a_max=inff)"),
        (
            "sum(negative(%x)) => negative(sum(%x))",
            "sum(negative(%x))",
            "sum(negative(%x), axis=0)",
        ),
        (
            "nn.softmax(%x + 1f) => nn.softmax(%x)",
            "nn.softmax(1f + %t)",
            "nn.softmax(1f + %t, axis=1)",
        ),
        (
            "nn.dense(negative(%x), %w) => negative(nn.dense(%x, %w))",
            "nn.dense(negative(%x), %y)",
            "matmul(negative(%square), %square)",
        ),
    ] {
        let rule = Rule::parse("users", text, &registry).unwrap();
        check_rule(&rule, &program(hit), &registry)
            .unwrap_or_else(|fault| panic!("{text}: {fault}"));
        check_rule_spares(&rule, &program(miss), &registry).unwrap();
    }
}

#[test]
fn a_mistyped_rule_is_refused_with_its_cause_and_place() {
    let deep = format!("{}%x => %x", "exp(".repeat(5000));
    let wide = format!("%x{} => %x", " + %x".repeat(40));
    for (text, words) in [
        ("", "column 1: expected a tensor"),
        ("%x => %x", "column 1: a rule's pattern must be a call"),
        ("exp(%x)", "column 8: expected `=>`, but found the end"),
        ("epx(%x) => %x", "column 1: there is no operator `epx`; did you mean `exp`?"),
        ("exp(?x) => ?x", "column 5: a tensor is written `%name`"),
        ("exp(%x) => %y", "column 12: `%y` is not in the pattern"),
        ("exp(%x, %y) => %x", "column 1: exp: takes 1 operand(s), but was given 2"),
        ("exp(%x) => add(%x)", "column 12: add: takes 2 operand(s)"),
        ("sum(%x, axes=0) => %x", "there is no attribute `axes`; did you mean `axis`?"),
        ("sum(%x, keepdims=\"no\") => %x", "attribute `keepdims` must be True or False"),
        ("reshape(%x) => %x", "reshape: attribute `newshape` is required"),
        ("nn.leaky_relu(%x) => %x", "nn.leaky_relu: it is a composite"),
        (
            "exp(%x) => %x if is_flot(%x)",
            "column 18: there is no condition `is_flot`; did you mean `is_float`?",
        ),
        ("exp(%x) => %x if same_shape(%x)", "in `same_shape(%x, %y)`"),
        ("sum(%x, axis=?a) => ?a(%x)", "`?a` is an attribute, but an operator belongs here"),
        ("exp(%x) => shape(%x)", "`shape` gives an attribute, but a tensor belongs here"),
        ("exp(%x) => sin|cos(%x)", "a result must name one operator"),
        ("exp(%x) => %x é", "column 15: expected `if` or the end"),
        (&deep, "at most 128 parts"),
        (&wide, "at most 8 commutative calls"),
    ] {
        let message = Rule::parse("mistyped", text, &Registry::default()).unwrap_err().to_string();
        assert!(message.contains(words), "{message:?} lacks {words:?}");
    }
}

#[test]
fn the_check_catches_a_rule_that_forgets_special_values() {
    let times_zero = Rule::exact("times-zero", |call| {
        let (x, _) = call
            .with_number(crate::ops::BinaryKind::Multiply)
            .filter(|&(_, factor)| factor == 0.0)?;
        Some(Term::call(crate::ops::BroadcastTo::to(x.shape()), [Term::number(x.dtype(), 0.0)]))
    });
    assert!(matches!(
        check_rule(&times_zero, &program("abs(%x) * 0f"), &Registry::default()),
        Err(RuleFault::Differs { .. })
    ));
}

fn optimized(body: &str) -> (Vec<&'static str>, Explanation) {
    let flow = soundness::read(&program(body), &Registry::default()).unwrap();
    let (flow, explanation) = optimize(&flow, &built_in_rules(), None, &Target::new(Isa::Avx2));
    (
        flow.graph.iter().filter_map(|(_, node)| Some(node.as_call()?.0.name())).collect(),
        explanation,
    )
}

#[test]
fn rules_work_together_and_are_explained() {
    let (calls, explanation) = optimized("transpose(exp(transpose(%x * 1f)) + transpose(%y))");
    assert_eq!(calls, ["exp", "add"]);
    assert!(explanation.cost_after < explanation.cost_before);
    assert!(
        ["neutral-operand", "transposes-merge"]
            .iter()
            .all(|rule| explanation.rules.contains_key(*rule)),
        "{explanation}"
    );
}

#[test]
fn what_is_shared_is_not_computed_twice() {
    // Folding the scale would need a second convolution, since the first is used anyway.
    let (calls, _) =
        optimized("%0 = nn.conv2d(%image, %const_filter); maximum(%0 * %const_channels, %0)");
    assert_eq!(calls, ["nn.conv2d", "multiply", "maximum"]);
}
