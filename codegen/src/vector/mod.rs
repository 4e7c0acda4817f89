//! From a region of a loop nest to a block of vector code.
//!
//! A region qualifies if it is counted loops around stores, some loop is marked as vectorized, and
//! its addresses move linearly with its loops. Everything else is left to scalar code.

mod arithmetic;
mod builder;
mod byte_dots;
mod conversion;
mod division;
mod duration;
mod expr;
mod interleave;
pub mod ir;
mod items;
mod masks;
mod memory;
mod prune;
mod range;
mod registers;
mod strided;
mod strips;

use rustc_hash::FxHashSet;
use tenon_te::{DType, ExprKind, Index, Isa, LoopKind, Stmt, Target, Tensor, Var};

use crate::codes::{self, Conversion};
use builder::Builder;
use expr::Evaluation;
use ir::{Access, Block, Compare, Inst, Op, Stride, Value, Width};
use items::{Combine, Item, Place, Store};

/// The block that does the work of `stmt`, if there is one.
pub fn vectorize(stmt: &Stmt, target: &Target) -> Option<Block> {
    if !is_candidate(stmt) || !duration::is_brief(stmt) {
        return None;
    }
    let mut narrow = [Width::W8, Width::W16].into_iter();
    let avx2 = Target::new(Isa::Avx2);
    // Lanes of fewer than 32 bits are at most 256 bits together.
    let other = if target.isa == Isa::Avx512 { &avx2 } else { target };
    narrow
        .find_map(|lane| fills(stmt, other, lane).then(|| block(stmt, other, lane)).flatten())
        .or_else(|| {
            let widest = block(stmt, target, Width::W32)?;
            let is_slower = other != target && moves_long_lanes(&widest) && loses_no_width(stmt);
            Some(is_slower.then(|| block(stmt, other, Width::W32)).flatten().unwrap_or(widest))
        })
}

fn lanes_of(target: &Target, lane: Width) -> i64 {
    target.lanes() * 4 / lane.bytes() as i64
}

/// Whether the results fit narrow lanes, and the loops are so long that few vectors need masks, with
/// which those are moved one by one.
fn fills(stmt: &Stmt, target: &Target, lane: Width) -> bool {
    const MANY_VECTORS: i64 = 8;
    let (mut fits, mut has_guards, mut lengths) = (true, false, Vec::new());
    stmt.visit(&mut |inner| {
        if let Stmt::For { extent, kind: LoopKind::Vectorized, .. } = inner {
            lengths.extend(extent.upper_bound());
        }
        for (buffer, _, value) in inner.stores() {
            fits &= Width::of(buffer.dtype()) <= lane;
            if fits {
                value.visit(&mut |part| has_guards |= matches!(part.kind(), ExprKind::Guard(..)));
            }
        }
    });
    let least = lanes_of(target, lane) * if has_guards { MANY_VECTORS } else { 1 };
    fits && lengths.iter().all(|&length| length >= least)
}

/// Whether it moves 64-bit lanes one by one, which takes twice as long in AVX-512's vectors.
fn moves_long_lanes(block: &Block) -> bool {
    fn stores(body: &[Inst], test: &dyn Fn(&Access) -> bool) -> bool {
        body.iter().any(|inst| match inst {
            Inst::Store(access, _) => test(access),
            Inst::Loop { body, .. } => stores(body, test),
            _ => false,
        })
    }
    let is_by_lanes =
        |own: &Access| own.lane == Width::W64 && matches!(own.stride, Stride::Bytes(_));
    block.values.iter().any(|(op, _)| matches!(op, Op::Load(own) if is_by_lanes(own)))
        || stores(&block.body, &is_by_lanes)
}

/// Whether no part of it could be a block of 32-bit elements by itself.
fn loses_no_width(stmt: &Stmt) -> bool {
    let (mut stores, mut are_wide) = (0, true);
    stmt.visit(&mut |inner| {
        stores += usize::from(!inner.stores().is_empty());
        are_wide &= inner.stores().iter().all(|(buffer, ..)| buffer.dtype().size() > 4);
    });
    are_wide || stores == 1 || matches!(stmt, Stmt::For { kind: LoopKind::Vectorized, .. })
}

fn block(stmt: &Stmt, target: &Target, lane: Width) -> Option<Block> {
    let items = strips::cut(stmt, target, lane)?;
    let mut vectorizer = Vectorizer {
        builder: Builder::new(target, lane, written(&items)),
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
            // An extent is evaluated before the block, and one from data can fail.
            is_plain &= !vars.iter().any(|outer| extent.mentions(outer) || extent.reads_data());
            vars.push(var);
        }
        Stmt::While { .. } | Stmt::If { .. } | Stmt::Guard { .. } => is_plain = false,
        Stmt::Barrier | Stmt::Collective { .. } => is_plain = false,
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

fn registers_for<'a>(places: impl IntoIterator<Item = &'a Place>) -> usize {
    places.into_iter().map(Place::registers).sum()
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

impl<'a> Vectorizer<'a> {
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
        let mut registers = self.builder.open_loop(var, !runs, registers_for(&places));
        let current = self.joined(&places, &registers);
        self.known.extend(places.iter().cloned().zip(current));
        self.in_registers.extend(places.iter().map(|place| place.buffer.clone()));
        self.items(body)?;
        let mut vectors = Vec::new();
        for (place, initial) in places.iter().zip(initial) {
            let next = self.load(place, None, &[])?;
            let [initial, next] = [initial, next].map(|value| self.builder.halves(value));
            let own = registers.drain(..place.registers()).enumerate();
            vectors.extend(own.map(|(half, current)| [initial[half], current, next[half]]));
        }
        let results = self.builder.close_loop(count, &vectors);
        let results = self.joined(&places, &results);

        self.known = known_outside;
        self.in_registers.truncate(registers_outside);
        places.iter().zip(results).try_for_each(|(place, result)| self.store(place, result, &[]))
    }

    /// The value of each place, given the registers of them all.
    fn joined(&mut self, places: &[Place], mut registers: &[Value]) -> Vec<Value> {
        let value = |place: &Place| {
            let own = registers.split_off(..place.registers()).expect("there are enough");
            self.builder.pair([own[0], own[own.len() - 1]])
        };
        places.iter().map(value).collect()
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
        for step in (0..self.builder.lanes.ilog2()).rev() {
            let swap = |(&own, target): (&Value, &Place)| {
                self.builder.swap_lanes(target.buffer.dtype(), own, 1 << step)
            };
            let swapped: Vec<Value> = total.iter().zip(targets).map(swap).collect();
            total = combined(self, &total, &swapped)?;
        }
        let before = load(self, targets)?;
        let after = combined(self, &before, &total)?;
        targets.iter().zip(after).try_for_each(|(target, value)| self.store(target, value, &[]))
    }

    /// From the form in which an element is loaded to the form in which it is computed with.
    fn decode(&mut self, stored: Value, dtype: DType) -> Option<Value> {
        let lane = self.builder.block.lane;
        match dtype {
            DType::Bool => {
                let zero = self.builder.splat(lane, 0);
                Some(self.builder.compare(Compare::Greater, lane, stored, zero))
            }
            _ if dtype.is_coded() => {
                self.convert_code(stored, dtype, Builder::widen_half, codes::decoding)
            }
            _ => Some(stored),
        }
    }

    /// The inverse of [`decode`](Self::decode).
    fn encode(&mut self, value: Value, dtype: DType) -> Option<Value> {
        match dtype {
            DType::Bool => self.builder.convert(value, DType::Bool, DType::U8),
            _ if dtype.is_coded() => {
                self.convert_code(value, dtype, Builder::narrow_to_half, codes::encoding)
            }
            _ => Some(value),
        }
    }

    /// Only `float16` has an instruction.
    fn convert_code(
        &mut self,
        x: Value,
        format: DType,
        instruction: fn(&mut Builder<'a>, Value) -> Value,
        arithmetic: fn(DType) -> Conversion,
    ) -> Option<Value> {
        match (format, self.builder.target.isa) {
            _ if self.builder.block.lane != Width::W32 => None,
            (DType::F16, Isa::Avx2 | Isa::Avx512) => Some(instruction(&mut self.builder, x)),
            _ => Evaluation::converted(self, arithmetic(format), x),
        }
    }

    /// Values that were loaded from `places`, as they are computed with.
    fn decoded(&mut self, values: &[Value], places: &[Place]) -> Option<Vec<Value>> {
        let pairs = values.iter().zip(places);
        pairs.map(|(&value, place)| self.decode(value, place.buffer.dtype())).collect()
    }

    /// The inverse of [`decoded`](Self::decoded).
    fn encoded(&mut self, values: &[Value], places: &[Place]) -> Option<Vec<Value>> {
        let pairs = values.iter().zip(places);
        pairs.map(|(&value, place)| self.encode(value, place.buffer.dtype())).collect()
    }
}
