//! The default schedules, with fixed extents and with extents bound at the call.

use tenon_te::{Expr, Reducer, UnaryOp, Var, compute, placeholder, procedure, reduce};

use super::*;

/// Each takes three extents.
pub fn programs() -> Vec<fn(&[Index]) -> Computation> {
    [&PROGRAMS[..], &carrying::PROGRAMS, &carrying::STENCILS].concat()
}

const PROGRAMS: [fn(&[Index]) -> Computation; 8] = [
    product,
    transposed_product,
    transpose,
    padded_window,
    normalize,
    column_maximum,
    concatenate,
    narrow_sum,
];

fn floats(name: &str, shape: &[&Index]) -> Tensor {
    placeholder(name, &shape.iter().map(|&extent| extent.clone()).collect::<Vec<_>>(), DType::F32)
}

fn at(tensor: &Tensor, coordinates: &[&Index]) -> Expr {
    tensor.at(&coordinates.iter().map(|&at| at.clone()).collect::<Vec<_>>())
}

fn product(n: &[Index]) -> Computation {
    let (a, b, bias) =
        (floats("a", &[&n[0], &n[2]]), floats("b", &[&n[2], &n[1]]), floats("bias", &[&n[1]]));
    let sum = reduce("sum", &n[..2], DType::F32, Reducer::Sum, &n[2..], |i, r| {
        at(&a, &[&i[0], &r[0]]) * at(&b, &[&r[0], &i[1]])
    });
    let out = compute("out", &n[..2], DType::F32, |i| (sum.at(i) + bias.at(&i[1..])).maximum(0.0));
    Computation::new(&[a, b, bias], &[out])
}

fn transposed_product(n: &[Index]) -> Computation {
    let (a, b) = (floats("a", &[&n[0], &n[2]]), floats("b", &[&n[1], &n[2]]));
    let out = reduce("out", &n[..2], DType::F32, Reducer::Sum, &n[2..], |i, r| {
        at(&a, &[&i[0], &r[0]]) * at(&b, &[&i[1], &r[0]])
    });
    Computation::new(&[a, b], &[out])
}

fn transpose(n: &[Index]) -> Computation {
    let x = floats("x", &[&n[0], &n[2], &n[1]]);
    let out = compute("out", n, DType::F32, |i| at(&x, &[&i[0], &i[2], &i[1]]));
    Computation::new(&[x], &[out])
}

fn padded_window(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::F32);
    let padded = compute("padded", &[n[0].clone(), &n[1] + 2, &n[2] + 2], DType::F32, |i| {
        let inside = [&i[1] - 1, &n[1] - &i[1], &i[2] - 1, &n[2] - &i[2]];
        Expr::guard(&inside, at(&x, &[&i[0], &(&i[1] - 1), &(&i[2] - 1)]), Expr::constant(-1f32))
    });
    let out = reduce("out", n, DType::F32, Reducer::Sum, &shape(&[3, 3]), |i, r| {
        at(&padded, &[&i[0], &(&i[1] + &r[0]), &(&i[2] + &r[1])])
    });
    Computation::new(&[x], &[out])
}

fn normalize(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::F32);
    let greatest = reduce("greatest", &n[..2], DType::F32, Reducer::MaxNumber, &n[2..], |i, r| {
        x.at(&[i, r].concat())
    });
    let gap = compute("gap", n, DType::F32, |i| {
        (x.at(i) - greatest.at(&i[..2])).unary(UnaryOp::Abs) * 2.0 + 1.0
    });
    let total = reduce("total", &n[..2], DType::F32, Reducer::Sum, &n[2..], |i, r| {
        gap.at(&[i, r].concat())
    });
    let out = compute("out", n, DType::F32, |i| gap.at(i) / total.at(&i[..2]));
    Computation::new(&[x], &[out])
}

fn column_maximum(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::F16);
    let out =
        reduce("out", &n[1..], DType::F16, Reducer::Max, &n[..1], |i, r| x.at(&[r, i].concat()));
    Computation::new(&[x], &[out])
}

fn concatenate(n: &[Index]) -> Computation {
    let (a, b) = (floats("a", &[&n[0], &n[1]]), floats("b", &[&n[0], &n[2]]));
    let out = compute("out", &[n[0].clone(), &n[1] + &n[2]], DType::F32, |i| {
        Expr::guard(&[&n[1] - 1 - &i[1]], a.at(i), at(&b, &[&i[0], &(&i[1] - &n[1])]))
    });
    Computation::new(&[a, b], &[out])
}

fn narrow_sum(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::I8);
    let out =
        reduce("out", &n[..1], DType::I8, Reducer::Sum, &n[1..], |i, r| x.at(&[i, r].concat()) * 9);
    Computation::new(&[x], &[out])
}

const SIZES: [[i64; 3]; 8] = [
    [1, 1, 1],
    [3, 0, 2],
    [2, 5, 0],
    [7, 16, 9],
    [13, 67, 33],
    [6, 64, 128],
    [29, 1, 131],
    [50, 150, 70],
];

#[test]
fn fixed_extents() {
    for (program, target) in programs()
        .iter()
        .flat_map(|program| targets().into_iter().map(move |target| (program, target)))
    {
        for size in SIZES {
            let (computation, bindings) = (program(&shape(&size)), Bindings::new());
            let schedule = automatic(&computation, &target);
            let context = || format!("{}\n{schedule}{}", target.isa, schedule.lower().unwrap());
            assert_matches(
                &compile(&schedule, &target),
                &computation,
                &inputs(&computation, &bindings),
                &bindings,
                0.0,
                &context,
            );
        }
    }
}

#[test]
fn one_kernel_serves_all_extents() {
    let symbols = ["p", "q", "s"].map(Var::named);
    for (program, target) in programs()
        .iter()
        .flat_map(|program| targets().into_iter().map(move |target| (program, target)))
    {
        let computation = program(&symbols.clone().map(Index::from));
        let schedule = automatic(&computation, &target);
        let kernel = compile(&schedule, &target);
        for size in SIZES {
            let bindings: Bindings = symbols.iter().cloned().zip(size).collect();
            let context =
                || format!("{} {size:?}\n{schedule}{}", target.isa, schedule.lower().unwrap());
            assert_matches(
                &kernel,
                &computation,
                &inputs(&computation, &bindings),
                &bindings,
                0.0,
                &context,
            );
        }
    }
}

#[test]
fn an_index_from_data_is_checked() {
    let (table, ids) = (
        placeholder("table", &shape(&[3, 20]), DType::F32),
        placeholder("ids", &shape(&[2]), DType::I64),
    );
    let out = compute("out", &shape(&[2, 20]), DType::F32, |i| {
        table.at(&[Index::lookup(ids.at(&i[..1]), 3), i[1].clone()])
    });
    let (computation, bindings) = (Computation::new(&[table, ids], &[out]), Bindings::new());
    let table = inputs(&computation, &bindings).remove(0);
    for target in targets() {
        let kernel = compile(&automatic(&computation, &target), &target);
        assert_matches(
            &kernel,
            &computation,
            &[table.clone(), Array::vector(vec![2i64, 0])],
            &bindings,
            0.0,
            &String::new,
        );
        for index in [3, -1] {
            let failure = run(
                &kernel,
                &computation,
                &[table.clone(), Array::vector(vec![0, index])],
                &bindings,
            );
            assert_eq!(failure.unwrap_err(), Fault::Index { index, extent: 3 });
        }
    }
}

#[test]
fn extents_that_would_read_outside_are_refused() {
    let [n, m] = ["n", "m"].map(Var::named);
    let x = placeholder("x", &[(&n).into()], DType::F32);
    let out = compute("out", &[(&m).into()], DType::F32, |i| x.at(&[&i[0] * 2]));
    let (computation, target) =
        (Computation::new(&[x], &[out]), processor::target(processor::best_isa()));
    let kernel = compile(&automatic(&computation, &target), &target);
    let bind = |length, count| {
        kernel.bind(&Bindings::from_iter([(n.clone(), length), (m.clone(), count)])).map(drop)
    };
    assert_eq!((bind(5, 3), bind(0, 0)), (Ok(()), Ok(())));
    assert_eq!(
        bind(4, 3),
        Err(Fault::Unmet { requirement: "`out` would read outside `x`".into() })
    );
}

#[test]
fn a_procedure_runs_in_order() {
    let x = placeholder("x", &shape(&[4]), DType::I32);
    let outputs = procedure("running", &[(shape(&[4]), DType::I32)], |nest, outputs| {
        let total = nest.variable("total", Expr::constant(0i32));
        nest.for_each(4, |nest, j| {
            nest.store(&total, &[], total.at(&[]) + x.at(std::slice::from_ref(&j)));
            nest.store(&outputs[0], &[j], total.at(&[]));
        });
    });
    let computation = Computation::new(&[x], &outputs);
    for target in targets() {
        let kernel = compile(&automatic(&computation, &target), &target);
        let sums = run(&kernel, &computation, &[Array::vector(vec![1, 2, 3, 4])], &Bindings::new());
        assert_eq!(sums.unwrap(), [Array::vector(vec![1, 3, 6, 10])]);
    }
}
