//! Operators that move elements about, or make them from nothing but a shape.

mod arange;
mod broadcast;
mod check_index;
mod concatenate;
mod coordinate_lists;
mod diagonals;
mod dimensions;
mod eye_like;
mod fill;
mod gather;
mod one_hot;
mod pad;
mod positions;
mod repeat;
mod reshape;
mod sequence;
mod slice;
mod sliding_window;
mod split;
mod squeeze;
mod strided_set;
mod transpose;

operators! {
    arange,
    broadcast,
    check_index,
    concatenate,
    coordinate_lists,
    diagonals,
    dimensions,
    eye_like,
    fill,
    gather,
    one_hot,
    pad,
    positions,
    repeat,
    reshape,
    sequence,
    slice,
    sliding_window,
    split,
    squeeze,
    strided_set,
    transpose,
}
