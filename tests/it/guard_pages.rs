//! No kernel touches a byte outside its buffers. `runtime/src/kernel/guard.rs` describes the mode.

use crate::process::rerun;

#[test]
fn the_operators_stay_inside_their_buffers() {
    rerun("every_operator_passes_its_examples", "TENON_GUARD_PAGES");
}

#[test]
fn the_random_programs_stay_inside_their_buffers() {
    rerun("machine_code_agrees_with_the_interpreter", "TENON_GUARD_PAGES");
}

#[test]
fn the_random_computes_stay_inside_their_buffers() {
    rerun("a_random_compute_is_right_or_refused", "TENON_GUARD_PAGES");
}

#[test]
fn the_parts_of_a_concatenation_stay_inside_it() {
    rerun("the_parts_of_a_concatenation_are_computed_in_place", "TENON_GUARD_PAGES");
}
