//! Random extents, element types, tensors and operands.

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use tenon::{Array, DType, Scalar};

use super::program::{Naming, Program, Source, Value};

/// Adds a call in Relay text, formatted from the arguments, or ends the motif if it is refused.
macro_rules! call {
    ($g:ident, $rounding:ident, $($text:tt)*) => {{
        let text = format!($($text)*);
        $g.program.call($crate::random::rounding::Rounding::$rounding, text)?
    }};
}
pub(super) use call;

/// Around the widths of the vectors and the register tiles.
const LONG: &[usize] = &[7, 8, 9, 13, 15, 16, 17, 23, 24, 31, 32, 33, 47, 48, 63, 64, 65, 97, 130];

pub struct Generator {
    rng: Xoshiro256PlusPlus,
    pub program: Program,
    /// The share of elements that are NaN, infinite or at the ends of their type.
    special: f64,
    /// The share of extents that are 0.
    empty: f64,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let rng = Xoshiro256PlusPlus::seed_from_u64(!seed);
        let mut g = Self { rng, program: Program::default(), special: 0.0, empty: 0.0 };
        g.special = g.pick(&[0.0, 0.0, 0.0, 0.002, 0.02, 0.3]);
        g.empty = g.pick(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.1]);
        let named = g.pick(&[0.0, 0.0, 0.3, 1.0]);
        g.program.named =
            (0..300).filter(|&n| g.chance(if n == 1 { named / 4.0 } else { named })).collect();
        g.program.naming = g.pick(&[Naming::Everywhere, Naming::InInputs, Naming::ForEachInput]);
        g
    }

    pub fn reseed(&mut self, seed: u64) {
        self.rng = Xoshiro256PlusPlus::seed_from_u64(seed);
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// From `low` to `high`, both included.
    pub fn int(&mut self, low: i64, high: i64) -> i64 {
        self.rng.random_range(low..=high.max(low))
    }

    pub fn size(&mut self, low: usize, high: usize) -> usize {
        self.int(low as i64, high as i64) as usize
    }

    pub fn sizes(&mut self, count: usize, low: usize, high: usize) -> Vec<usize> {
        (0..count).map(|_| self.size(low, high)).collect()
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    /// One of the words, which are separated by spaces.
    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.pick(&words.split_whitespace().collect::<Vec<_>>())
    }

    pub fn flag(&mut self) -> &'static str {
        self.word("False True")
    }

    pub fn order(&mut self, rank: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..rank).collect();
        order.shuffle(&mut self.rng);
        order
    }

    pub fn axis(&mut self, x: &Value) -> Option<usize> {
        Some(self.size(0, x.rank().checked_sub(1)?))
    }

    /// At least one axis, if there is one.
    pub fn axes(&mut self, x: &Value) -> Vec<usize> {
        let count = self.size(1, x.rank());
        self.order(x.rank()).into_iter().take(count).collect()
    }

    pub fn short(&mut self) -> usize {
        if self.chance(self.empty) { 0 } else { self.pick(&[1, 1, 2, 2, 3, 3, 4, 5, 6]) }
    }

    pub fn extent(&mut self) -> usize {
        if self.chance(0.4) { self.short() } else { self.pick(LONG) }
    }

    pub fn shape(&mut self, rank: usize) -> Vec<usize> {
        let mut shape: Vec<usize> = (0..rank).map(|_| self.short()).collect();
        for axis in self.order(rank).into_iter().take(if rank < 4 { 2 } else { 1 }) {
            shape[axis] = self.extent();
        }
        shape
    }

    /// The types to choose from: now and then, the storage formats too.
    fn dtypes(&mut self) -> &'static [DType] {
        if self.chance(0.3) { DType::ALL } else { DType::COMMON }
    }

    pub fn dtype(&mut self) -> DType {
        let dtypes = self.dtypes();
        if self.chance(0.35) { DType::F32 } else { self.pick(dtypes) }
    }

    fn type_that(&mut self, suits: fn(DType) -> bool) -> DType {
        let dtypes: Vec<DType> = self.dtypes().iter().copied().filter(|&own| suits(own)).collect();
        self.pick(&dtypes)
    }

    pub fn float_type(&mut self) -> DType {
        match self.int(0, 19) {
            0 => DType::BF16,
            1..=5 => self.type_that(DType::is_float),
            _ => DType::F32,
        }
    }

    pub fn int_type(&mut self) -> DType {
        self.type_that(DType::is_int)
    }

    fn element(&mut self, dtype: DType, special: f64) -> Scalar {
        let is_special = self.chance(special);
        match dtype {
            DType::Bool => self.chance(0.6).into(),
            _ if dtype.is_float() && is_special => {
                let (least, most) = (Scalar::from_bits(dtype, 1), Scalar::highest_finite(dtype));
                let magnitudes =
                    [0.0, 0.5, 1.0, 2.5, 100.0, 3e9, 1e19, least.to_f64(), most.to_f64()];
                let magnitude = if self.chance(0.4) {
                    self.pick(&[f64::INFINITY, f64::NAN])
                } else {
                    self.pick(&magnitudes)
                };
                (self.pick(&[1.0, -1.0]) * magnitude).into()
            }
            _ if dtype.is_float() => self.rng.random_range(-2f64..2.0).into(),
            _ if is_special => {
                let any = Scalar::from(self.rng.random::<u64>());
                self.pick(&[Scalar::lowest(dtype), Scalar::highest(dtype), (-1).into(), any])
            }
            _ if dtype.size() == 1 && self.chance(0.7) => self.int(0, 255).into(),
            _ => self.int(if dtype.is_signed() { -9 } else { 0 }, 40).into(),
        }
    }

    /// An input or, with this probability, a weight.
    pub fn leaf(
        &mut self,
        weight: f64,
        dtype: DType,
        shape: &[usize],
        mut element: impl FnMut(&mut Self) -> Scalar,
    ) -> Value {
        let array = Array::from_fn(dtype, shape, |_| element(self)).unwrap();
        let source = if self.chance(weight) { Source::Weight } else { Source::Input };
        self.program.leaf(source, array)
    }

    pub fn input(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.leaf(0.03, dtype, shape, |g| g.element(dtype, g.special))
    }

    /// Usually a constant, and seldom with special values.
    pub fn weight(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let special = if self.chance(0.2) { self.special } else { 0.0 };
        self.leaf(0.8, dtype, shape, |g| g.element(dtype, special))
    }

    /// Scales, from 1/16 to 2.
    pub fn positive(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.leaf(0.9, dtype, shape, |g| g.rng.random_range(0.0625f64..2.0).into())
    }

    pub fn integers(&mut self, dtype: DType, shape: &[usize], low: i64, high: i64) -> Value {
        self.leaf(0.4, dtype, shape, |g| g.int(low, high).into())
    }

    /// Positions along an axis. Now and then, some are out of range.
    pub fn indices(&mut self, shape: &[usize], extent: usize) -> Value {
        let (dtype, beyond) =
            (self.pick(&[DType::I32, DType::I64]), self.pick(&[0, 0, 0, 0, 0, 1, 1 << 20]));
        let low = self.pick(&[0, -(extent as i64) - beyond]);
        self.integers(dtype, shape, low, extent as i64 - 1 + beyond)
    }

    /// A vector that is known when the program is compiled, or only when it runs.
    pub fn vector(&mut self, values: &[usize]) -> Value {
        let mut elements = values.iter();
        self.leaf(0.5, DType::I64, &[values.len()], |_| (*elements.next().unwrap() as i64).into())
    }

    pub fn number(&mut self, dtype: DType, value: f64) -> Value {
        self.leaf(1.0, dtype, &[], |_| value.into())
    }

    /// A number of the kind that rewrites look for.
    pub fn notable(&mut self, dtype: DType) -> Value {
        let value = self.pick(&[
            0.0,
            0.0,
            -0.0,
            1.0,
            1.0,
            -1.0,
            2.0,
            3.0,
            0.5,
            6.0,
            0.125,
            64.0,
            f64::INFINITY,
            f64::NAN,
        ]);
        self.number(dtype, value)
    }

    /// Usually the latest result that suits, so that calls form chains, or else an older value.
    pub fn earlier(&mut self, suits: impl Fn(&Value) -> bool) -> Option<Value> {
        let latest = self.program.results.last().cloned().filter(&suits);
        let all: Vec<Value> =
            self.program.values.iter().filter(|x| x.rank() > 0 && suits(x)).cloned().collect();
        latest
            .filter(|_| self.chance(0.85))
            .or_else(|| (!all.is_empty() && self.chance(0.7)).then(|| self.pick(&all)))
    }

    fn fresh(&mut self, dtype: DType) -> Value {
        let rank = self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5]);
        let shape = self.shape(rank);
        self.input(dtype, &shape)
    }

    pub fn any(&mut self) -> Value {
        let dtype = self.dtype();
        self.earlier(|_| true).unwrap_or_else(|| self.fresh(dtype))
    }

    pub fn float(&mut self) -> Value {
        let dtype = self.float_type();
        self.earlier(|x| x.dtype().is_float()).unwrap_or_else(|| self.fresh(dtype))
    }

    pub fn integer(&mut self) -> Value {
        let dtype = self.int_type();
        self.earlier(|x| x.dtype().is_int()).unwrap_or_else(|| self.fresh(dtype))
    }

    pub fn of(&mut self, dtype: DType) -> Value {
        self.earlier(|x| x.dtype() == dtype).unwrap_or_else(|| self.fresh(dtype))
    }

    pub fn exactly(&mut self, dtype: DType, shape: &[usize]) -> Value {
        self.earlier(|x| x.dtype() == dtype && x.shape() == shape)
            .unwrap_or_else(|| self.input(dtype, shape))
    }

    /// A shape that broadcasts to `shape`.
    pub fn within(&mut self, shape: &[usize]) -> Vec<usize> {
        let skipped = if self.chance(0.5) { 0 } else { self.size(0, shape.len()) };
        let collapsed = self.pick(&[0.0, 0.5]);
        shape[skipped..]
            .iter()
            .map(|&extent| if self.chance(collapsed) { 1 } else { extent })
            .collect()
    }

    /// A second operand for an element-wise call on `x`.
    pub fn partner(&mut self, x: &Value) -> Value {
        let shape = self.within(&x.shape());
        match self.int(0, 4) {
            0 => self.notable(x.dtype()),
            1 => self.weight(x.dtype(), &shape),
            2 => self.input(x.dtype(), &shape),
            _ => self.exactly(x.dtype(), &shape),
        }
    }
}
