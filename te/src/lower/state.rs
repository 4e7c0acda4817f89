//! Where a scan keeps its latest elements.

use super::nest::assignments;
use crate::schedule::{Level, Stage};
use crate::{
    Assignment, Expr, ExprKind, Index, LoopKind, Rewriter, Scan, Tensor, Var, placeholder,
};

/// Follows a result's name in that of its state. No name in a schedule has a dot.
pub(super) const SUFFIX: &str = ".last";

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
        let read = |expr: &Expr| {
            let ExprKind::Read(tensor, _) = expr.kind() else { return None };
            let position = self.scan.previous.iter().position(|own| own == tensor)?;
            Some(self.buffers[position].at(&self.at))
        };
        Rewriter::default().and_replacing(&read).exprs(values)
    }
}
