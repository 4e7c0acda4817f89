//! Moves between layouts, and between channels and pixels.

use super::Layout;
use crate::ops::inverse_permutation;
use crate::ops::prelude::*;

attributes! {
    /// Reorders, splits and merges axes from one layout to another, as from `NCHW` to `NCHW4c`.
    pub(crate) struct LayoutTransform = "layout_transform" {
        /// The layout of x.
        src_layout: String,
        /// The layout of the result. A last block that is not full is padded with zeros.
        dst_layout: String,
    }
}

impl LayoutTransform {
    fn layouts(&self) -> Result<(Layout, Layout), TypeError> {
        let letters: String = self.src_layout.chars().filter(char::is_ascii_uppercase).collect();
        Ok((Layout::parse(&self.src_layout, &letters)?, Layout::parse(&self.dst_layout, &letters)?))
    }
}

impl Operator for LayoutTransform {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, (from, to)) = (solver.tensor(0)?, self.layouts()?);
        from.check(x)?;
        Ok(x.with_shape(to.stored_shape(&to.whole_blocks(&from.logical_shape(&x.shape)))?).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let (from, to) = self.layouts()?;
        b.try_compose(operands, |_, [x]| {
            let x = from.to_logical(x);
            let wholes = to.whole_blocks(&x.shape()).into_iter().enumerate();
            to.to_stored(
                wholes.fold(x, |x, (axis, whole)| x.pad(axis, 0, whole - x.dim(axis), 0.0)),
            )
        })
    }
}

keywords! {
    /// Which way blocks of pixels move.
    pub enum ShuffleKind {
        /// Spreads channels over blocks of pixels: `(N, C, H, W)` becomes `(N, C/b², H*b, W*b)`.
        DepthToSpace = "nn.depth_to_space",
        /// Gathers blocks of pixels into channels: `(N, C, H, W)` becomes `(N, C*b², H/b, W/b)`.
        SpaceToDepth = "nn.space_to_depth",
    }
}

keywords! {
    /// How a block's pixels are ordered among the channels.
    pub enum BlockOrder {
        /// The position in the block varies slowest.
        BlockFirst = "DCR",
        /// The position in the block varies fastest.
        ChannelFirst = "CRD" | "CDR",
    }
}

attributes! {
    /// Trades channels for pixels.
    pub struct Shuffle = kind: ShuffleKind {
        /// The side of a block, b.
        block_size: usize = 1,
        /// The layout of x and of the result; `"NCHW"` by default.
        layout: Option<String> = None,
        /// `"DCR"` if the position in the block varies slowest among the channels, else `"CRD"`.
        mode: BlockOrder = BlockOrder::BlockFirst,
    }
}

impl Shuffle {
    /// The extents of the form with many channels, and of the form with many pixels.
    fn shapes(&self, x: &[Dim]) -> [[Dim; 4]; 2] {
        let side = Dim::from(self.block_size);
        let (channels, height, width) = match self.kind {
            ShuffleKind::DepthToSpace => {
                (x[1].floor_div(&side * &side), x[2].clone(), x[3].clone())
            }
            ShuffleKind::SpaceToDepth => {
                (x[1].clone(), x[2].floor_div(&side), x[3].floor_div(&side))
            }
        };
        let deep = [x[0].clone(), &channels * &side * &side, height.clone(), width.clone()];
        [deep, [x[0].clone(), channels, height * &side, width * &side]]
    }
}

impl Operator for Shuffle {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (x, layout) = (solver.tensor(0)?, Layout::of_data(&self.layout, 2)?);
        layout.check(x)?;
        require!(self.block_size > 0, "block_size must be at least 1");
        let logical = layout.logical_shape(&x.shape);
        let [deep, wide] = self.shapes(&logical);
        let (from, to) =
            if self.kind == ShuffleKind::DepthToSpace { (deep, wide) } else { (wide, deep) };
        let divides = solver.unify_shapes(&logical, &from, "").is_ok();
        require!(divides, "{x} does not divide into blocks of {0} by {0}", self.block_size);
        Ok(x.with_shape(layout.stored_shape(&to)?).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        let layout = Layout::of_data(&self.layout, 2)?;
        b.try_compose(operands, |_, [x]| {
            let x = layout.to_logical(x);
            let ([deep, wide], side) = (self.shapes(&x.shape()), Dim::from(self.block_size));
            // The axes of the form with many pixels, and their order in the form with many channels.
            let parts = [&wide[0], &wide[1], &deep[2], &side, &deep[3], &side].map(Dim::clone);
            let order = match self.mode {
                BlockOrder::BlockFirst => [0, 3, 5, 1, 2, 4],
                BlockOrder::ChannelFirst => [0, 1, 3, 5, 2, 4],
            };
            layout.to_stored(match self.kind {
                ShuffleKind::SpaceToDepth => x.reshape(&parts).transpose(&order).reshape(&deep),
                ShuffleKind::DepthToSpace => {
                    let split = x.reshape(&order.map(|axis| parts[axis].clone()));
                    split.transpose(&inverse_permutation(&order)).reshape(&wide)
                }
            })
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    const DEEP: &str = "[[[[1f]], [[2f]], [[3f]], [[4f]], [[5f]], [[6f]], [[7f]], [[8f]]]]";
    const WIDE: &str = "[[[[1f, 3f], [5f, 7f]], [[2f, 4f], [6f, 8f]]]]";
    registry.add(
        Definition::new::<LayoutTransform>("layout_transform(x)")
            .gives(
                r#"layout_transform([[1f, 2f, 3f, 4f], [5f, 6f, 7f, 8f]], src_layout="NC", dst_layout="CN2c")"#,
                "[[[1f, 2f], [5f, 6f]], [[3f, 4f], [7f, 8f]]]",
            )
            .gives(r#"layout_transform([1f, 2f, 3f], src_layout="C", dst_layout="C2c")"#, "[[1f, 2f], [3f, 0f]]"),
    );
    registry.add(
        Definition::new::<Shuffle>("nn.depth_to_space(x)")
            .doc(ShuffleKind::DepthToSpace.doc())
            .gives(&format!("nn.depth_to_space({DEEP}, block_size=2)"), WIDE)
            .gives(
                &format!(r#"nn.depth_to_space({DEEP}, block_size=2, mode="CRD")"#),
                "[[[[1f, 2f], [3f, 4f]], [[5f, 6f], [7f, 8f]]]]",
            ),
    );
    registry.add(
        Definition::new::<Shuffle>("nn.space_to_depth(x)")
            .doc(ShuffleKind::SpaceToDepth.doc())
            .gives(&format!("nn.space_to_depth({WIDE}, block_size=2)"), DEEP)
            .gives(
                r#"nn.space_to_depth([[[[1], [2]], [[3], [4]]]], block_size=2, layout="NHWC")"#,
                "[[[[1, 2, 3, 4]]]]",
            )
            .fails("nn.space_to_depth([[[[1, 2, 3]]]], block_size=2)", "does not divide"),
    );
}
