//! The inputs and outputs of a model, and the values that they take.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use tenon_codegen::Symbols;
use tenon_lower::planning::tensor_type;
use tenon_runtime::plan;
use tenon_te::{Bindings, Var};

use crate::{Dim, Error, InputError, TensorType, Type, View};

/// An input or output of a model: always one tensor.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name. The fields of a tuple parameter `%t` are `t.0`, `t.1` and so on, and results
    /// that have no names are `out0`, `out1` and so on.
    pub name: String,
    /// Its type, which may have symbolic dimensions.
    pub ty: TensorType,
}

impl Port {
    /// Appends a port for each tensor in `ty`.
    pub(crate) fn collect(name: &str, ty: &Type, ports: &mut Vec<Port>) {
        match ty {
            Type::Tensor(ty) => ports.push(Port { name: name.to_owned(), ty: ty.clone() }),
            _ => (0..)
                .zip(ty.parts())
                .for_each(|(i, ty)| Self::collect(&format!("{name}.{i}"), ty, ports)),
        }
    }

    /// The same for a plan.
    pub(crate) fn numbered(&self, symbols: &Symbols) -> plan::Port {
        plan::Port { name: self.name.clone(), ty: tensor_type(&self.ty, symbols) }
    }

    /// Checks that `value` fits, and gives values to the symbols that it determines.
    pub(crate) fn accept<'a>(
        &self,
        value: impl Into<View<'a>>,
        bindings: &mut Bindings,
    ) -> Result<(), Error> {
        let (value, name, expected) = (value.into(), || self.name.clone(), &self.ty);
        let (found, shape) = (value.dtype(), value.shape());
        if found != expected.dtype {
            return Err(
                InputError::ElementType { name: name(), expected: expected.dtype, found }.into()
            );
        }
        let symbols = Symbols::default();
        let ty = tensor_type(expected, &symbols);
        let fits = |bindings: &mut Bindings| {
            let mut numbered = symbols.of_symbols(bindings);
            ty.bind(shape, &mut numbered);
            *bindings = symbols.of_vars(&numbered);
            ty.admits(shape, &numbered)
        };
        if fits(bindings) {
            return Ok(());
        }
        let mut alone = Bindings::new();
        let fits_alone = fits(&mut alone);
        let conflict = expected.shape.iter().flat_map(Dim::vars).find_map(|symbol| {
            let earlier =
                bindings.get(&symbol).filter(|&earlier| Some(earlier) != alone.get(&symbol))?;
            Some((symbol.name().to_owned(), earlier))
        });
        let (name, expected, found) =
            (name(), expected.clone(), TensorType::new(shape.iter().copied(), found));
        Err(match conflict.filter(|_| fits_alone) {
            Some((dimension, value)) => {
                InputError::Dimension { name, expected, found, dimension, value }
            }
            None => InputError::Shape { name, expected, found },
        }
        .into())
    }
}

/// The named dimensions of some ports, in order of name.
pub(crate) fn dimensions(ports: &[Port]) -> Vec<String> {
    let symbols = ports.iter().flat_map(|port| &port.ty.shape).flat_map(Dim::vars);
    let names: BTreeSet<_> =
        symbols.filter(Var::is_named).map(|own| own.name().to_owned()).collect();
    names.into_iter().collect()
}

/// Puts named values in the order of `ports`.
pub(crate) fn by_position<S: AsRef<str>, T: Clone>(
    ports: &[Port],
    named: impl IntoIterator<Item = (S, T)>,
) -> Result<Vec<Option<T>>, Error> {
    let positions: FxHashMap<&str, usize> = ports.iter().map(|port| &*port.name).zip(0..).collect();
    let mut values = vec![None; ports.len()];
    for (name, value) in named {
        let name = name.as_ref();
        let Some(&position) = positions.get(name) else {
            let known = ports.iter().map(|port| port.name.clone()).collect();
            return Err(InputError::Unknown { kind: "input", name: name.to_owned(), known }.into());
        };
        if values[position].replace(value).is_some() {
            return Err(InputError::Repeated { name: name.to_owned() }.into());
        }
    }
    Ok(values)
}

/// The values, if there is one for every port.
pub(crate) fn all_given<T>(ports: &[Port], values: Vec<Option<T>>) -> Result<Vec<T>, Error> {
    let missing = ports.iter().zip(&values).filter(|(_, value)| value.is_none());
    let names: Vec<_> = missing.map(|(port, _)| port.name.clone()).collect();
    if names.is_empty() {
        Ok(values.into_iter().flatten().collect())
    } else {
        Err(InputError::Missing { names }.into())
    }
}

pub(crate) fn check_count<P>(ports: &[P], found: usize) -> Result<(), InputError> {
    let expected = ports.len();
    if found == expected { Ok(()) } else { Err(InputError::Count { expected, found }) }
}
