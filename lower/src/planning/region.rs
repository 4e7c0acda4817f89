//! A stretch of operator calls, cut out of its module.

use rustc_hash::FxHashMap;
use tenon_codegen::Symbols;
use tenon_relay::ops::ReadDimension;
use tenon_relay::{Dim, Element, Graph, Known, NodeId, NodeKind, Specialized};
use tenon_runtime::plan::{self, KnownElement, RegionInput, RegionResult};
use tenon_te::Var;

use super::expansion::Input;
use super::types::{structure, tensor_type};

/// Operator calls with no control flow between them.
pub(super) struct Region {
    /// The calls as they were written. Its parameters and results may be tuples.
    pub graph: Graph,
    pub parameters: Vec<NodeId>,
    pub results: Vec<NodeId>,
    /// What the types promise of each input tensor.
    pub inputs: Vec<Input>,
    /// The input tensors whose values some operator needs in order to expand.
    pub demanded: Vec<usize>,
    /// The symbols that the inputs or the attributes mention.
    pub symbols: Vec<Var>,
}

impl Region {
    /// Copies `members` out of a module. `resolve` gives the node that an operand stands for.
    pub(super) fn new(
        source: &Specialized,
        inputs: &[NodeId],
        members: &[NodeId],
        outputs: &[NodeId],
        resolve: &dyn Fn(NodeId) -> NodeId,
    ) -> Self {
        let (old, mut graph) = (&source.module.graph, Graph::default());
        let mut copy =
            |id: NodeId, kind| graph.push(kind, old[id].ty.clone(), old[id].origin.clone());
        let (mut copies, mut first_tensor) = (FxHashMap::default(), FxHashMap::default());
        let (mut described, mut demanded, mut symbols) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &id) in inputs.iter().enumerate() {
            let name =
                old[id].variable_name().map_or_else(|| format!("p{position}"), str::to_owned);
            copies.insert(id, copy(id, NodeKind::Variable(name.into())));
            first_tensor.insert(id, described.len());
            let known = &source.known[id.index()];
            described.extend(
                old[id]
                    .ty
                    .tensors()
                    .into_iter()
                    .map(|ty| Input { ty: ty.clone(), known: known.clone() }),
            );
            symbols.extend(old[id].ty.symbols());
            let elements = known.iter().flat_map(Known::elements);
            symbols.extend(elements.filter_map(|element| element.dim()).flat_map(|dim| dim.vars()));
        }
        for &id in members {
            let kind = old[id].kind.map(&mut |operand| {
                let operand = resolve(operand);
                *copies.entry(operand).or_insert_with(|| copy(operand, old[operand].kind.clone()))
            });
            copies.insert(id, copy(id, kind));
            if let Some((op, operands)) =
                old[id].as_call().filter(|(op, _)| !op.is::<ReadDimension>())
            {
                symbols.extend_from_slice(op.symbols());
                let needed =
                    operands[op.demands()].iter().filter_map(|&x| first_tensor.get(&resolve(x)));
                demanded.extend(
                    needed
                        .filter(|&&x| described[x].known.as_ref().and_then(Known::dims).is_none()),
                );
            }
        }
        symbols.sort();
        symbols.dedup();
        let copied = |ids: &[NodeId]| ids.iter().map(|id| copies[id]).collect();
        Self {
            parameters: copied(inputs),
            results: copied(outputs),
            graph,
            inputs: described,
            demanded,
            symbols,
        }
    }

    /// Whether each extent of its inputs is a number or a symbol, and it has no other symbols.
    pub(super) fn has_plain_inputs(&self) -> bool {
        let extents = || self.inputs.iter().flat_map(|input| &input.ty.shape);
        extents().all(|dim| dim.as_const().is_some() || dim.as_var().is_some())
            && self.symbols.iter().all(|symbol| extents().any(|dim| dim.as_var() == Some(symbol)))
    }

    /// What a run needs to know of it, whatever form it is compiled to.
    pub(super) fn described(&self, symbols: &Symbols) -> plan::Region {
        let element = |element: &Element| match element {
            Element::Number(number) => KnownElement::Bits(number.bits()),
            Element::Symbolic(dim) => KnownElement::Formula(symbols.formula(dim)),
            _ => KnownElement::Unknown,
        };
        let input = |Input { ty, known }: &Input| RegionInput {
            ty: tensor_type(ty, symbols),
            known: known
                .as_ref()
                .map(|own| (own.shape().to_vec(), own.elements().iter().map(element).collect())),
        };
        let result = |&id: &NodeId| {
            let node = &self.graph[id];
            let read = node.as_call().and_then(|(op, _)| op.downcast_ref::<ReadDimension>());
            let reads =
                read.and_then(|read| read.dimension.as_var()).map(|var| symbols.symbol(var));
            RegionResult { structure: structure(&node.ty, symbols), reads }
        };
        plan::Region {
            inputs: self.inputs.iter().map(input).collect(),
            symbols: self.symbols.iter().map(|var| symbols.symbol(var)).collect(),
            results: self.results.iter().map(result).collect(),
            general: None,
        }
    }
}

impl Input {
    /// The same with symbols replaced.
    pub(super) fn substitute(&self, substitution: &tenon_relay::Substitution) -> Self {
        let shape: Vec<Dim> = self.ty.shape.iter().map(|dim| substitution.apply(dim)).collect();
        let known = self.known.as_ref().map(|known| known.substitute(substitution));
        Self { ty: self.ty.with_shape(shape), known }
    }
}
