//! Every operation on every type, at the edges of its range.

use tenon_te::{BinaryOp, CompareOp, Expr, UnaryOp, approx, compute, placeholder};

use super::*;

fn edge_values(dtype: DType) -> Vec<Scalar> {
    let floats = [
        0.0,
        -0.0,
        0.5,
        -1.5,
        2.5,
        1e-40,
        88.5,
        -100.0,
        255.5,
        65519.0,
        3e9,
        -3e9,
        1e20,
        f64::INFINITY,
        f64::NEG_INFINITY,
        f64::NAN,
    ];
    let integers =
        [1, -1, 2, 7, -7, 8, 31, 32, 64, 127, 200, -32768, 0x1234_5678, 1 << 31, i64::MIN + 1];
    floats
        .map(Scalar::from)
        .into_iter()
        .chain(integers.map(Scalar::from))
        .map(|value| value.cast(dtype))
        .collect()
}

type Expressions<'a> = &'a dyn Fn(&Expr, &Expr) -> Vec<(Expr, DType)>;

/// Applies each expression to all pairs of edge values.
fn check(dtype: DType, tolerance: f64, expressions: Expressions) {
    let values = edge_values(dtype);
    let count = values.len() * values.len();
    let [a, b] = ["a", "b"].map(|name| placeholder(name, &[count.into()], dtype));
    let firsts =
        Array::from_fn(dtype, &[count], |position| values[position / values.len()]).unwrap();
    let seconds =
        Array::from_fn(dtype, &[count], |position| values[position % values.len()]).unwrap();
    let sample = expressions(&a.at(&[Index::ZERO]), &b.at(&[Index::ZERO]));
    for (number, (_, result)) in sample.iter().enumerate() {
        let out = compute("out", a.shape(), *result, |i| {
            expressions(&a.at(i), &b.at(i)).swap_remove(number).0
        });
        let computation = Computation::new(&[a.clone(), b.clone()], &[out]);
        for generator in generators_with_blocks().filter(|own| own.target().isa != Isa::Avx2) {
            let program = automatic(&computation, generator.target()).lower().unwrap();
            generator.listing(&program).unwrap();
        }
        let context = |target: &Target| format!("{}: {computation}", target.isa);
        for target in targets() {
            let kernel = compile(&automatic(&computation, &target), &target);
            assert_matches(
                &kernel,
                &computation,
                &[firsts.clone(), seconds.clone()],
                &Bindings::new(),
                tolerance,
                &|| context(&target),
            );
        }
    }
}

#[test]
fn unary_operations() {
    for &dtype in DType::COMMON {
        let x = placeholder("x", &[], dtype).at(&[]);
        let (approximate, exact): (Vec<UnaryOp>, Vec<UnaryOp>) =
            (UnaryOp::ALL.iter().filter(|op| op.accepts(dtype)))
                .partition(|&&op| approx::approximate(&x.unary(op)).is_some());
        check(dtype, 0.0, &|a, _| exact.iter().map(|&op| (a.unary(op), dtype)).collect());
        let tolerance = match dtype {
            DType::F16 => 1e-3,
            DType::F64 => 2e-15,
            _ => 1e-6,
        };
        check(dtype, tolerance, &|a, _| {
            approximate.iter().map(|&op| (a.unary(op), dtype)).collect()
        });
    }
}

#[test]
fn binary_operations() {
    for &dtype in DType::COMMON {
        let ops = || BinaryOp::ALL.iter().filter(|&&op| op.accepts(dtype) && op != BinaryOp::Scale);
        check(dtype, 0.0, &|a, b| ops().map(|&op| (a.binary(op, b), dtype)).collect());
    }
}

#[test]
fn operations_with_a_constant() {
    for &dtype in DType::COMMON {
        let ops = [BinaryOp::Min, BinaryOp::Max, BinaryOp::Shl, BinaryOp::Shr]
            .into_iter()
            .filter(|op| op.accepts(dtype));
        let pairs: Vec<_> =
            ops.flat_map(|op| [0.0, -0.0, 3.0, f64::NAN].map(|constant| (op, constant))).collect();
        check(dtype, 0.0, &|a, _| {
            pairs.iter().map(|&(op, constant)| (a.binary(op, constant), dtype)).collect()
        });
    }
}

#[test]
fn comparisons_and_choices() {
    use CompareOp::*;
    for &dtype in DType::COMMON {
        check(dtype, 0.0, &|a, b| {
            let chosen = (Expr::select(a.compare(Lt, b), b.clone(), a.literal(1.0)), dtype);
            [Eq, Ne, Lt, Le, Gt, Ge]
                .map(|op| (a.compare(op, b), DType::Bool))
                .into_iter()
                .chain([chosen])
                .collect()
        });
    }
}

#[test]
fn casts() {
    for &dtype in DType::ALL {
        check(dtype, 0.0, &|a, _| DType::ALL.iter().map(|&to| (a.cast(to), to)).collect());
    }
}
