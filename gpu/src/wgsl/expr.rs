//! Expressions.

use tenon_te::{BinaryOp, CompareOp, DType, Expr, ExprKind, Reducer, UnaryOp, approx};

use super::{Emitted, Emitter, Unsupported, operations, types};

impl Emitter<'_> {
    /// Evaluates an expression, unless the statement already has, and gives its name or its literal.
    pub(super) fn expr(&mut self, expr: &Expr) -> Emitted {
        let mut scopes = self.scopes.iter().rev();
        if let Some((_, name)) = scopes.find_map(|scope| scope.exprs.get(&expr.identity())) {
            return Ok(name.clone());
        }
        self.require_type(expr.dtype())?;
        let name = match (expr.kind(), in_simpler_terms(expr)) {
            (_, Some(simpler)) => self.expr(&simpler)?,
            (ExprKind::Constant(value), _) => types::literal(*value),
            (ExprKind::Guard(conditions, inside, outside), _) => {
                let (holds, name) = (self.conjunction(conditions)?, self.name("t"));
                self.line(format_args!("var {name}: {};", types::name(expr.dtype())))?;
                for (head, side) in [(&*format!("if {holds}"), inside), ("else", outside)] {
                    self.block(head, |this| {
                        let value = this.expr(side)?;
                        this.line(format_args!("{name} = {value};"))
                    })?;
                }
                name
            }
            _ => {
                let value = self.operation(expr)?;
                self.named("t", &value)?
            }
        };
        self.scope().exprs.insert(expr.identity(), (expr.clone(), name.clone()));
        Ok(name)
    }

    fn operation(&mut self, expr: &Expr) -> Emitted {
        let dtype = expr.dtype();
        match expr.kind() {
            ExprKind::Read(buffer, at) => return self.load(buffer, at),
            ExprKind::Index(index) => return Ok(format!("i64({})", self.exact_index(index)?)),
            // It has only 32 bits to begin with.
            ExprKind::Cast(operand) if let ExprKind::Index(index) = operand.kind() => {
                return Ok(types::cast(DType::I32, dtype, &self.exact_index(index)?));
            }
            _ => {}
        }
        let operands = expr.operands();
        let names = operands.iter().map(|own| self.expr(own)).collect::<Emitted<Vec<_>>>()?;
        let (x, from) = (&names[0], operands[0].dtype());
        let lacking = |op: String| Unsupported::Function(op.to_lowercase());
        Ok(match expr.kind() {
            ExprKind::Unary(op, _) => {
                operations::unary(*op, dtype, x).ok_or_else(|| lacking(format!("{op:?}")))?
            }
            ExprKind::Binary(op, ..) => operations::binary(*op, dtype, x, &names[1])
                .ok_or_else(|| lacking(format!("{op:?}")))?,
            ExprKind::Compare(op, ..) => operations::compare(*op, from, x, &names[1]),
            // A running total may be regrouped, and is where the time goes.
            ExprKind::MulAdd(_, _, total) if matches!(total.kind(), ExprKind::Read(..)) => {
                format!("fma({})", names.join(", "))
            }
            ExprKind::MulAdd(..) => format!("kept(fma({}))", names.join(", ")),
            ExprKind::Cast(_) => types::cast(from, dtype, x),
            ExprKind::Reinterpret(_) => types::from_bits(dtype, &types::bits(from, x)),
            ExprKind::Decode(format, _) => {
                self.require_type(*format).map(|()| types::from_bits(*format, x))?
            }
            ExprKind::Encode(format, _) => {
                self.require_type(*format).map(|()| types::bits(*format, x))?
            }
            ExprKind::Select(..) => format!("select({}, {}, {x})", names[2], names[1]),
            _ => unreachable!("the others have no operands to evaluate first"),
        })
    }
}

/// The same value from operations that a shader has, if its outermost is not one of them.
fn in_simpler_terms(expr: &Expr) -> Option<Expr> {
    match expr.kind() {
        ExprKind::MulAdd(a, b, c) if !expr.dtype().is_float() => Some(a * b + c),
        ExprKind::Binary(BinaryOp::Scale, x, exponent) => Some(approx::scale(x, exponent)),
        ExprKind::Unary(UnaryOp::Sin | UnaryOp::Cos, _) => None,
        ExprKind::Unary(UnaryOp::Tan, x) => Some(x.unary(UnaryOp::Sin) / x.unary(UnaryOp::Cos)),
        _ => approx::approximate(expr),
    }
}

/// `total` with one more term.
pub(super) fn combined(reducer: Reducer, total: Expr, term: &Expr) -> Expr {
    match (reducer.operation(), term.kind()) {
        (Some(BinaryOp::Add), ExprKind::Binary(BinaryOp::Mul, a, b)) => a.mul_add(b, total),
        (Some(op), _) => total.binary(op, term),
        (None, _) => Expr::select(term.compare(CompareOp::Gt, &total), term.clone(), total),
    }
}
