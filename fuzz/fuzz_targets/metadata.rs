//! Any metadata section is refused, or gives a constant that can be printed and read back.

#![no_main]

use tenon::Model;

const PROGRAM: &str = "def @main() { meta[relay.Constant][0] }\n#[metadata]\n";

libfuzzer_sys::fuzz_target!(|section: &str| match Model::parse(&format!("{PROGRAM}{section}")) {
    Ok(model) => assert_eq!(Model::parse(&model.to_text()).unwrap().outputs(), model.outputs()),
    Err(fault) => assert!(!fault.to_string().is_empty()),
});
