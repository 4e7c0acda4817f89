//! Finds out, by trying operands of a few types, what a call in a user's pattern can match.

use tenon_te::DType;

use super::CallForm;
use crate::{Builder, Definition, NodeId, TensorType, TypeError};

/// The name that a call of `definition` has by the time that it is matched, or why it never would be.
pub(super) fn matched_name(
    definition: &Definition,
    call: &CallForm,
    is_expanded: bool,
) -> Result<String, String> {
    let Ok(op) = definition.instantiate(&call.literals()) else {
        return Ok(definition.name.clone());
    };
    let (mut primitives, mut arity) = (Vec::new(), None);
    let dtypes = [DType::F32, DType::I32, DType::Bool];
    for (dtype, rank) in dtypes.into_iter().flat_map(|dtype| (1..=5).map(move |rank| (dtype, rank)))
    {
        for (other_rank, first) in [(rank, 2), (1, 2), (rank, 1)] {
            let mut b = Builder::expanding();
            let operand = |position| {
                let rank = if position == 0 { rank } else { other_rank };
                let shape = (0..rank).map(|axis| if axis == 0 { first } else { 2 });
                b.variable("x", TensorType::new(shape, dtype))
            };
            let operands: Vec<NodeId> = (0..call.operands.len()).map(operand).collect();
            match b.call(op.clone(), &operands) {
                Ok(result) => match b.node(result).as_call() {
                    Some((own, _)) if own.name() == op.name() || !is_expanded => {
                        return Ok(definition.name.clone());
                    }
                    Some((own, used)) => primitives.push((used == operands).then(|| own.name())),
                    // It does nothing to operands of this type.
                    None if operands.contains(&result) => {}
                    None => primitives.push(None),
                },
                Err(fault) if matches!(*fault.cause, TypeError::Arity { .. }) => {
                    arity = Some(fault.cause)
                }
                Err(_) => {}
            }
        }
    }
    let is_spelt_out = !call.is_open && call.literals().len() == call.attributes.len();
    match (primitives.iter().flatten().next(), arity) {
        (_, Some(fault)) if primitives.is_empty() => Err(fault.to_string()),
        _ if primitives.is_empty() || !is_expanded => Ok(definition.name.clone()),
        (Some(name), _) if is_spelt_out => Ok((*name).to_owned()),
        _ => Err(
            "it is a composite, and rules see what it expands to, as the stage `primitives` shows"
                .to_owned(),
        ),
    }
}
