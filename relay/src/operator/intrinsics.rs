//! The operators on dimension symbols, which a graph and its builder themselves make and follow.

use tenon_te::{self as te, DType, Expr};

use crate::{
    Attributes, Backward, Builder, Condition, Definition, Dim, Error, Fusion, NodeId, Operator,
    Registry, Solver, TensorType, Type, TypeError, attributes, require,
};

attributes! {
    /// A tensor that holds the values of dimension expressions.
    pub struct Dimensions = "dimensions" {
        /// The elements, in row-major order.
        values: Vec<Dim>,
        /// The shape of the result.
        shape: Vec<usize>,
        /// Its element type.
        dtype: DType = DType::I64,
    }
}

impl Operator for Dimensions {
    fn relation(&self, _: &mut Solver) -> Result<Type, TypeError> {
        let count = self.values.len();
        require!(
            te::element_count(&self.shape) == Some(count),
            "{count} values do not fill the shape"
        );
        Ok(TensorType::new(self.shape.iter().copied(), self.dtype).into())
    }

    fn compute(
        &self,
        _: &[te::Tensor],
        results: &[TensorType],
    ) -> Result<Vec<te::Tensor>, TypeError> {
        /// The value at `position`. Halving keeps the expression shallow.
        fn search(values: &[Dim], position: Dim) -> Expr {
            let (left, right) = values.split_at(values.len() / 2);
            if left.is_empty() {
                return Expr::index(right.first().unwrap_or(&Dim::ZERO));
            }
            let in_right = &position - left.len();
            Expr::guard(
                std::slice::from_ref(&in_right),
                search(right, in_right.clone()),
                search(left, position),
            )
        }
        let TensorType { shape, dtype } = &results[0];
        let element = |i: &[Dim]| search(&self.values, Dim::flatten(i, shape));
        Ok(vec![te::compute(self.name(), shape, *dtype, element)])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }
}

attributes! {
    /// Gives x, a single integer, and makes its value that of a new dimension symbol, which later
    /// attributes can use. A negative value is an error.
    pub struct ReadDimension = "read_dimension" {
        /// The symbol.
        dimension: Dim,
    }
}

impl Operator for ReadDimension {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        let single = |x: &TensorType| x.dtype.is_int() && x.size() == Dim::ONE;
        Ok(solver.tensor_where(0, "a single integer", single)?.clone().into())
    }

    fn compute(
        &self,
        operands: &[te::Tensor],
        results: &[TensorType],
    ) -> Result<Vec<te::Tensor>, TypeError> {
        let TensorType { shape, dtype } = &results[0];
        Ok(vec![te::compute(self.name(), shape, *dtype, |i| operands[0].at(i))])
    }
}

attributes! {
    /// Gives x, after checking facts about dimensions. A gradient uses it to keep the checks of the
    /// operators that it has expanded.
    pub struct Assume = "assume" {
        /// Pairs of dimensions that must be equal.
        equal: Vec<[Dim; 2]> = Vec::new(),
        /// Dimensions that must be zero or more.
        non_negative: Vec<Dim> = Vec::new(),
    }
}

impl Assume {
    /// The call that checks these conditions, less those that always hold.
    pub fn that<'a>(conditions: impl IntoIterator<Item = &'a Condition>) -> Self {
        let mut check = Self::new();
        for condition in conditions {
            match condition.clone() {
                Condition::Equal(a, b) => check.equal.push([a, b]),
                Condition::NonNegative(dim) if dim.is_nonnegative() => {}
                Condition::NonNegative(dim) => check.non_negative.push(dim),
            }
        }
        check.equal.dedup();
        check.non_negative.dedup();
        check
    }
}

impl Operator for Assume {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        for [a, b] in &self.equal {
            solver.unify(a, b, "dimensions that were taken to be equal")?;
        }
        for dim in &self.non_negative {
            solver.require_non_negative(dim, "a dimension is smaller than the operator allows")?;
        }
        let ty = solver.operand(0)?;
        if ty.is_first_order() { Ok(ty.clone()) } else { Err(solver.wrong_operand(0, "tensors")) }
    }

    fn expand(&self, _: &mut Builder, operands: &[NodeId]) -> Result<Option<NodeId>, Error> {
        Ok(Some(operands[0]))
    }

    fn gradient(&self, _: &mut Builder, call: Backward, _: usize) -> Result<Option<NodeId>, Error> {
        Ok(Some(call.gradient))
    }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Assume>("assume(x)")
            .gives("assume([1f], equal=[[2, 2]], non_negative=[0])", "[1f]")
            .fails("assume([1f], equal=[[2, 3]])", "one is 2 and the other is 3"),
    );
    registry.add(
        Definition::new::<Dimensions>("dimensions()")
            .gives("dimensions(values=[4, 5, 6], shape=[3])", "[4i64, 5i64, 6i64]"),
    );
    registry.add(Definition::new::<ReadDimension>("read_dimension(x)").gives(
        r#"let %n = read_dimension(2, dimension=n); ones(shape=[n + 1], dtype="int32")"#,
        "[1, 1, 1]",
    ));
}
