//! Pooling with a sliding window, and its gradient.

use te::{CompareOp, Index, Reducer};

use super::layout::Layout;
use super::window::{Window, inside, per_axis};
use crate::ops::prelude::*;

keywords! {
    /// What a pool takes from each window, and over how many axes.
    #[non_exhaustive]
    pub enum PoolKind {
        Max1d = "nn.max_pool1d",
        Max2d = "nn.max_pool2d",
        Max3d = "nn.max_pool3d",
        Average1d = "nn.avg_pool1d",
        Average2d = "nn.avg_pool2d",
        Average3d = "nn.avg_pool3d",
    }
}

impl PoolKind {
    /// The pool over `rank` axes that takes the maximum, or else the average.
    #[doc(hidden)]
    pub fn of(maximum: bool, rank: usize) -> Result<Self, TypeError> {
        let found = Self::ALL.iter().find(|kind| kind.is_max() == maximum && kind.rank() == rank);
        found.copied().ok_or_else(|| TypeError::invalid("a pool has one to three spatial axes"))
    }

    /// The number of spatial axes.
    pub fn rank(self) -> usize {
        self as usize % 3 + 1
    }

    /// Whether it takes the maximum.
    pub fn is_max(self) -> bool {
        matches!(self, Self::Max1d | Self::Max2d | Self::Max3d)
    }
}

attributes! {
    /// The maximum or the average of each place of a sliding window. Padding never wins a maximum.
    pub struct Pool = kind: PoolKind {
        /// The window's extent on each spatial axis.
        pool_size: Vec<Dim>,
        /// The step on each spatial axis.
        strides: Vec<i64> = Vec::new(),
        /// The distance between the window's cells on each axis.
        dilation: Vec<i64> = Vec::new(),
        /// One value, one for each axis, or all the befores and then all the afters.
        padding: Vec<Dim> = Vec::new(),
        /// The layout of `x` and of the result. Unset, `NCW`, `NCHW` or `NCDHW`.
        layout: Option<String> = None,
        /// If set, it must be the same as `layout`.
        out_layout: Option<String> = None,
        /// Whether a last window may overhang the padding.
        ceil_mode: bool = false,
        /// Whether an average counts the cells in the padding. It never counts an overhang.
        count_include_pad: bool = false,
    }
}

/// The positions of the spatial axes of `x`, for an operator with a `layout` and an `out_layout`.
pub(crate) fn spatial_axes(
    x: &TensorType,
    layout: &Option<String>,
    out_layout: &Option<String>,
    rank: usize,
) -> Result<Vec<usize>, TypeError> {
    let layout = Layout::of_data(layout, rank)?;
    require!(
        out_layout.as_deref().is_none_or(|out| out == layout.text()),
        "out_layout must be the same as layout"
    );
    layout.check(x)?;
    layout.spatial_positions()
}

/// A pool's windows with the stored axes that they slide along.
struct Sliding {
    axes: Vec<usize>,
    windows: Vec<Window>,
    /// The operand's extents on those axes.
    extents: Vec<Dim>,
}

impl Sliding {
    fn sizes(&self) -> Vec<Dim> {
        self.windows.iter().map(|window| window.size.clone()).collect()
    }

    fn spatial(&self, coordinates: &[Index]) -> Vec<Index> {
        self.axes.iter().map(|&axis| coordinates[axis].clone()).collect()
    }

    fn source(&self, place: &[Index], cell: &[Index]) -> Vec<Index> {
        let mut source = place.to_vec();
        for ((&axis, window), cell) in self.axes.iter().zip(&self.windows).zip(cell) {
            source[axis] = window.source(&place[axis], cell);
        }
        source
    }

    /// `read` of the coordinates under `cell` of the window at `place`, or `outside` in the padding.
    fn cell(
        &self,
        place: &[Index],
        cell: &[Index],
        outside: Expr,
        read: impl FnOnce(&[Index]) -> Expr,
    ) -> Expr {
        let source = self.source(place, cell);
        Expr::guard(&inside(&self.spatial(&source), &self.extents), read(&source), outside)
    }

    fn reduce(&self, x: &te::Tensor, shape: &[Dim], reducer: Reducer) -> te::Tensor {
        let dtype = x.dtype().arithmetic();
        // A sum of narrow integers would wrap before it is divided.
        let dtype = if reducer == Reducer::Sum && dtype.is_int() && dtype.size() < 4 {
            DType::I32
        } else {
            dtype
        };
        te::reduce("pool", shape, dtype, reducer, &self.sizes(), |i, r| {
            self.cell(i, r, Expr::constant(reducer.identity(dtype)), |source| {
                x.at(source).cast(dtype)
            })
        })
    }

    /// What the sum of the window at `place` is divided by.
    fn divisor(&self, place: &[Index], include_padding: bool, dtype: DType) -> Expr {
        let axes = self.windows.iter().zip(&self.extents).zip(self.spatial(place));
        let cells = axes.map(|((window, extent), place)| match include_padding {
            true => window.cells_within(&place, &-&window.before, &(extent + &window.after)),
            false => window.cells_within(&place, &Index::ZERO, extent),
        });
        Expr::index(cells.product::<Index>().maximum(1)).cast(dtype)
    }

    /// For each window, the least `label` of its place and a cell that holds the maximum.
    fn winners(
        &self,
        x: &te::Tensor,
        shape: &[Dim],
        dtype: DType,
        label: impl Fn(&[Index], &[Index]) -> Index,
    ) -> te::Tensor {
        let (maximum, none) =
            (self.reduce(x, shape, Reducer::Max), Expr::constant(Scalar::highest(dtype)));
        te::reduce("winner", shape, dtype, Reducer::Min, &self.sizes(), |i, r| {
            let wins = self.cell(i, r, Expr::constant(false), |source| {
                let element = x.at(source);
                element.compare(CompareOp::Eq, maximum.at(i)) | element.is_nan()
            });
            Expr::select(wins, Expr::index(label(i, r)).cast(dtype), none.clone())
        })
    }
}

impl Pool {
    /// A pool of channels-first data, with one of `windows` for each spatial axis.
    #[doc(hidden)]
    pub fn sliding(kind: PoolKind, windows: &[Window]) -> Self {
        let (strides, dilation, padding) = Window::attributes(windows);
        let sizes = windows.iter().map(|window| window.size.clone()).collect();
        Self { strides, dilation, padding, ..Self::new(kind, sizes) }
    }

    /// One window for each spatial axis.
    #[doc(hidden)]
    pub fn windows(&self) -> Result<Vec<Window>, TypeError> {
        let sizes = per_axis("pool_size", &self.pool_size, self.kind.rank(), Dim::ONE)?;
        Window::for_each_axis(&sizes, &self.strides, &self.dilation, &self.padding)
    }

    fn over(&self, shape: &[Dim]) -> Result<Sliding, TypeError> {
        let axes = Layout::of_data(&self.layout, self.kind.rank())?.spatial_positions()?;
        let extents = axes.iter().map(|&axis| shape[axis].clone()).collect();
        Ok(Sliding { axes, windows: self.windows()?, extents })
    }

    fn result(&self, solver: &mut Solver, x: &TensorType) -> Result<TensorType, TypeError> {
        require!(x.dtype != DType::Bool, "cannot pool {x}");
        let axes = spatial_axes(x, &self.layout, &self.out_layout, self.kind.rank())?;
        let mut result = x.clone();
        for (axis, window) in axes.into_iter().zip(self.windows()?) {
            result.shape[axis] = window.checked_count(solver, &x.shape[axis], self.ceil_mode)?;
        }
        Ok(result)
    }
}

impl Operator for Pool {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(self.result(solver, x)?.into())
    }

    /// The canonical form lists every size, stride, dilation and pad.
    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let canonical = Self {
            layout: Layout::of_data(&self.layout, self.kind.rank())?.unless_logical(),
            ceil_mode: self.ceil_mode,
            count_include_pad: self.count_include_pad && !self.kind.is_max(),
            ..Self::sliding(self.kind, &self.windows()?)
        };
        (canonical != *self).then(|| b.call(canonical, operands)).transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, out) = (&operands[0], &results[0]);
        let sliding = self.over(x.shape())?;
        let total = sliding.reduce(
            x,
            &out.shape,
            if self.kind.is_max() { Reducer::Max } else { Reducer::Sum },
        );
        Ok(vec![match self.kind.is_max() {
            true if total.dtype() == out.dtype => total,
            true => te::compute("max_pool", &out.shape, out.dtype, |i| total.at(i)),
            false => te::compute("avg_pool", &out.shape, out.dtype, |i| {
                total.at(i) / sliding.divisor(i, self.count_include_pad, total.dtype())
            }),
        }])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        use PoolCompanionKind::{AverageGradient, MaxGradient};
        let kind = if self.kind.is_max() { MaxGradient } else { AverageGradient };
        b.call(PoolCompanion::of(kind, self), &[call.gradient, call.operands[0]]).map(Some)
    }
}

keywords! {
    /// The operators that are derived from a pool and share its attributes.
    pub enum PoolCompanionKind {
        /// The gradient of a maximum pool with respect to `x`. It all goes to each window's first
        /// maximum. Like the other two of this family, it serves one to three spatial axes.
        MaxGradient = "nn.max_pool2d_grad",
        /// The gradient of an average pool with respect to `x`.
        AverageGradient = "nn.avg_pool2d_grad",
        /// Where the first maximum of each window is: an `int64` row-major position among the
        /// spatial axes.
        MaxPosition = "nn.max_pool_position",
    }
}

attributes! {
    /// A pool's gradient, or the positions of its maxima.
    pub struct PoolCompanion = kind: PoolCompanionKind {
        /// The window's extent on each spatial axis.
        pool_size: Vec<Dim>,
        /// As for the pool.
        strides: Vec<i64> = Vec::new(),
        /// As for the pool.
        dilation: Vec<i64> = Vec::new(),
        /// As for the pool.
        padding: Vec<Dim> = Vec::new(),
        /// As for the pool.
        layout: Option<String> = None,
        /// As for the pool.
        out_layout: Option<String> = None,
        /// As for the pool.
        ceil_mode: bool = false,
        /// As for the pool.
        count_include_pad: bool = false,
    }
}

impl PoolCompanion {
    /// The companion of a pool in canonical form.
    pub fn of(kind: PoolCompanionKind, pool: &Pool) -> Self {
        let Pool {
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
            ..
        } = pool.clone();
        Self {
            kind,
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
        }
    }

    fn pool(&self) -> Result<Pool, TypeError> {
        let Self {
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
            ..
        } = self.clone();
        let kind = PoolKind::of(self.kind != PoolCompanionKind::AverageGradient, pool_size.len())?;
        Ok(Pool {
            kind,
            pool_size,
            strides,
            dilation,
            padding,
            layout,
            out_layout,
            ceil_mode,
            count_include_pad,
        })
    }
}

impl Operator for PoolCompanion {
    fn relation(&self, solver: &mut Solver) -> Related {
        if self.kind == PoolCompanionKind::MaxPosition {
            let x = solver.tensor(0)?;
            return Ok(self.pool()?.result(solver, x)?.with_dtype(DType::I64).into());
        }
        let x = solver.float_tensor(1)?;
        let pooled = self.pool()?.result(solver, x)?;
        solver.require_type(0, &pooled)?;
        Ok(x.clone().into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let (x, out) = (&operands[operands.len() - 1], &results[0]);
        let sliding = self.pool()?.over(x.shape())?;
        if self.kind == PoolCompanionKind::MaxPosition {
            let position = |place: &[Index], cell: &[Index]| {
                Index::flatten(&sliding.spatial(&sliding.source(place, cell)), &sliding.extents)
            };
            return Ok(vec![sliding.winners(x, &out.shape, DType::I64, position)]);
        }
        let (gradient, sizes) = (&operands[0], sliding.sizes());
        // Vectors have no lanes for 64 bits.
        let is_small =
            sizes.iter().product::<Dim>().as_const().is_some_and(|cells| cells < i32::MAX.into());
        let dtype = if is_small { DType::I32 } else { DType::I64 };
        let winners =
            sliding.winners(x, gradient.shape(), dtype, |_, cell| Index::flatten(cell, &sizes));
        // Each element gathers from the windows that have it under one of their cells.
        let taps: Vec<Dim> = sliding.windows.iter().map(Window::taps).collect();
        let sum = te::reduce("pool_grad", &out.shape, out.dtype, Reducer::Sum, &taps, |i, r| {
            let (mut place, mut cells, mut conditions) = (i.to_vec(), Vec::new(), Vec::new());
            for ((&axis, window), tap) in sliding.axes.iter().zip(&sliding.windows).zip(r) {
                let [own, cell, exists] = window.reaching(&i[axis], tap);
                place[axis] = own;
                cells.push(cell);
                conditions.push(exists);
            }
            conditions.extend(inside(&sliding.spatial(&place), &sliding.spatial(gradient.shape())));
            let whole = gradient.at(&place);
            let zero = whole.literal(0.0);
            let whole = Expr::guard(&conditions, whole, zero.clone());
            if self.kind == PoolCompanionKind::MaxGradient {
                let winner = winners.at(&place);
                let winner = Expr::guard(&conditions, winner.clone(), winner.literal(0.0));
                let own = Expr::index(Index::flatten(&cells, &sizes)).cast(dtype);
                Expr::select(winner.compare(CompareOp::Eq, own), whole, zero)
            } else {
                let divisor = sliding.divisor(&place, self.count_include_pad, whole.dtype());
                whole / divisor
            }
        });
        Ok(vec![sum])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        if operand == 1 {
            return Ok(None);
        }
        b.gradient_formula(call, |[_, x], _, gradient| {
            if self.kind == PoolCompanionKind::AverageGradient {
                return Ok(gradient.apply(self.pool()?));
            }
            let layout = Layout::of_data(&self.layout, self.pool_size.len())?;
            let winners = layout
                .to_logical(x.apply(Self { kind: PoolCompanionKind::MaxPosition, ..self.clone() }));
            let [positions, gradient] = [winners, layout.to_logical(gradient)]
                .map(|each| each.merge_axes(2, self.pool_size.len()));
            // A window that lies wholly in the padding has no winner.
            let found = positions.lt(&gradient.dim(2));
            let picked = found.select(gradient.gather(found.select(positions, 0), 2), 0.0);
            layout.to_stored(picked.reshape(&winners.shape()))
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    let pool = |kind: PoolKind| Definition::new::<Pool>(&format!("{}(x)", kind.keyword()));
    registry.add(
        pool(PoolKind::Max1d)
            .gives(
                "nn.max_pool1d([[[-3f, -1f, -2f]]], pool_size=2, padding=1)",
                "[[[-3f, -1f, -1f, -2f]]]",
            )
            .gives(
                "nn.max_pool1d([[[1, 2, 3]]], pool_size=2, strides=2, ceil_mode=True)",
                "[[[2, 3]]]",
            )
            .fails("nn.max_pool1d([[[1f]]], pool_size=4)", "does not fit"),
    );
    registry.add(
        pool(PoolKind::Max2d)
            .gives(
                "nn.max_pool2d([[[[1f, 5f], [3f, nanf]]]], pool_size=[2, 1])",
                "[[[[3f, nanf]]]]",
            )
            .gives(
                "nn.max_pool2d([[[[1f, 5f], [3f, 2f]]]], pool_size=[1, 2], layout=\"NHWC\")",
                "[[[[3f, 5f]]]]",
            ),
    );
    registry.add(
        pool(PoolKind::Max3d)
            .gives("nn.max_pool3d([[[[[1f]], [[2f]]]]], pool_size=[2, 1, 1])", "[[[[[2f]]]]]"),
    );
    registry.add(
        pool(PoolKind::Average1d)
            .gives("nn.avg_pool1d([[[2f, 4f]]], pool_size=2, padding=1)", "[[[2f, 3f, 4f]]]")
            .gives(
                "nn.avg_pool1d([[[2f, 4f]]], pool_size=2, strides=2, padding=[1, 0], ceil_mode=True, count_include_pad=True)",
                "[[[1f, 4f]]]",
            ),
    );
    registry.add(
        pool(PoolKind::Average2d)
            .gives("nn.avg_pool2d([[[[1f, 2f], [3f, 4f]]]], pool_size=2)", "[[[[2.5f]]]]"),
    );
    registry.add(
        pool(PoolKind::Average3d)
            .gives("nn.avg_pool3d([[[[[1f]], [[2f]]]]], pool_size=[2, 1, 1])", "[[[[[1.5f]]]]]"),
    );

    let companion = |kind: PoolCompanionKind, operands: &str| {
        Definition::new::<PoolCompanion>(&format!("{}({operands})", kind.keyword())).doc(kind.doc())
    };
    registry.add(companion(PoolCompanionKind::MaxGradient, "gradient, x").gives(
        "nn.max_pool2d_grad([[[[1f, 10f]]]], [[[[1f, 3f, 3f]]]], pool_size=[1, 2])",
        "[[[[0f, 11f, 0f]]]]",
    ));
    registry.add(companion(PoolCompanionKind::AverageGradient, "gradient, x").gives(
        "nn.avg_pool2d_grad([[[[2f, 10f]]]], [[[[1f, 3f, 3f]]]], pool_size=[1, 2])",
        "[[[[1f, 6f, 5f]]]]",
    ));
    registry.add(
        companion(PoolCompanionKind::MaxPosition, "x")
            .gives("nn.max_pool_position([[[4f, 3f, 5f]]], pool_size=[2])", "[[[0i64, 2i64]]]"),
    );
}
