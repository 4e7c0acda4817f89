//! Every operator's portable kernels compile for AArch64, whatever processor the tests run on.

use rayon::prelude::*;
use tenon_lower::planning::pipeline;
use tenon_relay::{Example, Outcome, Registry};
use tenon_te::Target;

use super::examples::with_literals_as_inputs;
use crate::{Isa, Model, OptLevel, Options};

const RETURN: [u8; 4] = 0xD65F_03C0_u32.to_le_bytes();

/// Compiles the kernels of an example whose operands are inputs, and counts them.
fn compile_kernels(example: &Example, symbolic: bool) -> usize {
    let Example { parameters, expression, .. } = example;
    let model = Model::parse(&format!("fn ({parameters}) {{ {expression} }}")).unwrap();
    let (model, _) = with_literals_as_inputs(&model, &|array| Some(array.clone()), symbolic);
    let options = Options::new().isa(Isa::Portable).opt(OptLevel::None);
    let (compiled, target) = (model.compile(&options).unwrap(), Target::new(Isa::Portable));
    let mut count = 0;
    for calls in compiled.notes().iter().flat_map(|notes| &notes.kernels) {
        let definition = calls.compute().unwrap();
        let schedule =
            pipeline::schedule(calls, &definition, &target, &options.settings()).unwrap();
        let program = schedule.lower().unwrap();
        let code = tenon_codegen::portable_code(&program, "aarch64-unknown-linux-gnu")
            .unwrap_or_else(|fault| panic!("{expression}: {fault}"));
        assert!(code.is_empty() || code.chunks(4).any(|word| word == RETURN), "{expression}");
        count += usize::from(!code.is_empty());
    }
    count
}

#[test]
fn every_operator_compiles_for_aarch64() {
    let registry = Registry::new();
    let examples = registry.iter().flat_map(|definition| &definition.examples);
    let examples: Vec<_> = examples.filter(|e| matches!(e.outcome, Outcome::Value(_))).collect();
    let both_ways =
        |example: &&Example| compile_kernels(example, false) + compile_kernels(example, true);
    let kernels: usize = examples.par_iter().map(both_ways).sum();
    assert!(kernels > examples.len(), "only {kernels} kernels were compiled");
}
