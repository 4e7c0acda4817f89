//! `RNN`, `GRU` and `LSTM`. The input is projected for all steps at once, and a loop does the rest.

use crate::converter::prelude::*;
use crate::shared::activations::{
    elu, hard_sigmoid, leaky_relu, relu, scaled_tanh, softplus, softsign, thresholded_relu,
};
use crate::shared::arithmetic::biased;
use crate::shared::loops::{Pass, Repetition};
use crate::shared::quantized::dynamic_product;

type ActivationFunction = for<'f> fn(Value<'f>, f64, f64) -> Value<'f>;

/// Each activation with the defaults of the parameters that it takes: alpha, and then beta.
const ACTIVATIONS: [(&str, &[f32], ActivationFunction); 11] = [
    ("Affine", &[1.0, 0.0], |x, alpha, beta| x * alpha + beta),
    ("Elu", &[1.0], |x, alpha, _| elu(x, alpha)),
    ("HardSigmoid", &[0.2, 0.5], hard_sigmoid),
    ("LeakyRelu", &[0.01], |x, alpha, _| leaky_relu(x, alpha)),
    ("Relu", &[], |x, _, _| relu(x)),
    ("ScaledTanh", &[1.0, 1.0], scaled_tanh),
    ("Sigmoid", &[], |x, _, _| x.sigmoid()),
    ("Softplus", &[], |x, _, _| softplus(x)),
    ("Softsign", &[], |x, _, _| softsign(x)),
    ("Tanh", &[], |x, _, _| x.tanh()),
    ("ThresholdedRelu", &[1.0], |x, alpha, _| thresholded_relu(x, alpha)),
];

#[derive(Clone, Copy)]
struct Activation {
    function: ActivationFunction,
    parameters: [f64; 2],
    /// The bound on the magnitude of its input.
    clip: Option<f64>,
}

impl Activation {
    /// The first `count` of the node's activations, or `defaults` over and over.
    fn list(n: &Node, defaults: &[&str], count: usize) -> Result<Vec<Self>, TypeError> {
        let names = n.texts("activations").unwrap_or_else(|| {
            defaults.iter().cycle().take(count).map(|&name| name.into()).collect()
        });
        require!(names.len() >= count, "it needs {count} activations, but lists {}", names.len());
        let mut stated = ["activation_alpha", "activation_beta"]
            .map(|name| n.floats(name).unwrap_or_default().into_iter());
        let activation = |name: &String| {
            let known = ACTIVATIONS.iter().find(|(own, ..)| own.eq_ignore_ascii_case(name));
            let &(_, defaults, function) = known
                .ok_or_else(|| TypeError::invalid(format!("there is no activation {name:?}")))?;
            let parameters = [0, 1].map(|nth| {
                defaults
                    .get(nth)
                    .map_or(0.0, |&default| stated[nth].next().unwrap_or(default).into())
            });
            Ok(Self { function, parameters, clip: n.float("clip") })
        };
        names[..count].iter().map(activation).collect()
    }

    fn of(self, x: Value<'_>) -> Value<'_> {
        (self.function)(
            self.clip.map_or(x, |bound| x.clip(-bound, bound)),
            self.parameters[0],
            self.parameters[1],
        )
    }
}

/// The input's or the hidden state's weights in one direction.
#[derive(Clone, Copy)]
struct Weights<'f> {
    /// A row for each unit of each gate.
    matrix: Value<'f>,
    /// The scale and the zero point of each row, if the matrix holds bytes.
    quantization: Option<[Value<'f>; 2]>,
}

impl<'f> Weights<'f> {
    /// `x` times the rows `start..end`.
    fn times(self, x: Value<'f>, start: Dim, end: Dim) -> Value<'f> {
        let rows = |all: Value<'f>| all.slice(0, &start, &end);
        match self.quantization.map(|parameters| parameters.map(rows)) {
            None => x.matmul_transposed(rows(self.matrix)),
            Some([scale, zero]) => {
                dynamic_product(x, [rows(self.matrix).transpose(&[1, 0]), scale], Some(zero))
            }
        }
    }
}

/// The weights of one direction.
struct Cell<'f> {
    width: Dim,
    recurrence: Weights<'f>,
    recurrence_bias: Option<Value<'f>>,
    peepholes: Option<Value<'f>>,
    activations: Vec<Activation>,
}

/// The next states, from the step's projected input and the last states.
type Transition = for<'f> fn(&Node<'f>, &Cell<'f>, Value<'f>, &[Value<'f>]) -> Vec<Value<'f>>;

impl<'f> Cell<'f> {
    /// Gates `first..end` of a tensor that has them all along `axis`.
    fn gates(&self, all: Value<'f>, axis: i64, first: i64, end: i64) -> Value<'f> {
        all.slice(axis, &self.width * first, &self.width * end)
    }

    /// What a hidden state contributes to gates `first..end`.
    fn recur(&self, hidden: Value<'f>, first: i64, end: i64) -> Value<'f> {
        let bias = self.recurrence_bias.map(|bias| self.gates(bias, 0, first, end));
        biased(self.recurrence.times(hidden, &self.width * first, &self.width * end), bias)
    }
}

fn rnn_step<'f>(
    _: &Node<'f>,
    cell: &Cell<'f>,
    input: Value<'f>,
    states: &[Value<'f>],
) -> Vec<Value<'f>> {
    vec![cell.activations[0].of(input + cell.recur(states[0], 0, 1))]
}

fn gru_step<'f>(
    n: &Node<'f>,
    cell: &Cell<'f>,
    input: Value<'f>,
    states: &[Value<'f>],
) -> Vec<Value<'f>> {
    let hidden = states[0];
    let gates = cell.activations[0].of(cell.gates(input, 1, 0, 2) + cell.recur(hidden, 0, 2));
    let (update, reset) = (cell.gates(gates, 1, 0, 1), cell.gates(gates, 1, 1, 2));
    let recalled = if n.flag("linear_before_reset") {
        reset * cell.recur(hidden, 2, 3)
    } else {
        cell.recur(reset * hidden, 2, 3)
    };
    let candidate = cell.activations[1].of(cell.gates(input, 1, 2, 3) + recalled);
    vec![(1.0 - update) * candidate + update * hidden]
}

fn lstm_step<'f>(
    n: &Node<'f>,
    cell: &Cell<'f>,
    input: Value<'f>,
    states: &[Value<'f>],
) -> Vec<Value<'f>> {
    let (sums, memory) = (input + cell.recur(states[0], 0, 4), states[1]);
    let gate = |nth: i64, memory: Value<'f>| {
        let peeped =
            cell.peepholes.map(|peepholes| cell.gates(peepholes, 0, nth, nth + 1) * memory);
        cell.activations[0].of(biased(cell.gates(sums, 1, nth, nth + 1), peeped))
    };
    let admit = gate(0, memory);
    let keep = if n.flag("input_forget") { 1.0 - admit } else { gate(2, memory) };
    let memory = keep * memory + admit * cell.activations[1].of(cell.gates(sums, 1, 3, 4));
    vec![gate(1, memory) * Activation { clip: None, ..cell.activations[2] }.of(memory), memory]
}

/// Gives the hidden state of every step, and then each of the `state_count` last states.
/// Quantised weights come transposed, with their scales and zero points after the other inputs.
fn recurrent<'f>(
    n: &Node<'f>,
    step: Transition,
    [gates, state_count]: [usize; 2],
    default_activations: &[&str],
    is_quantized: bool,
) -> Many<'f> {
    let batch_first = n.flag("layout");
    let time_first = |x: Value<'f>| if batch_first { x.move_axis(1, 0) } else { x };
    let x = time_first(n.input(0).widen());
    let matrices = [1, 2].map(|input| match is_quantized {
        true => n.input(input).transpose(&[0, 2, 1]),
        false => n.input(input).widen(),
    });
    let ([steps, batch, _], [_, gate_rows, width]) = (x.dims(), matrices[1].dims());
    let backwards: &[bool] = n.choice(
        "direction",
        &[("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])],
    );
    require!(
        n.int("hidden_size").is_none_or(|stated| width.as_const().is_none_or(|own| own == stated)),
        "hidden_size does not match its weights"
    );
    require!(
        matrices
            .iter()
            .all(|all| all.dim(0).as_const().is_none_or(|own| own == backwards.len() as i64)),
        "its weights must be for {} direction(s)",
        backwards.len()
    );
    let may_equal = |a: Dim, b: Dim| (a - b).as_const().is_none_or(|difference| difference == 0);
    require!(
        matrices.iter().all(|all| may_equal(all.dim(1), &width * gates as i64))
            && n.optional(3).is_none_or(|biases| may_equal(biases.dim(-1), &gate_rows * 2)),
        "its weights and biases must be for {gates} gate(s) of hidden_size {width}"
    );
    let activations =
        Activation::list(n, default_activations, default_activations.len() * backwards.len())?;
    let lengths = n.optional(4).map(|lengths| {
        n.below("sequence_lens", lengths, &(&steps + 1)).reshape(&[batch.clone(), Dim::ONE])
    });

    let mut directions: Vec<Vec<Value>> = Vec::new();
    for (direction, (&backwards, activations)) in
        backwards.iter().zip(activations.chunks(default_activations.len())).enumerate()
    {
        let own = |input: usize| n.optional(input).map(|all| all.widen().pick(0, direction));
        let per_row = |input: usize| {
            n.input(input).pick(0, direction).broadcast_to(std::slice::from_ref(&gate_rows))
        };
        let [weights, recurrence] = [0, 1].map(|nth| Weights {
            matrix: matrices[nth].pick(0, direction),
            quantization: is_quantized.then(|| [8 + 2 * nth, 9 + 2 * nth].map(per_row)),
        });
        let cell = Cell {
            width: width.clone(),
            recurrence,
            recurrence_bias: own(3).map(|biases| biases.slice(0, &gate_rows, &gate_rows * 2)),
            peepholes: if state_count == 2 { own(7) } else { None },
            activations: activations.to_vec(),
        };
        let projected = biased(
            weights.times(x, Dim::ZERO, gate_rows.clone()),
            own(3).map(|biases| biases.slice(0, 0, &gate_rows)),
        );
        let initial = |state: usize| {
            let given = n.optional(5 + state).map(|all| time_first(all.widen()).pick(0, direction));
            given.unwrap_or(x.like(0.0)).broadcast_to(&[batch.clone(), width.clone()])
        };
        let initial = (0..state_count).map(initial).collect();
        let passes = Repetition::times(n.builder.dim(&steps), initial);
        let (last, stacks) = passes.run(|pass, states| {
            let time = if backwards { n.builder.dim(&(&steps - 1)) - pass } else { pass };
            let is_running = lengths.map(|lengths| time.lt(lengths));
            let unless_idle = |value: Value<'f>, idle: Value<'f>| {
                is_running
                    .map_or(value, |runs| runs.select(value, idle))
                    .reshape(&states[0].shape())
            };
            let next = step(n, &cell, projected.take(time, 0), states);
            let carried: Vec<_> =
                next.iter().zip(states).map(|(&next, &last)| unless_idle(next, last)).collect();
            let output =
                if lengths.is_some() { unless_idle(next[0], x.like(0.0)) } else { carried[0] };
            Ok(Pass { condition: None, carried, stacked: vec![output] })
        })?;
        let outputs = if backwards { stacks[0].flip(0) } else { stacks[0] };
        // A sequence of no steps has no last state, which ONNX Runtime gives as zeros.
        let last = last
            .into_iter()
            .map(|state| lengths.map_or(state, |lengths| lengths.gt(0).select(state, 0.0)));
        directions.push([outputs].into_iter().chain(last).collect());
    }
    let joined = |output: usize| {
        let all = n
            .builder
            .stack(&directions.iter().map(|direction| direction[output]).collect::<Vec<_>>(), -3);
        (if batch_first { all.move_axis(-2, 0) } else { all }).cast(n.input(0).dtype())
    };
    Ok((0..=state_count).map(joined).collect())
}

pub(super) fn lstm<'f>(n: &Node<'f>, is_quantized: bool) -> Many<'f> {
    recurrent(n, lstm_step, [4, 2], &["Sigmoid", "Tanh", "Tanh"], is_quantized)
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("GRU", 1, "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset output_sequence", |n| recurrent(n, gru_step, [3, 1], &["Sigmoid", "Tanh"], false)),
    many("LSTM", 1, "activation_alpha activation_beta activations clip direction hidden_size input_forget layout output_sequence", |n| lstm(n, false)),
    many("RNN", 1, "activation_alpha activation_beta activations clip direction hidden_size layout output_sequence", |n| recurrent(n, rnn_step, [1, 1], &["Tanh"], false)),
];
