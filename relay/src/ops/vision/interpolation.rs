//! Reads an image between its pixels.

use crate::ops::prelude::*;
use crate::ops::{Interpolation, cubic_weight};

/// What lies outside an image.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outside {
    /// Nothing.
    Zeros,
    /// The nearest pixel.
    Border,
    /// The image mirrored about the centres of its outer pixels, or else about their outer edges.
    Mirror {
        /// Which of the two.
        about_centres: bool,
    },
}

/// One of the pixels that each point reads on one axis.
#[derive(Clone, Copy)]
struct Tap<'f> {
    position: Value<'f>,
    weight: Value<'f>,
    is_inside: Value<'f>,
}

fn mirrored<'f>(points: Value<'f>, extent: &Dim, outside: Outside) -> Value<'f> {
    let Outside::Mirror { about_centres } = outside else { return points };
    let margin = if about_centres { 0.0 } else { 0.5 };
    let span = (points.like(2.0 * margin - 1.0) + extent).maximum(0.5);
    span - ((points + margin).floor_mod(span * 2.0) - span).abs() - margin
}

fn taps<'f>(
    points: Value<'f>,
    extent: &Dim,
    method: Interpolation,
    outside: Outside,
) -> Vec<Tap<'f>> {
    let tap = |pixel: Value<'f>, weight: Value<'f>| {
        let pixel = mirrored(pixel, extent, outside);
        let position = pixel.cast(DType::I64).minimum(&(extent - 1)).maximum(0);
        Tap { position, weight, is_inside: pixel.ge(0.0) & pixel.lt(extent) }
    };
    let around = |offsets: &[f64], weight: fn(Value<'f>) -> Value<'f>| {
        let pixels = offsets.iter().map(|&offset| points.floor() + offset);
        pixels.map(|pixel| tap(pixel, weight((pixel - points).abs()))).collect()
    };
    match method {
        Interpolation::Nearest => {
            vec![tap(mirrored(points, extent, outside).round_even(), points.like(1.0))]
        }
        Interpolation::Linear => around(&[0.0, 1.0], |distance| 1.0 - distance),
        Interpolation::Cubic => {
            around(&[-1.0, 0.0, 1.0, 2.0], |distance| cubic_weight(distance, -0.75))
        }
    }
}

/// Samples `images`, of shape (N, C, spatial...), at points with one coordinate tensor of shape
/// (N, P) for each spatial axis. The result is (N, P, C): with the channels last, a pixel is one row.
pub fn interpolate<'f>(
    images: Value<'f>,
    points: &[(Value<'f>, Interpolation)],
    outside: Outside,
) -> Result<Value<'f>, TypeError> {
    require!(
        images.rank() == points.len() + 2,
        "{} does not have {} spatial axes",
        images.ty(),
        points.len()
    );
    require!((1..=4).contains(&points.len()), "an image has one to four spatial axes");
    let axes = points
        .iter()
        .zip(images.dims_from(2))
        .map(|(&(points, method), extent)| (taps(points, &extent, method, outside), extent));
    let (corners, _) = axes
        .reduce(|(outer, _), (inner, extent)| {
            let pairs =
                outer.iter().flat_map(|outer| inner.iter().map(move |inner| (outer, inner)));
            let join = |(outer, inner): (&Tap<'f>, &Tap<'f>)| Tap {
                position: outer.position * &extent + inner.position,
                weight: outer.weight * inner.weight,
                is_inside: outer.is_inside & inner.is_inside,
            };
            (pairs.map(join).collect(), extent)
        })
        .expect("there is at least one axis");
    let pixels = images.merge_axes(2, points.len()).move_axis(1, 2);
    let term = |corner: &Tap<'f>| {
        let rows = pixels.rows_of_each(corner.position).cast(corner.weight.dtype());
        let term = rows * corner.weight.unsqueeze(-1);
        if outside == Outside::Zeros {
            corner.is_inside.unsqueeze(2).select(term, 0.0)
        } else {
            term
        }
    };
    Ok(corners[1..].iter().fold(term(&corners[0]), |sum, corner| sum + term(corner)))
}
