//! What a name in a graph stands for, and how that passes through a branch or a loop as tensors.

use tenon_relay::{Dim, NodeId, SharedBuilder, Value};
use tenon_te::{Array, DType};

use crate::error::Fault;
use crate::packed::{Likeness, Packed};

/// The most ranks and kinds that one name may have while a model runs.
const MOST_CASES: usize = 16;

/// What a name in a graph stands for.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Tensor(NodeId),
    /// A sequence whose length is known when importing.
    Sequence(Vec<NodeId>),
    /// Any other sequence.
    Packed(Packed),
    /// The keys of a map and its values, as vectors.
    Map(NodeId, NodeId),
    /// A sequence of maps that all have these keys, with a row of values for each.
    Maps(Array, NodeId),
    /// An absent operand, or an optional with no element. One with an element is that element.
    Nothing,
    /// The case that an `int64` picks while the model runs. They differ in rank or in kind, and the
    /// others have no meaningful value.
    Cases(NodeId, Vec<Item>),
}

impl From<Value<'_>> for Item {
    fn from(value: Value) -> Self {
        Self::Tensor(value.with_named_extents().id())
    }
}

#[derive(Clone, PartialEq)]
enum Kind {
    Nothing,
    Tensor(Likeness),
    /// It has no likeness while it is always empty.
    Sequence(Option<Likeness>),
}

impl Kind {
    fn of(builder: &SharedBuilder, item: &Item) -> Result<Self, Fault> {
        let mixed =
            "a sequence of tensors of different ranks cannot leave a branch or go round a loop";
        Ok(match item {
            Item::Tensor(id) => Self::Tensor(Likeness::of(&builder.value(*id).ty())),
            Item::Sequence(ids) if ids.is_empty() => Self::Sequence(None),
            Item::Sequence(ids) => {
                let list: Vec<_> = ids.iter().map(|&id| builder.value(id)).collect();
                Self::Sequence(Some(
                    Likeness::of_all(&list).ok_or_else(|| Fault::Here(mixed.into()))?,
                ))
            }
            Item::Packed(packed) => Self::Sequence(Some(packed.likeness.clone())),
            Item::Map(..) | Item::Maps(..) => {
                return Err(Fault::Here("a map cannot leave a branch or go round a loop".into()));
            }
            Item::Nothing | Item::Cases(..) => Self::Nothing,
        })
    }

    /// The kind that covers both, unless they are different cases.
    fn and(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Nothing, Self::Nothing) => Some(Self::Nothing),
            (Self::Tensor(a), Self::Tensor(b)) => a.and(b).map(Self::Tensor),
            (Self::Sequence(Some(a)), Self::Sequence(Some(b))) => {
                Some(Self::Sequence(Some(a.and(b)?)))
            }
            (Self::Sequence(None), Self::Sequence(None)) => Some(Self::Sequence(None)),
            _ => None,
        }
    }

    /// The tensors of `item`, or without one, of a value that nothing will look at.
    fn tensors<'f>(&self, builder: &'f SharedBuilder, item: Option<&Item>) -> Vec<Value<'f>> {
        match (self, item) {
            (Self::Tensor(_), Some(Item::Tensor(id))) => vec![builder.value(*id)],
            (Self::Tensor(Likeness { dtype, extents }), _) => {
                let shape: Vec<Dim> =
                    extents.iter().map(|own| own.clone().unwrap_or(Dim::ZERO)).collect();
                vec![builder.full(&shape, *dtype, 0.0)]
            }
            (Self::Sequence(Some(_)), Some(Item::Packed(packed))) => packed.parts(builder).into(),
            (Self::Sequence(Some(likeness)), item) => {
                let ids = if let Some(Item::Sequence(ids)) = item { &ids[..] } else { &[] };
                let list: Vec<_> = ids.iter().map(|&id| builder.value(id)).collect();
                Packed::of(builder, &list, likeness.clone()).parts(builder).into()
            }
            (Self::Nothing | Self::Sequence(None), _) => Vec::new(),
        }
    }
}

/// The tensors that can hold each of some items: those of every case, after the one that picks among them.
#[derive(Clone)]
pub(crate) struct Layout {
    cases: Vec<Kind>,
    /// How many nodes came before the branch or the loop. The symbols of later ones mean nothing outside it.
    outside: usize,
}

impl Layout {
    /// That of no items, for a branch or a loop that starts now.
    pub fn new(builder: &SharedBuilder) -> Self {
        Self { cases: Vec::new(), outside: builder.with(|b| b.graph().len()) }
    }

    /// The cases that have tensors of their own. An empty sequence shares those of another, unless
    /// there are several: it cannot be told yet which rank it will get.
    fn held(&self) -> Vec<&Kind> {
        let ranks = self.cases.iter().filter(|own| matches!(own, Kind::Sequence(Some(_)))).count();
        self.cases.iter().filter(|own| ranks != 1 || **own != Kind::Sequence(None)).collect()
    }

    fn has_several_cases(&self) -> bool {
        self.held().len() > 1
    }

    /// Widens it to hold `item`. Says whether its tensors, or what is known of them, have changed.
    pub fn admit(&mut self, builder: &SharedBuilder, item: &Item) -> Result<bool, Fault> {
        if let Item::Cases(_, cases) = item {
            return cases
                .iter()
                .try_fold(false, |changed, case| Ok(self.admit(builder, case)? || changed));
        }
        let mut kind = Kind::of(builder, item)?;
        if let Kind::Tensor(likeness) | Kind::Sequence(Some(likeness)) = &mut kind {
            let is_inner = |own: &mut Dim| {
                let defined = |symbol| builder.with(|b| b.graph().definition(symbol));
                own.vars()
                    .iter()
                    .any(|symbol| defined(symbol).is_none_or(|at| at.index() >= self.outside))
            };
            likeness.extents.iter_mut().for_each(|extent| drop(extent.take_if(is_inner)));
        }
        let is_plain = matches!(self.cases[..], [Kind::Tensor(_)]);
        for case in &mut self.cases {
            if let Some(both) = case.and(&kind) {
                return Ok(std::mem::replace(case, both.clone()) != both && !is_plain);
            }
        }
        if self.cases.len() == MOST_CASES {
            return Err(Fault::Here(format!(
                "the ranks that one value has are past the limit of {MOST_CASES}"
            )));
        }
        // Cases are joined from the last to the first, so the empty one meets all the ranks.
        let at = if kind == Kind::Sequence(None) { 0 } else { self.cases.len() };
        self.cases.insert(at, kind);
        Ok(true)
    }

    /// The tensors of an item that it has admitted.
    pub fn flatten<'f>(
        &self,
        builder: &'f SharedBuilder,
        item: &Item,
    ) -> Result<Vec<Value<'f>>, Fault> {
        let own =
            if let Item::Cases(_, cases) = item { &cases[..] } else { std::slice::from_ref(item) };
        let held = self.held();
        let position = |case: &Item| {
            let kind = Kind::of(builder, case)?;
            let sequence = || held.iter().position(|wide| matches!(wide, Kind::Sequence(_)));
            Ok(held
                .iter()
                .position(|wide| wide.and(&kind).is_some())
                .or_else(sequence)
                .unwrap_or(0))
        };
        let positions = own.iter().map(position).collect::<Result<Vec<usize>, Fault>>()?;
        let mut tensors = Vec::new();
        if self.has_several_cases() {
            let numbers = builder.dims(&positions.iter().map(|&at| at.into()).collect::<Vec<_>>());
            tensors.push(match item {
                Item::Cases(picked, _) => numbers.take(builder.value(*picked), 0),
                _ => numbers.reshape(&[]),
            });
        }
        for (number, kind) in held.iter().enumerate() {
            tensors.extend(kind.tensors(
                builder,
                positions.iter().position(|&at| at == number).map(|at| &own[at]),
            ));
        }
        Ok(tensors)
    }

    /// The item that the next of `tensors` hold.
    pub fn assemble<'f>(
        &self,
        builder: &'f SharedBuilder,
        tensors: &mut impl Iterator<Item = Value<'f>>,
    ) -> Item {
        let mut next = || tensors.next().unwrap_or_else(|| builder.scalar(DType::I64, 0.0));
        let picked = self.has_several_cases().then(&mut next);
        let case = |kind: &Kind| match kind {
            Kind::Nothing => Item::Nothing,
            Kind::Tensor(_) => next().into(),
            Kind::Sequence(None) => Item::Sequence(Vec::new()),
            Kind::Sequence(Some(likeness)) => {
                Item::Packed(Packed::new([next(), next()], likeness.clone()))
            }
        };
        let mut cases: Vec<Item> = self.held().into_iter().map(case).collect();
        match picked {
            Some(picked) => Item::Cases(picked.id(), cases),
            None => cases.pop().unwrap_or(Item::Nothing),
        }
    }
}

/// The items of one of two arms, which were built since `start` was made.
pub(crate) fn choose(
    condition: Value,
    arms: [Vec<Item>; 2],
    start: &Layout,
) -> Result<Vec<Item>, Fault> {
    let builder = condition.builder();
    if arms[0].len() != arms[1].len() {
        return Err(Fault::Here("its branches differ in their number of outputs".into()));
    }
    let (mut layouts, mut tensors) = (Vec::new(), [Vec::new(), Vec::new()]);
    for (then, otherwise) in arms[0].iter().zip(&arms[1]) {
        let mut layout = start.clone();
        layout.admit(builder, then)?;
        layout.admit(builder, otherwise)?;
        tensors[0].extend(layout.flatten(builder, then)?);
        tensors[1].extend(layout.flatten(builder, otherwise)?);
        layouts.push(layout);
    }
    let [then, otherwise] = tensors.each_ref().map(|arm| builder.tuple(arm).id());
    let chosen = builder.build(|b| b.if_else(condition.id(), then, otherwise));
    builder.check()?;
    let mut fields = (0..tensors[0].len()).map(|position| chosen.field(position));
    Ok(layouts.iter().map(|layout| layout.assemble(builder, &mut fields)).collect())
}
