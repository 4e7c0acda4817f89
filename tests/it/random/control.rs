//! Loops and branches around any other motif. The expected value comes from the same calls written
//! out pass by pass, so it owes nothing to the evaluator's loops.

use tenon::{Array, DType};

use super::draw::{Generator, call};
use super::operators::chain;
use super::program::{Source, Value, needed, renamed};
use super::{Motif, STRAIGHT};

pub const MOTIFS: &[Motif] = &[repeated, repeated, repeated, branch];

/// The calls that one motif added. The last gives its result.
struct Body(Vec<Value>);

impl Body {
    fn draw(g: &mut Generator) -> Option<Self> {
        let before = g.program.values.last().map_or(0, |value| value.number);
        let family = g.pick(STRAIGHT);
        let mut end = g.pick(family)(g)?;
        if g.chance(0.4) {
            end = chain(g, end)?;
        }
        let mut calls = needed(&[end]);
        calls.retain(|value| value.number > before && value.call().is_some());
        (!calls.is_empty()).then_some(Self(calls))
    }

    fn end(&self) -> &Value {
        self.0.last().unwrap()
    }

    fn holds(&self, number: usize) -> bool {
        self.0.iter().any(|call| call.number == number)
    }

    fn operands(&self) -> impl Iterator<Item = &Value> {
        self.0.iter().flat_map(|call| &call.operands).filter(|x| !self.holds(x.number))
    }

    /// The annotation of a carried value like `x`. The extents of a call may come from data, and then it has to say so.
    fn annotation(&self, x: &Value) -> String {
        match self.operands().any(|operand| operand.call().is_some()) {
            true => format!(": Tensor[({}), {}]", vec!["?"; x.rank()].join(", "), x.dtype()),
            false => String::new(),
        }
    }

    /// Adds the calls again, with one operand replaced.
    fn pass(&self, g: &mut Generator, old: &Value, new: &Value) -> Option<Value> {
        let mut copies = vec![(old.number, new.clone())];
        for call in &self.0 {
            let (rounding, text) = call.call()?;
            let copy = |number| Some(copies.iter().find(|copy| copy.0 == number)?.1.to_string());
            copies.push((call.number, g.program.call(rounding, renamed(text, copy))?));
        }
        Some(copies.pop()?.1)
    }

    /// Bindings that end with that of `%end`. In them `%x` stands for the `varying` operand.
    fn text(&self, varying: Option<&Value>) -> String {
        let name = |number| match number {
            _ if number == self.end().number => Some("%end".to_owned()),
            _ if varying.is_some_and(|x| x.number == number) => Some("%x".to_owned()),
            _ => self.holds(number).then(|| format!("%w{number}")),
        };
        let binding = |call: &Value| format!("let {call} = {}; ", call.call().unwrap().1);
        renamed(&self.0.iter().map(binding).collect::<String>(), name)
    }
}

fn repeated(g: &mut Generator) -> Option<Value> {
    let body = Body::draw(g)?;
    let end = body.end();
    let is_like_end = |x: &&Value| x.dtype() == end.dtype() && x.shape() == end.shape();
    if let Some(x) = body.operands().find(is_like_end).filter(|_| g.chance(0.7)) {
        return carried(g, &body, x);
    }
    // Integers may be indices or the fields of a table, which are valid only as they were drawn.
    let floats: Vec<&Value> = body.operands().filter(|x| x.dtype().is_float()).collect();
    let x = if g.chance(0.7) { floats.first()? } else { floats.last()? };
    scanned(g, &body, x)
}

/// A number of passes that is known when the program is compiled, or only when it runs.
fn limit(g: &mut Generator, passes: usize) -> Value {
    g.leaf(0.5, DType::I64, &[], |_| (passes as i64).into())
}

/// Each pass takes what the one before it gave.
fn carried(g: &mut Generator, body: &Body, x: &Value) -> Option<Value> {
    let (passes, mut values) = (g.size(0, 4), vec![x.clone()]);
    for pass in 0..passes {
        values.push(body.pass(g, x, &values[pass])?);
    }
    let (limit, bindings) = (limit(g, passes), body.text(Some(x)));
    let ty = body.annotation(x);
    let text = format!("for (%t < {limit}, %x{ty} = {x}) {{ {bindings}(%end, %x) }}");
    let last = values.pop()?;
    if passes == 0 || g.chance(0.6) {
        return g.program.restate(&last, format!("{text}.0"));
    }
    let stack = stack(g, &values)?;
    g.program.restate(&stack, format!("{text}.1"))
}

/// Each pass takes one row of a tensor. The results are stacked, or added up.
fn scanned(g: &mut Generator, body: &Body, x: &Value) -> Option<Value> {
    let (passes, elements) = (g.size(1, 4), x.array.scalars().collect::<Vec<_>>());
    let rotated = |pass: usize, at: usize| elements[(at + pass) % elements.len()];
    let mut ends = Vec::new();
    for pass in 0..passes {
        let row = Array::from_fn(x.dtype(), &x.shape(), |at| rotated(pass, at)).unwrap();
        let row = g.program.leaf(Source::Input, row);
        ends.push(body.pass(g, x, &row)?);
    }
    let mut positions = (0..passes).flat_map(|pass| (0..elements.len()).map(move |at| (pass, at)));
    let rows = g.leaf(0.1, x.dtype(), &[vec![passes], x.shape()].concat(), |_| {
        positions.next().map(|(pass, at)| rotated(pass, at)).unwrap()
    });
    let limit = if g.chance(0.5) { format!("<{passes}>") } else { limit(g, passes).to_string() };
    let bindings = format!("let %x = take({rows}, %t, axis=0); {}", body.text(Some(x)));
    if g.chance(0.6) {
        let stack = stack(g, &ends)?;
        return g.program.restate(&stack, format!("for (%t < {limit}) {{ {bindings}(%end,) }}.0"));
    }
    let first = g.input(ends[0].dtype(), &ends[0].shape());
    let total = ends
        .iter()
        .try_fold(first.clone(), |sum, end| Some(call!(g, Exact, "add({sum}, {end})")))?;
    let ty = body.annotation(&first);
    let text = format!("for (%t < {limit}, %sum{ty} = {first}) {{ {bindings}(%sum + %end,) }}.0");
    g.program.restate(&total, text)
}

fn stack(g: &mut Generator, rows: &[Value]) -> Option<Value> {
    let rows: String = rows.iter().map(|row| format!("{row},")).collect();
    Some(call!(g, Exact, "stack(({rows}), axis=0)"))
}

fn branch(g: &mut Generator) -> Option<Value> {
    let body = Body::draw(g)?;
    let (other, is_taken) = (g.input(body.end().dtype(), &body.end().shape()), g.chance(0.8));
    let condition = g.leaf(0.1, DType::Bool, &[], |_| is_taken.into());
    let text = format!("if ({condition}) {{ {}%end }} else {{ {other} }}", body.text(None));
    g.program.restate(if is_taken { body.end() } else { &other }, text)
}
