//! Adds two operators from outside the crate: one made of other operators, and one with a compute,
//! a schedule and a gradient of its own. docs/adding-an-operator.md explains each part.

use tenon::ir::{
    Access, Backward, Builder, Definition, Error, Fusion, NodeId, Operator, Solver, TypeError,
    attributes,
};
use tenon::ops::{BinaryKind, UnaryKind};
use tenon::{Array, Model, Options, Registry, TensorType, Type, te, testing};

attributes! {
    /// `x * sigmoid(beta * x)`.
    pub struct Swish = "my.swish" {
        /// How sharp the bend is.
        beta: f64 = 1.0,
    }
}

impl Operator for Swish {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.float_tensor(0)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Result<Option<NodeId>, Error> {
        let scaled = b.binary_scalar(BinaryKind::Multiply, operands[0], self.beta)?;
        let gate = b.unary(UnaryKind::Sigmoid, scaled)?;
        b.multiply(operands[0], gate).map(Some)
    }
}

attributes! {
    /// The squared distance from each row of a to each row of b.
    pub struct Distances = "my.distances" {}
}

impl Operator for Distances {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        let (a, b) = (solver.tensor_of_rank(0, 2)?, solver.tensor_of_rank(1, 2)?);
        solver.unify(&a.shape[1], &b.shape[1], "the lengths of the rows")?;
        Ok(TensorType::new([&a.shape[0], &b.shape[0]], solver.same_dtype(a, b)?).into())
    }

    fn compute(
        &self,
        operands: &[te::Tensor],
        results: &[TensorType],
    ) -> Result<Vec<te::Tensor>, TypeError> {
        let (a, b, TensorType { shape, dtype }) = (&operands[0], &operands[1], &results[0]);
        let term = |i: &[te::Index], r: &[te::Index]| {
            let gap = a.read([&i[0], &r[0]]) - b.read([&i[1], &r[0]]);
            &gap * &gap
        };
        Ok(vec![te::reduce("distances", shape, *dtype, te::Reducer::Sum, &a.shape()[1..], term)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn access(&self, _operand: usize) -> Access {
        Access::Repeated
    }

    fn schedule(&self, kernel: &mut te::Anchored, _: &te::Target) -> Result<(), te::ScheduleError> {
        // Each row of the result is a task of its own.
        let output = kernel.output();
        kernel.stage(&output).parallel("i0").map(drop)
    }

    fn gradient(
        &self,
        b: &mut Builder,
        call: Backward,
        operand: usize,
    ) -> Result<Option<NodeId>, Error> {
        let rows = b.call(tenon::ops::ExpandDims::new(1), &call.operands[..1])?;
        let gaps = b.subtract(rows, call.operands[1])?;
        let weights = b.call(tenon::ops::ExpandDims::new(2), &[call.gradient])?;
        let pulls = b.multiply(gaps, weights)?;
        let total = b.sum(pulls, &[1 - operand], false)?;
        b.binary_scalar(BinaryKind::Multiply, total, [2.0, -2.0][operand]).map(Some)
    }
}

fn registry() -> Registry {
    let mut registry = Registry::new();
    registry.add(
        Definition::new::<Swish>("my.swish(x)")
            .gives("my.swish([0f, 1f], beta=2f)", "[0f, 0.8807971f]"),
    );
    registry.add(
        Definition::new::<Distances>("my.distances(a, b)")
            .gives("my.distances([[0f, 0f], [1f, 1f]], [[3f, 4f]])", "[[25f], [13f]]")
            .has_type("%a: Tensor[(n, 3), int32]", "my.distances(%a, %a)", "Tensor[(n, n), int32]")
            .fails("my.distances([[1f]], [[1f, 2f]])", "the lengths of the rows must agree"),
    );
    registry
}

/// Run with `cargo run --example custom_operator`.
pub fn main() -> Result<(), Box<dyn std::error::Error>> {
    let registry = registry();
    testing::check_operator(&registry, "my.swish")?;
    testing::check_operator(&registry, "my.distances")?;

    let text = "fn (%points: Tensor[(n, 2), float32]) { my.distances(%points, %points) }";
    let compiled = Model::parse_with(text, &registry)?.compile(&Options::new())?;
    let results = compiled.run(&[Array::from_vec(&[2, 2], vec![0f32, 0., 3., 4.])?])?;
    println!("{:?}", results[0].elements::<f32>()?);
    assert_eq!(results[0].elements::<f32>()?[..], [0., 25., 25., 0.]);
    Ok(())
}
