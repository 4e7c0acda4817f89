//! From decision trees to the tables of [`Forest`].
//!
//! Features become [ordered](crate::shared::lookup::ordered) integers, among which NaN is the least.
//! Every kind of split, and its way for missing values, is then a few tests for a range.

use ops::{Forest, Vote};
use tenon_te::Scalar;

use crate::converter::prelude::*;
use crate::shared::lookup::{ordered, ordinal};

/// Enough walks at once to hide the latency of their loads. With more, more wait for the longest.
const TREES_IN_STEP: usize = 8;
/// The splits that a sweep tries in the time of one step of a walk.
const SPLITS_FOR_A_STEP: i64 = 10;
/// A leaf has a vote for every target unless each tree has one, so a short file could ask for any amount.
const MOST_VOTES: usize = 1 << 28;

/// A split or a leaf, by its position.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Next {
    Split(usize),
    Leaf(usize),
}

/// When a split takes its first branch.
#[derive(Clone)]
pub(super) enum Rule {
    AtMost(f64),
    Below(f64),
    AtLeast(f64),
    Above(f64),
    Among(Vec<f64>),
    Unlike(f64),
}

pub(super) struct Split {
    pub feature: i64,
    pub rule: Rule,
    pub holds_if_missing: bool,
    /// Where it leads if its rule holds, and otherwise.
    pub branches: [Next; 2],
}

/// Trees may share their parts. Every position in them is valid.
pub(super) struct Trees {
    pub roots: Vec<Next>,
    pub splits: Vec<Split>,
    /// The targets that each leaf votes for, with the weights.
    pub leaves: Vec<Vec<(usize, f64)>>,
    pub targets: usize,
}

/// Leads to its first branch if a feature's key is in a range.
#[derive(Clone, Copy)]
struct Test {
    feature: i64,
    range: [i64; 2],
    branches: [Next; 2],
}

/// Makes the tests for splits. The first test of each is at the split's own position.
struct Tests {
    all: Vec<Test>,
    /// The floats that are compared.
    dtype: DType,
}

impl Tests {
    fn of(splits: &[Split], dtype: DType) -> Vec<Test> {
        let blank = |split: &Split| Test { feature: 0, range: [0; 2], branches: split.branches };
        let mut tests = Self { all: splits.iter().map(blank).collect(), dtype };
        for (position, split) in splits.iter().enumerate() {
            tests.all[position] = tests.first(split);
        }
        tests.all
    }

    fn key(&self, value: f64) -> i64 {
        ordinal(Scalar::from_f64(self.dtype, value))
    }

    fn first(
        &mut self,
        &Split { feature, ref rule, holds_if_missing, branches: [yes, no] }: &Split,
    ) -> Test {
        let missing = self.key(f64::NAN);
        let up_to = |last, has_missing: bool, branches| Test {
            feature,
            range: [missing + i64::from(!has_missing), last],
            branches,
        };
        match *rule {
            Rule::Among(ref values) => self.among(feature, values, holds_if_missing, [yes, no]),
            Rule::Unlike(value) => self.among(feature, &[value], !holds_if_missing, [no, yes]),
            Rule::AtMost(bound)
            | Rule::Below(bound)
            | Rule::AtLeast(bound)
            | Rule::Above(bound)
                if bound.is_nan() =>
            {
                self.among(feature, &[], holds_if_missing, [yes, no])
            }
            Rule::AtMost(bound) => up_to(self.key(bound), holds_if_missing, [yes, no]),
            Rule::Below(bound) => up_to(self.key(bound) - 1, holds_if_missing, [yes, no]),
            Rule::Above(bound) => up_to(self.key(bound), !holds_if_missing, [no, yes]),
            Rule::AtLeast(bound) => up_to(self.key(bound) - 1, !holds_if_missing, [no, yes]),
        }
    }

    fn among(
        &mut self,
        feature: i64,
        values: &[f64],
        has_missing: bool,
        branches: [Next; 2],
    ) -> Test {
        let values = values.iter().copied().filter(|value| !value.is_nan());
        let mut keys: Vec<i64> =
            values.chain(has_missing.then_some(f64::NAN)).map(|value| self.key(value)).collect();
        keys.sort_unstable();
        keys.dedup();
        self.search(feature, &keys, branches)
    }

    /// A binary search among rising keys.
    fn search(&mut self, feature: i64, keys: &[i64], [yes, no]: [Next; 2]) -> Test {
        let (lower, upper) = keys.split_at(keys.len() / 2);
        let mut searching = |keys| {
            let test = self.search(feature, keys, [yes, no]);
            self.all.push(test);
            Next::Split(self.all.len() - 1)
        };
        match (lower, upper) {
            (_, []) => Test { feature, range: [0; 2], branches: [no; 2] },
            ([], &[key, ..]) => Test { feature, range: [key; 2], branches: [yes, no] },
            (&[key], _) => Test { feature, range: [key; 2], branches: [yes, searching(upper)] },
            (&[least, .., most], _) => Test {
                feature,
                range: [least, most],
                branches: [searching(lower), searching(upper)],
            },
        }
    }
}

/// What is below a test or in a leaf.
#[derive(Clone, Copy)]
struct Reach {
    height: i64,
    /// Those that several ways lead to count once for each.
    splits: i64,
    /// The least and the greatest target that is voted for. With none, they are the wrong way round.
    targets: (usize, usize),
}

impl Reach {
    fn of_leaf(votes: &[(usize, f64)]) -> Self {
        let targets = votes
            .iter()
            .fold((usize::MAX, 0), |(least, most), &(own, _)| (least.min(own), most.max(own)));
        Self { height: 0, splits: 0, targets }
    }

    fn above([a, b]: [Self; 2]) -> Self {
        Self {
            height: 1 + a.height.max(b.height),
            splits: a.splits.saturating_add(b.splits).saturating_add(1),
            targets: (a.targets.0.min(b.targets.0), a.targets.1.max(b.targets.1)),
        }
    }
}

impl Trees {
    /// The tests that can be reached, each after those that it leads to, and the reach of each root.
    fn ordered(&self, tests: &[Test]) -> Result<(Vec<usize>, Vec<Reach>), TypeError> {
        let (mut order, mut is_seen) = (Vec::new(), vec![false; tests.len()]);
        let mut reaches: Vec<Option<Reach>> = vec![None; tests.len()];
        let reach = |reaches: &[Option<Reach>], next| match next {
            Next::Leaf(leaf) => Ok(Reach::of_leaf(&self.leaves[leaf])),
            Next::Split(test) => reaches[test]
                .ok_or_else(|| TypeError::invalid("a tree leads back to one of its own nodes")),
        };
        let mut pending: Vec<(Next, bool)> = self.roots.iter().map(|&root| (root, false)).collect();
        while let Some((next, has_branches)) = pending.pop() {
            let Next::Split(test) = next else { continue };
            let [yes, no] = tests[test].branches;
            if has_branches {
                reaches[test] = Some(Reach::above([reach(&reaches, yes)?, reach(&reaches, no)?]));
                order.push(test);
            } else if !std::mem::replace(&mut is_seen[test], true) {
                pending.extend([(next, true), (yes, false), (no, false)]);
            }
        }
        Ok((order, self.roots.iter().map(|&root| reach(&reaches, root)).collect::<Result<_, _>>()?))
    }

    /// The fields of every node: the roots, a leaf with no vote, and then the two branches of each test.
    fn nodes(&self, tests: &[Test], order: &[usize]) -> Vec<i64> {
        let mut children = vec![0; tests.len()];
        let places = (self.roots.len() as i64 + 1..).step_by(2);
        order.iter().rev().zip(places).for_each(|(&test, place)| children[test] = place);
        let first = self.roots.iter().copied().chain([Next::Leaf(self.leaves.len())]);
        let all = first.chain(order.iter().rev().flat_map(|&test| tests[test].branches));
        let fields = |(place, next)| match next {
            Next::Leaf(leaf) => [0, leaf as i64, -1, place],
            Next::Split(test) => {
                let Test { feature, range: [least, most], .. } = tests[test];
                [feature, least, most.wrapping_sub(least), children[test]]
            }
        };
        (0..).zip(all).flat_map(fields).collect()
    }

    /// Groups of trees that have one first target and about one height, and how many fields each has.
    fn groups(&self, reaches: &[Reach], is_dense: bool) -> (Vec<i64>, usize) {
        let first_target = |reach: &Reach| if is_dense { 0 } else { reach.targets.1 as i64 };
        let mut trees: Vec<[i64; 3]> =
            (0..).zip(reaches).map(|(root, own)| [first_target(own), own.height, root]).collect();
        trees.sort_unstable();
        let by_target = || trees.chunk_by(|a, b| a[0] == b[0]);
        let in_step = by_target().map(<[_]>::len).max().unwrap_or(1).min(TREES_IN_STEP);
        let fields = |group: &[[i64; 3]]| {
            let [target, height, _] = group[group.len() - 1];
            let roots =
                group.iter().map(|tree| tree[2]).chain(std::iter::repeat(reaches.len() as i64));
            [height, target].into_iter().chain(roots.take(in_step)).collect::<Vec<_>>()
        };
        (
            by_target().flat_map(|alike| alike.chunks(in_step)).flat_map(fields).collect(),
            2 + in_step,
        )
    }

    /// `width` votes for each leaf, and then for one that has none.
    fn votes(&self, width: usize, combine: Vote) -> Result<Vec<f64>, TypeError> {
        let count = (self.leaves.len() + 1).saturating_mul(width);
        require!(
            count <= MOST_VOTES,
            "its leaves times its targets are past the limit of {MOST_VOTES}"
        );
        let mut table = vec![combine.identity(DType::F64).to_f64(); count];
        for (row, votes) in table.chunks_mut(width).zip(&self.leaves) {
            for &(target, weight) in votes {
                let vote = &mut row[target % width];
                *vote = match combine {
                    Vote::Min => vote.min(weight),
                    Vote::Max => vote.max(weight),
                    _ => *vote + weight,
                };
            }
        }
        Ok(table)
    }

    /// The votes for each row of the floats `x`, as `dtype`. A target that gets none has 0.
    pub fn evaluate<'f>(&self, x: Value<'f>, combine: Vote, dtype: DType) -> One<'f> {
        let features = x.dim(1).as_const().unwrap_or(i32::MAX.into());
        if let Some(split) =
            self.splits.iter().find(|split| !(0..features).contains(&split.feature))
        {
            return Err(Fault::Here(format!(
                "it splits on feature {}, but its input is {}",
                split.feature,
                x.ty()
            )));
        }
        let (keys, tests) = (ordered(x), Tests::of(&self.splits, x.dtype()));
        let (order, reaches) = self.ordered(&tests)?;
        let is_dense = reaches.iter().any(|reach| reach.targets.0 < reach.targets.1);
        let (width, (groups, fields)) =
            (if is_dense { self.targets } else { 1 }, self.groups(&reaches, is_dense));
        // A sweep first turns the rows into columns, which takes about a step for every few features.
        let steps: i64 = groups.chunks(fields).map(|group| group[0] * (fields as i64 - 2)).sum();
        let splits = reaches.iter().fold(0, |all, own| own.splits.saturating_add(all));
        let sweep =
            splits / SPLITS_FOR_A_STEP + x.dim(1).as_const().map_or(steps, |own| own / 4) < steps;
        let table = |array: Array, columns: usize| {
            let rows = array.len() / columns;
            x.builder().constant(array).reshape(&[rows.into(), columns.into()])
        };
        let (nodes, votes) = (self.nodes(&tests, &order), self.votes(width, combine)?);
        let nodes = match keys.dtype() {
            DType::I64 => Array::vector(nodes),
            _ => Array::vector(nodes.into_iter().map(|field| field as i32).collect()),
        };
        let votes = match dtype {
            DType::F64 => Array::vector(votes),
            _ => Array::vector(votes.into_iter().map(|vote| vote as f32).collect()),
        };
        let tables = [table(nodes, 4), table(Array::vector(groups), fields), table(votes, width)];
        let totals =
            keys.apply_with(Forest { targets: self.targets as i64, combine, sweep }, &tables);
        Ok(if combine == Vote::Sum {
            totals
        } else {
            totals.ne(combine.identity(dtype).to_f64()).select(totals, 0.0)
        })
    }
}
