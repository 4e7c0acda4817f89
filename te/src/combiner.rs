//! Applies a user's combiner, and tries whether the order of its terms matters.

use rustc_hash::FxHashMap;

use crate::{BinaryOp, Combiner, DType, Expr, ExprKind, Rewriter, Scalar, Tensor};

/// How many triples of tuples the laws are tried on.
const TRIALS: u64 = 48;
/// What rounding may change in a few operations on small numbers, relative to the result or to 1.
const ROUNDING: f64 = 1e-3;

impl Combiner {
    /// Which of the two tuples a placeholder belongs to, and its position in that.
    pub fn operand(&self, placeholder: &Tensor) -> Option<(usize, usize)> {
        (0..2).find_map(|side| {
            Some((side, self.operands[side].iter().position(|own| own == placeholder)?))
        })
    }

    /// The combination of two tuples.
    pub fn apply(&self, earlier: &[Expr], later: &[Expr]) -> Vec<Expr> {
        let given = |expr: &Expr| {
            let ExprKind::Read(placeholder, _) = expr.kind() else { return None };
            let (side, position) = self.operand(placeholder)?;
            Some([earlier, later][side][position].clone())
        };
        let mut rewriter = Rewriter::default().and_replacing(&given);
        self.combined.iter().map(|value| rewriter.expr(value)).collect()
    }

    /// An example that shows why its terms cannot be regrouped, if trying it finds one. Finding none
    /// proves nothing. The numbers tried are 1, 2 and 3, which suit counts and make many ties.
    pub(crate) fn counterexample(&self) -> Option<String> {
        let identity = &self.identity[..];
        let keeps = |a: &[Scalar], b: &[Scalar], kept: &[Scalar]| {
            let found = self.evaluate(a, b);
            (!are_close(&found, kept)).then(|| {
                let [a, b, found] = [a, b, &found].map(tuple);
                format!("its identity is not neutral: {a} with {b} gives {found}")
            })
        };
        let trial = |number: u64| {
            let [a, b, c] = [0, 1, 2].map(|own| self.sample(3 * number + own));
            let (ab, ba) = (self.evaluate(&a, &b), self.evaluate(&b, &a));
            let (left, right) = (self.evaluate(&ab, &c), self.evaluate(&a, &self.evaluate(&b, &c)));
            if !are_close(&ab, &ba) {
                let [a, b, ab, ba] = [&a[..], &b, &ab, &ba].map(tuple);
                return Some(format!("{a} with {b} gives {ab}, but the other way round {ba}"));
            }
            if !are_close(&left, &right) {
                let [a, b, c, left, right] = [&a[..], &b, &c, &left, &right].map(tuple);
                return Some(format!("{a}, {b} and {c} give {left} or {right}, by their grouping"));
            }
            keeps(identity, &a, &a).or_else(|| keeps(&a, identity, &a))
        };
        (0..TRIALS).find_map(trial).or_else(|| keeps(identity, identity, identity))
    }

    fn sample(&self, number: u64) -> Vec<Scalar> {
        let value = |(position, like): (usize, &Scalar)| {
            let mixed = (number << 16 | position as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mixed = (mixed ^ mixed >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            let value = if like.dtype() == DType::Bool { mixed % 2 } else { mixed % 3 + 1 };
            Scalar::from_i64(like.dtype(), value as i64)
        };
        self.identity.iter().enumerate().map(value).collect()
    }

    fn evaluate(&self, earlier: &[Scalar], later: &[Scalar]) -> Vec<Scalar> {
        let mut known = FxHashMap::<usize, Scalar>::default();
        Expr::visit_all(&self.combined, &mut |expr| {
            let of = |operand: &Expr| known[&operand.identity()];
            let value = match expr.kind() {
                ExprKind::Constant(value) => *value,
                ExprKind::Read(placeholder, _) => {
                    let (side, position) = self.operand(placeholder).expect("it has been checked");
                    [earlier, later][side][position]
                }
                ExprKind::Unary(op, a) => op.apply(of(a)),
                ExprKind::Binary(op, a, b) => op.apply(of(a), of(b)),
                ExprKind::Compare(op, a, b) => op.apply(of(a), of(b)).into(),
                ExprKind::MulAdd(a, b, c) => {
                    BinaryOp::Add.apply(BinaryOp::Mul.apply(of(a), of(b)), of(c))
                }
                ExprKind::Cast(a) => of(a).cast(expr.dtype()),
                ExprKind::Reinterpret(a) => Scalar::from_bits(expr.dtype(), of(a).bits()),
                ExprKind::Decode(format, a) => {
                    Scalar::from_bits(*format, of(a).bits()).cast(expr.dtype())
                }
                ExprKind::Encode(format, a) => {
                    Scalar::from_bits(expr.dtype(), of(a).cast(*format).bits())
                }
                ExprKind::Select(condition, a, b) => of(if of(condition).get() { a } else { b }),
                ExprKind::Index(_) | ExprKind::Guard(..) => {
                    unreachable!("`check` refuses a combiner that uses an index")
                }
            };
            known.insert(expr.identity(), value);
        });
        self.combined.iter().map(|value| known[&value.identity()]).collect()
    }
}

fn are_close(found: &[Scalar], expected: &[Scalar]) -> bool {
    found.iter().zip(expected).all(|(found, expected)| {
        let (a, b) = (found.to_f64(), expected.to_f64());
        let is_rounded = b.is_finite() && (a - b).abs() <= ROUNDING * b.abs().max(1.0);
        found == expected || (found.dtype().is_float() && (is_rounded || a.is_nan() && b.is_nan()))
    })
}

fn tuple(values: &[Scalar]) -> String {
    format!("({})", values.iter().map(Scalar::to_string).collect::<Vec<_>>().join(", "))
}
