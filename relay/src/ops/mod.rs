//! The built-in operators. Each file holds an operator or a family, with all that there is to say
//! about it: attributes, relation, compute or expansion, gradient, documentation and examples.

mod elementwise;
pub(crate) mod prelude;
mod reduce;
mod shape;

pub use elementwise::*;
pub use reduce::*;
pub use shape::*;

pub(crate) fn register(registry: &mut crate::Registry) {
    elementwise::register(registry);
    reduce::register(registry);
    shape::register(registry);
}
