//! Vector blocks in Cranelift's own 128-bit vectors.

mod byte_dots;
mod memory;

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32X4, F64X2, I8X16, I16X8, I32X4, I64};
use cranelift_codegen::ir::{
    Endianness, Function, InstBuilder, MemFlagsData, StackSlotData, StackSlotKind, Type, Value,
};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};

use super::arithmetic::{float_condition, resize};
use super::{ACCESS, Context, block_arguments};
use crate::vector::ir::{
    self, Binary, Block, Carried, Class, Compare, Inst, Logic, Op, Unary, Width,
};

const BYTES: usize = 16;

fn integers(width: Width) -> Type {
    let lane = Type::int(width.bits().into()).expect("it is the width of an integer");
    lane.by((BYTES / width.bytes()) as u32).expect("the lanes are a power of two")
}

fn floats(width: Width) -> Type {
    if width == Width::W64 { F64X2 } else { F32X4 }
}

/// Appends the block to the function being built.
pub fn inline(b: &mut FunctionBuilder, block: &Block, arguments: &[Value], context: &Context) {
    append(b, block, Arguments::Values(arguments), context);
}

/// Fills a function that takes the address of the block's arguments. It is to be compiled with no
/// optimisation, which keeps the block's order.
pub fn translate_block(function: &mut Function, block: &Block, context: &Context) {
    let mut frontend = FunctionBuilderContext::new();
    let mut b = FunctionBuilder::new(function, &mut frontend);
    let entry = b.create_block();
    b.append_block_params_for_function_params(entry);
    b.switch_to_block(entry);
    let table = b.block_params(entry)[0];
    append(&mut b, block, Arguments::Table(table), context);
    b.ins().return_(&[]);
    b.seal_all_blocks();
    b.finalize(context.config);
}

fn append(b: &mut FunctionBuilder, block: &Block, arguments: Arguments, context: &Context) {
    let slot = b.create_sized_stack_slot(StackSlotData::new(StackSlotKind::ExplicitSlot, 8, 3));
    let (dummy, values) = (b.ins().stack_addr(I64, slot, 0), vec![None; block.values.len()]);
    Inliner { b, block, arguments, context, dummy, values, halved: None }.insts(&block.body);
}

#[derive(Clone, Copy)]
enum Arguments<'a> {
    Values(&'a [Value]),
    /// Their address.
    Table(Value),
}

struct Inliner<'a, 'f> {
    b: &'a mut FunctionBuilder<'f>,
    block: &'a Block,
    arguments: Arguments<'a>,
    context: &'a Context<'a>,
    /// Where the lanes that are masked off load and store, so that no branch is needed.
    dummy: Value,
    values: Vec<Option<Value>>,
    /// The unsigned bytes that were last split into signed ones, in this run of instructions.
    halved: Option<(ir::Value, [Value; 2])>,
}

impl Inliner<'_, '_> {
    /// Whether the block is a function of its own, in which Cranelift will move and merge nothing.
    fn is_verbatim(&self) -> bool {
        matches!(self.arguments, Arguments::Table(_))
    }

    fn cast(&mut self, value: Value, to: Type) -> Value {
        if self.b.func.dfg.value_type(value) == to {
            return value;
        }
        self.b.ins().bitcast(to, MemFlagsData::new().with_endianness(Endianness::Little), value)
    }

    fn get(&mut self, value: ir::Value, as_type: Type) -> Value {
        let made = self.values[value.0 as usize].unwrap_or_else(|| {
            let lanes = self.block.constant(value).expect("all else is defined before it is used");
            let constant =
                self.b.func.dfg.constants.insert(bytemuck::cast_slice::<u32, u8>(lanes).into());
            self.b.ins().vconst(as_type, constant)
        });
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
                Inst::Loop { count, carried, body } => {
                    let constants = self.hoist_constants(body);
                    self.halved = None;
                    self.counted_loop(*count, carried, body);
                    self.halved = None;
                    constants.into_iter().for_each(|own| self.values[own.0 as usize] = None);
                }
            }
        }
    }

    /// Makes the constants of an innermost loop before it. Kept for longer, they would only be spilled.
    fn hoist_constants(&mut self, body: &[Inst]) -> Vec<ir::Value> {
        let mut constants = Vec::new();
        if self.is_verbatim() && !body.iter().any(|inst| matches!(inst, Inst::Loop { .. })) {
            let block = self.block;
            for inst in body {
                block.visit_uses(inst, &mut |value| {
                    if block.constant(value).is_some() && self.values[value.0 as usize].is_none() {
                        self.values[value.0 as usize] = Some(self.get(value, F32X4));
                        constants.push(value);
                    }
                });
            }
        }
        constants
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
            Op::Argument(position) => match self.arguments {
                Arguments::Values(values) => values[position],
                Arguments::Table(table) => {
                    self.b.ins().load(I64, ACCESS, table, 8 * position as i32)
                }
            },
            Op::Integer(value) => self.b.ins().iconst(I64, value),
            Op::Add(a, b) => {
                let [a, b] = [a, b].map(|x| self.get(x, I64));
                self.b.ins().iadd(a, b)
            }
            Op::AddImmediate(a, b) => {
                let a = self.get(a, I64);
                self.b.ins().iadd_imm_s(a, i64::from(b))
            }
            Op::Saturate(a, limit) => {
                let (a, [low, high]) = (
                    self.get(a, I64),
                    [-limit, limit].map(|bound| self.b.ins().iconst(I64, i64::from(bound))),
                );
                let above = self.b.ins().smax(a, low);
                self.b.ins().smin(above, high)
            }
            Op::Broadcast(width, a) => {
                let a = self.get(a, I64);
                let lane = resize(self.b, a, false, integers(width).lane_type());
                self.b.ins().splat(integers(width), lane)
            }
            Op::Load(ref access) => self.load(access),
            Op::LoadQuads(ref addresses) => {
                let base = self.get(addresses[0].base, I64);
                self.b.ins().load(F32X4, ACCESS, base, addresses[0].offset)
            }
            Op::Unary(op, width, a) => self.unary(op, width, a),
            Op::Binary(op, width, a, b) => self.binary(op, width, a, b),
            Op::MulAdd(width, a, b, c) => {
                let [a, b, c] = [a, b, c].map(|x| self.get(x, floats(width)));
                if self.context.has_fma {
                    return self.b.ins().fma(a, b, c);
                }
                let product = self.b.ins().fmul(a, b);
                self.b.ins().fadd(product, c)
            }
            Op::Compare(op, width, a, b) => {
                let are_whole = matches!(op, Compare::Equal | Compare::Greater);
                let ty = if are_whole { integers(width) } else { floats(width) };
                let [a, b] = [a, b].map(|x| self.get(x, ty));
                match op {
                    Compare::Float(op) => self.b.ins().fcmp(float_condition(op), a, b),
                    Compare::Unordered => self.b.ins().fcmp(FloatCC::Unordered, a, b),
                    Compare::Equal => self.b.ins().icmp(IntCC::Equal, a, b),
                    Compare::Greater => self.b.ins().icmp(IntCC::SignedGreaterThan, a, b),
                }
            }
            Op::Logic(Logic::And, a, b) => self.binary(Binary::And, Width::W32, a, b),
            Op::Logic(Logic::Or, a, b) => self.binary(Binary::Or, Width::W32, a, b),
            Op::Logic(Logic::Xor, a, b) => self.binary(Binary::Xor, Width::W32, a, b),
            Op::UpperMask(_) | Op::JoinMasks(..) => unreachable!("only AVX-512 has masks of bits"),
            Op::Select(_, mask, a, b) => {
                let [mask, a, b] = [mask, a, b].map(|x| self.get(x, I32X4));
                self.b.ins().bitselect(mask, a, b)
            }
            Op::DotBytesAdd(a, b, total) => self.dot_bytes_add(a, b, total),
            Op::Carried | Op::Constant(_) | Op::Pair(..) => {
                unreachable!("no portable block defines {op:?}")
            }
        }
    }

    /// The bytes of `a`, numbered from 0, and of `b`, numbered from 16.
    fn shuffle_bytes(&mut self, a: Value, b: Value, source: impl Fn(u8) -> u8) -> Value {
        let bytes: Vec<u8> = (0..BYTES as u8).map(source).collect();
        let control = self.b.func.dfg.immediates.push(bytes.into());
        let [a, b] = [a, b].map(|x| self.cast(x, I8X16));
        self.b.ins().shuffle(a, b, control)
    }

    /// The 32-bit lanes of `a`, numbered from 0, and of `b`, numbered from 4.
    fn shuffle(&mut self, a: Value, b: Value, lanes: [u8; 4]) -> Value {
        self.shuffle_bytes(a, b, |byte| 4 * lanes[usize::from(byte / 4)] + byte % 4)
    }

    fn unary(&mut self, op: Unary, width: Width, a: ir::Value) -> Value {
        use Unary::*;
        let x = self.get(
            a,
            match op {
                Sqrt | RoundEven | Floor | Ceil | Trunc | FloatToInt | DoubleToFloat => {
                    floats(width)
                }
                FloatToDouble => F32X4,
                SignExtend | ZeroExtend | IntToDouble => I32X4,
                _ => integers(width),
            },
        );
        let ins = self.b.ins();
        match op {
            Sqrt => ins.sqrt(x),
            RoundEven => ins.nearest(x),
            Floor => ins.floor(x),
            Ceil => ins.ceil(x),
            Trunc => ins.trunc(x),
            IntToFloat => ins.fcvt_from_sint(F32X4, x),
            FloatToInt => ins.fcvt_to_sint_sat(I32X4, x),
            ShiftLeft(count) => ins.ishl_imm_u(x, i64::from(count)),
            ShiftRight(count) => ins.ushr_imm_u(x, i64::from(count)),
            ShiftRightSigned(count) => ins.sshr_imm_u(x, i64::from(count)),
            Swap(distance) => self.shuffle_bytes(x, x, |byte| byte ^ distance),
            UpperHalf => self.shuffle(x, x, [2, 3, 2, 3]),
            SignExtend => ins.swiden_low(x),
            ZeroExtend => ins.uwiden_low(x),
            FloatToDouble => ins.fvpromote_low(x),
            IntToDouble => {
                let wide = ins.swiden_low(x);
                self.b.ins().fcvt_from_sint(F64X2, wide)
            }
            DoubleToFloat => ins.fvdemote(x),
            FromHalf | ToHalf | RoundToHalf => unreachable!("no portable block has {op:?}"),
        }
    }

    fn binary(&mut self, op: Binary, width: Width, a: ir::Value, b: ir::Value) -> Value {
        use Binary::*;
        let order = self.block.constant(a);
        let are_floats =
            matches!(op, FloatAdd | FloatSub | FloatMul | FloatDiv | FloatLesser | FloatGreater);
        let [a, b] =
            [a, b].map(|x| self.get(x, if are_floats { floats(width) } else { integers(width) }));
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
                let takes_first = self.cast(takes_first, floats(width));
                self.b.ins().bitselect(takes_first, a, b)
            }
            Add => ins.iadd(a, b),
            Sub => ins.isub(a, b),
            Mul => ins.imul(a, b),
            MulHigh => {
                let low = [a, b].map(|x| self.b.ins().uwiden_low(x));
                let high = [a, b].map(|x| self.b.ins().uwiden_high(x));
                let [low, high] = [low, high].map(|[a, b]| self.b.ins().imul(a, b));
                self.shuffle_bytes(low, high, |byte| byte / 2 * 4 + 2 + byte % 2)
            }
            MulLowWords => {
                let [a, b] = [a, b].map(|x| {
                    let words = self.shuffle(x, x, [0, 2, 0, 2]);
                    let words = self.cast(words, I32X4);
                    self.b.ins().uwiden_low(words)
                });
                self.b.ins().imul(a, b)
            }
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
            DotBytePairs => unreachable!("only blocks for x86 have it"),
            InterleaveLow => self.shuffle(a, b, [0, 4, 1, 5]),
            InterleaveHigh => self.shuffle(a, b, [2, 6, 3, 7]),
            Permute => {
                let order = order.expect("the order is a constant");
                self.shuffle(b, b, [0, 1, 2, 3].map(|lane| order[lane] as u8))
            }
            Blend(taken) => {
                self.shuffle(a, b, [0, 1, 2, 3].map(|lane| lane + 4 * (taken >> lane & 1)))
            }
            JoinHalves => self.shuffle(a, b, [0, 1, 4, 5]),
            LowWords => self.shuffle(a, b, [0, 2, 4, 6]),
            FloatScale | ShiftLeft | ShiftRight | ShiftRightSigned => {
                unreachable!("no portable block has {op:?}")
            }
        }
    }
}
