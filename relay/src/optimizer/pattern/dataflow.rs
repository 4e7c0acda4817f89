//! Patterns on the graph of a program, for passes and for the choice of implementations.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use egg::Id;
use rustc_hash::FxHashMap;
use tenon_te::DType;

use super::{
    CallForm, Condition, Form, Kind, OUT, Pattern, PatternError, Reading, Value, conditions,
};
use crate::optimizer::Class;
use crate::optimizer::graph::{self, Name};
use crate::optimizer::rules::REGISTRY;
use crate::{Graph, NodeId, NodeKind, Registry, TensorType};

/// A shape of graph to look for. It is written as the left side of a rule is, with any conditions.
#[derive(Clone, Debug)]
pub struct DataflowPattern(Pattern);

/// The nodes that a [`DataflowPattern`] matched, by the names that it gave them.
pub type Captures = BTreeMap<String, NodeId>;

impl DataflowPattern {
    /// Reads a pattern such as `log(%x + 1f)` or `nn.dense(%x, %w, ..) if is_constant(%w)`. It
    /// matches calls as the program has them, composites too.
    pub fn parse(text: &str, registry: &Registry) -> Result<Self, PatternError> {
        Pattern::alone(text, registry, Reading::Program).map(Self)
    }

    /// A pattern of tenon's own, which only built-in primitives match.
    #[doc(hidden)]
    pub fn built_in(text: &str) -> Self {
        let pattern = Pattern::alone(text, &REGISTRY, Reading::BuiltInRule);
        Self(pattern.unwrap_or_else(|fault| panic!("the pattern `{text}` is malformed: {fault}")))
    }

    fn of(shape: impl FnOnce(&mut Pattern) -> Form) -> Self {
        let mut pattern = Pattern {
            text: String::new(),
            reading: Reading::Program,
            variables: vec![(String::new(), Kind::Tensor)],
            shape: Form::Variable(OUT),
            conditions: Vec::new(),
            result: None,
            matcher: OnceLock::new(),
        };
        pattern.shape = shape(&mut pattern);
        Self(pattern)
    }

    /// `%name`: any node. A name that is used twice must match one value.
    pub fn any(name: &str) -> Self {
        Self::of(|own| Form::Variable(own.variable(name, Kind::Tensor)))
    }

    /// `%name if is_literal(%name)`: a constant.
    pub fn constant(name: &str) -> Self {
        let Self(mut own) = Self::any(name);
        let test = Form::Helper(&conditions::IS_LITERAL, vec![own.shape.clone()]);
        own.conditions.push(Condition { is_negated: false, test });
        Self(own)
    }

    /// `operator(operands, ..)`: a call with any attributes. The operands of a commutative one match
    /// in either order.
    pub fn call(operator: &str, operands: impl IntoIterator<Item = Self>) -> Self {
        Self::of(|own| {
            let mut call = CallForm {
                definitions: REGISTRY.get(operator).into_iter().cloned().collect(),
                names: vec![operator.to_owned()],
                operands: operands.into_iter().map(|operand| own.absorb(operand.0)).collect(),
                is_open: true,
                ..CallForm::default()
            };
            call.commutes = call.may_commute();
            Form::Call(call.into())
        })
    }

    /// `%name@pattern`: the same pattern, with the node that it matches captured as `name`.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self::of(|own| Form::Named(own.variable(name, Kind::Tensor), own.absorb(self.0).into()))
    }

    /// The captures, if the graph that ends at `id` has this shape.
    pub fn matches(&self, graph: &Graph, id: NodeId) -> Option<Captures> {
        let may_start = |(op, _): (&crate::Op, _)| self.0.may_start_at(Name::of(op.name()));
        if self.0.shape.as_call().is_some() && !graph[id].as_call().is_some_and(may_start) {
            return None;
        }
        let (egraph, classes) = surroundings(graph, id, self.0.shape.depth());
        let found = self.0.matches(Class::new(&egraph, classes[&id])?, None).into_iter().next()?;
        let capture = |((name, _), value): (&(String, Kind), Option<Value>)| {
            let Some(Value::Class(class)) = value else { return None };
            Some((name.clone(), *classes.iter().find(|own| *own.1 == class.id)?.0))
        };
        let named = self.0.variables.iter().zip(found.0).skip(1).filter(|own| !own.0.0.is_empty());
        Some(named.filter_map(capture).collect())
    }
}

/// An e-graph of the calls within `depth` steps of a node, and the class of each node in it.
fn surroundings(
    source: &Graph,
    root: NodeId,
    depth: usize,
) -> (graph::Graph, BTreeMap<NodeId, Id>) {
    let (mut steps, mut level) = (FxHashMap::from_iter([(root, 0)]), vec![root]);
    for step in 1..=depth {
        let operands = level.iter().filter_map(|&id| source[id].as_call()).flat_map(|call| call.1);
        level = operands.copied().filter(|&id| *steps.entry(id).or_insert(step) == step).collect();
        level.sort_unstable();
        level.dedup();
    }
    let (mut egraph, mut classes) = (graph::Graph::default(), BTreeMap::new());
    for (id, step) in BTreeMap::from_iter(steps) {
        let (node, beyond) = (&source[id], NodeKind::Variable("beyond".into()));
        let (kind, children) = match &node.kind {
            NodeKind::Call(_, operands) if step < depth => {
                (&node.kind, operands.iter().map(|own| classes[own]).collect())
            }
            NodeKind::Constant(_) => (&node.kind, Default::default()),
            _ => (&beyond, Default::default()),
        };
        // A class is a tensor, so a tuple or a function has one's type here.
        let ty = node.ty.as_tensor().cloned().unwrap_or(TensorType::scalar(DType::Bool)).into();
        classes.insert(id, graph::add_node(&mut egraph, kind, &ty, &node.origin, children).class);
    }
    graph::allow_matching(&mut egraph);
    (egraph, classes)
}

impl Pattern {
    fn variable(&mut self, name: &str, kind: Kind) -> usize {
        let known = self
            .variables
            .iter()
            .position(|own| !name.is_empty() && own.0 == name && own.1 == kind);
        known.unwrap_or_else(|| {
            self.variables.push((name.to_owned(), kind));
            self.variables.len() - 1
        })
    }

    /// Takes over the variables and conditions of a part, and gives its shape.
    fn absorb(&mut self, mut part: Pattern) -> Form {
        // Each part has its own `%out`, which has no name and is not captured.
        part.variables[OUT].0.clear();
        let numbers: Vec<usize> =
            part.variables.iter().map(|(name, kind)| self.variable(name, *kind)).collect();
        part.shape.renumber(&numbers);
        part.conditions.iter_mut().for_each(|own| own.test.renumber(&numbers));
        self.conditions.append(&mut part.conditions);
        Form::Named(numbers[OUT], part.shape.into())
    }
}

impl Form {
    fn renumber(&mut self, numbers: &[usize]) {
        match self {
            Form::Variable(variable) => *variable = numbers[*variable],
            Form::Named(variable, form) => {
                *variable = numbers[*variable];
                form.renumber(numbers);
            }
            Form::Call(call) => {
                call.operator = call.operator.map(|variable| numbers[variable]);
                let attributes = call.attributes.iter_mut().map(|own| &mut own.1);
                call.operands.iter_mut().chain(attributes).for_each(|own| own.renumber(numbers));
            }
            Form::Helper(_, arguments) => {
                arguments.iter_mut().for_each(|own| own.renumber(numbers))
            }
            Form::Number(_) | Form::Literal(_) => {}
        }
    }
}
