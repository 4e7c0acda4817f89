//! Between symbolic shapes and actual ones.

use tenon_relay::{Dim, Type};
use tenon_te::Bindings;

use super::Value;

/// Gives a value to each symbol without one that an extent determines, as 6 does for `2 * n`.
pub(crate) fn bind_shape(dims: &[Dim], extents: &[usize], bindings: &mut Bindings) {
    for (dim, &extent) in dims.iter().zip(extents).filter(|(dim, _)| dim.as_const().is_none()) {
        if let Some(symbol) = dim.as_var() {
            bindings.bind(symbol.clone(), bindings.get(symbol).unwrap_or(extent as i64));
            continue;
        }
        let mut open = dim.vars();
        open.retain(|symbol| bindings.get(symbol).is_none());
        let [symbol] = &open[..] else { continue };
        let solution = dim.linear_in(symbol).and_then(|(factor, rest)| {
            (extent as i64).checked_sub(rest.eval(bindings)?)?.checked_div(factor.eval(bindings)?)
        });
        if let Some(value) = solution.filter(|&value| value >= 0) {
            bindings.bind(symbol.clone(), value);
        }
    }
}

/// Whether `dims` come to `extents`.
pub(crate) fn has_shape(dims: &[Dim], extents: &[usize], bindings: &Bindings) -> bool {
    dims.len() == extents.len()
        && dims.iter().zip(extents).all(|(dim, &extent)| dim.eval(bindings) == Some(extent as i64))
}

/// [`bind_shape`] for each tensor of a value.
pub(super) fn bind_value(ty: &Type, value: &Value, bindings: &mut Bindings) {
    match (ty, value) {
        (Type::Tensor(tensor), Value::Tensor(array)) => {
            bind_shape(&tensor.shape, array.shape(), bindings)
        }
        (Type::Tuple(types), _) => {
            types
                .iter()
                .zip(value.fields())
                .for_each(|(ty, field)| bind_value(ty, field, bindings));
        }
        _ => {}
    }
}
