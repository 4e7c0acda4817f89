//! Stopping a run from another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tenon_codegen::Team;
use tenon_te::{Array, Bindings};

use crate::Error;
use crate::segment::Segment;

/// A switch that stops the runs it was given to, between one kernel and the next. Clones are the
/// same switch.
///
/// ```
/// use tenon::{Cancel, Error, Model, Options};
///
/// let endless = Model::parse("def @main() -> int32 { @main() }")?.compile(&Options::new())?;
/// let cancel = Cancel::new();
/// let switch = cancel.clone();
/// std::thread::spawn(move || switch.cancel());
/// assert!(matches!(endless.run_cancellable(&[], &cancel), Err(Error::Cancelled)));
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// A switch that is off.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the runs end with [`Error::Cancelled`], those that start later too.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Turns the switch off again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    pub(crate) fn flag(&self) -> Arc<AtomicBool> {
        self.0.clone()
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    /// Runs a segment, and looks at the switch after each kernel.
    pub(crate) fn runner(
        &self,
    ) -> impl Fn(&Segment, &[Array], &Bindings, &mut Team) -> Result<Vec<Array>, Error> {
        |segment, inputs, bindings, team| {
            segment.run_observed(inputs, bindings, team, &mut |_| self.check())
        }
    }
}
