//! Takes a matrix product from naive loops to the speed of the built-in one, a few steps at a time.
//!
//! The computation never changes, and the side of the matrices is known only when it is called.

use std::time::{Duration, Instant};

use tenon::te::{self, Computation, Kernel, Reducer, Schedule, Target};
use tenon::{Array, DType, Error, Model, Options, named};

const SIDE: usize = 768;
const TIMING: Duration = Duration::from_millis(500);

/// `c[i0, i1]` is the sum over `r0` of `a[i0, r0] * b[r0, i1]`.
pub fn product() -> Computation {
    let n = named("n");
    let [a, b] = ["a", "b"].map(|name| te::placeholder(name, [&n, &n], DType::F32));
    let c = te::reduce("c", [&n, &n], DType::F32, Reducer::Sum, [&n], |i, r| {
        a.read([&i[0], &r[0]]) * b.read([&r[0], &i[1]])
    });
    Computation::new(&[a, b], &[c])
}

/// Ever faster schedules, each as its idea and its steps.
pub fn schedules(target: &Target) -> Vec<(&'static str, String)> {
    // Six rows of sums, a row of `b` and an element of `a` fill the registers.
    let columns = target.lanes() * target.registers() / 8;
    let tiles = format!(
        "cache_write c; split c i0 6; split c i1 {columns}; reorder c i1o i0o i0i i1i; vectorize c i1i\n\
         compute_at c_local c i0o; reorder c_local r0 i0 i1; unroll c_local i0; vectorize c_local i1"
    );
    let panels =
        format!("{tiles}\ncache_read c_local b; compute_at b_copy c i1o; vectorize b_copy i1");
    vec![
        ("the naive nest", String::new()),
        ("walk along the rows of b", "reorder c r0 i1".into()),
        ("use vectors", "reorder c r0 i1; vectorize c i1".into()),
        ("sum a tile in registers", tiles),
        ("copy a panel of b into the cache", panels.clone()),
        ("give each thread its panels", format!("{panels}\nparallel c i1o")),
    ]
}

/// The result of `run`, and its best speed in GFLOP/s.
fn measure(run: impl Fn() -> Result<Vec<Array>, Error>) -> Result<(Vec<Array>, f64), Error> {
    let (results, began, mut best) = (run()?, Instant::now(), Duration::MAX);
    while began.elapsed() < TIMING {
        let start = Instant::now();
        run()?;
        best = best.min(start.elapsed());
    }
    Ok((results, 2.0 * SIDE.pow(3) as f64 / best.as_secs_f64() / 1e9))
}

/// Run with `cargo run --release --example matmul`.
pub fn main() -> Result<(), Error> {
    let options = Options::new();
    // Sums of small whole numbers are exact in any order.
    let matrix =
        |period| Array::from_fn(DType::F32, &[SIDE, SIDE], |at| ((at % period) as f32).into());
    let inputs = [matrix(7)?, matrix(11)?];

    let text = "fn (%a: Tensor[(n, n), float32], %b: Tensor[(n, n), float32]) { matmul(%a, %b) }";
    let built_in = Model::parse(text)?.compile(&options)?;
    let (expected, goal) = measure(|| built_in.run(&inputs))?;

    let mut shown = String::new();
    for (idea, steps) in schedules(&options.target()?) {
        let mut schedule = Schedule::new(&product())?;
        schedule.apply_text(&steps)?;
        let kernel = Kernel::compile(&schedule, &options)?;
        let (results, speed) = measure(|| kernel.run(&inputs))?;
        assert!(results == expected);
        println!("{speed:6.1} GFLOP/s  {idea}");
        for line in steps.lines().filter(|line| !shown.lines().any(|old| old == *line)) {
            println!("{:18}{line}", "");
        }
        shown = steps;
    }
    println!("{goal:6.1} GFLOP/s  the built-in product");
    Ok(())
}
