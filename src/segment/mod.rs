//! Compiles and runs a straight-line graph of primitives.

mod interpreted;

use interpreted::Interpreted;
use tenon_relay::Dataflow;
use tenon_te::{Array, Bindings};

use crate::{Error, Options};

/// A compiled [`Dataflow`].
pub(crate) struct Segment {
    interpreted: Interpreted,
}

impl Segment {
    pub(crate) fn compile(flow: Dataflow, _options: &Options) -> Result<Self, Error> {
        Ok(Self { interpreted: Interpreted::new(flow)? })
    }

    /// Runs it. The caller has checked that the inputs have the parameters' types under `bindings`,
    /// which give every symbol a value, and that no extent in the graph is negative or too large.
    pub(crate) fn run(&self, inputs: &[Array], bindings: &Bindings) -> Result<Vec<Array>, Error> {
        self.interpreted.run(inputs, bindings)
    }
}
