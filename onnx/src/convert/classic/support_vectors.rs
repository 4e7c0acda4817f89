//! Support vector machines, laid out as LIBSVM has them.

use ops::ReduceKind;

use super::scores::{Transform, labelled, labels, matrix, samples, winner};
use crate::converter::prelude::*;
use crate::shared::loops::{Pass, Repetition};

/// Distances come from products while `gamma` times a vector's squared length is at most this. Beyond
/// it, what cancels between them would cost more than a few of the kernel's digits.
const LARGEST_EXPONENT_BY_PRODUCTS: f64 = 32.0;

#[derive(Clone, Copy)]
enum Kernel {
    Linear,
    Polynomial,
    Radial,
    Sigmoid,
}

/// For each sample and each row of `coefficients`, the sum of those times its kernels with the vectors.
fn weighed_kernels<'f>(
    n: &Node<'f>,
    x: Value<'f>,
    vectors: &[f32],
    coefficients: Value<'f>,
    count: usize,
) -> One<'f> {
    let parameters = n.floats("kernel_params").unwrap_or_default();
    let [gamma, offset, degree] =
        [0, 1, 2].map(|at| parameters.get(at).copied().map_or(0.0, f64::from));
    let rows = matrix(n, "numbers of support vectors", vectors.to_vec(), count)?;
    let kinds = [
        ("LINEAR", Kernel::Linear),
        ("POLY", Kernel::Polynomial),
        ("RBF", Kernel::Radial),
        ("SIGMOID", Kernel::Sigmoid),
    ];
    let kernels = match n.choice("kernel_type", &kinds) {
        Kernel::Linear => {
            // The vectors mostly cancel, so they are combined once, and with digits to spare.
            let weights = coefficients.cast(DType::F64).matmul(rows.cast(DType::F64));
            return Ok(x.matmul_transposed(weights.cast(DType::F32)));
        }
        Kernel::Polynomial => (x.matmul_transposed(rows) * gamma + offset).pow(degree),
        Kernel::Sigmoid => (x.matmul_transposed(rows) * gamma + offset).tanh(),
        Kernel::Radial => (squared_distances(x, rows, vectors, count, gamma) * -gamma).exp(),
    };
    Ok(kernels.matmul_transposed(coefficients))
}

fn squared_distances<'f>(
    x: Value<'f>,
    rows: Value<'f>,
    vectors: &[f32],
    count: usize,
    gamma: f64,
) -> Value<'f> {
    // One feature would be broadcast.
    let x = x.split_axis(1, &[rows.dim(1)]);
    let (builder, width) = (x.builder(), (vectors.len() / count).max(1));
    let mean = |column| {
        vectors.iter().skip(column).step_by(width).map(|&own| f64::from(own)).sum::<f64>()
            / count as f64
    };
    let centre: Vec<f32> = (0..width).map(|column| mean(column) as f32).collect();
    let squared_length = |row: &[f32]| {
        row.iter().zip(&centre).map(|(own, mean)| f64::from(own - mean).powi(2)).sum()
    };
    let lengths: Vec<f64> = vectors.chunks(width).map(squared_length).collect();
    if !lengths.iter().all(|length| gamma * length <= LARGEST_EXPONENT_BY_PRODUCTS) {
        let differences = x.unsqueeze(1) - rows;
        return (differences * differences).reduce(ReduceKind::Sum, &[2], false);
    }
    let centre = builder.constant(Array::vector(centre));
    let (x, lengths) = (x - centre, builder.constant(Array::vector(lengths)).cast(DType::F32));
    x.matmul_transposed((rows - centre) * -2.0) + lengths + (x * x).sum(&[1])
}

/// The scores of a machine that has coefficients for the features themselves.
fn without_vectors<'f>(n: &Node<'f>, x: Value<'f>, scores: usize) -> One<'f> {
    let coefficients =
        matrix(n, "coefficients", n.required("coefficients", Node::floats)?, scores)?;
    Ok(x.matmul_transposed(coefficients) + first_offset(n)?)
}

fn first_offset(n: &Node) -> Result<f64, Fault> {
    n.required("rho", |n, name| n.floats(name)?.first().copied().map(f64::from))
}

fn regressor<'f>(n: &Node<'f>) -> One<'f> {
    let x = samples(n)?.cast(DType::F32);
    let score = match n.int("n_supports").filter(|&count| count > 0) {
        None => without_vectors(n, x, 1)?,
        Some(count) => {
            let vectors = n.required("support_vectors", Node::floats)?;
            let coefficients =
                matrix(n, "coefficients", n.required("coefficients", Node::floats)?, 1)?;
            weighed_kernels(n, x, &vectors, coefficients, count as usize)? + first_offset(n)?
        }
    };
    Ok(if n.flag("one_class") {
        score.gt(0.0).select(score.like(1.0), -1.0)
    } else {
        Transform::of(n).apply(score)
    })
}

/// Each class meets each later one, and there is a score for every such pair.
#[derive(Clone, Copy)]
struct Pairs {
    classes: i64,
}

impl Pairs {
    fn all(self) -> impl Iterator<Item = (i64, i64)> {
        (0..self.classes)
            .flat_map(move |first| (first + 1..self.classes).map(move |second| (first, second)))
    }

    /// A number for each pair, from an attribute.
    fn listed<'f>(self, n: &Node<'f>, name: &str) -> One<'f> {
        let (numbers, count) =
            (n.required(name, Node::floats)?, self.classes * (self.classes - 1) / 2);
        require!(numbers.len() as i64 == count, "its {name} must have {count} numbers");
        Ok(n.builder.constant(Array::vector(numbers)))
    }

    /// Values of the pairs as (sample, class, other class), and whether the class is the first of its
    /// pair. Where it meets itself the value means nothing.
    fn by_class(self, values: Value<'_>) -> [Value<'_>; 2] {
        let classes = values.builder().iota(&self.classes.into());
        let (own, other) = (classes.unsqueeze(1), classes);
        let (first, second) = (own.minimum(other), own.maximum(other));
        let position = first * (-first + (2 * self.classes - 1)) / 2 + second - first - 1;
        [values.take(position.maximum(0), 1), own.lt(other)]
    }

    /// Whether two classes differ, as (class, other class).
    fn are_apart(self, like: Value<'_>) -> Value<'_> {
        let classes = like.builder().iota(&self.classes.into());
        classes.unsqueeze(1).ne(classes)
    }
}

/// The score of each pair. A class has a row of coefficients for each other one.
fn pair_scores<'f>(n: &Node<'f>, x: Value<'f>, counts: &[i64]) -> One<'f> {
    let (vectors, pairs) =
        (n.required("support_vectors", Node::floats)?, Pairs { classes: counts.len() as i64 });
    let (total, others) = (counts.iter().sum::<i64>() as usize, counts.len() - 1);
    let coefficients =
        matrix(n, "coefficients", n.required("coefficients", Node::floats)?, others)?;
    require!(
        coefficients.dim(1) == total.into(),
        "it must have {others} coefficients for each of {total} vectors"
    );
    require!(
        vectors.len() % total == 0,
        "its {} numbers do not make {total} vectors",
        vectors.len()
    );
    let offsets = pairs.listed(n, "rho")?;
    let (width, mut start, mut shares) = (vectors.len() / total, 0, Vec::new());
    for end in counts
        .iter()
        .scan(0, |end, &count| Some(*end + count as usize).inspect(|next| *end = *next))
    {
        shares.push(match end - start {
            0 => n.builder.full(&[x.dim(0), others.into()], DType::F32, 0.0),
            count => {
                let own = &vectors[start * width..end * width];
                weighed_kernels(n, x, own, coefficients.slice(1, start, end), count)?
            }
        });
        start = end;
    }
    let shares = n.builder.concatenate(&shares, 1);
    let share = |column: fn(i64, i64, i64) -> i64| {
        let columns = pairs.all().map(|(first, second)| column(first, second, others as i64));
        shares.take(n.builder.constant(Array::vector(columns.collect())), 1)
    };
    Ok(share(|first, second, others| first * others + second - 1)
        + share(|first, second, others| second * others + first)
        + offsets)
}

/// The probabilities of the classes that best explain those of the pairs, by the second method of Wu,
/// Lin and Weng. Its steps and its end are LIBSVM's, since it stops well before it has converged.
fn coupled<'f>(pairs: Pairs, first_wins: Value<'f>) -> One<'f> {
    const MOST_SWEEPS: i64 = 100;
    let (builder, apart, [chances, is_first]) =
        (first_wins.builder(), pairs.are_apart(first_wins), pairs.by_class(first_wins));
    let loses = apart.select(is_first.select(1.0 - chances, chances), 0.0);
    let diagonal = (loses * loses).reduce(ReduceKind::Sum, &[2], false);
    let form = apart.select(-loses * (1.0 - loses), diagonal.unsqueeze(2));
    // The form applied to some probabilities, less its value on them. That is zero at the best.
    let slopes = |p: Value<'f>| {
        let applied = (form * p.unsqueeze(1)).reduce(ReduceKind::Sum, &[2], false);
        applied - (applied * p).sum(&[1])
    };
    let is_open = |p: Value<'f>| slopes(p).abs().max(&[1]).ge(0.005 / pairs.classes as f64);
    let any = |open: Value<'f>| open.any(&[0]).reshape(&[]);
    let even = builder.full(&diagonal.shape(), DType::F32, 1.0 / pairs.classes as f64);
    let (limit, open) = (builder.dim(&MOST_SWEEPS.into()), is_open(even));
    let (last, _) = Repetition { limit, condition: Some(any(open)), initial: vec![even, open] }
        .run(|_, carried| {
            let (swept, _) = Repetition::times(
                builder.dim(&pairs.classes.into()),
                vec![carried[0]],
            )
            .run(|class, p| {
                let step = -(slopes(p[0]) / diagonal).take(class, 1).unsqueeze(1);
                let moved = builder.iota(&pairs.classes.into()).eq(class).select(p[0] + step, p[0]);
                Ok(Pass::carrying(vec![moved / (step + 1.0)]))
            })?;
            let next = carried[1].select(swept[0], carried[0]);
            let open = is_open(next);
            Ok(Pass { condition: Some(any(open)), carried: vec![next, open], stacked: Vec::new() })
        })?;
    Ok(last[0])
}

fn classifier<'f>(n: &Node<'f>) -> Many<'f> {
    let (x, labels, transform) =
        (samples(n)?.cast(DType::F32), labels(n, "classlabels_ints")?, Transform::of(n));
    let counts = n.ints("vectors_per_class").unwrap_or_default();
    require!(
        counts.iter().all(|count| (0..1 << 31).contains(count)),
        "a count of vectors is out of range"
    );
    if counts.iter().all(|&count| count == 0) {
        let scores = without_vectors(n, x, labels.len())?;
        return Ok(vec![labelled(labels, winner(scores)), transform.apply(scores)]);
    }
    require!(
        counts.len() == labels.len() && counts.len() > 1,
        "it needs two or more classes, and a count of vectors for each"
    );
    let (pairs, scores) = (Pairs { classes: counts.len() as i64 }, pair_scores(n, x, &counts)?);
    let [first_wins, is_first] = pairs.by_class(scores.gt(0.0));
    let votes = (first_wins.eq(is_first) & pairs.are_apart(x)).cast(DType::I32).reduce(
        ReduceKind::Sum,
        &[2],
        false,
    );
    let shown = if n.floats("prob_a").is_some_and(|own| !own.is_empty()) {
        let first_wins =
            (-(scores * pairs.listed(n, "prob_a")? + pairs.listed(n, "prob_b")?)).sigmoid();
        transform.apply(coupled(pairs, first_wins.clip(1e-7, 1.0 - 1e-7))?)
    } else if pairs.classes == 2 {
        transform.of_two(scores, false)
    } else {
        transform.apply(scores)
    };
    Ok(vec![labelled(labels, winner(votes)), shown])
}

#[rustfmt::skip]
pub(super) const CONVERTERS: &[Converter] = &[
    many("SVMClassifier", 1, "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho support_vectors vectors_per_class", classifier),
    one("SVMRegressor", 1, "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors", regressor),
];
