//! Operators that move elements about, or make them from nothing but a shape.

mod arange;
mod broadcast;
mod concatenate;
mod dimensions;
mod eye_like;
mod fill;
mod gather;
mod pad;
mod reshape;
mod slice;
mod squeeze;
mod transpose;

pub use arange::*;
pub use broadcast::*;
pub use concatenate::*;
pub use dimensions::*;
pub use eye_like::*;
pub use fill::*;
pub use gather::*;
pub use pad::*;
pub use reshape::*;
pub use slice::*;
pub use squeeze::*;
pub use transpose::*;

pub(super) fn register(registry: &mut crate::Registry) {
    arange::register(registry);
    broadcast::register(registry);
    concatenate::register(registry);
    dimensions::register(registry);
    eye_like::register(registry);
    fill::register(registry);
    gather::register(registry);
    pad::register(registry);
    reshape::register(registry);
    slice::register(registry);
    squeeze::register(registry);
    transpose::register(registry);
}
