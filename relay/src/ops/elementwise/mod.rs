//! Operators that work on each element by itself.

mod annotation;
mod binary;
mod cast;
mod clip;
mod nan_to_num;
mod select;
mod unary;

pub use annotation::*;
pub use binary::*;
pub use cast::*;
pub use clip::*;
pub use nan_to_num::*;
pub use select::*;
pub use unary::*;

pub(super) fn register(registry: &mut crate::Registry) {
    annotation::register(registry);
    binary::register(registry);
    cast::register(registry);
    clip::register(registry);
    nan_to_num::register(registry);
    select::register(registry);
    unary::register(registry);
}
