//! Loads and stores. What no instruction does is done lane by lane, through the stack.

use iced_x86::Code::*;
use iced_x86::{Instruction, MemoryOperand, Register};

use super::assembler::{Assembled, Assembler, at, named};
use super::{Emitter, LOAD, STORE, forms};
use crate::vector::ir::Width::{self, W8, W16, W32, W64};
use crate::vector::ir::{Access, Address, Stride};

/// Loads one element into `rax`, extended to at least 32 bits.
fn load_element(
    asm: &mut Assembler,
    width: Width,
    is_signed: bool,
    from: MemoryOperand,
) -> Assembled {
    let code = match (width, is_signed) {
        (W8, false) => Movzx_r32_rm8,
        (W8, true) => Movsx_r32_rm8,
        (W16, false) => Movzx_r32_rm16,
        (W16, true) => Movsx_r32_rm16,
        (W32, _) => Mov_r32_rm32,
        (W64, _) => return asm.push(Instruction::with2(Mov_r64_rm64, Register::RAX, from)),
    };
    asm.push(Instruction::with2(code, Register::EAX, from))
}

/// Stores the low part of `rax`.
fn store_element(asm: &mut Assembler, width: Width, to: MemoryOperand) -> Assembled {
    asm.push(match width {
        W8 => Instruction::with2(Mov_rm8_r8, to, Register::AL),
        W16 => Instruction::with2(Mov_rm16_r16, to, Register::AX),
        W32 => Instruction::with2(Mov_rm32_r32, to, Register::EAX),
        W64 => Instruction::with2(Mov_rm64_r64, to, Register::RAX),
    })
}

/// The bytes of an AVX2 register, and of one of its halves.
const REGISTER_BYTES: usize = 32;
const HALF_BYTES: usize = 16;

impl Emitter<'_> {
    pub(super) fn memory(&self, address: Address) -> MemoryOperand {
        at(self.register(address.base), address.offset)
    }

    pub(super) fn load(&mut self, result: Register, access: &Access) -> Assembled {
        let (from, mask) =
            (self.memory(access.address), access.mask.map(|mask| self.register(mask)));
        let (width, is_signed) = (Width::of(access.dtype), access.dtype.is_signed());
        let can_mask = mask.is_none() || self.asm.is_wide();
        let forms = match (access.stride, mask) {
            _ if access.converts => forms::FROM_HALF,
            (Stride::Unit, Some(mask)) if !can_mask && width >= W32 => {
                let code = VEX_Vmaskmovps_ymm_ymm_m256;
                return self.asm.push(Instruction::with3(code, result, mask, from));
            }
            (Stride::Zero, None) if width < access.lane => {
                load_element(&mut self.asm, width, is_signed, from)?;
                return self.broadcast(access.lane, result, Register::RAX);
            }
            (Stride::Zero, _) if can_mask && width == access.lane => forms::load_one(width),
            (Stride::Unit, _) if can_mask => forms::load(access.dtype, access.lane),
            (Stride::Bytes(stride), None) if !self.asm.is_wide() => {
                return self.insert_lanes(result, access, self.register(stride));
            }
            (_, Some(_)) if !can_mask => {
                let whole = Access { mask: None, ..*access };
                return self.unless_all_set(access, &|this| this.load(result, &whole), &|this| {
                    this.load_lanes(result, access)
                });
            }
            _ => return self.load_lanes(result, access),
        };
        self.asm.push(Instruction::with2(self.asm.pick(forms), result, from))?;
        self.asm.mask_last(mask, true);
        Ok(())
    }

    /// Most masks that AVX2 has no instruction for guard an edge, and are set everywhere else.
    fn unless_all_set(
        &mut self,
        access: &Access,
        whole: &dyn Fn(&mut Self) -> Assembled,
        masked: &dyn Fn(&mut Self) -> Assembled,
    ) -> Assembled {
        let [by_lanes, done] = [(); 2].map(|()| self.asm.new_label());
        self.mask_bits(access)?;
        self.asm.push(Instruction::with2(Cmp_rm32_imm8, Register::EDX, -1))?;
        self.asm.jump(Jne_rel32_64, by_lanes)?;
        whole(self)?;
        self.asm.jump(Jmp_rel32_64, done)?;
        self.asm.place(by_lanes);
        masked(self)?;
        self.asm.place(done);
        Ok(())
    }

    /// Puts a bit in `edx` for each lane of the mask, or with AVX2 for each byte.
    fn mask_bits(&mut self, access: &Access) -> Assembled {
        let code = self.asm.pick((VEX_Vpmovmskb_r32_ymm, VEX_Kmovw_r32_kr));
        access.mask.map_or(Ok(()), |mask| {
            self.asm.push(Instruction::with2(code, Register::EDX, self.register(mask)))
        })
    }

    fn load_lanes(&mut self, result: Register, access: &Access) -> Assembled {
        let (width, is_signed) = (Width::of(access.dtype), access.dtype.is_signed());
        if access.mask.is_some() {
            for offset in (0..self.vector_bytes()).step_by(8) {
                let slot = at(Register::RSP, offset as i32);
                self.asm.push(Instruction::with2(Mov_rm64_imm32, slot, 0))?;
            }
        }
        self.each_lane(access, &|asm, element, lane| {
            load_element(asm, width, is_signed, element)?;
            store_element(asm, access.lane, lane)
        })?;
        self.asm.push(Instruction::with2(self.asm.pick(LOAD), result, at(Register::RSP, 0)))
    }

    /// Loads lanes of 32 or 64 bits one by one. A vector that is read from narrower stores waits for
    /// them to reach the cache, so only a whole half passes through the stack.
    fn insert_lanes(&mut self, result: Register, access: &Access, stride: Register) -> Assembled {
        let (low, element) = (named(Register::XMM0, result), at(Register::RCX, 0));
        let (width, slot) = (Width::of(access.dtype), at(Register::RSP, 0));
        let (first, next) = match access.lane {
            W64 => (VEX_Vmovq_xmm_rm64, VEX_Vpinsrq_xmm_xmm_rm64_imm8),
            _ => (VEX_Vmovd_xmm_rm32, VEX_Vpinsrd_xmm_xmm_rm32_imm8),
        };
        let count = (HALF_BYTES / access.lane.bytes()) as i32;
        let address = access.address;
        let mut last = at(self.register(address.base), address.offset);
        (last.index, last.scale) = (stride, count as u32);
        for is_upper in [true, false] {
            let start = if is_upper { last } else { self.memory(address) };
            self.asm.push(Instruction::with2(Lea_r64_m, Register::RCX, start))?;
            for lane in 0..count {
                if width < access.lane {
                    load_element(&mut self.asm, width, access.dtype.is_signed(), element)?;
                }
                self.asm.push(match (lane, width < access.lane) {
                    (0, true) => Instruction::with2(first, low, Register::EAX),
                    (0, false) => Instruction::with2(first, low, element),
                    (_, true) => Instruction::with4(next, low, low, Register::EAX, lane),
                    (_, false) => Instruction::with4(next, low, low, element, lane),
                })?;
                if lane + 1 < count {
                    self.asm.push(Instruction::with2(Add_r64_rm64, Register::RCX, stride))?;
                }
            }
            if is_upper {
                self.asm.push(Instruction::with2(VEX_Vmovups_xmmm128_xmm, slot, low))?;
            }
        }
        let join = VEX_Vinsertf128_ymm_ymm_xmmm128_imm8;
        self.asm.push(Instruction::with4(join, result, result, slot, 1))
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
        let width = Width::of(access.dtype);
        let code = match (access.stride, mask, temporary) {
            _ if access.converts => {
                let code = self.asm.pick(forms::TO_HALF);
                return self.asm.push(Instruction::with3(code, to, value, 0));
            }
            (Stride::Zero, ..) => {
                let (code, register) = match width {
                    W64 => ((VEX_Vmovq_rm64_xmm, EVEX_Vmovq_rm64_xmm), Register::RAX),
                    _ => ((VEX_Vmovd_rm32_xmm, EVEX_Vmovd_rm32_xmm), Register::EAX),
                };
                let first = named(Register::XMM0, value);
                self.asm.push(Instruction::with2(self.asm.pick(code), register, first))?;
                return store_element(&mut self.asm, width, to);
            }
            (Stride::Unit, Some(mask), _) if !self.asm.is_wide() && width >= W32 => {
                if let Some(count) =
                    access.mask.and_then(|mask| self.program.block.leading_lanes(mask))
                {
                    return self.store_start(access.address, value, count * W32.bytes());
                }
                let code = VEX_Vmaskmovps_m256_ymm_ymm;
                return self.asm.push(Instruction::with3(code, to, mask, value));
            }
            (Stride::Unit, Some(_), _) if !self.asm.is_wide() => {
                let whole = Access { mask: None, ..*access };
                return self.unless_all_set(
                    access,
                    &|this| this.store(&whole, value, temporary),
                    &|this| this.store_lanes(access, value),
                );
            }
            (Stride::Unit, _, Some(temporary)) => {
                return self.store_packed(access, value, temporary);
            }
            // A bit of a mask stands for an element of the instruction.
            (Stride::Unit, Some(_), _) if width == W64 => EVEX_Vmovupd_zmmm512_k1z_zmm,
            (Stride::Unit, ..) if width == access.lane => self.asm.pick(STORE),
            (Stride::Unit, ..) if width == W16 => EVEX_Vpmovdw_ymmm256_k1z_zmm,
            (Stride::Unit, ..) => EVEX_Vpmovdb_xmmm128_k1z_zmm,
            (Stride::Bytes(_), ..) => return self.store_lanes(access, value),
        };
        self.asm.push(Instruction::with2(code, to, value))?;
        self.asm.mask_last(mask, false);
        Ok(())
    }

    /// Stores the first bytes of a register, which takes some processors a tenth of a masked store's time.
    fn store_start(&mut self, address: Address, value: Register, bytes: usize) -> Assembled {
        if !bytes.is_power_of_two() {
            self.asm.push(Instruction::with2(STORE.0, at(Register::RSP, 0), value))?;
        }
        let first = 1 << bytes.ilog2();
        let code = match first {
            4 => VEX_Vmovd_rm32_xmm,
            8 => VEX_Vmovq_xmmm64_xmm,
            _ => VEX_Vmovups_xmmm128_xmm,
        };
        self.asm.push(Instruction::with2(
            code,
            self.memory(address),
            named(Register::XMM0, value),
        ))?;
        let mut done = first as i32;
        for width in [W64, W32].into_iter().filter(|width| (bytes - first) & width.bytes() != 0) {
            let to = self.memory(Address { offset: address.offset + done, ..address });
            load_element(&mut self.asm, width, false, at(Register::RSP, done))?;
            store_element(&mut self.asm, width, to)?;
            done += width.bytes() as i32;
        }
        Ok(())
    }

    fn store_lanes(&mut self, access: &Access, value: Register) -> Assembled {
        self.asm.push(Instruction::with2(self.asm.pick(STORE), at(Register::RSP, 0), value))?;
        self.each_lane(access, &|asm, element, lane| {
            load_element(asm, access.lane, false, lane)?;
            store_element(asm, Width::of(access.dtype), element)
        })
    }

    /// AVX2 narrows within each half of a register, so the halves are stored one by one.
    fn store_packed(&mut self, access: &Access, value: Register, packed: Register) -> Assembled {
        let (size, lane) = (access.dtype.size(), access.lane.bytes());
        let kept = HALF_BYTES / lane * size;
        let source = |byte: usize| (byte % kept / size * lane + byte % size) as u8;
        let control: Vec<u8> = (0..REGISTER_BYTES).map(source).collect();
        let control = self.asm.constant(&bytemuck::pod_collect_to_vec(&control));
        let code = if kept == 4 { VEX_Vmovd_rm32_xmm } else { VEX_Vmovq_xmmm64_xmm };
        let (low, address) = (named(Register::XMM0, packed), access.address);
        let second = Address { offset: address.offset + kept as i32, ..address };
        self.asm.push(Instruction::with3(VEX_Vpshufb_ymm_ymm_ymmm256, packed, value, control))?;
        self.asm.push(Instruction::with2(code, self.memory(address), low))?;
        self.asm.push(Instruction::with3(VEX_Vextracti128_xmmm128_ymm_imm8, low, packed, 1))?;
        self.asm.push(Instruction::with2(code, self.memory(second), low))
    }

    pub(super) fn vector_bytes(&self) -> usize {
        self.asm.pick((REGISTER_BYTES, super::VECTOR_BYTES))
    }

    /// Calls `transfer` with each lane's element and its place on the stack, skipping masked lanes.
    fn each_lane(
        &mut self,
        access: &Access,
        transfer: &dyn Fn(&mut Assembler, MemoryOperand, MemoryOperand) -> Assembled,
    ) -> Assembled {
        self.mask_bits(access)?;
        self.asm.push(Instruction::with2(Lea_r64_m, Register::RCX, self.memory(access.address)))?;
        let bytes = access.lane.bytes();
        for lane in 0..self.vector_bytes() / bytes {
            let (slot, skip) = (at(Register::RSP, (lane * bytes) as i32), self.asm.new_label());
            if access.mask.is_some() {
                let bit = 1u32 << self.asm.pick((lane * bytes, lane));
                self.asm.push(Instruction::with2(Test_rm32_imm32, Register::EDX, bit))?;
                self.asm.jump(Je_rel32_64, skip)?;
            }
            let offset = if access.stride == Stride::Unit { lane * access.dtype.size() } else { 0 };
            transfer(&mut self.asm, at(Register::RCX, offset as i32), slot)?;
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
