//! Builds a loop as a function that calls itself. `Loop`, `Scan` and the recurrent layers share it.

use rustc_hash::FxHashSet;
use tenon_relay::{Builder, NodeId, NodeKind, SharedBuilder, TensorType, Type};
use tenon_te::Var;

use crate::converter::prelude::*;
use crate::scope::with_named_extents;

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

/// A value that goes round the loop.
struct Carried<'f> {
    initial: Value<'f>,
    variable: Value<'f>,
    next: Value<'f>,
    /// What takes the place of `next` in a pass that empties the stacks' recent parts.
    after_emptying: Value<'f>,
}

impl<'f> Carried<'f> {
    fn new(initial: Value<'f>, variable: Value<'f>, next: Value<'f>) -> Self {
        Self { initial, variable, next, after_emptying: next }
    }

    /// The older and the recent part of a stack, and the extents of its slices. The parts grow as
    /// vectors, since those extents may be known only inside the loop.
    fn stack_of(slice: Value<'f>) -> [Self; 3] {
        let builder = slice.builder();
        let [older, recent] = ["older", "recent"].map(|name| {
            variable(builder, name, slice.ty().with_shape(vec![varying_extent(builder, 0)]))
        });
        let empty = builder.full(&[Dim::ZERO], slice.dtype(), 0.0);
        let longer = builder.concatenate(&[recent, slice.flatten()], 0);
        let all = builder.concatenate(&[older, longer], 0);
        let unknown = builder.dims(&vec![Dim::ZERO; slice.rank()]);
        [
            Self { after_emptying: all, ..Self::new(empty, older, older) },
            Self { after_emptying: empty, ..Self::new(empty, recent, longer) },
            Self::new(
                unknown,
                variable(builder, "extents", unknown.ty()),
                builder.dims(&slice.shape()),
            ),
        ]
    }
}

fn variable<'f>(builder: &'f SharedBuilder, name: &str, ty: impl Into<Type>) -> Value<'f> {
    builder.build(|b| Ok(b.variable(name, ty)))
}

/// A symbol for an extent that changes from pass to pass.
fn varying_extent(builder: &SharedBuilder, number: usize) -> Dim {
    Var::named(&format!("varying_{}_{number}", builder.with(|b| b.graph().len()))).into()
}

impl<'f> Repetition<'f> {
    pub fn times(limit: Value<'f>, initial: Vec<Value<'f>>) -> Self {
        Self { limit, condition: None, initial }
    }

    /// Gives the last carried values and the stacks. `body` is given the number of the pass and
    /// the carried values.
    pub fn run(
        self,
        mut body: impl FnMut(Value<'f>, &[Value<'f>]) -> Result<Pass<'f>, Fault>,
    ) -> Result<(Vec<Value<'f>>, Vec<Value<'f>>), Fault> {
        let builder = self.limit.builder();
        let count = variable(builder, "pass", TensorType::scalar(DType::I64));
        let goes_on = variable(builder, "goes_on", TensorType::scalar(DType::Bool));
        let (variables, pass) = self.settle_types(|variables| body(count, variables))?;
        let is_outer = |dim: &Dim| {
            builder.with(|b| {
                dim.vars().iter().all(|symbol| b.graph().definition(symbol) < Some(count.id()))
            })
        };

        // Each pass decides about the next, so that a pass is one stretch of calls.
        let admits = |number: Value<'f>, condition: Option<Value<'f>>| {
            let is_within = number.lt(self.limit);
            condition.map_or(is_within, |condition| condition & is_within)
        };
        let (first, next) = (count.like(0.0), count + 1);
        let mut carried = vec![
            Carried::new(first, count, next),
            Carried::new(
                admits(first, self.condition),
                goes_on,
                admits(next, self.condition.and(pass.condition)),
            ),
        ];
        let own = self.initial.iter().zip(&variables).zip(&pass.carried);
        carried.extend(own.map(|((&first, &variable), &next)| Carried::new(first, variable, next)));
        carried.extend(pass.stacked.iter().copied().flat_map(Carried::stack_of));

        // Appending copies. With the whole stack copied only when the count is a square, a pass
        // copies about the root of the count in slices.
        let empties = (!pass.stacked.is_empty()).then(|| {
            let root = count.cast(DType::F64).sqrt();
            root.eq(root.floor())
        });
        let last = recurse(builder, goes_on, empties, &carried);
        // The result of a call has unknown extents, even where they never changed.
        let finals = variables.iter().enumerate().map(|(position, variable)| {
            let value = with_named_extents(last.field(2 + position));
            let extent = |(own, last): (Dim, Dim)| if is_outer(&own) { own } else { last };
            value.reshape(
                &variable.shape().into_iter().zip(value.shape()).map(extent).collect::<Vec<_>>(),
            )
        });
        let passes = match self.condition {
            _ if pass.stacked.is_empty() => Dim::ZERO,
            Some(_) => last.field(0).to_dim(),
            None => self.limit.maximum(0).to_dim(),
        };
        let stacks =
            pass.stacked.iter().zip((2 + variables.len()..).step_by(3)).map(|(slice, field)| {
                let extent = |(axis, own): (usize, Dim)| {
                    if is_outer(&own) { own } else { last.field(field + 2).pick(0, axis).to_dim() }
                };
                let extents = slice.shape().into_iter().enumerate().map(extent);
                let parts = [field, field + 1].map(|part| with_named_extents(last.field(part)));
                builder
                    .concatenate(&parts, 0)
                    .reshape(&[passes.clone()].into_iter().chain(extents).collect::<Vec<_>>())
            });
        Ok((finals.collect(), stacks.collect()))
    }

    /// Builds the body, and builds it again with a symbol for each carried extent that it changed.
    fn settle_types(
        &self,
        mut body: impl FnMut(&[Value<'f>]) -> Result<Pass<'f>, Fault>,
    ) -> Result<(Vec<Value<'f>>, Pass<'f>), Fault> {
        let builder = self.limit.builder();
        let mut types: Vec<TensorType> = self.initial.iter().map(|initial| initial.ty()).collect();
        let mut varying: Vec<(usize, usize)> = Vec::new();
        loop {
            let variables: Vec<Value> =
                types.iter().map(|ty| variable(builder, "carried", ty.clone())).collect();
            let pass = body(&variables)?;
            builder.check()?;
            require!(
                pass.carried.len() == types.len(),
                "its body carries {} values, but is given {}",
                pass.carried.len(),
                types.len()
            );
            let settled = varying.len();
            for (position, (given, next)) in
                types.iter().zip(pass.carried.iter().map(|next| next.ty())).enumerate()
            {
                require!(
                    (given.dtype, given.rank()) == (next.dtype, next.rank()),
                    "its body turns {given} into {next}"
                );
                let changed =
                    (0..given.rank()).filter(|&axis| given.shape[axis] != next.shape[axis]);
                let changed: Vec<_> = changed
                    .map(|axis| (position, axis))
                    .filter(|place| !varying.contains(place))
                    .collect();
                varying.extend(changed);
            }
            if varying.len() == settled {
                return Ok((variables, pass));
            }
            for (number, &(position, axis)) in varying.iter().enumerate() {
                types[position].shape[axis] = varying_extent(builder, number);
            }
        }
    }
}

/// The tuple of the carried values once `goes_on` no longer holds.
fn recurse<'f>(
    builder: &'f SharedBuilder,
    goes_on: Value<'f>,
    empties: Option<Value<'f>>,
    carried: &[Carried<'f>],
) -> Value<'f> {
    let each = |part: fn(&Carried<'f>) -> Value<'f>| -> Vec<NodeId> {
        carried.iter().map(|carried| part(carried).id()).collect()
    };
    let (initial, variables, next, after_emptying) = (
        each(|carried| carried.initial),
        each(|carried| carried.variable),
        each(|carried| carried.next),
        each(|carried| carried.after_emptying),
    );
    builder.build(|b| {
        let done = b.tuple(&variables);
        let parameters = variables.iter().map(|&variable| b.ty(variable).clone()).collect();
        // A varying extent is not the same at the end as in the arguments, and a call cannot tell
        // the value of a formula.
        let is_kept = |dim: &Dim| match dim.as_var() {
            Some(symbol) => b.graph().definition(symbol).is_none_or(|by| !variables.contains(&by)),
            None => dim.as_const().is_some(),
        };
        let result = b
            .ty(done)
            .map_dims(&mut |dim| if is_kept(dim) { dim.clone() } else { Var::fresh().into() });
        let itself = b.variable("loop", Type::function(parameters, result));
        let mut again = b.apply(itself, &next)?;
        if let Some(empties) = empties {
            let emptied = b.apply(itself, &after_emptying)?;
            again = b.if_else(empties.id(), emptied, again)?;
        }
        let body = b.if_else(goes_on.id(), again, done)?;
        let (function, start) = (b.function(&variables, body), b.apply(itself, &initial)?);
        let mut whole = b.bind(itself, function, start);
        // A node is evaluated where it is used, which without a `let` would be in every pass.
        for value in taken_from_outside(b, body, variables[0]) {
            let name = b.variable("outer", b.ty(value).clone());
            whole = b.bind(name, value, whole);
        }
        Ok(whole)
    })
}

/// The computed values that `body` uses, of those that were built before the node `first`.
fn taken_from_outside(b: &Builder, body: NodeId, first: NodeId) -> Vec<NodeId> {
    let (mut pending, mut seen, mut found) = (vec![body], FxHashSet::default(), Vec::new());
    while let Some(id) = pending.pop() {
        match b.node(id).kind {
            NodeKind::Variable(_) | NodeKind::Constant(_) => {}
            _ if !seen.insert(id) => {}
            _ if id < first => found.push(id),
            _ => pending.extend(b.graph().dependencies(id)),
        }
    }
    found
}
