//! Quantised arithmetic: an integer q stands for the real number `(q - zero_point) * scale`.
//!
//! A scale is `float32` and a zero point is `int32`. Each is a scalar, or a vector along one axis.

mod arithmetic;
mod fixed_point;
mod functions;
mod layers;
mod simulated;

/// Why most of these have no gradient.
const INTEGERS: &str = "it works on integers";

operators! {
    arithmetic,
    fixed_point,
    functions,
    layers,
    simulated,
}
