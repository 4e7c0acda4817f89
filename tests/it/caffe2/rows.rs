//! Each operator against Caffe2's results, or for random ones against their distributions.

use std::collections::BTreeSet;

use tenon::testing::{Tolerance, compare};
use tenon::{Array, DType, Dim, Options, TensorType, named};

use super::build::{Files, net};
use crate::onnx::build::{array, interpreter};
use crate::support::assert_fails;

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

fn rows() -> impl Iterator<Item = [&'static str; 3]> {
    let lines = include_str!("rows.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| line.split('|').map(str::trim).collect::<Vec<_>>().try_into().unwrap())
}

/// Quarters from -1.25 to 1.25, which differ from one operand to the next.
fn patterned(shape: &str, operand: usize) -> Array {
    let shape: Vec<usize> = shape.split(',').map(|extent| extent.parse().unwrap()).collect();
    let element = |position: usize| (((position * 7 + operand * 3) % 11) as f32 - 5.0) / 4.0;
    Array::from_fn(DType::F32, &shape, |position| element(position).into()).unwrap()
}

fn tensors(list: &str) -> Vec<Array> {
    let tensor = |(operand, text): (usize, &str)| match text.trim().strip_prefix("f(") {
        Some(shape) => patterned(shape.trim_end_matches(')'), operand),
        None => array(text),
    };
    list.split_terminator(';').enumerate().map(tensor).collect()
}

fn files(operators: &str, inputs: &[Array]) -> Files {
    let outputs = operators.rsplit(';').next().unwrap().split_once(" = ").unwrap().0;
    Files::new(&net(&NAMES[..inputs.len()].join(" "), operators, outputs), "")
}

fn check_rows(type_of: fn(usize, &Array) -> TensorType) {
    let check = |[operators, inputs, expected]: [&str; 3]| -> Result<(), String> {
        let inputs = tensors(inputs);
        let types =
            NAMES.into_iter().zip(inputs.iter().enumerate().map(|(n, own)| type_of(n, own)));
        let model = files(operators, &inputs).typed(&types.collect::<Vec<_>>());
        let results = model.and_then(|model| model.compile(&interpreter())?.run(&inputs));
        compare(&results.map_err(|own| own.to_string())?, &tensors(expected), Tolerance::Rounding)
            .map_err(|own| own.to_string())
    };
    let failures: Vec<_> = rows().filter_map(|row| Some((row[0], check(row).err()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn each_operator_gives_what_caffe2_does() {
    check_rows(|_, array| TensorType::of(array));
}

#[test]
fn each_operator_takes_named_dimensions() {
    check_rows(|operand, array| {
        // The length of a vector of integers may decide a rank, and an empty `Reshape` is special.
        let mut ty = TensorType::of(array);
        if array.dtype().is_float() && !array.is_empty() {
            ty.shape = (0..ty.rank())
                .map(|axis| named(&format!("n{operand}_{axis}")))
                .collect::<Vec<Dim>>();
        }
        ty
    });
}

/// Fills of 20,000 numbers, with their type, bounds, mean and variance.
const RANDOM: [(&str, DType, [f64; 4]); 7] = [
    ("UniformFill() min=-1.0 max=3.0", DType::F32, [-1.0, 3.0, 1.0, 16.0 / 12.0]),
    ("Float16UniformFill()", DType::F16, [0.0, 1.0, 0.5, 1.0 / 12.0]),
    ("UniformIntFill() min=2 max=5", DType::I32, [2.0, 5.0, 3.5, 15.0 / 12.0]),
    ("UniqueUniformFill() min=1 max=20000", DType::I32, [1.0, 2e4, 10000.5, 4e8 / 12.0]),
    ("GaussianFill() mean=3.0 std=2.0", DType::F32, [-17.0, 23.0, 3.0, 4.0]),
    ("XavierFill()", DType::F32, [-0.087, 0.087, 0.0, 1.0 / 400.0]),
    ("MSRAFill()", DType::F32, [-1.0, 1.0, 0.0, 2.0 / 200.0]),
];

#[test]
fn random_fills_have_their_distributions() {
    for (fill, dtype, [least, greatest, mean, variance]) in RANDOM {
        let fill = format!("y = {fill} shape=[50,100,4]");
        for files in [Files::new(&net("y", "", "y"), &fill), Files::new(&net("", &fill, "y"), "")] {
            let compiled = files.load().unwrap().compile(&interpreter().seed(1)).unwrap();
            let drawn = compiled.run(&[]).unwrap().remove(0);
            assert_eq!((drawn.dtype(), drawn.shape()), (dtype, &[50, 100, 4][..]), "{fill}");
            let numbers = || drawn.scalars().map(|own| own.to_f64());
            assert!(numbers().all(|own| (least..=greatest).contains(&own)), "{fill}");
            // Each margin is at least five standard errors.
            let error = numbers().map(|own| own - mean).sum::<f64>() / 2e4;
            assert!(error.abs() < 0.04 * variance.sqrt(), "{fill}: {error}");
            let spread = numbers().map(|own| (own - mean).powi(2)).sum::<f64>() / 2e4;
            assert!((spread / variance - 1.0).abs() < 0.05, "{fill}: {spread}");
        }
    }
}

#[test]
fn an_init_net_draws_once_and_a_predict_net_in_every_run() {
    let init = "v = UniformFill() shape=[8]; w = UniformFill() shape=[8]";
    let files = Files::new(&net("v w", "y = UniformFill(w)", "v w y"), init);
    let compiled = files.load().unwrap().compile(&Options::new()).unwrap();
    let [first, second] = [(); 2].map(|()| compiled.run(&[]).unwrap());
    assert_ne!(first[0], first[1]);
    assert_eq!(first[..2], second[..2]);
    assert_eq!(first[..2], files.run("").unwrap()[..2]);
    assert_ne!(first[2], second[2]);
}

#[test]
fn copies_between_devices_change_nothing() {
    let files = Files::new(&net("a", "b = CopyCPUToGPU(a); y = CopyGPUToCPU(b)", "y"), "");
    assert_eq!(files.run("[1f, 2f]").unwrap(), [array("[1f, 2f]")]);
}

#[test]
fn every_operator_is_tested_and_is_in_the_manual() {
    let calls = rows().map(|[operators, ..]| operators).chain(RANDOM.map(|(fill, ..)| fill));
    let mut tested: BTreeSet<_> = calls.flat_map(|text| text.split([' ', '('])).collect();
    tested.extend(["CopyCPUToGPU", "CopyGPUToCPU"]);
    let manual = include_str!("../../../docs/caffe2.md");
    let is_lacking = |name: &&str| !tested.contains(name) || !manual.contains(&format!("`{name}`"));
    assert_eq!(tenon_caffe2::supported_operators().filter(is_lacking).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn what_has_no_clear_meaning_is_refused() {
    for [operators, inputs, words] in [
        ["y = Relu(a a)", "f(2)", "Relu \"y\" (op[0]): it takes 1 input(s), but has 2"],
        ["y z = Relu(a)", "f(2)", "its output \"z\" is not supported"],
        ["y = Softmax(a) axis=0.5", "f(2)", "\"axis\" must be an integer"],
        ["y = Softmax(a) axis=0 axis=1", "f(2,2)", "\"axis\" has two values"],
        ["y = Softmax(a)", "f(2)", "Tensor[(2), float32] has no axis 1"],
        ["y = Dropout(a)", "f(2)", "set to train"],
        ["y = SpatialBN(a b b b b)", "f(1,2); f(2)", "set to train"],
        ["y = Add(a b) axis=0", "f(2,2); f(2)", "no effect without \"broadcast\""],
        ["y = Add(a b) broadcast=1", "f(1,2); f(3,2)", "does not fit"],
        ["y = Sum(a b)", "f(3,2); f(1,2)", "must have one shape"],
        ["y = FC(a b c)", "f(1,3); f(2,4); f(2)", "rows of 3, but the weights take rows of 4"],
        ["y = Conv(a b c)", "f(1,1,2,2); f(2,1,1,1); f(1)", "Conv \"y\""],
        ["y = Conv(a b) pad_t=1", "f(1,1,2,2); f(1,1,1,1)", "ignores without the rest"],
        ["y = Conv(a b) stride=1 strides=[2,2]", "f(1,1,2,2); f(1,1,1,1)", "strides twice"],
        ["y = Conv(a b) order=CHWN", "f(1,1,2,2); f(1,1,1,1)", "\"order\" must be one of"],
        ["y = ConvTranspose(a b) stride=2 adj=2", "f(1,1,2,2); f(1,1,1,1)", "less than its stride"],
        ["y = MaxPool(a) kernel=1 stride=2 legacy_pad=3", "f(1,1,2,2)", "nothing but padding"],
        ["y = MaxPool(a) kernel=2 dilation=2", "f(1,1,3,3)", "cannot be dilated"],
        ["y z = Split(a) axis=0", "f(3)", "do not make an extent of 3"],
        ["y = Slice(a) starts=[2] ends=[1]", "f(3)", "2 to 1 is no range"],
        ["y = Slice(a b c)", "f(3); [2]; [1]", "the ends less the starts of Slice y"],
        ["y = TopK(a) k=4", "f(3)", "exceeds the axis's extent, 3"],
        ["y = GivenTensorFill(a) values=[1.5]", "f(2)", "1 value(s) do not make the shape [2]"],
        ["y = ConstantFill(a) value=300 dtype=6", "f(2)", "uint8 cannot hold 300"],
        ["y = Cast(a) to=4", "f(2)", "a type of numbers or booleans"],
        ["y = BatchGather(a b)", "f(2,2); [-1]", "the indices of BatchGather y (op[0])"],
        ["y = SparseLengthsSum(a b c)", "f(2,2); [2]; [1]", "index 2 is out of range"],
        ["y = SparseLengthsSum(a b c)", "f(2,2); [1, 0]; [1]", "the sum of the lengths"],
        ["y = SparseLengthsSum(a b c)", "f(2,2); [1, 0]; [3, -1]", "the lengths of"],
        ["y = Int8Relu(a)", "f(2)", "not an Int8 tensor"],
        [
            "q = Int8Quantize(a) Y_scale=0.5; k = Int8Quantize(b); y = Int8FC(q q k)",
            "f(1,2); f(1)",
            "its bias has the scale 1",
        ],
    ] {
        let inputs = tensors(inputs);
        let model = files(operators, &inputs).load();
        assert_fails(model.and_then(|model| model.compile(&interpreter())?.run(&inputs)), words);
    }
}

/// The operators with one of their whole numbers replaced, in each way.
fn with_extreme_numbers(operators: &str) -> Vec<String> {
    let mut found = Vec::new();
    for (at, _) in operators.match_indices(['=', '[', ',']) {
        let (before, rest) = operators.split_at(at + 1);
        let (number, after) = rest.split_at(rest.find([',', ']', ' ', ';']).unwrap_or(rest.len()));
        if number.parse::<i64>().is_ok() {
            let extremes = [0, -1, i32::MAX.into(), i64::MAX, i64::MIN];
            found.extend(extremes.map(|extreme| format!("{before}{extreme}{after}")));
        }
    }
    found
}

#[test]
fn no_argument_or_type_causes_a_panic() {
    let mut refusals = 0;
    for [operators, inputs, _] in rows() {
        let inputs = tensors(inputs);
        let types: Vec<_> = NAMES.into_iter().zip(inputs.iter().map(TensorType::of)).collect();
        for changed in with_extreme_numbers(operators) {
            refusals += usize::from(files(&changed, &inputs).typed(&types).is_err());
        }
        let files = files(operators, &inputs);
        for (position, (_, ty)) in types.iter().enumerate() {
            for other in [
                TensorType::scalar(ty.dtype),
                TensorType::new(vec![0; ty.rank()], ty.dtype),
                TensorType::new(vec![1; 32], ty.dtype),
                TensorType::new(&ty.shape, DType::Bool),
            ] {
                let mut types = types.clone();
                types[position].1 = other;
                refusals += usize::from(files.typed(&types).is_err());
            }
        }
    }
    assert!(refusals > 1000, "{refusals}");
}
