//! The runtime's device, on `wgpu`.

mod open;
mod queue;
mod trial;

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

pub use open::{adapters, lose, open};
use tenon_runtime::Fault;
use tenon_runtime::device::{Device, Handle, MOST_PARAMETERS, Queue, RESERVED_WORDS, Shader};
use wgpu::{BindGroupLayout, BufferBindingType, BufferUsages, ErrorFilter};

/// The words that a launch hands to its shader.
const LAUNCH_BYTES: u64 = 4 * (RESERVED_WORDS + MOST_PARAMETERS) as u64;

/// An open adapter. Clones share it.
#[derive(Clone)]
struct Opened {
    device: wgpu::Device,
    queue: wgpu::Queue,
    most_bytes: usize,
    /// Of the group that every shader has beside its tensors: its words, and its report.
    launch_layout: BindGroupLayout,
    /// Adds 1 to the last word of the report.
    counter: wgpu::ComputePipeline,
    /// Why it was lost, once it has been.
    lost: Arc<OnceLock<String>>,
}

/// A shader's entry points, and the layout of its tensors.
struct Pipelines {
    entries: Vec<wgpu::ComputePipeline>,
    layout: BindGroupLayout,
}

fn inside<T: 'static>(handle: &Handle) -> &T {
    handle.downcast_ref().expect("a device is given only its own handles")
}

fn layout(
    device: &wgpu::Device,
    bindings: impl Iterator<Item = BufferBindingType>,
) -> BindGroupLayout {
    let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = bindings.zip(0..).map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
        label: None,
        entries: &entries,
    })
}

fn pipeline(
    device: &wgpu::Device,
    bind_group_layouts: &[Option<&BindGroupLayout>],
    module: &wgpu::ShaderModule,
    entry: &str,
) -> wgpu::ComputePipeline {
    let layout =
        wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts, immediate_size: 0 };
    device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: Some(&device.create_pipeline_layout(&layout)),
        module,
        entry_point: Some(entry),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            // A shared stage is computed before it is read.
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    })
}

impl Opened {
    fn check(&self) -> Result<(), Fault> {
        self.lost.get().map_or(Ok(()), |reason| Err(Fault::DeviceLost { reason: reason.clone() }))
    }

    /// Does `work`, which needs about `bytes` of memory. Without this, `wgpu` would panic at an error.
    fn guarded<T>(&self, bytes: usize, work: impl FnOnce() -> T) -> Result<T, Fault> {
        self.check()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let value = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|own| pollster::block_on(own.pop())).collect();
        if !errors.is_empty() {
            // A loss is announced only when the device is polled.
            let _ = self.poll(wgpu::PollType::Poll);
        }
        self.check()?;
        match errors.first() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => Err(Fault::DeviceMemory { bytes }),
            Some(other) => Err(Fault::Driver { reason: other.to_string() }),
        }
    }

    /// `wgpu` tells only by a panic that the device was lost meanwhile.
    fn poll(&self, how: wgpu::PollType) -> Result<(), wgpu::PollError> {
        let polled = std::panic::catch_unwind(AssertUnwindSafe(|| self.device.poll(how).map(drop)));
        polled.unwrap_or_else(|_| {
            self.lost.get_or_init(|| "waiting for it failed".to_owned());
            Ok(())
        })
    }

    fn buffer(&self, bytes: usize, usage: BufferUsages) -> Result<wgpu::Buffer, Fault> {
        let size = bytes as u64;
        let descriptor =
            wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.guarded(bytes, || self.device.create_buffer(&descriptor))
    }

    #[allow(unsafe_code)]
    fn module(&self, source: &str) -> wgpu::ShaderModule {
        let descriptor = wgpu::ShaderModuleDescriptor {
            label: None,
            source: wgpu::ShaderSource::Wgsl(source.into()),
        };
        let checks = wgpu::ShaderRuntimeChecks {
            force_loop_bounding: false,
            ..wgpu::ShaderRuntimeChecks::checked()
        };
        // SAFETY: the one check that is left out makes endless loops harmless, and there are none. Each
        // loop of an emitted shader counts up to a number that the launch has found to fit, or shifts
        // a number down to 0.
        unsafe { self.device.create_shader_module_trusted(descriptor, checks) }
    }
}

impl Device for Opened {
    fn most_bytes(&self) -> usize {
        self.most_bytes
    }

    fn compile(&self, shader: &Shader) -> Result<Handle, Fault> {
        let (device, count) = (&self.device, shader.buffers.len());
        let module = self.guarded(shader.source.len(), || self.module(&shader.source))?;
        self.guarded(shader.source.len(), || {
            let access = |number| BufferBindingType::Storage { read_only: number < shader.inputs };
            let layout = layout(device, (0..count).map(access));
            let pipeline = |entry| {
                pipeline(device, &[Some(&layout), Some(&self.launch_layout)], &module, entry)
            };
            let entries = shader.dispatches.iter().map(|own| pipeline(&own.entry)).collect();
            Arc::new(Pipelines { entries, layout }) as Handle
        })
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Fault> {
        let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
        Ok(Arc::new(self.buffer(bytes, usage)?))
    }

    fn write(&self, buffer: &Handle, bytes: &[u8]) -> Result<(), Fault> {
        let (words, rest) = bytes.split_at(bytes.len() / 4 * 4);
        let last: Vec<u8> =
            rest.iter().copied().chain([0; 3]).take(rest.len().next_multiple_of(4)).collect();
        self.guarded(bytes.len(), || {
            for (offset, part) in [(0, words), (words.len(), &last)] {
                if !part.is_empty() {
                    self.queue.write_buffer(inside(buffer), offset as u64, part);
                }
            }
        })
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(queue::Commands::new(self.clone())?))
    }
}
