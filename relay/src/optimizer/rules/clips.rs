//! `clip`, which `nn.relu` is, and `minimum` and `maximum` with a number.
//!
//! With a NaN for a bound, or crossed bounds, a clip is not the nearest point of an interval. Nor
//! is it for `bool`, to which negative and positive bounds alike are cast as true.

use super::{Rule, exact};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        exact("bound-is-clip", "maximum(%x, %c) => clip(%x, a_min=value(%c), a_max=inff) if is_ordered(value(%c), inff), not is_bool(%x)"),
        exact("bound-is-clip", "minimum(%x, %c) => clip(%x, a_min=-inff, a_max=value(%c)) if is_ordered(-inff, value(%c)), not is_bool(%x)"),
        exact("clips-merge", "clip(clip(%x, a_min=?a, a_max=?b), a_min=?c, a_max=?d) => clip(%x, a_min=clamped(?a, ?c, ?d), a_max=clamped(?b, ?c, ?d)) if is_ordered(?a, ?b), is_ordered(?c, ?d), not is_bool(%x)"),
        exact("clip-is-open", "clip(%x, a_min=-inff, a_max=inff) => %x if not is_bool(%x)"),
    ]
}
