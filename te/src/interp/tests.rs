use super::*;
use crate::{CompareOp, Element, Expr, Reducer, Var, compute, f16, placeholder, procedure, reduce};

fn extents(shape: &[usize]) -> Vec<Index> {
    shape.iter().map(|&extent| extent.into()).collect()
}

fn input(array: &Array) -> Tensor {
    placeholder("x", &extents(array.shape()), array.dtype())
}

fn counting(shape: &[usize]) -> Array {
    Array::from_fn(DType::I32, shape, |position| (position as i32 % 17 - 8).into()).unwrap()
}

fn try_one<T: Element>(
    inputs: &[(&Tensor, &Array)],
    output: Tensor,
) -> Result<Vec<T>, InterpError> {
    let (tensors, arrays): (Vec<_>, Vec<_>) =
        inputs.iter().map(|&(t, a)| (t.clone(), a.clone())).unzip();
    let results = run(&Computation::new(&tensors, &[output]), &arrays, &Bindings::new())?;
    Ok(results[0].elements::<T>()?.into_owned())
}

#[test]
fn products_agree_with_plain_loops_whichever_axis_is_longest() {
    for [m, n, k] in
        [[700, 3, 2], [2, 700, 3], [3, 2, 700], [70, 60, 50], [1, 1, 1], [2, 3, 0], [0, 2, 2]]
    {
        let (left, right) = (counting(&[m, k]), counting(&[k, n]));
        let (a, b) = (input(&left), input(&right));
        let product =
            reduce("c", &extents(&[m, n]), DType::I32, Reducer::Sum, &[k.into()], |i, r| {
                a.at(&[i[0].clone(), r[0].clone()]) * b.at(&[r[0].clone(), i[1].clone()])
            });
        let (l, r) = (left.elements::<i32>().unwrap(), right.elements::<i32>().unwrap());
        let dot = |at: usize| (0..k).map(|p| l[at / n * k + p] * r[p * n + at % n]).sum::<i32>();
        let expected: Vec<_> = (0..m * n).map(dot).collect();
        assert_eq!(try_one::<i32>(&[(&a, &left), (&b, &right)], product).unwrap(), expected);
    }
}

#[test]
fn a_guard_reads_only_where_it_holds() {
    let array = Array::vector(vec![1i32, 2, 3]);
    let x = input(&array);
    // Padding, and a zero between neighbours as in a transposed convolution.
    let spread = compute("y", &extents(&[10]), DType::I32, |i| {
        let shifted = &i[0] - 2;
        let conditions = [shifted.clone(), -&shifted + 4, -shifted.modulo(2)];
        Expr::guard(&conditions, x.at(&[shifted.floor_div(2)]), Expr::constant(-1i32))
    });
    assert_eq!(
        try_one::<i32>(&[(&x, &array)], spread).unwrap(),
        [-1, -1, 1, -1, 2, -1, 3, -1, -1, -1]
    );
}

#[test]
fn reads_out_of_range_are_errors() {
    let (array, indices) = (counting(&[3, 4]), Array::vector(vec![2i64, 3]));
    let (x, which) = (input(&array), input(&indices));
    let shifted = compute("y", x.shape(), DType::I32, |i| x.at(&[i[0].clone(), &i[1] + 1]));
    let fault = try_one::<i32>(&[(&x, &array)], shifted).unwrap_err();
    assert!(matches!(fault, InterpError::OutOfBounds { axis: 1, coordinate: 4, .. }), "{fault}");
    for width in [1, 4] {
        let taken = compute("y", &extents(&[2, width]), DType::I32, |i| {
            x.at(&[Index::lookup(which.at(&i[..1]), 3), i[1].clone()])
        });
        let fault = try_one::<i32>(&[(&x, &array), (&which, &indices)], taken).unwrap_err();
        assert_eq!(fault, InterpError::IndexOutOfRange { index: 3, extent: 3 });
    }
}

#[test]
fn half_precision_is_summed_in_single_precision() {
    let array = Array::vector(vec![f16::ONE; 4096]);
    let x = input(&array);
    let sum = reduce("y", &[], DType::F16, Reducer::Sum, x.shape(), |_, r| x.at(r));
    assert_eq!(try_one::<f16>(&[(&x, &array)], sum).unwrap(), [f16::from_f32_const(4096.0)]);
}

#[test]
fn symbols_take_their_values_from_the_bindings() {
    let n = Var::named("n");
    let x = placeholder("x", &[Index::from(&n)], DType::I32);
    let reversed = compute("y", x.shape(), DType::I32, |i| x.at(&[Index::from(&n) - 1 - &i[0]]));
    let computation = Computation::new(&[x], &[reversed]);
    let inputs = [Array::vector(vec![1, 2, 3])];
    let results = run(&computation, &inputs, &[(n, 3)].into_iter().collect()).unwrap();
    assert_eq!(results, [Array::vector(vec![3, 2, 1])]);
    assert_eq!(
        run(&computation, &inputs, &Bindings::new()),
        Err(InterpError::Dimension("n".into()))
    );
}

#[test]
fn a_procedure_sees_its_own_stores() {
    let array = Array::vector(vec![0i32, 5, 0, 7]);
    let x = input(&array);
    let packed = procedure("pack", &[(extents(&[4]), DType::I32)], |nest, out| {
        let count = nest.variable("count", Expr::constant(0i64));
        nest.for_all(x.shape(), |nest, at| {
            nest.when(x.at(at).compare(CompareOp::Ne, 0), |nest| {
                nest.store(&out[0], &[Index::lookup(count.at(&[]), 4)], x.at(at));
                nest.store(&count, &[], count.at(&[]) + 1);
            });
        });
        nest.repeat_while(count.at(&[]).compare(CompareOp::Lt, 4), |nest| {
            nest.store(&out[0], &[Index::lookup(count.at(&[]), 4)], -count.at(&[]));
            nest.store(&count, &[], count.at(&[]) + 1);
        });
    });
    assert_eq!(try_one::<i32>(&[(&x, &array)], packed[0].clone()).unwrap(), [5, 7, -2, -3]);
}

#[test]
fn an_impossible_allocation_is_an_error() {
    let huge = compute("y", &extents(&[1 << 40, 1 << 20]), DType::F32, |_| Expr::constant(0f32));
    assert!(matches!(
        try_one::<f32>(&[], huge),
        Err(InterpError::Array(ArrayError::Memory { .. }))
    ));
}
