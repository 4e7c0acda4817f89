//! Trains a small convolutional network to tell which way a stroke runs in a noisy picture.
//!
//! The loss and its gradients are one model, which is compiled once. The update is plain Rust.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tenon::ops::{ConvKind, Convolution};
use tenon::{Array, DType, Error, Graph, Model, Options, named};

const SIDE: usize = 10;
/// The step from one pixel of a stroke to the next, for each class.
const DIRECTIONS: [(isize, isize); 4] = [(0, 1), (1, 0), (1, 1), (1, -1)];
const CLASSES: usize = DIRECTIONS.len();
const FILTERS: usize = 12;
const WEIGHTS: [(&str, &[usize]); 3] =
    [("filters", &[FILTERS, 1, 3, 3]), ("mixing", &[FILTERS, CLASSES]), ("bias", &[CLASSES])];
const STEPS: usize = 200;
const BATCH: usize = 32;
const LEARNING_RATE: f32 = 0.3;

/// The model that gives the mean loss and the number of pictures that are classified rightly.
fn network() -> Result<Model, Error> {
    let graph = Graph::new();
    let pictures =
        graph.input("pictures", [named("batch"), 1.into(), SIDE.into(), SIDE.into()], DType::F32);
    let labels = graph.input("labels", [named("batch"), CLASSES.into()], DType::F32);
    let [filters, mixing, bias] =
        WEIGHTS.map(|(name, shape)| graph.input(name, shape.to_vec(), DType::F32));

    let responses = graph.call(Convolution::new(ConvKind::Conv2d), &[pictures, filters])?;
    let scores = (responses.relu()?.max((2, 3))?.matmul(mixing)? + bias)?;
    let loss = (-(scores.log_softmax(-1)? * labels)?.sum(-1)?.mean(..)?)?;
    let right = scores.argmax(-1)?.equal(labels.argmax(-1)?)?.cast(DType::I32)?.sum(..)?;
    graph.finish(&[loss, right])
}

/// Pictures with one stroke each, and their classes as rows with a single 1.
fn samples(count: usize, rng: &mut StdRng) -> Result<[Array; 2], Error> {
    let mut pixels: Vec<f32> =
        (0..count * SIDE * SIDE).map(|_| rng.random_range(-0.3..0.3)).collect();
    let mut labels = vec![0f32; count * CLASSES];
    for (picture, label) in pixels.chunks_mut(SIDE * SIDE).zip(labels.chunks_mut(CLASSES)) {
        let class = rng.random_range(0..CLASSES);
        let (down, across) = DIRECTIONS[class];
        let centre = rng.random_range(2..SIDE - 2) * SIDE + rng.random_range(2..SIDE - 2);
        for step in -2..=2 {
            picture[centre.wrapping_add_signed(step * (down * SIDE as isize + across))] += 1.0;
        }
        label[class] = 1.0;
    }
    Ok([
        Array::from_vec(&[count, 1, SIDE, SIDE], pixels)?,
        Array::from_vec(&[count, CLASSES], labels)?,
    ])
}

/// Run with `cargo run --example train`.
pub fn main() -> Result<(), Error> {
    let mut rng = StdRng::seed_from_u64(1);
    let step = network()?.gradient(&WEIGHTS.map(|(name, _)| name))?.compile(&Options::new())?;
    let mut weights = Vec::new();
    for (_, shape) in WEIGHTS {
        weights.push(Array::from_fn(DType::F32, shape, |_| rng.random_range(-0.3..0.3f32).into())?);
    }

    for number in 0..=STEPS {
        let results = step.run(&[&samples(BATCH, &mut rng)?[..], &weights].concat())?;
        if number % 40 == 0 {
            println!("step {number:3}: loss {:.3}", results[0].get(0).to_f64());
        }
        for (weight, gradient) in weights.iter_mut().zip(&results[2..]) {
            let (old, slope) = (weight.elements::<f32>()?, gradient.elements::<f32>()?);
            let new = old
                .iter()
                .zip(slope.iter())
                .map(|(old, slope)| old - LEARNING_RATE * slope)
                .collect();
            *weight = Array::from_vec(weight.shape(), new)?;
        }
    }

    let unseen = 1000;
    let right = step.run(&[&samples(unseen, &mut rng)?[..], &weights].concat())?[1].get(0).to_i64();
    println!("{right} of {unseen} unseen pictures are classified rightly");
    assert!(right > 950);
    assert_eq!(step.compilations(), 1);
    Ok(())
}
