//! Inputs that a run appends to where they are, and gives back as they were if it fails.

use std::sync::{Arc, Mutex};

use super::{Program, Run};
use crate::view::Shape;
use crate::{Buffer, DType, Fault, RunError, Slot, Value, View, lock};

/// What it takes to rebuild an input whose memory a run has.
struct Loan {
    position: usize,
    dtype: DType,
    shape: Shape,
    length: usize,
    keeper: Arc<Mutex<Buffer>>,
}

impl Loan {
    fn of(position: usize, input: &mut View) -> Option<Loan> {
        let (dtype, shape, keeper) = (input.dtype(), input.shape().into(), Arc::default());
        let slot = input.as_own()?;
        slot.keeper = Arc::downgrade(&keeper);
        Some(Loan { position, dtype, shape, length: slot.bytes().len(), keeper })
    }

    fn repaid(self) -> Option<View<'static>> {
        let mut slot = Slot::holding(std::mem::take(&mut lock(&self.keeper)), self.length)?;
        View::made(self.dtype, self.shape, slot.lend().into()).ok()
    }
}

impl Program {
    /// As [`evaluate`](Self::evaluate), but takes the memory of the inputs at the positions `growing`,
    /// which the program must only append to. They have no meaningful value afterwards, unless the run fails.
    #[doc(hidden)]
    pub fn evaluate_growing<'a>(
        self: &Arc<Self>,
        inputs: &mut [View<'a>],
        growing: &[usize],
        run: &mut Run,
    ) -> Result<Value<'a>, RunError> {
        self.accept(inputs)?;
        let loans: Vec<Loan> =
            growing.iter().filter_map(|&own| Loan::of(own, &mut inputs[own])).collect();
        let given = inputs.to_vec();
        loans.iter().for_each(|loan| inputs[loan.position] = View::blank());
        self.call_main(given.into_iter(), run).or_else(|fault| {
            for loan in loans {
                let lost = || Fault::Invalid(format!("{fault}, and the session's state is lost"));
                let position = loan.position;
                inputs[position] = loan.repaid().ok_or_else(lost)?;
            }
            Err(fault)
        })
    }
}

impl View<'_> {
    /// Keeps the first `count` positions of its first axis, in the same memory if nothing else holds that.
    #[doc(hidden)]
    pub fn truncate(&mut self, count: usize) -> Result<(), RunError> {
        self.fetch()?;
        let (dtype, mut shape) = (self.dtype(), Shape::from(self.shape()));
        let Some(extent) = shape.first_mut().filter(|extent| **extent > count) else {
            return Ok(());
        };
        let (length, mut slot) = (self.bytes().len() / *extent * count, Slot::default());
        *extent = count;
        match self.as_own() {
            Some(own) => slot.swap(own),
            None => slot.fill(&self.bytes()[..length])?,
        }
        slot.extend_to(length)?;
        *self = View::made(dtype, shape, slot.lend().into()).map_err(super::launch::misshapen)?;
        Ok(())
    }
}
