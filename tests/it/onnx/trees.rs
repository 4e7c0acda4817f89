//! Tree ensembles.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tenon::{Array, DType, Export, Model, Options, Scalar};
use tenon_onnx::proto::{AttributeProto, attribute_type};

use super::build::*;
use super::values::*;

const NUMBERS: [f64; 10] =
    [f64::NEG_INFINITY, -2.5, -1.0, -0.0, 0.0, 1e-30, 1.0, 3.0, f64::INFINITY, f64::NAN];
const FEATURES: usize = 3;
const TARGETS: usize = 3;

struct Split {
    feature: usize,
    mode: u8,
    bound: f64,
    members: Vec<f64>,
    holds_if_missing: bool,
    /// Whether each branch is a leaf, and its position.
    branches: [(bool, usize); 2],
}

impl Split {
    fn holds(&self, value: f64) -> bool {
        match self.mode {
            _ if value.is_nan() => self.holds_if_missing,
            0 => value <= self.bound,
            1 => value < self.bound,
            2 => value >= self.bound,
            3 => value > self.bound,
            4 => value == self.bound,
            5 => value != self.bound,
            _ => self.members.contains(&value),
        }
    }
}

/// Trees that share parts, with every kind of split.
struct Ensemble {
    roots: Vec<usize>,
    splits: Vec<Split>,
    leaves: Vec<(usize, f64)>,
}

impl Ensemble {
    /// A branch leads up to `stride` splits ahead, so a long one makes small trees.
    fn drawn(random: &mut StdRng, [trees, stride]: [usize; 2], leaves_differ: bool) -> Self {
        const SPLITS: usize = 60;
        let leaves: Vec<_> = (0..20)
            .map(|weight| (if leaves_differ { weight % TARGETS } else { 1 }, weight as f64 - 7.0))
            .collect();
        let mut split = |position: usize| Split {
            feature: random.random_range(0..FEATURES),
            mode: random.random_range(0..7),
            bound: *NUMBERS.choose(random).unwrap(),
            members: NUMBERS[..9].iter().copied().filter(|_| random.random_bool(0.5)).collect(),
            holds_if_missing: random.random(),
            branches: [(); 2].map(|()| match position + random.random_range(1..stride) {
                later @ ..SPLITS => (false, later),
                _ => (true, random.random_range(0..leaves.len())),
            }),
        };
        Self {
            splits: (0..SPLITS).map(&mut split).collect(),
            roots: (0..trees).map(|tree| tree * 7 % SPLITS).collect(),
            leaves,
        }
    }

    /// What the standard defines, for the aggregate function of this number.
    fn scores(&self, row: &[f64], aggregate: usize) -> [f64; TARGETS] {
        let leaf = |&root: &usize| {
            let mut place = (false, root);
            while let (false, split) = place {
                let split = &self.splits[split];
                place = split.branches[usize::from(!split.holds(row[split.feature]))];
            }
            self.leaves[place.1]
        };
        std::array::from_fn(|target| {
            let votes =
                self.roots.iter().map(leaf).filter(|vote| vote.0 == target).map(|vote| vote.1);
            let total = votes
                .reduce([|a, b| a + b, |a, b| a + b, f64::min, f64::max][aggregate])
                .unwrap_or(0.0);
            if aggregate == 0 { total / self.roots.len() as f64 } else { total }
        })
    }

    fn model(&self, dtype: DType, aggregate: usize) -> Model {
        let list = |items: Vec<usize>| format!("{items:?}").replace(' ', "");
        let each = |field: &dyn Fn(&Split) -> usize| list(self.splits.iter().map(field).collect());
        let mut ensemble = node(&format!(
            "y = ai.onnx.ml.TreeEnsemble(x) n_targets={TARGETS} aggregate_function={aggregate} tree_roots={} leaf_targetids={} \
             nodes_featureids={} nodes_missing_value_tracks_true={} nodes_trueleafs={} nodes_truenodeids={} nodes_falseleafs={} nodes_falsenodeids={}",
            list(self.roots.clone()),
            list(self.leaves.iter().map(|leaf| leaf.0).collect()),
            each(&|own| own.feature),
            each(&|own| own.holds_if_missing.into()),
            each(&|own| own.branches[0].0.into()),
            each(&|own| own.branches[0].1),
            each(&|own| own.branches[1].0.into()),
            each(&|own| own.branches[1].1),
        ));
        let sets = self
            .splits
            .iter()
            .filter(|own| own.mode == 6)
            .flat_map(|own| [&own.members[..], &[f64::NAN]].concat());
        let tensors = [
            ("nodes_modes", Array::vector(self.splits.iter().map(|own| own.mode).collect())),
            ("nodes_splits", floats(dtype, self.splits.iter().map(|own| own.bound).collect())),
            ("membership_values", floats(dtype, sets.collect())),
            ("leaf_weights", floats(dtype, self.leaves.iter().map(|leaf| leaf.1).collect())),
        ];
        ensemble.attribute.extend(tensors.map(|(name, array)| AttributeProto {
            name: name.into(),
            r#type: attribute_type::TENSOR,
            t: Some(tensor("", &array).into()),
            ..Default::default()
        }));
        let mut file = model(vec![input("x", dtype, "rows 3")], &[], vec![ensemble], "y");
        file.opset_import = model_for("y = Identity(x)", &[]).opset_import;
        load(&file).unwrap()
    }
}

fn floats(dtype: DType, values: Vec<f64>) -> Array {
    Array::from_fn(dtype, &[values.len()], |position| Scalar::from(values[position])).unwrap()
}

#[test]
fn random_trees_give_what_a_plain_walk_does() {
    let (random, folder) = (&mut StdRng::seed_from_u64(1), tempfile::tempdir().unwrap());
    let rows: Vec<f64> = (0..1000)
        .flat_map(|row| [row / 100, row / 10 % 10, row % 10])
        .map(|at| NUMBERS[at])
        .collect();
    let mut ways = std::collections::BTreeSet::new();
    let kinds = [
        (0, DType::F32, 19, true),
        (1, DType::F32, 11, false),
        (2, DType::F64, 3, true),
        (3, DType::F32, 1, false),
    ];
    for ((aggregate, dtype, trees, leaves_differ), stride) in
        kinds.into_iter().flat_map(|own| [(own, 10), (own, 45)])
    {
        let ensemble = Ensemble::drawn(random, [trees, stride], leaves_differ);
        let (model, path) = (ensemble.model(dtype, aggregate), folder.path().join("plain.onnx"));
        ways.insert(model.to_string().contains("sweep=True"));
        model.export_onnx(&path, &Export::new().opset(26)).unwrap();
        for model in [model, Model::load(&path).unwrap()] {
            let compiled = model.compile(&Options::new()).unwrap();
            for count in [1000, 130, 1, 0] {
                let rows = &rows[..count * FEATURES];
                let scores = rows.chunks(FEATURES).flat_map(|row| ensemble.scores(row, aggregate));
                let [x, expected] = [rows.to_vec(), scores.collect()]
                    .map(|own| floats(dtype, own).reshaped(&[count, 3]).unwrap());
                assert!(
                    agree(&compiled.run(&[x]).unwrap(), &[expected]),
                    "{trees} trees on {count} rows"
                );
            }
        }
    }
    assert_eq!(ways.len(), 2, "some trees are swept, and some only walked");
}

/// Two trees: one that asks whether the first feature is at most 1, and one that is a leaf.
const LISTED: &str = "nodes_treeids=[0,0,0,1] nodes_nodeids=[0,1,2,0] nodes_featureids=[0,0,0,0] nodes_values=[1.0,0.0,0.0,0.0] \
    nodes_modes=['BRANCH_LEQ','LEAF','LEAF','LEAF'] nodes_truenodeids=[1,0,0,0] nodes_falsenodeids=[2,0,0,0]";

#[test]
fn listed_trees_regress() {
    let lines = format!(
        "y = ai.onnx.ml.TreeEnsembleRegressor(a) {LISTED} n_targets=2 base_values=[100.0,200.0] \
        target_treeids=[0,0,1] target_nodeids=[1,2,0] target_ids=[0,0,1] target_weights=[1.0,2.0,4.0]"
    );
    assert_computes(&lines, "[[1f], [1.5f], [nanf]]", "[[101f, 204f], [102f, 204f], [102f, 204f]]");
    assert_computes(
        &format!("{lines} nodes_missing_value_tracks_true=[1,0,0,0] aggregate_function=AVERAGE"),
        "[nanf]",
        "[[100.5f, 202f]]",
    );
    assert_computes(&lines, "[[1i64], [2i64]]", "[[101f, 204f], [102f, 204f]]");
    let x = [numbers("[[1f]]")];
    assert_fails(&lines.replace("truenodeids=[1", "truenodeids=[0"), &x, &["leads back"]);
    assert_fails(&lines.replace("truenodeids=[1", "truenodeids=[9"), &x, &["tree 0 has no node 9"]);
    assert_fails(&lines.replace("featureids=[0", "featureids=[1"), &x, &["feature 1"]);
    assert_fails(&lines.replace("target_ids=[0", "target_ids=[2"), &x, &["target 2 of 2"]);
}

#[test]
fn a_repeated_vote_for_the_only_target_counts_once() {
    let lines = format!(
        "y = ai.onnx.ml.TreeEnsembleRegressor(a) {LISTED} n_targets=1 target_treeids=[0,0,0,0] \
        target_nodeids=[1,1,2,2] target_ids=[0,0,0,0] target_weights=[1.0,1.0,2.0,4.0]"
    );
    assert_computes(&lines, "[[1f], [2f]]", "[[1f], [6f]]");
}

#[test]
fn listed_trees_classify() {
    let lines = |votes: &str| {
        format!(
            "y z = ai.onnx.ml.TreeEnsembleClassifier(a) {LISTED} class_treeids=[0,0,1] class_nodeids=[1,2,0] {votes}"
        )
    };
    let three = lines(
        "class_ids=[0,2,1] class_weights=[2.0,0.5,1.0] classlabels_strings=['oak','ash','elm']",
    );
    assert_shows(
        &three,
        &[numbers("[[0f], [2f]]")],
        r#"["oak", "ash"]; [[2f, 1f, 0f], [0f, 1f, 0.5f]]"#,
    );
    let shares = lines("class_ids=[0,0,0] class_weights=[0.125,0.5,0.25] classlabels_int64s=[5,7]");
    assert_computes(&shares, "[[0f], [2f]]", "[5i64, 7i64]; [[0.625f, 0.375f], [0.25f, 0.75f]]");
    let margins = lines(
        "class_ids=[0,0,0] class_weights=[-2.0,1.0,0.5] base_values=[0.5] classlabels_int64s=[5,7] post_transform=LOGISTIC",
    );
    assert_computes(
        &margins,
        "[[0f], [2f]]",
        "[5i64, 7i64]; [[0.731059f, 0.268941f], [0.119203f, 0.880797f]]",
    );
}
