//! A model that is ready to run.

use std::fmt;
use std::sync::Arc;

use tenon_lower::Threads;
use tenon_lower::planning::{Built, Notes, Recompiler};
use tenon_relay::TensorType;
use tenon_runtime::plan::Segment;
use tenon_runtime::{Keys, Memory, Observer, Program, Room, Run, RunError, Runs, Value};
use tenon_te::{Array, Bindings};

use crate::boundary::Boundary;
use crate::deferred::DemandCache;
use crate::port::{all_given, by_position, check_count};
use crate::saved::StoredProgram;
use crate::session::positions;
use crate::spare::Spare;
use crate::state::{Held, Paired, Stateful};
use crate::{
    Buffer, Cancel, Error, InputError, Model, Options, Outputs, Port, Request, Source, View,
};

/// A compiled model. It can be called from many threads at once, which share its weights and code.
/// Cloning is cheap, and dropping the last clone frees both. Its `run` methods are short forms of
/// [`Session::run`](crate::Session::run), with working memory that they borrow from the model.
///
/// ```
/// use tenon::{Array, Model, Options};
///
/// let total = Model::parse("fn (%x: Tensor[(n), int32]) { sum(%x) }")?.compile(&Options::new())?;
/// assert_eq!(total.run(&[vec![1, 2].into()])?, [Array::scalar(3)]);
/// assert_eq!(total.run_named([("x", vec![1, 2, 3].into())])?, [Array::scalar(6)]);
/// assert_eq!(total.compilations(), 1);
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone)]
pub struct Compiled {
    shared: Arc<Shared>,
    why_compiled_on_load: Option<Arc<str>>,
    pub(crate) boundary: Option<Arc<Boundary>>,
}

struct Shared {
    program: Arc<Program>,
    inputs: Arc<[Port]>,
    outputs: Arc<[Port]>,
    source: Option<Arc<Source>>,
    backing: Backing,
    threads: Threads,
    runs: Runs,
    memory: Spare<Memory>,
}

/// What stands behind a plan, for the runs that it does not serve.
pub(crate) enum Backing {
    Compiled {
        recompiler: Arc<Recompiler>,
        notes: Vec<Notes>,
        /// For an ONNX model whose types depend on its inputs, the other imports of it.
        imports: Option<DemandCache>,
    },
    /// The plan was loaded. There is no program if no run can need it.
    Saved(Option<StoredProgram>),
    /// The same plan with its states among its ports.
    Stateful(Stateful),
}

/// What steers a run, whichever plan serves it.
pub(crate) struct Steering<'a, 'o, 'r> {
    pub outputs: Option<&'a [&'a str]>,
    pub kept: &'a [&'a str],
    pub cancel: Option<&'a Cancel>,
    pub keys: Keys,
    pub memory: &'a mut Memory,
    pub observer: Option<Observer<'o>>,
    pub rooms: &'a mut [Room<'r>],
    /// A session's states. Without those, each starts afresh.
    pub held: Option<&'a mut Held>,
    /// The positions of the inputs that are appended to in place.
    pub growing: &'a [usize],
}

impl<'a> Steering<'a, '_, '_> {
    fn new(keys: Keys, memory: &'a mut Memory) -> Self {
        Self {
            outputs: None,
            kept: &[],
            cancel: None,
            keys,
            memory,
            observer: None,
            rooms: &mut [],
            held: None,
            growing: &[],
        }
    }
}

impl Compiled {
    pub(crate) fn new(model: Model, options: &Options) -> Result<Self, Error> {
        let options = &options.for_one_model();
        let paired = Paired::new(model, options)?;
        let (emitted, model) = (paired.emitted()?, paired.model);
        let source = model.source.clone();
        let ports = [model.inputs().into(), model.outputs().into()];
        let deferred = model.deferred.clone().filter(|deferred| deferred.depends_on_inputs());
        let boundary = model.boundary();
        // It may be the last holder of weights that are about to be packed.
        drop(model);
        let Built { program, recompiler, notes } = emitted
            .compile(&options.settings())
            .map_err(|fault| Error::from(fault).in_source(source.as_ref()))?;
        let imports =
            deferred.map(|deferred| DemandCache::new(deferred, &options.without_states()));
        let backing = Backing::Compiled { recompiler, notes, imports };
        Ok(Self { boundary, ..Self::assemble(program, ports, source, backing, options) })
    }

    pub(crate) fn assemble(
        program: Program,
        [inputs, outputs]: [Arc<[Port]>; 2],
        source: Option<Arc<Source>>,
        backing: Backing,
        options: &Options,
    ) -> Self {
        let (states, program) = (program.plan.interface.states.clone(), Arc::new(program));
        let with = |[inputs, outputs]: [Arc<[Port]>; 2], backing| {
            let (program, source, threads) =
                (program.clone(), source.clone(), options.threads.clone());
            let (runs, memory) = (options.runs(), Spare::default());
            let shared =
                Shared { program, inputs, outputs, source, backing, threads, runs, memory };
            Self { shared: Arc::new(shared), why_compiled_on_load: None, boundary: None }
        };
        let whole = with([inputs, outputs], backing);
        if states.is_empty() {
            return whole;
        }
        let stateful = Stateful { whole, states };
        with(stateful.ports(), Backing::Stateful(stateful))
    }

    pub(crate) fn stateful(&self) -> Option<&Stateful> {
        let Backing::Stateful(stateful) = &self.shared.backing else { return None };
        Some(stateful)
    }

    /// The same with its states among its ports.
    fn whole(&self) -> &Self {
        self.stateful().map_or(self, |own| &own.whole)
    }

    pub(crate) fn in_place_of_saved(self, why: String) -> Self {
        Self { why_compiled_on_load: Some(why.into()), ..self }
    }

    /// Why the saved model that this was [loaded](Self::load) from had to be compiled, if it had.
    pub fn why_compiled_on_load(&self) -> Option<&str> {
        self.why_compiled_on_load.as_deref()
    }

    /// The other imports of an ONNX model whose types depend on its inputs.
    pub(crate) fn imports(&self) -> Option<&DemandCache> {
        let Backing::Compiled { imports, .. } = &self.shared.backing else { return None };
        imports.as_ref()
    }

    pub(crate) fn source(&self) -> Option<&Source> {
        self.shared.source.as_deref()
    }

    /// The tensors that it takes, in order.
    pub fn inputs(&self) -> &[Port] {
        &self.shared.inputs
    }

    /// The tensors that it gives, in order.
    pub fn outputs(&self) -> &[Port] {
        &self.shared.outputs
    }

    /// How many times a stretch of operators has been compiled. Running adds to it only when a
    /// value decides an axis, when a symbolic dimension broadcasts by being 1, or when an operator
    /// or a limit needs numbers in place of symbols.
    pub fn compilations(&self) -> usize {
        match &self.shared.backing {
            Backing::Compiled { recompiler, imports, .. } => {
                recompiler.compilations() + imports.as_ref().map_or(0, DemandCache::compilations)
            }
            Backing::Saved(stored) => stored
                .as_ref()
                .and_then(StoredProgram::if_compiled)
                .map_or(0, |own| own.compilations()),
            Backing::Stateful(stateful) => stateful.whole.compilations(),
        }
    }

    /// Why its runs have needed more code.
    pub(crate) fn causes_of_recompiling(&self) -> Vec<String> {
        const IMPORTED: &str = "the file is imported again for the values or shapes of its inputs";
        const STORED: &str =
            "the saved code does not serve these inputs, so the saved program is compiled";
        match &self.shared.backing {
            Backing::Compiled { recompiler, imports, .. } => {
                let imported = imports.iter().filter(|own| own.compilations() > 0);
                imported.map(|_| IMPORTED.to_owned()).chain(recompiler.causes().cloned()).collect()
            }
            Backing::Saved(stored) => {
                let compiled = stored.as_ref().and_then(StoredProgram::if_compiled);
                compiled.map_or(Vec::new(), |own| {
                    [vec![STORED.to_owned()], own.causes_of_recompiling()].concat()
                })
            }
            Backing::Stateful(stateful) => stateful.whole.causes_of_recompiling(),
        }
    }

    /// The segments that it has been compiled to for its symbolic types.
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.shared.program.plan.segments()
    }

    /// How many calls of kernels it has for its symbolic types.
    pub fn kernels(&self) -> usize {
        self.segments().map(|segment| segment.calls.len()).sum()
    }

    /// How many of those run on a GPU, and have done so in every run so far.
    pub fn device_kernels(&self) -> usize {
        let on_device = |own: &Segment| {
            own.calls.iter().filter(|call| own.kernels[call.kernel].is_on_device()).count()
        };
        self.segments().map(on_device).sum()
    }

    /// How each of those came about, unless they were loaded.
    pub(crate) fn notes(&self) -> &[Notes] {
        match &self.shared.backing {
            Backing::Compiled { notes, .. } => notes,
            Backing::Saved(_) => &[],
            Backing::Stateful(stateful) => stateful.whole.notes(),
        }
    }

    fn run_request(&self, request: Request) -> Result<Vec<Array>, Error> {
        Ok(self.shared.memory.lend(|memory| self.serve(request, memory, None))?.into_vec())
    }

    /// Runs it on inputs in the order of [`inputs`](Self::inputs).
    pub fn run(&self, inputs: &[Array]) -> Result<Vec<Array>, Error> {
        check_count(self.inputs(), inputs.len())?;
        Ok(self.evaluate(inputs, None)?.0.arrays())
    }

    /// Runs it on inputs given by name.
    pub fn run_named<S: AsRef<str>>(
        &self,
        inputs: impl IntoIterator<Item = (S, Array)>,
    ) -> Result<Vec<Array>, Error> {
        let inputs: Vec<_> = inputs.into_iter().collect();
        self.run_request(
            inputs
                .iter()
                .fold(Request::new(), |request, (name, value)| request.input(name.as_ref(), value)),
        )
    }

    /// As [`run`](Self::run), but ends with [`Error::Cancelled`] soon after `cancel` is switched on.
    pub fn run_cancellable(&self, inputs: &[Array], cancel: &Cancel) -> Result<Vec<Array>, Error> {
        check_count(self.inputs(), inputs.len())?;
        self.run_request(Request::in_order(inputs).cancel(cancel))
    }

    /// Runs it with each result in a buffer of the caller's, and gives the results' shapes. A buffer
    /// may be longer than its result. If one does not fit, none is written; a run that fails in
    /// another way may have written to them.
    ///
    /// The last kernels write there directly. A result is copied if it is `bool`, is given twice, is an
    /// input or a constant, or comes from a loop or before one.
    ///
    /// ```
    /// # use tenon::{Array, Model, Options};
    /// let compiled = Model::parse("fn (%x: Tensor[(n), int32]) { %x + 1 }")?.compile(&Options::new())?;
    /// let mut sums = [0; 3];
    /// let shapes = compiled.run_into(&[Array::vector(vec![4, 5])], &mut [&mut sums])?;
    /// assert_eq!((sums, &shapes[0][..]), ([5, 6, 0], &[2][..]));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn run_into(
        &self,
        inputs: &[Array],
        buffers: &mut [&mut dyn Buffer],
    ) -> Result<Vec<Vec<usize>>, Error> {
        check_count(self.inputs(), inputs.len())?;
        let (mut inputs, keys) = (Request::in_order(inputs).in_order, self.shared.runs.next_keys());
        let mut rooms: Vec<Room> = buffers.iter_mut().map(|buffer| buffer.room()).collect();
        let (value, _) = self.shared.memory.lend(|memory| {
            self.steered(&mut inputs, Steering { rooms: &mut rooms, ..Steering::new(keys, memory) })
        })?;
        let results = value.arrays();
        if results.len() != rooms.len() {
            return Err(InputError::Buffers { expected: results.len(), found: rooms.len() }.into());
        }
        for (position, (result, &Room { dtype, length, ref filled, .. })) in
            results.iter().zip(&rooms).enumerate()
        {
            if filled.is_none() && (dtype != result.dtype() || length < result.len()) {
                let ty = TensorType::of(result);
                return Err(InputError::Buffer { position, ty, length, dtype }.into());
            }
        }
        let filled: Vec<_> = rooms.into_iter().map(|room| room.filled).collect();
        let shape =
            |((filled, buffer), result): ((Option<_>, &mut &mut dyn Buffer), Array)| match filled {
                Some(shape) => Ok(shape),
                None => Ok(buffer.receive(&result).map(|()| result.shape().to_vec())?),
            };
        filled.into_iter().zip(buffers).zip(results).map(shape).collect()
    }

    pub(crate) fn serve(
        &self,
        request: Request,
        memory: &mut Memory,
        held: Option<&mut Held>,
    ) -> Result<Outputs, Error> {
        let Request { in_order: mut inputs, named, outputs, kept, cancel, seed } = request;
        if inputs.is_empty() {
            inputs = all_given(self.inputs(), by_position(self.inputs(), named)?)?;
        }
        let keys = seed
            .map_or_else(|| self.shared.runs.next_keys(), |seed| Runs::new(Some(seed)).next_keys());
        let outputs = outputs.as_deref();
        let (value, ports) = self.steered(
            &mut inputs,
            Steering { outputs, kept: &kept, cancel, held, ..Steering::new(keys, memory) },
        )?;
        let tensors = value.views();
        drop(value);
        Outputs::new(ports, tensors, outputs, &kept)
    }

    /// Runs it, and gives the result as it is, whatever its type, with the ports of its tensors.
    pub(crate) fn evaluate(
        &self,
        inputs: &[Array],
        observer: Option<Observer>,
    ) -> Result<(Value<'static>, Arc<[Port]>), Error> {
        let (mut inputs, keys) = (Request::in_order(inputs).in_order, self.shared.runs.next_keys());
        self.shared.memory.lend(|memory| {
            self.steered(&mut inputs, Steering { observer, ..Steering::new(keys, memory) })
        })
    }

    pub(crate) fn steered<'a>(
        &self,
        inputs: &mut [View<'a>],
        mut steering: Steering,
    ) -> Result<(Value<'a>, Arc<[Port]>), Error> {
        let shared = &*self.shared;
        if let Backing::Compiled { imports: Some(imports), .. } = &shared.backing
            && let Some(import) = imports.form_for(inputs)?
        {
            return import.steered(inputs, steering);
        }
        let chosen = steering.outputs.map(|names| positions(&shared.outputs, names)).transpose()?;
        let kept = positions(&shared.outputs, steering.kept)?;
        if let Backing::Stateful(stateful) = &shared.backing {
            check_count(self.inputs(), inputs.len())?;
            let mut afresh = Held::default();
            let held = steering.held.take().unwrap_or(&mut afresh);
            return Ok((
                stateful.run(&shared.inputs, inputs, held, steering)?,
                shared.outputs.clone(),
            ));
        }
        let flags = |positions: &[usize]| -> Vec<bool> {
            (0..shared.outputs.len()).map(|n| positions.contains(&n)).collect()
        };
        let wanted = chosen.map(|chosen| flags(&[chosen, kept.clone()].concat()));
        let kept = (!kept.is_empty()).then(|| flags(&kept));
        let rooms = steering.rooms.iter_mut().map(|Room { dtype, length, bytes, .. }| Room {
            dtype: *dtype,
            length: *length,
            bytes: bytes.as_deref_mut(),
            filled: None,
        });
        let mut run = Run {
            rooms: rooms.collect(),
            cancel: steering.cancel,
            wanted: wanted.as_deref(),
            kept: kept.as_deref(),
            observer: steering.observer.as_mut().map(|own| &mut **own as Observer),
            ..Run::new(shared.threads.team(), steering.memory, steering.keys.clone())
        };
        let outcome = match steering.growing {
            [] => shared.program.evaluate(inputs, &mut run),
            growing => shared.program.evaluate_growing(inputs, growing, &mut run),
        };
        let filled: Vec<_> = run.rooms.drain(..).map(|room| room.filled).collect();
        drop(run);
        steering.rooms.iter_mut().zip(filled).for_each(|(room, filled)| room.filled = filled);
        match (outcome, &shared.backing) {
            (Ok(value), _) => Ok((value, shared.outputs.clone())),
            (Err(RunError::Unmet(_)), Backing::Saved(Some(stored))) => {
                stored.compiled()?.whole().steered(inputs, steering)
            }
            (Err(refusal @ RunError::Inputs(_)), backing) => match (self.mismatch(inputs), backing)
            {
                (
                    Err(Error::Input(InputError::Dimension { .. } | InputError::Shape { .. })),
                    Backing::Saved(Some(stored)),
                ) if shared.program.plan.interface.names_may_differ => {
                    stored.compiled()?.whole().steered(inputs, steering)
                }
                (mismatch, _) => Err(mismatch.err().unwrap_or_else(|| refusal.into())),
            },
            (Err(fault), _) => Err(Error::from(fault).in_source(shared.source.as_ref())),
        }
    }

    /// What is wrong with inputs that the plan has refused, in the terms of the model's types.
    fn mismatch(&self, inputs: &[View]) -> Result<(), Error> {
        check_count(self.inputs(), inputs.len())?;
        let mut bindings = Bindings::new();
        self.inputs()
            .iter()
            .zip(inputs)
            .try_for_each(|(port, input)| port.accept(input.clone(), &mut bindings))
    }
}

impl fmt::Debug for Compiled {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut fields = f.debug_struct("Compiled");
        fields
            .field("inputs", &self.inputs())
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
