//! What a converter is: a row of the operator table.

use tenon_relay::Value;

use crate::error::Fault;
use crate::item::Item;
use crate::node::Node;

/// What nearly every converter's file uses.
pub(crate) mod prelude {
    pub(crate) use tenon_relay::{Axes, Dim, TypeError, Value, ops, require};
    pub(crate) use tenon_te::{Array, DType};

    pub(crate) use super::{Converter, Many, One, many, one};
    pub(crate) use crate::error::Fault;
    pub(crate) use crate::node::Node;
}

/// What the converter of an operator with one output gives.
pub(crate) type One<'f> = Result<Value<'f>, Fault>;
/// What the converter of an operator with several gives. It may leave out those that nothing wants.
pub(crate) type Many<'f> = Result<Vec<Value<'f>>, Fault>;

#[derive(Clone, Copy)]
enum Conversion {
    One(for<'f> fn(&Node<'f>) -> One<'f>),
    Many(for<'f> fn(&Node<'f>) -> Many<'f>),
    /// Its outputs need not be tensors.
    Items(fn(&Node) -> Result<Vec<Item>, Fault>),
}

/// A row of the operator table.
#[derive(Clone, Copy)]
pub(crate) struct Converter {
    pub name: &'static str,
    /// The first opset that it serves. It serves every later one too, asking [`Node::opset`] where
    /// the meaning has changed.
    pub since: i64,
    /// The attributes that it honours, separated by spaces. Any other is refused.
    attributes: &'static str,
    function: Conversion,
}

pub(crate) const fn one(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: for<'f> fn(&Node<'f>) -> One<'f>,
) -> Converter {
    Converter { name, since, attributes, function: Conversion::One(function) }
}

pub(crate) const fn many(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: for<'f> fn(&Node<'f>) -> Many<'f>,
) -> Converter {
    Converter { name, since, attributes, function: Conversion::Many(function) }
}

pub(crate) const fn items(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: fn(&Node) -> Result<Vec<Item>, Fault>,
) -> Converter {
    Converter { name, since, attributes, function: Conversion::Items(function) }
}

impl Converter {
    pub fn accepts(&self, attribute: &str) -> bool {
        // The first opsets had this hint about reusing memory.
        attribute == "consumed_inputs"
            || self.attributes.split_whitespace().any(|own| own == attribute)
    }

    pub fn convert(&self, node: &Node) -> Result<Vec<Item>, Fault> {
        match self.function {
            Conversion::One(function) => Ok(vec![function(node)?.into()]),
            Conversion::Many(function) => Ok(function(node)?.into_iter().map(Item::from).collect()),
            Conversion::Items(function) => function(node),
        }
    }
}
