//! The instructions of each operation.

use iced_x86::Code::{self, *};
use iced_x86::{Instruction, MemoryOperand, Register};
use tenon_te::{CompareOp, DType};

use super::assembler::{Assembled, Forms, Source, at, named};
use super::forms::{self, SWAP_NEIGHBOURS, SWAP_PAIRS};
use super::{Emitter, LOAD, WORD_BYTES};
use crate::vector::ir::{Binary, Compare, Logic, Op, Unary, Value, Width};

/// The predicate numbers of `vcmpps`.
fn predicate(op: CompareOp) -> i32 {
    match op {
        CompareOp::Eq => 0x00,
        CompareOp::Ne => 0x04,
        CompareOp::Lt => 0x11,
        CompareOp::Le => 0x12,
        CompareOp::Gt => 0x1e,
        _ => 0x1d,
    }
}
const UNORDERED: i32 = 0x03;
/// The control of a shuffle of four parts.
const EVEN_THEN_ODD: i32 = 0b11_01_10_00;

impl Emitter<'_> {
    pub(super) fn define(&mut self, result: Register, op: &Op) -> Assembled {
        match *op {
            Op::Carried | Op::Pair(..) => unreachable!("no instruction defines {op:?}"),
            Op::Argument(position) => self.asm.push(Instruction::with2(
                Mov_r64_rm64,
                result,
                at(Register::RDI, (position * WORD_BYTES) as i32),
            )),
            Op::Integer(value) => match i32::try_from(value) {
                Ok(small) => self.asm.push(Instruction::with2(Mov_rm64_imm32, result, small)),
                Err(_) => self.asm.push(Instruction::with2(Mov_r64_imm64, result, value)),
            },
            Op::Add(a, b) => {
                let sum = MemoryOperand::with_base_index(self.register(a), self.register(b));
                self.asm.push(Instruction::with2(Lea_r64_m, result, sum))
            }
            Op::AddImmediate(a, b) => {
                self.asm.push(Instruction::with2(Lea_r64_m, result, at(self.register(a), b)))
            }
            Op::Saturate(a, limit) => {
                self.asm.push(Instruction::with2(Mov_r64_rm64, result, self.register(a)))?;
                for (bound, take) in [(limit, Cmovg_r64_rm64), (-limit, Cmovl_r64_rm64)] {
                    self.asm.push(Instruction::with2(Mov_rm64_imm32, Register::RAX, bound))?;
                    self.asm.push(Instruction::with2(Cmp_r64_rm64, result, Register::RAX))?;
                    self.asm.push(Instruction::with2(take, result, Register::RAX))?;
                }
                Ok(())
            }
            Op::Constant(ref lanes) if lanes.iter().all(|&bits| bits == 0) => self.asm.three(
                forms::binary(Binary::Xor, Width::W32),
                result,
                result,
                Source::Register(result),
            ),
            Op::Constant(ref lanes) => {
                let constant = self.asm.constant(lanes);
                self.asm.push(Instruction::with2(self.asm.pick(LOAD), result, constant))
            }
            Op::Broadcast(width, a) => self.broadcast(width, result, self.register(a)),
            Op::Load(ref access) => self.load(result, access),
            Op::LoadQuads(ref addresses) => self.load_quads(result, addresses),
            Op::Unary(op, width, a) => self.unary(op, width, result, self.register(a)),
            Op::Binary(op, width, a, b) => self.binary(op, width, result, a, b),
            Op::MulAdd(width, a, b, _) => self.three(forms::mul_add(width), result, a, b),
            Op::DotBytesAdd(a, b, _) => self.three(forms::DOT_BYTES_ADD, result, a, b),
            Op::Compare(op, width, a, b) => self.compare(op, width, result, a, b),
            Op::Logic(Logic::And, a, b) => {
                self.three((VEX_Vpand_ymm_ymm_ymmm256, VEX_Kandw_kr_kr_kr), result, a, b)
            }
            Op::Logic(Logic::Or, a, b) => {
                self.three((VEX_Vpor_ymm_ymm_ymmm256, VEX_Korw_kr_kr_kr), result, a, b)
            }
            Op::Logic(Logic::Xor, a, b) => {
                self.three((VEX_Vpxor_ymm_ymm_ymmm256, VEX_Kxorw_kr_kr_kr), result, a, b)
            }
            Op::UpperMask(mask) => self.asm.push(Instruction::with3(
                VEX_Kshiftrw_kr_kr_imm8,
                result,
                self.register(mask),
                8,
            )),
            Op::JoinMasks(lower, upper) => {
                self.three((INVALID, VEX_Kunpckbw_kr_kr_kr), result, upper, lower)
            }
            Op::Select(width, mask, if_set, if_clear) => {
                self.select(width, result, self.register(mask), if_set, if_clear)
            }
        }
    }

    pub(super) fn scale_and_add(
        &mut self,
        width: Width,
        result: Register,
        b: Value,
        c: Value,
    ) -> Assembled {
        self.three(forms::scale_and_add(width), result, b, c)
    }

    fn three(&mut self, forms: Forms, result: Register, a: Value, b: Value) -> Assembled {
        let (a, b) = (self.register(a), self.source(b));
        self.asm.three(forms, result, a, b)
    }

    /// Two operands and an immediate.
    fn four(
        &mut self,
        code: Code,
        result: Register,
        a: Value,
        b: Source,
        immediate: i32,
    ) -> Assembled {
        let a = self.register(a);
        self.asm.push(match b {
            Source::Register(b) => Instruction::with4(code, result, a, b, immediate),
            Source::Memory(b) => Instruction::with4(code, result, a, b, immediate),
        })
    }

    pub(super) fn broadcast(
        &mut self,
        width: Width,
        result: Register,
        scalar: Register,
    ) -> Assembled {
        let (low, word) = (named(Register::XMM0, result), named(Register::EAX, scalar));
        if self.asm.is_wide() {
            let code = self.asm.pick(forms::broadcast(width));
            let source = if width == Width::W64 { scalar } else { word };
            return self.asm.push(Instruction::with2(code, result, source));
        }
        self.asm.push(match width {
            Width::W64 => Instruction::with2(VEX_Vmovq_xmm_rm64, low, scalar),
            _ => Instruction::with2(VEX_Vmovd_xmm_rm32, low, word),
        })?;
        self.asm.push(Instruction::with2(forms::broadcast(width).0, result, low))
    }

    fn binary(
        &mut self,
        op: Binary,
        width: Width,
        result: Register,
        a: Value,
        b: Value,
    ) -> Assembled {
        let forms = forms::binary(op, width);
        let (code, second) = (self.asm.pick(forms), self.source(b));
        match (op, second) {
            (Binary::Blend(taken), _) => self.four(code, result, a, second, taken.into()),
            (Binary::JoinHalves, Source::Register(b)) => {
                self.four(code, result, a, Source::Register(self.halved(b)), 1)
            }
            (Binary::JoinHalves, _) => self.four(code, result, a, second, 1),
            (Binary::LowWords, _) => {
                self.four(code, result, a, second, 0b10_00_10_00)?;
                // The words of `a` and `b` now alternate in pairs, and then in fours.
                let code = self
                    .asm
                    .pick((VEX_Vpermq_ymm_ymmm256_imm8, EVEX_Vpermq_zmm_k1z_zmmm512b64_imm8));
                self.asm.push(Instruction::with3(code, result, result, EVEN_THEN_ODD))?;
                if !self.asm.is_wide() {
                    return Ok(());
                }
                let code = EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8;
                self.asm.push(Instruction::with4(code, result, result, result, EVEN_THEN_ODD))
            }
            _ => self.three(forms, result, a, b),
        }
    }

    /// The lower half of a register.
    fn halved(&self, register: Register) -> Register {
        named(self.asm.pick((Register::XMM0, Register::YMM0)), register)
    }

    fn unary(&mut self, op: Unary, width: Width, result: Register, a: Register) -> Assembled {
        let half = self.halved(result);
        if let Some((forms, immediate)) = forms::unary(op, width) {
            let (result, a) = match op {
                Unary::UpperHalf | Unary::DoubleToFloat => (half, a),
                Unary::SignExtend
                | Unary::ZeroExtend
                | Unary::FloatToDouble
                | Unary::IntToDouble => (result, self.halved(a)),
                _ => (result, a),
            };
            let code = self.asm.pick(forms);
            return self.asm.push(match immediate {
                Some(immediate) => Instruction::with3(code, result, a, u32::from(immediate)),
                None => Instruction::with2(code, result, a),
            });
        }
        let from_half = self.asm.pick(forms::FROM_HALF);
        match (op, self.asm.is_wide()) {
            (Unary::Swap(distance @ (1 | 2)), _) => {
                let bytes: Vec<u8> = (0..32).map(|byte| (byte % 16) ^ distance).collect();
                let control = self.asm.constant(&bytemuck::pod_collect_to_vec(&bytes));
                let forms = (VEX_Vpshufb_ymm_ymm_ymmm256, INVALID);
                self.asm.three(forms, result, a, Source::Memory(control))
            }
            (Unary::Swap(_), false) => self.asm.push(Instruction::with4(
                VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                result,
                a,
                a,
                1,
            )),
            (Unary::Swap(distance), true) => {
                let control = u32::from(if distance == 16 { SWAP_NEIGHBOURS } else { SWAP_PAIRS });
                self.asm.push(Instruction::with4(
                    EVEX_Vshuff32x4_zmm_k1z_zmm_zmmm512b32_imm8,
                    result,
                    a,
                    a,
                    control,
                ))
            }
            (Unary::FromHalf, true) => {
                self.asm.push(Instruction::with2(EVEX_Vpmovdw_ymmm256_k1z_zmm, half, a))?;
                self.asm.push(Instruction::with2(from_half, result, half))
            }
            (Unary::FromHalf, false) => {
                self.asm.push(Instruction::with3(VEX_Vpackusdw_ymm_ymm_ymmm256, result, a, a))?;
                self.asm.push(Instruction::with3(
                    VEX_Vpermq_ymm_ymmm256_imm8,
                    result,
                    result,
                    0b10_00,
                ))?;
                self.asm.push(Instruction::with2(from_half, result, half))
            }
            _ => {
                let widen = match op {
                    Unary::RoundToHalf => from_half,
                    _ => self.asm.pick(forms::load(DType::U16, Width::W32)),
                };
                self.asm.push(Instruction::with3(self.asm.pick(forms::TO_HALF), half, a, 0))?;
                self.asm.push(Instruction::with2(widen, result, half))
            }
        }
    }

    fn compare(
        &mut self,
        op: Compare,
        width: Width,
        result: Register,
        a: Value,
        b: Value,
    ) -> Assembled {
        let forms = forms::compare(op, width);
        let predicate = match op {
            Compare::Equal | Compare::Greater => return self.three(forms, result, a, b),
            Compare::Unordered => UNORDERED,
            Compare::Float(op) => predicate(op),
        };
        let b = self.source(b);
        self.four(self.asm.pick(forms), result, a, b, predicate)
    }

    fn select(
        &mut self,
        width: Width,
        result: Register,
        mask: Register,
        if_set: Value,
        if_clear: Value,
    ) -> Assembled {
        if self.asm.is_wide() {
            let code = match width {
                Width::W64 => EVEX_Vblendmpd_zmm_k1z_zmm_zmmm512b64,
                _ => EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32,
            };
            self.three((INVALID, code), result, if_clear, if_set)?;
            self.asm.mask_last(Some(mask), false);
            return Ok(());
        }
        let code = match self.program.block.lane {
            Width::W32 => VEX_Vblendvps_ymm_ymm_ymmm256_ymm,
            _ => VEX_Vpblendvb_ymm_ymm_ymmm256_ymm,
        };
        let if_clear = self.register(if_clear);
        let instruction = match self.source(if_set) {
            Source::Register(if_set) => Instruction::with4(code, result, if_clear, if_set, mask),
            Source::Memory(if_set) => Instruction::with4(code, result, if_clear, if_set, mask),
        };
        self.asm.push(instruction)
    }
}
