//! Vector code for every element type: division, conversions, strides, tails and reductions.

use tenon_te::{BinaryOp, Expr, Reducer, UnaryOp, Var, approx, compute, placeholder, reduce};

use super::*;

/// Scattered bits of every length, so that all magnitudes are there, and the ends of the range.
fn scattered(dtype: DType, count: usize, seed: u64) -> Array {
    let element = |position: usize| {
        let bits = (position as u64 + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match position {
            0 => Scalar::lowest(dtype),
            1 => Scalar::highest(dtype),
            _ if dtype.is_float() => Scalar::from_bits(dtype, bits >> (64 - 8 * dtype.size())),
            _ if dtype == DType::Bool => Scalar::from(bits >> 63 == 1),
            _ => Scalar::from_bits(
                dtype,
                (bits as i64 >> (position % 128).saturating_sub(64)) as u64,
            ),
        }
    };
    Array::from_fn(dtype, &[count], element).unwrap()
}

fn every_value(dtype: DType) -> Array {
    let count = 1 << (8 * dtype.size());
    Array::from_fn(dtype, &[count], |bits| Scalar::from_bits(dtype, bits as u64)).unwrap()
}

/// Holds scalar code and the default schedule to the interpreter. Code for the instruction sets that this processor
/// lacks is still made, and on each wide one, every loop that is called vectorized must be one.
fn check(computation: &Computation, runs: &[(Vec<Array>, Bindings)]) {
    for generator in generators_with_blocks() {
        let (target, isa) = (generator.target(), generator.target().isa);
        let program = automatic(computation, target).lower().unwrap();
        if program.to_string().contains("vectorized") {
            let listing = generator.listing(&program).unwrap();
            assert!(isa == Isa::Portable || listing.asm.contains("block u0"), "{isa}: {program}");
        }
    }
    for &isa in Isa::ALL.iter().filter(|&&isa| processor::supports(isa)) {
        let target = Target::new(isa);
        let schedule = automatic(computation, &target);
        let program = schedule.lower().unwrap();
        let scalar = (isa == Isa::Portable).then(|| Schedule::new(computation).unwrap());
        for schedule in scalar.iter().chain([&schedule]) {
            let (kernel, context) = (compile(schedule, &target), || format!("{isa}: {program}"));
            for (inputs, bindings) in runs {
                assert_matches(&kernel, computation, inputs, bindings, 0.0, &context);
            }
        }
    }
}

/// One output for each of `functions` of an element.
fn check_each(values: &Array, functions: &[impl Fn(Expr) -> (Expr, DType)]) {
    let x = placeholder("x", &[values.len().into()], values.dtype());
    for function in functions {
        let dtype = function(x.at(&[Index::ZERO])).1;
        let out = compute("out", x.shape(), dtype, |i| function(x.at(i)).0);
        let runs = [(vec![values.clone()], Bindings::new())];
        check(&Computation::new(std::slice::from_ref(&x), &[out]), &runs);
    }
}

fn integer_types() -> impl Iterator<Item = DType> {
    DType::COMMON.iter().copied().filter(|dtype| dtype.is_int())
}

#[test]
fn division_by_a_constant() {
    let divisors = [0, 1, -1, 3, -3, 4, 7, -7, 14, 127, -128, 641, 32767, 1 << 31, 0x1_0000_0007];
    for dtype in integer_types() {
        let values = if dtype.size() <= 2 { every_value(dtype) } else { scattered(dtype, 4099, 0) };
        let both = |divisor: i64| move |x: Expr| ((&x / divisor) ^ ((&x % divisor) << 1), dtype);
        let all = divisors.into_iter().chain([i64::MIN, i64::MAX]);
        check_each(&values, &all.map(both).collect::<Vec<_>>());
    }
}

#[test]
fn division_of_widened_numbers() {
    use DType::*;
    for (narrow, wide) in [(U8, U16), (I8, I16), (U8, I32), (U16, I32), (I16, I64), (U32, U64)] {
        let values = if narrow == U32 { scattered(U32, 999, 0) } else { every_value(narrow) };
        let mean = |(factor, divisor): (i64, i64)| {
            move |x: Expr| ((x.cast(wide) * factor + x.cast(wide) + 1) / divisor, wide)
        };
        check_each(&values, &[(0, 7), (2, 3), (8, 9), (300, 255), (-2, 5)].map(mean));
    }
}

#[test]
fn division_by_data() {
    for dtype in integer_types().filter(|dtype| dtype.size() <= 4) {
        let [a, b] = ["a", "b"].map(|name| placeholder(name, &shape(&[301]), dtype));
        // Multiples of the divisor, and their neighbours, are where rounding would show.
        let quotients = compute("quotients", &shape(&[3, 301, 301]), dtype, |i| {
            let divisor = b.at(&i[1..2]);
            let multiple = (a.at(&i[2..]) >> 3) * &divisor;
            (multiple + Expr::index(&i[0] - 1).cast(dtype)) / divisor
        });
        let rests = compute("rests", &shape(&[301, 301]), dtype, |i| a.at(&i[..1]) % b.at(&i[1..]));
        let inputs = vec![scattered(dtype, 301, 0), scattered(dtype, 301, 77)];
        check(&Computation::new(&[a, b], &[quotients, rests]), &[(inputs, Bindings::new())]);
    }
}

#[test]
fn conversions() {
    for &from in DType::ALL {
        let values = if from.is_coded() { every_value(from) } else { scattered(from, 5003, 0) };
        let cast = |&to: &DType| move |x: Expr| (x.cast(to), to);
        check_each(&values, &DType::ALL.iter().map(cast).collect::<Vec<_>>());
    }
    // Ties between two `float16`, and integers that round twice on their way through `float64`.
    let beside = |step: i64| {
        move |x: Expr| ((x.reinterpret(DType::I32) + step).reinterpret(DType::F32), DType::F16)
    };
    check_each(&every_value(DType::F16), &[0xfff, 0x1000, 0x1001, 0x2000, 0x4000].map(beside));
    // The same for the other formats: every tie of theirs is a `bfloat16`, or beside one.
    for &to in DType::ALL.iter().filter(|own| own.float_format().is_some()) {
        let beside = |step: i64| {
            move |x: Expr| ((x.reinterpret(DType::I32) + step).reinterpret(DType::F32), to)
        };
        let numbers = every_value(DType::BF16)
            .scalars()
            .map(|own| own.get::<f32>())
            .filter(|own| own.is_finite() && *own != 0.0)
            .collect();
        check_each(&Array::vector::<f32>(numbers), &[-1, 0, 1, 0x8000].map(beside));
    }
    let near_ties = (0..96).map(|n| ((1i64 << 24 | 1) << (n / 3 + 7)) + n % 3 - 1);
    let signed = |sign: i64| move |x: Expr| ((x * sign).cast(DType::F32), DType::F32);
    check_each(&Array::vector(near_ties.collect::<Vec<i64>>()), &[1, -1].map(signed));
}

#[test]
fn strides_guards_and_tails() {
    let n = Var::named("n");
    for dtype in [DType::Bool, DType::I8, DType::U16, DType::F16, DType::F32, DType::I64] {
        for stride in [1i64, 2, 3, 4, 5, -1, -2, -3] {
            let windows = |count: &Index| {
                let x = placeholder("x", &[(count - 1) * stride.abs() + 1], dtype);
                let at = |i: &Index| (i - (count - 1) * i64::from(stride < 0)) * stride;
                let picked =
                    compute("picked", std::slice::from_ref(count), dtype, |i| x.read([at(&i[0])]));
                let padded = compute("padded", &[count + 5], dtype, |i| {
                    let at = at(&(&i[0] - 2)) + 1;
                    let inside = [at.clone(), &x.shape()[0] - 1 - &at];
                    Expr::guard(&inside, x.read([at]), Expr::constant(Scalar::from_i64(dtype, 1)))
                });
                Computation::new(&[x], &[picked, padded])
            };
            let input =
                |count: i64| vec![scattered(dtype, ((count - 1) * stride.abs() + 1) as usize, 0)];
            check(&windows(&45.into()), &[(input(45), Bindings::new())]);
            let run = |count: i64| (input(count), Bindings::from_iter([(n.clone(), count)]));
            check(&windows(&(&n).into()), &[1, 3, 8, 17, 31, 32, 33, 300].map(run));
        }
    }
}

#[test]
fn reductions_along_and_across_rows() {
    let symbols = ["p", "q"].map(Var::named);
    for &dtype in DType::ALL {
        for reducer in [Reducer::Sum, Reducer::Min, Reducer::Max] {
            let x = placeholder("x", &symbols.clone().map(Index::from), dtype);
            let (rows, columns) = x.shape().split_at(1);
            let along =
                reduce("along", rows, dtype, reducer, columns, |i, r| x.at(&[i, r].concat()));
            let across =
                reduce("across", columns, dtype, reducer, rows, |i, r| x.at(&[r, i].concat()));
            let computation = Computation::new(&[x], &[along, across]);
            let run = |size: [i64; 2]| {
                let bindings: Bindings = symbols.iter().cloned().zip(size).collect();
                (inputs(&computation, &bindings), bindings)
            };
            check(&computation, &[[1, 1], [2, 7], [3, 33], [5, 203]].map(run));
        }
    }
}

#[test]
fn positions_are_values() {
    for &dtype in DType::ALL {
        let ramp = compute("ramp", &shape(&[3, 77]), dtype, |i| {
            Expr::index(&i[1] * 5 + &i[0]).cast(dtype)
        });
        let far = compute("far", &shape(&[77]), dtype, |i| {
            Expr::index((&i[0] - 9) * (1i64 << 30)).cast(dtype)
        });
        check(&Computation::new(&[], &[ramp, far]), &[(Vec::new(), Bindings::new())]);
    }
}

#[test]
fn functions_have_the_same_bits_in_scalar_code() {
    for dtype in [DType::F32, DType::F64] {
        let x = placeholder("x", &shape(&[2001]), dtype);
        let moderate = |at: usize| Scalar::from_f64(dtype, (at as f64 - 1000.0).powi(3) / 1e7);
        let inputs = [scattered(dtype, 2001, 0), Array::from_fn(dtype, &[2001], moderate).unwrap()];
        let unary = |&op: &UnaryOp| compute("out", x.shape(), dtype, |i| x.at(i).unary(op));
        let power = compute("out", x.shape(), dtype, |i| {
            x.at(i).binary(BinaryOp::Pow, x.read([-&i[0] + 2000]))
        });
        let functions = UnaryOp::ALL.iter().filter(|op| op.accepts(dtype)).map(unary);
        for out in functions.chain([power]) {
            if approx::approximate(&out.as_compute().unwrap().values[0]).is_none() {
                continue;
            }
            let computation = Computation::new(std::slice::from_ref(&x), &[out]);
            for target in targets() {
                let schedules =
                    [Schedule::new(&computation).unwrap(), automatic(&computation, &target)];
                let kernels = schedules.map(|schedule| compile(&schedule, &target));
                for input in inputs.chunks(1) {
                    let [scalar, vector] = kernels.each_ref().map(|kernel| {
                        run(kernel, &computation, input, &Bindings::new()).unwrap().remove(0)
                    });
                    for (a, b) in scalar.scalars().zip(vector.scalars()) {
                        let are_nan = a.to_f64().is_nan() && b.to_f64().is_nan();
                        assert!(a == b || are_nan, "{a} and {b} on {}: {computation}", target.isa);
                    }
                }
            }
        }
    }
}
