//! Loops, and the tail calls that become loops.

use tenon::{Array, Cancel, Error, Options};

use crate::support::{assert_gives, assert_refused, parse, tensors};

fn has_become_a_loop(program: &str) -> bool {
    let text = tenon_relay::specialize_to_compile(parse(program).module()).module.to_string();
    text.contains("for (") && !text.contains("@f(") && !text.contains("fn (")
}

#[test]
fn a_loop_carries_and_stacks() {
    let program = "fn (%x: Tensor[(n, 2), int32]) {
        for (%t < n, %total = [0, 100]) { %0 = %total + take(%x, %t, axis=0); (%0, %total, %t) } }";
    assert_gives(
        program,
        "[[1, 2], [3, 4], [5, 6]]",
        "([9, 112], [[0, 100], [1, 102], [4, 106]], [0i64, 1i64, 2i64])",
    );
    let types: Vec<_> = parse(program).outputs().iter().map(|port| port.ty.to_string()).collect();
    assert_eq!(types, ["Tensor[(2), int32]", "Tensor[(n, 2), int32]", "Tensor[(n), int64]"]);
}

#[test]
fn carried_values_change_places_stay_or_are_given_twice() {
    let program = "fn (%n: int32, %k: int32) {
        for (%t < %n, %a = 0, %b = 1, %same = %k, %c = 0, %d = 0, %fixed = 0) {
          %0 = %a + %b; (%b, %0, %same, %0, %k, 7, %a, %0, %k, 8) } }";
    let stacks = "[0, 1, 1, 2], [1, 2, 3, 5], [9, 9, 9, 9], [8, 8, 8, 8]";
    assert_gives(program, "(4, 9)", &format!("(3, 5, 9, 5, 9, 7, {stacks})"));
}

#[test]
fn a_loop_ends_by_its_condition_or_its_limit() {
    let program = "fn (%x: int32, %most: int32) {
        %0 = for (%t < %most, %v = %x, %go = %x < 20) while (%go) { (%v * 2, %v * 2 < 20, %v) };
        (%0.0, sum(%0.2), shape_of(%0.2)) }";
    assert_gives(program, "(3, 10)", "(24, 21, [3])");
    assert_gives(program, "(3, 2)", "(12, 9, [2])");
    assert_gives(program, "(30, 10)", "(30, 0, [0])");
    assert_gives(program, "(3, -1)", "(3, 0, [0])");
}

#[test]
fn an_extent_may_change_where_the_type_says_so() {
    let program = |annotation: &str| {
        format!(
            "fn (%x: Tensor[(2), int32]) {{ for (%t < 3, %all{annotation} = %x) {{ (concatenate((%all, sum(%all, keepdims=True))),) }} }}"
        )
    };
    assert_gives(&program(": Tensor[(?), int32]"), "[1, 2]", "[1, 2, 3, 6, 12]");
    assert_refused(&program(""), "[1, 2]", "annotate it, with `?`");
    let named = "fn () { for (%t < 3, %all: Tensor[(m), int32] = [5]) {
        (concatenate((%all, dimensions(values=[m], shape=[1], dtype=\"int32\"))),) } }";
    assert_gives(named, "()", "[5, 1, 2, 3]");
}

#[test]
fn loops_nest_and_hold_branches_closures_and_references() {
    let nested = "fn (%n: int64) { for (%i < %n) {
        (for (%j < %i, %s = 0i64) { (if (%j == 1i64) { %s } else { %s + %i * 10i64 + %j },) }.0,) } }";
    assert_gives(nested, "4i64", "[0i64, 10i64, 20i64, 62i64]");
    let effects = "def @main() { let %count = ref(0);
        let %add = fn (%v: int32) { ref_write(%count, ref_read(%count) + %v); ref_read(%count) };
        let %all = for (%t < 3) { (%add(2),) }; (%all.0, ref_read(%count)) }";
    assert_gives(effects, "()", "([2, 4, 6], 6)");
}

#[test]
fn what_is_the_same_in_every_pass_is_computed_only_if_there_is_one() {
    let program = "fn (%x: Tensor[(2), int32], %i: int32, %n: int32) {
        for (%t < %n, %s = 0) { (%s + take(%x, %i, mode=\"fast\"),) } }";
    assert_gives(program, "([4, 5], 1, 3)", "15");
    assert_gives(program, "([4, 5], 9, 0)", "0");
    assert_refused(program, "([4, 5], 9, 1)", "out of range");
}

#[test]
fn a_key_is_drawn_where_it_is_written() {
    let program = "fn () { %0 = random.key(); for (%t < 2) { (%0, random.key(), random.key()) } }";
    let stacks = parse(program).compile(&Options::new()).unwrap().run(&[]).unwrap();
    let mut keys: Vec<i64> = stacks.iter().flat_map(|stack| stack.to_vec().unwrap()).collect();
    assert_eq!(keys[0], keys[1]);
    keys.sort_unstable();
    keys.dedup();
    assert_eq!(keys.len(), 5);
}

#[test]
fn malformed_loops_are_refused() {
    for (program, words) in [
        ("for (%t < 3, %a = 1) { %a }", "must give a tuple"),
        ("for (%t < 3, %a = 1) { (1f,) }", "turns int32 into float32"),
        ("for (%t < 3f) { (1,) }", "limit must be an integer"),
        ("for (%t < 3, %a = (1, 2)) { (%a,) }", "only tensors"),
        ("for (%t, %a = 1) while (%a) { (%a,) }", "must be a bool"),
        ("for (%t, %a = 1) while (%a < 2) { (%a,) }", "carried variables"),
        ("for (%a = 1) { (%a,) }", "its counter"),
        ("for (%t < 3, %t = 1) { (%t,) }", "bound twice"),
        ("for (%t < 3, %a = %t) { (%a,) }", "not defined"),
        ("%1 = for (%t < 3) { %0 = %t + 1i64; (%0,) }; (%1, %0)", "outside its scope"),
        (
            "for (%t < 3) { (arange(0i64, %t, 1i64, dtype=\"int64\"),) }",
            "a slice of the shape [1] for a stack of [0]",
        ),
        ("for (%t < 1000000000000i64) { (ones(shape=[1000], dtype=\"int32\"),) }", "limit"),
    ] {
        assert_refused(program, "()", words);
    }
}

#[test]
fn an_endless_loop_is_cancelled() {
    for body in ["%a + 1", "%a"] {
        let compiled =
            parse(&format!("for (%t, %a = 1) {{ ({body},) }}")).compile(&Options::new()).unwrap();
        let cancel = Cancel::new();
        let switch = cancel.clone();
        std::thread::spawn(move || switch.cancel());
        assert!(matches!(compiled.run_cancellable(&[], &cancel), Err(Error::Cancelled)));
    }
}

#[test]
fn tail_calls_become_loops() {
    for (function, call, input, expected) in [
        ("(%n: int32, %s: int32) { if (%n == 0) { %s } else { @f(%n - 1, %s + %n) } }", "%x, 0", "4", "10"),
        // What the test computes is used by both arms.
        ("(%v: int32) { let %w = %v * 3; if (%w < 50) { @f(%w + 1) } else { (%v, %w) } }", "%x", "1", "(40, 120)"),
        (
            "(%v: int32, %steps: int32) { if (%v == 1) { %steps } else if (mod(%v, 2) == 0) { @f(%v / 2, %steps + 1) }
              else { @f(%v * 3 + 1, %steps + 1) } }",
            "%x, 0",
            "27",
            "111",
        ),
        (
            "(%all: Tensor[(n), int32], %most: int32) -> Tensor[(?), int32] { if (sum(%all) > %most) { %all } else {
              @f(concatenate((%all, dimensions(values=[n], shape=[1], dtype=\"int32\"))), %most) } }",
            "[1], %x",
            "5",
            "[1, 1, 2, 3]",
        ),
    ] {
        let program = format!("def @f{function} def @main(%x: int32) {{ @f({call}) }}");
        assert!(has_become_a_loop(&program), "{program}");
        assert_gives(&program, input, expected);
    }
    let closure = "fn (%x: int32) { let %f = fn (%i: int32, %s: int32) -> (int32, int32) {
        if (%i < %x) { %f(%i + 1, %s + %x) } else { (%i, %s) } }; %f(0, 1) }";
    assert!(has_become_a_loop(closure));
    assert_gives(closure, "3", "(3, 10)");
}

#[test]
fn other_recursion_stays_as_it_is() {
    let program = "def @f(%n: int32) -> int32 { if (%n == 0) { 0 } else { @f(%n - 1) + %n } } def @main(%x: int32) { @f(%x) }";
    assert!(!has_become_a_loop(program));
    assert_gives(program, "4", "10");
}

#[test]
fn a_loop_is_compiled_once_for_every_length() {
    let program = "fn (%x: Tensor[(n), float32]) { for (%t < n, %h = 0f) { (%h * 0.5f + take(%x, %t), %h) } }";
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let before = compiled.compilations();
    assert_eq!(compiled.run(&tensors("[4f, 8f]")).unwrap(), tensors("(10f, [0f, 4f])"));
    let long = compiled.run(&[Array::vector(vec![1f32; 50_000])]).unwrap();
    assert_eq!((&long[0], long[1].shape()), (&Array::scalar(2f32), &[50_000][..]));
    assert_eq!(compiled.compilations(), before);
}

#[test]
fn a_limit_follows_a_broadcast_either_way() {
    let program = "fn (%x: Tensor[(n), int32], %z: Tensor[(m), int32]) { %0 = %x + %z;
        for (%t < take(shape_of(%0), 0, axis=0), %s = 0) { (%s + take(%0, %t, axis=0), %s) } }";
    assert_gives(program, "([10], [1, 2, 3])", "(36, [0, 11, 23])");
    assert_gives(program, "([1, 2, 3], [10])", "(36, [0, 11, 23])");
}

#[test]
fn what_only_a_pass_needs_waits_for_one() {
    let program = "fn (%x: Tensor[(n), int32], %k: int32) {
        %0 = take(%x, %k + 1, axis=0, mode=\"fast\");
        let %f = fn (%i: int32, %a: int32) -> int32 { if (%i < %k) { %f(%i + 1, %a + %0) } else { %a } };
        %f(0, 7) }";
    assert_gives(program, "([5], 0)", "7");
    assert_gives(program, "([5, 6, 7, 8], 2)", "23");
}

#[test]
fn later_passes_find_their_tensors_and_report_their_faults() {
    let program = "fn (%x: Tensor[(n, 2), int32], %passes: int32) {
        for (%t < %passes, %a = [0, 1], %b = [1, 1]) {
          %0 = take(%x, %t, axis=0, mode=\"fast\") + %a; %1 = sum(%0); (%b, %0 + %1, %1, %b) } }";
    let x = "[[1, 0], [0, 1], [1, 1], [0, 0], [2, 0]]";
    assert_gives(
        program,
        &format!("({x}, 5)"),
        "([13, 14], [40, 38], [2, 3, 8, 9, 26], [[1, 1], [3, 3], [4, 5], [12, 12], [13, 14]])",
    );
    let compiled = parse(program).compile(&Options::new()).unwrap();
    let fault = compiled.run(&tensors(&format!("({x}, 6)"))).unwrap_err().to_string();
    assert!(fault.contains("take: index 5 is out of range"), "{fault}");
}
