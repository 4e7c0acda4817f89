//! Ensembles of decision trees.
//!
//! A walk down one tree is a chain of loads, and its branches cannot be predicted. So every kind of
//! split is the same test, whose outcome is added to a position, and several trees are walked in step.

use te::{BinaryOp, CompareOp, Index, Nest, Reducer};

use crate::ops::prelude::*;

/// The rows that go through a group of trees while it is in the cache. They are also a thread's task.
const BLOCK_ROWS: i64 = 64;
/// Each tree of a group has code of its own.
const MOST_TREES_IN_STEP: i64 = 16;

keywords! {
    /// How the votes of trees are combined.
    #[non_exhaustive]
    pub enum Vote { Sum = "sum", Min = "min", Max = "max" }
}

impl Vote {
    /// The result where there is no vote.
    pub fn identity(self, dtype: DType) -> Scalar {
        match self {
            Vote::Sum => Reducer::Sum,
            Vote::Min => Reducer::Min,
            Vote::Max => Reducer::Max,
        }
        .identity(dtype)
    }

    fn of(self, a: Expr, b: Expr) -> Expr {
        match self {
            Vote::Sum => a + b,
            Vote::Min => a.binary(BinaryOp::Min, b),
            Vote::Max => a.binary(BinaryOp::Max, b),
        }
    }
}

attributes! {
    /// For each row of the integers `keys`, the votes of some decision trees, as (rows, targets).
    ///
    /// A row of `nodes` is a column of `keys`, a least key, a width and a child. A walk goes on to that
    /// child if the key less the least is at most the width, as unsigned numbers that wrap, and else to
    /// the node after the child. Children come after their parents. A leaf is its own child, has the
    /// width -1, and names its row of `votes` in place of a least key. A row of `groups` is the height
    /// of its tallest tree, the first target that its votes go to, and then the root of each tree.
    pub struct Forest = "forest" {
        /// The number of targets.
        targets: i64,
        /// How the votes for a target are combined.
        combine: Vote = Vote::Sum,
    }
}

impl Operator for Forest {
    fn relation(&self, solver: &mut Solver) -> Related {
        let is_matrix =
            |x: &TensorType| x.rank() == 2 && x.dtype.is_signed() && x.dtype.size() >= 4;
        let keys = solver.tensor_where(0, "a matrix of int32 or int64", is_matrix)?;
        let nodes = solver.tensor_where(1, "a matrix of int32 or int64", is_matrix)?;
        let groups = solver.tensor_where(2, "a matrix of int32 or int64", is_matrix)?;
        let votes = solver.tensor_where(3, "a matrix of float32 or float64", |x| {
            x.rank() == 2 && matches!(x.dtype, DType::F32 | DType::F64)
        })?;
        solver.same_dtype(keys, nodes)?;
        solver.unify(&nodes.shape[1], &4.into(), "the fields of a node")?;
        solver.require_non_negative(&(&groups.shape[1] - 3), "a group must have a tree")?;
        require!(self.targets >= 0, "targets cannot be negative");
        Ok(TensorType::new([keys.shape[0].clone(), self.targets.into()], votes.dtype).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (keys, groups, result) = (&operands[0], &operands[2], &results[0]);
        let trees = (&groups.shape()[1] - 2).as_const().filter(|&own| own <= MOST_TREES_IN_STEP);
        let trees = trees.ok_or_else(|| {
            TypeError::invalid(format!("a group must have from 1 to {MOST_TREES_IN_STEP} trees"))
        })?;
        let (rows, targets) = (&keys.shape()[0], Dim::from(self.targets));
        let shape = vec![rows.ceil_div(BLOCK_ROWS), BLOCK_ROWS.into(), targets.clone()];
        let blocked = te::procedure("votes", &[(shape.clone(), result.dtype)], |nest, out| {
            nest.for_each(&shape[0], |nest, block| {
                let none = Expr::constant(self.combine.identity(result.dtype));
                nest.for_all(&shape[1..], |nest, at| {
                    nest.store(&out[0], &[block.clone(), at[0].clone(), at[1].clone()], none);
                });
                let first = &block * BLOCK_ROWS;
                nest.for_each(&groups.shape()[0], |nest, group| {
                    nest.for_each((rows - &first).minimum(BLOCK_ROWS), |nest, within| {
                        let walk =
                            Walk { operands, row: (&first + &within).minimum(rows - 1), group };
                        let leaves = walk.to_leaves(nest, trees);
                        nest.for_each(&operands[3].shape()[1], |nest, column| {
                            let target = walk.of_group(1) + Expr::index(&column);
                            let at = [block.clone(), within, Index::lookup(target, &targets)];
                            let votes = leaves.iter().map(|leaf| walk.vote(leaf, &column));
                            let together = votes.reduce(|a, b| self.combine.of(a, b));
                            let total = together
                                .into_iter()
                                .fold(out[0].at(&at), |a, b| self.combine.of(a, b));
                            nest.store(&out[0], &at, total);
                        });
                    });
                });
            });
        });
        each(self.name(), result, |i| {
            blocked[0].at(&[i[0].floor_div(BLOCK_ROWS), i[0].modulo(BLOCK_ROWS), i[1].clone()])
        })
    }
}

/// One row's way through one group of trees.
struct Walk<'a> {
    operands: &'a [te::Tensor],
    row: Index,
    group: Index,
}

impl Walk<'_> {
    fn of_group(&self, field: i64) -> Expr {
        self.operands[2].at(&[self.group.clone(), field.into()]).cast(DType::I64)
    }

    /// The fields of the node that a variable names.
    fn node(&self, variable: &te::Tensor) -> [Expr; 4] {
        let nodes = &self.operands[1];
        let node = Index::lookup(variable.at(&[]), &nodes.shape()[0]);
        [0i64, 1, 2, 3].map(|field| nodes.at(&[node.clone(), field.into()]))
    }

    fn step(&self, variable: &te::Tensor) -> Expr {
        let (keys, [column, least, width, child]) = (&self.operands[0], self.node(variable));
        let column = Index::lookup(column.cast(DType::I64), &keys.shape()[1]);
        let [offset, width] = [keys.at(&[self.row.clone(), column]) - least, width]
            .map(|own| own.reinterpret(keys.dtype().unsigned()));
        child.cast(DType::I64) + offset.compare(CompareOp::Gt, width).cast(DType::I64)
    }

    /// Gives a variable for each tree, which names the leaf that it ends in.
    fn to_leaves(&self, nest: &mut Nest, trees: i64) -> Vec<te::Tensor> {
        let places: Vec<_> =
            (0..trees).map(|tree| nest.variable("node", self.of_group(2 + tree))).collect();
        let sum = || places.iter().fold(Expr::index(0), |sum, place| sum + place.at(&[]));
        let steps_left = nest.variable("steps_left", self.of_group(0));
        nest.repeat_while(steps_left.at(&[]).compare(CompareOp::Gt, 0), |nest| {
            let before = nest.variable("before", sum());
            places.iter().for_each(|place| nest.store(place, &[], self.step(place)));
            // Walks only go forwards, so the sum stays when all have ended.
            let has_moved = sum().compare(CompareOp::Ne, before.at(&[]));
            nest.store(
                &steps_left,
                &[],
                Expr::select(has_moved, steps_left.at(&[]) - 1, Expr::index(0)),
            );
        });
        for place in &places {
            let [_, row_of_votes, ..] = self.node(place);
            nest.store(place, &[], row_of_votes);
        }
        places
    }

    fn vote(&self, leaf: &te::Tensor, column: &Index) -> Expr {
        let votes = &self.operands[3];
        votes.at(&[Index::lookup(leaf.at(&[]), &votes.shape()[0]), column.clone()])
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Forest>("forest(keys, nodes, groups, votes)")
            .not_differentiable("trees are not trained by their gradients")
            .gives(
                "forest([[4], [7]], [[0, 3, 2, 1], [0, 0, -1, 1], [0, 1, -1, 2]], [[1, 1, 0, 2]], [[1f], [10f]], targets=2)",
                "[[0f, 11f], [0f, 20f]]",
            )
            .gives(
                r#"forest([[4], [2]], [[0, 3, 2, 1], [0, 0, -1, 1], [0, 1, -1, 2]], [[1, 0, 0], [0, 0, 2]], [[1f, 5f], [3f, 4f]], targets=2, combine="max")"#,
                "[[3f, 5f], [3f, 4f]]",
            ),
    );
}
