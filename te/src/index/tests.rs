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

fn tree() -> impl Strategy<Value = Tree> {
    let leaf = prop_oneof![(-8i64..17).prop_map(Tree::Number), (0usize..4).prop_map(Tree::Var)];
    leaf.prop_recursive(4, 16, 2, |inner| {
        (0u8..7, inner.clone(), inner).prop_map(|(op, a, b)| Tree::Apply(op, a.into(), b.into()))
    })
}

/// The simplified index, and the value by plain arithmetic.
fn build(tree: &Tree, vars: &[(Var, i64)]) -> (Index, i64) {
    match tree {
        Tree::Number(value) => ((*value).into(), *value),
        Tree::Var(which) => ((&vars[*which].0).into(), vars[*which].1),
        Tree::Apply(op, a, b) => {
            let ((a, x), (b, y)) = (build(a, vars), build(b, vars));
            match op {
                0 => (a + b, x + y),
                1 => (a - b, x - y),
                2 => (a * b, x * y),
                3 if y > 0 && b.is_nonnegative() => (a.floor_div(b), x.div_euclid(y)),
                4 if y > 0 && b.is_nonnegative() => (a.modulo(b), x.rem_euclid(y)),
                5 => (a.minimum(b), x.min(y)),
                _ => (a.maximum(b), x.max(y)),
            }
        }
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
    #![proptest_config(ProptestConfig { cases: 4000, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn simplification_and_proofs_agree_with_arithmetic(
        tree in tree(), n in 1i64..7, a in 0i64..4, b in 0i64..16, c in 0i64..7,
    ) {
        let symbol = Var::named("n");
        let vars = [
            (Var::axis("a", 4), a), (Var::axis("b", 16), b), (Var::axis("c", &symbol), c % n), (symbol, n),
        ];
        let (index, value) = build(&tree, &vars);
        prop_assert_eq!(index.eval(&vars.iter().cloned().collect()), Some(value), "{}", index);
        prop_assert!(value >= 0 || !index.is_nonnegative(), "{}", index);
        prop_assert!(index.upper_bound().is_none_or(|bound| value <= bound), "{}", index);
    }
}
