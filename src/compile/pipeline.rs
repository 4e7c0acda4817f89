//! The order of the passes.

use std::cell::RefCell;

use tenon_codegen::{Generator, Symbols};
use tenon_lower::Choice;
use tenon_lower::passes::{self, FusedCalls, FusedCompute, Group};
use tenon_relay::optimizer::{self, Explanation};
use tenon_relay::{Dataflow, Origin, TypeError};
use tenon_runtime::processor;
use tenon_te::{Schedule, Target};

use super::Compiler;
use super::segment::{Purpose, Refusal};
use crate::{Error, OptLevel, Options};

/// Constants up to this size are folded before the rewrites, which may need their values. Larger
/// ones wait until their final form is known.
const SMALL_CONSTANT_BYTES: i64 = 32 << 10;

pub(crate) fn generator(options: &Options) -> Result<Generator, Error> {
    match options.isa.unwrap_or_else(processor::best_isa) {
        isa if options.is_for_any_machine && options.isa.is_some() => {
            Ok(Generator::for_any_machine(isa))
        }
        isa if processor::supports(isa) => Ok(Generator::for_this_machine(processor::target(isa))),
        isa => Err(Error::program(format!("this processor does not have {isa}"), &Origin::Unknown)),
    }
}

pub(crate) fn target(options: &Options) -> Result<Target, Error> {
    Ok(generator(options)?.target().clone())
}

/// A pass is given a well-typed graph, so short of a limit it has no reason to fail.
fn of_a_pass(fault: tenon_relay::Error) -> Error {
    match *fault.cause {
        TypeError::Limit { .. } => fault.into(),
        _ => Error::compiler(&fault, &fault.origin),
    }
}

/// The graph after the rewrites.
pub(crate) fn optimized(
    flow: Dataflow,
    options: &Options,
) -> Result<(Dataflow, Explanation), Error> {
    if options.level == OptLevel::None {
        return Ok((flow, Explanation::default()));
    }
    let _span = tracing::info_span!("optimize").entered();
    let flow = fold(flow, SMALL_CONSTANT_BYTES, options)?;
    let mut rules = optimizer::built_in_rules();
    rules.extend_from_slice(&options.rules);
    rules.retain(|rule| rule.keeps_rounding() || options.level == OptLevel::Full);
    let (flow, explanation) =
        optimizer::optimize(&flow, &rules, &*options.cost.0, &target(options)?);
    Ok((passes::merge_siblings(flow).map_err(of_a_pass)?, explanation))
}

/// An optimised graph in terms of implementations, with its weights packed.
pub(crate) struct Fused {
    pub flow: Dataflow,
    pub groups: Vec<Group>,
    pub choices: Vec<Choice>,
}

pub(crate) fn fused(flow: Dataflow, options: &Options) -> Result<Fused, Error> {
    let (selected, choices) = selected(&flow, options)?;
    drop(flow);
    let flow = fold(selected, i64::MAX, options)?;
    let _span = tracing::info_span!("fuse").entered();
    let groups =
        if options.level == OptLevel::None { passes::unfused(&flow) } else { passes::fuse(&flow) };
    Ok(Fused { flow, groups, choices })
}

fn selected(flow: &Dataflow, options: &Options) -> Result<(Dataflow, Vec<Choice>), Error> {
    let _span = tracing::info_span!("select").entered();
    let (target, asked) = (target(options)?, RefCell::new(Vec::new()));
    let tuned = |choice: &Choice| {
        let entry = options.tuning.entry(&choice.call, target.isa)?;
        Some((entry, entry.choices.get(choice.name)?))
    };
    let chooser = |choice: Choice| {
        let position = tuned(&choice)
            .and_then(|(_, wanted)| choice.options.iter().position(|option| option == wanted));
        asked.borrow_mut().push(choice);
        position.unwrap_or(0)
    };
    let flow = passes::select(flow, &target, options.level == OptLevel::Full, &chooser)
        .map_err(of_a_pass)?;
    let choices = asked.into_inner();
    for choice @ Choice { name, options: offered, origin, .. } in &choices {
        if let Some((entry, wanted)) = tuned(choice).filter(|(_, own)| !offered.contains(own)) {
            let reason = format!("its {name} {wanted:?} is not one of {}", offered.join(", "));
            options.tuning.set_aside(entry, reason).map_err(|why| Error::program(why, origin))?;
        }
    }
    Ok((flow, choices))
}

/// The schedule that a kernel is compiled with.
pub(crate) fn schedule(
    kernel: &FusedCalls,
    compute: &FusedCompute,
    target: &Target,
    options: &Options,
) -> Result<Schedule, Refusal> {
    let entry =
        (!options.tuning.is_empty()).then(|| options.tuning.entry(&kernel.signature(), target.isa));
    if let Some(entry) = entry.flatten()
        && let Some(steps) = &entry.steps
    {
        let mut schedule = Schedule::new(&compute.computation)?;
        // Some steps are found to be illegal only once the extents of the loops are known.
        match schedule.apply_text(&steps.join("\n")).map(drop).and_then(|()| schedule.lower()) {
            Ok(_) => return Ok(schedule),
            Err(fault) => options.tuning.set_aside(entry, fault.to_string())?,
        }
    }
    Ok(compute.schedule(target)?)
}

fn fold(flow: Dataflow, most_bytes: i64, options: &Options) -> Result<Dataflow, Error> {
    let _span = tracing::info_span!("fold").entered();
    let (constants, rest) = passes::split_constants(&flow, most_bytes);
    if constants.results.is_empty() {
        return Ok(flow);
    }
    let compiler = Compiler { options: options.clone(), symbols: Symbols::default() };
    let (segment, _) = compiler.segment(&constants, &passes::fuse(&constants), Purpose::Folding)?;
    drop((flow, constants));
    Ok(rest.with_constants(
        segment
            .run_once(&mut options.threads.team(), &|bytes| crate::files::release_pages(bytes))?,
    ))
}
