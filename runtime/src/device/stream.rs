//! One session's work on a device.

use std::sync::{Arc, Mutex};

use super::pool::{Block, Pool, Purpose};
use super::{Accelerator, BadIndex, DeviceKernel, DeviceLaunch, Handle, Queue, Resident};
use crate::{Cancel, Failure, Fault, Origin, RunError, Slot, lock};

/// The most launches in one submission, which bounds what a long loop piles up.
pub const MOST_LAUNCHES: usize = 2048;

/// Gathers commands until the processor needs a result, and lends them their buffers.
pub(crate) struct Stream {
    pub accelerator: Arc<Accelerator>,
    waiting: Mutex<Waiting>,
    pool: Mutex<Pool>,
}

struct Waiting {
    queue: Box<dyn Queue>,
    /// The operator and the origin that each launch is blamed on.
    launches: Vec<(Arc<str>, Origin)>,
    cancel: Option<Cancel>,
}

/// A buffer on a device, which goes back to its stream when it is dropped, if it has one.
pub(crate) struct Allocation {
    block: Block,
    pub home: Option<Arc<Stream>>,
}

impl Allocation {
    pub fn handle(&self) -> &Handle {
        &self.block.handle
    }

    pub fn capacity(&self) -> usize {
        self.block.key.0
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.home.iter().for_each(|home| lock(&home.pool).give_back(self.block.clone()));
    }
}

impl Stream {
    pub fn new(accelerator: &Arc<Accelerator>) -> Result<Self, Fault> {
        let waiting =
            Waiting { queue: accelerator.device.queue()?, launches: Vec::new(), cancel: None };
        Ok(Self {
            accelerator: accelerator.clone(),
            waiting: waiting.into(),
            pool: Mutex::default(),
        })
    }

    pub fn begin_run(&self, cancel: Option<&Cancel>) {
        lock(&self.waiting).cancel = cancel.cloned();
        lock(&self.pool).begin_run();
    }

    pub fn end_run(&self) {
        let mut waiting = lock(&self.waiting);
        waiting.queue.review();
        waiting.launches.clear();
        waiting.cancel = None;
        lock(&self.pool).end_run();
    }

    /// Frees all that only a further run would use.
    pub fn close(&self) {
        self.end_run();
        lock(&self.pool).clear();
    }

    pub fn most_bytes(&self) -> usize {
        self.accelerator.device.most_bytes()
    }

    fn new_block(&self, capacity: usize) -> Result<Block, Fault> {
        let device = &self.accelerator.device;
        let handle = device.allocate(capacity).or_else(|fault| match fault {
            Fault::DeviceMemory { .. } => {
                lock(&self.pool).clear();
                device.allocate(capacity)
            }
            other => Err(other),
        })?;
        Ok(lock(&self.pool).adopt(handle, capacity))
    }

    fn lend(self: &Arc<Self>, bytes: usize, purpose: Purpose) -> Result<Allocation, Fault> {
        let spare = lock(&self.pool).take(bytes, purpose);
        let capacity = Pool::capacity_for(bytes).min(self.most_bytes());
        Ok(Allocation {
            block: spare.map_or_else(|| self.new_block(capacity), Ok)?,
            home: Some(self.clone()),
        })
    }

    /// A buffer for commands to write.
    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation, Fault> {
        self.lend(bytes, Purpose::Command)
    }

    /// A buffer that holds `bytes`. A weight outlasts the session, and has one of its own.
    pub fn upload(self: &Arc<Self>, bytes: &[u8], is_weight: bool) -> Result<Allocation, Fault> {
        let allocation = match is_weight {
            true => Allocation {
                block: self.new_block(bytes.len().max(1).next_multiple_of(8))?,
                home: None,
            },
            false => self.lend(bytes.len(), Purpose::Upload)?,
        };
        self.accelerator.device.write(allocation.handle(), bytes).map(|()| allocation)
    }

    /// The offset is a multiple of 4. Up to 3 more bytes are copied.
    pub fn copy(&self, from: &Handle, to: &Allocation, offset: usize, length: usize) {
        lock(&self.waiting).queue.copy(from, to.handle(), offset, length.next_multiple_of(4));
    }

    /// The elements of `earlier`, if there are any, and then those of `later`. Both are this stream's,
    /// and have whole words. Adding a little at a time takes linear time.
    pub fn append(
        self: &Arc<Self>,
        earlier: Option<Resident>,
        later: &Resident,
    ) -> Result<Resident, Fault> {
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
        let mut waiting = lock(&self.waiting);
        let number = waiting.launches.len();
        waiting.queue.launch(&kernel.compiled, buffers, launch, number);
        waiting.launches.push(blame.clone());
        drop(waiting);
        if number + 1 < MOST_LAUNCHES { Ok(()) } else { self.finish(&[]) }
    }

    /// Waits for the commands so far, and brings `wanted`, which they may compute, to the processor.
    pub fn finish(&self, wanted: &[&Resident]) -> Result<(), RunError> {
        let places =
            wanted.iter().filter_map(|own| Some((own.allocation()?.handle().clone(), own.length)));
        let (places, mut receivers) = (places.collect::<Vec<_>>(), wanted.iter());
        let Waiting { queue, launches, cancel } = &mut *lock(&self.waiting);
        let mut receive = |bytes: &[u8]| {
            let mut slot = Slot::default();
            slot.fill(bytes)?;
            receivers.next().into_iter().for_each(|own| own.receive(slot.give_away()));
            Ok(())
        };
        let outcome = queue.finish(&places, cancel.as_ref(), &mut receive);
        let launches = std::mem::take(launches);
        lock(&self.pool).note_idle();
        let Some(BadIndex { launch, index, extent }) = outcome? else { return Ok(()) };
        let (operator, origin) = launches.get(launch).cloned().unzip();
        let (fault, origin) = (Fault::Index { index, extent }, origin.unwrap_or_default());
        Err(Failure { fault, operator, origin }.into())
    }
}
