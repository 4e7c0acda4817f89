//! Where a scan keeps its latest elements.

use super::nest::assignments;
use crate::schedule::{Level, Stage};
use crate::{
    Assignment, Expr, ExprKind, Index, LoopKind, Rewriter, Scan, Tensor, Var, placeholder,
};

/// Follows a result's name in that of its state. No name in a schedule has a dot.
pub(super) const SUFFIX: &str = ".last";

/// The elements of eight of the widest vectors.
const MOST_IN_REGISTERS: i64 = 128;

/// What a scan carries: an element for each iteration of the loops that run within one step. Where
/// those are unrolled or short vectors, it stays in registers.
pub(super) struct State<'a> {
    scan: &'a Scan,
    /// How many of the stage's loops are outside the buffers.
    pub depth: usize,
    pub buffers: Vec<Tensor>,
    at: Vec<Index>,
}

impl<'a> State<'a> {
    pub fn new(stage: &Stage, scan: &'a Scan, loops: &[(&Level, Var)]) -> State<'a> {
        let is_vector = |axis: &Level| axis.kind == LoopKind::Vectorized;
        let depth = loops.iter().take_while(|(axis, _)| !axis.carries && !is_vector(axis)).count();
        let mut lines: Vec<_> = loops[depth..].iter().filter(|(axis, _)| !axis.carries).collect();
        lines.sort_by_key(|(axis, _)| is_vector(axis));
        let (shape, at): (Vec<Index>, _) = (lines.iter())
            .map(|(_, var)| (var.extent().cloned().unwrap_or_default(), Index::from(var)))
            .unzip();
        let buffer = |result: &Tensor| {
            placeholder(&format!("{}{SUFFIX}", result.name()), &shape, result.dtype().arithmetic())
        };
        State { scan, depth, buffers: stage.buffers().map(buffer).collect(), at }
    }

    pub fn assign(&self, values: Vec<Expr>) -> Vec<Assignment> {
        assignments(&self.buffers, &self.at, values)
    }

    /// `values`, with the previous elements read from here.
    pub fn read_in(&self, values: &[Expr]) -> Vec<Expr> {
        let elements: Vec<Expr> = self.buffers.iter().map(|buffer| buffer.at(&self.at)).collect();
        given_previous(self.scan, &elements, values)
    }

    /// Whether it would only be a second copy in memory of the result's last row.
    pub fn is_redundant(&self, stage: &Stage, loops: &[(&Level, Var)]) -> bool {
        let [only] = &self.buffers[..] else { return false };
        only.dtype() == stage.buffer.dtype()
            && loops[self.depth].0.carries
            && only.size().upper_bound().is_none_or(|size| size > MOST_IN_REGISTERS)
    }
}

/// `values`, with these for the previous elements of `scan`.
pub(super) fn given_previous(scan: &Scan, elements: &[Expr], values: &[Expr]) -> Vec<Expr> {
    let read = |expr: &Expr| {
        let ExprKind::Read(tensor, _) = expr.kind() else { return None };
        Some(elements[scan.previous.iter().position(|own| own == tensor)?].clone())
    };
    Rewriter::default().and_replacing(&read).exprs(values)
}
