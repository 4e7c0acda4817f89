//! From a region of a loop nest to a block of vector code.
//!
//! A region qualifies if it is counted loops around stores, some loop is marked as vectorized, and
//! its addresses move linearly with its loops. Everything else is left to scalar code.

mod arithmetic;
mod builder;
mod duration;
mod expr;
mod interleave;
pub mod ir;
mod memory;
mod prune;
mod strips;

use rustc_hash::FxHashSet;
use tenon_te::{Index, LoopKind, Stmt, Target, Tensor, Var};

use builder::Builder;
use expr::Evaluation;
use ir::{Block, Inst, Unary, Value};
use strips::{Combine, Item, Place, Store};

/// The block that does the work of `stmt`, if there is one.
pub fn vectorize(stmt: &Stmt, target: &Target) -> Option<Block> {
    if !is_candidate(stmt) || !duration::is_brief(stmt) {
        return None;
    }
    let items = strips::cut(stmt, target)?;
    let mut vectorizer = Vectorizer {
        builder: Builder::new(target, written(&items)),
        known: Vec::new(),
        in_registers: Vec::new(),
        loaded: FxHashSet::default(),
        strided: FxHashSet::default(),
    };
    vectorizer.items(&items)?;

    let mut unread = Vec::new();
    Item::visit(&items, &mut |item| match item {
        Item::Local { buffer, .. } if !vectorizer.loaded.contains(buffer) => unread.push(buffer),
        _ => {}
    });
    let (mut block, pointees) = vectorizer.builder.finish();
    prune::prune(&mut block, &|address| unread.contains(&&pointees[&address]));
    interleave::interleave(&mut block, &pointees, target);
    Some(block)
}

/// A quick test that saves most of the failed attempts.
fn is_candidate(stmt: &Stmt) -> bool {
    let (mut has_vectors, mut is_plain) = (false, true);
    let mut vars: Vec<&Var> = Vec::new();
    stmt.visit(&mut |inner| match inner {
        Stmt::For { var, extent, kind, .. } => {
            has_vectors |= *kind == LoopKind::Vectorized;
            is_plain &= !vars.iter().any(|outer| extent.mentions(outer));
            vars.push(var);
        }
        Stmt::While { .. } | Stmt::If { .. } | Stmt::Guard { .. } => is_plain = false,
        Stmt::Store { .. }
        | Stmt::StoreAll { .. }
        | Stmt::Allocate { .. }
        | Stmt::Prefetch { .. } => {}
    });
    has_vectors && is_plain
}

fn written(items: &[Item]) -> Vec<Tensor> {
    let mut buffers = Vec::new();
    Item::visit(items, &mut |item| {
        let (Item::Store(Store { places, .. }) | Item::Fold { targets: places, .. }) = item else {
            return;
        };
        for place in places {
            if !buffers.contains(&place.buffer) {
                buffers.push(place.buffer.clone());
            }
        }
    });
    buffers
}

struct Vectorizer<'a> {
    builder: Builder<'a>,
    /// What some places of written buffers hold at this point.
    known: Vec<(Place, Value)>,
    /// The buffers whose places the open loops carry, so that `known` is all there is of them.
    in_registers: Vec<Tensor>,
    /// The written buffers that are also read from memory.
    loaded: FxHashSet<Tensor>,
    /// The strided places that the statements at this level read.
    strided: FxHashSet<Place>,
}

impl Vectorizer<'_> {
    fn items(&mut self, items: &[Item]) -> Option<()> {
        let strided = self.strided_reads(items);
        let outer = std::mem::replace(&mut self.strided, strided);
        for item in items {
            match item {
                Item::Loop { var, count, body } => self.counted_loop(var, count, body)?,
                Item::Local { buffer, body } => {
                    self.items(body)?;
                    self.known.retain(|(place, _)| place.buffer != *buffer);
                }
                Item::Store(store) => Evaluation::run(self, store)?,
                Item::Fold { targets, combine, partials } => {
                    self.fold(targets, combine, partials)?
                }
                Item::Prefetch { buffer, offset } => {
                    if let Some(address) =
                        self.builder.address(buffer, offset, &[]).filter(|_| !offset.reads_data())
                    {
                        self.builder.append(Inst::Prefetch(address));
                    }
                }
            }
        }
        self.strided = outer;
        Some(())
    }

    fn counted_loop(&mut self, var: &Var, count: &Index, body: &[Item]) -> Option<()> {
        let runs = (count - 1).is_nonnegative();
        let count = self.builder.exact_scalar(count, &[])?;
        let written = written(body);
        let places = self.places_to_carry(var, body, runs, &written);
        let initial =
            places.iter().map(|place| self.load(place, None, &[])).collect::<Option<Vec<_>>>()?;

        // Of a buffer that an outer loop carries, the places that this loop leaves alone still hold.
        self.known.retain(|(place, _)| {
            !written.contains(&place.buffer)
                || (self.in_registers.contains(&place.buffer) && !places.contains(place))
        });
        let (known_outside, registers_outside) = (self.known.clone(), self.in_registers.len());
        let current = self.builder.open_loop(var, !runs, places.len());
        self.known.extend(places.iter().cloned().zip(current.iter().copied()));
        self.in_registers.extend(places.iter().map(|place| place.buffer.clone()));
        self.items(body)?;
        let mut vectors = Vec::new();
        for (position, place) in places.iter().enumerate() {
            vectors.push([initial[position], current[position], self.load(place, None, &[])?]);
        }
        let results = self.builder.close_loop(count, &vectors);

        self.known = known_outside;
        self.in_registers.truncate(registers_outside);
        places.iter().zip(results).try_for_each(|(place, result)| self.store(place, result, &[]))
    }

    fn fold(
        &mut self,
        targets: &[Place],
        combine: &Combine,
        partials: &[Vec<Place>],
    ) -> Option<()> {
        let load = |this: &mut Self, places: &[Place]| {
            places.iter().map(|place| this.load(place, None, &[])).collect::<Option<Vec<_>>>()
        };
        let combined = |this: &mut Self, a: &[Value], b: &[Value]| {
            let (a, b) = (this.decoded(a, targets)?, this.decoded(b, targets)?);
            let results = Evaluation::combined(this, combine, targets, a, b)?;
            this.encoded(&results, targets)
        };
        let mut values =
            partials.iter().map(|partial| load(self, partial)).collect::<Option<Vec<_>>>()?;
        // Partial results have no memory to fall back on.
        if partials.iter().flatten().any(|partial| self.loaded.contains(&partial.buffer)) {
            return None;
        }
        while let [a, b, ..] = &values[..] {
            let both = combined(self, a, b)?;
            values.drain(..2);
            values.push(both);
        }
        let mut total = values.pop()?;
        for step in (0..self.builder.target.lanes().ilog2()).rev() {
            let swap = |&own: &Value| self.builder.unary(Unary::Swap(1 << step), own);
            let swapped: Vec<Value> = total.iter().map(swap).collect();
            total = combined(self, &total, &swapped)?;
        }
        let before = load(self, targets)?;
        let after = combined(self, &before, &total)?;
        targets.iter().zip(after).try_for_each(|(target, value)| self.store(target, value, &[]))
    }

    /// Values that were loaded from `places`, as they are computed with.
    fn decoded(&mut self, values: &[Value], places: &[Place]) -> Option<Vec<Value>> {
        let pairs = values.iter().zip(places);
        pairs.map(|(&value, place)| self.builder.decode(value, place.buffer.dtype())).collect()
    }

    /// The inverse of [`decoded`](Self::decoded).
    fn encoded(&mut self, values: &[Value], places: &[Place]) -> Option<Vec<Value>> {
        let pairs = values.iter().zip(places);
        pairs.map(|(&value, place)| self.builder.encode(value, place.buffer.dtype())).collect()
    }
}
