//! Keys and values as they lie in memory, behind the transposes, repeats and casts that lead to attention.

use te::{ExprKind, Var};
use tenon_relay::computation_of;
use tenon_relay::ops::prelude::*;

use crate::selection::Selection;

/// A longer way is not followed.
const MOST_STEPS: usize = 12;

/// A tensor that holds keys or values.
pub(super) struct Source {
    pub node: NodeId,
    /// What each of its axes is: 0 to 3 for the batch, the head, the position and the feature. Any
    /// other number is for an axis of extent 1.
    pub roles: Vec<i64>,
    /// How many heads of the queries share each of its own.
    pub group: i64,
}

/// The tensors that `node` only rearranges or widens, and that have the features last. The furthest
/// comes first. `roles` are those of its own axes.
pub(super) fn sources(selection: &Selection, mut node: NodeId, roles: [usize; 4]) -> Vec<Source> {
    let shape = selection.tensor_type(node).shape;
    let extents = roles.map(|role| shape[role].clone());
    let axes = extents
        .each_ref()
        .map(|own| if *own == Dim::ONE { Dim::ZERO } else { Dim::from(Var::axis("i", own)) });
    let (mut at, mut found) = (roles.map(|role| axes[role].clone()).to_vec(), Vec::new());
    for _ in 0..MOST_STEPS {
        found.extend(as_source(selection, node, &at, (&axes, &extents)));
        let Some(earlier) = step_back(selection, node, &at) else { break };
        (node, at) = earlier;
    }
    found.reverse();
    found
}

fn as_source(
    selection: &Selection,
    node: NodeId,
    at: &[Dim],
    (axes, extents): (&[Dim; 4], &[Dim; 4]),
) -> Option<Source> {
    let (heads, mut roles) = (extents[1].as_const()?, Vec::new());
    let mut group = heads;
    for (coordinate, extent) in at.iter().zip(&selection.tensor_type(node).shape) {
        let own = [0, 2, 3].into_iter().find(|&n| (&axes[n], &extents[n]) == (coordinate, extent));
        roles.push(match own {
            _ if *extent == Dim::ONE => -1,
            Some(role) => role as i64,
            None => {
                let count = extent.as_const().filter(|&count| count > 0 && heads % count == 0)?;
                group = heads / count;
                (*coordinate == axes[1].floor_div(group)).then_some(1)?
            }
        });
    }
    (roles.last() == Some(&3)).then_some(Source { node, roles, group })
}

/// The element of its operand that an element of `node` is.
fn step_back(selection: &Selection, node: NodeId, at: &[Dim]) -> Option<(NodeId, Vec<Dim>)> {
    let (op, &[operand]) = selection.graph()[node].as_call()? else { return None };
    let types = [selection.graph()[operand].ty.as_tensor()?.clone(), selection.tensor_type(node)];
    if ![types[0].dtype, types[0].dtype.arithmetic()].contains(&types[1].dtype) {
        return None;
    }
    let computation = computation_of(op, &types[..1], &types[1..]).ok()?;
    let compute = computation.outputs[0].as_compute()?;
    let ExprKind::Read(source, from) = compute.as_element()?.kind() else { return None };
    let given = |var: &Var| Some(at[compute.axes.iter().position(|axis| axis == var)?].clone());
    let from = from.iter().map(|own| own.substitute(&given)).collect();
    (*source == computation.inputs[0]).then_some((operand, from))
}
