//! Kernels, rules and passes that users write.

use tenon::ir::{self, Builder, DataflowPattern as Pattern, NodeId, TypeError};
use tenon::ops::{Clip, ExpandDims, NanToNum, UnaryKind};
use tenon::rules::{Rule, Term};
use tenon::te::{self, Computation, Index, Kernel, Reducer, Schedule};
use tenon::testing::{self, RuleFault};
use tenon::{Array, Compiled, DType, Model, OptLevel, Options, Registry, TensorType, Type, named};

use crate::support::{assert_fails, parse, tensors};

fn compiled(inputs: &[te::Tensor], output: te::Tensor) -> Kernel {
    let mut schedule = Schedule::new(&Computation::new(inputs, &[output])).unwrap();
    te::automatic(&mut schedule, &Options::new().target().unwrap()).unwrap();
    Kernel::compile(&schedule, &Options::new()).unwrap()
}

#[test]
fn models_and_kernels_are_shared_between_threads() {
    fn is_shared<T: Send + Sync + 'static>() {}
    let _ = [is_shared::<Model>, is_shared::<Compiled>, is_shared::<Kernel>, is_shared::<Options>];
    let x = te::placeholder("x", [named("n")], DType::I64);
    let total = te::reduce("total", [1], DType::I64, Reducer::Sum, x.shape(), |_, r| x.at(r));
    let kernel = &compiled(&[x], total);
    std::thread::scope(|scope| {
        for n in (0..8).map(|thread| 1000 * thread) {
            scope.spawn(move || {
                let results = kernel.run(&[Array::vector((1..=n).collect::<Vec<i64>>())]).unwrap();
                assert_eq!(results, [Array::vector(vec![n * (n + 1) / 2])]);
            });
        }
    });
}

#[test]
fn a_kernel_refuses_inputs_that_do_not_fit() {
    let n = named("n");
    let [a, b] = ["a", "b"].map(|name| te::placeholder(name, [&n], DType::I32));
    let kernel =
        compiled(&[a.clone(), b.clone()], te::compute("c", [n], DType::I32, |i| a.at(i) + b.at(i)));
    assert_eq!(kernel.run(&tensors("([1, 2], [10, 20])")).unwrap(), tensors("[11, 22]"));
    assert_fails(kernel.run(&tensors("[1, 2]")), "takes 2 input(s)");
    assert_fails(kernel.run(&tensors("([1, 2], [1])")), "with n = 2");
    assert_fails(kernel.run(&tensors("([1], [1f])")), "must hold int32");
    assert_fails(kernel.run_with(&tensors("([1], [1])"), &[("n", 9)]), "with n = 9");
}

#[test]
fn no_kernel_reads_outside_its_buffers() {
    let x = te::placeholder("x", [named("n")], DType::I32);
    let reading = |at: &dyn Fn(&[Index]) -> Index| {
        let y = te::compute("y", [named("m")], DType::I32, |i| x.read([at(i)]));
        let kernel = compiled(std::slice::from_ref(&x), y);
        move |input: &str, m| kernel.run_with(&tensors(input), &[("m", m)])
    };
    let shifted = reading(&|i| &i[0] + 1);
    assert_eq!(shifted("[5, 6, 7]", 2).unwrap(), tensors("[6, 7]"));
    assert_fails(shifted("[5, 6, 7]", 3), "`y` would read outside `x`");
    assert_fails(shifted("[5]", usize::MAX), "too large");
    assert_fails(reading(&|i| &i[0] - 1)("[5, 6]", 1), "outside `x`");
    for factor in [1 << 40, 1 << 62, i64::MAX, i64::MIN] {
        assert!(reading(&|i| &i[0] * factor)("[5, 6]", 5).is_err(), "{factor}");
    }

    let chased = reading(&|i| Index::lookup(x.at(i), named("n")));
    assert_eq!(chased("[2, 0, 1]", 3).unwrap(), tensors("[1, 2, 0]"));
    assert_fails(chased("[0, 3, 1]", 3), "index 3 is out of range");
    // The extent that a lookup states is not taken on trust.
    assert_fails(
        reading(&|i| Index::lookup(x.at(i), 100))("[0, 50]", 2),
        "index 50 is out of range",
    );
}

#[test]
fn a_malformed_computation_is_an_error() {
    let x = te::placeholder("x", [4, 4], DType::F32);
    let schedule = |inputs: &[te::Tensor], y| Schedule::new(&Computation::new(inputs, &[y]));
    let only_x = std::slice::from_ref(&x);
    assert_fails(schedule(&[], te::compute("y", [4, 4], DType::F32, |i| x.at(i))), "not an input");
    assert_fails(schedule(only_x, te::compute("y", [4], DType::F32, |i| x.at(i))), "1 coordinates");
    let writes_input = te::procedure("y", &[(vec![], DType::F32)], |nest, _| {
        nest.store(&x, &[Index::ZERO, Index::ZERO], te::Expr::constant(1f32));
    });
    assert_fails(schedule(only_x, writes_input[0].clone()), "writes to `x`");
    let ones = te::compute("ones", [named("n")], DType::F32, |_| te::Expr::constant(1f32));
    assert_fails(compiled(&[], ones).run(&[]), "`n` has no value");
}

#[test]
fn nested_splits_cannot_overflow_an_index() {
    let x = te::placeholder("x", [named("n")], DType::I32);
    let total = te::reduce("total", [1], DType::I32, Reducer::Sum, x.shape(), |_, r| x.at(r));
    let mut schedule = Schedule::new(&Computation::new(&[x], &[total])).unwrap();
    schedule.apply_text("split total r0 16777216; split total r0o 4096").unwrap();
    assert_fails(schedule.apply_text("split total r0oo 2"), "nested splits");
    let kernel = Kernel::compile(&schedule, &Options::new()).unwrap();
    assert_eq!(kernel.run(&tensors("[1, 2, 3]")).unwrap(), tensors("[6]"));
}

ir::attributes! {
    /// Has the type of its operand, which the method that is named does not keep.
    pub struct Faulty = "faulty" {
        /// The method.
        method: String,
    }
}

impl ir::Operator for Faulty {
    fn relation(&self, solver: &mut ir::Solver) -> Result<Type, TypeError> {
        Ok(solver.tensor(0)?.clone().into())
    }

    fn expand(&self, b: &mut Builder, x: &[NodeId]) -> Result<Option<NodeId>, ir::Error> {
        (self.method == "expansion").then(|| b.concatenate(&[x[0], x[0]], 0)).transpose()
    }

    fn compute(&self, x: &[te::Tensor], _: &[TensorType]) -> Result<Vec<te::Tensor>, TypeError> {
        Ok(if self.method == "compute" { Vec::new() } else { x.to_vec() })
    }

    fn gradient(
        &self,
        b: &mut Builder,
        _: ir::Backward,
        _: usize,
    ) -> Result<Option<NodeId>, ir::Error> {
        Ok(Some(b.scalar(1f32)))
    }
}

#[test]
fn an_operator_must_keep_to_its_relation() {
    let mut registry = Registry::new();
    registry.add(ir::Definition::new::<Faulty>("faulty(x)"));
    let model = |method: &str| {
        let text =
            format!("fn (%x: Tensor[(3), float32]) {{ faulty(%x, method={method:?}) + 1f }}");
        Model::parse_with(&text, &registry).unwrap()
    };
    for backend in [tenon::Backend::Jit, tenon::Backend::Interpreter] {
        for method in ["expansion", "compute"] {
            let compiled = model(method).compile(&Options::new().backend(backend));
            assert_fails(compiled, &format!("its {method} must give"));
        }
    }
    assert_fails(model("gradient").gradient(&["x"]), "its gradient must give");
}

const CLIPPED: &str = "fn (%x: Tensor[(3), float32]) { clip(exp(%x), a_min=-1f, a_max=inff) }";

fn free_but_clip(options: Options) -> Options {
    options.cost(|op, _, _, _| if op.name() == "clip" { 1.0 } else { f64::NAN })
}

#[test]
fn a_rule_may_give_a_composite_and_is_held_to_its_level() {
    // It is not sound, which shows where it has been used.
    let rule = Rule::rounding("zero-for-nan", |call| {
        call.of::<Clip>().map(|_| Term::call(NanToNum::new(), [call.operands[0]]))
    });
    let options = free_but_clip(Options::new().rule(rule.clone()));
    let run = |options: &Options| {
        parse(CLIPPED).compile(options).unwrap().run(&tensors("[0f, nanf, -inff]")).unwrap()
    };
    assert_eq!(run(&options), tensors("[1f, 0f, 0f]"));
    assert!(run(&options.opt(OptLevel::Exact))[0].get(1).to_f64().is_nan());
    let verdict = testing::check_rule(&rule, CLIPPED, &Registry::new());
    assert!(matches!(verdict, Err(RuleFault::Differs { .. })), "{verdict:?}");
}

#[test]
fn a_term_of_another_type_is_ignored() {
    let rule = Rule::exact("widen", |call| {
        Some(Term::call(ExpandDims::new(0), [*call.operands.first()?]))
    });
    let options = free_but_clip(Options::new().rule(rule));
    assert!(parse(CLIPPED).explain(&options).unwrap()[0].rules.is_empty());
}

#[test]
fn a_rule_that_always_applies_comes_to_an_end() {
    let negated = |term| Term::unary(UnaryKind::Negative, term);
    let rule = Rule::exact("grow", move |call| Some(negated(negated(Term::from(call.result)))));
    let compiled = parse(CLIPPED).compile(&Options::new().rule(rule)).unwrap();
    assert_eq!(compiled.run(&tensors("[0f, 0f, -inff]")).unwrap(), tensors("[1f, 1f, 0f]"));
}

#[test]
fn a_pass_must_keep_each_type() {
    let pattern = Pattern::call("exp", [Pattern::any("x")]);
    let outcome = parse(CLIPPED).rewrite(|b, call| {
        pattern.matches(b.graph(), call).map(|found| b.cast(found["x"], DType::F64)).transpose()
    });
    assert_fails(outcome, "expected Tensor[(3), float32]");
}

#[test]
fn arrays_convert_without_needless_copies() {
    let elements = vec![1f32, 2., 3., 4., 5., 6.];
    let (address, matrix) = (elements.as_ptr(), Array::from_slice(&[2, 3], &elements).unwrap());
    assert_eq!(Array::from(&elements[..]), matrix.reshaped(&[6]).unwrap());
    let owned = Array::from(ndarray::Array::from_shape_vec((2, 3), elements).unwrap());
    assert_eq!(owned, matrix);
    let borrowed = owned.to_ndarray::<f32>().unwrap();
    assert_eq!((borrowed.as_ptr(), owned.elements().unwrap().as_ptr()), (address, address));
    assert_eq!(Array::from(borrowed.t()).to_vec::<f32>().unwrap(), [1., 4., 2., 5., 3., 6.]);
}

#[test]
fn the_automatic_schedule_completes_a_few_steps() {
    let [a, b] = ["a", "b"].map(|name| te::placeholder(name, [256, 256], DType::I32));
    let product = te::reduce("c", [256, 256], DType::I32, Reducer::Sum, [256], |i, r| {
        a.read([&i[0], &r[0]]) * b.read([&r[0], &i[1]])
    });
    let computation = Computation::new(&[a, b], &[product]);
    let filled = |value: i32| Array::from_vec(&[256, 256], vec![value; 256 * 256]).unwrap();
    for steps in ["parallel c i0", "split c i0 32", "vectorize c i1", "split c r0 4; unroll c r0i"]
    {
        let mut schedule = Schedule::new(&computation).unwrap();
        schedule.apply_text(steps).unwrap();
        let own = schedule.to_string();
        te::automatic(&mut schedule, &Options::new().target().unwrap()).unwrap();
        let all = schedule.to_string();
        assert!(
            all.starts_with(&own) && all.contains("vectorize") && all.contains("parallel"),
            "{all}"
        );
        let kernel = Kernel::compile(&schedule, &Options::new()).unwrap();
        assert_eq!(kernel.run(&[filled(2), filled(3)]).unwrap(), [filled(6 * 256)]);
    }
}
