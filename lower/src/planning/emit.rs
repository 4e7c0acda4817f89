//! From a module to instructions.
//!
//! A block's nodes are visited in evaluation order. Operator calls have no effects, so they are put
//! off for as long as possible, and all that are waiting become one region.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_codegen::Symbols;
use tenon_relay::ops::{RandomKey, ReadDimension, Sort};
use tenon_relay::{self as relay, Graph, NodeId, NodeKind, Scopes, Specialized, Type};
use tenon_runtime::plan::{
    Action, Block, Destination, Function, Instruction, Loop, Operand, Pattern, Plan,
};

use super::constant_calls::ConstantCalls;
use super::moves;
use super::order::Order;
use super::region::Region;
use super::types::{origin, structure, tensor_type};
use crate::Error;

/// A plan whose regions are not compiled yet.
#[derive(Default)]
pub struct Emitted {
    /// Its instructions.
    pub plan: Plan,
    /// The calls of each region.
    pub(super) regions: Vec<Region>,
    /// The numbers of its symbols.
    pub symbols: Symbols,
}

impl Emitted {
    /// Turns a module into instructions.
    pub fn new(source: &Specialized) -> Result<Self, Error> {
        let mut emitted = Self::default();
        for (name, &root) in &source.module.functions {
            let scopes = Scopes::new(&source.module.graph, root)?;
            let mut emitter = Emitter {
                source,
                graph: &source.module.graph,
                first_block: emitted.plan.blocks.len(),
                functions: FxHashMap::default(),
                variables: FxHashMap::default(),
                out: &mut emitted,
                scopes: &scopes,
                constants: ConstantCalls::new(&source.module.graph, root, &scopes),
                order: Order::new(&source.module.graph, root, &scopes),
                loops: FxHashMap::default(),
                scope: 0,
                instructions: Vec::new(),
                waiting: Vec::new(),
                waiting_set: FxHashMap::default(),
            };
            let function = emitter.function(root);
            for scope in 1..scopes.scopes.len() {
                emitter.block(scope)?;
            }
            emitted.plan.globals.insert(name.clone(), function);
        }
        moves::mark(&mut emitted.plan);
        Ok(emitted)
    }
}

struct Emitter<'a> {
    source: &'a Specialized,
    graph: &'a Graph,
    scopes: &'a Scopes<'a>,
    constants: ConstantCalls,
    order: Order<'a>,
    out: &'a mut Emitted,
    /// Each loop with its number in the program, by its scope.
    loops: FxHashMap<usize, (usize, &'a relay::Loop)>,
    /// The block of scope 1. The others follow in order.
    first_block: usize,
    /// The number of each function in the program, by its scope.
    functions: FxHashMap<usize, usize>,
    /// By the scope of a function, and a node whose value it holds.
    variables: FxHashMap<(usize, NodeId), usize>,
    scope: usize,
    instructions: Vec<Instruction>,
    /// The nodes of the next region, operands first.
    waiting: Vec<NodeId>,
    /// For each of them, whether its shape is known only once it has run.
    waiting_set: FxHashMap<NodeId, bool>,
}

impl<'a> Emitter<'a> {
    fn block_of(&self, scope: usize) -> usize {
        self.first_block + scope - 1
    }

    fn variable_in(&mut self, function: usize, id: NodeId) -> usize {
        let variables = &mut self.out.plan.functions[self.functions[&function]].variables;
        *self.variables.entry((function, id)).or_insert_with(|| {
            *variables += 1;
            *variables - 1
        })
    }

    /// The values that the function node `id` takes from around it.
    fn captures(&self, id: NodeId) -> Vec<NodeId> {
        let free = &self.scopes.scopes[self.scopes.owned[&id][0]].free;
        let mut seen = FxHashSet::from_iter([id]);
        let values = free.iter().map(|&free| self.scopes.resolve(free));
        values
            .filter(|&value| !self.constants.is_only_copied(value))
            .filter(|&value| !self.graph[value].kind.is_immediate() && seen.insert(value))
            .collect()
    }

    /// Declares the function node `id`, and gives its number.
    fn function(&mut self, id: NodeId) -> usize {
        let (scope, number) = (self.scopes.owned[&id][0], self.out.plan.functions.len());
        self.functions.insert(scope, number);
        self.out
            .plan
            .functions
            .push(Function { body: self.block_of(scope), ..Function::default() });
        let graph = self.graph;
        let typed = |variable: NodeId| {
            (self.variable_in(scope, variable), structure(&graph[variable].ty, &self.out.symbols))
        };
        let parameters = graph[id].kind.binders().into_iter().map(typed).collect();
        let captures =
            self.captures(id).into_iter().map(|value| self.variable_in(scope, value)).collect();
        let itself = self.variable_in(scope, id);
        let function = &mut self.out.plan.functions[number];
        (function.parameters, function.captures, function.itself) = (parameters, captures, itself);
        number
    }

    fn operand(&mut self, id: NodeId) -> Operand {
        let id = self.scopes.resolve(id);
        match (&self.graph[id].kind, &self.graph[id].ty) {
            (NodeKind::Constant(array), _) => {
                Operand::Constant(self.out.plan.constants.push(array.clone()))
            }
            (NodeKind::Global(name), _) => Operand::Global(name.clone()),
            (NodeKind::Constructor(name), Type::Function(_)) => Operand::Constructor(name.clone()),
            (NodeKind::Constructor(name), _) => Operand::Data(name.clone()),
            _ => Operand::Variable(self.variable_in(self.scopes.scopes[self.scope].function, id)),
        }
    }

    fn operands(&mut self, ids: &[NodeId]) -> Vec<Operand> {
        ids.iter().map(|&id| self.operand(id)).collect()
    }

    fn defines_symbols(&self, id: NodeId) -> bool {
        self.graph[id].ty.symbols().iter().any(|symbol| self.graph.definition(symbol) == Some(id))
    }

    fn destination(&mut self, id: NodeId) -> Destination {
        let variable = self.variable_in(self.scopes.scopes[self.scope].function, id);
        Destination {
            variable,
            defines: self
                .defines_symbols(id)
                .then(|| structure(&self.graph[id].ty, &self.out.symbols)),
        }
    }

    fn block(&mut self, scope: usize) -> Result<(), Error> {
        self.scope = scope;
        let result = self.scopes.scopes[scope].result;
        match self.loops.get(&scope) {
            Some(&(number, own)) => {
                let (fixed, rest) = self.order.of_loop(own, scope);
                self.nodes(&fixed)?;
                self.out.plan.loops[number].setup = std::mem::take(&mut self.instructions);
                self.nodes(&rest)?;
            }
            None => self.nodes(&self.order.of(scope))?,
        }
        let block = Block {
            instructions: std::mem::take(&mut self.instructions),
            result: self.operand(result),
        };
        self.out.plan.blocks.push(block);
        Ok(())
    }

    fn nodes(&mut self, ids: &[NodeId]) -> Result<(), Error> {
        ids.iter().try_for_each(|&id| self.node(id))?;
        self.flush();
        Ok(())
    }

    /// Declares the loop `id`, and gives its number.
    fn declare_loop(&mut self, id: NodeId, own: &'a relay::Loop) -> usize {
        let (scope, number) = (self.scopes.owned[&id][0], self.out.plan.loops.len());
        let (function, symbols) = (self.scopes.scopes[scope].function, self.out.symbols.clone());
        let graph = self.graph;
        let typed = |&id: &NodeId| {
            (self.variable_in(function, id), tensor_type(graph.tensor_type(id), &symbols))
        };
        let slices = graph[own.body].ty.tensors().into_iter().skip(own.variables.len());
        let declared = Loop {
            carried: own.variables.iter().map(typed).collect(),
            setup: Vec::new(),
            body: self.block_of(scope),
            pass: self.variable_in(function, own.pass),
            condition: own.condition,
            slices: slices.map(|ty| tensor_type(ty, &symbols)).collect(),
        };
        self.out.plan.loops.push(declared);
        self.loops.insert(scope, (number, own));
        number
    }

    fn node(&mut self, id: NodeId) -> Result<(), Error> {
        let node = &self.graph[id];
        if matches!(node.kind, NodeKind::Variable(_) | NodeKind::Let { .. }) {
            return Ok(());
        }
        let awaited =
            |&operand: &NodeId| self.waiting_set.get(&self.scopes.resolve(operand)).copied();
        let awaited: Vec<bool> = self.scopes.prerequisites(id).iter().filter_map(awaited).collect();
        let after_open_shape = awaited.contains(&true);
        let action = match &node.kind {
            NodeKind::Call(op, _) if let Some(&RandomKey { seed }) = op.downcast_ref() => {
                Action::RandomKey { seed }
            }
            NodeKind::Call(op, operands) => {
                let is_open = |&operand: &NodeId| {
                    let operand = self.scopes.resolve(operand);
                    let known = self.source.known[operand.index()].as_ref();
                    self.waiting_set.contains_key(&operand)
                        && known.and_then(relay::Known::dims).is_none()
                };
                // A sort is cut short only in the region of its slice, whose length may be awaited.
                let waits = op.is::<Sort>() && self.waiting_set.values().any(|&is_open| is_open);
                if after_open_shape || waits || operands[op.demands()].iter().any(is_open) {
                    self.flush();
                }
                self.put_off(id, op.is::<ReadDimension>() || self.defines_symbols(id));
                return Ok(());
            }
            NodeKind::Tuple(_) if node.ty.is_first_order() => {
                self.put_off(id, after_open_shape);
                return Ok(());
            }
            NodeKind::Field(..) if !awaited.is_empty() => {
                self.put_off(id, after_open_shape);
                return Ok(());
            }
            NodeKind::Tuple(fields) => Action::Tuple(self.operands(fields)),
            NodeKind::Field(tuple, index) => Action::Field(self.operand(*tuple), *index),
            NodeKind::Function(_) => Action::Closure {
                function: self.function(id),
                captures: self.operands(&self.captures(id)),
            },
            NodeKind::Apply(callee, arguments) => {
                Action::Apply { callee: self.operand(*callee), arguments: self.operands(arguments) }
            }
            NodeKind::If { condition, .. } => {
                let [then, otherwise] =
                    [0, 1].map(|arm| self.block_of(self.scopes.owned[&id][arm]));
                Action::If { condition: self.operand(*condition), then, otherwise }
            }
            NodeKind::Loop(own) => Action::Loop {
                number: self.declare_loop(id, own),
                limit: own.limit.map(|limit| self.operand(limit)),
                initial: self.operands(&own.initial),
            },
            NodeKind::Match { subject, arms, .. } => {
                let scopes = self.scopes.owned.get(&id).into_iter().flatten();
                let arms = arms
                    .iter()
                    .zip(scopes)
                    .map(|(arm, &scope)| (self.pattern(&arm.pattern), self.block_of(scope)));
                Action::Match { arms: arms.collect(), subject: self.operand(*subject) }
            }
            NodeKind::NewRef(value) => Action::NewRef(self.operand(*value)),
            NodeKind::ReadRef(cell) => Action::ReadRef(self.operand(*cell)),
            NodeKind::WriteRef(cell, value) => {
                Action::WriteRef(self.operand(*cell), self.operand(*value))
            }
            NodeKind::MissingConstant(number) => {
                let message = format!(
                    "the value of meta[relay.Constant][{number}] is missing: the file has no #[metadata] section that holds it"
                );
                return Err(Error::program(message, &node.origin));
            }
            _ => return Err(Error::program("this kind of node cannot be run", &node.origin)),
        };
        // An arm or a function may rely on a symbol that a waiting call gives a value to.
        if !awaited.is_empty() || self.waiting_set.values().any(|&open| open) {
            self.flush();
        }
        let destination = self.destination(id);
        self.instructions.push(Instruction::Act {
            action,
            destination,
            origin: origin(&node.origin),
        });
        Ok(())
    }

    fn pattern(&mut self, pattern: &relay::Pattern) -> Pattern {
        let mut fields = |name: Option<&Arc<str>>, fields: &[relay::Pattern]| {
            Pattern::Fields(name.cloned(), fields.iter().map(|field| self.pattern(field)).collect())
        };
        match pattern {
            relay::Pattern::Constructor(name, patterns) => fields(Some(name), patterns),
            relay::Pattern::Tuple(patterns) => fields(None, patterns),
            relay::Pattern::Variable(variable) => Pattern::Bind(self.destination(*variable)),
            _ => Pattern::Wildcard,
        }
    }

    fn put_off(&mut self, id: NodeId, has_open_shape: bool) {
        self.waiting.push(id);
        self.waiting_set.insert(id, has_open_shape);
    }

    /// Appends `id` to a region's members, after the constant calls that it needs and the region lacks.
    fn add_with_constant_calls(
        &self,
        id: NodeId,
        members: &mut Vec<NodeId>,
        is_member: &mut FxHashMap<NodeId, bool>,
    ) {
        for operand in self.graph[id].kind.operands() {
            let operand = self.scopes.resolve(operand);
            if self.constants.contains(operand) && is_member.insert(operand, false).is_none() {
                self.add_with_constant_calls(operand, members, is_member);
            }
        }
        members.push(id);
    }

    /// Makes a region of the waiting nodes.
    fn flush(&mut self) {
        let own = std::mem::take(&mut self.waiting);
        let mut is_member = std::mem::take(&mut self.waiting_set);
        let mut members = Vec::new();
        for &id in &own {
            self.add_with_constant_calls(id, &mut members, &mut is_member);
        }
        let mut inner_uses: FxHashMap<NodeId, usize> = FxHashMap::default();
        let mut inputs = Vec::new();
        for &id in &members {
            for operand in self.graph[id].kind.operands() {
                let operand = self.scopes.resolve(operand);
                let uses = inner_uses.entry(operand).or_default();
                *uses += 1;
                if *uses == 1
                    && !is_member.contains_key(&operand)
                    && !self.graph[operand].kind.is_immediate()
                {
                    inputs.push(operand);
                }
            }
        }
        let escapes = |id: &NodeId| {
            self.scopes.uses.get(id) > inner_uses.get(id) && !self.constants.is_only_copied(*id)
        };
        let outputs: Vec<_> = own.iter().copied().filter(escapes).collect();
        if outputs.is_empty() {
            return;
        }
        let calls =
            Region::new(self.source, &inputs, &members, &outputs, &|id| self.scopes.resolve(id));
        let region = self.out.regions.len();
        self.out.plan.regions.push(calls.described(&self.out.symbols));
        self.out.regions.push(calls);
        let (inputs, outputs) =
            (self.operands(&inputs), outputs.iter().map(|&id| self.destination(id)).collect());
        self.instructions.push(Instruction::Region { region, inputs, outputs });
    }
}
