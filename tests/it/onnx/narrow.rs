//! The element types that NumPy lacks. What is expected is in the standard's tables for `Cast`.

use tenon::{Array, DType, Export, Model, Options, Scalar};
use tenon_onnx::proto::TensorProto;

use super::build::*;
use super::values::*;

#[test]
fn casts_saturate_unless_told_not_to() {
    let through = |rest: &str| format!("narrow = Cast(a) {rest}; y = Cast(narrow) to=1");
    let x = "[17f, -1e6f, inff, nanf, -0.0011f]";
    assert_computes(&through("to=17"), x, "[16f, -448f, 448f, nanf, -0.001953125f]");
    assert_computes(&through("to=17 saturate=0"), x, "[16f, nanf, nanf, nanf, -0.001953125f]");
    assert_computes(&through("to=18"), x, "[16f, -240f, 240f, nanf, -0.0009765625f]");
    assert_computes(&through("to=19 saturate=0"), x, "[16f, -inff, inff, nanf, -0.00122070313f]");
    assert_computes(&through("to=23"), "[2.5f, 3.5f, -9f, 0.3f]", "[2f, 4f, -6f, 0.5f]");
    assert_computes(&through("to=22"), "[-8, 7, 9]", "[-8f, 7f, -7f]");
    let powers = "[1f, 1.25f, 1.5f, inff]";
    assert_computes(&through("to=24"), powers, "[1f, 2f, 2f, 1.7014118e38f]");
    assert_computes(&through("to=24 round_mode=down"), powers, "[1f, 1f, 1f, 1.7014118e38f]");
    assert_computes(&through("to=24 round_mode=nearest saturate=0"), powers, "[1f, 1f, 2f, nanf]");
}

#[test]
fn narrow_types_are_quantised_to() {
    assert_computes(
        "y = QuantizeLinear(a b c)",
        "[-30f, 3f, 5f, 30f]; 2f; 1i4",
        "[-8i4, 3i4, 3i4, 7i4]",
    );
    assert_computes(
        "y = QuantizeLinear(a b) output_dtype=25",
        "[-3f, 2f, 30f]; 2f",
        "[0u2, 1u2, 3u2]",
    );
    assert_computes(
        "y = QuantizeLinear(a b) output_dtype=17",
        "[0.75f, 1e5f]; 2f",
        "[0.375f8e4m3fn, 448f8e4m3fn]",
    );
    assert_computes(
        "y = DequantizeLinear(a b c)",
        "[-1.5f8e5m2, 4f8e5m2]; 2f; 0.5f8e5m2",
        "[-4f, 7f]",
    );
    assert_computes("y = DequantizeLinear(a b)", "[-1.5f4e2m1fn]; 4f8e8m0fnu", "[-6f]");
}

#[test]
fn codes_are_packed_from_the_lowest_bit() {
    for (data_type, bytes, expected) in [
        (22, &[0xf1, 0x08][..], "[1f, -1f, -8f]"),
        (26, &[0b10_11_01], "[1f, -1f, -2f]"),
        (27, &[0x08, 0xfa, 0x01], "[1f, -1f, 7.5f]"),
    ] {
        let mut file = model(Vec::new(), &[], nodes("y = Cast(w) to=1"), "y");
        let raw_data = Some(bytes.to_vec().into());
        graph_of(&mut file).initializer.push(TensorProto {
            name: "w".into(),
            dims: vec![3],
            data_type,
            raw_data,
            ..Default::default()
        });
        assert_gives(&compile(&file), "", expected);
    }
}

#[test]
fn bfloat16_products_round_once() {
    // Summed in `bfloat16`, the ones would stop at 256.
    let ones = |shape: &[usize]| Array::from_fn(DType::BF16, shape, |_| Scalar::from(1)).unwrap();
    let inputs = vec![input("a", DType::BF16, "5 600"), input("b", DType::BF16, "600 19")];
    let results = compile(&model(inputs, &[], nodes("y = MatMul(a b)"), "y"))
        .run(&[ones(&[5, 600]), ones(&[600, 19])])
        .unwrap();
    assert_eq!(results, [Array::from_fn(DType::BF16, &[5, 19], |_| Scalar::from(600)).unwrap()]);
}

#[test]
fn narrow_types_are_exported() {
    let text = r#"fn (%x: Tensor[(2), float32]) { (concatenate((cast(%x, dtype="float8_e5m2"), [3f8e5m2])), concatenate((cast(%x, dtype="int4"), [-3i4, 1i4, 2i4])), cast(%x, dtype="bfloat16") + 1bf16) }"#;
    let (folder, model) = (tempfile::tempdir().unwrap(), Model::parse(text).unwrap());
    let path = folder.path().join("narrow.onnx");
    assert_says(model.export_onnx(&path, &Export::new()), &["float8_e5m2", "opset 19"]);
    model.export_onnx(&path, &Export::new().opset(21)).unwrap();
    let again = Model::load(&path).unwrap().compile(&Options::new()).unwrap();
    assert_gives(
        &again,
        "[-2.25f, 1e6f]",
        "[-2f8e5m2, inff8e5m2, 3f8e5m2]; [-2i4, 7i4, -3i4, 1i4, 2i4]; [-1.25bf16, 999424bf16]",
    );
}

#[test]
fn float32_products_are_rounded_only_on_request() {
    // The nearest `bfloat16` to 257 is 256, and to 259 is 260. No `bfloat16` is 256 + 260 * 3.
    let text = "fn (%x: Tensor[(n, 2), float32], %w: Tensor[(m, 1), float32]) { (matmul(%x, [[1f], [3f]]) + %w, nn.conv1d(expand_dims(%x, axis=1), [[[1f, 3f]]])) }";
    let (folder, model) = (tempfile::tempdir().unwrap(), Model::parse(text).unwrap());
    let (inputs, path) = ("[[257f, 259f]]; [[0f], [1f]]", folder.path().join("narrow.tenon"));
    assert_gives(
        &model.compile(&Options::new()).unwrap(),
        inputs,
        "[[1034f], [1035f]]; [[[1034f]]]",
    );
    model.save(&path, &Options::new().bfloat16_products()).unwrap();
    // SAFETY: this test has just written the file.
    #[allow(unsafe_code)]
    let saved = unsafe { tenon::Compiled::load(&path, &Options::new()) }.unwrap();
    // These inputs broadcast, so the saved program is compiled again.
    assert_gives(&saved, inputs, "[[1036f], [1037f]]; [[[1036f]]]");
}
