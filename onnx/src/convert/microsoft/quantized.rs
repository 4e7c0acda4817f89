//! Products with weights of a few bits, and operators on quantised tensors.

use super::attention::{rounded, self_attention};
use super::fused::embed_layer_normalization;
use crate::convert::packing::bit_fields;
use crate::convert::pool::{average_pool, over_space};
use crate::convert::quantize::{dequantize_linear, quantize_linear};
use crate::convert::recurrent::lstm;
use crate::converter::prelude::*;
use crate::shared::activations::{leaky_relu, softmax};
use crate::shared::arithmetic::{biased, with_vectors};
use crate::shared::axes::parts;
use crate::shared::quantized::{
    dequantized, dynamic_product, integer_product, quantized, real_product, requantized,
};

fn bits(n: &Node) -> Result<u8, TypeError> {
    let bits = n.int("bits").unwrap_or(4);
    require!([2, 4, 8].contains(&bits), "only 2, 4 and 8 bits are supported, not {bits}");
    Ok(bits as u8)
}

fn matmul_n_bits<'f>(n: &Node<'f>) -> One<'f> {
    let ([x, packed, scales], bits) = (n.inputs(), bits(n)?);
    let [depth, columns, block] = [
        n.required("K", Node::count)?,
        n.required("N", Node::count)?,
        n.required("block_size", Node::count)?,
    ];
    require!(
        block % 8 == 0 && !n.flag("weight_prepacked"),
        "its blocks must be multiples of 8, and not prepacked"
    );
    let (dtype, bias) = (x.dtype(), n.optional(5));
    let x = x.split_axis(-1, &[depth.into()]).widen();
    if packed.size() == Dim::ZERO {
        // Empty weights stand for a projection that the model leaves out.
        (3..5).for_each(|unused| drop(n.item(unused)));
        let shape = x.ty().with_extent(x.axis(-1), columns).shape;
        return Ok(biased(x.like(0.0).broadcast_to(&shape), bias).cast(dtype));
    }
    let blocks = Dim::from(depth).ceil_div(block);
    let per_column =
        |table: Value<'f>| table.reshape(&[columns.into(), table.size().floor_div(columns)]);
    let zeros = match n.optional(3) {
        Some(zeros) if zeros.dtype() == DType::U8 => {
            bit_fields(per_column(zeros), bits).slice(1, 0, &blocks).move_axis(0, 1)
        }
        Some(zeros) => per_column(zeros).move_axis(0, 1),
        None => x.like(f64::from(1 << (bits - 1))),
    };
    let packed =
        packed.reshape(&[columns.into(), blocks.clone(), (block * i64::from(bits) / 8).into()]);
    let scales = per_column(scales).move_axis(0, 1);
    let product = match n.optional(4) {
        // Each row names its own block, so the weights cannot stay packed.
        Some(groups) => {
            let groups = n.below("g_idx", groups.slice(0, 0, depth), &blocks);
            let codes =
                bit_fields(packed.merge_axes(1, 2), bits).slice(1, 0, depth).move_axis(0, 1);
            let [zeros, scales] = [zeros.broadcast_to(&scales.shape()), scales]
                .map(|table| table.cast(x.dtype()).rows_at(groups));
            let weights = (codes.cast(x.dtype()) - zeros) * scales;
            with_vectors(x, weights, Value::matmul)
        }
        None => x.pad(-1, 0, blocks * block - depth, 0.0).apply_with(
            ops::BlockMatmul { bits: bits.into(), may_round: n.int("accuracy_level") == Some(4) },
            &[packed.move_axis(0, 2), scales, zeros],
        ),
    };
    Ok(biased(product, bias).cast(dtype))
}

fn gather_block_quantized<'f>(n: &Node<'f>) -> One<'f> {
    let ([table, indices, scales], bits) = (n.inputs(), bits(n)?);
    let (gathered, blocked) = (
        table.axis(n.int("gather_axis").unwrap_or(0)),
        table.axis(n.int("quantize_axis").unwrap_or(1)),
    );
    require!(
        gathered != blocked && blocked + 1 == table.rank(),
        "only blocks along the last axis are supported"
    );
    let block = n.count("block_size").unwrap_or(128);
    // A table of 4-bit integers has one to an element. One of bytes holds packed fields.
    let is_packed = table.dtype().bits() >= 8;
    // Unlike in `Gather`, an index out of range gives zeros.
    let (indices, extent) = (indices.cast(DType::I64), table.dim(gathered));
    let is_inside = indices.lt(&extent) & indices.ge(&-extent);
    let indices = is_inside.select(indices, 0);
    let rows = |table: Value<'f>| {
        if is_packed {
            bit_fields(table.take(indices, gathered), bits)
        } else {
            table.take(indices, gathered)
        }
    };
    let codes = rows(table);
    let spread = |parameter: Value<'f>| parameter.repeat(-1, block).slice(-1, 0, codes.dim(-1));
    let middle = is_packed.then(|| codes.like(f64::from(1 << (bits - 1))));
    let zeros = n.optional(3).map(|zeros| spread(rows(zeros))).or(middle);
    let values = dequantized(codes, spread(scales.take(indices, gathered)), zeros);
    Ok(is_inside.along(gathered, values.rank()).select(values, 0.0).cast(scales.dtype()))
}

fn dynamic_quantize_matmul<'f>(n: &Node<'f>) -> One<'f> {
    let [x, matrix, scale] = n.inputs();
    let product = dynamic_product(x.widen(), [matrix, scale], n.optional(3));
    Ok(biased(product, n.optional(4)).cast(x.dtype()))
}

fn matmul_integer_to_float<'f>(n: &Node<'f>) -> One<'f> {
    let [a, b, a_scale, b_scale] = n.inputs();
    let product = real_product([a, a_scale], n.optional(4), [b, b_scale], n.optional(5));
    Ok(biased(product, n.optional(6)).cast(b_scale.dtype()))
}

fn quantized_attention<'f>(n: &Node<'f>) -> Many<'f> {
    let [x, weight, bias, x_scale, weight_scale] = n.inputs();
    let all = real_product([x, x_scale], n.optional(6), [weight, weight_scale], n.optional(7))
        + bias.widen();
    let project = |nth: usize, widths: &[Dim]| parts(all, 2, widths)[nth];
    let results = self_attention(n, project, n.optional(5), n.optional(8), None)?;
    Ok(rounded(results, bias.dtype()))
}

/// The scales of the five tables follow the mask, and then their zero points.
fn quantized_embedding<'f>(n: &Node<'f>) -> Many<'f> {
    embed_layer_normalization(n, None, |table, rows| {
        dequantized(rows, n.input(table + 6), n.optional(table + 11))
    })
}

fn quantized_gemm<'f>(n: &Node<'f>) -> One<'f> {
    let [a, a_scale, a_zero, b, b_scale, b_zero] = n.inputs();
    let [a, b] = [(a, "transA"), (b, "transB")]
        .map(|(matrix, name)| if n.flag(name) { matrix.transpose(&[1, 0]) } else { matrix });
    let (sums, scale) = (
        biased(integer_product(a, Some(a_zero), b, Some(b_zero)), n.optional(6)),
        a_scale * b_scale * n.float_or("alpha", 1.0),
    );
    Ok(match n.optional(7) {
        Some(out_scale) => requantized(sums, scale, out_scale, n.input(8)),
        None => sums.cast(DType::F32) * scale,
    })
}

/// The real numbers of the input at `first`, whose scale and zero point follow it.
fn real<'f>(n: &Node<'f>, first: usize) -> Value<'f> {
    dequantized(
        n.input(first),
        n.input(first + 1).reshape(&[]),
        n.optional(first + 2).map(|zero| zero.reshape(&[])),
    )
}

/// `x` under the scale at `first` and the zero point after it, in the type of the input `like`.
fn stored<'f>(n: &Node<'f>, x: Value<'f>, first: usize, like: usize) -> One<'f> {
    Ok(quantized(
        x,
        n.input(first).reshape(&[]),
        n.optional(first + 1).map_or(n.input(like).like(0.0), |zero| zero.reshape(&[])),
    ))
}

fn qlinear_pool<'f>(n: &Node<'f>, pool: impl FnOnce(Value<'f>) -> One<'f>) -> One<'f> {
    let channels = if n.flag("channels_last") { -1 } else { 1 };
    stored(n, pool(real(n, 0).move_axis(channels, 1))?.move_axis(1, channels), 3, 0)
}

fn qlinear_concat<'f>(n: &Node<'f>) -> One<'f> {
    let parts: Vec<Value> = (2..n.input_count()).step_by(3).map(|first| real(n, first)).collect();
    stored(n, n.builder.concatenate(&parts, n.required("axis", Node::int)?), 0, 2)
}

fn qlinear_softmax<'f>(n: &Node<'f>) -> One<'f> {
    let x = real(n, 0);
    let axis = x.axis(n.int("axis").unwrap_or(-1));
    let rows = if n.required("opset", Node::int)? < 13 {
        x.merge_axes(axis, x.rank().saturating_sub(axis))
    } else {
        x
    };
    stored(n, softmax(rows, axis as i64).reshape(&x.shape()), 3, 0)
}

/// `accuracy_level` allows narrower arithmetic, and does not ask for it.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("DequantizeLinear", 1, "axis", dequantize_linear),
    many("DynamicQuantizeLSTM", 1, "activation_alpha activation_beta activations clip direction hidden_size input_forget", |n| lstm(n, true)),
    one("DynamicQuantizeMatMul", 1, "", dynamic_quantize_matmul),
    one("GatherBlockQuantized", 1, "bits block_size gather_axis quantize_axis", gather_block_quantized),
    one("MatMulIntegerToFloat", 1, "", matmul_integer_to_float),
    one("MatMulNBits", 1, "K N accuracy_level bits block_size weight_prepacked", matmul_n_bits),
    many("QAttention", 1, "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional", quantized_attention),
    many("QEmbedLayerNormalization", 1, "epsilon mask_index_type", quantized_embedding),
    one("QGemm", 1, "alpha transA transB", quantized_gemm),
    one("QLinearAdd", 1, "", |n| stored(n, real(n, 0) + real(n, 3), 6, 0)),
    one("QLinearAveragePool", 1, "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides", |n| qlinear_pool(n, |x| average_pool(n, x))),
    one("QLinearConcat", 1, "axis", qlinear_concat),
    one("QLinearGlobalAveragePool", 1, "channels_last", |n| qlinear_pool(n, |x| Ok(over_space(x, ops::ReduceKind::Mean)))),
    one("QLinearLeakyRelu", 1, "alpha", |n| stored(n, leaky_relu(real(n, 0), n.float_or("alpha", 0.01)), 3, 0)),
    one("QLinearMul", 1, "", |n| stored(n, real(n, 0) * real(n, 3), 6, 0)),
    one("QLinearSigmoid", 1, "", |n| stored(n, real(n, 0).sigmoid(), 3, 0)),
    one("QLinearSoftmax", 1, "axis opset", qlinear_softmax),
    one("QLinearWhere", 1, "", |n| stored(n, n.input(0).select(real(n, 1), real(n, 4)), 7, 1)),
    one("QuantizeLinear", 1, "axis", quantize_linear),
];
