//! Merges products and convolutions that share their input, such as the three projections before attention.
//!
//! One wider product has fewer kernels to start and more tiles to share out. Its parts are slices,
//! which are free only for consumers that take strided views. So products that are about to be cut into
//! heads are always merged, and others only if that repays a copy of each part: when they are too
//! narrow to fill vectors, or when Winograd's transform of the input is shared.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::ops::{Binary, BinaryKind, Convolution, Matmul, Slice};
use tenon_relay::optimizer::estimated_time;
use tenon_relay::{Builder, Copies, Dataflow, Dim, Error, Graph, NodeId, Op, TensorType};
use tenon_te::Target;

use crate::constness::is_constant;

/// The share of their estimated time that siblings may take as one.
const MOST_TIME: f64 = 0.9;

/// A product with a constant weight, and the constant bias that is added to it.
struct Projection {
    weight: NodeId,
    bias: Option<NodeId>,
    result: NodeId,
}

/// Projections of one input by one operator.
struct Family {
    op: Op,
    x: NodeId,
    /// The axis of the output channels in a weight, and in a result.
    channels: [usize; 2],
    is_cut_into_heads: bool,
    members: Vec<Projection>,
}

/// The same program with sibling products as one.
pub fn merge_siblings(flow: Dataflow, target: &Target) -> Result<Dataflow, Error> {
    let graph = &flow.graph;
    let mut constant: Vec<bool> = Vec::with_capacity(graph.len());
    graph.iter().for_each(|(_, node)| {
        constant.push(is_constant(node, &|operand| constant[operand.index()]))
    });
    let mut families = families(&flow, &constant);
    families
        .retain(|own| own.members.len() > 1 && (own.is_cut_into_heads || own.pays(graph, target)));
    if families.is_empty() {
        return Ok(flow);
    }

    let family_of: FxHashMap<NodeId, &Family> = families
        .iter()
        .flat_map(|own| own.members.iter().map(move |member| (member.result, own)))
        .collect();
    let (mut b, mut copies) = (Builder::expanding(), Copies::default());
    // Constants come first, so that every sibling's weight is there when the first is reached.
    let (constants, others): (Vec<_>, Vec<_>) =
        graph.iter().partition(|(id, _)| constant[id.index()]);
    for (id, node) in constants.into_iter().chain(others) {
        b.set_origin(node.origin.clone());
        match family_of.get(&id) {
            _ if copies.get(id).is_some() => {}
            Some(family) => {
                let parts = family.merged(&mut b, &copies)?;
                family
                    .members
                    .iter()
                    .zip(parts)
                    .for_each(|(own, part)| copies.insert(own.result, part));
            }
            None => copies.insert(id, b.push(copies.kind(node), node.ty.clone())),
        }
    }
    Ok(b.finish_dataflow(&copies.all(&flow.parameters), &copies.all(&flow.results)))
}

/// The axis of the output channels in the weight and in the result, if the weights can be joined there.
fn channels(op: &Op, weight: &TensorType, result: &TensorType) -> Option<[usize; 2]> {
    if let Some(product) = op.downcast_ref::<Matmul>() {
        return (weight.rank() == 2)
            .then(|| [usize::from(!product.transpose_b), result.rank() - 1]);
    }
    let Convolution { groups, data_layout, kernel_layout, out_layout, .. } = op.downcast_ref()?;
    (*groups == 1 && [data_layout, kernel_layout, out_layout].iter().all(|own| own.is_none()))
        .then_some([0, 1])
}

fn families(flow: &Dataflow, constant: &[bool]) -> Vec<Family> {
    let (graph, uses) = (&flow.graph, flow.use_counts());
    // For a tensor that is only added to a constant, that constant and the sum.
    let (mut biases, mut cut) = (FxHashMap::default(), FxHashSet::default());
    for (id, node) in graph.iter() {
        match node.as_call() {
            Some((op, &[a, b])) if op.downcast_ref() == Some(&Binary { kind: BinaryKind::Add }) => {
                let (x, bias) = if constant[a.index()] { (b, a) } else { (a, b) };
                if constant[bias.index()] && uses[x.index()] == 1 {
                    biases.insert(x, (bias, id));
                }
            }
            Some((op, &[x])) if op.is_view() && uses[x.index()] == 1 => {
                cut.extend(
                    (graph.tensor_type(id).rank() > graph.tensor_type(x).rank()).then_some(x),
                );
            }
            _ => {}
        }
    }
    let (mut families, mut numbers) = (Vec::new(), FxHashMap::default());
    for (id, node) in graph.iter().filter(|(id, _)| !constant[id.index()]) {
        let (Some((op, &[x, weight])), Some(ty)) = (node.as_call(), node.ty.as_tensor()) else {
            continue;
        };
        let of_weight = graph.tensor_type(weight);
        let Some(channels) = channels(op, of_weight, ty).filter(|_| constant[weight.index()])
        else {
            continue;
        };
        let mut per_channel = vec![Dim::ONE; ty.rank() - channels[1]];
        per_channel[0] = ty.shape[channels[1]].clone();
        let biased = biases.get(&id).filter(|own| graph.tensor_type(own.0).shape == per_channel);
        let (bias, result) = biased.map_or((None, id), |&(bias, sum)| (Some(bias), sum));
        let is_cut_into_heads = op.is::<Matmul>() && cut.contains(&result);
        let key =
            (op, x, of_weight.without_axes(&channels[..1]), bias.is_some(), is_cut_into_heads);
        let number = *numbers.entry(key).or_insert_with(|| {
            families.push(Family {
                op: op.clone(),
                x,
                channels,
                is_cut_into_heads,
                members: Vec::new(),
            });
            families.len() - 1
        });
        families[number].members.push(Projection { weight, bias, result });
    }
    families
}

impl Family {
    fn pays(&self, graph: &Graph, target: &Target) -> bool {
        let ty = |id: NodeId| graph.tensor_type(id).clone();
        let time =
            |weight, result| estimated_time(&self.op, &[ty(self.x), weight], &[result], target);
        let apart: f64 = self.members.iter().map(|own| time(ty(own.weight), ty(own.result))).sum();
        let ([row, channel], first) = (self.channels, &self.members[0]);
        let all = self.members.iter().fold(Dim::ZERO, |all, own| all + &ty(own.weight).shape[row]);
        let copy = |own: &Projection| {
            let part = [ty(own.result)];
            estimated_time(&Slice::whole(&part[0]).into(), &part, &part, target)
        };
        let together = time(
            ty(first.weight).with_extent(row, &all),
            ty(first.result).with_extent(channel, &all),
        );
        together + self.members.iter().map(copy).sum::<f64>() <= MOST_TIME * apart
    }

    /// The result of each member, as a slice of one product.
    fn merged(&self, b: &mut Builder, copies: &Copies) -> Result<Vec<NodeId>, Error> {
        let [row, channel] = self.channels;
        let weights: Vec<NodeId> =
            self.members.iter().map(|member| copies[member.weight]).collect();
        let weight = b.concatenate(&weights, row)?;
        let mut whole = b.call(self.op.clone(), &[copies[self.x], weight])?;
        let biases = self.members.iter().map(|member| Some(copies[member.bias?]));
        if let Some(biases) = biases.collect::<Option<Vec<_>>>() {
            let bias = b.concatenate(&biases, 0)?;
            whole = b.add(whole, bias)?;
        }
        let mut start = Dim::ZERO;
        let part = |&weight: &NodeId| {
            let size = b.tensor(weight)?.shape[row].clone();
            start = &start + &size;
            b.slice_axis(whole, channel, &start - &size, size)
        };
        weights.iter().map(part).collect()
    }
}
