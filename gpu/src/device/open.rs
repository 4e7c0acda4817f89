//! Finding adapters, and opening each once for the whole process.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, Mutex, OnceLock};

use tenon_runtime::device::Accelerator;
use tenon_runtime::lock;
use tenon_te::GpuTarget;
use wgpu::{Backend, BufferBindingType, DeviceType, Features};

use super::{Opened, layout, pipeline, trial};
use crate::{Adapter, AdapterError, Gpu};

/// A shader's indices reach no further.
const MOST_BYTES: u64 = (1 << 32) - 256;
/// A kernel with more tensors is a wide concatenation, which gains nothing from a GPU.
const MOST_BINDINGS: u32 = 128;

const COUNTER: &str = "
@group(0) @binding(1) var<storage, read_write> report: array<i32, 6>;

@compute @workgroup_size(1)
fn main() {
    report[5] += 1i;
}";

static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    (descriptor.backends, descriptor.flags) =
        (wgpu::Backends::PRIMARY, wgpu::InstanceFlags::empty());
    wgpu::Instance::new(descriptor)
});

static OPEN: Mutex<BTreeMap<usize, (Gpu, Opened)>> = Mutex::new(BTreeMap::new());

/// The kinds of adapter, the likeliest to be fastest first.
const KINDS: [(DeviceType, &str); 5] = [
    (DeviceType::DiscreteGpu, "discrete"),
    (DeviceType::IntegratedGpu, "integrated"),
    (DeviceType::VirtualGpu, "virtual"),
    (DeviceType::Other, "other"),
    (DeviceType::Cpu, "software"),
];

fn kind_of(adapter: &wgpu::Adapter) -> usize {
    KINDS.iter().position(|(own, _)| *own == adapter.get_info().device_type).unwrap_or_default()
}

fn found() -> Vec<wgpu::Adapter> {
    let mut all = pollster::block_on(INSTANCE.enumerate_adapters(wgpu::Backends::PRIMARY));
    all.retain(|own| {
        own.get_downlevel_capabilities().flags.contains(wgpu::DownlevelFlags::COMPUTE_SHADERS)
    });
    all.sort_by_key(kind_of);
    all
}

fn described(adapter: &wgpu::Adapter) -> Adapter {
    let (info, limits, features) = (adapter.get_info(), adapter.limits(), adapter.features());
    let mut target = GpuTarget::LEAST;
    target.threads = limits
        .max_compute_invocations_per_workgroup
        .min(limits.max_compute_workgroup_size_x)
        .into();
    target.shared_bytes = limits.max_compute_workgroup_storage_size.into();
    // Every shader also has its report, and the words of its launch.
    let others = limits.max_buffers_and_acceleration_structures_per_shader_stage.saturating_sub(2);
    let storage = limits.max_storage_buffers_per_shader_stage.saturating_sub(1);
    target.bindings = storage.min(others).min(MOST_BINDINGS) as usize;
    target.has_int64 = features.contains(Features::SHADER_INT64);
    target.has_int16 = features.contains(Features::SHADER_I16);
    target.has_subgroups = features.contains(Features::SUBGROUP);
    let most_bytes =
        limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min(MOST_BYTES);
    Adapter {
        name: info.name,
        interface: match info.backend {
            Backend::Metal => "Metal",
            Backend::Dx12 => "DirectX 12",
            _ => "Vulkan",
        },
        kind: KINDS[kind_of(adapter)].1,
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        most_bytes: (most_bytes / 8 * 8) as usize,
        target,
    }
}

/// The adapters of this machine, the likeliest to be fastest first.
pub fn adapters() -> Result<Vec<Adapter>, AdapterError> {
    Ok(found().iter().map(described).collect())
}

/// The adapter with this position among those. It is opened if it is not yet, or has been lost.
pub fn open(number: usize) -> Result<Gpu, AdapterError> {
    let mut open = lock(&OPEN);
    if let Some((gpu, _)) = open.get(&number).filter(|(_, opened)| opened.check().is_ok()) {
        return Ok(gpu.clone());
    }
    let all = found();
    let found = all.get(number).ok_or(match all.len() {
        0 => AdapterError::NoAdapter,
        count => AdapterError::NoSuchAdapter { number, count },
    })?;
    let adapter = described(found);
    let unusable = |reason: String| AdapterError::Unusable { adapter: adapter.to_string(), reason };
    let opened = opened(found, &adapter).map_err(|fault| unusable(fault.to_string()))?;
    trial::run(&opened).map_err(unusable)?;
    let accelerator = Arc::new(Accelerator::new(Arc::new(opened.clone())));
    let gpu = Gpu { adapter: adapter.into(), accelerator };
    open.insert(number, (gpu.clone(), opened));
    Ok(gpu)
}

/// Destroys the device of an open adapter, as a driver's reset would. It is for tests.
#[doc(hidden)]
pub fn lose(number: usize) {
    if let Some((_, opened)) = lock(&OPEN).get(&number) {
        opened.device.destroy();
    }
}

fn opened(
    adapter: &wgpu::Adapter,
    described: &Adapter,
) -> Result<Opened, wgpu::RequestDeviceError> {
    let wanted = Features::SHADER_INT64 | Features::SHADER_I16 | Features::SUBGROUP;
    let (device, queue) = pollster::block_on(adapter.request_device(&wgpu::DeviceDescriptor {
        required_features: adapter.features() & wanted,
        required_limits: adapter.limits(),
        ..Default::default()
    }))?;
    let lost = Arc::<OnceLock<String>>::default();
    let note = lost.clone();
    device.set_device_lost_callback(move |reason, message| {
        note.get_or_init(|| if message.is_empty() { format!("{reason:?}") } else { message });
    });
    let bindings = [BufferBindingType::Uniform, BufferBindingType::Storage { read_only: false }];
    let launch_layout = layout(&device, bindings.into_iter());
    // An error that no call has asked about leaves the device in doubt.
    let failed = lost.clone();
    device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
        _ = failed.get_or_init(|| error.to_string())
    }));
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: None,
        source: wgpu::ShaderSource::Wgsl(COUNTER.into()),
    });
    let counter = pipeline(&device, &[Some(&launch_layout)], &module, "main");
    Ok(Opened { device, queue, most_bytes: described.most_bytes, launch_layout, counter, lost })
}
