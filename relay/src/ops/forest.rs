//! Ensembles of decision trees.
//!
//! A walk down one tree is a chain of loads, and its branches cannot be predicted. So every kind of
//! split is the same test, whose outcome is added to a position, and several trees are walked in step.
//! A small tree is quicker *swept*: each of its splits in turn moves the rows that are at it, in vectors.

use te::{BinaryOp, CompareOp, Index, Nest, Reducer};

use crate::ops::Counter;
use crate::ops::prelude::*;

/// The rows that go through a group of trees while it is in the cache. They are also a thread's task.
const BLOCK_ROWS: i64 = 128;
/// A sweep does the work of a whole block, so one with fewer rows is walked.
const FEWEST_SWEPT_ROWS: i64 = BLOCK_ROWS / 2;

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
    /// the node after the child. Children come after their parents. A leaf is its own child, alone has the
    /// width -1, and names its row of `votes` in place of a least key. A row of `groups` is the height
    /// of its tallest tree, the first target that its votes go to, and then the root of each tree.
    pub struct Forest = "forest" {
        /// The number of targets.
        targets: i64,
        /// How the votes for a target are combined.
        combine: Vote = Vote::Sum,
        /// Whether many rows are tried at every split together. That gives the same, and suits small trees.
        sweep: bool = false,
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
        let [keys, nodes, groups, votes] = std::array::from_fn(|position| &operands[position]);
        let (rows, result) = (&keys.shape()[0], &results[0]);
        let shape = vec![rows.ceil_div(BLOCK_ROWS), BLOCK_ROWS.into(), self.targets.into()];
        let blocked = te::procedure("totals", &[(shape.clone(), result.dtype)], |nest, out| {
            nest.for_each(&shape[0], |nest, number| {
                let count = (rows - &number * BLOCK_ROWS).minimum(BLOCK_ROWS);
                let (totals, combine) = (&out[0], self.combine);
                let block = Block { keys, nodes, groups, votes, totals, combine, number, count };
                block.clear(nest);
                if !self.sweep {
                    return block.walk(nest);
                }
                let is_full = Expr::index(&block.count).compare(CompareOp::Ge, FEWEST_SWEPT_ROWS);
                nest.if_else(is_full, |nest| block.sweep(nest), |nest| block.walk(nest));
            });
        });
        each(self.name(), result, |i| {
            blocked[0].at(&[i[0].floor_div(BLOCK_ROWS), i[0].modulo(BLOCK_ROWS), i[1].clone()])
        })
    }
}

/// The work on one block of rows.
struct Block<'a> {
    keys: &'a te::Tensor,
    nodes: &'a te::Tensor,
    groups: &'a te::Tensor,
    votes: &'a te::Tensor,
    /// By block, row and target.
    totals: &'a te::Tensor,
    combine: Vote,
    number: Index,
    /// How many rows it has.
    count: Index,
}

/// Where a key goes from a node with these fields, in the type of the keys.
fn next_node(key: Expr, [_, least, width, child]: [Expr; 4]) -> Expr {
    let [offset, width] = [key - least, width].map(|own| own.reinterpret(own.dtype().unsigned()));
    &child + offset.compare(CompareOp::Gt, width).cast(child.dtype())
}

impl Block<'_> {
    /// A row beyond the last stands for that.
    fn key(&self, row: &Index, column: Index) -> Expr {
        let row = (&self.number * BLOCK_ROWS + row).minimum(&self.keys.shape()[0] - 1);
        self.keys.at(&[row, column])
    }

    fn column(&self, column: &Expr) -> Index {
        Index::lookup(column.cast(DType::I64), &self.keys.shape()[1])
    }

    /// The fields of the node at a position.
    fn node(&self, position: Expr) -> [Expr; 4] {
        let node = Index::lookup(position.cast(DType::I64), &self.nodes.shape()[0]);
        [0i64, 1, 2, 3].map(|field| self.nodes.at(&[node.clone(), field.into()]))
    }

    fn of_group(&self, group: &Index, field: Index) -> Expr {
        self.groups.at(&[group.clone(), field]).cast(DType::I64)
    }

    fn trees_in_a_group(&self) -> [Index; 1] {
        [&self.groups.shape()[1] - 2]
    }

    fn clear(&self, nest: &mut Nest) {
        let none = Expr::constant(self.combine.identity(self.totals.dtype()));
        nest.for_each(&self.count, |nest, row| {
            nest.for_each(&self.totals.shape()[2], |nest, target| {
                nest.store(self.totals, &[self.number.clone(), row, target], none);
            });
        });
    }

    /// Joins the votes of the leaf that a row ends in, in each tree of a group, to that row's totals.
    fn count_votes(
        &self,
        nest: &mut Nest,
        [group, row]: [&Index; 2],
        leaf: impl FnOnce(&Index) -> Expr,
    ) {
        nest.for_each(&self.votes.shape()[1], |nest, column| {
            let target = self.of_group(group, Index::ONE) + Expr::index(&column);
            let at =
                [self.number.clone(), row.clone(), Index::lookup(target, &self.totals.shape()[2])];
            let total = nest.variable("total", self.totals.at(&at));
            nest.for_all(&self.trees_in_a_group(), |nest, tree| {
                let [_, votes, ..] = self.node(leaf(&tree[0]));
                let votes = Index::lookup(votes.cast(DType::I64), &self.votes.shape()[0]);
                let vote = self.votes.at(&[votes, column]);
                nest.store(&total, &[], self.combine.of(total.at(&[]), vote));
            });
            nest.store(self.totals, &at, total.at(&[]));
        });
    }

    fn walk(&self, nest: &mut Nest) {
        nest.for_each(&self.groups.shape()[0], |nest, group| {
            nest.for_each(&self.count, |nest, row| {
                let leaves = self.walk_group(nest, &group, &row);
                self.count_votes(nest, [&group, &row], |tree| {
                    leaves.at(std::slice::from_ref(tree))
                });
            });
        });
    }

    /// Gives the position of the leaf that a row ends in, in each tree. With the positions in
    /// registers, all the loads of a level would come before their uses, and be spilled.
    fn walk_group(&self, nest: &mut Nest, group: &Index, row: &Index) -> te::Tensor {
        let trees = self.trees_in_a_group();
        let places = nest.scratch("places", &trees, DType::I64);
        nest.for_all(&trees, |nest, tree| {
            nest.store(&places, tree, self.of_group(group, &tree[0] + 2))
        });
        let levels = Counter::new(nest, "levels", self.of_group(group, Index::ZERO));
        let last_sum = Counter::new(nest, "last_sum", Expr::index(-1));
        nest.repeat_while(levels.value().compare(CompareOp::Gt, 0), |nest| {
            let sum = Counter::new(nest, "sum", Expr::index(0));
            nest.for_all(&trees, |nest, tree| {
                let fields = self.node(places.at(tree));
                let next = next_node(self.key(row, self.column(&fields[0])), fields);
                let next = Counter::new(nest, "next", next.cast(DType::I64));
                nest.store(&places, tree, next.value());
                sum.set(nest, sum.value() + next.value());
            });
            // Walks only go forwards, so the sum stays when all have ended.
            let has_moved = sum.value().compare(CompareOp::Ne, last_sum.value());
            levels.set(nest, Expr::select(has_moved, levels.value() - 1, Expr::index(0)));
            last_sum.set(nest, sum.value());
        });
        places
    }

    fn sweep(&self, nest: &mut Nest) {
        let (dtype, [trees]) = (self.keys.dtype(), self.trees_in_a_group());
        let columns =
            nest.scratch("columns", &[self.keys.shape()[1].clone(), BLOCK_ROWS.into()], dtype);
        nest.for_all(columns.shape(), |nest, at| {
            nest.store(&columns, at, self.key(&at[1], at[0].clone()))
        });
        let places = nest.scratch("places", &[trees.clone(), BLOCK_ROWS.into()], dtype);
        nest.for_each(&self.groups.shape()[0], |nest, group| {
            nest.for_each(&trees, |nest, tree| {
                let root = self.of_group(&group, &tree + 2);
                self.sweep_tree(nest, &columns, (&places, &tree), root);
            });
            nest.for_each(&self.count, |nest, row| {
                self.count_votes(nest, [&group, &row], |tree| {
                    places.at(&[tree.clone(), row.clone()])
                });
            });
        });
    }

    /// Leaves each row's leaf in a row of `places`. The nodes of other trees may lie among this one's,
    /// but no row is ever at those.
    fn sweep_tree(
        &self,
        nest: &mut Nest,
        columns: &te::Tensor,
        (places, tree): (&te::Tensor, &Index),
        root: Expr,
    ) {
        let after = |fields: &[Expr; 4], row: &Index| {
            next_node(columns.at(&[self.column(&fields[0]), row.clone()]), fields.clone())
        };
        let first = self.node(root);
        nest.for_each(BLOCK_ROWS, |nest, row| {
            nest.store(places, &[tree.clone(), row.clone()], after(&first, &row));
        });
        let child = |fields: &[Expr; 4]| fields[3].cast(DType::I64);
        let is_split = |fields: &[Expr; 4]| fields[2].compare(CompareOp::Ne, -1);
        let position = Counter::new(nest, "position", child(&first));
        let end = Counter::new(nest, "end", child(&first) + is_split(&first).cast(DType::I64) * 2);
        nest.repeat_while(position.value().compare(CompareOp::Lt, end.value()), |nest| {
            let fields = self.node(position.value());
            nest.when(is_split(&fields), |nest| {
                end.set(nest, end.value().maximum(child(&fields) + 2));
                nest.for_each(BLOCK_ROWS, |nest, row| {
                    let at = [tree.clone(), row.clone()];
                    let is_here = places
                        .at(&at)
                        .compare(CompareOp::Eq, position.value().cast(places.dtype()));
                    nest.store(
                        places,
                        &at,
                        Expr::select(is_here, after(&fields, &row), places.at(&at)),
                    );
                });
            });
            position.advance(nest);
        });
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
                r#"forest([[4], [2]], [[0, 3, 2, 1], [0, 0, -1, 1], [0, 1, -1, 2]], [[1, 0, 0], [0, 0, 2]], [[1f, 5f], [3f, 4f]], targets=2, combine="max", sweep=True)"#,
                "[[3f, 5f], [3f, 4f]]",
            ),
    );
}
