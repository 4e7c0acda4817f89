//! Moving the cells of blocks between the spatial axes, which follow the first, and the batch.

use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;

/// Checks the blocks and the margins of each spatial axis, and gives the number of cells in a block.
fn cell_count(x: &TensorType, blocks: &[i64], margins: &[[Dim; 2]]) -> Result<i64, TypeError> {
    require!(blocks.len() < x.rank(), "{x} has too few axes for a block of {blocks:?}");
    require!(margins.len() == blocks.len(), "each axis of the block needs a pair of margins");
    let is_negative = |margin: &Dim| margin.as_const().is_some_and(|margin| margin < 0);
    require!(!margins.iter().flatten().any(is_negative), "a margin cannot be negative");
    let cells = blocks.iter().copied().fold(1, i64::saturating_mul);
    require!(
        blocks.iter().all(|&block| block > 0) && cells <= MAX_ELEMENTS,
        "block_shape cannot be {blocks:?}"
    );
    Ok(cells)
}

fn whole_quotient(solver: &mut Solver, extent: &Dim, divisor: i64) -> Result<Dim, TypeError> {
    let fault = format_args!("an extent of {extent} is no multiple of {divisor}");
    solver.require_multiple(extent, divisor, fault)?;
    Ok(extent.floor_div(divisor))
}

attributes! {
    /// Pads the axes after the first, cuts them into blocks, and makes a batch of each cell of a block.
    pub(crate) struct SpaceToBatch = "nn.space_to_batch_nd" {
        /// The extents of a block.
        block_shape: Vec<i64> = vec![1, 1],
        /// What is added before and after each of those axes.
        paddings: Vec<[Dim; 2]>,
        /// The value of what is added.
        pad_value: f64 = 0.0,
    }
}

impl Operator for SpaceToBatch {
    fn relation(&self, solver: &mut Solver) -> Related {
        let mut x = solver.tensor(0)?.clone();
        let cells = cell_count(&x, &self.block_shape, &self.paddings)?;
        x.shape[0] = &x.shape[0] * cells;
        for (nth, [before, after]) in self.paddings.iter().enumerate() {
            let padded = &x.shape[nth + 1] + before + after;
            x.shape[nth + 1] = whole_quotient(solver, &padded, self.block_shape[nth])?;
        }
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            self.paddings.iter().enumerate().rfold(x, |x, (nth, [before, after])| {
                let (axis, block) = (nth + 1, self.block_shape[nth]);
                let padded = x.pad(axis, before, after, self.pad_value);
                let blocks =
                    padded.split_axis(axis, &[padded.dim(axis).floor_div(block), block.into()]);
                blocks.move_axis(axis + 1, 0).merge_axes(0, 2)
            })
        })
    }
}

attributes! {
    /// The inverse of `nn.space_to_batch_nd`: interleaves the parts of the batch, and crops.
    pub(crate) struct BatchToSpace = "nn.batch_to_space_nd" {
        /// The extents of a block.
        block_shape: Vec<i64> = vec![1, 1],
        /// What is then removed at the start and at the end of each of those axes.
        crops: Vec<[Dim; 2]>,
    }
}

impl Operator for BatchToSpace {
    fn relation(&self, solver: &mut Solver) -> Related {
        let mut x = solver.tensor(0)?.clone();
        let cells = cell_count(&x, &self.block_shape, &self.crops)?;
        x.shape[0] = whole_quotient(solver, &x.shape[0], cells)?;
        for (nth, [before, after]) in self.crops.iter().enumerate() {
            x.shape[nth + 1] = &x.shape[nth + 1] * self.block_shape[nth] - before - after;
            solver
                .require_non_negative(&x.shape[nth + 1], "the crops are larger than the result")?;
        }
        Ok(x.into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |_, [x]| {
            self.crops.iter().enumerate().fold(x, |x, (nth, [before, after])| {
                let (axis, block) = (nth + 1, self.block_shape[nth]);
                let cells = x.split_axis(0, &[block.into(), x.dim(0).floor_div(block)]);
                let whole = cells.move_axis(0, axis + 1).merge_axes(axis, 2);
                whole.slice(axis, before, whole.dim(axis) - after)
            })
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<SpaceToBatch>("nn.space_to_batch_nd(x)")
            .gives("nn.space_to_batch_nd([[[1f, 2f, 3f], [4f, 5f, 6f]]], block_shape=[2, 2], paddings=[[0, 0], [1, 0]], pad_value=9f)", "[[[9f, 2f]], [[1f, 3f]], [[9f, 5f]], [[4f, 6f]]]")
            .fails("nn.space_to_batch_nd([[1, 2, 3]], block_shape=[2], paddings=[[0, 0]])", "no multiple of 2"),
    );
    registry.add(
        Definition::new::<BatchToSpace>("nn.batch_to_space_nd(x)")
            .gives("nn.batch_to_space_nd([[[1f, 2f]], [[3f, 4f]], [[5f, 6f]], [[7f, 8f]]], block_shape=[2, 2], crops=[[0, 0], [1, 0]])", "[[[3f, 2f, 4f], [7f, 6f, 8f]]]"),
    );
}
