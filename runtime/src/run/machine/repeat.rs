//! How a frame goes round a loop.

use super::{Frame, Next, ill_typed};
use crate::plan::{Block, Instruction, Loop};
use crate::run::loops::Looping;
use crate::run::passes::{Bound, Role};
use crate::{Program, Run, RunError, Value, View};

impl<'a> Frame<'a> {
    pub(super) fn begin_loop(
        &mut self,
        program: &Program,
        number: usize,
        limit: Option<i64>,
        mut carried: Vec<View<'a>>,
        run: &mut Run,
    ) -> Result<Next<'a>, RunError> {
        let plan = &program.plan.loops[number];
        let mut state = Looping::new(plan, number, limit, &self.bindings, run.memory);
        if state.goes_on(plan, &carried)? {
            self.set_up(program, plan, run)?;
            state.inside = self.bindings.clone();
            if let Some(body) = self.bound(program, plan, &mut state, &carried)? {
                body.run(plan, &mut state, &mut carried, run)?;
            }
        }
        self.begin_pass(plan, state, carried, run)
    }

    fn set_up(&mut self, program: &Program, plan: &Loop, run: &mut Run) -> Result<(), RunError> {
        for instruction in &plan.setup {
            match instruction {
                Instruction::Region { region, inputs, outputs } => {
                    self.run_region(program, *region, inputs, outputs, false, run)?;
                }
                Instruction::Act { action, destination, origin } => {
                    let Next::Continue(value) = self.act(program, action, origin, run)? else {
                        return Err(ill_typed(origin));
                    };
                    self.write(destination, value);
                }
            }
        }
        Ok(())
    }

    /// The body, if it can be bound once for all the passes.
    fn bound<'p>(
        &mut self,
        program: &'p Program,
        plan: &Loop,
        state: &mut Looping,
        carried: &[View<'a>],
    ) -> Result<Option<Bound<'p, 'a>>, RunError> {
        let Block { instructions, result } = &program.plan.blocks[plan.body];
        let [Instruction::Region { region, inputs, outputs }] = &instructions[..] else {
            return Ok(None);
        };
        if !matches!(&outputs[..], [only] if result.variable() == Some(only.variable)) {
            return Ok(None);
        }
        let (mut tensors, mut roles) = (Vec::new(), Vec::new());
        for input in inputs {
            let is = |variable: usize| input.variable() == Some(variable);
            let (role, value) = match plan.carried.iter().position(|&(own, _)| is(own)) {
                Some(own) => (Role::Carried(own), Value::Tensor(carried[own].clone())),
                None if is(plan.pass) => (Role::Pass, Value::Tensor(state.pass()?)),
                None => (Role::Fixed, self.read(input)?),
            };
            value.flatten_into(&mut tensors);
            roles.resize(tensors.len(), role);
        }
        self.bind_carried(plan, state, carried);
        let region = &program.plan.regions[*region];
        region.fetch_known(&tensors)?;
        Ok(Bound::new(region, &tensors, &roles, carried, &self.bindings))
    }

    /// Each pass gives the symbols of the loop values of its own.
    fn bind_carried(&mut self, plan: &Loop, state: &Looping, carried: &[View]) {
        self.bindings.clone_from(&state.inside);
        for ((_, ty), tensor) in plan.carried.iter().zip(carried) {
            ty.bind(tensor.shape(), &mut self.bindings);
        }
    }

    fn begin_pass(
        &mut self,
        plan: &Loop,
        mut state: Looping,
        carried: Vec<View<'a>>,
        run: &mut Run,
    ) -> Result<Next<'a>, RunError> {
        if !state.goes_on(plan, &carried)? {
            return state.finish(plan, carried, &mut self.bindings, run.memory).map(Next::Continue);
        }
        self.bind_carried(plan, &state, &carried);
        for ((variable, _), tensor) in plan.carried.iter().zip(carried) {
            self.variables[*variable] = Some(Value::Tensor(tensor));
        }
        self.variables[plan.pass] = Some(Value::Tensor(state.pass()?));
        self.loops.push(state);
        Ok(Next::Enter(plan.body))
    }

    pub(super) fn end_pass(
        &mut self,
        program: &Program,
        mut state: Looping,
        given: Value<'a>,
        run: &mut Run,
    ) -> Result<Next<'a>, RunError> {
        let carried = state.end_pass(given, self.origin(), run.memory)?;
        self.begin_pass(&program.plan.loops[state.number], state, carried, run)
    }
}
