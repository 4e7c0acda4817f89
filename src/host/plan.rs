//! A region expanded to primitives, and cut into segments where a dimension is read from data.

use std::borrow::Cow;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_codegen::Team;
use tenon_relay::limits::MAX_ELEMENTS;
use tenon_relay::ops::ReadDimension;
use tenon_relay::{
    Builder, Condition, Dataflow, Dim, Graph, Known, NodeId, NodeKind, Origin, Substitution,
    TensorType, Type,
};
use tenon_te::{Array, Bindings, Var};

use super::region::{Region, Runner};
use crate::segment::Segment;
use crate::{Error, Options};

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
}

struct Stage<S> {
    checks: Vec<Check>,
    /// `None` if the stage computes nothing.
    segment: Option<S>,
    inputs: Vec<NodeId>,
    outputs: Vec<NodeId>,
    /// The symbols that get their values afterwards, and from where.
    reads: Vec<(Var, NodeId, Origin)>,
}

/// A region as a sequence of segments: graphs at first, then compiled ones.
pub(super) struct Plan<S = Segment> {
    parameters: Vec<NodeId>,
    /// The constants among the results and the values read.
    constants: Vec<(NodeId, Array)>,
    stages: Vec<Stage<S>>,
    results: Vec<NodeId>,
}

/// How a run of a plan ended, short of an error.
pub(super) enum Outcome {
    Done(Vec<Array>),
    /// An assumption does not hold. The error is the one to report if no other plan is left.
    Violated(Error),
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
    ) -> Result<Plan<Dataflow>, Error> {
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
        let (mut copies, mut parameters) = (FxHashMap::default(), Vec::new());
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
            let copy = match node.kind.map(&mut |operand| copies[&operand]) {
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
        let results = b.flatten(&self.results.iter().map(|id| copies[id]).collect::<Vec<_>>())?;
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
                checks.push(Check { condition: Condition::Equal(kept, other), operator, origin });
            }
        }
    }

    /// What the relations assumed, and that no tensor's shape is negative or too large.
    fn checks(&self, live: &[NodeId]) -> Vec<Check> {
        let mut seen = FxHashSet::default();
        let mut checks = Vec::new();
        let mut check = |condition: Condition, operator, origin: &Origin| {
            let is_certain = |condition: &Condition| matches!(condition, Condition::NonNegative(dim) if dim.is_nonnegative());
            if seen.insert(condition.clone()) && !is_certain(&condition) {
                checks.push(Check { condition, operator, origin: origin.clone() });
            }
        };
        for assumption in self.b.assumptions() {
            check(assumption.condition.clone(), assumption.operator, &assumption.origin);
        }
        for node in live.iter().map(|&id| self.b.node(id)) {
            let Some((op, _)) = node.as_call() else { continue };
            for tensor in
                node.ty.tensors().into_iter().filter(|tensor| tensor.static_shape().is_none())
            {
                for dim in
                    tensor.shape.iter().cloned().chain([Dim::from(MAX_ELEMENTS) - tensor.size()])
                {
                    check(Condition::NonNegative(dim), op.name(), &node.origin);
                }
            }
        }
        checks
    }

    /// Puts each node in the first stage that has the values of all the symbols it needs.
    fn cut(self, mut checks: Vec<Check>) -> Plan<Dataflow> {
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
        let empty = || Stage {
            checks: Vec::new(),
            segment: None,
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
            stage.segment = Some(Dataflow::extract(graph, &stage.inputs, &stage.outputs));
        }
        Plan { parameters: self.parameters, constants, stages, results: self.results }
    }
}

impl Plan<Dataflow> {
    /// Whether no run can end as [`Outcome::Violated`].
    pub(super) fn assumes_nothing(&self) -> bool {
        self.stages.iter().all(|stage| stage.checks.is_empty() && stage.reads.is_empty())
    }

    pub(super) fn dataflows(self) -> Vec<Dataflow> {
        self.stages.into_iter().filter_map(|stage| stage.segment).collect()
    }

    pub(super) fn compile(self, options: &Options) -> Result<Plan, Error> {
        let compile = |Stage { checks, segment, inputs, outputs, reads }: Stage<Dataflow>| {
            let segment = segment.map(|flow| Segment::compile(flow, options)).transpose()?;
            Ok(Stage { checks, segment, inputs, outputs, reads })
        };
        let stages = self.stages.into_iter().map(compile).collect::<Result<_, Error>>()?;
        Ok(Plan {
            parameters: self.parameters,
            constants: self.constants,
            stages,
            results: self.results,
        })
    }
}

impl Check {
    /// The error, if the condition does not hold.
    fn violation(&self, bindings: &Bindings) -> Option<Error> {
        let values = match &self.condition {
            Condition::Equal(a, b) => a.eval(bindings).zip(b.eval(bindings)),
            Condition::NonNegative(dim) => dim.eval(bindings).map(|value| (value, 0)),
        };
        let message = match (&self.condition, values) {
            (Condition::Equal(..), Some((a, b))) if a != b => {
                format!("sizes {a} and {b} must be equal")
            }
            (Condition::NonNegative(_), Some((..0, _))) => {
                format!("a size is negative or past the limit of {MAX_ELEMENTS} elements")
            }
            (_, Some(_)) => return None,
            (condition, None) => {
                match condition.symbols().iter().find(|symbol| bindings.get(symbol).is_none()) {
                    Some(symbol) => {
                        format!("the dimension {symbol} has no value: no input gives it one")
                    }
                    None => format!("a size is past the limit of {MAX_ELEMENTS} elements"),
                }
            }
        };
        Some(Error::run(message, Some(self.operator), &self.origin))
    }
}

impl Plan {
    pub(super) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.stages.iter().filter_map(|stage| stage.segment.as_ref())
    }

    pub(super) fn run(
        &self,
        inputs: &[Array],
        bindings: &Bindings,
        runner: Runner,
        team: &mut Team,
    ) -> Result<Outcome, Error> {
        let mut bindings = Cow::Borrowed(bindings);
        let mut values: FxHashMap<NodeId, Array> = self.constants.iter().cloned().collect();
        values.extend(self.parameters.iter().copied().zip(inputs.iter().cloned()));
        for stage in &self.stages {
            if let Some(fault) = stage.checks.iter().find_map(|check| check.violation(&bindings)) {
                return Ok(Outcome::Violated(fault));
            }
            if let Some(segment) = &stage.segment {
                let inputs: Vec<_> = stage.inputs.iter().map(|id| values[id].clone()).collect();
                values.extend(
                    stage.outputs.iter().copied().zip(runner(segment, &inputs, &bindings, team)?),
                );
            }
            for (symbol, source, origin) in &stage.reads {
                let value = values[source].get(0).to_i64();
                if value < 0 {
                    return Ok(Outcome::Violated(Error::run(
                        format!("an extent cannot be {value}"),
                        None,
                        origin,
                    )));
                }
                bindings.to_mut().bind(symbol.clone(), value);
            }
        }
        Ok(Outcome::Done(self.results.iter().map(|id| values[id].clone()).collect()))
    }
}
