//! Partly known values of small tensors.
//!
//! Exporters compute a shape with operators: `shape_of`, `take`, `concatenate`, arithmetic. To see
//! through that, a small call's compute is evaluated on elements that are numbers, dimension
//! expressions or unknown. No operator needs code of its own for it.

use rustc_hash::FxHashMap;
use tenon_te::{
    self as te, Array, Atom, BinaryOp, Bindings, CompareOp, DType, Expr, ExprKind, Reducer, Scalar,
    UnaryOp,
};

use super::{Builder, Mode};
use crate::operator::ReadDimension;
use crate::{Dim, NodeId, NodeKind, Op, Substitution, TensorType, Type};

/// The most elements that are tracked in one tensor: enough for a pair of numbers for each axis.
const MAX_KNOWN: usize = 2 * crate::limits::MAX_RANK;

/// Past this many terms an expression is dropped, so that repeated squaring cannot blow it up.
const MAX_ATOMS: usize = 48;

/// What is known of one element.
#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    /// Its value.
    Number(Scalar),
    /// It is this expression, which has a symbol in it.
    Symbolic(Dim),
    /// Nothing.
    Unknown,
}

impl Element {
    /// The element as a dimension expression, if it is a known integer.
    pub fn dim(&self) -> Option<Dim> {
        match self {
            Self::Number(n) if n.dtype() == DType::U64 && n.to_i64() < 0 => None,
            Self::Number(n) => n.dtype().is_int().then(|| n.to_i64().into()),
            Self::Symbolic(dim) => Some(dim.clone()),
            Self::Unknown => None,
        }
    }

    fn of_dim(dim: Option<Dim>, dtype: DType) -> Self {
        let Some(dim) = dim.filter(|dim| !dim.has_overflowed()) else { return Self::Unknown };
        let atoms = crate::types::formula_size(&dim);
        // Dimension arithmetic never wraps, so it stands only for modest numbers.
        let coefficients = dim.terms().iter().map(|term| term.coefficient);
        let most = if dtype == DType::I32 { 1 << 16 } else { 1 << 31 };
        let modest = { coefficients }.all(|n| n.unsigned_abs() <= most)
            && i32::try_from(dim.constant_term()).is_ok();
        match dim.as_const() {
            Some(value) => Self::Number(Scalar::from_i64(dtype, value)),
            None if matches!(dtype, DType::I32 | DType::I64) && modest && atoms <= MAX_ATOMS => {
                Self::Symbolic(dim)
            }
            None => Self::Unknown,
        }
    }
}

/// What is known of the elements of a small tensor, in row-major order.
#[derive(Clone, Debug, PartialEq)]
pub struct Known {
    dtype: DType,
    shape: Vec<usize>,
    elements: Vec<Element>,
}

impl Known {
    /// The most elements that are tracked.
    pub const MAX_ELEMENTS: usize = MAX_KNOWN;

    /// All of `array`, if it is small enough to track.
    pub fn of(array: &Array) -> Option<Self> {
        (array.len() <= MAX_KNOWN).then(|| Self {
            dtype: array.dtype(),
            shape: array.shape().to_vec(),
            elements: array.scalars().map(Element::Number).collect(),
        })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The elements.
    pub fn elements(&self) -> &[Element] {
        &self.elements
    }

    /// The elements as dimensions, if each is a known integer.
    pub fn dims(&self) -> Option<Vec<Dim>> {
        self.elements.iter().map(Element::dim).collect()
    }

    /// The tensor, if each element is a number.
    pub fn to_array(&self) -> Option<Array> {
        let number = |element: &Element| match element {
            Element::Number(number) => Some(*number),
            _ => None,
        };
        let numbers: Vec<Scalar> = self.elements.iter().map(number).collect::<Option<_>>()?;
        Array::from_fn(self.dtype, &self.shape, |position| numbers[position]).ok()
    }

    /// The same with symbols replaced.
    pub fn substitute(&self, substitution: &Substitution) -> Self {
        let replaced = |element: &Element| match element {
            Element::Symbolic(dim) => Element::of_dim(Some(substitution.apply(dim)), self.dtype),
            other => other.clone(),
        };
        Self { elements: self.elements.iter().map(replaced).collect(), ..self.clone() }
    }
}

fn small_shape(shape: &[Dim]) -> Option<Vec<usize>> {
    let extents = shape.iter().map(|dim| usize::try_from(dim.as_const()?).ok());
    let extents: Vec<usize> = extents.collect::<Option<_>>()?;
    (te::element_count(&extents)? <= MAX_KNOWN).then_some(extents)
}

impl Builder {
    /// What can be known of each result of a call.
    pub(super) fn evaluate(
        &self,
        op: &Op,
        operands: &[NodeId],
        result: &Type,
    ) -> Vec<Option<Known>> {
        let results = result.tensors();
        if op.is_random() || results.iter().any(|result| small_shape(&result.shape).is_none()) {
            return Vec::new();
        }
        if let (Some(read), [x]) = (op.downcast_ref::<ReadDimension>(), &results[..]) {
            let elements = vec![Element::of_dim(Some(read.dimension.clone()), x.dtype)];
            return vec![Some(Known { dtype: x.dtype, shape: vec![1; x.rank()], elements })];
        }
        let gives_floats = results.iter().all(|result| result.dtype.is_float());
        if gives_floats && !operands.iter().all(|&operand| self.knows_all_of(operand)) {
            return Vec::new();
        }
        let known = match self.mode {
            Mode::Record => self.evaluate_expansion(op, operands),
            Mode::Decompose | Mode::Expand => self.evaluate_primitive(op, operands, &results),
        };
        known.filter(|known| known.iter().any(Option::is_some)).unwrap_or_default()
    }

    fn knows_all_of(&self, id: NodeId) -> bool {
        match &self.graph[id].kind {
            NodeKind::Tuple(fields) => fields.iter().all(|&field| self.knows_all_of(field)),
            _ => !self.known[id.index()].is_empty(),
        }
    }

    fn evaluate_expansion(&self, op: &Op, operands: &[NodeId]) -> Option<Vec<Option<Known>>> {
        let mut scratch = Builder::expanding();
        let operands: Vec<_> = operands.iter().map(|&id| self.stand_in(id, &mut scratch)).collect();
        let result = scratch.call(op.clone(), &operands).ok()?;
        let results = scratch.flatten(&[result]).ok()?;
        // A symbol that the expansion read from data means nothing outside it.
        let reads =
            |node: &crate::Node| node.as_call().is_some_and(|(op, _)| op.is::<ReadDimension>());
        let self_contained = !scratch.graph.iter().any(|(_, node)| reads(node));
        self_contained.then(|| results.iter().map(|&id| scratch.known(id).cloned()).collect())
    }

    /// A node of `scratch` of which as much is known as of `id`.
    fn stand_in(&self, id: NodeId, scratch: &mut Builder) -> NodeId {
        if let NodeKind::Tuple(fields) = &self.graph[id].kind {
            let fields: Vec<_> =
                fields.iter().map(|&field| self.stand_in(field, scratch)).collect();
            return scratch.tuple(&fields);
        }
        let variable = scratch.variable("", self.ty(id).clone());
        scratch.known[variable.index()] = self.known[id.index()].clone();
        variable
    }

    fn evaluate_primitive(
        &self,
        op: &Op,
        operands: &[NodeId],
        results: &[&TensorType],
    ) -> Option<Vec<Option<Known>>> {
        if !operands.is_empty() && operands.iter().all(|&id| self.known(id).is_none()) {
            return None;
        }
        let mut evaluator = Evaluator::default();
        let mut inputs = Vec::new();
        for &operand in operands {
            let x = self.ty(operand).as_tensor()?;
            let input = te::placeholder("x", &x.shape, x.dtype);
            evaluator
                .tensors
                .extend(self.known(operand).map(|known| (input.clone(), known.clone())));
            inputs.push(input);
        }
        let results: Vec<TensorType> = results.iter().copied().cloned().collect();
        let outputs = op.checked_compute(&inputs, &results).ok()?;
        let computation = te::Computation::new(&inputs, &outputs);
        computation.check().ok()?;
        for stage in computation.stages() {
            if let Some(known) = evaluator.stage(&stage) {
                evaluator.tensors.insert(stage, known);
            }
        }
        Some(outputs.iter().map(|output| evaluator.tensors.get(output).cloned()).collect())
    }
}

#[derive(Default)]
struct Evaluator {
    tensors: FxHashMap<te::Tensor, Known>,
    axes: Bindings,
}

impl Evaluator {
    fn stage(&mut self, stage: &te::Tensor) -> Option<Known> {
        let te::Definition::Compute(compute, result) = stage.definition() else { return None };
        let (shape, dtype) = (small_shape(stage.shape())?, stage.dtype());
        let extents: Option<Vec<_>> =
            compute.reduce_axes.iter().map(|r| r.extent().cloned()).collect();
        let terms = small_shape(&extents?)?;
        let mut elements = Vec::new();
        for position in 0..shape.iter().product() {
            self.place(&compute.axes, &shape, position);
            let element = match &compute.form {
                te::Form::Plain => self.expr(&compute.values[*result]),
                te::Form::Reduce(reducer) => self.reduce(*reducer, compute, &terms),
                te::Form::Combine(by) => self.combine(by, compute, &terms).swap_remove(*result),
                te::Form::Scan(_) => return None,
            };
            elements.push(cast(element, dtype));
        }
        let informative = elements.is_empty() || elements.iter().any(|e| *e != Element::Unknown);
        informative.then_some(Known { dtype, shape, elements })
    }

    fn reduce(&mut self, reducer: Reducer, compute: &te::Compute, terms: &[usize]) -> Element {
        let Some(op) = reducer.operation() else { return Element::Unknown };
        let dtype = compute.values[0].dtype();
        let mut total = Element::Number(reducer.identity(dtype));
        for position in 0..terms.iter().product() {
            self.place(&compute.reduce_axes, terms, position);
            total = binary(op, &total, &self.expr(&compute.values[0]), dtype);
        }
        total
    }

    fn combine(
        &mut self,
        by: &te::Combiner,
        compute: &te::Compute,
        terms: &[usize],
    ) -> Vec<Element> {
        let mut totals: Vec<Element> = by.identity.iter().copied().map(Element::Number).collect();
        for position in 0..terms.iter().product() {
            self.place(&compute.reduce_axes, terms, position);
            let term: Vec<Element> = compute.values.iter().map(|value| self.expr(value)).collect();
            for (operand, value) in by.operands.iter().flatten().zip(totals.into_iter().chain(term))
            {
                let known =
                    Known { dtype: operand.dtype(), shape: Vec::new(), elements: vec![value] };
                self.tensors.insert(operand.clone(), known);
            }
            totals = by.combined.iter().map(|value| self.expr(value)).collect();
        }
        totals
    }

    /// Sets `axes` to the coordinates of a row-major position.
    fn place(&mut self, axes: &[te::Var], shape: &[usize], mut position: usize) {
        for (axis, extent) in axes.iter().zip(shape).rev() {
            self.axes.bind(axis.clone(), (position % extent) as i64);
            position /= extent;
        }
    }

    fn index(&self, index: &Dim) -> Option<Dim> {
        let mut sum = Dim::from(index.constant_term());
        for term in index.terms() {
            let factors = term.factors.iter().map(|atom| self.atom(atom));
            sum = sum + factors.product::<Option<Dim>>()? * term.coefficient;
        }
        Some(sum)
    }

    fn atom(&self, atom: &Atom) -> Option<Dim> {
        match atom {
            Atom::Var(var) => Some(self.axes.get(var).map_or_else(|| var.into(), Dim::from)),
            Atom::Apply(op, args) => Some(op.apply(&self.index(&args.0)?, &self.index(&args.1)?)),
            Atom::Overflow => None,
            Atom::Lookup(lookup) => {
                let value = self.expr(lookup.value()).dim()?.as_const()?;
                let extent = self.index(lookup.extent())?.as_const()?;
                (0..extent).contains(&value).then(|| value.into())
            }
        }
    }

    fn read(&self, tensor: &te::Tensor, coordinates: &[Dim]) -> Option<Element> {
        let known = self.tensors.get(tensor)?;
        let mut position = 0;
        for (coordinate, &extent) in coordinates.iter().zip(&known.shape) {
            let coordinate = usize::try_from(self.index(coordinate)?.as_const()?).ok()?;
            position = (coordinate < extent).then_some(position * extent + coordinate)?;
        }
        known.elements.get(position).cloned()
    }

    fn expr(&self, expr: &Expr) -> Element {
        use Element::{Number, Symbolic, Unknown};
        let dtype = expr.dtype();
        match expr.kind() {
            ExprKind::Constant(value) => Number(*value),
            ExprKind::Index(index) => Element::of_dim(self.index(index), dtype),
            ExprKind::Read(tensor, at) => cast(self.read(tensor, at).unwrap_or(Unknown), dtype),
            ExprKind::Cast(x) => cast(self.expr(x), dtype),
            ExprKind::Unary(op, x) => match (op, self.expr(x)) {
                (_, Number(x)) => Number(op.apply(x)),
                (UnaryOp::Neg, Symbolic(x)) => Symbolic(-x),
                (UnaryOp::Abs, Symbolic(x)) => Element::of_dim(Some(x.maximum(-&x)), dtype),
                _ => Unknown,
            },
            ExprKind::Binary(op, a, b) => binary(*op, &self.expr(a), &self.expr(b), dtype),
            ExprKind::Compare(op, a, b) => compare(*op, &self.expr(a), &self.expr(b))
                .map_or(Unknown, |holds| Number(holds.into())),
            ExprKind::Select(condition, a, b) => match self.expr(condition) {
                Number(holds) => self.expr(if holds.get() { a } else { b }),
                _ => Unknown,
            },
            ExprKind::Guard(conditions, inside, outside) => {
                let values = conditions.iter().map(|condition| self.index(condition)?.as_const());
                match values.collect::<Option<Vec<i64>>>() {
                    Some(values) if values.iter().all(|&value| value >= 0) => self.expr(inside),
                    Some(_) => self.expr(outside),
                    None => Unknown,
                }
            }
            _ => Unknown,
        }
    }
}

fn cast(element: Element, dtype: DType) -> Element {
    match element {
        Element::Number(number) => Element::Number(number.cast(dtype)),
        other => Element::of_dim(other.dim(), dtype),
    }
}

fn binary(op: BinaryOp, a: &Element, b: &Element, dtype: DType) -> Element {
    match (op, a, b) {
        (_, Element::Number(a), Element::Number(b)) => return Element::Number(op.apply(*a, *b)),
        (BinaryOp::And, Element::Number(zero), _) | (BinaryOp::And, _, Element::Number(zero))
            if zero.bits() == 0 =>
        {
            return Element::Number(*zero);
        }
        _ => {}
    }
    let (Some(a), Some(b)) = (a.dim(), b.dim()) else { return Element::Unknown };
    // Truncating and flooring agree only when nothing is negative.
    let natural = a.is_nonnegative() && (&b - 1).is_nonnegative();
    let result = match op {
        BinaryOp::Add => Some(a + b),
        BinaryOp::Sub => Some(a - b),
        BinaryOp::Mul => Some(a * b),
        BinaryOp::Min => Some(a.minimum(b)),
        BinaryOp::Max => Some(a.maximum(b)),
        BinaryOp::Div if natural => Some(a.floor_div(b)),
        BinaryOp::Rem if natural => Some(a.modulo(b)),
        _ => None,
    };
    Element::of_dim(result, dtype)
}

fn compare(op: CompareOp, a: &Element, b: &Element) -> Option<bool> {
    if let (Element::Number(a), Element::Number(b)) = (a, b) {
        return Some(op.apply(*a, *b));
    }
    let difference = a.dim()? - b.dim()?;
    let could_be_zero = !(&difference - 1).is_nonnegative() && !(-&difference - 1).is_nonnegative();
    let possible_signs = [
        (-1, !difference.is_nonnegative()),
        (0, could_be_zero),
        (1, !(-&difference).is_nonnegative()),
    ];
    let mut answers = possible_signs.iter().filter(|sign| sign.1).map(|sign| op.holds(sign.0, 0));
    let first = answers.next()?;
    answers.all(|answer| answer == first).then_some(first)
}
