//! Generated code against the interpreter, on every instruction set that this processor has.

mod arithmetic;
mod carrying;
mod defaults;
mod lanes;
mod random_schedules;
mod registers;

use std::sync::Arc;

use tenon_codegen::{Generator, Symbols};
use tenon_runtime::kernel::{Kernel, Launch};
use tenon_runtime::{Buffer, Fault, RunError, Team, processor};
use tenon_te::{
    Array, Bindings, Computation, DType, Index, Isa, Scalar, Schedule, Target, Tensor, interp,
    schedules,
};

fn targets() -> Vec<Target> {
    let (present, absent): (Vec<Isa>, Vec<Isa>) =
        Isa::ALL.iter().partition(|&&isa| processor::supports(isa));
    absent.iter().for_each(|isa| eprintln!("skipping {isa}, which this processor lacks"));
    present.into_iter().map(processor::target).collect()
}

fn shape(extents: &[i64]) -> Vec<Index> {
    extents.iter().map(|&extent| extent.into()).collect()
}

fn concrete(tensor: &Tensor, bindings: &Bindings) -> Vec<usize> {
    tensor.shape().iter().map(|extent| extent.eval(bindings).unwrap() as usize).collect()
}

/// Small whole numbers, whose sums and products are exact in any order.
fn inputs(computation: &Computation, bindings: &Bindings) -> Vec<Array> {
    let input = |(number, tensor): (usize, &Tensor)| {
        let element = |position: usize| {
            Scalar::from(((position * 2654435761 + number * 40503) >> 7) as i64 % 7 - 3)
        };
        Array::from_fn(tensor.dtype(), &concrete(tensor, bindings), element).unwrap()
    };
    computation.inputs.iter().enumerate().map(input).collect()
}

struct Compiled(Arc<Kernel>, Symbols);

impl Compiled {
    fn bind(&self, bindings: &Bindings) -> Result<Launch, Fault> {
        self.0.bind(&self.1.of_symbols(bindings))
    }
}

fn compile(schedule: &Schedule, target: &Target) -> Compiled {
    let (generator, symbols) = (Generator::for_this_machine(target.clone()), Symbols::default());
    Compiled(Arc::new(generator.compile(&schedule.lower().unwrap(), &symbols).unwrap()), symbols)
}

fn automatic(computation: &Computation, target: &Target) -> Schedule {
    let mut schedule = Schedule::new(computation).unwrap();
    schedules::automatic(&mut schedule, target).unwrap();
    schedule
}

/// Also checks that the bytes around each output are left alone.
fn run(
    kernel: &Compiled,
    computation: &Computation,
    inputs: &[Array],
    bindings: &Bindings,
) -> Result<Vec<Array>, Fault> {
    const MARGIN: usize = 256;
    const FILL: u8 = 0xa5;
    let launch = kernel.bind(bindings)?;
    let mut memory: Vec<Vec<u8>> =
        launch.output_sizes().iter().map(|size| vec![FILL; size + 2 * MARGIN]).collect();
    let mut outputs: Vec<&mut [u8]> = memory
        .iter_mut()
        .zip(launch.output_sizes())
        .map(|(bytes, &size)| &mut bytes[MARGIN..][..size])
        .collect();
    let inputs: Vec<&[u8]> = inputs.iter().map(|input| &input.bytes()[..]).collect();
    match launch.run(
        inputs.into_iter(),
        &mut outputs,
        &mut Buffer::default(),
        &mut Team::new(2, None),
        None,
    ) {
        Err(RunError::Failed(failure)) => return Err(failure.fault),
        done => done.unwrap(),
    }
    let output = |(bytes, tensor): (Vec<u8>, &Tensor)| {
        let end = bytes.len() - MARGIN;
        assert!(
            bytes[..MARGIN].iter().chain(&bytes[end..]).all(|&byte| byte == FILL),
            "a stray write"
        );
        Array::from_bytes(
            tensor.dtype(),
            &concrete(tensor, bindings),
            bytes[MARGIN..end].to_vec().into(),
        )
        .unwrap()
    };
    Ok(memory.into_iter().zip(&computation.outputs).map(output).collect())
}

/// With a `tolerance` of 0 the bits must be equal, except that any NaN is as good as another.
fn assert_matches(
    kernel: &Compiled,
    computation: &Computation,
    inputs: &[Array],
    bindings: &Bindings,
    tolerance: f64,
    context: &dyn Fn() -> String,
) {
    let expected = interp::run(computation, inputs, bindings).unwrap();
    for (found, expected) in
        run(kernel, computation, inputs, bindings).unwrap().iter().zip(&expected)
    {
        for (position, (found, expected)) in found.scalars().zip(expected.scalars()).enumerate() {
            let (a, b) = (found.to_f64(), expected.to_f64());
            let near =
                found.dtype() != DType::Bool && (a - b).abs() < tolerance * b.abs().max(1e-30);
            assert!(
                found == expected || (a.is_nan() && b.is_nan()) || near,
                "element {position} is {found}, not {expected}\n{}",
                context()
            );
        }
    }
}

/// Those that this build has for instruction sets whose blocks are functions, whether or not they run here.
fn generators_with_blocks() -> impl Iterator<Item = Generator> {
    let wide = [Isa::Avx2, Isa::Avx512].map(|isa| (isa, tenon_runtime::Platform::HOST));
    let wide = wide.into_iter().filter(|_| cfg!(target_arch = "x86_64"));
    wide.chain([(Isa::Portable, "aarch64-unknown-linux-gnu".parse().unwrap())])
        .map(|(isa, platform)| Generator::for_any_machine(isa, platform).unwrap())
}
