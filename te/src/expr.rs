//! Scalar expressions.

use std::ops;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Atom, BinaryOp, CompareOp, DType, Index, Scalar, Tensor, UnaryOp, Var};

/// A pure expression with one scalar value. Clones share it, and what is shared is evaluated once.
///
/// No expression has a storage format such as `float16`: reading such a tensor widens it, and a stage of
/// that type rounds when it stores. Operands of different types are an error of
/// [`Computation::check`](crate::Computation::check), never converted.
#[derive(Clone)]
pub struct Expr(Arc<(ExprKind, DType)>);

/// The forms of an [`Expr`].
#[derive(Clone, Debug)]
pub enum ExprKind {
    /// A number.
    Constant(Scalar),
    /// The value of an index, as `int64`.
    Index(Index),
    /// An element of a tensor.
    Read(Tensor, Vec<Index>),
    /// An operation on one value.
    Unary(UnaryOp, Expr),
    /// An operation on two values.
    Binary(BinaryOp, Expr, Expr),
    /// A comparison, of type `bool`.
    Compare(CompareOp, Expr, Expr),
    /// `a * b + c`, with one rounding or two.
    MulAdd(Expr, Expr, Expr),
    /// The operand [cast](Scalar::cast) to the expression's type.
    Cast(Expr),
    /// The operand's bits as the expression's type, which has the same size.
    Reinterpret(Expr),
    /// The value of the operand, which is a code of this storage format.
    Decode(DType, Expr),
    /// The code of this storage format for the operand, which is rounded or wrapped.
    Encode(DType, Expr),
    /// The second operand if the first is true, else the third. All three are evaluated.
    Select(Expr, Expr, Expr),
    /// The first expression if every index is at least 0, else the second. Only that one is evaluated.
    Guard(Vec<Index>, Expr, Expr),
}

impl Expr {
    pub(crate) fn new(kind: ExprKind, dtype: DType) -> Expr {
        Expr(Arc::new((kind, dtype)))
    }

    /// What it is.
    #[doc(hidden)]
    pub fn kind(&self) -> &ExprKind {
        &self.0.0
    }

    /// The type of its value.
    pub fn dtype(&self) -> DType {
        self.0.1
    }

    /// A number that its clones share and no other living expression has.
    #[doc(hidden)]
    pub fn identity(&self) -> usize {
        Arc::as_ptr(&self.0) as usize
    }

    /// A number.
    pub fn constant(value: impl Into<Scalar>) -> Expr {
        let value = value.into();
        let dtype = value.dtype().arithmetic();
        Expr::new(ExprKind::Constant(value.cast(dtype)), dtype)
    }

    /// `value` in the type of this expression.
    pub fn literal(&self, value: f64) -> Expr {
        Expr::constant(Scalar::from_f64(self.dtype(), value))
    }

    /// The value, if this is a number.
    pub fn as_constant(&self) -> Option<Scalar> {
        match self.kind() {
            ExprKind::Constant(value) => Some(*value),
            _ => None,
        }
    }

    /// The value of an index, as `int64`.
    pub fn index(index: impl Into<Index>) -> Expr {
        let index = index.into();
        match index.as_const() {
            Some(value) => Expr::constant(value),
            None => Expr::new(ExprKind::Index(index), DType::I64),
        }
    }

    /// Applies an operation.
    pub fn unary(&self, op: UnaryOp) -> Expr {
        match self.as_constant() {
            Some(x) if op.accepts(x.dtype()) => Expr::constant(op.apply(x)),
            _ => Expr::new(ExprKind::Unary(op, self.clone()), self.dtype()),
        }
    }

    /// Applies an operation.
    pub fn binary(&self, op: BinaryOp, other: impl Operand) -> Expr {
        let other = other.beside(self);
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) if a.dtype() == b.dtype() && op.accepts(a.dtype()) => {
                Expr::constant(op.apply(a, b))
            }
            _ => Expr::new(ExprKind::Binary(op, self.clone(), other), self.dtype()),
        }
    }

    /// Compares.
    pub fn compare(&self, op: CompareOp, other: impl Operand) -> Expr {
        let other = other.beside(self);
        match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) if a.dtype() == b.dtype() => Expr::constant(op.apply(a, b)),
            _ => Expr::new(ExprKind::Compare(op, self.clone(), other), DType::Bool),
        }
    }

    /// `self * factor + addend`, rounded once where the processor can and twice elsewhere.
    pub fn mul_add(&self, factor: impl Operand, addend: impl Operand) -> Expr {
        let kind = ExprKind::MulAdd(self.clone(), factor.beside(self), addend.beside(self));
        Expr::new(kind, self.dtype())
    }

    /// Converts as [`Scalar::cast`] does. A cast to `float16` rounds, and stays `float32`.
    pub fn cast(&self, dtype: DType) -> Expr {
        match (self.as_constant(), self.kind()) {
            _ if dtype == self.dtype() => self.clone(),
            (Some(value), _) => Expr::constant(value.cast(dtype)),
            (_, ExprKind::Decode(format, _)) if dtype == *format => self.clone(),
            (_, ExprKind::Read(tensor, _)) if dtype == tensor.dtype() => self.clone(),
            _ if dtype.is_coded() => {
                let mut wide = self.cast(dtype.arithmetic());
                if self.dtype().is_float() && dtype.is_int() {
                    let [least, most] = [Scalar::lowest(dtype), Scalar::highest(dtype)];
                    wide = wide.maximum(Expr::constant(least)).minimum(Expr::constant(most));
                }
                wide.encoded(dtype).reinterpret(dtype)
            }
            _ => Expr::new(ExprKind::Cast(self.clone()), dtype),
        }
    }

    /// The same bits as another type of the same size. See also [`encoded`](Self::encoded).
    pub fn reinterpret(&self, dtype: DType) -> Expr {
        match dtype {
            _ if dtype == self.dtype() => self.clone(),
            _ if dtype.is_coded() => {
                let code = self.reinterpret(dtype.unsigned());
                Expr::new(ExprKind::Decode(dtype, code), dtype.arithmetic())
            }
            DType::Bool => self.cast(dtype),
            _ => Expr::new(ExprKind::Reinterpret(self.clone()), dtype),
        }
    }

    /// The code of a storage format for this value, which has the format's arithmetic type.
    #[doc(hidden)]
    pub fn encoded(&self, format: DType) -> Expr {
        match self.kind() {
            ExprKind::Decode(own, code) if *own == format && format.bits() >= 8 => code.clone(),
            _ => Expr::new(ExprKind::Encode(format, self.clone()), format.unsigned()),
        }
    }

    /// Chooses by a `bool`. Both choices are evaluated, so both must be in bounds.
    pub fn select(condition: Expr, if_true: Expr, if_false: Expr) -> Expr {
        let dtype = if_true.dtype();
        match condition.as_constant() {
            Some(known) if known.dtype() == DType::Bool && dtype == if_false.dtype() => {
                if known.get() { if_true } else { if_false }
            }
            _ => Expr::new(ExprKind::Select(condition, if_true, if_false), dtype),
        }
    }

    /// `inside` where every one of `conditions` is at least 0, else `outside`. Only the chosen
    /// expression is evaluated, so the other may be out of bounds, as in padding.
    pub fn guard(conditions: &[Index], inside: Expr, outside: Expr) -> Expr {
        let dtype = inside.dtype();
        match undecided(conditions) {
            _ if dtype != outside.dtype() => {
                Expr::new(ExprKind::Guard(conditions.to_vec(), inside, outside), dtype)
            }
            None => outside,
            Some(open) if open.is_empty() => inside,
            Some(open) => Expr::new(ExprKind::Guard(open, inside, outside), dtype),
        }
    }

    /// The greater of the two, or NaN if either is.
    pub fn maximum(&self, other: impl Operand) -> Expr {
        self.binary(BinaryOp::Max, other)
    }

    /// The lesser of the two, or NaN if either is.
    pub fn minimum(&self, other: impl Operand) -> Expr {
        self.binary(BinaryOp::Min, other)
    }

    /// Whether this is NaN.
    pub fn is_nan(&self) -> Expr {
        self.compare(CompareOp::Ne, self)
    }

    /// The expressions that it applies to.
    #[doc(hidden)]
    pub fn operands(&self) -> smallvec::SmallVec<[&Expr; 3]> {
        use ExprKind::*;
        match self.kind() {
            Constant(_) | Index(_) | Read(..) => smallvec::smallvec![],
            Unary(_, a) | Cast(a) | Reinterpret(a) | Decode(_, a) | Encode(_, a) => {
                smallvec::smallvec![a]
            }
            Binary(_, a, b) | Compare(_, a, b) | Guard(_, a, b) => smallvec::smallvec![a, b],
            MulAdd(a, b, c) | Select(a, b, c) => smallvec::smallvec![a, b, c],
        }
    }

    /// The indices that it holds itself.
    #[doc(hidden)]
    pub fn indices(&self) -> &[Index] {
        match self.kind() {
            ExprKind::Index(index) => std::slice::from_ref(index),
            ExprKind::Read(_, indices) | ExprKind::Guard(indices, ..) => indices,
            _ => &[],
        }
    }

    /// Calls `visit` once on every expression in this one, those in lookups too, operands first.
    #[doc(hidden)]
    pub fn visit(&self, visit: &mut dyn FnMut(&Expr)) {
        self.visit_unseen(&mut FxHashSet::default(), visit);
    }

    /// As [`visit`](Self::visit) on each of `exprs`, but only once on what they share.
    #[doc(hidden)]
    pub fn visit_all<'a>(exprs: impl IntoIterator<Item = &'a Expr>, visit: &mut dyn FnMut(&Expr)) {
        let mut seen = FxHashSet::default();
        exprs.into_iter().for_each(|expr| expr.visit_unseen(&mut seen, visit));
    }

    fn visit_unseen(&self, seen: &mut FxHashSet<usize>, visit: &mut dyn FnMut(&Expr)) {
        if seen.insert(self.identity()) {
            self.visit_parts(seen, visit);
        }
    }

    fn visit_parts(&self, seen: &mut FxHashSet<usize>, visit: &mut dyn FnMut(&Expr)) {
        self.indices().iter().for_each(|index| visit_lookups(index, seen, visit));
        for operand in self.operands() {
            match operand.is_shared() {
                true => operand.visit_unseen(seen, visit),
                false => operand.visit_parts(seen, visit),
            }
        }
        visit(self);
    }

    /// Whether it has another holder. An operand with none is reached only through its expression, so a
    /// walk need not remember it.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    /// Every element that it reads.
    #[doc(hidden)]
    pub fn reads(&self) -> Vec<(Tensor, Vec<Index>)> {
        let mut reads = Vec::new();
        self.visit(&mut |expr| {
            if let ExprKind::Read(tensor, at) = expr.kind() {
                reads.push((tensor.clone(), at.clone()));
            }
        });
        reads
    }

    /// The variables that it mentions, sorted.
    #[doc(hidden)]
    pub fn vars(&self) -> Vec<Var> {
        let mut vars = Vec::new();
        self.visit(&mut |expr| {
            for index in expr.indices() {
                index.visit_atoms(&mut |atom| match atom {
                    Atom::Var(var) => vars.push(var.clone()),
                    Atom::Lookup(lookup) => vars.extend(lookup.extent().vars()),
                    Atom::Apply(..) | Atom::Overflow => {}
                });
            }
        });
        vars.sort();
        vars.dedup();
        vars
    }

    /// Whether `var` is among its [`vars`](Self::vars).
    #[doc(hidden)]
    pub fn mentions(&self, var: &Var) -> bool {
        self.vars().contains(var)
    }

    /// Roughly the instructions for one evaluation of `exprs`, reads excluded.
    pub(crate) fn operations<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> usize {
        let mut count = 0;
        Expr::visit_all(exprs, &mut |part| {
            count += match part.kind() {
                ExprKind::Constant(_) | ExprKind::Read(..) | ExprKind::Reinterpret(_) => 0,
                ExprKind::Unary(UnaryOp::Neg | UnaryOp::Abs | UnaryOp::Not, _) => 1,
                ExprKind::Unary(..) | ExprKind::Binary(BinaryOp::Pow, ..) => 16,
                ExprKind::Binary(BinaryOp::Div | BinaryOp::Rem, ..) => 6,
                _ => 1,
            }
        });
        count
    }
}

fn visit_lookups(index: &Index, seen: &mut FxHashSet<usize>, visit: &mut dyn FnMut(&Expr)) {
    if !index.varies() {
        return;
    }
    index.visit_atoms(&mut |atom| {
        if let Atom::Lookup(lookup) = atom {
            lookup.value().visit_unseen(seen, visit);
            visit_lookups(lookup.extent(), seen, visit);
        }
    });
}

/// The conditions that are not known to hold, or nothing if one is known to fail.
pub(crate) fn undecided(conditions: &[Index]) -> Option<Vec<Index>> {
    let mut open = Vec::new();
    for condition in conditions.iter().filter(|condition| !condition.is_nonnegative()) {
        if (-condition - 1).is_nonnegative() {
            return None;
        }
        if !open.contains(condition) {
            open.push(condition.clone());
        }
    }
    Some(open)
}

/// The second operand of an operation: an expression, or a number that takes the first one's type.
pub trait Operand {
    /// The operand as an expression, given the first operand.
    fn beside(self, first: &Expr) -> Expr;
}

impl Operand for Expr {
    fn beside(self, _: &Expr) -> Expr {
        self
    }
}

impl Operand for &Expr {
    fn beside(self, _: &Expr) -> Expr {
        self.clone()
    }
}

impl Operand for f64 {
    fn beside(self, first: &Expr) -> Expr {
        first.literal(self)
    }
}

impl Operand for i64 {
    fn beside(self, first: &Expr) -> Expr {
        Expr::constant(Scalar::from_i64(first.dtype(), self))
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<T: Operand> ops::$trait<T> for Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(BinaryOp::$op, other)
            }
        }
        impl<T: Operand> ops::$trait<T> for &Expr {
            type Output = Expr;
            fn $method(self, other: T) -> Expr {
                self.binary(BinaryOp::$op, other)
            }
        }
    )*};
}

binary_operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem);
binary_operators!(BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);

macro_rules! unary_operators {
    ($($trait:ident $method:ident),*) => {$(
        impl ops::$trait for Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(UnaryOp::$trait)
            }
        }
        impl ops::$trait for &Expr {
            type Output = Expr;
            fn $method(self) -> Expr {
                self.unary(UnaryOp::$trait)
            }
        }
    )*};
}

unary_operators!(Neg neg, Not not);
