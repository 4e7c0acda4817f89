//! Kernels that differ only in dimensions that are read from data share their machine code. A detector
//! may have the same ones for each of a hundred classes.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tenon_codegen::{Generated, Generator};
use tenon_relay::Substitution;
use tenon_runtime::kernel::Kernel;
use tenon_runtime::lock;
use tenon_te::Var;

use super::{Compiler, Refusal, pipeline};
use crate::passes::{FusedCalls, FusedCompute};

/// The code that has been made while one program is compiled.
#[derive(Default)]
pub(super) struct Alike {
    /// What a kernel's first, second and later such dimensions are replaced by.
    stand_ins: Mutex<Vec<Var>>,
    made: Mutex<FxHashMap<FusedCalls, Arc<Made>>>,
}

struct Made {
    code: Generated,
    checks_indices: bool,
    updated_input: Option<usize>,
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
    /// The kernel, whether it checks indices that are not from data, and the input that it updates.
    pub(super) fn machine_code(
        &self,
        calls: &FusedCalls,
        compute: &FusedCompute,
        generator: &Generator,
    ) -> Result<(Kernel, bool, Option<usize>), Refusal> {
        let make = |calls: &FusedCalls, compute: &FusedCompute| -> Result<_, Refusal> {
            let schedule = pipeline::schedule(calls, compute, generator.target(), &self.settings)?;
            Ok(Arc::new(Made {
                code: generator.generate(&schedule.lower()?)?,
                checks_indices: schedule.checks_indices_in_loops(),
                updated_input: schedule.updated_input(),
            }))
        };
        // A tuning file tells kernels apart by the names of their dimensions.
        let alike = self.alike.upgrade().filter(|_| self.settings.tuning.is_empty());
        let pairs = alike.as_ref().map_or_else(Vec::new, |own| own.pairs(calls.unnamed_symbols()));
        let made = match alike.filter(|_| !pairs.is_empty()) {
            None => make(calls, compute)?,
            Some(alike) => {
                let mut renaming = Substitution::default();
                pairs.iter().for_each(|(new, old)| renaming.insert(old.clone(), new.into()));
                let calls = calls.substitute(&renaming);
                let known = lock(&alike.made).get(&calls).cloned();
                let made = known.map_or_else(|| make(&calls, &calls.compute()?), Ok)?;
                lock(&alike.made).insert(calls, made.clone());
                made
            }
        };
        let kernel = made.code.kernel(&self.symbols.with_stand_ins(pairs))?;
        Ok((kernel, made.checks_indices, made.updated_input))
    }
}
