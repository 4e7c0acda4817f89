//! What several families of converters build on.

pub(crate) mod activations;
pub(crate) mod arithmetic;
pub(crate) mod axes;
pub(crate) mod lookup;
pub(crate) mod loops;
pub(crate) mod quantized;
pub(crate) mod sequences;
pub(crate) mod subgraphs;
pub(crate) mod windows;
