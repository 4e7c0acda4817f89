//! Choosing among boxes by their scores and their overlaps.

use super::CHOOSES;
use crate::limits::MAX_ELEMENTS;
use crate::ops::prelude::*;
use crate::ops::{ReduceKind, Sort, SuppressOverlaps};

/// For scores (batch, classes, N), the positions of the best of each class in falling order, and
/// whether each exceeds `least`. They go only as far as some class has such a score.
pub fn best_above<'f>(scores: Value<'f>, least: Value<'f>) -> (Value<'f>, Value<'f>) {
    let counts = scores.gt(least).cast(DType::I64).sum(&[2]);
    let most = counts.max(&[0, 1]).maximum(0).reshape(&[]).to_dim().minimum(scores.dim(2));
    // NaN would come first.
    let numbers = scores.eq(scores).select(scores, f64::NEG_INFINITY);
    let order = numbers.apply(Sort::positions(2, false)).slice(2, 0, &most);
    (order, scores.builder().iota(&most).lt(counts))
}

/// Which `candidates` each class keeps. They and `order`, which ranks the boxes (batch, N, 4) for
/// each class, are (batch, classes, N).
pub fn suppress_by_class<'f>(
    boxes: Value<'f>,
    order: Value<'f>,
    candidates: Value<'f>,
    limit: Value<'f>,
    threshold: Value<'f>,
) -> Value<'f> {
    let lists = boxes.rows_of_each(order).merge_axes(0, 2);
    let kept =
        lists.apply_with(SuppressOverlaps {}, &[candidates.merge_axes(0, 2), limit, threshold]);
    kept.reshape(&order.shape())
}

/// A row (batch, class, box) for each of these row-major positions in `order`.
pub fn chosen_boxes<'f>(order: Value<'f>, positions: Value<'f>) -> Value<'f> {
    let [_, classes, count] = order.dims();
    let list = positions / &count;
    let columns = [list / &classes, list % &classes, order.flatten().take(positions, 0)];
    order.builder().stack(&columns, 1)
}

/// The float before a positive one: an overlap exceeds it if it reaches `threshold`.
fn just_below(threshold: Value<'_>) -> Value<'_> {
    let digits =
        if threshold.dtype() == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
    threshold * (1.0 - (-f64::from(digits)).exp2())
}

/// The entries that flags of shape (lists, N) mark, moved to the front of each list.
pub(super) struct Packing<'f> {
    pub sources: Value<'f>,
    /// How many each list has, as a column.
    pub counts: Value<'f>,
    is_filled: Value<'f>,
}

impl<'f> Packing<'f> {
    pub(super) fn of(flags: Value<'f>) -> Self {
        let marks = flags.cast(DType::I32);
        let counts = marks.cast(DType::I64).sum(&[1]);
        let is_filled = flags.builder().iota(&flags.dim(1)).lt(counts);
        Self { sources: marks.apply(Sort::positions(1, false)), counts, is_filled }
    }

    fn filled(&self, packed: Value<'f>, filler: f64) -> Value<'f> {
        self.is_filled.along(0, packed.rank()).select(packed, filler)
    }

    pub(super) fn pack(&self, lists: Value<'f>, filler: f64) -> Value<'f> {
        self.filled(lists.rows_of_each(self.sources), filler)
    }
}

/// Requires lists of boxes whose rows have each of these columns, given with the attribute that names it.
fn box_lists<'a>(
    solver: &mut Solver<'a>,
    columns: &[(&str, i64)],
) -> Result<&'a TensorType, TypeError> {
    let boxes =
        solver.tensor_where(0, "floats of rank 3", |x| x.rank() == 3 && x.dtype.is_float())?;
    for &(name, column) in columns {
        let fault = format!("{name} is out of range for {boxes}");
        require!((0..MAX_ELEMENTS).contains(&column), "{fault}");
        solver.require_non_negative(&(&boxes.shape[2] - (column + 1)), &fault)?;
    }
    Ok(boxes)
}

fn require_numbers(solver: &mut Solver, operands: std::ops::Range<usize>) -> Result<(), TypeError> {
    let is_single = |x: &TensorType| x.size() == Dim::ONE;
    operands
        .into_iter()
        .try_for_each(|at| solver.tensor_where(at, "one number", is_single).map(drop))
}

attributes! {
    /// Moves the boxes (B, N, K) that score above `threshold` and whose class is not negative to the
    /// front. It gives how many each list has, those boxes, and where they were. The rest is -1.
    pub(crate) struct GetValidCounts = "vision.get_valid_counts" {
        /// The threshold of old dumps, which have no operand for it.
        score_threshold: Option<f64> = None,
        /// Where a box's class is among its K values, or -1 if it has none.
        id_index: i64 = 0,
        /// Where its score is.
        score_index: i64 = 1,
    }
}

impl Operator for GetValidCounts {
    fn relation(&self, solver: &mut Solver) -> Related {
        let columns = [("id_index", self.id_index.max(0)), ("score_index", self.score_index)];
        let boxes = box_lists(solver, &columns)?;
        if solver.operand_count() > 1 || self.score_threshold.is_none() {
            require_numbers(solver, 1..2)?;
        }
        let integers = |rank: usize| TensorType::new(&boxes.shape[..rank], DType::I32);
        Ok(Type::tuple([integers(1), boxes.clone(), integers(2)]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(&operands[..1], |builder, [boxes]| {
            let threshold = match operands.get(1) {
                Some(&operand) => builder.value(operand).reshape(&[]).cast(boxes.dtype()),
                None => boxes.like(self.score_threshold.unwrap_or(0.0)),
            };
            let mut is_valid = boxes.pick(2, self.score_index).gt(threshold);
            if self.id_index >= 0 {
                is_valid = is_valid & boxes.pick(2, self.id_index).ge(0.0);
            }
            let valid = Packing::of(is_valid);
            let [counts, sources] = [valid.counts.squeeze(1), valid.filled(valid.sources, -1.0)]
                .map(|x| x.cast(DType::I32));
            builder.tuple(&[counts, valid.pack(boxes, -1.0), sources])
        })
    }
}

attributes! {
    /// Sorts the first `counts` boxes of each list (B, N, K) by score, and drops each whose
    /// intersection over union with a better one that is kept reaches `threshold`, and all that follow
    /// once `limit` are kept, unless that is negative. A box that is dropped becomes -1. One whose
    /// score is not positive takes no part, and with a threshold that is not, none does.
    pub struct NonMaxSuppression = "vision.non_max_suppression" {
        /// Whether boxes of different classes suppress each other. A negative class is then an error.
        force_suppress: bool = false,
        /// How many of the best boxes are considered, if it is positive.
        top_k: i64 = -1,
        /// Where a box's coordinates start among its K values.
        coord_start: i64 = 2,
        /// Where its score is.
        score_index: i64 = 1,
        /// Where its class is, or -1 if it has none.
        id_index: i64 = 0,
        /// Whether the result is an `int32` pair instead of boxes: the entries of `indices` for the
        /// boxes that are kept, padded with -1 to (B, N), and their number as (B, 1).
        return_indices: bool = true,
        /// Whether boxes whose first value is negative move to the end.
        invalid_to_bottom: bool = false,
    }
}

impl NonMaxSuppression {
    /// Which of the `candidates` among sorted boxes no better one suppresses.
    fn survivors<'f>(
        &self,
        boxes: Value<'f>,
        candidates: Value<'f>,
        bounds: [Value<'f>; 2],
    ) -> Value<'f> {
        let corners = boxes.widen().slice(2, self.coord_start, self.coord_start + 4);
        let suppress = |corners: Value<'f>, candidates| {
            corners.apply_with(SuppressOverlaps {}, &[candidates, bounds[0], bounds[1]])
        };
        if self.id_index < 0 {
            return suppress(corners, candidates);
        }
        let classes = boxes.pick(2, self.id_index);
        let is_classless = candidates & classes.lt(0.0);
        if self.force_suppress {
            return suppress(
                corners,
                candidates & is_classless.cast(DType::I32).below(&Dim::ONE).eq(0),
            );
        }
        // Each class that occurs is a list of its own.
        let (builder, classes) = (boxes.builder(), candidates.select(classes, -1.0));
        let by_class = classes.apply(Sort::positions(1, true));
        let sorted = classes.rows_of_each(by_class);
        let changes = sorted.ne(sorted.take((builder.iota(&sorted.dim(1)) - 1).maximum(0), 1));
        let numbers = changes
            .cast(DType::I64)
            .cumsum(1)
            .rows_of_each(by_class.apply(Sort::positions(1, true)));
        let count = (numbers.max(&[0, 1]).maximum(0) + 1).to_dim();
        let members = candidates & !is_classless & numbers.eq(builder.iota(&count).along(0, 3));
        let kept = suppress(corners.tile(0, &count), members.merge_axes(0, 2));
        kept.reshape(&members.shape()).reduce(ReduceKind::Any, &[0], false) | is_classless
    }
}

impl Operator for NonMaxSuppression {
    fn relation(&self, solver: &mut Solver) -> Related {
        let columns = [
            ("coord_start", self.coord_start),
            ("coord_start", self.coord_start.saturating_add(3)),
            ("score_index", self.score_index),
            ("id_index", self.id_index.max(0)),
        ];
        let boxes = box_lists(solver, &columns)?;
        let counts = solver.integer_tensor(1)?;
        solver.unify_shapes(&boxes.shape[..1], &counts.shape, "the lists and their counts")?;
        let indices = solver.tensor(2)?;
        if self.return_indices {
            solver.unify_shapes(
                &boxes.shape[..2],
                &indices.shape,
                "the boxes and their indices",
            )?;
        }
        require_numbers(solver, 3..5)?;
        let integers = |length: &Dim| TensorType::new([&boxes.shape[0], length], DType::I32);
        Ok(match self.return_indices {
            true => Type::tuple([integers(&boxes.shape[1]), integers(&Dim::ONE)]),
            false => boxes.clone().into(),
        })
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [boxes, counts, indices, limit, threshold]| {
            let threshold = threshold.reshape(&[]).cast(boxes.dtype().arithmetic());
            let (is_active, limit) = (threshold.gt(0.0), limit.reshape(&[]).cast(DType::I64));
            let limit = limit.lt(0).select(limit.like(MAX_ELEMENTS as f64), limit);
            let places = builder.iota(&boxes.dim(1));
            let is_listed = places.lt(counts.cast(DType::I64).unsqueeze(1));
            let scores = is_listed.select(boxes.pick(2, self.score_index), f64::NEG_INFINITY);
            let order = is_active.select(scores.apply(Sort::positions(1, false)), places);
            let sorted = boxes.rows_of_each(order);

            let is_considered =
                if self.top_k > 0 { is_listed & places.lt(self.top_k) } else { is_listed };
            let takes_part = is_considered & sorted.pick(2, self.score_index).gt(0.0) & is_active;
            let survives = self.survivors(sorted, takes_part, [limit, just_below(threshold)]);
            let marks = survives.cast(DType::I64);
            let is_in_time = (marks.cumsum(1) - marks).lt(limit);
            let stays =
                is_active.select(is_considered & is_in_time & (survives | !takes_part), is_listed);

            if self.return_indices {
                let labels = indices.cast(DType::I32).rows_of_each(order);
                let kept = Packing::of(stays & labels.ge(0));
                return builder.tuple(&[kept.pack(labels, -1.0), kept.counts.cast(DType::I32)]);
            }
            let kept = stays.unsqueeze(2).select(sorted, -1.0);
            if self.invalid_to_bottom {
                Packing::of(kept.pick(2, 0).ge(0.0)).pack(kept, -1.0)
            } else {
                kept
            }
        })
    }
}

keywords! {
    /// The form in which the boxes of all classes are listed.
    pub(crate) enum DetectionFormat { Onnx = "onnx", TensorFlow = "tensorflow" }
}

attributes! {
    /// For each class, goes through the boxes (B, N, 4) whose scores (B, classes, N) are above
    /// `least_score` from the best down. It keeps up to `limit`, if that is positive, and drops each
    /// whose intersection over union with one that is kept reaches `threshold`. As in TVM, a box whose
    /// score is not positive is kept if that is above -1, and a threshold that is not keeps nothing.
    pub(crate) struct AllClassSuppression = "vision.all_class_non_max_suppression" {
        /// `"onnx"` gives rows (batch, class, box) and their number. `"tensorflow"` gives, for each
        /// batch, rows (class, box), their scores and their number. Lists are padded with zeros.
        output_format: DetectionFormat = DetectionFormat::Onnx,
    }
}

impl Operator for AllClassSuppression {
    fn relation(&self, solver: &mut Solver) -> Related {
        solver.float_tensor(1)?;
        let (boxes, scores) = (box_lists(solver, &[])?, solver.tensor_of_rank(1, 3)?);
        let [batch, classes, count] = [0, 1, 2].map(|axis| scores.shape[axis].clone());
        solver.require_type(0, &boxes.with_shape(vec![batch.clone(), count.clone(), 4.into()]))?;
        require_numbers(solver, 2..5)?;
        let (each, integers) =
            (classes * count, |shape: &[Dim]| TensorType::new(shape, DType::I64));
        Ok(match self.output_format {
            DetectionFormat::Onnx => {
                Type::tuple([integers(&[batch * each, 3.into()]), integers(&[Dim::ONE])])
            }
            DetectionFormat::TensorFlow => Type::tuple([
                integers(&[batch.clone(), each.clone(), 2.into()]),
                TensorType::new([&batch, &each], DType::F32),
                integers(&[batch]),
            ]),
        })
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [boxes, scores, limit, threshold, least_score]| {
            let [batch, classes, count] = scores.dims();
            let boxes = boxes.widen().reshape(&[batch.clone(), count.clone(), 4.into()]);
            let threshold = threshold.reshape(&[]).cast(boxes.dtype());
            let limit = limit.reshape(&[]).cast(DType::I64);
            let limit = limit.gt(0).select(limit, &count);
            let order = scores.apply(Sort::positions(2, false));
            let sorted = scores.gather(order, 2);
            let least_score = least_score.reshape(&[]).cast(scores.dtype()).maximum(-1.0);
            let is_candidate = sorted.gt(least_score) & threshold.gt(0.0);
            let rivals = is_candidate & sorted.gt(0.0);
            let kept = suppress_by_class(boxes, order, rivals, limit, just_below(threshold))
                | (is_candidate & !rivals);
            let kept = kept & kept.cast(DType::I64).cumsum(2).le(limit);

            let rows = chosen_boxes(order, builder.iota(&order.size()));
            if self.output_format == DetectionFormat::Onnx {
                let all = Packing::of(kept.flatten().unsqueeze(0));
                return builder
                    .tuple(&[all.pack(rows.unsqueeze(0), 0.0).squeeze(0), all.counts.flatten()]);
            }
            let each = Packing::of(kept.merge_axes(1, 2));
            builder.tuple(&[
                each.pack(rows.slice(1, 1, 3).split_axis(0, &[batch, classes * count]), 0.0),
                each.pack(sorted.merge_axes(1, 2).cast(DType::F32), 0.0),
                each.counts.squeeze(1),
            ])
        })
    }
}

/// The boxes, of which each whose second corner is not beyond its first becomes one that overlaps nothing.
pub(super) fn proper_or_empty(boxes: Value<'_>) -> Value<'_> {
    let is_flat = boxes.slice(2, 2, 4).le(boxes.slice(2, 0, 2)).any(&[2]);
    is_flat.select(boxes.like(0.0), boxes)
}

attributes! {
    /// TensorFlow Lite's suppression of boxes (B, N, 4) with scores (B, N, columns): within each class,
    /// and then the best of all. It gives their corners, classes and scores, padded with zeros, and
    /// how many there are.
    pub(crate) struct RegularSuppression = "vision.regular_non_max_suppression" {
        /// The most boxes of one class.
        max_detections_per_class: usize,
        /// The most of all.
        max_detections: usize,
        /// How many of the last columns are classes.
        num_classes: usize,
        /// A box is dropped if its intersection over union with a better one exceeds this.
        iou_threshold: f64,
        /// The least score that counts.
        score_threshold: f64,
    }
}

impl Operator for RegularSuppression {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (boxes, scores) = (box_lists(solver, &[])?, solver.tensor_of_rank(1, 3)?);
        solver.require_type(0, &scores.with_extent(2, 4))?;
        require!(self.iou_threshold >= 0.0, "iou_threshold cannot be negative");
        let spare = &scores.shape[2] - self.num_classes;
        solver.require_non_negative(&spare, "num_classes is more than the scores have")?;
        let list = boxes.with_shape(vec![scores.shape[0].clone(), self.max_detections.into()]);
        let corners = list.with_shape([&list.shape[..], &[4.into()]].concat());
        let counts = TensorType::new(&list.shape[..1], DType::I32);
        Ok(Type::tuple([corners, list.with_dtype(DType::F32), list, counts]))
    }

    fn expand(&self, b: &mut Builder, operands: &[NodeId]) -> Built {
        b.compose(operands, |builder, [boxes, scores]| {
            let ([batch, count, columns], most) = (scores.dims(), Dim::from(self.max_detections));
            let boxes = boxes.reshape(&[batch, count.clone(), 4.into()]);
            let scores = scores.slice(2, &columns - self.num_classes, &columns).move_axis(2, 1);
            let order = scores.apply(Sort::positions(2, false));
            let (sorted, areas) = (scores.gather(order, 2), proper_or_empty(boxes.widen()));
            let (limit, threshold) = (
                builder.dim(&self.max_detections_per_class.into()),
                areas.like(self.iou_threshold),
            );
            let kept =
                suppress_by_class(areas, order, sorted.ge(self.score_threshold), limit, threshold);
            let [kept, sorted, order] =
                [kept, sorted, order].map(|x| x.merge_axes(1, 2).pad(1, 0, &most, 0.0));
            let best = kept
                .select(sorted, f64::NEG_INFINITY)
                .apply(Sort::positions(1, false))
                .slice(1, 0, most);
            let is_found = kept.rows_of_each(best);
            builder.tuple(&[
                is_found.unsqueeze(2).select(boxes.rows_of_each(order.rows_of_each(best)), 0.0),
                is_found.select(best / &count, 0).cast(DType::F32),
                is_found.select(sorted.rows_of_each(best), 0.0),
                is_found.cast(DType::I32).sum(&[1]).squeeze(1),
            ])
        })
    }
}

pub(super) fn register(registry: &mut Registry) {
    registry.add(
        Definition::new::<RegularSuppression>("vision.regular_non_max_suppression(boxes, scores)")
            .not_differentiable(CHOOSES)
            .gives("vision.regular_non_max_suppression([[[0f, 0f, 2f, 1f], [0f, 0f, 2f, 2f]]], [[[9f, 1f, 4f], [9f, 2f, 3f]]], max_detections_per_class=2, max_detections=3, num_classes=2, iou_threshold=0.4f, score_threshold=1f)", "([[[0f, 0f, 2f, 1f], [0f, 0f, 2f, 2f], [0f, 0f, 0f, 0f]]], [[1f, 0f, 0f]], [[4f, 2f, 0f]], [2])"),
    );
    registry.add(
        Definition::new::<GetValidCounts>("vision.get_valid_counts(boxes, threshold)")
            .not_differentiable(CHOOSES)
            .gives("vision.get_valid_counts([[[0f, 0.25f], [-1f, 0.75f], [2f, 0.75f]]], 0.5f, id_index=0, score_index=1)", "([1], [[[2f, 0.75f], [-1f, -1f], [-1f, -1f]]], [[2, -1, -1]])"),
    );
    registry.add(
        Definition::new::<NonMaxSuppression>("vision.non_max_suppression(boxes, counts, indices, limit, threshold)")
            .not_differentiable(CHOOSES)
            .gives("vision.non_max_suppression([[[0f, 1f, 0f, 0f, 2f, 1f], [0f, 3f, 0f, 0f, 2f, 2f], [1f, 2f, 0f, 0f, 2f, 2f]]], [3], [[0, 1, 2]], -1, 0.5f)", "([[1, 2, -1]], [[2]])")
            .gives("vision.non_max_suppression([[[1f, 0f, 0f, 2f, 1f], [3f, 0f, 0f, 2f, 2f]]], [2], [[0, 1]], -1, 0.5f, coord_start=1, score_index=0, id_index=-1, return_indices=False)", "[[[3f, 0f, 0f, 2f, 2f], [-1f, -1f, -1f, -1f, -1f]]]")
            .has_type(
                "%boxes: Tensor[(1, n, 6), float32], %indices: Tensor[(1, n), int32]",
                "vision.non_max_suppression(%boxes, [9], %indices, -1, 0.5f)",
                "(Tensor[(1, n), int32], Tensor[(1, 1), int32])",
            ),
    );
    registry.add(
        Definition::new::<AllClassSuppression>("vision.all_class_non_max_suppression(boxes, scores, limit, threshold, least_score)")
            .not_differentiable(CHOOSES)
            .gives(
                "vision.all_class_non_max_suppression([[[0f, 0f, 2f, 1f], [0f, 0f, 2f, 2f]]], [[[1f, 2f], [4f, 3f]]], -1, 0.5f, 0f)",
                "([[0i64, 0i64, 1i64], [0i64, 1i64, 0i64], [0i64, 0i64, 0i64], [0i64, 0i64, 0i64]], [2i64])",
            )
            .gives(r#"vision.all_class_non_max_suppression([[[0f, 0f, 2f, 1f], [0f, 0f, 2f, 2f]]], [[[1f, 2f], [4f, 3f]]], 2, 0.75f, 1.5f, output_format="tensorflow")"#, "([[[0i64, 1i64], [1i64, 0i64], [1i64, 1i64], [0i64, 0i64]]], [[2f, 4f, 3f, 0f]], [3i64])"),
    );
}
