//! The conditions that a rule can name.

use tenon_te::schedules::estimate;
use tenon_te::{DType, Scalar};

use super::matching::is_same;
use super::{Helper, Kind, Value};
use crate::ops::{Convolution, Matmul, Pool, Reduce, Window, is_reshape, spatial_axes};
use crate::optimizer::axes::{self, geometry, output_channels};
use crate::optimizer::{Call, Class};
use crate::{AttributeValue, Dim};

/// A row of the table. Its test is a `bool`, and may give up with `?`.
macro_rules! condition {
    ($usage:literal, $doc:literal, |$arguments:ident| $test:expr) => {
        Helper {
            usage: $usage,
            doc: $doc,
            gives: Kind::Attribute,
            evaluate: |$arguments| Some(Value::Attribute(AttributeValue::Bool($test))),
        }
    };
}

pub(super) const IS_LITERAL: Helper =
    condition!("is_literal(%x)", "it is a constant as it stands", |a| a.tensor(0).is_literal());

#[rustfmt::skip]
pub(super) const ALL: &[Helper] = &[
    condition!("is_constant(%x)", "it is computed from constants alone", |a| a.tensor(0).is_constant()),
    IS_LITERAL,
    condition!("is_float(%x)", "its elements are floats", |a| a.tensor(0).dtype().is_float()),
    condition!("is_integer(%x)", "its elements are integers", |a| a.tensor(0).dtype().is_int()),
    condition!("is_bool(%x)", "its elements are `bool`", |a| a.tensor(0).dtype() == DType::Bool),
    condition!("is_wide_float(%x)", "its elements are `float32` or `float64`", |a| is_wide_float(a.tensor(0).dtype())),
    condition!("is_single(%x)", "it has one element", |a| a.tensor(0).is_single()),
    condition!("is_zero(%x)", "its elements are all 0, or all -0", |a| a.tensor(0).number()? == 0.0),
    condition!("is_positive(%x)", "its elements are known, and above 0", |a| all(a.tensor(0), |x| x > 0.0)),
    condition!("is_small(%x)", "its elements are known, and within 16 of 0", |a| all(a.tensor(0), |x| x.abs() <= 16.0)),
    condition!("is_scale(%x, ?f)", "as a factor or divisor of ?f, it cannot push a weight out of range", |a| is_scale(a.tensor(0), a.call(1))),
    condition!("is_power_of_two(%x)", "it is one float, whose inverse is exact", |a| is_power_of_two(a.tensor(0))?),
    condition!("is_product(%x)", "it is a matrix product or a convolution, perhaps times a number", |a| axes::is_rounded(a.tensor(0))),
    condition!("has_rank(%x, ?n)", "it has this many axes", |a| a.tensor(0).rank() == a.attribute::<usize>(1)?),
    condition!("same_shape(%x, %y)", "they have one shape", |a| a.tensor(0).shape() == a.tensor(1).shape()),
    condition!("grows_neither(%x, %y)", "they have one shape, or one of them has one element", |a| grows_neither(a.tensor(0), a.tensor(1))),
    condition!("same_rows(%x, %y)", "their last axes have one extent", |a| a.tensor(0).shape().last()? == a.tensor(1).shape().last()?),
    condition!("is_smaller(%x, %y)", "the first is likely to have fewer elements", |a| size(a.tensor(0)) < size(a.tensor(1))),
    condition!("casts_alike(%x, %y, %z)", "a cast from the first to the third may skip the second", |a| casts_alike([0, 1, 2].map(|own| a.tensor(own).dtype()))),
    condition!("is_equal(?a, ?b)", "the two values are the same", |a| is_same(&a.attribute(0)?, &a.attribute(1)?)),
    condition!("is_ordered(?a, ?b)", "neither number is NaN, and the first is not the greater", |a| is_ordered(a.attribute(0)?, a.attribute(1)?)),
    condition!("same_name(?f, ?g)", "they are one operator, whatever their attributes", |a| a.call(0).op.name() == a.call(1).op.name()),
    condition!("regroups(?f)", "its operands and result are all `float32`, or all `float64`", |a| axes::regroups(a.call(0))),
    condition!("moves_nothing(?f)", "it is a transpose of axes of extent 1, or a reduction over them", |a| moves_nothing(a.call(0))?),
    condition!("swaps_last_axes(?f)", "it is a transpose of the last two axes", |a| swaps_last_axes(a.call(0))?),
    condition!("is_pointwise(?f)", "it is a convolution that reads one place for each, and keeps the layout", |a| is_pointwise(a.call(0))?),
    condition!("is_plain(?f)", "it is a convolution with one group and the default layouts", |a| is_plain(a.call(0))?),
    condition!("compose_smaller(?g, ?f)", "these two products in a row could have one weight, smaller than theirs", |a| compose_smaller(a.call(0), a.call(1))?),
    condition!("may_pay(%a, %b, %c, %ab, %abc)", "to multiply %b by %c first could lead to less work", |a| may_pay([0, 1, 2, 3, 4].map(|own| a.tensor(own)))?),
    condition!("same_places(?f, ?g)", "the pool ?f slides along the spatial axes of the convolution ?g", |a| pooled_axes(a.call(0))? == geometry(a.call(1))?.data.spatial_positions().ok()?),
    condition!("always_reads(?f)", "no window of this pool or convolution lies wholly in the padding", |a| windows(a.call(0))?.iter().all(reads_something)),
    condition!("passes_through(%x, ?f)", "it is the same at all places, and the pool ?f averages no padding", |a| passes_through(a.tensor(0), a.call(1))?),
];

fn is_wide_float(dtype: DType) -> bool {
    dtype.is_float() && dtype.size() > 2
}

fn grows_neither(a: Class, b: Class) -> bool {
    a.is_single() || b.is_single() || a.shape() == b.shape()
}

fn size(x: Class) -> i64 {
    estimate(&x.ty().size())
}

fn all(x: Class, test: impl Fn(f64) -> bool) -> bool {
    const MOST_ELEMENTS: usize = 1 << 16;
    x.elements().is_some_and(|all| {
        all.len() <= MOST_ELEMENTS && all.scalars().all(|own| test(own.to_f64()))
    })
}

/// An infinite scale would turn a sum into one of infinities of both signs, and a tiny or a huge one
/// could push a weight out of range. `float16` has too little range to risk any.
fn is_scale(scale: Class, call: &Call) -> bool {
    let is_moderate =
        |own: f64| (1e-12..=1e12).contains(&own.abs()) || (own == 0.0 && call.op.is_commutative());
    is_wide_float(scale.dtype()) && all(scale, is_moderate)
}

fn is_power_of_two(x: Class) -> Option<bool> {
    let number = x.number().filter(|_| x.dtype().is_float())?;
    let has_inverse = Scalar::from_f64(x.dtype(), 1.0 / number).to_f64() == 1.0 / number;
    Some(number.is_normal() && number.to_bits() << 12 == 0 && has_inverse)
}

/// Whether every value of one type is a value of another.
fn holds_all(wide: DType, narrow: DType) -> bool {
    match (narrow.is_float(), wide.is_float()) {
        _ if !DType::COMMON.contains(&wide) => false,
        _ if narrow == DType::Bool => true,
        (true, false) => false,
        _ if narrow == DType::F8E8M0 => wide.size() >= 4,
        (false, false) => wide.size() > narrow.size() && (wide.is_signed() || !narrow.is_signed()),
        (_, true) => wide.size() > narrow.size(),
    }
}

fn casts_alike([from, between, to]: [DType; 3]) -> bool {
    // A float saturates on its way to an integer, where an integer would wrap.
    holds_all(between, from)
        && (from.is_float() == between.is_float()
            || !to.is_int()
            || to == from
            || holds_all(to, from))
}

fn is_ordered(least: f64, greatest: f64) -> bool {
    least <= greatest && least.total_cmp(&greatest).is_le()
}

fn moves_nothing(call: &Call) -> Option<bool> {
    let x = call.operands.first()?;
    Some(match call.of::<Reduce>() {
        Some(reduce) => reduce.axes(x.rank()).ok()?.iter().all(|&axis| x.shape()[axis] == Dim::ONE),
        None => is_reshape(x.shape(), &call.op.permutation(x.rank())?),
    })
}

fn swaps_last_axes(call: &Call) -> Option<bool> {
    let rank = Some(call.result.rank()).filter(|&rank| rank >= 2)?;
    Some(call.op.permutation(rank)? == axes::last_two_swapped(rank))
}

fn is_pointwise(call: &Call) -> Option<bool> {
    let geometry = geometry(call)?;
    Some(geometry.data == geometry.out && geometry.windows.iter().all(axes::is_pointwise))
}

fn is_plain(call: &Call) -> Option<bool> {
    let Convolution { groups, data_layout, kernel_layout, out_layout, .. } = call.of()?;
    Some(*groups == 1 && [data_layout, kernel_layout, out_layout].iter().all(|own| own.is_none()))
}

fn compose_smaller(first: &Call, second: &Call) -> Option<bool> {
    let [a, b] = [*first.operands.get(1)?, *second.operands.get(1)?];
    let between = estimate(&a.shape()[output_channels(first)?.1]) as f64;
    let (a, b) = (size(a) as f64, size(b) as f64);
    let can_compose = (first.op.is::<Matmul>() && second.op.is::<Matmul>())
        || (is_plain(first)?
            && is_plain(second)?
            && (is_pointwise(first)? || is_pointwise(second)?));
    Some(can_compose && a * b < between * between * (a + b))
}

/// A chain has cubically many groupings, so a step that changes nothing or doubles the work is not taken.
fn may_pay(tensors: [Class; 5]) -> Option<bool> {
    let split = |x: Class| {
        let (batch, matrix) = x.shape().split_at_checked(x.rank().checked_sub(2)?)?;
        Some(
            [batch, matrix]
                .map(|dims| dims.iter().map(|own| estimate(own) as f64).product::<f64>()),
        )
    };
    let [a, b, c, ab, abc] = tensors.map(split);
    let ([_, a], [b_batch, b], [c_batch, c], [ab_batch, ab], [batch, abc]) =
        (a?, b?, c?, ab?, abc?);
    // The extents that `b` shares with `a` and with `c`, whichever way each is stored.
    let near = (a * b / ab).sqrt();
    let far = b / near;
    let before = ab_batch * ab * near + batch * abc * far;
    let after = b_batch.max(c_batch) * b * c / far + batch * abc * near;
    let (middle, end) = (tensors[1], tensors[2]);
    let folds = middle.is_constant() && end.is_constant();
    Some(folds || (after < 2.0 * before && (after != before || middle.is_constant())))
}

fn pooled_axes(call: &Call) -> Option<Vec<usize>> {
    let pool = call.of::<Pool>()?;
    spatial_axes(call.result.ty(), &pool.layout, &None, pool.kind.rank()).ok()
}

fn windows(call: &Call) -> Option<Vec<Window>> {
    match call.of::<Pool>() {
        Some(pool) if !pool.ceil_mode => {
            Window::for_each_axis(&pool.pool_size, &pool.strides, &pool.dilation, &pool.padding)
                .ok()
        }
        _ => Some(geometry(call)?.windows),
    }
}

fn reads_something(window: &Window) -> bool {
    let margins = [&window.before, &window.after].map(|width| &window.size - 1 - width);
    axes::is_unpadded(window) || (window.dilation == 1 && margins.iter().all(Dim::is_nonnegative))
}

fn passes_through(x: Class, call: &Call) -> Option<bool> {
    let (pool, rank) = (call.of::<Pool>()?, call.result.rank());
    let is_flat = |&axis: &usize| {
        x.rank().checked_sub(rank - axis).is_none_or(|own| x.shape()[own] == Dim::ONE)
    };
    let averages_no_padding =
        !pool.count_include_pad || windows(call)?.iter().all(axes::is_unpadded);
    Some(averages_no_padding && pooled_axes(call)?.iter().all(is_flat))
}
