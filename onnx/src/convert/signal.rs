//! `DFT`, `STFT`, window functions and the mel filter bank.

use std::f64::consts::{LN_10, TAU};

use ops::Transform;

use crate::converter::prelude::*;

fn fourier<'f>(n: &Node<'f>, signal: Value<'f>, length: &Dim, transform: Transform) -> One<'f> {
    let parts = n.demand_integer(n.builder.dim(&signal.dim(-1)))?;
    Ok(ops::fourier(signal, parts, length, transform, true)?)
}

fn dft<'f>(n: &Node<'f>) -> One<'f> {
    let stated = n.optional(2).map(|axis| n.demand_integer(axis)).transpose()?.or(n.int("axis"));
    let axis = stated.unwrap_or(if n.opset < 20 { 1 } else { -2 });
    let signal = n.input(0);
    require!(signal.axis(axis) + 1 < signal.rank(), "the last axis holds parts, and not points");
    let signal = signal.move_axis(axis, -2);
    let transform = match (n.flag("inverse"), n.flag("onesided")) {
        (false, false) => Transform::Forward,
        (false, true) => Transform::ForwardToHalf,
        (true, false) => Transform::Inverse,
        (true, true) => Transform::InverseFromHalf,
    };
    let whole = if transform == Transform::InverseFromHalf {
        (signal.dim(-2) - 1) * 2
    } else {
        signal.dim(-2)
    };
    let length = n.optional(1).map_or(whole, |stated| n.positive_length("dft_length", stated));
    Ok(fourier(n, signal, &length, transform)?.move_axis(-2, axis))
}

fn stft<'f>(n: &Node<'f>) -> One<'f> {
    let (signal, step, window) = (n.input(0), n.demand_integer(n.input(1))?, n.optional(2));
    let signal = if signal.rank() == 2 { signal.unsqueeze(2) } else { signal };
    let stated = n.optional(3).map(|stated| n.positive_length("frame_length", stated));
    let length = window.map(Value::size).or(stated.clone()).unwrap_or(signal.dim(1));
    let count = ops::Window::for_each_axis(std::slice::from_ref(&length), &[step], &[], &[])?[0]
        .count(&signal.dim(1), false);
    let places = n.builder.iota(&count).unsqueeze(1) * step + n.builder.iota(&length);
    let mut frames = signal.widen().take(places, 1);
    if let Some(window) = window {
        let window = window.reshape(&[stated.unwrap_or(length.clone())]);
        frames = frames * window.widen().reshape(&[length.clone(), Dim::ONE]);
    }
    let transform =
        if n.int("onesided") == Some(0) { Transform::Forward } else { Transform::ForwardToHalf };
    Ok(fourier(n, frames, &length, transform)?.cast(signal.dtype()))
}

/// The window whose terms are `coefficients[k] * cos(k * angle)`.
fn cosine_window<'f>(n: &Node<'f>, coefficients: &[f64]) -> One<'f> {
    let size = n.input(0).to_dim();
    let period = if n.int("periodic") == Some(0) { &size - 1 } else { size.clone() };
    let angles = n.builder.iota(&size).cast(DType::F64) * TAU / &period;
    let terms = (0..)
        .zip(coefficients)
        .map(|(multiple, &coefficient)| (angles * multiple as f64).cos() * coefficient);
    Ok(terms
        .fold(angles.like(0.0), |sum, term| sum + term)
        .cast(n.dtype("output_datatype").unwrap_or(DType::F32)))
}

fn hamming_window<'f>(n: &Node<'f>) -> One<'f> {
    let (alpha, beta) = if n.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    cosine_window(n, &[n.float_or("alpha", alpha), -n.float_or("beta", beta)])
}

fn mel_weight_matrix<'f>(n: &Node<'f>) -> One<'f> {
    const MELS_PER_DECADE: f64 = 2595.0;
    const BREAK_HERTZ: f64 = 700.0;
    let (bands, length) = (n.input(0).to_dim(), n.input(1).to_dim());
    let [rate, lowest, highest] = [2, 3, 4].map(|input| n.input(input).cast(DType::F64));
    let [lowest, highest] =
        [lowest, highest].map(|hertz| (hertz / BREAK_HERTZ).log1p() * (MELS_PER_DECADE / LN_10));
    let mels = n.builder.iota(&(&bands + 2)).cast(DType::F64)
        * ((highest - lowest) / &(&bands + 2))
        + lowest;
    let edges =
        ((mels * (LN_10 / MELS_PER_DECADE)).expm1() * BREAK_HERTZ * &(&length + 1) / rate).floor();
    let [left, centre, right] = [0, 1, 2].map(|first| edges.slice(0, first, &bands + first));
    let bin = n.builder.iota(&(length.floor_div(2) + 1)).cast(DType::F64).unsqueeze(1);
    let slope = bin.lt(centre).select(
        (bin - left) / (centre - left).maximum(1.0),
        (right - bin) / (right - centre).maximum(1.0),
    );
    Ok(bin
        .eq(centre)
        .select(bin.like(1.0), slope.maximum(0.0))
        .cast(n.dtype("output_datatype").unwrap_or(DType::F32)))
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    one("BlackmanWindow", 17, "output_datatype periodic", |n| cosine_window(n, &[0.42, -0.5, 0.08])),
    one("DFT", 17, "axis inverse onesided", dft),
    one("HammingWindow", 17, "alpha beta output_datatype periodic", hamming_window),
    one("HannWindow", 17, "output_datatype periodic", |n| cosine_window(n, &[0.5, -0.5])),
    one("MelWeightMatrix", 17, "output_datatype", mel_weight_matrix),
    one("STFT", 17, "onesided", stft),
];
