//! Types and origins, as a plan holds them.

use tenon_codegen::Symbols;
use tenon_relay::{Dim, Origin, TensorType, Type};
use tenon_runtime as runtime;
use tenon_runtime::plan::{self, Extent, Structure};

/// The type with its extents as formulas.
pub fn tensor_type(ty: &TensorType, symbols: &Symbols) -> plan::TensorType {
    let extent = |dim: &Dim| {
        let solution = |var| {
            let (factor, rest) = dim.linear_in(var)?;
            Some((symbols.symbol(var), symbols.formula(&factor), symbols.formula(&rest)))
        };
        Extent {
            formula: symbols.formula(dim),
            solutions: dim.vars().iter().filter_map(solution).collect(),
        }
    };
    plan::TensorType { dtype: ty.dtype, shape: ty.shape.iter().map(extent).collect() }
}

pub(super) fn structure(ty: &Type, symbols: &Symbols) -> Structure {
    match ty {
        Type::Tensor(ty) => Structure::Tensor(tensor_type(ty, symbols)),
        Type::Tuple(fields) => {
            Structure::Tuple(fields.iter().map(|ty| structure(ty, symbols)).collect())
        }
        _ => Structure::Opaque,
    }
}

/// The same place, in a form that can be saved.
pub fn origin(origin: &Origin) -> runtime::Origin {
    match origin {
        Origin::Text(span) => runtime::Origin::Text(span.start..span.end),
        Origin::Name(name) => runtime::Origin::Name(name.clone()),
        Origin::Code(line) => runtime::Origin::Code(line.to_string().into(), Some(line)),
        _ => runtime::Origin::Unknown,
    }
}
