//! Writes the scopes of a program as graphs and subgraphs.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::ops::{Assume, RandomKey, ReadDimension};
use tenon_relay::{
    Builder, Copies, Dataflow, Dim, Error, Fusion, Graph, Loop, Node, NodeId, NodeKind, Scopes,
    TensorType, TypeError,
};
use tenon_te::DType;

use super::operators::Call;
use super::writer::{Attribute, Wire, Writer};
use super::{Optimizer, compute, value_info};
use crate::proto::GraphProto;

/// Subgraphs are nested messages, and readers of protocol buffers stop at a depth of 100.
const MOST_NESTING: usize = 30;

/// The tensors of each node.
type Wires<'w> = FxHashMap<NodeId, Vec<Wire<'w>>>;

pub(super) struct Walk<'a, 'w> {
    writer: &'w Writer,
    graph: &'a Graph,
    scopes: Scopes<'a>,
    /// The nodes of each scope, operands first.
    members: Vec<Vec<NodeId>>,
    wires: Wires<'w>,
    optimizer: Option<Optimizer<'a>>,
    depth: usize,
}

fn tensor_types(node: &Node) -> Vec<TensorType> {
    node.ty.tensors().into_iter().cloned().collect()
}

/// The tensors of a node that has been written, or is a constant.
fn wires_of<'w>(writer: &'w Writer, graph: &Graph, wires: &Wires<'w>, id: NodeId) -> Vec<Wire<'w>> {
    let Some(array) = graph[id].as_constant() else { return wires[&id].clone() };
    writer.set_place(&graph[id].origin, None);
    vec![writer.constant(array)]
}

/// Writes a call, a tuple or a field.
fn write_plain<'w>(
    writer: &'w Writer,
    graph: &Graph,
    wires: &Wires<'w>,
    id: NodeId,
) -> Result<Vec<Wire<'w>>, Error> {
    let node = &graph[id];
    let operands: Vec<Wire> =
        node.kind.operands().iter().flat_map(|&own| wires_of(writer, graph, wires, own)).collect();
    match &node.kind {
        NodeKind::Call(op, ids) => {
            writer.set_place(&node.origin, Some(op.name()));
            let (types, results) = (
                ids.iter().flat_map(|&own| tensor_types(&graph[own])).collect::<Vec<_>>(),
                tensor_types(node),
            );
            let call = |result| {
                Call {
                    writer,
                    op,
                    operands: &operands,
                    types: &types,
                    result,
                    is_alone: results.len() == 1,
                }
                .written()
            };
            let computed = || compute::write(writer, op, (&operands, &types), &results);
            results
                .first()
                .and_then(call)
                .map_or_else(computed, Ok)
                .map_err(|cause| Error::from(cause).in_call(op.name(), &node.origin))
        }
        NodeKind::Field(tuple, index) => {
            let first =
                graph[*tuple].ty.parts().take(*index).map(|ty| ty.tensors().len()).sum::<usize>();
            Ok(operands[first..][..node.ty.tensors().len()].to_vec())
        }
        _ => Ok(operands),
    }
}

/// The rewrites may have recognised a composite, such as attention.
fn expanded(flow: &Dataflow) -> Result<Dataflow, Error> {
    let (mut b, mut copies) = (Builder::expanding(), Copies::default());
    for (id, node) in flow.graph.iter() {
        b.set_origin(node.origin.clone());
        let copy = match copies.kind(node) {
            NodeKind::Call(op, operands) => b.call(op, &operands)?,
            other => b.push(other, node.ty.clone()),
        };
        copies.insert(id, copy);
    }
    Ok(b.finish_dataflow(&copies.all(&flow.parameters), &copies.all(&flow.results)))
}

impl<'a, 'w> Walk<'a, 'w> {
    pub fn new(
        writer: &'w Writer,
        graph: &'a Graph,
        main: NodeId,
        optimizer: Option<Optimizer<'a>>,
    ) -> Result<Self, Error> {
        let scopes = Scopes::new(graph, main)?;
        let mut members = vec![Vec::new(); scopes.scopes.len()];
        graph
            .ids()
            .for_each(|id| scopes.home(id).into_iter().for_each(|home| members[home].push(id)));
        Ok(Self { writer, graph, scopes, members, wires: Wires::default(), optimizer, depth: 0 })
    }

    /// Has these tensors be the value of a node, and give its new symbols theirs.
    pub fn define(&mut self, id: NodeId, wires: Vec<Wire<'w>>) {
        wires
            .iter()
            .zip(self.graph[id].ty.tensors())
            .for_each(|(wire, ty)| wire.define_symbols(ty));
        self.wires.insert(id, wires);
    }

    fn wires_of(&self, id: NodeId) -> Vec<Wire<'w>> {
        wires_of(self.writer, self.graph, &self.wires, id)
    }

    /// Writes the nodes of a scope, and gives the tensors of its result.
    pub fn scope(&mut self, scope: usize) -> Result<Vec<Wire<'w>>, Error> {
        let mut waiting = Vec::new();
        for id in std::mem::take(&mut self.members[scope]) {
            if self.graph[id].variable_name().is_some() {
                continue;
            }
            if self.optimizer.is_some() && self.can_be_optimized(id) {
                waiting.push(id);
                continue;
            }
            self.write_optimized(&std::mem::take(&mut waiting))?;
            let wires = match &self.graph[id].kind {
                NodeKind::If { condition, .. } => self.choice(id, *condition)?,
                NodeKind::Loop(own) => self.repetition(id, own)?,
                _ => write_plain(self.writer, self.graph, &self.wires, id)?,
            };
            self.define(id, wires);
        }
        self.write_optimized(&waiting)?;
        Ok(self.wires_of(self.scopes.scopes[scope].result))
    }

    /// Whether it is a call of tensors that gives one, and all its extents are as they are written.
    fn can_be_optimized(&self, id: NodeId) -> bool {
        let node = &self.graph[id];
        let (Some((op, operands)), Some(result)) = (node.as_call(), node.ty.as_tensor()) else {
            return false;
        };
        let is_as_written = |&operand: &NodeId| {
            let mut axes =
                self.graph.tensor_type(operand).shape.iter().rev().zip(result.shape.iter().rev());
            op.fusion() != Fusion::Elementwise
                || op.is_view()
                || axes.all(|(own, whole)| own == whole || *own == Dim::ONE)
        };
        !op.is::<ReadDimension>()
            && !op.is::<RandomKey>()
            && !op.is::<Assume>()
            && operands.iter().all(is_as_written)
    }

    fn write_optimized(&mut self, calls: &[NodeId]) -> Result<(), Error> {
        let (Some(optimizer), [_, ..]) = (self.optimizer, calls) else { return Ok(()) };
        let mut inner_uses: FxHashMap<NodeId, usize> = FxHashMap::default();
        let operands = calls.iter().flat_map(|&id| self.graph[id].kind.operands());
        operands.clone().for_each(|operand| *inner_uses.entry(operand).or_default() += 1);
        let mut seen: FxHashSet<NodeId> = calls.iter().copied().collect();
        let inputs: Vec<_> = operands
            .filter(|&own| self.graph[own].as_constant().is_none() && seen.insert(own))
            .collect();
        let outputs: Vec<_> = calls
            .iter()
            .copied()
            .filter(|id| self.scopes.uses.get(id) > inner_uses.get(id))
            .collect();
        let flow = expanded(&optimizer(Dataflow::extract(self.graph, &inputs, &outputs))?)?;
        let mut wires: Wires = flow
            .parameters
            .iter()
            .zip(&inputs)
            .map(|(&own, &input)| (own, self.wires_of(input)))
            .collect();
        for (id, _) in flow
            .graph
            .iter()
            .filter(|(_, node)| node.as_constant().is_none() && node.variable_name().is_none())
        {
            let written = write_plain(self.writer, &flow.graph, &wires, id)?;
            wires.insert(id, written);
        }
        for (output, result) in outputs.into_iter().zip(flow.results) {
            self.wires.insert(output, wires_of(self.writer, &flow.graph, &wires, result));
        }
        Ok(())
    }

    /// The subgraph with these inputs, whose outputs `write` gives.
    fn subgraph(
        &mut self,
        owner: NodeId,
        inputs: &[(Wire, TensorType)],
        write: impl FnOnce(&mut Self) -> Result<Vec<(Wire<'w>, TensorType)>, Error>,
    ) -> Result<Attribute, Error> {
        let origin = &self.graph[owner].origin;
        if self.depth == MOST_NESTING {
            return Err(Error::new(
                TypeError::limit("the nesting of ONNX's subgraphs", MOST_NESTING),
                origin.clone(),
            ));
        }
        self.depth += 1;
        let (node, outputs) = self.writer.nested(|| {
            // An output must be made in its own graph.
            Ok::<_, Error>(
                write(self)?
                    .into_iter()
                    .map(|(wire, ty)| (wire.op("Identity", &[]), ty))
                    .collect::<Vec<_>>(),
            )
        });
        self.depth -= 1;
        self.writer.set_place(origin, None);
        let described = |all: &[(Wire, TensorType)]| {
            all.iter().map(|(wire, ty)| value_info(wire.name(), ty, &|_| false)).collect()
        };
        let (input, output) = (described(inputs), described(&outputs?));
        Ok(Attribute::Graph(GraphProto {
            name: "body".to_owned(),
            node,
            input,
            output,
            ..GraphProto::default()
        }))
    }

    fn typed_results(&mut self, scope: usize) -> Result<Vec<(Wire<'w>, TensorType)>, Error> {
        let types = tensor_types(&self.graph[self.scopes.scopes[scope].result]);
        Ok(self.scope(scope)?.into_iter().zip(types).collect())
    }

    fn dtypes(&self, id: NodeId) -> Vec<DType> {
        self.graph[id].ty.tensors().iter().map(|ty| ty.dtype).collect()
    }

    fn choice(&mut self, id: NodeId, condition: NodeId) -> Result<Vec<Wire<'w>>, Error> {
        let mut arms = Vec::new();
        for (name, scope) in
            ["then_branch", "else_branch"].into_iter().zip(self.scopes.owned[&id].clone())
        {
            arms.push((name, self.subgraph(id, &[], |this| this.typed_results(scope))?));
        }
        Ok(self.writer.node("If", &[self.wires_of(condition).pop()], &self.dtypes(id), arms))
    }

    fn repetition(&mut self, id: NodeId, own: &Loop) -> Result<Vec<Wire<'w>>, Error> {
        let (writer, graph, truth) = (self.writer, self.graph, TensorType::scalar(DType::Bool));
        let initial: Vec<Wire> =
            own.initial.iter().flat_map(|&first| self.wires_of(first)).collect();
        let limit = own.limit.map(|limit| self.wires_of(limit)[0].cast(DType::I64));
        let types = [graph.tensor_type(own.pass), &truth]
            .into_iter()
            .chain(own.variables.iter().map(|&own| graph.tensor_type(own)));
        let inputs: Vec<_> = types.map(|ty| (writer.input(None, ty.dtype), ty.clone())).collect();
        let condition = |carried: &[Wire<'w>]| {
            own.condition.map_or_else(|| writer.scalar(true), |at| carried[at])
        };
        let body = self.subgraph(id, &inputs, |this| {
            this.define(own.pass, vec![inputs[0].0]);
            own.variables
                .iter()
                .zip(&inputs[2..])
                .for_each(|(&variable, (wire, _))| this.define(variable, vec![*wire]));
            let mut given = this.typed_results(this.scopes.owned[&id][0])?;
            let next: Vec<Wire> = given.iter().map(|(wire, _)| *wire).collect();
            given.insert(0, (condition(&next), truth.clone()));
            Ok(given)
        })?;
        let operands: Vec<_> = [limit, Some(condition(&initial))]
            .into_iter()
            .chain(initial.iter().copied().map(Some))
            .collect();
        let mut results = writer.node("Loop", &operands, &self.dtypes(id), [("body", body)]);
        // After no pass, a runtime cannot know the extents of a stack's slices unless they are numbers.
        for (stack, ty) in results.iter_mut().zip(graph[id].ty.tensors()).skip(initial.len()) {
            if ty.shape[1..].iter().any(|extent| extent.as_const().is_none()) {
                stack.define_symbols(ty);
                *stack = stack.reshaped(&ty.shape);
            }
        }
        Ok(results)
    }
}
