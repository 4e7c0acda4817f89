//! The layers of neural networks.

mod adaptive_pool;
mod attention;
mod bias;
mod conv;
mod conv_transpose;
mod layout;
mod leaky_relu;
mod matmul;
mod norm;
mod pool;
mod rearrange;
mod softmax;
mod window;

pub use adaptive_pool::*;
pub use attention::*;
pub use bias::*;
pub use conv::*;
pub use conv_transpose::*;
pub use layout::*;
pub use leaky_relu::*;
pub use matmul::*;
pub use norm::*;
pub use pool::*;
pub use rearrange::*;
pub use softmax::*;
pub use window::*;

pub(super) fn register(registry: &mut crate::Registry) {
    adaptive_pool::register(registry);
    attention::register(registry);
    bias::register(registry);
    conv::register(registry);
    conv_transpose::register(registry);
    leaky_relu::register(registry);
    matmul::register(registry);
    norm::register(registry);
    pool::register(registry);
    rearrange::register(registry);
    softmax::register(registry);
}
