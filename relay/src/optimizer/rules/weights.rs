//! What can be folded into a product or a convolution, from after it or from before. A batch
//! normalisation expands to a scale and a bias, so these rules fold it too.
//!
//! A shift moves forward only off a term that has been rounded already. Off an input, as in
//! `matmul(%x - 1000f, %w)`, it would turn an exact difference into a cancellation.

use super::{Rule, exact, rounding};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        rounding("scale-into-weight", "?g@multiply|divide(?f@product(%x, %w), %s) => ?f(%x, ?g(%w, per_output(%s, ?f))) if is_constant(%w), is_scale(%s, ?g), not is_constant(%x)"),
        rounding("scale-into-bias", "?g@multiply|divide(%p + %b, %s) => ?g(%p, %s) + ?g(%b, %s) if is_constant(%b), is_scale(%s, ?g), is_product(%p)"),
        rounding("scale-before-relu", "?f@clip(%p, a_min=0f, a_max=inff) * %s => ?f(%p * %s) if is_positive(%s), is_small(%s), is_wide_float(%p), is_product(%p)"),
        rounding("biases-merge", "%p + %a + %b => %p + (%a + %b) if is_constant(%a), is_constant(%b), is_wide_float(%p), is_product(%p)"),
        rounding("scale-into-next-weight", "?f@product(%y@?g@multiply|divide(%x, %s), %w) => ?f(%x, ?g(%w, per_input(%s, ?f))) if is_constant(%w), is_scale(%s, ?g), regroups(?f), same_shape(%x, %y)"),
        rounding("shift-into-next-bias", "?f@product(%y@?h@add|subtract(%p@?g@product(%x, %v), %b), %w) => ?h(?f(%p, %w), ?f(one_window(%b, ?f), %w)) if is_constant(%b), is_constant(%w), regroups(?f), same_shape(%p, %y), compose_smaller(?g, ?f)"),
        rounding("shift-into-next-bias", "?f@product(%y@(%p@(%x * %s) + %b), %w) => ?f(%p, %w) + ?f(one_window(%b, ?f), %w) if is_small(%b), is_constant(%s), is_constant(%w), regroups(?f), same_shape(%p, %y)"),
        exact("padding-into-convolution", "?f@convolution(?g@nn.pad(%x, 0, pad_mode=\"constant\"), %w) => ?f(%x, %w, padding=padded(?f, ?g))"),
        exact("transpose-into-product", "?f@matmul(?g@transpose(%a), %b, transpose_a=?t) => ?f(%a, %b, transpose_a=opposite(?t)) if swaps_last_axes(?g)"),
        exact("transpose-into-product", "?f@matmul(%a, ?g@transpose(%b), transpose_b=?t) => ?f(%a, %b, transpose_b=opposite(?t)) if swaps_last_axes(?g)"),
    ]
}
