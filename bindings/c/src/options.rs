//! How a model is compiled and run.

use std::ffi::c_char;

use tenon_runtime::Isa;

use crate::pointers::{create, free, null, text};
use crate::status::{Outcome, TenonStatus, bad_input, reported};

/// Settings for making a model. Where a call takes them, NULL stands for the defaults.
#[derive(Clone, Default)]
pub struct TenonOptions {
    pub(crate) threads: Option<usize>,
    pub(crate) seed: Option<u64>,
    pub(crate) opt: Option<u8>,
    pub(crate) isa: Option<Isa>,
    /// The position of an adapter.
    pub(crate) gpu: Option<usize>,
    /// Outputs, each with an input.
    pub(crate) states: Vec<[String; 2]>,
}

impl TenonOptions {
    fn set(&mut self, name: &str, value: &str) -> Outcome<()> {
        let expected = |what: &str| bad_input(format!("{name} must be {what}, not {value:?}"));
        match name {
            "threads" => {
                let count = value.parse().ok().filter(|count| (1..=1024).contains(count));
                self.threads = Some(count.ok_or_else(|| expected("1 to 1024"))?);
            }
            "seed" => self.seed = Some(value.parse().map_err(|_| expected("a whole number"))?),
            "opt" => {
                let level = value.parse().ok().filter(|&level| level <= 2);
                self.opt = Some(level.ok_or_else(|| expected("0, 1 or 2"))?);
            }
            "isa" if value == "auto" => self.isa = None,
            "isa" => {
                let isa = Isa::from_name(value);
                self.isa = Some(isa.ok_or_else(|| expected("auto, avx512, avx2 or portable"))?);
            }
            "device" => {
                self.gpu = match (value, value.strip_prefix("gpu:").map(str::parse)) {
                    ("cpu", _) => None,
                    ("gpu", _) => Some(0),
                    (_, Some(Ok(number))) => Some(number),
                    _ => return Err(expected("cpu, gpu or gpu:N")),
                };
            }
            _ => return Err(bad_input(format!("there is no option {name:?}"))),
        }
        Ok(())
    }
}

/// Makes the default options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_options_new(out: *mut *mut TenonOptions) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { create(out, || Ok(TenonOptions::default())) }
}

/// Sets "threads", "seed", "opt", "isa" or "device", to a value that the command's flag of that name takes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_options_set(
    options: Option<&mut TenonOptions>,
    name: *const c_char,
    value: *const c_char,
) -> TenonStatus {
    reported(|| {
        // SAFETY: the caller keeps to the header's rules.
        let (name, value) = unsafe { (text(name, "name")?, text(value, "value")?) };
        options.ok_or_else(|| null("options"))?.set(name, value)
    })
}

/// Has a session hand an output to an input of its next run. The model then has neither among its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_options_add_state(
    options: Option<&mut TenonOptions>,
    output: *const c_char,
    input: *const c_char,
) -> TenonStatus {
    reported(|| {
        // SAFETY: the caller keeps to the header's rules.
        let pair = unsafe { [text(output, "output")?, text(input, "input")?] };
        options.ok_or_else(|| null("options"))?.states.push(pair.map(str::to_owned));
        Ok(())
    })
}

/// Frees options. The models that were made with them keep working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_options_free(options: *mut TenonOptions) {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { free(options) }
}
