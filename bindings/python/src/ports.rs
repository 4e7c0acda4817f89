//! Inputs and outputs, as the tuples that the package makes its `Port`s of.

use pyo3::prelude::*;
use tenon::{Dim, Signature, ValuePort, ValueType};

/// A number, or the name or formula of an extent that varies.
#[derive(IntoPyObject)]
pub enum Extent {
    Number(i64),
    Name(String),
}

/// A name, a type, and a shape if that is a tensor's whose rank is known.
pub type Port = (String, String, Option<Vec<Option<Extent>>>);

fn extent(dim: &Dim) -> Option<Extent> {
    let is_named = dim.vars().into_iter().all(|own| own.is_named());
    dim.as_const().map(Extent::Number).or_else(|| is_named.then(|| Extent::Name(dim.to_string())))
}

fn type_name(ty: &ValueType) -> String {
    match ty {
        ValueType::Tensor { dtype, .. } => dtype.to_string(),
        ValueType::Sequence(element) => format!("sequence({})", type_name(element)),
        ValueType::Map { key, value } => format!("map({key}, {value})"),
        ValueType::Optional(element) => format!("optional({})", type_name(element)),
        _ => "unknown".to_owned(),
    }
}

pub fn of_tensor(tenon::Port { name, ty, .. }: &tenon::Port) -> Port {
    (name.clone(), ty.dtype.to_string(), Some(ty.shape.iter().map(extent).collect()))
}

/// The inputs and the outputs.
pub fn described(signature: &Signature) -> [Vec<Port>; 2] {
    let port = |ValuePort { name, ty, .. }: &ValuePort| {
        let shape = match ty {
            ValueType::Tensor { shape: Some(shape), .. } => {
                Some(shape.iter().map(extent).collect())
            }
            _ => None,
        };
        (name.clone(), type_name(ty), shape)
    };
    [&signature.inputs, &signature.outputs].map(|ports| ports.iter().map(port).collect())
}
