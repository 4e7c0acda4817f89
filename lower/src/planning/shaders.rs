//! Which kernels run on a GPU, and their shaders.

use tenon_codegen::Symbols;
use tenon_gpu::Unsupported;
use tenon_runtime::Bindings;
use tenon_runtime::device::Shader;
use tenon_te::schedules::gpu::Sizes;
use tenon_te::{Computation, Form, GpuTarget, Index, Schedule, Tensor};

use super::{Refusal, pipeline};
use crate::Settings;
use crate::passes::{FusedCalls, FusedCompute};

/// Where a kernel runs when a GPU is asked for.
pub enum Placement {
    /// There, with this schedule.
    Device(Box<Schedule>, Shader),
    /// On the processor, for this reason.
    Processor(String),
}

/// Why no schedule would make a computation fit a GPU, if that is so.
fn why_unsuited(computation: &Computation) -> Option<String> {
    let is_counter = |x: &Tensor| !x.dtype().is_float() && x.size().as_const() == Some(1);
    if computation.inputs.iter().chain(&computation.outputs).all(is_counter) {
        return Some("it works on single integers, which steer the run".to_owned());
    }
    let is_procedure = |stage: &Tensor| stage.as_compute().is_none();
    computation.stages().iter().any(is_procedure).then(|| Unsupported::Serial.to_string())
}

/// The steps and the lines of a stage, if it is a scan.
fn scanned(stage: &Tensor) -> Option<[Index; 2]> {
    let Form::Scan(scan) = &stage.as_compute()?.form else { return None };
    let mut lines = stage.shape().to_vec();
    Some([lines.remove(scan.axis), lines.iter().product()])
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
    let mut shader = match emit(&schedule)? {
        Ok(shader) => shader,
        Err(why) => return Ok(Placement::Processor(why.to_string())),
    };
    let stages = compute.computation.stages();
    shader.scans = stages
        .iter()
        .filter_map(scanned)
        .map(|own| own.map(|extent| symbols.formula(&extent)))
        .collect();
    Ok(match shader.is_fixed().then(|| shader.bind(&Bindings::default(), most_bytes)) {
        Some(Err(why)) => Placement::Processor(why),
        _ => Placement::Device(schedule.into(), shader),
    })
}
