//! Borders round a tensor.

use std::ops::Range;

use crate::limits::MAX_ELEMENTS;
use crate::ops::permuted;
use crate::ops::prelude::*;

keywords! {
    /// What fills a border.
    #[non_exhaustive]
    pub enum PadMode {
        /// A scalar.
        Constant = "constant",
        /// The nearest element.
        Edge = "edge",
        /// The mirror image, without repeating the edge.
        Reflect = "reflect" | "REFLECT",
        /// The mirror image, with the edge repeated.
        Symmetric = "symmetric" | "SYMMETRIC",
        /// The elements from the other end.
        Wrap = "wrap",
    }
}

attributes! {
    /// Adds a border. In canonical form the value is an operand of the element type of x.
    pub struct Pad = "nn.pad" {
        /// `[before, after]` for each axis. A negative width crops.
        pad_width: Vec<[Dim; 2]>,
        /// `"constant"`, `"edge"`, `"reflect"`, `"symmetric"` or `"wrap"`.
        pad_mode: PadMode = PadMode::Constant,
        /// The value, in old programs that do not give it as an operand.
        pad_value: Option<f64> = None,
    }
}

impl PadMode {
    /// The position on an axis of this extent that the padded position `at` copies.
    fn source(self, at: &Dim, extent: &Dim) -> Dim {
        match self {
            Self::Constant => at.clone(),
            Self::Edge => at.maximum(0).minimum(extent - 1),
            Self::Wrap => at.modulo(extent),
            Self::Reflect => {
                let period = (extent * 2 - 2).maximum(1);
                let phase = at.modulo(&period);
                phase.minimum(period - &phase).minimum(extent - 1)
            }
            Self::Symmetric => {
                let phase = at.modulo(extent * 2);
                phase.minimum(extent * 2 - 1 - &phase).minimum(extent - 1)
            }
        }
    }
}

impl Pad {
    fn pads(&self, axis: usize) -> bool {
        self.pad_width[axis].iter().any(|width| !(-width).is_nonnegative())
    }
}

impl Operator for Pad {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        if solver.operand_count() > 1 {
            solver.tensor_where(1, "a scalar", |value| value.size() == Dim::ONE)?;
        }
        let pairs = self.pad_width.len();
        require!(pairs == x.rank(), "pad_width has {pairs} pairs, but {x} has {} axes", x.rank());
        let mut shape = Vec::new();
        for (axis, ([before, after], extent)) in self.pad_width.iter().zip(&x.shape).enumerate() {
            for width in [before, after] {
                if width
                    .as_const()
                    .is_some_and(|width| !(-MAX_ELEMENTS..=MAX_ELEMENTS).contains(&width))
                {
                    return Err(TypeError::limit(
                        format!("a width of {width}"),
                        MAX_ELEMENTS as usize,
                    ));
                }
            }
            if self.pad_mode != PadMode::Constant && self.pads(axis) {
                solver
                    .require_non_negative(&(extent - 1), "an empty axis has nothing to repeat")?;
            }
            shape.push(extent + before + after);
        }
        Ok(x.with_shape(shape).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = operands[0];
        if self.pad_width.iter().flatten().all(|width| *width == Dim::ZERO) {
            return Ok(Some(x));
        }
        let value = match operands.get(1) {
            Some(&value) => b.reshape(value, &[]).and_then(|v| b.cast(v, b.tensor(x)?.dtype))?,
            None => b.scalar_like(x, self.pad_value.unwrap_or(0.0))?,
        };
        let canonical = operands == [x, value] && self.pad_value.is_none();
        (!canonical)
            .then(|| b.call(Self { pad_value: None, ..self.clone() }, &[x, value]))
            .transpose()
    }

    fn compute(&self, operands: &[te::Tensor], results: &[TensorType]) -> Computed {
        let x = &operands[0];
        each("pad", &results[0], |i| {
            let (mut source, mut inside) = (Vec::new(), Vec::new());
            for (axis, extent) in x.shape().iter().enumerate() {
                let at = &i[axis] - &self.pad_width[axis][0];
                inside.extend([at.clone(), extent - 1 - &at]);
                source.push(if self.pads(axis) { self.pad_mode.source(&at, extent) } else { at });
            }
            match self.pad_mode {
                PadMode::Constant => Expr::guard(&inside, x.at(&source), operands[1].at(&[])),
                _ if i.is_empty() || !self.pads(i.len() - 1) => x.at(&source),
                // Said this way, the middle of each row becomes a plain copy.
                _ => {
                    let (last, border) = (i.len() - 1, x.at(&source));
                    source[last] = inside[2 * last].clone();
                    inside[2 * last..].iter().fold(x.at(&source), |middle, condition| {
                        Expr::guard(std::slice::from_ref(condition), middle, border.clone())
                    })
                }
            }
        })
    }

    fn fusion(&self) -> Fusion {
        Fusion::Injective
    }

    fn transposed(&self, order: &[usize], _: &[TensorType]) -> Option<Op> {
        Some(Self { pad_width: permuted(&self.pad_width, order), ..self.clone() }.into())
    }

    fn gradient(&self, b: &mut Builder, call: Backward, operand: usize) -> Built {
        let x = b.tensor(call.operands[0])?;
        match (self.pad_mode, operand) {
            (PadMode::Constant, 0) => {
                let undone = self.pad_width.iter().map(|[before, after]| [-before, -after]);
                b.pad_zeros(call.gradient, undone.collect()).map(Some)
            }
            (PadMode::Constant, _) => {
                let (inside, outside) = (b.full(&x.with_dtype(DType::Bool), 0.0)?, b.scalar(true));
                let border = b.call(self.clone(), &[inside, outside])?;
                b.mask(border, call.gradient)
                    .and_then(|g| b.sum_like(g, call.operands[1]))
                    .map(Some)
            }
            (_, 0) => {
                let mut g = call.gradient;
                for (axis, extent) in x.shape.iter().enumerate() {
                    if self.pad_width[axis] != [Dim::ZERO, Dim::ZERO] {
                        let along =
                            Self { pad_width: vec![self.pad_width[axis].clone()], ..self.clone() };
                        let sources = b.iota(extent).and_then(|all| b.call(along, &[all]))?;
                        g = super::gather::sum_by_index(b, g, sources, axis, extent)?;
                    }
                }
                Ok(Some(g))
            }
            _ => Ok(None),
        }
    }
}

attributes! {
    /// Adds a border that mirrors x.
    pub(crate) struct MirrorPad = "nn.mirror_pad" {
        /// `"SYMMETRIC"` repeats the edge, and `"REFLECT"` does not.
        mode: PadMode = PadMode::Symmetric,
        /// `[before, after]` for each axis.
        pad_width: Vec<[Dim; 2]>,
    }
}

impl MirrorPad {
    fn as_pad(&self) -> Pad {
        Pad { pad_mode: self.mode, ..Pad::new(self.pad_width.clone()) }
    }
}

impl Operator for MirrorPad {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.tensors::<1>()?;
        self.as_pad().relation(solver)
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(self.as_pad(), operands).map(Some)
    }
}

attributes! {
    /// `nn.pad` with its widths in a tensor that has a row for each axis.
    pub(crate) struct DynPad = "dyn.nn.pad" {
        /// Has no effect.
        pad_width: AttributeValue = AttributeValue::None,
        /// As for `nn.pad`.
        pad_mode: PadMode = PadMode::Constant,
        /// Has no effect.
        pad_value: AttributeValue = AttributeValue::None,
    }
}

impl DynPad {
    fn with_widths(&self, widths: Vec<Dim>) -> Pad {
        Pad { pad_mode: self.pad_mode, ..Pad::new(widths.as_chunks().0.to_vec()) }
    }
}

impl Operator for DynPad {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, table) = (solver.tensor(0)?, solver.integer_tensor(1)?);
        solver.tensor_where(2, "a scalar", |value| value.size() == Dim::ONE)?;
        solver.unify_shapes(
            &[x.rank().into(), 2.into()],
            &table.shape,
            "the shapes of the widths",
        )?;
        let widths = solver.known(1).and_then(crate::Known::dims);
        let extent = |axis: usize| match &widths {
            Some(widths) => &x.shape[axis] + &widths[2 * axis] + &widths[2 * axis + 1],
            None => solver.fresh(),
        };
        Ok(x.with_shape((0..x.rank()).map(extent).collect()).into())
    }

    fn demands(&self) -> Range<usize> {
        1..2
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let widths = match b.known(operands[1]).and_then(crate::Known::dims) {
            Some(widths) => widths,
            None => b.demanded(operands, 1)?.into_iter().map(Dim::from).collect(),
        };
        b.call(self.with_widths(widths), &[operands[0], operands[2]]).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    let bordered =
        |mode| format!(r#"nn.pad([1f, 2f, 3f], 0f, pad_width=[[2, 1]], pad_mode="{mode}")"#);
    registry.add(
        Definition::new::<Pad>("nn.pad(x, value)")
            .gives("nn.pad([[1f, 2f]], 9f, pad_width=[[1, 0], [-1, 1]])", "[[9f, 9f], [2f, 9f]]")
            .gives(&bordered("edge"), "[1f, 1f, 1f, 2f, 3f, 3f]")
            .gives(&bordered("reflect"), "[3f, 2f, 1f, 2f, 3f, 2f]")
            .gives(&bordered("wrap"), "[2f, 3f, 1f, 2f, 3f, 1f]")
            .gives("nn.pad([1], pad_width=[[0, 1]], pad_value=5)", "[1, 5]")
            .fails("nn.pad([1], 0, pad_width=[[-2, 0]])", "negative extent"),
    );
    registry.add(
        Definition::new::<MirrorPad>("nn.mirror_pad(x)")
            .gives("nn.mirror_pad([1f, 2f, 3f], pad_width=[[2, 1]])", "[2f, 1f, 1f, 2f, 3f, 3f]")
            .gives(r#"nn.mirror_pad([1, 2], mode="REFLECT", pad_width=[[1, 1]])"#, "[2, 1, 2, 1]"),
    );
    registry.add(
        Definition::new::<DynPad>("dyn.nn.pad(x, widths, value)")
            .gives("dyn.nn.pad([1f, 2f], [[1, 2]], 0f)", "[0f, 1f, 2f, 0f, 0f]"),
    );
}
