//! Tables of constant tensors.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tenon_tensor::Array;

/// Tensors that are named by their positions. Only their count is serialised: a file keeps their
/// elements apart, where they can be read or mapped in one piece.
#[derive(Default)]
pub struct Constants(pub Vec<Array>);

impl Constants {
    /// Adds one, and gives its position.
    pub fn push(&mut self, array: Array) -> usize {
        self.0.push(array);
        self.0.len() - 1
    }

    /// What stands where a tensor is not needed, or not there yet.
    pub(crate) fn blank() -> Array {
        Array::scalar(false)
    }
}

impl Serialize for Constants {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.0.len().serialize(to)
    }
}

impl<'a> Deserialize<'a> for Constants {
    fn deserialize<D: Deserializer<'a>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(vec![Self::blank(); usize::deserialize(from)?]))
    }
}
