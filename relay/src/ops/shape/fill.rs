//! Tensors with one value throughout. Each expands to a broadcast scalar.

use crate::ops::prelude::*;

keywords! {
    /// The value to fill with, and whether the shape is an attribute or an operand.
    pub enum FillKind {
        /// A tensor of zeros.
        Zeros = "zeros",
        /// A tensor of ones.
        Ones = "ones",
        /// A tensor with a scalar in every element.
        Full = "full",
        /// `zeros` with its shape in a tensor.
        DynZeros = "dyn.zeros",
        /// `ones` with its shape in a tensor.
        DynOnes = "dyn.ones",
        /// `full` with its shape in a tensor.
        DynFull = "dyn.full",
    }
}

use FillKind::*;

attributes! {
    /// A tensor of a given shape with one value throughout.
    pub struct Fill = kind: FillKind {
        /// The shape, unless it is an operand.
        shape: Option<Vec<Dim>> = None,
        /// The element type. By default it is that of the value, or else `float32`.
        dtype: Option<DType> = None,
    }
}

impl Fill {
    fn takes_value(&self) -> bool {
        matches!(self.kind, Full | DynFull)
    }

    fn shape_operand(&self) -> Option<usize> {
        matches!(self.kind, DynZeros | DynOnes | DynFull).then_some(self.takes_value().into())
    }

    fn written_shape(&self) -> Result<Vec<Dim>, TypeError> {
        self.shape.clone().ok_or_else(|| TypeError::invalid("attribute `shape` is required"))
    }
}

impl Operator for Fill {
    fn relation(&self, solver: &mut Solver) -> Related {
        let default =
            if self.takes_value() { solver.tensor_of_rank(0, 0)?.dtype } else { DType::F32 };
        let shape = match self.shape_operand() {
            Some(operand) => solver.shape_in(operand)?,
            None => self.written_shape()?,
        };
        Ok(TensorType { shape, dtype: self.dtype.unwrap_or(default) }.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let value = match self.kind {
            Full | DynFull => operands[0],
            Zeros | DynZeros => b.scalar(0f32),
            Ones | DynOnes => b.scalar(1f32),
        };
        let value = self.dtype.map_or(Ok(value), |dtype| b.cast(value, dtype))?;
        let shape = match self.shape_operand() {
            Some(operand) => b.read_shape(operands[operand])?,
            None => self.written_shape()?,
        };
        b.broadcast_to(value, &shape).map(Some)
    }
}

keywords! {
    /// The value to fill a tensor's likeness with.
    pub(crate) enum FillLikeKind {
        /// Zeros with the type of x.
        Zeros = "zeros_like",
        /// Ones with the type of x.
        Ones = "ones_like",
        /// A tensor of the type of x with a scalar in every element.
        Full = "full_like",
    }
}

attributes! {
    /// A tensor of another's type with one value throughout.
    pub(crate) struct FillLike = kind: FillLikeKind {}
}

impl Operator for FillLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        if self.kind == FillLikeKind::Full {
            solver.tensor_of_rank(1, 0)?;
        }
        Ok(solver.tensor_like_result(0)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        match self.kind {
            FillLikeKind::Zeros => b.full(&x, 0.0),
            FillLikeKind::Ones => b.full(&x, 1.0),
            FillLikeKind::Full => {
                b.cast(operands[1], x.dtype).and_then(|v| b.broadcast_to(v, &x.shape))
            }
        }
        .map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    for (kind, operands, arguments, result) in [
        (Zeros, "", r#"shape=[1, 2], dtype="int8""#, "[[0i8, 0i8]]"),
        (Ones, "", r#"shape=[2], dtype="bool""#, "[True, True]"),
        (Full, "value", "7f, shape=[2]", "[7f, 7f]"),
        (DynZeros, "shape", r#"[1, 2], dtype="int32""#, "[[0, 0]]"),
        (DynOnes, "shape", r#"[2], dtype="float32""#, "[1f, 1f]"),
        (DynFull, "value, shape", r#"7, [2, 1], dtype="int64""#, "[[7i64], [7i64]]"),
    ] {
        let name = kind.keyword();
        let definition = Definition::new::<Fill>(&format!("{name}({operands})")).doc(kind.doc());
        registry.add(definition.gives(&format!("{name}({arguments})"), result));
    }
    for (kind, operands, arguments, result) in [
        (FillLikeKind::Zeros, "x", "[3f, nanf]", "[0f, 0f]"),
        (FillLikeKind::Ones, "x", "[[3], [4]]", "[[1], [1]]"),
        (FillLikeKind::Full, "x, value", "[3f, 4f], 7f", "[7f, 7f]"),
    ] {
        let name = kind.keyword();
        let definition =
            Definition::new::<FillLike>(&format!("{name}({operands})")).doc(kind.doc());
        registry.add(definition.gives(&format!("{name}({arguments})"), result));
    }
}
