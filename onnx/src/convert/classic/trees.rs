//! Tree ensembles, in the standard's two ways to list them.

use ops::Vote;
use rustc_hash::{FxHashMap, FxHashSet};

use super::scores::{Transform, labelled, labels, samples, winner};
use super::tree_tables::{Next, Rule, Split, Trees};
use crate::converter::prelude::*;

/// In the order of their numbers, each with whether the result is divided among the trees.
const AGGREGATES: [(&str, (Vote, bool)); 4] = [
    ("AVERAGE", (Vote::Sum, true)),
    ("SUM", (Vote::Sum, false)),
    ("MIN", (Vote::Min, false)),
    ("MAX", (Vote::Max, false)),
];

/// The rule for a threshold.
type Comparison = fn(f64) -> Rule;

/// In the order of their numbers.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("BRANCH_LEQ", Rule::AtMost),
    ("BRANCH_LT", Rule::Below),
    ("BRANCH_GTE", Rule::AtLeast),
    ("BRANCH_GT", Rule::Above),
    ("BRANCH_EQ", |value| Rule::Among(vec![value])),
    ("BRANCH_NEQ", Rule::Unlike),
];
const MEMBERSHIP: usize = 6;

/// Lists of integers, each of which must have this length.
fn columns<const N: usize>(
    n: &Node,
    names: [&str; N],
    length: usize,
) -> Result<[Vec<i64>; N], Fault> {
    let lists = names.map(|name| n.ints(name).unwrap_or_default());
    for (name, list) in names.iter().zip(&lists) {
        require!(list.len() == length, "its {name} has {} items, but needs {length}", list.len());
    }
    Ok(lists)
}

/// For each of `length` nodes, whether a missing value takes its first branch.
fn ways_of_missing(n: &Node, length: usize) -> Result<Vec<i64>, Fault> {
    const NAME: &str = "nodes_missing_value_tracks_true";
    if n.ints(NAME).is_none_or(|own| own.is_empty()) {
        return Ok(vec![0; length]);
    }
    columns(n, [NAME], length).map(|[ways]| ways)
}

fn numbers(array: &Array) -> Vec<f64> {
    array.scalars().map(|number| number.to_f64()).collect()
}

/// A list of floats, which may be given as a tensor for the sake of `float64`.
fn floats(n: &Node, name: &str) -> Result<Array, Fault> {
    let tensor = n.tensor(&format!("{name}_as_tensor"))?.filter(|own| !own.is_empty());
    Ok(tensor.unwrap_or_else(|| Array::vector(n.floats(name).unwrap_or_default())))
}

/// Trees with their nodes listed by tree and number, as the older operators have them.
struct Listed {
    trees: Trees,
    /// Whether a threshold or a weight needs `float64`.
    has_doubles: bool,
}

impl Listed {
    /// The attributes of the votes start with `votes`.
    fn read(n: &Node, votes: &str, targets: usize) -> Result<Self, Fault> {
        let (modes, bounds) = (n.required("nodes_modes", Node::texts)?, floats(n, "nodes_values")?);
        one_threshold_each(modes.len(), bounds.len())?;
        let names = [
            "nodes_treeids",
            "nodes_nodeids",
            "nodes_featureids",
            "nodes_truenodeids",
            "nodes_falsenodeids",
        ];
        let ([trees, nodes, features, firsts, seconds], missing) =
            (columns(n, names, modes.len())?, ways_of_missing(n, modes.len())?);

        let (mut places, mut planted, mut roots) =
            (FxHashMap::default(), FxHashSet::default(), Vec::new());
        let (mut leaves, mut split_count) = (Vec::new(), 0);
        for ((&tree, &node), mode) in trees.iter().zip(&nodes).zip(&modes) {
            let place = if mode == "LEAF" {
                leaves.push(Vec::new());
                Next::Leaf(leaves.len() - 1)
            } else {
                split_count += 1;
                Next::Split(split_count - 1)
            };
            require!(
                places.insert((tree, node), place).is_none(),
                "tree {tree} has node {node} twice"
            );
            roots.extend(planted.insert(tree).then_some(place));
        }
        let place = |tree: i64, node: i64| {
            places
                .get(&(tree, node))
                .copied()
                .ok_or_else(|| Fault::Here(format!("tree {tree} has no node {node}")))
        };
        let split = |(at, mode): (usize, &String)| {
            let rule = COMPARISONS.iter().find(|(name, _)| name == mode);
            let (_, rule) =
                rule.ok_or_else(|| Fault::Here(format!("{mode:?} is no kind of node")))?;
            let branches = [place(trees[at], firsts[at])?, place(trees[at], seconds[at])?];
            Ok(Split {
                feature: features[at],
                rule: rule(bounds.get(at).to_f64()),
                holds_if_missing: missing[at] != 0,
                branches,
            })
        };
        let splits = modes
            .iter()
            .enumerate()
            .filter(|(_, mode)| *mode != "LEAF")
            .map(split)
            .collect::<Result<_, Fault>>()?;

        let weights = floats(n, &format!("{votes}_weights"))?;
        let names = ["treeids", "nodeids", "ids"].map(|name| format!("{votes}_{name}"));
        let [trees, nodes, voted] =
            columns(n, names.each_ref().map(String::as_str), weights.len())?;
        for (at, weight) in weights.scalars().enumerate() {
            require!(
                (0..targets as i64).contains(&voted[at]),
                "it votes for {votes} {} of {targets}",
                voted[at]
            );
            // No walk ends in a split, so a vote of one never counts.
            if let Next::Leaf(leaf) = place(trees[at], nodes[at])? {
                leaves[leaf].push((voted[at] as usize, weight.to_f64()));
            }
        }
        let has_doubles = [bounds, weights].iter().any(|own| own.dtype() == DType::F64);
        Ok(Self { trees: Trees { roots, splits, leaves, targets }, has_doubles })
    }

    /// The aggregated votes plus the base values, as `float32` or `float64`.
    fn scores<'f>(&self, n: &Node<'f>, aggregate: (Vote, bool)) -> One<'f> {
        let (x, base) = (samples(n)?, floats(n, "base_values")?);
        let is_double = x.dtype() == DType::F64 || self.has_doubles;
        let compared = if is_double || !x.dtype().is_float() { DType::F64 } else { DType::F32 };
        let scores = aggregated(
            &self.trees,
            x.cast(compared),
            aggregate,
            if is_double { DType::F64 } else { DType::F32 },
        )?;
        let (count, targets) = (base.len(), self.trees.targets);
        require!(count == 0 || count == targets, "it has {count} base values for {targets} scores");
        Ok(if count == 0 {
            scores
        } else {
            scores + n.builder.constant(base).flatten().cast(scores.dtype())
        })
    }
}

fn aggregated<'f>(
    trees: &Trees,
    x: Value<'f>,
    (combine, averages): (Vote, bool),
    dtype: DType,
) -> One<'f> {
    let totals = trees.evaluate(x, combine, dtype)?;
    Ok(if averages { totals / trees.roots.len() as f64 } else { totals })
}

fn regressor<'f>(n: &Node<'f>) -> One<'f> {
    let [average, sum, least, greatest] = AGGREGATES;
    let aggregate = n.choice("aggregate_function", &[sum, average, least, greatest]);
    let mut listed = Listed::read(n, "target", n.required("n_targets", Node::count)? as usize)?;
    if listed.trees.targets == 1 {
        // To tell which leaf of a classifier is reached, converters repeat its one vote for each class.
        listed.trees.leaves.iter_mut().for_each(Vec::dedup);
    }
    Ok(Transform::of(n).apply(listed.scores(n, aggregate)?).cast(DType::F32))
}

fn classifier<'f>(n: &Node<'f>) -> Many<'f> {
    let (labels, transform) = (labels(n, "classlabels_int64s")?, Transform::of(n));
    let (mut listed, bases) =
        (Listed::read(n, "class", labels.len())?, floats(n, "base_values")?.len());
    let mut votes: Vec<_> = listed.trees.leaves.iter_mut().flatten().collect();
    // Of two classes, converters list votes for one alone, and mean the second by it.
    if labels.len() != 2 || bases > 1 || votes.windows(2).any(|pair| pair[0].0 != pair[1].0) {
        let scores = listed.scores(n, (Vote::Sum, false))?;
        return Ok(vec![
            labelled(labels, winner(scores)),
            transform.apply(scores).cast(DType::F32),
        ]);
    }
    let is_probability = transform != Transform::Logistic && votes.iter().all(|vote| vote.1 >= 0.0);
    votes.iter_mut().for_each(|vote| vote.0 = 0);
    listed.trees.targets = 1;
    let score = listed.scores(n, (Vote::Sum, false))?;
    let is_second = score.gt(if is_probability { 0.5 } else { 0.0 }).squeeze(1);
    Ok(vec![labelled(labels, is_second), transform.of_two(score, is_probability).cast(DType::F32)])
}

/// The choice whose position is the value of an attribute.
fn numbered<T: Copy>(
    n: &Node,
    name: &str,
    default: i64,
    choices: &[(&str, T)],
) -> Result<T, Fault> {
    let number = n.int(name).unwrap_or(default);
    let chosen = usize::try_from(number).ok().and_then(|position| choices.get(position));
    Ok(chosen.ok_or_else(|| Fault::Here(format!("its attribute {name:?} cannot be {number}")))?.1)
}

fn one_threshold_each(nodes: usize, thresholds: usize) -> Result<(), Fault> {
    require!(thresholds == nodes, "it has {nodes} nodes, but {thresholds} thresholds");
    Ok(())
}

fn ensemble<'f>(n: &Node<'f>) -> One<'f> {
    let tensor =
        |name: &str| Ok::<_, Fault>(n.tensor(name)?.as_ref().map(numbers).unwrap_or_default());
    let (modes, bounds, weights) =
        (tensor("nodes_modes")?, tensor("nodes_splits")?, tensor("leaf_weights")?);
    one_threshold_each(modes.len(), bounds.len())?;
    let names = [
        "nodes_featureids",
        "nodes_truenodeids",
        "nodes_trueleafs",
        "nodes_falsenodeids",
        "nodes_falseleafs",
    ];
    let [features, firsts, first_is_leaf, seconds, second_is_leaf] =
        columns(n, names, modes.len())?;
    let ([voted], missing) =
        (columns(n, ["leaf_targetids"], weights.len())?, ways_of_missing(n, modes.len())?);
    let targets = n.required("n_targets", Node::count)?;
    require!(
        voted.iter().all(|target| (0..targets).contains(target)),
        "a leaf votes for none of its {targets} targets"
    );

    let place = |position: i64, is_leaf: i64| match usize::try_from(position) {
        Ok(leaf) if is_leaf != 0 && leaf < weights.len() => Ok(Next::Leaf(leaf)),
        Ok(split) if is_leaf == 0 && split < modes.len() => Ok(Next::Split(split)),
        _ => Err(Fault::Here(format!(
            "it has no {} {position}",
            if is_leaf == 0 { "node" } else { "leaf" }
        ))),
    };
    let members = tensor("membership_values")?;
    let mut sets = members.split(|value| value.is_nan());
    let split = |at: usize| {
        let rule = match modes[at] as usize {
            MEMBERSHIP => sets.next().map(|set| Rule::Among(set.to_vec())),
            mode => COMPARISONS.get(mode).map(|(_, rule)| rule(bounds[at])),
        };
        let rule = rule
            .ok_or_else(|| Fault::Here(format!("node {at} has an unknown mode, or no members")))?;
        let branches =
            [place(firsts[at], first_is_leaf[at])?, place(seconds[at], second_is_leaf[at])?];
        Ok(Split { feature: features[at], rule, holds_if_missing: missing[at] != 0, branches })
    };
    let trees = Trees {
        splits: (0..modes.len()).map(split).collect::<Result<_, Fault>>()?,
        roots: n
            .required("tree_roots", Node::ints)?
            .into_iter()
            .map(|root| place(root, 0))
            .collect::<Result<_, _>>()?,
        leaves: voted
            .iter()
            .zip(&weights)
            .map(|(&target, &weight)| vec![(target as usize, weight)])
            .collect(),
        targets: targets as usize,
    };
    let x = samples(n)?;
    require!(x.dtype().is_float(), "its input must hold floats, but is {}", x.ty());
    let scores = aggregated(
        &trees,
        x.widen(),
        numbered(n, "aggregate_function", 1, &AGGREGATES)?,
        x.dtype().arithmetic(),
    )?;
    Ok(numbered(n, "post_transform", 0, &Transform::NAMES)?.apply(scores).cast(x.dtype()))
}

/// The hit rates are hints about speed.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("TreeEnsemble", 5, "aggregate_function leaf_targetids leaf_weights membership_values n_targets nodes_falseleafs nodes_falsenodeids nodes_featureids nodes_hitrates nodes_missing_value_tracks_true nodes_modes nodes_splits nodes_trueleafs nodes_truenodeids post_transform tree_roots", ensemble),
    many("TreeEnsembleClassifier", 1, "base_values base_values_as_tensor class_ids class_nodeids class_treeids class_weights class_weights_as_tensor classlabels_int64s classlabels_strings nodes_falsenodeids nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform", classifier),
    one("TreeEnsembleRegressor", 1, "aggregate_function base_values base_values_as_tensor n_targets nodes_falsenodeids nodes_featureids nodes_hitrates nodes_hitrates_as_tensor nodes_missing_value_tracks_true nodes_modes nodes_nodeids nodes_treeids nodes_truenodeids nodes_values nodes_values_as_tensor post_transform target_ids target_nodeids target_treeids target_weights target_weights_as_tensor", regressor),
];
