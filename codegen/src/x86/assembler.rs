//! A list of instructions with labels and constants, over `iced-x86`.

use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, Register};
use tenon_te::Isa;

use super::VECTOR_BYTES;

pub type Assembled<T = ()> = Result<T, IcedError>;

/// An instruction's AVX2 and AVX-512 forms.
pub type Forms = (Code, Code);

/// An operand that may be a register or memory.
#[derive(Clone, Copy)]
pub enum Source {
    Register(Register),
    Memory(MemoryOperand),
}

#[derive(Clone, Copy)]
pub struct Label(usize);

/// The code starts with a jump over its constants, so their addresses are known as they are added.
pub struct Assembler {
    pub isa: Isa,
    instructions: Vec<Instruction>,
    constants: Vec<Vec<u32>>,
    /// The number of the instruction that follows each label.
    labels: Vec<usize>,
    /// The number of each jump, and where it goes.
    jumps: Vec<(usize, Label)>,
}

pub fn at(base: Register, offset: i32) -> MemoryOperand {
    MemoryOperand::with_base_displ(base, offset.into())
}

/// The same register under the name of another width, given that width's first register.
pub fn named(first: Register, register: Register) -> Register {
    first + register.full_register().number() as u32
}

impl Assembler {
    pub fn new(isa: Isa) -> Assembler {
        let (instructions, constants, labels, jumps) = Default::default();
        Assembler { isa, instructions, constants, labels, jumps }
    }

    pub fn is_wide(&self) -> bool {
        self.isa == Isa::Avx512
    }

    pub fn pick<T>(&self, forms: (T, T)) -> T {
        if self.is_wide() { forms.1 } else { forms.0 }
    }

    pub fn push(&mut self, instruction: Assembled<Instruction>) -> Assembled {
        self.instructions.push(instruction?);
        Ok(())
    }

    /// Limits the last instruction to the lanes of a mask register.
    pub fn mask_last(&mut self, mask: Option<Register>, zeroing: bool) {
        if let (Some(last), Some(mask)) = (self.instructions.last_mut(), mask) {
            last.set_op_mask(mask);
            last.set_zeroing_masking(zeroing);
        }
    }

    pub fn three(&mut self, forms: Forms, result: Register, a: Register, b: Source) -> Assembled {
        let code = self.pick(forms);
        self.push(match b {
            Source::Register(b) => Instruction::with3(code, result, a, b),
            Source::Memory(b) => Instruction::with3(code, result, a, b),
        })
    }

    pub fn constant(&mut self, lanes: &[u32]) -> MemoryOperand {
        let position =
            self.constants.iter().position(|known| known == lanes).unwrap_or_else(|| {
                self.constants.push(lanes.to_vec());
                self.constants.len() - 1
            });
        MemoryOperand::with_base_displ(Register::RIP, ((position + 1) * VECTOR_BYTES) as i64)
    }

    pub fn new_label(&mut self) -> Label {
        self.labels.push(0);
        Label(self.labels.len() - 1)
    }

    pub fn place(&mut self, label: Label) {
        self.labels[label.0] = self.instructions.len();
    }

    /// The code must have a distance of 32 bits.
    pub fn jump(&mut self, code: Code, to: Label) -> Assembled {
        self.jumps.push((self.instructions.len(), to));
        self.push(Instruction::with_branch(code, 0))
    }

    /// The machine code, and where its instructions start.
    pub fn finish(self) -> Assembled<(Vec<u8>, usize)> {
        let start = (self.constants.len() + 1) * VECTOR_BYTES;
        let mut encoder = Encoder::new(64);
        encoder.encode(&Instruction::with_branch(Code::Jmp_rel32_64, start as u64)?, 0)?;
        let mut bytes = encoder.take_buffer();
        for (position, lanes) in self.constants.iter().enumerate() {
            bytes.resize((position + 1) * VECTOR_BYTES, 0);
            bytes.extend_from_slice(bytemuck::cast_slice(lanes));
        }
        bytes.resize(start, 0);
        encoder.set_buffer(bytes);
        let mut starts = vec![start];
        for (number, instruction) in self.instructions.iter().enumerate() {
            starts.push(starts[number] + encoder.encode(instruction, starts[number] as u64)?);
        }
        let mut bytes = encoder.take_buffer();
        for (number, to) in self.jumps {
            let end = starts[number + 1];
            let distance = starts[self.labels[to.0]] as i32 - end as i32;
            bytes[end - 4..end].copy_from_slice(&distance.to_le_bytes());
        }
        Ok((bytes, start))
    }
}
