//! Any file of tensors is refused, or gives arrays whose every element can be read. The first byte chooses
//! the format.

#![no_main]

use tenon::files;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&choice, contents)) = bytes.split_first() else { return };
    let suffix = [".npy", ".pb", ".npz", ".safetensors"][usize::from(choice) % 4];
    let file = tempfile::Builder::new().suffix(suffix).tempfile().unwrap();
    std::fs::write(&file, contents).unwrap();
    let read = match suffix {
        ".npy" | ".pb" => files::read_tensor(&file).map(|array| vec![(String::new(), array)]),
        _ => files::read_weights(&file),
    };
    match read {
        Ok(arrays) => arrays.iter().for_each(|(_, x)| assert_eq!(x.scalars().count(), x.len())),
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
