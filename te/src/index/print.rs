//! Indices as text. `/` rounds down, and `%` is its remainder.

use std::fmt;

use super::{Atom, Index, IndexOp};

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.terms().is_empty() {
            return write!(f, "{}", self.constant);
        }
        let (added, subtracted): (Vec<_>, Vec<_>) =
            self.terms().iter().partition(|term| term.coefficient > 0);
        let constant_leads = added.is_empty();
        if constant_leads {
            write!(f, "{}", self.constant)?;
        }
        for (position, term) in added.iter().chain(&subtracted).enumerate() {
            match (position, term.coefficient > 0) {
                (0, true) => {}
                (_, true) => f.write_str(" + ")?,
                (_, false) => f.write_str(" - ")?,
            }
            let magnitude = term.coefficient.unsigned_abs();
            if magnitude != 1 {
                write!(f, "{magnitude} * ")?;
            }
            let alone = magnitude == 1 && term.factors.len() == 1;
            for (position, atom) in term.factors.iter().enumerate() {
                f.write_str(if position == 0 { "" } else { " * " })?;
                if !alone && is_infix(atom) { write!(f, "({atom})")? } else { write!(f, "{atom}")? }
            }
        }
        match self.constant {
            _ if constant_leads => Ok(()),
            0 => Ok(()),
            1.. => write!(f, " + {}", self.constant),
            _ => write!(f, " - {}", self.constant.unsigned_abs()),
        }
    }
}

fn is_infix(atom: &Atom) -> bool {
    matches!(atom, Atom::Apply(IndexOp::FloorDiv | IndexOp::Mod, _))
}

fn operand(index: &Index) -> String {
    if index.as_const().is_some() || index.as_atom().is_some_and(|atom| !is_infix(atom)) {
        index.to_string()
    } else {
        format!("({index})")
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Atom::Var(var) => write!(f, "{var}"),
            Atom::Lookup(lookup) => write!(f, "checked({}, {})", lookup.value(), lookup.extent()),
            Atom::Overflow => f.write_str("overflow"),
            Atom::Apply(op, args) => match op {
                IndexOp::FloorDiv => write!(f, "{} / {}", operand(&args.0), operand(&args.1)),
                IndexOp::Mod => write!(f, "{} % {}", operand(&args.0), operand(&args.1)),
                IndexOp::Min => write!(f, "min({}, {})", args.0, args.1),
                IndexOp::Max => write!(f, "max({}, {})", args.0, args.1),
            },
        }
    }
}

impl fmt::Debug for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
