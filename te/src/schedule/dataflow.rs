//! The steps that add and remove stages.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use super::loops::check_factor;
use super::{Relation, Schedule, Stage, Work};
use crate::tensor::new_axes;
use crate::{
    Atom, CompareOp, Compute, Expr, ExprKind, Index, LoopKind, Rewriter, Tensor, Var, placeholder,
};

impl Stage {
    pub(super) fn definition(&self) -> Compute {
        self.compute().expect("a procedure takes no steps").clone()
    }

    /// Replaces each read of `source` by `replacement` of its coordinates.
    fn replace_reads(&mut self, source: &Tensor, replacement: &dyn Fn(&[Index]) -> Expr) {
        // Equal reads share their replacement, or a chain of diamonds would double at each link.
        let replaced = RefCell::new(FxHashMap::<Vec<Index>, Expr>::default());
        let replace = |expr: &Expr| match expr.kind() {
            ExprKind::Read(read, at) if read == source => Some(
                replaced.borrow_mut().entry(at.clone()).or_insert_with(|| replacement(at)).clone(),
            ),
            _ => None,
        };
        let mut rewriter = Rewriter::default().and_replacing(&replace);
        match &mut self.work {
            Work::Compute(compute) => {
                compute.exprs_mut().for_each(|expr| *expr = rewriter.expr(expr))
            }
            Work::Procedure(_, body) => *body = rewriter.stmts(body),
        }
    }

    /// The same stage with no steps, if all that they have done is to fuse loops of its reduction.
    fn with_fused_terms_as_axes(&self) -> Stage {
        let mut compute = self.definition();
        for relation in &self.relations {
            let Relation::Fuse { outer, inner, whole } = relation else { return self.clone() };
            let place = |name: &str| compute.reduce_axes.iter().position(|own| own.name() == name);
            let Some(first) = place(outer).filter(|first| place(inner) == Some(first + 1)) else {
                return self.clone();
            };
            let old: Vec<Var> = compute.reduce_axes.drain(first..first + 2).collect();
            let shape: Vec<Index> =
                old.iter().filter_map(Var::extent).map(|own| own.maximum(0)).collect();
            let fused = Var::axis(whole, &shape[0] * &shape[1]);
            let values = old.into_iter().zip(Index::from(&fused).unflatten(&shape));
            compute.values = Rewriter::substituting(values).exprs(&compute.values);
            compute.reduce_axes.insert(first, fused);
        }
        Stage { work: Work::Compute(compute), relations: Vec::new(), ..self.clone() }
    }

    /// Whether it is a compute whose loops are as they began.
    pub(crate) fn has_no_steps(&self) -> bool {
        let is_in_order = |compute: &Compute| {
            let axes = compute.axes.iter().chain(&compute.reduce_axes);
            axes.map(Var::name).eq(self.loops.iter().map(|axis| &axis.name))
        };
        self.compute().is_some_and(is_in_order)
            && self.attachment.is_none()
            && self.loops.iter().all(|axis| axis.kind == LoopKind::Serial)
            && self.relations.is_empty()
            && self.specialized.is_none()
            && self.prefetches.is_empty()
    }

    pub(super) fn require_unscheduled(&self) -> Result<(), String> {
        if self.has_no_steps() {
            return Ok(());
        }
        Err(format!("it must come before the steps on the loops of `{}`", self.name()))
    }
}

/// `element`, made to evaluate a `coordinate` whose lookups it ignores, as a broadcast or an axis of
/// extent 1 does. They must still fail when they are out of range.
fn with_check_of(element: Expr, coordinate: &Index) -> Expr {
    let mut ignored = Vec::new();
    coordinate.visit_atoms(&mut |atom| {
        ignored.extend(matches!(atom, Atom::Lookup(_)).then(|| atom.clone()))
    });
    element.visit(&mut |part| {
        for index in part.indices() {
            index.visit_atoms(&mut |atom| ignored.retain(|lookup| lookup != atom));
        }
    });
    ignored.into_iter().fold(element, |element, lookup| {
        let never = Expr::index(Index::from(lookup)).compare(CompareOp::Lt, 0);
        Expr::select(never, element.literal(0.0), element)
    })
}

impl Schedule {
    pub(super) fn inline(&mut self, position: usize) -> Result<(), String> {
        let (buffer, compute) =
            (self.stages[position].buffer.clone(), self.stages[position].definition());
        if self.outputs.contains(&buffer) {
            return Err(format!("`{}` is an output", buffer.name()));
        }
        let Some(body) = compute.as_element() else {
            let problem = match compute.as_scan() {
                Some(_) => "is a scan",
                None if compute.is_reduction() => "is a reduction",
                None => "has several results",
            };
            return Err(format!("`{}` {problem}; use `compute_at`", buffer.name()));
        };
        self.stages.remove(position);
        let element = |at: &[Index]| {
            let values = compute.axes.iter().cloned().zip(at.iter().cloned());
            let element = Rewriter::substituting(values).expr(body).cast(buffer.dtype());
            at.iter().filter(|coordinate| coordinate.reads_data()).fold(element, with_check_of)
        };
        for reader in self.stages[position..].iter_mut().filter(|stage| stage.reads_from(&buffer)) {
            reader.replace_reads(&buffer, &element);
        }
        Ok(())
    }

    /// Whether one of a stage's results is an output.
    pub(crate) fn is_output(&self, position: usize) -> bool {
        self.stages[position].buffers().any(|buffer| self.outputs.contains(buffer))
    }

    /// The buffer named `name` that a stage reads.
    fn source(&self, position: usize, name: &str) -> Result<Tensor, String> {
        let stage = &self.stages[position];
        let read = stage
            .reads()
            .into_iter()
            .map(|(source, _)| source)
            .find(|source| source.name() == name);
        read.ok_or_else(|| format!("`{}` does not read `{name}`", stage.name()))
    }

    pub(super) fn cache_read(
        &mut self,
        position: usize,
        source: &str,
        order: &[usize],
    ) -> Result<(), String> {
        let source = self.source(position, source)?;
        let natural: Vec<usize> = (0..source.rank()).collect();
        let order = if order.is_empty() { &natural } else { order };
        if order.len() != natural.len() || !natural.iter().all(|axis| order.contains(axis)) {
            return Err(format!("the order must list each of the {} axes once", source.rank()));
        }
        let permuted =
            |items: &[Index]| order.iter().map(|&axis| items[axis].clone()).collect::<Vec<_>>();
        let copy = self.new_buffer(&source, "copy", &permuted(source.shape()));
        self.stages[position].replace_reads(&source, &|at| copy.at(&permuted(at)));
        let compute = Compute::plain(vec![copy], |at| {
            let mut source_at = at.to_vec();
            order.iter().zip(at).for_each(|(&axis, at)| source_at[axis] = at.clone());
            vec![source.at(&source_at)]
        });
        self.stages.insert(position, Stage::computing(compute));
        Ok(())
    }

    pub(super) fn cache_write(&mut self, position: usize) -> Result<(), String> {
        self.stages[position].require_unscheduled()?;
        let mut compute = self.stages[position].definition();
        let local = |result: &Tensor| self.new_buffer(result, "local", result.shape());
        let locals: Vec<Tensor> = compute.results.iter().map(local).collect();
        let results = std::mem::replace(&mut compute.results, locals.clone());
        let copy = Compute::plain(results, |at| locals.iter().map(|local| local.at(at)).collect());
        self.stages.splice(position..=position, [compute, copy].map(Stage::computing));
        Ok(())
    }

    pub(super) fn rfactor(
        &mut self,
        position: usize,
        axis: &str,
        factor: i64,
        place: Option<usize>,
    ) -> Result<(), String> {
        let stage = &self.stages[position].with_fused_terms_as_axes();
        stage.require_unscheduled()?;
        stage.find_loop(axis)?;
        check_factor(factor)?;
        let (buffer, mut compute) = (stage.buffer.clone(), stage.definition());
        let factored = compute.reduce_axes.iter().position(|own| own.name() == axis);
        let (Some(factored), Some(identity)) = (factored, compute.identity()) else {
            return Err(format!("`{axis}` is not a reduction loop"));
        };
        stage.allow_regrouping()?;
        let place = place.unwrap_or(buffer.rank());
        if place > buffer.rank() {
            return Err(format!("the new axis must be one of 0 to {}", buffer.rank()));
        }
        let with_part = |items: &[Index], part: &Index| {
            [&items[..place], std::slice::from_ref(part), &items[place..]].concat()
        };
        let whole = compute.reduce_axes[factored].clone();
        let extent = whole.extent().cloned().unwrap_or_default().maximum(0);
        let parts = extent.ceil_div(factor);
        let shape = with_part(buffer.shape(), &parts);
        let ((axes, mut at), within) = (new_axes("i", &shape), Var::axis(axis, factor));
        let value =
            at.remove(place) * factor + if factor == 1 { Index::ZERO } else { (&within).into() };
        let moved = compute.axes.iter().cloned().zip(at).chain([(whole, value.clone())]);
        let (mut moved, exists) = (Rewriter::substituting(moved), [extent - 1 - value]);
        for (term, identity) in compute.values.iter_mut().zip(identity) {
            *term = Expr::guard(&exists, moved.expr(term), Expr::constant(identity));
        }
        (compute.axes, compute.reduce_axes[factored]) = (axes, within);

        let partial = |result: &Tensor| self.new_buffer(result, "partial", &shape);
        let partials: Vec<Tensor> = compute.results.iter().map(partial).collect();
        let results = std::mem::replace(&mut compute.results, partials.clone());
        let total = Compute::reduction(results, compute.form.clone(), &[parts], |at, over| {
            partials.iter().map(|partial| partial.at(&with_part(at, &over[0]))).collect()
        });
        self.stages.splice(position..=position, [compute, total].map(Stage::computing));
        Ok(())
    }

    /// A buffer with the type of `like`, and a name that follows from its name.
    pub(super) fn new_buffer(&mut self, like: &Tensor, suffix: &str, shape: &[Index]) -> Tensor {
        self.buffer_for(&placeholder(&format!("{}_{suffix}", like.name()), shape, like.dtype()))
    }
}
