//! Reading images at points that come from data, and choosing among boxes.

mod detection;
mod grid;
mod interpolation;
mod regions;

pub use interpolation::*;

operators! {
    detection,
    grid,
    regions,
}
