//! The pattern language: Relay's expressions, with variables for tensors, operators and attributes.
//!
//! ```text
//! ?g@multiply|divide(?f@product(%x, %w), %s)  =>  ?f(%x, ?g(%w, per_output(%s, ?f)))
//!     if is_constant(%w), is_scale(%s, ?g)
//! ```
//!
//! egg's matcher finds the classes that have a pattern's shape. Attributes, numbers and conditions
//! are then checked on each of those.

mod composites;
mod conditions;
mod dataflow;
mod functions;
mod matching;
mod parse;
mod results;
pub(super) mod samples;

use std::fmt::Write;
use std::sync::OnceLock;

pub use dataflow::{Captures, DataflowPattern};

use super::graph::Name;
use super::{Call, Class, Term};
use crate::{AttributeValue, Definition, Registry, Span};

/// Why some text is not a pattern or a rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("column {column}: {message}")]
#[non_exhaustive]
pub struct PatternError {
    /// What is wrong.
    pub message: String,
    /// The bytes at fault.
    pub span: Span,
    /// The number of the first character at fault, from 1.
    pub column: usize,
}

/// What a pattern is matched against.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    /// Built-in primitives, whose canonical attributes the pattern spells out.
    BuiltInRule,
    /// Primitives, which the pattern may write in any way that expands to them.
    UsersRule,
    /// Calls as the program has them.
    Program,
}

/// What an expression stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Tensor,
    Operator,
    Attribute,
}

/// The number of a variable.
type Variable = usize;

/// `%out`, the tensor that the whole pattern matches.
const OUT: Variable = 0;

#[derive(Clone, Debug)]
enum Form {
    Variable(Variable),
    /// `%name@form`
    Named(Variable, Box<Form>),
    /// A tensor whose elements are all this number.
    Number(f64),
    /// The value of an attribute.
    Literal(AttributeValue),
    Call(Box<CallForm>),
    Helper(&'static Helper, Vec<Form>),
}

#[derive(Clone, Debug, Default)]
struct CallForm {
    /// The variable that is bound to the operator, or that gives it.
    operator: Option<Variable>,
    /// The operators as they are written. With none, any operator matches.
    definitions: Vec<Definition>,
    /// The names of the calls that match, which for a composite is that of its primitive.
    names: Vec<String>,
    operands: Vec<Form>,
    attributes: Vec<(String, Form)>,
    /// Whether attributes that are not written may have any value, and not only their default.
    is_open: bool,
    /// Whether its operands are also tried in the other order.
    commutes: bool,
}

/// What a variable is bound to, or an expression gives.
#[derive(Clone)]
enum Value<'g> {
    Class(Class<'g>),
    Term(Term),
    Call(Call<'g>),
    Attribute(AttributeValue),
}

/// A named condition or function.
#[derive(Debug)]
struct Helper {
    /// As it is called: `%x` is a tensor, `?f` and `?g` are operators, and any other `?name` an attribute.
    usage: &'static str,
    doc: &'static str,
    gives: Kind,
    /// `None` stops the rule.
    evaluate: for<'g> fn(&Arguments<'g>) -> Option<Value<'g>>,
}

impl Helper {
    fn name(&self) -> &'static str {
        self.usage.split('(').next().unwrap_or_default()
    }

    fn parameters(&self) -> impl Iterator<Item = Kind> {
        let list = self.usage[self.name().len()..].trim_matches(['(', ')']);
        list.split(", ").map(|parameter| match parameter {
            "?f" | "?g" => Kind::Operator,
            _ if parameter.starts_with('%') => Kind::Tensor,
            _ => Kind::Attribute,
        })
    }
}

/// The values of a helper's arguments, whose kinds the parser has checked.
struct Arguments<'g>(smallvec::SmallVec<[Value<'g>; 3]>);

impl<'g> Arguments<'g> {
    fn tensor(&self, position: usize) -> Class<'g> {
        let Value::Class(class) = self.0[position] else {
            unreachable!("it is a tensor's variable")
        };
        class
    }

    fn call(&self, position: usize) -> &Call<'g> {
        let Value::Call(call) = &self.0[position] else {
            unreachable!("it is an operator's variable")
        };
        call
    }

    fn attribute<T: crate::AttributeType>(&self, position: usize) -> Option<T> {
        let Value::Attribute(value) = &self.0[position] else { unreachable!("it is an attribute") };
        T::from_value(value)
    }
}

/// Names that stand for several operators.
const FAMILIES: &[(&str, &[&str])] = &[
    ("product", &["matmul", "nn.conv1d", "nn.conv2d", "nn.conv3d"]),
    ("convolution", &["nn.conv1d", "nn.conv2d", "nn.conv3d"]),
    (
        "transposed_convolution",
        &["nn.conv1d_transpose", "nn.conv2d_transpose", "nn.conv3d_transpose"],
    ),
    ("max_pool", &["nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d"]),
    ("average_pool", &["nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d"]),
    ("reduction", &["sum", "prod", "max", "min", "mean", "all", "any"]),
];

/// The families of operators, the conditions and the functions that a rule can name, a line for each.
pub fn vocabulary() -> String {
    let mut text = "Families of operators:\n".to_owned();
    for (family, members) in FAMILIES {
        let _ = writeln!(text, "  {family:32}{}", members.join("|"));
    }
    for (heading, helpers) in [("Conditions", conditions::ALL), ("Functions", functions::ALL)] {
        let _ = writeln!(text, "{heading}:");
        for Helper { usage, doc, .. } in helpers {
            let _ = writeln!(text, "  {usage:32}{doc}");
        }
    }
    text
}

#[derive(Clone, Debug)]
struct Condition {
    is_negated: bool,
    test: Form,
}

#[derive(Clone, Debug)]
pub(super) struct Pattern {
    text: String,
    reading: Reading,
    variables: Vec<(String, Kind)>,
    shape: Form,
    conditions: Vec<Condition>,
    /// What a rule's pattern equals.
    result: Option<Form>,
    /// Most patterns are never tried on a given model.
    matcher: OnceLock<matching::Matcher>,
}

impl Pattern {
    /// Reads `PATTERN => RESULT if CONDITIONS`.
    pub fn rule(text: &str, registry: &Registry, reading: Reading) -> Result<Self, PatternError> {
        parse::parse(text, registry, reading, true)
    }

    /// Reads `PATTERN if CONDITIONS`.
    pub fn alone(text: &str, registry: &Registry, reading: Reading) -> Result<Self, PatternError> {
        parse::parse(text, registry, reading, false)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it could match a call of this operator.
    pub fn may_start_at(&self, name: Name) -> bool {
        let names = self.shape.as_call().map_or(&[][..], |call| &call.names);
        names.is_empty() || names.iter().any(|own| Name::of(own) == name)
    }

    /// What a call equals, for at most this many matches, those on the most basic tensors first.
    pub fn results(&self, call: &Call, most: usize) -> Vec<Term> {
        let Some(result) = &self.result else { return Vec::new() };
        let matches = self.matches(call.result, Some(call));
        matches
            .iter()
            .filter_map(|found| found.term(result, call.result.dtype()))
            .take(most)
            .collect()
    }
}

impl Form {
    fn as_call(&self) -> Option<&CallForm> {
        match self {
            Form::Named(_, form) => form.as_call(),
            Form::Call(call) => Some(call),
            _ => None,
        }
    }

    /// The number of calls on the longest way down.
    fn depth(&self) -> usize {
        self.as_call()
            .map_or(0, |call| 1 + call.operands.iter().map(Form::depth).max().unwrap_or(0))
    }
}

impl CallForm {
    /// Whether it could match a call whose operands can change places.
    fn may_commute(&self) -> bool {
        let commutes = |own: &Definition| own.instantiate(&[]).is_ok_and(|op| op.is_commutative());
        self.operands.len() == 2
            && (self.definitions.is_empty() || self.definitions.iter().any(commutes))
    }

    /// The attributes that are written as values.
    fn literals(&self) -> Vec<(String, AttributeValue)> {
        let literal = |(key, form): &(String, Form)| match form {
            Form::Literal(value) => Some((key.clone(), value.clone())),
            _ => None,
        };
        self.attributes.iter().filter_map(literal).collect()
    }
}
