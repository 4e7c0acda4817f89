//! The instructions of each operation.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand, Register};
use tenon_te::CompareOp;

use super::assembler::{Assembled, Forms, Source, at, named};
use super::{Emitter, LOAD, SLOT_BYTES};
use crate::vector::ir::{Binary, Compare, Logic, Op, Unary, Value};

fn binary_forms(op: Binary) -> Forms {
    match op {
        Binary::FloatAdd => (VEX_Vaddps_ymm_ymm_ymmm256, EVEX_Vaddps_zmm_k1z_zmm_zmmm512b32_er),
        Binary::FloatSub => (VEX_Vsubps_ymm_ymm_ymmm256, EVEX_Vsubps_zmm_k1z_zmm_zmmm512b32_er),
        Binary::FloatMul => (VEX_Vmulps_ymm_ymm_ymmm256, EVEX_Vmulps_zmm_k1z_zmm_zmmm512b32_er),
        Binary::FloatDiv => (VEX_Vdivps_ymm_ymm_ymmm256, EVEX_Vdivps_zmm_k1z_zmm_zmmm512b32_er),
        Binary::FloatLesser => (VEX_Vminps_ymm_ymm_ymmm256, EVEX_Vminps_zmm_k1z_zmm_zmmm512b32_sae),
        Binary::FloatGreater => {
            (VEX_Vmaxps_ymm_ymm_ymmm256, EVEX_Vmaxps_zmm_k1z_zmm_zmmm512b32_sae)
        }
        Binary::FloatScale => (INVALID, EVEX_Vscalefps_zmm_k1z_zmm_zmmm512b32_er),
        Binary::Add => (VEX_Vpaddd_ymm_ymm_ymmm256, EVEX_Vpaddd_zmm_k1z_zmm_zmmm512b32),
        Binary::Sub => (VEX_Vpsubd_ymm_ymm_ymmm256, EVEX_Vpsubd_zmm_k1z_zmm_zmmm512b32),
        Binary::Mul => (VEX_Vpmulld_ymm_ymm_ymmm256, EVEX_Vpmulld_zmm_k1z_zmm_zmmm512b32),
        Binary::Min => (VEX_Vpminsd_ymm_ymm_ymmm256, EVEX_Vpminsd_zmm_k1z_zmm_zmmm512b32),
        Binary::Max => (VEX_Vpmaxsd_ymm_ymm_ymmm256, EVEX_Vpmaxsd_zmm_k1z_zmm_zmmm512b32),
        Binary::UnsignedMin => (VEX_Vpminud_ymm_ymm_ymmm256, EVEX_Vpminud_zmm_k1z_zmm_zmmm512b32),
        Binary::UnsignedMax => (VEX_Vpmaxud_ymm_ymm_ymmm256, EVEX_Vpmaxud_zmm_k1z_zmm_zmmm512b32),
        Binary::And => (VEX_Vpand_ymm_ymm_ymmm256, EVEX_Vpandd_zmm_k1z_zmm_zmmm512b32),
        Binary::Or => (VEX_Vpor_ymm_ymm_ymmm256, EVEX_Vpord_zmm_k1z_zmm_zmmm512b32),
        Binary::Xor => (VEX_Vpxor_ymm_ymm_ymmm256, EVEX_Vpxord_zmm_k1z_zmm_zmmm512b32),
        Binary::DotPairs => (VEX_Vpmaddwd_ymm_ymm_ymmm256, EVEX_Vpmaddwd_zmm_k1z_zmm_zmmm512),
        Binary::InterleaveLow => {
            (VEX_Vunpcklps_ymm_ymm_ymmm256, EVEX_Vunpcklps_zmm_k1z_zmm_zmmm512b32)
        }
        Binary::InterleaveHigh => {
            (VEX_Vunpckhps_ymm_ymm_ymmm256, EVEX_Vunpckhps_zmm_k1z_zmm_zmmm512b32)
        }
    }
}

/// The forms of an operation that is one instruction, and its immediate operand.
fn unary_forms(op: Unary) -> Option<(Forms, Option<u8>)> {
    const ROUND: Forms =
        (VEX_Vroundps_ymm_ymmm256_imm8, EVEX_Vrndscaleps_zmm_k1z_zmmm512b32_imm8_sae);
    const PERMUTE: Forms = (VEX_Vpermilps_ymm_ymmm256_imm8, EVEX_Vpermilps_zmm_k1z_zmmm512b32_imm8);
    Some(match op {
        Unary::Sqrt => ((VEX_Vsqrtps_ymm_ymmm256, EVEX_Vsqrtps_zmm_k1z_zmmm512b32_er), None),
        Unary::IntToFloat => {
            ((VEX_Vcvtdq2ps_ymm_ymmm256, EVEX_Vcvtdq2ps_zmm_k1z_zmmm512b32_er), None)
        }
        Unary::FloatToInt => {
            ((VEX_Vcvttps2dq_ymm_ymmm256, EVEX_Vcvttps2dq_zmm_k1z_zmmm512b32_sae), None)
        }
        Unary::RoundEven => (ROUND, Some(8)),
        Unary::Floor => (ROUND, Some(9)),
        Unary::Ceil => (ROUND, Some(10)),
        Unary::Trunc => (ROUND, Some(11)),
        Unary::ShiftLeft(count) => {
            ((VEX_Vpslld_ymm_ymm_imm8, EVEX_Vpslld_zmm_k1z_zmmm512b32_imm8), Some(count))
        }
        Unary::ShiftRight(count) => {
            ((VEX_Vpsrld_ymm_ymm_imm8, EVEX_Vpsrld_zmm_k1z_zmmm512b32_imm8), Some(count))
        }
        Unary::ShiftRightSigned(count) => {
            ((VEX_Vpsrad_ymm_ymm_imm8, EVEX_Vpsrad_zmm_k1z_zmmm512b32_imm8), Some(count))
        }
        Unary::Swap(1) => (PERMUTE, Some(SWAP_NEIGHBOURS)),
        Unary::Swap(2) => (PERMUTE, Some(SWAP_PAIRS)),
        Unary::Swap(_) | Unary::FromHalf | Unary::ToHalf => return None,
    })
}

/// Shuffle controls, two bits for each of four positions.
const SWAP_NEIGHBOURS: u8 = 0b10_11_00_01;
const SWAP_PAIRS: u8 = 0b01_00_11_10;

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

impl Emitter<'_> {
    pub(super) fn define(&mut self, result: Register, op: &Op) -> Assembled {
        match *op {
            Op::Carried => unreachable!("loops define these"),
            Op::Argument(position) => self.asm.push(Instruction::with2(
                Mov_r64_rm64,
                result,
                at(Register::RDI, (position * SLOT_BYTES) as i32),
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
            Op::Saturate(a) => {
                self.asm.push(Instruction::with2(Mov_r64_rm64, result, self.register(a)))?;
                for (bound, take) in [(1 << 30, Cmovg_r64_rm64), (-(1 << 30), Cmovl_r64_rm64)] {
                    self.asm.push(Instruction::with2(Mov_rm64_imm32, Register::RAX, bound))?;
                    self.asm.push(Instruction::with2(Cmp_r64_rm64, result, Register::RAX))?;
                    self.asm.push(Instruction::with2(take, result, Register::RAX))?;
                }
                Ok(())
            }
            Op::Constant(ref lanes) if lanes.iter().all(|&bits| bits == 0) => {
                self.asm.three(binary_forms(Binary::Xor), result, result, Source::Register(result))
            }
            Op::Constant(ref lanes) => {
                let constant = self.asm.constant(lanes);
                self.asm.push(Instruction::with2(self.asm.pick(LOAD), result, constant))
            }
            Op::Broadcast(a) => self.broadcast(result, named(Register::EAX, self.register(a))),
            Op::Load(ref access) => self.load(result, access),
            Op::LoadQuads(ref addresses) => self.load_quads(result, addresses),
            Op::Unary(op, a) => self.unary(op, result, self.register(a)),
            Op::Binary(op, a, b) => self.three(binary_forms(op), result, a, b),
            Op::MulAdd(a, b, _) => self.three(
                (VEX_Vfmadd231ps_ymm_ymm_ymmm256, EVEX_Vfmadd231ps_zmm_k1z_zmm_zmmm512b32_er),
                result,
                a,
                b,
            ),
            Op::DotBytesAdd(a, b, _) => {
                self.three((INVALID, EVEX_Vpdpbusd_zmm_k1z_zmm_zmmm512b32), result, a, b)
            }
            Op::Compare(op, a, b) => self.compare(op, result, a, b),
            Op::Logic(Logic::And, a, b) => {
                self.three((VEX_Vpand_ymm_ymm_ymmm256, VEX_Kandw_kr_kr_kr), result, a, b)
            }
            Op::Logic(Logic::Or, a, b) => {
                self.three((VEX_Vpor_ymm_ymm_ymmm256, VEX_Korw_kr_kr_kr), result, a, b)
            }
            Op::Logic(Logic::Xor, a, b) => {
                self.three((VEX_Vpxor_ymm_ymm_ymmm256, VEX_Kxorw_kr_kr_kr), result, a, b)
            }
            Op::Select(mask, if_set, if_clear) => {
                self.select(result, self.register(mask), if_set, if_clear)
            }
        }
    }

    pub(super) fn scale_and_add(&mut self, result: Register, b: Value, c: Value) -> Assembled {
        let forms = (VEX_Vfmadd213ps_ymm_ymm_ymmm256, EVEX_Vfmadd213ps_zmm_k1z_zmm_zmmm512b32_er);
        self.three(forms, result, b, c)
    }

    fn three(&mut self, forms: Forms, result: Register, a: Value, b: Value) -> Assembled {
        let (a, b) = (self.register(a), self.source(b));
        self.asm.three(forms, result, a, b)
    }

    pub(super) fn broadcast(&mut self, result: Register, scalar: Register) -> Assembled {
        if self.asm.is_wide() {
            return self.asm.push(Instruction::with2(
                EVEX_Vpbroadcastd_zmm_k1z_r32,
                result,
                scalar,
            ));
        }
        let low = named(Register::XMM0, result);
        self.asm.push(Instruction::with2(VEX_Vmovd_xmm_rm32, low, scalar))?;
        self.asm.push(Instruction::with2(VEX_Vpbroadcastd_ymm_xmmm32, result, low))
    }

    fn unary(&mut self, op: Unary, result: Register, a: Register) -> Assembled {
        if let Some((forms, immediate)) = unary_forms(op) {
            let code = self.asm.pick(forms);
            return self.asm.push(match immediate {
                Some(immediate) => Instruction::with3(code, result, a, u32::from(immediate)),
                None => Instruction::with2(code, result, a),
            });
        }
        let half = named(self.asm.pick((Register::XMM0, Register::YMM0)), result);
        match (op, self.asm.is_wide()) {
            (Unary::Swap(_), false) => self.asm.push(Instruction::with4(
                VEX_Vperm2f128_ymm_ymm_ymmm256_imm8,
                result,
                a,
                a,
                1,
            )),
            (Unary::Swap(distance), true) => {
                let control = u32::from(if distance == 4 { SWAP_NEIGHBOURS } else { SWAP_PAIRS });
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
                self.asm.push(Instruction::with2(EVEX_Vcvtph2ps_zmm_k1z_ymmm256_sae, result, half))
            }
            (Unary::FromHalf, false) => {
                self.asm.push(Instruction::with3(VEX_Vpackusdw_ymm_ymm_ymmm256, result, a, a))?;
                self.asm.push(Instruction::with3(
                    VEX_Vpermq_ymm_ymmm256_imm8,
                    result,
                    result,
                    0b10_00,
                ))?;
                self.asm.push(Instruction::with2(VEX_Vcvtph2ps_ymm_xmmm128, result, half))
            }
            _ => {
                let narrow = self.asm.pick((
                    VEX_Vcvtps2ph_xmmm128_ymm_imm8,
                    EVEX_Vcvtps2ph_ymmm256_k1z_zmm_imm8_sae,
                ));
                let widen =
                    self.asm.pick((VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256));
                self.asm.push(Instruction::with3(narrow, half, a, 0))?;
                self.asm.push(Instruction::with2(widen, result, half))
            }
        }
    }

    fn compare(&mut self, op: Compare, result: Register, a: Value, b: Value) -> Assembled {
        let predicate = match op {
            Compare::Equal => {
                return self.three(
                    (VEX_Vpcmpeqd_ymm_ymm_ymmm256, EVEX_Vpcmpeqd_kr_k1_zmm_zmmm512b32),
                    result,
                    a,
                    b,
                );
            }
            Compare::Greater => {
                return self.three(
                    (VEX_Vpcmpgtd_ymm_ymm_ymmm256, EVEX_Vpcmpgtd_kr_k1_zmm_zmmm512b32),
                    result,
                    a,
                    b,
                );
            }
            Compare::Unordered => UNORDERED,
            Compare::Float(op) => predicate(op),
        };
        let code = self
            .asm
            .pick((VEX_Vcmpps_ymm_ymm_ymmm256_imm8, EVEX_Vcmpps_kr_k1_zmm_zmmm512b32_imm8_sae));
        let instruction = match self.source(b) {
            Source::Register(b) => Instruction::with4(code, result, self.register(a), b, predicate),
            Source::Memory(b) => Instruction::with4(code, result, self.register(a), b, predicate),
        };
        self.asm.push(instruction)
    }

    fn select(
        &mut self,
        result: Register,
        mask: Register,
        if_set: Value,
        if_clear: Value,
    ) -> Assembled {
        if self.asm.is_wide() {
            self.three((INVALID, EVEX_Vblendmps_zmm_k1z_zmm_zmmm512b32), result, if_clear, if_set)?;
            self.asm.mask_last(Some(mask), false);
            return Ok(());
        }
        let (code, if_clear) = (VEX_Vblendvps_ymm_ymm_ymmm256_ymm, self.register(if_clear));
        let instruction = match self.source(if_set) {
            Source::Register(if_set) => Instruction::with4(code, result, if_clear, if_set, mask),
            Source::Memory(if_set) => Instruction::with4(code, result, if_clear, if_set, mask),
        };
        self.asm.push(instruction)
    }
}
