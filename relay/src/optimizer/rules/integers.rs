//! The algebra of integers. They wrap, which keeps the laws of a ring; floats have none of these.

use super::{Rule, exact};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        exact("integer-common-factor", "?f@add|subtract(%x * %a, %x * %b) => %x * ?f(%a, %b) if is_integer(%x)"),
        // Regrouping is limited to these cases, since in general it would swamp the e-graph.
        exact("integer-constants-gather", "?f@add|multiply|bitwise_and|bitwise_or|bitwise_xor(?f(%x, %a), %b) => ?f(%x, ?f(%a, %b)) if is_integer(%x), is_constant(%a), is_constant(%b), not is_constant(%x), grows_neither(%a, %b)"),
        exact("integer-zero", "multiply|bitwise_and(%x, 0) => broadcast_to(0, shape=shape(%out)) if is_integer(%x)"),
        exact("integer-zero", "subtract|bitwise_xor(%x, %x) => broadcast_to(0, shape=shape(%out)) if is_integer(%x)"),
        exact("integer-terms-cancel", "%x + %y - %y => %x if is_integer(%x)"),
        exact("integer-terms-cancel", "%x - %y + %y => %x if is_integer(%x)"),
        exact("integer-terms-cancel", "bitwise_xor(bitwise_xor(%x, %y), %y) => %x if is_integer(%x)"),
    ]
}
