//! Expressions and loop nests as text.

use std::fmt::{self, Write};

use rustc_hash::FxHashMap;

use crate::{Assignment, Compute, Form, Reducer, Stmt, Tensor};
use crate::{BinaryOp, CompareOp, Expr, ExprKind, Index, LoopKind};

pub(crate) fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

pub(crate) fn declaration(tensor: &Tensor) -> String {
    format!("{}: {}[{}]", tensor.name(), tensor.dtype(), list(tensor.shape()))
}

pub(crate) fn conjunction(conditions: &[Index]) -> String {
    let inequality = |condition: &Index| {
        let negative = condition.terms().iter().filter(|term| term.coefficient < 0);
        let small = -negative.cloned().map(Index::from).sum::<Index>();
        match condition + &small {
            large if small == Index::ZERO => {
                let least = -i128::from(large.constant_term());
                format!("{} >= {least}", &large - large.constant_term())
            }
            large => format!("{small} < {}", large + 1),
        }
    };
    conditions.iter().map(inequality).collect::<Vec<_>>().join(" && ")
}

fn infix(expr: &Expr) -> Option<&'static str> {
    Some(match expr.kind() {
        ExprKind::Binary(op, ..) => match op {
            BinaryOp::Add => "+",
            BinaryOp::Sub => "-",
            BinaryOp::Mul => "*",
            BinaryOp::Div => "/",
            BinaryOp::Rem => "%",
            BinaryOp::And => "&",
            BinaryOp::Or => "|",
            BinaryOp::Xor => "^",
            BinaryOp::Shl => "<<",
            BinaryOp::Shr => ">>",
            _ => return None,
        },
        ExprKind::Compare(op, ..) => match op {
            CompareOp::Eq => "==",
            CompareOp::Ne => "!=",
            CompareOp::Lt => "<",
            CompareOp::Le => "<=",
            CompareOp::Gt => ">",
            CompareOp::Ge => ">=",
        },
        _ => return None,
    })
}

/// A list of expressions. A part that is used twice is printed once, as `(list where t0 = part)`.
pub(crate) fn tuple(exprs: &[Expr]) -> String {
    let mut uses: FxHashMap<usize, usize> = FxHashMap::default();
    let mut count = |expr: &Expr| *uses.entry(expr.identity()).or_default() += 1;
    exprs.iter().for_each(&mut count);
    Expr::visit_all(exprs, &mut |expr| expr.operands().into_iter().for_each(&mut count));
    let mut printer = ExprPrinter { uses, names: FxHashMap::default(), shared: Vec::new() };
    let text = list(exprs.iter().map(|expr| printer.operand(expr, false)));
    if printer.shared.is_empty() {
        return text;
    }
    format!("({text} where {})", printer.shared.join(", "))
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&tuple(std::slice::from_ref(self)))
    }
}

impl fmt::Debug for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

struct ExprPrinter {
    uses: FxHashMap<usize, usize>,
    names: FxHashMap<usize, String>,
    shared: Vec<String>,
}

impl ExprPrinter {
    fn operand(&mut self, expr: &Expr, bracketed: bool) -> String {
        if let Some(name) = self.names.get(&expr.identity()) {
            return name.clone();
        }
        let text = self.spell(expr);
        if self.uses[&expr.identity()] > 1 && !expr.operands().is_empty() {
            let name = format!("t{}", self.shared.len());
            self.shared.push(format!("{name} = {text}"));
            self.names.insert(expr.identity(), name.clone());
            return name;
        }
        let compound = infix(expr).is_some() || matches!(expr.kind(), ExprKind::Index(_));
        if bracketed && compound { format!("({text})") } else { text }
    }

    fn spell(&mut self, expr: &Expr) -> String {
        let symbol = infix(expr);
        let operands: Vec<_> =
            expr.operands().iter().map(|operand| self.operand(operand, symbol.is_some())).collect();
        if let Some(symbol) = symbol {
            return operands.join(&format!(" {symbol} "));
        }
        let function = match expr.kind() {
            ExprKind::Constant(value) => return value.to_string(),
            ExprKind::Index(index) => return index.to_string(),
            ExprKind::Read(tensor, at) => return format!("{}[{}]", tensor.name(), list(at)),
            ExprKind::Guard(conditions, ..) => {
                let [inside, outside] = [&operands[0], &operands[1]];
                return format!("(if {} then {inside} else {outside})", conjunction(conditions));
            }
            ExprKind::Unary(op, _) => format!("{op:?}").to_lowercase(),
            ExprKind::Binary(op, ..) => format!("{op:?}").to_lowercase(),
            ExprKind::Compare(op, ..) => format!("{op:?}").to_lowercase(),
            ExprKind::MulAdd(..) => "fma".to_owned(),
            ExprKind::Cast(_) => expr.dtype().to_string(),
            ExprKind::Reinterpret(_) => format!("bits_as_{}", expr.dtype()),
            ExprKind::Decode(format, _) => format!("decode_{format}"),
            ExprKind::Encode(format, _) => format!("encode_{format}"),
            ExprKind::Select(..) => "select".to_owned(),
        };
        format!("{function}({})", operands.join(", "))
    }
}

pub(crate) fn write_compute(out: &mut dyn Write, compute: &Compute) -> fmt::Result {
    let element = |result: &Tensor| format!("{}[{}]", result.name(), list(&compute.axes));
    write!(out, "  {} = ", list(compute.results.iter().map(element)))?;
    let ranges = (compute.reduce_axes.iter())
        .map(|axis| format!("{axis} < {}", axis.extent().unwrap_or(&Index::ZERO)));
    let (ranges, values) = (list(ranges), tuple(&compute.values));
    match &compute.form {
        Form::Plain => writeln!(out, "{values}"),
        Form::Reduce(reducer) => writeln!(out, "{reducer}({ranges}) {values}"),
        Form::Combine(combiner) => {
            writeln!(out, "combine({ranges}) {values}\n    from {}", list(&combiner.identity))?;
            let [a, b] =
                combiner.operands.each_ref().map(|side| list(side.iter().map(Tensor::name)));
            writeln!(out, "    by ({a}), ({b}) => {}", tuple(&combiner.combined))
        }
        Form::Scan(scan) => {
            writeln!(out, "scan(i{}) {values}\n    from {}", scan.axis, tuple(&scan.initial))
        }
    }
}

pub(crate) fn write_stmts(out: &mut dyn Write, body: &[Stmt], depth: usize) -> fmt::Result {
    let indent = "  ".repeat(depth);
    for stmt in body {
        let (head, inner) = match stmt {
            Stmt::For { var, extent, kind, body } => {
                let kind = match kind {
                    LoopKind::Serial => "",
                    LoopKind::Parallel => "parallel ",
                    LoopKind::Unrolled => "unrolled ",
                    LoopKind::Vectorized => "vectorized ",
                    LoopKind::Workgroups => "workgroups ",
                    LoopKind::Threads => "threads ",
                };
                (format!("{kind}for {var} in 0..{extent}:"), &body[..])
            }
            Stmt::While { condition, body } => (format!("while {condition}:"), &body[..]),
            Stmt::If { condition, then, .. } => (format!("if {condition}:"), &then[..]),
            Stmt::Guard { conditions, body } => {
                (format!("if {}:", conjunction(conditions)), &body[..])
            }
            Stmt::Allocate { buffer, body } => {
                let scope = if buffer.is_shared() { "shared " } else { "" };
                (format!("with {scope}{}:", declaration(buffer)), &body[..])
            }
            Stmt::Barrier => ("barrier".to_owned(), &[][..]),
            Stmt::Collective { body } => ("across the threads:".to_owned(), &body[..]),
            Stmt::Prefetch { buffer, at } => (format!("prefetch {}", buffer.at(at)), &[][..]),
            Stmt::Store { buffer, at, value, combine } => {
                let assign = match combine {
                    None => "=".to_owned(),
                    Some(Reducer::Sum) => "+=".to_owned(),
                    Some(reducer) => format!("{reducer}="),
                };
                (format!("{} {assign} {value}", buffer.at(at)), &[][..])
            }
            Stmt::StoreAll { assignments, combiner } => {
                let elements = list(assignments.iter().map(|own| own.buffer.at(&own.at)));
                let results = Assignment::results(assignments, combiner.as_deref());
                (format!("{elements} = {}", tuple(&results)), &[][..])
            }
        };
        writeln!(out, "{indent}{head}")?;
        write_stmts(out, inner, depth + 1)?;
        if let Stmt::If { otherwise, .. } = stmt
            && !otherwise.is_empty()
        {
            writeln!(out, "{indent}else:")?;
            write_stmts(out, otherwise, depth + 1)?;
        }
    }
    Ok(())
}
