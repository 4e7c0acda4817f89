//! `tenon._native`, which the Python package wraps. `python/tenon/_native.pyi` has its signatures.

#[allow(unsafe_code)]
mod arrays;
mod background;
mod call;
mod compiled;
mod declared;
mod errors;
mod fork;
mod interrupt;
mod model;
mod options;
mod ports;
mod session;
#[allow(unsafe_code)]
mod sigint;
mod values;

use std::ffi::OsString;
use std::process::ExitCode;

use pyo3::prelude::*;

/// Runs a command line, and tells whether it succeeded.
#[pyfunction]
fn command(py: Python, arguments: Vec<OsString>) -> PyResult<bool> {
    let run = || Ok(tenon::cli::main_with(arguments) == ExitCode::SUCCESS);
    Ok(py.detach(|| errors::contained(run))?)
}

/// A description of each GPU.
#[pyfunction]
fn devices(py: Python) -> PyResult<Vec<String>> {
    fork::use_gpu()?;
    background::wait_for(py, || Ok(tenon::adapters()?.iter().map(ToString::to_string).collect()))
}

/// The CRC-32 of contiguous bytes, at the speed of memory, which `zlib`'s is far from.
#[pyfunction]
fn checksum(bytes: numpy::PyReadonlyArray1<u8>) -> PyResult<u32> {
    Ok(crc32fast::hash(bytes.as_slice()?))
}

// `interrupt` and `fork` rely on the GIL to order what they do.
#[pymodule(gil_used = true)]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<compiled::Compiled>()?;
    module.add_class::<session::Session>()?;
    module.add_class::<interrupt::Cancel>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<options::Options>()?;
    module.add_function(wrap_pyfunction!(checksum, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(devices, module)?)?;
    module.add_function(wrap_pyfunction!(fork::after_fork_in_child, module)?)?;
    module.add_function(wrap_pyfunction!(fork::before_fork, module)?)
}
