//! The step that makes any sum of products a product of matrices.
//!
//! ```text
//! conv[o, y, x] = sum(c, i, j) image[c, y + i, x + j] * weight[o, c, i, j]
//!
//! left[depth, row]     = weight[row, c, i, j]       where depth is (c, i, j)
//! right[depth, column] = image[c, y + i, x + j]     and column is (y, x)
//! product[row, column] = sum(depth) left[depth, row] * right[depth, column]
//! ```
//!
//! Tiles of the two factors can then be staged, and the padding leaves the tiles without tails.

use super::loops::check_factor;
use super::{Schedule, Stage};
use crate::{BinaryOp, Compute, Expr, ExprKind, Index, Reducer, Rewriter, Tensor, Var};

/// A sum of products, with its axes by position and grouped by the factors that they move.
pub(crate) struct Product {
    /// The one that moves with the rows, and the one that moves with the columns.
    pub factors: [Expr; 2],
    /// The batch, which moves both or neither; the rows; and the columns, which have the last axis.
    pub groups: [Vec<usize>; 3],
}

impl Product {
    pub fn of(compute: &Compute) -> Option<Product> {
        let (Reducer::Sum, mut term) = compute.as_reduced()? else { return None };
        let mut conditions = Vec::new();
        while let ExprKind::Guard(own, inside, outside) = term.kind() {
            outside.as_constant().filter(|value| value.bits() == 0)?;
            conditions.push(own);
            term = inside;
        }
        let ExprKind::Binary(BinaryOp::Mul, a, b) = term.kind() else { return None };
        // Both become 0, since the other might be an infinity.
        let guard = |factor: Expr, own: &&Vec<Index>| Expr::guard(own, factor, a.literal(0.0));
        let mut factors = [a, b].map(|factor| conditions.iter().rev().fold(factor.clone(), guard));
        let vars = factors.each_ref().map(Expr::vars);
        let mut groups: [Vec<usize>; 3] = Default::default();
        for (position, axis) in compute.axes.iter().enumerate() {
            let group = match vars.each_ref().map(|own| own.contains(axis)) {
                [true, false] => 1,
                [false, true] => 2,
                _ => 0,
            };
            groups[group].push(position);
        }
        if groups[1].last()? > groups[2].last()? {
            groups.swap(1, 2);
            factors.swap(0, 1);
        }
        Some(Product { factors, groups })
    }

    /// The items of one group.
    pub fn pick<T: Clone>(&self, group: usize, items: &[T]) -> Vec<T> {
        self.groups[group].iter().map(|&axis| items[axis].clone()).collect()
    }
}

impl Schedule {
    pub(super) fn as_product(
        &mut self,
        position: usize,
        multiples: [i64; 3],
    ) -> Result<(), String> {
        self.stages[position].require_unscheduled()?;
        multiples.into_iter().try_for_each(check_factor)?;
        let (buffer, compute) =
            (self.stages[position].buffer.clone(), self.stages[position].definition());
        let product = Product::of(&compute).ok_or_else(|| {
            format!(
                "`{}` is not a sum of two factors that each have an axis to themselves",
                buffer.name()
            )
        })?;
        let shapes = [0, 1, 2].map(|group| product.pick(group, buffer.shape()));
        let terms: Vec<Index> =
            compute.reduce_axes.iter().filter_map(Var::extent).map(|own| own.maximum(0)).collect();
        let [batch, rows, columns, depth] =
            [&shapes[0], &shapes[1], &shapes[2], &terms].map(|own| own.iter().product::<Index>());
        let padded =
            |extent: &Index, side: usize| extent.ceil_div(multiples[side]) * multiples[side];
        let (sides, padded_depth) = ([padded(&rows, 0), padded(&columns, 1)], padded(&depth, 2));

        let mut matrix = |side: usize, suffix: &str, extent: &Index| -> (Tensor, Compute) {
            let shape = [batch.clone(), padded_depth.clone(), sides[side].clone()];
            let result = self.new_buffer(&buffer, suffix, &shape);
            let element = |at: &[Index]| {
                let axes = |group: usize| product.pick(group, &compute.axes).into_iter();
                let values = (axes(0).zip(at[0].unflatten(&shapes[0])))
                    .chain(compute.reduce_axes.iter().cloned().zip(at[1].unflatten(&terms)))
                    .chain(axes(1 + side).zip(at[2].unflatten(&shapes[1 + side])));
                let factor = Rewriter::substituting(values).expr(&product.factors[side]);
                let (exists, zero) =
                    ([&depth - 1 - &at[1], extent - 1 - &at[2]], factor.literal(0.0));
                vec![Expr::guard(&exists, factor, zero)]
            };
            (result.clone(), Compute::plain(vec![result], element))
        };
        let ((left, of_left), (right, of_right)) =
            (matrix(0, "left", &rows), matrix(1, "right", &columns));
        let sums = self.new_buffer(&buffer, "product", &[&[batch], &sides[..]].concat());
        let of_sums = Compute::reduction(
            vec![sums.clone()],
            compute.form.clone(),
            &[padded_depth],
            |i, r| vec![left.read([&i[0], &r[0], &i[1]]) * right.read([&i[0], &r[0], &i[2]])],
        );
        let copy =
            Compute::plain(vec![buffer], |at| {
                vec![sums.read(
                    [0, 1, 2].map(|own| Index::flatten(&product.pick(own, at), &shapes[own])),
                )]
            });
        let stages = [of_left, of_right, of_sums, copy].map(Stage::computing);
        self.stages.splice(position..=position, stages);
        Ok(())
    }
}
