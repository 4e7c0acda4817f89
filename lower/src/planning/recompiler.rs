//! Compiles a region again while the program runs, when its general form does not serve.
//!
//! A new form takes as given only the facts that it must: that `m` is 1, or that an axis is 2. So it
//! serves every run that shares those. Whole shapes are the last resort, and typing the calls with
//! them gives either a form or the error that explains why there is none.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use tenon_relay::{Known, TensorType};
use tenon_runtime::plan::Form;
use tenon_runtime::{RunError, Specializer, Unmet, View, Violation, lock};
use tenon_te::Var;

use super::Compiler;
use super::expansion::Input;
use super::region::Region;
use crate::Recent;

/// The compiler, as it stands by while one program runs.
pub struct Recompiler {
    compiler: Compiler,
    /// By number. There is none for a region whose general form serves every run.
    regions: Vec<Option<Recompilable>>,
    compilations: AtomicUsize,
}

struct Recompilable {
    region: Region,
    /// There is no form for facts that turned out not to be enough.
    forms: Mutex<Recent<Facts, Option<Arc<Form>>>>,
    /// Why the general form first did not serve.
    cause: OnceLock<String>,
}

/// What a form takes as given.
#[derive(Clone, PartialEq)]
struct Facts {
    inputs: Vec<Input>,
    symbols: Vec<(Var, i64)>,
}

type Attempt<'a> = &'a mut dyn FnMut(&Form) -> Result<Option<Violation>, RunError>;

fn known(input: &View) -> Result<Option<Known>, RunError> {
    if tenon_te::element_count(input.shape()).is_none_or(|count| count > Known::MAX_ELEMENTS) {
        return Ok(None);
    }
    input.fetch().map(|()| Known::of(&input.clone().into_array()))
}

impl Recompiler {
    pub(super) fn new(compiler: Compiler) -> Self {
        Self { compiler, regions: Vec::new(), compilations: AtomicUsize::new(0) }
    }

    /// Takes the next region, and why it has no general form if compiling that failed.
    pub(super) fn add(&mut self, region: Option<Region>, cause: Option<String>) {
        self.regions.push(region.map(|region| Recompilable {
            region,
            forms: Mutex::default(),
            cause: cause.map_or_else(OnceLock::new, OnceLock::from),
        }));
    }

    pub(super) fn has_no_regions(&self) -> bool {
        self.regions.iter().all(Option::is_none)
    }

    pub(super) fn count_compilation(&self) {
        self.compilations.fetch_add(1, Ordering::Relaxed);
    }

    /// How many times a region has been compiled, the first time included.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    /// Why each region that has been compiled while running was.
    pub fn causes(&self) -> impl Iterator<Item = &String> {
        let recompiled = |own: &&Recompilable| lock(&own.forms).values().any(Option::is_some);
        self.regions.iter().flatten().filter(recompiled).filter_map(|own| own.cause.get())
    }

    /// The form for these facts. If they `may_fail`, a fault of the program only means that there is none.
    fn form(
        &self,
        own: &Recompilable,
        facts: &Facts,
        may_fail: bool,
    ) -> Result<Option<Arc<Form>>, RunError> {
        let mut forms = lock(&own.forms);
        if let Some(kept) = forms.get(facts).filter(|form| may_fail || form.is_some()) {
            return Ok(kept.clone());
        }
        self.count_compilation();
        let expanded = own.region.expand(&facts.inputs, &facts.symbols);
        let form = match expanded.and_then(|expanded| expanded.compile(&self.compiler)) {
            Ok((form, _)) => Some(Arc::new(form)),
            Err(fault) if may_fail && !fault.is_compilers() => None,
            Err(fault) => return Err(RunError::Compiler(fault.into())),
        };
        forms.insert(facts.clone(), form.clone());
        Ok(form)
    }

    /// Tries forms that keep the symbols, but for those that broadcast. Tells whether one served.
    fn serve_symbolically(
        &self,
        own: &Recompilable,
        unmet: &mut Unmet,
        attempt: Attempt,
    ) -> Result<bool, RunError> {
        let region = &own.region;
        let mut facts = Facts { inputs: region.inputs.clone(), symbols: Vec::new() };
        let mut has_news = !region.demanded.is_empty();
        if has_news {
            own.cause.get_or_init(|| "a value decides an axis, a width or a stride".to_owned());
            for &input in &region.demanded {
                facts.inputs[input].known = known(&unmet.inputs[input])?;
            }
        }
        loop {
            for symbol in unmet.violation.take().into_iter().flat_map(|own| own.broadcasting) {
                let Some(value) = unmet.bindings.get(&symbol) else { continue };
                let fact = (self.compiler.symbols.var(&symbol), value);
                if let Err(at) = facts.symbols.binary_search(&fact) {
                    facts.symbols.insert(at, fact);
                    has_news = true;
                }
            }
            if !std::mem::take(&mut has_news) {
                return Ok(false);
            }
            let Some(form) = self.form(own, &facts, true)? else { return Ok(false) };
            unmet.violation = attempt(&form)?;
            if unmet.violation.is_none() {
                return Ok(true);
            }
        }
    }
}

impl Specializer for Recompiler {
    fn serve(&self, mut unmet: Unmet, attempt: Attempt) -> Result<(), RunError> {
        let own =
            self.regions[unmet.region].as_ref().expect("a plan keeps all its regions or none");
        if let Some(Violation { failure, .. }) = &unmet.violation {
            own.cause.get_or_init(|| failure.to_string());
        }
        if unmet.is_as_typed && self.serve_symbolically(own, &mut unmet, attempt)? {
            return Ok(());
        }
        own.cause
            .get_or_init(|| "an earlier result has another shape than was inferred".to_owned());
        let region = &own.region;
        let value = |var: &Var| {
            Some((var.clone(), unmet.bindings.get(&self.compiler.symbols.symbol(var))?))
        };
        let mut run_exactly = |knows: &dyn Fn(usize) -> bool| {
            let exact = |(position, input): (usize, &View)| {
                let ty = TensorType::new(input.shape().iter().copied(), input.dtype());
                Ok(Input { ty, known: if knows(position) { known(input)? } else { None } })
            };
            let inputs =
                unmet.inputs.iter().enumerate().map(exact).collect::<Result<_, RunError>>()?;
            let facts =
                Facts { inputs, symbols: region.symbols.iter().filter_map(value).collect() };
            attempt(&self.form(own, &facts, false)?.expect("a failure would have been an error"))
        };
        let describes_shapes =
            |input: usize| region.demanded.contains(&input) || region.inputs[input].known.is_some();
        if run_exactly(&describes_shapes)?.is_none() {
            return Ok(());
        }
        // The assumption is about a dimension that is read from data.
        run_exactly(&|_| true)?.map_or(Ok(()), |violation| Err(violation.failure.into()))
    }
}
