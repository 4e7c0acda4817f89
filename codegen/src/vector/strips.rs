//! Cuts vectorized loops into strips of one vector each, and expands unrolled loops.
//!
//! A long loop becomes a loop over whole vectors and a tail. A loop that reduces keeps a
//! vector of partial results, which is folded across its lanes afterwards.

use tenon_te::{
    Expr, ExprKind, Index, LoopKind, Reducer, Rewriter, Stmt, Target, Tensor, Var, approx,
    placeholder, unroll,
};

use super::ir::Width;
use super::items::{Combine, Item, Lanes, Place, Store};

/// A loop of one statement and at most this many vectors is written out.
const SHORT_LOOP_VECTORS: i64 = 8;
/// The partial results that hide the latency of an addition.
const PARTIAL_RESULTS: usize = 4;
/// The partial results of a sum of floats are folded after this many vectors, before they drift.
const VECTORS_PER_BLOCK: i64 = 4096;

/// Elements into which all lanes are combined, and how.
type Reduction = (Vec<Place>, Combine);

/// The items of a statement, unless it has control flow or an access that is not linear.
pub fn cut(stmt: &Stmt, target: &Target, lane: Width) -> Option<Vec<Item>> {
    let (width, chains) = (super::lanes_of(target, lane), super::interleave::chains(target));
    let (lanes, block) = (Lanes::alike(width), std::slice::from_ref(stmt));
    let plain_strips = if lane < Width::W32 { 2 } else { 1 };
    Cutter { block, width, chains, plain_strips, lanes, partials: Vec::new() }.stmts(block)
}

fn has_polynomial(body: &[Stmt]) -> bool {
    let [only] = body else { return false };
    let (values, mut found) = (only.stores().into_iter().map(|(.., value)| value), false);
    // The halves of 64-bit work are two chains already.
    Expr::visit_all(values, &mut |part| {
        found = found || (part.dtype().size() == 4 && approx::is_polynomial(part))
    });
    found
}

#[derive(Clone)]
struct Cutter<'a> {
    block: &'a [Stmt],
    width: i64,
    /// The strips in an iteration of a loop that evaluates a polynomial.
    chains: usize,
    /// Those of any other loop. Work in narrow lanes is so brief that the loop's own instructions count.
    plain_strips: usize,
    lanes: Lanes,
    /// Where the terms go that are meant for each element being reduced across lanes.
    partials: Vec<(Place, Place)>,
}

impl Cutter<'_> {
    fn stmts(&self, body: &[Stmt]) -> Option<Vec<Item>> {
        let mut items = Vec::new();
        for stmt in body {
            match stmt {
                Stmt::For { var, extent, kind, body } => {
                    items.extend(self.for_loop(var, extent, *kind, body)?)
                }
                Stmt::Allocate { buffer, body } if self.lanes.var.is_none() => {
                    items.push(Item::Local { buffer: buffer.clone(), body: self.stmts(body)? });
                }
                Stmt::Store { .. } | Stmt::StoreAll { .. } => {
                    let mut places = self.places(stmt)?;
                    for place in places.iter_mut().filter(|_| self.lanes.var.is_some()) {
                        if place.stride == Index::ZERO {
                            *place = self.partials.iter().find(|own| own.0 == *place)?.1.clone();
                        }
                    }
                    items.push(Item::Store(Store {
                        places,
                        values: stmt
                            .stores()
                            .into_iter()
                            .map(|(.., value)| value.clone())
                            .collect(),
                        combine: Combine::of(stmt),
                        lanes: self.lanes.clone(),
                    }));
                }
                Stmt::Prefetch { buffer, at } => {
                    items.push(Item::Prefetch {
                        buffer: buffer.clone(),
                        offset: self.lanes.place(buffer, at)?.offset,
                    });
                }
                _ => return None,
            }
        }
        Some(items)
    }

    fn places(&self, store: &Stmt) -> Option<Vec<Place>> {
        store.stores().into_iter().map(|(buffer, at, _)| self.lanes.place(buffer, at)).collect()
    }

    fn for_loop(
        &self,
        var: &Var,
        extent: &Index,
        kind: LoopKind,
        body: &[Stmt],
    ) -> Option<Vec<Item>> {
        if self.lanes.var.as_ref().is_some_and(|lane| extent.mentions(lane)) {
            return None;
        }
        let mut inner = self.clone();
        inner.lanes.extents.push(extent.clone());
        match (kind, extent.as_const()) {
            (LoopKind::Unrolled, Some(extent)) | (_, Some(extent @ 1)) => {
                self.stmts(&unroll(var, extent, body))
            }
            (LoopKind::Vectorized, _) if self.lanes.var.is_none() => {
                inner.lanes.var = Some(var.clone());
                inner.vectorized(extent, body)
            }
            (_, Some(count)) if let Some(copies @ 2..) = self.copies_to_interleave(count, body) => {
                let rounds = Var::axis(var.name(), count / copies);
                let copy = |at: Index| Rewriter::substituting([(var.clone(), at)]).stmts(body);
                let round: Vec<_> =
                    (0..copies).flat_map(|own| copy(Index::from(&rounds) * copies + own)).collect();
                let rest: Vec<_> =
                    (count - count % copies..count).flat_map(|at| copy(at.into())).collect();
                let mut items =
                    self.for_loop(&rounds, &(count / copies).into(), LoopKind::Serial, &round)?;
                items.extend(self.stmts(&rest)?);
                Some(items)
            }
            _ => Some(vec![Item::Loop {
                var: var.clone(),
                count: extent.clone(),
                body: inner.stmts(body)?,
            }]),
        }
    }

    /// How many of `count` short rows of a polynomial give enough chains, as in a tile's epilogue.
    fn copies_to_interleave(&self, count: i64, row: &[Stmt]) -> Option<i64> {
        let [Stmt::For { extent, kind: LoopKind::Vectorized, body, .. }] = row else { return None };
        let vectors = (extent.as_const()?.max(1) + self.width - 1) / self.width;
        let most = self.chains as i64 / vectors;
        // The versions of a tile that have few rows are seldom run.
        (most > 1 && count > most && self.lanes.var.is_none() && has_polynomial(body))
            .then(|| (2..=most).rfind(|copies| count % copies == 0).unwrap_or(most))
    }

    fn vectorized(&self, extent: &Index, body: &[Stmt]) -> Option<Vec<Item>> {
        let mut targets: Vec<Reduction> = Vec::new();
        self.reductions(body, &mut targets)?;
        if targets.is_empty() {
            let strips = if has_polynomial(body) { self.chains } else { self.plain_strips };
            return Cutter::strips(&vec![self.clone(); strips], extent, body);
        }
        let block = VECTORS_PER_BLOCK * self.width;
        let drifts = |(places, combine): &Reduction| {
            matches!(combine, Combine::One(Reducer::Sum) | Combine::Several(_))
                && places.iter().any(|place| place.buffer.dtype().is_float())
        };
        if !targets.iter().any(drifts) || extent.upper_bound().is_some_and(|most| most <= block) {
            return self.folded(targets, extent, body);
        }
        let from =
            |first: Index| Cutter { lanes: Lanes { first, ..self.lanes.clone() }, ..self.clone() };
        let extent = extent.maximum(0);
        let count = extent.floor_div(block);
        let var = Var::axis("block", &count);
        let whole = from(Index::from(&var) * block).folded(targets.clone(), &block.into(), body)?;
        let rest = from(&count * block).folded(targets, &extent.modulo(block), body)?;
        Some([Item::Loop { var, count, body: whole }].into_iter().chain(rest).collect())
    }

    /// Reduces `extent` iterations, from the first of the lanes on, into `targets`.
    fn folded(&self, targets: Vec<Reduction>, extent: &Index, body: &[Stmt]) -> Option<Vec<Item>> {
        let vectors =
            extent.upper_bound().map_or(usize::MAX, |most| (most / self.width / 2) as usize);
        let results: usize = targets.iter().map(|(places, _)| places.len()).sum();
        let mut cutters = vec![self.clone(); (PARTIAL_RESULTS / results).min(vectors).max(1)];
        let (mut items, mut folds, mut buffers) = (Vec::new(), Vec::new(), Vec::new());
        let vector = |target: &Place| Place {
            buffer: placeholder("partial", &[self.width.into()], target.buffer.dtype()),
            offset: Index::ZERO,
            stride: Index::ONE,
            active: self.width.into(),
        };
        for (targets, combine) in targets {
            let mut partials = Vec::new();
            for cutter in &mut cutters {
                let places: Vec<Place> = targets.iter().map(vector).collect();
                items.push(Item::Store(Store {
                    places: places.clone(),
                    values: combine.identity(&targets),
                    combine: None,
                    lanes: self.lanes.clone(),
                }));
                cutter.partials.extend(targets.iter().cloned().zip(places.iter().cloned()));
                buffers.extend(places.iter().map(|place| place.buffer.clone()));
                partials.push(places);
            }
            folds.push(Item::Fold { targets, combine, partials });
        }
        items.extend(Cutter::strips(&cutters, extent, body)?);
        items.extend(folds);
        Some(buffers.into_iter().fold(items, |body, buffer| vec![Item::Local { buffer, body }]))
    }

    /// Collects the elements into which all lanes are combined.
    fn reductions(&self, body: &[Stmt], targets: &mut Vec<Reduction>) -> Option<()> {
        for stmt in body {
            match stmt {
                Stmt::Store { .. } | Stmt::StoreAll { .. } => {
                    let Some(combine) = Combine::of(stmt) else { continue };
                    let places = self.places(stmt)?;
                    if places[0].stride == Index::ZERO && !targets.iter().any(|own| own.0 == places)
                    {
                        targets.push((places, combine));
                    }
                }
                Stmt::For { var, extent, kind: LoopKind::Unrolled, body } => {
                    self.reductions(&unroll(var, extent.as_const()?, body), targets)?;
                }
                Stmt::For { var, body, .. } => {
                    self.reductions(body, targets)?;
                    if targets.iter().any(|(places, _)| places[0].offset.mentions(var)) {
                        return None;
                    }
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Whether some guard differs from lane to lane.
    fn has_edges(&self, body: &[Stmt]) -> bool {
        let differs = |condition: &Index| self.lanes.var.iter().any(|var| condition.mentions(var));
        let mut found = false;
        Stmt::visit_all(body, &mut |stmt| {
            Expr::visit_all(stmt.stores().into_iter().map(|(.., value)| value), &mut |part| {
                found |= matches!(part.kind(), ExprKind::Guard(own, ..) if own.iter().any(differs));
            })
        });
        found
    }

    /// Whether the tail had better be a whole vector that does some of the last strip's work again.
    /// Masks are slow on elements that are narrow or lie apart.
    fn repeats_for_tail(&self, body: &[Stmt]) -> bool {
        // The work must start afresh, and touch no other element that it writes.
        let [Stmt::Store { buffer, at, combine: None, .. }, ..] = body else { return false };
        let mut accesses = Stmt::reads(body);
        let mut is_repeatable = accesses.iter().all(|(own, _)| own != buffer);
        Stmt::visit_all(body, &mut |stmt| {
            is_repeatable &= stmt.stores().iter().all(|own| (own.0, own.1) == (buffer, at));
        });
        accesses.push((buffer.clone(), at.clone()));
        let is_slow = |(buffer, at): &(Tensor, Vec<Index>)| {
            self.lanes.place(buffer, at).is_some_and(|place| match place.stride.as_const() {
                Some(0) => false,
                Some(1) => buffer.dtype().size() < 4,
                _ => true,
            })
        };
        // What the block both stores and loads may be in registers, strip by strip.
        let is_passed_on = || {
            let (mut stored, mut loaded) = (Vec::new(), Stmt::reads(self.block));
            Stmt::visit_all(self.block, &mut |stmt| {
                for (buffer, at, _) in stmt.stores() {
                    stored.push(buffer);
                    loaded.extend(Combine::of(stmt).map(|_| (buffer.clone(), at.to_vec())));
                }
            });
            let is_both =
                |buffer| stored.contains(&buffer) && loaded.iter().any(|own| own.0 == *buffer);
            accesses.iter().any(|(buffer, _)| is_both(buffer))
        };
        is_repeatable && accesses.iter().any(is_slow) && (body.len() > 1 || !is_passed_on())
    }

    /// Consecutive strips take turns among the `cutters`, which differ in their partial results.
    fn strips(cutters: &[Cutter], extent: &Index, body: &[Stmt]) -> Option<Vec<Item>> {
        let width = cutters[0].width;
        let strip = |turn: i64, first: Index, active: Index| {
            let mut cutter = cutters[turn as usize % cutters.len()].clone();
            (cutter.lanes.first, cutter.lanes.active) = (first + &cutter.lanes.first, active);
            cutter.stmts(body)
        };
        let mut items = Vec::new();
        let repeats = extent.modulo(width) != Index::ZERO && cutters[0].repeats_for_tail(body);
        let most_vectors = if matches!(body, [Stmt::Store { .. } | Stmt::StoreAll { .. }]) {
            SHORT_LOOP_VECTORS
        } else {
            1
        };
        let short = extent.upper_bound().filter(|&most| most <= most_vectors * width);
        if let Some(most) = short.filter(|_| (extent - 1).is_nonnegative()) {
            for turn in 0..(most + width - 1) / width {
                let first = Index::from(turn * width);
                items.extend(match repeats && (extent - width).is_nonnegative() {
                    true => strip(turn, first.minimum(extent - width), width.into()),
                    false => strip(turn, first.clone(), (extent - first).minimum(width)),
                }?);
            }
            return Some(items);
        }

        let extent = extent.maximum(0);
        let mut repeat = |count: Index, strips: &dyn Fn(Index) -> Option<Vec<Item>>| {
            match count.as_const() {
                Some(0) => {}
                Some(1) => items.extend(strips(Index::ZERO)?),
                _ => {
                    let var = Var::axis("strip", &count);
                    items.push(Item::Loop { body: strips(Index::from(&var))?, var, count });
                }
            }
            Some(())
        };
        let turns = cutters.len() as i64;
        let round = turns * width;
        let rounds = extent.floor_div(round);
        // Between the first round and the last, the guards of a row's ends are usually sure to hold.
        let parts =
            match rounds.as_const().filter(|&rounds| rounds > 2 && cutters[0].has_edges(body)) {
                Some(rounds) => {
                    [(0, 1), (1, rounds - 2), (rounds - 1, 1)].map(|(a, b)| (a, b.into())).into()
                }
                None => vec![(0, rounds)],
            };
        for (first, count) in parts {
            repeat(count, &|number| {
                let start = (number + first) * round;
                let strips =
                    (0..turns).map(|turn| strip(turn, &start + turn * width, width.into()));
                Some(strips.collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
            })?;
        }
        let (rest, tail) = (extent.modulo(round), extent.modulo(width));
        repeat(rest.floor_div(width), &|number| {
            strip(0, &extent - &rest + number * width, width.into())
        })?;
        let whole =
            if repeats { tail.minimum(1).minimum(extent.floor_div(width)) } else { 0.into() };
        repeat(whole.clone(), &|_| strip(1, &extent - width, width.into()))?;
        repeat(tail.minimum(1) - whole, &|_| strip(1, &extent - &tail, tail.clone()))?;
        Some(items)
    }
}
