//! The passes between an optimised graph of primitives and its kernels, in the order they run:
//!
//! 1. `merge_siblings` joins the products that share an operand.
//! 2. `select` gives contractions their fast implementations, and carries their layouts along.
//! 3. `split_constants` sets aside what can be computed once, such as the packing of weights.
//! 4. `fuse` groups the calls, and the [`FusedCalls`] of each group become one kernel.
//!    `fuse_and_join` also has the parts of concatenations computed in place, and
//!    `feed_products` then moves the layer before a product into its kernel.
//!
//! [`append_in_place`] comes before all of them, on the whole module.

mod constants;
mod feed;
mod fuse;
mod fused;
mod fused_module;
mod join;
mod layout;
mod narrow;
mod select;
mod share;
mod siblings;
mod state;

pub(crate) use constants::{split_constants, unshare_rearrangements};
use feed::Feeder;
pub(crate) use feed::feed_products;
pub use fuse::Group;
pub(crate) use fuse::{fuse, unfused};
pub use fused::{FusedCalls, FusedCompute};
pub use fused_module::fused_module;
pub(crate) use join::fuse_and_join;
pub(crate) use join::{Joined, Part};
pub(crate) use narrow::narrow_products;
pub(crate) use select::select;
pub(crate) use siblings::merge_siblings;
pub use state::{append_in_place, with_axis_first};
