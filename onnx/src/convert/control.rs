//! `If`, `Loop` and `Scan`.

use crate::ImportError;
use crate::converter::items;
use crate::converter::prelude::*;
use crate::item::{Item, Layout, choose};
use crate::shared::loops::{Pass, PassOfItems, Repetition};
use crate::shared::subgraphs::{body, subgraph, tensors};

fn if_else(n: &Node) -> Result<Vec<Item>, Fault> {
    let condition = n.input(0).reshape(&[]);
    let branch = |holds: bool| {
        subgraph(n, if holds { "then_branch" } else { "else_branch" }, Vec::new(), None)
    };
    n.builder.check()?;
    if let Some(known) = condition.to_array() {
        return branch(known.get(0).get());
    }
    let sources = n.scope.importer.sources(condition, n.label());
    if sources.as_ref().is_some_and(crate::Demand::is_empty) {
        return branch(n.demand(condition)?.get(0).get());
    }
    let Some(demand) = sources else {
        let picked = (condition.cast(DType::I64), 2);
        return n.scope.importer.by_cases(n.label(), picked, |case| branch(case == 1));
    };
    // Branches may differ in rank, and one may be invalid unless it is chosen. Outside a loop the
    // choice is then made when importing, so that what follows has exact types.
    let start = Layout::new(n.builder);
    match branch(true).and_then(|then| choose(condition, [then, branch(false)?], &start)) {
        Ok(items) if !items.iter().any(|item| matches!(item, Item::Cases(..))) => Ok(items),
        Err(inner @ Fault::Located(ImportError::Demand(_))) => Err(inner),
        _ => Err(ImportError::Demand(demand).into()),
    }
}

/// The counter and the condition of a pass. Each is a vector where the body declares one.
fn pass_inputs<'f>(n: &Node<'f>, scalars: [Value<'f>; 2]) -> [Value<'f>; 2] {
    [0, 1].map(|position| {
        let declared =
            || n.graph("body")?.input.get(position)?.r#type.as_ref()?.tensor_type.as_ref();
        let is_vector =
            declared().and_then(|ty| ty.shape.as_ref()).is_some_and(|shape| !shape.dim.is_empty());
        if is_vector { scalars[position].flatten() } else { scalars[position].reshape(&[]) }
    })
}

/// A loop that builds a list is a way to write a few layers when it has no more passes than this.
const FEW_PASSES: i64 = 8;

/// The most passes of a loop that has no one type for all of them.
const MOST_SEPARATE_PASSES: i64 = 1 << 12;

fn one_pass<'f>(
    n: &Node<'f>,
    pass: Value<'f>,
    carried: Vec<Item>,
) -> Result<PassOfItems<'f>, Fault> {
    let own = pass_inputs(n, [pass, n.builder.scalar(DType::Bool, 1.0)]).map(Item::from);
    let mut outputs = subgraph(n, "body", [&own[..], &carried].concat(), Some(pass))?;
    require!(outputs.len() > carried.len(), "its body has too few outputs");
    let stacked = tensors(n, outputs.split_off(1 + carried.len()))?;
    let carried = outputs.split_off(1);
    let condition = Some(tensors(n, outputs)?[0].reshape(&[]));
    Ok((carried, Pass { condition, carried: Vec::new(), stacked }))
}

/// Converts each pass by itself, so that lists stay lists. `decide` gives the value of the limit or of a condition.
fn pass_by_pass<'f>(
    n: &Node<'f>,
    [limit, mut condition]: [Value<'f>; 2],
    mut carried: Vec<Item>,
    decide: impl Fn(Value) -> Result<i64, Fault>,
) -> Result<Vec<Item>, Fault> {
    let mut stacks = vec![Vec::new(); n.output_count().saturating_sub(carried.len())];
    for pass in 0..decide(limit)? {
        if decide(condition)? == 0 {
            break;
        }
        require!(
            pass < MOST_SEPARATE_PASSES,
            "a loop whose passes differ in type is past the limit of {MOST_SEPARATE_PASSES} of them"
        );
        let given;
        (carried, given) = one_pass(n, n.builder.dim(&pass.into()), carried)?;
        stacks.iter_mut().zip(given.stacked).for_each(|(stack, slice)| stack.push(slice));
        condition = given.condition.unwrap_or(condition);
    }
    Ok(carried.into_iter().chain(stacks.iter().map(|own| n.builder.stack(own, 0).into())).collect())
}

fn repeat(n: &Node) -> Result<Vec<Item>, Fault> {
    let limit = n
        .optional(0)
        .map_or(n.builder.constant(Array::scalar(i64::MAX)), |limit| limit.reshape(&[]));
    // Exporters leave the condition out, or give it, and either way expect the body's to be obeyed.
    let condition = n
        .optional(1)
        .map_or(n.builder.scalar(DType::Bool, 1.0), |condition| condition.reshape(&[]));
    let initial: Vec<Item> = (2..n.input_count()).map(|position| n.item(position)).collect();
    n.builder.check()?;
    let checked = |items: Result<Vec<Item>, Fault>| {
        let fault = n.builder.take_fault();
        items.and_then(|items| Ok(fault.map(|()| items)?))
    };
    let stated = |value: Value| {
        let array = value.to_array().ok_or_else(|| Fault::Here("data ends the loop".into()));
        array.map(|array| array.get(0).to_i64())
    };
    let has_list = initial.iter().any(|item| matches!(item, Item::Sequence(_)));
    if stated(limit).is_ok_and(|passes| passes <= 0 || (has_list && passes <= FEW_PASSES))
        && let Ok(items) = checked(pass_by_pass(n, [limit, condition], initial.clone(), stated))
    {
        return Ok(items);
    }
    let pass = |pass, carried| one_pass(n, pass, carried);
    let whole = Repetition::run_on_items(limit, Some(condition), &initial, pass)
        .map(|(last, stacks)| last.into_iter().chain(stacks.into_iter().map(Item::from)).collect());
    match checked(whole) {
        Err(demand @ Fault::Located(ImportError::Demand(_))) => Err(demand),
        // Its tensors may have another rank in each pass. A true fault arises again.
        Err(_) if has_list => {
            pass_by_pass(n, [limit, condition], initial, |own| n.demand_integer(own))
        }
        result => result,
    }
}

/// A scan of `inputs`: the states, and then the tensors that it runs along.
fn scan_over<'f>(n: &Node<'f>, inputs: &[Value<'f>]) -> Many<'f> {
    let scanned = n.required("num_scan_inputs", Node::count)? as usize;
    require!(scanned <= inputs.len(), "num_scan_inputs is more than its inputs");
    let (states, scanned) = inputs.split_at(inputs.len() - scanned);
    let entry = |name: &str, position: usize| {
        n.ints(name).and_then(|list| list.get(position).copied()).unwrap_or(0)
    };
    let directed = |x: Value<'f>, backwards: i64| if backwards != 0 { x.flip(0) } else { x };
    let length = scanned[0].dim(entry("scan_input_axes", 0));
    let time_first = |(position, x): (usize, &Value<'f>)| {
        let x = x
            .move_axis(entry("scan_input_axes", position), 0)
            .split_axis(0, std::slice::from_ref(&length));
        directed(x, entry("scan_input_directions", position) | entry("directions", position))
    };
    let scanned: Vec<Value> = scanned.iter().enumerate().map(time_first).collect();
    let (last, stacks) =
        Repetition::times(n.builder.dim(&length), states.to_vec()).run(|pass, states| {
            let inputs: Vec<Value> =
                states.iter().copied().chain(scanned.iter().map(|x| x.take(pass, 0))).collect();
            let mut carried = body(n, &inputs, Some(pass))?;
            let stacked = carried.split_off(states.len().min(carried.len()));
            Ok(Pass { condition: None, carried, stacked })
        })?;
    let placed = |(position, stack)| {
        directed(stack, entry("scan_output_directions", position))
            .move_axis(0, entry("scan_output_axes", position))
    };
    Ok(last.into_iter().chain(stacks.into_iter().enumerate().map(placed)).collect())
}

/// In opset 8 every operand has a batch axis first, and the first input holds sequence lengths.
fn scan<'f>(n: &Node<'f>) -> Many<'f> {
    if n.opset > 8 {
        return scan_over(n, &n.inputs_from(0));
    }
    let (inputs, scanned) = (n.inputs_from(1), n.required("num_scan_inputs", Node::count)?);
    let states = inputs.len().saturating_sub(scanned as usize);
    let [batch, longest] = [0, 1].map(|axis| n.input(1 + states).dim(axis));
    let lengths = n.optional(0).map(|lengths| {
        n.below("sequence_lens", lengths, &(&longest + 1)).reshape(std::slice::from_ref(&batch))
    });
    let samples = Repetition::times(n.builder.dim(&batch), Vec::new()).run(|sample, _| {
        let length = lengths.map_or(longest.clone(), |all| all.take(sample, 0).to_dim());
        let mut own: Vec<Value> = inputs.iter().map(|input| input.take(sample, 0)).collect();
        for sequence in own[states..].iter_mut().filter(|_| lengths.is_some()) {
            *sequence = sequence.slice(0, 0, &length);
        }
        let mut stacked = scan_over(n, &own)?;
        for sequence in stacked.iter_mut().skip(states) {
            *sequence = sequence.pad(0, 0, &longest - &length, 0.0);
        }
        Ok(Pass { condition: None, carried: Vec::new(), stacked })
    })?;
    Ok(samples.1)
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    items("If", 1, "then_branch else_branch", if_else),
    items("Loop", 1, "body", repeat),
    many("Scan", 8, "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions", scan),
];
