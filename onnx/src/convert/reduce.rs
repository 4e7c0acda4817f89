//! Reductions and running totals.

use ops::{ArgKind, ReduceKind, ScanKind, UnaryKind};

use crate::converter::prelude::*;
use crate::shared::arithmetic::through_floats;
use crate::shared::axes::distinct_axes;

/// The axes that a node reduces, and whether they stay.
struct Reduction {
    axes: Vec<usize>,
    keepdims: bool,
}

impl Reduction {
    fn of(n: &Node) -> Result<Self, Fault> {
        let rank = n.input(0).rank();
        let axes = match n.demand_list("axes", 1)?.filter(|axes| !axes.is_empty()) {
            Some(axes) => distinct_axes(n.input(0), axes),
            None if n.flag("noop_with_empty_axes") => Vec::new(),
            None => (0..rank).collect(),
        };
        Ok(Self { axes, keepdims: n.int("keepdims") != Some(0) })
    }

    fn apply<'f>(&self, kind: ReduceKind, x: Value<'f>) -> Value<'f> {
        x.reduce(kind, &self.axes, self.keepdims)
    }
}

fn reduce<'f>(n: &Node<'f>, kind: ReduceKind) -> One<'f> {
    Ok(Reduction::of(n)?.apply(kind, n.input(0)))
}

fn sum_of<'f>(n: &Node<'f>, term: fn(Value<'f>) -> Value<'f>) -> One<'f> {
    let x = n.input(0);
    Ok(Reduction::of(n)?.apply(ReduceKind::Sum, term(x.widen())).cast(x.dtype()))
}

fn l2<'f>(n: &Node<'f>) -> One<'f> {
    let reduction = Reduction::of(n)?;
    Ok(through_floats(n.input(0), |x| reduction.apply(ReduceKind::Sum, x * x).sqrt()))
}

fn log_sum<'f>(n: &Node<'f>) -> One<'f> {
    let reduction = Reduction::of(n)?;
    Ok(through_floats(n.input(0), |x| reduction.apply(ReduceKind::Sum, x).log()))
}

fn log_sum_exp<'f>(n: &Node<'f>) -> One<'f> {
    let reduction = Reduction::of(n)?;
    Ok(through_floats(n.input(0), |x| {
        let peak = x.max(&reduction.axes);
        let shift = peak.unary(UnaryKind::IsFinite).select(peak, 0.0);
        let shifted = reduction.apply(ReduceKind::Sum, (x - shift).exp()).log();
        shifted + shift.reshape(&shifted.shape())
    }))
}

fn position_of<'f>(n: &Node<'f>, kind: ArgKind) -> One<'f> {
    Ok(n.input(0).apply(ops::ArgReduce {
        axis: n.int("axis").unwrap_or(0).into(),
        keepdims: n.int("keepdims") != Some(0),
        select_last_index: n.flag("select_last_index"),
        dtype: DType::I64,
        ..ops::ArgReduce::new(kind)
    }))
}

fn running<'f>(n: &Node<'f>, kind: ScanKind) -> One<'f> {
    let axis =
        if kind == ScanKind::LogSumExp { n.int("axis").unwrap_or(0) } else { n.demand_axis(1)? };
    let directed = |x: Value<'f>| if n.flag("reverse") { x.flip(axis) } else { x };
    Ok(directed(directed(n.input(0)).apply(ops::Scan {
        kind,
        axis: Some(axis),
        dtype: None,
        exclusive: n.flag("exclusive"),
    })))
}

const REDUCTION: &str = "axes keepdims noop_with_empty_axes";

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("ArgMax", 1, "axis keepdims select_last_index", |n| position_of(n, ArgKind::Max)),
    one("ArgMin", 1, "axis keepdims select_last_index", |n| position_of(n, ArgKind::Min)),
    one("CumProd", 26, "exclusive reverse", |n| running(n, ScanKind::Product)),
    one("CumSum", 11, "exclusive reverse", |n| running(n, ScanKind::Sum)),
    one("LogCumSumExp", 29, "axis", |n| running(n, ScanKind::LogSumExp)),
    one("ReduceL1", 1, REDUCTION, |n| sum_of(n, Value::abs)),
    one("ReduceL2", 1, REDUCTION, l2),
    one("ReduceLogSum", 1, REDUCTION, log_sum),
    one("ReduceLogSumExp", 1, REDUCTION, log_sum_exp),
    one("ReduceMax", 1, REDUCTION, |n| reduce(n, ReduceKind::Max)),
    one("ReduceMean", 1, REDUCTION, |n| reduce(n, ReduceKind::Mean)),
    one("ReduceMin", 1, REDUCTION, |n| reduce(n, ReduceKind::Min)),
    one("ReduceProd", 1, REDUCTION, |n| reduce(n, ReduceKind::Prod)),
    one("ReduceSum", 1, REDUCTION, |n| reduce(n, ReduceKind::Sum)),
    one("ReduceSumSquare", 1, REDUCTION, |n| sum_of(n, |x| x * x)),
];
