use super::*;
use crate::{Array, Bindings, Computation, Scalar, compute, interp, placeholder};

/// Numbers of all magnitudes, many of them moderate, and the special ones.
fn samples(dtype: DType, count: u64) -> Vec<Scalar> {
    let special = [0.0, 1.0, f64::INFINITY, f64::NAN, f32::MAX.into(), f64::MAX, 89.2, 710.2];
    let special = special.into_iter().flat_map(|x| [x, -x]);
    let scattered = |number: u64| number.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let moderate = (0..count)
        .map(|number| scattered(number) as i64 as f64 * 0.5f64.powi(53 + (number % 14) as i32));
    let any = (0..count).map(|number| scattered(number) >> (64 - 8 * dtype.size()));
    let numbers = special.chain(moderate).map(|x| Scalar::from_f64(dtype, x));
    numbers.chain(any.map(|bits| Scalar::from_bits(dtype, bits))).collect()
}

/// Holds the approximation of `function` to `bound` ULP of its value in `float64`, on these pairs.
fn check(pairs: &[[Scalar; 2]], function: impl Fn(Expr, Expr) -> Expr, bound: u64) {
    let (dtype, shape) = (pairs[0][0].dtype(), [pairs.len().into()]);
    let [x, y] = ["x", "y"].map(|name| placeholder(name, &shape, dtype));
    let found =
        compute("found", &shape, dtype, |i| approximate(&function(x.at(i), y.at(i))).unwrap());
    let exact = compute("exact", &shape, dtype, |i| {
        function(x.at(i).cast(DType::F64), y.at(i).cast(DType::F64))
    });
    let inputs =
        [0, 1].map(|side| Array::from_fn(dtype, &[pairs.len()], |at| pairs[at][side]).unwrap());
    let name = function(x.at(&[0.into()]), y.at(&[0.into()]));
    let results =
        interp::run(&Computation::new(&[x, y], &[found, exact]), &inputs, &Bindings::new());
    let results = results.unwrap();
    for ((pair, found), exact) in pairs.iter().zip(results[0].scalars()).zip(results[1].scalars()) {
        let [x, a, b] = [pair[0], found, exact].map(Scalar::to_f64);
        let allowed = if x.is_infinite() || x == 0.0 { 0 } else { bound };
        let is_close = found.bits().abs_diff(exact.bits()) <= allowed;
        assert!(
            (is_close && a.is_infinite() == b.is_infinite()) || (a.is_nan() && b.is_nan()),
            "{name} of {pair:?} is {found}, not {exact}"
        );
    }
}

fn singly(dtype: DType, count: u64) -> Vec<[Scalar; 2]> {
    samples(dtype, count).into_iter().map(|x| [x; 2]).collect()
}

#[test]
fn functions_stay_within_their_bounds() {
    use UnaryOp::*;
    let of_both: [(&[UnaryOp], u64); 3] = [
        (&[Exp, Log, Log2], 2),
        (&[Expm1, Log1p, Sinh, Cosh, Asinh, Acosh, Atanh, Atan, Asin, Acos], 4),
        (&[Tanh], 8),
    ];
    let of_singles: [(&[UnaryOp], u64); 3] = [(&[Log10, Sin, Cos], 1), (&[Tan], 2), (&[Erf], 8)];
    for (dtype, lists) in [(DType::F32, of_both), (DType::F64, of_both), (DType::F32, of_singles)] {
        let pairs = singly(dtype, 1 << 18);
        for (ops, bound) in lists {
            ops.iter().for_each(|&op| check(&pairs, |x, _| x.unary(op), bound));
        }
    }
}

#[test]
fn constant_powers_stay_within_their_bound() {
    for (dtype, count) in [(DType::F32, 1 << 18), (DType::F64, 1 << 12)] {
        let pairs = singly(dtype, count);
        for exponent in (-4..=16).filter(|&quarters| quarters != 0).map(|n| f64::from(n) / 4.0) {
            check(&pairs, |x, _| x.binary(BinaryOp::Pow, exponent), 4);
        }
    }
}

#[test]
fn any_power_is_within_one_unit() {
    let mut values = samples(DType::F32, 300);
    values.extend([2f32, 3.0, -3.0, 0.5, -0.5, 16777215.0, 1.0000001, 1e-45].map(Scalar::from));
    let pairs: Vec<_> = values.iter().flat_map(|&x| values.iter().map(move |&y| [x, y])).collect();
    check(&pairs, |x, y| x.binary(BinaryOp::Pow, y), 1);
}

#[test]
fn whole_results_are_exact() {
    let pair = |x: f64, y: f64| [x, y].map(|own| Scalar::from_f64(DType::F32, own));
    let powers = (2..200).flat_map(|base| (0..24).map(move |n| (f64::from(base), f64::from(n))));
    let exact = powers.filter(|(base, n)| base.powf(*n) < 16777216.0).map(|(x, y)| pair(-x, y));
    check(&exact.collect::<Vec<_>>(), |x, y| x.binary(BinaryOp::Pow, y), 0);
    for (op, base, exponents) in [(UnaryOp::Log10, 10f64, 0..11), (UnaryOp::Log2, 2.0, -149..128)] {
        let pairs: Vec<_> = exponents.map(|n| pair(base.powi(n), 0.0)).collect();
        check(&pairs, |x, _| x.unary(op), 0);
    }
}

/// Each of `functions` at many `float32` numbers, which come first.
fn tabulated<const N: usize>(functions: [&dyn Fn(Expr) -> Expr; N]) -> Vec<(f64, [f64; N])> {
    let mut numbers = samples(DType::F32, 1 << 16);
    numbers.extend((8000..9000).flat_map(|n| [n, -n]).map(|n| Scalar::from(n as f32 / 100.0)));
    let (shape, count) = ([numbers.len().into()], numbers.len());
    let x = placeholder("x", &shape, DType::F32);
    let outputs = functions.map(|own| compute("y", &shape, DType::F32, |i| own(x.at(i))));
    let input = Array::from_fn(DType::F32, &[count], |at| numbers[at]).unwrap();
    let results = interp::run(&Computation::new(&[x], &outputs), &[input], &Bindings::new());
    let results = results.unwrap();
    let row = |at: usize| std::array::from_fn(|own| results[own].get(at).to_f64());
    (0..count).map(|at| (numbers[at].to_f64(), row(at))).collect()
}

#[test]
fn adding_one_to_an_exponential_changes_no_bit_of_it() {
    let together = |x: Expr| approximate(&(x.unary(UnaryOp::Exp) + 1.0)).unwrap();
    let apart = |x: Expr| approximate(&x.unary(UnaryOp::Exp)).unwrap() + 1.0;
    for (x, [a, b]) in tabulated([&together, &apart]) {
        assert!(a == b || (a.is_nan() && b.is_nan()), "{x}: {a} is not {b}");
    }
}

#[test]
fn weights_are_close_beside_the_greatest() {
    let halvings = [0, 16, 32];
    let [a, b, c] = halvings.map(|own| move |x: Expr| weight(&x, own));
    for (x, found) in tabulated([&a, &b, &c]).into_iter().filter(|(x, _)| *x <= 0.0 || x.is_nan()) {
        for (found, halvings) in found.into_iter().zip(halvings) {
            let (found, exact) = (found * 2f64.powi(halvings as i32), x.exp());
            // The multiple of ln 2 is rounded as coarsely as `x` is.
            let allowed = if x < -60.0 { exact } else { exact * (2.4e-7 - 7e-8 * x) };
            assert!(
                (found - exact).abs() <= allowed || (x.is_nan() && found.is_nan()),
                "{x}: {found}"
            );
        }
    }
}
