//! A region expanded to primitives, and cut into segments where a dimension is read from data.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::limits::MAX_ELEMENTS;
use tenon_relay::ops::ReadDimension;
use tenon_relay::{
    Builder, Condition, Copies, Dataflow, Dim, Graph, Known, NodeId, NodeKind, Origin,
    Substitution, TensorType, Type,
};
use tenon_runtime::plan::{self, Constants, Form};
use tenon_te::{Array, Var};

use super::region::Region;
use super::{Compiler, Notes, origin};
use crate::Error;

const _: () = assert!(MAX_ELEMENTS == plan::Condition::MAX_ELEMENTS);

/// How often a region is expanded again with the symbols that were assumed equal merged.
const MERGING_ROUNDS: usize = 4;

/// What is known of an input tensor when a region is compiled.
#[derive(Clone, PartialEq)]
pub(super) struct Input {
    pub ty: TensorType,
    pub known: Option<Known>,
}

/// Something that must hold before a stage runs, and the call to blame if it does not.
struct Check {
    condition: Condition,
    operator: &'static str,
    origin: Origin,
    /// Whether it only keeps a tensor within the limit of its size, which no other form could lift.
    is_limit: bool,
}

struct Part {
    checks: Vec<Check>,
    /// `None` if the stage computes nothing.
    flow: Option<Dataflow>,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    /// The symbols that get their values afterwards, and from where.
    reads: Vec<(Var, NodeId, Origin)>,
}

/// A region as a sequence of graphs, one for each stage of its form.
pub(super) struct Expanded {
    parameters: Vec<NodeId>,
    /// The constants among the results and the values read.
    constants: Vec<(NodeId, Array)>,
    stages: Vec<Part>,
    results: Vec<NodeId>,
}

/// The primitives of a region.
struct Expansion {
    b: Builder,
    parameters: Vec<NodeId>,
    results: Vec<NodeId>,
}

impl Region {
    /// Expands the calls for these inputs and these values of symbols.
    pub(super) fn expand(
        &self,
        inputs: &[Input],
        symbols: &[(Var, i64)],
    ) -> Result<Expanded, Error> {
        let mut merged = Substitution::default();
        symbols.iter().for_each(|(symbol, value)| merged.insert(symbol.clone(), (*value).into()));
        let mut checks = Vec::new();
        let mut expansion = self.expand_once(inputs, &merged)?;
        for _ in 0..MERGING_ROUNDS {
            let earlier = checks.len();
            expansion.merge_equal_symbols(&mut merged, &mut checks);
            if checks.len() == earlier {
                break;
            }
            expansion = self.expand_once(inputs, &merged)?;
        }
        Ok(expansion.cut(checks))
    }

    fn expand_once(&self, inputs: &[Input], merged: &Substitution) -> Result<Expansion, Error> {
        let mut b = Builder::expanding();
        let (mut copies, mut parameters) = (Copies::default(), Vec::new());
        let mut inputs = inputs.iter().map(|input| input.substitute(merged));
        for &id in &self.parameters {
            let node = &self.graph[id];
            b.set_origin(node.origin.clone());
            let name = node.variable_name().unwrap_or_default();
            copies.insert(id, declare(&mut b, name, &node.ty, &mut inputs, &mut parameters));
        }
        for id in self.graph.reachable(&self.results) {
            let node = &self.graph[id];
            b.set_origin(node.origin.clone());
            let copy = match copies.kind(node) {
                NodeKind::Call(op, operands) if op.is::<ReadDimension>() => {
                    b.read_dimension(operands[0])
                        .map_err(|fault| fault.in_call(op.name(), &node.origin))?;
                    operands[0]
                }
                NodeKind::Call(op, operands) => b.call(op.substitute(merged), &operands)?,
                NodeKind::Constant(array) => b.constant(array),
                NodeKind::Tuple(fields) => b.tuple(&fields),
                NodeKind::Field(tuple, index) => b.field(tuple, index)?,
                _ => continue,
            };
            copies.insert(id, copy);
        }
        let results = b.flatten(&copies.all(&self.results))?;
        Ok(Expansion { b, parameters, results })
    }
}

/// Makes a parameter for each tensor in `ty`, and gives the node that stands for the whole.
fn declare(
    b: &mut Builder,
    name: &str,
    ty: &Type,
    inputs: &mut dyn Iterator<Item = Input>,
    parameters: &mut Vec<NodeId>,
) -> NodeId {
    if let Type::Tuple(types) = ty {
        let field = |(index, ty)| declare(b, &format!("{name}_{index}"), ty, inputs, parameters);
        let fields: Vec<_> = types.iter().enumerate().map(field).collect();
        return b.tuple(&fields);
    }
    let Input { ty, known } = inputs.next().expect("there is an input for each tensor");
    let variable = b.variable(name, ty);
    parameters.push(variable);
    known.map_or(variable, |known| b.with_known(variable, known))
}

/// The symbol that a node reads from data, and the node that holds the value.
fn read_by(graph: &Graph, id: NodeId) -> Option<(&Var, NodeId)> {
    let (op, operands) = graph[id].as_call()?;
    Some((op.downcast_ref::<ReadDimension>()?.dimension.as_var()?, operands[0]))
}

impl Expansion {
    /// Replaces each input symbol that was assumed equal to something else, and keeps the check.
    fn merge_equal_symbols(&self, merged: &mut Substitution, checks: &mut Vec<Check>) {
        let graph = self.b.graph();
        let is_read =
            |symbol: &Var| graph.definition(symbol).is_some_and(|at| read_by(graph, at).is_some());
        for assumption in self.b.assumptions() {
            let Condition::Equal(kept, other) = &assumption.condition else { continue };
            let (kept, other) = (merged.apply(kept), merged.apply(other));
            if let Some(symbol) = other.as_var()
                && !kept.mentions(symbol)
                && !is_read(symbol)
                && !kept.vars().iter().any(is_read)
            {
                merged.compose(symbol.clone(), kept.clone());
                let (operator, origin) = (assumption.operator, assumption.origin.clone());
                checks.push(Check {
                    condition: Condition::Equal(kept, other),
                    operator,
                    origin,
                    is_limit: false,
                });
            }
        }
    }

    /// What the relations assumed, and that no tensor's shape is negative or too large.
    fn checks(&self, live: &[NodeId]) -> Vec<Check> {
        let mut seen = FxHashSet::default();
        let mut checks = Vec::new();
        let mut check = |condition: Condition, operator, origin: &Origin, is_limit| {
            let is_certain = |condition: &Condition| matches!(condition, Condition::NonNegative(dim) if dim.is_nonnegative());
            if seen.insert(condition.clone()) && !is_certain(&condition) {
                checks.push(Check { condition, operator, origin: origin.clone(), is_limit });
            }
        };
        for assumption in self.b.assumptions() {
            check(assumption.condition.clone(), assumption.operator, &assumption.origin, false);
        }
        for node in live.iter().map(|&id| self.b.node(id)) {
            let Some((op, _)) = node.as_call() else { continue };
            for tensor in
                node.ty.tensors().into_iter().filter(|tensor| tensor.static_shape().is_none())
            {
                for dim in &tensor.shape {
                    check(Condition::NonNegative(dim.clone()), op.name(), &node.origin, false);
                }
                let room = Dim::from(MAX_ELEMENTS) - tensor.size();
                check(Condition::NonNegative(room), op.name(), &node.origin, true);
            }
        }
        checks
    }

    /// Puts each node in the first stage that has the values of all the symbols it needs.
    fn cut(self, mut checks: Vec<Check>) -> Expanded {
        let graph = self.b.graph();
        let reads: Vec<_> = graph.ids().filter(|&id| read_by(graph, id).is_some()).collect();
        let live = graph.reachable(&[&self.results[..], &reads].concat());
        let (mut levels, mut symbol_levels) = (vec![0; graph.len()], FxHashMap::default());
        let level_of = |symbols: &[Var], levels: &FxHashMap<Var, usize>| {
            symbols.iter().filter_map(|symbol| levels.get(symbol).copied()).max().unwrap_or(0)
        };
        for &id in live.iter().filter(|_| !reads.is_empty()) {
            let node = &graph[id];
            let of_operands =
                node.kind.operands().iter().map(|x| levels[x.index()]).max().unwrap_or(0);
            let in_attributes = node.as_call().map_or(&[][..], |(op, _)| op.symbols());
            levels[id.index()] = of_operands.max(level_of(in_attributes, &symbol_levels));
            symbol_levels
                .extend(read_by(graph, id).map(|(symbol, _)| (symbol.clone(), of_operands + 1)));
        }
        let empty = || Part {
            checks: Vec::new(),
            flow: None,
            inputs: Vec::new(),
            outputs: Vec::new(),
            reads: Vec::new(),
        };
        let mut stages: Vec<_> =
            (0..=symbol_levels.values().copied().max().unwrap_or(0)).map(|_| empty()).collect();
        checks.extend(self.checks(&live));
        for check in checks {
            stages[level_of(&check.condition.symbols(), &symbol_levels)].checks.push(check);
        }
        let is_computed =
            |id: NodeId| matches!(graph[id].kind, NodeKind::Call(..) | NodeKind::Field(..));
        let mut exported = self.results.clone();
        for &id in &live {
            let stage = &mut stages[levels[id.index()]];
            if let Some((symbol, value)) = read_by(graph, id) {
                stage.reads.push((symbol.clone(), value, graph[id].origin.clone()));
                exported.push(value);
                continue;
            }
            for operand in graph[id].kind.operands() {
                let earlier = is_computed(operand) && levels[operand.index()] < levels[id.index()];
                exported.extend(earlier.then_some(operand));
                stage.inputs.extend(
                    (earlier || graph[operand].variable_name().is_some()).then_some(operand),
                );
            }
        }
        let (mut constants, mut seen) = (Vec::new(), FxHashSet::default());
        for id in exported.into_iter().filter(|&id| seen.insert(id)) {
            constants.extend(graph[id].as_constant().map(|array| (id, array.clone())));
            stages[levels[id.index()]].outputs.extend(is_computed(id).then_some(id));
        }
        for stage in stages.iter_mut().filter(|stage| !stage.outputs.is_empty()) {
            stage.inputs.sort_unstable();
            stage.inputs.dedup();
            stage.flow = Some(Dataflow::extract(graph, &stage.inputs, &stage.outputs));
        }
        Expanded { parameters: self.parameters, constants, stages, results: self.results }
    }
}

impl Expanded {
    /// Whether its form serves every run that any form could.
    pub(super) fn assumes_only_limits(&self) -> bool {
        self.stages
            .iter()
            .all(|stage| stage.reads.is_empty() && stage.checks.iter().all(|check| check.is_limit))
    }

    pub(super) fn dataflows(self) -> Vec<Dataflow> {
        self.stages.into_iter().filter_map(|stage| stage.flow).collect()
    }

    /// Its form, with the notes on each of that one's segments.
    pub(super) fn compile(self, compiler: &Compiler) -> Result<(Form, Vec<Notes>), Error> {
        let symbols = &compiler.symbols;
        let (constant_ids, constants): (Vec<_>, _) = self.constants.into_iter().unzip();
        let computed = self.stages.iter().flat_map(|stage| &stage.outputs);
        let numbers: FxHashMap<NodeId, usize> =
            self.parameters.iter().chain(&constant_ids).chain(computed).copied().zip(0..).collect();
        let numbered = |ids: &[NodeId]| ids.iter().map(|id| numbers[id]).collect();
        let check = |check: &Check| plan::Check {
            condition: match &check.condition {
                Condition::Equal(a, b) => {
                    plan::Condition::Equal(symbols.formula(a), symbols.formula(b))
                }
                Condition::NonNegative(dim) => plan::Condition::NonNegative(symbols.formula(dim)),
            },
            operator: check.operator.into(),
            origin: origin(&check.origin),
        };
        let read = |(var, source, own): &(Var, NodeId, Origin)| {
            (symbols.symbol(var), numbers[source], origin(own))
        };
        let (mut stages, mut notes) = (Vec::new(), Vec::new());
        for Part { checks, flow, inputs, outputs, reads } in self.stages {
            let (checks, reads) =
                (checks.iter().map(check).collect(), reads.iter().map(read).collect());
            let (work, own) = flow.map(|flow| compiler.work(flow)).transpose()?.unzip();
            notes.extend(own.flatten());
            let inputs = if work.is_some() { numbered(&inputs) } else { Vec::new() };
            stages.push(plan::Stage { checks, work, inputs, outputs: outputs.len(), reads });
        }
        let mut form =
            Form { constants: Constants(constants), stages, results: numbered(&self.results) };
        compiler.settings.weights.share(&mut form);
        Ok((form, notes))
    }
}
