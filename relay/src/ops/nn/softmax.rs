//! Softmax, and the losses that are used with it.

use te::{Index, Reducer, UnaryOp};

use crate::ops::prelude::*;
use crate::ops::transposed_axis;

/// A reduction of each row of a tensor: each line of its elements along one axis.
pub(super) struct RowTotals {
    totals: te::Tensor,
    axis: usize,
}

impl RowTotals {
    /// Combines `term(coordinates)` along `axis` of `x`, in the type that arithmetic on `x` has.
    pub fn new(
        name: &str,
        x: &te::Tensor,
        axis: usize,
        reducer: Reducer,
        term: impl FnOnce(&[Index]) -> Expr,
    ) -> Self {
        let mut shape = x.shape().to_vec();
        let extent = shape.remove(axis);
        let totals =
            te::reduce(name, &shape, x.dtype().arithmetic(), reducer, &[extent], |i, r| {
                term(&[&i[..axis], r, &i[axis..]].concat())
            });
        Self { totals, axis }
    }

    /// Applies `finish` once to each total.
    pub fn map(self, name: &str, finish: impl FnOnce(Expr) -> Expr) -> Self {
        let Self { totals, axis } = self;
        Self {
            totals: te::compute(name, totals.shape(), totals.dtype(), |i| finish(totals.at(i))),
            axis,
        }
    }

    /// The total of the row that holds the element at `coordinates`.
    pub fn at(&self, coordinates: &[Index]) -> Expr {
        self.totals.at(&[&coordinates[..self.axis], &coordinates[self.axis + 1..]].concat())
    }
}

keywords! {
    /// The forms of softmax.
    #[non_exhaustive]
    pub enum SoftmaxKind {
        /// `exp(x) / sum(exp(x))` along an axis. The maximum is subtracted first, so nothing overflows.
        Softmax = "nn.softmax",
        /// The logarithm of `nn.softmax`, computed without forming it.
        LogSoftmax = "nn.log_softmax",
        /// The same as `nn.softmax`.
        FastSoftmax = "nn.fast_softmax",
    }
}

attributes! {
    /// Softmax or its logarithm.
    pub struct Softmax = kind: SoftmaxKind {
        /// The axis that is normalised.
        axis: i64 = -1,
    }
}

impl Operator for Softmax {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.float_tensor(0)?;
        resolve_axis(self.axis, x.rank())?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let canonical = Self {
            kind: if self.kind == SoftmaxKind::FastSoftmax {
                SoftmaxKind::Softmax
            } else {
                self.kind
            },
            axis: resolve_axis(self.axis, b.tensor(operands[0])?.rank())? as i64,
        };
        (canonical != *self).then(|| b.call(canonical, operands)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let x = &operands[0];
        let axis = resolve_axis(self.axis, x.rank())?;
        let peak = RowTotals::new("peak", x, axis, Reducer::MaxNumber, |at| x.at(at));
        let shifted = |at: &[Index]| x.at(at) - peak.at(at);
        Ok(vec![if self.kind == SoftmaxKind::LogSoftmax {
            let total = RowTotals::new("total", x, axis, Reducer::Sum, |at| {
                shifted(at).unary(UnaryOp::Exp)
            });
            let log_total = total.map("log_total", |total| total.unary(UnaryOp::Log));
            te::compute("log_softmax", x.shape(), x.dtype(), |i| shifted(i) - log_total.at(i))
        } else {
            let exp = te::compute("exp", x.shape(), x.dtype().arithmetic(), |i| {
                shifted(i).unary(UnaryOp::Exp)
            });
            let total = RowTotals::new("total", x, axis, Reducer::Sum, |at| exp.at(at));
            let scale = total.map("scale", |total| total.literal(1.0) / total);
            te::compute("softmax", x.shape(), x.dtype(), |i| exp.at(i) * scale.at(i))
        }])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        Some(Self { axis: transposed_axis(self.axis, order)?, ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        b.compose_gradient(call, |[x], result, gradient| {
            let (axis, result, gradient) = ([x.axis(self.axis)], result.widen(), gradient.widen());
            let back = match self.kind {
                SoftmaxKind::LogSoftmax => gradient - result.exp() * gradient.sum(&axis),
                _ => result * (gradient - (gradient * result).sum(&axis)),
            };
            Ok(back.cast(x.dtype()))
        })
    }
}

keywords! {
    /// What the predictions of a cross entropy are.
    pub(crate) enum CrossEntropyKind {
        /// The scalar `-sum(log(x) * y) / N` of two matrices of N rows.
        Probabilities = "nn.cross_entropy",
        /// The scalar `-sum(x * y) / N` of two matrices of N rows.
        Logarithms = "nn.cross_entropy_with_logits",
    }
}

attributes! {
    /// The mean cross entropy of predictions against targets.
    pub(crate) struct CrossEntropy = kind: CrossEntropyKind {}
}

impl Operator for CrossEntropy {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver
            .tensor_where(0, "a matrix of floats", |x| x.rank() == 2 && x.dtype.is_float())?;
        solver.require_type(1, x)?;
        Ok(TensorType::scalar(x.dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, targets]| {
            let wide = x.widen();
            let logarithms =
                if self.kind == CrossEntropyKind::Probabilities { wide.log() } else { wide };
            (-(logarithms * targets.widen()).sum(&[0, 1]).reshape(&[]) / &x.dim(0)).cast(x.dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let softmax = |kind: SoftmaxKind| {
        Definition::new::<Softmax>(&format!("{}(x)", kind.keyword())).doc(kind.doc())
    };
    registry.add(
        softmax(SoftmaxKind::Softmax)
            .gives("nn.softmax([1000f, 1001f, -inff])", "[0.268941f, 0.731059f, 0f]")
            .gives("nn.softmax([[0f, nanf], [0f, 1f]], axis=0)", "[[0.5f, nanf], [0.5f, nanf]]")
            .fails("nn.softmax([1, 2])", "floats"),
    );
    registry.add(
        softmax(SoftmaxKind::LogSoftmax)
            .gives("nn.log_softmax([0f, -200f, 0f])", "[-0.693147f, -200.693f, -0.693147f]"),
    );
    registry
        .add(softmax(SoftmaxKind::FastSoftmax).gives("nn.fast_softmax([3f, 3f])", "[0.5f, 0.5f]"));
    let loss = |kind: CrossEntropyKind| {
        Definition::new::<CrossEntropy>(&format!("{}(x, y)", kind.keyword())).doc(kind.doc())
    };
    registry.add(
        loss(CrossEntropyKind::Probabilities)
            .gives("nn.cross_entropy([[0.5f, 0.5f]], [[1f, 0f]])", "0.693147f"),
    );
    registry.add(
        loss(CrossEntropyKind::Logarithms)
            .gives("nn.cross_entropy_with_logits([[-1f], [-2f]], [[1f], [1f]])", "1.5f")
            .gives(
                "nn.cross_entropy_with_logits([[-60000f16], [-60000f16]], [[1f16], [1f16]])",
                "60000f16",
            ),
    );
}
