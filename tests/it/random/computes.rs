//! Random reductions, scans and procedures with hostile indices, against arithmetic in 128 bits.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use tenon::te::{self, Computation, Expr, Index, Kernel, Reducer, Schedule};
use tenon::{Array, DType, Options, named, testing};

const HUGE: &[i64] = &[1 << 31, 1 << 32, 1 << 40, (1 << 62) - 1, 1 << 62, i64::MAX - 2, i64::MAX];
/// The terms of each element.
const TERMS: i64 = 2;

#[derive(Debug)]
enum Tree {
    Number(i64),
    /// The element, the term, and then the symbols `n`, `m` and `length`.
    Variable(usize),
    /// An element of the input, which counts from 1, as an index below 20.
    Lookup(Box<Tree>),
    Apply(u8, Box<Tree>, Box<Tree>),
}

/// Why an index has no value.
#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// A read is out of range.
    Outside,
    /// A divisor is not positive, or a number is too large even here.
    Undefined,
}

impl Tree {
    fn draw(rng: &mut StdRng, depth: u32, is_wild: bool) -> Tree {
        let part = |rng: &mut StdRng| Box::new(Tree::draw(rng, depth - 1, is_wild));
        match rng.random_range(if depth == 0 { 0..4 } else { 0..12 }) {
            0 if is_wild => Tree::Number(HUGE.choose(rng).unwrap() * [1, -1].choose(rng).unwrap()),
            0 | 1 => Tree::Number(rng.random_range(-2..10)),
            2 | 3 => Tree::Variable(*[0, 0, 0, 1, 2, 2, 3, 4].choose(rng).unwrap()),
            4 => Tree::Lookup(part(rng)),
            op => Tree::Apply(op - 5, part(rng), part(rng)),
        }
    }

    fn index(&self, variables: &[Index], x: &te::Tensor) -> Index {
        match self {
            Tree::Number(number) => (*number).into(),
            Tree::Variable(which) => variables[*which].clone(),
            Tree::Lookup(at) => Index::lookup(x.read([at.index(variables, x)]), 20),
            Tree::Apply(op, a, b) => {
                let (a, b) = (a.index(variables, x), b.index(variables, x));
                match op {
                    0 => a + b,
                    1 => a - b,
                    2 => a * b,
                    3 => a.floor_div(b),
                    4 => a.modulo(b),
                    5 => a.minimum(b),
                    _ => a.maximum(b),
                }
            }
        }
    }

    fn value(&self, variables: &[i128]) -> Result<i128, Fault> {
        match self {
            Tree::Number(number) => Ok((*number).into()),
            Tree::Variable(which) => Ok(variables[*which]),
            // Simplifying may drop a lookup whose value does not matter, and its check with it.
            Tree::Lookup(at) => {
                at.read(variables).ok().filter(|&value| value < 20).ok_or(Fault::Undefined)
            }
            Tree::Apply(op, a, b) => {
                let (a, b) = (a.value(variables)?, b.value(variables)?);
                let result = match op {
                    0 => a.checked_add(b),
                    1 => a.checked_sub(b),
                    2 => a.checked_mul(b),
                    3 => (b > 0).then(|| a.div_euclid(b)),
                    4 => (b > 0).then(|| a.rem_euclid(b)),
                    5 => Some(a.min(b)),
                    _ => Some(a.max(b)),
                };
                result.ok_or(Fault::Undefined)
            }
        }
    }

    /// The element of the input at this index.
    fn read(&self, variables: &[i128]) -> Result<i128, Fault> {
        let at = self.value(variables)?;
        (0..variables[4]).contains(&at).then_some(at + 1).ok_or(Fault::Outside)
    }
}

/// The sum over the terms of the input at `at`, where `condition` is at least 0.
#[derive(Debug)]
struct Program {
    at: Tree,
    condition: Option<Tree>,
    form: Form,
}

/// How the sum is written.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Reduction,
    /// As a reduction, with a window on its source that slides if it can.
    Sliding,
    /// As two results, whose difference it is.
    Combiner,
    /// As the last element of a scan, which starts from the first term.
    Scan,
    /// As a loop nest, which also adds to a buffer at `at`.
    Procedure,
}

impl Program {
    fn computation(&self) -> Computation {
        let x = te::placeholder("x", [named("length")], DType::I32);
        let place = |element: &Index, term: &Index| {
            let variables =
                [element.clone(), term.clone(), named("n"), named("m"), named("length")];
            let conditions = self.condition.iter().map(|tree| tree.index(&variables, &x));
            (self.at.index(&variables, &x), conditions.collect::<Vec<_>>())
        };
        let guarded =
            |conditions: &[Index], value: Expr| Expr::guard(conditions, value, Expr::constant(0));
        let count = [named("count")];
        let y = if self.form == Form::Procedure {
            let outputs = te::procedure("y", &[(count.to_vec(), DType::I32)], |nest, out| {
                let hits = nest.buffer("hits", x.shape(), DType::I32);
                nest.for_all(&[named("count"), TERMS.into()], |nest, i| {
                    let (at, conditions) = place(&i[0], &i[1]);
                    nest.when(guarded(&conditions, Expr::constant(1)).cast(DType::Bool), |nest| {
                        nest.store(&hits, std::slice::from_ref(&at), Expr::constant(1));
                        nest.store(&out[0], &i[..1], out[0].at(&i[..1]) + x.read([at]));
                    });
                });
            });
            outputs[0].clone()
        } else {
            let copy = te::compute("copy", x.shape(), DType::I32, |i| x.at(i));
            let term = |element: &Index, term: &Index| {
                let (at, conditions) = place(element, term);
                guarded(&conditions, copy.read([at]))
            };
            match self.form {
                Form::Combiner => {
                    let add = |[a, b]: [Expr; 2], [c, d]: [Expr; 2]| [a + c, b + d];
                    let terms = |i: &[Index], r: &[Index]| {
                        let term = term(&i[0], &r[0]);
                        [&term * 3, term * 2]
                    };
                    let [a, b] =
                        te::reduce_with("sums", &count, [0.into(); 2], add, [TERMS], terms);
                    te::compute("y", count, DType::I32, |i| a.at(i) - b.at(i))
                }
                Form::Scan => {
                    let shape = [(TERMS - 1).into(), named("count")];
                    let first = |i: &[Index]| [term(&i[0], &0.into())];
                    let [sums] = te::scan("sums", shape, [DType::I32], 0, first, |i, [sum]| {
                        [sum + term(&i[1], &(&i[0] + 1))]
                    });
                    te::compute("y", count, DType::I32, |i| {
                        sums.at(&[(TERMS - 2).into(), i[0].clone()])
                    })
                }
                _ => te::reduce("y", count, DType::I32, Reducer::Sum, [TERMS], |i, r| {
                    term(&i[0], &r[0])
                }),
            }
        };
        Computation::new(&[x], &[y])
    }

    fn expected(&self, count: i64, symbols: [i64; 3]) -> Result<Vec<i32>, Fault> {
        let term = |element: i64, term: i64| {
            let variables = [element, term, symbols[0], symbols[1], symbols[2]].map(i128::from);
            match self.condition.as_ref().map_or(Ok(0), |tree| tree.value(&variables))? {
                ..0 => Ok(0),
                _ => self.at.read(&variables).map(|value| value as i32),
            }
        };
        (0..count).map(|element| (0..TERMS).map(|r| term(element, r)).sum()).collect()
    }
}

/// Checks one program, and counts the runs that gave the right values.
fn check(seed: u64) -> usize {
    let rng = &mut StdRng::seed_from_u64(seed);
    let is_wild = rng.random_bool(0.5);
    let mut at = Tree::draw(rng, 3, is_wild);
    // These are what the prover takes to be in range.
    for op in [&[][..], &[4], &[6, 5]].choose(rng).unwrap().iter().copied() {
        let last = Tree::Apply(1, Tree::Variable(4).into(), Tree::Number(1).into());
        let bound = match op {
            4 => Tree::Variable(4),
            5 => last,
            _ => Tree::Number(0),
        };
        at = Tree::Apply(op, at.into(), bound.into());
    }
    let condition = rng.random_bool(0.4).then(|| Tree::draw(rng, 2, is_wild));
    let forms = [Form::Reduction, Form::Sliding, Form::Combiner, Form::Scan, Form::Procedure];
    let program = Program { at, condition, form: *forms.choose(rng).unwrap() };
    let options = Options::new().isa(*testing::host_isas().choose(rng).unwrap()).threads(1);
    let mut schedule = match Schedule::new(&program.computation()) {
        Ok(schedule) => schedule,
        Err(fault) => {
            assert!(is_wild && fault.to_string().contains("overflows"), "{seed}: {fault}");
            return 0;
        }
    };
    if program.form == Form::Sliding {
        let steps =
            ["compute_at copy y i0", "split y i0 4; compute_at copy y i0o; vectorize y i0i"];
        let mut sliding = schedule.clone();
        let applied =
            sliding.apply_text(&format!("{}; store_root copy", steps.choose(rng).unwrap()));
        if applied.is_ok() && Kernel::compile(&sliding, &options).is_ok() {
            schedule = sliding;
        }
    }
    te::automatic(&mut schedule, &options.target().unwrap()).unwrap();
    let kernel = Kernel::compile(&schedule, &options).unwrap();
    let agrees = |_: &usize| {
        let [n, m] = [(); 2].map(|()| match is_wild && rng.random_bool(0.4) {
            true => *HUGE.choose(rng).unwrap(),
            false => rng.random_range(0..5),
        });
        let [count, length] = [(); 2].map(|()| *[0, 1, 3, 10, 19].choose(rng).unwrap());
        let extents = [("n", n), ("m", m), ("count", count)].map(|(name, n)| (name, n as usize));
        let found =
            kernel.run_with(&[Array::vector((1..=length as i32).collect::<Vec<_>>())], &extents);
        let context = || format!("{seed}, {extents:?}, {length}: {program:?}\n{}", kernel.loops());
        match (found, program.expected(count, [n, m, length])) {
            (Ok(found), Ok(expected)) => {
                assert_eq!(found, [Array::vector(expected)], "{}", context());
                return true;
            }
            (Ok(_), Err(fault)) => assert!(fault == Fault::Undefined, "{}", context()),
            (Err(refusal), Ok(_)) => assert!(is_wild, "{refusal}\n{}", context()),
            (Err(_), Err(_)) => {}
        }
        false
    };
    (0..24).filter(agrees).count()
}

#[test]
fn a_random_compute_is_right_or_refused() {
    let numbers = super::numbers(0..2500);
    let count = numbers.end - numbers.start;
    let right: usize = numbers.into_par_iter().map(check).sum();
    assert!(right as u64 > 6 * count, "only {right} runs had values");
}

/// A loop was cut where a divisor of 0 put an edge, a clamp or a stride of 2^40 made a window that long, and
/// a tail's extent overflowed.
#[test]
fn computes_that_were_once_lowered_wrongly() {
    for seed in [21_238, 21_783, 139_328, 53_815, 241_061] {
        check(seed);
    }
}
