//! Programs with control flow, closures, data types, references and changing shapes.

use tenon::{Array, Options};

use crate::support::{assert_gives, assert_model_gives, assert_refused, parse, tensors};

const LIST: &str = "
    type List[A] { Cons(A, List[A]), Nil, }
    def @map[A, B](%f: fn (A) -> B, %l: List[A]) -> List[B] {
      match (%l) { Cons(%h, %t) => { Cons(%f(%h), @map(%f, %t)) }, Nil => Nil, }
    }
    def @fold[A, B](%f: fn (A, B) -> A, %a: A, %l: List[B]) {
      match (%l) { Cons(%h, %t) => @fold(%f, %f(%a, %h), %t), Nil => %a }
    }
    def @upto(%n: int32, %l) { if (%n == 0) { %l } else { @upto(%n - 1, Cons(%n, %l)) } }";

#[test]
fn infix_operators_have_their_precedence() {
    assert_gives(
        "fn (%x: int32) { (%x + 2 * 3 - 8 / 2 - 1, 1 < %x == True, --1) }",
        "5",
        "(6, True, 1)",
    );
}

#[test]
fn let_is_lexically_scoped() {
    assert_gives("fn (%x: int32) { let %x = %x + 1; (let %x = %x * 10; %x) + %x }", "1", "22");
    assert_refused("(let %y = 1; %y) + %y", "()", "%y is not defined here");
    assert_refused(
        "%1 = fn (%y: int32) { %0 = %y + 1; %0 }; %1(%0)",
        "()",
        "%y is used outside its scope",
    );
}

#[test]
fn only_the_chosen_arm_runs() {
    let program =
        r#"fn (%i: int32) { %0 = take([7, 8], %i, mode="fast"); if (%i < 2) { %0 } else { -1 } }"#;
    assert_gives(program, "1", "8");
    assert_gives(program, "5", "-1");
}

#[test]
fn a_node_that_both_arms_use_is_evaluated_before_them() {
    let program = "fn (%c: bool, %x: float32) { %0 = %x * 2f; %1 = %0 + 1f; if (%c) { %0 + %1 } else { %1 * %0 } }";
    assert_gives(program, "(True, 2f)", "9f");
    assert_gives(program, "(False, 2f)", "20f");
}

#[test]
fn tuples_nest_in_parameters_and_results() {
    assert_gives(
        "fn (%t: (int32, (float32, bool))) { (%t.1.1, ((%t.0,), ()), %t.1) }",
        "(1, 2f, True)",
        "(True, 1, 2f, True)",
    );
    assert_refused("(1, 2).2", "()", "has no field 2");
}

#[test]
fn closures_capture_and_recurse() {
    let adder = "def @adder(%n: int32) { fn (%x: int32) { %x + %n } }
        def @main(%a: int32) { let %f = @adder(%a); let %g = @adder(100); %f(%g(1)) }";
    assert_gives(adder, "10", "111");
    let power = "fn (%x: float32) {
        let %twice = %x * 2f;
        let %power = fn (%n: int32) -> float32 {
          let %rest = fn () { %power(%n - 1) };
          if (%n == 0) { 1f } else { %twice * %rest() }
        };
        %power(3) }";
    assert_gives(power, "1.5f", "27f");
}

#[test]
fn functions_recurse_mutually_and_come_in_any_order() {
    let program = "def @main(%n: int32) { @even(%n) }
        def @even(%n: int32) { if (%n == 0) { True } else { @odd(%n - 1) } }
        def @odd(%n) { if (%n == 0) { False } else { @even(%n - 1) } }";
    assert_gives(program, "10", "True");
    assert_gives(program, "7", "False");
}

#[test]
fn polymorphic_functions_work_on_data_types() {
    let main = r#"def @main(%n: int32) {
        let %halves = @map(fn (%i: int32) { cast(%i, dtype="float32") / 2f }, @upto(%n, Nil));
        (@fold(add, 0f, %halves), @fold(fn (%a: int32, %i: int32) { %a * 10 + %i }, 0, @upto(%n, Nil()))) }"#;
    assert_gives(&format!("{LIST} {main}"), "4", "(5f, 1234)");
}

#[test]
fn a_long_list_is_built_walked_and_dropped_without_the_stack() {
    let main =
        "def @main(%n: int32) { @fold(maximum, 0, @map(fn (%i: int32) { %i }, @upto(%n, Nil))) }";
    let compiled = parse(&format!("{LIST} {main}")).compile(&Options::new()).unwrap();
    assert_eq!(compiled.run(&tensors("100000")).unwrap(), tensors("100000"));
}

#[test]
fn match_must_cover_every_value_unless_it_says_otherwise() {
    let program = |keyword| {
        format!(
            "{LIST} def @main(%n: int32) {{ {keyword} ((@upto(%n, Nil), 7)) {{ (Cons(_, Cons(%x, _)), %y) => %x + %y, (Nil, _) => 0 }} }}"
        )
    };
    assert_refused(&program("match"), "2", "no arm accepts (Cons(_, Nil), _)");
    assert_gives(&program("match?"), "2", "9");
    assert_refused(&program("match?"), "1", "no arm of this match accepts");
}

#[test]
fn references_are_read_and_written_in_order() {
    let program = "fn (%x: int32) {
        let %cell = ref(%x);
        let %next = fn () { ref_write(%cell, ref_read(%cell) * 2); ref_read(%cell) };
        let %before = ref_read(%cell);
        %0 = %next();
        (%0, %0, (%next(); %next()), %before) }";
    assert_gives(program, "1", "(2, 2, 8, 1)");
}

#[test]
fn a_tail_call_runs_a_million_steps_and_compiles_once() {
    let program = "def @count(%i: int64, %total: int64) { if (%i == 0) { %total } else { @count(%i - 1, %total + %i) } }
        def @main(%n: int64) { @count(%n, 0i64) }";
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let compilations = compiled.compilations();
    assert_eq!(compiled.run(&tensors("1000000i64")).unwrap(), tensors("500000500000"));
    assert_eq!(compiled.compilations(), compilations);
}

#[test]
fn a_loop_whose_tensor_grows_compiles_once() {
    let program = "def @grow(%x: Tensor[(?), int32], %n: int32) -> Tensor[(?), int32] {
          if (%n == 0) { %x } else { @grow(concatenate((%x, expand_dims(%n, axis=0))), %n - 1) } }
        def @main(%n: int32) { @grow([9], %n) }";
    assert_gives(program, "3", "[9, 3, 2, 1]");
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let compilations = compiled.compilations();
    assert_eq!(compiled.run(&tensors("300")).unwrap()[0].shape(), [301]);
    assert_eq!(compiled.compilations(), compilations);
}

#[test]
fn named_dimensions_serve_many_shapes_with_one_compilation() {
    let program = "fn (%x: Tensor[(batch, 2 * n), int32]) { sum(reshape(%x, newshape=[batch, n, 2]), axis=(0, -1)) }";
    let compiled = parse(program).compile(&Options::new()).unwrap();
    for (batch, n) in (0..6).flat_map(|batch| (0..20).map(move |n| (batch, n))) {
        let ones = Array::from_vec(&[batch, 2 * n], vec![1; batch * 2 * n]).unwrap();
        assert_eq!(compiled.run(&[ones]).unwrap(), [Array::vector(vec![2 * batch as i32; n])]);
    }
    assert_eq!(compiled.compilations(), 1);
    assert_refused(program, "[[1, 2, 3]]", "must have type Tensor[(batch, 2 * n), int32]");
}

#[test]
fn an_unknown_extent_broadcasts_when_it_is_one() {
    let program =
        "fn (%a: Tensor[(?), int32], %b: Tensor[(?), int32]) { %0 = %a + %b; (%0, shape_of(%0)) }";
    assert_gives(program, "([1, 2], [10, 20])", "([11, 22], [2])");
    assert_gives(program, "([1], [10, 20])", "([11, 21], [2])");
    assert_gives(program, "([1, 2], [10])", "([11, 12], [2])");
    assert_refused(
        program,
        "([1, 2], [1, 2, 3])",
        "1:60: add: shapes (2) and (3) do not broadcast",
    );
}

#[test]
fn one_name_is_one_extent() {
    let program = "fn (%a: Tensor[(n), int32], %b: Tensor[(n), int32]) { %a + %b }";
    assert_refused(program, "([1, 2], [1])", "with n = 2, as an earlier input has it");
    let call = format!("let %f = {program}; %f([1], [1, 2, 3])");
    assert_refused(&call, "()", "argument 1: n cannot be both 1 and 3");
}

#[test]
fn shapes_can_depend_on_data() {
    let program = "fn (%x: Tensor[(n), float32]) {
        %0 = squeeze(argwhere(%x > 0f), axis=1);
        %1 = take(%x, %0);
        (%1 / sum(%1), arange(0, ndarray_size(%1), 1) + %0) }";
    assert_gives(program, "[-1f, 1f, 0f, 3f]", "([0.25f, 0.75f], [1, 4])");
    let program = "fn (%c: bool, %x: Tensor[(?), int32]) { %0 = if (%c) { %x } else { [1, 2, 3] }; concatenate((%0, %0)) }";
    assert_gives(program, "(True, [5])", "[5, 5]");
    assert_gives(program, "(False, [5])", "[1, 2, 3, 1, 2, 3]");
}

#[test]
fn a_value_that_decides_an_axis_is_compiled_for_once() {
    let program = "fn (%x: Tensor[(1, 2, 1), int32], %axes: Tensor[(1), int32]) { dyn.squeeze(%x, %axes + 0) }";
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let shape_for = |axis| {
        compiled.run(&tensors(&format!("([[[1], [2]]], [{axis}])"))).unwrap()[0].shape().to_vec()
    };
    assert_eq!([shape_for(0), shape_for(2)], [[2, 1], [1, 2]]);
    let compilations = compiled.compilations();
    assert_eq!([shape_for(0), shape_for(2)], [[2, 1], [1, 2]]);
    assert_eq!(compiled.compilations(), compilations);
    assert_refused(program, "([[[1], [2]]], [1])", "axis 1 must have extent 1");
}

#[test]
fn types_flow_backwards() {
    let model = parse(
        "fn (%x: Tensor[(n, 8), float32], %w, %b) { nn.bias_add(nn.dense(%x, %w, units=4), %b) }",
    );
    let types: Vec<_> = model.inputs().iter().map(|port| port.ty.to_string()).collect();
    assert_eq!(types[1..], ["Tensor[(4, 8), float32]", "Tensor[(4), float32]"]);
    let model = parse("fn (%x) -> Tensor[(2, 3), float32] { transpose(nn.relu(%x), axes=[1, 0]) }");
    assert_eq!(model.inputs()[0].ty.to_string(), "Tensor[(3, 2), float32]");
    assert_refused("fn (%x, %y) { %x + %y }", "()", "the type of %x cannot be inferred");
}

#[test]
fn ill_typed_programs_are_refused() {
    for (program, words) in [
        ("if (1) { 1 } else { 2 }", "expected bool, but found int32"),
        ("if (True) { [1] } else { [1, 2] }", "the arms differ"),
        ("let %x: float32 = 1; %x", "expected float32, but found int32"),
        (
            "def @f(%x: int32) { %x } def @main() { @f(1, 2) }",
            "takes 1 argument(s), but was given 2",
        ),
        ("def @f(%x: int32) { %x } def @main() { @f(1f) }", "argument 0: expected int32"),
        ("def @f[A](%x: A) -> A { 1 } def @main() { @f(1) }", "expected A, but found int32"),
        ("let %r = ref(1); ref_write(%r, 1f)", "but found ref(int32)"),
        ("let %f = fn (%x) { %x(%x) }; 1", "contains itself"),
        ("1(2)", "int32 is not a function"),
        ("exp(1f, 2f)", "takes 1 operand(s), but was given 2"),
        ("def @f() { 1 }", "there is no @main"),
    ] {
        assert_refused(program, "()", words);
    }
}

#[test]
fn the_shipped_loop_converges() {
    let model = parse(include_str!("../../examples/models/newton.relay"));
    let roots = &model.compile(&Options::new()).unwrap().run(&[]).unwrap()[0];
    for (root, expected) in roots.elements::<f32>().unwrap().iter().zip([2f32.sqrt(), 3.0, 100.0]) {
        assert!((root / expected - 1.0).abs() < 1e-6);
    }
}

#[test]
fn a_let_may_be_the_value_of_a_binding() {
    assert_gives("let %x = let %y = 1; %y; %x", "()", "1");
    assert_gives("let %y = 5; let %x = let %y = 1; %0 = %y + 2; %0 * %0; (%x, %y)", "()", "(9, 5)");
    assert_gives("%0 = let %y = 1; let %z = 2; %y + %z; %0 * 2", "()", "6");
}

#[test]
fn a_type_or_a_suffix_without_a_width_has_32_bits() {
    let program = "fn (%i: int, %u: uint, %x: Tensor[(1), float]) { (%i + -42i, %u, %x) }";
    assert_gives(program, "(2, 3u32, [4f])", "(-40, 3u32, [4f])");
    let own = "def @zero(%n: int) { match (%n) { Zero => 0 } } type int { Zero } def @main() { @zero(Zero) }";
    assert_gives(own, "()", "0");
}

#[test]
fn the_prelude_has_lists_options_and_trees() {
    let helpers = "
        def @digits(%l: List[int32]) { @foldl(fn (%n: int32, %d: int32) { %n * 10 + %d }, 0, %l) }
        def @double(%n: int32) { %n * 2 }
        def @running(%total: int32, %n: int32) { (%total + %n, %total + %n) }
        def @down(%n: int32) -> Option[(int32, int32)] { if (%n == 0) { None } else { Some((%n - 1, %n)) } }";
    for (expression, expected) in [
        ("(@hd(%l), @digits(@tl(%l)), @nth(%l, 2), @length(%l), @sum(%l))", "(1, 23, 3, 3, 6)"),
        ("(@digits(@update(%l, 1, 9)), @digits(@concat(%l, @rev(%l))))", "(193, 123321)"),
        ("(@digits(@map(@double, %l)), @digits(@filter(fn (%n: int32) { %n != 2 }, %l)))", "(246, 13)"),
        ("(@foldr(subtract, 10, %l), @foldr1(subtract, %l))", "(-8, 2)"),
        ("(@nth(@zip(%l, @tl(%l)), 1), @length(@zip(%l, @tl(%l))))", "((2, 3), 2)"),
        ("(@digits(@map_accumr(@running, 0, %l).1), @digits(@map_accuml(@running, 0, %l).1))", "(653, 631)"),
        ("(@digits(@unfoldr(@down, 3)), @digits(@unfoldl(@down, 3)))", "(321, 123)"),
        ("(@iterate(@double, 3)(1), @compose(@double, @sum)(%l), @flip(subtract)(1, 5), @id(7))", "(8, 12, 4, 7)"),
        (
            "let %tree = @tmap(@double, Rose(1, Cons(Rose(2, Nil), Nil)));
             match? (%tree) { Rose(%top, Cons(Rose(%child, _), _)) => (@size(%tree), %top, %child) }",
            "(2, 2, 4)",
        ),
    ] {
        let main = format!("def @main(%x: int32) {{ let %l = Cons(%x, Cons(2, Cons(3, Nil))); {expression} }}");
        assert_gives(&format!("{helpers} {main}"), "1", expected);
    }
}

#[test]
fn a_programs_own_definitions_come_before_the_preludes() {
    let own =
        "def @foldl(%x: int32) { %x + 100 } def @main() { @foldl(@sum(Cons(1, Cons(2, Nil)))) }";
    assert_gives(own, "()", "103");
    assert_gives(&format!("{LIST} def @main() {{ @length(@upto(4, Nil)) }}"), "()", "4");
    assert_refused("type Stack { Nil } def @main() { @length(Nil) }", "()", "Nil is defined twice");
    assert_refused("@hd(@tl(Cons(1, Nil)))", "()", "match");
    assert!(!parse("1").to_string().contains("List"));
}

#[test]
fn a_main_that_calls_itself_takes_a_weight_only_from_outside() {
    let program = "def @main(%n: int32, %s: Tensor[(?), float32]) -> Tensor[(?), float32] {
        if (%n == 0) { %s } else { @main(%n - 1, %s + 1f) } }";
    let model = parse(program);
    assert_model_gives(&model, "(3, [10f])", "[13f]");
    let weights = [("s".to_owned(), Array::vector(vec![10f32]))];
    assert_model_gives(&model.with_weights(&weights).unwrap(), "3", "[13f]");
    assert_model_gives(&parse(&model.to_text()), "(2, [1f, 2f])", "[3f, 4f]");
}

#[test]
fn a_function_with_no_parameters_draws_anew_in_each_call() {
    let program = "def @draw() { random.uniform(random.key(), shape=[8]) }
        def @main(%x: float32) { all(@draw() == @draw() + %x) }";
    assert_gives(program, "0f", "False");
}

#[test]
fn a_result_that_shares_too_many_parts_is_refused() {
    let program = "type Tree { Leaf(int32), Node(Tree, Tree) }
        def @grow(%n: int32, %t: Tree) -> Tree { if (%n == 0) { %t } else { @grow(%n - 1, Node(%t, %t)) } }
        def @main(%n: int32) { @grow(%n, Leaf(1)) }";
    assert_refused(program, "40", "past the limit");
}

#[test]
fn narrow_and_wide_types_keep_their_values() {
    let powers = r#"fn (%x: float32) { let %y = cast(%x, dtype="float8_e8m0fnu");
        cast(power(%y, cast(4f, dtype="float8_e8m0fnu")), dtype="float32") }"#;
    assert_gives(powers, "2f", "16f");
    let totals = r#"fn (%x: Tensor[(2), float32]) { cast(cumsum(cast(%x, dtype="float8_e8m0fnu")), dtype="float32") }"#;
    assert_gives(totals, "[0.5f, 0.5f]", "[0.5f, 1f]");
    let wide = r#"fn (%x: float32) { qnn.dequantize(qnn.quantize(%x, 1f, 0, out_dtype="uint32"), 1f, 0) }"#;
    assert_gives(wide, "3e9f", "3e9f");
    let wraps =
        r#"fn (%x: Tensor[(n), float32]) { cast(shape_of(%x) * 2000000000, dtype="int64") }"#;
    assert_gives(wraps, "[0f, 0f, 0f]", "[1705032704i64]");
    let of_nothing = r#"fn (%x: Tensor[(0), int4]) { stack((min(%x), max(%x)), axis=0) }"#;
    let empty = [Array::from_fn(tenon::DType::I4, &[0], |_| 0.into()).unwrap()];
    let extremes = parse(of_nothing).compile(&Options::new()).unwrap().run(&empty).unwrap();
    assert_eq!(extremes[0].scalars().map(|own| own.to_i64()).collect::<Vec<_>>(), [7, -8]);
    for call in ["argmax", "argsort"] {
        let program = format!(
            r#"fn (%n: int32) {{ {call}(arange(0, %n, 1, dtype="int32"), dtype="int8") }}"#
        );
        assert_refused(&program, "129", "int8 cannot hold");
    }
}

#[test]
fn a_name_may_stand_for_another() {
    for (body, expected) in [
        ("let %a = %x + 1; let %b = %a; let %c = %b; %c * %a", "16"),
        ("let %a = %x; let %a = %a; %a", "3"),
        ("let %r = ref(%x); let %s = %r; let %u = ref_write(%s, 9); ref_read(%r)", "9"),
        ("let %f = fn (%v: int32) { %v + %x }; let %g = %f; %g(%g(1))", "7"),
        ("for (%i < 2i64, %s = %x) { let %a = %s * 2; let %b = %a; (%b,) }.0", "12"),
        (
            "let %f = fn (%n: int32) -> int32 { let %g = %f; if (%n == 0) { 1 } else { %n * %g(%n - 1) } };
             let %h = %f; %h(%x)",
            "6",
        ),
    ] {
        assert_gives(&format!("fn (%x: int32) {{ {body} }}"), "3", expected);
    }
}
