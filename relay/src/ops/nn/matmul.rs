//! The matrix product, and Relay's three spellings of it.

use te::{Index, Reducer};

use crate::ops::prelude::*;

attributes! {
    /// Multiplies the matrices in the last two axes. The axes before them broadcast.
    pub struct Matmul = "matmul" {
        /// Whether `a` is stored as (K, M) instead of (M, K).
        transpose_a: bool = false,
        /// Whether `b` is stored as (N, K) instead of (K, N).
        transpose_b: bool = false,
        /// The type that the operands are cast to before they are multiplied. Unset, they must have one type.
        out_dtype: Option<DType> = None,
    }
}

/// The last two of `items`, exchanged if `transposed`.
fn last_two<T>(items: &[T], transposed: bool) -> [&T; 2] {
    let [.., row, column] = items else {
        unreachable!("the relation requires a rank of 2 or more")
    };
    if transposed { [column, row] } else { [row, column] }
}

impl Matmul {
    /// The product of operands that are transposed as stated.
    #[doc(hidden)]
    pub fn transposing(transpose_a: bool, transpose_b: bool) -> Self {
        Self { transpose_a, transpose_b, out_dtype: None }
    }

    pub(super) fn result(
        &self,
        solver: &mut Solver,
        a: &TensorType,
        b: &TensorType,
    ) -> Result<TensorType, TypeError> {
        require!(a.rank() >= 2 && b.rank() >= 2, "needs matrices, but was given {a} and {b}");
        let ([rows, a_depth], [b_depth, columns]) =
            (last_two(&a.shape, self.transpose_a), last_two(&b.shape, self.transpose_b));
        solver.unify(a_depth, b_depth, &format!("the inner extents of {a} and {b}"))?;
        let mut shape = solver.broadcast(&a.shape[..a.rank() - 2], &b.shape[..b.rank() - 2])?;
        shape.extend([rows.clone(), columns.clone()]);
        Ok(TensorType { shape, dtype: self.out_dtype.map_or_else(|| solver.same_dtype(a, b), Ok)? })
    }
}

impl Operator for Matmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [a, b] = solver.tensors()?;
        Ok(self.result(solver, a, b)?.into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (a, b, out) = (&operands[0], &operands[1], &results[0]);
        let depth = last_two(a.shape(), self.transpose_a)[1].clone();
        let product =
            te::reduce("matmul", &out.shape, out.dtype, Reducer::Sum, &[depth], |i, r| {
                let (batch, [row, column]) = (&i[..i.len() - 2], last_two(i, false));
                let element = |matrix: &te::Tensor, at: [Index; 2], transposed| {
                    let at = [batch, &last_two(&at, transposed).map(Index::clone)].concat();
                    matrix.at_broadcast(&at).cast(out.dtype.arithmetic())
                };
                element(a, [row.clone(), r[0].clone()], self.transpose_a)
                    * element(b, [r[0].clone(), column.clone()], self.transpose_b)
            });
        Ok(vec![product])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Contraction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        let product = b.compose_gradient(call, |[left, right], _, gradient| {
            let [left, right] = [left, right].map(|matrix| matrix.cast(gradient.dtype()));
            let (first, second, transposes) = match (operand, self.transpose_a, self.transpose_b) {
                (0, false, transpose_b) => (gradient, right, (false, !transpose_b)),
                (0, true, transpose_b) => (right, gradient, (transpose_b, true)),
                (_, transpose_a, false) => (left, gradient, (!transpose_a, false)),
                (_, transpose_a, true) => (gradient, left, (true, transpose_a)),
            };
            Ok(first.apply_with(Self::transposing(transposes.0, transposes.1), &[second]))
        })?;
        let own = call.operands[operand];
        let dtype = b.tensor(own)?.dtype;
        product
            .map(|product| b.sum_like(product, own).and_then(|sum| b.cast(sum, dtype)))
            .transpose()
    }
}

attributes! {
    /// `x` of shape (..., K) times the transpose of `weight` of shape (units, K).
    pub struct Dense = "nn.dense" {
        /// The number of rows of `weight`. With it, the weight needs no type of its own.
        units: Option<Dim> = None,
        /// The type that the operands are cast to before they are multiplied. Unset, that of `x`.
        out_dtype: Option<DType> = None,
    }
}

impl Dense {
    /// The relation on the first two operands.
    pub(crate) fn result(&self, solver: &mut Solver) -> Result<TensorType, TypeError> {
        let x = solver.tensor_where(0, "a tensor of rank 1 or more", |x| x.rank() > 0)?;
        let depth = &x.shape[x.rank() - 1];
        let weight =
            solver.tensor_or(1, || Some(x.with_shape(vec![self.units.clone()?, depth.clone()])))?;
        let [rows, columns] = &weight.shape[..] else {
            return Err(solver.wrong_operand(1, "a matrix"));
        };
        solver.unify(depth, columns, &format!("the last extents of {x} and {weight}"))?;
        let units = solver.unify(
            self.units.as_ref().unwrap_or(rows),
            rows,
            "`units` and the weight's rows",
        )?;
        Ok(x.with_extent(x.rank() - 1, units).with_dtype(self.out_dtype.unwrap_or(x.dtype)))
    }
}

impl Operator for Dense {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(self.result(solver)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, weight]| {
            let out_dtype = explicit_dtype(self.out_dtype, x.dtype(), weight.dtype());
            let product = Matmul { transpose_a: false, transpose_b: true, out_dtype };
            match x.rank() {
                1 => x.unsqueeze(0).apply_with(product, &[weight]).squeeze(0),
                _ => x.apply_with(product, &[weight]),
            }
        })
    }
}

/// The `out_dtype` of a primitive product, which is set only where the operands do not imply it.
pub(super) fn explicit_dtype(asked: Option<DType>, a: DType, b: DType) -> Option<DType> {
    Some(asked.unwrap_or(a)).filter(|&dtype| dtype != a || dtype != b)
}

attributes! {
    /// The product of (M, K) and (K, N), after the transposes.
    pub(crate) struct NnMatmul = "nn.matmul" {
        /// N. With it, `b` needs no type of its own.
        units: Option<Dim> = None,
        /// The type that the operands are cast to before they are multiplied. Unset, that of `a`.
        out_dtype: Option<DType> = None,
        /// Whether `a` is stored as (K, M).
        transpose_a: bool = false,
        /// Whether `b` is stored as (N, K).
        transpose_b: bool = false,
    }
}

impl NnMatmul {
    fn primitive(&self, a: &TensorType, b: &TensorType) -> Matmul {
        let out_dtype = explicit_dtype(self.out_dtype, a.dtype, b.dtype);
        Matmul { transpose_a: self.transpose_a, transpose_b: self.transpose_b, out_dtype }
    }
}

impl Operator for NnMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let a = solver.tensor_where(0, "a tensor of rank 2 or more", |a| a.rank() >= 2)?;
        let b = solver.tensor_or(1, || {
            let shape = [last_two(&a.shape, self.transpose_a)[1].clone(), self.units.clone()?];
            Some(TensorType::new(last_two(&shape, self.transpose_b), a.dtype))
        })?;
        let result = self.primitive(a, &b).result(solver, a, &b)?;
        if let Some(units) = &self.units {
            solver.unify(
                units,
                &result.shape[result.rank() - 1],
                "`units` and the result's columns",
            )?;
        }
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(self.primitive(&b.tensor(operands[0])?, &b.tensor(operands[1])?), operands).map(Some)
    }
}

attributes! {
    /// The products of (B, M, K) and (B, K, N), after the transposes. Either B may be 1.
    pub(crate) struct BatchMatmul = "nn.batch_matmul" {
        /// The type that the operands are cast to before they are multiplied. Unset, that of `a`.
        out_dtype: Option<DType> = None,
        /// Whether `a` is stored as (B, K, M).
        transpose_a: bool = false,
        /// Whether `b` is stored as (B, N, K).
        transpose_b: bool = false,
    }
}

impl BatchMatmul {
    fn primitive(&self, a: &TensorType, b: &TensorType) -> Matmul {
        let out_dtype = explicit_dtype(self.out_dtype, a.dtype, b.dtype);
        Matmul { transpose_a: self.transpose_a, transpose_b: self.transpose_b, out_dtype }
    }
}

impl Operator for BatchMatmul {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (a, b) = (solver.tensor_of_rank(0, 3)?, solver.tensor_of_rank(1, 3)?);
        Ok(self.primitive(a, b).result(solver, a, b)?.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(self.primitive(&b.tensor(operands[0])?, &b.tensor(operands[1])?), operands).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Matmul>("matmul(a, b)")
            .gives("matmul([[1f, 2f], [3f, 4f]], [[5f], [6f]])", "[[17f], [39f]]")
            .gives("matmul([[1, 2]], [[[3, 4]], [[5, 6]]], transpose_b=True)", "[[[11]], [[17]]]")
            .gives("matmul([[1f], [2f]], [[3f], [4f]], transpose_a=True)", "[[11f]]")
            .gives("matmul([[300i16]], [[300i16]], out_dtype=\"int32\")", "[[90000]]")
            .fails("matmul([[1f, 2f]], [[1f, 2f]])", "inner extents"),
    );
    registry.add(
        Definition::new::<Dense>("nn.dense(x, weight)")
            .gives("nn.dense([[1f, 2f]], [[3f, 4f], [5f, 6f], [0f, 1f]])", "[[11f, 17f, 2f]]")
            .gives("nn.dense([1f, 2f], [[3f, 4f]], units=1)", "[11f]")
            .has_type(
                "%x: Tensor[(n, 8), float32], %w",
                "nn.dense(%x, %w, units=3)",
                "Tensor[(n, 3), float32]",
            )
            .fails("nn.dense([[1f]], [[1f]], units=2)", "units"),
    );
    registry.add(
        Definition::new::<NnMatmul>("nn.matmul(a, b)")
            .gives("nn.matmul([[1f, 2f]], [[3f], [4f]])", "[[11f]]")
            .gives("nn.matmul([[1f, 2f]], [[3f, 4f]], units=1, transpose_b=True)", "[[11f]]"),
    );
    registry.add(
        Definition::new::<BatchMatmul>("nn.batch_matmul(a, b)")
            .gives(
                "nn.batch_matmul([[[1f, 2f]], [[3f, 4f]]], [[[1f], [10f]]])",
                "[[[21f]], [[43f]]]",
            )
            .gives(
                "nn.batch_matmul([[[1f, 2f]]], [[[1f, 2f], [3f, 4f]]], transpose_b=True)",
                "[[[5f, 11f]]]",
            )
            .fails("nn.batch_matmul([[1f]], [[1f]])", "rank 3"),
    );
}
