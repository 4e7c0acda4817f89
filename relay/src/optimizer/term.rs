//! What a rule gives: an expression over the classes that it matched.

use egg::Id;
use rustc_hash::FxHashMap;
use tenon_te::{Array, DType, Scalar};

use super::Class;
use super::graph::Graph;
use crate::ops::{Binary, BinaryKind, BroadcastTo, Cast, Reshape, Transpose, Unary, UnaryKind};
use crate::{Axes, Builder, Condition, Dim, NodeId, NodeKind, Op, Type};

/// Calls of operators on [`Class`]es and constants.
#[derive(Clone, Debug)]
pub struct Term(Form);

#[derive(Clone, Debug)]
pub(super) enum Form {
    Class(Id),
    Constant(Array),
    Call(Op, Vec<Term>),
}

/// A term in primitives of canonical form.
pub(super) struct Expansion {
    pub term: Term,
    pub ty: Type,
    pub assumed: Vec<Condition>,
}

impl From<Class<'_>> for Term {
    fn from(class: Class) -> Term {
        Term(Form::Class(class.id))
    }
}

impl From<Array> for Term {
    fn from(array: Array) -> Term {
        Term(Form::Constant(array))
    }
}

impl Term {
    pub(super) fn form(&self) -> &Form {
        &self.0
    }

    /// Stands for a class, or in a template for the operand at that position.
    pub(super) fn class(id: Id) -> Term {
        Term(Form::Class(id))
    }

    /// The same value in primitives of canonical form, unless it is ill-typed or rests on an assumption.
    pub(super) fn expanded(&self, graph: &Graph) -> Option<Term> {
        let expansion = self.expansion(&|class| &graph[class].data.ty)?;
        expansion.assumed.is_empty().then_some(expansion.term)
    }

    /// Its type, unless it is ill-typed.
    pub(super) fn ty(&self, graph: &Graph) -> Option<Type> {
        match &self.0 {
            Form::Class(class) => Some(Type::clone(&graph[*class].data.ty)),
            _ => Some(self.expansion(&|class| &graph[class].data.ty)?.ty),
        }
    }

    /// What it expands to where its classes have these types, unless it is ill-typed.
    pub(super) fn expansion<'t>(&self, type_of: &dyn Fn(Id) -> &'t Type) -> Option<Expansion> {
        let (mut b, mut terms) = (Builder::expanding(), FxHashMap::default());
        let root = self.build(type_of, &mut b, &mut terms)?;
        for id in b.graph().reachable(&[root]) {
            let form = match &b.node(id).kind {
                NodeKind::Variable(_) => continue,
                NodeKind::Constant(array) => Form::Constant(array.clone()),
                NodeKind::Call(op, operands) => {
                    Form::Call(op.clone(), operands.iter().map(|x| terms[x].clone()).collect())
                }
                _ => return None,
            };
            terms.insert(id, Term(form));
        }
        let assumed = b.assumptions().iter().map(|own| own.condition.clone()).collect();
        Some(Expansion { term: terms.remove(&root)?, ty: b.ty(root).clone(), assumed })
    }

    fn build<'t>(
        &self,
        type_of: &dyn Fn(Id) -> &'t Type,
        b: &mut Builder,
        classes: &mut FxHashMap<NodeId, Term>,
    ) -> Option<NodeId> {
        match &self.0 {
            Form::Class(class) => {
                let variable = b.variable("class", type_of(*class).clone());
                classes.insert(variable, self.clone());
                Some(variable)
            }
            Form::Constant(array) => Some(b.constant(array.clone())),
            Form::Call(op, operands) => {
                let operands = operands.iter().map(|operand| operand.build(type_of, b, classes));
                let operands = operands.collect::<Option<Vec<_>>>()?;
                b.call(op.clone(), &operands).ok()
            }
        }
    }

    /// A call of an operator that gives one tensor.
    pub fn call(op: impl Into<Op>, operands: impl IntoIterator<Item = impl Into<Term>>) -> Term {
        Term(Form::Call(op.into(), operands.into_iter().map(Into::into).collect()))
    }

    /// A constant of rank 0.
    pub fn number(dtype: DType, value: f64) -> Term {
        Array::scalar(Scalar::from_f64(dtype, value)).into()
    }

    /// An element-wise function of one operand.
    pub fn unary(kind: UnaryKind, x: impl Into<Term>) -> Term {
        Term::call(Unary { kind }, [x])
    }

    /// An element-wise function of two operands.
    pub fn binary(kind: BinaryKind, a: impl Into<Term>, b: impl Into<Term>) -> Term {
        Term::call(Binary { kind }, [a.into(), b.into()])
    }

    /// This with another shape.
    #[must_use]
    pub fn reshape(self, shape: &[Dim]) -> Term {
        Term::call(Reshape::to(shape), [self])
    }

    /// This with its axes in `order`.
    #[must_use]
    pub fn transpose(self, order: &[usize]) -> Term {
        if order.is_sorted() {
            self
        } else {
            Term::call(Transpose { axes: Axes::of(order) }, [self])
        }
    }

    /// This repeated to fill a shape.
    #[must_use]
    pub fn broadcast_to(self, shape: &[Dim]) -> Term {
        Term::call(BroadcastTo::to(shape), [self])
    }

    /// This with another element type.
    #[must_use]
    pub fn cast(self, dtype: DType) -> Term {
        Term::call(Cast { dtype }, [self])
    }
}
