//! Any text is refused as a rule or a pattern, or gives a rule that the optimiser can apply.

#![no_main]

use tenon::ir::DataflowPattern;
use tenon::rules::Rule;
use tenon::{Model, Options, Registry};

const PROGRAM: &str = "fn (%x: Tensor[(n, 4), float32], %w: Tensor[(4, 4), float32]) {
    sum(abs(exp(matmul(%x, transpose(%w)))) * 2f + %x, axis=1)
}";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let registry = Registry::new();
    if let Err(fault) = DataflowPattern::parse(text, &registry) {
        assert!(!fault.to_string().is_empty());
    }
    match Rule::parse("fuzzed", text, &registry) {
        Ok(rule) => {
            let options = Options::new().without_rules().rule(rule);
            if let Err(fault) = Model::parse(PROGRAM).unwrap().explain(&options) {
                assert!(!fault.to_string().is_empty());
            }
        }
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
