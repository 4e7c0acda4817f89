//! Operators that move elements about, or make them from nothing but a shape.

mod arange;
mod broadcast;
mod concatenate;
mod dimensions;
mod eye_like;
mod fill;
mod gather;
mod one_hot;
mod pad;
mod repeat;
mod reshape;
mod slice;
mod split;
mod squeeze;
mod transpose;

pub use arange::*;
pub use broadcast::*;
pub use concatenate::*;
pub use dimensions::*;
pub use eye_like::*;
pub use fill::*;
pub use gather::*;
pub use one_hot::*;
pub use pad::*;
pub use repeat::*;
pub use reshape::*;
pub use slice::*;
pub use split::*;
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
    one_hot::register(registry);
    pad::register(registry);
    repeat::register(registry);
    reshape::register(registry);
    slice::register(registry);
    split::register(registry);
    squeeze::register(registry);
    transpose::register(registry);
}
