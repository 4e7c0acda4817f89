//! Evenly spaced numbers.

use crate::ops::prelude::*;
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
    /// that leads away from `stop` is empty, and a step of 0 is an error.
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
    let [start, stop, step] = bounds.map(|known| known?.elements().first());
    let Some(Element::Number(step)) = step else { return Ok(None) };
    require!(step.to_f64() != 0.0, "the step must not be 0");
    let (Some(start), Some(stop)) = (start, stop) else { return Ok(None) };
    if let (Some(start), Some(stop), true) = (start.dim(), stop.dim(), step.dtype().is_int()) {
        let step = step.to_i64();
        if let (Some(start), Some(stop)) = (start.as_const(), stop.as_const()) {
            let distance = if stop.cmp(&start) == step.cmp(&0) { stop.abs_diff(start) } else { 0 };
            let count = distance.div_ceil(step.unsigned_abs());
            return Ok(Some(i64::try_from(count).unwrap_or(i64::MAX).into()));
        }
        let distance = (stop - start) * step.signum();
        return Ok(Some(distance.maximum(0).ceil_div(step.saturating_abs())));
    }
    let (Element::Number(start), Element::Number(stop)) = (start, stop) else { return Ok(None) };
    let steps = ((stop.to_f64() - start.to_f64()) / step.to_f64()).ceil();
    require!(!steps.is_nan(), "the number of steps from {start} to {stop} by {step} is NaN");
    Ok(Some(Dim::from((steps as i64).max(0))))
}

/// The length of a range of `int64` or `float64`. It is -1 if there is none, which fails the run. The
/// call is then typed again with the actual values, and that gives the reason.
fn length_of<'f>(start: Value<'f>, stop: Value<'f>, step: Value<'f>) -> Value<'f> {
    let is_valid = step.ne(0.0);
    if step.dtype().is_float() {
        let steps = ((stop - start) / step).ceil();
        return (is_valid & steps.eq(steps)).select(steps.cast(DType::I64).maximum(0), -1);
    }
    let (low, high) = (step.gt(0).select(start, stop), step.gt(0).select(stop, start));
    // The distance between two `int64` fits only an unsigned one.
    let steps = (high - low - 1).cast(DType::U64) / step.abs().cast(DType::U64) + 1;
    is_valid.select(low.lt(high).select(steps.minimum(i64::MAX).cast(DType::I64), 0), -1)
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
                let length =
                    b.compose(&bounds, |_, [start, stop, step]| length_of(start, stop, step))?;
                b.read_dimension(length.expect("what is composed has a result"))?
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
            .fails("arange(1, 8, 0)", "step must not be 0")
            .has_type("%n: int32", "arange(0, %n, 1)", "Tensor[(?), int32]"),
    );
}
