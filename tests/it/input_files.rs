//! Files as people save them, through the command.

use std::path::Path;
use std::process::Output;

use prost::Message;
use tenon::{Array, DType, files};

use crate::onnx::build::{input, model, nodes};

/// A `.npy` file laid out as NumPy's description of the format gives it.
fn npy(version: u8, description: &str, fortran: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{description}', 'fortran_order': {fortran}, 'shape': (2, 3), }}\n");
    let length = (header.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length[..] };
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

/// Runs a model that negates its input, in a folder and under names with spaces and accents.
fn negate(folder: &Path, contents: &[u8]) -> Output {
    let folder = folder.join("mes modèles");
    std::fs::create_dir_all(&folder).unwrap();
    let negation =
        model(vec![input("entrée", DType::F32, "2 3")], &[], nodes("y = Neg(entrée)"), "y");
    std::fs::write(folder.join("RÉSEAU 1.ONNX"), negation.encode_to_vec()).unwrap();
    std::fs::write(folder.join("x=1, été.NPY"), contents).unwrap();
    let arguments = ["RÉSEAU 1.ONNX", "--input", "entrée=x=1, été.NPY", "--output", "../à voir"];
    let mut command = crate::process::start(env!("CARGO_BIN_EXE_tenon"));
    command.current_dir(folder).arg("run").args(arguments).output().unwrap()
}

#[test]
fn every_layout_of_an_array_gives_the_same_result() {
    let (rows, columns) = ([1f32, 2.0, 3.0, 4.0, 5.0, 6.0], [1f32, 4.0, 2.0, 5.0, 3.0, 6.0]);
    let variants = [
        npy(1, "<f4", "False", rows.map(f32::to_le_bytes).as_flattened()),
        npy(2, ">f4", "False", rows.map(f32::to_be_bytes).as_flattened()),
        npy(3, "<f4", "True", columns.map(f32::to_le_bytes).as_flattened()),
        npy(1, ">f4", "True", columns.map(f32::to_be_bytes).as_flattened()),
    ];
    let expected = Array::from_vec(&[2, 3], rows.map(|x| -x).to_vec()).unwrap();
    for contents in variants {
        let folder = tempfile::tempdir().unwrap();
        let output = negate(folder.path(), &contents);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(files::read_npy(folder.path().join("à voir/out0.npy")).unwrap(), expected);
    }
}

#[test]
fn an_array_of_doubles_is_refused_with_the_way_to_convert_it() {
    let folder = tempfile::tempdir().unwrap();
    let output = negate(folder.path(), &npy(1, "<f8", "False", &[0; 48]));
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains("float64") && message.contains("astype(\"float32\")"), "{message}");
}
