//! Programs with scans, combiners, clamps and windows that can slide. Each takes three extents.

use tenon_te::{CompareOp, Expr, Reducer, compute, placeholder, reduce, reduce_with, scan};

use super::*;

pub const PROGRAMS: [fn(&[Index]) -> Computation; 5] =
    [recurrence, swapping_scan, scan_by_table, first_greatest, hash_in_order];

/// The last stage of each reads the others through windows.
pub const STENCILS: [fn(&[Index]) -> Computation; 5] =
    [clamped_blur, clamped_window, resampled, chain_of_stencils, window_of_pairs];

fn integers(name: &str, shape: &[Index]) -> Tensor {
    placeholder(name, shape, DType::I32)
}

/// `source` at `i`, moved by `step` along `axis` but kept inside.
fn nearest(source: &Tensor, i: &[Index], axis: usize, step: impl Into<Index>) -> Expr {
    let mut at = i.to_vec();
    at[axis] = (&i[axis] + step.into()).minimum(&source.shape()[axis] - 1).maximum(0);
    source.at(&at)
}

/// Between a producer of its start, one of its steps, and a consumer.
fn recurrence(n: &[Index]) -> Computation {
    let (x, seed) = (integers("x", n), integers("seed", &[n[0].clone(), n[2].clone()]));
    let start = compute("start", seed.shape(), DType::I32, |i| seed.at(i) * 3);
    let gain = compute("gain", n, DType::I32, |i| x.at(i) | 1);
    let [h] = scan("h", n, [DType::I32], 1, |i| [start.at(i)], |i, [h]| [gain.at(i) * h + x.at(i)]);
    let out = compute("out", n, DType::I32, |i| h.at(i) - nearest(&h, i, 1, -1));
    Computation::new(&[x, seed], &[out])
}

/// Along the last axis, with results of three types that take each other's previous elements.
fn swapping_scan(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::F32);
    let start = |i: &[Index]| [Expr::index(&i[1]), Expr::constant(1), Expr::constant(false)];
    let dtypes = [DType::F32, DType::F16, DType::Bool];
    let results = scan("pair", n, dtypes, 2, start, |i, [a, b, is_odd]| {
        [b, a * 0.5 + Expr::select(is_odd.clone(), x.at(i), -x.at(i)), !is_odd]
    });
    Computation::new(&[x], &results)
}

/// A state machine: what it carries is an index.
fn scan_by_table(n: &[Index]) -> Computation {
    let (x, table) = (integers("x", n), integers("table", &shape(&[4])));
    let results = scan(
        "state",
        n,
        [DType::I32],
        0,
        |_| [Expr::constant(0)],
        |i, [state]| [(table.read([Index::lookup(state, 4)]) + x.at(i)) & 3],
    );
    Computation::new(&[x, table], &results)
}

fn first_greatest(n: &[Index]) -> Computation {
    let x = placeholder("x", n, DType::F32);
    let better = |[a, at_a, count_a]: [Expr; 3], [b, at_b, count_b]: [Expr; 3]| {
        let wins_tie = b.compare(CompareOp::Eq, &a) & at_b.compare(CompareOp::Lt, &at_a);
        let wins = b.compare(CompareOp::Gt, &a) | wins_tie;
        [a.maximum(b), Expr::select(wins, at_b, at_a), count_a + count_b]
    };
    let identity = [f32::NEG_INFINITY.into(), i32::MAX.into(), 0u8.into()];
    let over = [n[0].clone(), n[2].clone()];
    let [best, at, count] = reduce_with("best", &n[1..2], identity, better, &over, |i, r| {
        let element = x.read([&r[0], &i[0], &r[1]]);
        [element.clone(), Expr::index(Index::flatten(r, &over)), element.cast(DType::Bool)]
    });
    let mixed = compute("mixed", &n[1..2], DType::I32, |i| at.at(i) ^ count.at(i).cast(DType::I32));
    let doubled = compute("doubled", &n[1..2], DType::F32, |i| best.at(i) * 2.0);
    let out =
        compute("out", &n[1..2], DType::I32, |i| mixed.at(i) + doubled.at(i).cast(DType::I32));
    Computation::new(&[x], &[out])
}

/// Any change in the order of its terms changes its results.
fn hash_in_order(n: &[Index]) -> Computation {
    let x = integers("x", n);
    let append =
        |[hash, power]: [Expr; 2], [tail, shift]: [Expr; 2]| [hash * &shift + tail, power * shift];
    let results = reduce_with("hash", &n[..1], [0.into(), 1.into()], append, &n[1..], |i, r| {
        [x.at(&[i, r].concat()), Expr::constant(31)]
    });
    Computation::new(&[x], &results)
}

fn clamped_blur(n: &[Index]) -> Computation {
    let x = integers("x", n);
    let blurred = |name, source: &Tensor, axis| {
        compute(name, n, DType::I32, |i| {
            nearest(source, i, axis, -1) * 3 + source.at(i) * 5 + nearest(source, i, axis, 2)
        })
    };
    let out = blurred("out", &blurred("rows", &x, 2), 1);
    Computation::new(&[x], &[out])
}

fn clamped_window(n: &[Index]) -> Computation {
    let x = integers("x", n);
    let odd = compute("odd", n, DType::I32, |i| x.at(i) * 2 + 1);
    let out = reduce("out", n, DType::I32, Reducer::Sum, &shape(&[3, 4]), |i, r| {
        let row = (&i[1] + &r[0] - 1).maximum(0).minimum(&n[1] - 1);
        nearest(&odd, &[i[0].clone(), row, i[2].clone()], 2, &r[1] - 2)
            * Expr::index(&r[0] * 4 + &r[1]).cast(DType::I32)
    });
    Computation::new(&[x], &[out])
}

/// Its window moves by two along one axis, and by a half along another.
fn resampled(n: &[Index]) -> Computation {
    let x = integers("x", &[&n[0] * 2 + 3, &n[1] + 1, n[2].clone()]);
    let cubes = compute("cubes", x.shape(), DType::I32, |i| x.at(i) * x.at(i) * x.at(i));
    let out = compute("out", &[n[0].clone(), &n[1] * 2, n[2].clone()], DType::I32, |i| {
        let corner = |down: i64, along: i64| {
            cubes.at(&[&i[0] * 2 + down, i[1].floor_div(2) + along, i[2].clone()])
        };
        corner(0, 0) + corner(4, 1) * 3 - corner(1, 1)
    });
    Computation::new(&[x], &[out])
}

/// The last is padded, so what it needs of the others starts before them.
fn chain_of_stencils(n: &[Index]) -> Computation {
    let longer = |by: i64| n.iter().map(|extent| extent + by).collect::<Vec<_>>();
    let moved = |i: &[Index], by: i64| i.iter().map(|at| at + by).collect::<Vec<_>>();
    let x = integers("x", &longer(3));
    let first = compute("first", &longer(2), DType::I32, |i| x.at(i) * 7 - x.at(&moved(i, 1)));
    let second = compute("second", n, DType::I32, |i| first.at(i) * 3 + first.at(&moved(i, 2)));
    let out = compute("out", n, DType::I32, |i| {
        let before = moved(i, -1);
        second.at(i) * 5 + Expr::guard(&before, second.at(&before), Expr::constant(9))
    });
    Computation::new(&[x], &[out])
}

/// What slides is a reduction with two results.
fn window_of_pairs(n: &[Index]) -> Computation {
    let x = integers("x", n);
    let widen = |[low, high]: [Expr; 2], [a, b]: [Expr; 2]| [low.minimum(a), high.maximum(b)];
    let [low, high] =
        reduce_with("range", &n[..2], [9.into(), (-9).into()], widen, &n[2..], |i, r| {
            [x.at(&[i, r].concat()), x.at(&[i, r].concat())]
        });
    let out = compute("out", &n[..2], DType::I32, |i| {
        nearest(&high, i, 0, 1) * 11 - nearest(&low, i, 0, -1) + nearest(&low, i, 1, 3) * 5
    });
    Computation::new(&[x], &[out])
}
