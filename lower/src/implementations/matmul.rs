//! The matrix product over packed panels.

use te::schedules::estimate;
use te::{Reducer, ScheduleError, Target};
use tenon_relay::limits::MAX_RANK;
use tenon_relay::ops::prelude::*;
use tenon_relay::ops::{Matmul, Slice};

use super::panels;
use super::streamed::StreamedMatmul;
use super::thin::ThinMatmul;
use super::tiling::Tiling;
use super::words::{Terms, with_other_sign};
use crate::choice::Planner;
use crate::selection::Selection;

/// Packing at run time costs about as much as multiplying by this many rows.
const ROWS_THAT_REPAY_PACKING: i64 = 8;
/// Packing fewer elements than this takes too little time to be worth a second kernel.
const LARGE_MATRIX: i64 = 1 << 14;
/// Matrices with this many elements soon fill the caches.
const UNCACHED_MATRIX: i64 = 1 << 18;
/// The instructions that sum the lanes of a vector and store the total.
const FOLDING: i64 = 10;
/// Vectors along a shorter sum would be mostly folding.
const SHORT_SUM: i64 = 32;

pub(super) fn matmul(op: &Matmul, selection: &mut Selection, operands: &[NodeId]) -> Built {
    let (a, b) = (selection.tensor_type(operands[0]), selection.tensor_type(operands[1]));
    // Packing gives an operand two more axes for a while.
    if a.rank().max(b.rank()) + 2 > MAX_RANK {
        return Ok(None);
    }
    let (target, dtype) = (selection.planner(), op.out_dtype.unwrap_or(a.dtype));
    let Some(terms) = Terms::of([a.dtype, b.dtype], dtype, &target) else { return Ok(None) };
    if a.size() == Dim::ZERO || b.size() == Dim::ZERO {
        return Ok(None);
    }
    let (rows, depth) = (&a.shape[a.rank() - 2], &a.shape[a.rank() - 1]);
    let columns = &b.shape[b.rank() - if op.transpose_b { 2 } else { 1 }];
    let rows = if op.transpose_a { depth } else { rows };
    let packs_each_run = !selection.is_constant(operands[1]) && a.rank() <= b.rank();
    let is_plain = op.out_dtype.is_none() && !op.transpose_a && dtype == terms.dtype();
    if packs_each_run && rows.as_const().is_some_and(|rows| rows < ROWS_THAT_REPAY_PACKING) {
        let rereads = is_plain && op.transpose_b && *rows != Dim::ONE;
        let unpacked = |b: &mut Builder| b.compose(operands, |_, [a, b]| unpacked(op, a, b));
        return if rereads { unpacked(selection.builder()) } else { Ok(None) };
    }
    if is_plain && is_narrow(columns, depth, &target) {
        return selection.builder().compose(operands, |_, [a, b]| {
            a.matmul_transposed(if op.transpose_b { b } else { b.move_axis(-1, -2) })
        });
    }
    let is_one_matrix = b.rank() == 2 && depth.as_const().is_some();
    let may_be_thin = rows.as_const().is_none() && (is_one_matrix || selection.has_state());
    if packs_each_run && is_plain && may_be_thin && estimate(&b.size()) >= LARGE_MATRIX {
        return selection
            .builder()
            .compose(operands, |_, [a, b]| by_rows(op, a, b, terms, &target));
    }
    let has_few_rows =
        a.size().as_const().is_some_and(|size| size < ROWS_THAT_REPAY_PACKING * estimate(depth));
    let is_streamed = (selection.has_state()
        || has_few_rows && estimate(&b.size()) >= UNCACHED_MATRIX)
        && b.rank() == 2
        && selection.is_constant(operands[1]);
    let terms = terms.for_weight(a.dtype, operands[1], selection);
    // Widening bytes takes turns from the products, so it pays only where memory is the limit.
    let has_bytes = terms == Terms::Pairs
        && b.dtype.size() == 1
        && b.shape[usize::from(op.transpose_b)].exact_div(4).is_some();
    let terms = if is_streamed && has_bytes { Terms::Quads } else { terms };
    let (matrix, target) =
        (selection.before_widening(operands[1]), Planner { is_streamed, ..target });
    let mut upright = |operand: NodeId, rank: usize, transposed: bool| {
        let mut order: Vec<usize> = (0..rank).collect();
        order.swap(rank - 2, rank - 1);
        if transposed { selection.transposed(operand, &order) } else { Ok(operand) }
    };
    let upright = [
        upright(operands[0], a.rank(), op.transpose_a)?,
        upright(matrix, b.rank(), op.transpose_b)?,
    ];
    selection.builder().compose(&upright, |_, [a, b]| product(a, b, terms, &target).cast(dtype))
}

/// Whether sums along the depth, each folded across its lanes, beat a tile that is mostly empty.
fn is_narrow(columns: &Dim, depth: &Dim, target: &Target) -> bool {
    let extents = columns.as_const().zip(depth.as_const());
    extents.is_some_and(|(columns, depth)| {
        2 * columns <= target.lanes() && columns * (depth / target.lanes() + FOLDING) < depth
    })
}

/// A product that goes through `b` once, as it lies.
fn unpacked<'f>(op: &Matmul, a: Value<'f>, b: Value<'f>) -> Value<'f> {
    match op.transpose_b {
        false => a.matmul(b),
        true if estimate(&a.dim(-1)) < SHORT_SUM => b.matmul_transposed(a).move_axis(-1, -2),
        true => a.apply_with(ThinMatmul {}, &[b]),
    }
}

/// The product, for which `b` is packed only in the runs that have enough rows. One of the two parts is
/// always empty.
fn by_rows<'f>(
    op: &Matmul,
    a: Value<'f>,
    b: Value<'f>,
    terms: Terms,
    target: &Planner,
) -> Value<'f> {
    let (rows, column_axis) = (a.dim(-2), if op.transpose_b { -2 } else { -1 });
    let (columns, are_many) =
        (b.dim(column_axis), rows.floor_div(ROWS_THAT_REPAY_PACKING).minimum(1));
    let few = rows.minimum((Dim::ONE - &are_many) * (ROWS_THAT_REPAY_PACKING - 1));
    let packed =
        b.slice(column_axis, 0, columns.minimum(&columns * are_many)).move_axis(column_axis, -1);
    let many = a.slice(-2, &few, &rows);
    let tiled = panels::in_parts(target, [&rows, &columns, &a.dim(-1), &Dim::ONE], |start, end| {
        packed_product(
            many.slice(-1, &start, &end),
            packed.slice(-2, &start, &end),
            &columns,
            terms,
            target,
        )
    });
    a.builder().concatenate(&[unpacked(op, a.slice(-2, 0, few), b), tiled], -2)
}

/// `a` times `b`, whose leading axes are broadcast.
pub(super) fn product<'f>(a: Value<'f>, b: Value<'f>, terms: Terms, target: &Planner) -> Value<'f> {
    // After a fault every step gives its operand back, so the cases below would not end.
    if a.builder().check().is_err() {
        return a;
    }
    if b.rank() == 2 && a.rank() > 2 {
        // All the rows share one matrix, so they are tiled as one.
        let result = product(as_matrix(a), b, terms, target);
        return result.split_axis(0, &a.dims_to(a.rank() - 1));
    }
    let sums = |x: Value<'f>, axis: i64| x.cast(DType::I32).sum(&[x.axis(axis)]) * 128.0;
    if terms.has_bytes() {
        if a.dtype() == DType::I8 {
            return product(with_other_sign(a), b, terms, target) - sums(b, -2);
        } else if b.dtype() == DType::U8 {
            return product(a, with_other_sign(b), terms, target) + sums(a, -1);
        }
    }
    if terms == Terms::Quads && b.dtype() == DType::I8 {
        return product(a, with_other_sign(b), terms, target) - sums(a, -1);
    }
    let (a, b) = (terms.words(a, a.rank() - 1), terms.weights(b, b.rank() - 2, target));
    panels::in_parts(target, [&a.dim(-2), &b.dim(-1), &b.dim(-2), &Dim::ONE], |start, end| {
        packed_product(
            a.slice(-1, &start * terms.steps(), &end * terms.steps()),
            b.slice(-2, &start, &end),
            &b.dim(-1),
            terms,
            target,
        )
    })
}

/// The rows of `a`. A range of columns is taken last, so that the product reads it where it lies.
fn as_matrix(a: Value<'_>) -> Value<'_> {
    let last = a.rank() - 1;
    let columns = a.builder().with(|b| {
        let (op, operands) = b.node(a.id()).as_call()?;
        let (slice, source) = (op.downcast_ref::<Slice>()?, operands[0]);
        let mut expected = Slice::whole(b.graph().tensor_type(source));
        let (start, count) = (slice.begin[last].clone(), slice.size[last].clone());
        (expected.begin[last], expected.size[last]) = (start.clone(), count.clone());
        (*slice == expected).then(|| (source, &start + count, start))
    });
    match columns {
        Some((source, end, start)) => {
            a.builder().value(source).merge_axes(0, last).slice(-1, start, end)
        }
        None => a.merge_axes(0, last),
    }
}

/// `b` may lack its `columns` if `a` has no rows.
fn packed_product<'f>(
    a: Value<'f>,
    b: Value<'f>,
    columns: &Dim,
    terms: Terms,
    target: &Planner,
) -> Value<'f> {
    let tile = panels::choose_tile(target, terms, [&a.dim(-2), columns, &a.dim(-1)]);
    let (columns, tile_rows, packed) =
        (columns.clone(), tile.rows, panels::pack(b, tile.columns, b.rank() - 2));
    match target.is_streamed {
        true => a.apply_with(
            StreamedMatmul { columns, tile_rows, terms },
            &[panels::in_streams(packed)],
        ),
        false => a.apply_with(PackedMatmul { columns, tile_rows, terms }, &[packed]),
    }
}

attributes! {
    /// The product of `(..., rows, depth)` and the panels `(..., panel, depth, width)`.
    pub struct PackedMatmul = "kernel.matmul" {
        /// The columns of the result, which the last panel may exceed.
        columns: Dim,
        /// The rows of a register tile.
        tile_rows: i64,
        /// What the elements hold.
        terms: Terms,
    }
}

impl Operator for PackedMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [a, panels] = solver.tensors()?;
        let mut shape =
            solver.broadcast(&a.shape[..a.rank() - 2], &panels.shape[..panels.rank() - 3])?;
        shape.extend([a.shape[a.rank() - 2].clone(), self.columns.clone()]);
        Ok(TensorType::new(shape, self.terms.dtype()).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (a, panels, out) = (&operands[0], &operands[1], &results[0]);
        let (shape, last) =
            (panels::whole_panels(&out.shape, panels::width(panels.shape())), out.rank() - 1);
        let sum = te::reduce(
            "sum",
            &shape,
            out.dtype,
            Reducer::Sum,
            &a.shape()[a.rank() - 1..],
            |i, r| {
                self.terms.product(
                    a.at_broadcast(&[&i[..last], r].concat()),
                    panels::element(panels, &i[..last - 1], r, &i[last]),
                )
            },
        );
        each("matmul", out, |i| sum.at(i))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::Broadcast } else { Access::Stored }
    }

    fn schedule(&self, kernel: &mut Anchored, target: &Target) -> Result<(), ScheduleError> {
        let (shape, (_, a), (panels, packed)) =
            (kernel.shape(), kernel.operand(0), kernel.operand(1));
        let row_axis = shape.len() - 2;
        let tiling = Tiling {
            result: kernel.output_loops()?,
            sum: kernel.own_loops("sum")?,
            terms: a[a.len() - 1..].to_vec(),
            panels: Some(panels).filter(|_| packed.iter().product::<Dim>() != Dim::ONE),
            row_axis,
            batch_axes: (0..row_axis).collect(),
            rows: self.tile_rows,
            columns: panels::width(&packed),
        };
        let Some((feeder, fed)) = kernel.feeder() else { return tiling.parallel(kernel, target) };
        let rows =
            rows_to_feed(self, [&fed, &a, &packed], target).expect("fusion has asked the same");
        tiling.fed(kernel, target, &feeder, rows)
    }
}

/// How many rows of its left operand a product should compute at a time, if it gains by that. The shapes are
/// that in which the operand is computed, that in which it is read, and that of the panels.
pub(crate) fn rows_to_feed(op: &PackedMatmul, shapes: [&[Dim]; 3], target: &Target) -> Option<i64> {
    const FEWEST_ROWS: i64 = 24;
    const FEWEST_BLOCKS: i64 = 8;
    let [fed, left, panels] =
        shapes.map(|own| own.iter().map(Dim::as_const).collect::<Option<Vec<_>>>());
    let (mut fed, &[rows, depth], panels) = (fed?, &left?[..], panels?.iter().product::<i64>())
    else {
        return None;
    };
    let cache = target.l2_bytes / op.terms.dtype().size() as i64;
    (fed.pop()? == depth && panels <= cache / 2 && rows * depth > cache / 2).then_some(())?;
    fed.retain(|&extent| extent > 1);
    // A block is whole tiles and whole rows of one image, or else more would be computed than it needs.
    let (width, image) = match fed[..] {
        [] | [_] => (1, None),
        [_, width] => (width, None),
        [.., height, width] => (width, Some(height * width)),
    };
    let blocks = (1..=rows)
        .map(|count| count * width)
        .take_while(|block| block * depth <= cache / 3 && block * FEWEST_BLOCKS <= rows);
    blocks
        .filter(|&block| block >= FEWEST_ROWS && block % op.tile_rows == 0)
        .find(|block| image.is_none_or(|image| image % block == 0))
}
