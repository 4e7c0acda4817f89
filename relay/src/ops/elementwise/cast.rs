//! Changes of element type.

use crate::ops::prelude::*;

attributes! {
    /// Converts each element. A float becomes an integer by truncating and saturating, with 0 for
    /// NaN. Integers wrap. Anything but zero is `True`.
    pub struct Cast = "cast" {
        /// The new element type.
        dtype: DType,
    }
}

impl Operator for Cast {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor(0)?.with_dtype(self.dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        Ok((b.tensor(operands[0])?.dtype == self.dtype).then_some(operands[0]))
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| operands[0].at(i).cast(self.dtype))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        b.cast(call.gradient, b.tensor(call.operands[0])?.dtype).map(Some)
    }
}

attributes! {
    /// Casts x to the element type of y.
    pub struct CastLike = "cast_like" {}
}

impl Operator for CastLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, like] = solver.tensors()?;
        Ok(x.with_dtype(like.dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.cast(operands[0], b.tensor(operands[1])?.dtype).map(Some)
    }
}

attributes! {
    /// Reads the bits of each element as another type of the same size.
    pub struct Reinterpret = "reinterpret" {
        /// The new element type.
        dtype: DType,
    }
}

impl Operator for Reinterpret {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, dtype) = (solver.tensor(0)?, self.dtype);
        require!(x.dtype.bits() == dtype.bits(), "{} and {dtype} differ in size", x.dtype);
        Ok(x.with_dtype(dtype).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| {
            let x = operands[0].at(i);
            let bits = match operands[0].dtype() {
                dtype if dtype.is_coded() => x.encoded(dtype),
                DType::Bool => x.cast(DType::U8),
                _ => x,
            };
            bits.reinterpret(self.dtype)
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Elementwise
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Cast>("cast(x)")
            .gives(r#"cast([1.5f, -2f], dtype="float64")"#, "[1.5f64, -2f64]")
            .gives(r#"cast([-1.9f, 300f, nanf], dtype="int8")"#, "[-1i8, 127i8, 0i8]")
            .gives(r#"cast([-1, 256], dtype="uint8")"#, "[255u8, 0u8]")
            .gives(r#"cast([0f, 0.1f], dtype="bool")"#, "[False, True]")
            .gives(r#"cast([2049, 70000], dtype="float16")"#, "[2048f16, inff16]")
            .gives(r#"cast([257, 259], dtype="bfloat16")"#, "[256bf16, 260bf16]")
            .gives(
                r#"cast([17f64, -0.3f64], dtype="float8_e4m3fn")"#,
                "[16f8e4m3fn, -0.3125f8e4m3fn]",
            )
            .gives(r#"cast([7, 9], dtype="int4")"#, "[7i4, -7i4]"),
    );
    registry.add(
        Definition::new::<CastLike>("cast_like(x, y)").gives("cast_like([1, 2], 0f)", "[1f, 2f]"),
    );
    registry.add(
        Definition::new::<Reinterpret>("reinterpret(x)")
            .not_differentiable("it works on bits")
            .gives(r#"reinterpret([1f, -0f], dtype="int32")"#, "[1065353216, -2147483648]")
            .gives(r#"reinterpret([1f16], dtype="uint16")"#, "[15360u16]")
            .fails(r#"reinterpret(1f, dtype="int8")"#, "differ in size"),
    );
}
