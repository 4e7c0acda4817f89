//! Appends instructions to a block. Each is made once, outside every loop that it does not vary in.

use rustc_hash::FxHashMap;
use tenon_te::{Expr, Index, Target, Tensor, Var};

use super::ir::{Access, Address, Argument, Block, Carried, Class, Inst, Op, Value, Width};

/// Constant offsets up to this go into the instruction.
const MAX_DISPLACEMENT: i64 = 1 << 30;

pub struct Builder<'a> {
    pub target: &'a Target,
    /// How many a vector has.
    pub lanes: i64,
    pub block: Block,
    /// The buffers that the block stores to.
    pub written: Vec<Tensor>,
    /// The buffer that each address points into.
    pub pointees: FxHashMap<Value, Tensor>,
    /// The block itself, then the open loops.
    scopes: Vec<Scope>,
    /// The scope of each value.
    depths: Vec<usize>,
}

#[derive(Default)]
struct Scope {
    var: Option<Var>,
    may_be_skipped: bool,
    body: Vec<Inst>,
    made: FxHashMap<Op, Value>,
    /// The addresses and indices that are kept up to date at this level.
    streams: FxHashMap<(Option<Tensor>, Index, Vec<Index>), Value>,
    /// Each one's initial and current value, and its step.
    inductions: Vec<(Value, Value, Value)>,
}

impl<'a> Builder<'a> {
    pub fn new(target: &'a Target, lane: Width, written: Vec<Tensor>) -> Builder<'a> {
        Builder {
            target,
            lanes: super::lanes_of(target, lane),
            block: Block::new(target.isa, lane),
            written,
            pointees: FxHashMap::default(),
            scopes: vec![Scope::default()],
            depths: Vec::new(),
        }
    }

    pub fn finish(mut self) -> (Block, FxHashMap<Value, Tensor>) {
        self.block.body = self.scopes.swap_remove(0).body;
        (self.block, self.pointees)
    }

    fn new_value(&mut self, op: Op, class: Class, depth: usize) -> Value {
        self.depths.push(depth);
        self.block.push(op, class)
    }

    /// An operation with no effect and no risk.
    pub fn pure(&mut self, op: Op) -> Value {
        self.hoisted(op, 0)
    }

    /// A load from a buffer that the block does not write. It stays inside any loop that may not run.
    pub fn stable_load(&mut self, op: Op) -> Value {
        self.hoisted(op, self.scopes.iter().rposition(|scope| scope.may_be_skipped).unwrap_or(0))
    }

    fn hoisted(&mut self, op: Op, least_depth: usize) -> Value {
        let depth = op
            .operands()
            .iter()
            .map(|value| self.depths[value.0 as usize])
            .fold(least_depth, usize::max);
        if let Some(&value) = self.scopes[depth].made.get(&op) {
            return value;
        }
        let value = self.new_value(op.clone(), op.class(), depth);
        if !matches!(op, Op::Constant(_) | Op::Pair(..)) {
            self.scopes[depth].body.push(Inst::Define(value));
        }
        self.scopes[depth].made.insert(op, value);
        value
    }

    /// An operation that must happen here.
    pub fn in_place(&mut self, op: Op) -> Value {
        let class = op.class();
        let value = self.new_value(op, class, self.scopes.len() - 1);
        self.append(Inst::Define(value));
        value
    }

    pub fn append(&mut self, inst: Inst) {
        self.scopes.last_mut().expect("the block is a scope").body.push(inst);
    }

    /// Appends a store, and drops one to the same elements that nothing can have read since.
    pub fn store(&mut self, access: Access, value: Value) {
        const FURTHEST: usize = 64;
        let (block, pointees) = (&self.block, &self.pointees);
        let may_read = |inst: &Inst| match inst {
            Inst::Define(own) => matches!(block.op(*own), Op::Load(load)
                if pointees[&load.address.base] == pointees[&access.address.base]),
            other => matches!(other, Inst::Loop { .. }),
        };
        let body = &mut self.scopes.last_mut().expect("the block is a scope").body;
        let mut unread = body.iter().rev().take(FURTHEST).take_while(|inst| !may_read(inst));
        if let Some(back) =
            unread.position(|inst| matches!(inst, Inst::Store(own, _) if *own == access))
        {
            body.remove(body.len() - 1 - back);
        }
        body.push(Inst::Store(access, value));
    }

    /// Opens a loop, and returns `carried` vectors that are defined inside it.
    pub fn open_loop(&mut self, var: &Var, may_be_skipped: bool, carried: usize) -> Vec<Value> {
        self.scopes.push(Scope { var: Some(var.clone()), may_be_skipped, ..Scope::default() });
        (0..carried)
            .map(|_| self.new_value(Op::Carried, Class::Vector, self.scopes.len() - 1))
            .collect()
    }

    /// Closes a loop, given each carried vector's initial, current and next value. Returns their results.
    pub fn close_loop(&mut self, count: Value, vectors: &[[Value; 3]]) -> Vec<Value> {
        let mut values = vectors.to_vec();
        let depth = self.scopes.len() - 1;
        for (initial, current, step) in std::mem::take(&mut self.scopes[depth].inductions) {
            let advance = match *self.block.op(step) {
                Op::Integer(step) if step.saturating_abs() < MAX_DISPLACEMENT => {
                    Op::AddImmediate(current, step as i32)
                }
                _ => Op::Add(current, step),
            };
            values.push([initial, current, self.in_place(advance)]);
        }
        let body = self.scopes.remove(depth).body;
        let carry = |[initial, current, next]: [Value; 3]| {
            let result = self.new_value(Op::Carried, self.block.class(current), depth - 1);
            Carried { initial, current, next, result }
        };
        let carried: Vec<Carried> = values.into_iter().map(carry).collect();
        let results = carried.iter().take(vectors.len()).map(|own| own.result).collect();
        self.append(Inst::Loop { count, carried, body });
        results
    }

    /// Has the calling code evaluate `value`, unless it depends on something inside the block. It
    /// is not evaluated if one of `extents` is 0, as it would not have been in the loops.
    pub fn argument(
        &mut self,
        base: Option<&Tensor>,
        value: Expr,
        extents: &[Index],
    ) -> Option<Value> {
        let reads = value.reads();
        let mut has_lookup = false;
        value.visit(&mut |part| has_lookup |= part.indices().iter().any(Index::reads_data));
        let value = if reads.is_empty() && !has_lookup {
            value
        } else {
            let conditions: Vec<Index> = extents.iter().map(|extent| extent - 1).collect();
            Expr::guard(&conditions, value.clone(), value.literal(0.0))
        };
        let vars = value.vars();
        if reads.iter().any(|(buffer, _)| self.written.contains(buffer))
            || self.scopes.iter().flat_map(|scope| &scope.var).any(|var| vars.contains(var))
        {
            return None;
        }
        self.block.arguments.push(Argument { base: base.cloned(), value });
        Some(self.pure(Op::Argument(self.block.arguments.len() - 1)))
    }

    /// An index, plus the address of `base`, as a value that the loops advance by addition.
    fn stream(&mut self, base: Option<&Tensor>, index: &Index, extents: &[Index]) -> Option<Value> {
        if let (None, Some(value)) = (base, index.as_const()) {
            return Some(self.pure(Op::Integer(value)));
        }
        let varies = |scope: &Scope| scope.var.as_ref().is_some_and(|var| index.mentions(var));
        let depth = self.scopes.iter().rposition(varies).unwrap_or(0);
        let key = (
            base.cloned(),
            index.clone(),
            if index.reads_data() { extents.to_vec() } else { Vec::new() },
        );
        if let Some(&value) = self.scopes[depth].streams.get(&key) {
            return Some(value);
        }
        let value = match &self.scopes[depth].var {
            None => self.argument(base, Expr::index(index), extents)?,
            Some(var) => {
                let (step, rest) = index.linear_in(var)?;
                let (initial, step) =
                    (self.stream(base, &rest, extents)?, self.stream(None, &step, extents)?);
                let current = self.new_value(Op::Carried, Class::Scalar, depth);
                self.scopes[depth].inductions.push((initial, current, step));
                current
            }
        };
        self.scopes[depth].streams.insert(key, value);
        self.pointees.extend(base.map(|buffer| (value, buffer.clone())));
        Some(value)
    }

    pub fn scalar(&mut self, index: &Index, extents: &[Index]) -> Option<Value> {
        self.stream(None, index, extents)
    }

    /// As [`scalar`](Self::scalar), for an index that is compared.
    pub fn exact_scalar(&mut self, index: &Index, extents: &[Index]) -> Option<Value> {
        self.block.exact.push(index.clone());
        self.scalar(index, extents)
    }

    pub fn address(
        &mut self,
        buffer: &Tensor,
        offset: &Index,
        extents: &[Index],
    ) -> Option<Address> {
        let bytes = offset * buffer.dtype().size();
        let offset = bytes.constant_term() % MAX_DISPLACEMENT;
        Some(Address {
            base: self.stream(Some(buffer), &(bytes - offset), extents)?,
            offset: offset as i32,
        })
    }
}
