//! Runs instructions. Calls live on the heap, and a call in tail position replaces its caller.

mod repeat;

use std::sync::{Arc, Mutex};

use tenon_tensor::Array;

use super::headroom::Headroom;
use super::loops::Looping;
use super::{Program, Run};
use crate::plan::{Action, Block, Destination, Instruction, Operand, Pattern};
use crate::{Bindings, Fault, Origin, RunError, Tag, Value, View, lock};

/// The most calls that may be unfinished at once.
const MAX_CALL_DEPTH: usize = 1 << 21;

/// One unfinished call.
struct Frame<'a> {
    program: Arc<Program>,
    variables: Vec<Option<Value<'a>>>,
    bindings: Bindings,
    /// The unfinished blocks, innermost last, each with the position of its current instruction.
    blocks: Vec<(usize, usize)>,
    /// The unfinished loops, innermost last.
    loops: Vec<Looping>,
    /// Whether its result is that of the run.
    is_outermost: bool,
}

/// What an action asks the machine to do.
enum Next<'a> {
    Continue(Value<'a>),
    Enter(usize),
    Call(Frame<'a>),
}

/// Calls a function value.
pub fn call<'a>(
    callee: &Value<'a>,
    arguments: Vec<Value<'a>>,
    run: &mut Run,
) -> Result<Value<'a>, RunError> {
    // A tensor that an earlier run has left on a device may come straight back.
    let may_be_placed = arguments.iter().any(Value::is_partly_away);
    let result = match apply(callee, arguments, &Origin::Unknown)? {
        Next::Call(frame) => execute(Frame { is_outermost: true, ..frame }, run),
        Next::Continue(value) => Ok(value),
        Next::Enter(_) => unreachable!("a call enters no block of its caller"),
    };
    let result = run.settle(result, may_be_placed);
    run.memory.review();
    result
}

fn execute<'a>(mut frame: Frame<'a>, run: &mut Run) -> Result<Value<'a>, RunError> {
    let (mut callers, mut headroom) = (Vec::<Frame>::new(), Headroom::default());
    loop {
        run.check_cancel()?;
        let program = frame.program.clone();
        let (block, position) = frame.blocks[frame.blocks.len() - 1];
        let next = match program.plan.blocks[block].instructions.get(position) {
            Some(Instruction::Region { region, inputs, outputs }) => {
                let is_last = frame.is_outermost && frame.is_in_tail_position();
                frame.run_region(&program, *region, inputs, outputs, is_last, run)?;
                outputs
                    .iter()
                    .flat_map(|own| &frame.variables[own.variable])
                    .for_each(|own| headroom.count(own));
                frame.advance();
                continue;
            }
            Some(Instruction::Act { action, origin, .. }) => {
                headroom.check().map_err(|fault| fault.at(origin))?;
                frame.act(&program, action, origin, run)?
            }
            None => {
                let result = frame.read(&program.plan.blocks[block].result)?;
                frame.blocks.pop();
                let looping =
                    frame.loops.pop_if(|own| program.plan.loops[own.number].body == block);
                match looping {
                    Some(state) => frame.end_pass(&program, state, result, run)?,
                    None if frame.blocks.is_empty() => {
                        let Some(caller) = callers.pop() else { return Ok(result) };
                        frame = caller;
                        Next::Continue(result)
                    }
                    None => Next::Continue(result),
                }
            }
        };
        match next {
            Next::Continue(value) => frame.finish_action(value),
            Next::Enter(block) => frame.blocks.push((block, 0)),
            Next::Call(callee) => {
                if callers.len() >= MAX_CALL_DEPTH {
                    return Err(Fault::Depth { limit: MAX_CALL_DEPTH }.at(frame.origin()).into());
                }
                if !frame.is_in_tail_position() {
                    let bytes = 2 * size_of_val(&callers[..]);
                    callers
                        .try_reserve(1)
                        .map_err(|_| Fault::Memory { bytes }.at(frame.origin()))?;
                    callers.push(frame);
                }
                frame = callee;
            }
        }
    }
}

/// Type checking rules these out, so only a graph built without it can get here.
fn ill_typed(origin: &Origin) -> RunError {
    let message = "a value does not have the type that the program gives it";
    Fault::Invalid(message.to_owned()).at(origin).into()
}

fn apply<'a>(
    callee: &Value<'a>,
    arguments: Vec<Value<'a>>,
    origin: &Origin,
) -> Result<Next<'a>, RunError> {
    let (program, function, captured) = match callee.tag() {
        Some(Tag::Closure { program, function, bindings }) => {
            (program, &program.plan.functions[*function], bindings)
        }
        Some(Tag::Constructor(name)) => {
            return Ok(Next::Continue(Value::compound(Tag::Data(name.clone()), arguments)));
        }
        _ => return Err(ill_typed(origin)),
    };
    let (mut variables, mut bindings) = (vec![None; function.variables], Bindings::default());
    for ((variable, ty), argument) in function.parameters.iter().zip(arguments) {
        argument.bind(ty, &mut bindings);
        variables[*variable] = Some(argument);
    }
    bindings.complete_from(captured);
    for (&variable, value) in function.captures.iter().zip(callee.fields()) {
        variables[variable] = Some(value.clone());
    }
    variables[function.itself] = Some(callee.clone());
    Ok(Next::Call(Frame {
        program: program.clone(),
        variables,
        bindings,
        blocks: vec![(function.body, 0)],
        loops: Vec::new(),
        is_outermost: false,
    }))
}

impl<'a> Frame<'a> {
    fn read(&mut self, operand: &Operand) -> Result<Value<'a>, RunError> {
        let value = match operand {
            Operand::Variable(variable) => self.variables[*variable].clone(),
            Operand::Last(variable) => self.variables[*variable].take(),
            Operand::Constant(position) => {
                Some(Value::Tensor((&self.program.plan.constants.0[*position]).into()))
            }
            Operand::Constructor(name) => {
                Some(Value::compound(Tag::Constructor(name.clone()), Vec::new()))
            }
            Operand::Data(name) => Some(Value::compound(Tag::Data(name.clone()), Vec::new())),
            Operand::Global(name) => self.program.global(name),
        };
        value.ok_or_else(|| {
            Fault::Invalid("a variable is used before it has a value".to_owned()).into()
        })
    }

    fn read_all(&mut self, operands: &[Operand]) -> Result<Vec<Value<'a>>, RunError> {
        operands.iter().map(|operand| self.read(operand)).collect()
    }

    fn read_tensors(&mut self, operands: &[Operand]) -> Result<Vec<View<'a>>, RunError> {
        let mut tensors = Vec::with_capacity(operands.len() + 4);
        for operand in operands {
            self.read(operand)?.flatten_into(&mut tensors);
        }
        Ok(tensors)
    }

    fn run_region(
        &mut self,
        program: &Program,
        region: usize,
        inputs: &[Operand],
        outputs: &[Destination],
        is_last: bool,
        run: &mut Run,
    ) -> Result<(), RunError> {
        let inputs = self.read_tensors(inputs)?;
        let results = program.run_region(region, inputs, is_last, &mut self.bindings, run)?;
        outputs.iter().zip(results).for_each(|(destination, value)| self.write(destination, value));
        Ok(())
    }

    /// That of the current instruction.
    fn origin(&self) -> &Origin {
        let (block, position) = self.blocks[self.blocks.len() - 1];
        match &self.program.plan.blocks[block].instructions[position] {
            Instruction::Act { origin, .. } => origin,
            Instruction::Region { .. } => &Origin::Unknown,
        }
    }

    fn write(&mut self, destination: &Destination, value: Value<'a>) {
        if let Some(ty) = &destination.defines {
            value.bind(ty, &mut self.bindings);
        }
        self.variables[destination.variable] = Some(value);
    }

    fn advance(&mut self) {
        if let Some((_, position)) = self.blocks.last_mut() {
            *position += 1;
        }
    }

    /// Stores the result of the current instruction, and moves past it.
    fn finish_action(&mut self, value: Value<'a>) {
        let (program, (block, position)) =
            (self.program.clone(), self.blocks[self.blocks.len() - 1]);
        if let Instruction::Act { destination, .. } =
            &program.plan.blocks[block].instructions[position]
        {
            self.write(destination, value);
        }
        self.advance();
    }

    /// Whether the current instruction's result is the whole call's, with nothing left to do after it.
    fn is_in_tail_position(&self) -> bool {
        self.loops.is_empty()
            && self.blocks.iter().rev().all(|&(block, position)| {
                let Block { instructions, result } = &self.program.plan.blocks[block];
                let destinations = match &instructions[position..] {
                    [Instruction::Act { destination, .. }] => std::slice::from_ref(destination),
                    [Instruction::Region { outputs, .. }] => outputs,
                    _ => return false,
                };
                matches!(destinations, [only] if result.variable() == Some(only.variable))
            })
    }

    fn act(
        &mut self,
        program: &Program,
        action: &Action,
        origin: &Origin,
        run: &mut Run,
    ) -> Result<Next<'a>, RunError> {
        let with_cell =
            |cell: Value<'a>, act: &mut dyn FnMut(&mut Option<Value<'a>>) -> Option<Value<'a>>| {
                let Some(Tag::Ref(content)) = cell.tag() else { return Err(ill_typed(origin)) };
                let result = act(&mut lock(content));
                result.ok_or_else(|| ill_typed(origin))
            };
        let value = match action {
            Action::Tuple(fields) => Value::compound(Tag::Tuple, self.read_all(fields)?),
            Action::Field(tuple, index) => {
                self.read(tuple)?.fields().get(*index).cloned().ok_or_else(|| ill_typed(origin))?
            }
            Action::Closure { function, captures } => {
                let captures = self.read_all(captures)?;
                Value::closure(self.program.clone(), *function, self.bindings.clone(), captures)
            }
            Action::Apply { callee, arguments } => {
                return apply(&self.read(callee)?, self.read_all(arguments)?, origin);
            }
            Action::If { condition, then, otherwise } => {
                let Value::Tensor(truth) = self.read(condition)? else {
                    return Err(ill_typed(origin));
                };
                let holds = truth.holds()?;
                return Ok(Next::Enter(if holds { *then } else { *otherwise }));
            }
            Action::Loop { number, limit, initial } => {
                let limit =
                    self.read_tensors(limit.as_slice())?.first().map(View::extent).transpose()?;
                let carried = self.read_tensors(initial)?;
                return self.begin_loop(program, *number, limit, carried, run);
            }
            Action::Match { subject, arms } => {
                let subject = self.read(subject)?;
                let arm = arms.iter().find(|(pattern, _)| accepts(pattern, &subject));
                let (pattern, block) = arm.ok_or_else(|| Fault::NoMatch.at(origin))?;
                self.bind(pattern, &subject);
                return Ok(Next::Enter(*block));
            }
            Action::RandomKey { seed } => Value::Tensor(
                Array::scalar(run.keys.draw(self.blocks[self.blocks.len() - 1], *seed)).into(),
            ),
            Action::NewRef(value) => {
                Value::compound(Tag::Ref(Mutex::new(Some(self.read(value)?))), Vec::new())
            }
            Action::ReadRef(cell) => with_cell(self.read(cell)?, &mut |content| content.clone())?,
            Action::WriteRef(cell, value) => {
                let (cell, value) = (self.read(cell)?, self.read(value)?);
                with_cell(cell, &mut |content| content.replace(value.clone()))?;
                Value::compound(Tag::Tuple, Vec::new())
            }
        };
        Ok(Next::Continue(value))
    }

    fn bind(&mut self, pattern: &Pattern, value: &Value<'a>) {
        match pattern {
            Pattern::Wildcard => {}
            Pattern::Bind(destination) => self.write(destination, value.clone()),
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
