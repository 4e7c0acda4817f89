//! Any text is refused or type-checked, and what is accepted prints as text that reads back.

#![no_main]

use tenon::Model;

libfuzzer_sys::fuzz_target!(|text: &str| match Model::parse(text) {
    Ok(model) => {
        let printed = model.to_text();
        if let Err(fault) = Model::parse(&printed) {
            panic!("{fault}\n{printed}");
        }
    }
    Err(fault) => assert!(!fault.to_string().is_empty()),
});
