//! Regular parts of a tensor. Every such operator expands to one primitive, `slice`.

use std::ops::Range;

use crate::Condition;
use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;
use crate::ops::{BinaryKind, permuted};

attributes! {
    /// The tensor whose element `i` is element `begin + i * strides` of x. Nothing is clamped.
    pub struct Slice = "slice" {
        /// The first position on each axis.
        begin: Vec<Dim>,
        /// The extents of the result.
        size: Vec<Dim>,
        /// The step on each axis, which may be negative.
        strides: Vec<i64>,
    }
}

fn counts_from_end(bound: &Dim) -> bool {
    *bound != Dim::ZERO && (-bound).is_nonnegative()
}

impl Slice {
    /// The slice that keeps all of `x`.
    #[doc(hidden)]
    pub fn whole(x: &TensorType) -> Self {
        Self { begin: vec![Dim::ZERO; x.rank()], size: x.shape.clone(), strides: vec![1; x.rank()] }
    }

    /// What [`cut`](Self::cut) takes to be at least 0 for this bound, unless its sign is certain.
    #[doc(hidden)]
    pub fn guessed_sign(bound: &Dim) -> Option<Dim> {
        let sign = if counts_from_end(bound) { -bound - 1 } else { bound.clone() };
        (bound.as_const().is_none() && !sign.is_nonnegative()).then_some(sign)
    }

    /// Cuts one axis of a [`whole`](Self::whole) slice as Python's `begin:end:stride` does: a negative
    /// bound counts from the end, and both are clamped. This is the only code that does so.
    ///
    /// A symbolic bound whose sign is not certain is assumed to have the likelier one, and the
    /// assumptions are returned.
    #[doc(hidden)]
    pub fn cut(
        &mut self,
        axis: usize,
        begin: &Dim,
        end: &Dim,
        stride: i64,
    ) -> Result<Vec<Condition>, TypeError> {
        require!(stride != 0, "a stride must not be 0");
        let (extent, stride) = (self.size[axis].clone(), stride.clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
        let (lowest, highest) =
            if stride > 0 { (Dim::ZERO, extent.clone()) } else { ((-1).into(), &extent - 1) };
        let mut conditions = Vec::new();
        let mut position = |bound: &Dim| {
            // Exporters write "to the end" as the largest integer of 32 or 64 bits.
            let far = if extent.as_const().is_some() { MAX_ELEMENTS } else { i32::MAX.into() };
            conditions.extend(Self::guessed_sign(bound).map(Condition::NonNegative));
            match bound.as_const() {
                Some(bound) if bound >= far => highest.clone(),
                Some(bound) if bound <= -far => lowest.clone(),
                _ if counts_from_end(bound) => (&extent + bound).maximum(&lowest),
                _ => bound.minimum(&highest),
            }
        };
        let (first, stop) = (position(begin), position(end));
        self.size[axis] = ((&stop - &first) * stride.signum()).maximum(0).ceil_div(stride.abs());
        (self.begin[axis], self.strides[axis]) = (first, stride);
        Ok(conditions)
    }
}

impl Operator for Slice {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let lengths = [self.begin.len(), self.size.len(), self.strides.len()];
        require!(
            lengths == [x.rank(); 3],
            "begin, size and strides need one entry for each axis of {x}"
        );
        for (axis, extent) in x.shape.iter().enumerate() {
            let (first, size) = (&self.begin[axis], &self.size[axis]);
            require!(self.strides[axis] != 0, "a stride must not be 0");
            let last = first + (size - 1) * self.strides[axis];
            let margins = [first.clone(), extent - 1 - first, extent - 1 - &last, last];
            for margin in margins.into_iter().filter(|margin| !margin.is_nonnegative()) {
                // An empty slice reads nothing, wherever it starts.
                let fault = format!("the slice leaves axis {axis} of {x}");
                solver.require_non_negative(&(margin * size.minimum(1)), &fault)?;
            }
        }
        Ok(x.with_shape(self.size.clone()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        Ok((*self == Self::whole(&b.tensor(operands[0])?)).then_some(operands[0]))
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        each(self.name(), &results[0], |i| {
            let source = |axis: usize| &self.begin[axis] + &i[axis] * self.strides[axis];
            operands[0].at(&(0..i.len()).map(source).collect::<Vec<_>>())
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        let (begin, size) = (permuted(&self.begin, order), permuted(&self.size, order));
        Some(Self { begin, size, strides: permuted(&self.strides, order) }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, _: usize) -> Built {
        let (x, mut g) = (b.tensor(call.operands[0])?, call.gradient);
        let mut widths = Vec::new();
        for (axis, extent) in x.shape.iter().enumerate() {
            let (mut first, size, stride) =
                (self.begin[axis].clone(), &self.size[axis], self.strides[axis]);
            if stride < 0 {
                g = b.call(Reverse { axis: axis as i64 }, &[g])?;
                first = first + (size - 1) * stride;
            }
            let spread = size * stride.abs();
            if stride.abs() > 1 {
                // Follows each element with the zeros of the positions that the stride skipped.
                let shape = b.tensor(g)?.with_extent(axis, &spread).shape;
                let [outer, inner] =
                    [&shape[..axis], &shape[axis + 1..]].map(|dims| dims.iter().product::<Dim>());
                g = b.reshape(g, &[outer, size.clone(), Dim::ONE, inner])?;
                let mut gaps = vec![[Dim::ZERO; 2]; 4];
                gaps[2][1] = (stride.abs() - 1).into();
                g = b.pad_zeros(g, gaps).and_then(|spaced| b.reshape(spaced, &shape))?;
            }
            widths.push([first.clone(), extent - first - spread]);
        }
        b.pad_zeros(g, widths).map(Some)
    }
}

keywords! {
    /// What the `end` of a strided slice holds.
    #[non_exhaustive]
    pub enum SliceMode {
        /// Positions to stop before.
        End = "end",
        /// Lengths, where a negative one means the rest. Strides are then 1.
        Size = "size",
    }
}

attributes! {
    /// Slices as Python does: a negative bound counts from the end, and both are clamped. A begin
    /// past its end is an error.
    pub struct StridedSlice = "strided_slice" {
        /// The first positions. A missing one or `None` is the start, or the last element when the
        /// stride is negative.
        begin: Vec<Option<Dim>>,
        /// The positions to stop before. A missing one or `None` is the end, or 0 when the stride is
        /// negative.
        end: Vec<Option<Dim>>,
        /// The steps. A missing one or `None` is 1.
        strides: Option<Vec<Option<i64>>> = None,
        /// `"end"`, or `"size"` if `end` holds lengths.
        slice_mode: SliceMode = SliceMode::End,
        /// The axes that the lists are for, or `None` for the leading ones.
        axes: Axes = Axes::All,
    }
}

impl StridedSlice {
    fn resolve(&self, x: &TensorType) -> Result<(Slice, Vec<Condition>), TypeError> {
        let axes = self.axes.resolve(x.rank())?;
        let strides = self.strides.as_deref().unwrap_or_default();
        let longest = self.begin.len().max(self.end.len());
        require!(longest <= axes.len(), "{longest} bounds are given for {} axes", axes.len());
        let (mut slice, mut conditions) = (Slice::whole(x), Vec::new());
        for (entry, &axis) in axes.iter().enumerate() {
            let stride = strides.get(entry).copied().flatten();
            let stride = stride.filter(|_| self.slice_mode == SliceMode::End).unwrap_or(1);
            let [begin, end] =
                [&self.begin, &self.end].map(|list| list.get(entry).cloned().flatten());
            let begin = begin.unwrap_or(if stride > 0 { 0 } else { -1 }.into());
            let rest = Dim::from(if stride > 0 { i64::MAX } else { 0 });
            let end = match (self.slice_mode, end) {
                (SliceMode::End, Some(end)) => end,
                (SliceMode::Size, Some(size)) if size.as_const().is_none_or(|size| size >= 0) => {
                    let mut tail = Slice::whole(x);
                    tail.cut(axis, &begin, &rest, 1)?;
                    &tail.begin[axis] + size
                }
                _ => rest,
            };
            conditions.extend(slice.cut(axis, &begin, &end, stride)?);
        }
        Ok((slice, conditions))
    }

    /// Whether some begin lies past its end, so that the other direction would take elements.
    fn runs_backwards(&self, x: &TensorType, slice: &Slice) -> Option<usize> {
        let axes =
            self.axes.resolve(x.rank()).ok().filter(|_| self.slice_mode == SliceMode::End)?;
        axes.into_iter().zip(self.begin.iter().zip(&self.end)).find_map(|(axis, (begin, end))| {
            let mut opposite = Slice::whole(x);
            opposite.cut(axis, end.as_ref()?, begin.as_ref()?, slice.strides[axis]).ok()?;
            (opposite.size[axis].as_const()? > 0).then_some(axis)
        })
    }
}

impl Operator for StridedSlice {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let (slice, _) = self.resolve(x)?;
        if let Some(axis) = self.runs_backwards(x, &slice) {
            return Err(TypeError::Invalid(format!("begin is past end on axis {axis} of {x}")));
        }
        Ok(x.with_shape(slice.size).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (slice, conditions) = self.resolve(&b.tensor(operands[0])?)?;
        conditions.into_iter().for_each(|condition| b.assume(condition));
        b.call(slice, operands).map(Some)
    }
}

attributes! {
    /// `strided_slice` with its bounds in tensors. A begin past its end gives an empty axis.
    pub struct DynStridedSlice = "dyn.strided_slice" {
        /// Has no effect.
        begin: AttributeValue = AttributeValue::None,
        /// Has no effect.
        end: AttributeValue = AttributeValue::None,
        /// Has no effect.
        strides: AttributeValue = AttributeValue::None,
        /// `"end"`, or `"size"` if `end` holds lengths.
        slice_mode: SliceMode = SliceMode::End,
        /// The axes that the bounds are for, or `None` for the leading ones.
        axes: Axes = Axes::All,
    }
}

impl DynStridedSlice {
    /// Cuts one axis of `slice` at known bounds.
    fn cut(
        &self,
        x: &TensorType,
        slice: &mut Slice,
        axis: usize,
        bounds: [Dim; 2],
        stride: i64,
    ) -> Result<Vec<Condition>, TypeError> {
        let [begin, end] = bounds.map(|bound| vec![Some(bound)]);
        let (strides, axes) = (Some(vec![Some(stride)]), Axes::of(&[axis]));
        let (one, conditions) =
            StridedSlice { begin, end, strides, slice_mode: self.slice_mode, axes }.resolve(x)?;
        (slice.begin[axis], slice.size[axis]) = (one.begin[axis].clone(), one.size[axis].clone());
        slice.strides[axis] = one.strides[axis];
        Ok(conditions)
    }

    /// The scalar `bound` as a position from `lowest` to `extent + lowest`.
    fn clamped(b: &mut Builder, bound: NodeId, extent: &Dim, lowest: i64) -> Result<NodeId, Error> {
        let (whole, highest) = (b.dimension(extent)?, b.dimension(&(extent + lowest))?);
        let from_end = b.binary_scalar(BinaryKind::Less, bound, 0.0)?;
        let position = b.add(bound, whole).and_then(|moved| b.select(from_end, moved, bound))?;
        let position = b.binary_scalar(BinaryKind::Maximum, position, lowest as f64)?;
        b.binary(BinaryKind::Minimum, position, highest)
    }

    /// The first position and the length on one axis, worked out when the program runs.
    fn read(
        &self,
        b: &mut Builder,
        bounds: [NodeId; 2],
        extent: &Dim,
        stride: i64,
    ) -> Result<[Dim; 2], Error> {
        let lowest = if stride > 0 { 0 } else { -1 };
        let first = Self::clamped(b, bounds[0], extent, lowest)?;
        let distance = if self.slice_mode == SliceMode::Size {
            let rest = b.dimension(extent).and_then(|whole| b.subtract(whole, first))?;
            let open = b.binary_scalar(BinaryKind::Less, bounds[1], 0.0)?;
            b.binary(BinaryKind::Minimum, bounds[1], rest).and_then(|n| b.select(open, rest, n))?
        } else {
            let stop = Self::clamped(b, bounds[1], extent, lowest)?;
            if stride > 0 { b.subtract(stop, first)? } else { b.subtract(first, stop)? }
        };
        let first = b.binary_scalar(BinaryKind::Maximum, first, 0.0)?;
        let distance = b.binary_scalar(BinaryKind::Maximum, distance, 0.0)?;
        Ok([b.read_dimension(first)?, b.read_dimension(distance)?.ceil_div(stride.abs())])
    }
}

impl Operator for DynStridedSlice {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let [begin, end, strides] =
            [solver.integer_list(1)?, solver.integer_list(2)?, solver.integer_list(3)?];
        let axes = self.axes.resolve(x.rank())?;
        require!(
            begin.len() <= axes.len(),
            "{} bounds are given for {} axes",
            begin.len(),
            axes.len()
        );
        require!(end.len() >= begin.len(), "end is shorter than begin");
        let mut slice = Slice::whole(x);
        for (entry, (&axis, begin)) in axes.iter().zip(begin).enumerate() {
            let stride = strides.get(entry).map_or(Some(1), |stride| stride.as_ref()?.as_const());
            match (begin, end[entry].clone(), stride) {
                (Some(begin), Some(end), Some(stride)) => {
                    drop(self.cut(x, &mut slice, axis, [begin, end], stride)?)
                }
                _ => slice.size[axis] = solver.fresh(),
            }
        }
        Ok(x.with_shape(slice.size).into())
    }

    fn demands(&self) -> Range<usize> {
        3..4
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (x, strides) = (b.tensor(operands[0])?, b.demanded(operands, 3)?);
        let count = b.tensor(operands[1])?.size().as_const().unwrap_or(0) as usize;
        let mut slice = Slice::whole(&x);
        for (entry, &axis) in self.axes.resolve(x.rank())?.iter().enumerate().take(count) {
            let stride = strides.get(entry).filter(|_| self.slice_mode == SliceMode::End);
            let stride = stride.map_or(1, |stride| (*stride).clamp(-MAX_ELEMENTS, MAX_ELEMENTS));
            require!(stride != 0, "a stride must not be 0");
            let mut bound = |list: NodeId| {
                let vector = b.reshape(list, &[b.tensor(list)?.size()])?;
                b.element(vector, entry).and_then(|bound| b.cast(bound, DType::I64))
            };
            let bounds = [bound(operands[1])?, bound(operands[2])?];
            if let [Some(begin), Some(end)] =
                bounds.map(|bound| b.known(bound)?.elements()[0].dim())
            {
                let conditions = self.cut(&x, &mut slice, axis, [begin, end], stride)?;
                conditions.into_iter().for_each(|condition| b.assume(condition));
            } else {
                [slice.begin[axis], slice.size[axis]] =
                    self.read(b, bounds, &x.shape[axis], stride)?;
                slice.strides[axis] = stride;
            }
        }
        b.call(slice, &operands[..1]).map(Some)
    }
}

attributes! {
    /// Cuts axes of x to the extents that y has, from position 0.
    pub(crate) struct SliceLike = "slice_like" {
        /// The axes to cut, or `None` for all that both have.
        axes: Axes = Axes::All,
    }
}

impl SliceLike {
    fn resolve(&self, x: &TensorType, like: &TensorType) -> Result<Slice, TypeError> {
        let mut slice = Slice::whole(x);
        for axis in self.axes.resolve_or(x.rank(), || (0..x.rank().min(like.rank())).collect())? {
            slice.size[axis] = like.shape[resolve_axis(axis as i64, like.rank())?].clone();
        }
        Ok(slice)
    }
}

impl Operator for SliceLike {
    fn relation(&self, solver: &mut Solver) -> Related {
        let [x, like] = solver.tensors()?;
        let slice = self.resolve(x, like)?;
        for (extent, size) in x.shape.iter().zip(&slice.size) {
            solver.require_non_negative(&(extent - size), &format!("{like} is larger than {x}"))?;
        }
        slice.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let slice = self.resolve(&b.tensor(operands[0])?, &b.tensor(operands[1])?)?;
        b.call(slice, &operands[..1]).map(Some)
    }
}

attributes! {
    /// Flips one axis.
    pub struct Reverse = "reverse" {
        /// The axis.
        axis: i64,
    }
}

impl Operator for Reverse {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_like_result(0)?;
        resolve_axis(self.axis, x.rank())?;
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        let (axis, mut slice) = (resolve_axis(self.axis, x.rank())?, Slice::whole(&x));
        (slice.begin[axis], slice.strides[axis]) = (&x.shape[axis] - 1, -1);
        b.call(slice, operands).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    const X: &str = "[0f, 1f, 2f, 3f, 4f]";
    registry.add(
        Definition::new::<Slice>("slice(x)")
            .gives(&format!("slice({X}, begin=[4], size=[2], strides=[-3])"), "[4f, 1f]")
            .fails("slice([1, 2], begin=[1], size=[2], strides=[1])", "leaves axis 0"),
    );
    registry.add(
        Definition::new::<StridedSlice>("strided_slice(x)")
            .gives(&format!("strided_slice({X}, begin=[1], end=[99], strides=[2])"), "[1f, 3f]")
            .gives(&format!("strided_slice({X}, begin=[-2], end=[-99], strides=[-2])"), "[3f, 1f]")
            .gives(
                &format!(r#"strided_slice({X}, begin=[-3], end=[2], slice_mode="size")"#),
                "[2f, 3f]",
            )
            .gives("strided_slice([[1, 2], [3, 4]], begin=[1], end=[None], axes=-1)", "[[2], [4]]")
            .has_type(
                "%x: Tensor[(n), int8]",
                "strided_slice(%x, begin=[0], end=[8])",
                "Tensor[(min(8, n)), int8]",
            )
            .fails("strided_slice([1, 2], begin=[2], end=[1])", "begin is past end"),
    );
    registry.add(
        Definition::new::<DynStridedSlice>("dyn.strided_slice(x, begin, end, strides)")
            .gives(&format!("dyn.strided_slice({X}, [-4], [99], [2])"), "[1f, 3f]")
            .gives(&format!("dyn.strided_slice({X}, [99], [-99], [-2])"), "[4f, 2f, 0f]")
            .gives(
                &format!(r#"dyn.strided_slice({X}, [3], [-1], [1], slice_mode="size")"#),
                "[3f, 4f]",
            ),
    );
    registry.add(
        Definition::new::<SliceLike>("slice_like(x, y)")
            .gives("slice_like([[1f, 2f], [3f, 4f]], [[0]], axes=[1])", "[[1f], [3f]]"),
    );
    registry.add(
        Definition::new::<Reverse>("reverse(x)")
            .gives("reverse([[1f, 2f], [3f, 4f]], axis=-1)", "[[2f, 1f], [4f, 3f]]"),
    );
}
