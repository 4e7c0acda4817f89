//! Operators work at the highest rank, though their steps may need more axes.

use tenon::{Array, Options};

use super::build::*;
use crate::support::parse;

/// The literal's elements with leading axes of extent 1, up to rank 32.
fn raised(literal: &str) -> Array {
    let array = array(literal);
    let shape = [&vec![1; 32 - array.shape().len()], array.shape()].concat();
    Array::from_bytes(array.dtype(), &shape, array.bytes().clone()).unwrap()
}

/// A list of 32 `filler`s for each of `lasts`, which takes the place of the last one.
fn lists(filler: i64, lasts: &[i64]) -> Array {
    Array::vector(lasts.iter().flat_map(|&last| [vec![filler; 31], vec![last]].concat()).collect())
}

#[test]
fn the_highest_rank_is_allowed() {
    for (line, a, b, expected) in [
        ("y = Tile(a b)", "[[1, 2], [3, 4]]", lists(1, &[2]), "[[1, 2, 1, 2], [3, 4, 3, 4]]"),
        ("y = Pad(a b) mode=wrap", "[1, 2]", lists(0, &[1, 2]), "[2, 1, 2, 1, 2]"),
        ("y = MatMul(a b)", "[[1f, 2f]]", raised("[[3f], [4f]]"), "[[11f]]"),
        ("y = MatMulInteger(a b)", "[[1u8, 2u8]]", raised("[[3i8], [4i8]]"), "[[11]]"),
        (
            "y = DequantizeLinear(a b) axis=-1 block_size=2",
            "[1u8, 2u8, 3u8]",
            raised("[2f, 10f]"),
            "[2f, 4f, 30f]",
        ),
    ] {
        let values = [raised(a), b];
        let model = model(
            vec![input_like("a", &values[0]), input_like("b", &values[1])],
            &[],
            nodes(line),
            "y",
        );
        let weighted = load(&model).unwrap().with_weights(&[("b".into(), values[1].clone())]);
        let found = weighted.unwrap().compile(&Options::new()).unwrap().run(&values[..1]).unwrap();
        assert_eq!(found, [raised(expected)], "{line}");
        assert_eq!(compile(&model).run(&values).unwrap(), found, "{line}");
    }
}

#[test]
fn so_it_is_in_expansions_and_gradients() {
    let x = raised("[1f, 2f, 3f]");
    let of_x = |body: &str| {
        parse(&format!("fn (%x: Tensor[({}3), float32]) {{ {body} }}", "1, ".repeat(31)))
    };
    let run = |model: tenon::Model| {
        model.compile(&Options::new()).unwrap().run(std::slice::from_ref(&x)).unwrap()
    };
    assert_eq!(run(of_x("repeat(%x, repeats=2, axis=-1)")), [raised("[1f, 1f, 2f, 2f, 3f, 3f]")]);
    let picked = of_x(r#"adv_index(([7, 8, 9], cast(%x, dtype="int32") - 1))"#);
    assert_eq!(run(picked), [raised("[7, 8, 9]")]);
    let odd = of_x("strided_slice(%x, begin=[0], end=[3], strides=[2], axes=[-1])");
    assert_eq!(run(odd.gradient(&["x"]).unwrap()), ["[1f, 3f]", "[1f, 0f, 1f]"].map(raised));
}
