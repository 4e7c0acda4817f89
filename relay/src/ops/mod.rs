//! The built-in operators. Each file holds an operator or a family, with all that there is to say
//! about it: attributes, relation, compute or expansion, gradient, documentation and examples.

mod block_matmul;
mod elementwise;
mod nn;
pub(crate) mod prelude;
mod qnn;
mod random;
mod reduce;
mod resize;
mod sequential;
mod shape;

pub use block_matmul::*;
pub use elementwise::*;
pub use nn::*;
pub use qnn::*;
pub use random::*;
pub use reduce::*;
pub use resize::*;
pub use sequential::*;
pub use shape::*;

pub(crate) fn register(registry: &mut crate::Registry) {
    block_matmul::register(registry);
    elementwise::register(registry);
    nn::register(registry);
    qnn::register(registry);
    random::register(registry);
    resize::register(registry);
    sequential::register(registry);
    reduce::register(registry);
    shape::register(registry);
}
