//! A program as text, at each stage of compilation.

use std::fmt::Write;

use tenon_codegen::Symbols;
use tenon_lower::Settings;
use tenon_lower::passes::{self, FusedCalls};
use tenon_lower::planning::{Placement, Refusal, pipeline, placement};
use tenon_relay::optimizer::Explanation;
use tenon_relay::{Dataflow, Module, NodeKind, Origin, Scopes};
use tenon_te::{GpuTarget, Schedule};

use crate::{Error, Model, Options};

/// A stage of compilation, for [`Model::show`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[non_exhaustive]
pub enum Stage {
    /// The type-checked program
    Relay,
    /// Its straight-line parts, expanded to primitives
    Primitives,
    /// After the rewrites, before layout and fusion
    Optimized,
    /// With implementations chosen, weights packed, and a function for each kernel
    Fused,
    /// The kernels and the tensors between them, for Graphviz
    Dot,
    /// What each kernel computes
    Te,
    /// The steps of each kernel's schedule
    Schedule,
    /// Each kernel's loop nests
    Loops,
    /// Cranelift's IR
    Clif,
    /// Machine code
    Asm,
    /// Each kernel's shader: for the chosen GPU, or else for a typical one
    Wgsl,
}

impl Model {
    /// The model as text at one stage of its compilation with these options. From
    /// [`Primitives`](Stage::Primitives) on, each straight-line part is shown by itself.
    ///
    /// ```
    /// use tenon::{Model, Options, Stage};
    ///
    /// let model = Model::parse("fn (%x: Tensor[(64), float32]) { exp(%x) + %x }")?;
    /// assert!(model.show(Stage::Loops, &Options::new())?.contains("vectorized for"));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn show(&self, stage: Stage, options: &Options) -> Result<String, Error> {
        if stage == Stage::Relay {
            return printed(&self.module).map_err(|fault| self.locate(fault));
        }
        let settings = settings_for(stage, options);
        let parts = self.dataflows()?.into_iter().map(|flow| text(flow, stage, &settings));
        Ok(parts.collect::<Result<Vec<_>, _>>().map_err(|fault| self.locate(fault))?.join("\n"))
    }

    /// The rules that shaped each straight-line part, with its estimated time before and after.
    pub fn explain(&self, options: &Options) -> Result<Vec<Explanation>, Error> {
        let parts = self
            .dataflows()?
            .into_iter()
            .map(|flow| Ok(pipeline::optimized(flow, &options.settings_to_show())?.1));
        parts.collect::<Result<_, Error>>().map_err(|fault| self.locate(fault))
    }
}

pub(crate) fn settings_for(stage: Stage, options: &Options) -> Settings {
    let described_gpu = (stage == Stage::Wgsl).then_some(GpuTarget::TYPICAL);
    Settings { described_gpu, ..options.settings_to_show() }
}

/// The printer cannot fail, and leaves out a function whose scopes are wrong.
fn printed(module: &Module) -> Result<String, Error> {
    for &function in module.functions.values() {
        Scopes::new(&module.graph, function)?;
    }
    Ok(module.to_string())
}

fn text(flow: Dataflow, stage: Stage, settings: &Settings) -> Result<String, Error> {
    if stage == Stage::Primitives {
        return printed(&flow.to_module());
    }
    let (flow, _) = pipeline::optimized(flow, settings)?;
    if stage == Stage::Optimized {
        return printed(&flow.to_module());
    }
    let pipeline::Fused { flow, groups, .. } = pipeline::fused(flow, settings)?;
    match stage {
        Stage::Fused => return printed(&passes::fused_module(&flow, &groups)),
        Stage::Dot => return Ok(dot(&flow, &groups)),
        _ => {}
    }
    let (mut seen, mut parts) = (rustc_hash::FxHashSet::default(), Vec::new());
    for group in &groups {
        let (kernel, _) = FusedCalls::new(&flow.graph, group);
        if seen.insert(kernel.clone()) {
            let text = kernel_text(&kernel, stage, settings)
                .map_err(|fault| Error::program(fault, &flow.graph[group.root()].origin))?;
            parts.push(format!("// kernel {}: {}\n{text}", parts.len(), kernel.name()));
        }
    }
    Ok(parts.join("\n"))
}

fn kernel_text(kernel: &FusedCalls, stage: Stage, settings: &Settings) -> Result<String, Refusal> {
    let definition = kernel.compute()?;
    if stage == Stage::Te {
        return Ok(definition.computation.to_string());
    }
    let gpu = settings.gpu_target()?;
    let placed = gpu.map(|gpu| placement(kernel, &definition, gpu, settings, &Symbols::default()));
    let note = match (placed.transpose()?, stage) {
        (Some(Placement::Device(_, shader)), Stage::Wgsl) => return Ok(shader.source),
        (Some(Placement::Device(..)), Stage::Clif | Stage::Asm) => {
            return Ok("// It runs on the GPU: see the stage `wgsl`.\n".to_owned());
        }
        (Some(Placement::Device(schedule, _)), _) => {
            return scheduled_text(&schedule, stage, settings);
        }
        (Some(Placement::Processor(why)), _) => format!("// On the processor: {why}.\n"),
        (None, _) => String::new(),
    };
    if stage == Stage::Wgsl {
        return Ok(note);
    }
    let schedule = pipeline::schedule(kernel, &definition, &settings.target()?, settings)?;
    Ok(note + &scheduled_text(&schedule, stage, settings)?)
}

/// One of the stages from the schedule on.
pub(crate) fn scheduled_text(
    schedule: &Schedule,
    stage: Stage,
    settings: &Settings,
) -> Result<String, Refusal> {
    Ok(match (stage, settings.gpu_target()?) {
        (Stage::Loops, _) => schedule.lower()?.to_string(),
        (Stage::Clif, _) => settings.generator()?.listing(&schedule.lower()?)?.clif,
        (Stage::Asm, _) => settings.generator()?.listing(&schedule.lower()?)?.asm,
        (Stage::Wgsl, Some(gpu)) => {
            let mut schedule = schedule.clone();
            tenon_te::schedules::gpu::automatic(&mut schedule, gpu)?;
            let symbols = Symbols::default();
            tenon_gpu::emit(&schedule.lower()?, gpu, &|index| symbols.formula(index))?.source
        }
        _ => schedule.to_string(),
    })
}

/// A box for each kernel, with its members inside. Constants are left out.
fn dot(flow: &Dataflow, groups: &[passes::Group]) -> String {
    // In a label only the backslash and the quote are special.
    let escaped =
        |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"").replace(char::is_control, " ");
    let mut text = "digraph {\n  node [shape=box]\n".to_owned();
    for (id, node) in flow.graph.iter().filter(|(_, node)| node.as_constant().is_none()) {
        let title = match &node.kind {
            NodeKind::Variable(name) => format!("%{name}"),
            NodeKind::Call(op, _) => op.name().to_owned(),
            _ => "field".to_owned(),
        };
        let origin = if let Origin::Name(name) = &node.origin {
            format!("\\n{}", escaped(name))
        } else {
            String::new()
        };
        let _ = writeln!(
            text,
            "  n{} [label=\"{}{origin}\\n{}\"]",
            id.index(),
            escaped(&title),
            escaped(&node.ty.to_string())
        );
        for operand in node
            .kind
            .operands()
            .into_iter()
            .filter(|&operand| flow.graph[operand].as_constant().is_none())
        {
            let _ = writeln!(text, "  n{} -> n{}", operand.index(), id.index());
        }
    }
    for (number, group) in groups.iter().enumerate() {
        let members: Vec<String> =
            group.members.iter().map(|member| format!("n{}", member.index())).collect();
        let _ = writeln!(text, "  subgraph cluster_{number} {{ {} }}", members.join(" "));
    }
    text + "}\n"
}
