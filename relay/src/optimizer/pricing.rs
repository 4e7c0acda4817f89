//! What an e-node costs in a program, where it may be folded, fused or held in another layout.

use std::rc::Rc;

use egg::Id;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use tenon_te::Target;

use super::cost::{self, ANY_CALL, CostFunction, Estimate};
use super::graph::{self, ENode, Graph, Head, Signature};
use super::search::{Operand, Takes, Way};
use crate::ops::{BroadcastTo, Convolution, Slice, Transpose};
use crate::{Access, Fusion, Op, TensorType};

/// Work on constants is done once, when compiling, and is shared out over this many runs.
const RUNS: f64 = 2000.0;
/// The time to compile a kernel.
const COMPILING: f64 = 1e6;

/// Where a reader gets a tensor from.
#[derive(Clone, Copy, Default)]
pub(super) struct Source {
    /// Its place among the items that are computed, unless it is a parameter or a constant.
    pub item: Option<usize>,
    /// A run's share of the work of making a constant.
    pub folding: f64,
    is_constant: bool,
    /// Whether it is a reduction or a product, or the epilogue of one.
    is_anchored: bool,
    /// Whether a convolution has left it with its channels last.
    is_turned: bool,
}

/// What is known of a call from its operator and types.
struct Priced {
    estimate: Estimate,
    /// How each operand is read.
    takes: SmallVec<[Takes; 3]>,
    /// The time to move each operand to another layout.
    turning: SmallVec<[f64; 3]>,
}

pub(super) struct Pricing<'a> {
    graph: &'a Graph,
    /// A user's prices, which are taken as they are.
    custom: Option<&'a CostFunction>,
    target: &'a Target,
    calls: FxHashMap<Signature, Rc<Priced>>,
}

fn takes(op: &Op, position: usize, operand: &TensorType, result: &TensorType) -> Takes {
    match (op.fusion(), op.access(position)) {
        // A product packs what it cannot read as it is.
        (Fusion::Contraction, _) => Takes::Strided,
        (Fusion::Opaque, _) | (_, Access::Stored) => Takes::Memory,
        (Fusion::Elementwise, _) if operand.size() == result.size() => Takes::Anchor,
        (Fusion::Elementwise, _) | (_, Access::Repeated | Access::Broadcast | Access::LookedUp) => {
            Takes::Strided
        }
        // The parts of a concatenation are computed in their places.
        (_, Access::Part) => Takes::Anchor,
        (_, Access::Once) => Takes::Inline,
    }
}

/// Whether an operator takes and gives channels that are stored first, and works with them last.
fn turns_channels(op: &Op) -> bool {
    op.downcast_ref::<Convolution>().is_some_and(|own| own.data_layout.is_none())
}

impl<'a> Pricing<'a> {
    pub fn new(graph: &'a Graph, custom: Option<&'a CostFunction>, target: &'a Target) -> Self {
        Pricing { graph, custom, target, calls: FxHashMap::default() }
    }

    fn tensors(&self, classes: &[Id]) -> Vec<TensorType> {
        classes.iter().flat_map(|&class| self.graph[class].data.ty.tensors()).cloned().collect()
    }

    fn priced(&mut self, class: Id, number: usize, children: &[Id]) -> Rc<Priced> {
        let signature = graph::signature(self.graph, number, children);
        if let Some(known) = self.calls.get(&signature) {
            return known.clone();
        }
        let op = &self.graph.analysis.operators[number];
        let (operands, results) = (self.tensors(children), self.tensors(&[class]));
        let free = || operands.iter().map(|_| 0.0).collect();
        let (estimate, turning) = match self.custom {
            Some(cost) => {
                let work = cost(op, &operands, &results, self.target);
                (Estimate { work, write: 0.0, reads: free() }, free())
            }
            None => (
                Estimate::of(op, &operands, &results, self.target),
                operands.iter().map(cost::rearranging).collect(),
            ),
        };
        let takes = |(position, operand)| match &results[..] {
            [result] => takes(op, position, operand, result),
            _ => Takes::Memory,
        };
        let takes = operands.iter().enumerate().map(takes).collect();
        let priced = Rc::new(Priced { estimate, takes, turning });
        self.calls.insert(signature, priced.clone());
        priced
    }

    /// The source of an e-node that no run computes: a parameter, or a constant.
    pub fn given(&mut self, class: Id, node: &ENode, operands: &[Source]) -> Option<Source> {
        let is_constant = self.graph[class].data.is_constant;
        let own = match node.head {
            Head::Leaf(_) => return Some(Source { is_constant, ..Source::default() }),
            _ if !is_constant || operands.iter().any(|own| !own.is_constant) => return None,
            // Other work on a weight is fused into its packing.
            Head::Call(op, _)
                if self.graph.analysis.operators[op].fusion() == Fusion::Contraction =>
            {
                let compiling = if self.custom.is_some() { 0.0 } else { COMPILING };
                (compiling + self.priced(class, op, &node.children).estimate.work) / RUNS
            }
            _ => 0.0,
        };
        // A sum over the operands would count shared constants exponentially often.
        let dearest = operands.iter().map(|own| own.folding).fold(0.0, f64::max);
        Some(Source { folding: own + dearest + ANY_CALL / 16.0, is_constant, ..Source::default() })
    }

    /// Whether a call that is given a tensor with its channels last leaves them so.
    fn keeps_layout(&self, op: &Op, class: Id, node: &ENode) -> bool {
        let rank = self.graph[class].data.ty.as_tensor().map_or(0, TensorType::rank);
        let order: Vec<usize> = [0].into_iter().chain(2..rank).chain([1]).collect();
        op.fusion() == Fusion::Elementwise
            || op.keeping_axes().is_some()
            || (rank > 2 && op.on_transposed(&order, &self.tensors(&node.children)).is_some())
    }

    /// The source of an item, by its first way.
    pub fn computed(
        &self,
        class: Id,
        node: &ENode,
        operands: &[Source],
        way: &Way,
        item: usize,
    ) -> Source {
        let is_turned = |op: &Op| {
            turns_channels(op)
                || (operands.iter().any(|own| own.is_turned) && self.keeps_layout(op, class, node))
        };
        Source {
            item: Some(item),
            is_anchored: way.fuses == Some(Takes::Anchor)
                || (way.is_view && operands[0].is_anchored),
            is_turned: self.graph.analysis.operator_of(node).is_some_and(is_turned),
            ..Source::default()
        }
    }

    /// An e-node as a way to compute its class from these operands.
    pub fn way(&mut self, class: Id, node: &ENode, operands: &[Source]) -> Way {
        let in_memory =
            |source: &Source| Some(Operand { item: source.item?, takes: Takes::Memory, read: 0.0 });
        let Head::Call(number, _) = node.head else {
            return Way {
                operands: operands.iter().filter_map(in_memory).collect(),
                ..Way::default()
            };
        };
        let op = &self.graph.analysis.operators[number];
        let Priced { estimate, takes, turning } = &*self.priced(class, number, &node.children);
        let (work, write) = (estimate.work, estimate.write);
        let mut way = Way { work, write, is_view: op.is_view(), ..Way::default() };
        // Even when it is fused, a concatenation has to choose a part, so one is cheaper than two.
        if self.custom.is_none() && op.access(0) == Access::Part {
            way.work += ANY_CALL / 16.0;
        }
        let mut has_anchor = false;
        for (position, source) in operands.iter().enumerate() {
            let (mut takes, read) = (takes[position], estimate.reads[position]);
            let is_moved = match op.fusion() {
                _ if position == 0 && turns_channels(op) => !source.is_turned,
                Fusion::Contraction if position > 0 => !source.is_constant,
                _ => {
                    source.is_turned && !op.is::<Transpose>() && !self.keeps_layout(op, class, node)
                }
            };
            way.work += source.folding + if is_moved { turning[position] } else { 0.0 };
            let Some(item) = source.item else {
                way.work += read;
                continue;
            };
            if way.operands.iter().any(|earlier| earlier.item == item) {
                continue;
            }
            // A kernel has one anchor.
            if op.fusion() == Fusion::Elementwise && takes == Takes::Anchor && source.is_anchored {
                takes = if has_anchor { Takes::Inline } else { takes };
                has_anchor = true;
            }
            way.operands.push(Operand { item, takes, read });
        }
        way.fuses = match op.fusion() {
            _ if way.is_view => None,
            _ if op.is::<Slice>() || op.is::<Transpose>() || op.is::<BroadcastTo>() => {
                Some(Takes::Strided)
            }
            Fusion::Elementwise | Fusion::Injective if !has_anchor => Some(Takes::Inline),
            Fusion::Opaque => None,
            _ => Some(Takes::Anchor),
        };
        way
    }
}
