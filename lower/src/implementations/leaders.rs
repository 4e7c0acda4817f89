//! The start of a sorted order, without sorting the rest.
//!
//! Elements that beat the last leader gather behind the leaders. When they are as many, both are
//! sorted together and the worse half goes. Few elements of a long line get that far.

use te::{CompareOp, Index};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Counter, Slice, Sort, for_each_line};

use crate::selection::Selection;

/// The implementation of a slice that keeps the first results of `argsort`.
pub(super) fn leaders(slice: &Slice, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let shape = selection.tensor_type(operands[0]).shape;
    let Some((op, &[x])) = selection.builder().node(operands[0]).as_call() else { return Ok(None) };
    let Some(&Sort { axis, is_ascend, .. }) = op.downcast_ref() else { return Ok(None) };
    let (count, extent) = (&slice.size[axis as usize], &shape[axis as usize]);
    let keeps_start = (0..shape.len()).all(|own| {
        (slice.begin[own] == Dim::ZERO && slice.strides[own] == 1)
            && (own == axis as usize || slice.size[own] == shape[own])
    });
    if !keeps_start || (count * 4 - extent).is_nonnegative() {
        return Ok(None);
    }
    selection.builder().call(Leaders { axis, is_ascend, count: count.clone() }, &[x]).map(Some)
}

attributes! {
    /// The first results of `argsort`.
    pub struct Leaders = "kernel.leaders" {
        /// The axis to sort along.
        axis: i64,
        /// Whether the least element comes first.
        is_ascend: bool,
        /// How many.
        count: Dim,
    }
}

impl Operator for Leaders {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(x.with_extent(self.axis as usize, &self.count).with_dtype(DType::I64).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, axis) = (&operands[0], self.axis as usize);
        let (sort, extent) = (Sort::positions(axis, self.is_ascend), &x.shape()[axis]);
        let kept = self.count.maximum(1);
        let room = &kept * 2;
        Ok(te::procedure("leaders", &[(results[0].shape.clone(), DType::I64)], |nest, out| {
            let [order, merged] = ["order", "merged"]
                .map(|name| nest.buffer(name, std::slice::from_ref(&room), DType::I64));
            for_each_line(nest, x.shape(), axis, |nest, line| {
                let key = |position| x.at(&line(Index::lookup(position, extent)));
                let filled = Counter::new(nest, "filled", Expr::index(0));
                let last = Counter::new(nest, "last", Expr::index(0));
                nest.for_each(extent, |nest, next| {
                    let is_early = Expr::index(&next).compare(CompareOp::Lt, Expr::index(&room));
                    let leads = sort.precedes(x.at(&line(next.clone())), key(last.value()));
                    nest.when(is_early | leads, |nest| {
                        nest.store(&order, &[filled.position(&room)], Expr::index(&next));
                        filled.advance(nest);
                        let is_full = filled.value().compare(CompareOp::Eq, Expr::index(&room));
                        nest.when(is_full, |nest| {
                            sort.sort(nest, [&order, &merged], &filled.value(), &key);
                            filled.set(nest, Expr::index(&kept));
                            last.set(nest, order.at(&[&kept - 1]));
                        });
                    });
                });
                sort.sort(nest, [&order, &merged], &filled.value(), &key);
                nest.for_each(&self.count, |nest, at| {
                    nest.store(&out[0], &line(at.clone()), order.at(&[at]))
                });
            });
        }))
    }
}
