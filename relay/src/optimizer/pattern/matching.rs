//! Finds the matches of a pattern at a class.

use egg::{ENodeOrVar, Id, MultiPattern, PatternAst, Searcher, Subst, Var};
use smallvec::SmallVec;
use tenon_te::Scalar;

use super::{CallForm, Form, OUT, Pattern, Reading, Value, Variable};
use crate::optimizer::graph::{ENode, Head, Name};
use crate::optimizer::term::Form as TermForm;
use crate::optimizer::{Call, Class, Term};
use crate::{AttributeValue, Fusion};

/// A class that has very many spellings gains nothing from a look at each.
const MOST_MATCHES: usize = 128;

/// egg's programs for a pattern: one for each order of its commutative operands.
#[derive(Clone, Debug)]
pub(super) struct Matcher(Vec<Ordered>);

#[derive(Clone, Debug)]
struct Ordered {
    /// A bit for each call that may commute, in the order written, which is set if its operands are swapped.
    swaps: u64,
    /// A clause for each call, since egg binds a variable to the root of a clause and to no inner call.
    /// The variables number the parts of the pattern in the order written.
    program: MultiPattern<ENode>,
}

/// A walk over a pattern in the order written.
#[derive(Default)]
struct Cursor {
    part: u32,
    swaps: u64,
}

impl Cursor {
    fn next_part(&mut self) -> Var {
        self.part += 1;
        Var::from_u32(self.part - 1)
    }

    fn next_swap(&mut self, call: &CallForm) -> bool {
        let is_swapped = call.commutes && self.swaps & 1 == 1;
        self.swaps >>= u32::from(call.commutes);
        is_swapped
    }
}

fn commuting_calls(form: &Form) -> u32 {
    let count = |call: &CallForm| {
        u32::from(call.commutes) + call.operands.iter().map(commuting_calls).sum::<u32>()
    };
    form.as_call().map_or(0, count)
}

/// Appends the clauses of a form, and gives its variable.
fn add_clauses(
    form: &Form,
    cursor: &mut Cursor,
    clauses: &mut Vec<(Var, PatternAst<ENode>)>,
) -> Var {
    let own = cursor.next_part();
    let Some(call) = form.as_call() else { return own };
    let (position, is_swapped) = (clauses.len(), cursor.next_swap(call));
    let mut ast = PatternAst::default();
    let operand = |operand| ast.add(ENodeOrVar::Var(add_clauses(operand, cursor, clauses)));
    let mut children: SmallVec<[Id; 3]> = call.operands.iter().map(operand).collect();
    if is_swapped {
        children.reverse();
    }
    let name = if let [only] = &call.names[..] { Some(Name::of(only)) } else { None };
    ast.add(ENodeOrVar::ENode(ENode { head: Head::Wanted(name), children }));
    clauses.insert(position, (own, ast));
    own
}

impl Matcher {
    fn of(shape: &Form) -> Matcher {
        let ordered = |swaps| {
            let mut clauses = Vec::new();
            add_clauses(shape, &mut Cursor { part: 0, swaps }, &mut clauses);
            Ordered { swaps, program: MultiPattern::new(clauses) }
        };
        Matcher((0..1 << commuting_calls(shape)).map(ordered).collect())
    }
}

/// The values of a pattern's variables.
#[derive(Clone)]
pub(super) struct Match<'g>(pub Vec<Option<Value<'g>>>);

impl Pattern {
    /// The matches that meet the conditions, those on the most basic tensors first. With `root`,
    /// only that call of the class is looked at.
    pub(super) fn matches<'g>(&self, class: Class<'g>, root: Option<&Call<'g>>) -> Vec<Match<'g>> {
        let mut matches = Vec::new();
        let mut check = |subst: &Subst, swaps| {
            let mut found = Match(vec![None; self.variables.len()]);
            found.0[OUT] = Some(Value::Class(class));
            let cursor = Cursor { part: 0, swaps };
            let mut binding = Binding { reading: self.reading, subst, cursor, found };
            let holds = |found: &Match| {
                self.conditions.iter().all(|own| found.holds(&own.test) != own.is_negated)
            };
            if binding.tensor(&self.shape, class, root) && holds(&binding.found) {
                matches.push(binding.found);
            }
        };
        match (self.shape.as_call(), root) {
            (None, _) => check(&Subst::default(), 0),
            (Some(form), Some(root)) if !form.may_match(root) => {}
            _ => {
                for Ordered { swaps, program } in
                    &self.matcher.get_or_init(|| Matcher::of(&self.shape)).0
                {
                    let found =
                        program.search_eclass_with_limit(class.graph, class.id, MOST_MATCHES);
                    found.iter().flat_map(|own| &own.substs).for_each(|subst| check(subst, *swaps));
                }
            }
        }
        let height = |value: &Option<Value>| {
            if let Some(Value::Class(own)) = value { own.height() } else { 0 }
        };
        matches.sort_by_key(|found| found.0.iter().map(height).sum::<usize>());
        matches
    }
}

impl CallForm {
    /// A quick look at a call and its operands, which spares most runs of the matcher.
    fn may_match(&self, call: &Call) -> bool {
        let fits = |(form, class): (&Form, &Class)| match form {
            Form::Number(_) => class.elements().is_some(),
            _ => form.as_call().is_none_or(|own| class.has_call(|name| own.has_name(name))),
        };
        let in_order = || self.operands.iter().zip(&call.operands).all(fits);
        let swapped = || self.commutes && self.operands.iter().rev().zip(&call.operands).all(fits);
        self.operands.len() == call.operands.len() && (in_order() || swapped())
    }

    fn has_name(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|own| own == name)
    }
}

/// Checks what egg's matcher does not, and binds the variables.
struct Binding<'a, 'g> {
    reading: Reading,
    subst: &'a Subst,
    cursor: Cursor,
    found: Match<'g>,
}

/// `number` as an element of a type, unless that has nothing near it.
pub(super) fn element(dtype: tenon_te::DType, number: f64) -> Option<Scalar> {
    let own = Scalar::from_f64(dtype, number);
    let (found, rounding) = (own.to_f64(), if dtype.is_float() { 1.0 / 128.0 } else { 0.0 });
    let is_near = number.is_finite() && (found - number).abs() <= number.abs() * rounding;
    (is_near || found == number || found.is_nan() && number.is_nan()).then_some(own)
}

/// Whether two values mean the same to an attribute, for which one item is a list and 1 is `1f`.
pub(super) fn is_same(a: &AttributeValue, b: &AttributeValue) -> bool {
    use AttributeValue::{Float, Int, List};
    match (a, b) {
        (List(a), List(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(a, b)),
        (List(items), single) | (single, List(items)) => {
            matches!(&items[..], [item] if is_same(item, single))
        }
        (Int(whole), float @ Float(_)) | (float @ Float(_), Int(whole)) => {
            Float(*whole as f64) == *float
        }
        _ => a == b,
    }
}

fn part_count(form: &Form) -> u32 {
    1 + form.as_call().map_or(0, |call| call.operands.iter().map(part_count).sum())
}

impl<'g> Binding<'_, 'g> {
    /// Binds a variable, or compares it with the value that it has.
    fn bind(&mut self, variable: Variable, value: Value<'g>) -> bool {
        match (self.found.0[variable].get_or_insert_with(|| value.clone()), &value) {
            (Value::Class(a), Value::Class(b)) => a == b,
            (Value::Call(a), Value::Call(b)) => a.op == b.op,
            (Value::Attribute(a), Value::Attribute(b)) => is_same(a, b),
            _ => false,
        }
    }

    fn tensor(&mut self, form: &Form, class: Class<'g>, only: Option<&Call<'g>>) -> bool {
        if let Form::Named(variable, inner) = form {
            return self.bind(*variable, Value::Class(class)) && self.tensor(inner, class, only);
        }
        self.cursor.next_part();
        match form {
            Form::Variable(variable) => self.bind(*variable, Value::Class(class)),
            Form::Number(number) => {
                class.splat().is_some_and(|own| Some(own) == element(own.dtype(), *number))
            }
            Form::Call(call) => self.call(call, class, only).is_some(),
            _ => false,
        }
    }

    fn call(&mut self, form: &CallForm, class: Class<'g>, only: Option<&Call<'g>>) -> Option<()> {
        let (is_swapped, mut part) = (self.cursor.next_swap(form), self.cursor.part);
        let operand = |operand: &Form| {
            let own = Var::from_u32(part);
            part += part_count(operand);
            Class::new(class.graph, self.subst[own])
        };
        let operands: SmallVec<[Class; 3]> =
            form.operands.iter().map(operand).collect::<Option<_>>()?;
        let mut stored = operands.clone();
        if is_swapped {
            stored.reverse();
        }
        let fits = |call: &Call<'g>| {
            call.operands == stored
                && form.has_name(call.op.name())
                && (!is_swapped || call.op.is_commutative())
                && (self.reading != Reading::BuiltInRule || call.op.is_built_in())
                && (has_attributes(form, call)
                    || (self.reading == Reading::UsersRule && expands_to(form, call)))
        };
        let call = match only {
            Some(call) => Some(call.clone()).filter(fits),
            None => class.every_call().find(fits),
        }?;
        for (key, value) in &form.attributes {
            if let Form::Variable(variable) = value {
                let (_, own) = call.op.attributes().iter().find(|own| own.0 == *key)?;
                self.bind(*variable, Value::Attribute(own.clone())).then_some(())?;
            }
        }
        let is_bound =
            form.operator.is_none_or(|variable| self.bind(variable, Value::Call(call.clone())));
        let mut pairs = form.operands.iter().zip(&operands);
        (is_bound
            && !is_enlarged(form, &operands, &call)
            && pairs.all(|(form, &own)| self.tensor(form, own, None)))
        .then_some(())
    }
}

/// Whether a tensor that the pattern takes for a number is what gives a call its shape.
fn is_enlarged(form: &CallForm, operands: &[Class], call: &Call) -> bool {
    let is_number = |own: &(&Form, &Class)| matches!(own.0, Form::Number(_));
    let pairs = || form.operands.iter().zip(operands);
    call.op.fusion() == Fusion::Elementwise
        && pairs().filter(is_number).any(|(_, number)| number.rank() > 0)
        && !pairs().any(|own| !is_number(&own) && own.1.shape() == call.result.shape())
}

/// Whether a call has the values that are written, and the defaults of the attributes that are not.
fn has_attributes(form: &CallForm, call: &Call) -> bool {
    let (own, definition) =
        (call.op.attributes(), form.definitions.iter().find(|own| own.name == call.op.name()));
    let has = |key: &str, value: &AttributeValue| {
        own.iter().any(|own| own.0 == key && is_same(&own.1, value))
    };
    let has_written = form.attributes.iter().all(|(key, form)| match form {
        Form::Literal(value) => has(key, value),
        _ => true,
    });
    let is_as_meant = |field: &crate::Field| {
        form.attributes.iter().any(|own| own.0 == field.name)
            || field.default.as_ref().is_some_and(|default| has(field.name, default))
    };
    has_written
        && (form.is_open || definition.is_some_and(|own| own.fields.iter().all(is_as_meant)))
}

/// Whether the call that is written expands to this one, as `sum(%x)` does to a sum over a list of axes.
fn expands_to(form: &CallForm, call: &Call) -> bool {
    let mut attributes = form.literals();
    let is_free = |(key, _): &&(String, AttributeValue)| match form
        .attributes
        .iter()
        .find(|own| own.0 == *key)
    {
        Some((_, written)) => !matches!(written, Form::Literal(_)),
        None => form.is_open,
    };
    attributes.extend(call.op.attributes().iter().filter(is_free).cloned());
    let written =
        form.definitions.iter().zip(&form.names).filter(|(_, name)| *name == call.op.name());
    written.filter_map(|(definition, _)| definition.instantiate(&attributes).ok()).any(|op| {
        let expanded = Term::call(op, call.operands.iter().copied()).expanded(call.result.graph);
        let is_operand = |(term, class): (&Term, &Class)| matches!(term.form(), TermForm::Class(id) if *id == class.id);
        expanded.is_some_and(|term| {
            matches!(term.form(), TermForm::Call(op, operands)
                if op == call.op && operands.iter().zip(&call.operands).all(is_operand))
        })
    })
}
