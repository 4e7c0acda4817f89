//! The tensors that carry an output.

use tenon_relay::NodeId;
use tenon_te::Array;

use crate::item::Item;

/// How an output is put together from the next tensors that a model gives.
#[derive(Clone, Debug, PartialEq)]
pub enum Assembly {
    /// It is one.
    Tensor,
    /// It takes none, and is an optional with no element.
    Absent,
    /// It is the sequence of this many.
    List(usize),
    /// It is a sequence in two, as for [`Form::Packed`](crate::Form::Packed).
    Packed,
    /// It is a map, of a vector of keys and one of values.
    Map,
    /// It is a sequence of maps that all have these keys, and a matrix has a row of values for each.
    Maps(Array),
    /// An `int64` picks one of these, and the tensors of all follow it.
    Cases(Vec<Assembly>),
}

impl Assembly {
    /// That of `item`, whose tensors join `tensors` under names that start with `name`.
    pub(crate) fn of(item: Item, name: &str, tensors: &mut Vec<(String, NodeId)>) -> Self {
        let mut part = |part: &str, id| tensors.push((format!("{name}{part}"), id));
        match item {
            Item::Nothing => Self::Absent,
            Item::Tensor(id) => {
                part("", id);
                Self::Tensor
            }
            Item::Sequence(ids) => {
                ids.iter()
                    .enumerate()
                    .for_each(|(position, &id)| part(&format!(".{position}"), id));
                Self::List(ids.len())
            }
            Item::Packed(packed) => {
                part(".values", packed.values);
                part(".table", packed.table);
                Self::Packed
            }
            Item::Map(keys, values) => {
                part(".keys", keys);
                part(".values", values);
                Self::Map
            }
            Item::Maps(keys, values) => {
                part(".values", values);
                Self::Maps(keys)
            }
            Item::Cases(picked, cases) => {
                part(".case", picked);
                let case = |(number, case)| Self::of(case, &format!("{name}.{number}"), tensors);
                Self::Cases(cases.into_iter().enumerate().map(case).collect())
            }
        }
    }

    /// How many tensors it takes.
    pub fn tensors(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Tensor | Self::Maps(_) => 1,
            Self::Packed | Self::Map => 2,
            Self::List(length) => *length,
            Self::Cases(cases) => 1 + cases.iter().map(Self::tensors).sum::<usize>(),
        }
    }
}
