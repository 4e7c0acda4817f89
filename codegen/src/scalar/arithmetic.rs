//! The scalar semantics of `te`, in Cranelift's instructions. Rare operations call the table itself.

use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::types::{F32, F64, I32, I64};
use cranelift_codegen::ir::{
    AbiParam, ExtFuncData, ExternalName, InstBuilder, MemFlagsData, Signature, Type,
    UserExternalName, Value,
};
use cranelift_frontend::FunctionBuilder;
use tenon_runtime::kernel::Helper;
use tenon_te::{BinaryOp, CompareOp, DType, Expr, ExprKind, Scalar, UnaryOp};

use super::Translator;
use crate::codes::{self, Conversion};

pub fn machine_type(dtype: DType) -> Type {
    match dtype {
        DType::F32 => F32,
        DType::F64 => F64,
        _ => {
            Type::int_with_byte_size(dtype.size() as u16).expect("elements have 1, 2, 4 or 8 bytes")
        }
    }
}

/// An integer in another width, extended by its sign if it is `signed`.
pub fn resize(b: &mut FunctionBuilder, x: Value, signed: bool, to: Type) -> Value {
    match b.func.dfg.value_type(x).bits().cmp(&to.bits()) {
        std::cmp::Ordering::Equal => x,
        std::cmp::Ordering::Greater => b.ins().ireduce(to, x),
        std::cmp::Ordering::Less if signed => b.ins().sextend(to, x),
        std::cmp::Ordering::Less => b.ins().uextend(to, x),
    }
}

pub fn float_condition(op: CompareOp) -> FloatCC {
    match op {
        CompareOp::Eq => FloatCC::Equal,
        CompareOp::Ne => FloatCC::NotEqual,
        CompareOp::Lt => FloatCC::LessThan,
        CompareOp::Le => FloatCC::LessThanOrEqual,
        CompareOp::Gt => FloatCC::GreaterThan,
        _ => FloatCC::GreaterThanOrEqual,
    }
}

fn int_condition(op: CompareOp) -> IntCC {
    match op {
        CompareOp::Eq => IntCC::Equal,
        CompareOp::Ne => IntCC::NotEqual,
        CompareOp::Lt => IntCC::SignedLessThan,
        CompareOp::Le => IntCC::SignedLessThanOrEqual,
        CompareOp::Gt => IntCC::SignedGreaterThan,
        _ => IntCC::SignedGreaterThanOrEqual,
    }
}

/// The helpers for rare operations, which a function names by their positions here.
pub const HELPERS: [Helper; 2] = [Helper::Unary, Helper::Binary];
pub const HELPER_NAMESPACE: u32 = 1;

fn position<T: PartialEq>(list: &[T], item: T) -> usize {
    list.iter().position(|own| *own == item).expect("the list is complete")
}

impl Translator<'_, '_> {
    /// An operation that needs only the values of its operands.
    pub(super) fn operation(&mut self, expr: &Expr, operands: &[Value]) -> Value {
        let dtype = expr.dtype();
        match (expr.kind(), operands) {
            (ExprKind::Constant(value), _) => {
                let bits = self.b.ins().iconst(I64, value.bits() as i64);
                self.narrowed(bits, dtype)
            }
            (ExprKind::Unary(op, _), &[x]) => self.unary(*op, dtype, x),
            (ExprKind::Binary(op, ..), &[a, b]) => self.binary(*op, dtype, a, b),
            (ExprKind::Compare(op, first, _), &[a, b]) => match first.dtype() {
                dtype if dtype.is_float() => self.b.ins().fcmp(float_condition(*op), a, b),
                dtype if dtype.is_signed() => self.b.ins().icmp(int_condition(*op), a, b),
                _ => self.b.ins().icmp(int_condition(*op).unsigned(), a, b),
            },
            (ExprKind::MulAdd(..), &[a, b, c]) if dtype.is_float() && self.context.has_fma => {
                self.b.ins().fma(a, b, c)
            }
            (ExprKind::MulAdd(..), &[a, b, c]) => {
                let product = self.binary(BinaryOp::Mul, dtype, a, b);
                self.binary(BinaryOp::Add, dtype, product, c)
            }
            (ExprKind::Cast(from), &[x]) => self.cast(x, from.dtype(), dtype),
            (ExprKind::Reinterpret(_), &[x]) => self.bitcast(machine_type(dtype), x),
            (ExprKind::Decode(format, _), &[x]) => self.converted(codes::decoding(*format), x),
            (ExprKind::Encode(format, _), &[x]) => self.converted(codes::encoding(*format), x),
            (ExprKind::Select(..), &[condition, a, b]) => self.b.ins().select(condition, a, b),
            _ => unreachable!("indices, reads and guards are not operations"),
        }
    }

    /// The result of a conversion whose operand is `x`.
    pub(super) fn converted(
        &mut self,
        Conversion { operand, result }: Conversion,
        x: Value,
    ) -> Value {
        self.exprs.insert(operand.identity(), (operand, x));
        self.expr(&result)
    }

    fn bitcast(&mut self, to: Type, x: Value) -> Value {
        if self.b.func.dfg.value_type(x) == to {
            x
        } else {
            self.b.ins().bitcast(to, MemFlagsData::new(), x)
        }
    }

    pub(super) fn widened_bits(&mut self, x: Value, dtype: DType) -> Value {
        let bits = self.bitcast(machine_type(dtype).as_int(), x);
        resize(&mut self.b, bits, dtype.is_signed(), I64)
    }

    /// The inverse of [`widened_bits`](Self::widened_bits).
    fn narrowed(&mut self, bits: Value, dtype: DType) -> Value {
        let bits = resize(&mut self.b, bits, false, machine_type(dtype).as_int());
        self.bitcast(machine_type(dtype), bits)
    }

    fn call(&mut self, helper: Helper, op: usize, dtype: DType, operands: [Value; 2]) -> Value {
        let mut signature = Signature::new(self.context.config.default_call_conv);
        signature.params = vec![AbiParam::new(I64); 4];
        signature.returns.push(AbiParam::new(I64));
        let signature = self.b.import_signature(signature);
        let name = UserExternalName::new(HELPER_NAMESPACE, position(&HELPERS, helper) as u32);
        let name = ExternalName::User(self.b.func.declare_imported_user_function(name));
        let callee = self.b.import_function(ExtFuncData {
            name,
            signature,
            colocated: false,
            patchable: false,
        });
        let [op, operand_type] =
            [op, position(DType::ALL, dtype)].map(|number| self.b.ins().iconst(I64, number as i64));
        let [a, b] = operands.map(|operand| self.widened_bits(operand, dtype));
        let call = self.b.ins().call(callee, &[op, operand_type, a, b]);
        self.narrowed(self.b.inst_results(call)[0], dtype)
    }

    fn unary(&mut self, op: UnaryOp, dtype: DType, x: Value) -> Value {
        let ins = self.b.ins();
        match op {
            UnaryOp::Neg if dtype.is_float() => ins.fneg(x),
            UnaryOp::Neg => ins.ineg(x),
            UnaryOp::Abs if dtype.is_float() => ins.fabs(x),
            UnaryOp::Abs if dtype.is_signed() => ins.iabs(x),
            UnaryOp::Abs => x,
            UnaryOp::Not if dtype == DType::Bool => ins.bxor_imm_u(x, 1),
            UnaryOp::Not => ins.bnot(x),
            UnaryOp::Sqrt => ins.sqrt(x),
            UnaryOp::Floor => ins.floor(x),
            UnaryOp::Ceil => ins.ceil(x),
            UnaryOp::Trunc => ins.trunc(x),
            UnaryOp::RoundEven => ins.nearest(x),
            _ => self.call(Helper::Unary, position(UnaryOp::ALL, op), dtype, [x, x]),
        }
    }

    fn binary(&mut self, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
        use BinaryOp::*;
        let ins = self.b.ins();
        match (op, dtype.is_float(), dtype.is_signed()) {
            (Add, true, _) => ins.fadd(a, b),
            (Sub, true, _) => ins.fsub(a, b),
            (Mul, true, _) => ins.fmul(a, b),
            (Div, true, _) => ins.fdiv(a, b),
            (Min, true, _) => ins.fmin(a, b),
            (Max, true, _) => ins.fmax(a, b),
            (Add, ..) if dtype == DType::Bool => ins.bor(a, b),
            (Sub, ..) if dtype == DType::Bool => ins.bxor(a, b),
            (Add, ..) => ins.iadd(a, b),
            (Sub, ..) => ins.isub(a, b),
            (Mul, ..) => ins.imul(a, b),
            (Min, _, true) => ins.smin(a, b),
            (Min, ..) => ins.umin(a, b),
            (Max, _, true) => ins.smax(a, b),
            (Max, ..) => ins.umax(a, b),
            (And, ..) => ins.band(a, b),
            (Or, ..) => ins.bor(a, b),
            (Xor, ..) => ins.bxor(a, b),
            (Div | Rem, false, _) => self.divide_integers(op, dtype, a, b),
            (Shl | Shr, ..) => self.shift(op, dtype, a, b),
            _ => self.call(Helper::Binary, position(BinaryOp::ALL, op), dtype, [a, b]),
        }
    }

    /// The instructions trap on 0 and may on -1, so those divide by 1. Their quotient is the product.
    fn divide_integers(&mut self, op: BinaryOp, dtype: DType, a: Value, b: Value) -> Value {
        let (ty, is_signed) = (if dtype.size() == 8 { I64 } else { I32 }, dtype.is_signed());
        let [a, b] = [a, b].map(|x| resize(&mut self.b, x, is_signed, ty));
        let raised = self.b.ins().iadd_imm_s(b, i64::from(is_signed));
        let traps =
            self.b.ins().icmp_imm_s(IntCC::UnsignedLessThanOrEqual, raised, i64::from(is_signed));
        let one = self.b.ins().iconst(ty, 1);
        let divisor = self.b.ins().select(traps, one, b);
        let result = match (op, is_signed) {
            (BinaryOp::Rem, true) => self.b.ins().srem(a, divisor),
            (BinaryOp::Rem, false) => self.b.ins().urem(a, divisor),
            _ => {
                let ins = self.b.ins();
                let quotient = if is_signed { ins.sdiv(a, divisor) } else { ins.udiv(a, divisor) };
                let product = self.b.ins().imul(a, b);
                self.b.ins().select(traps, product, quotient)
            }
        };
        resize(&mut self.b, result, is_signed, machine_type(dtype))
    }

    /// Cranelift takes the count modulo the width.
    fn shift(&mut self, op: BinaryOp, dtype: DType, x: Value, count: Value) -> Value {
        let last = self.b.ins().iconst(machine_type(dtype), 8 * dtype.size() as i64 - 1);
        if op == BinaryOp::Shr && dtype.is_signed() {
            let count = self.b.ins().umin(count, last);
            return self.b.ins().sshr(x, count);
        }
        let shifted = if op == BinaryOp::Shl {
            self.b.ins().ishl(x, count)
        } else {
            self.b.ins().ushr(x, count)
        };
        let (fits, zero) = (
            self.b.ins().icmp(IntCC::UnsignedLessThanOrEqual, count, last),
            self.b.ins().iconst(machine_type(dtype), 0),
        );
        self.b.ins().select(fits, shifted, zero)
    }

    fn cast(&mut self, x: Value, from: DType, to: DType) -> Value {
        let result = machine_type(to);
        match (from.is_float(), to.is_float()) {
            _ if to == DType::Bool => {
                let zero = self.b.ins().iconst(I64, 0);
                let zero = self.narrowed(zero, from);
                if from.is_float() {
                    self.b.ins().fcmp(FloatCC::NotEqual, x, zero)
                } else {
                    self.b.ins().icmp(IntCC::NotEqual, x, zero)
                }
            }
            (false, false) => resize(&mut self.b, x, from.is_signed(), result),
            (true, true) if to == DType::F64 => self.b.ins().fpromote(result, x),
            (true, true) => self.b.ins().fdemote(result, x),
            (false, true) if from == DType::U64 => self.b.ins().fcvt_from_uint(result, x),
            (false, true) => {
                let wide = resize(&mut self.b, x, from.is_signed(), I64);
                self.b.ins().fcvt_from_sint(result, wide)
            }
            (true, false) if to.size() < 4 => {
                let [low, high] = [Scalar::lowest(to), Scalar::highest(to)]
                    .map(|bound| self.b.ins().iconst(I32, i64::from(bound.to_i64() as u32)));
                let whole = self.b.ins().fcvt_to_sint_sat(I32, x);
                let above = self.b.ins().smax(whole, low);
                let clamped = self.b.ins().smin(above, high);
                self.b.ins().ireduce(result, clamped)
            }
            (true, false) if to.is_signed() => self.b.ins().fcvt_to_sint_sat(result, x),
            (true, false) => self.b.ins().fcvt_to_uint_sat(result, x),
        }
    }
}
