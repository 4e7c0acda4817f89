//! A block as a control-flow graph, in the form that the register allocator takes.

use regalloc2::{
    Block as Node, Function, Inst as InstId, InstRange, Operand, PRegSet, RegClass, VReg,
};
use tenon_te::Isa;

use crate::vector::ir::{Access, Address, Block, Carried, Class, Inst, Op, Stride, Value};

#[derive(Debug)]
pub enum Step {
    Define(Value, Op),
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
    isa: Isa,
    operands: Vec<Vec<Operand>>,
    nodes: Vec<NodeData>,
}

impl Flow {
    pub fn new(mut block: Block, isa: Isa) -> Flow {
        let body = std::mem::take(&mut block.body);
        let mut flow = Flow {
            block,
            steps: Vec::new(),
            isa,
            operands: Vec::new(),
            nodes: vec![NodeData::default()],
        };
        flow.add_all(&body);
        flow.add(Step::Return, Vec::new());
        flow
    }

    /// Masks have registers of their own with AVX-512, which the allocator knows as its float class.
    fn register(&self, value: Value) -> VReg {
        let class = match self.block.class(value) {
            Class::Scalar => RegClass::Int,
            Class::Mask if self.isa == Isa::Avx512 => RegClass::Float,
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

    /// A constant is loaded afresh for each use that needs a register, so it never occupies one long.
    fn loaded(&mut self, value: Value) -> Value {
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

    fn define(&mut self, value: Value, op: Op) {
        let is_constant = |value: Value| self.block.constant(value).is_some();
        // Only the operand that an instruction can take from memory may stay a constant. Some
        // instructions also overwrite one operand.
        let (op, overwritten) = match op {
            Op::Unary(op, a) => (Op::Unary(op, self.loaded(a)), None),
            Op::Binary(op, a, b) => (Op::Binary(op, self.loaded(a), b), None),
            Op::Compare(op, a, b) => (Op::Compare(op, self.loaded(a), b), None),
            Op::Select(mask, a, b) => (Op::Select(mask, a, self.loaded(b)), None),
            Op::DotBytesAdd(a, b, c) => {
                let (a, c) = (self.loaded(a), self.loaded(c));
                (Op::DotBytesAdd(a, b, c), Some(c))
            }
            Op::MulAdd(a, b, c) if is_constant(c) => {
                // The younger factor is the likelier to end here.
                let (a, b) = (self.loaded(a), self.loaded(b));
                (Op::MulAdd(a.max(b), a.min(b), c), Some(a.max(b)))
            }
            Op::MulAdd(a, b, c) if is_constant(a) => (Op::MulAdd(self.loaded(b), a, c), Some(c)),
            Op::MulAdd(_, _, c) => (op, Some(c)),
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

    fn add_all(&mut self, body: &[Inst]) {
        for inst in body {
            match inst {
                Inst::Define(value) => self.define(*value, self.block.op(*value).clone()),
                Inst::Prefetch(address) => {
                    self.add(Step::Prefetch(*address), self.uses([address.base]))
                }
                Inst::Loop { count, carried, body } => self.add_loop(*count, carried, body),
                Inst::Store(access, value) => {
                    let value = self.loaded(*value);
                    let packs = self.isa == Isa::Avx2
                        && access.dtype.size() < 4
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
        self.add_all(body);
        self.define(fewer, Op::AddImmediate(left, -1));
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
