//! What an operator's schedule works on.

use std::ops::{Deref, DerefMut};

use tenon_te::{self as te, Computation, Index, Schedule, ScheduleError, StageLoops};

/// The schedule of a kernel, as its anchor sees it. For a contraction, the other members have been
/// inlined: the kernel's output has the anchor's shape and reads the anchor's inner stages.
pub struct Anchored<'a> {
    schedule: &'a mut Schedule,
    own: &'a Computation,
    output: &'a te::Tensor,
    feeder: Option<&'a te::Tensor>,
}

impl<'a> Anchored<'a> {
    /// `own` is the anchor's part of the scheduled computation, and `output` the stage that ends it.
    #[doc(hidden)]
    pub fn new(schedule: &'a mut Schedule, own: &'a Computation, output: &'a te::Tensor) -> Self {
        Self { schedule, own, output, feeder: None }
    }

    /// The same for a kernel that also computes the anchor's first operand, in this stage.
    #[doc(hidden)]
    pub fn fed_by(self, feeder: Option<&'a te::Tensor>) -> Self {
        Self { feeder, ..self }
    }

    /// The name in the schedule, and the shape, of that stage.
    #[doc(hidden)]
    pub fn feeder(&self) -> Option<(String, Vec<Index>)> {
        self.feeder.map(|stage| self.describe(stage))
    }

    /// The name of the stage that the kernel ends with.
    pub fn output(&self) -> String {
        self.schedule.name_of(self.output).unwrap_or_default().to_owned()
    }

    /// The shape of the anchor's result.
    pub fn shape(&self) -> Vec<Index> {
        self.own.outputs[0].shape().to_vec()
    }

    /// The name in the schedule, and the shape, of one of the anchor's operands.
    pub fn operand(&self, position: usize) -> (String, Vec<Index>) {
        self.describe(&self.own.inputs[position])
    }

    /// The name in the schedule, and the shape, of the stage that the anchor's compute called `name`.
    pub fn own_stage(&self, name: &str) -> Option<(String, Vec<Index>)> {
        self.own
            .stages()
            .iter()
            .find(|stage| stage.name() == name)
            .map(|stage| self.describe(stage))
    }

    /// The loops of the stage that the kernel ends with.
    pub fn output_loops(&self) -> Result<StageLoops, ScheduleError> {
        self.schedule.loops_of(&self.output())
    }

    /// The loops of the stage that the anchor's compute called `name`. It is an error if there is none.
    pub fn own_loops(&self, name: &str) -> Result<StageLoops, ScheduleError> {
        let Some((stage, _)) = self.own_stage(name) else {
            let stages = self.own.stages();
            let names: Vec<&str> = stages.iter().map(te::Tensor::name).collect();
            return Err(ScheduleError::NoStage(format!(
                "the operator's compute has no stage `{name}`; it has {}",
                names.join(", ")
            )));
        };
        self.schedule.loops_of(&stage)
    }

    fn describe(&self, tensor: &te::Tensor) -> (String, Vec<Index>) {
        (self.schedule.name_of(tensor).unwrap_or_default().to_owned(), tensor.shape().to_vec())
    }
}

impl Deref for Anchored<'_> {
    type Target = Schedule;

    fn deref(&self) -> &Schedule {
        self.schedule
    }
}

impl DerefMut for Anchored<'_> {
    fn deref_mut(&mut self) -> &mut Schedule {
        self.schedule
    }
}
