//! Marks the last read of each variable. A value that is moved out there, and that nothing else
//! holds, can be written over.

use rustc_hash::FxHashSet;
use tenon_runtime::plan::{Action, Instruction, Loop, Operand, Plan};

type Variables = FxHashSet<usize>;

/// The operands of an instruction, in the order in which they are read.
fn operands(instruction: &mut Instruction) -> Vec<&mut Operand> {
    let action = match instruction {
        Instruction::Region { inputs, .. } => return inputs.iter_mut().collect(),
        Instruction::Act { action, .. } => action,
    };
    match action {
        Action::Tuple(all) | Action::Closure { captures: all, .. } => all.iter_mut().collect(),
        Action::Field(one, _)
        | Action::If { condition: one, .. }
        | Action::Match { subject: one, .. }
        | Action::NewRef(one)
        | Action::ReadRef(one) => vec![one],
        Action::Apply { callee, arguments } => [callee].into_iter().chain(arguments).collect(),
        Action::Loop { limit, initial, .. } => limit.iter_mut().chain(initial).collect(),
        Action::WriteRef(cell, value) => vec![cell, value],
        Action::RandomKey { .. } => Vec::new(),
    }
}

fn written(instruction: &Instruction) -> Vec<usize> {
    match instruction {
        Instruction::Region { outputs, .. } => outputs.iter().map(|own| own.variable).collect(),
        Instruction::Act { destination, .. } => vec![destination.variable],
    }
}

/// The blocks that an instruction may enter, and its loop.
fn inner(instruction: &Instruction, loops: &[Loop]) -> (Vec<usize>, Option<usize>) {
    let Instruction::Act { action, .. } = instruction else { return (Vec::new(), None) };
    match action {
        Action::If { then, otherwise, .. } => (vec![*then, *otherwise], None),
        Action::Match { arms, .. } => (arms.iter().map(|&(_, block)| block).collect(), None),
        Action::Loop { number, .. } => (vec![loops[*number].body], Some(*number)),
        _ => (Vec::new(), None),
    }
}

fn variables(instruction: &mut Instruction) -> Vec<usize> {
    operands(instruction).into_iter().filter_map(|operand| operand.variable()).collect()
}

/// The variables that are read in the blocks of an instruction, or in the setup of its loop.
fn read_inside(instruction: &Instruction, loops: &mut [Loop], free: &[Variables]) -> Vec<usize> {
    let (blocks, number) = inner(instruction, loops);
    let setup = number.map_or(&mut [][..], |number| &mut loops[number].setup);
    let of_blocks = blocks.into_iter().flat_map(|block| free[block].iter().copied());
    setup.iter_mut().flat_map(variables).chain(of_blocks).collect()
}

/// Each block comes after the one that enters it.
pub(super) fn mark(Plan { blocks, loops, .. }: &mut Plan) {
    // For each block, the variables from around it that it reads.
    let mut free = vec![Variables::default(); blocks.len()];
    for (number, block) in blocks.iter_mut().enumerate().rev() {
        let mut read: Variables = block.result.variable().into_iter().collect();
        for instruction in block.instructions.iter_mut().rev() {
            written(instruction).iter().for_each(|variable| _ = read.remove(variable));
            read.extend(read_inside(instruction, loops, &free));
            read.extend(variables(instruction));
        }
        free[number] = read;
    }
    // And those of them that are read again after it, or in its next pass.
    let mut kept = vec![Variables::default(); blocks.len()];
    for (number, block) in blocks.iter_mut().enumerate() {
        let mut needed = std::mem::take(&mut kept[number]);
        let mark = |operand: &mut Operand, needed: &mut Variables| {
            if let Some(last) = operand.variable().filter(|&variable| needed.insert(variable)) {
                *operand = Operand::Last(last);
            }
        };
        mark(&mut block.result, &mut needed);
        for instruction in block.instructions.iter_mut().rev() {
            let (entered, repeated) = inner(instruction, loops);
            for block in entered {
                let is_kept = |variable: &usize| match repeated.map(|number| &loops[number]) {
                    Some(own) => {
                        own.pass != *variable
                            && own.carried.iter().all(|(carried, _)| carried != variable)
                    }
                    None => needed.contains(variable),
                };
                kept[block] = free[block].iter().copied().filter(is_kept).collect();
            }
            needed.extend(read_inside(instruction, loops, &free));
            operands(instruction).into_iter().rev().for_each(|operand| mark(operand, &mut needed));
        }
    }
}
