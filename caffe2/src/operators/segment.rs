//! Lookups in tables, and reductions of runs of rows whose lengths are data.

use super::row::prelude::*;

/// The entries of `table` at `indices`, none of which may be negative.
fn lookup<'g>(table: Blob<'g>, indices: Blob<'g>, axis: i64) -> Blob<'g> {
    let indices = indices.below("the indices", table.size(axis..axis + 1));
    table.node("Gather", &[indices], [int("axis", axis)])
}

fn gather<'g>(c: &Call<'g>, default_axis: i64) -> Blob<'g> {
    c.require(!c.flag("match_outer"), "\"match_outer\" is not supported");
    let [table, indices] = c.inputs();
    let axis = c.axis(table, "axis", default_axis);
    match c.int("wrap_indices").map_or(default_axis == 0 && axis == 0, |wraps| wraps != 0) {
        true => table.node("Gather", &[indices], [int("axis", axis)]),
        false => lookup(table, indices, axis),
    }
}

/// Rows of bytes that each end with their scale and their bias, as two `float32`.
fn dequantized(rows: Blob<'_>) -> Blob<'_> {
    let (width, is_bytes) = (rows.extent(1).unwrap_or(0), rows.dtype() == DType::U8);
    if !(is_bytes && rows.rank() == 2 && width > 8) {
        rows.graph.fail(format!("{} is not a matrix of bytes with scales and biases", rows.ty()));
    }
    let float_at = |start: i64| {
        let bytes = rows.slice(1, start, start + 4).cast(DType::I64);
        let bits = (bytes * rows.list([0, 8, 16, 24].map(|shift| 1 << shift))).reduce(
            "ReduceSum",
            [1],
            true,
        );
        bits.cast(DType::U32).node("BitCast", &[], [int("to", tenon_onnx::type_code(DType::F32))])
    };
    rows.slice(1, 0, width - 8).cast(DType::F32) * float_at(width - 8) + float_at(width - 4)
}

/// Consecutive runs of rows.
struct Runs<'g> {
    lengths: Blob<'g>,
    /// For each row, the number of its run.
    of_row: Blob<'g>,
}

impl<'g> Runs<'g> {
    /// The runs of these `lengths`, which must add up to `rows` if that is given.
    fn new(c: &Call<'g>, lengths: Blob<'g>, rows: Option<Blob<'g>>) -> Self {
        c.require(
            lengths.rank() == 1,
            format_args!("its lengths {} are not a vector", lengths.ty()),
        );
        let lengths = lengths.below("the lengths", c.list([1 << 31]));
        let total = lengths.reduce("ReduceSum", [0], true);
        let rows = rows.unwrap_or(total);
        // This is 0. It is added in so that the check cannot be dropped.
        let surplus =
            (total - rows).below("the sum of the lengths less the number of rows", c.list([1]));
        // A row's run is the number of runs that end at it or before.
        let ends = running_total(lengths + surplus);
        let ones = ends.like(1).binary("Expand", ends.shape());
        let none = ends.like(0).binary("Expand", rows + 1);
        let ended = none.node("ScatterElements", &[ends, ones], [text("reduction", "add")]);
        let of_row = running_total(ended).node("Slice", &[c.list([0]), rows], []);
        Self { lengths, of_row: of_row + surplus }
    }

    /// Combines the rows of each run with `start`.
    fn reduce(&self, rows: Blob<'g>, reduction: &str, start: f32) -> Blob<'g> {
        let shape = self.lengths.shape().concat(&[rows.extents(1..rows.rank())], 0);
        let operands = [self.of_row.unsqueeze([1]), rows];
        rows.like(start).binary("Expand", shape).node(
            "ScatterND",
            &operands,
            [text("reduction", reduction)],
        )
    }
}

fn running_total(x: Blob<'_>) -> Blob<'_> {
    x.binary("CumSum", 0)
}

/// The parts of the name say which inputs there are: the data, weights if it is `Weighted`, indices
/// if it is `Sparse`, and lengths. An empty run gives zeros.
fn reduce_runs<'g>(c: &Call<'g>) -> Blob<'g> {
    let is = |part: &str| c.operator.kind.contains(part);
    let (mut rows, last) = (c.input(0), c.inputs.len() - 1);
    if is("Sparse") {
        let indices = c.input(last - 1);
        c.require(
            indices.rank() == 1,
            format_args!("its indices {} are not a vector", indices.ty()),
        );
        rows = lookup(rows, indices, rows.axis(0));
    }
    if is("Fused8Bit") {
        rows = dequantized(rows);
    } else if rows.dtype() == DType::F16 {
        rows = rows.cast(DType::F32);
    }
    let (count, rank) = (rows.size(rows.axis(0)..1), rows.rank());
    if is("Weighted") {
        rows = rows
            * c.one_for_each("rows", rows.extent(0), c.input(1)).reshape(&[count]).along(0, rank);
    }
    let runs = Runs::new(c, c.input(last), Some(count));
    let lengths = runs.lengths.along(0, rank);
    if is("Max") {
        return lengths.binary("Greater", 0).select(runs.reduce(rows, "max", f32::NEG_INFINITY), 0);
    }
    let sums = runs.reduce(rows, "add", 0.0);
    if is("Mean") { sums / lengths.binary("Max", 1).cast(sums.dtype()) } else { sums }
}

/// Each row's position in its run.
fn lengths_range<'g>(c: &Call<'g>) -> Blob<'g> {
    let Runs { lengths, of_row } = Runs::new(c, c.input(0), None);
    let starts = running_total(lengths) - lengths;
    (of_row.shape().iota() - starts.binary("Gather", of_row)).cast(DType::I32)
}

fn one_hot<'g>(c: &Call<'g>) -> Blob<'g> {
    let [indices, depth] = c.inputs();
    c.require(indices.rank() == 1, format_args!("its indices {} are not a vector", indices.ty()));
    let depth = depth.cast(DType::I64);
    indices
        .below("the indices", depth)
        .unsqueeze([1])
        .binary("Equal", depth.iota())
        .cast(DType::F32)
}

/// How many boundaries are below each element.
fn bucketize<'g>(c: &Call<'g>) -> Blob<'g> {
    let boundaries = c.floats("boundaries").unwrap_or(Array::vector(Vec::<f32>::new()));
    let is_sorted = boundaries.scalars().map(|own| own.to_f64()).is_sorted();
    c.require(is_sorted, "its boundaries are not in order");
    let is_above =
        c.input(0).cast(DType::F32).unsqueeze([-1]).binary("Greater", c.constant(boundaries));
    is_above.cast(DType::I32).reduce("ReduceSum", [-1], false)
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("BatchGather", 2..=2, &["axis match_outer"], |c| gather(c, 1)),
    one("Bucketize", 1..=1, &["boundaries"], bucketize),
    one("Fused8BitRowwiseQuantizedToFloat", 1..=1, &[], |c| dequantized(c.input(0))),
    one("Gather", 2..=2, &["axis match_outer wrap_indices"], |c| gather(c, 0)),
    one("GatherFused8BitRowwise", 2..=2, &[], |c| dequantized(lookup(c.input(0), c.input(1), 0))),
    one("LengthsMax LengthsMean LengthsSum", 2..=2, &[], reduce_runs),
    one("LengthsRangeFill", 1..=1, &[], lengths_range),
    one("LengthsToSegmentIds", 1..=1, &[], |c| Runs::new(c, c.input(0), None).of_row.cast(DType::I32)),
    one("LengthsWeightedSum SparseLengthsMean SparseLengthsMeanFused8BitRowwise SparseLengthsSum SparseLengthsSumFused8BitRowwise", 3..=3, &[], reduce_runs),
    one("OneHot", 2..=2, &[], one_hot),
    one("SparseLengthsWeightedSum SparseLengthsWeightedSumFused8BitRowwise", 4..=4, &["grad_on_weights"], reduce_runs),
];
