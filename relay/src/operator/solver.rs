//! What a relation can ask and state about one call.

use tenon_te::{DType, Var};

use crate::limits::{MAX_ELEMENTS, MAX_RANK};
use crate::types::shape_text;
use crate::{Dim, Known, Op, Origin, TensorType, Type, TypeError, require};

/// A fact about dimensions that cannot be decided until their symbols have values.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// The two are equal. The relation went on with the first.
    Equal(Dim, Dim),
    /// This is zero or more.
    NonNegative(Dim),
}

impl Condition {
    /// The symbols that decide it.
    pub fn symbols(&self) -> Vec<Var> {
        match self {
            Self::Equal(a, b) => [a.vars(), b.vars()].concat(),
            Self::NonNegative(dim) => dim.vars(),
        }
    }
}

/// A [`Condition`] that a call relies on, which is checked when the program runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Assumption {
    /// What must hold.
    pub condition: Condition,
    /// The operator that needs it.
    pub operator: &'static str,
    /// The call that needs it.
    pub origin: Origin,
}

/// What a relation found out.
pub(crate) struct Inferred {
    pub result: Type,
    pub conditions: Vec<Condition>,
    /// Types for operands that had none.
    pub operands: Vec<(usize, TensorType)>,
}

/// One call, as its relation sees it.
///
/// Asking for an operand whose type is not known yet fails with [`TypeError::Unresolved`]. Pass
/// that on with `?`, and the relation is run again when more is known.
pub struct Solver<'a> {
    operands: &'a [Type],
    values: &'a [Option<&'a Known>],
    result: Option<&'a TensorType>,
    operands_read: usize,
    conditions: Vec<Condition>,
    assigned: Vec<(usize, TensorType)>,
}

impl<'a> Solver<'a> {
    /// Runs `op`'s relation. `values` may be shorter than `operands`.
    pub(crate) fn run(
        op: &Op,
        operands: &'a [Type],
        values: &'a [Option<&'a Known>],
        result: Option<&'a TensorType>,
    ) -> Result<Inferred, TypeError> {
        let (conditions, assigned) = (Vec::new(), Vec::new());
        let mut solver = Self { operands, values, result, operands_read: 0, conditions, assigned };
        let result = op.relation(&mut solver)?;
        if solver.operands_read < operands.len() {
            return Err(TypeError::Arity { expected: solver.operands_read, found: operands.len() });
        }
        for tensor in result.tensors() {
            tensor.check_limits()?;
        }
        Ok(Inferred { result, conditions: solver.conditions, operands: solver.assigned })
    }

    /// How many operands the call has.
    pub fn operand_count(&self) -> usize {
        self.operands.len()
    }

    /// The type of an operand. A call with operands past the last one asked for is refused.
    pub fn operand(&mut self, operand: usize) -> Result<&'a Type, TypeError> {
        self.operands_read = self.operands_read.max(operand + 1);
        match self.operands.get(operand) {
            None => Err(TypeError::Arity { expected: operand + 1, found: self.operands.len() }),
            Some(Type::Unknown(_)) => Err(TypeError::Unresolved { operand }),
            Some(ty) => Ok(ty),
        }
    }

    /// The type of an operand that must be a tensor.
    pub fn tensor(&mut self, operand: usize) -> Result<&'a TensorType, TypeError> {
        self.operand(operand)?.as_tensor().ok_or_else(|| self.wrong_operand(operand, "a tensor"))
    }

    /// The types of all operands, which must be exactly `N` tensors.
    pub fn tensors<const N: usize>(&mut self) -> Result<[&'a TensorType; N], TypeError> {
        let arity = TypeError::Arity { expected: N, found: self.operands.len() };
        if self.operands.len() != N {
            return Err(arity);
        }
        let all: Result<Vec<_>, _> = (0..N).map(|operand| self.tensor(operand)).collect();
        all?.try_into().map_err(|_| arity)
    }

    /// The types of one or more tensors, given either as the operands or as one tuple.
    pub fn tensor_list(&mut self) -> Result<Vec<&'a TensorType>, TypeError> {
        let Type::Tuple(fields) = self.operand(0)? else {
            return (0..self.operands.len()).map(|operand| self.tensor(operand)).collect();
        };
        if fields.iter().any(|field| matches!(field, Type::Unknown(_))) {
            return Err(TypeError::Unresolved { operand: 0 });
        }
        let tensors: Option<Vec<_>> = fields.iter().map(Type::as_tensor).collect();
        let tensors = tensors.filter(|tensors| !tensors.is_empty());
        tensors.ok_or_else(|| self.wrong_operand(0, "a tuple of one or more tensors"))
    }

    /// The type of a tensor operand. If it has none yet, it is given the one that `infer` makes:
    /// this is how types flow backwards.
    pub fn tensor_or(
        &mut self,
        operand: usize,
        infer: impl FnOnce() -> Option<TensorType>,
    ) -> Result<TensorType, TypeError> {
        match self.tensor(operand) {
            Err(unresolved @ TypeError::Unresolved { .. }) => {
                let inferred = infer().ok_or(unresolved)?;
                inferred.check_limits()?;
                self.assigned.push((operand, inferred.clone()));
                Ok(inferred)
            }
            known => known.cloned(),
        }
    }

    /// Requires an operand to have this type, and gives it that type if it has none yet.
    pub fn require_type(&mut self, operand: usize, expected: &TensorType) -> Result<(), TypeError> {
        let found = self.tensor_or(operand, || Some(expected.clone()))?;
        let agrees = found.dtype == expected.dtype
            && found.rank() == expected.rank()
            && self.unify_shapes(&expected.shape, &found.shape, "").is_ok();
        if agrees { Ok(()) } else { Err(self.wrong_operand(operand, &expected.to_string())) }
    }

    /// The type of an operand that has the same type as the result, whichever is known first.
    pub fn tensor_like_result(&mut self, operand: usize) -> Result<TensorType, TypeError> {
        let result = self.result;
        self.tensor_or(operand, || result.cloned())
    }

    /// The type that the context expects of the result, if it is known and is a tensor.
    pub fn result(&self) -> Option<&'a TensorType> {
        self.result
    }

    /// What is known of the elements of a small operand.
    #[doc(hidden)]
    pub fn known(&self, operand: usize) -> Option<&'a Known> {
        self.values.get(operand).copied().flatten()
    }

    /// The error for an operand that is not what `expected` describes, such as "a matrix".
    pub fn wrong_operand(&self, operand: usize, expected: &str) -> TypeError {
        let found = self.operands[operand].clone();
        TypeError::Operand { operand, expected: expected.to_owned(), found }
    }

    /// The type of an operand that must be a tensor of this rank.
    pub fn tensor_of_rank(
        &mut self,
        operand: usize,
        rank: usize,
    ) -> Result<&'a TensorType, TypeError> {
        self.tensor_where(operand, &format!("a tensor of rank {rank}"), |x| x.rank() == rank)
    }

    /// The type of an operand that must hold floats.
    pub fn float_tensor(&mut self, operand: usize) -> Result<&'a TensorType, TypeError> {
        self.tensor_where(operand, "a tensor of floats", |x| x.dtype.is_float())
    }

    /// The type of an operand that must hold integers.
    pub fn integer_tensor(&mut self, operand: usize) -> Result<&'a TensorType, TypeError> {
        self.tensor_where(operand, "a tensor of integers", |x| x.dtype.is_int())
    }

    /// The type of an operand that must pass `test`, which `expected` puts in words.
    pub fn tensor_where(
        &mut self,
        operand: usize,
        expected: &str,
        test: impl FnOnce(&TensorType) -> bool,
    ) -> Result<&'a TensorType, TypeError> {
        let tensor = self.tensor(operand)?;
        if test(tensor) { Ok(tensor) } else { Err(self.wrong_operand(operand, expected)) }
    }

    /// The element type that two tensors must share.
    pub fn same_dtype(&self, a: &TensorType, b: &TensorType) -> Result<DType, TypeError> {
        let (left, right) = (a.dtype, b.dtype);
        if left == right { Ok(left) } else { Err(TypeError::ElementTypes { left, right }) }
    }

    /// A dimension that is known only when the program runs.
    pub fn fresh(&self) -> Dim {
        Var::fresh().into()
    }

    /// Requires two dimensions to be equal, and gives the more informative. `what` names them in
    /// the plural, as in "the inner extents".
    pub fn unify(&mut self, a: &Dim, b: &Dim, what: &str) -> Result<Dim, TypeError> {
        if a == b {
            return Ok(a.clone());
        }
        if (a.clone() - b.clone()).as_const().is_some() {
            let (left, right) = (a.clone(), b.clone());
            return Err(TypeError::Dimensions { what: what.to_owned(), left, right });
        }
        let (kept, other) = if vagueness(b) < vagueness(a) { (b, a) } else { (a, b) };
        self.conditions.push(Condition::Equal(kept.clone(), other.clone()));
        Ok(kept.clone())
    }

    /// Requires an element type that holds each position below `count`. One of 32 bits or more is taken to.
    pub(crate) fn require_positions(
        &mut self,
        dtype: tenon_te::DType,
        count: &Dim,
    ) -> Result<(), TypeError> {
        require!(dtype != tenon_te::DType::Bool, "positions cannot have type bool");
        if dtype.is_float() || dtype.size() >= 4 {
            return Ok(());
        }
        let room = Dim::from(tenon_te::Scalar::highest(dtype).to_i64() + 1) - count;
        self.require_non_negative(&room, &format!("{dtype} cannot hold {count} positions"))
    }

    /// Requires `extent` to be a multiple of `divisor`, or else gives the `fault`.
    pub(crate) fn require_multiple(
        &mut self,
        extent: &Dim,
        divisor: impl Into<Dim>,
        fault: std::fmt::Arguments,
    ) -> Result<(), TypeError> {
        let unified = self.unify(&extent.modulo(divisor.into()), &Dim::ZERO, "");
        unified.map(drop).map_err(|_| TypeError::invalid(fault.to_string()))
    }

    /// Requires two shapes to be equal. `what` names them in the plural.
    pub fn unify_shapes(
        &mut self,
        a: &[Dim],
        b: &[Dim],
        what: &str,
    ) -> Result<Vec<Dim>, TypeError> {
        let unified = a.iter().zip(b).map(|(a, b)| self.unify(a, b, what).ok()).collect();
        match unified {
            Some(shape) if a.len() == b.len() => Ok(shape),
            _ => Err(TypeError::invalid(format!(
                "{what} must agree, but one is {} and the other is {}",
                shape_text(a),
                shape_text(b)
            ))),
        }
    }

    /// Requires one axis of `x` to have this extent.
    pub fn require_extent(
        &mut self,
        x: &TensorType,
        axis: usize,
        extent: impl Into<Dim>,
    ) -> Result<(), TypeError> {
        let expected = extent.into();
        match self.unify(&expected, &x.shape[axis], "") {
            Ok(_) => Ok(()),
            Err(_) => Err(TypeError::Extent { axis, expected, found: x.clone() }),
        }
    }

    /// Requires `dim` to be zero or more. `fault` says what is wrong if it is not.
    pub fn require_non_negative(&mut self, dim: &Dim, fault: &str) -> Result<(), TypeError> {
        match dim.as_const() {
            Some(value) => {
                require!(value >= 0, "{fault}");
            }
            None => self.conditions.push(Condition::NonNegative(dim.clone())),
        }
        Ok(())
    }

    /// The shape that two shapes broadcast to, as in NumPy.
    ///
    /// A symbolic extent is assumed to equal the one it meets. If it turns out to be 1 instead,
    /// the call is compiled again for the actual shapes.
    pub fn broadcast(&mut self, a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>, TypeError> {
        let rank = a.len().max(b.len());
        let one = Dim::from(1);
        let extent = |axis: usize| {
            let [left, right] = [a, b].map(|shape| {
                (axis + shape.len()).checked_sub(rank).map_or(&one, |axis| &shape[axis])
            });
            if *left == one || *right == one {
                return Ok(if *left == one { right } else { left }.clone());
            }
            if left != right && left.as_const().is_none() && right.as_const().is_none() {
                // Even n and n + 1 broadcast, when one of them is 1.
                let (kept, other) =
                    if vagueness(right) < vagueness(left) { (right, left) } else { (left, right) };
                self.conditions.push(Condition::Equal(kept.clone(), other.clone()));
                return Ok(kept.clone());
            }
            self.unify(left, right, "").map_err(|_| TypeError::Broadcast {
                left: shape_text(a),
                right: shape_text(b),
                left_extent: left.clone(),
                right_extent: right.clone(),
            })
        };
        (0..rank).map(extent).collect()
    }
}

/// Orders numbers before named expressions, and those before ones with a `?` in them. A lone
/// symbol comes before a formula.
fn vagueness(dim: &Dim) -> (bool, bool, bool) {
    let symbols = dim.vars();
    (!symbols.is_empty(), !symbols.iter().all(Var::is_named), dim.as_var().is_none())
}

impl TensorType {
    /// Refuses negative extents, and tensors past the [limits](crate::limits).
    #[doc(hidden)]
    pub fn check_limits(&self) -> Result<(), TypeError> {
        if self.rank() > MAX_RANK {
            return Err(TypeError::limit(format!("a rank of {}", self.rank()), MAX_RANK));
        }
        let mut elements = 1i64;
        for extent in self.shape.iter().filter_map(Dim::as_const) {
            require!(extent >= 0, "{self} has a negative extent");
            elements = elements.saturating_mul(extent.max(1));
        }
        if elements > MAX_ELEMENTS || self.shape.iter().any(Dim::has_overflowed) {
            let what = format!("the number of elements in {self}");
            return Err(TypeError::Limit { what, limit: MAX_ELEMENTS as u64 });
        }
        Ok(())
    }
}
