//! Finding the elements that are not zero. How many there are is a dimension read from data.

use super::Counter;
use crate::ops::prelude::*;

attributes! {
    /// A pair: the positions of the true elements of a vector, padded with zeros to its length, and
    /// their count. Both are `int64`.
    pub struct TruePositions = "true_positions" {}
}

impl TruePositions {
    /// The row-major positions of the elements of `x` that are not zero, and no padding.
    pub fn of(x: Value<'_>) -> Value<'_> {
        let found = x.flatten().cast(DType::Bool).apply(Self::new());
        found.field(0).slice(0, 0, found.field(1).to_dim())
    }

    /// The coordinates of the elements of `x` that are not zero, one row for each.
    pub fn coordinates(x: Value<'_>) -> Value<'_> {
        let (builder, positions) = (x.builder(), Self::of(x).unsqueeze(1));
        let strides: Vec<_> =
            (1..=x.rank()).map(|axis| x.dims_from(axis).iter().product()).collect();
        positions / builder.dims(&strides) % builder.dims(&x.shape())
    }
}

impl Operator for TruePositions {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver
            .tensor_where(0, "a vector of bool", |x| x.rank() == 1 && x.dtype == DType::Bool)?;
        Ok(Type::tuple([x.with_dtype(DType::I64), TensorType::scalar(DType::I64)]))
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let x = &operands[0];
        let results = [(x.shape().to_vec(), DType::I64), (Vec::new(), DType::I64)];
        Ok(te::procedure("true_positions", &results, |nest, out| {
            let count = Counter::new(nest, "count", Expr::index(0));
            let (length, next) = (&x.shape()[0], [count.position(&x.shape()[0])]);
            // Each position is written, and stays only if the count then moves past it.
            nest.for_all(x.shape(), |nest, at| {
                nest.store(&out[0], &next, Expr::index(&at[0]));
                count.advance_if(nest, x.at(at));
            });
            let has_room = count.value().compare(te::CompareOp::Lt, Expr::index(length));
            nest.when(has_room, |nest| nest.store(&out[0], &next, Expr::index(0)));
            nest.store(&out[1], &[], count.value());
        }))
    }
}

attributes! {
    /// The `int32` coordinates of the elements that are not zero, one row for each, in row-major order.
    pub(crate) struct Argwhere = "argwhere" {}
}

impl Operator for Argwhere {
    fn relation(&self, solver: &mut Solver) -> Related {
        let rank = solver.tensor(0)?.rank();
        Ok(TensorType::new([solver.fresh(), rank.into()], DType::I32).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| TruePositions::coordinates(x).cast(DType::I32))
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<TruePositions>("true_positions(x)")
            .not_differentiable("it gives positions")
            .gives("true_positions([False, True, True])", "([1i64, 2i64, 0i64], 2i64)"),
    );
    registry.add(
        Definition::new::<Argwhere>("argwhere(x)")
            .not_differentiable("it gives positions")
            .gives("argwhere([[0f, 2f], [nanf, -0f]])", "[[0, 1], [1, 0]]")
            .has_type("%x: Tensor[(4, 5), bool]", "argwhere(%x)", "Tensor[(?, 2), int32]"),
    );
}
