//! Elements picked by indices that are data. An index out of range is an error when the program
//! runs, unless a mode says what it means.

use te::CompareOp;

use crate::ops::prelude::*;
use crate::ops::{BinaryKind, ScatterElements, ScatterMode, transposed_axis};

keywords! {
    /// What an index outside an axis means.
    #[non_exhaustive]
    pub enum IndexMode {
        /// The nearest end, so that -1 reads element 0.
        Clip = "clip",
        /// The index modulo the extent.
        Wrap = "wrap",
        /// An error.
        Fast = "fast",
        /// A negative index counts from the end, once. Any other is an error.
        Signed = "signed",
    }
}

impl IndexMode {
    /// The position that the integer `index` picks on an axis of this extent.
    #[doc(hidden)]
    pub fn position(self, index: Expr, extent: &Dim) -> Dim {
        let unsigned = !index.dtype().is_signed();
        let length = Expr::index(extent);
        let index = match (index.dtype(), self) {
            (DType::U64, Self::Wrap) => index % length.cast(DType::U64),
            (DType::U64, _) => index.minimum(i64::MAX),
            _ => index,
        };
        let index = index.cast(DType::I64);
        let from_end = |i: Expr| Expr::select(i.compare(CompareOp::Lt, 0), &i + &length, i);
        let position = match self {
            Self::Clip => index.minimum(&length - 1).maximum(0),
            Self::Wrap => from_end(index % &length),
            Self::Signed if !unsigned => from_end(index),
            Self::Signed | Self::Fast => index,
        };
        Dim::lookup(position, extent)
    }

    /// The same positions as a tensor of `int64`.
    fn positions(self, b: &mut Builder, indices: NodeId, extent: &Dim) -> Result<NodeId, Error> {
        let all = b.iota(extent)?;
        b.call(Take { batch_dims: 0, axis: Some(0), mode: self }, &[all, indices])
    }
}

attributes! {
    /// Picks whole slices along an axis. The result has the shape
    /// `x[:axis] + indices[batch_dims:] + x[axis + 1:]`.
    pub struct Take = "take" {
        /// How many leading axes x and the indices share.
        batch_dims: i64 = 0,
        /// The axis, or `None` to index the flattened tensor.
        axis: Option<i64> = None,
        /// `"clip"`, `"wrap"`, `"fast"` (out of range is an error), or `"signed"` (the same, but a
        /// negative index counts from the end).
        mode: IndexMode = IndexMode::Clip,
    }
}

impl Take {
    /// The axis and the number of batch axes.
    fn resolve(&self, rank: usize, index_rank: usize) -> Result<(usize, usize), TypeError> {
        let axis = resolve_axis(self.axis.unwrap_or(0), rank)?;
        let batch = self.batch_dims + if self.batch_dims < 0 { index_rank as i64 } else { 0 };
        let most = axis.min(index_rank);
        require!((0..=most as i64).contains(&batch), "batch_dims must be from 0 to {most}");
        Ok((axis, batch as usize))
    }
}

impl Operator for Take {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, indices) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        if self.axis.is_none() {
            return Ok(indices.with_dtype(x.dtype).into());
        }
        let (axis, batch) = self.resolve(x.rank(), indices.rank())?;
        solver.unify_shapes(&x.shape[..batch], &indices.shape[..batch], "the batch axes")?;
        Ok(x.with_shape([&x.shape[..axis], &indices.shape[batch..], &x.shape[axis + 1..]].concat())
            .into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        let (source, (axis, batch)) = match self.axis {
            None => (b.reshape(operands[0], &[x.size()])?, (0, 0)),
            Some(_) => (operands[0], self.resolve(x.rank(), b.tensor(operands[1])?.rank())?),
        };
        let canonical = Self { batch_dims: batch as i64, axis: Some(axis as i64), mode: self.mode };
        (canonical != *self).then(|| b.call(canonical, &[source, operands[1]])).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, indices) = (&operands[0], &operands[1]);
        let (axis, batch) = self.resolve(x.rank(), indices.rank())?;
        let after = axis + indices.rank() - batch;
        each(self.name(), &results[0], |i| {
            let index = indices.at(&[&i[..batch], &i[axis..after]].concat());
            x.at(&[&i[..axis], &[self.mode.position(index, &x.shape()[axis])], &i[after..]].concat())
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::LookedUp } else { Access::Repeated }
    }

    fn transposed(&self, order: &[usize], operands: &[TensorType]) -> Option<Op> {
        let keeps_axes = self.batch_dims == 0 && operands[1].rank() == 1 && order.len() > 1;
        let axis = Some(transposed_axis(self.axis?, order)?);
        keeps_axes.then(|| Self { axis, ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let (x, indices) = (b.tensor(call.operands[0])?, b.tensor(call.operands[1])?);
        let (axis, batch) = self.resolve(x.rank(), indices.rank())?;
        let picked = x.with_extent(axis, indices.shape[batch..].iter().product::<Dim>()).shape;
        let lined_up = |i: usize| if i < batch || i == axis { picked[i].clone() } else { Dim::ONE };
        let positions = self.mode.positions(b, call.operands[1], &x.shape[axis])?;
        let positions = b.reshape(positions, &(0..x.rank()).map(lined_up).collect::<Vec<_>>())?;
        let g = b.reshape(call.gradient, &picked)?;
        scatter_sum(b, g, positions, axis, &x.shape[axis]).map(Some)
    }
}

/// Adds each slice of `values` along `axis` into the slice that the vector `positions` names, of
/// a tensor of zeros that has this extent there.
pub(super) fn sum_by_index(
    b: &mut Builder,
    values: NodeId,
    positions: NodeId,
    axis: usize,
    extent: &Dim,
) -> Result<NodeId, Error> {
    let positions = b.along_axis(positions, axis, b.tensor(values)?.rank())?;
    scatter_sum(b, values, positions, axis, extent)
}

/// The same for each element by itself, with `positions` broadcast to the shape of `values`.
fn scatter_sum(
    b: &mut Builder,
    values: NodeId,
    positions: NodeId,
    axis: usize,
    extent: &Dim,
) -> Result<NodeId, Error> {
    let ty = b.tensor(values)?;
    let zeros = b.full(&ty.with_extent(axis, extent), 0.0)?;
    let positions = b.broadcast_to(positions, &ty.shape)?;
    let add = ScatterElements { axis: axis as i64, reduction: ScatterMode::Add };
    b.call(add, &[zeros, positions, values])
}

attributes! {
    /// Picks single elements along an axis: the result at `p` is x at `p` with `p[axis]` replaced
    /// by `indices[p]`. A negative index counts from the end.
    pub struct Gather = "gather" {
        /// The axis. On the others the indices may be no longer than x.
        axis: i64,
    }
}

impl Operator for Gather {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, indices) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        solver.tensor_of_rank(1, x.rank())?;
        let axis = resolve_axis(self.axis, x.rank())?;
        for other in (0..x.rank()).filter(|&other| other != axis) {
            let fault = format!("the indices, {indices}, are longer than {x} on axis {other}");
            solver.require_non_negative(&(&x.shape[other] - &indices.shape[other]), &fault)?;
        }
        Ok(indices.with_dtype(x.dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(operands[0])?.rank())? as i64;
        (axis != self.axis).then(|| b.call(Self { axis }, operands)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let x = &operands[0];
        let axis = resolve_axis(self.axis, x.rank())?;
        each(self.name(), &results[0], |i| {
            let mut source = i.to_vec();
            source[axis] = IndexMode::Signed.position(operands[1].at(i), &x.shape()[axis]);
            x.at(&source)
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::LookedUp } else { Access::Repeated }
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let x = b.tensor(call.operands[0])?;
        let axis = resolve_axis(self.axis, x.rank())?;
        let positions = IndexMode::Signed.positions(b, call.operands[1], &x.shape[axis])?;
        let sums = scatter_sum(b, call.gradient, positions, axis, &x.shape[axis])?;
        let reached = b.tensor(sums)?.shape;
        let widths = x.shape.iter().zip(reached).map(|(whole, part)| [Dim::ZERO, whole - part]);
        b.pad_zeros(sums, widths.collect()).map(Some)
    }
}

attributes! {
    /// Picks slices by several coordinates, which run along the first axis of the indices. With m
    /// of them, the result has the shape `indices[1:] + x[batch_dims + m:]`. A negative coordinate
    /// counts from the end.
    pub struct GatherNd = "gather_nd" {
        /// How many leading axes x shares with `indices[1:]`.
        batch_dims: usize = 0,
        /// m, for indices whose first extent is not known.
        index_rank: Option<usize> = None,
    }
}

impl GatherNd {
    /// The axes of x that the coordinates are for.
    fn indexed(&self, x: &[Dim], indices: &[Dim]) -> Result<std::ops::Range<usize>, TypeError> {
        let written = indices.first().and_then(Dim::as_const).map(|count| count as usize);
        let count = written.or(self.index_rank);
        let count = count.ok_or(TypeError::invalid("the number of coordinates must be known"))?;
        let batch = self.batch_dims;
        require!(
            batch < indices.len() && batch.saturating_add(count) <= x.len(),
            "{batch} batch axes and {count} coordinates are too many for these operands"
        );
        Ok(batch..batch + count)
    }
}

impl Operator for GatherNd {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, indices) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        let indexed = self.indexed(&x.shape, &indices.shape)?;
        solver.require_extent(indices, 0, indexed.len())?;
        let batch = indexed.start;
        solver.unify_shapes(&x.shape[..batch], &indices.shape[1..batch + 1], "the batch axes")?;
        Ok(x.with_shape([&indices.shape[1..], &x.shape[indexed.end..]].concat()).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, indices) = (&operands[0], &operands[1]);
        let indexed = self.indexed(x.shape(), indices.shape())?;
        each(self.name(), &results[0], |i| {
            let (which, within) = i.split_at(indices.rank() - 1);
            let coordinate = |axis: usize| {
                let index = indices.at(&[&[(axis - indexed.start).into()], which].concat());
                IndexMode::Signed.position(index, &x.shape()[axis])
            };
            let coordinates: Vec<_> = indexed.clone().map(coordinate).collect();
            x.at(&[&which[..indexed.start], &coordinates, within].concat())
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn access(&self, operand: usize) -> Access {
        if operand == 0 { Access::LookedUp } else { Access::Repeated }
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let (x, indices) = (b.tensor(call.operands[0])?, b.tensor(call.operands[1])?);
        let (outer, inner) = x.shape.split_at(self.indexed(&x.shape, &indices.shape)?.end);
        let (slices, picks): (Dim, Dim) =
            (outer.iter().product(), indices.shape[1..].iter().product());
        // Gathering from a table of the slices' own numbers says which slice each pick read.
        let numbers = b.iota(&slices).and_then(|numbers| b.reshape(numbers, outer))?;
        let sources = b.call(self.clone(), &[numbers, call.operands[1]])?;
        let g = b.reshape(call.gradient, &[picks, inner.iter().product()])?;
        sum_by_index(b, g, sources, 0, &slices).and_then(|sums| b.reshape(sums, &x.shape)).map(Some)
    }
}

attributes! {
    /// NumPy's `x[i1, ..., ik]`, from the tuple `(x, i1, ..., ik)`. The indices are broadcast.
    /// As in TVM, and unlike NumPy, a `bool` index is the number 0 or 1 and not a mask.
    pub(crate) struct AdvIndex = "adv_index" {}
}

fn index_shape(solver: &mut Solver, indices: &[&TensorType]) -> Result<Vec<Dim>, TypeError> {
    indices.iter().try_fold(Vec::new(), |shape, index| {
        require!(!index.dtype.is_float(), "an index must hold integers, but has type {index}");
        solver.broadcast(&shape, &index.shape)
    })
}

impl Operator for AdvIndex {
    fn relation(&self, solver: &mut Solver) -> Related {
        let tensors = solver.tensor_list()?;
        let (x, indices) = (tensors[0], &tensors[1..]);
        require!(
            (1..=x.rank()).contains(&indices.len()),
            "{x} cannot take {} indices",
            indices.len()
        );
        Ok(x.with_shape([&index_shape(solver, indices)?, &x.shape[indices.len()..]].concat())
            .into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let tensors = b.flatten(operands)?;
        let mut indices = Vec::new();
        for &index in &tensors[1..] {
            indices.push(b.cast(index, DType::I64)?);
        }
        // Only the type of this sum is used: it is what the indices broadcast to.
        let sum = indices[1..]
            .iter()
            .try_fold(indices[0], |sum, &i| b.binary(BinaryKind::Add, sum, i))?;
        let picked = b.tensor(sum)?;
        for index in &mut indices {
            let all = b.broadcast_to(*index, &picked.shape)?;
            *index = b.reshape(all, &[Dim::ONE, picked.size()])?;
        }
        let coordinates = b.concatenate(&indices, 0)?;
        let slices = b.call(GatherNd::new(), &[tensors[0], coordinates])?;
        let shape = [&picked.shape[..], &b.tensor(slices)?.shape[1..]].concat();
        b.reshape(slices, &shape).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    const X: &str = "[[1f, 2f, 3f], [4f, 5f, 6f]]";
    registry.add(
        Definition::new::<Take>("take(x, indices)")
            .gives(&format!("take({X}, [-1, 2, 9], axis=1)"), "[[1f, 3f, 3f], [4f, 6f, 6f]]")
            .gives(&format!(r#"take({X}, [[-1, 7]], mode="wrap")"#), "[[6f, 2f]]")
            .gives(&format!(r#"take({X}, -1, axis=0, mode="signed")"#), "[4f, 5f, 6f]")
            .gives(&format!("take({X}, [[2], [0]], axis=1, batch_dims=1)"), "[[3f], [4f]]")
            .fails(r#"take([1, 2], [2], mode="fast")"#, "index"),
    );
    registry.add(
        Definition::new::<Gather>("gather(x, indices)")
            .gives(&format!("gather({X}, [[2, 2], [0, -2]], axis=1)"), "[[3f, 3f], [4f, 5f]]")
            .fails("gather([1, 2], [5], axis=0)", "index"),
    );
    registry.add(
        Definition::new::<GatherNd>("gather_nd(x, indices)")
            .gives(&format!("gather_nd({X}, [[1, 0, 1], [2, 0, 2]])"), "[6f, 1f, 6f]")
            .gives(&format!("gather_nd({X}, [[2, 0]], batch_dims=1)"), "[3f, 4f]"),
    );
    registry.add(
        Definition::new::<AdvIndex>("adv_index(tensors)")
            .gives(&format!("adv_index(({X}, [[0], [1]], [-1, 0]))"), "[[3f, 1f], [6f, 4f]]")
            .gives("adv_index(([5, 7], [True, False, True]))", "[7, 5, 7]"),
    );
}
