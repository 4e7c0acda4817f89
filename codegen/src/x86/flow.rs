//! A block as a control-flow graph, in the form that the register allocator takes.

use regalloc2::{
    Block as Node, Function, Inst as InstId, InstRange, Operand, PRegSet, RegClass, VReg,
};
use rustc_hash::FxHashMap;
use tenon_te::Isa;

use crate::vector::ir::{Access, Address, Block, Carried, Class, Inst, Op, Stride, Value, Width};

#[derive(Debug)]
pub enum Step {
    Define(Value, Op),
    /// `a * b + c`, in the register of `a`. [`Op::MulAdd`] works in that of `c`.
    ScaleAndAdd(Width, Value, Value, Value),
    /// With a register to narrow the value in, if that needs one.
    Store(Access, Value, Option<Value>),
    Prefetch(Address),
    Jump,
    /// To the first successor if the value is positive, else to the second.
    Branch(Value),
    Return,
}

#[derive(Default)]
struct NodeData {
    steps: std::ops::Range<usize>,
    parameters: Vec<VReg>,
    predecessors: Vec<Node>,
    successors: Vec<Node>,
    /// What a jump passes to its successor's parameters.
    arguments: Vec<VReg>,
}

pub struct Flow {
    pub block: Block,
    pub steps: Vec<Step>,
    operands: Vec<Vec<Operand>>,
    nodes: Vec<NodeData>,
    /// The constants that the next instructions share, and their copies in registers.
    held: Vec<(Value, Value)>,
}

/// A constant stays in a register if one of this many following instructions uses it too.
const HOLDING_DISTANCE: usize = 4;

impl Flow {
    pub fn new(mut block: Block) -> Flow {
        let body = std::mem::take(&mut block.body);
        let mut flow = Flow {
            block,
            steps: Vec::new(),
            operands: Vec::new(),
            nodes: vec![NodeData::default()],
            held: Vec::new(),
        };
        flow.add_all(&body, &[]);
        flow.add(Step::Return, Vec::new());
        flow
    }

    /// Masks have registers of their own with AVX-512, which the allocator knows as its float class.
    fn register(&self, value: Value) -> VReg {
        let class = match self.block.class(value) {
            Class::Scalar => RegClass::Int,
            Class::Mask if self.block.isa == Isa::Avx512 => RegClass::Float,
            Class::Mask | Class::Vector => RegClass::Vector,
        };
        VReg::new(value.0 as usize, class)
    }

    fn uses(&self, values: impl IntoIterator<Item = Value>) -> Vec<Operand> {
        let in_registers = values.into_iter().filter(|&value| self.block.constant(value).is_none());
        in_registers.map(|value| Operand::reg_use(self.register(value))).collect()
    }

    fn add(&mut self, step: Step, operands: Vec<Operand>) {
        self.steps.push(step);
        self.operands.push(operands);
        self.nodes.last_mut().expect("there is an entry").steps.end = self.steps.len();
    }

    /// The copy of a constant that is held in a register, or else the value itself.
    fn nearest(&self, value: Value) -> Value {
        self.held.iter().find(|(constant, _)| *constant == value).map_or(value, |&(_, copy)| copy)
    }

    /// A constant is loaded afresh for each use that needs a register, so it never occupies one long.
    fn loaded(&mut self, value: Value) -> Value {
        let value = self.nearest(value);
        if self.block.constant(value).is_none() {
            return value;
        }
        let copy = self.block.push(Op::Carried, Class::Vector);
        self.add(
            Step::Define(copy, self.block.op(value).clone()),
            vec![Operand::reg_def(self.register(copy))],
        );
        copy
    }

    /// `is_spent` tells whether a value is not needed afterwards.
    fn define(&mut self, value: Value, op: Op, is_spent: &dyn Fn(Value) -> bool) {
        // Only the operand that an instruction can take from memory may stay a constant. Some
        // instructions also overwrite one operand.
        let (op, overwritten) = match op {
            Op::Unary(op, width, a) => (Op::Unary(op, width, self.loaded(a)), None),
            Op::Binary(op, width, a, b) => {
                (Op::Binary(op, width, self.loaded(a), self.nearest(b)), None)
            }
            Op::Compare(op, width, a, b) => {
                (Op::Compare(op, width, self.loaded(a), self.nearest(b)), None)
            }
            Op::Select(mask, a, b) => (Op::Select(mask, self.nearest(a), self.loaded(b)), None),
            Op::DotBytesAdd(a, b, c) => {
                let (a, c) = (self.loaded(a), self.loaded(c));
                (Op::DotBytesAdd(a, self.nearest(b), c), Some(c))
            }
            Op::MulAdd(width, a, b, c) => {
                let is_constant = |value: Value| self.block.constant(value).is_some();
                if is_constant(c) || (!is_spent(c) && (is_spent(a) || is_spent(b))) {
                    let keeps_a = is_spent(b) || (is_constant(b) && !is_spent(a));
                    let (a, b) = if keeps_a { (b, a) } else { (a, b) };
                    let (a, b, c) = (self.loaded(a), self.loaded(b), self.nearest(c));
                    let mut operands = self.uses([a, b, c]);
                    operands.push(Operand::reg_reuse_def(self.register(value), 0));
                    return self.add(Step::ScaleAndAdd(width, value, b, c), operands);
                }
                let (a, b) = if is_constant(a) { (b, a) } else { (a, b) };
                (Op::MulAdd(width, self.loaded(a), self.nearest(b), c), Some(c))
            }
            other => (other, None),
        };
        let mut operands = self.uses(
            overwritten
                .into_iter()
                .chain(op.operands().into_iter().filter(|&own| Some(own) != overwritten)),
        );
        let result = self.register(value);
        operands.push(if overwritten.is_some() {
            Operand::reg_reuse_def(result, 0)
        } else {
            Operand::reg_def(result)
        });
        self.add(Step::Define(value, op), operands);
    }

    /// Keeps in registers the constants that the first of these instructions shares with the next.
    fn hold_constants(&mut self, insts: &[Inst]) {
        let definitions = insts.iter().take(1 + HOLDING_DISTANCE).map_while(|inst| match inst {
            Inst::Define(value) => Some(self.block.op(*value).operands()),
            _ => None,
        });
        let operands: Vec<_> = definitions.collect();
        self.held.retain(|(constant, _)| operands.iter().any(|own| own.contains(constant)));
        let Some((first, next)) = operands.split_first() else { return };
        for &operand in first.iter().filter(|operand| next.iter().any(|own| own.contains(operand)))
        {
            if self.block.constant(self.nearest(operand)).is_some() {
                let copy = self.loaded(operand);
                self.held.push((operand, copy));
            }
        }
    }

    /// For each value that lives only in `body`, the position of the last instruction that uses it.
    fn last_uses(&self, body: &[Inst], carried: &[Carried]) -> FxHashMap<Value, usize> {
        let mut last: FxHashMap<_, _> = carried.iter().map(|own| (own.current, 0)).collect();
        for (position, inst) in body.iter().enumerate() {
            self.block.visit_uses(inst, &mut |value| {
                last.entry(value).and_modify(|last| *last = position);
            });
            match inst {
                Inst::Define(value) => _ = last.insert(*value, position),
                Inst::Loop { carried, .. } => {
                    last.extend(carried.iter().map(|own| (own.result, position)))
                }
                _ => {}
            }
        }
        carried.iter().for_each(|own| _ = last.remove(&own.next));
        last
    }

    fn add_all(&mut self, body: &[Inst], carried: &[Carried]) {
        let last_uses = self.last_uses(body, carried);
        for (position, inst) in body.iter().enumerate() {
            self.hold_constants(&body[position..]);
            match inst {
                Inst::Define(value) => {
                    let is_spent = |operand| last_uses.get(&operand) == Some(&position);
                    self.define(*value, self.block.op(*value).clone(), &is_spent)
                }
                Inst::Prefetch(address) => {
                    self.add(Step::Prefetch(*address), self.uses([address.base]))
                }
                Inst::Loop { count, carried, body } => self.add_loop(*count, carried, body),
                Inst::Store(access, value) => {
                    let value = self.loaded(*value);
                    let packs = self.block.isa == Isa::Avx2
                        && access.dtype.size() < access.lane.bytes()
                        && !access.converts
                        && access.stride == Stride::Unit;
                    let temporary = packs.then(|| self.block.push(Op::Carried, Class::Vector));
                    let mut operands = self.uses(access.operands().into_iter().chain([value]));
                    operands.extend(
                        temporary.map(|temporary| Operand::reg_temp(self.register(temporary))),
                    );
                    self.add(Step::Store(*access, value, temporary), operands);
                }
            }
        }
        self.held.clear();
    }

    fn current(&self) -> Node {
        Node::new(self.nodes.len() - 1)
    }

    fn link(&mut self, from: Node, to: Node) {
        self.nodes[from.index()].successors.push(to);
        self.nodes[to.index()].predecessors.push(from);
    }

    fn start_node(
        &mut self,
        predecessors: &[Node],
        parameters: impl IntoIterator<Item = Value>,
    ) -> Node {
        let parameters = parameters.into_iter().map(|value| self.register(value)).collect();
        let start = self.steps.len();
        self.nodes.push(NodeData { steps: start..start, parameters, ..NodeData::default() });
        predecessors.iter().for_each(|&from| self.link(from, self.current()));
        self.current()
    }

    fn jump(&mut self, arguments: impl IntoIterator<Item = Value>) -> Node {
        let loaded: Vec<Value> = arguments.into_iter().map(|value| self.loaded(value)).collect();
        let node = self.current();
        self.nodes[node.index()].arguments =
            loaded.into_iter().map(|value| self.register(value)).collect();
        self.add(Step::Jump, Vec::new());
        node
    }

    fn branch(&mut self, on: Value) -> Node {
        self.add(Step::Branch(on), self.uses([on]));
        self.current()
    }

    /// Each edge out of a branch gets a node of its own, where the allocator can put moves.
    fn add_loop(&mut self, count: Value, carried: &[Carried], body: &[Inst]) {
        let all = |field: fn(&Carried) -> Value| carried.iter().map(field);
        let test = (!matches!(self.block.op(count), Op::Integer(1..))).then(|| self.branch(count));
        if let Some(test) = test {
            self.start_node(&[test], []);
        }
        let [left, fewer] = [(); 2].map(|()| self.block.push(Op::Carried, Class::Scalar));
        let entry = self.jump(all(|own| own.initial).chain([count]));
        let head = self.start_node(&[entry], all(|own| own.current).chain([left]));
        self.add_all(body, carried);
        self.define(fewer, Op::AddImmediate(left, -1), &|_| false);
        let latch = self.branch(fewer);
        self.start_node(&[latch], []);
        let back = self.jump(all(|own| own.next).chain([fewer]));
        self.link(back, head);

        self.start_node(&[latch], []);
        let mut exits = vec![self.jump(all(|own| own.next))];
        if let Some(test) = test {
            self.start_node(&[test], []);
            exits.push(self.jump(all(|own| own.initial)));
        }
        self.start_node(&exits, all(|own| own.result));
    }
}

impl Function for Flow {
    fn num_insts(&self) -> usize {
        self.steps.len()
    }

    fn num_blocks(&self) -> usize {
        self.nodes.len()
    }

    fn entry_block(&self) -> Node {
        Node::new(0)
    }

    fn block_insns(&self, node: Node) -> InstRange {
        let steps = &self.nodes[node.index()].steps;
        InstRange::new(InstId::new(steps.start), InstId::new(steps.end))
    }

    fn block_succs(&self, node: Node) -> &[Node] {
        &self.nodes[node.index()].successors
    }

    fn block_preds(&self, node: Node) -> &[Node] {
        &self.nodes[node.index()].predecessors
    }

    fn block_params(&self, node: Node) -> &[VReg] {
        &self.nodes[node.index()].parameters
    }

    fn is_ret(&self, inst: InstId) -> bool {
        matches!(self.steps[inst.index()], Step::Return)
    }

    fn is_branch(&self, inst: InstId) -> bool {
        matches!(self.steps[inst.index()], Step::Jump | Step::Branch(_))
    }

    fn branch_blockparams(&self, node: Node, _: InstId, _: usize) -> &[VReg] {
        &self.nodes[node.index()].arguments
    }

    fn inst_operands(&self, inst: InstId) -> &[Operand] {
        &self.operands[inst.index()]
    }

    fn inst_clobbers(&self, _: InstId) -> PRegSet {
        PRegSet::empty()
    }

    fn num_vregs(&self) -> usize {
        self.block.values.len()
    }

    fn spillslot_size(&self, class: RegClass) -> usize {
        if class == RegClass::Vector { super::VECTOR_BYTES / super::SLOT_BYTES } else { 1 }
    }
}
