//! The smallest program for each fault that the random ones have found.

use tenon::testing::{Tolerance, compare};
use tenon::{Array, Error, Model, Options};

use super::program::reference;
use super::{ISA_PERIOD, on_the_processor};

/// Runs a program on inputs whose elements count up from 1.
fn run(text: &str, options: &Options) -> Result<Vec<Array>, Error> {
    let model = Model::parse(text).unwrap();
    let counting = |port: tenon::Port| {
        let shape = port.ty.shape.iter().map(|dim| dim.as_const().unwrap_or(3) as usize);
        Array::from_fn(port.ty.dtype, &shape.collect::<Vec<_>>(), |i| (i as i64 + 1).into())
    };
    let inputs: Vec<_> = model.inputs().into_iter().map(|port| counting(port).unwrap()).collect();
    model.compile(options)?.run(&inputs)
}

fn every_way() -> impl Iterator<Item = (String, Options)> {
    (0..3).flat_map(|turn| on_the_processor(turn * ISA_PERIOD)).map(|way| (way.flags, way.options))
}

#[rustfmt::skip]
const AGREEING: &[&str] = &[
    // Rows of no elements cost nothing, which a schedule divided by.
    "fn (%x: Tensor[(0, 32), float32]) { transpose(%x) }",
    // A sum of no terms was unrolled as a small window, however long its other axes were.
    "fn (%x: Tensor[(0, 2000, 40), float32]) { sum(%x, axis=[0, 1]) }",
    // The size of a tile divided by the extents of a result that is empty when `n` is 3.
    "fn (%x: Tensor[(3, 9, 0, 0, 3), float32], %w: Tensor[(9, 9, n, n, n), float32]) { %x + nn.conv3d(%x, %w, padding=1) }",
    // Clips were merged as if casting their bounds to `bool` kept them in order.
    "fn (%x: Tensor[(2), float32]) { clip(clip(%x == 1f, a_min=-2f, a_max=0f), a_min=0f, a_max=inff) }",
    // Cranelift's vectors repeated a 16-bit float together with its neighbour.
    "fn (%x: Tensor[(3, 1), float16]) { broadcast_to(%x, shape=[3, 16]) }",
    // A product took as its epilogue a reshape whose sizes are only assumed to be equal.
    "fn (%x: Tensor[(5, n, 4), float32], %y: Tensor[(5, 3, 1), float32]) { reshape(matmul(%x, [[1f], [2f], [3f], [4f]]), newshape=[5, 3, 1]) * %y }",
    // Clips were merged though a bound is NaN in their type.
    "fn (%x: Tensor[(9), float8_e4m3fnuz]) { nn.relu(clip(%x, a_min=-1000f, a_max=-0f)) }",
    // Two negations cancelled in a type that has no sign.
    "fn (%x: Tensor[(2), float8_e8m0fnu]) { negative(negative(%x)) }",
    // Clips merged there, though a bound of 0 makes NaN.
    "fn (%x: Tensor[(9), float8_e8m0fnu]) { maximum(clip(clip(%x, a_min=0f, a_max=1f), a_min=-1000f, a_max=-0f), 1f8e8m0fnu) }",
];

#[rustfmt::skip]
const OUT_OF_RANGE: &[&str] = &[
    // A fused operand that ignores a coordinate took the check with it.
    "fn (%x: Tensor[(4), float32], %i: Tensor[(3), int32]) { take(broadcast_to(%x, shape=[2, 4]), %i, axis=0, mode=\"fast\") }",
    // So did one that reads 0 along an axis of extent 1.
    "fn (%x: Tensor[(1, 4), int32], %i: Tensor[(2, 3), int32]) { gather_nd(round(%x), %i) }",
    "fn (%x: Tensor[(4, 1), float32], %i: Tensor[(3), int32]) { take(strided_slice(%x, begin=[0, 0], end=[4, 1], strides=[2, 2]), %i, axis=1, mode=\"fast\") }",
];

#[test]
fn machine_code_gives_what_the_interpreter_does() {
    for text in AGREEING {
        let expected = run(text, &reference()).unwrap();
        for (flags, options) in every_way() {
            let found = run(text, &options).unwrap_or_else(|fault| panic!("{text}: {fault}"));
            compare(&found, &expected, Tolerance::Rounding)
                .unwrap_or_else(|fault| panic!("{text} with {flags}: {fault}"));
        }
    }
}

#[test]
fn an_index_out_of_range_is_an_error_at_every_level() {
    for text in OUT_OF_RANGE {
        for (flags, options) in every_way() {
            let message = run(text, &options).map_or_else(|e| e.to_string(), |_| String::new());
            assert!(message.contains("out of range"), "{text} with {flags}: {message:?}");
        }
    }
}

#[test]
fn an_adaptive_pool_of_a_named_axis_that_is_empty_reduces_nothing() {
    for (kind, of_nothing) in [("max", f32::NEG_INFINITY), ("avg", f32::NAN)] {
        let pool = format!("nn.adaptive_{kind}_pool1d(%x, output_size=2)");
        let model = Model::parse(&format!("fn (%x: Tensor[(1, 1, n), float32]) {{ {pool} }}"));
        let (model, empty) =
            (model.unwrap(), [Array::from_vec(&[1, 1, 0], Vec::<f32>::new()).unwrap()]);
        let expected = [Array::from_vec(&[1, 1, 2], vec![of_nothing; 2]).unwrap()];
        for (flags, options) in every_way() {
            let found = model.compile(&options).unwrap().run(&empty).unwrap();
            compare(&found, &expected, Tolerance::Rounding)
                .unwrap_or_else(|fault| panic!("{pool} with {flags}: {fault}"));
        }
    }
}
