//! The converters, in files by family. Each file ends with its rows of the operator table.

mod activation;
mod attention;
mod control;
mod detection;
mod einsum;
mod elementwise;
mod experimental;
mod fourier;
mod generate;
mod index;
mod linear;
mod loops;
mod microsoft;
mod norm;
mod packing;
mod quantize;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod sequence;
mod shape;
mod signal;
mod slice;
mod text;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use tenon_relay::Value;

use crate::error::Fault;
use crate::node::Node;
use crate::scope::Item;

/// The newest opset of the default domain whose meaning the converters know.
pub const NEWEST_OPSET: i64 = 29;

/// What nearly every converter's file uses.
mod prelude {
    pub(super) use tenon_relay::{Axes, Dim, TypeError, Value, ops, require};
    pub(super) use tenon_te::{Array, DType};

    pub(super) use super::{Converter, Many, One, many, one};
    pub(super) use crate::error::Fault;
    pub(super) use crate::node::Node;
}

/// What the converter of an operator with one output gives.
type One<'f> = Result<Value<'f>, Fault>;
/// What the converter of an operator with several gives. It may leave out those that nothing wants.
type Many<'f> = Result<Vec<Value<'f>>, Fault>;

#[derive(Clone, Copy)]
enum Function {
    One(for<'f> fn(&Node<'f>) -> One<'f>),
    Many(for<'f> fn(&Node<'f>) -> Many<'f>),
    /// Its outputs need not be tensors.
    Items(fn(&Node) -> Result<Vec<Item>, Fault>),
}

/// A row of the operator table.
#[derive(Clone, Copy)]
pub(crate) struct Converter {
    name: &'static str,
    /// The first opset that it serves. It serves every later one too, asking [`Node::opset`] where
    /// the meaning has changed.
    pub since: i64,
    /// The attributes that it honours, separated by spaces. Any other is refused.
    attributes: &'static str,
    function: Function,
}

const fn one(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: for<'f> fn(&Node<'f>) -> One<'f>,
) -> Converter {
    Converter { name, since, attributes, function: Function::One(function) }
}

const fn many(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: for<'f> fn(&Node<'f>) -> Many<'f>,
) -> Converter {
    Converter { name, since, attributes, function: Function::Many(function) }
}

const fn items(
    name: &'static str,
    since: i64,
    attributes: &'static str,
    function: fn(&Node) -> Result<Vec<Item>, Fault>,
) -> Converter {
    Converter { name, since, attributes, function: Function::Items(function) }
}

impl Converter {
    pub fn accepts(&self, attribute: &str) -> bool {
        // The first opsets had this hint about reusing memory.
        attribute == "consumed_inputs"
            || self.attributes.split_whitespace().any(|own| own == attribute)
    }

    pub fn convert(&self, node: &Node) -> Result<Vec<Item>, Fault> {
        match self.function {
            Function::One(function) => Ok(vec![function(node)?.into()]),
            Function::Many(function) => Ok(function(node)?.into_iter().map(Item::from).collect()),
            Function::Items(function) => function(node),
        }
    }
}

/// The converters by domain and name.
static TABLE: LazyLock<BTreeMap<&str, BTreeMap<&str, Converter>>> = LazyLock::new(|| {
    let standard = [
        activation::CONVERTERS,
        attention::CONVERTERS,
        control::CONVERTERS,
        detection::CONVERTERS,
        einsum::CONVERTERS,
        elementwise::CONVERTERS,
        experimental::CONVERTERS,
        generate::CONVERTERS,
        index::CONVERTERS,
        linear::CONVERTERS,
        norm::CONVERTERS,
        packing::CONVERTERS,
        quantize::CONVERTERS,
        recurrent::CONVERTERS,
        reduce::CONVERTERS,
        resize::CONVERTERS,
        sampling::CONVERTERS,
        sequence::CONVERTERS,
        shape::CONVERTERS,
        signal::CONVERTERS,
        slice::CONVERTERS,
        text::CONVERTERS,
        window::CONVERTERS,
    ];
    let by_name = |families: &[&[Converter]]| {
        families.concat().into_iter().map(|row| (row.name, row)).collect()
    };
    [("", by_name(&standard)), ("com.microsoft", by_name(microsoft::FAMILIES))].into()
});

pub(crate) fn find(domain: &str, name: &str) -> Option<&'static Converter> {
    TABLE.get(domain)?.get(name)
}

/// An operator that can be imported.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SupportedOperator {
    /// Its domain, which is empty for the standard's own.
    pub domain: &'static str,
    /// Its name.
    pub name: &'static str,
    /// The opsets of that domain in which it is supported.
    pub opsets: std::ops::RangeInclusive<i64>,
}

/// Every operator that can be imported, by domain and then by name.
pub fn supported_operators() -> impl Iterator<Item = SupportedOperator> {
    TABLE.iter().flat_map(|(&domain, converters)| {
        let newest = if domain.is_empty() { NEWEST_OPSET } else { 1 };
        converters.values().map(move |row| SupportedOperator {
            domain,
            name: row.name,
            opsets: row.since..=newest,
        })
    })
}
