//! A block does not look for a cancellation, so a loop that could keep it running for long stays outside.

use tenon_te::{Index, LoopKind, Stmt, Var};

/// A block of this many passes takes a fraction of a second.
const MOST_PASSES: i64 = 1 << 28;
/// A block of this many repays its call many times over.
const WORTH_A_CALL: i64 = 1 << 14;

/// Whether no loop in `stmt` should stay outside.
pub fn is_brief(stmt: &Stmt) -> bool {
    passes(stmt, &mut Vec::new()).is_some()
}

/// The most passes of a store in it, not counting loops of unknown extent, unless it may take long.
/// `open` are those of the loops around it.
fn passes<'a>(stmt: &'a Stmt, open: &mut Vec<&'a Var>) -> Option<i64> {
    let within = |open: &mut Vec<&'a Var>| {
        stmt.children().try_fold(1, |most: i64, child| Some(most.max(passes(child, open)?)))
    };
    match stmt {
        Stmt::For { var, extent, kind, .. } => {
            let (most, outer) = (extent.upper_bound(), open.len());
            open.extend(most.is_none().then_some(var));
            let inner = within(open)?;
            open.truncate(outer);
            let total = inner.saturating_mul(most.unwrap_or(1));
            let is_long = most.is_none() || total > MOST_PASSES;
            (!is_long || inner < WORTH_A_CALL || *kind == LoopKind::Vectorized).then_some(total)
        }
        // Loops that together walk one tensor take only as long as reading it. An outer product's do not.
        Stmt::Store { .. } | Stmt::StoreAll { .. } if open.len() > 1 => {
            let walks =
                |at: &[Index]| open.iter().all(|var| at.iter().any(|index| index.mentions(var)));
            let mut stores = stmt.stores().into_iter();
            stores
                .any(|(_, at, value)| walks(at) || value.reads().iter().any(|(_, at)| walks(at)))
                .then_some(1)
        }
        _ => within(open),
    }
}
