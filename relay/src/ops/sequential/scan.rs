//! Running totals along an axis.

use te::{CompareOp, UnaryOp};

use crate::ops::prelude::*;

keywords! {
    /// How a scan combines elements.
    pub enum ScanKind {
        /// The running sum along an axis.
        Sum = "cumsum",
        /// The running product along an axis.
        Product = "cumprod",
        /// The logarithm of the running sum of `exp(x)` along an axis, which never overflows.
        LogSumExp = "logcumsumexp",
    }
}

attributes! {
    /// A running total.
    pub struct Scan = kind: ScanKind {
        /// The axis to run along. Unset, `x` is flattened first.
        axis: Option<i64> = None,
        /// The type that `x` is cast to first. Unset, its own.
        dtype: Option<DType> = None,
        /// Whether each total leaves out its own element.
        exclusive: bool = false,
    }
}

impl ScanKind {
    fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Product => 1.0,
            Self::LogSumExp => f64::NEG_INFINITY,
        }
    }

    fn combine(self, total: Expr, element: Expr) -> Expr {
        match self {
            Self::Sum => total + element,
            Self::Product => total * element,
            Self::LogSumExp => {
                let (high, low) = (total.maximum(&element), total.minimum(&element));
                // Equal infinities have no difference, but are their own total.
                let gap = Expr::select(
                    high.compare(CompareOp::Eq, &low),
                    high.literal(0.0),
                    &low - &high,
                );
                high + gap.unary(UnaryOp::Exp).unary(UnaryOp::Log1p)
            }
        }
    }
}

impl Operator for Scan {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let result = x.with_dtype(self.dtype.unwrap_or(x.dtype));
        require!(
            self.kind != ScanKind::LogSumExp || result.dtype.is_float(),
            "needs floats, but was given {x}"
        );
        Ok(match self.axis {
            Some(axis) => resolve_axis(axis, x.rank()).map(|_| result)?.into(),
            None => result.with_shape(vec![x.size()]).into(),
        })
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let rank = b.tensor(operands[0])?.rank();
        let axis = self.axis.map_or(Ok(0), |axis| resolve_axis(axis, rank))?;
        let canonical = Self { axis: Some(axis as i64), dtype: None, ..*self };
        if canonical == *self {
            return Ok(None);
        }
        b.compose(operands, |_, [x]| {
            let x = if self.axis.is_some() { x } else { x.flatten() };
            x.cast(self.dtype.unwrap_or(x.dtype())).apply(canonical)
        })
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let x = &operands[0];
        let axis = resolve_axis(self.axis.unwrap_or(0), x.rank())?;
        // A narrow float may have no 0 or no infinity.
        let dtype = if x.dtype().is_float() { x.dtype().arithmetic() } else { x.dtype() };
        let identity = Expr::constant(Scalar::from_f64(dtype, self.kind.identity()));
        let step = |i: &[Dim], [total]: [Expr; 1]| {
            let mut at = i.to_vec();
            at[axis] = &i[axis] - i64::from(self.exclusive);
            [Expr::guard(&at[axis..=axis], self.kind.combine(total.clone(), x.at(&at)), total)]
        };
        Ok(te::scan(self.kind.keyword(), x.shape(), [x.dtype()], axis, |_| [identity], step).into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        b.compose_gradient(call, |[x], result, gradient| {
            let axis = x.axis(self.axis.unwrap_or(0));
            let sum = Self { kind: ScanKind::Sum, ..*self };
            if self.kind == ScanKind::Sum {
                return Ok(gradient.flip(axis).apply(sum).flip(axis));
            }
            // The other axes are merged, since one more might be past the limit on rank.
            let shape = x.shape();
            let size =
                |extents: &[Dim]| extents.iter().fold(Dim::ONE, |size, extent| size * extent);
            let lines = [size(&shape[..axis]), shape[axis].clone(), size(&shape[axis + 1..])];
            let ([x, result, gradient], axis) =
                ([x, result, gradient].map(|v| v.reshape(&lines)), 1);
            // Axis `axis` is the element, and the next one the total. The derivatives are formed
            // for each pair, because dividing a total by an element fails at 0.
            let steps = x.builder().iota(&x.dim(axis));
            let [element, total] = [axis, axis + 1].map(|own| steps.along(own, x.rank() + 1));
            let derivatives = if self.kind == ScanKind::Product {
                let others = element.eq(total).select(x.like(1.0), x.unsqueeze(axis));
                others.apply(Self { axis: Some(axis as i64 + 1), ..*self })
            } else {
                (x.unsqueeze(axis + 1) - result.unsqueeze(axis)).exp()
            };
            let includes = if self.exclusive { element.lt(total) } else { element.le(total) };
            Ok(includes
                .select(derivatives * gradient.unsqueeze(axis), 0.0)
                .sum(&[axis + 1])
                .reshape(&shape))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let scan =
        |kind: ScanKind| Definition::new::<Scan>(&format!("{}(x)", kind.keyword())).doc(kind.doc());
    registry.add(
        scan(ScanKind::Sum)
            .gives("cumsum([[1, 2], [3, 4]])", "[1, 3, 6, 10]")
            .gives("cumsum([[1, 2], [3, 4]], axis=0, exclusive=True)", "[[0, 0], [1, 2]]")
            .gives("cumsum([True, False, True], dtype=\"float32\")", "[1f, 1f, 2f]"),
    );
    registry
        .add(scan(ScanKind::Product).gives("cumprod([[2f, 3f, 4f]], axis=-1)", "[[2f, 6f, 24f]]"));
    registry.add(scan(ScanKind::LogSumExp).gives(
        "logcumsumexp([-inff, 200f, 200f, inff, inff, nanf])",
        "[-inff, 200f, 200.693f, inff, inff, nanf]",
    ));
}
