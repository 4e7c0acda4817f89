//! The order of the passes.

use std::cell::RefCell;

use crate::Choice;
use crate::passes::{self, FusedCalls, FusedCompute, Group};
use tenon_codegen::Symbols;
use tenon_relay::optimizer::{self, Explanation};
use tenon_relay::{Dataflow, TypeError};
use tenon_te::{Array, Schedule, Target};

use super::Compiler;
use super::segment::{Purpose, Refusal};
use crate::weights::Recipe;
use crate::{Error, Machine, OptLevel, Settings};

/// Constants up to this size are folded before the rewrites, which may need their values. Larger
/// ones wait until their final form is known.
const SMALL_CONSTANT_BYTES: i64 = 32 << 10;

/// A pass is given a well-typed graph, so short of a limit it has no reason to fail.
fn of_a_pass(fault: tenon_relay::Error) -> Error {
    match *fault.cause {
        TypeError::Limit { .. } => fault.into(),
        _ => Error::compiler(&fault, &fault.origin),
    }
}

/// The graph after the rewrites.
pub fn optimized(flow: Dataflow, settings: &Settings) -> Result<(Dataflow, Explanation), Error> {
    let narrowed = |flow| match settings.narrows_products {
        true => passes::narrow_products(&flow).map_err(of_a_pass),
        false => Ok(flow),
    };
    if settings.level == OptLevel::None {
        return Ok((narrowed(flow)?, Explanation::default()));
    }
    let _span = tracing::info_span!("optimize").entered();
    let flow = fold(flow, SMALL_CONSTANT_BYTES, settings)?;
    let mut rules =
        if settings.omits_built_in_rules { Vec::new() } else { optimizer::built_in_rules() };
    rules.extend_from_slice(&settings.rules);
    rules.retain(|rule| rule.keeps_rounding() || settings.level == OptLevel::Full);
    let target = settings.target()?;
    let (flow, explanation) = optimizer::optimize(&flow, &rules, settings.cost.as_deref(), &target);
    Ok((narrowed(passes::merge_siblings(flow, &target).map_err(of_a_pass)?)?, explanation))
}

/// An optimised graph in terms of implementations, with its weights packed.
pub struct Fused {
    /// The graph.
    pub flow: Dataflow,
    /// The calls of each kernel.
    pub groups: Vec<Group>,
    /// What its implementations left open to tuning.
    pub choices: Vec<Choice>,
}

/// The passes after the rewrites.
pub fn fused(flow: Dataflow, settings: &Settings) -> Result<Fused, Error> {
    let (selected, choices) = selected(&flow, settings)?;
    drop(flow);
    let flow = fold(selected, i64::MAX, settings)?;
    let _span = tracing::info_span!("fuse").entered();
    let (flow, groups) = if settings.level == OptLevel::None {
        let groups = passes::unfused(&flow);
        (flow, groups)
    } else {
        let (flow, groups) = passes::fuse_and_join(flow);
        let groups = passes::feed_products(&flow, groups, &settings.target()?);
        (flow, groups)
    };
    Ok(Fused { flow, groups, choices })
}

fn selected(flow: &Dataflow, settings: &Settings) -> Result<(Dataflow, Vec<Choice>), Error> {
    let _span = tracing::info_span!("select").entered();
    let (target, asked) = (settings.target()?, RefCell::new(Vec::new()));
    let (machine, gpu) = (settings.machine()?, settings.gpu_target()?);
    let tuned = |choice: &Choice| settings.tuning.option(&choice.call, &machine, choice.name);
    let chooser = |choice: Choice| {
        let position = tuned(&choice)
            .and_then(|wanted| choice.options.iter().position(|option| option == wanted));
        asked.borrow_mut().push(choice);
        position.unwrap_or(0)
    };
    let flow = passes::select(
        flow,
        &target,
        gpu,
        settings.level == OptLevel::Full,
        settings.has_state,
        &chooser,
    )
    .map_err(of_a_pass)?;
    let choices = asked.into_inner();
    for choice @ Choice { call, name, options: offered, origin, .. } in &choices {
        if let Some(wanted) = tuned(choice).filter(|own| !offered.contains(own)) {
            let reason = format!("its {name} {wanted:?} is not one of {}", offered.join(", "));
            settings
                .tuning
                .set_aside(call, &machine, reason)
                .map_err(|why| Error::program(why, origin))?;
        }
    }
    Ok((flow, choices))
}

/// The schedule that a kernel is compiled with.
pub fn schedule(
    kernel: &FusedCalls,
    compute: &FusedCompute,
    target: &Target,
    settings: &Settings,
) -> Result<Schedule, Refusal> {
    let fits = |schedule: &Schedule| match schedule.lower()?.workgroup_sizes() {
        Some(_) => Err("its steps are for a GPU".into()),
        None => Ok(()),
    };
    match tuned_schedule(kernel, compute, &Machine::Processor(target.isa), settings, &fits)? {
        Some(schedule) => Ok(schedule),
        None => Ok(compute.schedule(target)?),
    }
}

/// The schedule that a search has found, if there is one that `fits`.
pub(super) fn tuned_schedule(
    kernel: &FusedCalls,
    compute: &FusedCompute,
    machine: &Machine,
    settings: &Settings,
    fits: &dyn Fn(&Schedule) -> Result<(), Refusal>,
) -> Result<Option<Schedule>, Refusal> {
    if let Some(signature) = (!settings.tuning.is_empty()).then(|| kernel.signature())
        && let Some(steps) = settings.tuning.steps(&signature, machine)
    {
        let mut schedule = compute.unscheduled()?;
        // Some steps are found to be illegal only once the extents of the loops are known.
        match schedule
            .apply_text(&steps.join("\n"))
            .map_err(Into::into)
            .and_then(|()| fits(&schedule))
        {
            Ok(()) => return Ok(Some(schedule)),
            Err(fault) => settings.tuning.set_aside(&signature, machine, fault.to_string())?,
        }
    }
    Ok(None)
}

fn fold(flow: Dataflow, most_bytes: i64, settings: &Settings) -> Result<Dataflow, Error> {
    let _span = tracing::info_span!("fold").entered();
    let (constants, rest) = passes::split_constants(&flow, most_bytes);
    if constants.results.is_empty() {
        return Ok(flow);
    }
    drop(flow);
    let Dataflow { graph, results, .. } = constants;
    let recipe = |&id| settings.remembers_recipes.then(|| Recipe::of(&graph, id)).flatten();
    let recipes: Vec<_> = results.iter().map(recipe).collect();
    let stored = |(&id, recipe): (_, &Option<Recipe>)| {
        let (bytes, ty) = (settings.weights.made_by(recipe.as_ref()?)?, graph.tensor_type(id));
        Array::from_bytes(ty.dtype, &ty.static_shape()?, bytes).ok()
    };
    let stored: Vec<_> = results.iter().zip(&recipes).map(stored).collect();
    let missing = results.iter().zip(&stored).filter(|(_, own)| own.is_none()).map(|(&id, _)| id);
    let missing = Dataflow::extract(&graph, &[], &missing.collect::<Vec<_>>());
    drop(graph);
    let mut computed = evaluate(passes::unshare_rearrangements(missing), settings)?.into_iter();
    let value = |(stored, recipe): (Option<Array>, Option<Recipe>)| {
        stored.or_else(|| {
            let mut value = computed.next()?;
            recipe.into_iter().for_each(|recipe| settings.weights.remember(recipe, &mut value));
            Some(value)
        })
    };
    Ok(rest.with_constants(stored.into_iter().zip(recipes).filter_map(value).collect()))
}

/// The results of a graph that has no parameters.
fn evaluate(flow: Dataflow, settings: &Settings) -> Result<Vec<Array>, Error> {
    let compiler = Compiler {
        settings: settings.clone(),
        symbols: Symbols::default(),
        alike: Default::default(),
    };
    let (segment, _) = compiler.segment(&flow, &passes::fuse(&flow), Purpose::Folding)?;
    drop(flow);
    Ok(segment.run_once(&mut settings.threads.team(), settings.was_read)?)
}
