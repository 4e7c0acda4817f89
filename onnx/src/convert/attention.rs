//! Attention and rotary position embeddings. Heads are laid out (batch, head, position, feature).

use crate::converter::prelude::*;
use crate::shared::activations::softmax;
use crate::shared::arithmetic::biased;
use crate::shared::loops::{Pass, Repetition};

/// (batch, position, heads * features) as heads.
pub(super) fn to_heads(x: Value<'_>, heads: impl Into<Dim>) -> Value<'_> {
    let heads = heads.into();
    x.split_axis(2, &[heads.clone(), x.dim(2).floor_div(heads)]).transpose(&[0, 2, 1, 3])
}

/// The inverse of [`to_heads`].
pub(super) fn from_heads(x: Value<'_>) -> Value<'_> {
    x.transpose(&[0, 2, 1, 3]).merge_axes(2, 2)
}

/// The keys or values of earlier steps, followed by the new ones.
pub(super) fn after_past<'f>(past: Option<Value<'f>>, new: Value<'f>) -> Value<'f> {
    past.map_or(new, |past| new.builder().concatenate(&[past, new], 2))
}

/// What is added to the scores so that only the allowed keys are attended to.
pub(super) fn mask_bias<'f>(is_allowed: Value<'f>, like: Value<'f>, filler: f64) -> Value<'f> {
    is_allowed.select(like.widen().like(0.0), filler)
}

/// Adds `more` to a bias that may not exist yet.
pub(super) fn add_bias<'f>(bias: &mut Option<Value<'f>>, more: Value<'f>) {
    *bias = Some(biased(more, *bias));
}

/// How queries weigh keys.
#[derive(Clone, Copy, Default)]
pub(super) struct Weighing<'f> {
    /// By default, one over the root of the number of features.
    pub scale: Option<f64>,
    /// The bound that scores are squeezed under.
    pub softcap: Option<f64>,
    pub bias: Option<Value<'f>>,
    /// For each head, the score of a further key whose value is zero.
    pub sink: Option<Value<'f>>,
}

impl<'f> Weighing<'f> {
    /// The scaling and the cap that a node states, where 0 stands for none.
    pub fn of(n: &Node) -> Self {
        let [scale, softcap] =
            ["scale", "softcap"].map(|name| n.float(name).filter(|&value| value != 0.0));
        Self { scale, softcap, ..Self::default() }
    }

    /// Gives the result, and the scores when scaled, capped, biased and normalised.
    pub fn attend(
        self,
        query: Value<'f>,
        key: Value<'f>,
        value: Value<'f>,
    ) -> (Value<'f>, [Value<'f>; 4]) {
        let [_, heads, _, features] = query.dims();
        let shared =
            |each: Value<'f>| each.widen().repeat(1, heads.floor_div(each.dim(1).maximum(1)));
        let products = query.widen().matmul_transposed(shared(key));
        let scaled = products
            * self.scale.map_or_else(
                || 1.0 / (products.like(1.0) * &features).sqrt(),
                |scale| products.like(scale),
            );
        let capped = self.softcap.map_or(scaled, |cap| (scaled / cap).tanh() * cap);
        let scores = biased(capped, self.bias.map(|bias| bias.cast(capped.dtype())));
        let weights = match self.sink {
            None => softmax(scores, 3),
            Some(sink) => {
                let column = sink
                    .widen()
                    .along(1, 4)
                    .broadcast_to(&[scores.dims_to(3), vec![Dim::ONE]].concat());
                softmax(query.builder().concatenate(&[scores, column], 3), 3).slice(
                    3,
                    0,
                    scores.dim(3),
                )
            }
        };
        (
            weights.matmul(shared(value).cast(weights.dtype())).cast(query.dtype()),
            [scaled, capped, scores, weights],
        )
    }
}

/// The bias of the standard's `Attention`, and whether it may leave a query with no key at all.
fn standard_bias<'f>(n: &Node<'f>, query: Value<'f>, keys: &Dim) -> (Option<Value<'f>>, bool) {
    let hide = |is_allowed| mask_bias(is_allowed, query, f64::NEG_INFINITY);
    let mut bias = n.optional(3).map(|mask| {
        let mask = if mask.dtype() == DType::Bool {
            hide(mask)
        } else {
            mask.cast(query.dtype().arithmetic())
        };
        mask.pad(-1, 0, keys - mask.dim(-1), f64::NEG_INFINITY)
    });
    let key = n.builder.iota(keys);
    let lengths =
        n.optional(6).map(|lengths| n.below("nonpad_kv_seqlen", lengths, &(keys + 1)).along(0, 4));
    let first = match (n.optional(4), lengths) {
        (Some(past), _) => n.builder.dim(&past.dim(2)),
        (None, Some(lengths)) => lengths - &query.dim(2),
        (None, None) => key.like(0.0),
    };
    let ahead = key - (n.builder.iota(&query.dim(2)).unsqueeze(1) + first);
    let [left, right] =
        ["left_window_size", "right_window_size"].map(|name| n.int(name).filter(|&size| size >= 0));
    let right = if n.flag("is_causal") { Some(0) } else { right };
    let may_starve = bias.is_some() || lengths.is_some() || left.is_some();
    let rules = [
        lengths.map(|lengths| key.lt(lengths)),
        left.map(|left| ahead.ge(-left)),
        right.map(|right| ahead.le(right)),
    ];
    if let Some(is_allowed) = rules.into_iter().flatten().reduce(|all, rule| all & rule) {
        add_bias(&mut bias, hide(is_allowed));
    }
    (bias, may_starve)
}

fn attention<'f>(n: &Node<'f>) -> Many<'f> {
    let is_packed = n.input(0).rank() == 3;
    let heads = |input, name| -> One<'f> {
        Ok(if is_packed {
            to_heads(n.input(input), n.required(name, Node::count)?)
        } else {
            n.input(input)
        })
    };
    let query = heads(0, "q_num_heads")?;
    let (key, value) = (
        after_past(n.optional(4), heads(1, "kv_num_heads")?),
        after_past(n.optional(5), heads(2, "kv_num_heads")?),
    );
    let (bias, may_starve) = standard_bias(n, query, &key.dim(2));
    let (mut result, mut stages) =
        Weighing { scale: n.float("scale"), bias, ..Weighing::of(n) }.attend(query, key, value);
    if let Some(bias) = bias.filter(|_| may_starve) {
        let has_key = bias.max(&[bias.axis(-1)]).ne(f64::NEG_INFINITY);
        (result, stages[3]) = (has_key.select(result, 0.0), has_key.select(stages[3], 0.0));
    }
    let stage = usize::try_from(n.int("qk_matmul_output_mode").unwrap_or(0))
        .ok()
        .and_then(|mode| stages.get(mode));
    let stage = stage.ok_or(TypeError::invalid("qk_matmul_output_mode must be from 0 to 3"))?;
    Ok(vec![
        if is_packed { from_heads(result) } else { result },
        key,
        value,
        stage.cast(query.dtype()),
    ])
}

/// Turns each pair of the leading features of `heads` by an angle. `cos` and `sin` are (batch,
/// position, pairs). A pair is two neighbours if `interleaved`, and else one from each half.
pub(super) fn rotate<'f>(
    heads: Value<'f>,
    cos: Value<'f>,
    sin: Value<'f>,
    interleaved: bool,
) -> Value<'f> {
    let (builder, pairs) = (heads.builder(), cos.dim(-1));
    let [cos, sin] = [cos, sin].map(|table| table.widen().unsqueeze(-3));
    let turned = heads.widen().slice(3, 0, &pairs * 2);
    let (extents, member) =
        if interleaved { ([pairs.clone(), 2.into()], 4) } else { ([2.into(), pairs.clone()], 3) };
    let [first, second] = [0, 1].map(|which| turned.split_axis(3, &extents).pick(member, which));
    let turned = builder
        .stack(&[first * cos - second * sin, first * sin + second * cos], member)
        .merge_axes(3, 2)
        .cast(heads.dtype());
    if heads.dim(3) == turned.dim(3) {
        turned
    } else {
        builder.concatenate(&[turned, heads.slice(3, pairs * 2, heads.dim(3))], 3)
    }
}

fn rotary_embedding<'f>(n: &Node<'f>) -> One<'f> {
    let x = n.input(0);
    let heads = if x.rank() == 3 { to_heads(x, n.required("num_heads", Node::count)?) } else { x };
    let pairs = n
        .int("rotary_embedding_dim")
        .filter(|&features| features > 0)
        .map_or(heads.dim(3), Dim::from)
        .floor_div(2);
    let [cos, sin] = [1, 2].map(|input| {
        n.optional(3)
            .map_or(n.input(input), |positions| n.input(input).rows_at(positions))
            .slice(-1, 0, &pairs)
    });
    let turned = rotate(heads, cos, sin, n.flag("interleaved"));
    Ok(if x.rank() == 3 { from_heads(turned) } else { turned })
}

pub(super) fn linear_attention<'f>(n: &Node<'f>) -> Many<'f> {
    let rules = [
        ("gated_delta", (true, true)),
        ("gated", (true, false)),
        ("delta", (false, true)),
        ("linear", (false, false)),
    ];
    let (decays, corrects) = n.choice("update_rule", &rules);
    let (query_heads, key_heads) =
        (n.required("q_num_heads", Node::count)?, n.required("kv_num_heads", Node::count)?);
    let state_heads = n.int("v_num_heads").filter(|&heads| heads > 0).unwrap_or(key_heads);
    let out_heads = query_heads.max(state_heads);
    let heads = |input: usize, count: i64| to_heads(n.input(input).cast(DType::F32), count);
    let query = heads(0, query_heads).repeat(1, out_heads / query_heads);
    // The keys have the queries' features, and so may have fewer heads than the state.
    let key =
        to_heads(n.input(1).cast(DType::F32), n.input(1).dim(2).floor_div(query.dim(3).maximum(1)));
    let (key, value) = (
        key.repeat(1, Dim::from(state_heads).floor_div(key.dim(1).maximum(1))),
        heads(2, state_heads),
    );
    let decay = decays.then(|| heads(4, state_heads).exp());
    let rate = corrects.then(|| to_heads(n.input(5).cast(DType::F32), n.input(5).dim(2)));
    let scale = Weighing::of(n)
        .scale
        .map_or_else(|| 1.0 / (key.like(1.0) * &key.dim(3)).sqrt(), |scale| key.like(scale));
    let past = n.optional(3);
    let initial = past.map_or(key.like(0.0), |past| past.cast(DType::F32)).broadcast_to(&[
        key.dim(0),
        state_heads.into(),
        key.dim(3),
        value.dim(3),
    ]);

    let (last, stacks) =
        Repetition::times(n.builder.dim(&key.dim(2)), vec![initial]).run(|step, states| {
            let (column, row) = (
                |all: Value<'f>| all.take(step, 2).unsqueeze(3),
                |all: Value<'f>| all.take(step, 2).unsqueeze(2),
            );
            let state = decay.map_or(states[0], |decay| states[0] * column(decay));
            let update =
                rate.map_or(row(value), |rate| row(rate) * (row(value) - row(key).matmul(state)));
            let state = (state + column(key) * update).reshape(&initial.shape());
            let output = row(query).matmul(state.repeat(1, out_heads / state_heads)) * scale;
            let stacked =
                [output.merge_axes(1, 3)].into_iter().chain(n.wants(2).then_some(state)).collect();
            Ok(Pass { condition: None, carried: vec![state], stacked })
        })?;
    let (dtype, state_type) = (n.input(0).dtype(), past.unwrap_or(n.input(0)).dtype());
    let history = stacks.get(1).map(|states| states.move_axis(0, 1).cast(state_type));
    Ok([stacks[0].move_axis(0, 1).cast(dtype), last[0].cast(state_type)]
        .into_iter()
        .chain(history)
        .collect())
}

/// Softmax is never narrower than `float32`, whatever `softmax_precision` allows.
#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("Attention", 23, "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap softmax_precision", attention),
    many("LinearAttention", 27, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention),
    one("RotaryEmbedding", 23, "interleaved num_heads rotary_embedding_dim", rotary_embedding),
];
