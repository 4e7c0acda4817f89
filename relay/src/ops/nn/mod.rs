//! The layers of neural networks.

mod adaptive_pool;
mod attention;
mod bias;
mod cache;
mod conv;
mod conv_transpose;
mod deformable;
mod dilate;
mod fifo_buffer;
mod layout;
mod leaky_relu;
mod likelihood;
mod matmul;
mod norm;
mod pool;
mod pool_gradient;
mod rearrange;
mod routed;
mod softmax;
mod space_batch;
mod sparse;
mod window;

pub use layout::*;
pub use window::*;

operators! {
    adaptive_pool,
    attention,
    bias,
    cache,
    conv,
    conv_transpose,
    deformable,
    dilate,
    fifo_buffer,
    leaky_relu,
    likelihood,
    matmul,
    norm,
    pool,
    pool_gradient,
    rearrange,
    routed,
    softmax,
    space_batch,
    sparse,
}
