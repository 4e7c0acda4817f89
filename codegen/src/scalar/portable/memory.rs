//! Loads and stores. Cranelift has no masked ones, so what is not a whole vector is moved in pieces.

use cranelift_codegen::ir::types::{F32X4, I64};
use cranelift_codegen::ir::{InstBuilder, Type, Value};
use cranelift_frontend::FunctionBuilder;

use super::{BYTES, Inliner, floats, integers};
use crate::scalar::arithmetic::resize;
use crate::scalar::{ACCESS, block_arguments};
use crate::vector::ir::{self, Access, Stride, Width};

impl Inliner<'_, '_> {
    pub(super) fn load(&mut self, access: &Access) -> Value {
        if let Some(pieces) = self.pieces(access) {
            let (base, offset) = (self.get(access.address.base, I64), access.address.offset);
            let first = self.b.ins().load(floats(pieces[0].0).lane_type(), ACCESS, base, offset);
            let mut vector = self.b.ins().scalar_to_vector(floats(pieces[0].0), first);
            for &(width, lane) in &pieces[1..] {
                let at = offset + i32::from(lane) * width.bytes() as i32;
                let piece = self.b.ins().load(floats(width).lane_type(), ACCESS, base, at);
                let so_far = self.cast(vector, floats(width));
                vector = self.b.ins().insertlane(so_far, piece, lane);
            }
            return vector;
        }
        self.whole_if_possible(access, |this, access| Some(this.load_as_given(access)))
            .expect("both ways load a vector")
    }

    pub(super) fn store(&mut self, access: &Access, value: ir::Value) {
        let Some(pieces) = self.pieces(access) else {
            self.whole_if_possible(access, |this, access| {
                this.store_as_given(access, value);
                None
            });
            return;
        };
        let base = self.get(access.address.base, I64);
        for &(width, lane) in pieces {
            let vector = self.get(value, floats(width));
            let piece = self.b.ins().extractlane(vector, lane);
            let at = access.address.offset + i32::from(lane) * width.bytes() as i32;
            self.b.ins().store(ACCESS, piece, base, at);
        }
    }

    /// The lanes, of these widths, that make up a tail whose length is known. Those need no mask.
    fn pieces(&self, access: &Access) -> Option<&'static [(Width, u8)]> {
        let is_dense = (access.stride, access.dtype.size()) == (Stride::Unit, 4);
        match self.block.leading_lanes(access.mask.filter(|_| is_dense && self.is_verbatim())?)? {
            1 => Some(&[(Width::W32, 0)]),
            2 => Some(&[(Width::W64, 0)]),
            _ => Some(&[(Width::W64, 0), (Width::W32, 2)]),
        }
    }

    /// Has `transfer` make an access, and branches to one with no mask whenever all lanes are set.
    fn whole_if_possible(
        &mut self,
        access: &Access,
        transfer: impl Fn(&mut Self, &Access) -> Option<Value>,
    ) -> Option<Value> {
        let may_be_whole = |&mask: &ir::Value| {
            self.is_verbatim()
                && access.stride == Stride::Unit
                && self.block.leading_lanes(mask).is_none()
        };
        let Some(mask) = access.mask.filter(may_be_whole) else { return transfer(self, access) };
        let [whole, partial, after] = [(); 3].map(|()| self.b.create_block());
        let mask = self.get(mask, integers(access.lane));
        let is_whole = self.b.ins().vall_true(mask);
        self.b.ins().brif(is_whole, whole, &[], partial, &[]);
        let [result, _] = [(whole, None), (partial, access.mask)].map(|(arm, mask)| {
            self.b.switch_to_block(arm);
            let result = transfer(self, &Access { mask, ..*access });
            let result = result.map(|vector| self.cast(vector, integers(access.lane)));
            self.b.ins().jump(after, &block_arguments(result.as_slice()));
            result
        });
        self.b.switch_to_block(after);
        result.map(|_| self.b.append_block_param(after, integers(access.lane)))
    }

    /// The address of each lane's element, or the dummy's if the lane is masked off.
    fn lane_addresses(&mut self, access: &Access) -> Vec<Value> {
        let base = self.get(access.address.base, I64);
        let mut address = self.b.ins().iadd_imm_s(base, i64::from(access.address.offset));
        let step = match access.stride {
            Stride::Zero => self.b.ins().iconst(I64, 0),
            Stride::Unit => self.b.ins().iconst(I64, access.dtype.size() as i64),
            Stride::Bytes(step) => self.get(step, I64),
        };
        let mask = access.mask.map(|mask| self.get(mask, integers(access.lane)));
        let lane_address = |lane: u8| {
            let active = mask.map(|mask| self.b.ins().extractlane(mask, lane));
            let own =
                active.map_or(address, |active| self.b.ins().select(active, address, self.dummy));
            address = self.b.ins().iadd(address, step);
            own
        };
        (0..integers(access.lane).lane_count() as u8).map(lane_address).collect()
    }

    /// The integer that has the bytes of all the elements of a vector, if they are narrower than its lanes.
    fn packed_type(access: &Access) -> Option<Type> {
        let bytes = BYTES / access.lane.bytes() * access.dtype.size();
        Type::int_with_byte_size(bytes as u16).filter(|_| bytes < BYTES)
    }

    fn load_as_given(&mut self, access: &Access) -> Value {
        let (base, offset) = (self.get(access.address.base, I64), access.address.offset);
        let (ty, own) = (integers(access.lane), integers(Width::of(access.dtype)));
        let is_signed = access.dtype.is_signed();
        let element = |b: &mut FunctionBuilder, address: Value, offset: i32| {
            let element = b.ins().load(own.lane_type(), ACCESS, address, offset);
            resize(b, element, is_signed, ty.lane_type())
        };
        match (access.stride, access.mask, Self::packed_type(access)) {
            (Stride::Unit, None, None) => return self.b.ins().load(F32X4, ACCESS, base, offset),
            (Stride::Unit, None, Some(packed)) => {
                let bytes = self.b.ins().load(packed, ACCESS, base, offset);
                let whole = packed.by(BYTES as u32 / packed.bytes()).expect("it divides a vector");
                let vector = self.b.ins().scalar_to_vector(whole, bytes);
                let mut vector = self.cast(vector, own);
                while self.b.func.dfg.value_type(vector) != ty {
                    let ins = self.b.ins();
                    vector =
                        if is_signed { ins.swiden_low(vector) } else { ins.uwiden_low(vector) };
                }
                return vector;
            }
            // On AArch64 an integer too is better loaded straight into a vector register.
            (Stride::Zero, None, None)
                if access.lane >= Width::W32 && (access.dtype.is_float() || self.is_verbatim()) =>
            {
                let ty = floats(access.lane);
                let element = self.b.ins().load(ty.lane_type(), ACCESS, base, offset);
                return self.b.ins().splat(ty, element);
            }
            (Stride::Zero, None, _) => {
                let element = element(self.b, base, offset);
                return self.b.ins().splat(ty, element);
            }
            _ => {}
        }
        let zero = self.b.ins().iconst(ty.lane_type(), 0);
        let mut vector = self.b.ins().splat(ty, zero);
        for (lane, address) in self.lane_addresses(access).into_iter().enumerate() {
            let element = element(self.b, address, 0);
            vector = self.b.ins().insertlane(vector, element, lane as u8);
        }
        let mask = access.mask.map(|mask| self.get(mask, ty));
        mask.map_or(vector, |mask| self.b.ins().band(vector, mask))
    }

    fn store_as_given(&mut self, access: &Access, value: ir::Value) {
        let (size, lane) = (access.dtype.size() as u8, access.lane.bytes() as u8);
        if let (Stride::Unit, None) = (access.stride, access.mask) {
            let (base, mut value) = (self.get(access.address.base, I64), self.get(value, F32X4));
            if let Some(packed) = Self::packed_type(access) {
                let source = |byte: u8| (byte / size * lane + byte % size) % BYTES as u8;
                let bytes = self.shuffle_bytes(value, value, source);
                let whole = packed.by(BYTES as u32 / packed.bytes()).expect("it divides a vector");
                let bytes = self.cast(bytes, whole);
                value = self.b.ins().extractlane(bytes, 0);
            }
            self.b.ins().store(ACCESS, value, base, access.address.offset);
            return;
        }
        let vector = self.get(value, integers(access.lane));
        let lanes = if access.stride == Stride::Zero { 1 } else { BYTES as u8 / lane };
        for (lane, address) in (0..lanes).zip(self.lane_addresses(access)) {
            let element = self.b.ins().extractlane(vector, lane);
            let ty = integers(Width::of(access.dtype)).lane_type();
            let element = resize(self.b, element, false, ty);
            self.b.ins().store(ACCESS, element, address, 0);
        }
    }
}
