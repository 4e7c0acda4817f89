//! Operations that change nothing, and casts that lose nothing.

use super::{Rule, exact, rounding};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        // Adding 0 turns -0 into 0, so only adding -0 and subtracting 0 leave every float alone.
        exact("neutral-operand", "%x + -0f => %x"),
        exact("neutral-operand", "subtract|logical_or|logical_xor|bitwise_or|bitwise_xor|left_shift|right_shift(%x, 0) => %x"),
        exact("neutral-operand", "multiply|divide|power|logical_and(%x, 1) => %x"),
        exact("involution", "?f@negative|logical_not|bitwise_not(?f(%x)) => %x"),
        exact("idempotent", "?f@abs|sign|floor|ceil|trunc|round|round_even(%y@?f(%x)) => %y"),
        exact("idempotent", "maximum|minimum|logical_and|logical_or|bitwise_and|bitwise_or(%x, %x) => %x"),
        exact("signs-cancel", "%x + negative(%y) => %x - %y"),
        exact("signs-cancel", "%x - negative(%y) => %x + %y"),
        exact("signs-cancel", "?f@multiply|divide(negative(%x), negative(%y)) => ?f(%x, %y) if is_float(%x)"),
        exact("signs-cancel", "abs(negative(%x)) => abs(%x) if is_float(%x)"),
        exact("casts-merge", "?f@cast(%y@cast(%x, ..)) => ?f(%x) if casts_alike(%x, %y, %out)"),
        exact("choice-is-known", "where(True, %x, %y) => %x"),
        exact("choice-is-known", "where(False, %x, %y) => %y"),
        exact("choice-is-known", "where(%c, %x, %x) => %x"),
        exact("divide-by-power-of-two", "%x / %c => %x * inverse(%c) if is_power_of_two(%c)"),
        exact("square", "power(%x, 2) => %x * %x"),
        rounding("cube", "power(%x, 3) => %x * %x * %x"),
    ]
}
