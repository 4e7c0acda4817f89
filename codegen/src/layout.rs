//! What a kernel's code and its launcher agree on: the order of arguments, the tasks, the scratch.

use rustc_hash::FxHashMap;
use tenon_runtime::ALIGNMENT;
use tenon_runtime::kernel::REPORT_BYTES;
use tenon_te::{Index, LoopKind, LoopProgram, Stmt, Tensor, Var};

/// One function of a kernel.
pub struct Phase {
    /// The parallel loops, outermost first. A task is one point of their axes.
    pub tasks: Vec<(Var, Index)>,
    pub body: Vec<Stmt>,
}

impl Phase {
    pub fn new(mut body: &[Stmt]) -> Phase {
        let mut tasks = Vec::new();
        while let [Stmt::For { var, extent, kind: LoopKind::Parallel, body: inner }] = body {
            tasks.push((var.clone(), extent.clone()));
            body = inner;
        }
        Phase { tasks, body: body.to_vec() }
    }

    pub fn task_extents(&self) -> Vec<Index> {
        self.tasks.iter().filter_map(|(var, _)| var.extent()).cloned().collect()
    }
}

pub struct Layout {
    /// The inputs, the outputs, then the temporaries.
    pub buffers: Vec<Tensor>,
    pub symbols: Vec<Var>,
    /// The offset in a worker's scratch of each buffer that a nest allocates.
    pub locals: FxHashMap<Tensor, Index>,
}

/// The bytes that a buffer takes, padded to keep the next one aligned.
pub fn padded_size(buffer: &Tensor) -> Index {
    (buffer.size() * buffer.dtype().size()).ceil_div(ALIGNMENT) * ALIGNMENT
}

impl Layout {
    pub fn new(program: &LoopProgram) -> Layout {
        let buffers = [program.inputs(), program.outputs(), program.temporaries()].concat();
        let mut layout =
            Layout { buffers, symbols: program.symbols(), locals: FxHashMap::default() };
        for stmt in program.phases().iter().flatten() {
            layout.place(stmt, &REPORT_BYTES.into());
        }
        layout
    }

    /// Copies of a nest share their buffers, and have the same buffers around them.
    fn place(&mut self, stmt: &Stmt, free: &Index) {
        let free = match stmt {
            Stmt::Allocate { buffer, .. } => {
                self.locals.insert(buffer.clone(), free.clone());
                free + padded_size(buffer)
            }
            _ => free.clone(),
        };
        stmt.children().for_each(|child| self.place(child, &free));
    }
}
