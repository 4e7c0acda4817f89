//! `searchsorted`.

use crate::ops::prelude::*;

/// The longest sequence that is searched when its length is not known.
const LONGEST: i64 = (1 << 31) - 1;

attributes! {
    /// For each value, the first position at which it can be put into a rising sequence. A sequence
    /// lies along the last axis: there is one for all the values, or one for each of their rows.
    pub struct SearchSorted = "searchsorted" {
        /// Whether it is the last such position instead.
        right: bool = false,
        /// The result's integer type.
        dtype: DType = DType::I32,
    }
}

impl Operator for SearchSorted {
    fn relation(&self, solver: &mut Solver) -> Related {
        let sequences = solver.tensor_where(0, "a tensor with an axis", |x| x.rank() > 0)?;
        let (values, last) = (solver.tensor(1)?, sequences.rank() - 1);
        solver.same_dtype(sequences, values)?;
        require!(self.dtype.is_int(), "dtype must be an integer type");
        if last > 0 {
            solver.tensor_of_rank(1, sequences.rank())?;
            let rows = [sequences, values].map(|x| &x.shape[..last]);
            solver.unify_shapes(rows[0], rows[1], "the axes before the last")?;
        }
        let room = Dim::from(LONGEST) - &sequences.shape[last];
        solver.require_non_negative(&room, "the sequence is too long")?;
        Ok(values.with_dtype(self.dtype).into())
    }

    /// A binary search that settles one bit of every position in each step.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [sequences, values]| {
            let (length, last) = (sequences.dim(-1), sequences.rank() - 1);
            let rows: Dim = sequences.dims_to(last).iter().product();
            let each = if last == 0 { values.size() } else { values.dim(-1) };
            let sought = values.reshape(&[rows.clone(), each]);
            // Padded in front, element n is the last of the first n.
            let table = sequences.reshape(&[rows, length.clone()]).pad(1, 1, 0, 0.0);
            let bits = i64::BITS - length.as_const().unwrap_or(LONGEST).leading_zeros();
            let found =
                (0..bits).rfold(builder.full(&sought.shape(), DType::I64, 0.0), |at, bit| {
                    let further = (at + (1i64 << bit)).minimum(&length);
                    let element = table.rows_of_each(further);
                    (if self.right { element.le(sought) } else { element.lt(sought) })
                        .select(further, at)
                });
            found.reshape(&values.shape()).cast(self.dtype)
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SearchSorted>("searchsorted(sequences, values)")
            .not_differentiable("it gives positions")
            .gives("searchsorted([1f, 3f, 3f, 7f, 8f], [[0f, 3f], [7.5f, 9f]])", "[[0, 1], [4, 5]]")
            .gives(
                r#"searchsorted([[1, 3, 3], [2, 4, 6]], [[3], [3]], right=True, dtype="int64")"#,
                "[[3i64], [1i64]]",
            ),
    );
}
