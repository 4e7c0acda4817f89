//! Any bytes are refused, or imported and expanded to operators that the interpreter can take.

#![no_main]

use tenon::{Backend, Model, Options};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let interpreter = Options::new().backend(Backend::Interpreter);
    if let Err(fault) = Model::from_onnx(bytes.to_vec()).and_then(|m| m.compile(&interpreter)) {
        assert!(!fault.to_string().is_empty());
    }
});
