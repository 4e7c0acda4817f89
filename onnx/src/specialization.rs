//! The values, shapes and dimensions that one import is given.

use std::collections::{BTreeMap, BTreeSet};

use tenon_relay::Dim;
use tenon_te::{Array, Var};

use crate::{Form, Input};

/// What one import takes as given, beyond what the file says.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Specialization {
    /// The values of some inputs. They stay parameters of the result, which must be called with
    /// these values. One for an input that has a [default](crate::Model::defaults) replaces that initializer.
    pub values: BTreeMap<String, Array>,
    /// The shapes of some inputs.
    pub shapes: BTreeMap<String, Vec<usize>>,
    /// The values of some named dimensions.
    pub dimensions: BTreeMap<String, i64>,
    /// The form of each declared input, or of none.
    pub forms: Vec<Form>,
    /// Whether the module checks what it assumes of the dimensions, as one must that is not imported again.
    pub checks_guesses: bool,
    /// The named dimensions whose axes need not be equally long.
    separate: BTreeSet<Dim>,
}

impl Specialization {
    /// The extents of an input, unless even its rank is open.
    pub fn shape_of(&self, input: &Input) -> Option<Vec<Dim>> {
        let value = |symbol: &Var| self.dimensions.get(symbol.name()).map(|&value| value.into());
        let given = self.values.get(&input.name).map(Array::shape);
        match given.or(self.shapes.get(&input.name).map(Vec::as_slice)) {
            Some(shape) => Some(shape.iter().map(|&extent| extent.into()).collect()),
            None => {
                let extent = |(shared, own): (&Dim, &Dim)| {
                    if self.separate.contains(shared) { own } else { shared }.substitute(&value)
                };
                Some(input.shape.as_ref()?.iter().zip(&input.own_symbols).map(extent).collect())
            }
        }
    }

    /// Gives a symbol of its own to each axis of a named dimension that has two lengths in these
    /// shapes, and says whether there was one. Exporters reuse a name for unrelated axes, and other
    /// runtimes never compare them.
    pub fn separate_conflicts<'a>(
        &mut self,
        shapes: impl IntoIterator<Item = (&'a Input, &'a [usize])>,
    ) -> bool {
        let (mut lengths, earlier) = (BTreeMap::new(), self.separate.len());
        for (input, shape) in shapes {
            let declared = self.shape_of(input).filter(|declared| declared.len() == shape.len());
            for (extent, length) in declared.into_iter().flatten().zip(shape) {
                if extent.as_var().is_some()
                    && *lengths.entry(extent.clone()).or_insert(length) != length
                {
                    self.separate.insert(extent);
                }
            }
        }
        self.separate.len() > earlier
    }
}
