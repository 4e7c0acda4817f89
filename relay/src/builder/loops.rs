//! Loops, and their types.

use rustc_hash::FxHashSet;
use tenon_te::{DType, Var};

use super::Builder;
use crate::operator::{Assumption, Dimensions};
use crate::{Condition, Dim, Error, Loop, NodeId, NodeKind, TensorType, Type, TypeError, require};

/// A loop whose body is being built.
#[doc(hidden)]
pub struct OpenLoop {
    /// The number of the pass.
    pub pass: NodeId,
    /// The carried tensors.
    pub variables: Vec<NodeId>,
    limit: Option<NodeId>,
    initial: Vec<NodeId>,
    /// The positions and the axes of the extents that a pass changes.
    varying: FxHashSet<(usize, usize)>,
}

/// What one pass of a loop gives.
#[doc(hidden)]
#[derive(Default)]
pub struct Pass {
    /// What the next pass is given.
    pub carried: Vec<NodeId>,
    /// A slice for each stack.
    pub stacked: Vec<NodeId>,
    /// Whether the first pass runs, and whether the next does.
    pub condition: Option<[NodeId; 2]>,
}

/// The results of a loop.
#[doc(hidden)]
pub struct Repeated {
    /// What the last pass carried on.
    pub last: Vec<NodeId>,
    /// The stacks.
    pub stacks: Vec<NodeId>,
}

fn tensors<'a>(types: impl Iterator<Item = &'a Type>) -> Result<Vec<&'a TensorType>, TypeError> {
    let refused =
        |ty| TypeError::Invalid(format!("a loop carries and stacks only tensors, not {ty}"));
    types.map(|ty| ty.as_tensor().ok_or_else(|| refused(ty))).collect()
}

/// The type of a loop whose nodes have the types that `ty` gives. `limit` is the value of its limit,
/// if that is known, and `is_outer` tells the symbols that have one value in all passes.
pub(crate) fn loop_type<'a>(
    own: &Loop,
    ty: impl Fn(NodeId) -> &'a Type,
    limit: Option<Dim>,
    is_outer: impl Fn(&Var) -> bool,
) -> Result<Type, TypeError> {
    let counts = |x: &TensorType| x.rank() == 0 && x.dtype.is_int() && x.dtype != DType::U64;
    if let Some(found) = own.limit.map(&ty).filter(|limit| !limit.as_tensor().is_some_and(counts)) {
        return Err(TypeError::Invalid(format!(
            "a loop's limit must be an integer, but is {found}"
        )));
    }
    let [variables, initial] =
        [&own.variables, &own.initial].map(|ids| tensors(ids.iter().map(|&id| ty(id))));
    let (variables, initial, body) = (variables?, initial?, ty(own.body));
    require!(
        matches!(body, Type::Tuple(fields) if fields.len() >= variables.len()),
        "the body must give a tuple that starts with the {} carried value(s), but gives {body}",
        variables.len()
    );
    if let Some(found) =
        own.condition.map(|own| variables[own]).filter(|x| **x != TensorType::scalar(DType::Bool))
    {
        return Err(TypeError::Invalid(format!(
            "a loop's condition must be a bool, but is {found}"
        )));
    }
    let given = tensors(body.parts())?;
    let mut fields = Vec::new();
    for ((variable, first), next) in variables.iter().zip(initial).zip(&given) {
        let fits = |x: &TensorType| {
            (x.dtype, x.rank()) == (variable.dtype, variable.rank())
                && x.shape.iter().zip(&variable.shape).all(crate::types::may_be_equal)
        };
        require!(fits(first), "{variable} cannot start as {first}");
        require!(fits(next), "its body turns {variable} into {next}");
        let extent = |(axis, own): (usize, &Dim)| {
            let stays =
                own.as_const().is_some() || [first, *next].iter().all(|x| x.shape[axis] == *own);
            if stays { own.clone() } else { Var::fresh().into() }
        };
        fields.push(variable.with_shape(variable.shape.iter().enumerate().map(extent).collect()));
    }
    let limit = limit.filter(|_| own.condition.is_none());
    let passes = limit.map_or_else(|| Var::fresh().into(), |limit| limit.maximum(0));
    for slice in &given[variables.len()..] {
        let extent = |own: &Dim| {
            if own.vars().iter().all(&is_outer) { own.clone() } else { Var::fresh().into() }
        };
        let stack = slice.with_shape(
            [passes.clone()].into_iter().chain(slice.shape.iter().map(extent)).collect(),
        );
        stack.check_limits()?;
        fields.push(stack);
    }
    Ok(Type::tuple(fields))
}

impl Builder {
    /// Adds a loop whose parts have been built.
    pub(crate) fn repeat(&mut self, mut own: Loop) -> Result<NodeId, Error> {
        let limit =
            own.limit.filter(|&limit| self.ty(limit).as_tensor().is_some_and(|x| x.rank() == 0));
        let limit = limit.and_then(|limit| self.passes_stated_by(limit));
        // Stated as a dimension, it gives the same types when the text is read back.
        if let Some(limit) = limit.as_ref().filter(|own| own.vars().iter().all(Var::is_named)) {
            own.limit = Some(self.dimension(limit)?);
        }
        let is_outer = |symbol: &Var| self.graph.definition(symbol) < Some(own.pass);
        let ty = loop_type(&own, |id| self.ty(id), limit, is_outer);
        let ty = ty.map_err(|cause| Error::new(cause, self.origin.clone()))?;
        Ok(self.push(NodeKind::Loop(Box::new(own)), ty))
    }

    /// The value of a loop's limit, if it is known and does not rest on an assumption. One about a
    /// broadcast may turn out false, and the loop must then still find its limit.
    fn passes_stated_by(&self, limit: NodeId) -> Option<Dim> {
        let passes = self.known(limit)?.dims()?.pop()?;
        let symbols = passes.vars();
        let bears_on_it = |assumption: &Assumption| match &assumption.condition {
            Condition::Equal(a, b) => {
                a.vars().iter().chain(&b.vars()).any(|symbol| symbols.contains(symbol))
            }
            Condition::NonNegative(_) => false,
        };
        let is_stated =
            matches!(&self.node(limit).kind, NodeKind::Call(op, _) if op.is::<Dimensions>());
        (is_stated || !self.assumptions.iter().any(bears_on_it)).then_some(passes)
    }

    /// Begins a loop of at most `limit` passes, which carries tensors that start as `initial`.
    #[doc(hidden)]
    pub fn open_loop(&mut self, limit: Option<NodeId>, initial: &[NodeId]) -> OpenLoop {
        let pass = self.variable("pass", TensorType::scalar(DType::I64));
        let variables =
            initial.iter().map(|&id| self.variable("carried", self.ty(id).clone())).collect();
        OpenLoop {
            pass,
            variables,
            limit,
            initial: initial.to_vec(),
            varying: FxHashSet::default(),
        }
    }

    /// Ends a loop. If the pass changes an extent that was taken to stay, this gives `None`, and the
    /// body must be built again on the new variables, which have a symbol there.
    #[doc(hidden)]
    pub fn close_loop(
        &mut self,
        open: &mut OpenLoop,
        pass: Pass,
    ) -> Result<Option<Repeated>, Error> {
        let (count, found) = (open.variables.len(), pass.carried.len());
        require!(found == count, "its body carries {found} values, but is given {count}");
        let settled = open.varying.len();
        for (position, (&variable, &next)) in open.variables.iter().zip(&pass.carried).enumerate() {
            let (given, next) = (self.tensor(variable)?, self.tensor(next)?);
            let changed =
                given.shape.iter().zip(&next.shape).enumerate().filter(|(_, (a, b))| a != b);
            open.varying.extend(changed.map(|(axis, _)| (position, axis)));
        }
        if open.varying.len() > settled {
            for (position, variable) in open.variables.iter_mut().enumerate() {
                let mut ty = self.tensor(*variable)?;
                for (axis, extent) in ty.shape.iter_mut().enumerate() {
                    if open.varying.contains(&(position, axis)) {
                        *extent = self.unused_symbol(&format!("varying_{axis}")).into();
                    }
                }
                *variable = self.variable("carried", ty);
            }
            return Ok(None);
        }
        let (mut variables, mut initial, mut fields) =
            (open.variables.clone(), open.initial.clone(), pass.carried);
        let is_true = |&id: &NodeId| {
            self.value(id).is_some_and(|own| {
                own.shape().is_empty() && own.dtype() == DType::Bool && own.get(0).get()
            })
        };
        let condition =
            pass.condition.filter(|both| !both.iter().all(is_true)).map(|[first, next]| {
                variables.push(self.variable("goes_on", self.ty(first).clone()));
                initial.push(first);
                fields.push(next);
                count
            });
        let first_stack = fields.len();
        let body = self.tuple(&[fields, pass.stacked].concat());
        let whole = self.repeat(Loop {
            pass: open.pass,
            limit: open.limit,
            variables,
            initial,
            condition,
            body,
        })?;
        let mut last = self.flatten(&[whole])?;
        let stacks = last.split_off(first_stack);
        last.truncate(count);
        Ok(Some(Repeated { last, stacks }))
    }
}
