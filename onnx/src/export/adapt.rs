//! Rewrites the primitives that ONNX cannot state as they are, in terms of those that it can.

use tenon_relay::ops::prelude::Built;
use tenon_relay::ops::*;
use tenon_relay::{Builder, Dim, NodeId, Op, Pass, TypeError, Value};
use tenon_te::{DType, Scalar};

/// What stands for a call, unless it stays.
pub(super) fn adapt(b: &mut Builder, op: &Op, operands: &[NodeId]) -> Built {
    if let Some(op) = op.downcast_ref::<Convolution>() {
        return b.try_compose(operands, |_, [x, weight]| convolution(op, x, weight));
    }
    if let Some(op) = op.downcast_ref::<Pool>().filter(|op| op.layout.is_some()) {
        let layout = Layout::of_data(&op.layout, op.kind.rank())?;
        let logical = Pool { layout: None, ..op.clone() };
        return b
            .try_compose(operands, |_, [x]| layout.to_stored(layout.to_logical(x).apply(logical)));
    }
    if let Some(op) = op.downcast_ref::<BlockMatmul>() {
        return b.compose(operands, |_, [x, codes, scales, zeros]| {
            block_matmul(op, x, [codes, scales, zeros])
        });
    }
    if let Some(op) = op.downcast_ref::<Forest>() {
        return forest(b, op, operands);
    }
    match op.downcast_ref::<Scan>() {
        Some(op) if op.kind != ScanKind::Sum => scan(b, op, operands[0]),
        _ => Ok(None),
    }
}

/// ONNX's convolution is channels-first, of floats, and has pads that are numbers.
fn convolution<'f>(
    op: &Convolution,
    x: Value<'f>,
    weight: Value<'f>,
) -> Result<Value<'f>, TypeError> {
    let mut geometry = op.geometry(&x.shape(), &weight.shape())?;
    let dtype = op.out_dtype.unwrap_or(x.dtype());
    let (mut x, weight) = (geometry.data.to_logical(x), geometry.kernel.to_logical(weight));
    for (axis, window) in (2..).zip(&mut geometry.windows) {
        if !dtype.is_float() || window.before.as_const().zip(window.after.as_const()).is_none() {
            x = x.pad(
                axis,
                std::mem::take(&mut window.before),
                std::mem::take(&mut window.after),
                0.0,
            );
        }
    }
    let sizes: Option<Vec<i64>> = geometry.windows.iter().map(|own| own.size.as_const()).collect();
    let result = match sizes {
        Some(sizes) if !dtype.is_float() => {
            by_patches(x.cast(dtype), weight.cast(dtype), (&geometry.windows, &sizes), op.groups)
        }
        _ => x.apply_with(
            Convolution {
                out_dtype: op.out_dtype,
                ..Convolution::sliding(&geometry.windows, op.groups)?
            },
            &[weight],
        ),
    };
    geometry.out.to_stored(result)
}

/// A convolution with no padding, as a product with a slice of `x` for each cell of the window.
fn by_patches<'f>(
    x: Value<'f>,
    weight: Value<'f>,
    (windows, sizes): (&[Window], &[i64]),
    groups: i64,
) -> Value<'f> {
    let places: Vec<Dim> =
        windows.iter().zip(x.dims_from(2)).map(|(own, extent)| own.count(&extent, false)).collect();
    let slice = |mut cell: i64| {
        let mut slice = Slice::whole(&x.ty());
        for (axis, window) in windows.iter().enumerate().rev() {
            slice.begin[axis + 2] = (cell % sizes[axis] * window.dilation).into();
            (slice.size[axis + 2], slice.strides[axis + 2]) = (places[axis].clone(), window.stride);
            cell /= sizes[axis];
        }
        x.apply(slice)
    };
    let cells: Vec<Value> = (0..sizes.iter().product()).map(slice).collect();
    let (depth, [batch, channels]) =
        (weight.dims_from(1).iter().product::<Dim>(), [x.dim(0), weight.dim(0)]);
    let patches = x.builder().stack(&cells, 2).reshape(&[
        batch.clone(),
        groups.into(),
        depth.clone(),
        places.iter().product(),
    ]);
    let product =
        weight.reshape(&[groups.into(), channels.floor_div(groups), depth]).matmul(patches);
    product.reshape(&[vec![batch, channels], places].concat())
}

/// The weights stay packed in the file, and a runtime unpacks them when it loads that.
fn block_matmul<'f>(
    op: &BlockMatmul,
    x: Value<'f>,
    [codes, scales, zeros]: [Value<'f>; 3],
) -> Value<'f> {
    let shifts = (x.builder().iota(&(8 / op.bits).into()) * op.bits).cast(DType::U8).unsqueeze(1);
    let codes = codes
        .unsqueeze(2)
        .binary(BinaryKind::RightShift, shifts)
        .cast(DType::I32)
        .binary(BinaryKind::Mod, 1i64 << op.bits);
    let zeros = zeros.broadcast_to(&scales.shape());
    let [scales, zeros] = [scales, zeros].map(|own| own.cast(x.widen().dtype()).unsqueeze(1));
    let weights = ((codes.merge_axes(1, 2).cast(scales.dtype()) - zeros) * scales)
        .merge_axes(0, 2)
        .slice(0, 0, x.dim(-1));
    x.widen().unsqueeze(-2).matmul(weights).squeeze(-2).cast(x.dtype())
}

/// A running total other than a sum, as a loop.
fn scan(b: &mut Builder, op: &Scan, x: NodeId) -> Built {
    let (axis, ty) = (op.axis.unwrap_or(0), b.tensor(x)?);
    let start = if op.kind == ScanKind::Product { 1.0 } else { f64::NEG_INFINITY };
    let start =
        b.full(&ty.without_axes(&[axis as usize]).with_dtype(ty.dtype.arithmetic()), start)?;
    let passes = b.dimension(&ty.shape[axis as usize])?;
    let mut open = b.open_loop(Some(passes), &[start]);
    let total = open.variables[0];
    let next = b.compose(&[x, open.pass, total], |_, [x, pass, total]| {
        let element = x.take(pass, axis).widen();
        if op.kind == ScanKind::Product {
            return total * element;
        }
        let (high, low) = (total.maximum(element), total.minimum(element));
        high + high.eq(low).select(high.like(0.0), low - high).exp().unary(UnaryKind::Log1p)
    })?;
    let (carried, stacked) =
        (Vec::from_iter(next), Vec::from_iter(if op.exclusive { Some(total) } else { next }));
    let Some(repeated) = b.close_loop(&mut open, Pass { carried, stacked, condition: None })?
    else {
        return Ok(None);
    };
    b.compose(&repeated.stacks, |_, [all]| all.move_axis(0, axis).cast(ty.dtype))
}

/// All rows go down all trees together, one level in each pass of a loop.
fn forest(b: &mut Builder, op: &Forest, operands: &[NodeId]) -> Built {
    let &[keys, nodes, groups, votes] = operands else { return Ok(None) };
    let passes = b.compose(&[groups], |_, [groups]| {
        groups.pick(1, 0).max(&[0]).reshape(&[]).cast(DType::I64)
    })?;
    let roots = b.compose(&[keys, groups], |_, [keys, groups]| {
        let roots = groups.slice(1, 2, groups.dim(1)).flatten().cast(DType::I64);
        roots.broadcast_to(&[keys.dim(0), roots.dim(0)])
    })?;
    let mut open = b.open_loop(passes, roots.as_slice());
    let next = b.compose(&[keys, nodes, open.variables[0]], |_, [keys, nodes, places]| {
        let [column, least, width, child] =
            [0, 1, 2, 3].map(|field| nodes.pick(1, field).rows_at(places));
        // With its sign bit turned, a number compares as if it had none.
        let [offset, width] = [keys.gather(column.cast(DType::I64), 1) - least, width]
            .map(|own| own + Scalar::lowest(keys.dtype()).to_i64());
        child.cast(DType::I64) + offset.gt(width).cast(DType::I64)
    })?;
    let pass = Pass { carried: Vec::from_iter(next), stacked: Vec::new(), condition: None };
    let Some(walked) = b.close_loop(&mut open, pass)? else { return Ok(None) };
    b.compose(&[nodes, groups, votes, walked.last[0]], |builder, [nodes, groups, votes, leaves]| {
        let cast =
            votes.rows_at(nodes.pick(1, 1).rows_at(leaves).cast(DType::I64)).merge_axes(1, 2);
        let firsts = groups.pick(1, 1).repeat(0, groups.dim(1) - 2).cast(DType::I64);
        let targets = (firsts.unsqueeze(1) + builder.iota(&votes.dim(1)))
            .flatten()
            .broadcast_to(&cast.shape());
        let reduction = match op.combine {
            Vote::Min => ScatterMode::Min,
            Vote::Max => ScatterMode::Max,
            _ => ScatterMode::Add,
        };
        let none = builder.full(
            &[leaves.dim(0), op.targets.into()],
            votes.dtype(),
            op.combine.identity(votes.dtype()).to_f64(),
        );
        none.apply_with(ScatterElements { axis: 1, reduction }, &[targets, cast])
    })
}
