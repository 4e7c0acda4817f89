//! Pooling with a sliding window.

use te::{CompareOp, Index, Reducer};

use super::layout::Layout;
use super::pool_gradient::{PoolCompanion, PoolCompanionKind};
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
pub(super) struct Sliding {
    pub axes: Vec<usize>,
    pub windows: Vec<Window>,
    /// The operand's extents on those axes.
    pub extents: Vec<Dim>,
}

impl Sliding {
    pub(super) fn sizes(&self) -> Vec<Dim> {
        self.windows.iter().map(|window| window.size.clone()).collect()
    }

    pub(super) fn spatial(&self, coordinates: &[Index]) -> Vec<Index> {
        self.axes.iter().map(|&axis| coordinates[axis].clone()).collect()
    }

    pub(super) fn source(&self, place: &[Index], cell: &[Index]) -> Vec<Index> {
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
        let dtype = match dtype.size() {
            _ if reducer != Reducer::Sum || !dtype.is_int() => dtype,
            1 => DType::I32,
            2 | 4 => DType::I64,
            _ => dtype,
        };
        te::reduce("pool", shape, dtype, reducer, &self.sizes(), |i, r| {
            self.cell(i, r, Expr::constant(reducer.identity(dtype)), |source| {
                x.at(source).cast(dtype)
            })
        })
    }

    /// What the sum of the window at these spatial coordinates is divided by.
    pub(super) fn divisor(&self, place: &[Index], include_padding: bool, dtype: DType) -> Expr {
        let axes = self.windows.iter().zip(&self.extents).zip(place);
        let cells = axes.map(|((window, extent), place)| match include_padding {
            true => window.cells_within(place, &-&window.before, &(extent + &window.after)),
            false => window.cells_within(place, &Index::ZERO, extent),
        });
        Expr::index(cells.product::<Index>().maximum(1)).cast(dtype)
    }

    /// For each window, the least `label` of its place and a cell that holds the maximum.
    pub(super) fn winners(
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

    pub(super) fn over(&self, shape: &[Dim]) -> Result<Sliding, TypeError> {
        let axes = Layout::of_data(&self.layout, self.kind.rank())?.spatial_positions()?;
        let extents = axes.iter().map(|&axis| shape[axis].clone()).collect();
        Ok(Sliding { axes, windows: self.windows()?, extents })
    }

    pub(super) fn result(
        &self,
        solver: &mut Solver,
        x: &TensorType,
    ) -> Result<TensorType, TypeError> {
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
            false => {
                let (dtype, places) = (total.dtype(), sliding.spatial(&out.shape));
                let divisor =
                    |place: &[Index]| sliding.divisor(place, self.count_include_pad, dtype);
                // Divisors that change along a row can be had in vectors only from a table.
                let table = (sliding.axes.contains(&(out.rank() - 1)))
                    .then(|| te::compute("cells", &places, dtype, divisor));
                te::compute("avg_pool", &out.shape, out.dtype, |i| {
                    let place = sliding.spatial(i);
                    total.at(i) / table.map_or_else(|| divisor(&place), |table| table.at(&place))
                })
            }
        }])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Reduction
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let layout = Layout::of_data(&self.layout, self.kind.rank()).ok()?.transposed(order)?;
        Some(Self { layout: layout.unless_logical(), ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        use PoolCompanionKind::{AverageGradient, MaxGradient};
        let kind = if self.kind.is_max() { MaxGradient } else { AverageGradient };
        b.call(PoolCompanion::of(kind, self), &[call.gradient, call.operands[0]]).map(Some)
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
            .gives("nn.avg_pool1d([[[2147483647, 2147483645]]], pool_size=2)", "[[[2147483646]]]")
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
}
