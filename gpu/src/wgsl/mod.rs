//! From a loop program to a shader.
//!
//! Each phase is an entry point. Indices have 32 bits: the launch checks that those which are compared
//! or divided fit, and what depends on symbols alone is worked out there and handed over as a number.

mod collective;
mod expr;
mod index;
mod library;
mod memory;
mod operations;
mod stmt;
mod types;

use std::fmt::Write;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_runtime::Formula;
use tenon_runtime::device::{Dispatch, MOST_PARAMETERS, RESERVED_WORDS, Shader};
use tenon_runtime::kernel::{Requirement, Storage};
use tenon_te::{Atom, DType, Expr, GpuTarget, Index, LoopKind, LoopProgram, Stmt, Tensor, Var};

use memory::Memory;

/// Why a kernel cannot run on a GPU.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum Unsupported {
    #[error("it computes in {0}, which shaders here cannot")]
    Type(DType),
    #[error("no shader computes `{0}` as exactly as tenon does")]
    Function(String),
    #[error("it is a serial procedure")]
    Serial,
    #[error("it needs {needed} {what}, and the limit is {most}")]
    Limit { what: &'static str, needed: i64, most: i64 },
    #[error("the size of its buffer `{0}` is known only at run time")]
    Unbounded(String),
}

impl Unsupported {
    fn check(what: &'static str, needed: i64, most: i64) -> Result<(), Self> {
        if needed > most { Err(Self::Limit { what, needed, most }) } else { Ok(()) }
    }
}

/// WGSL allows 127.
const MOST_NESTED_BLOCKS: i64 = 100;
/// Drivers take minutes over a longer shader.
const MOST_LINES: i64 = 20_000;

/// What has a name in one block.
#[derive(Default)]
struct Scope {
    atoms: FxHashMap<Atom, String>,
    /// For one statement. The expression is kept so that its identity cannot be reused.
    exprs: FxHashMap<usize, (Expr, String)>,
}

struct Emitter<'a> {
    target: &'a GpuTarget,
    /// What stands outside the entry points.
    declarations: String,
    code: String,
    lines: i64,
    scopes: Vec<Scope>,
    names: usize,
    vars: FxHashMap<Var, String>,
    buffers: FxHashMap<Tensor, Memory>,
    parameters: Vec<Index>,
    exact: FxHashSet<Index>,
    /// Of the phase that is being written.
    threads: i64,
    shared_bytes: i64,
    uses_subgroups: bool,
    /// How many of the blocks around give each thread other elements to store.
    divisions: usize,
}

type Emitted<T = String> = Result<T, Unsupported>;

/// The shader of a program whose loops are bound. `formula` numbers the symbols.
pub fn emit(
    program: &LoopProgram,
    target: &GpuTarget,
    formula: &dyn Fn(&Index) -> Formula,
) -> Result<Shader, Unsupported> {
    let buffers = [program.inputs(), program.outputs(), program.temporaries()].concat();
    Unsupported::check("tensors", buffers.len() as i64, target.bindings as i64)?;
    let mut emitter = Emitter::new(target);
    for (number, buffer) in buffers.iter().enumerate() {
        emitter.declare_binding(number, buffer, number >= program.inputs().len())?;
    }
    let mut dispatches = Vec::new();
    let has_results = program.outputs().iter().any(|output| output.size() != Index::ZERO);
    for (number, phase) in program.phases().iter().enumerate().filter(|_| has_results) {
        let (entry, threads) =
            (format!("phase{number}"), program.workgroup_sizes().map_or(1, |all| all[number]));
        if let Some(workgroups) = emitter.phase(&entry, phase, threads)? {
            dispatches.push(Dispatch { entry, workgroups: formula(&workgroups) });
        }
    }
    let count = emitter.parameters.len();
    Unsupported::check("numbers from its shapes", count as i64, MOST_PARAMETERS as i64)?;

    let formulas = |indices: &[Index]| indices.iter().map(formula).collect();
    let storage = |buffer: &Tensor| Storage {
        name: buffer.name().to_owned(),
        shape: formulas(buffer.shape()),
        element_bytes: buffer.dtype().size(),
    };
    let requirement = |own: &tenon_te::Requirement| Requirement {
        fault: own.fault.clone(),
        domain: formulas(&own.domain),
        margin: formula(&own.margin),
    };
    Ok(Shader {
        source: emitter.source(),
        dispatches,
        parameters: formulas(&emitter.parameters),
        buffers: buffers.iter().map(storage).collect(),
        inputs: program.inputs().len(),
        outputs: program.outputs().len(),
        requirements: program.requirements().iter().map(requirement).collect(),
        scans: Vec::new(),
        exact: emitter.exact.iter().map(formula).collect(),
    })
}

impl<'a> Emitter<'a> {
    fn new(target: &'a GpuTarget) -> Self {
        let (declarations, code, vars, buffers, parameters, exact) = Default::default();
        Self {
            target,
            declarations,
            code,
            lines: 0,
            scopes: Vec::new(),
            names: 0,
            vars,
            buffers,
            parameters,
            exact,
            threads: 1,
            shared_bytes: 0,
            uses_subgroups: false,
            divisions: 0,
        }
    }

    fn source(&self) -> String {
        let vectors = (RESERVED_WORDS + MOST_PARAMETERS) / 4;
        let has_halves = self.buffers.values().any(|memory| matches!(memory, Memory::Halves(_)));
        let mut text = if has_halves { "enable wgpu_int16;\n\n" } else { "" }.to_owned();
        let _ = writeln!(
            text,
            "struct Launch {{ words: array<vec4<i32>, {vectors}> }}
struct Report {{ is_made: atomic<u32>, words: array<i32, 4> }}
@group(1) @binding(0) var<uniform> launch: Launch;
@group(1) @binding(1) var<storage, read_write> report: Report;
{}{}",
            self.declarations, self.code
        );
        text + &library::needed_by(&self.code).join("\n\n") + "\n"
    }

    /// Writes an entry point, and gives the number of its workgroups, unless it has nothing to do.
    fn phase(&mut self, entry: &str, phase: &[Stmt], threads: i64) -> Emitted<Option<Index>> {
        Unsupported::check("threads in a workgroup", threads, self.target.threads)?;
        let (loops, body) = stmt::run_of(LoopKind::Workgroups, phase);
        let workgroups: Index = loops.iter().map(|(_, extent)| extent).product();
        if body.is_empty() || workgroups == Index::ZERO {
            return Ok(None);
        }
        (self.threads, self.shared_bytes, self.uses_subgroups) = (threads, 0, false);
        let earlier = std::mem::take(&mut self.code);
        self.block("", |this| {
            let count = this.exact_index(&workgroups)?;
            this.line("let thread = i32(invocation);")?;
            this.line("let workgroup = place.y * grid.x + place.x;")?;
            this.line(format_args!("if workgroup >= u32({count}) {{ return; }}"))?;
            this.name_counters("i32(workgroup)", &loops)?;
            this.stmts(body)
        })?;
        Unsupported::check("bytes of shared memory", self.shared_bytes, self.target.shared_bytes)?;
        let subgroups = "
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,";
        self.code = format!(
            "{earlier}
@compute @workgroup_size({threads})
fn {entry}(
    @builtin(workgroup_id) place: vec3<u32>,
    @builtin(num_workgroups) grid: vec3<u32>,
    @builtin(local_invocation_index) invocation: u32,{}
) {}",
            if self.uses_subgroups { subgroups } else { "" },
            self.code
        );
        Ok(Some(workgroups))
    }

    fn line(&mut self, text: impl std::fmt::Display) -> Emitted<()> {
        self.lines += 1;
        let _ = writeln!(self.code, "{:width$}{text}", "", width = 4 * self.scopes.len());
        Unsupported::check("or more lines of WGSL", self.lines, MOST_LINES)
    }

    /// Writes `head { ... }`.
    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self) -> Emitted<()>) -> Emitted<()> {
        Unsupported::check("nested blocks", self.scopes.len() as i64, MOST_NESTED_BLOCKS)?;
        self.line(format!("{head} {{").trim_start())?;
        self.scopes.push(Scope::default());
        body(self)?;
        self.scopes.pop();
        self.line("}")
    }

    fn scope(&mut self) -> &mut Scope {
        self.scopes.last_mut().expect("code is written inside an entry point")
    }

    /// A new name that recalls `wanted`. Whatever that holds, it is one identifier and no keyword.
    fn name(&mut self, wanted: &str) -> String {
        self.names += 1;
        let letters = wanted.trim_start_matches(|letter: char| !letter.is_ascii_alphabetic());
        let word = letters.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        format!("{}_{}", if word.is_empty() { "t" } else { &word }, self.names)
    }

    /// Evaluates `value` here, and gives its name.
    fn named(&mut self, wanted: &str, value: &str) -> Emitted {
        let name = self.name(wanted);
        self.line(format_args!("let {name} = {value};")).map(|()| name)
    }

    fn require_type(&self, dtype: DType) -> Emitted<()> {
        match dtype {
            DType::F64 => Err(Unsupported::Type(dtype)),
            _ if dtype.is_coded() && dtype != DType::F16 => Err(Unsupported::Type(dtype)),
            _ if dtype.size() == 8 && !self.target.has_int64 => Err(Unsupported::Type(dtype)),
            _ => Ok(()),
        }
    }
}
