//! `strided_set`.

use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;

attributes! {
    /// x after NumPy's `x[begin:end:strides] = values`, where the three are vectors for the leading
    /// axes. `values` has the rank of x. It is an error if it is too short, or if a stride is 0.
    pub(crate) struct StridedSet = "strided_set" {}
}

/// For each position along an axis, its place in the slice counted from 1, or 0 if it has none.
fn places<'f>(extent: &Dim, bounds: [Option<Value<'f>>; 2], stride: Value<'f>) -> Value<'f> {
    let step = (stride.abs() - 1).below(&MAX_ELEMENTS.into()) + 1;
    // A slice that runs backwards is one that runs forwards along the mirrored axis.
    let mirrored = |at: Value<'f>| stride.lt(0).select(-at + &(extent - 1), at);
    let [begin, end] = bounds.map(|bound| {
        let bound = bound?.maximum(-2 * MAX_ELEMENTS);
        Some(mirrored(bound.lt(0).select(bound + extent, bound)).maximum(0))
    });
    let at = mirrored(stride.builder().iota(extent));
    let offset = begin.map_or(at, |begin| at - begin);
    let is_hit = offset.ge(0) & (offset % step).eq(0);
    end.map_or(is_hit, |end| is_hit & at.lt(end)).select(offset / step + 1, 0)
}

impl Operator for StridedSet {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let values = solver.tensor_of_rank(1, x.rank())?;
        solver.same_dtype(x, values)?;
        for operand in 2..5 {
            solver.integer_list(operand)?;
        }
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x, mut values, begin, end, strides]| {
            let mut is_set = builder.scalar(DType::Bool, 1.0);
            for (axis, extent) in x.shape().iter().enumerate() {
                let [begin, end, stride] = [begin, end, strides].map(|list| {
                    let has_entry =
                        list.size().as_const().is_some_and(|length| length > axis as i64);
                    has_entry.then(|| list.flatten().pick(0, axis).cast(DType::I64))
                });
                let stride = stride.unwrap_or(builder.dim(&Dim::ONE));
                let places = places(extent, [begin, end], stride);
                values = values.pad(axis, 1, 0, 0.0).take(places, axis);
                is_set = is_set & places.gt(0).along(axis, x.rank());
            }
            is_set.select(values, x)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<StridedSet>("strided_set(x, values, begin, end, strides)")
            .gives(
                "strided_set([[1f, 2f, 3f], [4f, 5f, 6f]], [[8f, 9f]], [1, 0], [2, 3], [1, 2])",
                "[[1f, 2f, 3f], [8f, 5f, 9f]]",
            )
            .gives("strided_set([1, 2, 3, 4], [8, 9], [-1], [1], [-1])", "[1, 2, 9, 8]")
            .fails("strided_set([1, 2], [8], [0], [2], [1])", "out of range"),
    );
}
