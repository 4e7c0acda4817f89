//! The order of the passes.

use tenon_codegen::{CodegenError, host};
use tenon_relay::passes::{self, Explanation, Group};
use tenon_relay::{Dataflow, Origin};
use tenon_te::{Bindings, Target};

use super::executable::{Executable, Purpose};
use crate::{Error, OptLevel, Options};

/// Constants up to this size are folded before the rewrites, which may need their values. Larger
/// ones wait until their final form is known.
const SMALL_CONSTANT_BYTES: i64 = 32 << 10;

pub(crate) fn target(options: &Options) -> Result<Target, Error> {
    match options.isa.unwrap_or_else(host::best_isa) {
        isa if host::supports(isa) => Ok(host::target(isa)),
        isa => Err(Error::program(CodegenError::Unsupported(isa), &Origin::Unknown)),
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
    let mut rules = passes::built_in_rules();
    rules.retain(|rule| rule.keeps_rounding() || options.level == OptLevel::Full);
    let (flow, explanation) =
        passes::optimize(&flow, &rules, &passes::estimated_time, &target(options)?);
    Ok((passes::merge_siblings(flow)?, explanation))
}

/// An optimised graph in terms of implementations, with its weights packed, and its kernels.
pub(crate) fn fused(flow: Dataflow, options: &Options) -> Result<(Dataflow, Vec<Group>), Error> {
    let selected = tracing::info_span!("select").in_scope(|| {
        Ok::<_, Error>(passes::select(&flow, &target(options)?, options.level == OptLevel::Full)?)
    })?;
    drop(flow);
    let flow = fold(selected, i64::MAX, options)?;
    let _span = tracing::info_span!("fuse").entered();
    let groups =
        if options.level == OptLevel::None { passes::unfused(&flow) } else { passes::fuse(&flow) };
    Ok((flow, groups))
}

fn fold(flow: Dataflow, most_bytes: i64, options: &Options) -> Result<Dataflow, Error> {
    let _span = tracing::info_span!("fold").entered();
    let (constants, rest) = passes::split_constants(&flow, most_bytes);
    if constants.results.is_empty() {
        return Ok(flow);
    }
    let executable =
        Executable::new(&constants, &passes::fuse(&constants), options, Purpose::Folding)?;
    let values = executable.run(&[], &Bindings::new(), &mut |finished| {
        executable
            .constants_read_by(finished)
            .for_each(|weight| crate::files::release_pages(weight.bytes()));
        Ok(())
    })?;
    Ok(rest.with_constants(values))
}
