//! Schedules that write into memory which already holds something.

use super::Work;
use crate::{Expr, ExprKind, Index, Nest, Schedule, Stmt, Tensor};

/// The part of a larger tensor that a result is written to.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Window {
    /// The elements of the result that lie together, unless all do. Each such row is in one of the larger tensor.
    pub row: Option<i64>,
    /// The elements of a row of the larger tensor.
    pub pitch: Index,
    /// Where in that the result's row starts.
    pub start: Index,
}

/// What the one output of a schedule is written to.
#[derive(Clone, Debug)]
pub(crate) enum Destination {
    Own,
    Window(Window),
    /// Memory that holds what was the input at this position.
    Over(usize),
}

impl Schedule {
    /// Has the one output written to a window. The lowered program's output is the larger tensor.
    #[doc(hidden)]
    pub fn write_to(&mut self, window: Window) {
        self.destination = Destination::Window(window);
    }

    /// If it is one procedure that starts by copying an input to the start of its output and has no other
    /// use for that input, leaves the copying to the caller, who may have nothing to copy.
    #[doc(hidden)]
    pub fn update_in_place(&mut self) {
        let ([stage], [output]) = (&mut self.stages[..], &self.outputs[..]) else { return };
        let Work::Procedure(_, body) = &mut stage.work else { return };
        let Some((first, rest)) = body.split_first() else { return };
        let source = copied_by(first, output)
            .filter(|source| Stmt::reads(rest).iter().all(|(own, _)| own != *source));
        if let Some(position) = self.inputs.iter().position(|input| Some(input) == source) {
            self.destination = Destination::Over(position);
            let source = self.inputs.remove(position);
            body.splice(..1, zeros_after(&source, output));
        }
    }

    /// The position that the input had which the output must [start as](Self::update_in_place).
    #[doc(hidden)]
    pub fn updated_input(&self) -> Option<usize> {
        match self.destination {
            Destination::Over(position) => Some(position),
            _ => None,
        }
    }

    /// The length of the rows of a stage, if they lie apart in memory.
    pub(crate) fn separate_rows(&self, stage: &str) -> Option<i64> {
        let Destination::Window(window) = &self.destination else { return None };
        window.row.filter(|_| self.outputs[0].name() == stage)
    }
}

/// Clears the rows of `output` that `source` lacks.
fn zeros_after(source: &Tensor, output: &Tensor) -> Vec<Stmt> {
    if source.shape() == output.shape() {
        return Vec::new();
    }
    let (kept, mut rest) = (&source.shape()[0], output.shape().to_vec());
    rest[0] = &rest[0] - kept;
    Nest::build(|nest| {
        nest.for_all(&rest, |nest, at| {
            nest.store(output, &[&[kept + &at[0]], &at[1..]].concat(), Expr::constant(false))
        })
    })
}

/// The tensor that `stmt` copies, whole, to the first rows of `output`.
fn copied_by<'a>(mut stmt: &'a Stmt, output: &Tensor) -> Option<&'a Tensor> {
    let (mut all, mut shape) = (Vec::new(), Vec::new());
    for (axis, whole) in output.shape().iter().enumerate() {
        let Stmt::For { var, extent, body, .. } = stmt else { return None };
        let [only] = &body[..] else { return None };
        if extent != whole && (axis > 0 || !(whole - extent).is_nonnegative()) {
            return None;
        }
        all.push(if *extent == Index::ONE { Index::ZERO } else { var.into() });
        shape.push(extent.clone());
        stmt = only;
    }
    let Stmt::Store { buffer, at, value, combine: None } = stmt else { return None };
    let ExprKind::Read(source, from) = value.kind() else { return None };
    let is_alike = (source.shape(), source.dtype()) == (&shape[..], output.dtype());
    (buffer == output && *at == all && *from == all && is_alike).then_some(source)
}
