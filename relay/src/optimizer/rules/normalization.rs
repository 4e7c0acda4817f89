//! Layer normalisation, RMS normalisation and softmax, spelled out.

use super::{Rule, rounding};

#[rustfmt::skip]
pub fn rules() -> Vec<Rule> {
    vec![
        rounding("rms-norm", "%x / sqrt(?f@mean(%x * %x) + %e) => nn.rms_norm(%x, filled(?f, 1f), axis=only_axis(?f), epsilon=value(%e))"),
        rounding("rms-norm", "%x * rsqrt(?f@mean(%x * %x) + %e) => nn.rms_norm(%x, filled(?f, 1f), axis=only_axis(?f), epsilon=value(%e))"),
        rounding("layer-norm", "nn.rms_norm(%x - ?f@mean(%x), %g, axis=?a, epsilon=?e) => nn.layer_norm(%x, %g, filled(?f, -0f), axis=?a, epsilon=?e) if is_equal(only_axis(?f), ?a)"),
        rounding("norm-takes-scale", "?f@nn.rms_norm(%x, 1f) * %g => ?f(%x, as_vector(%g, ?f))"),
        rounding("norm-takes-scale", "?f@nn.layer_norm(%x, 1f, %b) * %g => ?f(%x, as_vector(%g, ?f), %b) if is_zero(%b)"),
        rounding("norm-takes-shift", "?f@nn.layer_norm(%x, %g, %z) + %b => ?f(%x, %g, as_vector(%b, ?f)) if is_zero(%z)"),
        // Without the maximum subtracted the quotient overflows where softmax does not, so it is left alone.
        rounding("softmax", "%e@exp(%x - ?g@max(%x)) / ?f@sum(%e) => nn.softmax(%x, axis=only_axis(?f)) if is_equal(only_axis(?f), only_axis(?g))"),
        rounding("softmax", "%d@(%x - ?g@max(%x)) - log(?f@sum(exp(%d))) => nn.log_softmax(%x, axis=only_axis(?f)) if is_equal(only_axis(?f), only_axis(?g))"),
    ]
}
