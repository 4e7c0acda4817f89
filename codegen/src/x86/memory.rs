//! Loads and stores. What no instruction does is done lane by lane, through the stack.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand, Register};
use tenon_te::DType;

use super::assembler::{Assembled, Assembler, at, named};
use super::{Emitter, LOAD, STORE};
use crate::vector::ir::{Access, Address, Stride};

/// Loads one element into `eax`, extended.
fn load_element(asm: &mut Assembler, dtype: DType, from: MemoryOperand) -> Assembled {
    let code = match (dtype.size(), dtype.is_signed()) {
        (1, false) => Movzx_r32_rm8,
        (1, true) => Movsx_r32_rm8,
        (2, false) => Movzx_r32_rm16,
        (2, true) => Movsx_r32_rm16,
        _ => Mov_r32_rm32,
    };
    asm.push(Instruction::with2(code, Register::EAX, from))
}

/// Stores the low part of `eax`.
fn store_element(asm: &mut Assembler, dtype: DType, to: MemoryOperand) -> Assembled {
    asm.push(match dtype.size() {
        1 => Instruction::with2(Mov_rm8_r8, to, Register::AL),
        2 => Instruction::with2(Mov_rm16_r16, to, Register::AX),
        _ => Instruction::with2(Mov_rm32_r32, to, Register::EAX),
    })
}

const LANE_BYTES: i32 = 4;

impl Emitter<'_> {
    pub(super) fn memory(&self, address: Address) -> MemoryOperand {
        at(self.register(address.base), address.offset)
    }

    pub(super) fn load(&mut self, result: Register, access: &Access) -> Assembled {
        let (from, mask) =
            (self.memory(access.address), access.mask.map(|mask| self.register(mask)));
        let can_mask = mask.is_none() || self.asm.is_wide();
        let forms = match (access.stride, access.dtype.size(), access.dtype.is_signed(), mask) {
            (Stride::Unit, 4, _, Some(mask)) if !can_mask => {
                return self.asm.push(Instruction::with3(
                    VEX_Vmaskmovps_ymm_ymm_m256,
                    result,
                    mask,
                    from,
                ));
            }
            (Stride::Zero, 1 | 2, _, None) => {
                load_element(&mut self.asm, access.dtype, from)?;
                return self.broadcast(result, Register::EAX);
            }
            (Stride::Zero, 4, ..) if can_mask => {
                (VEX_Vbroadcastss_ymm_m32, EVEX_Vbroadcastss_zmm_k1z_xmmm32)
            }
            (Stride::Unit, 4, ..) => LOAD,
            (Stride::Unit, 2, false, _) if can_mask => {
                (VEX_Vpmovzxwd_ymm_xmmm128, EVEX_Vpmovzxwd_zmm_k1z_ymmm256)
            }
            (Stride::Unit, 2, true, _) if can_mask => {
                (VEX_Vpmovsxwd_ymm_xmmm128, EVEX_Vpmovsxwd_zmm_k1z_ymmm256)
            }
            (Stride::Unit, 1, false, _) if can_mask => {
                (VEX_Vpmovzxbd_ymm_xmmm64, EVEX_Vpmovzxbd_zmm_k1z_xmmm128)
            }
            (Stride::Unit, 1, true, _) if can_mask => {
                (VEX_Vpmovsxbd_ymm_xmmm64, EVEX_Vpmovsxbd_zmm_k1z_xmmm128)
            }
            _ => {
                self.each_lane(
                    access,
                    &|asm, element, lane| {
                        load_element(asm, access.dtype, element)?;
                        store_element(asm, DType::U32, lane)
                    },
                    true,
                )?;
                return self.asm.push(Instruction::with2(
                    self.asm.pick(LOAD),
                    result,
                    at(Register::RSP, 0),
                ));
            }
        };
        self.asm.push(Instruction::with2(self.asm.pick(forms), result, from))?;
        self.asm.mask_last(mask, true);
        Ok(())
    }

    pub(super) fn load_quads(&mut self, result: Register, addresses: &[Address]) -> Assembled {
        let first = self.asm.pick((VEX_Vmovups_xmm_xmmm128, EVEX_Vmovups_xmm_k1z_xmmm128));
        let insert = self.asm.pick((
            VEX_Vinsertf128_ymm_ymm_xmmm128_imm8,
            EVEX_Vinsertf32x4_zmm_k1z_zmm_xmmm128_imm8,
        ));
        self.asm.push(Instruction::with2(
            first,
            named(Register::XMM0, result),
            self.memory(addresses[0]),
        ))?;
        for (quarter, &address) in addresses.iter().enumerate().skip(1) {
            self.asm.push(Instruction::with4(
                insert,
                result,
                result,
                self.memory(address),
                quarter as u32,
            ))?;
        }
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        access: &Access,
        value: Register,
        temporary: Option<Register>,
    ) -> Assembled {
        let (to, mask) = (self.memory(access.address), access.mask.map(|mask| self.register(mask)));
        let code = match (access.stride, access.dtype.size(), mask, temporary) {
            (Stride::Zero, ..) => {
                let code = self.asm.pick((VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm));
                self.asm.push(Instruction::with2(
                    code,
                    Register::EAX,
                    named(Register::XMM0, value),
                ))?;
                return store_element(&mut self.asm, access.dtype, to);
            }
            (Stride::Unit, 4, Some(mask), _) if !self.asm.is_wide() => {
                return self.asm.push(Instruction::with3(
                    VEX_Vmaskmovps_m256_ymm_ymm,
                    to,
                    mask,
                    value,
                ));
            }
            (Stride::Unit, 4, ..) => self.asm.pick(STORE),
            (Stride::Unit, 2, _, None) => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            (Stride::Unit, 1, _, None) => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            (Stride::Unit, _, None, Some(temporary)) => {
                return self.store_packed(access, value, temporary);
            }
            _ => {
                self.asm.push(Instruction::with2(
                    self.asm.pick(STORE),
                    at(Register::RSP, 0),
                    value,
                ))?;
                return self.each_lane(
                    access,
                    &|asm, element, lane| {
                        load_element(asm, DType::U32, lane)?;
                        store_element(asm, access.dtype, element)
                    },
                    false,
                );
            }
        };
        self.asm.push(Instruction::with2(code, to, value))?;
        self.asm.mask_last(mask, false);
        Ok(())
    }

    /// AVX2 narrows within each half of a register, so the halves are stored one by one.
    fn store_packed(&mut self, access: &Access, value: Register, packed: Register) -> Assembled {
        let size = access.dtype.size();
        let (kept_bytes, code) = if size == 1 {
            ([0x0c08_0400, 0], VEX_Vmovd_rm32_xmm)
        } else {
            ([0x0504_0100, 0x0d0c_0908], VEX_Vmovq_xmmm64_xmm)
        };
        let control = self.asm.constant(&kept_bytes.repeat(4));
        let (low, address) = (named(Register::XMM0, packed), access.address);
        let second = Address { offset: address.offset + 4 * size as i32, ..address };
        self.asm.push(Instruction::with3(VEX_Vpshufb_ymm_ymm_ymmm256, packed, value, control))?;
        self.asm.push(Instruction::with2(code, self.memory(address), low))?;
        self.asm.push(Instruction::with3(VEX_Vextracti128_xmmm128_ymm_imm8, low, packed, 1))?;
        self.asm.push(Instruction::with2(code, self.memory(second), low))
    }

    /// Calls `transfer` with each lane's element and its place on the stack, skipping masked lanes,
    /// which are cleared if `clear` is set.
    fn each_lane(
        &mut self,
        access: &Access,
        transfer: &dyn Fn(&mut Assembler, MemoryOperand, MemoryOperand) -> Assembled,
        clear: bool,
    ) -> Assembled {
        if let Some(mask) = access.mask {
            let code = self.asm.pick((VEX_Vmovmskps_r32_ymm, VEX_Kmovw_r32_kr));
            self.asm.push(Instruction::with2(code, Register::EDX, self.register(mask)))?;
        }
        self.asm.push(Instruction::with2(Lea_r64_m, Register::RCX, self.memory(access.address)))?;
        for lane in 0..self.asm.pick((8, 16)) {
            let (slot, skip) = (at(Register::RSP, lane * LANE_BYTES), self.asm.new_label());
            if access.mask.is_some() {
                if clear {
                    self.asm.push(Instruction::with2(Mov_rm32_imm32, slot, 0))?;
                }
                self.asm.push(Instruction::with2(Test_rm32_imm32, Register::EDX, 1 << lane))?;
                self.asm.jump(Je_rel32_64, skip)?;
            }
            let offset =
                if access.stride == Stride::Unit { lane * access.dtype.size() as i32 } else { 0 };
            transfer(&mut self.asm, at(Register::RCX, offset), slot)?;
            self.asm.place(skip);
            if let Stride::Bytes(stride) = access.stride {
                self.asm.push(Instruction::with2(
                    Add_r64_rm64,
                    Register::RCX,
                    self.register(stride),
                ))?;
            }
        }
        Ok(())
    }
}
