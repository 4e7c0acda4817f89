//! The emitter of AVX2 and AVX-512 code, for vectors wider than Cranelift has.
//!
//! A block becomes a System V function that takes the address of its arguments. `rdi` keeps that
//! address, `rax`, `rcx` and `rdx` are scratch, and `regalloc2` hands out the other registers.

mod arithmetic;
mod assembler;
mod flow;
mod forms;
mod memory;

use iced_x86::{Code, Decoder, DecoderOptions, Instruction, Register};
use regalloc2::{
    Allocation, Block as Node, Edit, Function, InstOrEdit, MachineEnv, Operand, Output,
};
use regalloc2::{PReg, PRegSet, RegClass, RegallocOptions};
use tenon_te::Isa;

use crate::CodegenError;
use crate::vector::ir::{Block, Value};
use assembler::{Assembled, Assembler, Label, Source, at};
use flow::{Flow, Step};

pub const VECTOR_BYTES: usize = 64;
const SLOT_BYTES: usize = 8;
const PAGE_BYTES: usize = 4096;
const CALLER_SAVED: [Register; 5] =
    [Register::RSI, Register::R8, Register::R9, Register::R10, Register::R11];
const CALLEE_SAVED: [Register; 5] =
    [Register::RBX, Register::R12, Register::R13, Register::R14, Register::R15];

const LOAD: assembler::Forms = (Code::VEX_Vmovups_ymm_ymmm256, Code::EVEX_Vmovups_zmm_k1z_zmmm512);
const STORE: assembler::Forms = (Code::VEX_Vmovups_ymmm256_ymm, Code::EVEX_Vmovups_zmmm512_k1z_zmm);

pub struct MachineCode {
    pub bytes: Vec<u8>,
    /// Constants come before this.
    pub first_instruction: usize,
}

pub fn emit(block: Block) -> Result<MachineCode, CodegenError> {
    let (isa, flow) = (block.isa, Flow::new(block));
    let output = regalloc2::run(&flow, &registers(isa), &RegallocOptions::default())
        .map_err(CodegenError::backend)?;
    let mut emitter =
        Emitter { asm: Assembler::new(isa), flow: &flow, operands: &[], allocations: &[] };
    emitter.function(&output).map_err(CodegenError::backend)?;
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

fn registers(isa: Isa) -> MachineEnv {
    let general = |list: [Register; 5]| {
        list.iter().map(|own| PReg::new(own.number(), RegClass::Int)).collect()
    };
    let range = |numbers: std::ops::Range<usize>, class| {
        numbers.map(|number| PReg::new(number, class)).collect()
    };
    let vectors = if isa == Isa::Avx512 { 32 } else { 16 };
    MachineEnv {
        preferred_regs_by_class: [
            general(CALLER_SAVED),
            range(1..8, RegClass::Float),
            range(0..vectors, RegClass::Vector),
        ],
        non_preferred_regs_by_class: [general(CALLEE_SAVED), PRegSet::empty(), PRegSet::empty()],
        scratch_by_class: [None; 3],
        fixed_stack_slots: Vec::new(),
    }
}

struct Emitter<'a> {
    asm: Assembler,
    flow: &'a Flow,
    /// Those of the step being emitted.
    operands: &'a [Operand],
    allocations: &'a [Allocation],
}

impl<'a> Emitter<'a> {
    fn physical(&self, register: PReg) -> Register {
        let first = match register.class() {
            RegClass::Int => Register::RAX,
            RegClass::Float => Register::K0,
            RegClass::Vector => self.asm.pick((Register::YMM0, Register::ZMM0)),
        };
        first + register.hw_enc() as u32
    }

    fn register(&self, value: Value) -> Register {
        let position =
            self.operands.iter().position(|operand| operand.vreg().vreg() == value.0 as usize);
        let allocation = self.allocations[position.expect("the step lists its operands")];
        self.physical(allocation.as_reg().expect("every operand asks for a register"))
    }

    fn source(&mut self, value: Value) -> Source {
        match self.flow.block.constant(value) {
            Some(lanes) => Source::Memory(self.asm.constant(lanes)),
            None => Source::Register(self.register(value)),
        }
    }

    /// The frame holds one vector for moving lanes singly, then the spill slots.
    fn function(&mut self, output: &'a Output) -> Assembled {
        let moved_to = output.edits.iter().map(|(_, Edit::Move { to, .. })| to);
        let used: Vec<Register> = output
            .allocs
            .iter()
            .chain(moved_to)
            .filter_map(|own| Some(self.physical(own.as_reg()?)))
            .collect();
        let saved: Vec<Register> =
            CALLEE_SAVED.into_iter().filter(|register| used.contains(register)).collect();
        for &register in saved.iter().chain(&[Register::RBP]) {
            self.asm.push(Instruction::with1(Code::Push_r64, register))?;
        }
        self.asm.push(Instruction::with2(Code::Mov_r64_rm64, Register::RBP, Register::RSP))?;
        self.asm.push(Instruction::with2(
            Code::And_rm64_imm8,
            Register::RSP,
            -(VECTOR_BYTES as i32),
        ))?;
        let frame =
            (output.num_spillslots * SLOT_BYTES).next_multiple_of(VECTOR_BYTES) + VECTOR_BYTES;
        for done in (0..frame).step_by(PAGE_BYTES) {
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
                (frame - done).min(PAGE_BYTES) as i32,
            ))?;
        }

        self.nodes(output)?;

        self.asm.push(Ok(Instruction::with(Code::VEX_Vzeroupper)))?;
        self.asm.push(Ok(Instruction::with(Code::Leaveq)))?;
        for &register in saved.iter().rev() {
            self.asm.push(Instruction::with1(Code::Pop_r64, register))?;
        }
        self.asm.push(Ok(Instruction::with(Code::Retnq)))
    }

    fn nodes(&mut self, output: &'a Output) -> Assembled {
        let flow = self.flow;
        // A node that the allocator put no moves in is only a jump, and is jumped past.
        let is_empty = |node: Node| {
            flow.block_succs(node).len() == 1
                && output.block_insts_and_edits(flow, node).count() == 1
        };
        let destination = |mut node: Node| {
            while is_empty(node) {
                node = flow.block_succs(node)[0];
            }
            node
        };
        let labels: Vec<Label> = (0..flow.num_blocks()).map(|_| self.asm.new_label()).collect();
        let nodes: Vec<Node> = (0..flow.num_blocks())
            .map(Node::new)
            .filter(|&node| node.index() == 0 || !is_empty(node))
            .collect();
        for (position, &node) in nodes.iter().enumerate() {
            self.asm.place(labels[node.index()]);
            for item in output.block_insts_and_edits(flow, node) {
                match item {
                    InstOrEdit::Edit(Edit::Move { from, to }) => self.copy(*from, *to)?,
                    InstOrEdit::Inst(inst) => {
                        (self.operands, self.allocations) =
                            (flow.inst_operands(inst), output.inst_allocs(inst));
                        self.step(&flow.steps[inst.index()])?;
                    }
                }
            }
            let follows = |node: Node| nodes.get(position + 1) == Some(&node);
            let jumps = match flow
                .block_succs(node)
                .iter()
                .map(|&next| destination(next))
                .collect::<Vec<_>>()[..]
            {
                [positive, other] if follows(positive) => vec![(Code::Jle_rel32_64, other)],
                [positive, other] => {
                    vec![(Code::Jg_rel32_64, positive), (Code::Jmp_rel32_64, other)]
                }
                [only] => vec![(Code::Jmp_rel32_64, only)],
                _ => Vec::new(),
            };
            for (code, to) in jumps.into_iter().filter(|&(_, to)| !follows(to)) {
                self.asm.jump(code, labels[to.index()])?;
            }
        }
        Ok(())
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
            Step::Branch(on) => self.asm.push(Instruction::with2(
                Code::Test_rm64_r64,
                self.register(*on),
                self.register(*on),
            )),
            Step::Jump | Step::Return => Ok(()),
        }
    }

    fn copy(&mut self, from: Allocation, to: Allocation) -> Assembled {
        let register =
            from.as_reg().or(to.as_reg()).expect("the allocator moves through a register");
        let (load, store) = match register.class() {
            RegClass::Int => (Code::Mov_r64_rm64, Code::Mov_rm64_r64),
            RegClass::Float => (Code::VEX_Kmovw_kr_km16, Code::VEX_Kmovw_m16_kr),
            RegClass::Vector => (self.asm.pick(LOAD), self.asm.pick(STORE)),
        };
        let slot = |spilled: Allocation| {
            at(Register::RSP, (VECTOR_BYTES + spilled.index() * SLOT_BYTES) as i32)
        };
        self.asm.push(match (from.as_reg(), to.as_reg()) {
            (Some(from), Some(to)) => {
                Instruction::with2(load, self.physical(to), self.physical(from))
            }
            (Some(from), None) => Instruction::with2(store, slot(to), self.physical(from)),
            _ => Instruction::with2(load, self.physical(register), slot(from)),
        })
    }
}
