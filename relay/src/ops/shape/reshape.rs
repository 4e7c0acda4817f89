//! The same elements under another shape. Every such operator expands to one primitive, `reshape`
//! with each extent written out.

use crate::ops::prelude::*;
use crate::ops::{BinaryKind, ReduceKind};
use crate::types::shape_text;

attributes! {
    /// Gives x another shape. `newshape` is read from the left with a cursor on the axes of x: a
    /// positive number or a symbol is an extent, 0 copies an extent, -1 is whatever makes the sizes
    /// agree, -2 copies all that remain, -3 merges two, and `-4, a, b` splits one into a and b.
    pub struct Reshape = "reshape" {
        /// The extents and codes.
        newshape: Vec<Dim>,
        /// Whether 0 is an extent, instead of a copy.
        allowzero: bool = false,
    }
}

/// Spells out the codes in `newshape` for an operand of shape `old`.
fn spelled_out(old: &[Dim], newshape: &[Dim], allowzero: bool) -> Result<Vec<Dim>, TypeError> {
    let extent = |cursor: usize| {
        let short = || format!("newshape reads past the last axis of {}", shape_text(old));
        old.get(cursor).cloned().ok_or_else(|| TypeError::Invalid(short()))
    };
    let (mut shape, mut inferred, mut cursor) = (Vec::new(), None, 0);
    // The extents that are copied do not take part in working out the -1, even when they are 0.
    let (mut copied_from, mut given) = (Vec::new(), Dim::ONE);
    let mut codes = newshape.iter();
    while let Some(code) = codes.next() {
        let start = cursor;
        cursor += 1;
        match code.as_const() {
            Some(0) if !allowzero => shape.push(extent(start)?),
            Some(-2) => {
                shape.extend(old.iter().skip(start).cloned());
                cursor = old.len().max(start);
            }
            Some(-3) => {
                shape.push(extent(start)? * extent(cursor)?);
                cursor += 1;
            }
            Some(-4) => {
                let whole = extent(start)?;
                let parts: Vec<_> = codes.by_ref().take(2).cloned().collect();
                let plain = |part: &Dim| part.as_const().is_none_or(|n| n >= -1);
                require!(
                    parts.len() == 2 && parts.iter().all(plain),
                    "-4 needs two extents after it"
                );
                shape.extend(spelled_out(&[whole], &parts, true)?);
            }
            Some(-1) => {
                require!(inferred.is_none(), "newshape may have only one -1");
                inferred = Some(shape.len());
                shape.push(Dim::ONE);
                continue;
            }
            Some(other @ ..=-5) => {
                return Err(TypeError::Invalid(format!("{other} is not an extent")));
            }
            _ => {
                given = given * code;
                shape.push(code.clone());
                continue;
            }
        }
        copied_from.extend(start..cursor);
    }
    if let Some(axis) = inferred {
        require!(given != Dim::ZERO, "the -1 in newshape could be anything, since an extent is 0");
        let left: Dim =
            (0..old.len()).filter(|i| !copied_from.contains(i)).map(|i| &old[i]).product();
        shape[axis] = left.exact_div(&given).unwrap_or_else(|| left.floor_div(given.maximum(1)));
    }
    Ok(shape)
}

fn same_size(solver: &mut Solver, x: &TensorType, shape: Vec<Dim>) -> Related {
    let result = x.with_shape(shape);
    let (from, to) = (x.size(), result.size());
    require!(
        solver.unify(&from, &to, "").is_ok(),
        "{x} has {from} elements, but the shape {} has {to}",
        shape_text(&result.shape)
    );
    Ok(result.into())
}

impl Reshape {
    /// The canonical form: a reshape to exactly these extents.
    pub fn to(shape: &[Dim]) -> Self {
        Self { newshape: shape.to_vec(), allowzero: true }
    }
}

impl Operator for Reshape {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        same_size(solver, x, spelled_out(&x.shape, &self.newshape, self.allowzero)?)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let old = b.tensor(operands[0])?.shape;
        let shape = spelled_out(&old, &self.newshape, self.allowzero)?;
        let canonical = *self == Self::to(&shape) && shape != old;
        (!canonical).then(|| b.reshape(operands[0], &shape)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, result) = (&operands[0], &results[0]);
        each(self.name(), result, |i| x.at(&Dim::reshape(i, &result.shape, x.shape())))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn is_view(&self) -> bool {
        true
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        b.shaped_like(call.gradient, call.operands[0]).map(Some)
    }
}

impl Builder {
    /// `x` in the shape of `like`. That is stated, unless it has a `?`, which could not be read back.
    pub(crate) fn shaped_like(&mut self, x: NodeId, like: NodeId) -> Result<NodeId, Error> {
        if self.ty(x) == self.ty(like) || self.ty(like).symbols().iter().all(te::Var::is_named) {
            return self.reshape(x, &self.tensor(like)?.shape);
        }
        self.call(ReshapeLike::new(), &[x, like])
    }
}

attributes! {
    /// `reshape` with `newshape` and the axes of x both read from the right.
    pub(crate) struct ReverseReshape = "contrib_reverse_reshape" {
        /// The extents and codes.
        newshape: Vec<Dim>,
        /// Whether 0 is an extent, instead of a copy.
        allowzero: bool = false,
    }
}

impl ReverseReshape {
    fn shape(&self, x: &TensorType) -> Result<Vec<Dim>, TypeError> {
        let reversed = |dims: &[Dim]| dims.iter().rev().cloned().collect::<Vec<_>>();
        Ok(reversed(&spelled_out(&reversed(&x.shape), &reversed(&self.newshape), self.allowzero)?))
    }
}

impl Operator for ReverseReshape {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        same_size(solver, x, self.shape(x)?)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.reshape(operands[0], &self.shape(&b.tensor(operands[0])?)?).map(Some)
    }
}

attributes! {
    /// Replaces a range of the extents of x by a range of those of y.
    pub(crate) struct ReshapeLike = "reshape_like" {
        /// The first axis of x to replace.
        lhs_begin: i64 = 0,
        /// One past the last, or `None` for the rank.
        lhs_end: Option<i64> = None,
        /// The first axis of y to use.
        rhs_begin: i64 = 0,
        /// One past the last, or `None` for the rank.
        rhs_end: Option<i64> = None,
    }
}

impl ReshapeLike {
    fn shape(&self, x: &TensorType, like: &TensorType) -> Result<Vec<Dim>, TypeError> {
        let range = |begin: i64, end: Option<i64>, rank: usize| {
            let boundary =
                |at: i64| if at == rank as i64 { Ok(rank) } else { resolve_axis(at, rank) };
            let (begin, end) = (boundary(begin)?, end.map_or(Ok(rank), boundary)?);
            require!(begin <= end, "the range of axes from {begin} to {end} runs backwards");
            Ok::<_, TypeError>(begin..end)
        };
        let replaced = range(self.lhs_begin, self.lhs_end, x.rank())?;
        let taken = range(self.rhs_begin, self.rhs_end, like.rank())?;
        Ok([&x.shape[..replaced.start], &like.shape[taken], &x.shape[replaced.end..]].concat())
    }
}

impl Operator for ReshapeLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, like] = solver.tensors()?;
        same_size(solver, x, self.shape(x, like)?)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let shape = self.shape(&b.tensor(operands[0])?, &b.tensor(operands[1])?)?;
        b.reshape(operands[0], &shape).map(Some)
    }
}

attributes! {
    /// Keeps the first axis and merges all the others into one.
    pub struct BatchFlatten = "nn.batch_flatten" {}
}

fn flattened(x: &TensorType) -> Vec<Dim> {
    vec![x.shape[0].clone(), x.shape[1..].iter().product()]
}

impl Operator for BatchFlatten {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_where(0, "a tensor of rank 1 or more", |x| x.rank() > 0)?;
        Ok(x.with_shape(flattened(x)).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.reshape(operands[0], &flattened(&b.tensor(operands[0])?)).map(Some)
    }
}

attributes! {
    /// `reshape` with its extents in a tensor. Of the codes it takes 0 and -1.
    pub struct DynReshape = "dyn.reshape" {
        /// Has no effect.
        newshape: AttributeValue = AttributeValue::None,
        /// Whether 0 is an extent, instead of a copy.
        allowzero: bool = false,
    }
}

impl Operator for DynReshape {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, codes) = (solver.tensor(0)?, solver.integer_list(1)?);
        // A symbolic code is taken for an extent, but would be a copy if it turned out to be 0.
        for (code, old) in codes.iter().zip(&x.shape).filter(|_| !self.allowzero) {
            if let Some(code) = code.as_ref().filter(|code| code.as_const().is_none())
                && old.exact_div(code).is_none()
            {
                solver.require_non_negative(&(code - old.minimum(1)), "")?;
            }
        }
        if let Some(newshape) = codes.iter().cloned().collect() {
            return Reshape { newshape, allowzero: self.allowzero }.relation(solver);
        }
        let extent = |(axis, code): (usize, Option<Dim>)| match code.as_ref().map(Dim::as_const) {
            Some(Some(0)) if !self.allowzero => x.shape.get(axis).cloned(),
            Some(Some(..0)) => None,
            _ => code,
        };
        let extents = codes.into_iter().enumerate().map(extent);
        Ok(x.with_shape(extents.map(|extent| extent.unwrap_or_else(|| solver.fresh())).collect())
            .into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        if let Some(newshape) = b.known(operands[1]).and_then(crate::Known::dims) {
            return b
                .call(Reshape { newshape, allowzero: self.allowzero }, &operands[..1])
                .map(Some);
        }
        let rank = b.tensor(operands[1])?.size();
        let mut codes =
            b.cast(operands[1], DType::I64).and_then(|codes| b.reshape(codes, &[rank]))?;
        if !self.allowzero {
            let rank = b.tensor(codes)?.static_shape().map_or(0, |shape| shape[0]);
            let old: Vec<_> =
                (0..rank).map(|i| x.shape.get(i).cloned().unwrap_or_default()).collect();
            let (old, copies) =
                (b.dimensions(&old)?, b.binary_scalar(BinaryKind::Equal, codes, 0.0)?);
            codes = b.select(copies, old, codes)?;
        }
        let (open, one) = (b.binary_scalar(BinaryKind::Equal, codes, -1.0)?, b.scalar(1i64));
        let given =
            b.select(open, one, codes).and_then(|v| b.reduce(ReduceKind::Prod, v, &[0], false))?;
        let rest = b.dimension(&x.size()).and_then(|size| b.divide(size, given))?;
        let shape = b.select(open, rest, codes).and_then(|extents| b.read_shape(extents))?;
        b.reshape(operands[0], &shape).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    const X: &str = "%x: Tensor[(n, 3, 4), int8]";
    registry.add(
        Definition::new::<Reshape>("reshape(x)")
            .gives("reshape([1f, 2f, 3f, 4f], newshape=[-1, 2])", "[[1f, 2f], [3f, 4f]]")
            .gives("reshape([[7]], newshape=[])", "7")
            .has_type(X, "reshape(%x, newshape=[0, -1])", "Tensor[(n, 12), int8]")
            .has_type(X, "reshape(%x, newshape=[-3, -2])", "Tensor[(3 * n, 4), int8]")
            .has_type(X, "reshape(%x, newshape=[n, 0, -4, -1, 2])", "Tensor[(n, 3, 2, 2), int8]")
            .fails("reshape([1, 2, 3], newshape=[2, -1])", "has 3 elements"),
    );
    registry.add(
        Definition::new::<ReverseReshape>("contrib_reverse_reshape(x)")
            .gives(
                "contrib_reverse_reshape([[[1f, 2f]], [[3f, 4f]]], newshape=[-1, 0])",
                "[[1f, 2f], [3f, 4f]]",
            )
            .has_type(
                X,
                "contrib_reverse_reshape(%x, newshape=[-1, 0])",
                "Tensor[(3 * n, 4), int8]",
            ),
    );
    registry.add(
        Definition::new::<ReshapeLike>("reshape_like(x, y)")
            .gives("reshape_like([1f, 2f], [[0], [0]])", "[[1f], [2f]]")
            .gives(
                "reshape_like([[1, 2]], [[[0], [0]]], lhs_begin=1, rhs_begin=-2)",
                "[[[1], [2]]]",
            ),
    );
    registry.add(
        Definition::new::<BatchFlatten>("nn.batch_flatten(x)")
            .gives("nn.batch_flatten([[[1f], [2f]]])", "[[1f, 2f]]")
            .has_type(X, "nn.batch_flatten(%x)", "Tensor[(n, 12), int8]"),
    );
    registry.add(
        Definition::new::<DynReshape>("dyn.reshape(x, shape)")
            .gives("dyn.reshape([[1f, 2f], [3f, 4f]], [0, 1, -1])", "[[[1f, 2f]], [[3f, 4f]]]")
            .fails("dyn.reshape([1, 2, 3], [2, 2])", "has 3 elements"),
    );
}
