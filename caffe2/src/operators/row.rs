//! What a row of the operator table holds.

use std::ops::RangeInclusive;

use crate::blob::Blob;
use crate::call::Call;

/// What nearly every family's file uses.
pub(super) mod prelude {
    pub(crate) use tenon_tensor::{Array, DType, Scalar};

    pub(crate) use super::{ANY, Row, many, one};
    pub(crate) use crate::blob::{Blob, float, int, ints, text};
    pub(crate) use crate::call::Call;
}

/// As the most inputs: no limit.
pub(crate) const ANY: usize = usize::MAX;

enum Translation {
    One(for<'g> fn(&Call<'g>) -> Blob<'g>),
    /// It may leave out the last results, if nothing wants them.
    Many(for<'g> fn(&Call<'g>) -> Vec<Blob<'g>>),
}

pub(crate) struct Row {
    /// The operators that it serves, separated by spaces.
    pub names: &'static str,
    inputs: RangeInclusive<usize>,
    /// Lists of the arguments that it honours, separated by spaces. Any other is refused.
    arguments: &'static [&'static str],
    translation: Translation,
}

pub(crate) const fn one(
    names: &'static str,
    inputs: RangeInclusive<usize>,
    arguments: &'static [&'static str],
    function: for<'g> fn(&Call<'g>) -> Blob<'g>,
) -> Row {
    Row { names, inputs, arguments, translation: Translation::One(function) }
}

pub(crate) const fn many(
    names: &'static str,
    inputs: RangeInclusive<usize>,
    arguments: &'static [&'static str],
    function: for<'g> fn(&Call<'g>) -> Vec<Blob<'g>>,
) -> Row {
    Row { names, inputs, arguments, translation: Translation::Many(function) }
}

impl Row {
    pub fn accepts(&self, argument: &str) -> bool {
        self.arguments.iter().flat_map(|list| list.split_whitespace()).any(|own| own == argument)
    }

    pub fn translate<'g>(&self, call: &Call<'g>) -> Vec<Blob<'g>> {
        let (found, least, most) = (call.inputs.len(), *self.inputs.start(), *self.inputs.end());
        if !self.inputs.contains(&found) {
            let expected = match most {
                _ if most == least => least.to_string(),
                ANY => format!("{least} or more"),
                _ => format!("{least} to {most}"),
            };
            return vec![call.fail(format!("it takes {expected} input(s), but has {found}"))];
        }
        match self.translation {
            Translation::One(function) => vec![function(call)],
            Translation::Many(function) => function(call),
        }
    }
}
