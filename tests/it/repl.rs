//! The REPL, fed from a pipe.

use tenon::{Isa, testing};

use crate::command::folder;
use crate::support::{blocks, tenon, tenon_with_one_stream};

/// Marks where the output of one entry ends.
const SEPARATOR: &str = "-7777: int32\n";

/// Whether `found` has the lines of `expected`, in which `...` stands for any number of lines.
fn has_lines(found: &[String], expected: &[String]) -> bool {
    match expected {
        [] => found.is_empty(),
        [gap, rest @ ..] if gap.trim() == "..." => {
            (0..=found.len()).any(|skipped| has_lines(&found[skipped..], rest))
        }
        [line, rest @ ..] => found.first() == Some(line) && has_lines(&found[1..], rest),
    }
}

/// The lines of an entry's output, less what differs between machines: times and registers.
fn stable_lines(entry: &str, output: &str) -> Vec<String> {
    let stable = |line: &str| match entry {
        _ if line.starts_with("estimated time") => "estimated time".to_owned(),
        _ if entry.starts_with(":time") => {
            line.replace(|c: char| c.is_ascii_digit() || ".nµm".contains(c), "")
        }
        _ if entry.starts_with(":show asm") => {
            line.split_whitespace().take(2).last().unwrap_or_default().to_owned()
        }
        _ => line.trim_end().to_owned(),
    };
    output.trim_end().lines().map(stable).collect()
}

/// Feeds the REPL the lines of a transcript that have a prompt, and expects the other lines back.
fn replay(transcript: &str) {
    let mut entries: Vec<(String, String)> = Vec::new();
    for line in transcript.lines() {
        entries.extend(line.starts_with("tenon> ").then(Default::default));
        let (typed, expected) = entries.last_mut().unwrap();
        match line.strip_prefix("tenon> ").or(line.strip_prefix("  ...> ")) {
            Some(line) => *typed += &format!("{line}\n"),
            None => *expected += &format!("{line}\n"),
        }
    }
    let input: String = entries.iter().map(|(typed, _)| format!("{typed}-7777\n")).collect();
    let output = tenon_with_one_stream(folder().path(), &["repl"], &input);
    let mut outputs = output.split(SEPARATOR);
    for (typed, expected) in &entries {
        let found = outputs.next().unwrap_or_default();
        assert!(
            has_lines(&stable_lines(typed, found), &stable_lines(typed, expected)),
            "tenon> {typed}{found}\nis not\n{expected}"
        );
    }
}

#[test]
fn the_reference_is_true() {
    blocks(include_str!("../../docs/repl.md"), "console").into_iter().for_each(replay);
}

#[test]
fn the_page_on_schedules_is_true() {
    replay(&blocks(include_str!("../../docs/schedules.md"), "console").concat());
}

#[test]
fn the_tutorial_is_true() {
    if testing::host_isas().contains(&Isa::Avx2) {
        replay(&blocks(include_str!("../../docs/tutorial.md"), "console").concat());
    } else {
        eprintln!("skipped: the tutorial shows AVX2 code, which this processor lacks");
    }
}

#[test]
fn the_repl_loads_saves_and_keeps_closures() {
    replay(
        r#"tenon> def @main() { 1 } def @old() { @main() }
@main: fn () -> int32
@old: fn () -> int32
tenon> :load scale é.relay
@main: fn (Tensor[(n), float32], float32) -> (Tensor[(n), float32], int32)
tenon> :load %x x.npy
%x: Tensor[(2), float32]
tenon> let %y = @main(%x, 10f).0; @old()
%y: Tensor[(2), float32]
1: int32
tenon> :save %y "a b.npy"
tenon> :load %z a b.npy
%z: Tensor[(2), float32]
tenon> let %count = (let %n = ref(0f); fn () { ref_write(%n, ref_read(%n) + sum(%z)); ref_read(%n) })
%count: fn () -> float32
tenon> (%count(), %count())
(40f, 80f): (float32, float32)
tenon> :quit
tenon> 1"#,
    );
}

#[test]
fn an_entry_goes_on_until_it_is_whole() {
    replay(
        "tenon> def @f(%a: int32)
  ...> { %a }
@f: fn (int32) -> int32
tenon> let %k =
  ...> 1 +
  ...> 2
%k: int32
tenon> %0 = @f(%k);
  ...> %1 = %0 * %0;
  ...> if (%1 > 0) { %1 }
  ...> else { 0 }
9: int32
tenon> :save %k a(.npy
tenon> %k;
3: int32",
    );
}

#[test]
fn the_repl_carries_on_after_errors_and_keeps_its_bindings() {
    let input = "let %x = [1, 2];\nlet %x = exp(%x);\n:tpye %x\n:help sqeeze\n:set opt 7\n:grad %x %x\n%x\n:help clip\n:env\n(1,\n";
    let session = tenon(folder().path(), &["repl"], input);
    assert_eq!(session.code, Some(1));
    insta::assert_snapshot!(format!("{}\n{}", session.out, session.err));
}

#[test]
fn the_repl_shows_loops_and_times() {
    let session = tenon(
        folder().path(),
        &["repl"],
        "let %x = ones(shape=[99]);\n:set isa portable\n:show loops exp(%x)\n:time exp(%x)\n",
    );
    assert!(
        session.out.contains("for ") && session.out.contains("the median of"),
        "{}{}",
        session.out,
        session.err
    );
}

#[test]
fn an_illegal_step_is_underlined_and_changes_nothing() {
    let input = "let %x = ones(shape=[4, 9000]);
:schedule sum(%x, axis=1) split sum i0 2; parallel sum r0; unroll sum i0i
:schedule sum(%x, axis=1) split sum i0 2
:schedule vectorise sum r0
:schedule unroll sum i0i; unroll sum r0
:show schedule
sum(%x, axis=1)
let %x = [[1f]];
:schedule unroll sum i0i
:schedule argwhere(%x)
";
    insta::assert_snapshot!(tenon_with_one_stream(folder().path(), &["repl"], input));
}

#[test]
fn a_schedule_follows_its_names_or_says_that_it_cannot() {
    let entries = "let %m = ones(shape=[4, 8]);
        :schedule exp(%m) unroll exp i1
        let %m = ones(shape=[2, 6]);
        def @unrelated() { 1 }
        :show schedule exp(%m)
        let %m = ones(shape=[3]);
        :show schedule exp(%m)";
    let printed = tenon_with_one_stream(folder().path(), &["repl"], entries);
    let (before, after) = printed.split_once("%m: Tensor[(3), float32]\n").unwrap();
    assert!(before.ends_with("unroll exp i1\n") && !before.contains("note"), "{printed}");
    assert!(after.starts_with("note: `:schedule exp(%m) unroll exp i1` no longer"), "{printed}");
}

#[test]
fn steps_are_taken_back_one_by_one_or_not_at_all() {
    replay(
        "tenon> :undo
error: there is no schedule; `:schedule EXPR` starts one
tenon> let %x = ones(shape=[4, 2000]);
%x: Tensor[(4, 2000), float32]
tenon> :schedule negative(exp(%x)) split negative i1 4; unroll exp i1; compute_at exp negative i1o
exp: i0 i1
negative: i0 i1o i1i
tenon> :undo
error: that would leave an illegal step `unroll exp i1`: it makes 2000 copies, and the limit is 1024; take back more steps
tenon> :undo 4
error: the schedule has only 3 steps
tenon> :undo 0
error: expected `:undo`, or `:undo COUNT` with a positive number
tenon> :undo 2
took back `compute_at exp negative i1o`
took back `unroll exp i1`
exp: i0 i1
negative: i0 i1o i1i
tenon> :show schedule
...
split negative i1 4
tenon> :undo
took back `split negative i1 4`
exp: i0 i1
negative: i0 i1
tenon> :undo
error: the schedule has no steps",
    );
}

#[test]
fn each_command_and_each_step_has_help() {
    let help = |topic: &str| tenon(folder().path(), &["repl"], &format!(":help {topic}\n"));
    let list = help("").out;
    let commands: Vec<&str> =
        list.split_whitespace().filter(|word| word.starts_with(':')).collect();
    assert_eq!(commands.len(), 15, "{list}");
    for command in commands {
        let text = help(command).out;
        assert!(text.starts_with(command) && text.lines().count() > 1, "{text}");
        assert!(include_str!("../../docs/repl.md").contains(&format!("`{command}")), "{command}");
    }
    let steps = help("schedule").out;
    let documented = include_str!("../../docs/schedules.md")
        .lines()
        .filter_map(|line| line.strip_prefix("| [`"));
    let verbs = documented.map(|row| row.split(' ').next().unwrap());
    let listed = steps.split_once("The steps:\n").unwrap().1.lines();
    assert!(verbs.eq(listed.map(|line| line.split_whitespace().next().unwrap())), "{steps}");
    assert!(help(":shedule").err.contains("did you mean `:schedule`?"));
}
