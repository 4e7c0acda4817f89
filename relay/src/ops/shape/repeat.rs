//! Copies of a tensor or of its elements. Each is a broadcast between two reshapes.

use crate::limits::MAX_RANK;
use crate::ops::prelude::*;

attributes! {
    /// Lays whole copies of x side by side. The shorter of its shape and `reps` gets leading ones.
    pub struct Tile = "tile" {
        /// How many copies on each axis.
        reps: Vec<Dim>,
    }
}

impl Tile {
    /// The number of copies and the operand's extent, for each axis of the result.
    fn axes(&self, x: &TensorType) -> Vec<(Dim, Dim)> {
        let rank = x.rank().max(self.reps.len());
        let padded = |dims: &[Dim]| [&vec![Dim::ONE; rank - dims.len()], dims].concat();
        padded(&self.reps).into_iter().zip(padded(&x.shape)).collect()
    }
}

impl Operator for Tile {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        let positive = |count: &Dim| count.as_const().is_none_or(|count| count > 0);
        require!(self.reps.iter().all(positive), "reps must be positive");
        Ok(x.with_shape(self.axes(x).into_iter().map(|(count, extent)| count * extent).collect())
            .into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (mut single, mut copies, mut shape) = (Vec::new(), Vec::new(), Vec::new());
        for (count, extent) in self.axes(&b.tensor(operands[0])?) {
            shape.push(&count * &extent);
            if count != Dim::ONE {
                single.push(Dim::ONE);
                copies.push(count);
            }
            if extent != Dim::ONE {
                single.push(extent.clone());
                copies.push(extent);
            }
        }
        b.compose(operands, |_, [x]| {
            if copies.len() <= MAX_RANK {
                return x.reshape(&single).broadcast_to(&copies).reshape(&shape);
            }
            let (counts, extents): (Vec<_>, Vec<_>) = self.axes(&x.ty()).into_iter().unzip();
            let counts = counts.into_iter().enumerate();
            counts.fold(x.reshape(&extents), |x, (axis, count)| x.tile(axis, count))
        })
    }
}

attributes! {
    /// Repeats each element in place.
    pub struct Repeat = "repeat" {
        /// How many times, at least once.
        repeats: usize,
        /// The axis.
        axis: i64,
    }
}

impl Operator for Repeat {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor(0)?;
        require!(self.repeats > 0, "repeats must be at least 1");
        let axis = resolve_axis(self.axis, x.rank())?;
        Ok(x.with_extent(axis, &x.shape[axis] * self.repeats).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| x.repeat(self.axis, self.repeats))
    }
}

keywords! {
    /// Which axis of a grid each vector runs along.
    pub enum Indexing {
        /// Vector k runs along axis k.
        Matrix = "ij",
        /// The same, with the first two axes swapped.
        Cartesian = "xy",
    }
}

attributes! {
    /// From k vectors, a tuple of k grids: each repeats its vector along the other vectors' axes.
    pub(crate) struct Meshgrid = "meshgrid" {
        /// `"ij"`, or `"xy"` to swap the first two axes.
        indexing: Indexing = Indexing::Matrix,
    }
}

impl Meshgrid {
    /// The axis that a vector runs along, and equally the vector that runs along an axis.
    fn axis_of(&self, vector: usize, count: usize) -> usize {
        let is_swapped = self.indexing == Indexing::Cartesian && count > 1 && vector < 2;
        if is_swapped { 1 - vector } else { vector }
    }

    fn shape(&self, vectors: &[&TensorType]) -> Vec<Dim> {
        (0..vectors.len()).map(|axis| vectors[self.axis_of(axis, vectors.len())].size()).collect()
    }
}

impl Operator for Meshgrid {
    fn relation(&self, solver: &mut Solver) -> Related {
        let vectors = solver.tensor_list()?;
        require!(
            vectors.iter().all(|vector| vector.rank() <= 1),
            "the operands must be vectors or scalars"
        );
        let shape = self.shape(&vectors);
        vectors[0].with_shape(shape.clone()).check_limits()?;
        Ok(Type::tuple(vectors.iter().map(|vector| vector.with_shape(shape.clone()))))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let mut grids = b.flatten(operands)?;
        let shape =
            self.shape(&grids.iter().map(|&x| b.graph().tensor_type(x)).collect::<Vec<_>>());
        for (vector, grid) in grids.iter_mut().enumerate() {
            let line = b.along_axis(*grid, self.axis_of(vector, shape.len()), shape.len())?;
            *grid = b.broadcast_to(line, &shape)?;
        }
        Ok(Some(b.tuple(&grids)))
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<Tile>("tile(x)")
            .gives("tile([1f, 2f], reps=[2, 2])", "[[1f, 2f, 1f, 2f], [1f, 2f, 1f, 2f]]")
            .gives("tile([[1], [2]], reps=[2])", "[[1, 1], [2, 2]]"),
    );
    registry.add(
        Definition::new::<Repeat>("repeat(x)")
            .gives("repeat([[1f, 2f]], repeats=2, axis=-1)", "[[1f, 1f, 2f, 2f]]"),
    );
    registry.add(
        Definition::new::<Meshgrid>("meshgrid(vectors)")
            .gives("meshgrid(([1f, 2f], [7f]))", "([[1f], [2f]], [[7f], [7f]])")
            .gives(r#"meshgrid(([1, 2], [7]), indexing="xy")"#, "([[1, 2]], [[7, 7]])"),
    );
}
