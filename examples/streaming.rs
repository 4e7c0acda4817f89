//! Three kernels that carry something along as they go, in public `te` alone: a blur whose rows
//! slide through a small buffer, a linear recurrence, and attention with an online softmax.
//!
//! Each is checked against plain loops and timed on one thread. `benches/versus_halide.py` sets the
//! first two beside Halide.

use std::time::{Duration, Instant};

use tenon::te::{self, Computation, Expr, Index, Kernel, Reducer, Schedule, Target, UnaryOp};
use tenon::{Array, DType, Error, Model, Options, named};

const TIMING: Duration = Duration::from_millis(500);
/// The keys whose scores are held at once.
const BLOCK: i64 = 256;

/// The mean of each 3 by 3 window, with the edges repeated.
pub fn blur() -> Computation {
    let image = te::placeholder("image", [named("height"), named("width")], DType::F32);
    let smoothed = |name, source: &te::Tensor, axis: usize| {
        te::compute(name, source.shape(), DType::F32, |i| {
            let neighbour = |step: i64| {
                let mut at = i.to_vec();
                at[axis] = (&i[axis] + step).minimum(&source.shape()[axis] - 1).maximum(0);
                source.at(&at)
            };
            (neighbour(-1) + neighbour(0) + neighbour(1)) * (1.0 / 3.0)
        })
    };
    let blurred = smoothed("blurred", &smoothed("rows", &image, 1), 0);
    Computation::new(&[image], &[blurred])
}

/// Strips of 32 rows, in each of which `rows` holds three rows and computes each once.
pub const BLUR_SLIDING: &str = "
    split blurred i0 32; parallel blurred i0o; vectorize blurred i1
    compute_at rows blurred i0i; store_at rows blurred i0o; vectorize rows i1";

/// Nine reads for each pixel, and no buffer.
pub const BLUR_INLINED: &str = "inline rows; parallel blurred i0; vectorize blurred i1";

/// `h = a * h + b` for each channel, from 0, with every step's `h` kept.
pub fn recurrence() -> Computation {
    let [a, b] = ["a", "b"]
        .map(|name| te::placeholder(name, [named("steps"), named("channels")], DType::F32));
    let zero = |_: &[Index]| [Expr::constant(0f32)];
    let h = te::scan("h", a.shape(), [DType::F32], 0, zero, |i, [h]| [a.at(i).mul_add(h, b.at(i))]);
    Computation::new(&[a, b], &h)
}

/// One step at a time, with the channels in vectors.
pub const RECURRENCE_BY_STEPS: &str = "vectorize h i1";

/// `softmax(q * k^T / sqrt(depth)) * v` for each head. A block of keys has a softmax of its own, as
/// its greatest score, the sum of its weights and its weighted values. Merging rescales the last two.
pub fn attention(heads: i64, length: i64, depth: i64) -> Computation {
    let [q, k, v] =
        ["q", "k", "v"].map(|name| te::placeholder(name, [heads, length, depth], DType::F32));
    let blocks = (length + BLOCK - 1) / BLOCK;
    // The last block may have room for more keys than there are.
    let of_key = |block: &Index, within: &Index, absent: f32, value: &dyn Fn(&Index) -> Expr| {
        let key = block * BLOCK + within;
        Expr::guard(&[-&key + (length - 1)], value(&key), Expr::constant(absent))
    };
    let keys = te::compute("keys", [heads, blocks, depth, BLOCK], DType::F32, |i| {
        of_key(&i[1], &i[3], 0.0, &|key| k.read([&i[0], key, &i[2]]) / (depth as f64).sqrt())
    });

    let each_block = |name, extent: i64, terms: i64, term: &dyn Fn(&[Index], &Index) -> Expr| {
        let shape = [heads, length, blocks, extent];
        te::reduce(name, shape, DType::F32, Reducer::Sum, [terms], |i, r| term(i, &r[0]))
    };
    let scores = each_block("scores", BLOCK, depth, &|i, r| {
        q.read([&i[0], &i[1], r]) * keys.read([&i[0], &i[2], r, &i[3]])
    });
    let score = |i: &[Index], within: &Index| {
        of_key(&i[2], within, f32::NEG_INFINITY, &|_| scores.read([&i[0], &i[1], &i[2], within]))
    };
    let rows = [heads, length, blocks];
    let greatest = te::reduce("greatest", rows, DType::F32, Reducer::MaxNumber, [BLOCK], |i, r| {
        score(i, &r[0])
    });
    let weights = te::compute("weights", scores.shape(), DType::F32, |i| {
        (score(i, &i[3]) - greatest.at(&i[..3])).unary(UnaryOp::Exp)
    });
    let total = te::reduce("total", rows, DType::F32, Reducer::Sum, [BLOCK], |i, r| {
        weights.at(&[i, r].concat())
    });
    let weighted = each_block("weighted", depth, BLOCK, &|i, r| {
        let value = of_key(&i[2], r, 0.0, &|key| v.read([&i[0], key, &i[3]]));
        weights.read([&i[0], &i[1], &i[2], r]) * value
    });

    let merge = |[top_a, total_a, sum_a]: [Expr; 3], [top_b, total_b, sum_b]: [Expr; 3]| {
        let top = top_a.maximum(&top_b);
        let [a, b] = [top_a, top_b].map(|own| (own - &top).unary(UnaryOp::Exp));
        [top, total_a * &a + total_b * &b, sum_a * a + sum_b * b]
    };
    // Minus infinity would not do: less itself, it is NaN.
    let nothing = [f32::MIN, 0.0, 0.0].map(Into::into);
    let [_, total, sum] = te::reduce_with("merged", q.shape(), nothing, merge, [blocks], |i, r| {
        let block = [&i[0], &i[1], &r[0]];
        [greatest.read(block), total.read(block), weighted.read([&i[0], &i[1], &r[0], &i[2]])]
    });
    let result = te::compute("result", q.shape(), DType::F32, |i| sum.at(i) / total.at(i));
    Computation::new(&[q, k, v], &[result])
}

/// A few queries at a time go through the blocks of keys, with both products in register tiles.
pub fn attention_by_blocks(target: &Target) -> String {
    let columns = target.lanes() * target.registers() / 8;
    let in_registers = |stage| {
        format!(
            "compute_at {stage} merged r0; tile {stage} i3 i1 {columns} 6
             reorder {stage} r0 i1i i3i; unroll {stage} i1i; vectorize {stage} i3i"
        )
    };
    let (weighted, scores) = (in_registers("weighted"), in_registers("scores"));
    format!(
        "split result i1 24; parallel result i0; vectorize result i2
         compute_at merged result i1o; reorder merged r0 i1 i2; vectorize merged i2
         {weighted}
         compute_at total merged r0; vectorize total r0
         compute_at weights merged r0; vectorize weights i3
         compute_at greatest merged r0; vectorize greatest r0
         {scores}
         compute_at keys result i0; split keys i2 4; reorder keys i3 i2i
         vectorize keys i3; unroll keys i2i"
    )
}

/// Compiles a computation under the steps of a text.
pub fn compile(computation: &Computation, steps: &str, options: &Options) -> Result<Kernel, Error> {
    let mut schedule = Schedule::new(computation)?;
    schedule.apply_text(steps)?;
    Kernel::compile(&schedule, options)
}

/// Numbers between -1 and 1 that look random. A kernel makes them, so they start on a cache line.
pub fn sample(shape: &[usize], seed: i64) -> Result<Array, Error> {
    let shape: Vec<Index> = shape.iter().map(|&extent| extent.into()).collect();
    let numbers = te::compute("numbers", &shape, DType::F32, |i| {
        let at = Expr::index(Index::flatten(i, &shape));
        ((&at + seed) * (at + 7 * seed) % 2003).cast(DType::F32) / 1002.0 - 1.0
    });
    Ok(compile(&Computation::new(&[], &[numbers]), "", &Options::new())?.run(&[])?.remove(0))
}

/// The results of plain loops, in `float64`.
pub mod plain {
    use tenon::Array;

    fn numbers(array: &Array) -> Vec<f64> {
        array.scalars().map(|number| number.to_f64()).collect()
    }

    /// As [`blur`](super::blur).
    pub fn blur(image: &Array) -> Vec<f64> {
        let (pixels, height, width) = (numbers(image), image.shape()[0], image.shape()[1]);
        let near = |at: usize, extent: usize| [at.saturating_sub(1), at, (at + 1).min(extent - 1)];
        let mean = |at: usize| {
            let row = |y: usize| near(at % width, width).map(|x| pixels[y * width + x]);
            near(at / width, height).into_iter().flat_map(row).sum::<f64>() / 9.0
        };
        (0..pixels.len()).map(mean).collect()
    }

    /// As [`recurrence`](super::recurrence).
    pub fn recurrence([a, b]: &[Array; 2]) -> Vec<f64> {
        let (channels, a, mut h) = (a.shape()[1], numbers(a), numbers(b));
        (channels..h.len()).for_each(|at| h[at] += a[at] * h[at - channels]);
        h
    }

    /// As [`attention`](super::attention).
    pub fn attention(inputs: &[Array; 3]) -> Vec<f64> {
        let (length, depth) = (inputs[0].shape()[1], inputs[0].shape()[2]);
        let [q, k, v] = inputs.each_ref().map(numbers);
        let attend = |(row, query): (usize, &[f64])| {
            let head = |all| <[f64]>::chunks(all, depth).skip(row / length * length).take(length);
            let dot = |key: &[f64]| key.iter().zip(query).map(|(a, b)| a * b).sum::<f64>();
            let weights: Vec<f64> =
                head(&k).map(|key| (dot(key) / (depth as f64).sqrt()).exp()).collect();
            let sum = |at: usize| head(&v).zip(&weights).map(|(v, w)| v[at] * w).sum::<f64>();
            (0..depth).map(|at| sum(at) / weights.iter().sum::<f64>()).collect::<Vec<_>>()
        };
        q.chunks(depth).enumerate().flat_map(attend).collect()
    }

    /// Panics unless `found` is `expected`, give or take the rounding of `float32`.
    pub fn assert_close(found: &Array, expected: &[f64]) {
        assert_eq!(found.len(), expected.len());
        for (at, (found, expected)) in numbers(found).into_iter().zip(expected).enumerate() {
            let allowed = 1e-5 * expected.abs().max(1.0);
            assert!((found - expected).abs() <= allowed, "{found} at {at} is not {expected}");
        }
    }
}

/// Checks `run`, and prints its best time.
fn report(
    name: &str,
    expected: &[f64],
    run: impl Fn() -> Result<Vec<Array>, Error>,
) -> Result<(), Error> {
    plain::assert_close(&run()?[0], expected);
    let (began, mut best) = (Instant::now(), Duration::MAX);
    while began.elapsed() < TIMING {
        let start = Instant::now();
        run()?;
        best = best.min(start.elapsed());
    }
    println!("{:9.4} ms  {name}", best.as_secs_f64() * 1e3);
    Ok(())
}

/// Run with `cargo run --release --example streaming`.
pub fn main() -> Result<(), Error> {
    let options = Options::new().threads(1);

    let image = [sample(&[1080, 1920], 1)?];
    let expected = plain::blur(&image[0]);
    for (name, steps) in [("blur, sliding", BLUR_SLIDING), ("blur, inlined", BLUR_INLINED)] {
        let kernel = compile(&blur(), steps, &options)?;
        report(name, &expected, || kernel.run(&image))?;
    }

    let kernel = compile(&recurrence(), RECURRENCE_BY_STEPS, &options)?;
    for steps in [2048, 16384] {
        let inputs = [sample(&[steps, 256], 2)?, sample(&[steps, 256], 3)?];
        report(&format!("recurrence, {steps}"), &plain::recurrence(&inputs), || {
            kernel.run(&inputs)
        })?;
    }

    let shape = [4, 1024, 64];
    let inputs = [sample(&shape, 4)?, sample(&shape, 5)?, sample(&shape, 6)?];
    let expected = plain::attention(&inputs);
    let steps = attention_by_blocks(&options.target()?);
    let kernel = compile(&attention(4, 1024, 64), &steps, &options)?;
    report("attention, online", &expected, || kernel.run(&inputs))?;
    let ty = "Tensor[(4, 1024, 64), float32]";
    let text = format!(
        "fn (%q: {ty}, %k: {ty}, %v: {ty}) {{
            matmul(nn.softmax(matmul(%q, transpose(%k, axes=[0, 2, 1])) * 0.125f, axis=-1), %v) }}"
    );
    let built_in = Model::parse(&text)?.compile(&options)?;
    report("attention, built in", &expected, || built_in.run(&inputs))
}
