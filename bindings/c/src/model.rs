//! A model that is ready to run.

use std::ffi::{CString, c_char, c_void};

use crate::engine::{self, Source};
use crate::options::TenonOptions;
use crate::pointers::{self, create, fill, free, items, null};
use crate::status::{Outcome, TenonStatus, c_string, reported};
use crate::tensor::{Described, TenonTensor, tensor_at};

/// A compiled model.
pub struct TenonModel {
    pub(crate) compiled: engine::Compiled,
    inputs: Vec<Described>,
    outputs: Vec<Described>,
    why_compiled_on_load: Option<CString>,
}

impl TenonModel {
    fn new(compiled: engine::Compiled) -> Self {
        let [inputs, outputs] = compiled.ports();
        let why_compiled_on_load = compiled.why_compiled_on_load().map(c_string);
        Self { compiled, inputs, outputs, why_compiled_on_load }
    }

    fn compile(source: Source, options: Option<&TenonOptions>) -> Outcome<Self> {
        engine::compile(source, options.cloned().unwrap_or_default()).map(Self::new)
    }
}

/// Compiles an `.onnx` file, a Caffe2 net in a `.pb` or `.pbtxt` file, or Relay text in any other.
/// A saved model is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_compile_file(
    path: *const c_char,
    options: Option<&TenonOptions>,
    out: *mut *mut TenonModel,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe {
        create(out, || TenonModel::compile(Source::File(pointers::path(path, "path")?), options))
    }
}

/// Compiles the contents of an ONNX file that has no external data.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_compile_onnx(
    contents: *const c_void,
    bytes: usize,
    options: Option<&TenonOptions>,
    out: *mut *mut TenonModel,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe {
        create(out, || {
            TenonModel::compile(Source::Onnx(items(contents.cast(), bytes, "contents")?), options)
        })
    }
}

/// Compiles Relay text.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_compile_text(
    text: *const c_char,
    options: Option<&TenonOptions>,
    out: *mut *mut TenonModel,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe {
        create(out, || TenonModel::compile(Source::Text(pointers::text(text, "text")?), options))
    }
}

/// Compiles a file, as `tenon_compile_file` does, to a saved model whose name ends in `.tenon`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_save(
    path: *const c_char,
    options: Option<&TenonOptions>,
    saved_path: *const c_char,
) -> TenonStatus {
    reported(|| {
        // SAFETY: the caller keeps to the header's rules.
        let (path, saved_path) =
            unsafe { (pointers::path(path, "path")?, pointers::path(saved_path, "saved_path")?) };
        engine::save(Source::File(path), options.cloned().unwrap_or_default(), saved_path)
    })
}

/// Opens a `.tenon` file, and RUNS THE MACHINE CODE IN IT.
///
/// That code can do whatever the process can, so open only files from someone whom you would trust
/// with an executable. Checksums refuse a file that is damaged, but do not stop malice.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_load_saved(
    path: *const c_char,
    options: Option<&TenonOptions>,
    out: *mut *mut TenonModel,
) -> TenonStatus {
    let options = options.cloned().unwrap_or_default();
    // SAFETY: the caller keeps to the header's rules, and trusts the file.
    unsafe {
        create(out, || engine::load(pointers::path(path, "path")?, options).map(TenonModel::new))
    }
}

/// Why `tenon_load_saved` had to compile the model again, or else NULL. The model owns the string.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_model_why_compiled_on_load(model: Option<&TenonModel>) -> *const c_char {
    let why = model.and_then(|model| model.why_compiled_on_load.as_ref());
    why.map_or(std::ptr::null(), |why| why.as_ptr())
}

/// How many inputs it takes.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_model_input_count(model: Option<&TenonModel>) -> usize {
    model.map_or(0, |model| model.inputs.len())
}

/// How many outputs it gives. That is 0 if the values of its inputs decide their ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tenon_model_output_count(model: Option<&TenonModel>) -> usize {
    model.map_or(0, |model| model.outputs.len())
}

/// Describes an input. The model owns what `*out` then points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_model_input(
    model: Option<&TenonModel>,
    index: usize,
    out: *mut TenonTensor,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { fill(out, || tensor_at(&model.ok_or_else(|| null("model"))?.inputs, index)) }
}

/// Describes an output. The model owns what `*out` then points to.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_model_output(
    model: Option<&TenonModel>,
    index: usize,
    out: *mut TenonTensor,
) -> TenonStatus {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { fill(out, || tensor_at(&model.ok_or_else(|| null("model"))?.outputs, index)) }
}

/// Frees a model. Its sessions and their results keep working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tenon_model_free(model: *mut TenonModel) {
    // SAFETY: the caller keeps to the header's rules.
    unsafe { free(model) }
}
