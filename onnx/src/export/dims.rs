//! Dimensions and other indices as `int64` tensors.

use tenon_relay::{Dim, TensorType};
use tenon_te::{Atom, DType, IndexOp, Term};

use super::writer::{Attribute, Wire, Writer};

impl Writer {
    /// The value of an index, from those of its atoms.
    pub fn polynomial<'w>(
        &'w self,
        index: &Dim,
        atom: &mut dyn FnMut(&Atom) -> Wire<'w>,
    ) -> Wire<'w> {
        let term = |Term { coefficient, factors }: &Term| {
            let coefficient = (*coefficient != 1).then(|| self.scalar(*coefficient));
            factors.iter().map(&mut *atom).chain(coefficient).reduce(|a, b| a.op("Mul", &[b]))
        };
        let constant = (index.constant_term() != 0).then(|| self.scalar(index.constant_term()));
        let sum =
            index.terms().iter().filter_map(term).chain(constant).reduce(|a, b| a.op("Add", &[b]));
        sum.unwrap_or_else(|| self.scalar(0i64))
    }

    /// A scalar with the value of a formula over symbols.
    pub fn dim(&self, dim: &Dim) -> Wire<'_> {
        if let Some(holder) = self.holder_of(dim) {
            return holder;
        }
        let value = self.polynomial(dim, &mut |atom| match atom {
            Atom::Apply(op, operands) => {
                self.dim(&operands.0).index_op(*op, &operands.0, self.dim(&operands.1))
            }
            _ => self.holder_of(&atom.clone().into()).unwrap_or_else(|| {
                self.fail(format!("the dimension {dim} has no value: no input gives it one"));
                self.scalar(0i64)
            }),
        });
        if dim.as_const().is_none() {
            self.hold(dim.clone(), value);
        }
        value
    }

    /// A vector of these.
    pub fn dims(&self, dims: &[Dim]) -> Wire<'_> {
        if let Some(numbers) = dims.iter().map(Dim::as_const).collect::<Option<Vec<_>>>() {
            return self.ints(numbers);
        }
        let element = |dim: &Dim| match dim.as_const() {
            Some(number) => self.ints([number]),
            None => self.dim(dim).op("Unsqueeze", &[self.ints([0])]),
        };
        let elements: Vec<_> = dims.iter().map(element).collect();
        elements[0].along(0, "Concat", &elements[1..])
    }

    pub fn iota(&self, extent: &Dim) -> Wire<'_> {
        self.scalar(0i64).op("Range", &[self.dim(extent), self.scalar(1i64)])
    }
}

impl<'w> Wire<'w> {
    /// An operation on this, which holds the index `left`.
    pub fn index_op(self, op: IndexOp, left: &Dim, right: Self) -> Self {
        // A divisor is 0 only where the quotient is not used.
        let divisor =
            if right.known.is_some() { right } else { right.op("Max", &[right.like(1.0)]) };
        match op {
            IndexOp::Min => self.op("Min", &[right]),
            IndexOp::Max => self.op("Max", &[right]),
            IndexOp::Mod => self.op("Mod", &[divisor]),
            IndexOp::FloorDiv if left.is_nonnegative() => self.op("Div", &[divisor]),
            IndexOp::FloorDiv => {
                self.op("Sub", &[self.op("Mod", &[divisor])]).op("Div", &[divisor])
            }
        }
    }

    pub fn shape(self) -> Self {
        self.to(DType::I64, "Shape", &[], [])
    }

    pub fn reshaped_as(self, shape: Self) -> Self {
        self.with("Reshape", &[shape], [("allowzero", Attribute::Int(1))])
    }

    pub fn reshaped(self, shape: &[Dim]) -> Self {
        self.reshaped_as(self.writer.dims(shape))
    }

    pub fn expanded(self, shape: &[Dim]) -> Self {
        self.op("Expand", &[self.writer.dims(shape)])
    }

    pub fn transposed(self, order: impl IntoIterator<Item = usize>) -> Self {
        let order: Vec<i64> = order.into_iter().map(|axis| axis as i64).collect();
        if order.is_sorted() {
            self
        } else {
            self.with("Transpose", &[], [("perm", Attribute::Ints(order))])
        }
    }

    /// Gives each symbol of its type that has no value yet the one that its shape implies.
    pub fn define_symbols(self, ty: &TensorType) {
        let writer = self.writer;
        for (axis, extent) in ty.shape.iter().enumerate() {
            let open: Vec<_> = extent
                .vars()
                .into_iter()
                .filter(|own| writer.holder_of(&own.into()).is_none())
                .collect();
            let [symbol] = &open[..] else { continue };
            let Some((factor, rest)) = extent.linear_in(symbol) else { continue };
            let mut value = self.shape().op("Gather", &[writer.scalar(axis as i64)]);
            if extent.as_var().is_none() {
                value = value.op("Sub", &[writer.dim(&rest)]).op("Div", &[writer.dim(&factor)]);
            }
            writer.hold(symbol.into(), value);
        }
    }
}
