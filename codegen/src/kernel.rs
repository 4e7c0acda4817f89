//! A loop program as a kernel of the runtime: its code, and what its launcher must check.

use tenon_runtime::Platform;
use tenon_runtime::kernel::{self as runtime, Kernel, Object, Storage};
use tenon_runtime::processor::Instructions;
use tenon_te::{Index, Isa, LoopProgram, Requirement, Target, Tensor};

use crate::backend::Backend;
use crate::layout::{Layout, Phase};
use crate::link::{Linked, Linker, Listing};
use crate::{CodegenError, Symbols};

/// A processor to generate code for.
#[derive(Clone, Debug)]
pub struct Generator {
    target: Target,
    instructions: Instructions,
}

fn phases(program: &LoopProgram) -> Result<Vec<Phase>, CodegenError> {
    if program.workgroup_sizes().is_some() {
        return Err(CodegenError::ForGpu);
    }
    Ok(program.phases().iter().map(|body| Phase::new(body)).collect())
}

impl Generator {
    /// For code that stays on this machine.
    pub fn for_this_machine(target: Target) -> Self {
        Self { instructions: Instructions::on_this_machine(&target), target }
    }

    /// For every processor of a platform that has the instruction set, which must be one of its architecture.
    pub fn for_any_machine(isa: Isa, platform: Platform) -> Result<Self, CodegenError> {
        let mut target = Target::new(isa);
        if isa != Isa::Portable && target.architecture != platform.architecture() {
            return Err(CodegenError::Foreign(isa, platform));
        }
        target.architecture = platform.architecture();
        let instructions = Instructions::on_any_machine(&target, platform);
        Backend::with(instructions)?;
        Ok(Self { instructions, target })
    }

    /// What schedules need to know of the processor.
    pub fn target(&self) -> &Target {
        &self.target
    }

    /// The instructions that its code may use.
    pub fn instructions(&self) -> Instructions {
        self.instructions
    }

    fn link(
        &self,
        phases: &[Phase],
        layout: &Layout,
        listing: Option<&mut Listing>,
    ) -> Result<Linked, CodegenError> {
        let (backend, code) = (Backend::with(self.instructions)?, Linked::default());
        let (target, level) = (&self.target, self.instructions.level);
        Linker { backend, level, layout, target, listing, code }.link(phases)
    }

    /// The code that [`compile`](Self::compile) would make, as text.
    pub fn listing(&self, program: &LoopProgram) -> Result<Listing, CodegenError> {
        let mut listing = Listing::default();
        self.link(&phases(program)?, &Layout::new(program), Some(&mut listing))?;
        Ok(listing)
    }

    /// Compiles a kernel. It is ready to be called if this processor has its instructions.
    pub fn compile(
        &self,
        program: &LoopProgram,
        symbols: &Symbols,
    ) -> Result<Kernel, CodegenError> {
        self.generate(program)?.kernel(symbols)
    }

    /// The first half of [`compile`](Self::compile).
    pub fn generate(&self, program: &LoopProgram) -> Result<Generated, CodegenError> {
        let (phases, layout) = (phases(program)?, Layout::new(program));
        let mut linked = self.link(&phases, &layout, None)?;
        linked.exact.retain(|index| !index.fits_64_bits_up_to(i64::MAX));
        Ok(Generated {
            program: program.clone(),
            phases,
            layout,
            linked,
            instructions: self.instructions,
        })
    }
}

/// The machine code of a loop program, whose symbols have no numbers yet.
pub struct Generated {
    program: LoopProgram,
    phases: Vec<Phase>,
    layout: Layout,
    linked: Linked,
    instructions: Instructions,
}

impl Generated {
    /// The second half of [`Generator::compile`].
    pub fn kernel(&self, symbols: &Symbols) -> Result<Kernel, CodegenError> {
        let Generated { program, phases, layout, linked, .. } = self;
        let Linked { bytes, entries, helpers, exact } = linked;
        let is_safe = |most: &i64| exact.iter().all(|index| index.fits_64_bits_up_to(*most));
        let storage = |buffer: &Tensor| Storage {
            name: buffer.name().to_owned(),
            shape: symbols.formulas(buffer.shape()),
            element_bytes: buffer.dtype().size(),
        };
        let local =
            |(buffer, offset): (&Tensor, &Index)| (symbols.formula(offset), storage(buffer));
        let phase = |(entry, phase): (usize, &Phase)| runtime::Phase {
            entry,
            tasks: symbols.formulas(&phase.task_extents()),
        };
        let requirement =
            |Requirement { fault, domain, margin }: &Requirement| runtime::Requirement {
                fault: fault.clone(),
                domain: symbols.formulas(domain),
                margin: symbols.formula(margin),
            };
        let kernel = Kernel::from(Object {
            code: bytes.clone(),
            helpers: helpers.clone(),
            phases: entries.iter().copied().zip(phases).map(phase).collect(),
            symbols: layout.symbols.iter().map(|var| symbols.symbol(var)).collect(),
            buffers: layout.buffers.iter().map(storage).collect(),
            inputs: program.inputs().len(),
            outputs: program.outputs().len(),
            keeps_output: program.keeps_output(),
            locals: layout.locals.iter().map(local).collect(),
            requirements: program.requirements().iter().map(requirement).collect(),
            safe_extent: [40, 26, 17, 12, 9].map(|bits| 1 << bits).into_iter().find(is_safe),
            exact: symbols.formulas(exact),
        });
        if self.instructions.missing().is_none() {
            // SAFETY: it was made of a loop program, with instructions that this processor has.
            unsafe { kernel.load() }.map_err(CodegenError::backend)?;
        }
        Ok(kernel)
    }
}
