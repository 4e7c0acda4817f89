//! Finds the stages that can be computed a piece at a time inside a consumer.

use super::access::{extent, is_contraction, proper};
use super::{estimate, is_untouched};
use crate::schedule::Stage;
use crate::{Compute, DType, Form, Index, Loop, Schedule, Tensor, Var};

/// Rows along the last axis are the lanes of vectors, so it takes many to make several tasks.
const FEWEST_COLUMNS: i64 = 512;

/// A stage, and the producers of which each of its rows needs only the matching row.
pub(super) struct Group {
    /// The consumer first.
    pub members: Vec<Member>,
    /// The consumer's axes that number the rows.
    pub shared: Vec<Var>,
}

pub(super) struct Member {
    pub name: String,
    pub compute: Compute,
    /// Whether it must take its terms in order.
    pub is_ordered: bool,
    /// Pairs of an axis of the consumer and the axis of this stage that follows it.
    follows: Vec<(Var, Var)>,
}

impl Member {
    fn new(stage: &Stage, compute: Compute, follows: Vec<(Var, Var)>) -> Member {
        Member {
            name: stage.name().to_owned(),
            compute,
            is_ordered: stage.ordered.is_some(),
            follows,
        }
    }

    /// The reduction axes that vectors may run along.
    pub fn free_terms(&self) -> impl DoubleEndedIterator<Item = &Var> {
        proper(if self.is_ordered { &[] } else { &self.compute.reduce_axes })
    }

    /// The axis that follows the consumer's axis `shared`.
    pub fn axis(&self, shared: &Var) -> Option<&Var> {
        self.follows.iter().find(|(leader, _)| leader == shared).map(|(_, own)| own)
    }

    /// The loop over one of its own axes.
    pub fn loop_over(&self, axis: &Var) -> Loop {
        Loop::over(&self.name, axis)
    }

    /// A window over one tensor has nothing to gain from register tiles, and does not count.
    pub fn is_contraction(&self) -> bool {
        self.compute.reads().len() > 1 && is_contraction(&self.compute)
    }
}

impl Group {
    pub fn around(schedule: &Schedule, root: usize) -> Group {
        let stage = &schedule.stages[root];
        let compute = stage.compute().expect("only computes are scheduled").clone();
        let shared: Vec<Var> = proper(&compute.axes).cloned().collect();
        let follows = shared.iter().map(|axis| (axis.clone(), axis.clone())).collect();
        let mut group = Group { members: vec![Member::new(stage, compute, follows)], shared };
        for position in (0..root).rev().filter(|&position| is_untouched(schedule, position)) {
            if let Some(member) = group.candidate(schedule, position) {
                group.shared.retain(|axis| member.axis(axis).is_some());
                group.members.push(member);
            }
        }
        group
    }

    fn candidate(&self, schedule: &Schedule, position: usize) -> Option<Member> {
        let stage = &schedule.stages[position];
        let compute = stage.compute().filter(|_| !schedule.is_output(position))?.clone();
        // A scan has an order of its own, which suits neither a producer nor a consumer.
        if compute.as_scan().or(self.members[0].compute.as_scan()).is_some() {
            return None;
        }
        let mut reads: Vec<(&Member, Vec<Index>)> = Vec::new();
        for reader in &schedule.stages[position + 1..] {
            for (_, at) in
                reader.reads().into_iter().filter(|(source, _)| compute.results.contains(source))
            {
                reads.push((self.members.iter().find(|member| member.name == reader.name())?, at));
            }
        }
        let follower = |shared: &Var| {
            let follows = |own: &usize| {
                reads.iter().all(|(reader, at)| {
                    at[*own].as_var().is_some_and(|var| reader.axis(shared) == Some(var))
                })
            };
            Some((shared.clone(), compute.axes[(0..compute.axes.len()).find(follows)?].clone()))
        };
        let follows: Vec<(Var, Var)> = self.shared.iter().filter_map(follower).collect();
        let rows: i64 =
            follows.iter().fold(1, |rows, (axis, _)| rows.saturating_mul(estimate(&extent(axis))));
        // A contraction needs all its axes for tiling, and a single row leaves nothing to share.
        let narrows = follows.len() < self.shared.len();
        let keeps_last = follows.last().map(|(axis, _)| axis)
            == proper(&self.members[0].compute.axes).next_back();
        let fewest = if keeps_last { FEWEST_COLUMNS } else { 2 };
        let harmful = narrows && (rows < fewest || self.members.iter().any(Member::is_contraction));
        let member = Member::new(stage, compute, follows);
        let cramped =
            member.is_contraction() && self.shared.len() < proper(&member.compute.axes).count();
        (!reads.is_empty() && !self.shared.is_empty() && !harmful && !cramped).then_some(member)
    }

    /// Whether an axis of `member` follows one that numbers the rows.
    pub fn is_shared(&self, member: &Member, axis: &Var) -> bool {
        self.shared.iter().any(|shared| member.axis(shared) == Some(axis))
    }

    /// Among the results of its reductions.
    pub fn widest_type(&self) -> DType {
        let reductions = self.members.iter().filter(|member| member.compute.is_reduction());
        let types = reductions.flat_map(|member| &member.compute.results).map(Tensor::dtype);
        types.max_by_key(|dtype| dtype.size()).unwrap_or(DType::F32)
    }

    /// Whether no member reduces.
    pub fn is_plain(&self) -> bool {
        self.members.iter().all(|member| matches!(member.compute.form, Form::Plain))
    }
}
