//! The discrete Fourier transform, as matrix products.
//!
//! A short transform is one product with a matrix of roots of unity. A longer one is split into short
//! ones along the factors of its length (Cooley and Tukey). A length that has a large prime factor, or
//! that is known only at run time, becomes a convolution of a length that does split (Bluestein).

use std::f64::consts::TAU;

use crate::SharedBuilder;
use crate::ops::prelude::*;

/// Up to this length, one product is faster than several with the passes between them.
const SHORT: i64 = 1024;
/// Up to this length, it is also faster than the convolution.
const SHORT_FOR_CONVOLUTION: i64 = 2560;
/// For so few signals, reading the matrix takes longer than the product, and the limit is lower.
const FEW_SIGNALS: i64 = 4;
const SHORT_FOR_FEW: i64 = 512;
/// From this length on, halving the product of a real signal repays the passes around it.
const SHORTEST_FOLDED: i64 = 128;
/// A matrix that is computed in each run is worth it up to this length for each signal that it serves.
const POINTS_FOR_A_SIGNAL: i64 = 4;
/// About the length of the transforms that a long one is split into.
const RADIX: f64 = 64.0;
/// A length with a prime factor beyond this is not split.
const LARGEST_PRIME: i64 = 256;
/// How many factors a length gets when it is not known until the model runs.
const RUN_TIME_FACTORS: usize = 4;

/// The direction of a Fourier transform, and which bins it has.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transform {
    /// From points to bins.
    Forward,
    /// Gives only the bins up to half the length, which decide the rest when the signal is real.
    ForwardToHalf,
    /// From bins to points, divided by the length.
    Inverse,
    /// Takes only those bins, and gives a real signal.
    InverseFromHalf,
}

/// One transform of `length` points.
struct SizedTransform<'f> {
    builder: &'f SharedBuilder,
    transform: Transform,
    length: Dim,
    /// How many points it gives.
    outputs: Dim,
    /// 1 if those are real, and 2 if they are complex.
    out_parts: Dim,
    /// The sign of the exponent.
    sign: f64,
}

/// The transform of `length` points along the axis before the last, which holds `parts`: the real one and
/// perhaps the imaginary one. A longer signal is cut, and a shorter one is continued with zeros.
/// With `may_branch`, which an expansion may not, a length that is not known picks its method at run time.
pub fn fourier<'f>(
    signal: Value<'f>,
    parts: i64,
    length: &Dim,
    transform: Transform,
    may_branch: bool,
) -> Result<Value<'f>, TypeError> {
    use Transform::*;
    require!([1, 2].contains(&parts), "the last axis of {} must have extent 1 or 2", signal.ty());
    let half = length.floor_div(2) + 1;
    let sized = SizedTransform {
        builder: signal.builder(),
        transform,
        length: length.clone(),
        outputs: if transform == ForwardToHalf { &half } else { length }.clone(),
        out_parts: if transform == InverseFromHalf { 1 } else { 2 }.into(),
        sign: if matches!(transform, Forward | ForwardToHalf) { -1.0 } else { 1.0 },
    };
    let inputs = signal.dim(-2).minimum(if transform == InverseFromHalf { &half } else { length });
    let batch = signal.dims_to(signal.rank().saturating_sub(2));
    let rows = signal.widen().slice(-2, 0, &inputs);
    let rows = rows.reshape(&[batch.iter().product(), inputs, parts.into()]);
    let spectra = sized.fastest(rows, may_branch);
    Ok(spectra
        .reshape(&[batch, vec![sized.outputs, sized.out_parts]].concat())
        .cast(signal.dtype()))
}

impl<'f> SizedTransform<'f> {
    /// The transform of `rows`, which are (signal, point, part) as the result is.
    fn fastest(&self, rows: Value<'f>, may_branch: bool) -> Value<'f> {
        let Some(length) = self.length.as_const() else {
            if !may_branch {
                return self.in_planes(rows, None);
            }
            let longest = (rows.dim(0) * POINTS_FOR_A_SIGNAL).minimum(SHORT_FOR_CONVOLUTION);
            let is_short = self.builder.dim(&self.length).le(&longest.maximum(RADIX as i64));
            let (short, long) = (self.product(rows), self.in_planes(rows, None));
            return self.builder.build(|b| b.if_else(is_short.id(), short.id(), long.id()));
        };
        let are_few = rows.dim(0).as_const().is_some_and(|signals| signals <= FEW_SIGNALS);
        match radices_of(length) {
            radices if are_few && length > SHORT_FOR_FEW => self.in_planes(rows, radices),
            _ if length <= SHORT => self.product(rows),
            None if length <= SHORT_FOR_CONVOLUTION => self.product(rows),
            radices => self.in_planes(rows, radices),
        }
    }

    /// What each of the first `count` points is multiplied by, as a `float64` column.
    fn weights(&self, count: &Dim) -> Option<Value<'f>> {
        let one = self.builder.scalar(DType::F64, 1.0);
        match self.transform {
            Transform::Forward | Transform::ForwardToHalf => None,
            Transform::Inverse => Some(one / &self.length),
            // Each bin also stands for its mirror image, unless it is its own.
            Transform::InverseFromHalf => {
                Some(self.is_own_mirror(count).select(one, 2.0) / &self.length)
            }
        }
    }

    /// Whether each of the first `count` bins is bin 0 or the highest, as a column.
    fn is_own_mirror(&self, count: &Dim) -> Value<'f> {
        (self.builder.iota(count).unsqueeze(1) * 2 % &self.length).eq(0)
    }

    fn product(&self, rows: Value<'f>) -> Value<'f> {
        let (builder, [_, inputs, parts]) = (self.builder, rows.dims());
        let steps = multiples(builder, &inputs, &self.outputs);
        let [cos, sin] = roots(steps, &self.length, self.sign)
            .map(|part| self.weights(&inputs).map_or(part, |weights| part * weights));
        let is_whole = inputs == self.length && parts == Dim::ONE;
        let length = inputs.as_const().filter(|&length| is_whole && length >= SHORTEST_FOLDED);
        if let Some(length) = length.filter(|_| self.sign < 0.0) {
            return folded_product(rows.squeeze(2), length, [cos, sin]);
        }
        let matrix =
            builder.stack(&[builder.stack(&[cos, sin], 2), builder.stack(&[-sin, cos], 2)], 1);
        let matrix = matrix.slice(1, 0, parts).slice(3, 0, &self.out_parts);
        rows.merge_axes(1, 2)
            .matmul(matrix.merge_axes(2, 2).merge_axes(0, 2).cast(rows.dtype()))
            .split_axis(1, &[self.outputs.clone(), self.out_parts.clone()])
    }

    /// The fast transforms work on *planes*, of shape (part, point, signal).
    fn in_planes(&self, rows: Value<'f>, radices: Option<Vec<Dim>>) -> Value<'f> {
        let [_, inputs, parts] = rows.dims();
        let weights = self.weights(&inputs).map(|weights| weights.cast(rows.dtype()));
        let planes = rows.transpose(&[2, 1, 0]);
        let planes = weights.map_or(planes, |weights| planes * weights);
        let spectra = match radices {
            Some(radices) => split_transform(planes, &radices, self.sign),
            None => self.convolution(planes),
        };
        let mut spectra = spectra.slice(1, 0, &self.outputs).slice(0, 0, &self.out_parts);
        if parts == Dim::ONE {
            // Rounding must not give these bins of a real signal a phase that flips at random.
            let is_imaginary = self.builder.iota(&self.out_parts).along(0, 3).eq(1);
            let is_zero = is_imaginary & self.is_own_mirror(&self.outputs);
            spectra = is_zero.select(spectra.like(0.0), spectra);
        }
        // A transpose would have its innermost loop over the two parts, which is several times slower.
        let [bins, parts] = [&self.outputs, &self.out_parts].map(|count| self.builder.iota(count));
        let order = (bins.unsqueeze(1) + parts * &self.outputs).flatten();
        let columns = spectra.merge_axes(0, 2).rows_at(order);
        columns.move_axis(0, 1).split_axis(1, &[self.outputs.clone(), self.out_parts.clone()])
    }

    /// As `2jk = j² + k² - (k - j)²`, the transform is a convolution with a chirp, between two
    /// products with it. The convolution is circular, and long enough not to wrap round.
    fn convolution(&self, planes: Value<'f>) -> Value<'f> {
        let (builder, [parts, inputs, _]) = (self.builder, planes.dims());
        let radices = radices_beyond(builder, &(&self.length + &self.outputs));
        let size: Dim = radices.iter().product();
        let chirp = |at: Value<'f>, sign| roots((at * at).unsqueeze(1), &(&self.length * 2), sign);
        let places = builder.iota(&size);
        let distances = places.lt(&self.outputs).select(places, -places + &size);
        let filter = builder.stack(&chirp(distances, -self.sign), 0) / &size;
        let filter = split_transform(filter.cast(planes.dtype()), &radices, -1.0);

        let planes = planes.pad(0, 0, Dim::from(2) - parts, 0.0);
        let spectra =
            split_transform(times(planes, chirp(builder.iota(&inputs), self.sign)), &radices, -1.0);
        let filtered = times(spectra, [0, 1].map(|part| filter.pick(0, part)));
        let sums = split_transform(filtered, &radices, 1.0).slice(1, 0, &self.outputs);
        times(sums, chirp(builder.iota(&self.outputs), self.sign))
    }
}

/// The forward transform of real signals, with half the multiplications. A point and its mirror image
/// have the same cosines and opposite sines, so only their sum and their difference are needed.
fn folded_product<'f>(signals: Value<'f>, length: i64, roots: [Value<'f>; 2]) -> Value<'f> {
    let (half, mirrored) = (length / 2 + 1, (length - 1) / 2);
    let front = signals.slice(1, 0, half);
    let back =
        signals.slice(1, length - mirrored, length).flip(1).pad(1, 1, half - 1 - mirrored, 0.0);
    let [cos, sin] = roots.map(|part| part.slice(0, 0, half).cast(signals.dtype()));
    signals.builder().stack(&[(front + back).matmul(cos), (front - back).matmul(sin)], 2)
}

/// The transform of planes, with zeros after their points, whose length is the product of `radices`.
///
/// Each round transforms along the leading digit of the points, and makes the digit of the bins that
/// this gives the leading one of the signals. So the bins end up in order.
fn split_transform<'f>(planes: Value<'f>, radices: &[Dim], sign: f64) -> Value<'f> {
    let (builder, [_, inputs, signals]) = (planes.builder(), planes.dims());
    let length: Dim = radices.iter().product();
    let mut planes = planes.pad(1, 0, &length - inputs, 0.0);
    for (round, radix) in radices.iter().enumerate() {
        let (parts, rest) = (planes.dim(0), radices[round + 1..].iter().product::<Dim>());
        let batch = radices[..round].iter().product::<Dim>() * &signals;
        let [cos, sin] = roots(multiples(builder, radix, radix), radix, sign);
        let halves = [[cos, -sin], [sin, cos]].map(|half| builder.concatenate(&half, 1));
        let matrix = builder.concatenate(&halves, 0).slice(1, 0, &parts * radix);
        planes = matrix
            .cast(planes.dtype())
            .matmul(planes.reshape(&[parts * radix, &rest * &batch]))
            .reshape(&[2.into(), radix.clone(), rest.clone(), batch]);
        if round + 1 < radices.len() {
            let steps = multiples(builder, radix, &rest).unsqueeze(2);
            planes = times(planes, roots(steps, &(radix * rest), sign)).transpose(&[0, 2, 1, 3]);
        }
    }
    planes.reshape(&[2.into(), length, signals])
}

/// The table of the products of a row's number and a column's.
fn multiples<'f>(builder: &'f SharedBuilder, rows: &Dim, columns: &Dim) -> Value<'f> {
    builder.iota(rows).unsqueeze(1) * builder.iota(columns)
}

/// The `float64` cosines and sines of `sign * steps / whole` turns.
fn roots<'f>(steps: Value<'f>, whole: &Dim, sign: f64) -> [Value<'f>; 2] {
    let angles = (steps % whole).cast(DType::F64) * (sign * TAU) / whole;
    // Exact zeros keep a real signal's highest bin real, so that its phase does not flip at random.
    [angles.cos(), angles.sin()].map(|part| part.abs().gt(1e-14).select(part, 0.0))
}

/// Complex numbers, whose parts are along the first axis, times others that are given by part.
fn times<'f>(planes: Value<'f>, factors: [Value<'f>; 2]) -> Value<'f> {
    let [real, imaginary] = factors.map(|part| part.cast(planes.dtype()));
    planes * real + planes.flip(0) * planes.builder().stack(&[-imaginary, imaginary], 0)
}

fn factor_count(length: i64) -> usize {
    (length as f64).log(RADIX).ceil().max(1.0) as usize
}

/// A few factors of about equal size whose product is `length`, unless it has a large prime factor.
fn radices_of(length: i64) -> Option<Vec<Dim>> {
    let (mut primes, mut rest) = (Vec::new(), length);
    for divisor in 2..=LARGEST_PRIME {
        while rest > 1 && rest % divisor == 0 {
            primes.push(divisor);
            rest /= divisor;
        }
    }
    let mut radices = vec![1; factor_count(length)];
    for prime in primes.into_iter().rev() {
        *radices.iter_mut().min()? *= prime;
    }
    (rest == 1).then(|| radices.into_iter().filter(|&radix| radix > 1).map(Dim::from).collect())
}

/// A few factors of about equal size whose product is `least` or a little more.
fn radices_beyond(builder: &SharedBuilder, least: &Dim) -> Vec<Dim> {
    let count = least.as_const().map_or(RUN_TIME_FACTORS, factor_count);
    let least = builder.dim(least);
    let root = least.cast(DType::F64).pow(1.0 / count as f64).ceil().cast(DType::I64);
    let others = root.pow(count as i64 - 1);
    let mut radices = vec![root.to_dim(); count - 1];
    radices.push(((least + others - 1) / others).to_dim());
    radices
}
