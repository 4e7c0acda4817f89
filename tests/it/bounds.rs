//! Indices that safe code or a model can make, and that must not lead outside a buffer.

use tenon::te::{self, Computation, Expr, Index, Kernel, Reducer, Schedule};
use tenon::{Array, Backend, DType, Error, Options, named};

use crate::support::{assert_fails, assert_refused, parse, tensors};

fn run(x: &te::Tensor, y: te::Tensor, n: usize) -> Result<Vec<Array>, Error> {
    let mut schedule = Schedule::new(&Computation::new(std::slice::from_ref(x), &[y]))?;
    te::automatic(&mut schedule, &Options::new().target()?)?;
    let input = Array::vector((0..10).collect::<Vec<i32>>());
    Kernel::compile(&schedule, &Options::new())?.run_with(&[input], &[("n", n)])
}

#[test]
fn a_divisor_must_be_positive_where_it_is_evaluated() {
    let (x, n) = (te::placeholder("x", [10], DType::I32), named("n"));
    let cycle = te::compute("cycle", [&n], DType::I32, |i| x.at(i));
    let repeated = te::compute("y", [4], DType::I32, |i| cycle.read([i[0].modulo(&n)]));
    assert_eq!(run(&x, repeated.clone(), 3).unwrap(), tensors("[0, 1, 2, 0]"));
    assert_fails(run(&x, repeated, 0), "would divide an index by n");

    let guarded = te::compute("y", [2], DType::I32, |i| {
        Expr::guard(&[&n - 1], cycle.read([i[0].modulo(&n)]), Expr::constant(7))
    });
    assert_eq!(run(&x, guarded, 0).unwrap(), tensors("[7, 7]"));

    let written = te::procedure("y", &[(vec![n.clone()], DType::I32)], |nest, out| {
        nest.for_each(4, |nest, j| nest.store(&out[0], &[j.modulo(&n)], x.read([j])));
    });
    assert_eq!(run(&x, written[0].clone(), 3).unwrap(), tensors("[3, 1, 2]"));
    assert_fails(run(&x, written[0].clone(), 0), "an axis of extent 0");
}

#[test]
fn an_index_must_not_wrap() {
    let x = te::placeholder("x", [10], DType::I32);
    let clamped = te::compute("y", [4], DType::I32, |i| x.read([(&i[0] * named("n")).minimum(9)]));
    assert_eq!(run(&x, clamped.clone(), 1 << 60).unwrap(), tensors("[0, 9, 9, 9]"));
    assert_fails(run(&x, clamped, 1 << 62), "overflows 64 bits");

    let absurd = Index::from(i64::MAX) + 1 - i64::MAX;
    assert_fails(run(&x, te::compute("y", [1], DType::I32, |_| x.read([absurd])), 0), "overflows");
}

#[test]
fn pad_widths_that_cancel_are_still_limited() {
    let pad = |width: &str| {
        format!(
            r#"fn (%x: Tensor[(n, 1), uint8]) {{
                nn.pad(%x, pad_width=[[-{width}, {width}], [0, 0]], pad_mode="edge") }}"#
        )
    };
    assert_refused(&pad("9223372036854775805"), "[[1u8], [2u8], [3u8], [4u8]]", "past the limit");
    let grown = parse(
        r#"fn (%x: Tensor[(n), uint8], %y: Tensor[(m, 0), uint8]) {
            nn.pad(%x, pad_width=[[0 - m * m, m * m]], pad_mode="edge") }"#,
    );
    let inputs =
        [Array::vector(vec![1u8, 2]), Array::from_vec::<u8>(&[1 << 32, 0], vec![]).unwrap()];
    for backend in [Backend::Jit, Backend::Interpreter] {
        assert!(grown.compile(&Options::new().backend(backend)).unwrap().run(&inputs).is_err());
    }
}

#[test]
fn extents_and_variables_keep_to_their_scopes() {
    let x = te::placeholder("x", [10], DType::I32);
    let from_data = Index::lookup(x.read([3]), 10);
    let sum = te::reduce("y", [1], DType::I32, Reducer::Sum, [&from_data], |_, r| x.at(r));
    assert_fails(run(&x, sum, 0), "depends on an axis or on data");

    let doubled = te::compute("doubled", [10], DType::I32, |i| x.at(i) * 2);
    let bounded = Index::lookup(x.read([1]), Index::lookup(doubled.read([2]), 10));
    let element = te::compute("y", [1], DType::I32, |_| x.read([bounded]));
    assert_eq!(run(&x, element, 0).unwrap(), tensors("[1]"));

    let escaped = te::procedure("y", &[(Vec::new(), DType::I32)], |nest, out| {
        let mut inner = None;
        nest.for_each(named("n"), |nest, j| inner = Some(nest.variable("last", x.read([j]))));
        nest.store(&out[0], &[], inner.unwrap().at(&[]));
    });
    assert_fails(run(&x, escaped[0].clone(), 0), "uses `last` outside the block that made it");
}

#[test]
fn a_product_of_many_sums_is_not_multiplied_out() {
    let names: Vec<String> = (0..24).map(|axis| format!("n{axis}")).collect();
    let widths = vec!["[0, 1]"; 24].join(", ");
    let model = parse(&format!(
        "fn (%x: Tensor[({}), int8]) {{ sum(nn.pad(%x, 0i8, pad_width=[{widths}])) }}",
        names.join(", ")
    ));
    let x = Array::from_vec::<i8>(&[0; 24], vec![]).unwrap();
    assert_eq!(model.compile(&Options::new()).unwrap().run(&[x]).unwrap(), tensors("0i8"));
}
