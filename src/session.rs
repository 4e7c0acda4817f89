//! One caller's runs of a compiled model.

use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use smallvec::SmallVec;
use tenon_runtime::Memory;

use crate::state::Held;
use crate::{Array, Cancel, Compiled, DeviceArray, Error, InputError, Port, TensorType, View};

/// A compiled model with working memory of its own, which it keeps from one run to the next and gives
/// back when it is dropped. Each thread of a server can have one.
///
/// ```
/// use tenon::{Array, Model, Options, Request, View};
///
/// let model = Model::parse("fn (%x: Tensor[(n), int32]) { (sum(%x), sort(%x)) }")?;
/// let mut session = model.compile(&Options::new())?.session();
/// let x = [3, 1, 2];
/// let results = session.run(Request::new().input("x", View::new(&[3], &x)?).outputs(["out0"]))?;
/// assert_eq!(results["out0"], Array::scalar(6));
/// assert!(results.get("out1").is_none());
/// # Ok::<(), tenon::Error>(())
/// ```
pub struct Session {
    pub(crate) compiled: Compiled,
    pub(crate) held: Held,
    memory: Memory,
}

/// The clone has the same [state](crate::Options::state), which is copied when one of the two next runs.
impl Clone for Session {
    fn clone(&self) -> Self {
        Self { held: self.held.clone(), ..self.compiled.session() }
    }
}

impl Compiled {
    /// A new session, which shares this model's weights and code.
    pub fn session(&self) -> Session {
        Session { compiled: self.clone(), held: Held::default(), memory: Memory::default() }
    }
}

impl Session {
    /// Runs the model.
    pub fn run(&mut self, request: Request) -> Result<Outputs, Error> {
        self.compiled.serve(request, &mut self.memory, Some(&mut self.held))
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Session").field("compiled", &self.compiled).finish_non_exhaustive()
    }
}

/// The inputs and the settings of one run.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Request<'a> {
    /// The values of the model's first inputs.
    pub(crate) in_order: Vec<View<'a>>,
    pub(crate) named: Vec<(&'a str, View<'a>)>,
    pub(crate) outputs: Option<Vec<&'a str>>,
    pub(crate) kept: Vec<&'a str>,
    pub(crate) cancel: Option<&'a Cancel>,
    pub(crate) seed: Option<u64>,
}

impl<'a> Request<'a> {
    /// A request for all the outputs, with no inputs yet.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn in_order(inputs: &[Array]) -> Self {
        Self { in_order: inputs.iter().map(View::from).collect(), ..Self::new() }
    }

    /// Gives an input its value, which is read where it is.
    pub fn input(mut self, name: &'a str, value: impl Into<View<'a>>) -> Self {
        self.named.push((name, value.into()));
        self
    }

    /// Asks for just these outputs, in this order. Kernels that serve only the others are not run,
    /// but control flow is, with all that comes before it.
    pub fn outputs(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { outputs: Some(names.into_iter().collect()), ..self }
    }

    /// Leaves these outputs on the GPU, if they are computed there. They are then found with
    /// [`Outputs::kept`] alone.
    ///
    /// ```
    /// use tenon::{Array, DeviceArray, Model, Options, Request};
    ///
    /// let model = Model::parse("fn (%state: Tensor[(2), float32]) { %state * 2f }")?;
    /// let mut session = model.compile(&Options::new())?.session();
    /// let mut state = DeviceArray::from(Array::vector(vec![1f32, 3.0]));
    /// for _ in 0..3 {
    ///     let results = session.run(Request::new().kept_input("state", &state).keep(["out0"]))?;
    ///     state = results.kept("out0").unwrap().clone();
    /// }
    /// assert_eq!(state.to_array()?, Array::vector(vec![8f32, 24.0]));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn keep(self, names: impl IntoIterator<Item = &'a str>) -> Self {
        Self { kept: names.into_iter().collect(), ..self }
    }

    /// Gives an input the value of a result that was [kept](Self::keep).
    pub fn kept_input(self, name: &'a str, value: &'a DeviceArray) -> Self {
        self.input(name, value.0.clone())
    }

    /// Has the run end with [`Error::Cancelled`] soon after `cancel` is switched on.
    ///
    /// ```
    /// use tenon::{Cancel, Error, Model, Options, Request};
    ///
    /// let endless = Model::parse("def @main() -> int32 { @main() }")?.compile(&Options::new())?;
    /// let cancel = Cancel::new();
    /// let switch = cancel.clone();
    /// std::thread::spawn(move || switch.cancel());
    /// assert!(matches!(endless.session().run(Request::new().cancel(&cancel)), Err(Error::Cancelled)));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    pub fn cancel(self, cancel: &'a Cancel) -> Self {
        Self { cancel: Some(cancel), ..self }
    }

    /// Has the random operators draw what they do in the first run of a model with this
    /// [seed](crate::Options::seed).
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }
}

/// The results of a run, by name. Indexing panics for a name that is not among them.
#[derive(Clone, Debug)]
pub struct Outputs {
    ports: Arc<[Port]>,
    /// Each result with the position of its port.
    values: Vec<(usize, Array)>,
    kept: Vec<(usize, DeviceArray)>,
    /// For each port, whether the run gave its elements to nothing else.
    is_sole: SmallVec<[bool; 16]>,
}

/// The position of each of `names` among the outputs.
pub(crate) fn positions(ports: &[Port], names: &[&str]) -> Result<Vec<usize>, InputError> {
    let position = |&name: &&str| {
        ports.iter().position(|port| port.name == name).ok_or_else(|| {
            let known = ports.iter().map(|port| port.name.clone()).collect();
            InputError::Unknown { kind: "output", name: name.to_owned(), known }
        })
    };
    names.iter().map(position).collect()
}

impl Outputs {
    pub(crate) fn new(
        mut ports: Arc<[Port]>,
        tensors: Vec<View>,
        chosen: Option<&[&str]>,
        kept: &[&str],
    ) -> Result<Self, Error> {
        let kept = positions(&ports, kept)?;
        let is_sole = |(n, own): (usize, &View)| own.is_sole_holder() && !kept.contains(&n);
        let is_sole = tensors.iter().enumerate().map(is_sole).collect();
        // A value of a data type has tensors that its type does not tell of.
        if ports.len() != tensors.len() {
            let port = |(n, own): (usize, &View)| Port {
                name: format!("out{n}"),
                ty: TensorType::new(own.shape().iter().copied(), own.dtype()),
            };
            ports = tensors.iter().enumerate().map(port).collect();
        }
        let fetched =
            |(n, tensor): (usize, View)| (!kept.contains(&n)).then(|| (n, tensor.into_array()));
        let on_device = kept
            .iter()
            .filter_map(|&n| Some((n, DeviceArray(tensors.get(n)?.clone().into_owned()))));
        let on_device = on_device.collect();
        let values = match chosen {
            None => tensors.into_iter().enumerate().filter_map(fetched).collect(),
            Some(names) => positions(&ports, names)?
                .into_iter()
                .filter_map(|n| fetched((n, tensors[n].clone())))
                .collect(),
        };
        Ok(Self { ports, values, kept: on_device, is_sole })
    }

    /// The result of this name, if it was to be [kept](Request::keep).
    pub fn kept(&self, name: &str) -> Option<&DeviceArray> {
        self.kept.iter().find_map(|(port, value)| (self.ports[*port].name == name).then_some(value))
    }

    /// The result of this name, if it was asked for.
    pub fn get(&self, name: &str) -> Option<&Array> {
        self.iter().find_map(|(own, array)| (own == name).then_some(array))
    }

    /// Each result with its name, in order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Array)> {
        self.values.iter().map(|(port, array)| (&*self.ports[*port].name, array))
    }

    /// Gives each result to `take`, with its name and whether nothing else has its elements, unless
    /// these outputs or their arrays have been cloned.
    #[doc(hidden)]
    pub fn hand_over<E>(
        mut self,
        mut take: impl FnMut(&str, Array, bool) -> Result<(), E>,
    ) -> Result<(), E> {
        // A result may have been asked for twice.
        let mut seen: SmallVec<[bool; 16]> = smallvec::smallvec![false; self.is_sole.len()];
        for &(port, _) in &self.values {
            self.is_sole[port] &= !std::mem::replace(&mut seen[port], true);
        }
        let mut values = self.values.into_iter();
        values.try_for_each(|(port, array)| take(&self.ports[port].name, array, self.is_sole[port]))
    }

    /// The results, in order.
    pub fn into_vec(self) -> Vec<Array> {
        self.values.into_iter().map(|(_, array)| array).collect()
    }
}

impl Index<&str> for Outputs {
    type Output = Array;

    fn index(&self, name: &str) -> &Array {
        self.get(name).unwrap_or_else(|| panic!("there is no result {name:?}"))
    }
}
