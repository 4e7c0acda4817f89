//! The built-in operators. Each file holds an operator or a family, with all that there is to say
//! about it: attributes, relation, compute or expansion, gradient, documentation and examples.

/// Exports what each of these modules defines, and registers its operators.
macro_rules! operators {
    ($($module:ident,)*) => {
        $(
            #[allow(unused_imports, reason = "no other crate may need what a module has")]
            pub use $module::*;
        )*

        pub(crate) fn register(registry: &mut crate::Registry) {
            $($module::register(registry);)*
        }
    };
}

mod block_matmul;
mod dynamic;
mod einsum;
mod elementwise;
mod forest;
mod nn;
pub mod prelude;
mod qnn;
mod random;
mod reduce;
mod resampling;
mod resize;
mod search;
mod sequential;
mod shape;
mod shorthand;
mod signal;
pub(crate) mod value;
mod vision;

pub use resampling::*;

use crate::Registry;

operators! {
    block_matmul,
    dynamic,
    einsum,
    elementwise,
    forest,
    nn,
    qnn,
    random,
    reduce,
    resize,
    search,
    sequential,
    shape,
    signal,
    vision,
}

impl Registry {
    /// A registry of the built-in operators.
    pub fn new() -> Self {
        let mut registry = Self::empty();
        register(&mut registry);
        registry
    }
}

impl Default for Registry {
    fn default() -> Self {
        Self::new()
    }
}
