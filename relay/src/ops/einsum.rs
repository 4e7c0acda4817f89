//! Einstein summation, as transposes and matrix products.

use std::collections::BTreeMap;

use super::ReduceKind;
use crate::ops::prelude::*;

/// What an equation calls an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted backwards from the last.
    Hidden(std::cmp::Reverse<usize>),
    Letter(char),
}

/// The labels of a term whose `...`, if it has one, stands for `hidden` axes.
fn labels(term: &str, hidden: usize) -> Result<Vec<Label>, TypeError> {
    let (before, after) = term.split_once("...").unwrap_or((term, ""));
    let is_letters = |part: &str| part.chars().all(|letter| letter.is_ascii_alphabetic());
    require!(
        is_letters(before) && is_letters(after),
        "the term {term:?} is not made of letters and one `...`"
    );
    let hidden = (0..hidden)
        .rev()
        .filter(|_| term.contains("..."))
        .map(|axis| Label::Hidden(std::cmp::Reverse(axis)));
    Ok(before
        .chars()
        .map(Label::Letter)
        .chain(hidden)
        .chain(after.chars().map(Label::Letter))
        .collect())
}

/// Multiplies two batches of matrices.
type Product<'f, 'a> = dyn Fn(Value<'f>, Value<'f>) -> Value<'f> + 'a;

/// A tensor with a label for each axis.
struct Labelled<'f> {
    value: Value<'f>,
    labels: Vec<Label>,
}

impl<'f> Labelled<'f> {
    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    fn extents(&self, labels: &[Label]) -> Vec<Dim> {
        labels
            .iter()
            .filter_map(|&label| self.axis(label))
            .map(|axis| self.value.dim(axis))
            .collect()
    }

    fn arranged(&self, order: &[Label]) -> Value<'f> {
        self.value
            .transpose(&order.iter().filter_map(|&label| self.axis(label)).collect::<Vec<_>>())
    }

    /// Takes the diagonal of the axes that share a label.
    fn without_repeats(mut self) -> Self {
        while let Some((second, first)) = (0..self.labels.len()).find_map(|axis| {
            Some((axis, self.axis(self.labels[axis]).filter(|&first| first < axis)?))
        }) {
            let extent = self.value.dim(first);
            let square = self
                .value
                .move_axis(second, first + 1)
                .split_axis(first + 1, std::slice::from_ref(&extent));
            self.value = square
                .merge_axes(first, 2)
                .take(self.value.builder().iota(&extent) * &(&extent + 1), first);
            self.labels.remove(second);
        }
        self
    }

    /// Sums away the axes that are not needed.
    fn keeping(self, is_needed: impl Fn(&Label) -> bool) -> Self {
        let summed: Vec<usize> =
            (0..self.labels.len()).filter(|&axis| !is_needed(&self.labels[axis])).collect();
        Self {
            value: self.value.reduce(ReduceKind::Sum, &summed, false),
            labels: self.labels.into_iter().filter(is_needed).collect(),
        }
    }

    /// The product, summed over the shared labels that are not among `needed`.
    fn contract(self, other: Self, needed: &[Label], matmul: &Product<'f, '_>) -> Self {
        let left = self.keeping(|label| needed.contains(label) || other.labels.contains(label));
        let mut right =
            other.keeping(|label| needed.contains(label) || left.labels.contains(label));
        let (shared, rows): (Vec<Label>, Vec<Label>) =
            left.labels.iter().partition(|label| right.labels.contains(label));
        let (batch, inner): (Vec<Label>, Vec<Label>) =
            shared.iter().partition(|label| needed.contains(label));
        let columns: Vec<Label> =
            right.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let left = left.stretched(&right, &inner);
        right = right.stretched(&left, &inner);
        let matrices = |term: &Self, first: &[Label], second: &[Label]| {
            let sides = [first, second].map(|labels| term.extents(labels).iter().product());
            term.arranged(&[&batch, first, second].concat())
                .reshape(&[&term.extents(&batch)[..], &sides].concat())
        };
        let product = matmul(matrices(&left, &rows, &inner), matrices(&right, &inner, &columns));
        let shape =
            [product.dims_to(batch.len()), left.extents(&rows), right.extents(&columns)].concat();
        Self { value: product.reshape(&shape), labels: [batch, rows, columns].concat() }
    }

    /// Broadcasts each of `labels` that has extent 1 to the extent that it has in `other`.
    fn stretched(self, other: &Self, labels: &[Label]) -> Self {
        let extent = |(label, own): (&Label, Dim)| match other.extents(&[*label]).pop() {
            Some(theirs) if own == Dim::ONE && labels.contains(label) => theirs,
            _ => own,
        };
        let shape: Vec<Dim> = self.labels.iter().zip(self.value.shape()).map(extent).collect();
        Self { value: self.value.broadcast_to(&shape), ..self }
    }
}

/// The labels of each operand, and of the result.
struct Equation {
    operands: Vec<Vec<Label>>,
    result: Vec<Label>,
}

impl Equation {
    fn parse(text: &str, types: &[TensorType]) -> Result<Self, TypeError> {
        let equation = text.replace(' ', "");
        let (terms, result) = equation
            .split_once("->")
            .map_or((&*equation, None), |(left, right)| (left, Some(right)));
        require!(
            terms.split(',').count() == types.len(),
            "the equation {equation:?} does not have {} operands",
            types.len()
        );
        let mut operands = Vec::new();
        for (term, ty) in terms.split(',').zip(types) {
            let labels = labels(term, ty.rank().saturating_sub(labels(term, 0)?.len()))?;
            require!(labels.len() == ty.rank(), "the term {term:?} does not fit {ty}");
            operands.push(labels);
        }

        let mut all = operands.concat();
        all.sort_unstable();
        let is_hidden = |label: &Label| matches!(label, Label::Hidden(_));
        let groups = all.chunk_by(|a, b| a == b);
        let result = match result {
            Some(term) => labels(term, groups.filter(|group| is_hidden(&group[0])).count())?,
            None => groups
                .filter(|group| group.len() == 1 || is_hidden(&group[0]))
                .map(|group| group[0])
                .collect(),
        };
        let is_new = |(position, label): (usize, &Label)| {
            all.contains(label) && !result[..position].contains(label)
        };
        require!(
            result.iter().enumerate().all(is_new),
            "the result of {equation:?} repeats a label or has one that no operand has"
        );
        Ok(Self { operands, result })
    }
}

attributes! {
    /// NumPy's `einsum` of a tuple of tensors: their product, summed over the axes that the result
    /// does not name. An extent of 1 broadcasts.
    pub struct Einsum = "einsum" {
        /// A letter for each axis, as in `"ij,jk->ik"`. `...` stands for any further axes.
        equation: String,
    }
}

impl Einsum {
    /// Its value, as products of two operands at a time from the left.
    pub fn of<'f>(&self, inputs: &[Value<'f>]) -> Result<Value<'f>, TypeError> {
        self.by_products(inputs, |a, b| a.matmul(b))
    }

    /// The same, with each product of two batches of matrices made by `matmul`.
    #[doc(hidden)]
    pub fn by_products<'f>(
        &self,
        inputs: &[Value<'f>],
        matmul: impl Fn(Value<'f>, Value<'f>) -> Value<'f>,
    ) -> Result<Value<'f>, TypeError> {
        let types: Vec<_> = inputs.iter().map(|input| input.ty()).collect();
        let Equation { operands, result } = Equation::parse(&self.equation, &types)?;
        let labelled = |(value, labels): (&Value<'f>, _)| Labelled { value: value.widen(), labels };
        let terms = inputs.iter().zip(operands).map(labelled).rev();
        let mut terms: Vec<Labelled> = terms.map(Labelled::without_repeats).collect();
        let mut total = terms.pop().expect("splitting gives at least one term");
        while let Some(next) = terms.pop() {
            let needed: Vec<Label> =
                terms.iter().flat_map(|term| &term.labels).chain(&result).copied().collect();
            total = total.contract(next, &needed, &matmul);
        }
        Ok(total.keeping(|label| result.contains(label)).arranged(&result).cast(types[0].dtype))
    }
}

impl Operator for Einsum {
    fn relation(&self, solver: &mut Solver) -> Related {
        let types: Vec<TensorType> = solver.tensor_list()?.into_iter().cloned().collect();
        let equation = Equation::parse(&self.equation, &types)?;
        let mut extents = BTreeMap::new();
        for (labels, ty) in equation.operands.iter().zip(&types) {
            solver.same_dtype(&types[0], ty)?;
            let mut own: BTreeMap<Label, Dim> = BTreeMap::new();
            for (label, extent) in labels.iter().zip(&ty.shape) {
                let first = own.entry(*label).or_insert(extent.clone());
                solver.unify(first, extent, "the extents of axes with one label")?;
            }
            for (label, extent) in own {
                let known: &mut Vec<Dim> = extents.entry(label).or_default();
                *known = solver.broadcast(known, &[extent])?;
            }
        }
        let shape = equation.result.iter().flat_map(|label| extents[label].clone());
        Ok(types[0].with_shape(shape.collect()).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let tensors = b.flatten(operands)?;
        b.try_compose(&[], |builder, []| {
            self.of(&tensors.iter().map(|&id| builder.value(id)).collect::<Vec<_>>())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Einsum>("einsum(tensors)")
            .gives(
                r#"einsum(([[1f, 2f], [3f, 4f]], [[5f, 6f], [7f, 8f]]), equation="ij,kj->ki")"#,
                "[[17f, 39f], [23f, 53f]]",
            )
            .gives(r#"einsum(([[1, 2], [3, 4]],), equation="ii")"#, "5")
            .gives(
                r#"einsum(([[1, 2], [3, 4]], [2], [5, 6]), equation="...i,i,j->j...")"#,
                "[[30, 70], [36, 84]]",
            )
            .fails(r#"einsum(([1, 2], [1, 2, 3]), equation="i,i")"#, "2 is not 3")
            .fails(r#"einsum(([1, 2],), equation="i->j")"#, "one that no operand has"),
    );
}
