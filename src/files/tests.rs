use std::io::{Cursor, Write};

use npyz::zip::write::FileOptions;
use npyz::zip::{CompressionMethod, ZipWriter};
use proptest::prelude::*;
use tenon_relay::tensor_record;
use tenon_te::DType;

use super::*;

/// A `.npy` file laid out by hand, as NumPy's format description gives it.
fn npy_file(version: u8, description: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header =
        format!("{{'descr': '{description}', 'fortran_order': {fortran}, 'shape': {shape}, }}\n");
    let length = (header.len() as u32).to_le_bytes();
    let length = if version == 1 { &length[..2] } else { &length[..] };
    [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), data].concat()
}

fn params_file(name: &str, array: &Array) -> Vec<u8> {
    let words = [0xF7E5_8D4F_0504_9CB7, 0, 1, name.len() as u64].map(u64::to_le_bytes);
    let mut file = [words.as_flattened(), name.as_bytes(), &1u64.to_le_bytes()].concat();
    tensor_record::write(array, &mut file);
    file
}

fn sample(dtype: DType, shape: &[usize]) -> Array {
    let length = shape.iter().product::<usize>() * dtype.size();
    let bytes: Vec<u8> = (0..length).map(|position| u8::from(position % 3 == 0)).collect();
    Array::from_bytes(dtype, shape, bytes.into()).unwrap()
}

fn refusal(file: Vec<u8>) -> String {
    npy::decode(file.into()).unwrap_err().to_string()
}

#[test]
fn npy_reads_every_header_version() {
    for version in 1..=3 {
        let array = npy::decode(npy_file(version, "<i2", "False", "(2,)", &[1, 0, 0, 1]).into());
        assert_eq!(*array.unwrap().elements::<i16>().unwrap(), [1, 256]);
    }
}

#[test]
fn npy_refuses_nested_brackets_before_it_parses_them() {
    assert!(refusal(npy_file(1, "<f4", "{{{{{{{{", "(2,)", &[])).contains("too large a header"));
}

#[test]
fn npy_reads_the_headers_of_python_2_and_of_other_writers() {
    let data = [1f32, 2.0].map(f32::to_le_bytes);
    for (description, shape) in
        [("<f4", "(2L,)"), ("=f4", "(2,)"), ("f4", "(2, )"), ("|f4", "[2]"), ("float32", "(2,)")]
    {
        let file = npy_file(1, description, "False", shape, data.as_flattened());
        assert_eq!(npy::decode(file.into()).unwrap(), Array::vector(vec![1f32, 2.0]));
    }
    assert!(refusal(npy_file(1, "<f4", "False", "(-2,)", &[])).contains("'shape'"));
}

#[test]
fn an_entry_of_an_unknown_type_matters_only_to_a_model_that_takes_it() {
    let (folder, byte) = (tempfile::tempdir().unwrap(), Array::vector(vec![7u8]));
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, description, data) in [("odd.npy", "<U1", &[0; 4][..]), ("w.npy", "|u1", &[7])] {
        archive.start_file(name, FileOptions::default()).unwrap();
        archive.write_all(&npy_file(1, description, "False", "(1,)", data)).unwrap();
    }
    let header = r#"{"odd": {"dtype": "F4", "shape": [4], "data_offsets": [0, 2]},
        "w": {"dtype": "U8", "shape": [1], "data_offsets": [2, 3]}}"#;
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let mut records = Vec::new();
    (0..2).for_each(|_| tensor_record::write(&byte, &mut records));
    // The first record's type code.
    records[28] = 4;
    let names =
        [&words(&[0xF7E5_8D4F_0504_9CB7, 0, 2, 3])[..], b"odd", &words(&[1]), b"w"].concat();
    for (name, contents) in [
        ("w.npz", archive.finish().unwrap().into_inner()),
        ("w.safetensors", [&words(&[header.len() as u64]), header.as_bytes(), &[0, 0, 7]].concat()),
        ("w.params", [names, words(&[2]), records].concat()),
    ] {
        let path = folder.path().join(name);
        std::fs::write(&path, contents).unwrap();
        assert_eq!(read_weights(&path).unwrap(), [("w".to_owned(), byte.clone())]);
        let bound = |parameters: &str| {
            let model = crate::Model::parse(&format!("fn ({parameters}) {{ %w }}")).unwrap();
            model.with_weights_from(&path)
        };
        assert!(bound("%w: Tensor[(1), uint8]").unwrap().inputs().is_empty());
        let message = bound("%w: Tensor[(1), uint8], %odd: int8").unwrap_err().to_string();
        assert!(message.contains("\"odd\"") && message.contains("does not support"), "{message}");
    }
}

#[test]
fn safetensors_are_not_written_under_a_name_that_would_lose_one() {
    let folder = tempfile::tempdir().unwrap();
    for names in [["w", "w"], ["w", "__metadata__"]] {
        let weights = names.map(|name| (name.to_owned(), Array::scalar(1)));
        let fault = write_safetensors(folder.path().join("w.safetensors"), &weights).unwrap_err();
        assert!(fault.to_string().contains(&format!("{:?}", names[1])), "{fault}");
    }
}

#[test]
fn npy_reads_big_endian_fortran_order() {
    let columns = [1i16, 4, 2, 5, 3, 6].map(i16::to_be_bytes);
    let file = npy_file(1, ">i2", "True", "(2, 3)", columns.as_flattened());
    let array = npy::decode(file.into()).unwrap();
    assert_eq!(array.shape(), [2, 3]);
    assert_eq!(*array.elements::<i16>().unwrap(), [1, 2, 3, 4, 5, 6]);
}

#[test]
fn npy_names_what_is_wrong() {
    assert!(refusal(npy_file(1, "<f4", "False", "(2,)", &[0; 7])).contains("truncated"));
    assert!(refusal(npy_file(1, "<c8", "False", "()", &[0; 8])).contains("<c8"));
    assert!(refusal(npy_file(1, "<f4", "False", &"(".repeat(5000), &[])).contains("too large"));
    assert!(refusal(b"1.0, 2.0".to_vec()).contains("signature"));
    let overflowing = npy_file(1, "<f4", "False", "(4294967296, 4294967296)", &[]);
    assert!(refusal(overflowing).contains("truncated"));
}

#[test]
fn every_element_type_survives_a_round_trip() {
    let folder = tempfile::tempdir().unwrap();
    let mut weights = Vec::new();
    for &dtype in DType::ALL {
        for shape in [&[][..], &[0, 2], &[3], &[2, 3]] {
            let (array, path) = (sample(dtype, shape), folder.path().join("poids été.npy"));
            let is_written = write_npy(&path, &array).is_ok();
            assert_eq!(is_written, DType::COMMON.contains(&dtype));
            assert!(!is_written || read_npy(&path).unwrap() == array);
            let path = path.with_extension("pb");
            std::fs::write(&path, tenon_onnx::encode_tensor(&array)).unwrap();
            assert_eq!(read_tensor(&path).unwrap(), array);
            let decoded = params::decode(params_file("w", &array).into()).unwrap();
            assert!(matches!(&decoded[..], [(name, Ok(own))] if name == "w" && *own == array));
            weights
                .extend((dtype.bits() >= 8).then(|| (format!("{dtype} \"{shape:?}\"\n"), array)));
        }
    }
    let path = folder.path().join("weights.SafeTensors");
    write_safetensors(&path, &weights).unwrap();
    weights.sort_by(|(left, _), (right, _)| left.cmp(right));
    assert_eq!(read_weights(&path).unwrap(), weights);
}

#[test]
fn npz_is_read_stored_or_compressed() {
    for method in [CompressionMethod::Stored, CompressionMethod::Deflated] {
        let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
        archive.start_file("bias.npy", FileOptions::default().compression_method(method)).unwrap();
        archive.write_all(&npy_file(1, "|u1", "False", "(2,)", &[7, 9])).unwrap();
        let arrays = npy::decode_archive(archive.finish().unwrap().into_inner().into()).unwrap();
        assert_eq!(arrays[0].0, "bias");
        assert_eq!(*arrays[0].1.as_ref().unwrap().elements::<u8>().unwrap(), [7, 9]);
    }
}

#[test]
fn a_failed_write_keeps_the_old_file_and_leaves_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("kept");
    std::fs::write(&path, "old").unwrap();
    let result = Draft::new(&path, |out| {
        out.write_all(b"half")?;
        Err(io::Error::other("the disk is full"))
    });
    assert!(result.err().unwrap().to_string().contains("the disk is full"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "old");
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn a_write_keeps_links_and_permissions() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = tempfile::tempdir().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link"));
    std::fs::write(&file, "old").unwrap();
    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o600)).unwrap();
    symlink(&file, &link).unwrap();
    Draft::new(&link, |out| out.write_all(b"new")).unwrap().commit().unwrap();
    assert!(link.is_symlink());
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "new");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_git_lfs_pointer_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, "version https://git-lfs.github.com/spec/v1\noid sha256:0\n").unwrap();
    assert!(matches!(contents(&path, Access::Read), Err(FileError::LfsPointer { .. })));
}

#[test]
fn every_truncation_of_a_params_file_is_refused() {
    let file = params_file("weight", &sample(DType::F32, &[2, 3]));
    for length in 0..file.len() {
        let fault = params::decode(file[..length].to_vec().into()).unwrap_err();
        assert!(fault.to_string().contains("truncated"), "{length}: {fault}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_params_file_never_yields_more_than_it_holds(position in 0..110usize, byte: u8) {
        let mut file = params_file("weight", &sample(DType::F32, &[2, 3]));
        file[position] = byte;
        for (_, array) in params::decode(file.into()).unwrap_or_default() {
            prop_assert!(array.iter().all(|array| array.bytes().len() <= 24));
        }
    }
}
