//! Any saved model is refused, or gives a program that the interpreter can take.
//!
//! An input is tried as a whole file, and as the program of one whose checksums are right. That has no plan,
//! since machine code is trusted and cannot be fuzzed.

#![no_main]

use tenon::{Backend, Compiled, Options, Registry};

/// As `docs/saved-models.md` lays it out.
fn file_with_program(program: &[u8]) -> Vec<u8> {
    let mut program = program.to_vec();
    program.resize(program.len().next_multiple_of(64), 0);
    let mut file = [&b"\x89tenon\r\n"[..], &1u32.to_le_bytes()].concat();
    for section in [&[], &[], &program[..]] {
        file.extend((section.len() as u64).to_le_bytes());
        file.extend(crc32fast::hash(section).to_le_bytes());
    }
    file.resize(60, 0);
    file.extend(crc32fast::hash(&file).to_le_bytes());
    [file, program].concat()
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let interpreter = Options::new().backend(Backend::Interpreter);
    for file in [bytes.to_vec(), file_with_program(bytes)] {
        // SAFETY: nothing that is loaded is run.
        if let Err(fault) = unsafe { Compiled::from_saved(file, &interpreter, &Registry::new()) } {
            assert!(!fault.to_string().is_empty());
        }
    }
});
