//! Resampling one axis of an image, of which every way to resize is made.

use crate::ops::prelude::*;

keywords! {
    /// How the pixels around a point make its value.
    pub enum Interpolation {
        Nearest = "nearest_neighbor" | "nearest",
        Linear = "linear" | "bilinear" | "trilinear",
        Cubic = "cubic" | "bicubic",
    }
}

keywords! {
    /// Where in the input a pixel of the result is sampled.
    pub enum Sampling {
        /// Pixel centres are aligned.
        HalfPixel = "half_pixel",
        /// As `half_pixel`, and centred when the scaled extent is not whole.
        HalfPixelSymmetric = "half_pixel_symmetric",
        /// As `half_pixel`, but a result of one pixel takes the first.
        PytorchHalfPixel = "pytorch_half_pixel",
        /// The first pixels are aligned.
        Asymmetric = "asymmetric",
        /// The first and the last pixels are aligned.
        AlignCorners = "align_corners",
        /// As `half_pixel`, but half a pixel further on.
        TfHalfPixelForNn = "tf_half_pixel_for_nn",
        /// The first and the last pixels are aligned with the ends of a region.
        TfCropAndResize = "tf_crop_and_resize",
    }
}

keywords! {
    /// Which pixel is nearest to a point.
    pub enum Rounding {
        /// Halves go up.
        Round = "round",
        Floor = "floor",
        Ceil = "ceil",
        RoundPreferFloor = "round_prefer_floor",
        RoundPreferCeil = "round_prefer_ceil",
    }
}

/// How an axis is resampled.
#[derive(Clone, Copy, Debug)]
pub struct Resampler {
    /// How pixels are combined.
    pub method: Interpolation,
    /// Where they are sampled.
    pub sampling: Sampling,
    /// For the nearest pixel.
    pub rounding: Rounding,
    /// How far short of a whole number a position may fall and still round as one.
    pub rounding_slack: f64,
    /// How far from a half a position may lie and still round as one.
    pub tie_slack: f64,
    /// The coefficient of the cubic filter.
    pub cubic_alpha: f64,
    /// Whether pixels beyond the border get no weight, instead of repeating the border.
    pub exclude_outside: bool,
    /// Whether the filter widens when the axis shrinks.
    pub antialias: bool,
    /// The value of points outside the input, when sampling a region.
    pub extrapolation: f64,
}

/// What one axis is resized to.
#[derive(Clone, Debug)]
pub struct ResizedAxis<'f> {
    /// The axis.
    pub axis: usize,
    /// Its new extent.
    pub extent: Dim,
    /// The `float32` factor that gave the extent. Without one, it is the ratio of the extents.
    pub scale: Option<Value<'f>>,
    /// The ends of the region to sample, as `float32` fractions of the axis.
    pub region: [Value<'f>; 2],
}

impl ResizedAxis<'_> {
    fn may_be_kept(&self, extent: &Dim) -> bool {
        (&self.extent - extent).as_const().is_none_or(|difference| difference == 0)
    }
}

impl Sampling {
    /// Whether a scale of 1 samples each pixel at itself.
    fn keeps_pixels(self) -> bool {
        !matches!(self, Self::TfHalfPixelForNn | Self::TfCropAndResize)
    }
}

impl Resampler {
    /// Resamples one axis of `x`. Positions are computed in `float32`, unless `float64` is interpolated.
    /// The last axis is the slowest to resample, so it is best done first, before the others have grown.
    pub fn resample<'f>(&self, x: Value<'f>, target: &ResizedAxis<'f>) -> Value<'f> {
        let (builder, axis) = (x.builder(), target.axis);
        let is_wide = x.dtype() == DType::F64 && self.method != Interpolation::Nearest;
        let dtype = if is_wide { DType::F64 } else { DType::F32 };
        let length = builder.dim(&x.dim(axis)).cast(dtype);
        let count = builder.dim(&target.extent).cast(dtype);
        let scale = target.scale.map_or(count / length, |scale| scale.cast(dtype));
        let points = self.points(target, length, count, scale);
        let pixels =
            |at: Value<'f>| x.take(at.maximum(0.0).minimum(length - 1.0).cast(DType::I64), axis);
        let resampled = if self.method == Interpolation::Nearest {
            pixels(self.nearest(points))
        } else {
            let (mut taps, mut weights) = self.filter(points, length, scale);
            if target.may_be_kept(&x.dim(axis)) && self.sampling.keeps_pixels() {
                // A neighbour's NaN would get through a weight of 0, so every tap reads the pixel itself.
                let is_kept = count.eq(length) & scale.eq(1.0);
                let share = 1.0 / builder.dim(&taps.dim(0)).cast(dtype);
                (taps, weights) =
                    (is_kept.select(points.round_even(), taps), is_kept.select(share, weights));
            }
            // A few taps are written out, which makes the sum element-wise work in any layout.
            let term = |tap: i64| {
                pixels(taps.pick(0, tap)).cast(dtype) * weights.pick(0, tap).along(axis, x.rank())
            };
            match taps.dim(0).as_const().filter(|&count| count <= 4 && !self.antialias) {
                Some(count) => (1..count).fold(term(0), |sum, tap| sum + term(tap)),
                None => (pixels(taps).cast(dtype) * weights.along(axis, x.rank() + 1))
                    .sum(&[axis])
                    .squeeze(axis),
            }
        };
        if self.sampling != Sampling::TfCropAndResize {
            return resampled;
        }
        let outside = points.lt(0.0) | points.gt(length - 1.0);
        outside.along(axis, x.rank()).select(resampled.like(self.extrapolation), resampled)
    }

    /// The position in the input of each pixel of the result.
    fn points<'f>(
        &self,
        target: &ResizedAxis<'f>,
        length: Value<'f>,
        count: Value<'f>,
        scale: Value<'f>,
    ) -> Value<'f> {
        let pixels = length.builder().iota(&target.extent).cast(length.dtype());
        let (centres, is_single) = ((pixels + 0.5) / scale - 0.5, count.le(1.0));
        let [start, end] = target.region.map(|own| own.cast(length.dtype()));
        match self.sampling {
            Sampling::HalfPixel => centres,
            Sampling::HalfPixelSymmetric => centres + (length - count / scale) * 0.5,
            Sampling::PytorchHalfPixel => is_single.select(pixels, centres),
            Sampling::Asymmetric => pixels / scale,
            Sampling::AlignCorners => {
                is_single.select(pixels, pixels * (length - 1.0) / (count - 1.0))
            }
            Sampling::TfHalfPixelForNn => (pixels + 0.5) / scale,
            Sampling::TfCropAndResize => {
                let last = length - 1.0;
                let spread = start * last + pixels * (end - start) * last / (count - 1.0);
                is_single.select((start + end) * 0.5 * last, spread)
            }
        }
    }

    fn nearest<'f>(&self, points: Value<'f>) -> Value<'f> {
        let (below, past_half) = (points.floor(), points - points.floor() - 0.5);
        match self.rounding {
            Rounding::Round => (points + 0.5).floor(),
            Rounding::RoundPreferCeil => past_half.ge(-self.tie_slack).select(below + 1.0, below),
            Rounding::RoundPreferFloor => past_half.gt(self.tie_slack).select(below + 1.0, below),
            Rounding::Floor => (points + self.rounding_slack).floor(),
            Rounding::Ceil => (points - self.rounding_slack).ceil(),
        }
    }

    /// The pixels that each point reads and their weights, both of shape (taps, points).
    fn filter<'f>(
        &self,
        points: Value<'f>,
        length: Value<'f>,
        scale: Value<'f>,
    ) -> (Value<'f>, Value<'f>) {
        let radius = if self.method == Interpolation::Cubic { 2 } else { 1 };
        let narrowing = if self.antialias { scale.minimum(1.0) } else { scale.like(1.0) };
        let reach = match self.antialias {
            true => (scale.like(radius as f64) / narrowing).ceil().cast(DType::I64).to_dim(),
            false => radius.into(),
        };
        let offsets = (points.builder().iota(&(&reach * 2)) - &(reach - 1)).cast(length.dtype());
        let taps = points.floor() + offsets.unsqueeze(1);
        let distance = (taps - points).abs() * narrowing;
        let mut weights = match self.method {
            Interpolation::Cubic => cubic_weight(distance, self.cubic_alpha),
            _ => (1.0 - distance).maximum(0.0),
        };
        if self.exclude_outside {
            weights = (taps.lt(0.0) | taps.ge(length)).select(weights.like(0.0), weights);
        }
        (
            taps,
            if self.exclude_outside || self.antialias {
                weights / weights.sum(&[0])
            } else {
                weights
            },
        )
    }
}

/// Keys' cubic convolution kernel: the weight of a pixel at `distance` from the point.
pub(crate) fn cubic_weight(distance: Value<'_>, alpha: f64) -> Value<'_> {
    let near = (distance * (alpha + 2.0) - (alpha + 3.0)) * distance * distance + 1.0;
    let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * alpha;
    distance.le(1.0).select(near, distance.lt(2.0).select(far, distance.like(0.0)))
}
