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
        for inst in body {
            match inst {
                Inst::Define(value) => values.push_back(value),
                store @ Inst::Store(..) => {
                    let chain = Chain { values: std::mem::take(&mut values), store };
                    if !self.may_join(&chains, &chain) {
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

    /// Whether `next` does about the same work as the `chains`, and reads nothing that they store.
    fn may_join(&self, chains: &[Chain], next: &Chain) -> bool {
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
        let length = next.values.len();
        length >= LONG_CHAIN
            && chains.len() < self.most
            && chains.iter().all(|chain| chain.values.len().abs_diff(length) <= length / 4)
            && !next.values.iter().any(reads_stored)
    }

    /// Takes an instruction from each chain in turn, unless it needs one that is still to come.
    fn merge(&self, chains: &mut Vec<Chain>, done: &mut Vec<Inst>) {
        let mut waiting: FxHashSet<Value> =
            chains.iter().flat_map(|chain| &chain.values).copied().collect();
        while !waiting.is_empty() {
            for chain in chains.iter_mut() {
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
