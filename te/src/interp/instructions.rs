//! Translates expressions and statements to instructions over rows.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::{Available, InterpError};
use crate::{
    Atom, BinaryOp, CompareOp, DType, Expr, ExprKind, Index, IndexOp, Reducer, Scalar, Stmt,
    Tensor, UnaryOp, Var,
};

/// Holds one expression's values along the row. An instruction reads only registers older than its result.
#[derive(Clone, Copy)]
pub(super) struct Register {
    pub number: usize,
    pub dtype: DType,
}

/// Holds one integer that is the same along the whole row: an axis, a quotient or a lookup.
pub(super) type Slot = usize;

/// A polynomial over slots.
#[derive(Default)]
pub(super) struct Uniform {
    pub constant: i64,
    pub terms: Vec<(i64, SmallVec<[Slot; 2]>)>,
}

/// An index as it varies along the row.
pub(super) enum Coordinate {
    /// `start + step * position`. Its two ends decide whether all of it is in bounds.
    Ramp { start: Uniform, step: Uniform },
    /// Any `int64` values.
    Row(Register),
}

#[derive(Clone, Copy)]
pub(super) enum Storage<'a> {
    /// An input or an earlier stage.
    Finished(&'a [u8]),
    /// A procedure's own buffer, by number.
    Buffer(usize),
}

/// Elements of a tensor.
pub(super) struct Place<'a> {
    pub tensor: Tensor,
    pub storage: Storage<'a>,
    /// Each coordinate with its axis's extent.
    pub axes: Vec<(Coordinate, i64)>,
}

/// Instructions, and the register that they leave their value in.
pub(super) struct Block<'a> {
    pub instructions: Vec<Instruction<'a>>,
    pub value: Register,
}

/// Instructions, and the registers that they leave several values in.
pub(super) struct Tuple<'a> {
    pub instructions: Vec<Instruction<'a>>,
    pub values: Vec<Register>,
}

/// What fills a register.
pub(super) enum Operation<'a> {
    Constant(Scalar),
    Ramp { start: Uniform, step: Uniform },
    Read(Place<'a>),
    Unary(UnaryOp, Register),
    Binary(BinaryOp, Register, Register),
    Compare(CompareOp, Register, Register),
    Index(IndexOp, Register, Register),
    Copy(Register),
    Cast(Register),
    Select(Register, Register, Register),
    Guard { conditions: Vec<Coordinate>, inside: Block<'a>, outside: Block<'a> },
}

pub(super) enum Instruction<'a> {
    Fill(Register, Operation<'a>),
    Apply(Slot, IndexOp, Uniform, Uniform),
    /// Copies a register's value, known to be the same along the row, to a slot.
    Pick(Slot, Register),
    /// Fails unless the values are in `0..extent`.
    Check {
        indices: Register,
        extents: Register,
    },
    For {
        counter: Slot,
        extent: Uniform,
        body: Vec<Instruction<'a>>,
    },
    While {
        condition: Block<'a>,
        body: Vec<Instruction<'a>>,
    },
    If {
        condition: Register,
        then: Vec<Instruction<'a>>,
        otherwise: Vec<Instruction<'a>>,
    },
    Store(Place<'a>, Register),
}

/// Builds instructions. What has been computed is reused until the end of the block that computed it.
pub(super) struct Translator<'a> {
    known: &'a Available<'a>,
    /// The axis that rows run along. A procedure has none, and works on rows of one element.
    row_axis: Option<Var>,
    instructions: Vec<Instruction<'a>>,
    /// The expression is kept so that its identity cannot be reused.
    values: FxHashMap<usize, (Expr, Register)>,
    slots: FxHashMap<Atom, Slot>,
    /// The placeholders that stand for what a stage carries, and where the executor's caller keeps it.
    carried: FxHashMap<Tensor, Register>,
    pub buffers: Vec<Tensor>,
    pub register_count: usize,
    pub slot_count: usize,
}

type Translated<T> = Result<T, InterpError>;

impl<'a> Translator<'a> {
    /// `axes` get the first slots, in order.
    pub fn new(known: &'a Available<'a>, axes: &[Var], row_axis: Option<Var>) -> Self {
        Translator {
            known,
            row_axis,
            instructions: Vec::new(),
            values: FxHashMap::default(),
            slots: axes.iter().cloned().map(Atom::Var).zip(0..).collect(),
            carried: FxHashMap::default(),
            buffers: Vec::new(),
            register_count: 0,
            slot_count: axes.len(),
        }
    }

    /// The instructions that compute `expr`, apart from those built so far.
    pub fn block(&mut self, expr: &Expr) -> Translated<Block<'a>> {
        let (instructions, value) = self.scoped(|this| this.expr(expr))?;
        Ok(Block { instructions, value })
    }

    /// A register that no instruction writes, which reads of `placeholder` then stand for.
    pub fn carry(&mut self, placeholder: &Tensor) -> Register {
        let register = Register { number: self.register_count, dtype: placeholder.dtype() };
        self.register_count += 1;
        self.carried.insert(placeholder.clone(), register);
        register
    }

    /// As [`block`](Self::block), for several values. None is left in a register that is carried.
    pub fn tuple(&mut self, exprs: &[Expr]) -> Translated<Tuple<'a>> {
        let (instructions, values) =
            self.scoped(|this| exprs.iter().map(|expr| this.expr(expr)).collect())?;
        Ok(Tuple { instructions, values })
    }

    /// The instructions of some statements. A store may change any value, so statements share none.
    pub fn body(&mut self, body: &[Stmt]) -> Translated<Vec<Instruction<'a>>> {
        let mut instructions = Vec::new();
        for stmt in body {
            instructions.extend(self.scoped(|this| this.stmt(stmt))?.0);
        }
        Ok(instructions)
    }

    fn scoped<T>(
        &mut self,
        build: impl FnOnce(&mut Self) -> Translated<T>,
    ) -> Translated<(Vec<Instruction<'a>>, T)> {
        let outer_instructions = std::mem::take(&mut self.instructions);
        let (first_register, first_slot) = (self.register_count, self.slot_count);
        let built = build(self)?;
        self.values.retain(|_, (_, register)| register.number < first_register);
        self.slots.retain(|_, slot| *slot < first_slot);
        Ok((std::mem::replace(&mut self.instructions, outer_instructions), built))
    }

    /// Builds the head of a statement, whose values its body must compute afresh.
    fn head<T>(&mut self, build: impl FnOnce(&mut Self) -> Translated<T>) -> Translated<T> {
        let (instructions, built) = self.scoped(build)?;
        self.instructions.extend(instructions);
        Ok(built)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Translated<()> {
        let instruction = match stmt {
            Stmt::For { var, extent, body, .. } => {
                self.require_exact(extent)?;
                let extent = self.head(|this| this.uniform(extent))?;
                let counter = self.new_slot(Atom::Var(var.clone()));
                Instruction::For { counter, extent, body: self.body(body)? }
            }
            Stmt::While { condition, body } => {
                Instruction::While { condition: self.block(condition)?, body: self.body(body)? }
            }
            Stmt::If { condition, then, otherwise } => Instruction::If {
                condition: self.head(|this| this.expr(condition))?,
                then: self.body(then)?,
                otherwise: self.body(otherwise)?,
            },
            Stmt::Guard { conditions, body } => {
                let holds = Expr::guard(conditions, Expr::constant(true), Expr::constant(false));
                let condition = self.head(|this| this.expr(&holds))?;
                Instruction::If { condition, then: self.body(body)?, otherwise: Vec::new() }
            }
            Stmt::Store { buffer, at, value, combine } => {
                let value = match combine {
                    Some(reducer) => combined(*reducer, buffer.at(at), value),
                    None => value.clone(),
                };
                let value = self.expr(&value)?;
                Instruction::Store(self.place(buffer, at)?, self.cast(value, buffer.dtype()))
            }
            Stmt::Allocate { buffer, body } => {
                self.buffers.push(buffer.clone());
                let body = self.body(body)?;
                self.instructions.extend(body);
                return Ok(());
            }
            Stmt::Prefetch { .. } => return Ok(()),
            Stmt::StoreAll { .. } | Stmt::Barrier | Stmt::Collective { .. } => {
                unreachable!("no procedure has one")
            }
        };
        self.instructions.push(instruction);
        Ok(())
    }

    fn fill(&mut self, dtype: DType, operation: Operation<'a>) -> Register {
        let register = Register { number: self.register_count, dtype };
        self.register_count += 1;
        self.instructions.push(Instruction::Fill(register, operation));
        register
    }

    fn new_slot(&mut self, atom: Atom) -> Slot {
        self.slots.insert(atom, self.slot_count);
        self.slot_count += 1;
        self.slot_count - 1
    }

    fn cast(&mut self, value: Register, dtype: DType) -> Register {
        if value.dtype == dtype { value } else { self.fill(dtype, Operation::Cast(value)) }
    }

    fn binary(&mut self, op: BinaryOp, a: Register, b: Register) -> Register {
        self.fill(a.dtype, Operation::Binary(op, a, b))
    }

    fn expr(&mut self, expr: &Expr) -> Translated<Register> {
        if let Some((_, register)) = self.values.get(&expr.identity()) {
            return Ok(*register);
        }
        let operands = match expr.kind() {
            ExprKind::Guard(conditions, ..) => {
                conditions.iter().try_for_each(|condition| self.require_exact(condition))?;
                Vec::new()
            }
            _ => expr
                .operands()
                .iter()
                .map(|operand| self.expr(operand))
                .collect::<Result<_, _>>()?,
        };
        let dtype = expr.dtype();
        let register = match (expr.kind(), &operands[..]) {
            (ExprKind::Constant(value), _) => self.fill(dtype, Operation::Constant(*value)),
            (ExprKind::Index(index), _) => {
                self.require_exact(index)?;
                self.index_row(index)?
            }
            (ExprKind::Read(tensor, _), _) if self.carried.contains_key(tensor) => {
                self.fill(dtype, Operation::Copy(self.carried[tensor]))
            }
            (ExprKind::Read(tensor, at), _) => {
                let place = self.place(tensor, at)?;
                let stored = self.fill(tensor.dtype(), Operation::Read(place));
                self.cast(stored, dtype)
            }
            (ExprKind::Guard(conditions, inside, outside), _) => {
                let conditions = conditions.iter().map(|condition| self.coordinate(condition));
                let conditions = conditions.collect::<Result<_, _>>()?;
                let (inside, outside) = (self.block(inside)?, self.block(outside)?);
                self.fill(dtype, Operation::Guard { conditions, inside, outside })
            }
            (ExprKind::Unary(op, _), &[a]) => self.fill(dtype, Operation::Unary(*op, a)),
            (ExprKind::Binary(op, ..), &[a, b]) => self.binary(*op, a, b),
            (ExprKind::Compare(op, ..), &[a, b]) => self.fill(dtype, Operation::Compare(*op, a, b)),
            (ExprKind::MulAdd(..), &[a, b, c]) => {
                let product = self.binary(BinaryOp::Mul, a, b);
                self.binary(BinaryOp::Add, product, c)
            }
            (ExprKind::Select(..), &[c, a, b]) => self.fill(dtype, Operation::Select(c, a, b)),
            (ExprKind::Cast(_), &[a]) => self.cast(a, dtype),
            (ExprKind::Reinterpret(_), &[a]) => Register { dtype, ..a },
            (ExprKind::Decode(format, _), &[a]) => {
                self.cast(Register { dtype: *format, ..a }, dtype)
            }
            (ExprKind::Encode(format, _), &[a]) => Register { dtype, ..self.cast(a, *format) },
            _ => unreachable!("an expression's kind decides how many operands it has"),
        };
        self.values.insert(expr.identity(), (expr.clone(), register));
        Ok(register)
    }

    /// Instructions wrap round, and indices do not.
    fn require_exact(&self, index: &Index) -> Translated<()> {
        let unbound = |var: &Var| var.extent().is_none() && self.known.bindings.get(var).is_none();
        if index.fits_64_bits(&|symbol| self.known.bindings.get(symbol)) {
            return Ok(());
        }
        Err(match index.vars().into_iter().find(unbound) {
            Some(symbol) => InterpError::Dimension(symbol.to_string()),
            None => InterpError::Overflow(index.to_string()),
        })
    }

    fn place(&mut self, tensor: &Tensor, at: &[Index]) -> Translated<Place<'a>> {
        let storage = match self.buffers.iter().position(|buffer| buffer == tensor) {
            Some(number) => Storage::Buffer(number),
            None => Storage::Finished(self.known.values[tensor].bytes()),
        };
        let mut axes = Vec::new();
        for (index, extent) in at.iter().zip(self.known.shape(tensor.shape())?) {
            self.require_exact(index)?;
            axes.push((self.coordinate(index)?, extent as i64));
        }
        Ok(Place { tensor: tensor.clone(), storage, axes })
    }

    fn coordinate(&mut self, index: &Index) -> Translated<Coordinate> {
        let linear = match &self.row_axis {
            Some(axis) => index.linear_in(axis),
            None => Some((Index::ZERO, index.clone())),
        };
        if let Some((step, start)) = linear {
            return Ok(Coordinate::Ramp {
                start: self.uniform(&start)?,
                step: self.uniform(&step)?,
            });
        }
        let mut sum = self.index_row(&index.constant_term().into())?;
        for term in index.terms() {
            let mut product = self.index_row(&term.coefficient.into())?;
            for atom in &term.factors {
                let factor = self.atom_row(atom)?;
                product = self.binary(BinaryOp::Mul, product, factor);
            }
            sum = self.binary(BinaryOp::Add, sum, product);
        }
        Ok(Coordinate::Row(sum))
    }

    fn index_row(&mut self, index: &Index) -> Translated<Register> {
        Ok(match self.coordinate(index)? {
            Coordinate::Row(register) => register,
            Coordinate::Ramp { start, step } => {
                self.fill(DType::I64, Operation::Ramp { start, step })
            }
        })
    }

    fn atom_row(&mut self, atom: &Atom) -> Translated<Register> {
        match atom {
            Atom::Var(var) => self.index_row(&var.into()),
            Atom::Overflow => unreachable!("`check` refuses an index that has overflowed"),
            Atom::Apply(op, operands) => {
                let (a, b) = (self.index_row(&operands.0)?, self.index_row(&operands.1)?);
                Ok(self.fill(DType::I64, Operation::Index(*op, a, b)))
            }
            Atom::Lookup(lookup) => {
                let (indices, extents) =
                    (self.expr(lookup.value())?, self.index_row(lookup.extent())?);
                self.instructions.push(Instruction::Check { indices, extents });
                Ok(indices)
            }
        }
    }

    /// An index that does not mention the row's axis, with the values of symbols folded in.
    fn uniform(&mut self, index: &Index) -> Translated<Uniform> {
        let mut uniform = Uniform { constant: index.constant_term(), terms: Vec::new() };
        for term in index.terms() {
            let (mut coefficient, mut slots) = (term.coefficient, SmallVec::new());
            for atom in &term.factors {
                match Index::from(atom.clone()).eval(self.known.bindings) {
                    Some(value) => coefficient = coefficient.wrapping_mul(value),
                    None => slots.push(self.slot(atom)?),
                }
            }
            if slots.is_empty() {
                uniform.constant = uniform.constant.wrapping_add(coefficient);
            } else {
                uniform.terms.push((coefficient, slots));
            }
        }
        Ok(uniform)
    }

    fn slot(&mut self, atom: &Atom) -> Translated<Slot> {
        if let Some(slot) = self.slots.get(atom) {
            return Ok(*slot);
        }
        let instruction = match atom {
            Atom::Var(symbol) => return Err(InterpError::Dimension(symbol.to_string())),
            Atom::Apply(op, operands) => {
                let (a, b) = (self.uniform(&operands.0)?, self.uniform(&operands.1)?);
                Instruction::Apply(self.slot_count, *op, a, b)
            }
            Atom::Lookup(_) | Atom::Overflow => {
                let indices = self.atom_row(atom)?;
                Instruction::Pick(self.slot_count, indices)
            }
        };
        self.instructions.push(instruction);
        Ok(self.new_slot(atom.clone()))
    }
}

fn combined(reducer: Reducer, total: Expr, term: &Expr) -> Expr {
    match reducer.operation() {
        Some(op) => total.binary(op, term),
        None => Expr::select(term.compare(CompareOp::Gt, &total), term.clone(), total),
    }
}
