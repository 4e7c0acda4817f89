//! Dropping and inserting axes of extent 1.

use std::ops::Range;

use crate::limits::MAX_RANK;
use crate::ops::prelude::*;

attributes! {
    /// Drops the listed axes, each of which must have extent 1.
    pub struct Squeeze = "squeeze" {
        /// A single axis, a list, or `None` for every axis of extent 1.
        axis: Axes = Axes::All,
    }
}

impl Squeeze {
    fn dropped(&self, x: &TensorType) -> Result<Vec<usize>, TypeError> {
        require!(
            self.axis != Axes::All || x.static_shape().is_some(),
            "the axis must be given, because {x} has an extent that is not yet known"
        );
        let unit_axes = || (0..x.rank()).filter(|&axis| x.shape[axis] == Dim::ONE).collect();
        self.axis.resolve_or(x.rank(), unit_axes)
    }
}

impl Operator for Squeeze {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let dropped = self.dropped(x)?;
        for &axis in &dropped {
            solver.require_extent(x, axis, 1)?;
        }
        Ok(x.without_axes(&dropped).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let x = b.tensor(operands[0])?;
        b.reshape(operands[0], &x.without_axes(&self.dropped(&x)?).shape).map(Some)
    }
}

attributes! {
    /// `squeeze` with its axes in a tensor.
    pub(crate) struct DynSqueeze = "dyn.squeeze" {
        /// Has no effect.
        axis: AttributeValue = AttributeValue::None,
    }
}

impl Operator for DynSqueeze {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, axes) = (solver.tensor(0)?, solver.integer_list(1)?);
        let listed = axes.iter().map(|axis| axis.as_ref()?.as_const()).collect::<Option<Vec<_>>>();
        if let Some(listed) = listed {
            return Squeeze { axis: listed.into() }.relation(solver);
        }
        require!(axes.len() <= x.rank(), "cannot drop {} axes from {x}", axes.len());
        Ok(x.with_shape((axes.len()..x.rank()).map(|_| solver.fresh()).collect()).into())
    }

    fn demands(&self) -> Range<usize> {
        1..2
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.call(Squeeze { axis: b.demanded(operands, 1)?.into() }, &operands[..1]).map(Some)
    }
}

attributes! {
    /// Inserts axes of extent 1.
    pub struct ExpandDims = "expand_dims" {
        /// Where they go, from `-rank - 1` to `rank`. -1 puts them last.
        axis: i64,
        /// How many.
        num_newaxis: usize = 1,
    }
}

impl ExpandDims {
    fn shape(&self, x: &TensorType) -> Result<Vec<Dim>, TypeError> {
        let axis = resolve_axis(self.axis, x.rank() + 1)?;
        if self.num_newaxis > MAX_RANK {
            return Err(TypeError::limit("the rank", MAX_RANK));
        }
        Ok([&x.shape[..axis], &vec![Dim::ONE; self.num_newaxis], &x.shape[axis..]].concat())
    }
}

impl Operator for ExpandDims {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        Ok(x.with_shape(self.shape(x)?).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.reshape(operands[0], &self.shape(&b.tensor(operands[0])?)?).map(Some)
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Squeeze>("squeeze(x)")
            .gives("squeeze([[4f, 5f]], axis=-2)", "[4f, 5f]")
            .gives("squeeze([[[7]]])", "7")
            .gives("squeeze([[7]], axis=[])", "[[7]]")
            .has_type("%x: Tensor[(n, 1, 1), int8]", "squeeze(%x, axis=-2)", "Tensor[(n, 1), int8]")
            .fails("squeeze([1, 2], axis=0)", "axis 0 must have extent 1")
            .fails("squeeze([[1]], axis=[1, -1])", "axis 1 is given twice"),
    );
    registry.add(
        Definition::new::<DynSqueeze>("dyn.squeeze(x, axes)")
            .gives("dyn.squeeze([[[4f], [5f]]], [-1])", "[[4f, 5f]]"),
    );
    registry.add(
        Definition::new::<ExpandDims>("expand_dims(x)")
            .gives("expand_dims([4f, 5f], axis=-1)", "[[4f], [5f]]")
            .gives("expand_dims([4, 5], axis=0, num_newaxis=2)", "[[[4, 5]]]")
            .gives("expand_dims([4, 5], axis=1, num_newaxis=0)", "[4, 5]")
            .fails("expand_dims([4, 5], axis=2)", "axis 2 is out of range"),
    );
}
