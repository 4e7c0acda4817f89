//! Products regrouped and distributed. The cost decides which form is taken.

use super::{Rule, exact, rounding};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    let regrouping = |text| rounding("products-regroup", text).finite();
    vec![
        regrouping("matmul(%p@matmul(%a, %b, transpose_a=?p, transpose_b=?q), %c, transpose_b=?r) => matmul(%a, matmul(%b, %c, transpose_a=?q, transpose_b=?r), transpose_a=?p) if is_wide_float(%out), may_pay(%a, %b, %c, %p, %out)"),
        regrouping("matmul(%a, %p@matmul(%b, %c, transpose_a=?q, transpose_b=?r), transpose_a=?p) => matmul(matmul(%a, %b, transpose_a=?p, transpose_b=?q), %c, transpose_b=?r) if is_wide_float(%out), may_pay(%c, %b, %a, %p, %out)"),
        regrouping("matmul(%p@matmul(%b, %a, transpose_a=?q, transpose_b=?p), %c, transpose_a=True, transpose_b=?r) => matmul(%a, matmul(%b, %c, transpose_a=opposite(?q), transpose_b=?r), transpose_a=opposite(?p)) if is_wide_float(%out), may_pay(%a, %b, %c, %p, %out)"),
        regrouping("matmul(%a, %p@matmul(%c, %b, transpose_a=?r, transpose_b=?q), transpose_a=?p, transpose_b=True) => matmul(matmul(%a, %b, transpose_a=?p, transpose_b=opposite(?q)), %c, transpose_b=opposite(?r)) if is_wide_float(%out), may_pay(%c, %b, %a, %p, %out)"),
        rounding("convolutions-compose", "?f@convolution(?g@convolution(%x, %v), %w) => ?g(%x, composed(?g, ?f)) if is_pointwise(?f), compose_smaller(?g, ?f), regroups(?f), regroups(?g)"),
        rounding("convolutions-compose", "?f@convolution(?g@convolution(%x, %v), %w) => ?f(%x, composed(?g, ?f)) if is_pointwise(?g), always_reads(?f), compose_smaller(?g, ?f), regroups(?f), regroups(?g)"),

        rounding("common-operand", "?g@add|subtract(?f@product(%x, %v), ?f(%x, %w)) => ?f(%x, ?g(%v, %w)) if regroups(?f), same_shape(%v, %w)"),
        rounding("common-operand", "?g@add|subtract(?f@product(%x, %w), ?f(%y, %w)) => ?f(?g(%x, %y), %w) if regroups(?f), same_shape(%x, %y)"),
        // A sum is multiplied out only if one term is a product, whose rounding has cost what a cancellation would.
        rounding("product-distributes", "?f@matmul(?g@add|subtract(%a, %p), %v) => ?g(?f(%a, %v), ?f(%p, %v)) if is_product(%p), is_smaller(%out, %p), same_shape(%a, %p), regroups(?f)"),
        rounding("product-distributes", "?f@matmul(%v, ?g@add|subtract(%a, %p)) => ?g(?f(%v, %a), ?f(%v, %p)) if is_product(%p), is_smaller(%out, %p), same_shape(%a, %p), regroups(?f)"),
        rounding("product-distributes", "?f@matmul(%p - %a, %v) => ?f(%p, %v) - ?f(%a, %v) if is_product(%p), is_smaller(%out, %p), same_shape(%a, %p), regroups(?f)"),
        rounding("product-distributes", "?f@matmul(%v, %p - %a) => ?f(%v, %p) - ?f(%v, %a) if is_product(%p), is_smaller(%out, %p), same_shape(%a, %p), regroups(?f)"),

        // These clear the way between two products.
        rounding("scale-leaves-chain", "?f@matmul(?g@multiply|divide(%p@matmul(%a, %b, ..), %s), %c) => ?g(?f(%p, %c), %s) if has_rank(%s, 0), is_scale(%s, ?g), regroups(?f), not is_constant(%b)"),
        rounding("scale-leaves-chain", "?f@matmul(%a, ?g@multiply|divide(%p@matmul(%b, %c, ..), %s)) => ?g(?f(%a, %p), %s) if has_rank(%s, 0), is_scale(%s, ?g), regroups(?f), not is_constant(%c)"),
        exact("product-before-reshape", "?f@matmul(%y@reshape(%x, ..), %w, transpose_a=False) => reshape_like(?f(%x, %w), %out) if has_rank(%w, 2), same_rows(%x, %y)"),
    ]
}
