//! From values to the tensors that carry them through a compiled program, and back.

use std::sync::Arc;

use tenon_onnx::{Assembly, Form, StringTable, ValueType, string_tensor};
use tenon_relay::Origin;
use tenon_te::{Array, DType, element_count};

use crate::error::Error;
use crate::value::{Map, Strings, Value};

/// The tensors of a sequence up to this length stay apart, so that others of any rank can join them.
const LONGEST_LIST: usize = 8;

/// The form that a value takes as an input, unless it is of another kind than `ty`.
pub(crate) fn form_of(value: &Value, ty: &ValueType) -> Option<Form> {
    let rank = |value: &Value, dtype: DType| {
        value.tensor_type().filter(|(own, _)| *own == dtype).map(|(_, shape)| shape.len())
    };
    match (value, ty) {
        (Value::Absent, ValueType::Optional(_)) => Some(Form::Absent),
        (_, ValueType::Optional(element)) => form_of(value, element),
        // A wrong type of numbers gets the plan's own message.
        (Value::Tensor(_), ValueType::Tensor { dtype, .. }) if *dtype != DType::Str => {
            Some(Form::Tensor)
        }
        (Value::Strings(_), ValueType::Tensor { dtype: DType::Str, .. }) => Some(Form::Tensor),
        (Value::Map(map), &ValueType::Map { key, value }) => {
            rank(map.keys(), key).and(rank(map.values(), value)).map(|_| Form::Map)
        }
        (Value::Sequence(items), ValueType::Sequence(element)) => {
            let ValueType::Tensor { dtype, .. } = **element else { return None };
            let ranks: Vec<usize> =
                items.iter().map(|item| rank(item, dtype)).collect::<Option<_>>()?;
            let is_packed = ranks.len() > LONGEST_LIST && ranks.iter().all(|&own| own == ranks[0]);
            Some(if is_packed { Form::Packed(ranks[0]) } else { Form::List(ranks) })
        }
        _ => None,
    }
}

/// Carries the values of one run.
pub(crate) struct Carriers<'a> {
    /// A model with no strings has none.
    pub table: Option<&'a mut StringTable>,
}

fn malformed() -> Error {
    Error::program("the tensors that the model gave do not make its outputs", &Origin::Unknown)
}

impl Carriers<'_> {
    /// Adds the tensors of a value that has this form.
    pub fn take_apart(
        &mut self,
        value: &Value,
        form: &Form,
        tensors: &mut Vec<Array>,
    ) -> Result<(), Error> {
        match (value, form) {
            (Value::Tensor(array), _) => tensors.push(array.clone()),
            (Value::Strings(strings), _) => {
                let table = self.table.as_mut().ok_or_else(malformed)?;
                let numbers = strings.items().iter().map(|text| table.number(text.clone()));
                tensors.push(string_tensor(strings.shape(), numbers.collect()));
            }
            (Value::Map(map), _) => {
                self.take_apart(map.keys(), &Form::Tensor, tensors)?;
                self.take_apart(map.values(), &Form::Tensor, tensors)?;
            }
            (Value::Sequence(items), _) => {
                let first = tensors.len();
                items.iter().try_for_each(|item| self.take_apart(item, &Form::Tensor, tensors))?;
                if let Form::Packed(rank) = form {
                    let list = tensors.split_off(first);
                    tensors.extend(packed(&list, *rank)?);
                }
            }
            (Value::Absent, _) => {}
        }
        Ok(())
    }

    fn tensor(&self, array: Array) -> Result<Value, Error> {
        if array.dtype() != DType::Str {
            return Ok(array.into());
        }
        let texts = self.table.as_ref().and_then(|table| table.texts(&array).ok());
        Ok(Strings::new(array.shape(), texts.ok_or_else(malformed)?)?.into())
    }

    /// The tensor of this shape whose elements start at `first` among those of `all`.
    fn part(&self, all: &Array, first: usize, shape: &[usize]) -> Result<Value, Error> {
        let size = all.dtype().size();
        let end = element_count(shape)
            .and_then(|count| count.checked_add(first))
            .filter(|&end| end <= all.len());
        let end = end.ok_or_else(malformed)?;
        self.tensor(Array::from_bytes(
            all.dtype(),
            shape,
            all.bytes().slice(first * size..end * size),
        )?)
    }

    /// The value that the next of `tensors` carry.
    pub fn assemble(
        &self,
        assembly: &Assembly,
        tensors: &mut dyn Iterator<Item = Array>,
    ) -> Result<Value, Error> {
        let mut next = || tensors.next().ok_or_else(malformed);
        Ok(match assembly {
            Assembly::Absent => Value::Absent,
            Assembly::Tensor => self.tensor(next()?)?,
            Assembly::List(length) => Value::Sequence(
                (0..*length).map(|_| self.tensor(next()?)).collect::<Result<_, _>>()?,
            ),
            Assembly::Map => Map::new(self.tensor(next()?)?, self.tensor(next()?)?)?.into(),
            Assembly::Packed => {
                let (all, table) = (next()?, next()?);
                let fields: Vec<usize> =
                    table.elements::<i64>()?.iter().map(|&own| own as usize).collect();
                let items =
                    fields.chunks(table.shape()[1]).map(|row| self.part(&all, row[0], &row[1..]));
                Value::Sequence(items.collect::<Result<_, _>>()?)
            }
            Assembly::Maps(keys) => {
                let (width, rows, keys) =
                    (keys.len(), next()?, Arc::new(self.tensor(keys.clone())?));
                let mut maps = Vec::with_capacity(rows.shape()[0]);
                for row in 0..rows.shape()[0] {
                    maps.push(
                        Map::sharing(keys.clone(), self.part(&rows, row * width, &[width])?).into(),
                    );
                }
                Value::Sequence(maps)
            }
            Assembly::Cases(cases) => {
                let (picked, mut chosen) = (next()?.get(0).to_i64(), None);
                for (number, case) in (0..).zip(cases) {
                    if number == picked {
                        chosen = Some(self.assemble(case, tensors)?);
                    } else {
                        tensors.take(case.tensors()).for_each(drop);
                    }
                }
                chosen.ok_or_else(malformed)?
            }
        })
    }
}

/// The two tensors of [`Form::Packed`] for a list that is not empty.
fn packed(list: &[Array], rank: usize) -> Result<[Array; 2], Error> {
    let (dtype, mut bytes, mut table) = (list[0].dtype(), Vec::new(), Vec::new());
    for tensor in list {
        let row = [bytes.len() / dtype.size()].into_iter().chain(tensor.shape().iter().copied());
        table.extend(row.map(|field| field as i64));
        bytes.extend_from_slice(tensor.bytes());
    }
    let values = Array::from_bytes(dtype, &[bytes.len() / dtype.size()], bytes.into())?;
    Ok([values, Array::from_vec(&[list.len(), rank + 1], table)?])
}
