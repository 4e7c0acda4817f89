//! Pooling to a given size, and over whole images.

use crate::ops::ReduceKind;

use super::pool::spatial_axes;
use super::window::per_axis;
use crate::ops::prelude::*;

keywords! {
    /// What an adaptive pool takes from each cell, and over how many axes.
    pub(crate) enum AdaptivePoolKind {
        Max1d = "nn.adaptive_max_pool1d",
        Max2d = "nn.adaptive_max_pool2d",
        Max3d = "nn.adaptive_max_pool3d",
        Average1d = "nn.adaptive_avg_pool1d",
        Average2d = "nn.adaptive_avg_pool2d",
        Average3d = "nn.adaptive_avg_pool3d",
        GlobalMax2d = "nn.global_max_pool2d",
        GlobalAverage2d = "nn.global_avg_pool2d",
    }
}

attributes! {
    /// Divides each spatial axis of extent n into m cells, and takes the maximum or the average of
    /// each. Cell i covers `floor(i * n / m)` up to `ceil((i + 1) * n / m)`.
    pub(crate) struct AdaptivePool = kind: AdaptivePoolKind {
        /// m for each axis, or one for all. Empty, the size stays; for a global pool it is 1.
        output_size: Option<Vec<Dim>> = None,
        /// The layout of `x` and of the result. Unset, `NCW`, `NCHW` or `NCDHW`.
        layout: Option<String> = None,
        /// If set, it must be the same as `layout`.
        out_layout: Option<String> = None,
    }
}

impl AdaptivePool {
    fn is_max(&self) -> bool {
        use AdaptivePoolKind::*;
        matches!(self.kind, Max1d | Max2d | Max3d | GlobalMax2d)
    }

    /// Each spatial axis with its number of cells.
    fn cells(&self, x: &TensorType) -> Result<Vec<(usize, Dim)>, TypeError> {
        use AdaptivePoolKind::*;
        let is_global = matches!(self.kind, GlobalMax2d | GlobalAverage2d);
        let rank = if is_global { 2 } else { self.kind as usize % 3 + 1 };
        let axes = spatial_axes(x, &self.layout, &self.out_layout, rank)?;
        let counts = match self.output_size.as_deref().unwrap_or_default() {
            [] if !is_global => axes.iter().map(|&axis| x.shape[axis].clone()).collect(),
            sizes => per_axis("output_size", sizes, rank, Dim::ONE)?,
        };
        Ok(axes.into_iter().zip(counts).collect())
    }
}

impl Operator for AdaptivePool {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_where(0, "a tensor of numbers", |x| x.dtype != te::DType::Bool)?;
        let mut result = x.clone();
        for (axis, count) in self.cells(x)? {
            solver.require_non_negative(&(&count - 1), "output_size must be positive")?;
            result.shape[axis] = count;
        }
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let cells = self.cells(&b.tensor(operands[0])?)?;
        let kind = if self.is_max() { ReduceKind::Max } else { ReduceKind::Mean };
        b.compose(operands, |_, [x]| {
            let (whole, divided): (Vec<_>, Vec<_>) =
                cells.into_iter().partition(|(_, count)| *count == Dim::ONE);
            let whole: Vec<usize> = whole.into_iter().map(|(axis, _)| axis).collect();
            let pool = |x, kind| {
                let along =
                    |x, (axis, count): &(usize, Dim)| pool_axis(x, *axis, count.clone(), kind);
                divided.iter().fold(Value::reduce(x, kind, &whole, true), along)
            };
            if self.is_max() || divided.is_empty() {
                pool(x, kind)
            } else if x.dtype().is_float() {
                pool(x.widen(), kind).cast(x.dtype())
            } else {
                // A mean of integers truncates once, and its sum need not fit their type.
                let wide = if x.dtype().size() < 8 { x.cast(DType::I64) } else { x };
                let ones = wide.like(1.0).broadcast_to(&x.shape());
                (pool(wide, ReduceKind::Sum) / pool(ones, ReduceKind::Sum)).cast(x.dtype())
            }
        })
    }
}

fn pool_axis(x: Value<'_>, axis: usize, count: Dim, kind: ReduceKind) -> Value<'_> {
    let (builder, extent) = (x.builder(), x.dim(axis));
    if let Some(size) = extent.exact_div(&count) {
        return x.split_axis(axis, &[count, size]).reduce(kind, &[axis + 1], false);
    }
    // Every cell is read as wide as the widest, by repeating its last element.
    let cell = builder.iota(&count).unsqueeze(1);
    let (start, last) = (cell * &extent / &count, ((cell + 1) * &extent + &count - 1) / &count - 1);
    let positions = start + builder.iota(&(extent.ceil_div(&count) + 1).minimum(&extent));
    let elements = x.take(positions.minimum(last), axis);
    if kind == ReduceKind::Max {
        return elements.reduce(kind, &[axis + 1], false);
    }
    let own = positions.le(last).along(axis, x.rank() + 1).select(elements, 0.0);
    let total = own.reduce(ReduceKind::Sum, &[axis + 1], false);
    if kind == ReduceKind::Sum {
        return total;
    }
    total / (last - start + 1).flatten().along(axis, x.rank()).cast(total.dtype())
}

pub(super) fn register(registry: &mut Registry) {
    use AdaptivePoolKind::*;
    let (line, image, volume) =
        ("[[[1f, 4f, 2f]]]", "[[[[1f, 2f], [3f, 6f]]]]", "[[[[[1f]], [[3f]]]]]");
    for (kind, x, attributes, value) in [
        (Max1d, line, ", output_size=2", "[[[4f, 4f]]]"),
        (Average1d, line, ", output_size=2", "[[[2.5f, 3f]]]"),
        (Max2d, image, ", output_size=[2, 1]", "[[[[2f], [6f]]]]"),
        (Average2d, image, ", output_size=[1, 3]", "[[[[2f, 3f, 4f]]]]"),
        (Max3d, volume, ", output_size=1", "[[[[[3f]]]]]"),
        (Average3d, volume, "", volume),
        (GlobalMax2d, image, ", layout=\"NHWC\"", "[[[[3f, 6f]]]]"),
        (GlobalAverage2d, image, "", "[[[[3f]]]]"),
    ] {
        let name = kind.keyword();
        let definition = Definition::new::<AdaptivePool>(&format!("{name}(x)"));
        let definition = definition.gives(&format!("{name}({x}{attributes})"), value);
        registry.add(match kind {
            GlobalAverage2d => {
                definition.gives(&format!("{name}([[[[99i8, 102i8]]]])"), "[[[[100i8]]]]")
            }
            Average2d => definition.gives(
                &format!("{name}([[[[2147483647, 2147483646], [2147483647, 2147483644]]]], output_size=[1, 3])"),
                "[[[[2147483647, 2147483646, 2147483645]]]]",
            ),
            _ => definition,
        });
    }
}
