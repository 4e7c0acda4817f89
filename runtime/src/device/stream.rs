//! One session's work on a device.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use super::pool::{Block, Pool, Purpose};
use super::{Accelerator, BadIndex, DeviceKernel, DeviceLaunch, Handle, Queue, Resident};
use crate::{Cancel, Failure, Fault, Origin, RunError, Slot, lock};

/// The most launches in one submission, which bounds what a long loop piles up.
pub const MOST_LAUNCHES: usize = 1024;
/// Likewise for the bytes that wait to be uploaded, each in memory of its own.
const MOST_UPLOADING: usize = 256 << 20;

/// Gathers commands until the processor needs a result, and lends them their buffers.
pub(crate) struct Stream {
    pub accelerator: Arc<Accelerator>,
    waiting: Mutex<Waiting>,
    /// For results that earlier runs have left. Any thread may read those, also during a run.
    reader: Mutex<Option<Box<dyn Queue>>>,
    pool: Mutex<Pool>,
    /// How many runs have ended.
    runs: AtomicU64,
}

struct Waiting {
    queue: Box<dyn Queue>,
    /// The operator and the origin that each launch is blamed on.
    launches: Vec<(Arc<str>, Origin)>,
    cancel: Option<Cancel>,
    /// Whether there are commands.
    has_work: bool,
    uploading: usize,
}

/// A buffer on a device, which goes back to its stream when it is dropped, if it has one.
pub(crate) struct Allocation {
    block: Block,
    pub home: Option<Arc<Stream>>,
    /// The run of that stream that has filled it.
    run: u64,
}

impl Allocation {
    pub fn handle(&self) -> &Handle {
        &self.block.handle
    }

    pub fn capacity(&self) -> usize {
        self.block.key.0
    }

    /// Whether no command that is waiting can write it.
    pub fn is_settled(&self) -> bool {
        self.home.as_ref().is_none_or(|home| self.run < home.runs.load(Ordering::Acquire))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.home.iter().for_each(|home| lock(&home.pool).give_back(self.block.clone()));
    }
}

impl Stream {
    pub fn new(accelerator: &Arc<Accelerator>) -> Result<Self, Fault> {
        let (launches, cancel, has_work, uploading) = Default::default();
        let waiting =
            Waiting { queue: accelerator.device.queue()?, launches, cancel, has_work, uploading };
        let (reader, pool, runs) = Default::default();
        Ok(Self { accelerator: accelerator.clone(), waiting: waiting.into(), reader, pool, runs })
    }

    pub fn begin_run(&self, cancel: Option<&Cancel>) {
        lock(&self.waiting).cancel = cancel.cloned();
        lock(&self.pool).begin_run();
    }

    pub fn end_run(&self) {
        let mut waiting = lock(&self.waiting);
        waiting.queue.review();
        waiting.launches.clear();
        (waiting.cancel, waiting.has_work) = (None, false);
        lock(&self.pool).end_run();
        self.runs.fetch_add(1, Ordering::Release);
    }

    /// Frees all that only a further run would use.
    pub fn close(&self) {
        lock(&self.pool).clear();
        lock(&self.waiting).queue.release();
    }

    pub fn most_bytes(&self) -> usize {
        self.accelerator.device.most_bytes()
    }

    fn new_block(&self, capacity: usize) -> Result<Block, RunError> {
        let handle = match self.accelerator.device.allocate(capacity) {
            Err(Fault::DeviceMemory { .. }) => {
                self.finish(&[])?;
                self.close();
                let again = self.accelerator.device.allocate(capacity);
                again.inspect_err(|_| lock(&self.pool).is_short = true)?
            }
            other => other?,
        };
        Ok(lock(&self.pool).adopt(handle, capacity))
    }

    fn lend(self: &Arc<Self>, bytes: usize, purpose: Purpose) -> Result<Allocation, RunError> {
        let spare = lock(&self.pool).take(bytes, purpose);
        let capacity = Pool::capacity_for(bytes).min(self.most_bytes());
        let block = spare.map_or_else(|| self.new_block(capacity), Ok)?;
        Ok(Allocation { block, home: Some(self.clone()), run: self.runs.load(Ordering::Acquire) })
    }

    /// A buffer for commands to write.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation, RunError> {
        self.lend(bytes, Purpose::Command)
    }

    /// A buffer that holds `bytes`. A weight outlasts the session, and has one of its own.
    pub fn upload(self: &Arc<Self>, bytes: &[u8], is_weight: bool) -> Result<Allocation, RunError> {
        if lock(&self.waiting).uploading > MOST_UPLOADING {
            self.finish(&[])?;
        }
        let allocation = match is_weight {
            true => Allocation {
                block: self.new_block(bytes.len().max(1).next_multiple_of(8))?,
                home: None,
                run: 0,
            },
            false => self.lend(bytes.len(), Purpose::Upload)?,
        };
        self.accelerator.device.write(allocation.handle(), bytes)?;
        self.with_work().uploading += bytes.len();
        Ok(allocation)
    }

    fn with_work(&self) -> MutexGuard<'_, Waiting> {
        let mut waiting = lock(&self.waiting);
        waiting.has_work = true;
        waiting
    }

    /// The offset is a multiple of 4. Up to 3 more bytes are copied.
    pub fn copy(&self, from: &Handle, to: &Allocation, offset: usize, length: usize) {
        self.with_work().queue.copy(from, to.handle(), offset, length.next_multiple_of(4));
    }

    /// The elements of `earlier`, if there are any, and then those of `later`. Both are this stream's,
    /// and have whole words. Adding a little at a time takes linear time.
    pub fn append(
        self: &Arc<Self>,
        earlier: Option<Resident>,
        later: &Resident,
    ) -> Result<Resident, RunError> {
        let start = earlier.as_ref().map_or(0, |own| own.length);
        let end = start + later.length;
        let whole = match earlier.and_then(Resident::into_allocation) {
            Some(roomy) if roomy.capacity() >= end => roomy,
            full => {
                let larger = self.allocate((2 * start).clamp(end, self.most_bytes()))?;
                full.iter().for_each(|own| self.copy(own.handle(), &larger, 0, start));
                larger
            }
        };
        later
            .allocation()
            .into_iter()
            .for_each(|own| self.copy(own.handle(), &whole, start, later.length));
        Ok(Resident::on_device(whole, end))
    }

    pub fn launch(
        &self,
        kernel: &DeviceKernel,
        buffers: &[Handle],
        launch: &DeviceLaunch,
        blame: &(Arc<str>, Origin),
    ) -> Result<(), RunError> {
        let mut waiting = self.with_work();
        let number = waiting.launches.len();
        waiting.queue.launch(&kernel.compiled, buffers, launch, number);
        waiting.launches.push(blame.clone());
        drop(waiting);
        if number + 1 < MOST_LAUNCHES { Ok(()) } else { self.finish(&[]) }
    }

    /// Brings settled tensors to the processor, and leaves the run that may be going on alone.
    pub fn read(&self, wanted: &[&Resident]) -> Result<(), RunError> {
        let mut reader = lock(&self.reader);
        let queue = match &mut *reader {
            Some(queue) => &mut **queue,
            absent => &mut **absent.insert(self.accelerator.device.queue()?),
        };
        submit(queue, wanted, None).map(drop)
    }

    /// Waits for the commands so far, and brings `wanted`, which they may compute, to the processor.
    pub fn finish(&self, wanted: &[&Resident]) -> Result<(), RunError> {
        let Waiting { queue, launches, cancel, has_work, uploading } = &mut *lock(&self.waiting);
        if !std::mem::take(has_work) && wanted.is_empty() {
            return Ok(());
        }
        let (outcome, launches) =
            (submit(&mut **queue, wanted, cancel.as_ref()), std::mem::take(launches));
        *uploading = 0;
        lock(&self.pool).note_idle();
        let Some(BadIndex { launch, index, extent }) = outcome? else { return Ok(()) };
        let (operator, origin) = launches.get(launch).cloned().unzip();
        let (fault, origin) = (Fault::Index { index, extent }, origin.unwrap_or_default());
        Err(Failure { fault, operator, origin }.into())
    }
}

fn submit(
    queue: &mut dyn Queue,
    wanted: &[&Resident],
    cancel: Option<&Cancel>,
) -> Result<Option<BadIndex>, RunError> {
    let place = |own: &&Resident| Some((own.allocation()?.handle().clone(), own.length));
    let (places, mut receivers) =
        (wanted.iter().filter_map(place).collect::<Vec<_>>(), wanted.iter());
    queue.finish(&places, cancel, &mut |bytes| {
        let mut slot = Slot::default();
        slot.fill(bytes)?;
        receivers.next().into_iter().for_each(|own| own.receive(slot.give_away()));
        Ok(())
    })
}
