//! The memory of one run, which the next run takes over.

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::device::{Accelerator, DeviceLaunch, Stream};
use crate::kernel::Launch;
use crate::plan::Segment;
use crate::{Bindings, Buffer, Cancel, Fault, Slot};

/// The buffers that runs work in. Dropping it gives them back to the system.
#[derive(Default)]
pub struct Memory {
    /// By the address of a segment's identity, which the weak pointer keeps from being reused.
    arenas: FxHashMap<usize, (Weak<()>, Arena)>,
    /// What each loop carries and stacks, by its number.
    loops: FxHashMap<usize, Vec<Slot>>,
    stream: Option<Arc<Stream>>,
    /// Whether this run has used the stream.
    is_streaming: bool,
}

/// Results that were kept on the device hold the stream, and should not hold its spare buffers.
impl Drop for Memory {
    fn drop(&mut self) {
        self.stream.iter().for_each(|stream| stream.close());
    }
}

impl Memory {
    /// The stream for this run's work on a device.
    pub(super) fn stream(
        &mut self,
        accelerator: &Arc<Accelerator>,
        cancel: Option<&Cancel>,
    ) -> Result<Arc<Stream>, Fault> {
        let stream = match &self.stream {
            Some(own) if Arc::ptr_eq(&own.accelerator, accelerator) => own.clone(),
            _ => self.stream.insert(Stream::new(accelerator)?.into()).clone(),
        };
        if !std::mem::replace(&mut self.is_streaming, true) {
            stream.begin_run(cancel);
        }
        Ok(stream)
    }

    /// The stream, if this run has used it.
    pub(super) fn running_stream(&self) -> Option<&Arc<Stream>> {
        self.stream.as_ref().filter(|_| self.is_streaming)
    }

    pub(super) fn take(&mut self, segment: &Segment) -> Arena {
        match self.arenas.get_mut(&Arc::as_ptr(&segment.identity).addr()) {
            Some((_, arena))
                if arena.slots.len() == segment.slots
                    && arena.launches.len() == segment.kernels.len() =>
            {
                std::mem::take(arena)
            }
            _ => Arena::new(segment),
        }
    }

    pub(super) fn put_back(&mut self, segment: &Segment, arena: Arena) {
        let entry = self.arenas.entry(Arc::as_ptr(&segment.identity).addr());
        entry.or_insert_with(|| (Arc::downgrade(&segment.identity), Arena::default())).1 = arena;
    }

    pub(super) fn take_for_loop(&mut self, number: usize, count: usize) -> Vec<Slot> {
        let mut slots = self.loops.remove(&number).unwrap_or_default();
        slots.resize_with(count, Slot::default);
        slots
    }

    pub(super) fn put_back_for_loop(&mut self, number: usize, slots: Vec<Slot>) {
        self.loops.insert(number, slots);
    }

    /// Ends a run: frees what the runs have stopped needing.
    pub(super) fn review(&mut self) {
        self.running_stream().into_iter().for_each(|stream| stream.end_run());
        self.is_streaming = false;
        self.loops.values_mut().flatten().for_each(Slot::review);
        self.arenas.retain(|_, (segment, arena)| {
            arena.workspace.review();
            arena.slots.iter_mut().for_each(Slot::review);
            segment.strong_count() > 0
        });
    }
}

/// The memory of one segment.
#[derive(Default)]
pub(super) struct Arena {
    pub slots: Vec<Slot>,
    pub workspace: Buffer,
    /// The dimensions of the last run, and each kernel as it was bound to them.
    pub bindings: Bindings,
    pub launches: Vec<Option<Launch>>,
    /// Likewise for each shader, or why the processor must stand in for it.
    pub device_launches: Vec<Option<Result<DeviceLaunch, String>>>,
}

impl Arena {
    pub fn new(segment: &Segment) -> Self {
        let slots = (0..segment.slots).map(|_| Slot::default()).collect();
        let launches = segment.kernels.iter().map(|_| None).collect();
        let shaders = segment.kernels.iter().filter(|_| segment.device.is_some());
        Self {
            slots,
            launches,
            device_launches: shaders.map(|_| None).collect(),
            ..Self::default()
        }
    }

    /// Forgets the launches that other dimensions were bound for.
    pub fn rebind(&mut self, bindings: &Bindings) {
        if self.bindings != *bindings {
            self.bindings.clone_from(bindings);
            self.device_launches.fill_with(|| None);
            for launch in &mut self.launches {
                launch.take_if(|launch| !launch.fits(bindings));
            }
        }
    }
}
