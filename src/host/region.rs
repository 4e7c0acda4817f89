//! A stretch of operator calls, and the plans that it has been compiled to.
//!
//! One plan for the symbolic types serves nearly every run. It may rest on assumptions, such as
//! that `n` and `m` broadcast by being equal. When one fails, the calls are typed again with the
//! actual shapes, which gives either a plan for those shapes or the error that explains it.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use rustc_hash::FxHashMap;
use tenon_codegen::Team;
use tenon_relay::ops::ReadDimension;
use tenon_relay::{Dataflow, Dim, Graph, Known, NodeId, NodeKind, Specialized, TensorType};
use tenon_te::{Array, Bindings, Var};

use super::plan::{Input, Outcome, Plan};
use super::{Value, bind_shape, has_shape};
use crate::segment::{Segment, lock};
use crate::{Error, Options};

/// How many specialised plans a region keeps. The least recently used one goes first.
const MAX_PLANS: usize = 64;

/// What runs each segment: [`Segment::run`], or something that watches it too.
pub(crate) type Runner<'a> =
    &'a dyn Fn(&Segment, &[Array], &Bindings, &mut Team) -> Result<Vec<Array>, Error>;

/// Operator calls with no control flow between them.
pub(crate) struct Region {
    /// The calls as they were written. Its parameters and results may be tuples.
    pub(super) graph: Graph,
    pub(super) parameters: Vec<NodeId>,
    pub(super) results: Vec<NodeId>,
    /// What the types promise of each input tensor.
    inputs: Vec<Input>,
    /// The input tensors whose values some operator needs in order to expand.
    demanded: Vec<usize>,
    /// The symbols that the inputs or the attributes mention.
    symbols: Vec<Var>,
    general: OnceLock<Option<Plan>>,
    /// The most recently used first.
    specialised: Mutex<VecDeque<(Key, Arc<Plan>)>>,
    compilations: AtomicUsize,
    /// Why the general plan first did not serve.
    cause: OnceLock<String>,
}

/// What a plan has been specialised to.
#[derive(PartialEq)]
struct Key {
    inputs: Vec<Input>,
    symbols: Vec<(Var, i64)>,
}

impl Region {
    /// Copies `members` out of a module. `resolve` gives the node that an operand stands for.
    pub(super) fn new(
        source: &Specialized,
        inputs: &[NodeId],
        members: &[NodeId],
        outputs: &[NodeId],
        resolve: &dyn Fn(NodeId) -> NodeId,
    ) -> Self {
        let (old, mut graph) = (&source.module.graph, Graph::default());
        let mut copy =
            |id: NodeId, kind| graph.push(kind, old[id].ty.clone(), old[id].origin.clone());
        let (mut copies, mut first_tensor) = (FxHashMap::default(), FxHashMap::default());
        let (mut described, mut demanded, mut symbols) = (Vec::new(), Vec::new(), Vec::new());
        for (position, &id) in inputs.iter().enumerate() {
            let name =
                old[id].variable_name().map_or_else(|| format!("p{position}"), str::to_owned);
            copies.insert(id, copy(id, NodeKind::Variable(name.into())));
            first_tensor.insert(id, described.len());
            let known = &source.known[id.index()];
            described.extend(
                old[id]
                    .ty
                    .tensors()
                    .into_iter()
                    .map(|ty| Input { ty: ty.clone(), known: known.clone() }),
            );
            symbols.extend(old[id].ty.symbols());
            let elements = known.iter().flat_map(Known::elements);
            symbols.extend(elements.filter_map(|element| element.dim()).flat_map(|dim| dim.vars()));
        }
        for &id in members {
            let kind = old[id].kind.map(&mut |operand| {
                let operand = resolve(operand);
                *copies.entry(operand).or_insert_with(|| copy(operand, old[operand].kind.clone()))
            });
            copies.insert(id, copy(id, kind));
            if let Some((op, operands)) =
                old[id].as_call().filter(|(op, _)| !op.is::<ReadDimension>())
            {
                symbols.extend_from_slice(op.symbols());
                let needed =
                    operands[op.demands()].iter().filter_map(|&x| first_tensor.get(&resolve(x)));
                demanded.extend(
                    needed
                        .filter(|&&x| described[x].known.as_ref().and_then(Known::dims).is_none()),
                );
            }
        }
        symbols.sort();
        symbols.dedup();
        let copied = |ids: &[NodeId]| ids.iter().map(|id| copies[id]).collect();
        Self {
            parameters: copied(inputs),
            results: copied(outputs),
            graph,
            inputs: described,
            demanded,
            symbols,
            general: OnceLock::new(),
            specialised: Mutex::default(),
            compilations: AtomicUsize::new(0),
            cause: OnceLock::new(),
        }
    }

    /// The graphs of primitives that the region expands to for its symbolic types.
    pub(crate) fn dataflows(&self) -> Result<Vec<Dataflow>, Error> {
        Ok(self.expand(&self.inputs, &[])?.dataflows())
    }

    /// The segments that it has been compiled to for its symbolic types.
    pub(crate) fn segments(&self) -> impl Iterator<Item = &Segment> {
        self.general.get().into_iter().flatten().flat_map(Plan::segments)
    }

    /// How many times a plan has been compiled.
    pub(crate) fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// Why it has been compiled while running, if it has.
    pub(crate) fn cause_of_recompiling(&self) -> Option<&str> {
        self.cause.get().filter(|_| !lock(&self.specialised).is_empty()).map(String::as_str)
    }

    /// Notes a fault that other shapes may not have, unless it is the compiler's.
    fn excuse(&self, fault: Error) -> Result<(), Error> {
        if fault.is_compilers() {
            return Err(fault);
        }
        self.cause.get_or_init(|| fault.to_string());
        Ok(())
    }

    fn compile(
        &self,
        inputs: &[Input],
        symbols: &[(Var, i64)],
        options: &Options,
    ) -> Result<Plan, Error> {
        self.compilations.fetch_add(1, Ordering::Relaxed);
        self.expand(inputs, symbols)?.compile(options)
    }

    /// Compiles the plan for the symbolic types. If there are symbols, a fault of the program is
    /// not reported, because it may not arise for their actual values.
    pub(super) fn prepare(&self, options: &Options) -> Result<(), Error> {
        let plan =
            self.demanded.is_empty().then(|| self.compile(&self.inputs, &[], options)).transpose();
        let plan = plan.or_else(|fault| {
            if self.symbols.is_empty() { Err(fault) } else { self.excuse(fault).map(|()| None) }
        })?;
        self.general.get_or_init(|| plan);
        Ok(())
    }

    /// Whether nothing about its inputs is left open until it runs.
    pub(super) fn is_fixed(&self) -> bool {
        self.symbols.is_empty() && self.demanded.is_empty()
    }

    /// As [`prepare`](Self::prepare), when its inputs are sure to be as typed. If the plan then serves
    /// every run, the region forgets its constants, so that each is freed once it is packed.
    pub(super) fn prepare_for_good(&mut self, options: &Options) -> Result<(), Error> {
        let plan = self.expand(&self.inputs, &[])?;
        if plan.assumes_nothing() {
            let mut graph = Graph::default();
            for (_, node) in self.graph.iter() {
                let forgotten = node.as_constant().map(|_| NodeKind::Variable("constant".into()));
                graph.push(
                    forgotten.unwrap_or_else(|| node.kind.clone()),
                    node.ty.clone(),
                    node.origin.clone(),
                );
            }
            self.graph = graph;
        }
        *self.compilations.get_mut() += 1;
        self.general = Some(plan.compile(options)?).into();
        Ok(())
    }

    fn specialised(&self, key: Key, options: &Options) -> Result<Arc<Plan>, Error> {
        let mut plans = lock(&self.specialised);
        let kept =
            plans.iter().position(|(other, _)| *other == key).and_then(|at| plans.remove(at));
        let plan = match kept {
            Some((_, plan)) => plan,
            None => Arc::new(self.compile(&key.inputs, &key.symbols, options)?),
        };
        plans.push_front((key, plan.clone()));
        plans.truncate(MAX_PLANS);
        Ok(plan)
    }

    /// Runs the calls, and gives the frame the values of the symbols that they read.
    pub(super) fn run(
        &self,
        inputs: &[Value],
        frame: &mut Bindings,
        options: &Options,
        runner: Runner,
        team: &mut Team,
    ) -> Result<Vec<Value>, Error> {
        let mut arrays = Vec::with_capacity(self.inputs.len());
        inputs.iter().for_each(|input| input.flatten_into(&mut arrays));
        let in_frame = |symbol: &Var| Some((symbol.clone(), frame.get(symbol)?));
        let mut bindings: Bindings = self.symbols.iter().filter_map(in_frame).collect();
        for (input, array) in self.inputs.iter().zip(&arrays) {
            bind_shape(&input.ty.shape, array.shape(), &mut bindings);
        }
        let mut tensors =
            self.run_best_plan(&arrays, &bindings, options, runner, team)?.into_iter();
        let mut values = Vec::with_capacity(self.results.len());
        for &result in &self.results {
            let node = &self.graph[result];
            let value = Value::assemble(&node.ty, &mut tensors);
            if let (Some((op, _)), Value::Tensor(array)) = (node.as_call(), &value)
                && let Some(read) = op.downcast_ref::<ReadDimension>()
            {
                let symbol = read.dimension.as_var();
                symbol.map(|symbol| frame.bind(symbol.clone(), array.get(0).to_i64()));
            }
            values.push(value);
        }
        Ok(values)
    }

    /// Tries plans from the most general to the most specialised.
    fn run_best_plan(
        &self,
        arrays: &[Array],
        bindings: &Bindings,
        options: &Options,
        runner: Runner,
        team: &mut Team,
    ) -> Result<Vec<Array>, Error> {
        let as_typed = self.inputs.iter().zip(arrays).all(|(input, array)| {
            has_shape(&input.ty.shape, array.shape(), bindings)
                && input.known.as_ref().is_none_or(|known| known.describes(array, bindings))
        });
        if as_typed && let Some(Some(plan)) = self.general.get() {
            match plan.run(arrays, bindings, runner, team)? {
                Outcome::Done(results) => return Ok(results),
                Outcome::Violated(fault) => self.excuse(fault)?,
            }
        }
        if as_typed && !self.demanded.is_empty() {
            self.cause.get_or_init(|| "a value decides an axis, a width or a stride".to_owned());
            let mut inputs = self.inputs.clone();
            self.demanded.iter().for_each(|&input| inputs[input].known = Known::of(&arrays[input]));
            match self.specialised(Key { inputs, symbols: Vec::new() }, options) {
                Ok(plan) => {
                    if let Outcome::Done(results) = plan.run(arrays, bindings, runner, team)? {
                        return Ok(results);
                    }
                }
                Err(fault) => self.excuse(fault)?,
            }
        }
        self.cause
            .get_or_init(|| "an earlier result has another shape than was inferred".to_owned());
        let mut run_exactly = |knows: &dyn Fn(usize) -> bool| {
            let exact = |(input, array): (usize, &Array)| Input {
                ty: TensorType::of(array),
                known: Known::of(array).filter(|_| knows(input)),
            };
            let symbols =
                self.symbols.iter().filter_map(|s| Some((s.clone(), bindings.get(s)?))).collect();
            let key = Key { inputs: arrays.iter().enumerate().map(exact).collect(), symbols };
            self.specialised(key, options)?.run(arrays, &Bindings::new(), runner, team)
        };
        let describes_shapes =
            |input: usize| self.demanded.contains(&input) || self.inputs[input].known.is_some();
        let outcome = match run_exactly(&describes_shapes)? {
            // The assumption is about a dimension that is read from data.
            Outcome::Violated(_) => run_exactly(&|_| true)?,
            done => done,
        };
        match outcome {
            Outcome::Done(results) => Ok(results),
            Outcome::Violated(fault) => Err(fault),
        }
    }
}

impl Input {
    /// The same with symbols replaced.
    pub(super) fn substitute(&self, substitution: &tenon_relay::Substitution) -> Self {
        let shape: Vec<Dim> = self.ty.shape.iter().map(|dim| substitution.apply(dim)).collect();
        let known = self.known.as_ref().map(|known| known.substitute(substitution));
        Self { ty: self.ty.with_shape(shape), known }
    }
}
