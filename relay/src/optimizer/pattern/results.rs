//! Evaluates a rule's conditions and its result for a match.

use tenon_te::{Array, DType};

use super::matching::{Match, element};
use super::{Arguments, CallForm, Form, Value};
use crate::ops::Where;
use crate::optimizer::Term;
use crate::{AttributeValue, Op};

impl<'g> Match<'g> {
    pub(super) fn holds(&self, test: &Form) -> bool {
        matches!(self.value(test), Some(Value::Attribute(AttributeValue::Bool(true))))
    }

    fn value(&self, form: &Form) -> Option<Value<'g>> {
        match form {
            Form::Variable(variable) => self.0[*variable].clone(),
            Form::Literal(value) => Some(Value::Attribute(value.clone())),
            Form::Helper(helper, arguments) => {
                let values = arguments.iter().map(|own| self.value(own)).collect::<Option<_>>()?;
                (helper.evaluate)(&Arguments(values))
            }
            _ => None,
        }
    }

    /// The tensor that a form gives. A number has the type `dtype`, unless it stands beside a tensor.
    pub(super) fn term(&self, form: &Form, dtype: DType) -> Option<Term> {
        match form {
            Form::Number(number) => Some(Array::scalar(element(dtype, *number)?).into()),
            Form::Call(call) => self.call(call, dtype),
            _ => match self.value(form)? {
                Value::Class(class) => Some(class.into()),
                Value::Term(term) => Some(term),
                Value::Call(_) | Value::Attribute(_) => None,
            },
        }
    }

    fn call(&self, call: &CallForm, mut dtype: DType) -> Option<Term> {
        let (op, is_number) = (self.operator(call)?, |form: &Form| matches!(form, Form::Number(_)));
        if call.operands.iter().any(is_number) {
            let Some(Value::Class(out)) = self.0[super::OUT] else { return None };
            let mut beside = call.operands.iter().skip(usize::from(op.is::<Where>()));
            if let Some(tensor) = beside.find(|own| !is_number(own)) {
                dtype = self.term(tensor, dtype)?.ty(out.graph)?.as_tensor()?.dtype;
            }
        }
        let operands = call.operands.iter().map(|operand| self.term(operand, dtype));
        Some(Term::call(op, operands.collect::<Option<Vec<_>>>()?))
    }

    fn operator(&self, call: &CallForm) -> Option<Op> {
        let attribute = |(key, form): &(String, Form)| match self.value(form)? {
            Value::Attribute(value) => Some((key.clone(), value)),
            _ => None,
        };
        let mut attributes = call.attributes.iter().map(attribute).collect::<Option<Vec<_>>>()?;
        let Some(variable) = call.operator else {
            return call.definitions[0].instantiate(&attributes).ok();
        };
        let Some(Value::Call(matched)) = &self.0[variable] else { return None };
        if attributes.is_empty() {
            return Some(matched.op.clone());
        }
        let is_kept = |own: &&(String, _)| call.attributes.iter().all(|written| written.0 != own.0);
        attributes.extend(matched.op.attributes().iter().filter(is_kept).cloned());
        matched.op.with_attributes(&attributes).ok()
    }
}
