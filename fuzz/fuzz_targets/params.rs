//! Any `.params` file is refused, or gives no more bytes than it holds.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::Builder::new().suffix(".params").tempfile().unwrap();
    std::fs::write(&file, bytes).unwrap();
    match tenon::files::read_weights(file.path()) {
        Ok(weights) => {
            assert!(weights.iter().map(|(_, x)| x.bytes().len()).sum::<usize>() <= bytes.len());
        }
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
