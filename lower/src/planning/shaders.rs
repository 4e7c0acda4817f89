//! Which kernels run on a GPU, and their shaders.

use tenon_codegen::Symbols;
use tenon_gpu::Unsupported;
use tenon_runtime::Bindings;
use tenon_runtime::device::Shader;
use tenon_te::schedules::estimate;
use tenon_te::schedules::gpu::Sizes;
use tenon_te::{Computation, Definition, Form, GpuTarget, Schedule, Tensor};

use super::{Refusal, pipeline};
use crate::Settings;
use crate::passes::{FusedCalls, FusedCompute};

/// One thread of a GPU is about a hundred times slower than a core, so a scan needs this many lines,
/// unless it is short.
const FEWEST_LINES: i64 = 128;
const SHORT_SCAN: i64 = 4096;

/// Where a kernel runs when a GPU is asked for.
pub enum Placement {
    /// There, with this schedule.
    Device(Schedule, Shader),
    /// On the processor, for this reason.
    Processor(String),
}

/// Why no schedule would make a computation fit a GPU, if that is so.
fn why_unsuited(computation: &Computation) -> Option<String> {
    let is_counter = |x: &Tensor| !x.dtype().is_float() && x.size().as_const() == Some(1);
    if computation.inputs.iter().chain(&computation.outputs).all(is_counter) {
        return Some("it works on single integers, which steer the run".to_owned());
    }
    computation.stages().iter().find_map(|stage| match stage.definition() {
        Definition::Procedure(..) => Some(Unsupported::Serial.to_string()),
        Definition::Compute(compute, _) if let Form::Scan(scan) = &compute.form => {
            let length = estimate(&stage.shape()[scan.axis]);
            (length > SHORT_SCAN && estimate(&stage.size()) / length < FEWEST_LINES)
                .then(|| "it is a long scan with few lines, and so serial".to_owned())
        }
        _ => None,
    })
}

/// The shader of a kernel, unless it is to run on the processor.
pub fn placement(
    kernel: &FusedCalls,
    compute: &FusedCompute,
    target: &GpuTarget,
    settings: &Settings,
    symbols: &Symbols,
) -> Result<Placement, Refusal> {
    if let Some(why) = why_unsuited(&compute.computation) {
        return Ok(Placement::Processor(why));
    }
    let emit = |schedule: &Schedule| -> Result<_, Refusal> {
        Ok(tenon_gpu::emit(&schedule.lower()?, target, &|index| symbols.formula(index)))
    };
    let fits = |schedule: &Schedule| {
        tenon_te::schedules::gpu::check_steps(schedule)?;
        Ok(emit(schedule)?.map(drop)?)
    };
    let schedule =
        match pipeline::tuned_schedule(kernel, compute, &settings.machine()?, settings, &fits)? {
            Some(schedule) => schedule,
            None => compute.gpu_schedule(target, &Sizes::default())?,
        };
    let most_bytes = settings.gpu()?.map_or(usize::MAX, |gpu| gpu.adapter.most_bytes);
    Ok(match emit(&schedule)? {
        Err(why) => Placement::Processor(why.to_string()),
        Ok(shader) => {
            match shader.is_fixed().then(|| shader.bind(&Bindings::default(), most_bytes)) {
                Some(Err(why)) => Placement::Processor(why),
                _ => Placement::Device(schedule, shader),
            }
        }
    })
}
