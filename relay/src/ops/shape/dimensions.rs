//! From shapes to tensors and back.

use crate::Condition;
use crate::limits::MAX_RANK;
use crate::ops::prelude::*;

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
    fn relation(&self, _: &mut Solver) -> Related {
        let count = self.values.len();
        require!(
            te::element_count(&self.shape) == Some(count),
            "{count} values do not fill the shape"
        );
        Ok(TensorType::new(self.shape.iter().copied(), self.dtype).into())
    }

    fn compute(&self, _: &[te::Tensor], results: &[TensorType]) -> Computed {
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
        each(self.name(), &results[0], |i| search(&self.values, Dim::flatten(i, &results[0].shape)))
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
    fn relation(&self, solver: &mut Solver) -> Related {
        let single = |x: &TensorType| x.dtype.is_int() && x.size() == Dim::ONE;
        Ok(solver.tensor_where(0, "a single integer", single)?.clone().into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| operands[0].at(i))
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
    fn relation(&self, solver: &mut Solver) -> Related {
        for [a, b] in &self.equal {
            solver.unify(a, b, "dimensions that were taken to be equal")?;
        }
        for dim in &self.non_negative {
            solver.require_non_negative(dim, "a dimension is smaller than the operator allows")?;
        }
        let ty = solver.operand(0)?;
        if ty.is_first_order() { Ok(ty.clone()) } else { Err(solver.wrong_operand(0, "tensors")) }
    }

    fn expand(&self, _: &mut Builder, operands: &[NodeId]) -> Built {
        Ok(Some(operands[0]))
    }

    fn gradient(&self, _: &mut Builder, call: Backward, _: usize) -> Built {
        Ok(Some(call.gradient))
    }
}

keywords! {
    /// What to measure of a tensor.
    pub enum MeasureKind {
        /// The extents of x, as a vector.
        Shape = "shape_of",
        /// The number of elements of x, as a scalar.
        Size = "ndarray_size",
    }
}

attributes! {
    /// The shape or the size of a tensor, whose elements are not needed.
    pub struct Measure = kind: MeasureKind {
        /// The element type of the result.
        dtype: DType = DType::I32,
    }
}

impl Measure {
    fn of(&self, x: &TensorType) -> Dimensions {
        let (values, shape) = match self.kind {
            MeasureKind::Shape => (x.shape.clone(), vec![x.rank()]),
            MeasureKind::Size => (vec![x.size()], Vec::new()),
        };
        Dimensions { values, shape, dtype: self.dtype }
    }
}

impl Operator for Measure {
    fn relation(&self, solver: &mut Solver) -> Related {
        self.of(solver.tensor(0)?).relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(self.of(&b.tensor(operands[0])?), &[]).map(Some)
    }
}

impl Solver<'_> {
    /// The elements of an operand that is a short list of integers, as far as they are known.
    #[doc(hidden)]
    pub fn integer_list(&mut self, operand: usize) -> Result<Vec<Option<Dim>>, TypeError> {
        let length = self.integer_tensor(operand)?.size().as_const();
        let length = length.filter(|&length| length <= 2 * MAX_RANK as i64);
        let length =
            length.ok_or_else(|| self.wrong_operand(operand, "a short list of known length"))?;
        Ok(match self.known(operand) {
            Some(known) => known.elements().iter().map(crate::Element::dim).collect(),
            None => vec![None; length as usize],
        })
    }

    /// The shape that an operand holds, with a new `?` for each element that is not known.
    #[doc(hidden)]
    pub fn shape_in(&mut self, operand: usize) -> Result<Vec<Dim>, TypeError> {
        let extents = self.integer_list(operand)?.into_iter();
        Ok(extents.map(|extent| extent.unwrap_or_else(|| self.fresh())).collect())
    }
}

impl Builder {
    /// The elements of a short tensor of integers, each as by [`read_dimension`](Self::read_dimension).
    #[doc(hidden)]
    pub fn read_shape(&mut self, extents: NodeId) -> Result<Vec<Dim>, Error> {
        let length = self.tensor(extents)?.size();
        let count =
            length.as_const().ok_or(TypeError::invalid("a shape's length must be known"))?;
        let vector = self.reshape(extents, &[length])?;
        let mut read =
            |position| self.element(vector, position).and_then(|n| self.read_dimension(n));
        (0..count as usize).map(&mut read).collect()
    }
}

pub(super) fn register(registry: &mut Registry) {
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
    registry.add(
        Definition::new::<Measure>("shape_of(x)")
            .doc(MeasureKind::Shape.doc())
            .gives(r#"shape_of([[1f, 2f, 3f]], dtype="int64")"#, "[1i64, 3i64]"),
    );
    registry.add(
        Definition::new::<Measure>("ndarray_size(x)")
            .doc(MeasureKind::Size.doc())
            .gives("ndarray_size([[1f, 2f], [3f, 4f]])", "4"),
    );
}
