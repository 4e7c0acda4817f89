//! The operators that a program may call by name.

use std::collections::BTreeMap;
use std::fmt;

use super::Constructor;
use crate::{AttributeError, AttributeValue, Field, Op, Operator, nearest_name};

/// What an [`Example`] must do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// Give this value, written as a literal or a tuple of literals.
    Value(String),
    /// Have this type.
    Type(String),
    /// Be refused, with these words in the message.
    Error(String),
}

/// A use of an operator, which the documentation prints and the test harness runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Example {
    /// Typed parameters that the expression may use, as in a function's header.
    pub parameters: String,
    /// The expression, in the text format.
    pub expression: String,
    /// What it must do.
    pub outcome: Outcome,
}

/// An operator's entry in a [`Registry`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Definition {
    /// The name in the text format.
    pub name: String,
    /// Names for the operands, separated by commas.
    pub operands: String,
    /// What it computes.
    pub doc: String,
    /// Its attributes.
    pub fields: Vec<Field>,
    /// Its examples.
    pub examples: Vec<Example>,
    /// Why it has no gradient, if it has none.
    pub not_differentiable: Option<String>,
    construct: Constructor,
}

impl Definition {
    /// Describes `T` under a signature such as `"take(x, indices)"`, with the documentation of
    /// its struct.
    pub fn new<T: Operator>(signature: &str) -> Self {
        let (name, operands) = signature.split_once('(').unwrap_or((signature, ""));
        let (doc, fields) = T::declaration();
        Self {
            name: name.to_owned(),
            operands: operands.trim_end_matches(')').to_owned(),
            doc: doc.trim().to_owned(),
            fields,
            examples: Vec::new(),
            not_differentiable: None,
            construct: Op::construct::<T>,
        }
    }

    /// Replaces the documentation, for one member of a family.
    pub fn doc(self, doc: &str) -> Self {
        Self { doc: doc.trim().to_owned(), ..self }
    }

    /// States that the operator has no gradient, and why.
    pub fn not_differentiable(self, reason: &str) -> Self {
        Self { not_differentiable: Some(reason.to_owned()), ..self }
    }

    /// Adds an example with its value: `gives("negative([1f, -2f])", "[-1f, 2f]")`. Floats are
    /// compared to about five digits.
    pub fn gives(self, expression: &str, value: &str) -> Self {
        self.example("", expression, Outcome::Value(value.to_owned()))
    }

    /// Adds an example with its type:
    /// `has_type("%x: Tensor[(n, 1), int8]", "squeeze(%x, axis=1)", "Tensor[(n), int8]")`.
    pub fn has_type(self, parameters: &str, expression: &str, ty: &str) -> Self {
        self.example(parameters, expression, Outcome::Type(ty.to_owned()))
    }

    /// Adds an example that is refused, when checked or when run, with `words` in the message.
    pub fn fails(self, expression: &str, words: &str) -> Self {
        self.example("", expression, Outcome::Error(words.to_owned()))
    }

    fn example(mut self, parameters: &str, expression: &str, outcome: Outcome) -> Self {
        let (parameters, expression) = (parameters.to_owned(), expression.to_owned());
        self.examples.push(Example { parameters, expression, outcome });
        self
    }

    /// The operator with these attributes.
    pub fn instantiate(
        &self,
        attributes: &[(String, AttributeValue)],
    ) -> Result<Op, AttributeError> {
        (self.construct)(&self.name, attributes)
    }
}

/// The operator's reference, in Markdown.
impl fmt::Display for Definition {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "`{}({})`\n\n{}", self.name, self.operands, self.doc)?;
        if let Some(reason) = &self.not_differentiable {
            writeln!(f, "\nIt has no gradient: {reason}.")?;
        }
        for (position, Field { name, doc, default }) in self.fields.iter().enumerate() {
            let value =
                default.as_ref().map_or("` (required)".to_owned(), |value| format!("={value}`"));
            writeln!(
                f,
                "{}- `{name}{value}: {}",
                if position == 0 { "\n" } else { "" },
                doc.trim()
            )?;
        }
        writeln!(f, "\n```text")?;
        for Example { parameters, expression, outcome } in &self.examples {
            match outcome {
                Outcome::Value(value) => writeln!(f, "{expression}\n  gives {value}")?,
                Outcome::Type(ty) => {
                    writeln!(f, "{expression}\n  with {parameters}\n  has type {ty}")?
                }
                Outcome::Error(words) => {
                    writeln!(f, "{expression}\n  is refused: ... {words} ...")?
                }
            }
        }
        writeln!(f, "```")
    }
}

/// Operators by name. The built-in ones are added by the same call as anyone else's.
///
/// ```
/// # use tenon_relay::{AttributeValue, Registry};
/// let registry = Registry::new();
/// let definition = registry.get("cumsum").expect("it is built in");
/// let op = definition.instantiate(&[("axis".to_owned(), AttributeValue::Int(-1))])?;
/// assert_eq!(op.name(), "cumsum");
/// # Ok::<(), tenon_relay::AttributeError>(())
/// ```
#[derive(Clone, Debug)]
pub struct Registry {
    definitions: BTreeMap<String, Definition>,
}

impl Registry {
    pub(crate) fn empty() -> Self {
        Self { definitions: BTreeMap::new() }
    }

    /// Adds an operator, in place of any other of its name.
    pub fn add(&mut self, definition: Definition) {
        self.definitions.insert(definition.name.clone(), definition);
    }

    /// The operator of this name.
    pub fn get(&self, name: &str) -> Option<&Definition> {
        self.definitions.get(name)
    }

    /// Every operator, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = &Definition> {
        self.definitions.values()
    }

    /// The name most like one that is not registered.
    pub fn nearest(&self, name: &str) -> Option<String> {
        nearest_name(name, self.definitions.keys().map(String::as_str))
    }
}
