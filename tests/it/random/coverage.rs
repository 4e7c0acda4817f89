//! What the random programs reach.

use std::collections::BTreeSet;

use tenon::{DType, Options};
use tenon_relay::{Example, Outcome};

use super::draw::Generator;
use super::program::{REGISTRY, Value};
use super::{FAMILIES, Motif, Trial, patterns};

/// Draws programs of one motif each until `wanted` is empty, and gives what is left of it. A motif
/// is drawn more often for each name that `reached` finds in its programs.
fn search(
    motifs: &[Motif],
    mut wanted: BTreeSet<String>,
    mut reached: impl FnMut(&Generator) -> Vec<String>,
) -> BTreeSet<String> {
    const ROUNDS: usize = 400;
    let (mut seed, mut draws) = (0, vec![1; motifs.len()]);
    for position in (0..motifs.len()).cycle().take(ROUNDS * motifs.len()) {
        for _ in 0..if wanted.is_empty() { 0 } else { draws[position] } {
            seed += 1;
            let mut g = Generator::new(seed);
            let result = motifs[position](&mut g);
            g.program.results.extend(result);
            draws[position] += reached(&g).iter().filter(|name| wanted.remove(*name)).count();
        }
    }
    wanted
}

#[test]
fn the_programs_call_every_operator_that_can_be_run() {
    let has_value = |example: &Example| matches!(example.outcome, Outcome::Value(_));
    let runnable = REGISTRY.iter().filter(|definition| definition.examples.iter().any(has_value));
    let names = runnable.map(|definition| definition.name.clone());
    let missing = search(&FAMILIES.concat(), names.collect(), |g| {
        g.program.calls().map(|call| call.operator().to_owned()).collect()
    });
    assert!(missing.is_empty(), "no program calls {missing:?}");
}

#[test]
fn the_programs_have_loops_branches_and_every_element_type() {
    let types = DType::ALL.iter().map(|dtype| dtype.name());
    let wanted = types.chain(["for ", "if "]).map(str::to_owned);
    let missing = search(&FAMILIES.concat(), wanted.collect(), |g| {
        let names = |call: Value| [call.operator().to_owned(), call.dtype().to_string()];
        g.program.calls().flat_map(names).collect()
    });
    assert!(missing.is_empty(), "no program has {missing:?}");
}

#[test]
fn every_rule_shapes_some_program() {
    let rules = tenon_relay::optimizer::built_in_rules();
    let names = rules.iter().map(|rule| rule.name().to_owned());
    let missing = search(patterns::MOTIFS, names.collect(), |g| {
        let explained = Trial::of(g, &g.program.ends()).unwrap().model.explain(&Options::new());
        explained.into_iter().flatten().flat_map(|part| part.rules.into_keys()).collect()
    });
    assert!(missing.is_empty(), "no program is shaped by {missing:?}");
}
