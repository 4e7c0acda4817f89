//! Any tuning file is refused, or leaves a layer with loops: an entry that does not fit is set aside.
//!
//! The layer is the one that `tests/it/stored/0.1/layer.tuning.json` is for. As there, `PROCESSOR` stands for
//! this one's name.

#![no_main]

use tenon::{Isa, Model, Options, Stage, Tuning};

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/it/stored/0.1");

libfuzzer_sys::fuzz_target!(|text: &str| {
    let file = tempfile::NamedTempFile::new().unwrap();
    let text = text.replace("PROCESSOR", &tenon_runtime::processor::processor_name());
    std::fs::write(&file, text).unwrap();
    match Tuning::load(&file) {
        Ok(tuning) => {
            let weights =
                tenon::files::read_weights(format!("{STORED}/layer.safetensors")).unwrap();
            let model = Model::load(format!("{STORED}/layer.relay")).unwrap();
            let options = Options::new().isa(Isa::Portable).without_rules().tuning(tuning);
            model.with_weights(&weights).unwrap().show(Stage::Loops, &options).unwrap();
        }
        Err(fault) => assert!(!fault.to_string().is_empty()),
    }
});
