//! Loop nests: what schedules lower to, and what procedures are written in.

use std::sync::Arc;

use crate::{Combiner, DType, Expr, Index, Reducer, Tensor, Var, placeholder};

/// How the iterations of a loop are run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum LoopKind {
    /// One after another.
    #[default]
    Serial,
    /// As tasks that threads claim.
    Parallel,
    /// As copies of the body.
    Unrolled,
    /// Several at once, in the lanes of a vector.
    Vectorized,
    /// Each by a workgroup of a GPU.
    Workgroups,
    /// By the threads of a workgroup, which take turns if they are fewer.
    Threads,
}

impl LoopKind {
    /// Whether it is one of a GPU's.
    pub fn is_bound(self) -> bool {
        matches!(self, LoopKind::Workgroups | LoopKind::Threads)
    }
}

/// A statement. Its expressions are evaluated anew each time it runs.
#[derive(Clone, Debug)]
pub enum Stmt {
    /// Runs the body with `var` from 0 up to `extent`.
    For {
        /// The loop's axis, whose own extent is no less than the loop's.
        var: Var,
        /// The number of iterations; none if it is negative.
        extent: Index,
        /// How they are run.
        kind: LoopKind,
        /// The statements.
        body: Vec<Stmt>,
    },
    /// Runs the body while a `bool` holds.
    While {
        /// Evaluated before each iteration.
        condition: Expr,
        /// The statements.
        body: Vec<Stmt>,
    },
    /// Runs one of two bodies.
    If {
        /// A `bool`.
        condition: Expr,
        /// Run if it holds.
        then: Vec<Stmt>,
        /// Run if it does not.
        otherwise: Vec<Stmt>,
    },
    /// Runs the body if every index is at least 0. Only lowering makes these.
    Guard {
        /// The indices.
        conditions: Vec<Index>,
        /// The statements.
        body: Vec<Stmt>,
    },
    /// Writes one element.
    Store {
        /// The buffer.
        buffer: Tensor,
        /// The element's coordinates.
        at: Vec<Index>,
        /// The value, in the buffer's arithmetic type.
        value: Expr,
        /// With a reducer, the value is combined into the element instead of replacing it.
        combine: Option<Reducer>,
    },
    /// Evaluates several values, and only then writes them. Only lowering makes these.
    StoreAll {
        /// The elements, which are of different buffers, and their values.
        assignments: Vec<Assignment>,
        /// With a combiner, the values are combined into the elements instead of replacing them.
        combiner: Option<Arc<Combiner>>,
    },
    /// Makes a buffer that lasts for the body. Its elements are unspecified until they are written.
    Allocate {
        /// The buffer.
        buffer: Tensor,
        /// The statements.
        body: Vec<Stmt>,
    },
    /// A hint that an element, which may be out of bounds, will soon be read.
    Prefetch {
        /// The buffer.
        buffer: Tensor,
        /// The element's coordinates.
        at: Vec<Index>,
    },
    /// Each thread of a workgroup waits for the others, and then sees what they have written to
    /// shared buffers. Only lowering makes these, where all of them arrive.
    Barrier,
    /// Each thread of a workgroup evaluates the values of a store that combines. Their combination
    /// replaces the elements. Only lowering makes these, where all the threads arrive.
    Collective {
        /// The one store.
        body: Vec<Stmt>,
    },
}

/// One element of a [`Stmt::StoreAll`].
#[derive(Clone, Debug)]
pub struct Assignment {
    /// The buffer.
    pub buffer: Tensor,
    /// The element's coordinates.
    pub at: Vec<Index>,
    /// The value, in the buffer's arithmetic type.
    pub value: Expr,
}

impl Assignment {
    /// What each element becomes.
    pub fn results(assignments: &[Assignment], combiner: Option<&Combiner>) -> Vec<Expr> {
        let (elements, values): (Vec<Expr>, Vec<Expr>) =
            assignments.iter().map(|own| (own.buffer.at(&own.at), own.value.clone())).unzip();
        combiner.map(|combiner| combiner.apply(&elements, &values)).unwrap_or(values)
    }
}

impl Stmt {
    /// The elements that this statement itself writes, each as its buffer, coordinates and value.
    pub fn stores(&self) -> Vec<(&Tensor, &[Index], &Expr)> {
        match self {
            Stmt::Store { buffer, at, value, .. } => vec![(buffer, at, value)],
            Stmt::StoreAll { assignments, .. } => {
                assignments.iter().map(|own| (&own.buffer, &own.at[..], &own.value)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The statements directly inside this one.
    pub fn children(&self) -> impl Iterator<Item = &Stmt> {
        let (first, second): (&[Stmt], &[Stmt]) = match self {
            Stmt::For { body, .. }
            | Stmt::While { body, .. }
            | Stmt::Guard { body, .. }
            | Stmt::Allocate { body, .. }
            | Stmt::Collective { body } => (body, &[]),
            Stmt::If { then, otherwise, .. } => (then, otherwise),
            Stmt::Store { .. } | Stmt::StoreAll { .. } | Stmt::Prefetch { .. } | Stmt::Barrier => {
                (&[], &[])
            }
        };
        first.iter().chain(second)
    }

    /// The body of a statement that has exactly one.
    pub fn body_mut(&mut self) -> Option<&mut Vec<Stmt>> {
        match self {
            Stmt::For { body, .. }
            | Stmt::While { body, .. }
            | Stmt::Guard { body, .. }
            | Stmt::Allocate { body, .. }
            | Stmt::Collective { body } => Some(body),
            Stmt::If { .. }
            | Stmt::Store { .. }
            | Stmt::StoreAll { .. }
            | Stmt::Prefetch { .. }
            | Stmt::Barrier => None,
        }
    }

    /// Every read in `body`.
    pub fn reads(body: &[Stmt]) -> Vec<(Tensor, Vec<Index>)> {
        let mut reads = Vec::new();
        Stmt::visit_all(body, &mut |stmt| reads.extend(stmt.exprs().iter().flat_map(Expr::reads)));
        reads
    }

    /// The expressions and indices that this statement itself holds.
    pub fn exprs(&self) -> Vec<Expr> {
        let all = |indices: &[Index]| indices.iter().map(Expr::index).collect::<Vec<_>>();
        match self {
            Stmt::For { extent, .. } => vec![Expr::index(extent)],
            Stmt::While { condition, .. } | Stmt::If { condition, .. } => vec![condition.clone()],
            Stmt::Guard { conditions: indices, .. } | Stmt::Prefetch { at: indices, .. } => {
                all(indices)
            }
            Stmt::Store { .. } | Stmt::StoreAll { .. } => {
                let own =
                    |(_, at, value): (_, _, &Expr)| all(at).into_iter().chain([value.clone()]);
                self.stores().into_iter().flat_map(own).collect()
            }
            Stmt::Allocate { buffer, .. } => all(buffer.shape()),
            Stmt::Barrier | Stmt::Collective { .. } => Vec::new(),
        }
    }

    /// Calls `visit` on this statement and on all inside it, outer ones first.
    pub fn visit<'a>(&'a self, visit: &mut dyn FnMut(&'a Stmt)) {
        visit(self);
        self.children().for_each(|child| child.visit(visit));
    }

    /// [`visit`](Self::visit) on each of `body`.
    pub fn visit_all<'a>(body: &'a [Stmt], visit: &mut dyn FnMut(&'a Stmt)) {
        body.iter().for_each(|stmt| stmt.visit(visit));
    }
}

/// Builds the statements of a [`procedure`](crate::procedure).
#[derive(Debug)]
pub struct Nest {
    stmts: Vec<Stmt>,
    /// The buffers made at this level, each with the position of the first statement in its scope.
    locals: Vec<(usize, Tensor)>,
}

impl Nest {
    pub(crate) fn build(write: impl FnOnce(&mut Nest)) -> Vec<Stmt> {
        let mut nest = Nest { stmts: Vec::new(), locals: Vec::new() };
        write(&mut nest);
        for (start, buffer) in nest.locals.into_iter().rev() {
            let body = nest.stmts.split_off(start);
            nest.stmts.push(Stmt::Allocate { buffer, body });
        }
        nest.stmts
    }

    /// A loop from 0 up to `extent`.
    pub fn for_each(&mut self, extent: impl Into<Index>, body: impl FnOnce(&mut Nest, Index)) {
        self.for_as(LoopKind::Serial, extent.into(), body);
    }

    /// A loop that is written out.
    #[doc(hidden)]
    pub fn unrolled(&mut self, extent: i64, body: impl FnOnce(&mut Nest, Index)) {
        self.for_as(LoopKind::Unrolled, extent.into(), body);
    }

    /// A loop in the lanes of vectors. Each iteration must keep to its own elements, or only
    /// [combine](Self::combine) into those that it shares.
    #[doc(hidden)]
    pub fn vectorized(&mut self, extent: impl Into<Index>, body: impl FnOnce(&mut Nest, Index)) {
        self.for_as(LoopKind::Vectorized, extent.into(), body);
    }

    fn for_as(&mut self, kind: LoopKind, extent: Index, body: impl FnOnce(&mut Nest, Index)) {
        let var = Var::axis("j", &extent);
        let body = Nest::build(|nest| body(nest, Index::from(&var)));
        self.stmts.push(Stmt::For { var, extent, kind, body });
    }

    /// Loops over every coordinate of `shape`, in row-major order.
    pub fn for_all(&mut self, shape: &[Index], body: impl FnOnce(&mut Nest, &[Index])) {
        let (axes, at) = crate::tensor::new_axes("j", shape);
        let innermost = Nest::build(|nest| body(nest, &at));
        let wrap = |body, (var, extent): (Var, &Index)| {
            vec![Stmt::For { var, extent: extent.clone(), kind: LoopKind::Serial, body }]
        };
        self.stmts.extend(axes.into_iter().zip(shape).rev().fold(innermost, wrap));
    }

    /// A loop that runs while `condition` holds.
    pub fn repeat_while(&mut self, condition: Expr, body: impl FnOnce(&mut Nest)) {
        self.stmts.push(Stmt::While { condition, body: Nest::build(body) });
    }

    /// Statements that run if `condition` holds.
    pub fn when(&mut self, condition: Expr, then: impl FnOnce(&mut Nest)) {
        self.if_else(condition, then, |_| {});
    }

    /// A choice between two lists of statements.
    pub fn if_else(
        &mut self,
        condition: Expr,
        then: impl FnOnce(&mut Nest),
        otherwise: impl FnOnce(&mut Nest),
    ) {
        let (then, otherwise) = (Nest::build(then), Nest::build(otherwise));
        self.stmts.push(Stmt::If { condition, then, otherwise });
    }

    /// Writes `value`, cast to the buffer's type, to one element.
    pub fn store(&mut self, buffer: &Tensor, at: &[Index], value: Expr) {
        self.write(buffer, at, value, None);
    }

    /// Combines `value` into one element.
    #[doc(hidden)]
    pub fn combine(&mut self, reducer: Reducer, buffer: &Tensor, at: &[Index], value: Expr) {
        self.write(buffer, at, value, Some(reducer));
    }

    fn write(&mut self, buffer: &Tensor, at: &[Index], value: Expr, combine: Option<Reducer>) {
        let value = value.cast(buffer.dtype().arithmetic());
        self.stmts.push(Stmt::Store { buffer: buffer.clone(), at: at.to_vec(), value, combine });
    }

    /// A hint that an element, which may be out of bounds, will soon be read.
    #[doc(hidden)]
    pub fn prefetch(&mut self, buffer: &Tensor, at: &[Index]) {
        self.stmts.push(Stmt::Prefetch { buffer: buffer.clone(), at: at.to_vec() });
    }

    /// A buffer of zeros that lasts until the end of the enclosing body.
    pub fn buffer(&mut self, name: &str, shape: &[Index], dtype: DType) -> Tensor {
        let buffer = self.scratch(name, shape, dtype);
        self.for_all(shape, |nest, at| nest.store(&buffer, at, Expr::constant(false)));
        buffer
    }

    /// As [`buffer`](Self::buffer), but its elements are unspecified until they are written.
    #[doc(hidden)]
    pub fn scratch(&mut self, name: &str, shape: &[Index], dtype: DType) -> Tensor {
        let buffer = placeholder(name, shape, dtype);
        self.locals.push((self.stmts.len(), buffer.clone()));
        buffer
    }

    /// A variable: a buffer of rank 0, read with `at(&[])`, that starts as `value`.
    pub fn variable(&mut self, name: &str, value: Expr) -> Tensor {
        let buffer = self.scratch(name, &[], value.dtype());
        self.store(&buffer, &[], value);
        buffer
    }
}
