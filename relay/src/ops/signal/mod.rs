//! Fourier transforms.

mod fourier;
mod spectra;

pub use fourier::*;

operators! {
    spectra,
}
