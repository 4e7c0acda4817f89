//! Writing to positions that are read from data.

use te::{Index, Nest};

use crate::Op;
use crate::ops::prelude::*;
use crate::ops::{GatherNd, IndexMode};

keywords! {
    /// How an update combines with the element that it lands on.
    pub enum ScatterMode {
        /// It replaces the element. Of several, the last in row-major order stays.
        Update = "update",
        Add = "add",
        Multiply = "mul",
        /// The mean of the element and all its updates. Integers round down.
        Mean = "mean",
        Min = "min",
        Max = "max",
    }
}

impl ScatterMode {
    /// The call in `float32`, if its element type would round after every update.
    fn widened(self, op: impl Into<Op>, b: &mut Builder, operands: &[NodeId]) -> Built {
        let dtype = b.tensor(operands[0])?.dtype;
        if dtype == dtype.arithmetic() || !matches!(self, Self::Add | Self::Multiply) {
            return Ok(None);
        }
        b.compose(operands, |_, [x, indices, updates]| {
            x.widen().apply_with(op, &[indices, updates.widen()]).cast(dtype)
        })
    }

    /// Copies `x`, then combines each of `updates` into the element at `target(its coordinates)`.
    fn scatter(
        self,
        x: &te::Tensor,
        updates: &te::Tensor,
        target: impl Fn(&[Index]) -> Vec<Index>,
    ) -> Vec<te::Tensor> {
        te::procedure("scatter", &[(x.shape().to_vec(), x.dtype())], |nest: &mut Nest, out| {
            let out = &out[0];
            nest.for_all(x.shape(), |nest, at| nest.store(out, at, x.at(at)));
            nest.for_all(updates.shape(), |nest, at| {
                let (place, update) = (target(at), updates.at(at));
                let combined = match self {
                    Self::Update => update,
                    Self::Add | Self::Mean => out.at(&place) + update,
                    Self::Multiply => out.at(&place) * update,
                    Self::Min => out.at(&place).minimum(update),
                    Self::Max => out.at(&place).maximum(update),
                };
                nest.store(out, &place, combined);
            });
        })
    }
}

/// The gradient of a scatter with respect to `x` or to its updates. `scatter` writes values where
/// the updates went, and `gather` reads from there.
fn scatter_gradient<'f>(
    mode: ScatterMode,
    operand: usize,
    [x, updates, result, gradient]: [Value<'f>; 4],
    scatter: impl Fn(ScatterMode, Value<'f>, Value<'f>) -> Value<'f>,
    gather: impl Fn(Value<'f>) -> Value<'f>,
) -> Result<Value<'f>, TypeError> {
    let builder = x.builder();
    let (own, landed, gradient) = match mode {
        ScatterMode::Add => return Ok(if operand == 0 { gradient } else { gather(gradient) }),
        ScatterMode::Update => {
            let numbers = builder.iota(&updates.size()).reshape(&updates.shape());
            let writers = scatter(mode, builder.full(&x.shape(), DType::I64, -1.0), numbers);
            (writers.lt(0), gather(writers).eq(numbers), gradient)
        }
        ScatterMode::Min | ScatterMode::Max => {
            let (own, landed) = (x.eq(result), updates.eq(gather(result)));
            (
                own,
                landed,
                gradient / scatter(ScatterMode::Add, own.cast(x.dtype()), landed.cast(x.dtype())),
            )
        }
        ScatterMode::Multiply => {
            // The product of an element's other factors, found without dividing by zero.
            let [x_zeros, update_zeros] = [x, updates].map(|v| v.eq(0.0).cast(x.dtype()));
            let (x, updates) = (x + x_zeros, updates + update_zeros);
            let product = gradient * scatter(mode, x, updates);
            let zeros = scatter(ScatterMode::Add, x_zeros, update_zeros);
            return Ok(match operand {
                0 => zeros.eq(x_zeros).select(product / x, 0.0),
                _ => gather(zeros).eq(update_zeros).select(gather(product) / updates, 0.0),
            });
        }
        ScatterMode::Mean => return Err(TypeError::NoGradient),
    };
    Ok(if operand == 0 { own.select(gradient, 0.0) } else { landed.select(gather(gradient), 0.0) })
}

attributes! {
    /// The inverse of `gather`: `x` with each update combined into the element at the update's own
    /// coordinates, except that on `axis` the position comes from `indices`. A negative position
    /// counts from the end, and one out of range is an error.
    pub struct ScatterElements = "scatter_elements" {
        /// The axis that `indices` gives positions on.
        axis: i64 = 0,
        /// How an update combines with its element.
        reduction: ScatterMode = ScatterMode::Update,
    }
}

impl Operator for ScatterElements {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, indices) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        let axis = resolve_axis(self.axis, x.rank())?;
        require!(indices.rank() == x.rank(), "{x} and its indices {indices} must have one rank");
        solver.require_type(2, &indices.with_dtype(x.dtype))?;
        for other in (0..x.rank()).filter(|&other| other != axis) {
            let fault = format!("the indices {indices} are longer than {x} on axis {other}");
            solver.require_non_negative(&(&x.shape[other] - &indices.shape[other]), &fault)?;
        }
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let axis = resolve_axis(self.axis, b.tensor(operands[0])?.rank())? as i64;
        if axis != self.axis {
            return b.call(Self { axis, ..*self }, operands).map(Some);
        }
        if self.reduction != ScatterMode::Mean {
            return self.reduction.widened(self.clone(), b, operands);
        }
        b.compose(operands, |builder, [x, indices, updates]| {
            let add = Self { axis, reduction: ScatterMode::Add };
            let wide = if x.dtype().is_float() { x.dtype().arithmetic() } else { DType::I64 };
            let totals = x.cast(wide).apply_with(add.clone(), &[indices, updates.cast(wide)]);
            let [once, each] = [x, updates].map(|like| builder.full(&like.shape(), wide, 1.0));
            let counts = once.apply_with(add, &[indices, each]);
            (if wide.is_float() { totals / counts } else { totals.floor_div(counts) })
                .cast(x.dtype())
        })
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let (x, indices, updates) = (&operands[0], &operands[1], &operands[2]);
        let axis = resolve_axis(self.axis, x.rank())?;
        // The other coordinates are in range by the relation, but only at run time for symbols.
        let coordinate = |at: &[Index], own: usize| match &x.shape()[own] {
            extent if own == axis => IndexMode::Signed.position(indices.at(at), extent),
            extent if (extent - &updates.shape()[own]).is_nonnegative() => at[own].clone(),
            extent => Index::lookup(Expr::index(&at[own]), extent),
        };
        Ok(self
            .reduction
            .scatter(x, updates, |at| (0..x.rank()).map(|own| coordinate(at, own)).collect()))
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, indices, updates], result, gradient| {
            scatter_gradient(
                self.reduction,
                operand,
                [x, updates, result, gradient],
                |reduction, x, updates| {
                    x.apply_with(Self { reduction, ..*self }, &[indices, updates])
                },
                |x| x.gather(indices, self.axis),
            )
        })
    }
}

attributes! {
    /// The inverse of `gather_nd`: `x` with slices of `updates` combined into it. Their coordinates
    /// run along the first axis of `indices`. A negative one counts from the end, and one out of
    /// range is an error.
    pub struct ScatterNd = "scatter_nd" {
        /// How an update combines with its element. It cannot be `mean`.
        mode: ScatterMode = ScatterMode::Update,
    }
}

/// How many axes of `x` the indices address.
fn addressed_axes(indices: &[Dim], rank: usize) -> Result<usize, TypeError> {
    let count = indices.first().and_then(Dim::as_const).filter(|&count| count <= rank as i64);
    let fault = || {
        TypeError::invalid(format!("the first extent of the indices must be a number up to {rank}"))
    };
    count.map(|count| count as usize).ok_or_else(fault)
}

impl Operator for ScatterNd {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, indices) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        require!(self.mode != ScatterMode::Mean, "has no mode \"mean\"");
        let addressed = addressed_axes(&indices.shape, x.rank())?;
        solver.require_type(
            2,
            &x.with_shape([&indices.shape[1..], &x.shape[addressed..]].concat()),
        )?;
        Ok(x.clone().into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        self.mode.widened(self.clone(), b, operands)
    }

    fn compute(&self, operands: &[te::Tensor], _: &[TensorType]) -> Computed {
        let (x, indices, updates) = (&operands[0], &operands[1], &operands[2]);
        let addressed = addressed_axes(indices.shape(), x.rank())?;
        Ok(self.mode.scatter(x, updates, |at| {
            let (which, within) = at.split_at(indices.rank() - 1);
            let read = |axis: usize| {
                IndexMode::Signed
                    .position(indices.at(&[&[axis.into()], which].concat()), &x.shape()[axis])
            };
            (0..addressed).map(read).chain(within.iter().cloned()).collect()
        }))
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        b.compose_gradient(call, |[x, indices, updates], result, gradient| {
            scatter_gradient(
                self.mode,
                operand,
                [x, updates, result, gradient],
                |mode, x, updates| x.apply_with(Self { mode }, &[indices, updates]),
                |x| x.apply_with(GatherNd::new(), &[indices]),
            )
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<ScatterElements>("scatter_elements(x, indices, updates)")
            .gives("scatter_elements([[1, 2, 3]], [[-1, 0]], [[7, 8]], axis=1)", "[[8, 2, 7]]")
            .gives("scatter_elements([1, 2], [0, 0], [3, 4], reduction=\"mul\")", "[12, 2]")
            .gives("scatter_elements([1, 2], [0, 0], [-3, -2], reduction=\"mean\")", "[-2, 2]")
            .gives(
                "scatter_elements([2048f16], [0, 0], [1f16, 1f16], reduction=\"add\")",
                "[2050f16]",
            )
            .gives("scatter_elements([1f, 2f], [0, 0], [3f, 4f], reduction=\"add\")", "[8f, 2f]")
            .fails("scatter_elements([1, 2], [2], [3])", "out of range"),
    );
    registry.add(
        Definition::new::<ScatterNd>("scatter_nd(x, indices, updates)")
            .gives("scatter_nd([[1, 2], [3, 4]], [[1]], [[7, 8]])", "[[1, 2], [7, 8]]")
            .gives(
                "scatter_nd([[1, 2], [3, 4]], [[0, 0], [1, 1]], [10, 20], mode=\"add\")",
                "[[1, 32], [3, 4]]",
            ),
    );
}
