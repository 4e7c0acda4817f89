//! Tests a rule against the interpreter.

use tenon_te::{self as te, Array, Bindings, DType, Scalar};

use super::graph::Insertion;
use super::pattern::Pattern;
use super::trial_values::{shortened, values};
use super::{Call, Rule, Saturation, Term, extract};
use crate::{
    Builder, Copies, Dataflow, Fusion, Node, NodeId, NodeKind, Op, Origin, Registry, TensorType,
    computation_of, text,
};

/// How a rule failed its check.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RuleFault {
    /// The program could not be read or run.
    #[error("the program is at fault: {0}")]
    Program(String),
    /// The rule did not match the program's result, or gave a term of another type.
    #[error("the rule does not apply")]
    DoesNotApply,
    /// The rule matched a program that it should spare.
    #[error("the rule applies")]
    Applies,
    /// The rule changed a value.
    #[error("the rule changes {expected} to {found}, for the inputs {inputs:?}")]
    #[non_exhaustive]
    Differs {
        /// The program, as text.
        program: String,
        /// The inputs.
        inputs: Vec<Array>,
        /// An element of the program's result.
        expected: Scalar,
        /// The same element after the rule.
        found: Scalar,
    },
}

fn program_fault(fault: impl ToString) -> RuleFault {
    RuleFault::Program(fault.to_string())
}

/// How many trials are made with each rarity of special values. Where they are rare they do not
/// swamp a sum, and where they are common they reach even a tensor of one element.
const TRIALS: [(usize, Option<u64>); 3] = [(4, None), (24, Some(8)), (36, Some(1))];

/// How many programs are drawn from a pattern, unless the rule has applied to this many.
const MOST_SAMPLES: u64 = 1500;
const ENOUGH_MATCHES: usize = 16;

/// Checks that `rule` applies to the last call of `program`, a straight-line `@main` with fixed
/// shapes, and keeps its value: bit for bit, or else within 1e-4. It is tried on ordinary numbers
/// and with NaN, infinities, -0 and the integers' limits among them. A parameter whose name starts
/// with `const` is bound to a constant.
pub fn check_rule(rule: &Rule, program: &str, registry: &Registry) -> Result<(), RuleFault> {
    check(rule, &read(program, registry)?, Contract::Strict)
}

/// What a rule that changes rounding is held to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contract {
    /// That of [`check_rule`].
    Strict,
    /// That of [`check_pattern`], with fewer trials of each program.
    Drawn,
}

/// Checks a rule as [`check_rule`] does, on random programs that have the shape of its pattern, and
/// on near misses of it. Their types, shapes, attributes and constants vary. Gives the number of
/// programs that it applied to.
///
/// Two things differ for a rule that changes rounding. A drawn program in `float16` may be off by 1e-2,
/// which is ten roundings. And a result that is not finite may be NaN on one side and an infinity on
/// the other, as when a sum that meets an infinity is regrouped.
pub fn check_pattern(rule: &Rule) -> Result<usize, RuleFault> {
    let pattern =
        rule.pattern().ok_or_else(|| program_fault("a search has no pattern to draw from"))?;
    check_on_samples(rule, pattern)
}

pub(super) fn check_on_samples(rule: &Rule, pattern: &Pattern) -> Result<usize, RuleFault> {
    let mut matches = 0;
    for program in (0..MOST_SAMPLES).filter_map(|number| pattern.sample(number)) {
        match check(rule, &program, Contract::Drawn) {
            Ok(()) if matches + 1 == ENOUGH_MATCHES => return Ok(ENOUGH_MATCHES),
            Ok(()) => matches += 1,
            Err(RuleFault::DoesNotApply) => {}
            Err(fault) => return Err(fault),
        }
    }
    if matches > 0 { Ok(matches) } else { Err(RuleFault::DoesNotApply) }
}

/// Tries each program that the rule gives.
pub(super) fn check(rule: &Rule, before: &Dataflow, contract: Contract) -> Result<(), RuleFault> {
    let programs = rewritten(rule, before);
    programs.iter().try_for_each(|after| compare(rule, before, after, contract))?;
    if programs.is_empty() { Err(RuleFault::DoesNotApply) } else { Ok(()) }
}

fn compare(
    rule: &Rule,
    before: &Dataflow,
    after: &Dataflow,
    contract: Contract,
) -> Result<(), RuleFault> {
    let nodes = || before.graph.iter().map(|(_, node)| node);
    let sums = |(op, _): (&Op, _)| matches!(op.fusion(), Fusion::Reduction | Fusion::Contraction);
    let shortens = rule.keeps_rounding() && nodes().filter_map(Node::as_call).any(sums);
    let is_half = nodes().flat_map(|node| node.ty.tensors()).any(|ty| ty.dtype == DType::F16);
    let is_drawn = contract == Contract::Drawn;
    let (tolerance, step) =
        (if is_half && is_drawn { 1e-2 } else { 1e-4 }, if is_drawn { 12 } else { 1 });
    let rarities = TRIALS.into_iter().flat_map(|(count, rarity)| vec![rarity; count]);
    for (trial, rarity) in (0..).zip(rarities).step_by(step) {
        let input = |(number, &id): (u64, &NodeId)| {
            let array = values(before.graph.tensor_type(id), trial * 64 + number, rarity);
            if shortens { array.and_then(shortened) } else { array }.map_err(program_fault)
        };
        let inputs = (0..).zip(&before.parameters).map(input).collect::<Result<Vec<_>, _>>()?;
        let (expected, found) = (evaluate(before, &inputs)?, evaluate(after, &inputs)?);
        let agree = |(expected, found): &(Scalar, Scalar)| {
            let (a, b) = (expected.to_f64(), found.to_f64());
            expected == found
                || (a.is_nan() && b.is_nan())
                || (!rule.keeps_rounding()
                    && (a.is_finite() || is_drawn)
                    && is_near(a, b, tolerance))
        };
        if let Some((expected, found)) =
            expected.scalars().zip(found.scalars()).find(|pair| !agree(pair))
        {
            let program = before.to_module().to_string();
            return Err(RuleFault::Differs { program, inputs, expected, found });
        }
    }
    Ok(())
}

/// Whether a regrouped sum that meets an infinity ends as one or as NaN depends on the grouping.
fn is_near(expected: f64, found: f64, tolerance: f64) -> bool {
    match expected.is_finite() {
        true => (expected - found).abs() <= tolerance * expected.abs().max(1.0),
        false => !found.is_finite() && (expected.is_nan() || found.is_nan()),
    }
}

/// Checks that `rule` does not apply to the last call of a near miss, written as for [`check_rule`].
pub fn check_rule_spares(rule: &Rule, program: &str, registry: &Registry) -> Result<(), RuleFault> {
    if rewritten(rule, &read(program, registry)?).is_empty() {
        Ok(())
    } else {
        Err(RuleFault::Applies)
    }
}

/// The primitives of `@main`.
pub(super) fn read(program: &str, registry: &Registry) -> Result<Dataflow, RuleFault> {
    let module = text::parse(program, registry).map_err(|faults| program_fault(&faults[0]))?;
    let main = module.main().ok_or_else(|| program_fault("there is no @main"))?;
    let (mut builder, mut parameters) = (Builder::expanding(), Vec::new());
    let mut copies = rustc_hash::FxHashMap::default();
    for id in module.graph.reachable(&[main.body]) {
        let node = &module.graph[id];
        let copy = match node
            .kind
            .map(&mut |operand| copies.get(&operand).copied().unwrap_or(operand))
        {
            NodeKind::Variable(name) if name.starts_with("const") => {
                let drawn = values(module.graph.tensor_type(id), id.index() as u64, None);
                builder.constant(drawn.map_err(program_fault)?)
            }
            NodeKind::Variable(name) => {
                parameters.push(builder.variable(&name, node.ty.clone()));
                parameters[parameters.len() - 1]
            }
            NodeKind::Constant(array) => builder.constant(array),
            NodeKind::Call(op, operands) => builder.call(op, &operands).map_err(program_fault)?,
            NodeKind::Tuple(fields) => builder.tuple(&fields),
            NodeKind::Field(tuple, index) => builder.field(tuple, index).map_err(program_fault)?,
            _ => return Err(program_fault("it must be calls of operators only")),
        };
        copies.insert(id, copy);
    }
    Ok(builder.finish_dataflow(&parameters, &[copies[&main.body]]))
}

/// The program with its last call replaced, for each term that the rule gives.
fn rewritten(rule: &Rule, flow: &Dataflow) -> Vec<Dataflow> {
    let Saturation { mut graph, inputs, .. } = Saturation::of(flow, &[]);
    let root = &inputs[flow.results[0].index()];
    let terms = Call::new(&graph, root.class, &root.node).map(|call| rule.terms(&call));
    let parameters: Vec<_> = flow.parameters.iter().map(|id| inputs[id.index()].class).collect();
    let program = |term: &Term| {
        let mut insertion =
            Insertion { graph: &mut graph, origin: &Origin::Unknown, added: Vec::new() };
        let equal = insertion.term(term, rule.spelling())?;
        let is_news = equal != root.class && graph[equal].data.ty == graph[root.class].data.ty;
        is_news.then(|| {
            extract::dataflow(&graph, &extract::as_written(&graph, &[equal]), &parameters, &[equal])
        })
    };
    terms.iter().flatten().filter_map(program).collect()
}

/// The first result. A composite that a rule has made is evaluated through its expansion.
pub(super) fn evaluate(flow: &Dataflow, inputs: &[Array]) -> Result<Array, RuleFault> {
    let mut builder = Builder::expanding();
    let mut copies = Copies::default();
    for (id, node) in flow.graph.iter() {
        let copy = match (copies.kind(node), flow.parameters.iter().position(|&own| own == id)) {
            (_, Some(position)) => builder.constant(inputs[position].clone()),
            (NodeKind::Call(op, operands), _) => {
                builder.call(op, &operands).map_err(program_fault)?
            }
            (other, _) => builder.push(other, node.ty.clone()),
        };
        copies.insert(id, copy);
    }
    let mut values: Vec<Vec<Array>> = Vec::new();
    for (_, node) in builder.graph().iter() {
        values.push(match &node.kind {
            NodeKind::Constant(array) => vec![array.clone()],
            NodeKind::Field(call, index) => vec![values[call.index()][*index].clone()],
            NodeKind::Call(op, operands) => {
                let operands: Vec<Array> =
                    operands.iter().map(|operand| values[operand.index()][0].clone()).collect();
                let types: Vec<TensorType> = operands.iter().map(TensorType::of).collect();
                let results: Vec<TensorType> = node.ty.tensors().into_iter().cloned().collect();
                let computation = computation_of(op, &types, &results).map_err(program_fault)?;
                te::interp::run(&computation, &operands, &Bindings::new()).map_err(program_fault)?
            }
            _ => Vec::new(),
        });
    }
    Ok(values[copies[flow.results[0]].index()][0].clone())
}
