//! The loops of one stage.

use rustc_hash::FxHashMap;

use super::state::{State, given_previous};
use crate::expr::undecided;
use crate::schedule::{Level, Relation, Stage};
use crate::{Assignment, Compute, Expr, ExprKind, Form, Index, LoopKind, Rewriter, Scalar};
use crate::{Reducer, Stmt, Tensor, Var, placeholder};

/// The variable of each loop, by the names of its stage and of itself.
pub(super) type LoopVars = FxHashMap<(String, String), Var>;

/// The box of a stage that is to be computed, and where it goes.
pub(super) struct Region {
    pub origin: Vec<Index>,
    pub extents: Vec<Index>,
    /// One for each result.
    pub buffers: Vec<Tensor>,
    /// Where in those the origin is.
    pub corner: Vec<Index>,
}

impl Region {
    pub fn whole(stage: &Stage) -> Region {
        let zeros = vec![Index::ZERO; stage.buffer.rank()];
        let (extents, buffers) =
            (stage.buffer.shape().to_vec(), stage.buffers().cloned().collect());
        Region { origin: zeros.clone(), extents, buffers, corner: zeros }
    }

    fn element(&self, positions: &[Index]) -> Vec<Index> {
        self.corner.iter().zip(positions).map(|(corner, at)| corner + at).collect()
    }
}

/// A stage's loops with their extents, and its axes in terms of them.
struct Domain {
    vars: Vec<Var>,
    /// The position in the region along each axis, then the value of each reduction axis.
    positions: Vec<Index>,
    /// Each is at least 0 at the points that belong to the stage.
    conditions: Vec<Index>,
}

impl Domain {
    fn new(stage: &Stage, compute: &Compute, region: &Region) -> Domain {
        let roots: Vec<&Var> = compute.axes.iter().chain(&compute.reduce_axes).collect();
        let term_extents =
            compute.reduce_axes.iter().filter_map(Var::extent).map(|extent| extent.maximum(0));
        let root_extents = region.extents.iter().cloned().chain(term_extents);
        let mut extents: FxHashMap<&str, Index> =
            roots.iter().map(|axis| axis.name()).zip(root_extents).collect();
        for relation in &stage.relations {
            match relation {
                Relation::Split { whole, outer, inner, factor } => {
                    let extent = &extents[&**whole];
                    let factor =
                        extent.as_const().map_or(*factor, |extent| extent.clamp(1, *factor));
                    extents.insert(outer, extent.ceil_div(factor));
                    extents.insert(inner, factor.into());
                }
                Relation::Fuse { outer, inner, whole } => {
                    extents.insert(whole, &extents[&**outer] * &extents[&**inner]);
                }
            }
        }

        let vars: Vec<Var> =
            stage.loops.iter().map(|axis| Var::axis(&axis.name, &extents[&*axis.name])).collect();
        let value =
            |var: &Var| if var.extent() == Some(&Index::ONE) { Index::ZERO } else { var.into() };
        let mut values: FxHashMap<&str, Index> =
            vars.iter().map(|var| (var.name(), value(var))).collect();
        let mut conditions = Vec::new();
        for relation in stage.relations.iter().rev() {
            match relation {
                Relation::Split { whole, outer, inner, .. } => {
                    let value = &values[&**outer] * &extents[&**inner] + &values[&**inner];
                    conditions.push(&extents[&**whole] - 1 - &value);
                    values.insert(whole, value);
                }
                Relation::Fuse { outer, inner, whole } => {
                    let shape = [outer, inner].map(|axis| extents[&**axis].clone());
                    values.extend(
                        [&**outer, &**inner].into_iter().zip(values[&**whole].unflatten(&shape)),
                    );
                }
            }
        }
        let positions: Vec<Index> = roots.iter().map(|axis| values[axis.name()].clone()).collect();
        for (axis, extent) in stage.buffer.shape().iter().enumerate() {
            if region.origin[axis] != Index::ZERO || region.extents[axis] != *extent {
                let coordinate = &region.origin[axis] + &positions[axis];
                conditions.extend([extent - 1 - &coordinate, coordinate]);
            }
        }
        Domain { vars, positions, conditions }
    }

    /// Puts the point that the loops are at for the stage's axes.
    fn rewriter<'a>(&self, compute: &Compute, region: &Region) -> Rewriter<'a> {
        let origins = region.origin.iter().chain(std::iter::repeat(&Index::ZERO));
        let coordinates = self.positions.iter().zip(origins).map(|(at, origin)| origin + at);
        let axes = compute.axes.iter().chain(&compute.reduce_axes).cloned();
        Rewriter::substituting(axes.zip(coordinates))
    }
}

/// The variable of each of a stage's loops and, in terms of those, the offset that it writes and the
/// values.
pub(crate) fn over_loops(stage: &Stage) -> (Vec<Var>, Index, Vec<Expr>) {
    let compute = stage.compute().expect("a procedure has its own loops");
    let region = Region::whole(stage);
    let domain = Domain::new(stage, compute, &region);
    let offset = stage.buffer.offset(&domain.positions[..compute.axes.len()]);
    let values = domain.rewriter(compute, &region).exprs(&compute.values);
    (domain.vars, offset, values)
}

/// Terms without the guards that only end a reduction loop early, as the last part of an `rfactor`
/// has. Their conditions join those of the loops.
fn unguarded(
    mut terms: Vec<Expr>,
    identity: &[Scalar],
    loops: &[(&Level, Var)],
    conditions: &mut Vec<Index>,
) -> Vec<Expr> {
    let ends_loop = |condition: &Index| {
        let mut moving = loops.iter().rev().filter(|(_, var)| condition.mentions(var));
        let Some((last, var)) = moving.next() else { return false };
        // Threads that take turns move by their number.
        let takes_turns = moving.clone().any(|(axis, _)| axis.kind == LoopKind::Threads);
        let step = condition.linear_in(var).and_then(|(step, _)| step.as_const());
        let falls = step.is_some_and(|step| step == -1 || step < 0 && takes_turns);
        let is_rolled =
            |axis: &Level| !matches!(axis.kind, LoopKind::Unrolled | LoopKind::Vectorized);
        falls
            && last.carries
            && last.kind != LoopKind::Unrolled
            && moving.all(|(axis, _)| is_rolled(axis))
            && !condition.reads_data()
    };
    while let ExprKind::Guard(shared, ..) = terms[0].kind()
        && shared.iter().all(ends_loop)
    {
        let inside = |(term, identity): (&Expr, &Scalar)| match term.kind() {
            ExprKind::Guard(own, inside, outside)
                if own == shared && outside.as_constant() == Some(*identity) =>
            {
                Some(inside.clone())
            }
            _ => None,
        };
        let Some(inner) = terms.iter().zip(identity).map(inside).collect() else { break };
        conditions.extend_from_slice(shared);
        terms = inner;
    }
    terms
}

/// The statements that fill `region`.
pub(super) fn build(stage: &Stage, region: &Region, loop_vars: &mut LoopVars) -> Vec<Stmt> {
    let compute = stage.compute().expect("a procedure has its own loops");
    let domain = Domain::new(stage, compute, region);
    let mut to_loops = domain.rewriter(compute, region);
    let Domain { vars, positions, mut conditions } = domain;
    loop_vars.extend(
        vars.iter().map(|var| ((stage.name().to_owned(), var.name().to_owned()), var.clone())),
    );
    let loops: Vec<(&Level, Var)> = stage.loops.iter().zip(vars).collect();
    let (at, values) = (region.element(&positions), to_loops.exprs(&compute.values));
    let assign = |values| assignments(&region.buffers, &at, values);

    if let Some(scan) = compute.as_scan() {
        let state = State::new(stage, scan, &loops);
        let initial = to_loops.exprs(&scan.initial);
        if state.is_redundant(stage, &loops) {
            let mut before = at.clone();
            before[scan.axis] = &at[scan.axis] - 1;
            let is_later = [&positions[scan.axis] - 1];
            let previous =
                Expr::guard(&is_later, region.buffers[0].at(&before), initial[0].clone());
            let step = stores(assign(given_previous(scan, &[previous], &values)));
            return Open::new(step, conditions).inside(&loops).closed();
        }
        let start = stores(state.assign(initial));
        let values = state.read_in(&values);
        let step = [state.assign(values.clone()), assign(values)].concat();
        let step = Stmt::StoreAll { assignments: step, combiner: None };
        let (outer, inner) = loops.split_at(state.depth);
        let mut nest = carrying(start, step, inner, conditions);
        nest.body = allocated(&state.buffers, nest.body);
        return nest.inside(outer).closed();
    }
    let Some(identity) = compute.identity() else {
        return Open::new(stores(assign(values)), conditions).inside(&loops).closed();
    };
    let terms = unguarded(values, &identity, &loops, &mut conditions);
    let update = |mut terms: Vec<Assignment>| match &compute.form {
        Form::Combine(combiner) => {
            Stmt::StoreAll { assignments: terms, combiner: Some(combiner.clone()) }
        }
        _ => store(terms.remove(0), compute.as_reduced().map(|(reducer, _)| reducer)),
    };
    let identity: Vec<Expr> = identity.into_iter().map(Expr::constant).collect();
    if !stage.is_collective() {
        let (start, update) = (stores(assign(identity)), update(assign(terms)));
        return carrying(start, update, &loops, conditions).closed();
    }
    let own = |whole: &Tensor| placeholder(&format!("{}.own", whole.name()), &[], whole.dtype());
    let partial: Vec<Tensor> = region.buffers.iter().map(own).collect();
    let (outer, inner) = loops.split_at(loops.iter().take_while(|(axis, _)| !axis.carries).count());
    let (on_terms, on_elements) = (conditions.into_iter())
        .partition(|condition| inner.iter().any(|(_, var)| condition.mentions(var)));
    let gathered = update(assign(partial.iter().map(|own| own.at(&[])).collect()));
    let body = [
        stores(assignments(&partial, &[], identity)),
        Open::new(vec![update(assignments(&partial, &[], terms))], on_terms).inside(inner).closed(),
        vec![Stmt::Collective { body: vec![gathered] }],
    ];
    Open::new(allocated(&partial, body.concat()), on_elements).inside(outer).closed()
}

pub(super) fn assignments(buffers: &[Tensor], at: &[Index], values: Vec<Expr>) -> Vec<Assignment> {
    let assignment = |(buffer, value): (&Tensor, Expr)| Assignment {
        buffer: buffer.clone(),
        at: at.to_vec(),
        value,
    };
    buffers.iter().zip(values).map(assignment).collect()
}

fn store(Assignment { buffer, at, value }: Assignment, combine: Option<Reducer>) -> Stmt {
    Stmt::Store { buffer, at, value, combine }
}

/// One statement for all the assignments, since a short loop of one statement is written out.
fn stores(mut assignments: Vec<Assignment>) -> Vec<Stmt> {
    match assignments.len() {
        1 => vec![store(assignments.remove(0), None)],
        _ => vec![Stmt::StoreAll { assignments, combiner: None }],
    }
}

pub(super) fn allocated(buffers: &[Tensor], body: Vec<Stmt>) -> Vec<Stmt> {
    let wrap = |body, buffer: &Tensor| vec![Stmt::Allocate { buffer: buffer.clone(), body }];
    buffers.iter().rev().fold(body, wrap)
}

/// `loops` around `update`, with `start` just outside the first that carries values, in a twin of
/// the other loops that come after it.
fn carrying(
    start: Vec<Stmt>,
    update: Stmt,
    loops: &[(&Level, Var)],
    conditions: Vec<Index>,
) -> Open {
    let (outer, inner) =
        loops.split_at(loops.iter().position(|(axis, _)| axis.carries).unwrap_or(loops.len()));
    let on_terms =
        |condition: &Index| inner.iter().any(|(axis, var)| axis.carries && condition.mentions(var));
    let on_elements: Vec<Index> =
        conditions.iter().filter(|condition| !on_terms(condition)).cloned().collect();
    let spatial = || inner.iter().filter(|(axis, _)| !axis.carries);
    let twins: Vec<(&Level, Var)> = spatial()
        .map(|(axis, var)| (*axis, Var::axis(var.name(), var.extent().unwrap_or(&Index::ZERO))))
        .collect();
    let originals = spatial().map(|(_, var)| var.clone());
    let mut to_twins =
        Rewriter::substituting(originals.zip(twins.iter().map(|(_, twin)| twin.into())));
    let mut nest = Open::new(to_twins.stmts(&start), to_twins.indices(&on_elements)).inside(&twins);
    // What the update leaves open is on elements, and so is open for the start too.
    nest.body.extend(Open::new(vec![update], conditions).inside(inner).body);
    nest.inside(outer)
}

/// Statements, and what is known about when they have work to do.
struct Open {
    body: Vec<Stmt>,
    /// The body may run only where these are at least 0.
    conditions: Vec<Index>,
    /// The body does nothing unless these are at least 0.
    hints: Vec<Index>,
}

impl Open {
    fn new(body: Vec<Stmt>, mut conditions: Vec<Index>) -> Open {
        conditions.retain(|condition| !condition.is_nonnegative());
        Open { body, conditions, hints: Vec::new() }
    }

    fn closed(self) -> Vec<Stmt> {
        guarded(&self.conditions, self.body)
    }

    fn inside(self, loops: &[(&Level, Var)]) -> Open {
        loops.iter().rev().fold(self, |open, (axis, var)| open.inside_loop(var, axis.kind))
    }

    /// A condition that limits the loop from above shortens it; any other that mentions it becomes
    /// a guard.
    fn inside_loop(self, var: &Var, kind: LoopKind) -> Open {
        let mut extent = var.extent().cloned().unwrap_or_default();
        let (mut guards, mut conditions, mut hints) = (Vec::new(), Vec::new(), Vec::new());
        let required = self.conditions.into_iter().map(|condition| (condition, true));
        for (condition, required) in
            required.chain(self.hints.into_iter().map(|hint| (hint, false)))
        {
            match condition.linear_in(var).map(|(stride, rest)| (stride.as_const(), rest)) {
                // Bound loops keep their extents, and nothing stands between them.
                _ if kind.is_bound() => guards.extend(required.then_some(condition)),
                Some((Some(stride @ ..0), rest)) => {
                    extent = extent.minimum(rest.floor_div(-stride) + 1);
                    hints.extend((!rest.is_nonnegative()).then_some(rest));
                }
                Some((Some(0), _)) if !required => hints.push(condition),
                // Nothing may stand between parallel loops.
                Some((Some(0), _)) if kind != LoopKind::Parallel => conditions.push(condition),
                _ => guards.extend(required.then_some(condition)),
            }
        }
        let body =
            vec![Stmt::For { var: var.clone(), extent, kind, body: guarded(&guards, self.body) }];
        Open { body, conditions, hints }
    }
}

pub(super) fn guarded(conditions: &[Index], body: Vec<Stmt>) -> Vec<Stmt> {
    match undecided(conditions) {
        Some(conditions) if conditions.is_empty() => body,
        Some(conditions) => vec![Stmt::Guard { conditions, body }],
        None => Vec::new(),
    }
}
