//! How a model is compiled and run.

use std::fmt;
use std::sync::Arc;

use tenon_lower::{Backend, Device, OptLevel, Settings, Threads, WeightStore};
use tenon_relay::optimizer::{CostFunction, Rule};
use tenon_relay::{Op, TensorType};
use tenon_runtime::{Platform, Runs};
use tenon_te::{Isa, Target};

use crate::{Error, Tuning};

/// What the optimiser minimises, if that is not its own estimate.
#[derive(Clone, Default)]
pub(crate) struct Cost(pub Option<Arc<CostFunction>>);

impl fmt::Debug for Cost {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Cost")
    }
}

/// Settings for [`Model::compile`](crate::Model::compile). The default is the fastest.
///
/// ```
/// use tenon::{Isa, OptLevel, Options};
///
/// let options = Options::new().opt(OptLevel::Exact).isa(Isa::Portable).threads(1);
/// assert_eq!(options.target()?.lanes(), 4);
/// # Ok::<(), tenon::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(crate) level: OptLevel,
    pub(crate) narrows_products: bool,
    pub(crate) backend: Backend,
    pub(crate) device: Device,
    /// `None` is the widest that the processor has.
    pub(crate) isa: Option<Isa>,
    /// `None` is this machine's.
    pub(crate) platform: Option<Platform>,
    /// Set once a model is compiled, so that all that is compiled for it later shares its weights.
    pub(crate) weights: Option<WeightStore>,
    pub(crate) threads: Threads,
    pub(crate) seed: Option<u64>,
    pub(crate) repeats_draws: bool,
    pub(crate) tuning: Arc<Tuning>,
    pub(crate) rules: Vec<Rule>,
    pub(crate) omits_built_in_rules: bool,
    pub(crate) cost: Cost,
    /// The names of each output and its input.
    pub(crate) states: Vec<[String; 2]>,
    /// Whether the model has states all the same, which are paired further out.
    pub(crate) has_state: bool,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how much the program may be rewritten.
    #[must_use]
    pub fn opt(self, level: OptLevel) -> Self {
        Self { level, ..self }
    }

    /// Rounds the operands of `float32` matrix products and convolutions to `bfloat16`, which keeps 8
    /// bits of each and halves their weights. Sums stay `float32`. Attention that has become one kernel,
    /// and the interpreter, do not round.
    #[must_use]
    pub fn bfloat16_products(self) -> Self {
        Self { narrows_products: true, ..self }
    }

    /// Sets what evaluates the operators.
    #[must_use]
    pub fn backend(self, backend: Backend) -> Self {
        Self { backend, ..self }
    }

    /// Sets where the kernels run. A GPU needs the feature `gpu`, and compiling says what is missing.
    /// The interpreter always runs on the processor.
    #[must_use]
    pub fn device(self, device: Device) -> Self {
        Self { device, ..self }
    }

    /// Compiles for this instruction set, instead of the widest that the processor has.
    #[must_use]
    pub fn isa(self, isa: Isa) -> Self {
        Self { isa: Some(isa), ..self }
    }

    /// Has [`Model::save`](crate::Model::save) and [`Model::show`](crate::Model::show) make code for every
    /// processor of a platform. The instruction set is portable unless one is [named](Self::isa). Compiling to
    /// run here is an error if the platform is another than this machine's.
    ///
    /// ```
    /// use tenon::{Model, Options, Stage};
    ///
    /// let model = Model::parse("fn (%x: Tensor[(8, 64), float32]) { nn.dense(%x, %x) }")?;
    /// let options = Options::new().platform("aarch64-unknown-linux-gnu".parse()?);
    /// assert!(model.show(Stage::Asm, &options)?.contains("fmla"));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn platform(self, platform: Platform) -> Self {
        Self { platform: Some(platform), ..self }
    }

    /// Whether the code is for another machine, of which a tuning file made here says nothing.
    pub(crate) fn is_for_elsewhere(&self) -> bool {
        self.platform.is_some_and(|platform| platform != Platform::HOST)
    }

    /// Runs the model on this many threads, instead of on the process's pool. All the models that
    /// ask for the same number share those threads. With 1, it runs on the calling thread.
    #[must_use]
    pub fn threads(self, count: usize) -> Self {
        Self { threads: Threads::exactly(count), ..self }
    }

    /// Uses the schedules and implementations that `tenon tune` found on this processor.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning: Arc::new(tuning), ..self }
    }

    /// Sets the seed of the random operators, so that their sequence of runs repeats. Each run
    /// still draws numbers of its own.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed: Some(seed), ..self }
    }

    /// Makes an output and an input one *state*, which a [`Session`](crate::Session) hands from each run to the
    /// next. Neither is then among the compiled model's ports. A state starts as zeros, or empty if it grows
    /// along one axis. If the output is the input with more appended, it grows in place.
    ///
    /// ```
    /// use tenon::{Array, Model, Options, Request};
    ///
    /// let text = "fn (%past: Tensor[(n), int32], %x: Tensor[(1), int32]) {
    ///     let %present = concatenate((%past, %x));
    ///     (sum(%present), %present)
    /// }";
    /// let mut session = Model::parse(text)?.compile(&Options::new().state("out1", "past"))?.session();
    /// for (x, total) in [(3, 3), (4, 7)] {
    ///     let results = session.run(Request::new().input("x", Array::vector(vec![x])))?;
    ///     assert_eq!(results["out0"], Array::scalar(total));
    /// }
    /// session.truncate(1)?;
    /// assert_eq!(session.state("past")?, Some(Array::vector(vec![3])));
    /// # Ok::<(), tenon::Error>(())
    /// ```
    #[must_use]
    pub fn state(mut self, output: impl Into<String>, input: impl Into<String>) -> Self {
        self.states.push([output.into(), input.into()]);
        self
    }

    /// Has every run draw the same random numbers, so that results can be compared.
    pub(crate) fn repeating_draws(self) -> Self {
        Self { repeats_draws: true, ..self }
    }

    /// The same for one model, and whatever is compiled for it later.
    pub(crate) fn for_one_model(&self) -> Self {
        Self { weights: Some(self.weights.clone().unwrap_or_default()), ..self.clone() }
    }

    /// The same for what is compiled in a plan's place, and so has its states among its ports.
    pub(crate) fn without_states(&self) -> Self {
        Self { states: Vec::new(), has_state: self.settings().has_state, ..self.clone() }
    }

    /// What the passes need of them.
    pub(crate) fn settings(&self) -> Settings {
        Settings {
            level: self.level,
            narrows_products: self.narrows_products,
            backend: self.backend,
            device: self.device,
            opened: Arc::default(),
            described_gpu: None,
            isa: self.isa,
            platform: self.platform,
            is_for_any_machine: false,
            substitute: None,
            threads: self.threads.clone(),
            tuning: if self.is_for_elsewhere() {
                Arc::new(Tuning::default())
            } else {
                self.tuning.clone()
            },
            rules: self.rules.clone(),
            omits_built_in_rules: self.omits_built_in_rules,
            cost: self.cost.0.clone(),
            weights: self.weights.clone().unwrap_or_default(),
            remembers_recipes: false,
            has_state: self.has_state || !self.states.is_empty(),
            was_read: crate::files::release_pages,
        }
    }

    /// The same for code that is only looked at, and so may be for another platform.
    pub(crate) fn settings_to_show(&self) -> Settings {
        Settings { is_for_any_machine: self.platform.is_some(), ..self.settings() }
    }

    /// The source of the keys for a model's runs.
    pub(crate) fn runs(&self) -> Runs {
        if self.repeats_draws {
            Runs::repeating(self.seed.unwrap_or(0))
        } else {
            Runs::new(self.seed)
        }
    }

    /// Gives the optimiser one more [rule](crate::rules).
    #[must_use]
    pub fn rule(mut self, rule: Rule) -> Self {
        self.rules.push(rule);
        self
    }

    /// Leaves out the built-in rules, to show what they gain. Fusion and the fast kernels stay.
    #[must_use]
    pub fn without_rules(self) -> Self {
        Self { omits_built_in_rules: true, ..self }
    }

    /// Has the optimiser price a call by `cost` of its operator, its operands' types and its
    /// results' types, instead of by [`estimated_time`](crate::rules::estimated_time). The prices are
    /// added up as they are, with no saving for fusion. NaN and negative ones count as 0.
    #[must_use]
    pub fn cost(
        self,
        cost: impl Fn(&Op, &[TensorType], &[TensorType], &Target) -> f64 + Send + Sync + 'static,
    ) -> Self {
        // Prices are added and subtracted, so they must stay finite.
        const DEAREST: f64 = 1e15;
        let bounded =
            move |op: &Op, operands: &[TensorType], results: &[TensorType], target: &Target| {
                let price = cost(op, operands, results, target);
                if price > 0.0 { price.min(DEAREST) } else { 0.0 }
            };
        Self { cost: Cost(Some(Arc::new(bounded))), ..self }
    }

    /// The processor that these options compile for. It is an error if this one lacks the
    /// instruction set.
    pub fn target(&self) -> Result<Target, Error> {
        Ok(self.settings_to_show().target()?)
    }
}
