//! What the random programs reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use tenon::Options;

use super::draw::Generator;
use super::program::REGISTRY;
use super::{FAMILIES, Motif, Trial, patterns};

/// Draws programs of one motif each until `wanted` is empty, and gives what is left of it. A motif
/// is drawn more often for each name that `reached` finds in its programs.
fn search(
    motifs: &[Motif],
    mut wanted: BTreeSet<String>,
    mut reached: impl FnMut(&Generator) -> Vec<String>,
) -> BTreeSet<String> {
    const ROUNDS: usize = 100;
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

/// For each operator that is drawn, the first few programs that end with a call of it.
pub static CALLS: LazyLock<BTreeMap<String, Vec<String>>> = LazyLock::new(|| {
    let mut calls = BTreeMap::<String, Vec<String>>::new();
    let names = REGISTRY.iter().map(|definition| definition.name.clone());
    search(&FAMILIES.concat(), names.collect(), |g| {
        for call in g.program.calls() {
            let texts = calls.entry(call.operator().to_owned()).or_default();
            texts.extend((texts.len() < 3).then(|| g.program.text(&[call], false).0));
        }
        g.program.calls().map(|call| call.operator().to_owned()).collect()
    });
    calls
});

#[test]
fn the_programs_call_every_operator() {
    let mut missing: Vec<_> = REGISTRY.iter().map(|definition| &definition.name).collect();
    missing.retain(|name| !CALLS.contains_key(*name));
    assert!(missing.is_empty(), "no program calls {missing:?}");
}

#[test]
fn every_rule_shapes_some_program() {
    let rules = tenon_relay::passes::built_in_rules();
    let names = rules.iter().map(|rule| rule.name().to_owned());
    let missing = search(patterns::MOTIFS, names.collect(), |g| {
        let explained = Trial::of(g, &g.program.ends()).unwrap().model.explain(&Options::new());
        explained.into_iter().flatten().flat_map(|part| part.rules.into_keys()).collect()
    });
    assert!(missing.is_empty(), "no program is shaped by {missing:?}");
}
