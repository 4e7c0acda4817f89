//! A session's commands, and the one submission that runs them and reads their results.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustc_hash::FxHashMap;
use tenon_runtime::device::{BadIndex, DeviceLaunch, Handle, MOST_LAUNCHES, Queue};
use tenon_runtime::{Cancel, Fault, RunError};
use wgpu::{BindGroup, Buffer, BufferUsages};

use super::{LAUNCH_BYTES, Opened, Pipelines, inside};

/// Each adapter can start a launch's words at a multiple of this many.
const WORDS_APART: usize = 64;
/// Whether an index was bad, the launch, the index in two words, the extent; and the count of passes.
type Report = [i32; 6];
/// Metal has room for only so many passes that have not been submitted.
const MOST_PASSES: usize = 64;
/// A dispatch has at most 65,535 workgroups in each direction.
const MOST_IN_A_ROW: u32 = 65_535;
/// How long a run that has been cancelled may go on waiting.
const PATIENCE: Duration = Duration::from_millis(20);

enum Command {
    Copy {
        from: Handle,
        to: Handle,
        offset: u64,
        length: u64,
    },
    /// The shader, then its tensors; where its words start; and the workgroups of each entry point.
    Launch {
        handles: Vec<Handle>,
        offset: u32,
        workgroups: Vec<u32>,
    },
}

/// A shader's tensors, bound. Its handles are kept so that their addresses cannot be reused.
struct Bound {
    _handles: Vec<Handle>,
    group: BindGroup,
    is_used: bool,
}

pub(super) struct Commands {
    opened: Opened,
    waiting: Vec<Command>,
    words: Vec<i32>,
    launches: Buffer,
    report: Buffer,
    launch_group: BindGroup,
    /// By the addresses of the handles.
    bound: FxHashMap<Vec<usize>, Bound>,
    /// What the last submission read into: the report, then each result.
    readable: Vec<Buffer>,
    /// What the report's count of passes should have come to. It differs for each submission.
    passes: i32,
}

fn bind_group<'a>(
    device: &wgpu::Device,
    layout: &wgpu::BindGroupLayout,
    resources: impl Iterator<Item = wgpu::BindingResource<'a>>,
) -> BindGroup {
    let entries: Vec<_> = resources
        .zip(0..)
        .map(|(resource, binding)| wgpu::BindGroupEntry { binding, resource })
        .collect();
    device.create_bind_group(&wgpu::BindGroupDescriptor { label: None, layout, entries: &entries })
}

impl Commands {
    pub fn new(opened: Opened) -> Result<Self, Fault> {
        let launches = opened.buffer(
            MOST_LAUNCHES * LAUNCH_BYTES as usize,
            BufferUsages::UNIFORM | BufferUsages::COPY_DST,
        )?;
        let report = opened.buffer(
            size_of::<Report>(),
            BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST,
        )?;
        let one_launch = wgpu::BufferBinding {
            buffer: &launches,
            offset: 0,
            size: wgpu::BufferSize::new(LAUNCH_BYTES),
        };
        let resources = [wgpu::BindingResource::Buffer(one_launch), report.as_entire_binding()];
        let launch_group = opened.guarded(0, || {
            bind_group(&opened.device, &opened.launch_layout, resources.into_iter())
        })?;
        let (waiting, words, bound, readable, passes) = Default::default();
        Ok(Self { opened, waiting, words, launches, report, launch_group, bound, readable, passes })
    }

    fn group(&mut self, handles: &[Handle]) -> &BindGroup {
        let addresses = handles.iter().map(|own| Arc::as_ptr(own).addr()).collect();
        let bound = self.bound.entry(addresses).or_insert_with(|| {
            let resources =
                handles[1..].iter().map(|own| inside::<Buffer>(own).as_entire_binding());
            let group = bind_group(
                &self.opened.device,
                &inside::<Pipelines>(&handles[0]).layout,
                resources,
            );
            Bound { _handles: handles.to_vec(), group, is_used: true }
        });
        bound.is_used = true;
        &bound.group
    }

    /// Gives the encoder of the last commands, which has not been submitted.
    fn encode(&mut self, commands: &[Command]) -> wgpu::CommandEncoder {
        let Opened { device, queue, counter, .. } = self.opened.clone();
        let mut encoder = device.create_command_encoder(&Default::default());
        let is_launch = |command: &Command| matches!(command, Command::Launch { .. });
        for (number, run) in (1..).zip(commands.chunk_by(|a, b| is_launch(a) && is_launch(b))) {
            if number % MOST_PASSES == 0 {
                let next = device.create_command_encoder(&Default::default());
                queue.submit([std::mem::replace(&mut encoder, next).finish()]);
            }
            if let [Command::Copy { from, to, offset, length }] = run {
                encoder.copy_buffer_to_buffer(inside(from), 0, inside(to), *offset, *length);
                continue;
            }
            let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor::default());
            for command in run {
                let Command::Launch { handles, offset, workgroups } = command else { continue };
                pass.set_bind_group(0, self.group(handles), &[]);
                pass.set_bind_group(1, &self.launch_group, &[*offset]);
                let entries = inside::<Pipelines>(&handles[0]).entries.iter().zip(workgroups);
                for (pipeline, &count) in entries.filter(|(_, count)| **count > 0) {
                    let rows = count.div_ceil(MOST_IN_A_ROW);
                    pass.set_pipeline(pipeline);
                    pass.dispatch_workgroups(count.div_ceil(rows), rows, 1);
                }
            }
            // Metal abandons a pass without a word, so each ends by counting itself.
            pass.set_pipeline(&counter);
            pass.set_bind_group(0, &self.launch_group, &[0]);
            pass.dispatch_workgroups(1, 1, 1);
            self.passes = self.passes.wrapping_add(1);
        }
        encoder
    }

    /// A buffer that the processor can read for each of these lengths.
    fn take_readable(&mut self, lengths: &[u64]) -> Result<Vec<Buffer>, Fault> {
        let mut spare = std::mem::take(&mut self.readable).into_iter();
        let buffer = |&length: &u64| match spare
            .next()
            .filter(|own| (length..=2 * length).contains(&own.size()))
        {
            Some(buffer) => Ok(buffer),
            None => {
                self.opened.buffer(length as usize, BufferUsages::MAP_READ | BufferUsages::COPY_DST)
            }
        };
        let mut buffers = lengths.iter().map(buffer).collect::<Result<Vec<_>, _>>()?;
        buffers.extend(spare);
        Ok(buffers)
    }

    /// Waits until `count` buffers have been mapped.
    fn wait(
        &self,
        submission: Option<wgpu::SubmissionIndex>,
        mapped: &mpsc::Receiver<Result<(), wgpu::BufferAsyncError>>,
        mut count: usize,
        cancel: Option<&Cancel>,
    ) -> Result<(), RunError> {
        let mut failure = None;
        while count > 0 && failure.is_none() {
            if cancel.is_some_and(Cancel::is_on) {
                return Err(RunError::Cancelled);
            }
            let how = wgpu::PollType::Wait {
                submission_index: submission.clone(),
                timeout: Some(PATIENCE),
            };
            let polled = self.opened.poll(how).err();
            failure = polled
                .filter(|own| !matches!(own, wgpu::PollError::Timeout))
                .map(|own| own.to_string());
            self.opened.check()?;
            for outcome in mapped.try_iter() {
                (count, failure) =
                    (count - 1, failure.or(outcome.err().map(|own| own.to_string())));
            }
        }
        failure.map_or(Ok(()), |reason| Err(Fault::Driver { reason }.into()))
    }
}

impl Queue for Commands {
    fn copy(&mut self, from: &Handle, to: &Handle, offset: usize, length: usize) {
        let (from, to, offset, length) = (from.clone(), to.clone(), offset as u64, length as u64);
        self.waiting.extend((length > 0).then_some(Command::Copy { from, to, offset, length }));
    }

    fn launch(
        &mut self,
        shader: &Handle,
        buffers: &[Handle],
        launch: &DeviceLaunch,
        number: usize,
    ) {
        let handles = [std::slice::from_ref(shader), buffers].concat();
        let (offset, workgroups) = (4 * self.words.len() as u32, launch.workgroups.clone());
        self.waiting.push(Command::Launch { handles, offset, workgroups });
        self.words.extend([0, number as i32].iter().chain(&launch.parameters));
        self.words.resize(self.words.len().next_multiple_of(WORDS_APART), 0);
    }

    fn finish(
        &mut self,
        wanted: &[(Handle, usize)],
        cancel: Option<&Cancel>,
        receive: &mut dyn FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<Option<BadIndex>, RunError> {
        let (commands, words) =
            (std::mem::take(&mut self.waiting), std::mem::take(&mut self.words));
        let (opened, report) = (self.opened.clone(), self.report.clone());
        let results = wanted.iter().map(|(handle, length)| (inside::<Buffer>(handle), *length));
        let sources: Vec<_> = [(&report, size_of::<Report>())].into_iter().chain(results).collect();
        let lengths: Vec<u64> =
            sources.iter().map(|(_, length)| length.next_multiple_of(4) as u64).collect();
        let (readable, (sender, mapped)) = (self.take_readable(&lengths)?, mpsc::channel());
        let submitted = opened.guarded(lengths.iter().sum::<u64>() as usize, || {
            opened.queue.write_buffer(&self.launches, 0, bytemuck::cast_slice(&words));
            self.passes = self.passes.wrapping_add(1);
            opened.queue.write_buffer(
                &report,
                0,
                bytemuck::bytes_of::<Report>(&[0, 0, 0, 0, 0, self.passes]),
            );
            let mut encoder = self.encode(&commands);
            // The report goes last, so that it vouches for the other copies.
            for (((source, _), readable), &length) in
                sources.iter().zip(&readable).zip(&lengths).rev()
            {
                encoder.copy_buffer_to_buffer(source, 0, readable, 0, length);
            }
            let submission = opened.queue.submit([encoder.finish()]);
            for (buffer, &length) in readable.iter().zip(&lengths) {
                let sender = sender.clone();
                // No one listens any more if the run has been cancelled.
                buffer.map_async(wgpu::MapMode::Read, ..length, move |outcome| {
                    _ = sender.send(outcome)
                });
            }
            submission
        });
        let submission = submitted.inspect_err(|_| self.bound.clear())?;
        self.wait(submission, &mapped, sources.len(), cancel)?;

        let mut bad_index = None;
        for (position, (buffer, (_, length))) in readable.iter().zip(&sources).enumerate() {
            let view = buffer.get_mapped_range(..lengths[position]);
            let bytes = view.map_err(|fault| Fault::Driver { reason: fault.to_string() })?;
            if position == 0 {
                let [is_made, launch, low, high, extent, passes]: Report =
                    bytemuck::pod_read_unaligned(&bytes);
                if passes != self.passes {
                    opened.lost.get_or_init(|| "it has left some of its work undone".to_owned());
                    opened.check()?;
                }
                let index = i64::from(high) << 32 | i64::from(low.cast_unsigned());
                bad_index = (is_made != 0).then_some(BadIndex {
                    launch: launch as usize,
                    index,
                    extent: extent.into(),
                });
            } else if bad_index.is_none() {
                receive(&bytes[..*length])?;
            }
        }
        opened.guarded(0, || readable[..sources.len()].iter().for_each(Buffer::unmap))?;
        self.readable = readable;
        Ok(bad_index)
    }

    fn review(&mut self) {
        self.waiting.clear();
        self.words.clear();
        self.bound.retain(|_, bound| std::mem::take(&mut bound.is_used));
    }

    fn release(&mut self) {
        self.bound.clear();
        self.readable.clear();
        // Memory goes back when the device is next polled.
        let _ = self.opened.poll(wgpu::PollType::Poll);
    }
}
