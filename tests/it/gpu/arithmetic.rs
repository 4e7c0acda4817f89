//! Each scalar operation means on the device what it means on the processor, at the edges too.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon::te::{self, BinaryOp, CompareOp, Computation, Expr, Kernel, Schedule, UnaryOp};
use tenon::testing::{Tolerance, compare};
use tenon::{Array, DType, Scalar};

use super::on_gpu;

const TYPES: [DType; 11] = {
    use DType::*;
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32]
};

/// Every pair of edge values, then pairs of random bits.
fn operands(dtype: DType) -> [Array; 2] {
    let tiny = f64::from(f32::MIN_POSITIVE);
    let sizes = [
        0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 8.0, 31.0, 32.0, 64.0, 255.5, 65504.0, 65520.0,
        6e-8, 3e-8,
    ];
    let extremes = [
        1.5e-45,
        tiny * 0.75,
        tiny,
        tiny * 1.5,
        2e-30,
        8388609.0,
        2.2e9,
        4.3e9,
        1e19,
        3.4e38,
        f64::INFINITY,
        f64::NAN,
    ];
    let signed = sizes.into_iter().chain(extremes).flat_map(|size| [size, -size]);
    let edges: Vec<_> = signed.map(|value| Scalar::from_f64(dtype, value)).collect();
    let mut numbers = StdRng::seed_from_u64(1);
    let mut pairs: Vec<[Scalar; 2]> =
        edges.iter().flat_map(|&a| edges.iter().map(move |&b| [a, b])).collect();
    for _ in 0..20_000 {
        // Some have small exponents, and some are close together.
        let mask = [u64::MAX, u64::MAX, 0x81ff_ffff, 0xffff][numbers.random_range(0..4)];
        let first = numbers.random::<u64>() & mask;
        let second =
            numbers.random::<u64>() & [u64::MAX, mask, 0x83ff_ffff][numbers.random_range(0..3)];
        pairs.push([first, first ^ second].map(|bits| Scalar::from_bits(dtype, bits)));
    }
    [0, 1].map(|side| Array::from_fn(dtype, &[pairs.len()], |at| pairs[at][side]).unwrap())
}

type Operation = Box<dyn Fn(Expr, Expr) -> Expr>;

/// What the device and the interpreter make of an operation.
fn both(inputs: &[Array; 2], operation: &Operation, stored: Option<DType>) -> [Array; 2] {
    let [a, b] = ["a", "b"].map(|name| te::placeholder(name, [inputs[0].len()], inputs[0].dtype()));
    let dtype = stored.unwrap_or(operation(a.read([0]), b.read([0])).dtype());
    let y = te::compute("y", a.shape(), dtype, |i| operation(a.at(i), b.at(i)));
    let computation = Computation::new(&[a, b], &[y]);
    let kernel = Kernel::compile(&Schedule::new(&computation).unwrap(), &on_gpu()).unwrap();
    let expected = tenon_te::interp::run(&computation, inputs, &Default::default()).unwrap();
    [kernel.run(inputs).unwrap().remove(0), expected[0].clone()]
}

#[test]
fn exact_operations_give_the_same_bits() {
    let mut failures = Vec::new();
    for dtype in TYPES {
        let (inputs, held) = (operands(dtype), dtype.arithmetic());
        let mut all: Vec<(String, Operation, Option<DType>)> = Vec::new();
        for &op in
            UnaryOp::ALL.iter().take_while(|&&op| op != UnaryOp::Exp).filter(|op| op.accepts(held))
        {
            all.push((format!("{op:?}"), Box::new(move |a, _| a.unary(op)), Some(dtype)));
        }
        let is_exact =
            |op: BinaryOp| !dtype.is_float() || !matches!(op, BinaryOp::Pow | BinaryOp::Scale);
        for &op in BinaryOp::ALL.iter().filter(|&&op| op.accepts(held) && is_exact(op)) {
            all.push((format!("{op:?}"), Box::new(move |a, b| a.binary(op, b)), Some(dtype)));
        }
        for op in [CompareOp::Eq, CompareOp::Ne, CompareOp::Lt, CompareOp::Ge] {
            all.push((format!("{op:?}"), Box::new(move |a, b| a.compare(op, b)), None));
        }
        for to in TYPES {
            all.push((format!("cast to {to}"), Box::new(move |a, _| a.cast(to)), Some(to)));
        }
        if dtype == DType::F32 {
            all.push(("a * 0".into(), Box::new(|a, _| a * 0.0), None));
            all.push(("a - a".into(), Box::new(|a, _| &a - &a), None));
            all.push(("a + b - b".into(), Box::new(|a, b| a + &b - b), None));
            all.push(("a + 1e8 - 1e8".into(), Box::new(|a, _| a + 1e8 - 1e8), None));
            all.push(("a * b + a".into(), Box::new(|a, b| &a * b + a), None));
        }
        for (name, operation, stored) in &all {
            let [found, expected] = both(&inputs, operation, *stored);
            let differs = |&at: &usize| {
                let [found, expected] = [&found, &expected].map(|own| own.get(at));
                found != expected && !(found.to_f64().is_nan() && expected.to_f64().is_nan())
            };
            failures.extend((0..found.len()).find(differs).map(|at| {
                let [a, b, found, expected] =
                    [&inputs[0], &inputs[1], &found, &expected].map(|own| own.get(at));
                format!("{name} of {a:?} and {b} is {found}, not {expected}")
            }));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn functions_stay_within_their_stated_errors() {
    use UnaryOp::*;
    let (inputs, mut failures) = (operands(DType::F32), Vec::new());
    for (op, ulps) in
        [(Exp, 2), (Log, 2), (Expm1, 4), (Log1p, 4), (Tanh, 8), (Erf, 8), (Sin, 4), (Cos, 4)]
    {
        let [found, _] =
            both(&inputs, &(Box::new(move |a: Expr, _| a.unary(op)) as Operation), None);
        let is_off = |&at: &usize| {
            let found: f32 = found.get(at).get();
            let exact: f32 = op.apply(inputs[0].get(at).cast(DType::F64)).get();
            let is_close = found.to_bits().abs_diff(exact.to_bits()) <= ulps
                && found.is_finite() == exact.is_finite();
            !(is_close
                || found.is_nan() && exact.is_nan()
                || matches!(op, Sin | Cos) && (found - exact).abs() <= 5e-11)
        };
        let off = (0..found.len()).find(is_off);
        failures
            .extend(off.map(|at| format!("{op:?} of {} is {}", inputs[0].get(at), found.get(at))));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn a_reduction_across_threads_passes_nan_and_orders_zeros() {
    let model = crate::support::parse(
        "fn (%x: Tensor[(4, 300), float32]) { (max(%x, axis=1), min(%x, axis=1), sum(%x, axis=1)) }",
    );
    let mut x = vec![-0f32; 1200];
    (x[299], x[300 + 131], x[600 + 7], x[900 + 1], x[900 + 250]) =
        (f32::NAN, 0.0, f32::INFINITY, f32::INFINITY, f32::NEG_INFINITY);
    let found =
        model.compile(&on_gpu()).unwrap().run(&[Array::from_vec(&[4, 300], x).unwrap()]).unwrap();
    let expected = crate::support::tensors(
        "([nanf, 0f, inff, inff], [nanf, -0f, -0f, -inff], [nanf, 0f, inff, nanf])",
    );
    compare(&found, &expected, Tolerance::Exact).unwrap();
}
