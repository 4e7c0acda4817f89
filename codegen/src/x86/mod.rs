//! The emitter of AVX2 and AVX-512 code, for vectors wider than Cranelift has.
//!
//! A block becomes a System V function that takes the address of its arguments. `rdi` keeps that
//! address, `rax`, `rcx` and `rdx` are scratch, and `allocate` hands out the other registers.

mod allocate;
mod arithmetic;
mod assembler;
mod forms;
mod liveness;
mod memory;
mod steps;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use tenon_te::Isa;

use crate::CodegenError;
use crate::vector::ir::{Block, Value};
use allocate::{Action, Location, allocate};
use assembler::{Assembled, Assembler, Source, at};
use steps::{Line, MASKS, Program, SCALARS, Step};

pub const VECTOR_BYTES: usize = 64;
const WORD_BYTES: usize = 8;
/// A page, less what aligning the frame may have skipped. Windows grows a stack only through its next page.
const PROBE_BYTES: usize = 4096 - VECTOR_BYTES;
/// A function must save those from `CALLEE_SAVED` on.
const SCALAR_REGISTERS: [Register; 10] = {
    use Register::*;
    [RSI, R8, R9, R10, R11, RBX, R12, R13, R14, R15]
};
const CALLEE_SAVED: usize = 5;
/// `k0` cannot be a mask.
const MASK_REGISTERS: usize = 7;

const LOAD: assembler::Forms = (Code::VEX_Vmovups_ymm_ymmm256, Code::EVEX_Vmovups_zmm_k1z_zmmm512);
const STORE: assembler::Forms = (Code::VEX_Vmovups_ymmm256_ymm, Code::EVEX_Vmovups_zmmm512_k1z_zmm);

pub struct MachineCode {
    pub bytes: Vec<u8>,
    /// Constants come before this.
    pub first_instruction: usize,
}

pub fn emit(block: Block) -> Result<MachineCode, CodegenError> {
    let (isa, program) = (block.isa, Program::new(block));
    let vectors = if isa == Isa::Avx512 { 32 } else { 16 };
    let (actions, slots) = allocate(&program, [SCALAR_REGISTERS.len(), MASK_REGISTERS, vectors]);
    let mut emitter = Emitter { asm: Assembler::new(isa), program: &program, registers: &[] };
    emitter.function(&actions, slots).map_err(CodegenError::backend)?;
    let (bytes, first_instruction) = emitter.asm.finish().map_err(CodegenError::backend)?;
    Ok(MachineCode { bytes, first_instruction })
}

/// x86-64 machine code in Intel syntax, from `start` on.
pub fn disassemble(bytes: &[u8], start: usize) -> String {
    let decoder = Decoder::with_ip(64, &bytes[start..], start as u64, DecoderOptions::NONE);
    let mut formatter = iced_x86::IntelFormatter::new();
    let options = iced_x86::Formatter::options_mut(&mut formatter);
    options.set_branch_leading_zeros(false);
    options.set_space_after_operand_separator(true);
    let mut text = String::new();
    for instruction in decoder {
        text.push_str(&format!("{:6X}h  ", instruction.ip()));
        iced_x86::Formatter::format(&mut formatter, &instruction, &mut text);
        text.push('\n');
    }
    text
}

struct Emitter<'a> {
    asm: Assembler,
    program: &'a Program,
    /// Those of the step being emitted.
    registers: &'a [(Value, usize)],
}

impl<'a> Emitter<'a> {
    fn physical(&self, file: usize, number: usize) -> Register {
        match file {
            SCALARS => SCALAR_REGISTERS[number],
            MASKS => Register::K1 + number as u32,
            _ => self.asm.pick((Register::YMM0, Register::ZMM0)) + number as u32,
        }
    }

    fn register(&self, value: Value) -> Register {
        let own = self.registers.iter().find(|own| own.0 == value);
        self.physical(self.program.file(value), own.expect("the step lists its operands").1)
    }

    fn source(&mut self, value: Value) -> Source {
        match self.program.block.constant(value) {
            Some(lanes) => Source::Memory(self.asm.constant(lanes)),
            None => Source::Register(self.register(value)),
        }
    }

    /// The frame holds one vector for moving lanes singly, then the spill slots.
    fn function(&mut self, actions: &'a [Action], slots: usize) -> Assembled {
        let scalars_used = |action: &Action| match action {
            Action::Move { file: SCALARS, to: Location::Register(number), .. } => Some(number + 1),
            Action::Step(_, registers) => {
                let scalars = registers.iter().filter(|own| self.program.file(own.0) == SCALARS);
                scalars.map(|own| own.1 + 1).max()
            }
            _ => None,
        };
        let used = actions.iter().filter_map(scalars_used).fold(CALLEE_SAVED, usize::max);
        let saved = &SCALAR_REGISTERS[CALLEE_SAVED..used];
        for &register in saved.iter().chain(&[Register::RBP]) {
            self.asm.push(Instruction::with1(Code::Push_r64, register))?;
        }
        self.asm.push(Instruction::with2(Code::Mov_r64_rm64, Register::RBP, Register::RSP))?;
        self.asm.push(Instruction::with2(
            Code::And_rm64_imm8,
            Register::RSP,
            -(VECTOR_BYTES as i32),
        ))?;
        let frame = self.slot_offset(slots);
        for done in (0..frame).step_by(PROBE_BYTES) {
            // A large frame is touched a page at a time, so that it cannot skip the stack's guard.
            if done > 0 {
                self.asm.push(Instruction::with2(
                    Code::Mov_rm64_r64,
                    at(Register::RSP, 0),
                    Register::RAX,
                ))?;
            }
            self.asm.push(Instruction::with2(
                Code::Sub_rm64_imm32,
                Register::RSP,
                (frame - done).min(PROBE_BYTES) as i32,
            ))?;
        }

        self.body(actions)?;

        self.asm.push(Ok(Instruction::with(Code::VEX_Vzeroupper)))?;
        self.asm.push(Ok(Instruction::with(Code::Leaveq)))?;
        for &register in saved.iter().rev() {
            self.asm.push(Instruction::with1(Code::Pop_r64, register))?;
        }
        self.asm.push(Ok(Instruction::with(Code::Retnq)))
    }

    fn slot_offset(&self, slot: usize) -> usize {
        (slot + 1) * self.vector_bytes()
    }

    fn body(&mut self, actions: &'a [Action]) -> Assembled {
        let mut loops = Vec::new();
        for action in actions {
            match action {
                Action::Move { file, from, to } => self.copy(*file, *from, *to)?,
                Action::Step(line, registers) => {
                    let Line::Step(step, _) = &self.program.lines[*line] else {
                        unreachable!("the line has a step")
                    };
                    self.registers = registers;
                    self.step(step)?;
                }
                Action::Enter(count) => {
                    let [head, after] = [(); 2].map(|()| self.asm.new_label());
                    if let Some(count) = count {
                        self.on_counter(Code::Cmp_rm64_imm8, *count, 0)?;
                        self.asm.jump(Code::Jle_rel32_64, after)?;
                    }
                    self.asm.place(head);
                    loops.push([head, after]);
                }
                Action::Repeat(left) => {
                    let [head, after] = loops.pop().expect("a loop is open");
                    self.on_counter(Code::Sub_rm64_imm8, *left, 1)?;
                    self.asm.jump(Code::Jg_rel32_64, head)?;
                    self.asm.place(after);
                }
            }
        }
        Ok(())
    }

    fn on_counter(&mut self, code: Code, counter: Location, number: i32) -> Assembled {
        self.asm.push(match self.operand(SCALARS, counter) {
            Source::Register(counter) => Instruction::with2(code, counter, number),
            Source::Memory(counter) => Instruction::with2(code, counter, number),
        })
    }

    fn operand(&self, file: usize, location: Location) -> Source {
        match location {
            Location::Register(number) => Source::Register(self.physical(file, number)),
            Location::Slot(slot) => {
                Source::Memory(at(Register::RSP, self.slot_offset(slot) as i32))
            }
            Location::Remade(_) => unreachable!("it has no place"),
        }
    }

    fn step(&mut self, step: &Step) -> Assembled {
        match step {
            Step::Define(value, op) => self.define(self.register(*value), op),
            Step::ScaleAndAdd(width, value, b, c) => {
                self.scale_and_add(*width, self.register(*value), *b, *c)
            }
            Step::Store(access, value, temporary) => self.store(
                access,
                self.register(*value),
                temporary.map(|temporary| self.register(temporary)),
            ),
            Step::Prefetch(address) => {
                self.asm.push(Instruction::with1(Code::Prefetcht1_m8, self.memory(*address)))
            }
        }
    }

    fn copy(&mut self, file: usize, from: Location, to: Location) -> Assembled {
        let to = self.operand(file, to);
        let from = match (from, to) {
            (Location::Remade(value), Source::Register(to)) => {
                return self.define(to, self.program.block.op(value));
            }
            (Location::Remade(value), Source::Memory(_)) => {
                self.define(Register::RAX, self.program.block.op(value))?;
                Source::Register(Register::RAX)
            }
            _ => self.operand(file, from),
        };
        let (load, store, bytes) = match file {
            SCALARS => (Code::Mov_r64_rm64, Code::Mov_rm64_r64, WORD_BYTES),
            MASKS => (Code::VEX_Kmovw_kr_km16, Code::VEX_Kmovw_m16_kr, WORD_BYTES),
            _ => (self.asm.pick(LOAD), self.asm.pick(STORE), self.vector_bytes()),
        };
        self.asm.push(match (from, to) {
            (Source::Register(from), Source::Register(to)) => Instruction::with2(load, to, from),
            (Source::Register(from), Source::Memory(to)) => Instruction::with2(store, to, from),
            (Source::Memory(from), Source::Register(to)) => Instruction::with2(load, to, from),
            (Source::Memory(mut from), Source::Memory(mut to)) => {
                for _ in 0..bytes / WORD_BYTES {
                    self.asm.push(Instruction::with2(Code::Mov_r64_rm64, Register::RAX, from))?;
                    self.asm.push(Instruction::with2(Code::Mov_rm64_r64, to, Register::RAX))?;
                    from.displacement += WORD_BYTES as i64;
                    to.displacement += WORD_BYTES as i64;
                }
                return Ok(());
            }
        })
    }
}
