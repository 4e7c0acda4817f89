//! Indices.

use std::collections::BTreeMap;

use tenon_runtime::device::RESERVED_WORDS;
use tenon_te::{Atom, ExprKind, Index, IndexOp, Lookup, Term};

use super::types::index_literal;
use super::{Emitted, Emitter};

impl Emitter<'_> {
    /// An index as an `i32`, which is right but for a multiple of 2^32.
    pub(super) fn index(&mut self, index: &Index) -> Emitted {
        // Each product of counters has one multiplier, which the launch works out.
        let mut multipliers = BTreeMap::from([(Vec::new(), Index::from(index.constant_term()))]);
        for Term { factors, coefficient } in index.terms() {
            let (moving, fixed): (Vec<_>, Vec<_>) =
                factors.iter().cloned().partition(|atom| Index::from(atom.clone()).varies());
            let sum: &mut Index = multipliers.entry(moving).or_default();
            *sum = &*sum + fixed.into_iter().map(Index::from).product::<Index>() * *coefficient;
        }
        let mut terms = Vec::new();
        for (atoms, multiplier) in multipliers.iter().rev().filter(|own| *own.1 != Index::ZERO) {
            let mut factors =
                atoms.iter().map(|own| self.atom(own)).collect::<Emitted<Vec<_>>>()?;
            if *multiplier != Index::ONE || factors.is_empty() {
                factors.push(self.fixed(multiplier));
            }
            terms.push(factors.join(" * "));
        }
        Ok(match &terms[..] {
            [] => index_literal(0),
            [only] if !only.contains(' ') => only.clone(),
            _ => format!("({})", terms.join(" + ")),
        })
    }

    /// An index that must not wrap.
    pub(super) fn exact_index(&mut self, index: &Index) -> Emitted {
        self.exact.insert(index.clone());
        self.index(index)
    }

    /// Whether all of `conditions` are at least 0.
    pub(super) fn conjunction(&mut self, conditions: &[Index]) -> Emitted {
        let holds = |condition| Ok(format!("({} >= 0i)", self.exact_index(condition)?));
        Ok(conditions.iter().map(holds).collect::<Emitted<Vec<_>>>()?.join(" & "))
    }

    /// An index that depends on symbols alone.
    fn fixed(&mut self, index: &Index) -> String {
        if let Some(value) = index.as_const() {
            return index_literal(value);
        }
        let position = self.parameters.iter().position(|own| own == index).unwrap_or_else(|| {
            self.parameters.push(index.clone());
            self.parameters.len() - 1
        });
        let word = RESERVED_WORDS + position;
        format!("launch.words[{}].{}", word / 4, ["x", "y", "z", "w"][word % 4])
    }

    fn atom(&mut self, atom: &Atom) -> Emitted {
        if let Some(name) = self.scopes.iter().rev().find_map(|scope| scope.atoms.get(atom)) {
            return Ok(name.clone());
        }
        let value = match atom {
            Atom::Var(var) => return Ok(self.vars[var].clone()),
            Atom::Lookup(lookup) => self.lookup(lookup)?,
            Atom::Apply(op, operands) => {
                let (a, b) = (self.exact_index(&operands.0)?, self.exact_index(&operands.1)?);
                // A number as the divisor must not be 0, even where it is never used.
                let b = if operands.1 == Index::ZERO
                    && matches!(op, IndexOp::FloorDiv | IndexOp::Mod)
                {
                    index_literal(1)
                } else {
                    b
                };
                match (op, operands.0.is_nonnegative()) {
                    (IndexOp::Min, _) => format!("min({a}, {b})"),
                    (IndexOp::Max, _) => format!("max({a}, {b})"),
                    (IndexOp::FloorDiv, true) => format!("i32(u32({a}) / u32({b}))"),
                    (IndexOp::Mod, true) => format!("i32(u32({a}) % u32({b}))"),
                    (IndexOp::FloorDiv, false) => format!("floor_quotient({a}, {b})"),
                    (IndexOp::Mod, false) => format!("{a} - floor_quotient({a}, {b}) * {b}"),
                }
            }
            Atom::Overflow => unreachable!("it does not vary, so the launch refuses it"),
        };
        let name = self.named("j", &value)?;
        self.scope().atoms.insert(atom.clone(), name.clone());
        Ok(name)
    }

    fn lookup(&mut self, lookup: &Lookup) -> Emitted {
        let (value, extent) = (lookup.value(), self.exact_index(lookup.extent())?);
        let narrow = match value.kind() {
            ExprKind::Index(index) => Some(self.exact_index(index)?),
            ExprKind::Cast(own) if own.dtype().is_signed() && own.dtype().is_int() => {
                Some(self.expr(own)?)
            }
            _ => None,
        };
        Ok(match narrow {
            Some(value) => format!("checked(u32({value}), {value} >> 31u, {extent})"),
            None => {
                let value = self.expr(value)?;
                format!("checked(u32(u64({value}) & 0xfffffffflu), i32({value} >> 32u), {extent})")
            }
        })
    }
}
