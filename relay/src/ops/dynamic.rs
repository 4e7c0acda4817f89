//! `dyn.*` forms that read an operand and then call the operator that has it as an attribute.
//! TVM leaves those attributes in the call, where they mean nothing.

use std::ops::Range;

use super::nn::spatial_axes;
use super::{
    ExpandDims, Interpolation, OneHot, Resize, ResizeKind, Rounding, Sampling, Sort, SparseToDense,
    Tile, TopK, TopKResult, Upsampling, Upsampling3d,
};
use crate::ops::prelude::*;

/// The value of an operand that is one integer, as far as it is known.
fn single_integer(solver: &mut Solver, operand: usize) -> Result<Option<Dim>, TypeError> {
    match &solver.integer_list(operand)?[..] {
        [only] => Ok(only.clone()),
        _ => Err(solver.wrong_operand(operand, "one integer")),
    }
}

attributes! {
    /// `expand_dims` with its axis in a tensor.
    pub(crate) struct DynExpandDims = "dyn.expand_dims" {
        /// How many axes are inserted.
        num_newaxis: usize = 1,
    }
}

impl Operator for DynExpandDims {
    fn relation(&self, solver: &mut Solver) -> Related {
        let known = single_integer(solver, 1)?.and_then(|axis| axis.as_const());
        let ty = ExpandDims { axis: known.unwrap_or(0), num_newaxis: self.num_newaxis }
            .relation(solver)?;
        Ok(if known.is_some() { ty } else { ty.map_dims(&mut |_| solver.fresh()) })
    }

    fn demands(&self) -> Range<usize> {
        1..2
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let fixed = ExpandDims { axis: b.demanded(operands, 1)?[0], num_newaxis: self.num_newaxis };
        b.call(fixed, &operands[..1]).map(Some)
    }
}

attributes! {
    /// `tile` with its repetitions in a tensor.
    pub(crate) struct DynTile = "dyn.tile" {
        /// Has no effect.
        reps: AttributeValue = AttributeValue::None,
    }
}

impl Operator for DynTile {
    fn relation(&self, solver: &mut Solver) -> Related {
        let known = solver.tensor(0)?.shape.iter().flat_map(Dim::vars).collect::<Vec<_>>();
        let tiled = Tile { reps: solver.shape_in(1)? }.relation(solver)?;
        // A run gives a value to a `?` that is a whole extent, and not to one in a product.
        let is_open =
            |extent: &Dim| extent.vars().iter().any(|own| !own.is_named() && !known.contains(own));
        Ok(tiled
            .map_dims(&mut |extent| if is_open(extent) { solver.fresh() } else { extent.clone() }))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let reps = b.read_shape(operands[1])?;
        b.call(Tile { reps }, &operands[..1]).map(Some)
    }
}

attributes! {
    /// `one_hot` with its depth in a tensor.
    pub(crate) struct DynOneHot = "dyn.one_hot" {
        /// Has no effect.
        depth: AttributeValue = AttributeValue::None,
        /// Where the new axis goes. -1 puts it last.
        axis: i64 = -1,
        /// The element type, if it is not that of `on`.
        dtype: Option<DType> = None,
    }
}

impl Operator for DynOneHot {
    fn relation(&self, solver: &mut Solver) -> Related {
        let depth = single_integer(solver, 3)?.unwrap_or_else(|| solver.fresh());
        OneHot { depth, axis: self.axis, dtype: self.dtype }.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let depth = b.read_dimension(operands[3])?;
        b.call(OneHot { depth, axis: self.axis, dtype: self.dtype }, &operands[..3]).map(Some)
    }
}

attributes! {
    /// `sparse_to_dense` with its shape in a tensor.
    pub(crate) struct DynSparseToDense = "dyn.sparse_to_dense" {}
}

impl Operator for DynSparseToDense {
    fn relation(&self, solver: &mut Solver) -> Related {
        SparseToDense { output_shape: solver.shape_in(3)? }.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let output_shape = b.read_shape(operands[3])?;
        b.call(SparseToDense { output_shape }, &operands[..3]).map(Some)
    }
}

attributes! {
    /// `topk` with k in a tensor. If it is below 1, the whole axis is kept.
    pub(crate) struct DynTopK = "dyn.topk" {
        /// Has no effect.
        k: AttributeValue = AttributeValue::None,
        /// As for `topk`.
        axis: i64 = -1,
        /// As for `topk`.
        ret_type: TopKResult = TopKResult::Both,
        /// As for `topk`.
        is_ascend: bool = false,
        /// As for `topk`.
        dtype: Option<DType> = None,
    }
}

impl DynTopK {
    fn of_whole_axis(&self) -> TopK {
        let Self { axis, ret_type, is_ascend, dtype, .. } = *self;
        TopK { k: 0, axis, ret_type, is_ascend, dtype }
    }
}

impl Operator for DynTopK {
    fn relation(&self, solver: &mut Solver) -> Related {
        if let Some(k) = single_integer(solver, 1)?.and_then(|k| k.as_const()) {
            return TopK { k, ..self.of_whole_axis() }.relation(solver);
        }
        let x = solver.tensor(0)?;
        let cut = x.with_extent(resolve_axis(self.axis, x.rank())?, solver.fresh());
        Op::from(self.of_whole_axis()).result_type(&[cut.into()])
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x, k]| {
            let (axis, k) = (x.axis(self.axis), k.reshape(&[]).cast(DType::I64));
            let count = k.gt(0).select(k, &x.dim(axis)).to_dim();
            let first = x.apply(Sort::positions(axis, self.is_ascend)).slice(axis, 0, count);
            self.of_whole_axis().results(x, first)
        })
    }
}

attributes! {
    /// `image.resize2d` with its size and its region in tensors.
    pub(crate) struct DynResize = "dyn.image.resize2d" {
        /// Has no effect.
        size: AttributeValue = AttributeValue::None,
        /// Has no effect.
        roi: AttributeValue = AttributeValue::None,
        /// As for `image.resize2d`.
        layout: Option<String> = None,
        /// As for `image.resize2d`.
        method: Interpolation = Interpolation::Linear,
        /// As for `image.resize2d`.
        coordinate_transformation_mode: Sampling = Sampling::HalfPixel,
        /// As for `image.resize2d`.
        rounding_method: Option<Rounding> = Some(Rounding::Round),
        /// As for `image.resize2d`.
        cubic_alpha: f64 = -0.5,
        /// As for `image.resize2d`.
        cubic_exclude: bool = false,
        /// As for `image.resize2d`.
        extrapolation_value: f64 = 0.0,
        /// As for `image.resize2d`.
        out_dtype: Option<DType> = None,
    }
}

impl DynResize {
    fn to_size(&self, size: Vec<Dim>) -> Resize {
        Resize {
            layout: self.layout.clone(),
            method: self.method,
            coordinate_transformation_mode: self.coordinate_transformation_mode,
            rounding_method: self.rounding_method,
            cubic_alpha: self.cubic_alpha,
            cubic_exclude: self.cubic_exclude,
            extrapolation_value: self.extrapolation_value,
            out_dtype: self.out_dtype,
            ..Resize::new(ResizeKind::Image, size)
        }
    }
}

impl Operator for DynResize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let roi = solver.tensor_of_rank(2, 1)?;
        solver.require_extent(roi, 0, 4)?;
        self.to_size(solver.shape_in(1)?).relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let resize = self.to_size(b.read_shape(operands[1])?);
        b.try_compose(operands, |_, [x, _, roi]| {
            resize.of(x, |at| roi.pick(0, at).cast(DType::F32))
        })
    }
}

/// The type that `resize` gives when the operands after the first are the scales of `rank` axes.
fn scaled_type(solver: &mut Solver, resize: Resize, rank: usize) -> Related {
    for operand in 1..=rank {
        solver.tensor_where(operand, "one number", |scale| scale.size() == Dim::ONE)?;
    }
    Resize { size: (0..rank).map(|_| solver.fresh()).collect(), ..resize }.relation(solver)
}

fn scaled(b: &mut Builder, resize: Resize, operands: &[NodeId]) -> Built {
    b.try_compose(&operands[..1], |builder, [x]| {
        let axes = spatial_axes(&x.ty(), &resize.layout, &None, operands.len() - 1)?;
        let extent = |(axis, &scale): (usize, &NodeId)| {
            let scale = builder.value(scale).reshape(&[]);
            let scale =
                if scale.dtype().is_float() { scale.widen() } else { scale.cast(DType::I64) };
            let product = scale * &x.dim(axis);
            (if scale.dtype().is_float() { product.round() } else { product })
                .cast(DType::I64)
                .to_dim()
        };
        let size = axes.into_iter().zip(&operands[1..]).map(extent).collect();
        Ok(x.apply(Resize { size, ..resize }))
    })
}

attributes! {
    /// `nn.upsampling` with its scales in tensors.
    pub(crate) struct DynUpsampling = "dyn.nn.upsampling" {
        /// Has no effect.
        scale_h: AttributeValue = AttributeValue::None,
        /// Has no effect.
        scale_w: AttributeValue = AttributeValue::None,
        /// As for `nn.upsampling`.
        layout: Option<String> = None,
        /// As for `nn.upsampling`.
        method: Interpolation = Interpolation::Nearest,
        /// As for `nn.upsampling`.
        align_corners: bool = false,
    }
}

impl DynUpsampling {
    fn sampling(&self) -> Resize {
        let Self { layout, method, align_corners, .. } = self.clone();
        Upsampling { layout, method, align_corners, ..Upsampling::new() }.sampling()
    }
}

impl Operator for DynUpsampling {
    fn relation(&self, solver: &mut Solver) -> Related {
        scaled_type(solver, self.sampling(), 2)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        scaled(b, self.sampling(), operands)
    }
}

attributes! {
    /// `nn.upsampling3d` with its scales in tensors.
    pub(crate) struct DynUpsampling3d = "dyn.nn.upsampling3d" {
        /// Has no effect.
        scale_d: AttributeValue = AttributeValue::None,
        /// Has no effect.
        scale_h: AttributeValue = AttributeValue::None,
        /// Has no effect.
        scale_w: AttributeValue = AttributeValue::None,
        /// As for `nn.upsampling3d`.
        layout: Option<String> = None,
        /// As for `nn.upsampling3d`.
        method: Interpolation = Interpolation::Nearest,
        /// As for `nn.upsampling3d`.
        coordinate_transformation_mode: Sampling = Sampling::HalfPixel,
    }
}

impl DynUpsampling3d {
    fn sampling(&self) -> Resize {
        let Self { layout, method, coordinate_transformation_mode, .. } = self.clone();
        Upsampling3d { layout, method, coordinate_transformation_mode, ..Upsampling3d::new() }
            .sampling()
    }
}

impl Operator for DynUpsampling3d {
    fn relation(&self, solver: &mut Solver) -> Related {
        scaled_type(solver, self.sampling(), 3)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        scaled(b, self.sampling(), operands)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<DynExpandDims>("dyn.expand_dims(x, axis)")
            .gives("dyn.expand_dims([4f, 5f], 1, num_newaxis=2)", "[[[4f]], [[5f]]]"),
    );
    registry.add(
        Definition::new::<DynTile>("dyn.tile(x, reps)")
            .gives("dyn.tile([4f, 5f], [2, 2], reps=None)", "[[4f, 5f, 4f, 5f], [4f, 5f, 4f, 5f]]"),
    );
    registry.add(Definition::new::<DynOneHot>("dyn.one_hot(indices, on, off, depth)").gives(
        r#"dyn.one_hot([2, 0], 5f, 1f, 3, dtype="float32")"#,
        "[[1f, 1f, 5f], [5f, 1f, 1f]]",
    ));
    registry.add(
        Definition::new::<DynSparseToDense>("dyn.sparse_to_dense(indices, values, default, shape)")
            .gives(
                "dyn.sparse_to_dense([[0, 1], [1, 2]], [5f, 6f], 1f, [2, 3])",
                "[[1f, 5f, 1f], [1f, 1f, 6f]]",
            ),
    );
    registry.add(
        Definition::new::<DynTopK>("dyn.topk(x, k)")
            .gives(r#"dyn.topk([3f, 9f, 5f], 2, dtype="int32")"#, "([9f, 5f], [1, 2])")
            .gives(
                r#"dyn.topk([3, 9, 5], 0, ret_type="values", is_ascend=True, dtype="int32")"#,
                "[3, 5, 9]",
            ),
    );
    registry.add(Definition::new::<DynResize>("dyn.image.resize2d(x, size, roi)").gives(
        "dyn.image.resize2d([[[[2f, 6f]]]], [1, 4], [0f, 0f, 0f, 0f])",
        "[[[[2f, 3f, 5f, 6f]]]]",
    ));
    registry.add(Definition::new::<DynUpsampling>("dyn.nn.upsampling(x, scale_h, scale_w)").gives(
        "dyn.nn.upsampling([[[[1f, 2f]]]], 1f, 2f, scale_h=0f, scale_w=0f)",
        "[[[[1f, 1f, 2f, 2f]]]]",
    ));
    registry.add(
        Definition::new::<DynUpsampling3d>("dyn.nn.upsampling3d(x, scale_d, scale_h, scale_w)")
            .gives("dyn.nn.upsampling3d([[[[[1f, 2f]]]]], 2f, 1f, 2f, scale_d=0f, scale_h=0f, scale_w=0f)", "[[[[[1f, 1f, 1f, 2f]], [[1f, 1f, 1f, 2f]]]]]"),
    );
}
