//! Moves the output of a loop program to its destination.

use crate::schedule::Destination;
use crate::{Expr, ExprKind, Index, LoopProgram, Requirement, Rewriter, Window, placeholder};

impl LoopProgram {
    /// Whether the output must keep what it holds where the program does not write, or is read first.
    pub fn keeps_output(&self) -> bool {
        self.keeps_output
    }

    pub(super) fn written_to(mut self, destination: &Destination) -> Self {
        self.keeps_output = !matches!(destination, Destination::Own);
        let Destination::Window(Window { row, pitch, start }) = destination else { return self };
        let part = self.outputs[0].clone();
        let (shape, row) = (part.shape(), row.map(|row| Index::from(row.max(1))));
        let rows = row.as_ref().map_or(Index::ONE, |row| part.size().ceil_div(row));
        let whole = placeholder(part.name(), &[rows, pitch.clone()], part.dtype());
        let first_inner =
            (0..shape.len()).rfind(|&axis| Some(shape[axis..].iter().product()) == row);
        let moved = |expr: &Expr| {
            let ExprKind::Read(buffer, at) = expr.kind() else { return None };
            let [down, along] = match (&row, first_inner) {
                _ if *buffer != part => return None,
                (None, _) => [Index::ZERO, part.offset(at)],
                (_, Some(axis)) => [
                    Index::flatten(&at[..axis], &shape[..axis]),
                    Index::flatten(&at[axis..], &shape[axis..]),
                ],
                (Some(row), None) => [part.offset(at).floor_div(row), part.offset(at).modulo(row)],
            };
            Some(whole.at(&[down, along + start]))
        };
        let mut rewriter = Rewriter::default().and_replacing(&moved);
        self.phases = self.phases.iter().map(|phase| rewriter.stmts(phase)).collect();
        let margins = [start.clone(), pitch - start - row.clone().unwrap_or_else(|| part.size())];
        let unproved = margins.into_iter().filter(|margin| !margin.is_nonnegative());
        self.requirements.extend(unproved.map(|margin| Requirement {
            fault: format!("`{}` would leave its window", part.name()),
            domain: Vec::new(),
            margin,
        }));
        self.outputs[0] = whole.clone();
        self
    }
}
