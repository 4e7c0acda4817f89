//! Seeded inputs that keep a network's values finite.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon_te::{Array, Bindings, Scalar};

use crate::{Error, Port};

/// Fills the gaps in `given`, which has an entry for each port. A symbol has the value that a given
/// input or `dimensions` has for it, or else 1.
pub(crate) fn fill(
    ports: &[Port],
    given: Vec<Option<Array>>,
    mut dimensions: Bindings,
    seed: u64,
) -> Result<Vec<Array>, Error> {
    for (port, array) in ports.iter().zip(&given) {
        array.iter().try_for_each(|array| port.accept(array, &mut dimensions))?;
    }
    let mut rng = StdRng::seed_from_u64(seed);
    let extent = |dim: &crate::Dim| {
        let value = dim.eval_with(&|symbol| dimensions.get(symbol).or(Some(1)));
        value.and_then(|value| usize::try_from(value).ok()).unwrap_or(0)
    };
    let value = |(port, given): (&Port, Option<Array>)| {
        let shape: Vec<usize> = port.ty.shape.iter().map(extent).collect();
        given.map_or_else(|| random_array(port, &shape, &mut rng), Ok)
    };
    ports.iter().zip(given).map(value).collect()
}

fn random_array(port: &Port, shape: &[usize], rng: &mut StdRng) -> Result<Array, Error> {
    // The fan-in of a weight whose outputs come first. In other layouts this is usually more than
    // the true figure, which only makes values smaller.
    let fan_in = shape.iter().skip(1).map(|&extent| extent as f64).product::<f64>();
    let bound = (3.0 / fan_in.max(1.0)).sqrt();
    let element = |_| -> Scalar {
        match shape.len() {
            _ if !port.ty.dtype.is_float() => rng.random::<bool>().into(),
            // A vector may be a variance or a scale.
            0 | 1 => rng.random_range(0.5..1.0f64).into(),
            _ => rng.random_range(-bound..bound).into(),
        }
    };
    Ok(Array::from_fn(port.ty.dtype, shape, element)?)
}
