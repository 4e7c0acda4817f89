//! The steps of optimisers.

use crate::converter::prelude::*;

/// Applies `step` to each tensor with its `N - 1` companions, the first of which is its gradient. It is
/// given the rate and the count of earlier steps too, and gives the next tensor and its next states.
fn optimize<'f, const N: usize>(
    n: &Node<'f>,
    step: impl Fn([Value<'f>; 2], [Value<'f>; N]) -> Vec<Value<'f>>,
) -> Many<'f> {
    let operands = n.inputs_from(2);
    let count = operands.len() / N;
    require!(
        count > 0 && operands.len() == count * N,
        "it needs {N} inputs for each tensor that it changes"
    );
    let stepped = |tensor: usize| {
        let mut own: [Value; N] = std::array::from_fn(|role| operands[role * count + tensor]);
        own[1] = own[0] * n.float_or("norm_coefficient", 0.0) + own[1];
        step([0, 1].map(|input| n.input(input).reshape(&[]).cast(own[0].dtype())), own)
    };
    let results: Vec<_> = (0..count).map(stepped).collect();
    Ok((0..N - 1).flat_map(|role| results.iter().map(move |own| own[role])).collect())
}

fn adagrad<'f>(n: &Node<'f>) -> Many<'f> {
    optimize(n, |[rate, steps], [x, gradient, squares]| {
        let rate = rate / (steps * n.float_or("decay_factor", 0.0) + 1.0);
        let squares = squares + gradient * gradient;
        vec![x - rate * gradient / (squares.sqrt() + n.float_or("epsilon", 1e-6)), squares]
    })
}

fn adam<'f>(n: &Node<'f>) -> Many<'f> {
    let (alpha, beta) = (n.float_or("alpha", 0.9), n.float_or("beta", 0.999));
    optimize(n, |[rate, steps], [x, gradient, mean, squares]| {
        let mean = mean * alpha + gradient * (1.0 - alpha);
        let squares = squares * beta + gradient * gradient * (1.0 - beta);
        // A power near 1 would lose its digits in `float32`.
        let [first, second] = [alpha, beta].map(|decay| {
            let steps = steps.cast(DType::F64);
            (1.0 - steps.like(decay).pow(steps)).cast(x.dtype())
        });
        let rate = steps.gt(0.0).select(rate * second.sqrt() / first, rate);
        let next = x - rate * mean / (squares.sqrt() + n.float_or("epsilon", 1e-6));
        vec![next * (1.0 - n.float_or("norm_coefficient_post", 0.0)), mean, squares]
    })
}

fn momentum<'f>(n: &Node<'f>) -> Many<'f> {
    let (alpha, beta) = (n.required("alpha", Node::float)?, n.required("beta", Node::float)?);
    let looks_ahead = n.choice("mode", &[("standard", false), ("nesterov", true)]);
    optimize(n, |[rate, steps], [x, gradient, velocity]| {
        let velocity = velocity * alpha + steps.gt(0.0).select(x.like(beta), 1.0) * gradient;
        vec![x - rate * if looks_ahead { gradient + velocity * alpha } else { velocity }, velocity]
    })
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Adagrad", 1, "decay_factor epsilon norm_coefficient", adagrad),
    many("Adam", 1, "alpha beta epsilon norm_coefficient norm_coefficient_post", adam),
    many("Momentum", 1, "alpha beta mode norm_coefficient", momentum),
];
