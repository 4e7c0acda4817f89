//! Chooses a way to compute each needed item, so that the whole costs least.
//!
//! Items are decided from the results backwards, so all the uses of one are known at its turn, and
//! with them whether it is needed, shared or fused. A partial solution is then summed up by its cost
//! and by what it asks of the items that remain, and of those that ask the same only the cheapest
//! is kept. That is exact. Where the program has no choice, one partial solution is left.
//!
//! Where there are too many, the most promising go on, and with them always one that is no dearer
//! than taking the first way of every item.

use std::collections::BinaryHeap;

use smallvec::SmallVec;

/// How many partial solutions go on while the budget lasts, and afterwards.
const WIDTHS: [usize; 2] = [48, 4];
/// The budget: this many partial solutions for each item, and [`SPARE_STEPS`] more.
const STEPS_PER_ITEM: usize = 8;
const SPARE_STEPS: usize = 20_000;
/// A way that is this much dearer than another, with nothing shared, is not tried.
const HOPELESS: f64 = 16.0;
/// How many items an estimate looks at one by one.
const MOST_ESTIMATED: usize = 24;
/// How far the loss of an item is followed to see whether the results can do without it.
const MOST_FOLLOWED: usize = 512;

/// What a reader can take in the place of a tensor in memory. Each takes less than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Takes {
    /// A reduction or a product, whose epilogue it becomes.
    Anchor,
    /// Element-wise and indexing work.
    Inline,
    Strided,
    Memory,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Operand {
    /// An earlier item.
    pub item: usize,
    pub takes: Takes,
    /// The cost of reading it from memory.
    pub read: f64,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Way {
    pub work: f64,
    /// What it costs more if it is not fused.
    pub write: f64,
    /// It is fused into its reader if there is only one, which takes this or more.
    pub fuses: Option<Takes>,
    /// Its readers read its operand.
    pub is_view: bool,
    pub operands: SmallVec<[Operand; 3]>,
}

#[derive(Debug, Default)]
pub(super) struct Problem {
    /// The ways of each item, which has at least one.
    pub items: Vec<Vec<Way>>,
    pub results: Vec<usize>,
}

/// What a partial solution asks of an item.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    Unused,
    /// With the bits of the reader's cost, which is due if the item is not fused.
    Once(Takes, u64),
    Stored,
}

#[derive(Clone, Default)]
struct Partial {
    cost: f64,
    /// In the order of the items, where it differs from what all ask.
    demands: SmallVec<[(usize, Demand); 6]>,
    /// Its last entry among the decisions.
    last_decision: Option<usize>,
    /// Whether it asks what taking every first way would.
    is_fallback: bool,
}

struct Search<'a> {
    problem: &'a Problem,
    /// What every partial solution asks, unless it says otherwise.
    common: Vec<Demand>,
    /// Whether every solution needs an item.
    is_necessary: Vec<bool>,
    /// For each other item, its most promising way, and the cost of that with all that it needs.
    estimates: Vec<(usize, f64)>,
    /// The strictest reader that some way of each item fuses with.
    fuses: Vec<Option<Takes>>,
    /// An item, its way, and the decision before.
    decisions: Vec<(usize, usize, Option<usize>)>,
}

/// The way of each item, and the cost of the results with those.
pub(super) fn solve(problem: &Problem) -> (Vec<usize>, f64) {
    let count = problem.items.len();
    let fuses = |ways: &Vec<Way>| {
        ways.iter()
            .filter_map(|way| if way.is_view { Some(Takes::Strided) } else { way.fuses })
            .max()
    };
    let mut search = Search {
        problem,
        common: vec![Demand::Unused; count],
        is_necessary: necessary(problem),
        estimates: Vec::with_capacity(count),
        fuses: problem.items.iter().map(fuses).collect(),
        decisions: Vec::new(),
    };
    let worth_trying: Vec<_> = (0..count).map(|item| search.estimate(item)).collect();
    problem.results.iter().for_each(|&result| search.common[result] = Demand::Stored);
    let mut partials = vec![Partial { is_fallback: true, ..Partial::default() }];
    let (mut total, mut budget) = (0.0, SPARE_STEPS + STEPS_PER_ITEM * count);
    for item in (0..count).rev() {
        let asks = |partial: &Partial| partial.demands.last().is_some_and(|own| own.0 == item);
        if search.common[item] == Demand::Unused && !partials.iter().any(asks) {
            continue;
        }
        partials = search.decide(item, &worth_trying[item], partials);
        budget = budget.saturating_sub(partials.len() - 1);
        search.narrow(&mut partials, WIDTHS[usize::from(budget == 0)]);
        search.move_to_common(&mut partials);
        // Small differences must not be lost in a large sum.
        if let [only] = &mut partials[..] {
            total += std::mem::take(&mut only.cost);
        }
    }
    let (mut ways, mut next) = (vec![0; count], partials[0].last_decision);
    while let Some((item, way, before)) = next.map(|position| search.decisions[position]) {
        (ways[item], next) = (way, before);
    }
    (ways, total)
}

/// For each item, whether it is sure that the results cannot do without it.
fn necessary(problem: &Problem) -> Vec<bool> {
    let items = &problem.items;
    let mut users = vec![SmallVec::<[(usize, usize); 2]>::new(); items.len()];
    for (item, ways) in items.iter().enumerate() {
        for (number, way) in ways.iter().enumerate() {
            way.operands.iter().for_each(|operand| users[operand.item].push((item, number)));
        }
    }
    let mut is_necessary = vec![false; items.len()];
    problem.results.iter().for_each(|&result| is_necessary[result] = true);
    let mut is_in_first = is_necessary.clone();
    // For each item, the one whose loss is being followed, and the ways that this has cost it.
    let mut lost = vec![(usize::MAX, SmallVec::<[usize; 4]>::new()); items.len()];
    for item in (0..items.len()).rev() {
        if !is_in_first[item] {
            continue;
        }
        items[item][0].operands.iter().for_each(|operand| is_in_first[operand.item] = true);
        let (mut pending, mut followed) = (vec![item], 0);
        while let Some(gone) =
            pending.pop().filter(|_| !is_necessary[item] && followed < MOST_FOLLOWED)
        {
            followed += 1;
            for &(user, way) in &users[gone] {
                let (cause, ways) = &mut lost[user];
                if std::mem::replace(cause, item) != item {
                    ways.clear();
                }
                if !ways.contains(&way) {
                    ways.push(way);
                    if ways.len() == items[user].len() {
                        is_necessary[item] |= is_necessary[user];
                        pending.push(user);
                    }
                }
            }
        }
    }
    is_necessary
}

impl Way {
    /// Its likely cost, without a look at its readers.
    fn alone(&self) -> f64 {
        let unfused = self.operands.iter().filter(|operand| operand.takes > Takes::Inline);
        let is_inline = self.is_view || self.fuses > Some(Takes::Anchor);
        self.work
            + unfused.map(|operand| operand.read).sum::<f64>()
            + if is_inline { 0.0 } else { self.write }
    }
}

impl Search<'_> {
    /// Finds an item's most promising way, and gives those that are worth trying.
    fn estimate(&mut self, item: usize) -> SmallVec<[usize; 4]> {
        let ways = &self.problem.items[item];
        if ways.len() == 1 && self.is_necessary[item] {
            self.estimates.push((0, 0.0));
            return [0].into_iter().collect();
        }
        let cost =
            |way: &Way| way.alone() + self.remaining(way.operands.iter().map(|own| own.item));
        let costs: SmallVec<[f64; 4]> = ways.iter().map(cost).collect();
        let best = (0..ways.len()).min_by(|&a, &b| costs[a].total_cmp(&costs[b])).unwrap_or(0);
        self.estimates.push((best, costs[best]));
        let most = HOPELESS * (costs[best] + ways[best].write);
        (0..ways.len()).filter(|&way| way == 0 || costs[way] <= most).collect()
    }

    /// The likely cost of some items and what they need, but for what is computed anyway.
    fn remaining(&self, items: impl Iterator<Item = usize>) -> f64 {
        let is_open =
            |&item: &usize| !self.is_necessary[item] && self.common[item] == Demand::Unused;
        let mut pending: BinaryHeap<usize> = items.filter(is_open).collect();
        let (mut total, mut seen, mut last) = (0.0, 0, None);
        while let Some(item) = pending.pop() {
            if last.replace(item) == Some(item) {
                continue;
            }
            let (way, whole) = self.estimates[item];
            seen += 1;
            if seen > MOST_ESTIMATED {
                total += whole;
                continue;
            }
            let way = &self.problem.items[item][way];
            total += way.alone();
            pending.extend(way.operands.iter().map(|operand| operand.item).filter(is_open));
        }
        total
    }

    /// The partial solutions after an item's turn, with one for each set of demands.
    fn decide(&mut self, item: usize, ways: &[usize], partials: Vec<Partial>) -> Vec<Partial> {
        let mut next = Vec::with_capacity(partials.len() * ways.len());
        for mut partial in partials {
            let demand = match partial.demands.last() {
                Some(&(own, _)) if own == item => {
                    partial.demands.remove(partial.demands.len() - 1).1
                }
                _ => self.common[item],
            };
            if demand == Demand::Unused {
                next.push(partial);
                continue;
            }
            for &way in ways {
                let mut taken = partial.clone();
                self.take(&mut taken, &self.problem.items[item][way], demand);
                if way > 0 {
                    self.decisions.push((item, way, partial.last_decision));
                    (taken.last_decision, taken.is_fallback) =
                        (Some(self.decisions.len() - 1), false);
                }
                next.push(taken);
            }
        }
        next.sort_by(|a, b| a.demands.cmp(&b.demands).then(a.cost.total_cmp(&b.cost)));
        next.dedup_by(|dearer, kept| {
            let is_same = dearer.demands == kept.demands;
            kept.is_fallback |= is_same && dearer.is_fallback;
            is_same
        });
        next
    }

    fn take(&self, partial: &mut Partial, way: &Way, demand: Demand) {
        let (takes, read) = match demand {
            Demand::Once(takes, read) => (takes, f64::from_bits(read)),
            _ => (Takes::Memory, 0.0),
        };
        partial.cost += way.work;
        if let (true, [operand]) = (way.is_view, &way.operands[..]) {
            return self.ask(partial, Operand { takes, read, ..*operand });
        }
        if way.fuses < Some(takes) {
            partial.cost += way.write + read;
        }
        way.operands.iter().for_each(|&operand| self.ask(partial, operand));
    }

    fn ask(&self, partial: &mut Partial, Operand { item, takes, read }: Operand) {
        let place = partial.demands.binary_search_by_key(&item, |own| own.0);
        let before = place.map_or(self.common[item], |place| partial.demands[place].1);
        let (after, due) = match before {
            Demand::Unused if self.fuses[item] >= Some(takes) => {
                (Demand::Once(takes, read.to_bits()), 0.0)
            }
            Demand::Once(_, earlier) => (Demand::Stored, read + f64::from_bits(earlier)),
            _ => (Demand::Stored, read),
        };
        partial.cost += due;
        match place {
            Ok(place) => partial.demands[place].1 = after,
            Err(place) if after != before => partial.demands.insert(place, (item, after)),
            Err(_) => {}
        }
    }

    /// Keeps the most promising partial solutions, and the fallback.
    fn narrow(&self, partials: &mut Vec<Partial>, width: usize) {
        if partials.len() <= width {
            return;
        }
        let promise =
            |own: &Partial| own.cost + self.remaining(own.demands.iter().map(|own| own.0));
        let mut ranked: Vec<(f64, Partial)> =
            partials.drain(..).map(|own| (promise(&own), own)).collect();
        ranked.sort_by(|a, b| b.1.is_fallback.cmp(&a.1.is_fallback).then(a.0.total_cmp(&b.0)));
        // With room to spare, the next items need no ranking.
        partials.extend(ranked.into_iter().take(width.div_ceil(2)).map(|(_, own)| own));
    }

    /// Keeps the lists short: what all ask is noted once.
    fn move_to_common(&mut self, partials: &mut [Partial]) {
        let mut shared = partials[0].demands.clone();
        shared.retain(|demand| {
            partials[1..].iter().all(|own| own.demands.binary_search(demand).is_ok())
        });
        shared.iter().for_each(|&(item, demand)| self.common[item] = demand);
        for partial in partials.iter_mut().filter(|_| !shared.is_empty()) {
            partial.demands.retain(|demand| shared.binary_search(demand).is_err());
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const TAKES: [Takes; 4] = [Takes::Anchor, Takes::Inline, Takes::Strided, Takes::Memory];

    /// The definition: an item is written and read unless its one reader takes it.
    fn cost_of(problem: &Problem, ways: &[usize]) -> f64 {
        let mut readers = vec![Vec::new(); ways.len()];
        problem.results.iter().for_each(|&result| readers[result].push((Takes::Memory, 0.0)));
        let mut total = 0.0;
        for item in (0..ways.len()).rev() {
            let (way, own) = (&problem.items[item][ways[item]], readers[item].clone());
            if own.is_empty() {
                continue;
            }
            let is_fused = matches!(own[..], [(takes, _)] if way.fuses >= Some(takes));
            let traffic = way.write + own.iter().map(|reader| reader.1).sum::<f64>();
            total += way.work + if is_fused { 0.0 } else { traffic };
            way.operands.iter().for_each(|own| readers[own.item].push((own.takes, own.read)));
        }
        total
    }

    /// Work is within a factor of 2, so that no way is hopeless.
    fn problems(items: usize) -> impl Strategy<Value = Problem> {
        let way = (20..40, 0..9, 0..4usize, vec((1..5usize, 0..4usize, 0..9), 0..3));
        vec(vec(way, 1..4), 2..=items).prop_map(|items| {
            let ways = |(item, ways): (usize, Vec<_>)| {
                let way = |(work, write, fuses, operands): (i32, i32, usize, Vec<_>)| {
                    let operand = |(back, takes, read): (usize, usize, i32)| {
                        Some(Operand {
                            item: item.checked_sub(back)?,
                            takes: TAKES[takes],
                            read: read.into(),
                        })
                    };
                    let operands = operands.into_iter().filter_map(operand).collect();
                    let fuses = TAKES[..3].get(fuses).copied();
                    Way { work: work.into(), write: write.into(), fuses, is_view: false, operands }
                };
                ways.into_iter().map(way).collect()
            };
            let results = vec![items.len() - 2, items.len() - 1];
            Problem { items: items.into_iter().enumerate().map(ways).collect(), results }
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_small_problem_is_solved_exactly(problem in problems(6)) {
            let every = problem.items.iter().fold(vec![Vec::new()], |starts, ways| {
                let longer = |start: Vec<usize>| (0..ways.len()).map(move |way| [&start[..], &[way]].concat());
                starts.into_iter().flat_map(longer).collect()
            });
            let least = every.iter().map(|ways| cost_of(&problem, ways)).fold(f64::MAX, f64::min);
            let (ways, cost) = solve(&problem);
            prop_assert_eq!((cost, cost_of(&problem, &ways)), (least, least));
        }

        #[test]
        fn a_large_one_is_never_dearer_than_its_first_ways(problem in problems(80)) {
            let (ways, cost) = solve(&problem);
            prop_assert_eq!(cost, cost_of(&problem, &ways));
            prop_assert!(cost <= cost_of(&problem, &vec![0; ways.len()]));
        }
    }
}
