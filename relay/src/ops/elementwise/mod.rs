//! Operators that work on each element by itself.

mod annotation;
mod binary;
mod cast;
mod clip;
mod nan_to_num;
mod select;
mod unary;

operators! {
    annotation,
    binary,
    cast,
    clip,
    nan_to_num,
    select,
    unary,
}
