//! Interleaves the instructions of neighbouring strips.
//!
//! A polynomial is one long chain, in which each instruction waits for the last. The processor's
//! scheduler holds too few waiting instructions to overlap enough such chains by itself.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Isa, Target, Tensor};

use super::ir::{Block, Inst, Op, Value};

/// The processor overlaps shorter chains well enough.
const LONG_CHAIN: usize = 12;

/// How many long chains run side by side. Cranelift puts instructions in an order of its own.
pub fn chains(target: &Target) -> usize {
    if target.isa == Isa::Portable { 2 } else { 4 }
}

pub fn interleave(block: &mut Block, pointees: &FxHashMap<Value, Tensor>, target: &Target) {
    let body = std::mem::take(&mut block.body);
    block.body = Interleaver { block, pointees, most: chains(target) }.body(body);
}

struct Interleaver<'a> {
    block: &'a Block,
    pointees: &'a FxHashMap<Value, Tensor>,
    most: usize,
}

/// Definitions, and the store that follows them.
struct Chain {
    values: VecDeque<Value>,
    store: Inst,
}

impl Interleaver<'_> {
    fn body(&self, body: Vec<Inst>) -> Vec<Inst> {
        let (mut done, mut chains, mut values) = (Vec::new(), Vec::new(), VecDeque::new());
        let mut stores = body.iter().filter(|inst| matches!(inst, Inst::Store(..))).count();
        for inst in body {
            match inst {
                Inst::Define(value) => values.push_back(value),
                store @ Inst::Store(..) => {
                    let chain = Chain { values: std::mem::take(&mut values), store };
                    stores -= 1;
                    // One chain too many is quicker than one that is left alone.
                    if !self.may_join(&chains, &chain, stores == 0) {
                        self.merge(&mut chains, &mut done);
                    }
                    chains.push(chain);
                }
                mut other => {
                    if let Inst::Loop { body, .. } = &mut other {
                        *body = self.body(std::mem::take(body));
                    }
                    self.merge(&mut chains, &mut done);
                    done.extend(values.drain(..).map(Inst::Define).chain([other]));
                }
            }
        }
        self.merge(&mut chains, &mut done);
        done.extend(values.into_iter().map(Inst::Define));
        done
    }

    /// Whether `next` is long too, and reads nothing that the `chains` store.
    fn may_join(&self, chains: &[Chain], next: &Chain, is_last: bool) -> bool {
        let is_stored = |base: Value| {
            chains.iter().any(|chain| match &chain.store {
                Inst::Store(access, _) => {
                    self.pointees.get(&access.address.base) == self.pointees.get(&base)
                }
                _ => true,
            })
        };
        let reads_stored = |&value: &Value| match self.block.op(value) {
            Op::Load(access) => is_stored(access.address.base),
            Op::LoadQuads(addresses) => addresses.iter().any(|address| is_stored(address.base)),
            _ => false,
        };
        chains.iter().chain([next]).all(|chain| chain.values.len() >= LONG_CHAIN)
            && chains.len() < self.most + usize::from(is_last)
            && !next.values.iter().any(reads_stored)
    }

    /// Takes an instruction from each chain in turn, unless it needs one that is still to come. The
    /// first chain also holds the work that all share, so the chains are lined up at their ends.
    fn merge(&self, chains: &mut Vec<Chain>, done: &mut Vec<Inst>) {
        let mut waiting: FxHashSet<Value> =
            chains.iter().flat_map(|chain| &chain.values).copied().collect();
        let mut left = chains.iter().map(|chain| chain.values.len()).max().unwrap_or(0);
        while !waiting.is_empty() {
            left = left.saturating_sub(1);
            for chain in chains.iter_mut().filter(|chain| chain.values.len() > left) {
                let is_ready = |value: &mut Value| {
                    !self.block.op(*value).operands().iter().any(|own| waiting.contains(own))
                };
                if let Some(value) = chain.values.pop_front_if(is_ready) {
                    waiting.remove(&value);
                    done.push(Inst::Define(value));
                }
            }
        }
        done.extend(chains.drain(..).map(|chain| chain.store));
    }
}
