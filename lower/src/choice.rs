//! The decisions that an implementation leaves open to a measured search.

use std::fmt::Display;
use std::ops::Deref;

use tenon_relay::{AttributeValue, Op, Origin};
use tenon_te::Target;

/// One decision about how to implement a call.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Choice {
    /// The operator, its attributes and its operands' types, as text that is the same in every process.
    pub call: String,
    /// Where the call came from.
    pub origin: Origin,
    /// What is decided.
    pub name: &'static str,
    /// What it can be, the likeliest to be fastest first.
    pub options: Vec<String>,
}

/// A call as a tuning file names it. An implementation's attributes that are `None` are left out, so it
/// can gain one without losing the entries that users have stored.
pub(crate) fn call_text(op: &Op, operands: impl Iterator<Item = String>) -> String {
    let is_named = |value: &_| *value != AttributeValue::None || !op.name().starts_with("kernel.");
    let attributes = op.attributes().iter().filter(|(_, value)| is_named(value));
    let attributes = attributes.map(|(name, value)| format!("{name}={value}"));
    format!("{}({})", op.name(), operands.chain(attributes).collect::<Vec<_>>().join(", "))
}

/// Gives the position of the option to take.
pub type Chooser<'a> = &'a dyn Fn(Choice) -> usize;

/// The target, as the implementation of one call sees it.
pub(crate) struct Planner<'a> {
    pub target: &'a Target,
    pub chooser: Chooser<'a>,
    pub call: String,
    pub origin: Origin,
    /// Whether its weights are laid out for the speed of memory.
    pub is_streamed: bool,
}

impl Planner<'_> {
    /// One of `options`, which is the first unless a measurement has found a better one.
    pub fn choose<T: Display>(&self, name: &'static str, mut options: Vec<T>) -> T {
        let (call, origin) = (self.call.clone(), self.origin.clone());
        let texts = options.iter().map(T::to_string).collect();
        options.swap_remove((self.chooser)(Choice { call, origin, name, options: texts }))
    }
}

impl Deref for Planner<'_> {
    type Target = Target;

    fn deref(&self) -> &Target {
        self.target
    }
}
