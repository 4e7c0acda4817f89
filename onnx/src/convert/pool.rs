//! Pools.

use ops::{Pool, PoolKind, ReduceKind, Window};

use crate::converter::prelude::*;
use crate::shared::windows::{dims, same_padding, windows};

/// The node's pool, and how many places it has on each spatial axis.
fn pool(n: &Node, x: Value, maximum: bool) -> Result<(Pool, Vec<Dim>), Fault> {
    let windows = windows(n, x, &n.required("kernel_shape", dims)?)?;
    let ceil_mode = n.flag("ceil_mode") && same_padding(n).is_none();
    // Unlike Relay, the standard drops a last window that would start beyond the elements.
    let count = |(window, extent): (&Window, Dim)| match ceil_mode {
        true => {
            window.count(&extent, true).minimum((extent + &window.before).ceil_div(window.stride))
        }
        false => window.count(&extent, false),
    };
    let pool = Pool::sliding(PoolKind::of(maximum, windows.len())?, &windows);
    Ok((
        Pool { ceil_mode, count_include_pad: n.flag("count_include_pad"), ..pool },
        windows.iter().zip(x.dims_from(2)).map(count).collect(),
    ))
}

fn cropped<'f>(x: Value<'f>, counts: &[Dim]) -> Value<'f> {
    counts.iter().zip(2..).fold(x, |x, (count, axis)| x.slice(axis, 0, count))
}

pub(super) fn average_pool<'f>(n: &Node<'f>, x: Value<'f>) -> One<'f> {
    let (pool, counts) = pool(n, x, false)?;
    Ok(cropped(x.apply(pool), &counts))
}

fn max_pool<'f>(n: &Node<'f>) -> Many<'f> {
    let (x, (pool, counts)) = (n.input(0), pool(n, n.input(0), true)?);
    let values = cropped(x.apply(pool.clone()), &counts);
    if !n.wants(1) {
        return Ok(vec![values]);
    }
    let mut positions = cropped(
        x.apply(ops::PoolCompanion::of(ops::PoolCompanionKind::MaxPosition, &pool)),
        &counts,
    );
    let mut spatial = x.dims_from(2);
    let plane: Dim = spatial.iter().product();
    if n.flag("storage_order") {
        spatial.reverse();
        let column_major = n.builder.iota(&plane).reshape(&spatial).apply(ops::Transpose::new());
        positions = column_major.flatten().take(positions, 0);
    }
    let planes = n.builder.iota(&(x.dim(0) * x.dim(1))).reshape(&x.dims_to(2));
    Ok(vec![values, positions + planes.along(0, x.rank()) * &plane])
}

/// The `p`-norm, given a function that sums.
fn norm<'f>(n: &Node<'f>, sum: impl FnOnce(Value<'f>) -> Value<'f>) -> Value<'f> {
    let order = if n.opset < 2 { n.float_or("p", 2.0) } else { n.count("p").unwrap_or(2) as f64 };
    let x = n.input(0);
    sum(x.widen().abs().pow(order)).pow(1.0 / order).cast(x.dtype())
}

fn lp_pool<'f>(n: &Node<'f>) -> One<'f> {
    let (pool, counts) = pool(n, n.input(0), false)?;
    // With room for a whole last window, the mean times the size is the sum.
    let roomy = |window: Window| Window { after: &window.after + window.stride, ..window };
    let windows: Vec<Window> = pool.windows()?.into_iter().map(roomy).collect();
    let means = Pool { count_include_pad: true, ..Pool::sliding(pool.kind, &windows) };
    Ok(norm(n, |powers| {
        cropped(powers.apply(means), &counts) * &pool.pool_size.iter().product::<Dim>()
    }))
}

pub(super) fn over_space(x: Value<'_>, kind: ReduceKind) -> Value<'_> {
    x.reduce(kind, &(2..x.rank()).collect::<Vec<_>>(), true)
}

fn max_unpool<'f>(n: &Node<'f>) -> One<'f> {
    let [x, positions] = n.inputs();
    let windows = windows(n, x, &n.required("kernel_shape", dims)?)?;
    let spread =
        windows.iter().zip(x.dims_from(2)).map(|(window, extent)| window.transposed_count(&extent));
    let shape = match n.optional(2) {
        Some(_) => n.shape_in(2)?,
        None => x.dims_to(2).into_iter().chain(spread).collect(),
    };
    let zeros = n.builder.full(&[shape.iter().product()], x.dtype(), 0.0);
    let positions = n.below("the indices", positions, &zeros.size());
    Ok(zeros
        .apply_with(ops::ScatterElements::new(), &[positions.flatten(), x.flatten()])
        .reshape(&shape))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("AveragePool", 1, "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", |n| average_pool(n, n.input(0))),
    one("GlobalAveragePool", 1, "", |n| Ok(over_space(n.input(0), ReduceKind::Mean))),
    one("GlobalLpPool", 1, "p", |n| Ok(norm(n, |powers| over_space(powers, ReduceKind::Sum)))),
    one("GlobalMaxPool", 1, "", |n| Ok(over_space(n.input(0), ReduceKind::Max))),
    one("LpPool", 1, "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool),
    many("MaxPool", 1, "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool),
    one("MaxUnpool", 9, "kernel_shape pads strides", max_unpool),
];
