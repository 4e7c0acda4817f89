//! The operators that resize images, one axis at a time.

use super::nn::spatial_axes;
use super::{Interpolation, Resampler, ResizedAxis, Rounding, Sampling};
use crate::ops::prelude::*;

keywords! {
    /// The number of axes that are resized.
    pub enum ResizeKind {
        Line = "image.resize1d",
        Image = "image.resize2d",
        Volume = "image.resize3d",
    }
}

attributes! {
    /// Resizes the spatial axes. Pixels beyond the border repeat it.
    pub struct Resize = kind: ResizeKind {
        /// The new extent of each spatial axis.
        size: Vec<Dim>,
        /// For `tf_crop_and_resize`, the starts and then the ends of the region, as fractions.
        roi: Option<Vec<f64>> = None,
        /// The layout of `x` and of the result. Unset, `NCW`, `NCHW` or `NCDHW`.
        layout: Option<String> = None,
        /// How pixels are combined.
        method: Interpolation = Interpolation::Linear,
        /// Where they are sampled.
        coordinate_transformation_mode: Sampling = Sampling::HalfPixel,
        /// Which pixel is nearest. Unset, `round` for `align_corners` and otherwise `floor`.
        rounding_method: Option<Rounding> = Some(Rounding::Round),
        /// The coefficient of the cubic filter.
        cubic_alpha: f64 = -0.5,
        /// Whether the cubic filter gives no weight to pixels beyond the border.
        cubic_exclude: bool = false,
        /// For `tf_crop_and_resize`, the value outside the input.
        extrapolation_value: f64 = 0.0,
        /// The result's element type. Unset, that of `x`.
        out_dtype: Option<DType> = None,
    }
}

impl Resize {
    fn rank(&self) -> usize {
        self.kind as usize + 1
    }

    /// Its value, where `roi` gives each element of the region in place of the attribute.
    pub(super) fn of<'f>(
        &self,
        x: Value<'f>,
        roi: impl Fn(usize) -> Value<'f>,
    ) -> Result<Value<'f>, TypeError> {
        let axes = spatial_axes(&x.ty(), &self.layout, &None, self.rank())?;
        let sampling = self.coordinate_transformation_mode;
        let by_sampling =
            if sampling == Sampling::AlignCorners { Rounding::Round } else { Rounding::Floor };
        let resampler = Resampler {
            method: self.method,
            sampling,
            rounding: self.rounding_method.unwrap_or(by_sampling),
            rounding_slack: 1e-5,
            tie_slack: 0.0,
            cubic_alpha: self.cubic_alpha,
            exclude_outside: self.cubic_exclude && self.method == Interpolation::Cubic,
            antialias: false,
            extrapolation: self.extrapolation_value,
        };
        let resized = axes.iter().enumerate().rfold(x, |image, (nth, &axis)| {
            let (extent, region) = (self.size[nth].clone(), [nth, nth + axes.len()].map(&roi));
            resampler.resample(image, &ResizedAxis { axis, extent, scale: None, region })
        });
        Ok(resized.cast(self.out_dtype.unwrap_or(x.dtype())))
    }
}

impl Operator for Resize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, rank) = (solver.tensor(0)?, self.rank());
        require!(self.size.len() == rank, "size must have {rank} values");
        require!(
            self.roi.as_ref().is_none_or(|roi| roi.len() == 2 * rank),
            "roi must have {} values",
            2 * rank
        );
        let mut result = x.with_dtype(self.out_dtype.unwrap_or(x.dtype));
        for (axis, extent) in
            spatial_axes(x, &self.layout, &None, rank)?.into_iter().zip(&self.size)
        {
            result.shape[axis] = extent.clone();
        }
        Ok(result.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.try_compose(operands, |builder, [x]| {
            let end =
                |at: usize| self.roi.as_ref().map_or((at / self.rank()) as f64, |roi| roi[at]);
            self.of(x, |at| builder.scalar(DType::F32, end(at)))
        })
    }
}

attributes! {
    /// Resizes an image by factors. The new extents are rounded to the nearest whole number.
    pub(crate) struct Upsampling = "nn.upsampling" {
        /// The factor for the height.
        scale_h: f64 = 1.0,
        /// The factor for the width.
        scale_w: f64 = 1.0,
        /// The layout of `x` and of the result. Unset, `NCHW`.
        layout: Option<String> = None,
        /// How pixels are combined.
        method: Interpolation = Interpolation::Nearest,
        /// Whether the last pixels are aligned as well as the first.
        align_corners: bool = false,
    }
}

/// `floor(extent * scale + offset)`, where the extent may be a symbol if `scale` is a short fraction.
pub fn scaled_extent(extent: &Dim, scale: f64, offset: f64) -> Option<Dim> {
    const DENOMINATOR: f64 = 4096.0;
    if let Some(extent) = extent.as_const() {
        return Some(((extent as f64 * scale + offset).floor() as i64).into());
    }
    let [numerator, offset] = [scale, offset].map(|fraction| fraction * DENOMINATOR);
    (numerator.fract() == 0.0)
        .then(|| (extent * numerator as i64 + offset as i64).floor_div(DENOMINATOR as i64))
}

/// `extent * scale`, rounded to the nearest whole number, and from a half to the even one.
fn scaled_to_even(extent: &Dim, scale: f64) -> Option<Dim> {
    let (up, down) = (scaled_extent(extent, scale, 0.5)?, -scaled_extent(extent, -scale, 0.5)?);
    // The two differ only at a half.
    Some(if up == down { up } else { up.minimum(&down + down.modulo(2)) })
}

impl Resize {
    /// The same, to the extents that `scaled` makes of those of `x` and `scales`.
    fn scaling(
        self,
        x: &TensorType,
        scales: &[f64],
        scaled: fn(&Dim, f64) -> Option<Dim>,
    ) -> Result<Self, TypeError> {
        let axes = spatial_axes(x, &self.layout, &None, self.rank())?.into_iter().zip(scales);
        require!(scales.iter().all(|&scale| scale > 0.0), "the scales must be positive");
        let size: Option<_> = axes.map(|(axis, &scale)| scaled(&x.shape[axis], scale)).collect();
        let size = size.ok_or_else(|| {
            TypeError::invalid("the scale of a symbolic extent must be a multiple of 1/4096")
        })?;
        Ok(Self { size, ..self })
    }
}

impl Upsampling {
    /// The resize that does the same, but for its size.
    pub(super) fn sampling(&self) -> Resize {
        Resize {
            layout: self.layout.clone(),
            method: self.method,
            coordinate_transformation_mode: if self.align_corners {
                Sampling::AlignCorners
            } else {
                Sampling::Asymmetric
            },
            rounding_method: None,
            ..Resize::new(ResizeKind::Image, Vec::new())
        }
    }

    fn resize(&self, x: &TensorType) -> Result<Resize, TypeError> {
        self.sampling().scaling(x, &[self.scale_h, self.scale_w], |extent, scale| {
            scaled_extent(extent, scale, 0.5)
        })
    }
}

impl Operator for Upsampling {
    fn relation(&self, solver: &mut Solver) -> Related {
        self.resize(solver.tensor(0)?)?.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let resize = self.resize(&b.tensor(operands[0])?)?;
        b.call(resize, operands).map(Some)
    }
}

attributes! {
    /// Resizes a volume by factors. The new extents are rounded to the nearest whole number, or the even one.
    pub(crate) struct Upsampling3d = "nn.upsampling3d" {
        /// The factor for the depth.
        scale_d: f64 = 1.0,
        /// The factor for the height.
        scale_h: f64 = 1.0,
        /// The factor for the width.
        scale_w: f64 = 1.0,
        /// The layout of `x` and of the result. Unset, `NCDHW`.
        layout: Option<String> = None,
        /// How pixels are combined.
        method: Interpolation = Interpolation::Nearest,
        /// Where they are sampled.
        coordinate_transformation_mode: Sampling = Sampling::HalfPixel,
    }
}

impl Upsampling3d {
    /// The resize that does the same, but for its size.
    pub(super) fn sampling(&self) -> Resize {
        Resize {
            layout: self.layout.clone(),
            method: self.method,
            coordinate_transformation_mode: self.coordinate_transformation_mode,
            rounding_method: None,
            roi: Some(vec![0.0; 6]),
            ..Resize::new(ResizeKind::Volume, Vec::new())
        }
    }

    fn resize(&self, x: &TensorType) -> Result<Resize, TypeError> {
        self.sampling().scaling(x, &[self.scale_d, self.scale_h, self.scale_w], scaled_to_even)
    }
}

impl Operator for Upsampling3d {
    fn relation(&self, solver: &mut Solver) -> Related {
        self.resize(solver.tensor(0)?)?.relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let resize = self.resize(&b.tensor(operands[0])?)?;
        b.call(resize, operands).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Upsampling3d>("nn.upsampling3d(x)")
            .has_type("%x: Tensor[(1, 1, d, 3, 5), float32]", "nn.upsampling3d(%x, scale_d=2f, scale_h=1.5f, scale_w=1.5f)", "Tensor[(1, 1, 2 * d, 4, 8), float32]")
            .gives("nn.upsampling3d([[[[[1f, 2f]]]]], scale_d=2f, scale_h=1f, scale_w=2f)", "[[[[[1f, 1f, 1f, 2f]], [[1f, 1f, 1f, 2f]]]]]")
            .gives(r#"nn.upsampling3d([[[[[0f, 4f]]]]], scale_d=1f, scale_h=1f, scale_w=2f, method="trilinear")"#, "[[[[[0f, 1f, 3f, 4f]]]]]"),
    );
    registry.add(
        Definition::new::<Resize>("image.resize1d(x)")
            .gives("image.resize1d([[[0f, 4f]]], size=4)", "[[[0f, 1f, 3f, 4f]]]")
            .gives("image.resize1d([[[0f, 16f, 32f, 0f]]], size=2, method=\"cubic\")", "[[[7f, 17f]]]")
            .gives(
                "image.resize1d([[[0f, 4f]]], size=3, roi=[0.5f, 1.5f], extrapolation_value=9f, coordinate_transformation_mode=\"tf_crop_and_resize\")",
                "[[[2f, 4f, 9f]]]",
            ),
    );
    registry.add(Definition::new::<Resize>("image.resize2d(x)").gives(
        "image.resize2d([[[[0f, 2f], [4f, 6f]]]], size=[3, 3], coordinate_transformation_mode=\"align_corners\")",
        "[[[[0f, 1f, 2f], [2f, 3f, 4f], [4f, 5f, 6f]]]]",
    ));
    registry.add(
        Definition::new::<Resize>("image.resize3d(x)")
            .gives("image.resize3d([[[[[1f]], [[3f]]]]], size=[1, 1, 2])", "[[[[[2f, 2f]]]]]"),
    );
    registry.add(
        Definition::new::<Upsampling>("nn.upsampling(x)")
            .gives(
                "nn.upsampling([[[[1f, 2f]]]], scale_h=1f, scale_w=2f)",
                "[[[[1f, 1f, 2f, 2f]]]]",
            )
            .has_type(
                "%x: Tensor[(1, 3, h, 5), float32]",
                "nn.upsampling(%x, scale_h=2f, scale_w=1.5f)",
                "Tensor[(1, 3, 2 * h, 8), float32]",
            ),
    );
}
