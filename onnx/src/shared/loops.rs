//! Builds a loop. `Loop`, `Scan` and the recurrent layers share it.

use crate::converter::prelude::*;
use crate::item::{Item, Layout};

/// When a loop runs, and what it starts from.
pub(crate) struct Repetition<'f> {
    /// The most passes, as an `int64` scalar.
    pub limit: Value<'f>,
    /// Whether the first pass runs, if the body decides about the others.
    pub condition: Option<Value<'f>>,
    /// The values that the first pass is given.
    pub initial: Vec<Value<'f>>,
}

/// What one pass of a loop gives.
pub(crate) struct Pass<'f> {
    /// Whether the next pass runs. It is ignored unless the loop has a condition.
    pub condition: Option<Value<'f>>,
    /// The values that the next pass is given.
    pub carried: Vec<Value<'f>>,
    /// Values that are stacked along a new first axis.
    pub stacked: Vec<Value<'f>>,
}

impl<'f> Pass<'f> {
    pub fn carrying(carried: Vec<Value<'f>>) -> Self {
        Self { condition: None, carried, stacked: Vec::new() }
    }
}

impl<'f> Repetition<'f> {
    pub fn times(limit: Value<'f>, initial: Vec<Value<'f>>) -> Self {
        Self { limit, condition: None, initial }
    }

    /// Gives the last carried values and the stacks. `body` is given the number of the pass and
    /// the carried values, and is asked again if it changes their extents.
    pub fn run(
        self,
        mut body: impl FnMut(Value<'f>, &[Value<'f>]) -> Result<Pass<'f>, Fault>,
    ) -> Result<(Vec<Value<'f>>, Vec<Value<'f>>), Fault> {
        let builder = self.limit.builder();
        if self.condition.is_none() && self.limit.to_array() == Some(Array::scalar(1i64)) {
            let Pass { carried, stacked, .. } = body(self.limit.like(0.0), &self.initial)?;
            return Ok((carried, stacked.into_iter().map(|slice| slice.unsqueeze(0)).collect()));
        }
        builder.check()?;
        let mut open =
            builder.with(|b| b.open_loop(Some(self.limit.id()), &Value::ids(&self.initial)));
        let values = |ids: &[_]| {
            ids.iter().map(|&id| builder.value(id).with_named_extents()).collect::<Vec<_>>()
        };
        loop {
            let variables: Vec<_> = open.variables.iter().map(|&id| builder.value(id)).collect();
            let Pass { condition, carried, stacked } = body(builder.value(open.pass), &variables)?;
            builder.check()?;
            let pass = tenon_relay::Pass {
                carried: Value::ids(&carried),
                stacked: Value::ids(&stacked),
                condition: self
                    .condition
                    .zip(condition)
                    .map(|(first, next)| [first.id(), next.id()]),
            };
            if let Some(repeated) = builder.with(|b| b.close_loop(&mut open, pass))? {
                return Ok((values(&repeated.last), values(&repeated.stacks)));
            }
        }
    }
}

/// What one pass of a loop over items gives: those for the next, and the rest of a [`Pass`].
pub(crate) type PassOfItems<'f> = (Vec<Item>, Pass<'f>);

impl<'f> Repetition<'f> {
    /// As [`run`](Self::run), for a loop that carries items of any kind, which start as `initial`.
    pub fn run_on_items(
        limit: Value<'f>,
        condition: Option<Value<'f>>,
        initial: &[Item],
        mut body: impl FnMut(Value<'f>, Vec<Item>) -> Result<PassOfItems<'f>, Fault>,
    ) -> Result<(Vec<Item>, Vec<Value<'f>>), Fault> {
        let builder = limit.builder();
        let admit = |layouts: &mut [Layout], items: &[Item]| {
            let mut pairs = layouts.iter_mut().zip(items);
            pairs.try_fold(false, |grew, (layout, item)| {
                Ok::<_, Fault>(layout.admit(builder, item)? || grew)
            })
        };
        let flatten = |layouts: &[Layout], items: &[Item]| {
            let each =
                layouts.iter().zip(items).map(|(layout, item)| layout.flatten(builder, item));
            Ok::<_, Fault>(each.collect::<Result<Vec<_>, _>>()?.concat())
        };
        let assemble = |layouts: &[Layout], tensors: &[Value<'f>]| {
            let mut tensors = tensors.iter().copied();
            layouts.iter().map(|layout| layout.assemble(builder, &mut tensors)).collect()
        };
        let mut layouts = vec![Layout::new(builder); initial.len()];
        admit(&mut layouts, initial)?;
        loop {
            let mut grew = false;
            let repeated = Self { limit, condition, initial: flatten(&layouts, initial)? }.run(
                |pass, tensors| {
                    let (items, given) = body(pass, assemble(&layouts, tensors))?;
                    // A pass that needs other tensors than it was given has the whole loop built again.
                    grew = admit(&mut layouts, &items)?;
                    require!(!grew, "its carried values have not settled");
                    Ok(Pass { carried: flatten(&layouts, &items)?, ..given })
                },
            );
            if !grew {
                return repeated.map(|(last, stacks)| (assemble(&layouts, &last), stacks));
            }
        }
    }
}
