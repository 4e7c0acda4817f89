//! The loops and guards on the way to a loop's body.

use super::implied::limits;
use crate::{Index, Rewriter, Stmt, Var};

/// What lies between some statements and the body of a loop among them.
#[derive(Default)]
pub(super) struct Path {
    /// The loops that can have several iterations, innermost first, each with the most that it has.
    pub loops: Vec<(Var, Index)>,
    /// An iteration runs only if all of these are at least 0.
    pub margins: Vec<Index>,
}

impl Path {
    pub fn to(at: &Var, stmts: &[Stmt]) -> Option<Path> {
        stmts.iter().find_map(|stmt| match stmt {
            Stmt::For { var, extent, body, .. } => {
                let mut path = if var == at { Path::default() } else { Path::to(at, body)? };
                let most = var.extent()?;
                let shorter = limits(extent).into_iter().filter(|limit| *limit != most);
                path.margins.extend(shorter.map(|limit| limit - 1 - Index::from(var)));
                path.loops.extend((*most != Index::ONE).then(|| (var.clone(), most.clone())));
                Some(path)
            }
            Stmt::Guard { conditions, body } => {
                let mut path = Path::to(at, body)?;
                path.margins.extend_from_slice(conditions);
                Some(path)
            }
            Stmt::Allocate { body, .. } => Path::to(at, body),
            _ => None,
        })
    }

    /// It is 0 in the first iteration, and positive in the others.
    pub fn progress(&self) -> Index {
        self.loops.iter().map(|(var, _)| Index::from(var)).sum()
    }

    /// `index` in the first iteration of the loops inside the one at `level`.
    pub fn at_start(&self, level: usize, index: &Index) -> Index {
        let inner = self.loops[..level].iter().map(|(var, _)| (var.clone(), Index::ZERO));
        Rewriter::substituting(inner).index(index)
    }

    /// `index` in the iteration before that one.
    pub fn before_start(&self, level: usize, index: &Index) -> Index {
        let inner = self.loops[..level].iter().map(|(var, most)| (var.clone(), most - 1));
        let own = &self.loops[level].0;
        Rewriter::substituting(inner.chain([(own.clone(), Index::from(own) - 1)])).index(index)
    }
}
