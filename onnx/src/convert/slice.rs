//! Operators that cut a tensor.

use crate::converter::prelude::*;
use crate::shared::axes::{extents, parts};

/// An exact bound repeats its formula and the extent's, and a slice's type repeats that.
const MOST_EXACT_PARTS: usize = 16;

fn split<'f>(n: &Node<'f>) -> Many<'f> {
    let x = n.input(0);
    let (axis, count) = (x.axis(n.int("axis").unwrap_or(0)), n.output_count());
    require!(
        count > 0 && n.int("num_outputs").is_none_or(|stated| stated == count as i64),
        "num_outputs is not its number of outputs"
    );
    let extent = x.dim(axis);
    let extents = match n.list("split", 1).filter(|list| list.size() != Dim::ZERO) {
        Some(list) => extents(n.with_known_length(list.cast(DType::I64))?)?,
        None if n.opset < 18 => vec![extent.floor_div(count); count],
        None => {
            let start = |part: usize| (extent.ceil_div(count) * part).minimum(&extent);
            (0..count).map(|part| start(part + 1) - start(part)).collect()
        }
    };
    require!(
        extents.len() == count,
        "it has {count} outputs, but splits into {} parts",
        extents.len()
    );
    let total: Dim = extents.iter().sum();
    require!(
        (&total - &extent).as_const().is_none_or(|rest| rest == 0),
        "parts of {total} in all do not make an extent of {extent}"
    );
    Ok(parts(x, axis, &extents))
}

/// `x[:1]` or `x[-1:]` on a named axis, taken to have extent 1 so that it broadcasts. For an empty
/// axis the assumption fails, and the model is imported again.
fn at_an_end<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    axis: i64,
    bounds: [Value<'f>; 2],
) -> Option<Value<'f>> {
    let extent = Some(x.dim(axis)).filter(|extent| extent.as_const().is_none())?;
    let first = match bounds.map(|bound| Some(bound.to_array()?.scalars().next()?.to_i64())) {
        [Some(0), Some(1)] => Dim::ZERO,
        [Some(-1), Some(end)] if end >= i32::MAX.into() => &extent - 1,
        _ => return None,
    };
    n.scope.importer.follows_from_inputs(&extent).then(|| x.slice(axis, &first, &first + 1))
}

/// An equal bound whose sign is certain: from the start for a step forwards, and else from the end.
fn with_certain_sign(bound: &Dim, extent: &Dim, step: i64) -> Dim {
    let position = bound + extent * (-bound).maximum(0).minimum(1);
    if step > 0 { position.maximum(0) } else { (position - extent).minimum(-1) }
}

/// Whether to guess the sign of a bound, which keeps formulas short. A guess that the inputs' shapes
/// refute has the model imported again, so it must be a good one if the exact formula is short too. One
/// that data refutes is an error, so it is the last resort.
fn is_worth_guessing(n: &Node, bound: &Dim, extent: &Dim) -> bool {
    if !n.scope.importer.follows_from_inputs(bound) {
        let mut parts = 0;
        [bound, extent].iter().for_each(|own| own.visit_atoms(&mut |_| parts += 1));
        return parts > MOST_EXACT_PARTS;
    }
    let symbols = bound.vars();
    let with_none_empty =
        symbols.iter().fold(bound.clone(), |own, x| own.with(x, &(Dim::from(x) + 1)));
    let is_short = symbols.iter().all(|own| *own == symbols[0])
        && (extent.as_var().is_some() || extent.as_const().is_some());
    !is_short || ops::Slice::guessed_sign(&with_none_empty).is_none()
}

/// `x` and the lists of its bounds, so that no sign is guessed unchecked. Later nodes copy the slice's
/// extents, and would keep those of a wrong guess.
fn with_checked_signs<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    (axes, steps): (&[i64], &[i64]),
    lists: [Value<'f>; 2],
) -> (Value<'f>, [Value<'f>; 2]) {
    let [Some(starts), Some(ends)] = lists.map(Value::known) else { return (x, lists) };
    let (mut check, mut changes) =
        (ops::Assume::new(), [0; 2].map(|_| vec![Dim::ZERO; axes.len()]));
    for (nth, (start, end)) in starts.elements().iter().zip(ends.elements()).enumerate() {
        let (Some(start), Some(end), extent) = (start.dim(), end.dim(), x.dim(axes[nth])) else {
            continue;
        };
        for (bound, changes) in [start, end].iter().zip(&mut changes) {
            match ops::Slice::guessed_sign(bound) {
                Some(sign) if is_worth_guessing(n, bound, &extent) => check.non_negative.push(sign),
                Some(_) => changes[nth] = with_certain_sign(bound, &extent, steps[nth]) - bound,
                None => {}
            }
        }
    }
    let changed = |side: usize| match changes[side].iter().all(|own| *own == Dim::ZERO) {
        true => lists[side],
        false => lists[side].cast(DType::I64) + n.builder.dims(&changes[side]),
    };
    (if check.non_negative.is_empty() { x } else { x.apply(check) }, [0, 1].map(changed))
}

/// A slice whose step changes from one pass of a loop to the next, so that it looks its elements up.
fn stepped<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    axis: i64,
    [start, end, step]: [Value<'f>; 3],
) -> Value<'f> {
    let extent = n.builder.dim(&x.dim(axis));
    let step = step.minimum(extent + 1).maximum(-extent - 1);
    let length = n.below("the size of the step - 1", step.abs() - 1, &(x.dim(axis) + 1)) + 1;
    let backwards = step.lt(0).cast(DType::I64);
    let placed = |bound: Value<'f>, least| {
        bound.lt(0).select(bound + extent, bound).maximum(least).minimum(extent - backwards)
    };
    let (start, end) = (placed(start, start.like(0.0)), placed(end, -backwards));
    let count = (((end - start) * (1.0 - backwards * 2)).maximum(0) + length - 1) / length;
    x.take(start + n.builder.iota(&count.to_dim()) * step, axis)
}

fn slice<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let [starts, ends] = [("starts", 1), ("ends", 2)]
        .map(|(name, input)| n.list(name, input).unwrap_or_else(|| n.input(input)));
    let (mut starts, ends) =
        (n.with_known_length(starts)?.flatten(), n.with_known_length(ends)?.flatten());
    let count = starts.size().as_const().unwrap_or(0);
    require!(
        count <= x.rank() as i64 && ends.size() == count.into(),
        "its starts and ends do not fit {}",
        x.ty()
    );
    let axes = n.demand_list("axes", 3)?.unwrap_or_else(|| (0..count).collect());
    if let Some(steps) = n.optional(4).filter(|&steps| n.scope.importer.varies(steps)) {
        require!(axes.len() == count as usize, "its starts and axes must be equally many");
        let lists =
            [starts, ends, steps.reshape(&[count.into()])].map(|list| list.cast(DType::I64));
        let cut = |x, (nth, &axis): (usize, &i64)| {
            stepped(n, x, axis, lists.map(|list| list.pick(0, nth)))
        };
        return Ok(axes.iter().enumerate().fold(x, cut));
    }
    let steps =
        n.optional(4).map_or(Ok(vec![1; count as usize]), |steps| n.demand_integers(steps))?;
    require!(
        [axes.len(), steps.len()] == [count as usize; 2],
        "its starts, axes and steps must be equally many"
    );
    if let (&[axis], [1]) = (&axes[..], &steps[..])
        && let Some(end) = at_an_end(n, x, axis, [starts, ends])
    {
        return Ok(end);
    }
    if steps.iter().any(|&step| step < 0) {
        // Going backwards from before the first element still takes that one, unlike in Python.
        let least: Vec<Dim> = axes.iter().map(|&axis| -x.dim(axis).maximum(1)).collect();
        starts = starts.cast(DType::I64).maximum(n.builder.dims(&least));
    }
    let (x, [starts, ends]) = with_checked_signs(n, x, (&axes, &steps), [starts, ends]);
    let slice = ops::DynStridedSlice { axes: axes.into(), ..ops::DynStridedSlice::new() };
    Ok(x.apply_with(slice, &[starts, ends, n.builder.constant(Array::vector(steps))]))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("DynamicSlice", 1, "", slice),
    one("Slice", 1, "starts ends axes", slice),
    many("Split", 1, "axis split num_outputs", split),
];
