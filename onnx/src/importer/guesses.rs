//! Checks of what relations assume of the inputs' dimensions, for a module that is not imported again.
//!
//! Converters copy extents into attributes, so after a wrong guess a program can run to a wrong result.
//! The checks stand on a graph's outputs, since the tensor that a guess was about may go unused.

use rustc_hash::FxHashSet;
use tenon_relay::ops::{Assume, Measure};
use tenon_relay::{Builder, Condition, Dim, NodeId, broadcast_extent};
use tenon_te::Var;

use super::Importer;
use crate::item::Item;

/// The guesses that no graph checks yet.
#[derive(Default)]
pub(super) struct Guesses {
    /// Each with the number of nodes that there were after the converter that made it.
    open: Vec<(Condition, usize)>,
    /// How many of the builder's assumptions have been looked at.
    seen: usize,
}

impl Importer<'_> {
    /// Takes note of what has been assumed since the last call, and gives the number of open guesses.
    pub fn note_guesses(&self) -> usize {
        let Some(mut guesses) = self.guesses.as_ref().map(|own| own.borrow_mut()) else { return 0 };
        self.builder.with(|b| {
            let new = b.assumptions().iter().skip(guesses.seen);
            guesses.open.extend(new.map(|own| (own.condition.clone(), b.graph().len())));
            guesses.seen = b.assumptions().len();
        });
        guesses.open.len()
    }

    /// The outputs of a graph, with a check of its guesses: those after the `earlier` ones. If none
    /// can hold it, the graph around this one does.
    pub fn checking_guesses(&self, earlier: usize, outputs: Vec<Item>, is_main: bool) -> Vec<Item> {
        // A check hides what is known of a tensor, which the node around a subgraph may need.
        let can_check = |&id: &NodeId| {
            is_main
                || self.builder.with(|b| b.known(id).is_none() && b.graph()[id].as_call().is_some())
        };
        let has_place =
            outputs.iter().any(|item| matches!(item, Item::Tensor(id) if can_check(id)));
        let Some(guesses) = self.guesses.as_ref().filter(|_| has_place) else { return outputs };
        let mut own = guesses.borrow_mut().open.split_off(earlier);
        let is_of_inputs = |symbol| self.follows_from_inputs(&Dim::from(symbol));
        own.retain(|(condition, _)| condition.symbols().into_iter().all(is_of_inputs));
        let check = self.builder.with(|b| {
            let handed_on = outputs.iter().filter(|_| !is_main).flat_map(|item| match item {
                Item::Tensor(id) => b.ty(*id).symbols(),
                _ => Vec::new(),
            });
            check_of(b, own, handed_on.collect())
        });
        if check == Assume::new() {
            return outputs;
        }
        let checked = |item| match item {
            Item::Tensor(id) if can_check(&id) => {
                Item::Tensor(self.builder.value(id).apply(check.clone()).id())
            }
            other => other,
        };
        let outputs = outputs.into_iter().map(checked).collect();
        // What the checks themselves assume is no guess of the graph around this one.
        guesses.borrow_mut().seen = self.builder.with(|b| b.assumptions().len());
        outputs
    }
}

/// The check of those guesses that matter, given that these symbols are `copied` after the graph.
fn check_of(b: &Builder, guesses: Vec<(Condition, usize)>, mut copied: FxHashSet<Var>) -> Assume {
    let mut nodes = b.graph().iter().rev().peekable();
    let (mut conditions, mut distinct) = (Vec::new(), FxHashSet::default());
    for (condition, count) in guesses.into_iter().rev() {
        while let Some((_, node)) = nodes.next_if(|(id, _)| id.index() >= count) {
            match node.as_call() {
                Some((op, operands)) if op.is::<Measure>() => {
                    copied.extend(b.ty(operands[0]).symbols())
                }
                Some((op, _)) => copied.extend(op.symbols().iter().cloned()),
                None => {}
            }
        }
        let condition = match condition {
            // The result has the extent that was kept, so the other may still broadcast.
            Condition::Equal(kept, other) if kept.vars().iter().any(|own| copied.contains(own)) => {
                Condition::Equal(kept.clone(), broadcast_extent(&kept, &other))
            }
            Condition::Equal(..) => continue,
            other => other,
        };
        if distinct.insert(condition.clone()) {
            conditions.push(condition);
        }
    }
    Assume::that(&conditions)
}
