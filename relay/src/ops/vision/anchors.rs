//! Boxes that are predicted as changes to anchors.

use te::Array;

use super::CHOOSES;
use super::detection::{Packing, proper_or_empty};
use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;
use crate::ops::{ArgKind, ArgReduce, Sort, SuppressOverlaps};

/// The pairs (x, y) of the cells of an image, in `float32` and of shape (H, W, 1, 2).
fn cells(image: Value<'_>) -> Value<'_> {
    let (builder, shape) = (image.builder(), [image.dim(2), image.dim(3), Dim::ONE]);
    let ramp = |axis: usize| builder.iota(&shape[axis]).along(axis, 3).broadcast_to(&shape);
    builder.stack(&[ramp(1), ramp(0)], 3).cast(DType::F32)
}

fn numbers<'f>(like: Value<'f>, values: impl IntoIterator<Item = f64>) -> Value<'f> {
    like.builder().constant(Array::vector(values.into_iter().collect())).cast(like.dtype())
}

attributes! {
    /// SSD's anchors for the cells of (N, C, H, W), as `float32` rows (x1, y1, x2, y2) of shape
    /// (1, boxes, 4). A cell has a square for each size, and a box of the first size for each ratio
    /// after the first.
    pub(crate) struct MultiboxPrior = "vision.multibox_prior" {
        /// The heights, as fractions of the image's.
        sizes: Vec<f64> = vec![1.0],
        /// The widths over the heights.
        ratios: Vec<f64> = vec![1.0],
        /// The distances between cells, down and across. One that is not positive fills the image.
        steps: [f64; 2] = [-1.0, -1.0],
        /// Where in a cell the centre is, down and across.
        offsets: [f64; 2] = [0.5, 0.5],
        /// Whether the corners are limited to the image.
        clip: bool = false,
    }
}

impl Operator for MultiboxPrior {
    fn relation(&self, solver: &mut Solver) -> Related {
        let x = solver.tensor_of_rank(0, 4)?;
        require!(!self.sizes.is_empty() && !self.ratios.is_empty(), "it needs a size and a ratio");
        let count = &x.shape[2] * &x.shape[3] * (self.sizes.len() + self.ratios.len() - 1);
        Ok(TensorType::new([Dim::ONE, count, 4.into()], DType::F32).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [x]| {
            let [height, width] = [2, 3].map(|axis| builder.dim(&x.dim(axis)).cast(DType::F32));
            let steps = [(self.steps[1], width), (self.steps[0], height)]
                .map(|(step, extent)| if step > 0.0 { extent.like(step) } else { 1.0 / extent });
            let centres = (cells(x) + numbers(width, self.offsets.into_iter().rev()))
                * builder.stack(&steps, 0);
            let squares = self.sizes.iter().map(|&size| (size, 1.0));
            let shapes =
                squares.chain(self.ratios[1..].iter().map(|ratio| (self.sizes[0], ratio.sqrt())));
            let widths = numbers(width, shapes.clone().map(|(size, stretch)| size * stretch));
            let heights = numbers(width, shapes.map(|(size, stretch)| size / stretch));
            let halves = builder.stack(&[widths * height / width, heights], 1) / 2.0;
            let boxes =
                builder.concatenate(&[centres - halves, centres + halves], 3).merge_axes(0, 3);
            (if self.clip { boxes.clip(0.0, 1.0) } else { boxes }).unsqueeze(0)
        })
    }
}

attributes! {
    /// Decodes SSD's predictions: probabilities (B, classes, N), changes (B, 4 * N) and anchors
    /// (1, N, 4). It gives rows (class, score, x1, y1, x2, y2) for the anchors whose best class is not
    /// the background, padded with -1, and how many there are.
    pub(crate) struct MultiboxTransform = "vision.multibox_transform_loc" {
        /// Whether the corners are limited to the range from 0 to 1.
        clip: bool = true,
        /// An anchor whose best score is lower is background.
        threshold: f64 = 0.01,
        /// The scales of the changes to x, y, the width and the height.
        variances: Vec<f64> = vec![0.1, 0.1, 0.2, 0.2],
        /// Whether class 0, the background, competes and is listed. If not, classes count from the next.
        keep_background: bool = false,
    }
}

impl Operator for MultiboxTransform {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        let scores = solver.tensor_of_rank(0, 3)?;
        let [batch, classes, count] = [0, 1, 2].map(|axis| scores.shape[axis].clone());
        require!(self.variances.len() == 4, "variances must have 4 values");
        solver.require_non_negative(
            &(classes - 2 + i64::from(self.keep_background)),
            "it has no classes",
        )?;
        solver.require_type(1, &scores.with_shape(vec![batch.clone(), &count * 4]))?;
        solver.require_type(2, &scores.with_shape(vec![Dim::ONE, count.clone(), 4.into()]))?;
        let counts = TensorType::new([&batch], DType::I32);
        Ok(Type::tuple([scores.with_shape(vec![batch, count, 6.into()]), counts]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [scores, changes, anchors]| {
            let ([batch, classes, count], dtype) = (scores.dims(), scores.dtype());
            let changes = changes.widen().reshape(&[batch, count.clone(), 4.into()]);
            let changes = changes * numbers(changes, self.variances.iter().copied());
            let anchors = anchors.widen().reshape(&[count, 4.into()]);
            let (low, high) = (anchors.slice(1, 0, 2), anchors.slice(1, 2, 4));
            let centres = changes.slice(2, 0, 2) * (high - low) + (low + high) / 2.0;
            let halves = changes.slice(2, 2, 4).exp() * (high - low) / 2.0;
            let corners = builder.concatenate(&[centres - halves, centres + halves], 2);
            let corners = if self.clip { corners.clip(0.0, 1.0) } else { corners };

            let rivals = scores.slice(1, i64::from(!self.keep_background), classes).move_axis(1, 2);
            let best =
                ArgReduce { axis: Axes::from(2), keepdims: true, ..ArgReduce::new(ArgKind::Max) };
            let (score, class) = (rivals.max(&[2]), rivals.apply(best).cast(dtype));
            let is_object = score.ge(self.threshold);
            let rows =
                builder.concatenate(&[is_object.select(class, 0.0), score, corners.cast(dtype)], 2);
            let everything = builder.scalar(DType::Bool, f64::from(self.keep_background));
            let listed = Packing::of((is_object | everything).squeeze(2));
            builder.tuple(&[listed.pack(rows, -1.0), listed.counts.squeeze(1).cast(DType::I32)])
        })
    }
}

attributes! {
    /// Faster R-CNN's proposals, from probabilities (B, 2 * A, H, W), changes (B, 4 * A, H, W) to the A
    /// anchors of each cell, and a row (height, width, scale) for each image. It gives rows
    /// (image, x1, y1, x2, y2), in which the boxes that survive repeat until there are enough.
    pub(crate) struct Proposal = "vision.proposal" {
        /// The sides of the anchors, in cells.
        scales: Vec<f64> = vec![4.0, 8.0, 16.0, 32.0],
        /// Their heights over their widths.
        ratios: Vec<f64> = vec![0.5, 1.0, 2.0],
        /// The pixels along the side of a cell.
        feature_stride: i64 = 16,
        /// A box is dropped if its intersection over union with a better one exceeds this.
        threshold: f64 = 0.7,
        /// How many of the best boxes are considered, if it is positive.
        rpn_pre_nms_top_n: i64 = 6000,
        /// How many rows each image gets.
        rpn_post_nms_top_n: i64 = 300,
        /// A box with a shorter side than this, times the image's scale, ranks last.
        rpn_min_size: i64 = 16,
        /// Whether the changes are added to the corners, instead of moving and scaling the box.
        iou_loss: bool = false,
    }
}

impl Proposal {
    /// The width and the height of each anchor.
    fn sides(&self) -> impl Iterator<Item = f64> {
        let area = (self.feature_stride as f64).powi(2);
        self.ratios.iter().flat_map(move |ratio| {
            let width = (area / ratio).floor().sqrt().round();
            self.scales
                .iter()
                .flat_map(move |scale| [width * scale, (width * ratio).round() * scale])
        })
    }

    fn anchor_count(&self) -> Dim {
        (self.scales.len() * self.ratios.len()).into()
    }

    /// The corners (B, boxes, 4) and the scores (B, boxes) of all the anchors.
    fn decode<'f>(&self, [scores, changes, images]: [Value<'f>; 3]) -> [Value<'f>; 2] {
        let (builder, count, stride) =
            (scores.builder(), self.anchor_count(), self.feature_stride as f64);
        let (cells, sides) = (cells(scores).cast(scores.dtype()), numbers(scores, self.sides()));
        let (centres, sides) =
            (cells * stride + (stride - 1.0) / 2.0, sides.reshape(&[count.clone(), 2.into()]));
        let changes = changes.move_axis(1, 3).split_axis(3, &[count.clone(), 4.into()]);
        let (first, second) = (changes.slice(4, 0, 2), changes.slice(4, 2, 4));
        let ends = |centres: Value<'f>, sides: Value<'f>| {
            [-0.5, 0.5].map(|side| centres + (sides - 1.0) * side)
        };
        let ends = if self.iou_loss {
            let [low, high] = ends(centres, sides);
            [low + first, high + second]
        } else {
            ends(first * sides + centres, second.exp() * sides)
        };
        let size = images.slice(1, 0, 2).flip(1).unsqueeze(1).unsqueeze(1).unsqueeze(1);
        let [low, high] = ends.map(|end| end.minimum(size - 1.0).maximum(0.0));
        let least = images.pick(1, 2).along(0, 5) * self.rpn_min_size;
        let is_small = (high - low + 1.0).lt(least).any(&[4]);
        let growth = is_small.select(least / 2.0, 0.0);
        let is_last = is_small | cells.ge((size / stride).floor()).any(&[4]);
        let objectness = scores.slice(1, &count, &count * 2).move_axis(1, 3);
        let ranked = is_last.squeeze(4).select(scores.like(-1.0), objectness);
        [builder.concatenate(&[low - growth, high + growth], 4), ranked].map(|x| x.merge_axes(1, 3))
    }
}

impl Operator for Proposal {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(0)?;
        let (scores, count) = (solver.tensor_of_rank(0, 4)?, self.rpn_post_nms_top_n);
        require!(self.feature_stride > 0, "feature_stride must be positive");
        require!((1..=MAX_ELEMENTS).contains(&count), "rpn_post_nms_top_n must be positive");
        solver.require_extent(scores, 1, self.anchor_count() * 2)?;
        solver.require_type(1, &scores.with_extent(1, self.anchor_count() * 4))?;
        solver.require_type(2, &scores.with_shape(vec![scores.shape[0].clone(), 3.into()]))?;
        Ok(scores.with_shape(vec![&scores.shape[0] * count, 5.into()]).into())
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, operands: [Value; 3]| {
            let ([boxes, scores], count) =
                (self.decode(operands.map(Value::widen)), Dim::from(self.rpn_post_nms_top_n));
            let most = if self.rpn_pre_nms_top_n > 0 {
                self.rpn_pre_nms_top_n.min(MAX_ELEMENTS)
            } else {
                MAX_ELEMENTS
            };
            let order =
                scores.apply(Sort::positions(1, false)).slice(1, 0, scores.dim(1).minimum(most));
            let sorted = boxes.rows_of_each(order);
            // A box includes its last pixels.
            let areas = proper_or_empty(sorted + numbers(sorted, [0.0, 0.0, 1.0, 1.0]));
            let all = builder.full(&order.shape(), DType::Bool, 1.0);
            let kept = Packing::of(areas.apply_with(
                SuppressOverlaps {},
                &[all, builder.dim(&count), areas.like(self.threshold)],
            ));
            let chosen = sorted.rows_of_each(
                kept.sources.rows_of_each(builder.iota(&count) % kept.counts.maximum(1)),
            );
            let images =
                builder.iota(&boxes.dim(0)).repeat(0, count).cast(boxes.dtype()).unsqueeze(1);
            builder.concatenate(&[images, chosen.merge_axes(0, 2)], 1).cast(operands[0].dtype())
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<MultiboxPrior>("vision.multibox_prior(x)")
            .not_differentiable("it reads only the shape")
            .gives("vision.multibox_prior([[[[0f, 0f]]]], sizes=[0.5f], ratios=[1f, 4f])", "[[[0.125f, 0.25f, 0.375f, 0.75f], [0f, 0.375f, 0.5f, 0.625f], [0.625f, 0.25f, 0.875f, 0.75f], [0.5f, 0.375f, 1f, 0.625f]]]"),
    );
    registry.add(
        Definition::new::<MultiboxTransform>("vision.multibox_transform_loc(scores, changes, anchors)")
            .not_differentiable(CHOOSES)
            .gives("vision.multibox_transform_loc([[[0.5f], [0.125f], [0.375f]]], [[1f, -1f, 2f, 0f]], [[[0.25f, 0.25f, 0.75f, 0.5f]]])", "([[[1f, 0.375f, 0.1770438f, 0.225f, 0.9229562f, 0.475f]]], [1])"),
    );
    registry.add(
        Definition::new::<Proposal>("vision.proposal(scores, changes, images)")
            .not_differentiable(CHOOSES)
            .gives("vision.proposal([[[[0f, 0f]], [[0.25f, 0.75f]]]], [[[[0.25f, 0f]], [[0f, 0.5f]], [[0f, 0f]], [[0f, 0f]]]], [[16f, 16f, 1f]], scales=[1f], ratios=[1f], feature_stride=8, rpn_post_nms_top_n=3, rpn_min_size=2)", "[[0f, 8f, 4f, 15f, 11f], [0f, 2f, 0f, 9f, 7f], [0f, 8f, 4f, 15f, 11f]]"),
    );
}
