//! A set of stages with its inputs and outputs.

use std::fmt;

use rustc_hash::FxHashSet;

use crate::print::{declaration, write_compute, write_stmts};
use crate::{Atom, Combiner, Compute, DType, Definition, Expr, ExprKind, Form, Index};
use crate::{Procedure, Stmt, Tensor, Var};

/// What a kernel computes: `outputs`, from `inputs`.
#[derive(Clone, Debug)]
pub struct Computation {
    /// The placeholders, in the order of the kernel's arguments.
    pub inputs: Vec<Tensor>,
    /// The results.
    pub outputs: Vec<Tensor>,
}

/// A stage that is not well formed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("stage `{stage}` {problem}")]
#[non_exhaustive]
pub struct ComputeError {
    /// The stage's name.
    pub stage: String,
    /// What is wrong with it.
    pub problem: String,
}

impl Computation {
    /// Gathers the arguments and results.
    pub fn new(inputs: &[Tensor], outputs: &[Tensor]) -> Computation {
        Computation { inputs: inputs.to_vec(), outputs: outputs.to_vec() }
    }

    /// Every stage that the outputs need, inputs excepted, each after those that it reads.
    pub fn stages(&self) -> Vec<Tensor> {
        let mut seen: FxHashSet<Tensor> = self.inputs.iter().cloned().collect();
        let mut stages = Vec::new();
        let mut pending: Vec<_> =
            self.outputs.iter().rev().map(|out| (out.clone(), false)).collect();
        while let Some((tensor, operands_done)) = pending.pop() {
            if operands_done {
                stages.push(tensor);
            } else if seen.insert(tensor.clone()) {
                let operands = tensor.operands();
                pending.push((tensor, true));
                pending.extend(operands.into_iter().rev().map(|operand| (operand, false)));
            }
        }
        stages
    }

    /// Checks types, ranks and scopes. Bounds are checked when it is lowered or interpreted.
    pub fn check(&self) -> Result<(), ComputeError> {
        for stage in self.stages() {
            let checked = match stage.definition() {
                Definition::Placeholder => Err("is a placeholder, but not an input".to_owned()),
                Definition::Compute(compute, _) => check_compute(compute),
                Definition::Procedure(procedure, _) => self.check_procedure(procedure),
            };
            checked
                .and_then(|()| check_extents(stage.shape()))
                .map_err(|problem| ComputeError { stage: stage.name().to_owned(), problem })?;
        }
        self.inputs.iter().try_for_each(|input| {
            check_extents(input.shape())
                .map_err(|problem| ComputeError { stage: input.name().into(), problem })
        })
    }

    fn check_procedure(&self, procedure: &Procedure) -> Result<(), String> {
        let own = procedure.own_buffers();
        if let Some(buffer) = own.iter().find(|buffer| self.inputs.contains(buffer)) {
            return Err(format!("writes to `{}`, which is an input", buffer.name()));
        }
        let mut checker = NestChecker { own, axes: Vec::new(), buffers: procedure.outputs.clone() };
        procedure.body.iter().try_for_each(|stmt| checker.check(stmt))
    }
}

impl fmt::Display for Computation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for input in &self.inputs {
            writeln!(f, "input {}", declaration(input))?;
        }
        let mut written = FxHashSet::default();
        for stage in self.stages() {
            let role = if self.outputs.contains(&stage) { "output" } else { "stage" };
            writeln!(f, "{role} {}", declaration(&stage))?;
            match stage.definition() {
                Definition::Placeholder => {}
                Definition::Procedure(procedure, _) => write_stmts(f, &procedure.body, 1)?,
                // Results that are computed together share one definition.
                Definition::Compute(compute, _) if written.insert(compute.results[0].clone()) => {
                    write_compute(f, compute)?
                }
                Definition::Compute(..) => {}
            }
        }
        Ok(())
    }
}

fn check_compute(compute: &Compute) -> Result<(), String> {
    check_extents(compute.reduce_axes.iter().filter_map(Var::extent))?;
    let mut axes = [&compute.axes[..], &compute.reduce_axes].concat();
    compute.values.iter().try_for_each(|value| check_expr(value, &axes))?;
    match &compute.form {
        Form::Plain | Form::Reduce(_) => Ok(()),
        Form::Combine(combiner) => {
            check_combiner(combiner).map_err(|problem| format!("has a combiner that {problem}"))
        }
        Form::Scan(scan) if scan.axis >= axes.len() => {
            Err(format!("scans along axis {}, but has rank {}", scan.axis, axes.len()))
        }
        Form::Scan(scan) => {
            axes.remove(scan.axis);
            scan.initial.iter().try_for_each(|value| check_expr(value, &axes))
        }
    }
}

fn check_combiner(combiner: &Combiner) -> Result<(), String> {
    let mut foreign = None;
    Expr::visit_all(&combiner.combined, &mut |part| match part.kind() {
        ExprKind::Read(tensor, _) if combiner.operand(tensor).is_some() => {}
        ExprKind::Read(..) | ExprKind::Index(_) | ExprKind::Guard(..) => {
            foreign = Some(part.clone())
        }
        _ => {}
    });
    if let Some(part) = foreign {
        return Err(format!("uses {part}, which is neither one of its operands nor a number"));
    }
    combiner.combined.iter().zip(&combiner.identity).try_for_each(|(value, identity)| {
        check_expr(value, &[]).and_then(|()| expect(value, identity.dtype()))
    })
}

fn check_extents<'a>(extents: impl IntoIterator<Item = &'a Index>) -> Result<(), String> {
    extents.into_iter().try_for_each(|extent| match extent.varies() {
        true => Err(format!("has the extent {extent}, which depends on an axis or on data")),
        false => check_index(extent),
    })
}

fn check_index(index: &Index) -> Result<(), String> {
    let mut fits = true;
    index.visit_atoms(&mut |atom| match atom {
        Atom::Lookup(lookup) => fits &= check_index(lookup.extent()).is_ok(),
        atom => fits &= *atom != Atom::Overflow,
    });
    if fits { Ok(()) } else { Err("has an index that overflows 64 bits".to_owned()) }
}

struct NestChecker {
    /// All the buffers of the procedure.
    own: Vec<Tensor>,
    axes: Vec<Var>,
    /// Those that exist at this point.
    buffers: Vec<Tensor>,
}

impl NestChecker {
    fn check(&mut self, stmt: &Stmt) -> Result<(), String> {
        for expr in stmt.exprs() {
            check_expr(&expr, &self.axes)?;
            expr.reads().iter().try_for_each(|(buffer, _)| self.check_exists(buffer))?;
        }
        let depths = (self.axes.len(), self.buffers.len());
        match stmt {
            Stmt::For { var, .. } => self.axes.push(var.clone()),
            Stmt::Allocate { buffer, .. } => {
                check_extents(buffer.shape())?;
                self.buffers.push(buffer.clone());
            }
            Stmt::While { condition, .. } | Stmt::If { condition, .. } => {
                expect(condition, DType::Bool)?
            }
            Stmt::Store { buffer, .. } if !self.own.contains(buffer) => {
                return Err(format!("writes to `{}`, which is not its own", buffer.name()));
            }
            Stmt::Store { buffer, at, .. } => {
                self.check_exists(buffer).and(check_rank(buffer, at))?
            }
            // Only lowering makes the others.
            _ => {}
        }
        stmt.children().try_for_each(|child| self.check(child))?;
        self.axes.truncate(depths.0);
        self.buffers.truncate(depths.1);
        Ok(())
    }

    fn check_exists(&self, buffer: &Tensor) -> Result<(), String> {
        if self.own.contains(buffer) && !self.buffers.contains(buffer) {
            return Err(format!("uses `{}` outside the block that made it", buffer.name()));
        }
        Ok(())
    }
}

fn check_expr(expr: &Expr, axes: &[Var]) -> Result<(), String> {
    let mut result = Ok(());
    expr.visit(&mut |part| {
        if result.is_ok() {
            result = check_operation(part);
        }
    });
    match expr.vars().iter().find(|var| var.extent().is_some() && !axes.contains(var)) {
        Some(axis) => Err(format!("uses the axis {axis} of another stage")),
        None => result,
    }
}

fn check_operation(expr: &Expr) -> Result<(), String> {
    expr.indices().iter().try_for_each(check_index)?;
    let dtype = expr.dtype();
    match expr.kind() {
        ExprKind::Read(tensor, at) => check_rank(tensor, at),
        ExprKind::Unary(op, _) if !op.accepts(dtype) => Err(format!("applies {op:?} to {dtype}")),
        ExprKind::Binary(op, ..) if !op.accepts(dtype) => Err(format!("applies {op:?} to {dtype}")),
        ExprKind::Binary(_, a, b) | ExprKind::Compare(_, a, b) | ExprKind::Guard(_, a, b) => {
            expect(b, a.dtype())
        }
        ExprKind::MulAdd(_, b, c) => expect(b, dtype).and(expect(c, dtype)),
        ExprKind::Select(condition, _, b) => expect(condition, DType::Bool).and(expect(b, dtype)),
        ExprKind::Encode(format, a) => expect(a, format.arithmetic()),
        ExprKind::Reinterpret(a) if a.dtype().size() != dtype.size() => {
            Err(format!("reinterprets {} as {dtype}, which has another size", a.dtype()))
        }
        _ => Ok(()),
    }
}

fn check_rank(tensor: &Tensor, at: &[Index]) -> Result<(), String> {
    if at.len() == tensor.rank() {
        return Ok(());
    }
    Err(format!("gives {} coordinates to `{}` of rank {}", at.len(), tensor.name(), tensor.rank()))
}

fn expect(expr: &Expr, dtype: DType) -> Result<(), String> {
    if expr.dtype() == dtype {
        return Ok(());
    }
    Err(format!("uses {expr} of type {} where {dtype} is needed", expr.dtype()))
}
