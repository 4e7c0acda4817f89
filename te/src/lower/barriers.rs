//! Puts a barrier wherever a thread could read a shared buffer before another has filled it, or fill
//! it again before another has read it.

use crate::{Stmt, Tensor};

pub(super) fn place(phase: Vec<Stmt>) -> Vec<Stmt> {
    Uses::default().through(phase)
}

/// What has been done to shared buffers since the last barrier.
#[derive(Clone, Default)]
struct Uses {
    written: Vec<Tensor>,
    read: Vec<Tensor>,
}

/// Whether a shared stage is computed inside `stmt`. All threads then take one way through it.
fn holds_shared_stage(stmt: &Stmt) -> bool {
    matches!(stmt, Stmt::Allocate { buffer, .. } if buffer.is_shared())
        || stmt.children().any(holds_shared_stage)
}

impl Uses {
    /// A stage reads its own results only in the threads that wrote them.
    fn of(stmt: &Stmt) -> Uses {
        let mut written = Vec::new();
        stmt.visit(&mut |inner| {
            written.extend(inner.stores().into_iter().map(|own| own.0.clone()))
        });
        written.retain(Tensor::is_shared);
        let reads = Stmt::reads(std::slice::from_ref(stmt)).into_iter().map(|(source, _)| source);
        let read = reads.filter(|source| source.is_shared() && !written.contains(source)).collect();
        Uses { written, read }
    }

    fn add(&mut self, other: Uses) {
        self.written.extend(other.written);
        self.read.extend(other.read);
    }

    fn through(&mut self, body: Vec<Stmt>) -> Vec<Stmt> {
        let mut placed = Vec::new();
        for mut stmt in body {
            if matches!(stmt, Stmt::Barrier) {
                *self = Uses::default();
            } else if holds_shared_stage(&stmt) {
                self.inside(&mut stmt);
            } else {
                let own = Uses::of(&stmt);
                if own.read.iter().any(|buffer| self.written.contains(buffer))
                    || own.written.iter().any(|buffer| self.read.contains(buffer))
                {
                    placed.push(Stmt::Barrier);
                    *self = Uses::default();
                }
                self.add(own);
            }
            placed.push(stmt);
        }
        placed
    }

    fn inside(&mut self, stmt: &mut Stmt) {
        let (repeats, may_be_skipped) = match stmt {
            Stmt::For { kind, .. } if kind.is_bound() => (false, false),
            Stmt::For { extent, .. } => {
                (!(-&*extent + 1).is_nonnegative(), !(&*extent - 1).is_nonnegative())
            }
            Stmt::Allocate { .. } => (false, false),
            _ => (false, true),
        };
        let before = self.clone();
        // The second time is for what one iteration leaves to the next.
        for _ in 0..1 + usize::from(repeats) {
            if let Some(body) = stmt.body_mut() {
                *body = self.through(std::mem::take(body));
            }
        }
        if may_be_skipped {
            self.add(before);
        }
    }
}
