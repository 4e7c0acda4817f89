//! Every registered operator against its examples.

use rayon::prelude::*;
use tenon::{Isa, Registry, testing};

#[test]
fn every_operator_passes_its_examples() {
    let runnable = testing::host_isas();
    for isa in Isa::ALL.iter().filter(|isa| !runnable.contains(isa)) {
        eprintln!("skipped {isa}: this processor lacks it");
    }
    let registry = Registry::new();
    let names: Vec<_> = registry.iter().map(|definition| &definition.name).collect();
    let check = |name: &&String| {
        testing::check_operator(&registry, name).err().map(|failure| failure.to_string())
    };
    let failures: Vec<String> = names.par_iter().filter_map(check).collect();
    assert!(failures.is_empty(), "{} operators fail:\n{}", failures.len(), failures.join("\n"));
}
