//! Damaged models are refused or run, and never panic. `TENON_DAMAGE_ROUNDS` sets how many are made
//! of each row of the table.

use std::panic::{AssertUnwindSafe, catch_unwind};

use prost::Message;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tenon::{Array, DType, Scalar};
use tenon_onnx::proto::ModelProto;

use super::build::*;
use super::converters::{TABLES, one_node, with_constants};

const NUMBERS: [i64; 11] = [0, 1, 2, 3, 5, -1, -2, -7, 1 << 41, i64::MAX, i64::MIN];

fn number(random: &mut StdRng) -> i64 {
    *NUMBERS.choose(random).unwrap()
}

fn damaged_array(array: &Array, random: &mut StdRng) -> Array {
    let (mut dtype, mut shape) = (array.dtype(), array.shape().to_vec());
    let (axis, mut replaced) = (random.random_range(0..=shape.len()), None);
    match random.random_range(0..6) {
        0 => dtype = *DType::COMMON.choose(random).unwrap(),
        1 => shape.insert(axis, random.random_range(0..3)),
        2 => shape.truncate(axis),
        3 if axis < shape.len() => shape[axis] = random.random_range(0..5),
        _ => {
            replaced =
                Some((random.random_range(0..=array.len()) % array.len().max(1), number(random)))
        }
    }
    let element = |position: usize| match replaced {
        Some((at, value)) if at == position => Scalar::from(value),
        _ => array.scalars().nth(position).unwrap_or(Scalar::from(1)),
    };
    Array::from_fn(dtype, &shape, element).unwrap()
}

fn damage(model: &mut ModelProto, values: &mut [Array], random: &mut StdRng) {
    let graph = graph_of(model);
    let node = &mut graph.node[0];
    let mut any = |count: usize| random.random_range(0..count.max(1));
    let (kind, operand, value, attribute) =
        (any(10), any(node.input.len()), any(values.len()), any(node.attribute.len()));
    match kind {
        0 if !node.input.is_empty() => node.input[operand].clear(),
        1 => node.input.extend(node.input.get(operand).cloned()),
        2 => node.output.push(format!("extra{}", node.output.len())),
        3..6 if !node.attribute.is_empty() => {
            let attribute = &mut node.attribute[attribute];
            attribute.i = number(random);
            attribute.ints.truncate(random.random_range(0..4));
            attribute.ints.push(number(random));
        }
        _ if !values.is_empty() => {
            values[value] = damaged_array(&values[value], random);
            graph.input[value] = input_like(&graph.input[value].name, &values[value]);
        }
        _ => {}
    }
}

#[test]
fn damaged_nodes_never_panic() {
    let rounds = std::env::var("TENON_DAMAGE_ROUNDS").map_or(12, |rounds| rounds.parse().unwrap());
    let (mut panicked, mut refused, mut ran) = (Vec::new(), 0, 0);
    for (seed, row) in (0..).zip(TABLES.concat()) {
        let (original, mut random) = (one_node(&row), StdRng::seed_from_u64(seed));
        for round in 0..rounds {
            let (mut model, mut values) = original.clone();
            (0..=round % 3).for_each(|_| damage(&mut model, &mut values, &mut random));
            let described = format!("{:?} on {values:?}", graph_of(&mut model).node[0]);
            if round % 2 == 1 {
                model = with_constants(model, &std::mem::take(&mut values));
            }
            match catch_unwind(AssertUnwindSafe(|| {
                load(&model)?.compile(&interpreter())?.run(&values)
            })) {
                Ok(Ok(_)) => ran += 1,
                Ok(Err(_)) => refused += 1,
                Err(_) => panicked.push(described),
            }
        }
    }
    assert!(panicked.is_empty(), "{}", panicked.join("\n"));
    assert!(ran > 0 && refused > 0, "the damage should be fatal only at times");
}

#[test]
fn damaged_bytes_never_panic() {
    let body =
        nodes("c = Conv(x w) pads=[1,1]; s = Shape(c); r = Reshape(c s); y = Softmax(r) axis=1");
    let bytes = model(vec![input("x", DType::F32, "n 1 4")], &[("w", "[[[1f, 2f]]]")], body, "y")
        .encode_to_vec();
    let flips = (0..bytes.len()).flat_map(|position| [0x01, 0x10, 0x80].map(|bit| (position, bit)));
    let survivors = flips.filter(|&(position, bit)| {
        let mut damaged = bytes.clone();
        damaged[position] ^= bit;
        load_bytes(&damaged).and_then(|model| model.compile(&interpreter())).is_ok()
    });
    assert!((1..bytes.len() * 3).contains(&survivors.count()));
}

#[test]
fn a_resize_past_the_limit_is_refused_at_once() {
    let weights = [("sizes", "[1099511625217i64, 9i64]")];
    let body = nodes("y = Resize(x _ _ sizes) mode=cubic");
    let huge = model(vec![input("x", DType::F32, "1 4")], &weights, body, "y");
    assert_says(load(&huge), &["\"y\"", "limit"]);
}
