//! Products of matrices, and of rows.

use super::row::prelude::*;

/// The input is flattened from `axis` on, and the weights from `axis_w`.
pub(super) fn fully_connected<'g>(c: &Call<'g>, has_row_for_each_output: bool) -> Blob<'g> {
    let [x, weights, bias] = c.inputs();
    let axis = c.axis(x, "axis", 1);
    let (rows, weights) = (x.matrix(axis), weights.matrix(c.axis(weights, "axis_w", 1)));
    let inner = i64::from(has_row_for_each_output);
    if let Some((given, taken)) = rows.extent(1).zip(weights.extent(inner)) {
        let cause =
            format_args!("{} has rows of {given}, but the weights take rows of {taken}", x.ty());
        c.require(given == taken, cause);
    }
    let bias = c.one_for_each("outputs", weights.extent(1 - inner), bias);
    let y = rows.node("Gemm", &[weights, bias], [int("transB", has_row_for_each_output)]);
    if axis == 1 { y } else { y.reshape(&[x.extents(0..axis), y.extents(1..2)]) }
}

fn matmul<'g>(c: &Call<'g>) -> Blob<'g> {
    let [a, b] = [(0, "axis_a"), (1, "axis_b")].map(|(position, name)| {
        let x = c.input(position);
        x.matrix(c.axis(x, name, 1))
    });
    a.node("Gemm", &[b], [int("transA", c.flag("trans_a")), int("transB", c.flag("trans_b"))])
}

fn batch_matmul<'g>(c: &Call<'g>) -> Blob<'g> {
    let [a, b] = [(0, "trans_a"), (1, "trans_b")].map(|(position, name)| {
        let (x, rank) = (c.input(position), c.input(position).rank());
        if c.flag(name) && rank >= 2 {
            x.transpose((0..rank - 2).chain([rank - 1, rank - 2]))
        } else {
            x
        }
    });
    let cause =
        format_args!("{} and {} differ in rank, and it has no \"broadcast\"", a.ty(), b.ty());
    c.require(c.flag("broadcast") || a.rank() == b.rank(), cause);
    let product = a.binary("MatMul", b);
    if product.rank() == 0 { product.vector() } else { product }
}

/// The two inputs as matrices with a row for each index of their first axis.
fn rows<'g>(c: &Call<'g>) -> [Blob<'g>; 2] {
    let [a, b] = c.inputs();
    c.require_same_shape(a, b);
    [a, b].map(|x| x.matrix(x.rank().min(1)))
}

fn row_sums(x: Blob<'_>) -> Blob<'_> {
    x.reduce("ReduceSum", [1], false)
}

fn of_rows<'g>(c: &Call<'g>, term: fn(Blob<'g>, Blob<'g>) -> Blob<'g>) -> Blob<'g> {
    let [a, b] = rows(c);
    row_sums(term(a, b))
}

fn cosine_similarity<'g>(c: &Call<'g>) -> Blob<'g> {
    let [a, b] = rows(c);
    let [of_a, of_b] = [a, b].map(|x| row_sums(x * x).binary("Max", 1e-12));
    row_sums(a * b) / (of_a * of_b).unary("Sqrt")
}

fn elementwise_linear<'g>(c: &Call<'g>) -> Blob<'g> {
    let x = c.input(0);
    let rows = x.matrix(c.axis(x, "axis", 1));
    let [scale, bias] = [1, 2].map(|n| c.one_for_each("columns", rows.extent(1), c.input(n)));
    (rows * scale + bias).reshape(&[x.shape()])
}

fn row_mul<'g>(c: &Call<'g>) -> Blob<'g> {
    let [x, factors] = c.inputs();
    x * c.one_for_each("rows", x.extent(x.axis(0)), factors).along(0, x.rank())
}

#[rustfmt::skip]
pub(super) const ROWS: &[Row] = &[
    one("BatchMatMul", 2..=2, &["broadcast trans_a trans_b"], batch_matmul),
    one("CosineSimilarity", 2..=2, &[], cosine_similarity),
    one("DotProduct", 2..=2, &[], |c| of_rows(c, |a, b| a * b)),
    one("ElementwiseLinear", 3..=3, &["axis"], elementwise_linear),
    one("FC", 3..=3, &["axis axis_w"], |c| fully_connected(c, true)),
    one("FCTransposed", 3..=3, &["axis axis_w"], |c| fully_connected(c, false)),
    one("L1Distance", 2..=2, &[], |c| of_rows(c, |a, b| (a - b).unary("Abs"))),
    one("MatMul", 2..=2, &["axis_a axis_b trans_a trans_b"], matmul),
    one("RowMul", 2..=2, &[], row_mul),
    one("SquaredL2Distance", 2..=2, &[], |c| of_rows(c, |a, b| (a - b) * (a - b)) * 0.5),
];
