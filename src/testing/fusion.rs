//! Whether an operator's fusion class is true of its compute.

use tenon_relay::{Builder, Dataflow, Fusion, Op, TensorType, computation_of};
use tenon_te::{Array, Computation, Expr, ExprKind, Index, Tensor};

use super::Failure;
use crate::{Error, Model};

/// Refuses a call of `name` that claims to be element-wise and is not. Rewrites move transposes,
/// slices and broadcasts past such calls, which no example of the operator alone would show.
pub(super) fn check_class(flow: &Dataflow, name: &str) -> Result<(), Failure> {
    for (_, node) in flow.graph.iter() {
        let claims = |(op, _): &(&Op, _)| op.name() == name && op.fusion() == Fusion::Elementwise;
        let Some((op, operands)) = node.as_call().filter(claims) else { continue };
        let operands: Vec<_> =
            operands.iter().map(|&x| flow.graph.tensor_type(x).clone()).collect();
        let results: Vec<_> = node.ty.tensors().into_iter().cloned().collect();
        let computation = computation_of(op, &operands, &results)
            .map_err(|fault| Error::program(fault, &node.origin))?;
        if let Some(reason) = why_not_elementwise(&computation) {
            let message = format!("its fusion class is `Elementwise`, but its compute {reason}");
            return Err(Failure::Mismatch(message));
        }
    }
    Ok(())
}

fn why_not_elementwise(computation: &Computation) -> Option<&'static str> {
    let stages = computation.stages();
    let mut own = stages.iter().filter(|stage| !computation.inputs.contains(stage));
    own.find_map(|stage| {
        let Some(compute) = stage.as_compute().filter(|compute| compute.as_element().is_some())
        else {
            return Some("has a reduction or a loop nest");
        };
        let here: Vec<Index> = compute.axes.iter().cloned().map(Index::from).collect();
        let is_here = |tensor: &Tensor, at: &[Index]| {
            let mut axes = at.iter().zip(tensor.shape()).rev().zip(here.iter().rev());
            at.len() <= here.len()
                && axes.all(|((at, extent), here)| at == here || *extent == Index::ONE)
        };
        let mut reason = None;
        compute.values[0].visit(&mut |expr: &Expr| match expr.kind() {
            ExprKind::Read(tensor, at) if is_here(tensor, at) => {}
            ExprKind::Read(..) => reason = Some("reads an element at another position"),
            _ if expr.indices().iter().any(|index| index.as_const().is_none()) => {
                reason = Some("depends on an element's position, or on the shape");
            }
            _ => {}
        });
        reason
    })
}

/// The model with neighbours for its calls to be fused with and moved past: each input arrives
/// transposed, and each result is read twice. Gives the inputs for that form.
pub(super) fn between_neighbours(
    model: &Model,
    inputs: &[Array],
) -> Result<(Model, Vec<Array>), Error> {
    let module = model.module();
    let mut b = Builder::continuing(&module.graph);
    let (mut parameters, mut arguments, mut transposed) = (Vec::new(), Vec::new(), Vec::new());
    for input in inputs {
        let array = with_axes_reversed(input)?;
        let parameter = b.variable(&format!("t{}", parameters.len()), TensorType::of(&array));
        let order: Vec<usize> = (0..array.shape().len()).rev().collect();
        arguments.push(b.transpose(parameter, &order)?);
        parameters.push(parameter);
        transposed.push(array);
    }
    let called = b.apply(module.functions["main"], &arguments)?;
    let mut results = b.flatten(&[called])?;
    for result in &mut results {
        let is_number = b.binary(crate::ops::BinaryKind::Equal, *result, *result)?;
        *result = b.select(is_number, *result, *result)?;
    }
    let result = b.tuple(&results);
    Ok((Model { module: b.finish(&parameters, result).into(), ..model.clone() }, transposed))
}

fn with_axes_reversed(array: &Array) -> Result<Array, Error> {
    let reversed: Vec<usize> = array.shape().iter().rev().copied().collect();
    Ok(Array::from_fn(array.dtype(), &reversed, |mut position| {
        let mut source = 0;
        for &extent in array.shape() {
            source = source * extent + position % extent;
            position /= extent;
        }
        array.get(source)
    })?)
}
