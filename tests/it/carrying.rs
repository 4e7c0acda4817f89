//! Scans, combiners, sliding windows and clamped edges: their values, their loops and their errors.

use tenon::te::{self, CompareOp, Computation, Expr, Index, Kernel, Schedule, UnaryOp};
use tenon::{Array, Backend, DType, Options, named, testing};

use crate::support::{assert_fails, parse, tensors};

fn compile(computation: &Computation, steps: &str) -> Result<Kernel, tenon::Error> {
    let mut schedule = Schedule::new(computation)?;
    schedule.apply_text(steps)?;
    Kernel::compile(&schedule, &Options::new())
}

#[track_caller]
fn assert_refused(computation: &Computation, steps: &str, words: &str) {
    assert_fails(compile(computation, steps), words);
}

/// Whether the kernel has vector blocks, where this processor can have any.
fn has_vectors(kernel: &Kernel) -> bool {
    let code = kernel.assembly().unwrap();
    testing::host_isas().len() == 1 || code.contains("ymm") || code.contains("zmm")
}

fn rows() -> te::Tensor {
    te::placeholder("x", [named("rows"), named("columns")], DType::F32)
}

/// Reduces each row of a matrix with the terms `(x, 1)`.
fn of_rows(identity: [f32; 2], combine: fn([Expr; 2], [Expr; 2]) -> [Expr; 2]) -> Computation {
    let x = rows();
    let terms = |i: &[Index], r: &[Index]| [x.read([&i[0], &r[0]]), Expr::constant(1)];
    let (shape, over) = x.shape().split_at(1);
    let results = te::reduce_with("y", shape, identity.map(Into::into), combine, over, terms);
    Computation::new(&[x], &results)
}

fn online_softmax([top_a, a]: [Expr; 2], [top_b, b]: [Expr; 2]) -> [Expr; 2] {
    let top = top_a.maximum(&top_b);
    let sum = a * (top_a - &top).unary(UnaryOp::Exp) + b * (top_b - &top).unary(UnaryOp::Exp);
    [top, sum]
}

#[test]
fn a_variance_takes_one_pass_however_its_terms_are_grouped() {
    let x = rows();
    let pool = |[n, mean, squares]: [Expr; 3], [m, other, more]: [Expr; 3]| {
        let (count, gap) = (&n + &m, other - &mean);
        let step = &gap * m / count.maximum(1.0);
        [count, mean + &step, squares + more + gap * step * n]
    };
    let terms =
        |i: &[Index], r: &[Index]| [Expr::constant(1), x.read([&i[0], &r[0]]), Expr::constant(0)];
    let (shape, over) = x.shape().split_at(1);
    let [count, _, squares] =
        te::reduce_with("moments", shape, [0f32.into(); 3], pool, over, terms);
    let variance = te::compute("variance", shape, DType::F32, |i| squares.at(i) / count.at(i));
    let computation = Computation::new(std::slice::from_ref(&x), &[variance]);
    let factored = "rfactor moments r0 50; vectorize moments_partial r0; vectorize moments r0";
    for steps in ["", "vectorize moments r0", "vectorize moments i0", factored] {
        let kernel = compile(&computation, steps).unwrap();
        assert!(steps.is_empty() || has_vectors(&kernel), "{steps}");
        for n in [1, 3, 101] {
            // The variance of n whole numbers in a row is (n^2 - 1) / 12, wherever they start.
            let input = Array::from_fn(DType::F32, &[2, n], |at| (1000.0 + at as f32).into());
            let expected = ((n * n - 1) as f32) / 12.0;
            for found in kernel.run(&[input.unwrap()]).unwrap()[0].elements::<f32>().unwrap().iter()
            {
                assert!((found - expected).abs() <= 1e-4 * expected, "{found} for {n}: {steps}");
            }
        }
    }
}

#[test]
fn terms_are_regrouped_only_if_the_combiner_seems_to_allow_it() {
    let first_of_ties: fn([Expr; 2], [Expr; 2]) -> _ = |[a, tag], [b, other]| {
        [a.maximum(&b), Expr::select(b.compare(CompareOp::Gt, a), other, tag)]
    };
    let midpoints: fn([Expr; 2], [Expr; 2]) -> _ = |[a, n], [b, m]| [(a + b) * 0.5, n + m];
    let sums: fn([Expr; 2], [Expr; 2]) -> _ = |[a, n], [b, m]| [a + b, n + m];
    let cases = [
        (of_rows([f32::MIN, 0.0], first_of_ties), "but the other way round"),
        (of_rows([0.0, 0.0], midpoints), "in order"),
        (of_rows([0.0, 5.0], sums), "its identity is not neutral: (0.0, 5.0) with"),
        (of_rows([f32::NEG_INFINITY, 0.0], online_softmax), "(-inf, 0.0) gives (-inf, NaN)"),
    ];
    let regrouping = ["vectorize y r0", "rfactor y r0 4", "split y r0 4; reorder y r0i r0o"];
    for (computation, words) in &cases {
        regrouping.iter().for_each(|steps| assert_refused(computation, steps, words));
        compile(computation, "split y r0 4; unroll y r0i; reorder y r0o i0; vectorize y i0")
            .unwrap();
    }
    for steps in regrouping {
        compile(&of_rows([f32::MIN, 0.0], online_softmax), steps).unwrap();
    }

    let mut schedule = Schedule::new(&cases[1].0).unwrap();
    te::automatic(&mut schedule, &Options::new().target().unwrap()).unwrap();
    let kernel = Kernel::compile(&schedule, &Options::new()).unwrap();
    assert_eq!(kernel.run(&tensors("[[8f, 4f, 6f]]")).unwrap(), tensors("([5f], [3f])"));
}

#[test]
fn a_bad_combiner_or_scan_is_named() {
    let wrong_type = of_rows([0.0; 2], |[a, n], [b, _]| [a + b, n.is_nan()]);
    assert_refused(
        &wrong_type,
        "",
        "stage `y` has a combiner that uses a_2[] != a_2[] of type bool",
    );
    let uses_extent =
        of_rows([0.0; 2], |[a, n], _| [a, n + Expr::index(named("k")).cast(DType::F32)]);
    assert_refused(&uses_extent, "", "uses k, which is neither one of its operands nor a number");

    let x = rows();
    let scan = |axis, step: &mut dyn FnMut(Expr) -> Expr| {
        let zero = |_: &[Index]| [Expr::constant(0)];
        let results = te::scan("y", x.shape(), [DType::F32], axis, zero, |_, [y]| [step(y)]);
        Computation::new(std::slice::from_ref(&x), &results)
    };
    assert_refused(&scan(2, &mut |y| y), "", "stage `y` scans along axis 2, but has rank 2");
    let through_a_stage = &mut |y| te::compute("inner", [1], DType::F32, |_| y).read([0]);
    assert_refused(&scan(0, through_a_stage), "", "stage `previous` is a placeholder");
}

/// Running sums down the columns, from twice the first row.
fn running_sums() -> Computation {
    let x = rows();
    let start = te::compute("start", &x.shape()[1..], DType::F32, |i| {
        x.at(&[0.into(), i[0].clone()]) * 2.0
    });
    let sums = te::scan("y", x.shape(), [DType::F32], 0, |i| [start.at(i)], |i, [y]| [y + x.at(i)]);
    Computation::new(&[x], &sums)
}

#[test]
fn a_scan_keeps_the_order_of_its_steps() {
    let scan = running_sums();
    for steps in ["vectorize y i0", "parallel y i0", "split y i0 2; reorder y i0i i0o"] {
        assert_refused(&scan, steps, "in `y`, each step along `i0` needs the one before");
    }
    assert_refused(&scan, "fuse y i0 i1", "a loop along a scan fuses only with another");
    assert_refused(&scan, "rfactor y i0 2", "`i0` is not a reduction loop");
    assert_refused(&scan, "cache_write y; inline y_local", "`y_local` is a scan");
    assert_refused(
        &scan,
        "compute_at start y i0",
        "`y` starts from `start`, outside the loop `i0`",
    );

    let steps = "tile y i1 i0 16 2; parallel y i1o; vectorize y i1i; compute_at start y i1o";
    let kernel = compile(&scan, steps).unwrap();
    assert!(has_vectors(&kernel));
    let sums = kernel.run(&tensors("[[1f, 2f], [3f, 4f], [5f, 6f]]")).unwrap();
    assert_eq!(sums, tensors("[[3f, 6f], [6f, 10f], [11f, 16f]]"));
    let no_first_row = kernel.run(&[Array::from_vec::<f32>(&[0, 2], vec![]).unwrap()]);
    assert!(no_first_row.unwrap_err().to_string().contains("`start` would read outside `x`"));
}

#[test]
fn scans_and_combiners_print() {
    let text = running_sums().to_string();
    assert!(
        text.ends_with("  y[i0, i1] = scan(i0) previous[i0, i1] + x[i0, i1]\n    from start[i1]\n"),
        "{text}"
    );
    let text = of_rows([0.0, 1.0], |[a, n], [b, m]| [a + b, n * m]).to_string();
    let definition = "  y[i0], y_2[i0] = combine(r0 < columns) x[i0, r0], 1.0\n    from 0.0, 1.0\n    \
                      by (a, a_2), (b, b_2) => a[] + b[], a_2[] * b_2[]\n";
    assert_eq!(text.matches(definition).count(), 1, "{text}");
}

/// `y` reads `roots`, which is worth storing, at `at(i, -1)` and `at(i, 1)`, kept inside.
fn stencil(at: fn(&[Index], i64) -> [Index; 2]) -> Computation {
    let x = rows();
    let roots = te::compute("roots", x.shape(), DType::F32, |i| x.at(i).unary(UnaryOp::Sqrt));
    let y = te::compute("y", x.shape(), DType::F32, |i| {
        let inside = |(at, extent): (&Index, &Index)| at.minimum(extent - 1).maximum(0);
        let read = |step| roots.read(at(i, step).iter().zip(x.shape()).map(inside));
        read(1) - read(-1)
    });
    Computation::new(&[x], &[y])
}

#[test]
fn a_window_must_slide_forwards_along_one_axis() {
    let down = stencil(|i, step| [&i[0] + step, i[1].clone()]);
    assert_refused(&down, "store_root roots", "use `compute_at` first");
    assert_refused(&down, "compute_at roots y i0; store_at roots y i1", "which must be around it");
    let slid = "compute_at roots y i0; store_root roots";
    assert_refused(&down, &format!("{slid}; parallel y i0"), "outside the parallel loop `i0`");
    assert_refused(
        &down,
        "compute_at roots y i1; store_root roots",
        "along axes 0 and 1 as `i0` runs",
    );
    let interleaved = "split y i0 4; reorder y i0i i0o; compute_at roots y i0o; store_root roots";
    assert_refused(&down, interleaved, "`i0i`");
    let up = stencil(|i, step| [named("rows") - &i[0] + step, i[1].clone()]);
    assert_refused(
        &up,
        slid,
        "illegal step `store_root roots`: the part of `roots` that is read does not slide on",
    );

    let squares = tensors("[[0f], [1f], [9f], [36f], [100f]]");
    let nested = "split y i0 2; compute_at roots y i0i; store_root roots";
    for steps in [slid, nested] {
        let kernel = compile(&down, steps).unwrap();
        assert!(kernel.loops().contains("with roots: float32[3, columns]"), "{}", kernel.loops());
        assert_eq!(kernel.run(&squares).unwrap(), tensors("[[1f], [3f], [5f], [7f], [4f]]"));
    }
}

#[test]
fn the_default_schedule_slides_a_stencil_of_a_large_stage() {
    let mut schedule = Schedule::new(&stencil(|i, step| [&i[0] + step, &i[1] + step])).unwrap();
    te::automatic(&mut schedule, &Options::new().target().unwrap()).unwrap();
    assert!(schedule.to_string().contains("store_at roots y"), "{schedule}");
    assert!(!Kernel::compile(&schedule, &Options::new()).unwrap().loops().contains("temporary"));
}

#[test]
fn the_interior_of_a_clamped_row_has_no_clamps() {
    let along = stencil(|i, step| [i[0].clone(), &i[1] + step]);
    for steps in ["vectorize y i1", "split y i1 8; vectorize y i1i"] {
        let kernel = compile(&along, &format!("inline roots; {steps}")).unwrap();
        let loops = kernel.loops();
        let lines: Vec<&str> = loops.lines().collect();
        let is_plain = |pair: &[&str]| pair[0].contains("vectorized") && !pair[1].contains("min(");
        assert!(lines.windows(2).any(is_plain) && has_vectors(&kernel), "{loops}");
        for width in 0..40 {
            let squares = Array::from_fn(DType::F32, &[1, width], |at| ((at * at) as f32).into());
            let steps =
                (0..width).map(|at| ((at + 1).min(width - 1) - at.saturating_sub(1)) as f32);
            let expected = Array::from_vec(&[1, width], steps.collect()).unwrap();
            assert_eq!(kernel.run(&[squares.unwrap()]).unwrap(), [expected]);
        }
    }
}

#[test]
fn extremes_are_found_among_ties_zeros_and_nans_in_any_lane() {
    let other_nan = f32::from_bits(0xffc0_1234);
    // The background, two equal extremes, and whether they are the greatest and the least.
    let cases = [
        (-1.0, [-0.0, 0.0], [true, false]),
        (1.0, [0.0, -0.0], [false, true]),
        (f32::INFINITY, [f32::NAN, other_nan], [true, true]),
        (f32::NEG_INFINITY, [other_nan, f32::NAN], [true, true]),
        (-2.0, [-1e-45, -1e-45], [true, false]),
    ];
    let searches = ["argmax", "argmin"].map(|name| {
        parse(&format!(
            r#"fn (%x: Tensor[(n), float32]) {{
                ({name}(%x), {name}(%x, select_last_index=True), {name}(cast(%x, dtype="float64")),
                 cast({name}(%x, dtype="int64"), dtype="int32")) }}"#
        ))
    });
    let compiled = testing::host_isas().into_iter().map(|isa| Options::new().isa(isa));
    for options in compiled.chain([Options::new().backend(Backend::Interpreter)]) {
        for (which, search) in searches.iter().enumerate() {
            let search = search.compile(&options).unwrap();
            for (background, extremes, _) in cases.iter().filter(|case| case.2[which]) {
                for [first, last] in [[0, 1], [7, 8], [5, 69], [33, 49], [68, 69]] {
                    let mut x = vec![*background; 70];
                    [x[first], x[last]] = *extremes;
                    let expected = tensors(&format!("({first}, {last}, {first}, {first})"));
                    assert_eq!(search.run(&[Array::vector(x)]).unwrap(), expected);
                }
            }
        }
    }
}
