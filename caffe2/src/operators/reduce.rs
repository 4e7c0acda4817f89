//! Reductions, and the positions of extremes.

use super::row::prelude::*;

fn reduce<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let axes =
        c.ints("axes").filter(|axes| !axes.is_empty()).unwrap_or_else(|| (0..x.rank()).collect());
    x.reduce(&c.operator.kind, axes, c.int("keepdims") != Some(0))
}

/// Reduces the first axes or the last, as the operator's name says.
fn reduce_end<'g>(c: &Call<'g>) -> Blob<'g> {
    let (x, count) = (c.input(0), c.int("num_reduce_dim").unwrap_or(1));
    if !(0..=x.rank()).contains(&count) {
        return c.fail(format!("{} does not have {count} axes", x.ty()));
    }
    let kind = &c.operator.kind;
    let axes = if kind.contains("Front") { 0..count } else { x.rank() - count..x.rank() };
    x.reduce(&kind.replace("Front", "").replace("Back", ""), axes, false)
}

fn total<'g>(c: &Call<'g>, x: Blob<'g>) -> Blob<'g> {
    x.reduce(if c.flag("average") { "ReduceMean" } else { "ReduceSum" }, 0..x.rank(), false)
}

fn position<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let attributes =
        [int("axis", c.axis(x, "axis", -1)), int("keepdims", c.int("keepdims") != Some(0))];
    x.node(&c.operator.kind, &[], attributes)
}

/// The third result has the positions in the whole tensor.
fn top_k<'g>(c: &Call<'g>) -> Vec<Blob<'g>> {
    let x = c.input(0);
    let count = c
        .optional(1)
        .map_or_else(|| c.list([c.required("k", Call::count)]), |own| own.only().vector());
    let axis = || [int("axis", c.axis(x, "axis", -1))];
    if let Some((asked, extent)) = count.integers().zip(x.extent(c.axis(x, "axis", -1))) {
        c.require(
            asked.iter().all(|&asked| asked <= extent),
            format_args!("its \"k\" exceeds the axis's extent, {extent}"),
        );
    }
    let mut results = x.results("TopK", &[count], axis(), 2);
    if c.wanted.get(2) == Some(&true) {
        let positions = x.size(0..x.rank()).iota().reshape(&[x.shape()]);
        results.push(positions.node("GatherElements", &results[1..], axis()).vector());
    }
    results
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("ArgMax ArgMin", 1..=1, &["axis keepdims"], position),
    one("ReduceBackMax ReduceBackMean ReduceBackSum ReduceFrontMax ReduceFrontMean ReduceFrontSum", 1..=1, &["num_reduce_dim"], reduce_end),
    one("ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum", 1..=1, &["axes keepdims"], reduce),
    one("SumElements", 1..=1, &["average"], |c| total(c, c.input(0))),
    one("SumSqrElements", 1..=1, &["average"], |c| total(c, c.input(0) * c.input(0))),
    many("TopK", 1..=2, &["axis k"], top_k),
];
