//! Operators that rely on the order of the elements.

mod searchsorted;
mod unique;

operators! {
    searchsorted,
    unique,
}
