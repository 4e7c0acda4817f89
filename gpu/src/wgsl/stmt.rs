//! Statements.

use tenon_te::{Assignment, Expr, Index, LoopKind, Stmt, Var, copies_to_unroll, unroll};

use super::expr::combined;
use super::{Emitted, Emitter, Unsupported};

/// The loops of this kind that `body` starts with, each directly inside the last, and their body.
pub(super) fn run_of(wanted: LoopKind, mut body: &[Stmt]) -> (Vec<(Var, Index)>, &[Stmt]) {
    let mut loops = Vec::new();
    while let [Stmt::For { var, extent, kind, body: inner }] = body
        && *kind == wanted
    {
        loops.push((var.clone(), extent.maximum(0)));
        body = inner;
    }
    (loops, body)
}

impl Emitter<'_> {
    pub(super) fn stmts(&mut self, body: &[Stmt]) -> Emitted<()> {
        body.iter().try_for_each(|stmt| self.stmt(stmt))
    }

    /// A store may change what any expression reads.
    fn forget_reads(&mut self) {
        let scope = self.scope();
        scope.exprs.clear();
        scope.atoms.retain(|atom, _| !Index::from(atom.clone()).reads_data());
    }

    fn stmt(&mut self, stmt: &Stmt) -> Emitted<()> {
        match stmt {
            Stmt::For { extent, .. } if matches!(extent.as_const(), Some(..=0)) => Ok(()),
            Stmt::For { kind: LoopKind::Threads, .. } => self.divide(stmt),
            Stmt::For { var, extent, kind, body } => self.repeat(var, extent, *kind, body),
            Stmt::Guard { conditions, body } => {
                let holds = self.conjunction(conditions)?;
                self.forget_reads();
                self.block(&format!("if {holds}"), |this| this.stmts(body))
            }
            Stmt::Allocate { buffer, body } => {
                self.declare(buffer, buffer.is_shared()).and_then(|_| self.stmts(body))
            }
            Stmt::Store { buffer, at, value, combine } => {
                let value =
                    combine.map_or(value.clone(), |own| combined(own, buffer.at(at), value));
                self.assign(&[Assignment { buffer: buffer.clone(), at: at.clone(), value }], None)
            }
            Stmt::StoreAll { assignments, combiner } => self
                .assign(assignments, Some(Assignment::results(assignments, combiner.as_deref()))),
            Stmt::Barrier => self.line("workgroupBarrier();"),
            Stmt::Collective { body } => body.iter().try_for_each(|store| self.collective(store)),
            Stmt::Prefetch { .. } => Ok(()),
            Stmt::While { .. } | Stmt::If { .. } => Err(Unsupported::Serial),
        }
    }

    /// Evaluates the `results`, or else the assignments' own values, and then stores them.
    fn assign(&mut self, assignments: &[Assignment], results: Option<Vec<Expr>>) -> Emitted<()> {
        let results = results.unwrap_or_else(|| Assignment::results(assignments, None));
        let write = |this: &mut Self| {
            let values = results.iter().map(|own| this.expr(own)).collect::<Emitted<Vec<_>>>()?;
            for (Assignment { buffer, at, .. }, value) in assignments.iter().zip(values) {
                this.store(buffer, at, &value)?;
            }
            this.forget_reads();
            Ok(())
        };
        match self.threads == 1 || assignments.iter().all(|own| self.is_divided(&own.buffer)) {
            true => write(self),
            // All the threads are doing the same work here.
            false => self.block("if thread == 0i", write),
        }
    }

    fn repeat(&mut self, var: &Var, extent: &Index, kind: LoopKind, body: &[Stmt]) -> Emitted<()> {
        let most = copies_to_unroll(var, extent);
        if let Some(most) = most.filter(|&most| kind == LoopKind::Unrolled || most <= 1) {
            let runs = Stmt::Guard { conditions: vec![extent - 1 - var], body: body.to_vec() };
            return self.stmts(&unroll(var, most, &[runs]));
        }
        let end = self.exact_index(extent)?;
        self.forget_reads();
        let name = self.name(var.name());
        self.vars.insert(var.clone(), name.clone());
        self.block(&format!("for (var {name} = 0i; {name} < {end}; {name}++)"), |this| {
            this.stmts(body)
        })
    }

    /// Deals out the iterations of a run of loops to the threads.
    fn divide(&mut self, stmt: &Stmt) -> Emitted<()> {
        let (loops, body) = run_of(LoopKind::Threads, std::slice::from_ref(stmt));
        let (count, threads) = (loops.iter().map(|(_, own)| own).product::<Index>(), self.threads);
        if count == Index::ZERO {
            return Ok(());
        }
        let end = self.exact_index(&count)?;
        let turn = self.name("turn");
        let (head, position) = match count.as_const() {
            Some(count) if count == threads => (String::new(), "thread".to_owned()),
            Some(count) if count < threads => (format!("if thread < {end}"), "thread".to_owned()),
            // A driver unrolls a loop whose count it knows.
            Some(count) if count % threads == 0 => (
                format!("for (var {turn} = 0i; {turn} < {end}; {turn} += {threads}i)"),
                format!("({turn} + thread)"),
            ),
            _ => (format!("for (var {turn} = thread; {turn} < {end}; {turn} += {threads}i)"), turn),
        };
        self.divided(&head, |this| {
            this.name_counters(&position, &loops)?;
            this.stmts(body)
        })
    }

    /// Writes a block in which no two threads store the same element.
    pub(super) fn divided(
        &mut self,
        head: &str,
        body: impl FnOnce(&mut Self) -> Emitted<()>,
    ) -> Emitted<()> {
        self.divisions += 1;
        self.block(head, body)?;
        self.divisions -= 1;
        Ok(())
    }

    /// Gives the counters of `loops` the values that they have at this row-major position.
    pub(super) fn name_counters(&mut self, position: &str, loops: &[(Var, Index)]) -> Emitted<()> {
        let extents: Vec<Index> = loops.iter().map(|(_, extent)| extent.clone()).collect();
        let all = Var::axis("all", extents.iter().product::<Index>());
        self.vars.insert(all.clone(), position.to_owned());
        for ((var, _), value) in loops.iter().zip(Index::from(&all).unflatten(&extents)) {
            let name = match self.index(&value)? {
                text if value.as_const().is_some() => text,
                text => self.named(var.name(), &text)?,
            };
            self.vars.insert(var.clone(), name);
        }
        Ok(())
    }
}
