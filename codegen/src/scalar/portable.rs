//! Vector blocks in Cranelift's own 128-bit vectors.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F32X4, I8X16, I16X8, I32, I32X4, I64};
use cranelift_codegen::ir::{
    Endianness, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_frontend::FunctionBuilder;

use super::arithmetic::{float_condition, machine_type};
use super::{ACCESS, block_arguments};
use crate::vector::ir::{
    self, Access, Binary, Block, Carried, Class, Compare, Inst, Logic, Op, Stride, Unary,
};

const LANES: u8 = 4;

/// Appends the block to the function being built.
pub fn inline(b: &mut FunctionBuilder, block: &Block, arguments: &[Value], has_fma: bool) {
    let slot = b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
    let dummy = b.ins().stack_addr(I64, slot, 0);
    Inliner { b, block, arguments, has_fma, dummy, values: vec![None; block.values.len()] }
        .insts(&block.body);
}

struct Inliner<'a, 'f> {
    b: &'a mut FunctionBuilder<'f>,
    block: &'a Block,
    arguments: &'a [Value],
    has_fma: bool,
    /// Where the lanes that are masked off load and store, so that no branch is needed.
    dummy: Value,
    values: Vec<Option<Value>>,
}

impl Inliner<'_, '_> {
    fn cast(&mut self, value: Value, to: Type) -> Value {
        if self.b.func.dfg.value_type(value) == to {
            return value;
        }
        self.b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn get(&mut self, value: ir::Value, as_type: Type) -> Value {
        let made = match self.block.constant(value) {
            Some(lanes) => {
                let constant =
                    self.b.func.dfg.constants.insert(bytemuck::cast_slice::<u32, u8>(lanes).into());
                self.b.ins().vconst(as_type, constant)
            }
            None => self.values[value.0 as usize].expect("a value is defined before it is used"),
        };
        self.cast(made, as_type)
    }

    fn insts(&mut self, body: &[Inst]) {
        for inst in body {
            match inst {
                Inst::Define(value) => {
                    self.values[value.0 as usize] = Some(self.define(self.block.op(*value)))
                }
                Inst::Store(access, value) => self.store(access, *value),
                Inst::Prefetch(_) => {}
                Inst::Loop { count, carried, body } => self.counted_loop(*count, carried, body),
            }
        }
    }

    fn counted_loop(&mut self, count: ir::Value, carried: &[Carried], body: &[Inst]) {
        let [head, after] = [(); 2].map(|()| self.b.create_block());
        let type_of = |own: &Carried| {
            if self.block.class(own.current) == Class::Scalar { I64 } else { F32X4 }
        };
        let types: Vec<Type> = carried.iter().map(type_of).collect();
        for (own, &ty) in carried.iter().zip(&types) {
            self.values[own.current.0 as usize] = Some(self.b.append_block_param(head, ty));
            self.values[own.result.0 as usize] = Some(self.b.append_block_param(after, ty));
        }
        let left = self.b.append_block_param(head, I64);
        let continue_with = |this: &mut Self, left: Value, field: fn(&Carried) -> ir::Value| {
            let values: Vec<Value> =
                carried.iter().zip(&types).map(|(own, &ty)| this.get(field(own), ty)).collect();
            let more = this.b.ins().icmp_imm_s(IntCC::SignedGreaterThan, left, 0);
            let again = block_arguments(&[&values[..], &[left]].concat());
            this.b.ins().brif(more, head, &again, after, &block_arguments(&values));
        };
        let count = self.get(count, I64);
        continue_with(self, count, |own| own.initial);
        self.b.switch_to_block(head);
        self.insts(body);
        let fewer = self.b.ins().iadd_imm_s(left, -1);
        continue_with(self, fewer, |own| own.next);
        self.b.switch_to_block(after);
    }

    fn define(&mut self, op: &Op) -> Value {
        match *op {
            Op::Argument(position) => self.arguments[position],
            Op::Integer(value) => self.b.ins().iconst(I64, value),
            Op::Add(a, b) => {
                let [a, b] = [a, b].map(|x| self.get(x, I64));
                self.b.ins().iadd(a, b)
            }
            Op::AddImmediate(a, b) => {
                let a = self.get(a, I64);
                self.b.ins().iadd_imm_s(a, i64::from(b))
            }
            Op::Saturate(a) => {
                let (a, [low, high]) = (
                    self.get(a, I64),
                    [-1 << 30, 1 << 30].map(|bound: i64| self.b.ins().iconst(I64, bound)),
                );
                let above = self.b.ins().smax(a, low);
                self.b.ins().smin(above, high)
            }
            Op::Broadcast(a) => {
                let a = self.get(a, I64);
                let lane = self.b.ins().ireduce(I32, a);
                self.b.ins().splat(I32X4, lane)
            }
            Op::Load(ref access) => self.load(access),
            Op::LoadQuads(ref addresses) => {
                let base = self.get(addresses[0].base, I64);
                self.b.ins().load(F32X4, ACCESS, base, addresses[0].offset)
            }
            Op::Unary(op, a) => self.unary(op, a),
            Op::Binary(op, a, b) => self.binary(op, a, b),
            Op::MulAdd(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|x| self.get(x, F32X4));
                if self.has_fma {
                    return self.b.ins().fma(a, b, c);
                }
                let product = self.b.ins().fmul(a, b);
                self.b.ins().fadd(product, c)
            }
            Op::Compare(op, a, b) => {
                let integers = matches!(op, Compare::Equal | Compare::Greater);
                let [a, b] = [a, b].map(|x| self.get(x, if integers { I32X4 } else { F32X4 }));
                match op {
                    Compare::Float(op) => self.b.ins().fcmp(float_condition(op), a, b),
                    Compare::Unordered => self.b.ins().fcmp(FloatCC::Unordered, a, b),
                    Compare::Equal => self.b.ins().icmp(IntCC::Equal, a, b),
                    Compare::Greater => self.b.ins().icmp(IntCC::SignedGreaterThan, a, b),
                }
            }
            Op::Logic(Logic::And, a, b) => self.binary(Binary::And, a, b),
            Op::Logic(Logic::Or, a, b) => self.binary(Binary::Or, a, b),
            Op::Logic(Logic::Xor, a, b) => self.binary(Binary::Xor, a, b),
            Op::Select(mask, a, b) => {
                let [mask, a, b] = [mask, a, b].map(|x| self.get(x, I32X4));
                self.b.ins().bitselect(mask, a, b)
            }
            Op::Carried | Op::Constant(_) | Op::DotBytesAdd(..) => {
                unreachable!("no portable block defines {op:?}")
            }
        }
    }

    /// The lanes of `a`, numbered from 0, and of `b`, numbered from 4.
    fn shuffle(&mut self, a: Value, b: Value, lanes: [u8; 4]) -> Value {
        let bytes: Vec<u8> = lanes.iter().flat_map(|lane| 4 * lane..4 * lane + 4).collect();
        let control = self.b.func.dfg.immediates.push(bytes.into());
        let [a, b] = [a, b].map(|x| self.cast(x, I8X16));
        self.b.ins().shuffle(a, b, control)
    }

    fn unary(&mut self, op: Unary, a: ir::Value) -> Value {
        let (float, int) = (self.get(a, F32X4), self.get(a, I32X4));
        let ins = self.b.ins();
        match op {
            Unary::Sqrt => ins.sqrt(float),
            Unary::RoundEven => ins.nearest(float),
            Unary::Floor => ins.floor(float),
            Unary::Ceil => ins.ceil(float),
            Unary::Trunc => ins.trunc(float),
            Unary::IntToFloat => ins.fcvt_from_sint(F32X4, int),
            Unary::FloatToInt => ins.fcvt_to_sint_sat(I32X4, float),
            Unary::ShiftLeft(count) => ins.ishl_imm_u(int, i64::from(count)),
            Unary::ShiftRight(count) => ins.ushr_imm_u(int, i64::from(count)),
            Unary::ShiftRightSigned(count) => ins.sshr_imm_u(int, i64::from(count)),
            Unary::Swap(distance) => {
                self.shuffle(int, int, [0, 1, 2, 3].map(|lane| lane ^ distance))
            }
            Unary::FromHalf | Unary::ToHalf => {
                unreachable!("portable blocks leave float16 to scalar code")
            }
        }
    }

    fn binary(&mut self, op: Binary, a: ir::Value, b: ir::Value) -> Value {
        use Binary::*;
        let floats =
            matches!(op, FloatAdd | FloatSub | FloatMul | FloatDiv | FloatLesser | FloatGreater);
        let [a, b] = [a, b].map(|x| self.get(x, if floats { F32X4 } else { I32X4 }));
        let ins = self.b.ins();
        match op {
            FloatAdd => ins.fadd(a, b),
            FloatSub => ins.fsub(a, b),
            FloatMul => ins.fmul(a, b),
            FloatDiv => ins.fdiv(a, b),
            FloatLesser | FloatGreater => {
                let takes_first = if op == FloatLesser {
                    ins.fcmp(FloatCC::LessThan, a, b)
                } else {
                    ins.fcmp(FloatCC::LessThan, b, a)
                };
                let takes_first = self.cast(takes_first, F32X4);
                self.b.ins().bitselect(takes_first, a, b)
            }
            Add => ins.iadd(a, b),
            Sub => ins.isub(a, b),
            Mul => ins.imul(a, b),
            Min => ins.smin(a, b),
            Max => ins.smax(a, b),
            UnsignedMin => ins.umin(a, b),
            UnsignedMax => ins.umax(a, b),
            And => ins.band(a, b),
            Or => ins.bor(a, b),
            Xor => ins.bxor(a, b),
            DotPairs => {
                let halves = [a, b].map(|x| self.cast(x, I16X8));
                let (low, high) = (
                    halves.map(|x| self.b.ins().swiden_low(x)),
                    halves.map(|x| self.b.ins().swiden_high(x)),
                );
                let [low, high] = [low, high].map(|[a, b]| self.b.ins().imul(a, b));
                self.b.ins().iadd_pairwise(low, high)
            }
            InterleaveLow => self.shuffle(a, b, [0, 4, 1, 5]),
            InterleaveHigh => self.shuffle(a, b, [2, 6, 3, 7]),
            FloatScale => unreachable!("it is expanded for every instruction set but AVX-512"),
        }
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
        let mask = access.mask.map(|mask| self.get(mask, I32X4));
        let lane_address = |lane: u8| {
            let active = mask.map(|mask| self.b.ins().extractlane(mask, lane));
            let own =
                active.map_or(address, |active| self.b.ins().select(active, address, self.dummy));
            address = self.b.ins().iadd(address, step);
            own
        };
        (0..LANES).map(lane_address).collect()
    }

    fn load(&mut self, access: &Access) -> Value {
        let base = self.get(access.address.base, I64);
        match (access.stride, access.dtype.size(), access.mask) {
            (Stride::Unit, 4, None) => {
                return self.b.ins().load(F32X4, ACCESS, base, access.address.offset);
            }
            (Stride::Zero, 4, None) => {
                let element = self.b.ins().load(F32, ACCESS, base, access.address.offset);
                return self.b.ins().splat(F32X4, element);
            }
            _ => {}
        }
        let zero = self.b.ins().iconst(I32, 0);
        let mut vector = self.b.ins().splat(I32X4, zero);
        for (lane, address) in self.lane_addresses(access).into_iter().enumerate() {
            let element =
                self.b.ins().load(machine_type(access.dtype).as_int(), ACCESS, address, 0);
            let element = match access.dtype.size() {
                4 => element,
                _ if access.dtype.is_signed() => self.b.ins().sextend(I32, element),
                _ => self.b.ins().uextend(I32, element),
            };
            vector = self.b.ins().insertlane(vector, element, lane as u8);
        }
        let mask = access.mask.map(|mask| self.get(mask, I32X4));
        mask.map_or(vector, |mask| self.b.ins().band(vector, mask))
    }

    fn store(&mut self, access: &Access, value: ir::Value) {
        if let (Stride::Unit, 4, None) = (access.stride, access.dtype.size(), access.mask) {
            let (base, value) = (self.get(access.address.base, I64), self.get(value, F32X4));
            self.b.ins().store(ACCESS, value, base, access.address.offset);
            return;
        }
        let (vector, lanes) =
            (self.get(value, I32X4), if access.stride == Stride::Zero { 1 } else { LANES });
        for (lane, address) in (0..lanes).zip(self.lane_addresses(access)) {
            let element = self.b.ins().extractlane(vector, lane);
            let element = if access.dtype.size() == 4 {
                element
            } else {
                self.b.ins().ireduce(machine_type(access.dtype), element)
            };
            self.b.ins().store(ACCESS, element, address, 0);
        }
    }
}
