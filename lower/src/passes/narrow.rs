//! Rounds the operands of `float32` products to `bfloat16`, for a caller who has asked for that.

use tenon_relay::ops::{Convolution, Matmul};
use tenon_relay::{Builder, Copies, Dataflow, Error, Op};
use tenon_te::DType;

/// The same product with `float32` sums, whatever its operands are.
fn with_wide_sums(op: &Op) -> Option<Op> {
    let out_dtype = Some(DType::F32);
    let matmul = op.downcast_ref().map(|own: &Matmul| Matmul { out_dtype, ..own.clone() }.into());
    matmul.or_else(|| {
        op.downcast_ref().map(|own: &Convolution| Convolution { out_dtype, ..own.clone() }.into())
    })
}

/// The graph in which each matrix product and convolution of `float32` multiplies `bfloat16`.
pub fn narrow_products(flow: &Dataflow) -> Result<Dataflow, Error> {
    let (mut builder, mut copies) = (Builder::expanding(), Copies::default());
    let is_single = |id| flow.graph[id].ty.as_tensor().is_some_and(|ty| ty.dtype == DType::F32);
    for (id, node) in flow.graph.iter() {
        builder.set_origin(node.origin.clone());
        let product = node
            .as_call()
            .filter(|(_, operands)| is_single(id) && operands.iter().all(|&own| is_single(own)));
        let copy = match product.and_then(|(op, operands)| Some((with_wide_sums(op)?, operands))) {
            Some((op, operands)) => {
                let narrow = operands.iter().map(|&own| builder.cast(copies[own], DType::BF16));
                let narrow = narrow.collect::<Result<Vec<_>, _>>()?;
                builder.call(op, &narrow)?
            }
            None => builder.push(copies.kind(node), node.ty.clone()),
        };
        copies.insert(id, copy);
    }
    Ok(builder.finish_dataflow(&copies.all(&flow.parameters), &copies.all(&flow.results)))
}
