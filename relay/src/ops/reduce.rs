//! Reductions over some axes.

use te::{BinaryOp, CompareOp, Reducer, UnaryOp};

use crate::ops::prelude::*;
use crate::ops::{BinaryKind, BroadcastToLike, inverse_permutation};

/// The axes that a reduction removes from an operand.
struct Reduced {
    /// In rising order.
    axes: Vec<usize>,
    keepdims: bool,
}

impl Reduced {
    fn new(axis: &Axes, exclude: bool, keepdims: bool, rank: usize) -> Result<Self, TypeError> {
        let listed = axis.resolve_or(rank, Vec::new)?;
        let is_reduced = |axis: &usize| listed.is_empty() || listed.contains(axis) != exclude;
        Ok(Self { axes: (0..rank).filter(is_reduced).collect(), keepdims })
    }

    /// The type of `x` with the reduced axes kept as ones.
    fn kept(&self, x: &TensorType) -> TensorType {
        self.axes.iter().fold(x.clone(), |ty, &axis| ty.with_extent(axis, 1))
    }

    fn result(&self, x: &TensorType) -> TensorType {
        if self.keepdims { self.kept(x) } else { x.without_axes(&self.axes) }
    }

    fn extents(&self, shape: &[Dim]) -> Vec<Dim> {
        self.axes.iter().map(|&axis| shape[axis].clone()).collect()
    }

    /// The operand's coordinates for term `r` of result element `i`.
    fn source(&self, i: &[Dim], r: &[Dim]) -> Vec<Dim> {
        let mut coordinates = i.to_vec();
        for (&axis, term) in self.axes.iter().zip(r) {
            match self.keepdims {
                true => coordinates[axis] = term.clone(),
                false => coordinates.insert(axis, term.clone()),
            }
        }
        coordinates
    }
}

keywords! {
    /// The ways to combine elements.
    #[non_exhaustive]
    pub enum ReduceKind {
        /// The sum, in the element type of x. The sum of nothing is 0.
        Sum = "sum",
        /// The product. The product of nothing is 1.
        Prod = "prod",
        /// The greatest element, or NaN if there is one. Ties share the gradient equally.
        Max = "max",
        /// The least element, or NaN if there is one. Ties share the gradient equally.
        Min = "min",
        /// The sum divided by the count. Integers truncate, and their sum does not wrap.
        Mean = "mean",
        /// Whether every element is `True`.
        All = "all",
        /// Whether some element is `True`.
        Any = "any",
    }
}

attributes! {
    /// Combines the elements along some axes. In canonical form `axis` is a rising list that is not
    /// empty, and `exclude` is false.
    pub struct Reduce = kind: ReduceKind {
        /// The axes to reduce. `None` and `[]` mean all of them.
        axis: Axes = Axes::All,
        /// Whether each reduced axis stays, with extent 1.
        keepdims: bool = false,
        /// Whether to reduce the axes that are not listed instead.
        exclude: bool = false,
    }
}

impl Reduce {
    fn reduced(&self, rank: usize) -> Result<Reduced, TypeError> {
        Reduced::new(&self.axis, self.exclude, self.keepdims, rank)
    }

    /// The axes that it reduces in an operand of this rank, in rising order.
    #[doc(hidden)]
    pub fn axes(&self, rank: usize) -> Result<Vec<usize>, TypeError> {
        Ok(self.reduced(rank)?.axes)
    }
}

/// `whole` plus a fraction that has the sign of `rest`, truncated.
fn toward_zero(whole: Expr, rest: Expr) -> Expr {
    let step = |own, other| (whole.compare(own, 0) & rest.compare(other, 0)).cast(whole.dtype());
    &whole + step(CompareOp::Lt, CompareOp::Gt) - step(CompareOp::Gt, CompareOp::Lt)
}

impl Operator for Reduce {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = match self.kind {
            ReduceKind::All | ReduceKind::Any => {
                solver.tensor_where(0, "a tensor of bool", |x| x.dtype == DType::Bool)?
            }
            ReduceKind::Mean => {
                solver.tensor_where(0, "a tensor of numbers", |x| x.dtype != DType::Bool)?
            }
            _ => solver.tensor(0)?,
        };
        Ok(self.reduced(x.rank())?.result(x).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axes = self.axes(b.tensor(operands[0])?.rank())?;
        let canonical = !axes.is_empty() && !self.exclude && self.axis == Axes::of(&axes);
        (!canonical).then(|| b.reduce(self.kind, operands[0], &axes, self.keepdims)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, result) = (&operands[0], &results[0]);
        let reduced = self.reduced(x.rank())?;
        let extents = reduced.extents(x.shape());
        let total = |name, dtype, reducer| {
            te::reduce(name, &result.shape, dtype, reducer, &extents, |i, r| {
                x.at(&reduced.source(i, r))
            })
        };
        let reducer = match self.kind {
            ReduceKind::Sum | ReduceKind::Any => Reducer::Sum,
            ReduceKind::Prod | ReduceKind::All => Reducer::Product,
            ReduceKind::Max => Reducer::Max,
            ReduceKind::Min => Reducer::Min,
            ReduceKind::Mean => {
                // A narrow integer type may hold neither the sum nor the count.
                let is_narrow = result.dtype.is_int() && result.dtype.size() < 8;
                let wide = if is_narrow { DType::I64 } else { result.dtype.arithmetic() };
                let count = Expr::index(extents.iter().product::<Dim>()).cast(wide);
                if is_narrow || wide.is_float() {
                    let sum = total("sum", wide, Reducer::Sum);
                    return each(self.name(), result, |i| sum.at(i) / count);
                }
                // No type is wider than 64 bits, so each term is divided first.
                let [shares, rests] =
                    [("shares", BinaryOp::Div), ("rests", BinaryOp::Rem)].map(|(name, op)| {
                        te::reduce(name, &result.shape, wide, Reducer::Sum, &extents, |i, r| {
                            x.at(&reduced.source(i, r)).binary(op, &count)
                        })
                    });
                return each(self.name(), result, |i| {
                    toward_zero(shares.at(i) + rests.at(i) / &count, rests.at(i) % &count)
                });
            }
        };
        Ok(vec![total(self.name(), result.dtype, reducer)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let (own, back) = (self.axes(order.len()).ok()?, inverse_permutation(order));
        let mut axes: Vec<usize> = own.into_iter().map(|axis| back[axis]).collect();
        axes.sort_unstable();
        self.keepdims.then(|| Self { axis: Axes::of(&axes), exclude: false, ..self.clone() }.into())
    }

    fn keeping_axes(&self) -> Option<Op> {
        (!self.keepdims).then(|| Self { keepdims: true, ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let (x, ty) = (call.operands[0], b.tensor(call.operands[0])?);
        let reduced = self.reduced(ty.rank())?;
        let kept = reduced.kept(&ty).shape;
        let g = b.reshape(call.gradient, &kept)?;
        let count = |b: &mut Builder, flags| {
            b.cast(flags, ty.dtype).and_then(|ones| b.sum(ones, &reduced.axes, true))
        };
        let gradient = match self.kind {
            ReduceKind::Sum => b.call(BroadcastToLike {}, &[g, x])?,
            ReduceKind::Mean => {
                let terms = b.dimension(&reduced.extents(&ty.shape).iter().product())?;
                let share = b.cast(terms, ty.dtype.arithmetic())?;
                let wide = b.cast(g, ty.dtype.arithmetic())?;
                let each = b.divide(wide, share).and_then(|each| b.cast(each, ty.dtype))?;
                b.call(BroadcastToLike {}, &[each, x])?
            }
            ReduceKind::Max | ReduceKind::Min => {
                let best = b.reshape(call.result, &kept)?;
                let is_best = b.binary(BinaryKind::Equal, x, best)?;
                let share = count(b, is_best).and_then(|ties| b.divide(g, ties))?;
                b.mask(is_best, share)?
            }
            ReduceKind::Prod => {
                // The product of the other elements, found without dividing by zero.
                let (is_zero, one) =
                    (b.binary_scalar(BinaryKind::Equal, x, 0.0)?, b.scalar_like(x, 1.0)?);
                let nonzero = b.select(is_zero, one, x)?;
                let product = b.reduce(ReduceKind::Prod, nonzero, &reduced.axes, true)?;
                let others = b.divide(product, nonzero).and_then(|v| b.multiply(v, g))?;
                let (zeros, own) = (count(b, is_zero)?, b.cast(is_zero, ty.dtype)?);
                let no_other_zero = b.binary(BinaryKind::Equal, zeros, own)?;
                b.mask(no_other_zero, others)?
            }
            ReduceKind::All | ReduceKind::Any => return Ok(None),
        };
        Ok(Some(gradient))
    }
}

keywords! {
    /// Which extreme to find.
    #[non_exhaustive]
    pub enum ArgKind {
        /// The position of the greatest element. NaN counts as greatest. Several axes give a flat
        /// index.
        Max = "argmax",
        /// The position of the least element. NaN counts as least. Several axes give a flat index.
        Min = "argmin",
    }
}

impl ArgKind {
    /// An integer that is greater for a more extreme `x`. Both zeros have one score, as do all NaNs.
    pub(crate) fn score(self, x: Expr) -> Expr {
        if !x.dtype().is_float() {
            return if self == Self::Max { x } else { !x };
        }
        let bits = if x.dtype() == DType::F32 { DType::I32 } else { DType::I64 };
        let nan = Scalar::highest(x.dtype()).bits() as i64 + 1;
        let size = x.unary(UnaryOp::Abs).reinterpret(bits).minimum(nan);
        let is_against =
            x.compare(if self == Self::Max { CompareOp::Lt } else { CompareOp::Gt }, 0);
        Expr::select(is_against, -&size, size)
    }
}

attributes! {
    /// The position of an extreme element.
    pub struct ArgReduce = kind: ArgKind {
        /// The axes to search. `None` and `[]` mean all of them.
        axis: Axes = Axes::All,
        /// Whether each searched axis stays, with extent 1.
        keepdims: bool = false,
        /// Whether the last of equal elements wins, instead of the first.
        select_last_index: bool = false,
        /// Whether to search the axes that are not listed instead.
        exclude: bool = false,
        /// The type of the positions.
        dtype: DType = DType::I32,
    }
}

impl Operator for ArgReduce {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        require!(self.dtype.is_int(), "positions cannot be {}", self.dtype);
        let reduced = Reduced::new(&self.axis, self.exclude, self.keepdims, x.rank())?;
        let count: Dim = reduced.extents(&x.shape).iter().product();
        solver.require_positions(self.dtype, &count)?;
        solver.require_non_negative(&(count - 1), "an empty axis has no extreme element")?;
        Ok(reduced.result(x).with_dtype(self.dtype).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, TensorType { shape, dtype }) = (&operands[0], &results[0]);
        let reduced = Reduced::new(&self.axis, self.exclude, self.keepdims, x.rank())?;
        let extents = reduced.extents(x.shape());
        let search = |name, lane, searched: &[Dim]| {
            let (preferred, no_position) = match self.select_last_index {
                true => (CompareOp::Gt, Scalar::lowest(lane)),
                false => (CompareOp::Lt, Scalar::highest(lane)),
            };
            let better = |[a, at_a]: [Expr; 2], [b, at_b]: [Expr; 2]| {
                let wins_tie = b.compare(CompareOp::Eq, &a) & at_b.compare(preferred, &at_a);
                let wins = b.compare(CompareOp::Gt, &a) | wins_tie;
                [a.maximum(b), Expr::select(wins, at_b, at_a)]
            };
            let score = self.kind.score(Expr::constant(Scalar::lowest(x.dtype()))).dtype();
            let identity = [Scalar::lowest(score), no_position];
            let [_, positions] =
                te::reduce_with(name, shape, identity, better, searched, |i, r| {
                    [
                        self.kind.score(x.at(&reduced.source(i, r))),
                        Expr::index(Dim::flatten(r, &extents)),
                    ]
                });
            positions
        };
        // Lanes of 64 bits take twice the work, so a search with such positions has terms only if it must.
        let short = search("best", DType::I32, &extents);
        let overflows = extents.iter().product::<Dim>().floor_div(1i64 << 31).minimum(1);
        if dtype.size() <= 4 || overflows == Dim::ZERO {
            return each(self.name(), &results[0], |i| short.at(i));
        }
        let searched = [&[extents[0].minimum(&extents[0] * &overflows)], &extents[1..]].concat();
        let long = search("best_of_many", DType::I64, &searched);
        each(self.name(), &results[0], |i| {
            Expr::guard(&[-&overflows], short.at(i).cast(DType::I64), long.at(i))
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }
}

attributes! {
    /// The mean of `(x - mean)^2`, where `mean` has the rank of x.
    pub(crate) struct Variance = "variance" {
        /// The axes to reduce. `None` and `[]` mean all of them.
        axis: Axes = Axes::All,
        /// Whether each reduced axis stays, with extent 1.
        keepdims: bool = false,
        /// Whether to reduce the axes that are not listed instead.
        exclude: bool = false,
        /// Whether to divide by one less than the count.
        unbiased: bool = false,
    }
}

impl Operator for Variance {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let mean = solver.tensor_of_rank(1, x.rank())?;
        solver.same_dtype(x, mean)?;
        let both = solver.broadcast(&x.shape, &mean.shape)?;
        solver.unify_shapes(&x.shape, &both, "the shapes of x and of x less its mean")?;
        Ok(Reduced::new(&self.axis, self.exclude, self.keepdims, x.rank())?.result(x).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        let reduced = Reduced::new(&self.axis, self.exclude, self.keepdims, x.rank())?;
        let wide = x.dtype.arithmetic();
        let (values, mean) = (b.cast(operands[0], wide)?, b.cast(operands[1], wide)?);
        let deviation = b.subtract(values, mean)?;
        let squares = b.multiply(deviation, deviation)?;
        let variance = if self.unbiased {
            let total = b.sum(squares, &reduced.axes, self.keepdims)?;
            let count = b.dimension(&(reduced.extents(&x.shape).iter().product::<Dim>() - 1))?;
            b.cast(count, wide).and_then(|count| b.divide(total, count))?
        } else {
            b.reduce(ReduceKind::Mean, squares, &reduced.axes, self.keepdims)?
        };
        b.cast(variance, x.dtype).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    const X: &str = "[[1f, 2f, 6f], [3f, -4f, 4f]]";
    for &kind in ReduceKind::ALL {
        let name = kind.keyword();
        let definition = Definition::new::<Reduce>(&format!("{name}(x)")).doc(kind.doc());
        let last_axis = format!("{name}({X}, axis=-1)");
        registry.add(match kind {
            ReduceKind::Sum => definition
                .gives(&last_axis, "[9f, 3f]")
                .gives(
                    &format!("sum({X}, axis=[1], exclude=True, keepdims=True)"),
                    "[[4f, -2f, 10f]]",
                )
                .gives(&format!("sum({X})"), "12f")
                .has_type("%x: Tensor[(n, m), int8]", "sum(%x, axis=0)", "Tensor[(m), int8]")
                .fails("sum([1f], axis=1)", "axis 1 is out of range"),
            ReduceKind::Prod => {
                definition.gives(&last_axis, "[12f, -48f]").gives("prod([2f, 0f, 3f])", "0f")
            }
            ReduceKind::Max => {
                definition.gives(&last_axis, "[6f, 4f]").gives("max([1f, nanf])", "nanf")
            }
            ReduceKind::Min => {
                definition.gives(&last_axis, "[1f, -4f]").gives("min([3u8, 200u8])", "3u8")
            }
            ReduceKind::Mean => definition
                .gives(&last_axis, "[3f, 1f]")
                .gives("mean([-1, -2])", "-1")
                .gives("mean([100i8, 103i8])", "101i8")
                .gives("mean([2147483647, 2147483645])", "2147483646")
                .gives("mean([[-1i64, 4i64], [1i64, -4i64]], axis=1)", "[1i64, -1i64]")
                .gives(
                    "mean([9223372036854775807i64, 9223372036854775804i64])",
                    "9223372036854775805i64",
                )
                .gives("mean([60000f16, 60000f16])", "60000f16"),
            ReduceKind::All => {
                definition.gives("all([[True, True], [True, False]], axis=1)", "[True, False]")
            }
            ReduceKind::Any => {
                definition.gives("any([[False, False], [True, False]], axis=1)", "[False, True]")
            }
        });
    }
    registry.add(
        Definition::new::<ArgReduce>("argmax(x)")
            .doc(ArgKind::Max.doc())
            .gives("argmax([[2f, 7f, 7f], [5f, nanf, 9f]], axis=1)", "[1, 1]")
            .gives("argmax([2, 7, 7], select_last_index=True)", "2"),
    );
    registry.add(
        Definition::new::<ArgReduce>("argmin(x)")
            .doc(ArgKind::Min.doc())
            .gives(&format!("argmin({X})"), "4")
            .gives(&format!(r#"argmin({X}, axis=0, dtype="int64")"#), "[0i64, 1i64, 1i64]"),
    );
    registry.add(
        Definition::new::<Variance>("variance(x, mean)")
            .gives("variance([1f, 3f, 8f, 4f], [4f])", "6.5f")
            .gives("variance([[1f, 3f, 8f]], [[4f]], axis=1, unbiased=True)", "[13f]"),
    );
}
