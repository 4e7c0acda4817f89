//! What runs ask of a GPU, as seen by a device that counts it and has little memory.

use std::any::Any;
use std::sync::{Arc, Mutex, Weak};

use tenon_runtime::device::{Accelerator, BadIndex, Device, DeviceLaunch, Handle, Queue, Shader};
use tenon_runtime::{Cancel, Fault, Memory, Program, Run, RunError, Runs, View, lock};

use crate::{Array, Model, Options};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Counts {
    allocations: usize,
    uploaded: usize,
    submissions: usize,
    fetched: usize,
}

struct Counting {
    device: Arc<dyn Device>,
    capacity: usize,
    buffers: Mutex<Vec<(Weak<dyn Any + Send + Sync>, usize)>>,
    counts: Arc<Mutex<Counts>>,
}

impl Device for Counting {
    fn most_bytes(&self) -> usize {
        self.device.most_bytes()
    }

    fn compile(&self, shader: &Shader) -> Result<Handle, Fault> {
        self.device.compile(shader)
    }

    fn allocate(&self, bytes: usize) -> Result<Handle, Fault> {
        let mut buffers = lock(&self.buffers);
        buffers.retain(|(buffer, _)| buffer.strong_count() > 0);
        if buffers.iter().map(|(_, size)| size).sum::<usize>() + bytes > self.capacity {
            return Err(Fault::DeviceMemory { bytes });
        }
        lock(&self.counts).allocations += 1;
        self.device.allocate(bytes).inspect(|buffer| buffers.push((Arc::downgrade(buffer), bytes)))
    }

    fn write(&self, buffer: &Handle, bytes: &[u8]) -> Result<(), Fault> {
        lock(&self.counts).uploaded += bytes.len();
        self.device.write(buffer, bytes)
    }

    fn queue(&self) -> Result<Box<dyn Queue>, Fault> {
        Ok(Box::new(CountingQueue(self.device.queue()?, self.counts.clone())))
    }
}

struct CountingQueue(Box<dyn Queue>, Arc<Mutex<Counts>>);

impl Queue for CountingQueue {
    fn copy(&mut self, from: &Handle, to: &Handle, offset: usize, length: usize) {
        self.0.copy(from, to, offset, length);
    }

    fn launch(
        &mut self,
        shader: &Handle,
        buffers: &[Handle],
        launch: &DeviceLaunch,
        number: usize,
    ) {
        self.0.launch(shader, buffers, launch, number);
    }

    fn finish(
        &mut self,
        wanted: &[(Handle, usize)],
        cancel: Option<&Cancel>,
        receive: &mut dyn FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<Option<BadIndex>, RunError> {
        lock(&self.1).submissions += 1;
        lock(&self.1).fetched += wanted.iter().map(|(_, length)| length).sum::<usize>();
        self.0.finish(wanted, cancel, receive)
    }

    fn review(&mut self) {
        self.0.review();
    }

    fn release(&mut self) {
        self.0.release();
    }
}

/// A program on such a device.
struct Watched {
    program: Arc<Program>,
    counts: Arc<Mutex<Counts>>,
}

impl Watched {
    fn new(model: &Model, capacity: usize) -> Self {
        let (mut gpu, counts) = (tenon_gpu::open(0).unwrap(), Arc::<Mutex<Counts>>::default());
        let device = gpu.accelerator.device.clone();
        let counting =
            Counting { device, capacity, buffers: Mutex::default(), counts: counts.clone() };
        gpu.accelerator = Arc::new(Accelerator::new(Arc::new(counting)));
        let settings = Options::new().device(crate::Device::Gpu).settings();
        settings.opened.get_or_init(|| Ok(gpu));
        Self {
            program: model.emitted().unwrap().compile(&settings).unwrap().program.into(),
            counts,
        }
    }

    /// Runs it on so many ones.
    fn run(&self, memory: &mut Memory, length: usize) -> Result<(Vec<Array>, Counts), RunError> {
        let (threads, x) =
            (tenon_lower::Threads::exactly(1), View::from(Array::vector(vec![1f32; length])));
        let mut run = Run::new(threads.team(), memory, Runs::repeating(0).next_keys());
        let results = self.program.run(&[x], &mut run)?;
        Ok((results, std::mem::take(&mut lock(&self.counts))))
    }
}

#[test]
fn weights_go_up_once_and_a_run_is_one_submission_that_allocates_nothing() {
    let layers = "fn (%x: Tensor[(64), float32], %w: Tensor[(64, 64), float32]) {
        sum(nn.softmax(nn.dense(nn.softmax(nn.dense(%x, %w)), %w)))
    }";
    let weights = [(
        "w".to_owned(),
        Array::from_vec(&[64, 64], (0..4096).map(|at| (at % 7) as f32).collect()).unwrap(),
    )];
    let model = Model::parse(layers).unwrap().with_weights(&weights).unwrap();
    let (watched, memory) = (Watched::new(&model, usize::MAX), &mut Memory::default());
    assert_eq!(watched.run(memory, 64).unwrap().1.uploaded, 4 * (64 + 64 * 64));
    let steady = Counts { allocations: 0, uploaded: 4 * 64, submissions: 1, fetched: 4 };
    assert_eq!(watched.run(memory, 64).unwrap().1, steady);
    assert_eq!(watched.run(&mut Memory::default(), 64).unwrap().1.uploaded, 4 * 64);
}

#[test]
fn a_counted_loop_uploads_what_it_reads_once_and_waits_once() {
    let program = "fn (%x: Tensor[(1000), float32]) {
        let %sorted = sort(%x);
        for (%t < 20, %h = %x) { let %next = %h * %sorted + %x; (%next, %next) }.1
    }";
    let watched = Watched::new(&Model::parse(program).unwrap(), usize::MAX);
    let (results, counts) = watched.run(&mut Memory::default(), 1000).unwrap();
    assert_eq!(results[0].get(19_999).get::<f32>(), 21.0);
    // `%x` goes up, and the `int64` positions that the processor sorts it by.
    let uploaded = 4 * 1000 + 8 * 1000;
    assert_eq!((counts.uploaded, counts.submissions, counts.fetched), (uploaded, 1, 80_000));
}

#[test]
fn exhausted_memory_is_an_error_only_once_the_spare_buffers_are_gone() {
    let model = Model::parse("fn (%x: Tensor[(n), float32]) { %x + %x }").unwrap();
    let (watched, memory) = (Watched::new(&model, 1 << 20), &mut Memory::default());
    for (length, fits) in [(80_000, true), (120_000, true), (140_000, false), (120_000, true)] {
        match watched.run(memory, length) {
            Ok((results, _)) => assert!(fits && results == [Array::vector(vec![2f32; length])]),
            Err(fault) => {
                assert!(!fits && fault.to_string().contains("not enough memory"), "{fault}")
            }
        }
    }
}
