//! Blocks with more values than there are registers.

use tenon_te::{Expr, Reducer, Var, compute, placeholder, reduce, scan};

use super::*;

fn check(computation: &Computation, bindings: &[Bindings]) {
    for target in targets() {
        let schedule = automatic(computation, &target);
        let kernel = compile(&schedule, &target);
        for bindings in bindings {
            let context = || format!("{} with {bindings:?}\n{schedule}", target.isa);
            let inputs = inputs(computation, bindings);
            assert_matches(&kernel, computation, &inputs, bindings, 0.0, &context);
        }
    }
}

fn lengths(length: &Var) -> Vec<Bindings> {
    [0, 1, 2, 37].map(|value| Bindings::from_iter([(length.clone(), value)])).into()
}

/// Each of `N` results takes its neighbour's last element, and one also takes a new term.
fn rotation<const N: usize>(length: &Var, mixes: bool) -> Computation {
    let shape = [length.into(), 8.into()];
    let x = placeholder("x", &shape, DType::I32);
    let start =
        |i: &[Index]| std::array::from_fn(|n| Expr::index(&i[0] * 100 + n).cast(DType::I32));
    let results = scan("turn", &shape, [DType::I32; N], 0, start, |i, mut last| {
        last.rotate_left(1);
        if mixes {
            last[0] = &last[0] * 3 + x.at(i) + &last[N / 2];
        }
        last
    });
    Computation::new(&[x], &results)
}

#[test]
fn carried_values_change_places() {
    let length = Var::named("n");
    for mixes in [false, true] {
        for rotation in
            [rotation::<2>, rotation::<5>, rotation::<15>, rotation::<16>, rotation::<32>]
        {
            check(&rotation(&length, mixes), &lengths(&length));
        }
    }
}

#[test]
fn a_loop_reads_more_buffers_than_it_has_registers() {
    let length = Var::named("n");
    let tensors = |shape: &[Index]| -> Vec<_> {
        (0..24).map(|_| placeholder("x", shape, DType::I32)).collect()
    };
    let (terms, factors) =
        (tensors(&[3.into(), (&length).into(), 21.into()]), tensors(&[21.into()]));
    let sum =
        reduce("sum", &shape(&[3, 21]), DType::I32, Reducer::Sum, &[(&length).into()], |i, r| {
            let products = terms
                .iter()
                .zip(&factors)
                .map(|(x, by)| x.read([&i[0], &r[0], &i[1]]) * by.at(&i[1..]));
            products.reduce(|sum, product| sum * 3 + product).unwrap()
        });
    check(&Computation::new(&[terms, factors].concat(), &[sum]), &lengths(&length));
}

#[test]
fn many_values_are_all_needed_twice() {
    let length = Var::named("n");
    let x = placeholder("x", &[50.into(), (&length).into()], DType::I32);
    let out = compute("out", &x.shape()[1..], DType::I32, |i| {
        let values: Vec<_> = (0..50).map(|row| x.read([row.into(), i[0].clone()]) + row).collect();
        let both_ways = values.iter().chain(values.iter().rev());
        both_ways.fold(Expr::constant(1), |hash, value| hash * 31 + value)
    });
    check(&Computation::new(&[x], &[out]), &lengths(&length));
}
