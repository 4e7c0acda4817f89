//! Between the compiler's indices and the runtime's formulas.

use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;
use tenon_runtime::{self as runtime, Formula, Operation, Symbol, lock};
use tenon_te::{Atom, Bindings, Index, IndexOp, Term, Var};

/// Numbers the symbols of one plan. Clones share the numbering.
#[derive(Clone, Default)]
pub struct Symbols {
    numbering: Arc<Mutex<Numbering>>,
    /// Variables that have the number of another.
    stand_ins: Vec<(Var, Var)>,
}

#[derive(Default)]
struct Numbering {
    vars: Vec<Var>,
    symbols: FxHashMap<Var, Symbol>,
}

impl Symbols {
    /// The same numbering, in which the first of each pair means the second.
    pub fn with_stand_ins(&self, stand_ins: Vec<(Var, Var)>) -> Symbols {
        Symbols { numbering: self.numbering.clone(), stand_ins }
    }

    /// The symbol that stands for `var`.
    pub fn symbol(&self, var: &Var) -> Symbol {
        let var = self.stand_ins.iter().find(|pair| pair.0 == *var).map_or(var, |pair| &pair.1);
        let Numbering { vars, symbols } = &mut *lock(&self.numbering);
        let new = || {
            vars.push(var.clone());
            Symbol {
                number: vars.len() as u32 - 1,
                name: var.is_named().then(|| var.name().into()),
            }
        };
        symbols.entry(var.clone()).or_insert_with(new).clone()
    }

    /// The inverse of [`symbol`](Self::symbol).
    pub fn var(&self, symbol: &Symbol) -> Var {
        lock(&self.numbering).vars[symbol.number as usize].clone()
    }

    /// The same values, for the compiler.
    pub fn of_vars(&self, bindings: &runtime::Bindings) -> Bindings {
        let vars = &lock(&self.numbering).vars;
        bindings.iter().map(|(number, value)| (vars[number as usize].clone(), value)).collect()
    }

    /// The same values, for the runtime.
    pub fn of_symbols(&self, bindings: &Bindings) -> runtime::Bindings {
        let mut numbered = runtime::Bindings::default();
        bindings.iter().for_each(|(var, value)| numbered.bind(&self.symbol(var), value));
        numbered
    }

    /// The formula that takes the same steps as evaluating `index` does.
    pub fn formula(&self, index: &Index) -> Formula {
        let product = |term: &Term| {
            let factors = term.factors.iter().map(|atom| self.atom(atom));
            joined(Formula::Product, 1, term.coefficient, factors)
        };
        joined(Formula::Sum, 0, index.constant_term(), index.terms().iter().map(product))
    }

    /// The [formula](Self::formula) of each.
    pub fn formulas(&self, indices: &[Index]) -> Vec<Formula> {
        indices.iter().map(|index| self.formula(index)).collect()
    }

    fn atom(&self, atom: &Atom) -> Formula {
        let below = |extent| Formula::Below(self.formula(extent).into());
        match atom {
            Atom::Var(var) => var.extent().map_or_else(|| Formula::Symbol(self.symbol(var)), below),
            Atom::Lookup(lookup) => below(lookup.extent()),
            Atom::Apply(op, operands) => {
                let operation = match op {
                    IndexOp::FloorDiv => Operation::Quotient,
                    IndexOp::Mod => Operation::Remainder,
                    IndexOp::Min => Operation::Min,
                    IndexOp::Max => Operation::Max,
                };
                Formula::Apply(
                    operation,
                    [self.formula(&operands.0), self.formula(&operands.1)].into(),
                )
            }
            Atom::Overflow => Formula::Overflow,
        }
    }
}

/// A sum or a product that starts with `number`, unless that is `neutral`.
fn joined(
    join: fn(Box<[Formula]>) -> Formula,
    neutral: i64,
    number: i64,
    rest: impl Iterator<Item = Formula>,
) -> Formula {
    let first = (number != neutral).then_some(Formula::Number(number));
    let mut parts: Vec<_> = first.into_iter().chain(rest).collect();
    if parts.len() > 1 {
        join(parts.into())
    } else {
        parts.pop().unwrap_or(Formula::Number(neutral))
    }
}
