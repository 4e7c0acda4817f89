//! Every operator's portable kernels compile for AArch64, whatever processor the tests run on.

use rayon::prelude::*;
use tenon_relay::{Example, Outcome, Registry};

use super::examples::with_literals_as_inputs;
use crate::{Model, OptLevel, Options, Stage};

/// Compiles the kernels of an example whose operands are inputs, and counts them.
fn compile_kernels(example: &Example, symbolic: bool) -> usize {
    let Example { parameters, expression, .. } = example;
    let model = Model::parse(&format!("fn ({parameters}) {{ {expression} }}")).unwrap();
    let (model, _) = with_literals_as_inputs(&model, &|array| Some(array.clone()), symbolic);
    let platform = "aarch64-unknown-linux-gnu".parse().unwrap();
    let code = model.show(Stage::Asm, &Options::new().platform(platform).opt(OptLevel::None));
    let code = match code {
        // It has no kernels on any processor until a run gives it values or extents.
        Err(_) if model.show(Stage::Primitives, &Options::new()).is_err() => return 0,
        code => code.unwrap_or_else(|fault| panic!("{expression}: {fault}")),
    };
    let has_code = |kernel: &&str| kernel.contains("(Cranelift)");
    let kernels: Vec<_> = code.split("// kernel ").filter(has_code).collect();
    assert!(
        kernels.iter().all(|kernel| kernel.contains("stp fp, lr") || kernel.contains("movz")),
        "{code}"
    );
    kernels.len()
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
