//! The primitives that ONNX has operators for. A row may decline a call, which is then written from
//! its compute.

use tenon_relay::ops::*;
use tenon_relay::{Dim, Op, Operator, TensorType};
use tenon_te::{Array, CompareOp, DType, Reducer};

use super::writer::{Attribute, Wire, Writer};
use super::{ordering, windows};

/// A call of a primitive in its canonical form.
pub(super) struct Call<'a, 'w> {
    pub writer: &'w Writer,
    pub op: &'a Op,
    pub operands: &'a [Wire<'w>],
    pub types: &'a [TensorType],
    /// The type of its first result.
    pub result: &'a TensorType,
    /// Whether it has no other.
    pub is_alone: bool,
}

/// What a row gives.
pub(super) type Written<'w> = Option<Wire<'w>>;

impl<'w> Call<'_, 'w> {
    fn by<T: Operator>(&self, row: fn(&T, &Call<'_, 'w>) -> Written<'w>) -> Written<'w> {
        Some(row(self.op.downcast_ref()?, self)?.cast(self.result.dtype))
    }

    /// Its results, if a row writes it.
    pub fn written(&self) -> Option<Vec<Wire<'w>>> {
        if self.op.is::<TruePositions>() {
            return Some(ordering::true_positions(self).into());
        }
        // Runtimes are least reliable on empty tensors.
        let empty = self.result.static_shape().filter(|shape| shape.contains(&0));
        if let Some(Ok(array)) =
            empty.map(|shape| Array::from_bytes(self.result.dtype, &shape, Default::default()))
            && self.is_alone
        {
            return Some(vec![self.writer.constant(&array)]);
        }
        macro_rules! rows {
            ($($row:expr),* $(,)?) => { None$(.or_else(|| self.by($row)))* };
        }
        let written = rows![
            |_: &StopFusion, c| Some(c.operands[0]),
            |op: &Cast, c| Some(c.operands[0].converted(op.dtype)),
            |_: &Reshape, c| Some(c.operands[0].reshaped(&c.result.shape)),
            |_: &BroadcastTo, c| Some(c.operands[0].expanded(&c.result.shape)),
            |op: &Iota, c| Some(c.writer.iota(&op.extent)),
            |op: &Concatenate, c| Some(c.operands[0].along(
                op.axis as usize,
                "Concat",
                &c.operands[1..]
            )),
            |op: &Transpose, c| Some(c.operands[0].transposed(op.permutation(c.result.rank())?)),
            |op: &Gather, c| Some(c.operands[0].along(
                op.axis as usize,
                "GatherElements",
                &[positions(c.operands[1])?]
            )),
            |op: &Unary, c| (op.kind == UnaryKind::Sigmoid)
                .then(|| c.operands[0].roomy().op("Sigmoid", &[])),
            |_: &Determinant, c| Some(c.operands[0].roomy().op("Det", &[])),
            dimensions,
            read_dimension,
            assume,
            random_key,
            clip,
            slice,
            pad,
            take,
            gather_nd,
            scatter_elements,
            scatter_nd,
            matmul,
            softmax,
            layer_norm,
            reduce,
            scan,
            windows::convolution,
            windows::transposed_convolution,
            windows::pool,
            ordering::arg_reduce,
            ordering::sort,
            ordering::suppress_overlaps,
        ];
        written.map(|only| vec![only])
    }
}

fn dimensions<'w>(op: &Dimensions, c: &Call<'_, 'w>) -> Written<'w> {
    Some(match (&op.shape[..], &op.values[..]) {
        ([], [only]) => c.writer.dim(only),
        ([_], all) => c.writer.dims(all),
        (_, all) => c.writer.dims(all).reshaped(&c.result.shape),
    })
}

fn read_dimension<'w>(op: &ReadDimension, c: &Call<'_, 'w>) -> Written<'w> {
    let value = c.operands[0].cast(DType::I64);
    c.writer
        .hold(op.dimension.clone(), if c.result.rank() == 0 { value } else { value.reshaped(&[]) });
    Some(c.operands[0])
}

fn assume<'w>(op: &Assume, c: &Call<'_, 'w>) -> Written<'w> {
    let differences = op.equal.iter().flat_map(|[a, b]| [a - b, b - a]);
    let non_negative: Vec<Dim> = op.non_negative.iter().cloned().chain(differences).collect();
    let zeros = c.writer.dims(&non_negative).is(CompareOp::Lt, 0.0).must_not_hold();
    let (x, zero) = (c.operands[0], zeros.reduced(Reducer::Sum, &[0], false));
    // The shape of a scalar has no element that could depend on the check.
    Some(match c.result.rank() {
        0 => x.reshaped_as(c.writer.ints([1]).op("Add", &[zero])).reshaped(&[]),
        _ => x.reshaped_as(x.shape().op("Add", &[zero])),
    })
}

fn random_key<'w>(op: &RandomKey, c: &Call<'_, 'w>) -> Written<'w> {
    let shape = [("shape", Attribute::Ints(vec![3])), ("high", Attribute::Float((1 << 21) as f32))];
    let seed = op.seed.map(|seed| ("seed", Attribute::Float((seed % (1 << 24)) as f32)));
    // A runtime's floats have too few bits for one to be a key.
    let parts =
        c.writer.node("RandomUniform", &[], &[DType::F32], shape.into_iter().chain(seed))[0];
    Some(parts.cast(DType::I64).op("MatMul", &[c.writer.ints([1, 1 << 21, 1 << 42])]))
}

fn clip<'w>(op: &Clip, c: &Call<'_, 'w>) -> Written<'w> {
    let x = Some(c.operands[0]).filter(|x| x.dtype == DType::F32 && op.a_min <= op.a_max)?;
    // A bound that is left out is not infinite, so both are given.
    Some(match (op.a_min, op.a_max) {
        (least @ 0.0, f64::INFINITY) if least.is_sign_positive() => x.op("Relu", &[]),
        (least, most) => x.op("Clip", &[x.like(least), x.like(most)]),
    })
}

fn slice<'w>(op: &Slice, c: &Call<'_, 'w>) -> Written<'w> {
    let is_cut = |&axis: &usize| op.strides[axis] != 1 || op.size[axis] != c.types[0].shape[axis];
    let cut: Vec<usize> = (0..op.size.len()).filter(is_cut).collect();
    // A negative bound would count from the end, so an axis that runs backwards is cut forwards, and then turned.
    let start = |&axis: &usize| {
        (&op.begin[axis] + (&op.size[axis] - 1) * op.strides[axis].min(0)).maximum(0)
    };
    let end = |axis: &usize| start(axis) + &op.size[*axis] * op.strides[*axis].abs();
    let [starts, ends] =
        [cut.iter().map(start).collect::<Vec<Dim>>(), cut.iter().map(end).collect()];
    let (writer, mut x) = (c.writer, c.operands[0]);
    let listed = |axes: &[usize]| writer.ints(axes.iter().map(|&axis| axis as i64));
    if !cut.is_empty() {
        let steps = writer.ints(cut.iter().map(|&axis| op.strides[axis].abs()));
        x = x.op("Slice", &[writer.dims(&starts), writer.dims(&ends), listed(&cut), steps]);
    }
    let turned: Vec<usize> = cut.into_iter().filter(|&axis| op.strides[axis] < 0).collect();
    let each = |value| writer.ints(vec![value; turned.len()]);
    Some(if turned.is_empty() {
        x
    } else {
        x.op("Slice", &[each(-1), each(i64::MIN), listed(&turned), each(-1)])
    })
}

fn pad<'w>(op: &Pad, c: &Call<'_, 'w>) -> Written<'w> {
    let widths = || {
        op.pad_width
            .iter()
            .zip(&c.types[0].shape)
            .flat_map(|(both, extent)| both.iter().map(move |own| (own, extent)))
    };
    let mode = match op.pad_mode {
        _ if c.result.rank() == 0 || !widths().all(|(own, _)| own.is_nonnegative()) => return None,
        PadMode::Constant => "constant",
        PadMode::Edge => "edge",
        PadMode::Reflect
            if widths()
                .all(|(own, extent)| *own == Dim::ZERO || (extent - own - 1).is_nonnegative()) =>
        {
            "reflect"
        }
        _ => return None,
    };
    let widths: Vec<Dim> = [0, 1]
        .iter()
        .flat_map(|&end| op.pad_width.iter().map(move |both| both[end].clone()))
        .collect();
    let value = c.operands.get(1).map(|value| value.wrapping().reshaped(&[]));
    let operands: Vec<_> = [c.writer.dims(&widths)].into_iter().chain(value).collect();
    Some(c.operands[0].wrapping().with("Pad", &operands, [("mode", Attribute::Text(mode))]))
}

/// Indices as `int64`, unless they may not fit.
fn positions(indices: Wire) -> Option<Wire> {
    (indices.dtype != DType::U64).then(|| indices.cast(DType::I64))
}

fn take<'w>(op: &Take, c: &Call<'_, 'w>) -> Written<'w> {
    let (axis, indices) =
        (op.axis.filter(|_| op.batch_dims == 0)? as usize, positions(c.operands[1])?);
    let extent = &c.types[0].shape[axis];
    let indices = match op.mode {
        IndexMode::Clip => {
            indices.op("Min", &[c.writer.dim(&(extent - 1))]).op("Max", &[indices.like(0.0)])
        }
        IndexMode::Wrap => indices.op("Mod", &[c.writer.dim(&extent.maximum(1))]),
        IndexMode::Fast => indices.checked_below(c.writer.dim(extent)),
        _ => indices,
    };
    Some(c.operands[0].along(axis, "Gather", &[indices]))
}

/// Coordinates that run along the first axis of the second operand, along its last.
fn coordinates<'w>(c: &Call<'_, 'w>) -> Written<'w> {
    let addresses_axes = c.types[1].shape[0].as_const() > Some(0);
    Some(
        positions(c.operands[1])
            .filter(|_| addresses_axes)?
            .transposed((1..c.types[1].rank()).chain([0])),
    )
}

fn gather_nd<'w>(op: &GatherNd, c: &Call<'_, 'w>) -> Written<'w> {
    Some(c.operands[0].op("GatherND", &[coordinates(c).filter(|_| op.batch_dims == 0)?]))
}

fn scatter<'w>(
    c: &Call<'_, 'w>,
    operator: &str,
    mode: ScatterMode,
    indices: Wire,
    axis: Option<i64>,
) -> Wire<'w> {
    let (reduction, since) = match mode {
        ScatterMode::Update => (None, 0),
        ScatterMode::Add => (Some("add"), 16),
        ScatterMode::Multiply => (Some("mul"), 16),
        ScatterMode::Min => (Some("min"), 18),
        _ => (Some("max"), 18),
    };
    c.writer.require_opset(since, "a scatter that combines");
    let attributes = reduction
        .map(|own| ("reduction", Attribute::Text(own)))
        .into_iter()
        .chain(axis.map(|own| ("axis", Attribute::Int(own))));
    let [x, updates] = [0, 2]
        .map(|own| if reduction.is_some() { c.operands[own].roomy() } else { c.operands[own] });
    x.with(operator, &[indices, updates], attributes)
}

fn scatter_elements<'w>(op: &ScatterElements, c: &Call<'_, 'w>) -> Written<'w> {
    Some(scatter(c, "ScatterElements", op.reduction, positions(c.operands[1])?, Some(op.axis)))
}

fn scatter_nd<'w>(op: &ScatterNd, c: &Call<'_, 'w>) -> Written<'w> {
    Some(scatter(c, "ScatterND", op.mode, coordinates(c)?, None))
}

fn matmul<'w>(op: &Matmul, c: &Call<'_, 'w>) -> Written<'w> {
    let [a, b] = [(0, op.transpose_a), (1, op.transpose_b)].map(|(own, is_transposed)| {
        let rank = c.types[own].rank();
        let order = (0..rank - 2).chain([rank - 1, rank - 2]);
        if is_transposed { c.operands[own].transposed(order) } else { c.operands[own] }
    });
    Some(match (a.dtype, b.dtype, c.result.dtype) {
        (DType::U8, DType::U8 | DType::I8, DType::I32) | (DType::I8, DType::I8, DType::I32) => {
            a.to(DType::I32, "MatMulInteger", &[b], [])
        }
        (.., dtype) => a
            .converted(dtype.arithmetic())
            .wrapping()
            .op("MatMul", &[b.converted(dtype.arithmetic()).wrapping()]),
    })
}

fn softmax<'w>(op: &Softmax, c: &Call<'_, 'w>) -> Written<'w> {
    let operator = if op.kind == SoftmaxKind::LogSoftmax { "LogSoftmax" } else { "Softmax" };
    Some(c.operands[0].roomy().along(op.axis as usize, operator, &[]))
}

fn layer_norm<'w>(op: &LayerNorm, c: &Call<'_, 'w>) -> Written<'w> {
    // The operator takes its statistics in `float32`.
    if c.writer.opset < 17
        || op.axis as usize + 1 != c.result.rank()
        || c.result.dtype == DType::F64
    {
        return None;
    }
    let [x, gamma, beta] = [0, 1, 2].map(|own| c.operands[own].roomy());
    Some(x.with(
        "LayerNormalization",
        &[gamma, beta],
        [("epsilon", Attribute::Float(op.epsilon as f32))],
    ))
}

fn reduce<'w>(op: &Reduce, c: &Call<'_, 'w>) -> Written<'w> {
    let (x, axes) = (c.operands[0], op.axes(c.types[0].rank()).ok()?);
    let count: Dim = axes.iter().map(|&axis| &c.types[0].shape[axis]).product();
    let reducer = match op.kind {
        ReduceKind::Sum | ReduceKind::Any => Reducer::Sum,
        ReduceKind::Prod | ReduceKind::All => Reducer::Product,
        ReduceKind::Max => Reducer::Max,
        ReduceKind::Min => Reducer::Min,
        // The mean of nothing is left open.
        ReduceKind::Mean if x.dtype.is_float() && count.as_const() > Some(0) => {
            return Some(x.roomy().reduced_by("ReduceMean", &axes, op.keepdims));
        }
        _ => return None,
    };
    Some(x.reduced(reducer, &axes, op.keepdims))
}

fn scan<'w>(op: &Scan, c: &Call<'_, 'w>) -> Written<'w> {
    let axis = c.writer.scalar(op.axis.filter(|_| op.kind == ScanKind::Sum)?);
    Some(c.operands[0].wrapping().with(
        "CumSum",
        &[axis],
        [("exclusive", Attribute::Int(op.exclusive.into()))],
    ))
}
