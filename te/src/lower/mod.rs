//! From a schedule to loop nests.

mod attach;
mod barriers;
mod branch;
mod clamps;
mod converge;
mod destination;
mod edges;
mod implied;
mod independent;
mod interior;
mod nest;
mod partition;
mod path;
mod prefetch;
mod slide;
mod state;
mod tails;
mod vectorless;
mod workgroup;

use std::fmt;

use crate::print::{declaration, write_stmts};
use crate::schedule::Work;
use crate::{Expr, Index, Nest, Requirement, Schedule, ScheduleError, Stmt, Tensor, Var};
pub(crate) use clamps::unclamped_along;
pub(crate) use independent::TASK_OPERATIONS;
pub(crate) use nest::over_loops;
use nest::{LoopVars, Region};
use path::Path;
pub use tails::{copies_to_unroll, unroll};

/// A lowered schedule. Only [`Schedule::lower`] makes one, so all its accesses are in bounds, given
/// buffers of the declared sizes, symbols that meet the requirements and indices that
/// [fit](Index::fits_64_bits), and the iterations of its parallel loops write different elements.
#[derive(Clone, Debug)]
pub struct LoopProgram {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    temporaries: Vec<Tensor>,
    requirements: Vec<Requirement>,
    phases: Vec<Vec<Stmt>>,
    keeps_output: bool,
    /// For each phase, if its loops are bound for a GPU.
    workgroup_sizes: Option<Vec<i64>>,
}

impl LoopProgram {
    /// The buffers that it reads.
    pub fn inputs(&self) -> &[Tensor] {
        &self.inputs
    }

    /// The buffers that it fills.
    pub fn outputs(&self) -> &[Tensor] {
        &self.outputs
    }

    /// The buffers that one phase fills for later ones.
    pub fn temporaries(&self) -> &[Tensor] {
        &self.temporaries
    }

    /// What the symbols must meet.
    pub fn requirements(&self) -> &[Requirement] {
        &self.requirements
    }

    /// The nests, which run one after another. Parallel loops are the outermost of a phase, each
    /// the only statement at its level.
    pub fn phases(&self) -> &[Vec<Stmt>] {
        &self.phases
    }

    /// How many threads a workgroup of each phase has, if its loops are bound for a GPU.
    pub fn workgroup_sizes(&self) -> Option<&[i64]> {
        self.workgroup_sizes.as_deref()
    }

    /// The symbols that need values, sorted.
    pub fn symbols(&self) -> Vec<Var> {
        let buffers = self.inputs.iter().chain(&self.outputs).chain(&self.temporaries);
        let required = self
            .requirements
            .iter()
            .flat_map(|needed| needed.domain.iter().chain([&needed.margin]));
        let mut vars: Vec<Var> =
            buffers.flat_map(Tensor::shape).chain(required).flat_map(Index::vars).collect();
        for phase in &self.phases {
            Stmt::visit_all(phase, &mut |stmt| {
                if let Stmt::For { var, .. } = stmt {
                    vars.extend(var.extent().into_iter().flat_map(Index::vars));
                }
                vars.extend(stmt.exprs().iter().flat_map(Expr::vars));
            });
        }
        vars.retain(|var| var.extent().is_none());
        vars.sort();
        vars.dedup();
        vars
    }
}

impl Schedule {
    /// The loop nests that the steps describe.
    #[doc(hidden)]
    pub fn lower(&self) -> Result<LoopProgram, ScheduleError> {
        let mut phases: Vec<Vec<Stmt>> = Vec::new();
        let mut temporaries = Vec::new();
        let mut loop_vars = LoopVars::default();
        // Consumers first: their loops decide how much of a producer is needed.
        for stage in self.stages.iter().rev() {
            if let Some((consumer, axis)) = &stage.attachment {
                // The loop is missing if it was found never to run.
                let Some(at) = loop_vars.get(&(consumer.clone(), axis.clone())).cloned() else {
                    continue;
                };
                for phase in &mut phases {
                    let Some(Path { margins, .. }) = Path::to(&at, phase) else { continue };
                    if let Some(storage) = &stage.storage {
                        slide::insert(stage, storage, phase, &at, &margins, &mut loop_vars)?;
                        continue;
                    }
                    let threads =
                        if stage.is_shared { converge::on_way_to(&at, phase) } else { Vec::new() };
                    if let Some(body) = loop_body(phase, &at) {
                        attach::insert(stage, body, &margins, &threads, &mut loop_vars);
                    }
                }
                continue;
            }
            temporaries
                .extend(stage.buffers().filter(|buffer| !self.outputs.contains(buffer)).cloned());
            phases.push(match &stage.work {
                Work::Compute(_) => nest::build(stage, &Region::whole(stage), &mut loop_vars),
                Work::Procedure(_, body) if self.updated_input().is_some() => body.clone(),
                Work::Procedure(_, body) => [zeroing(stage.buffers()), body.clone()].concat(),
            });
        }
        phases.reverse();
        temporaries.reverse();
        let workgroup_sizes = self.is_for_gpu().then(|| self.workgroup_sizes(&loop_vars));
        let phases = match workgroup_sizes {
            Some(_) => phases.into_iter().map(for_gpu).collect::<Result<_, _>>()?,
            None => self.for_processor(phases, &loop_vars)?,
        };
        let program = LoopProgram {
            inputs: self.inputs.clone(),
            outputs: self.outputs.clone(),
            temporaries,
            requirements: self.unproved.requirements.clone(),
            phases,
            keeps_output: false,
            workgroup_sizes: workgroup_sizes.transpose()?,
        };
        Ok(program.written_to(&self.destination))
    }

    /// The phases with their loops cut and copied, so that the inner ones can be vector code.
    fn for_processor(
        &self,
        mut phases: Vec<Vec<Stmt>>,
        loop_vars: &LoopVars,
    ) -> Result<Vec<Vec<Stmt>>, ScheduleError> {
        prefetch::insert_all(self, loop_vars, &mut phases)?;
        for stage in &self.stages {
            let at = stage
                .specialized
                .clone()
                .and_then(|axis| loop_vars.get(&(stage.name().to_owned(), axis)));
            if let Some(body) =
                at.and_then(|at| phases.iter_mut().find_map(|phase| loop_body(phase, at)))
            {
                interior::specialize(body);
            }
        }
        let roots = self.stages.iter().filter(|stage| stage.attachment.is_none());
        let mut finished = Vec::new();
        for (mut body, root) in phases.into_iter().zip(roots) {
            if root.compute().is_some() {
                body = branch::hoist(implied::drop_guards(body));
                body = edges::cut_off(partition::split_loops(body));
            }
            let body = tails::specialize(body)?;
            finished.extend(if root.spreads { independent::phases(body) } else { vec![body] });
        }
        finished.iter_mut().flatten().for_each(vectorless::unmark);
        Ok(finished)
    }
}

/// No nest is copied here, since threads that took different copies would miss each other's barriers.
fn for_gpu(phase: Vec<Stmt>) -> Result<Vec<Stmt>, ScheduleError> {
    phase.iter().try_for_each(|stmt| tails::check_unrolling(stmt, 1))?;
    Ok(barriers::place(implied::drop_guards(phase)))
}

/// The variables of the loops in `body`.
fn inner_vars(body: &[Stmt]) -> Vec<Var> {
    let mut vars = Vec::new();
    Stmt::visit_all(body, &mut |stmt| {
        if let Stmt::For { var, .. } = stmt {
            vars.push(var.clone());
        }
    });
    vars
}

/// The body of the loop over `at`.
fn loop_body<'a>(stmts: &'a mut [Stmt], at: &Var) -> Option<&'a mut Vec<Stmt>> {
    stmts.iter_mut().find_map(|stmt| {
        let found = matches!(stmt, Stmt::For { var, .. } if var == at);
        let body = stmt.body_mut()?;
        if found { Some(body) } else { loop_body(body, at) }
    })
}

fn zeroing<'a>(buffers: impl Iterator<Item = &'a Tensor>) -> Vec<Stmt> {
    Nest::build(|nest| {
        for buffer in buffers {
            nest.for_all(buffer.shape(), |nest, at| nest.store(buffer, at, Expr::constant(false)));
        }
    })
}

impl fmt::Display for LoopProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let roles =
            [("input", &self.inputs), ("output", &self.outputs), ("temporary", &self.temporaries)];
        for (role, buffers) in roles {
            buffers.iter().try_for_each(|buffer| writeln!(f, "{role} {}", declaration(buffer)))?;
        }
        for requirement in &self.requirements {
            writeln!(
                f,
                "require {}",
                crate::print::conjunction(std::slice::from_ref(&requirement.margin))
            )?;
        }
        self.phases.iter().try_for_each(|phase| write_stmts(f, phase, 0))
    }
}
