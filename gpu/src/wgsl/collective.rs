//! Combining a value from each thread of a workgroup.

use tenon_te::{Assignment, Expr, Index, LoopKind, Stmt, Tensor, Var, placeholder};

use super::{Emitted, Emitter, operations};

impl Emitter<'_> {
    /// `store` combines. The order in which it takes the threads' values is the same in every run.
    pub(super) fn collective(&mut self, store: &Stmt) -> Emitted<()> {
        let (stores, threads) = (store.stores(), self.threads);
        let mut totals = Vec::new();
        for (buffer, ..) in &stores {
            totals.push(placeholder("totals", &[threads.into()], buffer.dtype()));
            self.declare(&totals[totals.len() - 1], true)?;
        }
        let merge = |into: &Index, from: &Index| {
            let values = totals.iter().map(|own| own.read([from]));
            like(store, &totals, into, values.collect())
        };
        // The last use of the totals must be over, and a subgroup's threads together again.
        self.stmts(&[Stmt::Barrier])?;
        let rest = if self.by_subgroups(store, &totals[0])? {
            let count = Var::axis("subgroups", threads + 1);
            let other = Var::axis("other", threads);
            self.vars.insert(count.clone(), "i32(subgroups)".to_owned());
            let body = vec![merge(&Index::ZERO, &(Index::from(&other) + 1))];
            self.stmts(&[Stmt::Barrier])?;
            vec![Stmt::For {
                var: other,
                extent: Index::from(&count) - 1,
                kind: LoopKind::Serial,
                body,
            }]
        } else {
            let each = |count: i64, store: &dyn Fn(&Index) -> Stmt| {
                let var = Var::axis("own", count);
                let body = vec![store(&Index::from(&var))];
                [
                    Stmt::For { var, extent: count.into(), kind: LoopKind::Threads, body },
                    Stmt::Barrier,
                ]
            };
            let values = || stores.iter().map(|(.., value)| (*value).clone()).collect();
            self.stmts(&each(threads, &|own| replacing(assignments(&totals, own, values()))))?;
            let mut left = threads;
            while left > 1 {
                let half = (left + 1) / 2;
                self.stmts(&each(left - half, &|own| merge(own, &(own + half))))?;
                left = half;
            }
            Vec::new()
        };
        let result = |((buffer, at, _), totals): (&(&Tensor, &[Index], _), &Tensor)| Assignment {
            buffer: (*buffer).clone(),
            at: at.to_vec(),
            value: totals.read([0]),
        };
        let results = replacing(stores.iter().zip(&totals).map(result).collect());
        self.divided("if thread == 0i", |this| this.stmts(&[rest, vec![results]].concat()))
    }

    /// Leaves the total of each subgroup in `totals`, if there is an instruction for it.
    fn by_subgroups(&mut self, store: &Stmt, totals: &Tensor) -> Emitted<bool> {
        let Stmt::Store { value, combine: Some(reducer), .. } = store else { return Ok(false) };
        let reduced = |own: &str| operations::across_subgroup(*reducer, value.dtype(), own);
        if !self.target.has_subgroups || reduced("").is_none() {
            return Ok(false);
        }
        self.uses_subgroups = true;
        let name = self.declare(totals, true)?;
        self.block("", |this| {
            let total = reduced(&this.expr(value)?).unwrap_or_default();
            let total = this.named("total", &total)?;
            this.line(format_args!(
                "if lane == subgroupMin(lane) {{ {name}[subgroup] = {total}; }}"
            ))
        })?;
        Ok(true)
    }
}

fn assignments(buffers: &[Tensor], at: &Index, values: Vec<Expr>) -> Vec<Assignment> {
    let assignment = |(buffer, value): (&Tensor, Expr)| Assignment {
        buffer: buffer.clone(),
        at: vec![at.clone()],
        value,
    };
    buffers.iter().zip(values).map(assignment).collect()
}

fn replacing(assignments: Vec<Assignment>) -> Stmt {
    Stmt::StoreAll { assignments, combiner: None }
}

/// A store that combines `values` into `buffers` as `store` does into its own.
fn like(store: &Stmt, buffers: &[Tensor], at: &Index, values: Vec<Expr>) -> Stmt {
    let mut assignments = assignments(buffers, at, values);
    match store {
        Stmt::StoreAll { combiner, .. } => {
            Stmt::StoreAll { assignments, combiner: combiner.clone() }
        }
        Stmt::Store { combine, .. } => {
            let Assignment { buffer, at, value } = assignments.remove(0);
            Stmt::Store { buffer, at, value, combine: *combine }
        }
        _ => unreachable!("lowering puts only a store there"),
    }
}
