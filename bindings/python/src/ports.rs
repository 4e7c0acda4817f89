//! Inputs and outputs, as the tuples that the package makes its `Port`s of.

use pyo3::prelude::*;
use tenon::Dim;

/// A number, or the name or formula of an extent that varies.
#[derive(IntoPyObject)]
pub enum Extent {
    Number(i64),
    Name(String),
}

/// A name, an element type, and a shape unless even the rank is open.
pub type Port = (String, String, Option<Vec<Option<Extent>>>);

fn extent(dim: &Dim) -> Option<Extent> {
    match dim.as_const() {
        Some(number) => Some(Extent::Number(number)),
        None => {
            dim.vars().into_iter().all(|own| own.is_named()).then(|| Extent::Name(dim.to_string()))
        }
    }
}

pub fn described(ports: &[tenon::Port]) -> Vec<Port> {
    let port = |tenon::Port { name, ty, .. }: &tenon::Port| {
        (name.clone(), ty.dtype.to_string(), Some(ty.shape.iter().map(extent).collect()))
    };
    ports.iter().map(port).collect()
}
