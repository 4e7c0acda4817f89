//! Functions and control flow.
//!
//! There are no blocks to open and close. A node is evaluated in the innermost arm or function
//! that holds all its uses, so an arm is built like anything else and then handed to `if_else`.

use tenon_te::{DType, Var};

use super::Builder;
use crate::{Dim, Error, Function, NodeId, NodeKind, Substitution, TensorType, Type, TypeError};

impl Builder {
    /// A function of these variables. It may use any node around it.
    pub fn function(&mut self, parameters: &[NodeId], body: NodeId) -> NodeId {
        let types = parameters.iter().map(|&parameter| self.ty(parameter).clone()).collect();
        let ty = Type::function(types, self.ty(body).clone());
        let function = Function { parameters: parameters.to_vec(), body, attributes: Vec::new() };
        self.push(NodeKind::Function(Box::new(function)), ty)
    }

    /// Calls a function. Its result has a new `?` for each dimension that the arguments do not fix.
    pub fn apply(&mut self, callee: NodeId, arguments: &[NodeId]) -> Result<NodeId, Error> {
        let Type::Function(function) = self.ty(callee).clone() else {
            return Err(self.fault(format!("{} is not a function", self.ty(callee))));
        };
        let given: Vec<Type> = arguments.iter().map(|&id| self.ty(id).clone()).collect();
        let (expected, found) =
            (Type::tuple(function.parameters.clone()), Type::tuple(given.clone()));
        if expected.join(&found).is_none() {
            return Err(Error::new(TypeError::Mismatch { expected, found }, self.origin.clone()));
        }
        let ty = function.result_for(&given);
        Ok(self.push(NodeKind::Apply(callee, arguments.to_vec()), ty))
    }

    /// Evaluates `value`, binds it to `variable`, and gives `body`. If `value` is a function, it
    /// may call itself through `variable`; a call in tail position takes no stack.
    pub fn bind(&mut self, variable: NodeId, value: NodeId, body: NodeId) -> NodeId {
        self.push(NodeKind::Let { variable, value, body }, self.ty(body).clone())
    }

    /// Adds a node whose operands are new. It keeps the type `old` if it gets no other.
    pub(crate) fn retyped(
        &mut self,
        kind: NodeKind,
        old: &Type,
        dimensions: &Substitution,
    ) -> Result<NodeId, Error> {
        let kind = match kind {
            NodeKind::Call(op, operands) => {
                let op = op.substitute(dimensions);
                if let Ok(call) = self.call(op.clone(), &operands) {
                    return Ok(call);
                }
                NodeKind::Call(op, operands)
            }
            NodeKind::Field(tuple, index) => return self.field(tuple, index),
            NodeKind::Tuple(fields) => return Ok(self.tuple(&fields)),
            NodeKind::If { condition, then, otherwise } if old.is_first_order() => {
                return self.if_else(condition, then, otherwise);
            }
            NodeKind::Loop(own) => return self.repeat(*own),
            other => other,
        };
        Ok(self.push(kind, old.substitute(dimensions)))
    }

    /// Evaluates `then` or `otherwise`. Where their extents differ, the result has a `?`.
    pub fn if_else(
        &mut self,
        condition: NodeId,
        then: NodeId,
        otherwise: NodeId,
    ) -> Result<NodeId, Error> {
        let mismatch = |expected: &Type, found: NodeId| {
            let (expected, found) = (expected.clone(), self.ty(found).clone());
            Error::new(TypeError::Mismatch { expected, found }, self.origin.clone())
        };
        let truth = TensorType::scalar(DType::Bool).into();
        if *self.ty(condition) != truth {
            return Err(mismatch(&truth, condition));
        }
        let joined = self.ty(then).join(self.ty(otherwise));
        let ty = joined.ok_or_else(|| mismatch(self.ty(then), otherwise))?;
        Ok(self.push(NodeKind::If { condition, then, otherwise }, ty))
    }
}

impl Type {
    /// The type that covers both, with a new `?` wherever their extents differ. There is none if
    /// they differ in anything else.
    #[doc(hidden)]
    pub fn join(&self, other: &Type) -> Option<Type> {
        match (self, other) {
            (Self::Tensor(a), Self::Tensor(b)) if a.dtype == b.dtype && a.rank() == b.rank() => {
                let either =
                    |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { Var::fresh().into() };
                Some(a.with_shape(a.shape.iter().zip(&b.shape).map(either).collect()).into())
            }
            (Self::Tuple(a), Self::Tuple(b)) if a.len() == b.len() => a
                .iter()
                .zip(b.iter())
                .map(|(a, b)| a.join(b))
                .collect::<Option<_>>()
                .map(Self::Tuple),
            _ => (self == other).then(|| self.clone()),
        }
    }
}

impl crate::FunctionType {
    /// The result of a call on arguments of these types. A symbol that is a parameter's dimension
    /// takes the argument's, and any other becomes a new `?`, since it may differ from call to call.
    pub(crate) fn result_for(&self, arguments: &[Type]) -> Type {
        let mut actual = Substitution::default();
        for (parameter, argument) in self.parameters.iter().zip(arguments) {
            actual.bind_shapes(parameter, argument);
        }
        for symbol in self.result.symbols() {
            if actual.get(&symbol).is_none() {
                actual.insert(symbol, Var::fresh().into());
            }
        }
        self.result.substitute(&actual)
    }
}
