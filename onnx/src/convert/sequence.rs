//! Sequences and optionals. They exist only while importing: a sequence is a list of nodes, and an
//! optional is its element or nothing.

use crate::converter::items;
use crate::converter::prelude::*;
use crate::scope::Item;
use crate::shared::axes::{extents, parts};
use crate::shared::subgraphs::body;

/// The most tensors that splitting may put in a sequence.
const LONGEST: i64 = 1 << 16;

type Items = Result<Vec<Item>, Fault>;

fn elements<'f>(n: &Node<'f>) -> Many<'f> {
    match n.item(0) {
        Item::Sequence(ids) => Ok(ids.into_iter().map(|id| n.builder.value(id)).collect()),
        _ => Err(Fault::Here("its first input must be a sequence".into())),
    }
}

fn sequence(elements: &[Value]) -> Items {
    Ok(vec![Item::Sequence(Value::ids(elements))])
}

/// The position that an input gives in a sequence of `length`, which must be below `end`.
fn position(n: &Node, input: usize, length: usize, end: usize) -> Result<usize, Fault> {
    let stated =
        n.optional(input).map_or(Ok(end as i64 - 1), |position| n.demand_integer(position))?;
    let position = if stated < 0 { stated + length as i64 } else { stated };
    require!(
        (0..end as i64).contains(&position),
        "position {stated} is outside a sequence of {length}"
    );
    Ok(position as usize)
}

fn at<'f>(n: &Node<'f>) -> One<'f> {
    let (elements, which) = (elements(n)?, n.input(1));
    if which.to_array().is_none() && elements.windows(2).all(|pair| pair[0].ty() == pair[1].ty()) {
        return Ok(n.builder.stack(&elements, 0).take(which.reshape(&[]), 0));
    }
    Ok(elements[position(n, 1, elements.len(), elements.len())?])
}

fn insert(n: &Node) -> Items {
    let mut elements = elements(n)?;
    elements.insert(position(n, 2, elements.len(), elements.len() + 1)?, n.input(1));
    sequence(&elements)
}

fn erase(n: &Node) -> Items {
    let mut elements = elements(n)?;
    elements.remove(position(n, 1, elements.len(), elements.len())?);
    sequence(&elements)
}

fn split(n: &Node) -> Items {
    let (x, sizes) = (n.input(0), n.optional(1));
    let axis = x.axis(n.int("axis").unwrap_or(0));
    if let Some(list) = sizes.filter(|sizes| sizes.rank() > 0) {
        return sequence(&parts(x, axis, &extents(n.with_known_length(list)?)?));
    }
    let size = sizes.map_or(Ok(1), |size| n.demand_integer(size))?;
    require!(size > 0, "it cannot split into parts of {size}");
    let count = n.demand_integer(n.builder.dim(&x.dim(axis).ceil_div(size)))?;
    require!(count <= LONGEST, "a sequence of {count} is past the limit of {LONGEST}");
    let extents: Vec<Dim> = (0..count)
        .map(|part| if part + 1 < count { size.into() } else { x.dim(axis) - part * size })
        .collect();
    let drops_axis = sizes.is_none() && n.int("keepdims") == Some(0);
    let parts = parts(x, axis, &extents)
        .into_iter()
        .map(|part| if drops_axis { part.squeeze(axis) } else { part });
    sequence(&parts.collect::<Vec<_>>())
}

fn concatenate<'f>(n: &Node<'f>) -> One<'f> {
    let (elements, axis) = (elements(n)?, n.required("axis", Node::int)?);
    Ok(if n.flag("new_axis") {
        n.builder.stack(&elements, axis)
    } else {
        n.builder.concatenate(&elements, axis)
    })
}

fn map(n: &Node) -> Items {
    let length = elements(n)?.len();
    let mut results = vec![Vec::new(); n.output_count()];
    for position in 0..length {
        let argument = |input: usize| match n.item(input) {
            Item::Sequence(ids) if ids.len() == length => Ok(n.builder.value(ids[position])),
            Item::Sequence(_) => Err(Fault::Here("its sequences differ in length".into())),
            _ => Ok(n.input(input)),
        };
        let outputs =
            body(n, &(0..n.input_count()).map(argument).collect::<Result<Vec<_>, _>>()?, None)?;
        results.iter_mut().zip(outputs).for_each(|(result, output)| result.push(output.id()));
    }
    // An empty sequence reads none of the other inputs.
    (0..n.input_count()).for_each(|input| drop(n.item(input)));
    Ok(results.into_iter().map(Item::Sequence).collect())
}

fn has_element<'f>(n: &Node<'f>) -> One<'f> {
    Ok(n.builder.constant(Array::scalar(!matches!(n.item(0), Item::Nothing))))
}

fn get_element(n: &Node) -> Items {
    require!(!matches!(n.item(0), Item::Nothing), "the optional has no element");
    Ok(vec![n.item(0)])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("ConcatFromSequence", 11, "axis new_axis", concatenate),
    items("Optional", 15, "type", |n| Ok(vec![n.item(0)])),
    items("OptionalGetElement", 15, "", get_element),
    one("OptionalHasElement", 15, "", has_element),
    one("SequenceAt", 11, "", at),
    items("SequenceConstruct", 11, "", |n| sequence(&n.inputs_from(0))),
    items("SequenceEmpty", 11, "dtype", |_| sequence(&[])),
    items("SequenceErase", 11, "", erase),
    items("SequenceInsert", 11, "", insert),
    one("SequenceLength", 11, "", |n| Ok(n.builder.dim(&elements(n)?.len().into()))),
    items("SequenceMap", 17, "body", map),
    items("SplitToSequence", 11, "axis keepdims", split),
];
