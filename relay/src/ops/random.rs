//! Random numbers. Each is a hash of a key and its position, so that it depends on no schedule.

use std::f64::consts::TAU;

use te::{Index, UnaryOp};

use crate::ops::prelude::*;

keywords! {
    /// The distributions.
    pub enum Distribution {
        /// Numbers drawn evenly from 0 up to, but not including, 1. Equal keys give equal numbers.
        Uniform = "random.uniform",
        /// Numbers drawn from the standard normal distribution. Equal keys give equal numbers.
        Normal = "random.normal",
    }
}

attributes! {
    /// A tensor of random numbers, decided by an `int64` key.
    pub struct Random = kind: Distribution {
        /// The result's shape.
        shape: Vec<Dim>,
        /// The result's element type, which must be a float.
        dtype: DType = DType::F32,
        /// Chooses among the streams that a key has. Unset, the seed that the program is compiled with, or 0 for a key that is made from `random.key`.
        seed: Option<i64> = None,
    }
}

attributes! {
    /// A new `int64` key each time that it is evaluated, in every run and every pass of a loop. With a
    /// seed, a model that is compiled again draws the same keys in the same runs. Calls that state one
    /// seed each draw the same sequence.
    pub struct RandomKey = "random.key" {
        /// Unset, the seed that the program is compiled with or, without that, one from the system.
        seed: Option<i64> = None,
    }
}

/// It has no compute: the evaluator draws its value.
impl Operator for RandomKey {
    fn relation(&self, _: &mut Solver) -> Related {
        Ok(TensorType::scalar(DType::I64).into())
    }

    fn is_random(&self) -> bool {
        true
    }
}

/// SplitMix64's increment, the odd number nearest to 2^64 over the golden ratio.
const GOLDEN_STEP: u64 = 0x9E37_79B9_7F4A_7C15;

/// SplitMix64's output function, in which every bit of `state` affects every bit of the result.
fn scramble(state: Expr) -> Expr {
    let folded = |word: Expr, shift: i64| &word ^ (&word >> shift);
    let state = folded(state, 30) * Expr::constant(0xBF58_476D_1CE4_E5B9u64);
    folded(folded(state, 27) * Expr::constant(0x94D0_49BB_1331_11EBu64), 31)
}

/// Number `position` of the stream that `key` starts: as many random bits as `dtype` holds exactly.
fn uniform(key: &Expr, position: Index, dtype: DType) -> Expr {
    let digits = match dtype.float_format() {
        Some(format) => format.mantissa_bits as i32 + 1,
        None if dtype == DType::F32 => 24,
        None => 53,
    };
    let offset = Expr::index(position + 1).cast(DType::U64) * Expr::constant(GOLDEN_STEP);
    let bits = scramble(scramble(key.clone()) + offset) >> i64::from(64 - digits);
    bits.cast(DType::I64).cast(dtype.arithmetic()) * 0.5f64.powi(digits)
}

impl Operator for Random {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.require_type(0, &TensorType::scalar(DType::I64))?;
        require!(self.dtype.is_float(), "dtype must be a float, but is {}", self.dtype);
        Ok(TensorType::new(&self.shape, self.dtype).into())
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let seed = scramble(Expr::constant(self.seed.unwrap_or(0) as u64));
        let (key, out) = (operands[0].at(&[]).cast(DType::U64) ^ seed, &results[0]);
        Ok(vec![te::compute("random", &out.shape, out.dtype, |i| {
            let position = Index::flatten(i, &out.shape);
            if self.kind == Distribution::Uniform {
                return uniform(&key, position, out.dtype);
            }
            // The Box-Muller transform.
            let [radius, turn] =
                [0, 1].map(|half| uniform(&key, &position * 2 + half, out.dtype.arithmetic()));
            ((-radius + 1.0).unary(UnaryOp::Log) * -2.0).unary(UnaryOp::Sqrt)
                * (turn * TAU).unary(UnaryOp::Cos)
        })])
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn is_random(&self) -> bool {
        true
    }
}

pub(super) fn register(registry: &mut Registry) {
    let random = |kind: Distribution| {
        Definition::new::<Random>(&format!("{}(key)", kind.keyword()))
            .doc(kind.doc())
            .not_differentiable("its operand is a key")
    };
    registry.add(
        Definition::new::<RandomKey>("random.key()")
            .not_differentiable("it has no operand")
            .has_type("", "random.uniform(random.key(), shape=[2])", "Tensor[(2), float32]"),
    );
    registry.add(
        random(Distribution::Uniform)
            // SplitMix64 from the state 0 starts with 0xE220A839... and 0x6E789E6A...
            .gives("random.uniform(0i64, shape=[2])", "[0.883311f, 0.431528f]")
            .gives("round(mean(random.uniform(7i64, shape=[100, 100])) * 10f)", "5f"),
    );
    registry.add(
        random(Distribution::Normal)
            .gives("round(mean(random.normal(7i64, shape=[100, 100])) * 10f) + 1f", "1f")
            .gives("round(mean(power(random.normal(7i64, shape=[100, 100]), 2f)) * 10f)", "10f"),
    );
}
