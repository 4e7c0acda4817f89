//! Random programs: machine code, at every level, instruction set and thread count, saved and
//! exported, against the interpreter.
//!
//! `TENON_PROGRAMS=0..100000` runs the programs with those numbers. One that fails is shrunk, and
//! saved under `target/tmp/` with its inputs.

mod algebra;
mod composites;
mod computes;
mod control;
mod coverage;
mod draw;
mod layers;
mod operators;
mod patterns;
mod program;
mod regressions;
mod rounding;
mod shapes;

use std::ops::Range;
use std::path::Path;

use proptest::collection::vec;
use proptest::prelude::{Strategy, TestCaseError, any};
use proptest::test_runner::{Config, RngSeed, TestError, TestRunner};
use tenon::testing::{Tolerance, compare, host_isas};
use tenon::{Array, Compiled, DType, Error, Export, Model, OptLevel, Options, files};
use tenon_relay::text::literal;

use draw::Generator;
use program::{Value, reference};

/// Adds calls to a program, and gives the last unless one was refused.
type Motif = fn(&mut Generator) -> Option<Value>;

const FAMILIES: &[&[Motif]] = &[
    control::MOTIFS,
    operators::MOTIFS,
    shapes::MOTIFS,
    layers::MOTIFS,
    patterns::MOTIFS,
    composites::MOTIFS,
];

/// The families that have no control flow.
const STRAIGHT: &[&[Motif]] = FAMILIES.split_at(1).1;

fn generate(seeds: &[u64]) -> Generator {
    let mut g = Generator::new(seeds[0]);
    for &seed in seeds {
        g.reseed(seed);
        let family = g.pick(FAMILIES);
        if let Some(result) = g.pick(family)(&mut g) {
            g.program.results.push(result);
        }
    }
    g
}

/// So many programs in a row have the same instruction sets.
const ISA_PERIOD: usize = 16;

/// One way of compiling a program.
pub struct Way {
    pub flags: String,
    pub level: OptLevel,
    pub options: Options,
    /// The same for just this machine, if that can be said. Code that is saved for a named
    /// instruction set assumes other caches and instructions, and so may round otherwise.
    pub for_this_machine: Option<Options>,
}

/// The ways in which the program of a number is compiled.
pub type Ways = fn(usize) -> Vec<Way>;

/// Each level once, with the instruction sets and thread counts taking turns. In the long ranges, so do the
/// two levels that are not the default. The periods differ, so that each meets every further check.
fn on_the_processor(turn: usize) -> Vec<Way> {
    let isas = host_isas();
    let way = |(position, level): (usize, OptLevel)| {
        let (isa, threads) =
            (isas[(turn / ISA_PERIOD + position) % isas.len()], 1 + (turn / 3 + position) % 3);
        let flags = format!("--opt {position} --isa {isa} --threads {threads}");
        let options = Options::new().opt(level).threads(threads);
        let for_this_machine = (isas.last() == Some(&isa)).then(|| options.clone());
        Way { flags, level, options: options.isa(isa), for_this_machine }
    };
    let levels = OptLevel::ALL.iter().copied().enumerate();
    levels.filter(|&(position, _)| turn < 10_000 || position != turn / 8 % 2).map(way).collect()
}

/// A program with some of its values as results.
struct Trial {
    text: String,
    model: Model,
    inputs: Vec<(String, Array)>,
    results: Vec<Value>,
}

impl Trial {
    fn new(g: &Generator, results: &[Value], named: bool) -> Result<Self, Error> {
        let (text, inputs, weights) = g.program.text(results, named);
        let model = program::parse(&text)?.with_weights(&weights)?;
        Ok(Self { text, model, inputs, results: results.to_vec() })
    }

    /// With named dimensions, unless the types cannot be told without the numbers.
    fn of(g: &Generator, results: &[Value]) -> Result<Self, Error> {
        Self::new(g, results, true).or_else(|_| Self::new(g, results, false))
    }

    fn run(&self, options: &Options) -> Result<Vec<Array>, Error> {
        self.model.compile(options)?.run_named(self.inputs.clone())
    }

    fn check(&self, options: &Options) -> Result<Vec<Array>, String> {
        self.judge(self.run(options))
    }

    fn judge(&self, found: Result<Vec<Array>, Error>) -> Result<Vec<Array>, String> {
        let found = found.map_err(|fault| fault.to_string())?;
        assert_eq!(found.len(), self.results.len());
        self.results.iter().zip(&found).try_for_each(|(value, found)| value.admits(found))?;
        Ok(found)
    }

    fn run_saved(&self, options: &Options) -> Result<Vec<Array>, Error> {
        let file = tempfile::Builder::new().suffix(".tenon").tempfile().unwrap().into_temp_path();
        self.model.save(&file, options)?;
        #[allow(unsafe_code)]
        // SAFETY: the file was written just now, by this program.
        let compiled = unsafe { Compiled::load(&file, options) }?;
        compiled.run_named(self.inputs.clone())
    }

    /// Whether its inputs have it compiled again.
    fn has_forms(&self) -> Result<bool, String> {
        let compiled = self.model.compile(&reference()).map_err(|fault| fault.to_string())?;
        self.judge(compiled.run_named(self.inputs.clone())).map(|_| compiled.compilations() > 1)
    }

    /// Checks what its ONNX file gives, unless it has something that the manual says a file cannot hold.
    fn check_exported(&self, options: &Options) -> Result<(), String> {
        // A file is one form of the program, and draws other random numbers.
        if ["random.", "float6_", "f6e"].iter().any(|word| self.text.contains(word))
            || self.has_forms()?
        {
            return Ok(());
        }
        let file = tempfile::Builder::new().suffix(".onnx").tempfile().unwrap().into_temp_path();
        let given =
            |export: Export, (name, value): &(String, Array)| export.input(name, value.clone());
        let export = self.inputs.iter().fold(Export::new().opset(26), given);
        let run = |()| {
            let model = Model::load(&file)?;
            let (ports, mut inputs) = (model.inputs(), self.inputs.clone());
            inputs.retain(|(name, _)| ports.iter().any(|port| port.name == *name));
            model.compile(options)?.run_named(inputs)
        };
        self.judge(self.model.export_onnx(&file, &export).and_then(run)).map(drop)
    }

    fn report(&self, number: u64, flags: &str, fault: &str) -> String {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("program-{number}"));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::write(folder.join("model.relay"), self.model.to_text()).unwrap();
        for (name, array) in &self.inputs {
            match DType::COMMON.contains(&array.dtype()) {
                true => files::write_npy(folder.join(format!("{name}.npy")), array).unwrap(),
                false => {
                    std::fs::write(folder.join(format!("{name}.txt")), literal(array)).unwrap()
                }
            }
        }
        format!("with {flags}: {fault}\n{}", self.text)
    }
}

fn check(number: u64, seeds: &[u64], ways: Ways) -> Result<(), String> {
    let g = generate(seeds);
    let results = g.program.ends();
    if results.is_empty() {
        return Ok(());
    }
    let trial = Trial::of(&g, &results).map_err(|fault| fault.to_string())?;
    trial.check(&reference()).map_err(|fault| trial.report(number, "--backend interp", &fault))?;
    for Way { flags, level, options, for_this_machine } in ways(number as usize) {
        if level == OptLevel::Full && g.program.spares_full_level {
            continue;
        }
        // The first call that fails on its own is the better report.
        let narrowed = |flags: &str, check: &dyn Fn(&Trial) -> Result<(), String>| {
            check(&trial).map_err(|fault| {
                let mut alone = g.program.calls().filter_map(|call| Trial::of(&g, &[call]).ok());
                let earliest = alone.find_map(|trial| {
                    check(&trial).err().map(|fault| trial.report(number, flags, &fault))
                });
                earliest.unwrap_or_else(|| trial.report(number, flags, &fault))
            })
        };
        // Each further check comes to one program in eight at this level.
        let further = (number + 8 - level as u64) % 8;
        narrowed(&flags, &|trial| {
            let found = trial.check(&options)?;
            let (how, again) = match further {
                0 => ("on 4 threads", trial.run(&options.clone().threads(4))),
                3 => {
                    let outcome = trial.judge(trial.run_saved(&options));
                    outcome.map_err(|fault| format!("when saved: {fault}"))?;
                    let Some(own) = &for_this_machine else { return Ok(()) };
                    ("when saved for this machine", trial.run_saved(own))
                }
                _ => return Ok(()),
            };
            let again = again.map_err(|fault| format!("{how}: {fault}"))?;
            compare(&again, &found, Tolerance::Exact).map_err(|fault| format!("{how}: {fault}"))
        })?;
        if further == 5 {
            narrowed(&format!("{flags}, exported"), &|trial| trial.check_exported(&options))?;
        }
        if let Some(call) = &g.program.failing_call {
            let trial = Trial::of(&g, std::slice::from_ref(call)).map_err(|e| e.to_string())?;
            let Err(Error::Run(_) | Error::Program(_)) = trial.run(&options) else {
                return Err(trial.report(number, &flags, "an index out of range gives a value"));
            };
        }
    }
    Ok(())
}

fn runner(number: u64) -> TestRunner {
    TestRunner::new(Config {
        cases: 1,
        rng_seed: RngSeed::Fixed(number),
        failure_persistence: None,
        max_shrink_iters: 16,
        ..Config::default()
    })
}

/// A seed for each motif. A program shrinks by losing motifs.
fn seeds() -> impl Strategy<Value = Vec<u64>> {
    vec(any::<u64>().no_shrink(), 1..6)
}

/// The numbers that `TENON_PROGRAMS` names, or else the `quick` ones.
fn numbers(quick: Range<u64>) -> Range<u64> {
    let Ok(range) = std::env::var("TENON_PROGRAMS") else { return quick };
    let parsed = range.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    parsed.expect("TENON_PROGRAMS must be a range, such as 0..100000")
}

#[test]
fn machine_code_agrees_with_the_interpreter() {
    check_programs(0..400, on_the_processor);
}

pub fn check_programs(quick: Range<u64>, ways: Ways) {
    let fails = |&number: &u64| {
        let outcome = runner(number)
            .run(&seeds(), |seeds| check(number, &seeds, ways).map_err(TestCaseError::fail));
        if let Err(TestError::Fail(reason, _) | TestError::Abort(reason)) = &outcome {
            eprintln!("program {number} fails {reason}");
        }
        outcome.is_err()
    };
    let failures: Vec<u64> = numbers(quick).filter(fails).collect();
    assert!(failures.is_empty(), "these programs fail: {failures:?}");
}
