//! Sequences and optionals. A sequence is a list of nodes while the file decides its length and its
//! order, and is packed into tensors otherwise. An optional is its element or nothing.

use tenon_relay::resolve_axis;

use crate::converter::items;
use crate::converter::prelude::*;
use crate::item::Item;
use crate::packed::{Likeness, Packed};
use crate::shared::axes::{extents, parts};
use crate::shared::loops::{Pass, Repetition};
use crate::shared::sequences::none_of;
use crate::shared::subgraphs::{subgraph, tensors};

/// Splitting into more parts than this gives a packed sequence, which is quicker to compile.
const LONGEST_LIST: i64 = 256;

type Items = Result<Vec<Item>, Fault>;

enum Sequence<'f> {
    List(Vec<Value<'f>>),
    Packed(Packed),
}

impl<'f> Sequence<'f> {
    fn of(n: &Node<'f>, item: Item) -> Result<Self, Fault> {
        match item {
            Item::Sequence(ids) => {
                Ok(Self::List(ids.into_iter().map(|id| n.builder.value(id)).collect()))
            }
            Item::Packed(packed) => Ok(Self::Packed(packed)),
            _ => Err(Fault::Here("its first input must be a sequence".into())),
        }
    }

    /// The first input, packed if that can be done and data gives the `position` in it.
    fn at_position(n: &Node<'f>, position: Option<Value>) -> Result<Self, Fault> {
        let sequence = Self::of(n, n.item(0))?;
        let is_decided = position.is_none_or(|position| position.to_array().is_some());
        Ok(if is_decided { sequence } else { sequence.packed(n) })
    }

    fn packed(self, n: &Node<'f>) -> Self {
        let Self::List(list) = &self else { return self };
        Likeness::of_all(list)
            .map(|likeness| Packed::of(n.builder, list, likeness))
            .map_or(self, Self::Packed)
    }

    fn length(&self, n: &Node) -> Dim {
        match self {
            Self::List(list) => list.len().into(),
            Self::Packed(packed) => packed.length(n.builder),
        }
    }

    fn at(&self, n: &Node<'f>, position: Value<'f>) -> One<'f> {
        match self {
            Self::List(list) => {
                Ok(list[listed_position(n, Some(position), list.len(), list.len())?])
            }
            Self::Packed(packed) => Ok(packed.at(position.reshape(&[]))),
        }
    }

    /// The same with `x` inserted at `position` or, without an `x`, the tensor there erased.
    fn edited(
        self,
        n: &Node<'f>,
        position: Option<Value<'f>>,
        x: Option<Value<'f>>,
    ) -> Result<Item, Fault> {
        let (length, inserts) = (self.length(n), usize::from(x.is_some()));
        match self {
            Self::List(mut list) => {
                let at = listed_position(n, position, list.len(), list.len() + inserts)?;
                list.splice(at..at + 1 - inserts, x);
                Ok(Item::Sequence(Value::ids(&list)))
            }
            Self::Packed(packed) => {
                let stated = position.map(|own| own.reshape(&[]).cast(DType::I64));
                let is_length = |own: &Value| {
                    own.known().and_then(|own| own.dims()) == Some(vec![length.clone()])
                };
                let at = match stated.filter(|own| x.is_none() || !is_length(own)) {
                    Some(own) => n
                        .below(
                            "the position",
                            own.lt(0).select(own + &length, own),
                            &(&length + inserts),
                        )
                        .to_dim(),
                    None => n.builder.dim(&(&length + inserts - 1)).to_dim(),
                };
                packed.spliced(n, [at.clone(), at + 1 - inserts], x).map(Item::Packed)
            }
        }
    }
}

/// The position in a list of `length`, which must be below `end`. By default it is the last such.
fn listed_position(
    n: &Node,
    stated: Option<Value>,
    length: usize,
    end: usize,
) -> Result<usize, Fault> {
    let stated = stated.map_or(Ok(end as i64 - 1), |position| n.demand_integer(position))?;
    let position = if stated < 0 { stated + length as i64 } else { stated };
    require!(
        (0..end as i64).contains(&position),
        "position {stated} is outside a sequence of {length}"
    );
    Ok(position as usize)
}

fn at<'f>(n: &Node<'f>) -> One<'f> {
    Sequence::at_position(n, Some(n.input(1)))?.at(n, n.input(1))
}

fn insert(n: &Node) -> Items {
    let (x, position) = (n.input(1), n.optional(2));
    let sequence = match Sequence::at_position(n, position)? {
        Sequence::List(none)
            if none.is_empty() && position.is_some_and(|own| own.to_array().is_none()) =>
        {
            Sequence::Packed(Packed::of(n.builder, &[], Likeness::of(&x.ty())))
        }
        sequence => sequence,
    };
    Ok(vec![sequence.edited(n, position, Some(x))?])
}

fn erase(n: &Node) -> Items {
    Ok(vec![Sequence::at_position(n, n.optional(1))?.edited(n, n.optional(1), None)?])
}

fn split(n: &Node) -> Items {
    let (x, sizes) = (n.input(0), n.optional(1));
    let axis = x.axis(n.int("axis").unwrap_or(0));
    n.builder.check()?;
    let (total, is_short) =
        (x.dim(axis), |count: &Dim| count.as_const().filter(|&own| own <= LONGEST_LIST));
    if let Some(list) = sizes.filter(|sizes| sizes.rank() > 0) {
        if list.to_array().is_some() || list.known().is_some() {
            return Ok(vec![Item::Sequence(Value::ids(&parts(x, axis, &extents(list)?)))]);
        }
        let lengths = n.below("the lengths", list.flatten(), &(&total + 1));
        let is_whole = none_of(
            n,
            "the difference between the lengths' sum and the extent",
            lengths.sum(&[0]).ne(&total),
        );
        return Ok(vec![Item::Packed(Packed::split(x, axis, lengths + is_whole, None, true))]);
    }
    let size = sizes.map_or(Dim::ONE, |size| n.positive_length("the size", size.reshape(&[])));
    n.builder.check()?;
    // PyTorch writes `unbind` with a size of 1 and no `keepdims`, and ONNX Runtime obeys both.
    let keeps_axis = size != Dim::ONE || n.int("keepdims") != Some(0);
    let count = total.ceil_div(size.maximum(1));
    if let Some(count) = is_short(&count) {
        let extent = |part| if part + 1 < count { size.clone() } else { &total - &size * part };
        let parts = parts(x, axis, &(0..count).map(extent).collect::<Vec<_>>()).into_iter();
        return Ok(vec![Item::Sequence(
            parts.map(|part| if keeps_axis { part } else { part.squeeze(axis) }.id()).collect(),
        )]);
    }
    let lengths = (n.builder.dim(&total) - n.builder.iota(&count) * &size).minimum(&size);
    let each = (&count * &size == total).then_some(size);
    Ok(vec![Item::Packed(Packed::split(x, axis, lengths, each, keeps_axis))])
}

fn concatenate<'f>(n: &Node<'f>) -> One<'f> {
    let axis = n.required("axis", Node::int)?;
    Ok(match (Sequence::of(n, n.item(0))?, n.flag("new_axis")) {
        (Sequence::List(list), true) => n.builder.stack(&list, axis),
        (Sequence::List(list), false) => n.builder.concatenate(&list, axis),
        (Sequence::Packed(packed), true) => packed.stacked(n).move_axis(0, axis),
        (Sequence::Packed(packed), false) => {
            packed.concatenated(n, resolve_axis(axis, packed.likeness.extents.len())?)
        }
    })
}

fn map<'f>(n: &Node<'f>) -> Items {
    let length = Sequence::of(n, n.item(0))?.length(n);
    let inputs: Vec<Item> = (0..n.input_count()).map(|input| n.item(input)).collect();
    let is_listed = !inputs.iter().any(|input| matches!(input, Item::Packed(_)));
    let sequence = |input: &Item| {
        Sequence::of(n, input.clone()).ok().map(|own| if is_listed { own } else { own.packed(n) })
    };
    let sequences: Vec<Option<Sequence>> = inputs.iter().map(sequence).collect();
    let lengths: Vec<Dim> = sequences.iter().flatten().map(|own| own.length(n)).collect();
    let mapped = |position: Value<'f>, results: Vec<Item>| {
        let argument = |(own, input): (&Option<Sequence<'f>>, &Item)| {
            own.as_ref().map_or(Ok(input.clone()), |own| own.at(n, position).map(Item::from))
        };
        let arguments = sequences.iter().zip(&inputs).map(argument).collect::<Result<_, _>>()?;
        let outputs = tensors(n, subgraph(n, "body", arguments, Some(position))?)?;
        require!(outputs.len() >= results.len(), "its body has too few outputs");
        let appended = |(result, output)| Sequence::of(n, result)?.edited(n, None, Some(output));
        results.into_iter().zip(outputs).map(appended).collect::<Items>()
    };
    let empty = vec![Item::Sequence(Vec::new()); n.output_count()];
    if let Some(count) = length.as_const().filter(|_| is_listed) {
        require!(lengths.iter().all(|own| *own == length), "its sequences differ in length");
        return (0..count)
            .try_fold(empty, |results, position| mapped(n.builder.dim(&position.into()), results));
    }
    let limit =
        none_of(n, "the differences in length", n.builder.dims(&lengths).ne(&length)) + &length;
    let pass = |position, results| Ok((mapped(position, results)?, Pass::carrying(Vec::new())));
    Ok(Repetition::run_on_items(limit, None, &empty, pass)?.0)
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
    items("SequenceConstruct", 11, "", |n| Ok(vec![Item::Sequence(Value::ids(&n.inputs_from(0)))])),
    items("SequenceEmpty", 11, "dtype", |_| Ok(vec![Item::Sequence(Vec::new())])),
    items("SequenceErase", 11, "", erase),
    items("SequenceInsert", 11, "", insert),
    one("SequenceLength", 11, "", |n| Ok(n.builder.dim(&Sequence::of(n, n.item(0))?.length(n)))),
    items("SequenceMap", 17, "body", map),
    items("SplitToSequence", 11, "axis keepdims", split),
];
