//! What the random programs reach.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;

use rayon::prelude::*;
use tenon::Options;

use super::program::REGISTRY;
use super::{Trial, generate};

/// Enough programs of one motif to draw the rarest operator and the rarest pattern.
const PROGRAMS: u64 = 12_000;

/// For each operator, the first few programs that end with a call of it.
pub fn calls_of_each_operator() -> &'static BTreeMap<String, Vec<String>> {
    static CALLS: OnceLock<BTreeMap<String, Vec<String>>> = OnceLock::new();
    CALLS.get_or_init(|| {
        let mut calls = BTreeMap::<String, Vec<String>>::new();
        for program in (0..PROGRAMS).map(|seed| generate(&[seed]).program) {
            for call in program.calls() {
                let texts = calls.entry(call.operator().to_owned()).or_default();
                texts.extend((texts.len() < 3).then(|| program.text(&[call], true).0));
            }
            if calls.len() == REGISTRY.iter().count() {
                break;
            }
        }
        calls
    })
}

#[test]
fn the_programs_call_every_operator() {
    let mut missing: Vec<_> = REGISTRY.iter().map(|definition| &definition.name).collect();
    missing.retain(|name| !calls_of_each_operator().contains_key(*name));
    assert!(missing.is_empty(), "no program calls {missing:?}");
}

#[test]
fn every_rule_shapes_some_program() {
    let rules_of = |seed: u64| {
        let g = generate(&[seed]);
        let explained = Trial::of(&g, &g.program.ends()).unwrap().model.explain(&Options::new());
        explained.unwrap().into_iter().flat_map(|part| part.rules).map(|(name, _)| name)
    };
    let rules = tenon_relay::passes::built_in_rules();
    let mut missing: BTreeSet<String> = rules.iter().map(|rule| rule.name().to_owned()).collect();
    for first in (0..PROGRAMS).step_by(100) {
        let used: Vec<_> = (first..first + 100).into_par_iter().flat_map_iter(rules_of).collect();
        missing.retain(|name| !used.contains(name));
        if missing.is_empty() {
            return;
        }
    }
    panic!("no program is shaped by {missing:?}");
}
