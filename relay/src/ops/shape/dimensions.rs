//! From shapes to tensors and back.

use crate::limits::MAX_RANK;
use crate::operator::register_intrinsics;
pub use crate::operator::{Assume, Dimensions, ReadDimension};
use crate::ops::prelude::*;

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
    pub(crate) fn integer_list(&mut self, operand: usize) -> Result<Vec<Option<Dim>>, TypeError> {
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
    pub(crate) fn read_shape(&mut self, extents: NodeId) -> Result<Vec<Dim>, Error> {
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
    register_intrinsics(registry);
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
