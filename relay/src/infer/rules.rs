//! What each kind of node says about types.

use std::sync::Arc;

use tenon_te::{DType, Var};

use super::unify::with_arguments;
use super::{Guess, Inference, Progress, coverage, widened};
use crate::operator::Inferred;
use crate::types::is_unwieldy;
use crate::{
    Dim, Known, NodeId, NodeKind, Op, Pattern, Solver, Substitution, TensorType, Type, TypeError,
    require,
};

type Applied = Result<Progress, TypeError>;

pub(super) fn has_unknown(ty: &Type) -> bool {
    ty.any(&mut |part| matches!(part, Type::Unknown(_)))
}

/// Whether a dimension prints as `?`. Each value that has such a type may have another extent there.
fn is_unnamed(dim: &Dim) -> bool {
    !dim.vars().iter().all(Var::is_named)
}

/// Refuses arguments that give one of the parameters' named dimensions two different values.
fn check_named_extents(parameters: &[Type], arguments: &[Type]) -> Result<(), TypeError> {
    let mut actual = Substitution::default();
    for (position, (parameter, argument)) in parameters.iter().zip(arguments).enumerate() {
        if !parameter.is_first_order() || !argument.is_first_order() {
            continue;
        }
        actual.bind_shapes(parameter, argument);
        let tensors = parameter.tensors().into_iter().zip(argument.tensors());
        for (formal, given) in tensors.flat_map(|(a, b)| a.shape.iter().zip(&b.shape)) {
            let earlier = formal.as_var().and_then(|symbol| actual.get(symbol)?.as_const());
            if let Some((earlier, given)) = earlier.zip(given.as_const()) {
                require!(
                    is_unnamed(formal) || earlier == given,
                    "argument {position}: {formal} cannot be both {earlier} and {given}"
                );
            }
        }
    }
    Ok(())
}

impl Inference<'_> {
    /// Applies the rule of a node, making the guess if there is one.
    pub(super) fn apply_rule(&mut self, id: NodeId, guess: Option<Guess>) -> Applied {
        let ty = match &self.graph[id].kind {
            NodeKind::Call(op, operands) => {
                return self.call(id, &self.op(id, op).clone(), operands);
            }
            NodeKind::Apply(callee, arguments) => {
                return self.application(id, *callee, arguments, guess);
            }
            NodeKind::Tuple(fields) => {
                Type::tuple(fields.iter().map(|&field| self.ty(field).clone()))
            }
            NodeKind::Field(tuple, index) => match self.unknowns.outermost(self.ty(*tuple)) {
                Type::Unknown(_) => return Ok(Progress::Waiting(None)),
                Type::Tuple(fields) if *index < fields.len() => fields[*index].clone(),
                other => {
                    return Err(TypeError::Invalid(format!(
                        "{} has no field {index}",
                        self.unknowns.resolve(other)?
                    )));
                }
            },
            NodeKind::Function(function) => {
                let result = self.ty(id).parts().last().cloned();
                return result
                    .map_or(Ok(()), |result| self.expect(&result, function.body))
                    .map(|()| Progress::Done);
            }
            NodeKind::Let { variable, value, body } => {
                self.expect(&self.ty(*variable).clone(), *value)?;
                self.ty(*body).clone()
            }
            NodeKind::If { condition, then, otherwise } => {
                self.expect(&TensorType::scalar(DType::Bool).into(), *condition)?;
                return self.choice(id, &[*then, *otherwise], guess);
            }
            NodeKind::Loop(own) => return self.repetition(id, own),
            NodeKind::Match { arms, complete, .. } => {
                require!(!arms.is_empty(), "a match needs an arm");
                let uncovered =
                    complete.then(|| coverage::uncovered(self.source, arms)).transpose()?.flatten();
                if let Some(example) = uncovered {
                    return Err(TypeError::Invalid(format!(
                        "no arm accepts {example}; add one, or write `match?`"
                    )));
                }
                return self.choice(
                    id,
                    &arms.iter().map(|arm| arm.body).collect::<Vec<_>>(),
                    guess,
                );
            }
            NodeKind::NewRef(value) => Type::Ref(Arc::new(self.ty(*value).clone())),
            NodeKind::ReadRef(cell) => {
                let content = self.unknowns.fresh();
                self.expect(&Type::Ref(Arc::new(content.clone())), *cell)?;
                self.unknowns.resolve(&content)?.reopened(is_unnamed)
            }
            NodeKind::WriteRef(cell, value) => {
                self.expect(&Type::Ref(Arc::new(self.ty(*value).clone())), *cell)?;
                Type::Tuple([].into())
            }
            _ => return Ok(Progress::Done),
        };
        self.conclude(id, &ty)
    }

    /// Requires a node to have the type that its context expects.
    pub(super) fn expect(&mut self, expected: &Type, id: NodeId) -> Result<(), TypeError> {
        self.unknowns.unify(expected, &self.types[id.index()])
    }

    /// Gives a node the type that its own rule found.
    pub(super) fn conclude(&mut self, id: NodeId, found: &Type) -> Applied {
        self.unknowns.unify(&self.types[id.index()], found).map(|()| Progress::Done)
    }

    fn call(&mut self, id: NodeId, op: &Op, operands: &[NodeId]) -> Applied {
        let is_bare = |operand: &NodeId| self.source.bare_integers.contains(operand);
        let inferred = match self.relate(id, op, operands, &[]) {
            Err(TypeError::Unresolved { .. }) => return Ok(Progress::Waiting(None)),
            Err(cause) => {
                let bare: Vec<NodeId> = operands.iter().copied().filter(is_bare).collect();
                let inferred = self.relate(id, op, operands, &bare).map_err(|_| cause)?;
                self.widened.extend(bare);
                inferred
            }
            Ok(inferred) => inferred,
        };
        for (operand, ty) in inferred.operands {
            self.expect(&ty.into(), operands[operand])?;
        }
        let result = inferred.result.reopened(is_unwieldy);
        let given: Vec<Var> = match self.source.hints.get(&id) {
            Some(_) if result.symbols().iter().any(|symbol| !symbol.is_named()) => operands
                .iter()
                .flat_map(|&x| self.unknowns.resolve(self.ty(x)))
                .flat_map(|ty| ty.symbols())
                .collect(),
            _ => return self.conclude(id, &result),
        };
        // A dimension that depends on data may have been known to whatever printed the call.
        let hint = &self.source.hints[&id];
        let mut hinted = hint.tensors().into_iter().flat_map(|tensor| &tensor.shape);
        let is_new = |dim: &Dim| {
            dim.as_var().is_some_and(|symbol| !symbol.is_named() && !given.contains(symbol))
        };
        let comparable = result.join(hint).is_some();
        let result = result.map_dims(&mut |dim| {
            hinted.next().filter(|_| comparable && is_new(dim)).unwrap_or(dim).clone()
        });
        self.conclude(id, &result)
    }

    /// Runs the relation, with the literals in `wide` taken as `int64`.
    fn relate(
        &self,
        id: NodeId,
        op: &Op,
        operands: &[NodeId],
        wide: &[NodeId],
    ) -> Result<Inferred, TypeError> {
        let (mut types, mut values) = (Vec::new(), Vec::new());
        for &operand in operands {
            let is_wide = wide.contains(&operand) || self.widened.contains(&operand);
            let constant = self.graph[operand]
                .as_constant()
                .map(|x| if is_wide { widened(x) } else { x.clone() });
            values.push(constant.as_ref().and_then(Known::of));
            types.push(constant.map_or_else(
                || self.unknowns.resolve(self.ty(operand)),
                |x| Ok(TensorType::of(&x).into()),
            )?);
        }
        let values: Vec<_> = values.iter().map(Option::as_ref).collect();
        Solver::run(op, &types, &values, self.unknowns.outermost(self.ty(id)).as_tensor())
    }

    fn application(
        &mut self,
        id: NodeId,
        callee: NodeId,
        arguments: &[NodeId],
        guess: Option<Guess>,
    ) -> Applied {
        let given: Vec<Type> = arguments
            .iter()
            .map(|&x| self.unknowns.resolve(self.ty(x)))
            .collect::<Result<_, _>>()?;
        if !self.instances.contains_key(&id) {
            let mut function = match self.unknowns.resolve(self.ty(callee))? {
                Type::Function(function) => Arc::unwrap_or_clone(function),
                Type::Unknown(_) if guess.is_none() => {
                    return Ok(Progress::Waiting(Some(Guess::Result)));
                }
                Type::Unknown(_) => {
                    return self
                        .expect(&Type::function(given, self.ty(id).clone()), callee)
                        .map(|()| Progress::Done);
                }
                other => return Err(TypeError::Invalid(format!("{other} is not a function"))),
            };
            let (takes, count) = (function.parameters.len(), arguments.len());
            require!(
                takes == count,
                "the function takes {takes} argument(s), but was given {count}"
            );
            if !function.type_parameters.is_empty()
                && function.parameters.iter().chain([&function.result]).any(has_unknown)
            {
                // An unknown may yet turn out to be a type parameter, unless this is a recursive call.
                if guess != Some(Guess::Result) {
                    return Ok(Progress::Waiting(Some(Guess::Result)));
                }
                function.type_parameters.clear();
            }
            if guess.is_none() && given.iter().any(|ty| matches!(ty, Type::Unknown(_))) {
                return Ok(Progress::Waiting(Some(Guess::Arguments)));
            }
            function.result = function.result.reopened(is_unnamed);
            let instance = self.unknowns.instantiate(&function);
            for (position, (parameter, argument)) in
                instance.parameters.iter().zip(&given).enumerate()
            {
                self.unknowns
                    .unify(parameter, argument)
                    .map_err(|cause| TypeError::Invalid(format!("argument {position}: {cause}")))?;
            }
            check_named_extents(&instance.parameters, &given)?;
            self.instances.insert(id, instance);
        }
        let mut instance = self.instances[&id].clone();
        let was_unknown = matches!(instance.result, Type::Unknown(_));
        instance.result = self.unknowns.resolve(&instance.result)?;
        if matches!(instance.result, Type::Unknown(_)) && guess != Some(Guess::Result) {
            return Ok(Progress::Waiting(Some(Guess::Result)));
        }
        if was_unknown {
            instance.result = instance.result.reopened(is_unnamed);
        }
        instance.parameters = instance
            .parameters
            .iter()
            .map(|ty| self.unknowns.resolve(ty))
            .collect::<Result<_, _>>()?;
        self.conclude(id, &instance.result_for(&given))
    }

    /// The rule of a node that gives the value of one of `arms`.
    fn choice(&mut self, id: NodeId, arms: &[NodeId], guess: Option<Guess>) -> Applied {
        if let NodeKind::Match { subject, arms, .. } = &self.graph[id].kind {
            if matches!(self.unknowns.outermost(self.ty(*subject)), Type::Unknown(_))
                && guess.is_none()
            {
                return Ok(Progress::Waiting(Some(Guess::Arguments)));
            }
            let subject = self.ty(*subject).clone();
            arms.iter().try_for_each(|arm| self.pattern(&arm.pattern, &subject))?;
        }
        let types: Vec<Type> = arms
            .iter()
            .map(|&arm| self.unknowns.resolve(self.ty(arm)))
            .collect::<Result<_, _>>()?;
        let known: Vec<&Type> = types.iter().filter(|ty| !matches!(ty, Type::Unknown(_))).collect();
        if known.len() < types.len() && (known.is_empty() || guess != Some(Guess::Arms)) {
            return Ok(Progress::Waiting((!known.is_empty()).then_some(Guess::Arms)));
        }
        let mut joined = known[0].clone();
        for &ty in &known[1..] {
            self.unknowns
                .unify(&joined, ty)
                .map_err(|cause| TypeError::Invalid(format!("the arms differ: {cause}")))?;
            joined = self.unknowns.resolve(&joined)?;
            joined = joined.join(&self.unknowns.resolve(ty)?).unwrap_or(joined);
        }
        if known.len() == types.len() {
            return self.conclude(id, &joined);
        }
        // The other arms may give other extents. They are compared once they have types.
        if matches!(self.unknowns.outermost(self.ty(id)), Type::Unknown(_)) {
            self.conclude(id, &joined.reopened(|dim| dim.as_const().is_none()))?;
            return Ok(Progress::Waiting(Some(Guess::Arms)));
        }
        let expected = self.ty(id).clone();
        arms.iter().try_for_each(|&arm| self.expect(&expected, arm)).map(|()| Progress::Done)
    }

    /// The type of a constructor, with new unknowns for its data type's parameters.
    pub(super) fn constructor_type(&mut self, name: &str) -> Type {
        let (fields, made) = self.constructor_instance(name);
        if fields.is_empty() { made } else { Type::function(fields, made) }
    }

    fn constructor_instance(&mut self, name: &str) -> (Vec<Type>, Type) {
        let (owner, position) = &self.source.constructors[name];
        let data_type = &self.source.module.data_types[owner];
        let arguments: Vec<Type> =
            data_type.parameters.iter().map(|_| self.unknowns.fresh()).collect();
        let fields = data_type.constructors[*position].fields.iter();
        let fields =
            fields.map(|field| with_arguments(field, &data_type.parameters, &arguments)).collect();
        (fields, Type::Data(owner.clone(), arguments.into()))
    }

    fn pattern(&mut self, pattern: &Pattern, ty: &Type) -> Result<(), TypeError> {
        let (patterns, (fields, whole)) = match pattern {
            Pattern::Wildcard => return Ok(()),
            Pattern::Variable(variable) => {
                return self
                    .conclude(*variable, &self.unknowns.resolve(ty)?.reopened(is_unnamed))
                    .map(drop);
            }
            Pattern::Constructor(name, patterns) => (patterns, self.constructor_instance(name)),
            Pattern::Tuple(patterns) => {
                let fields: Vec<Type> = patterns.iter().map(|_| self.unknowns.fresh()).collect();
                (patterns, (fields.clone(), Type::tuple(fields)))
            }
        };
        let (has, given) = (fields.len(), patterns.len());
        require!(has == given, "a pattern has {given} field(s), but its constructor has {has}");
        self.unknowns.unify(ty, &whole)?;
        patterns.iter().zip(&fields).try_for_each(|(pattern, field)| self.pattern(pattern, field))
    }
}
