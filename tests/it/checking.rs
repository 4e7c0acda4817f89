//! The mistakes in a user's operator that `check_operator` must find.

use tenon::ir::{
    self, Backward, Builder, Definition, Error, Fusion, NodeId, Operator, Solver, TypeError,
};
use tenon::ops::BinaryKind;
use tenon::te::{self, Expr};
use tenon::{Model, Registry, TensorType, Type, testing};

use crate::support::assert_model_gives;

ir::attributes! {
    /// `x + x`, as a composite with a gradient rule.
    pub struct Twice = "twice" {
        /// The slope that the rule claims.
        slope: f64,
    }
}

impl Operator for Twice {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.float_tensor(0)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, x: &[NodeId]) -> Result<Option<NodeId>, Error> {
        b.add(x[0], x[0]).map(Some)
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Result<Option<NodeId>, Error> {
        b.binary_scalar(BinaryKind::Multiply, call.gradient, self.slope).map(Some)
    }
}

ir::attributes! {
    /// `twice(x)`, as a composite with no rule.
    pub struct Outer = "outer" {}
}

impl Operator for Outer {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.float_tensor(0)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, x: &[NodeId]) -> Result<Option<NodeId>, Error> {
        b.call(Twice::new(7.0), x).map(Some)
    }
}

fn with(definition: Definition) -> Registry {
    let mut registry = Registry::new();
    registry.add(definition);
    registry
}

#[test]
fn a_composite_is_differentiated_by_its_own_rule() {
    let mut registry = with(Definition::new::<Twice>("twice(x)"));
    registry.add(Definition::new::<Outer>("outer(x)"));
    for call in ["twice(%x * %x, slope=7f)", "outer(%x * %x)"] {
        let text = format!("fn (%x: Tensor[(n), float32]) {{ {call} }}");
        let model = Model::parse_with(&text, &registry).unwrap().gradient(&["x"]).unwrap();
        assert_model_gives(&model, "[1f, 3f]", "([2f, 18f], [14f, 42f])");
    }
}

#[test]
fn a_wrong_rule_of_a_composite_is_found() {
    let verdict = |slope: &str| {
        let example = format!("twice([1f, 3f], slope={slope})");
        let definition = Definition::new::<Twice>("twice(x)").gives(&example, "[2f, 6f]");
        testing::check_operator(&with(definition), "twice")
    };
    verdict("2f").unwrap();
    assert!(verdict("3f").unwrap_err().to_string().contains("differences give"));
}

ir::attributes! {
    /// Works on a vector of `float32`.
    pub struct Claimant = "claimant" {
        /// What it does.
        work: String,
        /// Whether it claims to be element-wise.
        claims: bool,
    }
}

impl Operator for Claimant {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        Ok(solver.tensor_of_rank(0, 1)?.clone().into())
    }

    fn compute(&self, x: &[te::Tensor], _: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        let (x, length) = (&x[0], &x[0].shape()[0]);
        let number = |index: &te::Index| Expr::index(index.clone()).cast(x.dtype().arithmetic());
        let total =
            te::reduce("total", [1], x.dtype(), te::Reducer::Sum, x.shape(), |_, r| x.at(r));
        Ok(vec![te::compute("y", x.shape(), x.dtype(), |i| match &*self.work {
            "reverse" => x.read([length - 1 - &i[0]]),
            "add the position" => x.at(i) + number(&i[0]),
            "add the length" => x.at(i) + number(length),
            "add the total" => x.at(i) + total.read([0]),
            _ => x.at(i) * x.at(i),
        })])
    }

    fn fusion(&self) -> Fusion {
        if self.claims { Fusion::Elementwise } else { Fusion::Opaque }
    }
}

#[test]
fn a_false_claim_to_be_elementwise_is_found() {
    let verdict = |work: &str, claims: &str, value: &str| {
        let example = format!("claimant([1f, 3f], work={work:?}, claims={claims})");
        let definition = Definition::new::<Claimant>("claimant(x)").not_differentiable("none");
        testing::check_operator(&with(definition.gives(&example, value)), "claimant")
    };
    verdict("square", "True", "[1f, 9f]").unwrap();
    for (work, value) in [
        ("reverse", "[3f, 1f]"),
        ("add the position", "[1f, 4f]"),
        ("add the length", "[3f, 5f]"),
        ("add the total", "[5f, 7f]"),
    ] {
        verdict(work, "False", value).unwrap();
        let message = verdict(work, "True", value).unwrap_err().to_string();
        assert!(message.contains("fusion class is `Elementwise`"), "{work}: {message}");
    }
}
