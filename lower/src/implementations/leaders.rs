//! The start of a sorted order, without sorting the rest.
//!
//! A line is read as rows, and the best of each column is found in vectors. A threshold that
//! as many of those reach as there are leaders is one that enough elements do. Only the few columns that
//! beat it are read again, and only their elements that beat it are sorted.

use te::{CompareOp, Index, Nest};
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Counter, Line, Slice, Sort, Sorter, extremes, for_each_line};

use crate::selection::Selection;

/// More columns leave fewer elements to read again, but take longer to search.
const COLUMNS_PER_LEADER: i64 = 3;
const MOST_ROWS: i64 = 128;
/// Columns come in multiples of this, so that rows are whole vectors.
const COLUMN_STEP: i64 = 8;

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

impl Leaders {
    /// A key that at least `count` of the `bests` reach, and few more unless they tie. By bisection.
    fn threshold(&self, nest: &mut Nest, bests: &te::Tensor) -> Expr {
        let (columns, wanted) = (&bests.shape()[0], Expr::index(&self.count));
        let [low, high] = extremes(nest, columns, bests.dtype(), |column| bests.read([column]));
        let reached = Counter::new(nest, "reached", Expr::index(columns));
        let is_loose = reached.value().compare(CompareOp::Gt, &wanted + (&wanted >> 3));
        let [least, most] = [&low, &high].map(|bound| bound.at(&[]));
        nest.repeat_while(is_loose & least.compare(CompareOp::Lt, &most), |nest| {
            let middle =
                nest.variable("middle", (&least & &most) + ((&least ^ &most) >> 1)).at(&[]);
            let tally = nest.variable("tally", Expr::index(0).cast(bests.dtype()));
            nest.for_each(columns, |nest, column| {
                let reaches = bests.read([column]).compare(CompareOp::Le, &middle);
                nest.store(&tally, &[], tally.at(&[]) + reaches.cast(bests.dtype()));
            });
            let tally = tally.at(&[]).cast(DType::I64);
            let is_enough = tally.compare(CompareOp::Ge, &wanted);
            reached.set(nest, Expr::select(is_enough.clone(), tally, reached.value()));
            nest.store(&low, &[], Expr::select(is_enough.clone(), least.clone(), &middle + 1));
            nest.store(&high, &[], Expr::select(is_enough, middle, most.clone()));
        });
        most
    }

    /// Writes the leaders of one line of `x`, of which there must be some.
    fn find(&self, nest: &mut Nest, x: &te::Tensor, out: &te::Tensor, line: Line) {
        let (sort, extent) =
            (Sort::positions(self.axis as usize, self.is_ascend), &x.shape()[self.axis as usize]);
        let wanted = (&self.count * COLUMNS_PER_LEADER).maximum(extent.floor_div(MOST_ROWS));
        let columns = (wanted.ceil_div(COLUMN_STEP) * COLUMN_STEP).minimum(extent);
        let key = |position: Index| sort.key(x.at(&line(position)));
        let start = Counter::new(nest, "start", Expr::index(0));
        let each_row = |nest: &mut Nest, body: &dyn Fn(&mut Nest, Index)| {
            let is_whole = start.value().compare(CompareOp::Le, Expr::index(extent - &columns));
            nest.repeat_while(is_whole, |nest| {
                body(nest, start.count(&(extent - &columns)));
                start.set(nest, start.value() + Expr::index(&columns));
            });
        };

        let bests = nest.scratch("bests", std::slice::from_ref(&columns), Sort::key_type(x));
        let last = Expr::constant(Scalar::highest(bests.dtype()));
        nest.for_all(bests.shape(), |nest, at| nest.store(&bests, at, last));
        each_row(nest, &|nest, first| {
            nest.for_all(bests.shape(), |nest, at| {
                nest.store(&bests, at, bests.at(at).minimum(key(&first + &at[0])))
            });
        });
        let threshold = self.threshold(nest, &bests);

        let open = nest.scratch("open", bests.shape(), DType::I64);
        let opened = Counter::new(nest, "opened", Expr::index(0));
        nest.for_all(bests.shape(), |nest, at| {
            nest.store(&open, &[opened.position(&columns)], Expr::index(&at[0]));
            opened.advance_if(nest, bests.at(at).compare(CompareOp::Lt, &threshold));
        });
        let sorter = Sorter::new(nest, extent, bests.dtype());
        let found = Counter::new(nest, "found", Expr::index(0));
        let offer = |nest: &mut Nest, position: Expr, order: CompareOp| {
            let key = nest.variable("key", key(Index::lookup(position.clone(), extent))).at(&[]);
            sorter.put(nest, &found.position(extent), key.clone(), position);
            found.advance_if(nest, key.compare(order, &threshold));
        };
        start.set(nest, Expr::index(0));
        each_row(nest, &|nest, _| {
            nest.for_each(opened.count(&columns), |nest, nth| {
                offer(nest, start.value() + open.read([nth]), CompareOp::Lt)
            });
        });
        let offer_while = |nest: &mut Nest, goes_on: Expr, order| {
            nest.repeat_while(goes_on, |nest| {
                offer(nest, start.value(), order);
                start.advance(nest);
            })
        };
        offer_while(nest, start.value().compare(CompareOp::Lt, Expr::index(extent)), CompareOp::Lt);
        sorter.sort(nest, &found.count(extent));
        // What is still missing ties with the threshold, and the earliest win.
        start.set(nest, Expr::index(0));
        let is_short = found.value().compare(CompareOp::Lt, Expr::index(&self.count));
        offer_while(nest, is_short, CompareOp::Eq);
        nest.for_each(&self.count, |nest, nth| {
            nest.store(out, &line(nth.clone()), sorter.position(&nth))
        });
    }
}

impl Operator for Leaders {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(x.with_extent(self.axis as usize, &self.count).with_dtype(DType::I64).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let x = &operands[0];
        let has_any = Expr::index(&self.count).compare(CompareOp::Gt, 0);
        Ok(te::procedure("leaders", &[(results[0].shape.clone(), DType::I64)], |nest, out| {
            for_each_line(nest, x.shape(), self.axis as usize, |nest, line| {
                nest.when(has_any, |nest| self.find(nest, x, &out[0], line))
            });
        }))
    }
}
