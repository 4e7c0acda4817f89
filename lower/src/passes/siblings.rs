//! Merges products that share their left operand, such as the three projections before attention.
//!
//! One wider product has fewer kernels to start and more tiles to share out. Its parts are slices,
//! which are free only for consumers that take strided views, so only products that are about to be
//! cut into heads are merged.

use rustc_hash::FxHashMap;
use tenon_relay::ops::{Binary, BinaryKind, Matmul};
use tenon_relay::{Builder, Copies, Dataflow, Dim, Error, NodeId, Op};

use crate::constness::is_constant;

/// A product with a constant matrix, and the constant bias that is added to it.
struct Projection {
    weight: NodeId,
    bias: Option<NodeId>,
    result: NodeId,
}

/// The same program with sibling products as one.
pub fn merge_siblings(flow: Dataflow) -> Result<Dataflow, Error> {
    let graph = &flow.graph;
    let mut constant: Vec<bool> = Vec::with_capacity(graph.len());
    graph.iter().for_each(|(_, node)| {
        constant.push(is_constant(node, &|operand| constant[operand.index()]))
    });
    let families = families(&flow, &constant);
    if families.is_empty() {
        return Ok(flow);
    }

    let family_of: FxHashMap<NodeId, usize> = families
        .iter()
        .enumerate()
        .flat_map(|(number, (.., members))| {
            members.iter().map(move |member| (member.result, number))
        })
        .collect();
    let (mut b, mut copies) = (Builder::expanding(), Copies::default());
    // Constants come first, so that every sibling's weight is there when the first is reached.
    let (constants, others): (Vec<_>, Vec<_>) =
        graph.iter().partition(|(id, _)| constant[id.index()]);
    for (id, node) in constants.into_iter().chain(others) {
        b.set_origin(node.origin.clone());
        match family_of.get(&id) {
            _ if copies.get(id).is_some() => {}
            Some(&number) => {
                let (op, x, members) = &families[number];
                let parts = merged(&mut b, op, copies[*x], members, &copies)?;
                members
                    .iter()
                    .zip(parts)
                    .for_each(|(member, part)| copies.insert(member.result, part));
            }
            None => copies.insert(id, b.push(copies.kind(node), node.ty.clone())),
        }
    }
    Ok(b.finish_dataflow(&copies.all(&flow.parameters), &copies.all(&flow.results)))
}

/// Each operator and left operand that several projections share.
fn families(flow: &Dataflow, constant: &[bool]) -> Vec<(Op, NodeId, Vec<Projection>)> {
    let (graph, uses) = (&flow.graph, flow.use_counts());
    let call_of =
        |id: NodeId| graph[id].as_call().filter(|_| uses[id.index()] == 1 && !constant[id.index()]);
    let projection = |result: NodeId| {
        let (product, bias) = match call_of(result)? {
            (op, &[a, b]) if op.downcast_ref() == Some(&Binary { kind: BinaryKind::Add }) => {
                if constant[a.index()] {
                    (b, Some(a))
                } else {
                    (a, Some(b))
                }
            }
            _ => (result, None),
        };
        let (op, &[x, weight]) = call_of(product).filter(|(op, _)| op.is::<Matmul>())? else {
            return None;
        };
        let columns = graph.tensor_type(result).shape.last()?;
        let fits = |bias: NodeId| {
            constant[bias.index()] && graph.tensor_type(bias).shape == std::slice::from_ref(columns)
        };
        (constant[weight.index()] && graph.tensor_type(weight).rank() == 2 && bias.is_none_or(fits))
            .then_some((op, x, Projection { weight, bias, result }))
    };
    let (mut families, mut numbers) = (Vec::new(), FxHashMap::default());
    for (id, node) in graph.iter() {
        let Some((_, &[operand])) = node.as_call().filter(|(op, _)| op.is_view()) else { continue };
        let splits_columns = graph.tensor_type(id).rank() > graph.tensor_type(operand).rank();
        if let Some((op, x, member)) = projection(operand).filter(|_| splits_columns) {
            let number = *numbers.entry((op, x, member.bias.is_some())).or_insert_with(|| {
                families.push((op.clone(), x, Vec::new()));
                families.len() - 1
            });
            families[number].2.push(member);
        }
    }
    families.retain(|(.., members)| members.len() > 1);
    families
}

/// The result of each member, as a slice of one product.
fn merged(
    b: &mut Builder,
    op: &Op,
    x: NodeId,
    members: &[Projection],
    copies: &Copies,
) -> Result<Vec<NodeId>, Error> {
    let columns =
        usize::from(!op.downcast_ref::<Matmul>().is_some_and(|product| product.transpose_b));
    let weights: Vec<NodeId> = members.iter().map(|member| copies[member.weight]).collect();
    let weight = b.concatenate(&weights, columns)?;
    let mut whole = b.call(op.clone(), &[x, weight])?;
    if let Some(biases) =
        members.iter().map(|member| Some(copies[member.bias?])).collect::<Option<Vec<_>>>()
    {
        let bias = b.concatenate(&biases, 0)?;
        whole = b.add(whole, bias)?;
    }
    let (last, mut start) = (b.tensor(whole)?.rank() - 1, Dim::ZERO);
    let part = |&weight: &NodeId| {
        let size = b.tensor(weight)?.shape[columns].clone();
        start = &start + &size;
        b.slice_axis(whole, last, &start - &size, size)
    };
    weights.iter().map(part).collect()
}
