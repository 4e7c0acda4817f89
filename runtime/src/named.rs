//! Stores the enums of `tenon-tensor` by their names, which outlast their numbering.

use serde::{Deserialize, Deserializer, Serializer, de};
use tenon_tensor::{DType, Isa};

pub trait Named: Copy + std::fmt::Display {
    fn from_name(name: &str) -> Option<Self>;
}

impl Named for DType {
    fn from_name(name: &str) -> Option<Self> {
        DType::from_name(name)
    }
}

impl Named for Isa {
    fn from_name(name: &str) -> Option<Self> {
        Isa::from_name(name)
    }
}

pub fn serialize<S: Serializer>(value: &impl Named, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}

pub fn deserialize<'a, T: Named, D: Deserializer<'a>>(from: D) -> Result<T, D::Error> {
    let name = <&str>::deserialize(from)?;
    T::from_name(name).ok_or_else(|| de::Error::custom(format!("{name:?} is unknown")))
}
