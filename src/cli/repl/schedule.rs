//! `:schedule`: an expression as one computation, under steps that the user types.

use std::io::Write;
use std::sync::Arc;

use tenon_relay::{Dataflow, NodeKind, Origin, Span, text};
use tenon_te::{self as te, Array, Computation, Schedule, ScheduleError};

use super::session::Session;
use crate::cli::{Failure, Outcome, report};
use crate::{Error, Model, Source};

/// The expression that `:schedule` was last given, and its steps so far.
#[derive(Clone)]
pub(super) struct Scheduled {
    pub expression: String,
    /// Its printed model, which is the same however the expression is spaced.
    printed: String,
    pub computation: Computation,
    pub schedule: Schedule,
    /// The computation's inputs that follow the parameters.
    pub constants: Vec<Array>,
}

impl Scheduled {
    /// The naive nests: a stage for each primitive, and no steps.
    fn new(expression: &str, model: &Model, seed: Option<u64>) -> Result<Self, Failure> {
        let flows = model.clone().seeded(seed).dataflows()?;
        let is_fixed =
            |flow: &Dataflow| flow.graph.iter().all(|(_, node)| node.ty.symbols().is_empty());
        let flow = match &flows[..] {
            [flow] if is_fixed(flow) => flow,
            _ => {
                let message =
                    "only one stretch of operator calls with fixed shapes can be scheduled";
                return Err(Failure::Other(message.into()));
            }
        };
        let (computation, constants) = computation_of(flow).map_err(|e| model.locate(e))?;
        let schedule = Schedule::new(&computation).map_err(Error::from)?;
        let (expression, printed) = (expression.to_owned(), model.to_text());
        Ok(Self { expression, printed, computation, schedule, constants })
    }

    /// Applies the steps in `line` from the byte `start` on, and blames the one that is illegal.
    fn apply(&mut self, line: &str, mut start: usize) -> Result<(), Error> {
        let source = Arc::new(Source { name: ":schedule".to_owned(), text: line.to_owned() });
        let blame = |fault: ScheduleError, origin: &Origin| {
            Error::program(fault, origin).in_source(Some(&source))
        };
        let mut places = Vec::new();
        for step in line[start..].split_inclusive([';', '\n']) {
            let first = start + step.len() - step.trim_start().len();
            let end = first + step.trim().trim_end_matches(';').len();
            let place = Origin::Text(Span { start: first, end });
            self.schedule.apply_text(step).map_err(|fault| blame(fault, &place))?;
            places.extend(self.schedule.steps().last().map(|last| (last.to_string(), place)));
            start += step.len();
        }
        // Some steps are found to be illegal only once the extents of the loops are known.
        self.schedule.lower().map(drop).map_err(|fault| {
            let place = places.iter().find(|(step, _)| fault.to_string().contains(step));
            blame(fault, &place.map(|(_, place)| place.clone()).unwrap_or_default())
        })
    }
}

/// The computes of the calls, joined, and the constants that they take after the parameters.
fn computation_of(flow: &Dataflow) -> Result<(Computation, Vec<Array>), Error> {
    let (mut values, mut constants): (Vec<Vec<te::Tensor>>, _) = (Vec::new(), Vec::new());
    for (id, node) in flow.graph.iter() {
        let input = |name: &str| {
            let ty = flow.graph.tensor_type(id);
            te::placeholder(name, &ty.shape, ty.dtype)
        };
        values.push(match &node.kind {
            NodeKind::Variable(name) => vec![input(name)],
            NodeKind::Constant(array) => {
                let placeholder = input("constant");
                constants.push((placeholder.clone(), array.clone()));
                vec![placeholder]
            }
            NodeKind::Field(call, index) => vec![values[call.index()][*index].clone()],
            NodeKind::Call(op, operands) => {
                let operands: Vec<_> =
                    operands.iter().map(|x| values[x.index()][0].clone()).collect();
                let results: Vec<_> = node.ty.tensors().into_iter().cloned().collect();
                let fault =
                    |cause| tenon_relay::Error::from(cause).in_call(op.name(), &node.origin);
                op.checked_compute(&operands, &results).map_err(fault)?
            }
            _ => Vec::new(),
        });
    }
    let tensor = |id: &tenon_relay::NodeId| values[id.index()][0].clone();
    let (placeholders, constants): (Vec<_>, Vec<_>) = constants.into_iter().unzip();
    let inputs: Vec<_> = flow.parameters.iter().map(tensor).chain(placeholders).collect();
    let outputs: Vec<_> = flow.results.iter().map(tensor).collect();
    Ok((Computation::new(&inputs, &outputs), constants))
}

/// Where the steps begin. A step starts with two bare words, which no Relay expression has.
fn start_of_steps(line: &str) -> usize {
    let starts_step = |&start: &usize| {
        let mut words = line[start..].split_whitespace();
        let is_verb = |word: &str| word.chars().all(|c| c.is_ascii_lowercase() || c == '_');
        words.next().is_some_and(|word| is_verb(word) && word != "else")
            && words.next().is_some_and(|word| word.starts_with(char::is_alphabetic))
            && !text::is_unfinished(&line[..start])
    };
    let word_starts = line.match_indices(char::is_whitespace).map(|(at, gap)| at + gap.len());
    std::iter::once(0).chain(word_starts).find(starts_step).unwrap_or(line.len())
}

impl Session {
    /// The schedule that the user has given this model, if any.
    pub(super) fn schedule_of(&self, model: &Model) -> Option<&Scheduled> {
        self.scheduled.as_ref().filter(|scheduled| scheduled.printed == model.to_text())
    }

    /// Carries the schedule over to what its expression now means, or says why that cannot be done.
    pub(super) fn renew_schedule(&mut self, out: &mut dyn Write) -> Outcome {
        let Some(old) = self.scheduled.take() else { return Ok(()) };
        let steps: Vec<_> = old.schedule.steps().iter().map(ToString::to_string).collect();
        let (expression, steps) = (&old.expression, steps.join("; "));
        let renewed = self.model(expression).and_then(|model| {
            let mut renewed = Scheduled::new(expression, &model, self.options.seed)?;
            renewed.apply(&steps, 0)?;
            Ok(renewed)
        });
        match renewed {
            Ok(renewed) => self.scheduled = Some(renewed),
            Err(fault) => {
                out.flush()?;
                let entry = format!(":schedule {expression} {steps}");
                report::note(&format!("`{}` no longer applies: {fault}", entry.trim_end()));
            }
        }
        Ok(())
    }

    /// The model of an expression or, if it is left out, of the one that has a schedule.
    pub(super) fn model_or_scheduled(&self, expression: &str) -> Result<Model, Failure> {
        let scheduled = self.scheduled.as_ref().filter(|_| expression.is_empty());
        self.model(scheduled.map_or(expression, |scheduled| &scheduled.expression))
    }
}

pub(super) fn schedule(session: &mut Session, line: &str, out: &mut dyn Write) -> Outcome {
    if line.is_empty() {
        session.scheduled = None;
        return Ok(());
    }
    let start = start_of_steps(line);
    let expression = line[..start].trim().trim_end_matches(';');
    let mut scheduled = if expression.is_empty() {
        session.scheduled.clone().ok_or(Failure::Other("expected an expression".into()))?
    } else {
        Scheduled::new(expression, &session.model(expression)?, session.options.seed)?
    };
    scheduled.apply(line, start)?;
    list_loops(&session.scheduled.insert(scheduled).schedule, out)
}

pub(super) fn undo(session: &mut Session, count: &str, out: &mut dyn Write) -> Outcome {
    let refusal = |message: String| Err(Failure::Other(message));
    let count = match if count.is_empty() { Ok(1) } else { count.parse() } {
        Ok(count @ 1..) => count,
        _ => return refusal("expected `:undo`, or `:undo COUNT` with a positive number".into()),
    };
    let Some(Scheduled { computation, schedule, .. }) = &mut session.scheduled else {
        return refusal("there is no schedule; `:schedule EXPR` starts one".into());
    };
    let steps = schedule.steps();
    let Some(kept) = steps.len().checked_sub(count) else {
        return refusal(match steps.len() {
            0 => "the schedule has no steps".into(),
            1 => "the schedule has only 1 step".into(),
            count => format!("the schedule has only {count} steps"),
        });
    };
    let mut shorter = Schedule::new(computation).map_err(Error::from)?;
    steps[..kept].iter().try_for_each(|step| shorter.apply(step.clone())).map_err(Error::from)?;
    // A step can need a later one, as an `unroll` may need the `compute_at` that shortens its loop.
    if let Err(fault) = shorter.lower() {
        return refusal(format!("that would leave an {fault}; take back more steps"));
    }
    steps[kept..].iter().rev().try_for_each(|step| writeln!(out, "took back `{step}`"))?;
    *schedule = shorter;
    list_loops(schedule, out)
}

fn list_loops(schedule: &Schedule, out: &mut dyn Write) -> Outcome {
    for stage in schedule.stage_names() {
        writeln!(out, "{stage}: {}", schedule.loop_names(&stage).join(" "))?;
    }
    Ok(())
}
