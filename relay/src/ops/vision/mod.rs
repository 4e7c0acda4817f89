//! Reading images at points that come from data, and choosing among boxes.

mod anchors;
mod detection;
mod grid;
mod interpolation;
mod neighbourhoods;
mod regions;
mod reorg;

pub use interpolation::*;

/// Why the operators of detection have no gradient.
const CHOOSES: &str = "it chooses among boxes";

operators! {
    anchors,
    detection,
    grid,
    neighbourhoods,
    regions,
    reorg,
}
