//! The operations on a sequence whose length is decided while the model runs.

use ops::{Scan, ScanKind, ScatterElements, ScatterMode};
use tenon_relay::SharedBuilder;

use crate::converter::prelude::*;
use crate::packed::{Likeness, Packed};

fn running_totals(list: Value) -> Value {
    list.apply(Scan { axis: Some(0), ..Scan::new(ScanKind::Sum) })
}

/// `base` with `updates` added at `positions`. All are vectors.
fn added<'f>(base: Value<'f>, positions: Value<'f>, updates: Value<'f>) -> Value<'f> {
    base.apply_with(ScatterElements { axis: 0, reduction: ScatterMode::Add }, &[positions, updates])
}

/// For tensors of `(outer, length)` rows that lie one after another, where each row of their
/// concatenation along the second axis is. That has `(outer, total)` rows.
fn row_positions<'f>(lengths: Value<'f>, outer: &Dim, total: &Dim) -> Value<'f> {
    let (builder, ends) = (lengths.builder(), running_totals(lengths));
    let ones = builder.full(&lengths.shape(), DType::I64, 1.0);
    let ended = added(builder.full(&[total + 1], DType::I64, 0.0), ends, ones);
    let owners = running_totals(ended).slice(0, 0, total);
    let [first, length] = [ends - lengths, lengths].map(|each| each.take(owners, 0));
    (first * outer + builder.iota(total) - first + builder.iota(outer).unsqueeze(1) * length)
        .flatten()
}

/// The products of the extents before an axis and after it.
fn around(shape: &[Dim], axis: usize) -> [Dim; 2] {
    [&shape[..axis], &shape[axis + 1..]].map(|extents| extents.iter().product())
}

/// An `int64` scalar that is 0, and an error if any of `flags` is set. It names them as `what`.
pub(crate) fn none_of<'f>(n: &Node<'f>, what: &str, flags: Value<'f>) -> Value<'f> {
    n.below(what, flags.cast(DType::I64), &Dim::ONE).flatten().sum(&[0]).reshape(&[])
}

impl Packed {
    /// The parts of `x` that have these `lengths` along an axis. `each` is the length of all, if they
    /// have one. Without `keeps_axis` that is 1, and the parts lack the axis.
    pub fn split<'f>(
        x: Value<'f>,
        axis: usize,
        lengths: Value<'f>,
        each: Option<Dim>,
        keeps_axis: bool,
    ) -> Self {
        let (builder, count, total) = (x.builder(), lengths.dim(0), x.dim(axis));
        let [outer, inner] = around(&x.shape(), axis);
        let values = match &each {
            _ if outer == Dim::ONE => x,
            Some(each) => x.split_axis(axis, &[count.clone(), each.clone()]).move_axis(axis, 0),
            None => {
                let rows = &outer * &total;
                let zeros = builder.full(std::slice::from_ref(&rows), DType::I64, 0.0);
                let sources =
                    added(zeros, row_positions(lengths, &outer, &total), builder.iota(&rows));
                x.reshape(&[rows, inner.clone()]).take(sources, 0)
            }
        };
        let mut likeness = Likeness::of(&x.ty());
        let mut columns: Vec<_> = x
            .shape()
            .iter()
            .map(|extent| builder.dim(extent).broadcast_to(std::slice::from_ref(&count)))
            .collect();
        (likeness.extents[axis], columns[axis]) = (each, lengths);
        if !keeps_axis {
            likeness.extents.remove(axis);
            columns.remove(axis);
        }
        columns.insert(0, (running_totals(lengths) - lengths) * &(outer * inner));
        Self::new([values.flatten(), builder.stack(&columns, 1)], likeness)
    }

    /// The tensor at a position, which counts from the end if it is negative.
    pub fn at<'f>(&self, position: Value<'f>) -> Value<'f> {
        let [values, table] = self.parts(position.builder());
        if let Some(shape) = self.likeness.shape() {
            return values.reshape(&[vec![table.dim(0)], shape].concat()).take(position, 0);
        }
        let row = table.take(position, 0);
        let extent = |(axis, own): (usize, &Option<Dim>)| {
            own.clone().unwrap_or_else(|| row.pick(0, axis + 1).to_dim())
        };
        let shape: Vec<Dim> = self.likeness.extents.iter().enumerate().map(extent).collect();
        let start = row.pick(0, 0).to_dim();
        values.slice(0, &start, &start + shape.iter().product::<Dim>()).reshape(&shape)
    }

    /// Where the tensor at `position` starts, or else where the last ends.
    fn start_of(&self, builder: &SharedBuilder, position: &Dim) -> Dim {
        let [values, table] = self.parts(builder);
        if let Some(shape) = self.likeness.shape() {
            return position * shape.iter().product::<Dim>();
        }
        let starts = builder.concatenate(&[table.pick(1, 0), builder.dims(&values.shape())], 0);
        starts.take(builder.dim(position), 0).to_dim()
    }

    /// The same with the tensors from position `first` up to `end` replaced by `x`, or by nothing.
    pub fn spliced<'f>(
        &self,
        n: &Node<'f>,
        [first, end]: [Dim; 2],
        x: Option<Value<'f>>,
    ) -> Result<Self, Fault> {
        let likeness =
            x.map_or(Some(self.likeness.clone()), |x| self.likeness.and(&Likeness::of(&x.ty())));
        let differs = "a sequence whose length is decided at run time must have one rank and one element type";
        let likeness = likeness.ok_or_else(|| Fault::Here(differs.into()))?;
        let (builder, [values, table]) = (n.builder, self.parts(n.builder));
        let (mut all, mut rows) = (Vec::new(), Vec::new());
        let is_at_end = |position: &Dim| *position == table.dim(0);
        let start = |position| {
            if is_at_end(position) { values.dim(0) } else { self.start_of(builder, position) }
        };
        let from = start(&first);
        all.push(values.slice(0, 0, &from));
        rows.push(table.slice(0, 0, &first));
        all.extend(x.map(Value::flatten));
        rows.extend(
            x.map(|x| builder.dims(&[vec![from.clone()], x.shape()].concat()).unsqueeze(0)),
        );
        if !is_at_end(&end) {
            let to = if end == first { from.clone() } else { start(&end) };
            let mut shift = vec![Dim::ZERO; 1 + likeness.extents.len()];
            shift[0] = x.map_or(Dim::ZERO, Value::size) + from - &to;
            all.push(values.slice(0, to, values.dim(0)));
            rows.push(table.slice(0, end, table.dim(0)) + builder.dims(&shift));
        }
        Ok(Self::new([builder.concatenate(&all, 0), builder.concatenate(&rows, 0)], likeness))
    }

    /// The extents that all the tensors must share, which are all but that of the axis `free`.
    fn common_shape(&self, n: &Node, free: Option<usize>) -> Vec<Dim> {
        let [_, table] = self.parts(n.builder);
        let extent = |(axis, known): (usize, &Option<Dim>)| {
            let column = || table.pick(1, axis + 1);
            known.clone().unwrap_or_else(|| match free == Some(axis) {
                true => Dim::ONE,
                false => {
                    let first = column().take(n.builder.dim(&Dim::ZERO), 0);
                    (first
                        + none_of(
                            n,
                            &format!("the differences in extent {axis}"),
                            column().ne(first),
                        ))
                    .to_dim()
                }
            })
        };
        self.likeness.extents.iter().enumerate().map(extent).collect()
    }

    /// The tensors along a new first axis.
    pub fn stacked<'f>(&self, n: &Node<'f>) -> Value<'f> {
        let [values, table] = self.parts(n.builder);
        values.reshape(&[vec![table.dim(0)], self.common_shape(n, None)].concat())
    }

    /// The tensors joined along one of their axes.
    pub fn concatenated<'f>(&self, n: &Node<'f>, axis: usize) -> Value<'f> {
        if self.likeness.extents[axis].is_some() {
            return self.stacked(n).move_axis(0, axis).merge_axes(axis, 2);
        }
        let ([values, table], mut shape) =
            (self.parts(n.builder), self.common_shape(n, Some(axis)));
        let (lengths, [outer, inner]) = (table.pick(1, axis + 1), around(&shape, axis));
        shape[axis] = lengths.sum(&[0]).to_dim();
        if outer == Dim::ONE {
            return values.reshape(&shape);
        }
        let rows = values.reshape(&[&outer * &shape[axis], inner]);
        rows.take(row_positions(lengths, &outer, &shape[axis]), 0).reshape(&shape)
    }
}
