//! `MatMulBnb4`: weights whose codes stand for one of 16 numbers, times their block's greatest.

use crate::convert::packing::bit_fields;
use crate::converter::prelude::*;
use crate::shared::arithmetic::with_vectors;

/// The magnitudes of FP4, in twelfths. The highest bit is the sign.
const FP4: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];
/// The quantiles of a normal distribution that NF4 has (Dettmers et al., "QLoRA", appendix E).
const NF4: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

fn matmul_bnb4<'f>(n: &Node<'f>) -> One<'f> {
    let [x, bytes, greatest] = n.inputs();
    let (depth, columns) =
        (Dim::from(n.required("K", Node::count)?), Dim::from(n.required("N", Node::count)?));
    let table: Vec<f32> = match n.required("quant_type", Node::int)? {
        0 => [12.0, -12.0].iter().flat_map(|unit| FP4.map(|own| own / unit)).collect(),
        1 => NF4.into(),
        other => return Err(Fault::Here(format!("quant_type must be 0 or 1, not {other}"))),
    };
    let size = &depth * &columns;
    // The first of two codes is in the high bits.
    let codes = bit_fields(bytes.flatten().unsqueeze(1), 4).flip(1).flatten().slice(0, 0, &size);
    let scales = greatest
        .widen()
        .flatten()
        .repeat(0, n.required("block_size", Node::count)?)
        .slice(0, 0, &size);
    let weights = n.builder.constant(Array::vector(table)).take(codes.cast(DType::I32), 0) * scales;
    let weights = weights.reshape(&[columns, depth]);
    let weights = if n.int("transB") == Some(0) { weights } else { weights.move_axis(0, 1) };
    Ok(with_vectors(x.widen(), weights, Value::matmul).cast(x.dtype()))
}

pub(super) const CONVERTERS: &[Converter] =
    &[one("MatMulBnb4", 1, "K N block_size quant_type training_mode transB", matmul_bnb4)];
