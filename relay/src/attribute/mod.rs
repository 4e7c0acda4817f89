//! Attributes: typed fields in Rust, `key=value` pairs in text.

mod axes;
mod declare;

use std::fmt;
use std::hash::{Hash, Hasher};

pub use axes::{Axes, resolve_axis};
use tenon_te::{DType, Scalar, Var};

use crate::types::ShownDim;
use crate::{Dim, Substitution, nearest_name};

/// An attribute's value as the text format has it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum AttributeValue {
    /// `None`.
    None,
    /// `True` or `False`.
    Bool(bool),
    /// A whole number.
    Int(i64),
    /// A float.
    Float(f64),
    /// A string.
    Text(String),
    /// A dimension expression that is not a number.
    Dim(Dim),
    /// A list in square brackets.
    List(Vec<AttributeValue>),
    /// Text that means nothing to tenon and is printed back as it is, such as a device.
    Verbatim(String),
}

impl AttributeValue {
    pub(crate) fn collect_symbols(&self, symbols: &mut Vec<Var>) {
        match self {
            Self::Dim(dim) => symbols.extend(dim.vars()),
            Self::List(items) => items.iter().for_each(|item| item.collect_symbols(symbols)),
            _ => {}
        }
    }

    pub(crate) fn substitute(&self, substitution: &Substitution) -> Self {
        match self {
            Self::Dim(dim) => substitution.apply(dim).to_value(),
            Self::List(items) => {
                Self::List(items.iter().map(|item| item.substitute(substitution)).collect())
            }
            _ => self.clone(),
        }
    }
}

/// Floats compare by their bits, so that `0f` and `-0f` are different calls.
impl PartialEq for AttributeValue {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Int(a), Self::Int(b)) => a == b,
            (Self::Float(a), Self::Float(b)) => a.to_bits() == b.to_bits(),
            (Self::Text(a), Self::Text(b)) | (Self::Verbatim(a), Self::Verbatim(b)) => a == b,
            (Self::Dim(a), Self::Dim(b)) => a == b,
            (Self::List(a), Self::List(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for AttributeValue {}

impl Hash for AttributeValue {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::None => {}
            Self::Bool(value) => value.hash(state),
            Self::Int(value) => value.hash(state),
            Self::Float(value) => value.to_bits().hash(state),
            Self::Text(text) | Self::Verbatim(text) => text.hash(state),
            Self::Dim(dim) => dim.hash(state),
            Self::List(items) => items.hash(state),
        }
    }
}

impl fmt::Display for AttributeValue {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("None"),
            Self::Bool(value) => f.write_str(if *value { "True" } else { "False" }),
            Self::Int(value) => value.fmt(f),
            Self::Float(value) if value.is_nan() => f.write_str("nanf"),
            // An attribute is read as a double whatever its suffix, so these digits are exact.
            Self::Float(value) => write!(f, "{}f", format!("{value:?}").trim_end_matches(".0")),
            Self::Text(text) => write!(f, "\"{text}\""),
            Self::Verbatim(text) => f.write_str(text),
            Self::Dim(dim) => ShownDim(dim).fmt(f),
            Self::List(items) => {
                let items: Vec<_> = items.iter().map(Self::to_string).collect();
                write!(f, "[{}]", items.join(", "))
            }
        }
    }
}

/// A Rust type that an attribute can have.
pub trait AttributeType: Sized {
    /// What values it takes, to complete "expected ...".
    fn expected() -> String;
    /// Reads a value, if it is one of those.
    fn from_value(value: &AttributeValue) -> Option<Self>;
    /// Writes it so that it reads back equal.
    fn to_value(&self) -> AttributeValue;
}

macro_rules! attribute_types {
    ($($ty:ty, $expected:literal, |$this:ident| $write:expr, { $($read:tt)* })*) => {$(
        impl AttributeType for $ty {
            fn expected() -> String {
                $expected.to_owned()
            }
            fn from_value(value: &AttributeValue) -> Option<Self> {
                use AttributeValue::*;
                match value {
                    $($read)*
                    _ => Option::None,
                }
            }
            fn to_value(&self) -> AttributeValue {
                use AttributeValue::*;
                let $this = self;
                $write
            }
        }
    )*};
}

attribute_types! {
    bool, "True or False", |this| Bool(*this), {
        Bool(value) => Some(*value),
        Int(value @ (0 | 1)) => Some(*value == 1),
    }
    i64, "an integer", |this| Int(*this), {
        Int(value) => Some(*value),
    }
    usize, "an integer that is not negative", |this| Int(*this as i64), {
        Int(value) => usize::try_from(*value).ok(),
    }
    f64, "a number", |this| Float(*this), {
        Float(value) => Some(*value),
        Int(value) => Some(*value as f64),
    }
    Scalar, "a number", |this| if this.dtype().is_float() { Float(this.to_f64()) } else { Int(this.to_i64()) }, {
        Float(value) => Some(Scalar::from_f64(DType::F64, *value)),
        Int(value) => Some(Scalar::from_i64(DType::I64, *value)),
    }
    String, "a string", |this| Text(this.clone()), {
        Text(text) => Some(text.clone()),
    }
    DType, "an element type such as \"float32\"", |this| Text(this.to_string()), {
        Text(text) => DType::from_name(text),
    }
    crate::Dim, "an integer or a dimension", |this| this.as_const().map_or_else(|| Dim(this.clone()), Int), {
        Int(value) => Some((*value).into()),
        Dim(dim) => Some(dim.clone()),
    }
}

/// Takes anything, for attributes that are accepted and have no effect.
impl AttributeType for AttributeValue {
    fn expected() -> String {
        "any value".to_owned()
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        Some(value.clone())
    }

    fn to_value(&self) -> AttributeValue {
        self.clone()
    }
}

/// `None`, `""` and `"void"` all mean unset.
impl<T: AttributeType> AttributeType for Option<T> {
    fn expected() -> String {
        format!("{}, or None", T::expected())
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        match value {
            AttributeValue::None => Some(None),
            AttributeValue::Text(text) if text.is_empty() || text == "void" => Some(None),
            _ => T::from_value(value).map(Some),
        }
    }

    fn to_value(&self) -> AttributeValue {
        self.as_ref().map_or(AttributeValue::None, T::to_value)
    }
}

/// A single item stands for a list of one.
impl<T: AttributeType> AttributeType for Vec<T> {
    fn expected() -> String {
        format!("a list in which each item is {}", T::expected())
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        match value {
            AttributeValue::List(items) => items.iter().map(T::from_value).collect(),
            AttributeValue::None => None,
            single => Some(vec![T::from_value(single)?]),
        }
    }

    fn to_value(&self) -> AttributeValue {
        AttributeValue::List(self.iter().map(T::to_value).collect())
    }
}

impl<T: AttributeType> AttributeType for [T; 2] {
    fn expected() -> String {
        format!("a pair in which each item is {}", T::expected())
    }

    fn from_value(value: &AttributeValue) -> Option<Self> {
        Vec::from_value(value)?.try_into().ok()
    }

    fn to_value(&self) -> AttributeValue {
        AttributeValue::List(self.iter().map(T::to_value).collect())
    }
}

/// Why some `key=value` pairs do not make an operator.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum AttributeError {
    #[error("there is no attribute `{key}`{}", crate::spelling::suggestion(.nearest.clone(), ""))]
    Unknown { key: String, nearest: Option<String> },
    #[error("attribute `{key}` is required")]
    Missing { key: String },
    #[error("attribute `{key}` is given twice")]
    Repeated { key: String },
    #[error("attribute `{key}` must be {expected}, but is {found}")]
    Value { key: String, expected: String, found: String },
}

/// One attribute of an operator, as its declaration describes it.
#[derive(Clone, Debug)]
pub struct Field {
    /// Its key.
    pub name: &'static str,
    /// What it means.
    pub doc: &'static str,
    /// Its value when it is left out, unless it is required.
    pub default: Option<AttributeValue>,
}

impl Field {
    /// Refuses keys that are not among `names`, and repeated ones.
    #[doc(hidden)]
    pub fn check_keys(
        names: &[&str],
        given: &[(String, AttributeValue)],
    ) -> Result<(), AttributeError> {
        for (position, (key, _)) in given.iter().enumerate() {
            if !names.contains(&key.as_str()) {
                let nearest = nearest_name(key, names.iter().copied());
                return Err(AttributeError::Unknown { key: key.clone(), nearest });
            }
            if given[..position].iter().any(|(earlier, _)| earlier == key) {
                return Err(AttributeError::Repeated { key: key.clone() });
            }
        }
        Ok(())
    }

    /// Reads the attribute `key` from `given`.
    #[doc(hidden)]
    pub fn read<T: AttributeType>(
        key: &str,
        given: &[(String, AttributeValue)],
        default: Option<T>,
    ) -> Result<T, AttributeError> {
        match given.iter().find(|(name, _)| name == key) {
            None => default.ok_or_else(|| AttributeError::Missing { key: key.to_owned() }),
            Some((_, value)) => T::from_value(value).ok_or_else(|| AttributeError::Value {
                key: key.to_owned(),
                expected: T::expected(),
                found: value.to_string(),
            }),
        }
    }
}

/// An operator's name and attributes. [`attributes!`](crate::attributes) implements it.
pub trait Attributes {
    /// The name in the text format, such as `nn.conv2d`.
    fn name(&self) -> &'static str;
    /// The attributes that the operator has.
    fn fields(&self) -> Vec<Field>;
    /// Their values, in the same order.
    fn values(&self) -> Vec<(String, AttributeValue)>;
    /// The declaration's doc comment, and its attributes.
    fn declaration() -> (&'static str, Vec<Field>)
    where
        Self: Sized;
    /// Makes the operator called `name` from the attributes written in a call.
    fn from_values(name: &str, given: &[(String, AttributeValue)]) -> Result<Self, AttributeError>
    where
        Self: Sized;
}
