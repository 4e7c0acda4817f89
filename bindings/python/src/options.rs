//! The keywords of `compile`.

use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyMapping;
use tenon::{Device, Isa, OptLevel, Tuning};

use crate::errors::{InputError, raised};
use crate::fork;

const MOST_THREADS: i64 = 1024;

#[pyclass(frozen, module = "tenon._native")]
pub struct Options {
    options: tenon::Options,
    pub is_for_gpu: bool,
}

fn refused(name: &str, expected: &str, found: impl std::fmt::Debug) -> PyErr {
    InputError::new_err(format!("{name} must be {expected}, not {found:?}"))
}

#[pymethods]
impl Options {
    #[new]
    #[pyo3(signature = (*, opt=2, threads=None, device="cpu", isa=None, seed=None, tuning=None, bfloat16_products=false, state=None))]
    #[allow(clippy::too_many_arguments, reason = "they are keywords")]
    fn new(
        opt: i64,
        threads: Option<i64>,
        device: &str,
        isa: Option<&str>,
        seed: Option<u64>,
        tuning: Option<PathBuf>,
        bfloat16_products: bool,
        state: Option<Bound<PyMapping>>,
    ) -> PyResult<Self> {
        let level = usize::try_from(opt).ok().and_then(|number| OptLevel::ALL.get(number));
        let level = *level.ok_or_else(|| refused("opt", "0, 1 or 2", opt))?;
        let device = Device::from_name(device)
            .ok_or_else(|| refused("device", "cpu, gpu or gpu:N", device))?;
        let mut options = tenon::Options::new().opt(level).device(device);
        match threads {
            Some(count @ 1..=MOST_THREADS) => options = options.threads(count as usize),
            Some(count) => return Err(refused("threads", &format!("1 to {MOST_THREADS}"), count)),
            None => {}
        }
        if let Some(name) = isa {
            let unknown = || refused("isa", "avx512, avx2 or portable", name);
            options = options.isa(Isa::from_name(name).ok_or_else(unknown)?);
        }
        if let Some(path) = tuning {
            options = options.tuning(Tuning::load(path).map_err(raised)?);
        }
        if bfloat16_products {
            options = options.bfloat16_products();
        }
        if let Some(pairs) = state {
            for (output, input) in pairs.items()?.extract::<Vec<(String, String)>>()? {
                options = options.state(output, input);
            }
        }
        let options = seed.into_iter().fold(options, tenon::Options::seed);
        Ok(Self { options, is_for_gpu: device != Device::Cpu })
    }
}

impl Options {
    /// The library's, if this process can use their device.
    pub fn usable(&self) -> PyResult<tenon::Options> {
        if self.is_for_gpu {
            fork::use_gpu()?;
        }
        Ok(self.options.clone())
    }
}
