use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn symbol(name: &str) -> Index {
    Var::named(name).into()
}

fn axis(name: &str, extent: impl Into<Index>) -> Index {
    Var::axis(name, extent).into()
}

#[test]
fn equal_polynomials_are_equal() {
    let n = symbol("n");
    assert_eq!((&n + 1) * 2, Index::from(2) + &n + &n);
    assert_eq!((&n + 1) * (&n - 1), &n * &n - 1);
    assert_eq!((&n * 2 - 1).to_string(), "2 * n - 1");
}

#[test]
fn division_uses_the_ranges_of_axes() {
    let (n, past) = (symbol("n"), symbol("past"));
    let (a, b, c) = (axis("a", 9), axis("b", 16), axis("c", &n));
    assert_eq!((&a * 16 + &b).floor_div(64), a.floor_div(4));
    assert_eq!((&a * &n + &c).floor_div(&n), a);
    assert_eq!((&a * &n + &c).modulo(&n), c);
    assert_eq!((&n * (&past + &n) * 4).exact_div(&past + &n), Some(&n * 4));
}

#[test]
fn unflatten_then_flatten_is_the_position() {
    let shape = [symbol("n"), Index::from(12), symbol("m"), Index::from(5)];
    let position = axis("p", shape.iter().product::<Index>());
    assert_eq!(Index::flatten(&position.unflatten(&shape), &shape), position);
}

#[test]
fn a_strided_window_stays_inside_its_input() {
    let n = symbol("n");
    let out = axis("o", ((&n - 3).floor_div(2) + 1).maximum(0));
    let at = out * 2 + axis("k", 3);
    assert!((&n - 1 - &at).is_nonnegative());
    assert!(!(&n - 2 - &at).is_nonnegative());
}

#[derive(Clone, Debug)]
enum Tree {
    Number(i64),
    Var(usize),
    Apply(u8, Box<Tree>, Box<Tree>),
}

/// Small numbers, and those at which arithmetic in 64 bits goes wrong.
fn number() -> impl Strategy<Value = i64> {
    let large =
        (0u32..33, -2i64..3).prop_map(|(shift, off)| (i64::MAX >> shift).saturating_add(off));
    prop_oneof![6 => 0i64..17, 1 => large]
}

fn tree() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![
        2 => number().prop_map(Tree::Number),
        1 => number().prop_map(|number| Tree::Number(-1 - number)),
        4 => (0usize..6).prop_map(Tree::Var),
    ];
    leaf.prop_recursive(4, 16, 2, |inner| {
        (0u8..7, inner.clone(), inner).prop_map(|(op, a, b)| Tree::Apply(op, a.into(), b.into()))
    })
}

/// The simplified index, and its value by plain arithmetic if it has one.
fn build(tree: &Tree, vars: &[(Var, i64)]) -> (Index, Option<i128>) {
    match tree {
        Tree::Number(value) => ((*value).into(), Some((*value).into())),
        Tree::Var(which) => ((&vars[*which].0).into(), Some(vars[*which].1.into())),
        Tree::Apply(op, a, b) => {
            let ((a, x), (b, y)) = (build(a, vars), build(b, vars));
            let by = |op: fn(i128, i128) -> Option<i128>| op(x?, y?);
            match op {
                0 => (a + b, by(i128::checked_add)),
                1 => (a - b, by(i128::checked_sub)),
                2 => (a * b, by(i128::checked_mul)),
                3 => (a.floor_div(b), by(|x, y| (y > 0).then(|| x.div_euclid(y)))),
                4 => (a.modulo(b), by(|x, y| (y > 0).then(|| x.rem_euclid(y)))),
                5 => (a.minimum(b), by(|x, y| Some(x.min(y)))),
                _ => (a.maximum(b), by(|x, y| Some(x.max(y)))),
            }
        }
    }
}

/// The value that code gets.
fn wrapping(index: &Index, values: &Bindings) -> i64 {
    let atom = |atom: &Atom| match atom {
        Atom::Var(var) => values.get(var).unwrap(),
        Atom::Apply(op, args) => {
            op.eval(wrapping(&args.0, values), wrapping(&args.1, values)).unwrap()
        }
        Atom::Lookup(_) | Atom::Overflow => unreachable!(),
    };
    let term =
        |term: &Term| term.factors.iter().map(atom).fold(term.coefficient, i64::wrapping_mul);
    index.terms().iter().map(term).fold(index.constant_term(), i64::wrapping_add)
}

#[test]
fn an_overflow_never_cancels() {
    let (n, huge) = (symbol("n"), Index::from(i64::MAX));
    for index in
        [&huge + 1 - 1, &n * &huge * 2 - &n * &huge * 2, (&huge * 2).minimum(0) * Index::ZERO]
    {
        assert!(index.has_overflowed() && !index.is_nonnegative(), "{index}");
    }
}

#[test]
fn coordinates_of_fused_axes_flatten_to_the_fused_position() {
    for middle in [symbol("n"), 7.into(), 64.into()] {
        let shape = [symbol("batch"), middle, 384.into()];
        let size: Index = shape.iter().product();
        let position = axis("outer", size.ceil_div(1024)) * 1024 + axis("inner", 1024);
        let outer = position.unflatten(&[shape[0].clone(), &shape[1] * &shape[2]]);
        let coordinates = [&outer[..1], &outer[1].unflatten(&shape[1..])].concat();
        assert_eq!(Index::flatten(&coordinates, &shape), position);
    }
}

#[test]
fn a_position_among_tiles_is_proved_to_lie_inside_them() {
    let shape = [symbol("batch"), symbol("height").ceil_div(4), symbol("width").ceil_div(4)];
    let position = axis("tile", shape.iter().product::<Index>());
    for (coordinate, extent) in position.unflatten(&shape).iter().zip(&shape) {
        assert!((extent - 1 - coordinate).is_nonnegative(), "{coordinate}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40_000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn simplification_and_proofs_agree_with_arithmetic(
        tree in tree(), n in number(), m in number(), a in 0i64..4, b in 0i64..16, c in number(),
    ) {
        let (n, symbol) = (n.max(1), Var::named("n"));
        let vars = [
            (Var::axis("a", 4), a), (Var::axis("b", 16), b), (Var::axis("c", &symbol), c % n), (symbol, n),
            (Var::named("m"), m),
            (Var::axis("d", Index::from(Var::named("n")) - Var::named("m")), c % (n - m).max(1)),
        ];
        let ((index, value), values) = (build(&tree, &vars), vars.iter().cloned().collect::<Bindings>());
        let Some(value) = value.filter(|_| n > m || !uses(&tree, 5)) else { return Ok(()) };
        prop_assert!(index.eval(&values).is_none_or(|found| i128::from(found) == value), "{}", index);
        prop_assert!(value >= 0 || !index.is_nonnegative(), "{}", index);
        prop_assert!(index.upper_bound().is_none_or(|bound| value <= bound.into()), "{}", index);
        if index.fits_64_bits(&|symbol| values.get(symbol)) || index.fits_64_bits_up_to(n.max(m)) {
            prop_assert_eq!(i128::from(wrapping(&index, &values)), value, "{}", index);
        } else {
            prop_assert!(n.max(m) > 16 || has_large_number(&tree), "{}", index);
        }
    }
}

fn uses(tree: &Tree, var: usize) -> bool {
    match tree {
        Tree::Number(_) => false,
        Tree::Var(which) => *which == var,
        Tree::Apply(_, a, b) => uses(a, var) || uses(b, var),
    }
}

fn has_large_number(tree: &Tree) -> bool {
    match tree {
        Tree::Number(value) => value.unsigned_abs() > 17,
        Tree::Var(_) => false,
        Tree::Apply(_, a, b) => has_large_number(a) || has_large_number(b),
    }
}

#[test]
fn extents_that_are_differences_are_positive_where_they_are_used() {
    let shape = ["a", "b", "c"].map(|name| symbol(name) + symbol("before") - symbol("after"));
    let at = shape.each_ref().map(|extent| axis("i", extent));
    let (position, size) = (Index::flatten(&at, &shape), shape.iter().product::<Index>());
    assert!(position.is_nonnegative() && (&size - 1 - &position).is_nonnegative());
    assert!(!(&size - 2 - &position).is_nonnegative());
    let row = &at[0] * &shape[1];
    assert!(!row.is_nonnegative() && row.is_nonnegative_within(&shape));
}

#[test]
fn a_remainder_lies_below_a_divisor_with_many_extremes() {
    let t = symbol("t");
    let longer = &t + (&t - 17).maximum(-&t + 17).minimum(&t).maximum(0);
    let rows = (&longer - (&longer - 2).maximum(0)).maximum(0);
    assert!((&rows - 1 - axis("at", &rows * 4).modulo(&rows)).is_nonnegative());
}

#[test]
fn the_tile_of_a_pixel_is_among_the_tiles_however_the_image_was_scaled() {
    let scalings: [fn(&Index) -> Index; 6] = [
        |n| n.clone(),
        |n| n.floor_div(2),
        |n| n.ceil_div(8),
        |n| n.floor_div(4) * 2,
        |n| n.floor_div(8) * 2 + 1,
        |n| (n.floor_div(2) - 2).maximum(0),
    ];
    for (scaled, tile) in scalings.iter().flat_map(|scaled| [(scaled, 2), (scaled, 4)]) {
        let width = scaled(&symbol("width"));
        let (tiles, x) = (width.ceil_div(tile), axis("x", &width));
        assert!((&tiles - 1 - x.floor_div(tile)).is_nonnegative(), "{width} in tiles of {tile}");
        assert!((tiles * tile - 1 - x).is_nonnegative(), "{width} in tiles of {tile}");
    }
}

#[test]
fn quotients_of_one_symbol_are_compared_as_arithmetic_has_it() {
    let n = symbol("n");
    let quotients = [1, 2, 4, 6, 12].map(|by| (0..by).map(move |shift| (shift, by)));
    let quotients: Vec<(i64, i64)> = quotients.into_iter().flatten().collect();
    for (&(c, b), &(e, d)) in quotients.iter().flat_map(|a| quotients.iter().map(move |b| (a, b))) {
        // The growth cancels, so one period shows the least value.
        let least = (0..12).map(|n| b * ((n + c) / b) - d * ((n + e) / d)).min().unwrap();
        let tight = (&n + c).floor_div(b) * b - (&n + e).floor_div(d) * d - least;
        assert!(!(&tight - 1).is_nonnegative_within(&[]), "{tight}");
        let nests = b % d == 0 && (c - e) % d == 0;
        assert!(!nests || tight.is_nonnegative(), "{tight}");
    }
}
