//! Evenly spaced numbers.

use crate::ops::prelude::*;
use crate::ops::{BinaryKind, UnaryKind};
use crate::{Element, Known};

attributes! {
    /// The `int64` vector `0, 1, ..., extent - 1`.
    pub struct Iota = "iota" {
        /// Its length.
        extent: Dim,
    }
}

impl Operator for Iota {
    fn relation(&self, _: &mut Solver) -> Related {
        Ok(TensorType::new([&self.extent], DType::I64).into())
    }

    fn compute(&self, _: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| Expr::index(&i[0]))
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }
}

attributes! {
    /// `start, start + step, ...` up to but not including `stop`. The operands are scalars. A range
    /// that leads away from `stop` is empty.
    pub struct Arange = "arange" {
        /// Has no effect.
        start: AttributeValue = AttributeValue::None,
        /// Has no effect.
        stop: AttributeValue = AttributeValue::None,
        /// Has no effect.
        step: AttributeValue = AttributeValue::None,
        /// The element type, if it is not that of `start`.
        dtype: Option<DType> = None,
    }
}

/// The length of the range, if enough is known of its start, stop and step.
fn known_length(bounds: [Option<&Known>; 3]) -> Result<Option<Dim>, TypeError> {
    let [Some(start), Some(stop), Some(Element::Number(step))] =
        bounds.map(|known| known?.elements().first())
    else {
        return Ok(None);
    };
    require!(step.to_f64() != 0.0, "the step must not be 0");
    if let (Some(start), Some(stop), true) = (start.dim(), stop.dim(), step.dtype().is_int()) {
        let distance = (stop - start) * step.to_i64().signum();
        return Ok(Some(distance.maximum(0).ceil_div(step.to_i64().saturating_abs())));
    }
    let (Element::Number(start), Element::Number(stop)) = (start, stop) else { return Ok(None) };
    let steps = ((stop.to_f64() - start.to_f64()) / step.to_f64()).ceil();
    Ok(Some(Dim::from((steps as i64).max(0))))
}

impl Operator for Arange {
    fn relation(&self, solver: &mut Solver) -> Related {
        let number = |x: &TensorType| x.size() == Dim::ONE && x.dtype != DType::Bool;
        for operand in 0..3 {
            solver.tensor_where(operand, "a single number", number)?;
        }
        let length = known_length([0, 1, 2].map(|operand| solver.known(operand)))?;
        let dtype = self.dtype.unwrap_or(solver.tensor(0)?.dtype);
        Ok(TensorType::new([length.unwrap_or_else(|| solver.fresh())], dtype).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let dtype = self.dtype.unwrap_or(b.tensor(operands[0])?.dtype);
        let all_as = |b: &mut Builder, dtype| -> Result<Vec<NodeId>, Error> {
            operands.iter().map(|&x| b.reshape(x, &[]).and_then(|x| b.cast(x, dtype))).collect()
        };
        let integers = operands.iter().all(|&x| b.graph().tensor_type(x).dtype.is_int());
        let length = match known_length([0, 1, 2].map(|operand| b.known(operands[operand])))? {
            Some(length) => length,
            None => {
                let bounds = all_as(b, if integers { DType::I64 } else { DType::F64 })?;
                let back = b.subtract(bounds[0], bounds[1])?;
                let fewer = b.binary(BinaryKind::FloorDivide, back, bounds[2])?;
                let steps =
                    b.unary(UnaryKind::Negative, fewer).and_then(|n| b.cast(n, DType::I64))?;
                let steps = b.binary_scalar(BinaryKind::Maximum, steps, 0.0)?;
                b.read_dimension(steps)?
            }
        };
        let working = match dtype {
            _ if integers => DType::I64,
            _ if dtype.is_float() => dtype.arithmetic(),
            _ => DType::F64,
        };
        let bounds = all_as(b, working)?;
        let counts = b.iota(&length).and_then(|counts| b.cast(counts, working))?;
        let values = b.multiply(counts, bounds[2]).and_then(|offsets| b.add(offsets, bounds[0]))?;
        b.cast(values, dtype).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(Definition::new::<Iota>("iota()").gives("iota(extent=3)", "[0i64, 1i64, 2i64]"));
    registry.add(
        Definition::new::<Arange>("arange(start, stop, step)")
            .gives("arange(1, 8, 3)", "[1, 4, 7]")
            .gives("arange(1f, -0.25f, -0.5f)", "[1f, 0.5f, 0f]")
            .gives(r#"arange(5, 1, -2, dtype="float32")"#, "[5f, 3f]")
            .has_type("%n: int32", "arange(0, %n, 1)", "Tensor[(?), int32]"),
    );
}
