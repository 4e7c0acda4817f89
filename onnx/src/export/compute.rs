//! Writes any operator from its compute, so that a primitive needs no code of its own to be exported.
//!
//! An expression is evaluated for all points of its axes at once, as tensors that broadcast over them.
//! A read at the point's own coordinates is the operand itself, and any other is a `Gather`.

use rustc_hash::FxHashMap;
use tenon_relay::{Dim, Fusion, Op, TensorType, TypeError, computation_of, require};
use tenon_te::{
    Array, Atom, BinaryOp, CompareOp, Compute, DType, Expr, ExprKind, Index, Scalar, Tensor, Var,
};

use super::writer::{Wire, Writer};

/// The results of a call.
pub(super) fn write<'w>(
    writer: &'w Writer,
    op: &Op,
    (operands, types): (&[Wire<'w>], &[TensorType]),
    results: &[TensorType],
) -> Result<Vec<Wire<'w>>, TypeError> {
    require!(
        op.on_host().is_none(),
        "an operator that needs the text of strings cannot be exported"
    );
    let computation = computation_of(op, types, results)?;
    let mut tensors: FxHashMap<Tensor, Wire> =
        computation.inputs.iter().cloned().zip(operands.iter().copied()).collect();
    for stage in
        computation.stages().into_iter().filter(|stage| !computation.inputs.contains(stage))
    {
        let serial = || {
            TypeError::invalid(
                "ONNX has no such operator, and its compute is a scan, a combiner or a loop nest",
            )
        };
        let is_written = |own: &&Compute| own.as_element().is_some() || own.as_reduced().is_some();
        let compute = stage.as_compute().filter(is_written).ok_or_else(serial)?;
        let broadcasts = op.fusion() == Fusion::Elementwise;
        let value =
            Grid::new(writer, &tensors, compute, broadcasts).value_of(compute).cast(stage.dtype());
        tensors.insert(stage, value);
    }
    Ok(computation.outputs.iter().map(|output| tensors[output]).collect())
}

/// The axes of one stage, and what has been evaluated over them.
struct Grid<'a, 'w> {
    writer: &'w Writer,
    tensors: &'a FxHashMap<Tensor, Wire<'w>>,
    axes: Vec<Var>,
    /// Whether an operand may have an extent of 1 where its type says otherwise.
    broadcasts: bool,
    /// The axes that some tensor so far runs along, and the highest rank of one.
    spanned: Vec<bool>,
    rank: usize,
    /// Whether the expression at hand is under a guard, and so may be out of range at other points.
    is_guarded: bool,
    exprs: FxHashMap<(usize, bool), Wire<'w>>,
    atoms: FxHashMap<(Atom, bool), Wire<'w>>,
}

fn extent(axis: &Var) -> Dim {
    axis.extent().cloned().unwrap_or_default()
}

impl<'a, 'w> Grid<'a, 'w> {
    fn new(
        writer: &'w Writer,
        tensors: &'a FxHashMap<Tensor, Wire<'w>>,
        compute: &Compute,
        broadcasts: bool,
    ) -> Self {
        let axes = [&compute.axes[..], &compute.reduce_axes].concat();
        let spanned = axes.iter().map(|axis| extent(axis) == Dim::ONE).collect();
        let (exprs, atoms) = Default::default();
        Self {
            writer,
            tensors,
            axes,
            broadcasts,
            spanned,
            rank: 0,
            is_guarded: false,
            exprs,
            atoms,
        }
    }

    fn value_of(mut self, compute: &Compute) -> Wire<'w> {
        let mut value = self.expr(&compute.values[0]);
        if self.rank < self.axes.len() || self.spanned.contains(&false) {
            let unless_spanned =
                |(axis, &spanned): (&Var, &bool)| if spanned { Dim::ONE } else { extent(axis) };
            value = value.expanded(
                &self.axes.iter().zip(&self.spanned).map(unless_spanned).collect::<Vec<_>>(),
            );
        }
        let terms: Vec<usize> = (compute.axes.len()..self.axes.len()).collect();
        compute.as_reduced().map_or(value, |(reducer, _)| value.reduced(reducer, &terms, false))
    }

    /// `x`, whose elements run along the axes at these rising `positions`, with a 1 for every other axis.
    fn placed(&mut self, x: Wire<'w>, positions: &[usize]) -> Wire<'w> {
        let first = positions.first().copied().unwrap_or(self.axes.len());
        positions.iter().for_each(|&position| self.spanned[position] = true);
        self.rank = self.rank.max(self.axes.len() - first);
        let own = |position| {
            if positions.contains(&position) { extent(&self.axes[position]) } else { Dim::ONE }
        };
        x.reshaped(&(first..self.axes.len()).map(own).collect::<Vec<_>>())
    }

    fn index(&mut self, index: &Index) -> Wire<'w> {
        if !index.reads_data() && !self.axes.iter().any(|axis| index.mentions(axis)) {
            return self.writer.dim(index);
        }
        self.writer.polynomial(index, &mut |atom| self.atom(atom))
    }

    fn atom(&mut self, atom: &Atom) -> Wire<'w> {
        let key = (atom.clone(), self.is_guarded);
        if let Some(&value) = self.atoms.get(&key) {
            return value;
        }
        let value = match atom {
            Atom::Var(var)
                if let Some(position) = self.axes.iter().position(|axis| axis == var) =>
            {
                self.placed(self.writer.iota(&extent(var)), &[position])
            }
            Atom::Apply(op, operands) => {
                self.index(&operands.0).index_op(*op, &operands.0, self.index(&operands.1))
            }
            Atom::Lookup(lookup) if self.is_guarded => self.expr(lookup.value()).cast(DType::I64),
            Atom::Lookup(lookup) => self
                .expr(lookup.value())
                .cast(DType::I64)
                .checked_below(self.index(lookup.extent())),
            _ => self.writer.dim(&atom.clone().into()),
        };
        self.atoms.insert(key, value);
        value
    }

    fn read(&mut self, tensor: &Tensor, at: &[Index]) -> Wire<'w> {
        let (x, rank) = (self.tensors[tensor], self.axes.len());
        let position = |(at, own): (&Index, &Dim)| {
            let fits =
                |axis: &Var| at.as_var() == Some(axis) && (self.broadcasts || extent(axis) == *own);
            match self.axes.iter().position(fits) {
                None if *own == Dim::ONE => Some(None),
                found => found.map(Some),
            }
        };
        let positions: Option<Vec<Option<usize>>> =
            at.iter().zip(tensor.shape()).map(position).collect();
        let rising = |all: &Vec<Option<usize>>| all.iter().flatten().is_sorted_by(|a, b| a < b);
        if let Some(positions) = positions.filter(rising) {
            let is_aligned =
                |(back, own): (usize, &Option<usize>)| own.is_none_or(|own| own + back + 1 == rank);
            let listed: Vec<usize> = positions.iter().flatten().copied().collect();
            if at.len() > rank || !positions.iter().rev().enumerate().all(is_aligned) {
                return self.placed(x, &listed);
            }
            listed.into_iter().for_each(|position| self.spanned[position] = true);
            self.rank = self.rank.max(at.len());
            return x;
        }
        let (flat, offset) =
            (x.op("Reshape", &[self.writer.ints([-1])]), self.index(&tensor.offset(at)));
        if !self.is_guarded {
            return flat.op("Gather", &[offset]);
        }
        // A point that is not used reads an element that is added for it, as the tensor may have none.
        let spare = Array::from_fn(x.dtype, &[1], |_| Scalar::from_i64(x.dtype, 0));
        let longer =
            spare.map_or(flat, |spare| flat.along(0, "Concat", &[self.writer.constant(&spare)]));
        longer.op(
            "Gather",
            &[offset.op("Max", &[offset.like(0.0)]).op("Min", &[self.writer.dim(&tensor.size())])],
        )
    }

    fn expr(&mut self, expr: &Expr) -> Wire<'w> {
        let key = (expr.identity(), self.is_guarded);
        if let Some(&value) = self.exprs.get(&key) {
            return value;
        }
        let value = match expr.kind() {
            ExprKind::Constant(value) => self.writer.scalar(*value),
            ExprKind::Index(index) => self.index(index),
            ExprKind::Read(tensor, at) => self.read(tensor, at).cast(expr.dtype()),
            ExprKind::Unary(op, x) => self.expr(x).unary(*op),
            ExprKind::Binary(op, a, b) => self.expr(a).binary(*op, self.expr(b)),
            ExprKind::Compare(op, a, b) => self.expr(a).compare(*op, self.expr(b)),
            ExprKind::MulAdd(a, b, c) => {
                self.expr(a).binary(BinaryOp::Mul, self.expr(b)).binary(BinaryOp::Add, self.expr(c))
            }
            ExprKind::Cast(x) => self.expr(x).converted(expr.dtype()),
            ExprKind::Reinterpret(x) => self.expr(x).reinterpreted(expr.dtype()),
            ExprKind::Decode(format, x) => match x.kind() {
                ExprKind::Encode(own, value) if own == format => self.expr(value).cast(*format),
                _ => self.expr(x).reinterpreted(*format),
            }
            .cast(expr.dtype()),
            ExprKind::Encode(format, x) => self.expr(x).cast(*format).reinterpreted(expr.dtype()),
            ExprKind::Select(condition, a, b) => {
                self.expr(condition).select(self.expr(a), self.expr(b))
            }
            ExprKind::Guard(conditions, inside, outside) => {
                let each =
                    conditions.iter().map(|condition| self.index(condition).is(CompareOp::Ge, 0.0));
                let holds = each
                    .reduce(|a, b| a.op("And", &[b]))
                    .unwrap_or_else(|| self.writer.scalar(true));
                let was_guarded = std::mem::replace(&mut self.is_guarded, true);
                let value = holds.select(self.expr(inside), self.expr(outside));
                self.is_guarded = was_guarded;
                value
            }
        };
        self.exprs.insert(key, value);
        value
    }
}

impl Wire<'_> {
    /// These `int64`s, and a fault of the runtime's if one is negative or is not below `end`.
    pub fn checked_below(self, end: Self) -> Self {
        let is_outside = self.is(CompareOp::Lt, 0.0).op("Or", &[self.compare(CompareOp::Ge, end)]);
        self.op("Add", &[is_outside.must_not_hold()])
    }
}
