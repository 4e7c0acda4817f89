//! Operators that move elements about, or make them from nothing but a shape.

mod arange;
mod broadcast;
mod check_index;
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

operators! {
    arange,
    broadcast,
    check_index,
    concatenate,
    dimensions,
    eye_like,
    fill,
    gather,
    one_hot,
    pad,
    repeat,
    reshape,
    slice,
    split,
    squeeze,
    transpose,
}
