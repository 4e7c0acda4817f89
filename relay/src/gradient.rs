//! Reverse-mode differentiation, from a module to a module.
//!
//! Calls are inlined, and composites that depend on a chosen input and have no rule are expanded, so
//! that only primitives need one. The gradient of an `if` is another `if`, whose arms compute their
//! forward values again: sharing those with the first would move them out of the arms, to run every
//! time.

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, Var};

use crate::limits::MAX_NESTING;
use crate::operator::check_kept;
use crate::ops::{FillLike, FillLikeKind};
use crate::specialize::{Inlining, specialize_with};
use crate::{
    Backward, Builder, Copies, Error, Graph, Module, Node, NodeId, NodeKind, Origin, Scopes,
    Substitution, Type, TypeError, specialize,
};

/// The gradient of each tensor of a node, in order. `None` is zero.
type Adjoint = Vec<Option<NodeId>>;
type Adjoints = FxHashMap<NodeId, Adjoint>;

/// The names that [`gradient`] accepts: the parameters of `@main`, then its named constants.
pub fn gradient_targets(module: &Module) -> Vec<String> {
    let Some(&main) = module.functions.get("main") else { return Vec::new() };
    targets(&module.graph, main).into_iter().map(|(name, _)| name.to_owned()).collect()
}

fn targets(graph: &Graph, main: NodeId) -> Vec<(&str, NodeId)> {
    let parameters = graph[main]
        .kind
        .binders()
        .into_iter()
        .filter_map(|id| Some((graph[id].variable_name()?, id)));
    let constants = graph.iter().filter_map(|(id, node)| match (&node.kind, &node.origin) {
        (NodeKind::Constant(_), Origin::Name(name)) => Some((&**name, id)),
        _ => None,
    });
    let mut seen = FxHashSet::default();
    parameters.chain(constants).filter(|(name, _)| seen.insert(*name)).collect()
}

/// The module whose `@main` gives the tensors of the old result, and then the gradient of the sum of
/// all their float elements with respect to each of `names`.
pub fn gradient(module: &Module, names: &[&str]) -> Result<Module, Error> {
    let (lifted, constants) = with_constants_as_parameters(module, names)?;
    let (none, dimensions) = (FxHashMap::default(), named_dimensions(&lifted));
    let source = specialize_with(&lifted, &none, &dimensions, Inlining::HigherOrder).module;
    let main = source.functions["main"];
    let by_name: FxHashMap<&str, NodeId> = targets(&source.graph, main).into_iter().collect();
    let chosen: Vec<NodeId> = names.iter().map(|name| by_name[name]).collect();

    let mut forward = Forward::default();
    let ids = source.graph.reachable(&source.functions.values().copied().collect::<Vec<_>>());
    let writes_cells =
        ids.iter().any(|&id| matches!(source.graph[id].kind, NodeKind::WriteRef(..)));
    for id in ids {
        // An input may reach a node by way of a cell, where the graph does not show it.
        let node = &source.graph[id];
        let may_read_cell =
            writes_cells && matches!(node.kind, NodeKind::ReadRef(_) | NodeKind::Apply(..));
        forward.copy(&source.graph, id, may_read_cell || chosen.contains(&id))?;
    }
    let Forward { b, copies, active, .. } = forward;
    let graph = b.graph().clone();
    let function = graph[copies[main]].as_function().expect("@main is a function");
    let mut reverse = BackwardSweep::new(b, &graph, copies[main], active)?;
    let mut results = reverse.b.flatten(&[function.body])?;
    let seed = results.iter().map(|&result| reverse.ones_like(result)).collect::<Result<_, _>>()?;
    let mut adjoints = reverse.scope(1, seed, &FxHashMap::default(), 0)?;
    let mut result_names = source.result_names.clone();
    result_names
        .extend((result_names.len()..results.len()).map(|position| format!("out{position}")));
    for (name, input) in names.iter().zip(chosen.iter().map(|input| copies[*input])) {
        let adjoint = adjoints.entry(input).or_default().clone();
        let gradients = reverse.or_zeros(input, &adjoint)?;
        let field = |index| if gradients.len() == 1 { String::new() } else { format!(".{index}") };
        result_names
            .extend((0..gradients.len()).map(|index| format!("grad_{name}{}", field(index))));
        results.extend(gradients);
    }

    let result = reverse.b.tuple(&results);
    let built = reverse.b.finish(&function.parameters, result);
    let others = source.functions.iter().map(|(name, id)| (name.clone(), copies[*id]));
    let functions = others.chain(built.functions).collect();
    let module =
        Module { graph: built.graph, functions, data_types: source.data_types, result_names };
    let lifted_back =
        function.parameters.iter().rev().copied().zip(constants.into_iter().rev()).collect();
    Ok(specialize(&module, &lifted_back, &Substitution::default()).module)
}

/// Makes the chosen constants the last parameters of `@main`, so that nothing looks at their values.
fn with_constants_as_parameters(
    module: &Module,
    names: &[&str],
) -> Result<(Module, Vec<Array>), Error> {
    let main = *module.functions.get("main").ok_or(TypeError::invalid("there is no @main"))?;
    let by_name: FxHashMap<&str, NodeId> = targets(&module.graph, main).into_iter().collect();
    let mut lifted = std::collections::BTreeMap::new();
    for &name in names {
        let &id = by_name
            .get(name)
            .ok_or_else(|| TypeError::Invalid(format!("there is no input {name:?}")))?;
        let node = &module.graph[id];
        if !node.ty.is_first_order() || !node.ty.has_floats() {
            let message =
                format!("{name:?} has no gradient: its type is {}, which holds no floats", node.ty);
            return Err(Error::new(TypeError::Invalid(message), node.origin.clone()));
        }
        lifted.extend(node.as_constant().map(|array| (id, (name, array.clone()))));
    }
    let mut graph = Graph::default();
    for (id, node) in module.graph.iter() {
        let mut kind = lifted
            .get(&id)
            .map_or_else(|| node.kind.clone(), |(name, _)| NodeKind::Variable((*name).into()));
        if let (NodeKind::Function(function), true) = (&mut kind, id == main) {
            function.parameters.extend(lifted.keys());
        }
        graph.push(kind, node.ty.clone(), node.origin.clone());
    }
    Ok((Module { graph, ..module.clone() }, lifted.into_values().map(|(_, array)| array).collect()))
}

/// Names each `?` of the parameters, since the gradient's attributes will have to refer to it.
fn named_dimensions(module: &Module) -> Substitution {
    let parameters = module.main().into_iter().flat_map(|main| &main.parameters);
    let unnamed = parameters
        .flat_map(|&id| module.graph[id].ty.symbols())
        .filter(|symbol| !symbol.is_named());
    let names = (0..).map(|number| Var::named(&format!("dim_{number}")));
    let mut substitution = Substitution::default();
    for (symbol, name) in unnamed.zip(names.filter(|name| module.graph.definition(name).is_none()))
    {
        substitution.insert(symbol, name.into());
    }
    substitution
}

/// The copy of the program in which each call that needs a gradient has a rule, or is a primitive.
#[derive(Default)]
struct Forward {
    b: Builder,
    dimensions: Substitution,
    copies: Copies,
    /// The new nodes whose floats depend on a chosen input.
    active: FxHashSet<NodeId>,
}

impl Forward {
    fn copy(&mut self, old: &Graph, id: NodeId, is_source: bool) -> Result<(), Error> {
        let node = &old[id];
        let mut kind = self.copies.kind(node);
        if let NodeKind::Call(op, _) = &mut kind {
            *op = op.substitute(&self.dimensions);
        }
        let first_new = self.b.graph().len();
        let is_active = kind.operands().iter().any(|operand| self.active.contains(operand));
        self.b.set_origin(node.origin.clone());
        let copy = match kind {
            NodeKind::Call(op, operands) if is_active && node.ty.has_floats() => {
                self.b.decompose(op, &operands)?
            }
            NodeKind::Call(op, operands) => {
                let retyped = self.b.call(op.clone(), &operands);
                retyped
                    .unwrap_or_else(|_| self.b.push(NodeKind::Call(op, operands), node.ty.clone()))
            }
            NodeKind::Field(tuple, index) => self.b.field(tuple, index)?,
            NodeKind::Tuple(fields) => self.b.tuple(&fields),
            NodeKind::If { condition, then, otherwise } if node.ty.is_first_order() => {
                self.b.if_else(condition, then, otherwise)?
            }
            other => self.b.push(other, node.ty.clone()),
        };
        self.copies.insert(id, copy);
        self.dimensions.follow(old, id, self.b.ty(copy));
        self.active.extend(is_source.then_some(copy));
        for new in self.b.graph().ids().rev().take(self.b.graph().len() - first_new).rev() {
            let node = self.b.node(new);
            let can_carry = node.ty.has_floats() || !node.ty.is_first_order();
            if can_carry && node.kind.operands().iter().any(|operand| self.active.contains(operand))
            {
                self.active.insert(new);
            }
        }
        Ok(())
    }
}

struct BackwardSweep<'a> {
    b: Builder,
    /// The forward program, whose nodes are also the first ones of `b`.
    graph: &'a Graph,
    scopes: Scopes<'a>,
    /// The nodes of each scope, operands first.
    members: Vec<Vec<NodeId>>,
    active: FxHashSet<NodeId>,
}

impl<'a> BackwardSweep<'a> {
    fn new(
        b: Builder,
        graph: &'a Graph,
        main: NodeId,
        active: FxHashSet<NodeId>,
    ) -> Result<Self, Error> {
        let scopes = Scopes::new(graph, main)?;
        let mut members = vec![Vec::new(); scopes.scopes.len()];
        graph
            .ids()
            .filter_map(|id| Some((scopes.home(id)?, id)))
            .for_each(|(home, id)| members[home].push(id));
        Ok(Self { b, graph, scopes, members, active })
    }

    fn ones_like(&mut self, result: NodeId) -> Result<Option<NodeId>, Error> {
        let ty = self
            .b
            .ty(result)
            .as_tensor()
            .ok_or(TypeError::invalid("only tensors and tuples have gradients"))?;
        let ones = FillLike::new(FillLikeKind::Ones);
        ty.dtype.is_float().then(|| self.b.call(ones, &[result])).transpose()
    }

    /// The gradient of each tensor of `value`, with zeros where it has none.
    fn or_zeros(
        &mut self,
        value: NodeId,
        adjoint: &[Option<NodeId>],
    ) -> Result<Vec<NodeId>, Error> {
        let mut tensors = self.b.flatten(&[value])?;
        for (position, tensor) in tensors.iter_mut().enumerate() {
            *tensor = match adjoint.get(position) {
                Some(Some(gradient)) => *gradient,
                _ => self.b.call(FillLike::new(FillLikeKind::Zeros), &[*tensor])?,
            };
        }
        Ok(tensors)
    }

    /// Adds `gradients` to those of the tensors of `id`, from the one at `offset` on.
    fn add(
        &mut self,
        adjoints: &mut Adjoints,
        id: NodeId,
        offset: usize,
        gradients: &[Option<NodeId>],
    ) -> Result<(), Error> {
        for (position, gradient) in
            (offset..).zip(gradients).filter_map(|(at, g)| Some((at, (*g)?)))
        {
            let adjoint = adjoints.entry(id).or_default();
            adjoint.resize(adjoint.len().max(position + 1), None);
            adjoint[position] =
                Some(adjoint[position].map_or(Ok(gradient), |sum| self.b.add(sum, gradient))?);
        }
        Ok(())
    }

    /// Carries the gradient of a scope's result back to the nodes around it. `values` has the nodes
    /// that hold forward values, where those are not the original ones.
    fn scope(
        &mut self,
        scope: usize,
        seed: Adjoint,
        values: &FxHashMap<NodeId, NodeId>,
        depth: usize,
    ) -> Result<Adjoints, Error> {
        let mut adjoints = Adjoints::default();
        self.add(&mut adjoints, self.scopes.scopes[scope].result, 0, &seed)?;
        let graph = self.graph;
        let count = |ty: &Type| ty.tensors().len();
        for id in self.members[scope].clone().into_iter().rev() {
            let node = &graph[id];
            let is_needed = node.variable_name().is_none() && self.active.contains(&id);
            let Some(adjoint) = is_needed.then(|| adjoints.remove(&id)).flatten() else { continue };
            self.b.set_origin(node.origin.clone());
            match &node.kind {
                NodeKind::Call(..) => self.call(id, &adjoint, values, &mut adjoints)?,
                NodeKind::Let { body, .. } => self.add(&mut adjoints, *body, 0, &adjoint)?,
                NodeKind::Tuple(fields) => {
                    let mut rest = &adjoint[..];
                    for &field in fields {
                        let own = rest
                            .split_off(..count(&graph[field].ty).min(rest.len()))
                            .unwrap_or_default();
                        self.add(&mut adjoints, field, 0, own)?;
                    }
                }
                NodeKind::Field(tuple, index) => {
                    let offset = graph[*tuple].ty.parts().take(*index).map(count).sum();
                    self.add(&mut adjoints, *tuple, offset, &adjoint)?;
                }
                NodeKind::If { condition, .. } if depth < MAX_NESTING => {
                    self.choice(id, *condition, &adjoint, values, &mut adjoints, depth)?;
                }
                NodeKind::If { .. } => {
                    return Err(Error::new(
                        TypeError::limit("the depth of nesting", MAX_NESTING),
                        node.origin.clone(),
                    ));
                }
                _ => return Err(no_rule(node)),
            }
        }
        Ok(adjoints)
    }

    fn call(
        &mut self,
        id: NodeId,
        adjoint: &Adjoint,
        values: &FxHashMap<NodeId, NodeId>,
        adjoints: &mut Adjoints,
    ) -> Result<(), Error> {
        let node = &self.graph[id];
        let Some((op, original)) = node.as_call() else { return Ok(()) };
        let value = |id: NodeId| values.get(&id).copied().unwrap_or(id);
        let operands: Vec<NodeId> = original.iter().copied().map(value).collect();
        let gradients = self.or_zeros(value(id), adjoint)?;
        let gradient =
            if node.ty.as_tensor().is_some() { gradients[0] } else { self.b.tuple(&gradients) };
        let call = Backward { operands: &operands, result: value(id), gradient };
        for (position, &operand) in original.iter().enumerate() {
            if self.active.contains(&operand) {
                let found = op.gradient(&mut self.b, call, position).and_then(|found| {
                    let expected = &self.graph[operand].ty;
                    let check = |&id: &NodeId| check_kept("its gradient", expected, self.b.ty(id));
                    found.iter().try_for_each(check)?;
                    Ok(found)
                });
                let found = found.map_err(|fault| fault.in_call(op.name(), &node.origin))?;
                let tensors = self.b.flatten(found.as_slice())?;
                self.add(
                    adjoints,
                    operand,
                    0,
                    &tensors.into_iter().map(Some).collect::<Adjoint>(),
                )?;
            }
        }
        Ok(())
    }

    fn choice(
        &mut self,
        id: NodeId,
        condition: NodeId,
        adjoint: &Adjoint,
        values: &FxHashMap<NodeId, NodeId>,
        adjoints: &mut Adjoints,
        depth: usize,
    ) -> Result<(), Error> {
        let value = |id: NodeId| values.get(&id).copied().unwrap_or(id);
        let mut arms = Vec::new();
        for scope in self.scopes.owned[&id].clone() {
            let recomputed = self.recompute(scope, values)?;
            arms.push(self.scope(scope, adjoint.clone(), &recomputed, depth + 1)?);
        }
        let outer = |node: &NodeId| {
            self.graph[*node].ty.is_first_order() && !self.graph[*node].kind.is_immediate()
        };
        let mut reached: Vec<NodeId> =
            arms.iter().flat_map(Adjoints::keys).copied().filter(outer).collect();
        reached.sort_unstable();
        reached.dedup();
        let mut results = Vec::new();
        for arm in &arms {
            let mut gradients = Vec::new();
            for node in &reached {
                gradients
                    .extend(self.or_zeros(value(*node), arm.get(node).map_or(&[], Vec::as_slice))?);
            }
            results.push(self.b.tuple(&gradients));
        }
        let chosen = self.b.if_else(value(condition), results[0], results[1])?;
        let mut gradients = self.b.flatten(&[chosen])?.into_iter().map(Some);
        for node in reached {
            let own: Adjoint =
                gradients.by_ref().take(self.graph[node].ty.tensors().len()).collect();
            self.add(adjoints, node, 0, &own)?;
        }
        Ok(())
    }

    /// Copies the nodes of an arm, and of the arms inside it.
    fn recompute(
        &mut self,
        arm: usize,
        values: &FxHashMap<NodeId, NodeId>,
    ) -> Result<FxHashMap<NodeId, NodeId>, Error> {
        let (mut inside, mut next) = (self.members[arm].clone(), 0);
        while let Some(id) = inside.get(next) {
            let scopes = self.scopes.owned.get(id).into_iter().flatten();
            inside.extend(scopes.flat_map(|&scope| &self.members[scope]));
            next += 1;
        }
        inside.sort_unstable();
        let mut values = values.clone();
        for id in inside {
            let node = &self.graph[id];
            self.b.set_origin(node.origin.clone());
            let copy = match node
                .kind
                .map(&mut |operand| values.get(&operand).copied().unwrap_or(operand))
            {
                NodeKind::Let { body, .. } => body,
                NodeKind::Variable(_) | NodeKind::MissingConstant(_) => continue,
                NodeKind::NewRef(_)
                | NodeKind::ReadRef(_)
                | NodeKind::WriteRef(..)
                | NodeKind::Apply(..) => {
                    return Err(no_rule(node));
                }
                kind => self.b.push(kind, node.ty.clone()),
            };
            values.insert(id, copy);
        }
        Ok(values)
    }
}

fn no_rule(node: &Node) -> Error {
    let what = match node.kind {
        NodeKind::Apply(..) => {
            "a call of a function that is recursive, is chosen at run time, or uses references or data types"
        }
        NodeKind::Match { .. } => "a match",
        _ => "a reference",
    };
    Error::new(
        TypeError::Invalid(format!("there is no gradient through {what}")),
        node.origin.clone(),
    )
}
