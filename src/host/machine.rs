//! Runs instructions. Calls live on the heap, and a call in tail position replaces its caller.

use std::sync::{Arc, Mutex, PoisonError};

use tenon_relay::Origin;
use tenon_te::{Array, Bindings};

use super::region::Runner;
use super::shapes::bind_value;
use super::{Instruction, Keys, Operand, Pattern, Program, Step, Tag, Target, Value};
use crate::{Cancel, Error};

/// The most calls that may be unfinished at once.
pub(crate) const MAX_CALL_DEPTH: usize = 1 << 21;

/// One unfinished call.
struct Frame {
    program: Arc<Program>,
    slots: Vec<Option<Value>>,
    bindings: Bindings,
    /// The unfinished blocks, innermost last, each with the position of its current instruction.
    blocks: Vec<(usize, usize)>,
}

/// What a step asks the machine to do.
enum Next {
    Continue(Value),
    Enter(usize),
    Call(Frame),
}

/// Calls a function value.
pub(crate) fn call(
    callee: &Value,
    arguments: Vec<Value>,
    runner: Runner,
    cancel: &Cancel,
    mut keys: Keys,
) -> Result<Value, Error> {
    let mut frame = match apply(callee, arguments, &Origin::Unknown)? {
        Next::Call(frame) => frame,
        Next::Continue(value) => return Ok(value),
        Next::Enter(_) => unreachable!("a call enters no block of its caller"),
    };
    let mut callers: Vec<Frame> = Vec::new();
    // One team serves all the segments, since the body of a loop may be too short to gather its own.
    let threads = frame.program.options.threads.clone();
    let mut team = threads.team();
    loop {
        cancel.check()?;
        let program = frame.program.clone();
        let (block, position) = frame.blocks[frame.blocks.len() - 1];
        let value = match program.blocks[block].instructions.get(position) {
            Some(Instruction::Region { region, inputs, outputs }) => {
                let inputs = frame.read_all(inputs)?;
                let results = region.run(
                    &inputs,
                    &mut frame.bindings,
                    &program.options,
                    runner,
                    &mut team,
                )?;
                outputs.iter().zip(results).for_each(|(target, value)| frame.write(target, value));
                frame.advance();
                continue;
            }
            Some(Instruction::Step { step, origin, .. }) => match frame
                .step(step, origin, &mut keys)?
            {
                Next::Continue(value) => value,
                Next::Enter(block) => {
                    frame.blocks.push((block, 0));
                    continue;
                }
                Next::Call(callee) => {
                    let caller = std::mem::replace(&mut frame, callee);
                    if callers.len() >= MAX_CALL_DEPTH {
                        let message =
                            format!("the depth of recursion is past the limit of {MAX_CALL_DEPTH}");
                        return Err(Error::run(message, None, origin));
                    }
                    callers.extend((!caller.is_in_tail_position()).then_some(caller));
                    continue;
                }
            },
            None => {
                let result = frame.read(&program.blocks[block].result)?;
                frame.blocks.pop();
                if frame.blocks.is_empty() {
                    let Some(caller) = callers.pop() else { return Ok(result) };
                    frame = caller;
                }
                result
            }
        };
        frame.finish_step(value);
    }
}

/// Type checking rules these out, so only a graph built without it can get here.
fn ill_typed(origin: &Origin) -> Error {
    Error::run("a value does not have the type that the program gives it", None, origin)
}

fn apply(callee: &Value, arguments: Vec<Value>, origin: &Origin) -> Result<Next, Error> {
    let (program, function, captured) = match callee.tag() {
        Some(Tag::Closure { program, function, bindings }) => {
            (program, &program.functions[*function], bindings)
        }
        Some(Tag::Constructor(name)) => {
            return Ok(Next::Continue(Value::compound(Tag::Data(name.clone()), arguments)));
        }
        _ => return Err(ill_typed(origin)),
    };
    let (mut slots, mut bindings) = (vec![None; function.slots], Bindings::new());
    for ((slot, ty), argument) in function.parameters.iter().zip(arguments) {
        bind_value(ty, &argument, &mut bindings);
        slots[*slot] = Some(argument);
    }
    for (symbol, value) in captured.iter() {
        if bindings.get(symbol).is_none() {
            bindings.bind(symbol.clone(), value);
        }
    }
    for (&slot, value) in function.captures.iter().zip(callee.fields()) {
        slots[slot] = Some(value.clone());
    }
    slots[function.itself] = Some(callee.clone());
    Ok(Next::Call(Frame {
        program: program.clone(),
        slots,
        bindings,
        blocks: vec![(function.body, 0)],
    }))
}

impl Frame {
    fn read(&self, operand: &Operand) -> Result<Value, Error> {
        let value = match operand {
            Operand::Slot(slot) => self.slots[*slot].clone(),
            Operand::Value(value) => Some(value.clone()),
            Operand::Global(name) => self.program.global(name),
        };
        value.ok_or_else(|| {
            Error::run("a variable is used before it has a value", None, &Origin::Unknown)
        })
    }

    fn read_all(&self, operands: &[Operand]) -> Result<Vec<Value>, Error> {
        operands.iter().map(|operand| self.read(operand)).collect()
    }

    fn write(&mut self, target: &Target, value: Value) {
        if let Some(ty) = &target.defines {
            bind_value(ty, &value, &mut self.bindings);
        }
        self.slots[target.slot] = Some(value);
    }

    fn advance(&mut self) {
        if let Some((_, position)) = self.blocks.last_mut() {
            *position += 1;
        }
    }

    /// Stores the result of the current step, and moves past it.
    fn finish_step(&mut self, value: Value) {
        let (program, (block, position)) =
            (self.program.clone(), self.blocks[self.blocks.len() - 1]);
        if let Instruction::Step { target, .. } = &program.blocks[block].instructions[position] {
            self.write(target, value);
        }
        self.advance();
    }

    /// Whether the current step's result is the whole call's, with nothing left to do after it.
    fn is_in_tail_position(&self) -> bool {
        self.blocks.iter().rev().all(|&(block, position)| {
            let block = &self.program.blocks[block];
            match (&block.instructions[position..], &block.result) {
                ([Instruction::Step { target, .. }], Operand::Slot(result)) => {
                    target.slot == *result
                }
                _ => false,
            }
        })
    }

    fn step(&mut self, step: &Step, origin: &Origin, keys: &mut Keys) -> Result<Next, Error> {
        let with_cell = |cell: Value, act: &mut dyn FnMut(&mut Option<Value>) -> Option<Value>| {
            let Some(Tag::Ref(content)) = cell.tag() else { return Err(ill_typed(origin)) };
            let result = act(&mut content.lock().unwrap_or_else(PoisonError::into_inner));
            result.ok_or_else(|| ill_typed(origin))
        };
        let value = match step {
            Step::Tuple(fields) => Value::compound(Tag::Tuple, self.read_all(fields)?),
            Step::Field(tuple, index) => {
                self.read(tuple)?.fields().get(*index).cloned().ok_or_else(|| ill_typed(origin))?
            }
            Step::Closure { function, captures } => Value::closure(
                self.program.clone(),
                *function,
                self.bindings.clone(),
                self.read_all(captures)?,
            ),
            Step::Apply { callee, arguments } => {
                return apply(&self.read(callee)?, self.read_all(arguments)?, origin);
            }
            Step::If { condition, then, otherwise } => {
                let Value::Tensor(truth) = self.read(condition)? else {
                    return Err(ill_typed(origin));
                };
                let holds = truth.scalars().all(|element| element.get());
                return Ok(Next::Enter(if holds { *then } else { *otherwise }));
            }
            Step::Match { subject, arms } => {
                let subject = self.read(subject)?;
                let arm = arms.iter().find(|(pattern, _)| accepts(pattern, &subject));
                let (pattern, block) = arm.ok_or_else(|| {
                    Error::run("no arm of this match accepts the value", None, origin)
                })?;
                self.bind(pattern, &subject);
                return Ok(Next::Enter(*block));
            }
            Step::RandomKey { seed } => {
                Value::Tensor(Array::scalar(keys.draw(self.blocks[self.blocks.len() - 1], *seed)))
            }
            Step::NewRef(value) => {
                Value::compound(Tag::Ref(Mutex::new(Some(self.read(value)?))), Vec::new())
            }
            Step::ReadRef(cell) => with_cell(self.read(cell)?, &mut |content| content.clone())?,
            Step::WriteRef(cell, value) => {
                let value = self.read(value)?;
                with_cell(self.read(cell)?, &mut |content| content.replace(value.clone()))?;
                Value::compound(Tag::Tuple, Vec::new())
            }
        };
        Ok(Next::Continue(value))
    }

    fn bind(&mut self, pattern: &Pattern, value: &Value) {
        match pattern {
            Pattern::Wildcard => {}
            Pattern::Bind(target) => self.write(target, value.clone()),
            Pattern::Fields(_, patterns) => {
                patterns
                    .iter()
                    .zip(value.fields())
                    .for_each(|(pattern, field)| self.bind(pattern, field));
            }
        }
    }
}

fn accepts(pattern: &Pattern, value: &Value) -> bool {
    let Pattern::Fields(name, patterns) = pattern else { return true };
    let is_made_by = |name| matches!(value.tag(), Some(Tag::Data(actual)) if actual == name);
    name.as_ref().is_none_or(is_made_by)
        && patterns.iter().zip(value.fields()).all(|(pattern, field)| accepts(pattern, field))
}
