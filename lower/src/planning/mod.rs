//! From a module to a [`Plan`] of the runtime.
//!
//! Control flow becomes instructions. Each stretch of operator calls is a *region*, which is compiled
//! once for all the shapes that its symbolic types allow.

mod alike;
mod constant_calls;
mod emit;
mod expansion;
mod interpreted;
mod moves;
mod order;
pub mod pipeline;
mod recompiler;
mod region;
mod segment;
mod shaders;
mod slots;
mod types;

use std::sync::{Arc, Weak};

pub use emit::Emitted;
pub use recompiler::Recompiler;
pub use segment::{Notes, Refusal};
pub use shaders::{Placement, placement};
use tenon_codegen::Symbols;
use tenon_relay::Dataflow;
use tenon_runtime::Program;
use tenon_runtime::plan::{Action, Instruction, Plan};
pub use types::{origin, tensor_type};

use crate::{Error, Settings};

/// What all the parts of one program are compiled with.
#[derive(Clone)]
struct Compiler {
    settings: Settings,
    symbols: Symbols,
    /// It is gone once the program has been compiled for the first time.
    alike: Weak<alike::Alike>,
}

/// A plan, and what the compiler keeps beside it.
pub struct Built {
    /// The plan, with the recompiler if a run may need that.
    pub program: Program,
    /// It also keeps the count of compilations.
    pub recompiler: Arc<Recompiler>,
    /// For each of the plan's segments.
    pub notes: Vec<Notes>,
}

/// Whether all it does is hand its arguments, whose types the caller checks, to a single region.
fn feeds_one_region(plan: &Plan) -> bool {
    let is_plain = |instruction: &Instruction| match instruction {
        Instruction::Region { .. } => true,
        Instruction::Act { action, .. } => matches!(action, Action::Tuple(_) | Action::Field(..)),
    };
    matches!(&plan.blocks[..], [only] if only.instructions.iter().all(is_plain))
        && plan.regions.len() == 1
}

impl Emitted {
    /// The graphs of primitives that the regions expand to for their symbolic types.
    pub fn dataflows(&self) -> Result<Vec<Dataflow>, Error> {
        let of_region =
            |region: &region::Region| Ok(region.expand(&region.inputs, &[])?.dataflows());
        Ok(self.regions.iter().map(of_region).collect::<Result<Vec<_>, Error>>()?.concat())
    }

    /// Compiles each region for its symbolic types. A fault of the program is reported now if `@main`
    /// always reaches its region and that has no symbols, for whose values it might not arise.
    pub fn compile(self, settings: &Settings) -> Result<Built, Error> {
        let Self { mut plan, regions, symbols } = self;
        plan.is_for_device = settings.gpu()?.is_some();
        let alike = Arc::default();
        let once = Compiler { settings: settings.clone(), symbols, alike: Arc::downgrade(&alike) };
        let again = Compiler {
            settings: Settings { remembers_recipes: true, ..settings.clone() },
            ..once.clone()
        };
        let entry = plan.globals.get("main").map(|&main| &plan.blocks[plan.functions[main].body]);
        let mut is_always_reached = vec![false; regions.len()];
        for instruction in entry.into_iter().flat_map(|block| &block.instructions) {
            if let Instruction::Region { region, .. } = instruction {
                is_always_reached[*region] = true;
            }
        }
        let is_direct = feeds_one_region(&plan);
        let (mut recompiler, mut notes) = (Recompiler::new(again.clone()), Vec::new());
        for ((region, compiled), is_reached) in
            regions.into_iter().zip(&mut plan.regions).zip(is_always_reached)
        {
            if !region.demanded.is_empty() {
                recompiler.add(Some(region), None);
                continue;
            }
            recompiler.count_compilation();
            let (expanded, is_fixed) =
                (region.expand(&region.inputs, &[]), region.symbols.is_empty());
            let serves_all = is_direct
                && region.has_plain_inputs()
                && expanded.as_ref().is_ok_and(|own| own.assumes_only_limits());
            // Without the region, each weight is freed once it is packed.
            let region = Some(region).filter(|_| !(serves_all && is_fixed));
            match expanded
                .and_then(|expanded| expanded.compile(if serves_all { &once } else { &again }))
            {
                Ok((form, own)) => {
                    notes.extend(own);
                    recompiler.add(region.filter(|_| !serves_all), None);
                    compiled.general = Some(form);
                }
                Err(fault) if fault.is_compilers() || (is_fixed && is_reached) => {
                    return Err(fault);
                }
                Err(fault) => recompiler.add(region, Some(fault.to_string())),
            }
        }
        plan.is_complete = recompiler.has_no_regions();
        let recompiler = Arc::new(recompiler);
        let specializer = (!plan.is_complete).then(|| recompiler.clone() as _);
        Ok(Built { program: Program { plan, specializer }, recompiler, notes })
    }
}
