//! Runs, and their results.

use crate::cancel::TenonCancel;
use crate::engine;
use crate::model::TenonModel;
use crate::pointers::{create, fill, free, items, null};
use crate::status::{Outcome, TenonStatus, reported};
use crate::tensor::{Described, TenonTensor, tensor_at};

/// A model with working memory and state for one thread's runs.
pub struct TenonSession(engine::Session);

/// The outputs of one run.
pub struct TenonResults(Vec<Described>);

/// Makes a session, which shares the model's weights and code.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_new(
    model: Option<&TenonModel>,
    out: *mut *mut TenonSession,
) -> TenonStatus {
    let session = || Ok(TenonSession(model.ok_or_else(|| null("model"))?.compiled.session()));
    // SAFETY: the caller keeps to the header's rules.
    unsafe { create(out, session) }
}

/// Runs the model on `count` inputs in any order, which are read where they are. `cancel` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_run(
    session: Option<&mut TenonSession>,
    inputs: *const TenonTensor,
    count: usize,
    cancel: Option<&TenonCancel>,
    out: *mut *mut TenonResults,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe {
        create(out, || {
            let TenonSession(session) = session.ok_or_else(|| null("session"))?;
            let inputs = items(inputs, count, "inputs")?.iter().map(|input| input.view());
            let inputs = inputs.collect::<Outcome<_>>()?;
            session.run(inputs, cancel.map(|own| &own.0)).map(TenonResults)
        })
    }
}

/// Has every state start afresh: as zeros, or empty along the axis that it grows on.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_session_reset(session: Option<&mut TenonSession>) -> TenonStatus {
    reported(|| {
        session.ok_or_else(|| null("session"))?.0.reset();
        Ok(())
    })
}

/// Keeps the first `length` positions of each state, along the axis that it grows on.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_session_truncate(
    session: Option<&mut TenonSession>,
    length: usize,
) -> TenonStatus {
    reported(|| session.ok_or_else(|| null("session"))?.0.truncate(length))
}

/// Frees a session. Its results keep working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_session_free(session: *mut TenonSession) {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { free(session) }
}

/// How many outputs there are.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_results_count(results: Option<&TenonResults>) -> usize {
    results.map_or(0, |results| results.0.len())
}

/// Gives an output, whose elements are aligned for their type. The results own what `*out` then
/// points to, and it must not be written to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_results_get(
    results: Option<&TenonResults>,
    index: usize,
    out: *mut TenonTensor,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { fill(out, || tensor_at(&results.ok_or_else(|| null("results"))?.0, index)) }
}

/// Frees results. Their memory goes back to the session, for its next run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_results_free(results: *mut TenonResults) {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { free(results) }
}
