//! Expressions in vector instructions.

use rustc_hash::FxHashMap;
use tenon_te::{BinaryOp, Combiner, DType, Expr, ExprKind, Index, Isa, Reducer, approx};

use super::ir::{Binary, Op, Value, Width};
use super::items::{Combine, Lanes, Place, Store};
use super::range::range_of;
use super::{Vectorizer, byte_dots};
use crate::codes::Conversion;

/// The evaluation of one store's values, or of a combiner.
pub(super) struct Evaluation<'a, 'b> {
    vectorizer: &'a mut Vectorizer<'b>,
    lanes: &'a Lanes,
    /// The lanes in which the enclosing guards hold.
    guard: Option<Value>,
    /// The combiner that is being evaluated, and the tuples that it is given.
    operands: Option<(&'a Combiner, [Vec<Value>; 2])>,
    /// The expression is kept so that its identity cannot be reused.
    done: FxHashMap<(usize, Option<Value>), (Expr, Option<Value>)>,
}

impl<'a, 'b> Evaluation<'a, 'b> {
    fn new(vectorizer: &'a mut Vectorizer<'b>, lanes: &'a Lanes) -> Self {
        Evaluation { vectorizer, lanes, guard: None, operands: None, done: FxHashMap::default() }
    }

    pub fn run(vectorizer: &'a mut Vectorizer<'b>, store: &'a Store) -> Option<()> {
        let Store { places, values, combine, lanes } = store;
        let mut this = Evaluation::new(vectorizer, lanes);
        let stored = match combine {
            // A copy needs no conversion, and then fits narrower lanes.
            None if let ([place], ExprKind::Read(buffer, at)) = (&places[..], values[0].kind())
                && buffer.dtype().is_coded()
                && buffer.dtype() == place.buffer.dtype()
                && let Some(source) = lanes.place(buffer, at)
                && let Some(bits) = this.vectorizer.load(&source, None, &lanes.extents) =>
            {
                vec![bits]
            }
            None => {
                let values = this.exprs(values)?;
                this.vectorizer.encoded(&values, places)?
            }
            Some(combine) => this.updated(places, combine, values)?,
        };
        let mut pairs = places.iter().zip(stored);
        pairs.try_for_each(|(place, value)| this.vectorizer.store(place, value, &lanes.extents))
    }

    /// What `places` are to hold once `terms` have joined them.
    fn updated(
        &mut self,
        places: &[Place],
        combine: &Combine,
        terms: &[Expr],
    ) -> Option<Vec<Value>> {
        let lanes = self.lanes;
        let before = places.iter().map(|place| self.vectorizer.load(place, None, &lanes.extents));
        let before = before.collect::<Option<Vec<_>>>()?;
        let totals = self.vectorizer.decoded(&before, places)?;
        let totals = match combine {
            Combine::One(reducer) => vec![self.accumulate(*reducer, totals[0], &terms[0])?],
            Combine::Several(_) => {
                let terms = self.exprs(terms)?;
                Evaluation::combined(self.vectorizer, combine, places, totals, terms)?
            }
        };
        let mut after = self.vectorizer.encoded(&totals, places)?;
        // Partial results are whole vectors, of which a tail must leave some lanes alone.
        if lanes.var.is_some()
            && places[0].active != lanes.active
            && let Some(active) = self.vectorizer.active_mask(&lanes.active)?
        {
            let builder = &mut self.vectorizer.builder;
            for ((after, before), place) in after.iter_mut().zip(before).zip(places) {
                *after =
                    builder.select(builder.width(place.buffer.dtype()), active, *after, before);
            }
        }
        Some(after)
    }

    /// The combination of two tuples that have the types of `places`.
    pub fn combined(
        vectorizer: &mut Vectorizer,
        combine: &Combine,
        places: &[Place],
        a: Vec<Value>,
        b: Vec<Value>,
    ) -> Option<Vec<Value>> {
        match combine {
            Combine::One(reducer) => {
                let dtype = places[0].buffer.dtype();
                Some(vec![vectorizer.builder.combine(*reducer, dtype, a[0], b[0])?])
            }
            Combine::Several(combiner) => {
                let lanes = Lanes::alike(vectorizer.builder.lanes);
                let operands = Some((&**combiner, [a, b]));
                Evaluation { operands, ..Evaluation::new(vectorizer, &lanes) }
                    .exprs(&combiner.combined)
            }
        }
    }

    /// The result of a conversion whose operand is `x`.
    pub fn converted(
        vectorizer: &mut Vectorizer,
        conversion: Conversion,
        x: Value,
    ) -> Option<Value> {
        let (lanes, Conversion { operand, result }) =
            (Lanes::alike(vectorizer.builder.lanes), conversion);
        let mut this = Evaluation::new(vectorizer, &lanes);
        this.done.insert((operand.identity(), None), (operand, Some(x)));
        this.expr(&result)
    }

    fn exprs(&mut self, exprs: &[Expr]) -> Option<Vec<Value>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    fn accumulate(&mut self, reducer: Reducer, total: Value, term: &Expr) -> Option<Value> {
        let dtype = term.dtype();
        match (reducer, term.kind()) {
            (Reducer::Sum, ExprKind::Binary(BinaryOp::Mul, a, b)) if dtype.is_float() => {
                let (a, b) = (self.expr(a)?, self.expr(b)?);
                Some(self.vectorizer.builder.mul_add(Width::of(dtype), a, b, total))
            }
            (Reducer::Sum, ExprKind::Binary(BinaryOp::DotBytes, a, b))
                if self.vectorizer.builder.target.byte_dot =>
            {
                let fused = Op::DotBytesAdd(self.expr(a)?, self.expr(b)?, total);
                Some(self.vectorizer.builder.pure(fused))
            }
            _ => {
                let value = self.expr(term)?;
                self.vectorizer.builder.combine(reducer, dtype, total, value)
            }
        }
    }

    fn expr(&mut self, expr: &Expr) -> Option<Value> {
        let key = (expr.identity(), self.guard);
        if let Some(&(_, done)) = self.done.get(&key) {
            return done;
        }
        // These take one scalar instruction, and many on pairs of registers.
        let narrows = matches!(expr.kind(), ExprKind::Cast(x) if x.dtype().size() > 4);
        let value = self.vectorizer.builder.width_if_held(expr.dtype()).and_then(|_| {
            let outside = narrows.then(|| self.in_caller(expr)).flatten();
            outside.or_else(|| self.in_lanes(expr)).or_else(|| self.in_caller(expr))
        });
        self.done.insert(key, (expr.clone(), value));
        value
    }

    /// What has no vector form can still be an argument, if it is the same throughout the block.
    fn in_caller(&mut self, expr: &Expr) -> Option<Value> {
        if self.guard.is_some()
            || self.operands.is_some()
            || self.lanes.var.as_ref().is_some_and(|var| expr.mentions(var))
        {
            return None;
        }
        let builder = &mut self.vectorizer.builder;
        let scalar = builder.argument(None, expr.clone(), &self.lanes.extents)?;
        let vector = builder.pure(Op::Broadcast(builder.width(expr.dtype()), scalar));
        self.vectorizer.decode(vector, expr.dtype())
    }

    fn in_lanes(&mut self, expr: &Expr) -> Option<Value> {
        if let Some(approximation) = approx::approximate(expr) {
            return self.expr(&approximation);
        }
        if let Some(terms) = byte_dots::terms(expr) {
            let terms = terms.into_iter().map(|[a, b]| Some([self.expr(a)?, self.expr(b)?]));
            let terms = terms.collect::<Option<Vec<_>>>()?;
            return self.vectorizer.builder.byte_dots(&terms);
        }
        let dtype = expr.dtype();
        match expr.kind() {
            ExprKind::Read(buffer, at) => {
                if let Some((combiner, tuples)) = &self.operands {
                    return combiner.operand(buffer).map(|(side, position)| tuples[side][position]);
                }
                let place = self.lanes.place(buffer, at)?;
                let stored = self.vectorizer.load(&place, self.guard, &self.lanes.extents)?;
                return self.vectorizer.decode(stored, buffer.dtype());
            }
            ExprKind::Index(index) => return self.positions(index, Width::W64),
            ExprKind::Cast(x) if dtype != DType::Bool => {
                if let ExprKind::Index(index) = x.kind() {
                    let fits = index.is_nonnegative()
                        && index.upper_bound().is_some_and(|most| most <= i32::MAX.into());
                    if self.vectorizer.builder.block.lane == Width::W32
                        && (fits || (dtype.is_int() && dtype.size() <= 4))
                    {
                        let low = self.positions(index, Width::W32)?;
                        return self.vectorizer.builder.convert(low, DType::I32, dtype);
                    }
                }
            }
            ExprKind::Decode(format, bits) => {
                let bits = self.expr(bits)?;
                return self.vectorizer.decode(bits, *format);
            }
            ExprKind::Encode(format, x) => {
                let x = self.expr(x)?;
                return self.vectorizer.encode(x, *format);
            }
            ExprKind::Guard(conditions, inside, outside) => {
                return self.guarded(conditions, inside, outside);
            }
            ExprKind::Binary(BinaryOp::Scale, x, exponent)
                if self.vectorizer.builder.target.isa != Isa::Avx512 || dtype != DType::F32 =>
            {
                return self.expr(&approx::scale(x, exponent));
            }
            _ => {}
        }
        let values = expr
            .operands()
            .into_iter()
            .map(|operand| self.expr(operand))
            .collect::<Option<Vec<_>>>()?;
        let builder = &mut self.vectorizer.builder;
        match expr.kind() {
            ExprKind::Constant(value) => Some(builder.number(*value)),
            ExprKind::Unary(op, _) => builder.apply_unary(*op, dtype, values[0]),
            ExprKind::Binary(op @ (BinaryOp::Div | BinaryOp::Rem), a, _) if dtype.is_int() => {
                builder.divide(*op, dtype, values[0], values[1], range_of(a))
            }
            ExprKind::Binary(op, ..) => builder.apply_binary(*op, dtype, values[0], values[1]),
            ExprKind::Compare(op, a, _) => {
                builder.apply_compare(*op, a.dtype(), values[0], values[1])
            }
            ExprKind::MulAdd(..) if dtype.is_float() => {
                Some(builder.mul_add(Width::of(dtype), values[0], values[1], values[2]))
            }
            ExprKind::MulAdd(..) => {
                let product = builder.apply_binary(BinaryOp::Mul, dtype, values[0], values[1])?;
                builder.apply_binary(BinaryOp::Add, dtype, product, values[2])
            }
            ExprKind::Reinterpret(_) if dtype.size() >= 4 => Some(values[0]),
            ExprKind::Cast(x) | ExprKind::Reinterpret(x) => {
                builder.convert(values[0], x.dtype(), dtype)
            }
            ExprKind::Select(..) => Some(builder.choose(dtype, values[0], values[1], values[2])),
            _ => None,
        }
    }

    /// The low bits of an index in each lane.
    fn positions(&mut self, index: &Index, width: Width) -> Option<Value> {
        let (first, step) = self.lanes.split(index).filter(|_| !index.reads_data())?;
        let (builder, step) = (&mut self.vectorizer.builder, step.as_const()?);
        let first = builder.scalar(&first, &[])?;
        let first = builder.pure(Op::Broadcast(width, first));
        let steps = builder.constant(width, |lane| lane.wrapping_mul(step) as u64);
        Some(builder.binary(Binary::Add, width, first, steps))
    }

    fn guarded(&mut self, conditions: &[Index], inside: &Expr, outside: &Expr) -> Option<Value> {
        let mut holds = None;
        for condition in conditions {
            let (first, step) = self.lanes.split(condition).filter(|_| !condition.reads_data())?;
            let (builder, step) = (&mut self.vectorizer.builder, step.as_const()?);
            if !(&first + Index::from(step.min(0)) * (builder.lanes - 1)).is_nonnegative() {
                let mask = builder.lane_mask(&first, step, &[])?;
                holds = builder.both(holds, Some(mask));
            }
        }
        let Some(holds) = holds else { return self.expr(inside) };
        let inside_value = self.under(holds, inside)?;
        let loads_zeros = matches!(inside.kind(), ExprKind::Read(buffer, _) if !self.vectorizer.builder.written.contains(buffer));
        if loads_zeros && outside.as_constant().is_some_and(|value| value.bits() == 0) {
            return Some(inside_value);
        }
        let fails = self.vectorizer.builder.not(holds);
        let outside_value = self.under(fails, outside)?;
        Some(self.vectorizer.builder.choose(inside.dtype(), holds, inside_value, outside_value))
    }

    fn under(&mut self, mask: Value, expr: &Expr) -> Option<Value> {
        let outer = self.guard;
        // A strip's unused lanes must not make a guard seem to hold somewhere.
        let active =
            if outer.is_none() { self.vectorizer.active_mask(&self.lanes.active)? } else { outer };
        self.guard = self.vectorizer.builder.both(active, Some(mask));
        let value = self.expr(expr);
        self.guard = outer;
        value
    }
}
