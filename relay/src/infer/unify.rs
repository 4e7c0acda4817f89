//! Unknown types and their solutions.

use crate::limits::{MAX_NESTING, MAX_TYPE_SIZE};
use crate::{Type, TypeError};

#[derive(Clone, Default)]
struct Unknown {
    solution: Option<Type>,
    /// The rules to try again once there is a solution.
    waiting: Vec<usize>,
}

pub(super) struct Unknowns {
    table: Vec<Unknown>,
    woken: Vec<usize>,
}

impl Unknowns {
    /// A table in which the first `taken` numbers are in use.
    pub(super) fn new(taken: u32) -> Self {
        Self { table: vec![Unknown::default(); taken as usize], woken: Vec::new() }
    }

    pub(super) fn fresh(&mut self) -> Type {
        self.table.push(Unknown::default());
        Type::Unknown(self.table.len() as u32 - 1)
    }

    /// `ty`, or its solution if it is an unknown that has one. Its parts are left as they are.
    pub(super) fn outermost<'a>(&'a self, mut ty: &'a Type) -> &'a Type {
        while let Type::Unknown(number) = ty
            && let Some(solution) =
                self.table.get(*number as usize).and_then(|unknown| unknown.solution.as_ref())
        {
            ty = solution;
        }
        ty
    }

    /// `ty` with every solved unknown replaced. Everything that recurses on a type gets it from
    /// here, so this is where the size of types is limited.
    pub(super) fn resolve(&self, ty: &Type) -> Result<Type, TypeError> {
        let (mut parts_left, mut too_deep) = (MAX_TYPE_SIZE, false);
        let resolved = self.resolve_within(ty, MAX_NESTING, &mut parts_left, &mut too_deep);
        match parts_left {
            _ if too_deep => Err(TypeError::limit("the depth of a type's nesting", MAX_NESTING)),
            0 => Err(TypeError::limit("the size of a type", MAX_TYPE_SIZE)),
            _ => Ok(resolved),
        }
    }

    fn resolve_within(
        &self,
        ty: &Type,
        depth_left: usize,
        parts_left: &mut usize,
        too_deep: &mut bool,
    ) -> Type {
        *parts_left = parts_left.saturating_sub(1);
        *too_deep |= depth_left == 0;
        if *parts_left == 0 || *too_deep {
            return ty.clone();
        }
        self.outermost(ty)
            .map_parts(&mut |part| self.resolve_within(part, depth_left - 1, parts_left, too_deep))
    }

    /// Has the rule at `position` woken when any unknown in `ty` is solved.
    pub(super) fn wait_on(&mut self, ty: &Type, position: usize) {
        let Ok(ty) = self.resolve(ty) else { return };
        ty.any(&mut |part| {
            if let Type::Unknown(number) = part {
                let waiting = &mut self.table[*number as usize].waiting;
                waiting.extend((waiting.last() != Some(&position)).then_some(position));
            }
            false
        });
    }

    pub(super) fn take_woken(&mut self) -> Vec<usize> {
        std::mem::take(&mut self.woken)
    }

    /// Makes two types equal by solving unknowns. Dimensions need only be able to be equal.
    pub(super) fn unify(&mut self, expected: &Type, found: &Type) -> Result<(), TypeError> {
        let (expected, found) = (self.resolve(expected)?, self.resolve(found)?);
        if self.equate(&expected, &found)? {
            Ok(())
        } else {
            Err(TypeError::Mismatch { expected, found })
        }
    }

    fn equate(&mut self, a: &Type, b: &Type) -> Result<bool, TypeError> {
        let has_changed = |ty: &Type| matches!(ty, Type::Unknown(_)) && self.outermost(ty) != ty;
        if has_changed(a) || has_changed(b) {
            let (a, b) = (self.resolve(a)?, self.resolve(b)?);
            return self.equate(&a, &b);
        }
        let alike = match (a, b) {
            (Type::Unknown(a), Type::Unknown(b)) if a == b => true,
            (Type::Unknown(number), other) | (other, Type::Unknown(number)) => {
                return self.solve(*number, other);
            }
            (Type::Tensor(a), Type::Tensor(b)) => {
                a.dtype == b.dtype
                    && a.rank() == b.rank()
                    && a.shape.iter().zip(&b.shape).all(crate::types::may_be_equal)
            }
            (Type::Function(f), Type::Function(g)) if f.type_parameters != g.type_parameters => {
                // A polymorphic function stands for any instance of itself.
                let [f, g] =
                    [f, g].map(|function| Type::Function(self.instantiate(function).into()));
                return self.equate(&f, &g);
            }
            (Type::Data(a, _), Type::Data(b, _)) | (Type::Parameter(a), Type::Parameter(b)) => {
                a == b
            }
            _ => std::mem::discriminant(a) == std::mem::discriminant(b),
        };
        if !alike || a.parts().count() != b.parts().count() {
            return Ok(false);
        }
        a.parts().zip(b.parts()).try_fold(true, |equal, (a, b)| Ok(equal && self.equate(a, b)?))
    }

    fn solve(&mut self, number: u32, solution: &Type) -> Result<bool, TypeError> {
        let solution = self.resolve(solution)?;
        if solution.any(&mut |part| *part == Type::Unknown(number)) {
            return Err(TypeError::invalid("this would have a type that contains itself"));
        }
        let unknown = &mut self.table[number as usize];
        unknown.solution = Some(solution);
        self.woken.append(&mut unknown.waiting);
        Ok(true)
    }

    /// The function type with a new unknown for each of its type parameters.
    pub(super) fn instantiate(&mut self, function: &crate::FunctionType) -> crate::FunctionType {
        let arguments: Vec<Type> = function.type_parameters.iter().map(|_| self.fresh()).collect();
        let replaced = |ty: &Type| with_arguments(ty, &function.type_parameters, &arguments);
        let parameters = function.parameters.iter().map(replaced).collect();
        crate::FunctionType {
            type_parameters: Vec::new(),
            parameters,
            result: replaced(&function.result),
        }
    }
}

/// `ty` with each of `parameters` replaced by its argument.
pub(super) fn with_arguments(
    ty: &Type,
    parameters: &[std::sync::Arc<str>],
    arguments: &[Type],
) -> Type {
    match ty {
        Type::Parameter(name) => parameters
            .iter()
            .position(|parameter| parameter == name)
            .map_or(ty, |at| &arguments[at])
            .clone(),
        Type::Function(inner)
            if inner.type_parameters.iter().any(|own| parameters.contains(own)) =>
        {
            ty.clone()
        }
        _ => ty.map_parts(&mut |part| with_arguments(part, parameters, arguments)),
    }
}
