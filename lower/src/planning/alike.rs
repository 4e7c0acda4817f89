//! Kernels that differ only in the names of their dimensions are compiled once, in whichever segments
//! they are. A detector may have the same ones for each of a hundred classes.

use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use tenon_codegen::{Generated, Generator};
use tenon_relay::Substitution;
use tenon_runtime::kernel::Kernel;
use tenon_runtime::lock;
use tenon_runtime::plan::{Code, Launchable};
use tenon_runtime::processor::Instructions;
use tenon_te::{Index, Var, schedules};

use super::{Compiler, Refusal, pipeline};
use crate::passes::FusedCalls;

/// The code that has been made while one program is compiled.
#[derive(Default)]
pub(super) struct Alike {
    /// What a kernel's first, second and later symbols are replaced by.
    stand_ins: Mutex<Vec<Var>>,
    /// Constants are folded with this machine's instructions, whichever the program is for.
    made: Mutex<FxHashMap<(FusedCalls, Instructions), Arc<Made>>>,
}

struct Made {
    code: Shared,
    flops: Index,
    suspect: usize,
    checks_indices: bool,
    updated_input: Option<usize>,
}

enum Shared {
    /// It has no symbols.
    Whole(Arc<Kernel>),
    Unnumbered(Box<Generated>),
}

impl Alike {
    /// Each of `symbols` after its stand-in.
    fn pairs(&self, symbols: Vec<Var>) -> Vec<(Var, Var)> {
        let mut stand_ins = lock(&self.stand_ins);
        let count = stand_ins.len().max(symbols.len());
        stand_ins.resize_with(count, Var::fresh);
        stand_ins.iter().cloned().zip(symbols).collect()
    }
}

impl Compiler {
    /// The calls as machine code, and the input that it updates.
    pub(super) fn machine_code(
        &self,
        calls: &FusedCalls,
        generator: &Generator,
    ) -> Result<(Launchable, Option<usize>), Refusal> {
        // A tuning file tells kernels apart by the names of their dimensions.
        let alike = self.alike.upgrade().filter(|_| self.settings.tuning.is_empty());
        let pairs = alike.as_ref().map_or_else(Vec::new, |own| own.pairs(calls.symbols()));
        let made = match alike {
            None => self.made(calls, generator)?,
            Some(alike) => {
                let mut renaming = Substitution::default();
                pairs.iter().for_each(|(new, old)| renaming.insert(old.clone(), new.into()));
                let key = (calls.substitute(&renaming), generator.instructions());
                let known = lock(&alike.made).get(&key).cloned();
                // A refusal should speak of the dimensions by their own names.
                let as_written = |fault| self.made(calls, generator).err().unwrap_or(fault);
                let made = known.map_or_else(|| self.made(&key.0, generator), Ok);
                let made = made.map_err(as_written)?;
                lock(&alike.made).insert(key, made.clone());
                made
            }
        };
        let symbols = self.symbols.with_stand_ins(pairs);
        let launchable = Launchable {
            name: calls.name(),
            flops: symbols.formula(&made.flops),
            checks_indices: made.checks_indices,
            suspect: made.suspect,
            code: Code::Machine(match &made.code {
                Shared::Whole(kernel) => kernel.clone(),
                Shared::Unnumbered(code) => Arc::new(code.kernel(&symbols)?),
            }),
            why_on_processor: OnceLock::new(),
        };
        Ok((launchable, made.updated_input))
    }

    fn made(&self, calls: &FusedCalls, generator: &Generator) -> Result<Arc<Made>, Refusal> {
        let compute = calls.compute()?;
        let schedule = pipeline::schedule(calls, &compute, generator.target(), &self.settings)?;
        let code = generator.generate(&schedule.lower()?)?;
        Ok(Arc::new(Made {
            code: match calls.symbols().is_empty() {
                true => Shared::Whole(Arc::new(code.kernel(&self.symbols)?)),
                false => Shared::Unnumbered(Box::new(code)),
            },
            flops: schedules::multiply_adds(&compute.computation) * 2,
            suspect: calls.suspect(),
            checks_indices: schedule.checks_indices_in_loops(),
            updated_input: schedule.updated_input(),
        }))
    }
}
