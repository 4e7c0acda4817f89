//! How files store tensors, and what is said of those that cannot be used.

use std::path::Path;

use prost::Message;
use tenon::{Array, DType::*, Model, Options};
use tenon_onnx::proto::*;

use super::build::*;

/// The model whose one output is this initializer.
fn holding(weight: TensorProto) -> ModelProto {
    let mut model = model(Vec::new(), &[], Vec::new(), "w");
    graph_of(&mut model).initializer.push(TensorProto { name: "w".into(), ..weight });
    model
}

#[test]
fn typed_lists_hold_narrow_elements() {
    let listed = |data_type, int32_data| TensorProto {
        dims: vec![2],
        data_type,
        int32_data,
        ..Default::default()
    };
    assert_gives(&compile(&holding(listed(3, vec![-3, 7]))), "", "[-3i8, 7i8]");
    assert_gives(&compile(&holding(listed(9, vec![0, 256]))), "", "[False, True]");
    assert_gives(&compile(&holding(listed(10, vec![0x3C00, 0xC000]))), "", "[1f16, -2f16]");
    assert_says(load(&holding(listed(6, vec![1]))), &["\"w\"", "8 bytes"]);
}

#[test]
fn four_bit_weights_are_unpacked() {
    let nibbles = TensorProto {
        dims: vec![3],
        data_type: 22,
        raw_data: Some(vec![0x7F, 0x08].into()),
        name: "w".into(),
        ..Default::default()
    };
    let with = |line| {
        let mut model = model(Vec::new(), &[("scale", "0.5f")], nodes(line), "y");
        graph_of(&mut model).initializer.push(nibbles.clone());
        model
    };
    assert_gives(&compile(&with("y = DequantizeLinear(w scale)")), "", "[-0.5f, 3.5f, -4f]");
    assert_gives(&compile(&with("y = Identity(w)")), "", "[-1i4, 7i4, -8i4]");
}

#[test]
fn a_sparse_initializer_is_made_dense() {
    let mut model = model(Vec::new(), &[], Vec::new(), "w");
    let (values, indices) =
        (tensor("w", &array("[5, 6]")), tensor("", &array("[[0i64, 1i64], [1i64, 0i64]]")));
    graph_of(&mut model).sparse_initializer.push(SparseTensorProto {
        values: Some(values),
        indices: Some(indices),
        dims: vec![2, 2],
    });
    assert_gives(&compile(&model), "", "[[0, 5], [6, 0]]");
}

#[test]
fn equal_weights_share_their_storage() {
    let table = Array::vector((0..2000).collect());
    let mut model = model(Vec::new(), &[], Vec::new(), "a b");
    graph_of(&mut model).initializer = vec![tensor("a", &table), tensor("b", &table)];
    let model = load(&model).unwrap();
    let storage: Vec<_> = model
        .module()
        .graph
        .iter()
        .filter_map(|(_, node)| Some(node.as_constant()?.bytes().as_ptr()))
        .collect();
    assert_eq!(storage, [storage[0]; 2]);
}

fn load_external(folder: &Path, location: &str, offset: u64) -> Result<Model, tenon::Error> {
    let entry = |key: &str, value: String| StringStringEntryProto { key: key.into(), value };
    let external_data =
        vec![entry("location", location.into()), entry("offset", offset.to_string())];
    let weight = TensorProto {
        dims: vec![2],
        data_type: 5,
        data_location: 1,
        external_data,
        ..Default::default()
    };
    let path = folder.join("modèle final.ONNX");
    std::fs::write(&path, holding(weight).encode_to_vec()).unwrap();
    Model::load(path)
}

#[test]
fn external_data_is_read_unaligned_and_beyond_four_gigabytes() {
    use std::io::{Seek, SeekFrom, Write};
    let (folder, offset) = (tempfile::tempdir().unwrap(), (1 << 32) + 1);
    // The gap is a hole, which takes no room on the disk.
    let mut data = std::fs::File::create(folder.path().join("weights.bin")).unwrap();
    data.seek(SeekFrom::Start(offset)).unwrap();
    data.write_all(&[1, 0, 0, 1]).unwrap();
    let compiled = load_external(folder.path(), "./weights.bin", offset)
        .unwrap()
        .compile(&Options::new())
        .unwrap();
    assert_gives(&compiled, "", "[1i16, 256i16]");
    assert_says(
        load_external(folder.path(), "weights.bin", offset + 1),
        &["weights.bin", "truncated"],
    );
}

#[test]
fn external_data_must_exist_inside_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("other.bin"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(&outside, [0; 4]).unwrap();
    assert_says(load_external(&folder, "absent.bin", 0), &["absent.bin", "missing"]);
    assert_says(load_external(&folder, "../other.bin", 0), &["outside the model's folder"]);
    assert_says(
        load_external(&folder, outside.to_str().unwrap(), 0),
        &["outside the model's folder"],
    );
    #[cfg(unix)]
    {
        std::os::unix::fs::symlink(&outside, folder.join("link.bin")).unwrap();
        assert_says(load_external(&folder, "link.bin", 0), &["outside the model's folder"]);
    }
}

#[test]
fn files_that_are_not_whole_models_are_named() {
    let whole = model(vec![input("x", F32, "n")], &[], nodes("y = Neg(x)"), "y");
    let bytes =
        ModelProto { opset_import: whole.opset_import[..1].to_vec(), ..whole }.encode_to_vec();
    for length in 3..bytes.len() {
        assert_says(load_bytes(&bytes[..length]), &["truncated"]);
    }
    assert_says(load_bytes(b""), &["not an ONNX model"]);
    assert_says(load_bytes(b"<!DOCTYPE html><html>Not found</html>"), &["not an ONNX model"]);
    assert_says(
        load_bytes(b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n"),
        &["Git LFS"],
    );
}

#[test]
fn everything_unsupported_is_listed_at_once() {
    let mut body =
        nodes("a = ImageDecoder(x); b = Relu(x) slope=2; c = Cast(x) to=14; d = ImageDecoder(x)");
    body.push(node_with(
        "y = If(x)",
        [("then_branch", graph("", nodes("e = acme.Blend(a b c d)"), "e"))],
    ));
    let words = [
        "operator ImageDecoder, in node \"a\" and 1 more",
        "attribute \"slope\" of Relu, in node \"b\"",
        "element type complex64, in node \"c\"",
        "operator acme.Blend, in node \"e\"",
    ];
    assert_says(load(&model(vec![input("x", F32, "")], &[], body, "y")), &words);
}

#[test]
fn a_malformed_graph_says_where() {
    for (body, words) in [
        ("y = Add(x ghost)", &["node \"y\"", "ghost"][..]),
        ("y = Neg(z); z = Neg(y)", &["depends on itself"]),
        ("y = Neg(x); y = Abs(x)", &["two nodes", "\"y\""]),
        ("z = Neg(x)", &["output \"y\""]),
        ("y = Neg(x x)", &["input 1"]),
        ("y = Add(x)", &["input 1 is missing"]),
        ("y z = Neg(x)", &["output 1"]),
        ("y = Softmax(x) axis=0.5", &["\"axis\" must be an integer"]),
    ] {
        assert_says(load(&model(vec![input("x", F32, "2")], &[], nodes(body), "y")), words);
    }
}

#[test]
fn a_file_for_one_processor_is_refused_with_the_way_to_a_portable_one() {
    let lines = nodes("y = com.microsoft.nchwc.ReorderInput(x)");
    let file = model(vec![input("x", tenon::DType::F32, "1 8 2 2")], &[], lines, "y");
    assert_says(load(&file), &["nchwc", "ORT_ENABLE_EXTENDED"]);
}
