//! What it gains to compute neighbouring layers together, a row of the image at a time, over computing
//! each for the whole image. The kernels are in public `te`, and both ways have the same register tiles.

use std::time::{Duration, Instant};

use tenon::te::{self, Computation, Expr, Index, Kernel, Reducer, Schedule, Tensor, UnaryOp};
use tenon::{Array, DType, Error, Options};

const TIMING: Duration = Duration::from_millis(500);
/// The pixels of a register tile, and its channels.
const TILE: [i64; 2] = [6, 16];

/// Layers on `(height, width, channel)`, each of which reads the one before.
pub struct Layers {
    inputs: Vec<Tensor>,
    last: Tensor,
    /// The name of each, and whether it reads more than one row for a row of its own.
    layers: Vec<(String, bool)>,
    /// The steps within each row.
    tiles: String,
}

impl Layers {
    fn on(side: i64, channels: i64) -> Self {
        let image = te::placeholder("image", [side, side, channels], DType::F32);
        Self { inputs: vec![image.clone()], last: image, layers: Vec::new(), tiles: String::new() }
    }

    fn weight(&mut self, shape: &[Index]) -> Tensor {
        self.inputs.push(te::placeholder(&format!("w{}", self.inputs.len()), shape, DType::F32));
        self.inputs[self.inputs.len() - 1].clone()
    }

    fn then(mut self, layer: Tensor, has_window: bool, steps: &str) -> Self {
        self.layers.push((layer.name().to_owned(), has_window));
        self.tiles += &format!("{steps}\n");
        Self { last: layer, ..self }
    }

    /// A ReLU of `sum`, whose loops over the terms are `terms`, in tiles of this many channels.
    fn rectified(self, name: &str, sum: &Tensor, channels: i64, terms: &str) -> Self {
        let zero = Expr::constant(0f32);
        let layer = te::compute(name, sum.shape(), DType::F32, |i| sum.at(i).maximum(&zero));
        let (has_window, sum, pixels) = (terms.contains(' '), sum.name(), TILE[0]);
        let steps = format!(
            "tile {name} i1 i2 {pixels} {channels}; unroll {name} i1i; vectorize {name} i2i
             compute_at {sum} {name} i2o; reorder {sum} {terms} i1 i2
             unroll {sum} i1; vectorize {sum} i2"
        );
        self.then(layer, has_window, &steps)
    }

    /// A 1 by 1 convolution, with its weights in panels.
    fn product(mut self, name: &str, channels: i64) -> Self {
        let (x, mut shape) = (self.last.clone(), self.last.shape().to_vec());
        let depth = std::mem::replace(&mut shape[2], channels.into());
        let panels = self.weight(&[(channels / TILE[1]).into(), depth.clone(), TILE[1].into()]);
        let term = |i: &[Index], r: &[Index]| {
            let (panel, column) = (i[2].floor_div(TILE[1]), i[2].modulo(TILE[1]));
            x.read([&i[0], &i[1], &r[0]]) * panels.read([&panel, &r[0], &column])
        };
        let sum =
            te::reduce(&format!("{name}_sum"), shape, DType::F32, Reducer::Sum, [depth], term);
        let mut layers = self.rectified(name, &sum, TILE[1], "r0");
        layers.tiles += &format!("split {name}_sum r0 2; unroll {name}_sum r0i\n");
        layers
    }

    /// Every `stride`-th 3 by 3 window, with zeros beyond the edges.
    fn windows(&self, name: &str, stride: i64, reducer: Reducer, weight: Option<Tensor>) -> Tensor {
        let (x, side) = (&self.last, &self.last.shape()[0]);
        let shape = [side.floor_div(stride), side.floor_div(stride), x.shape()[2].clone()];
        te::reduce(name, shape, DType::F32, reducer, [3, 3], |i, r| {
            let [down, across] = [0, 1].map(|axis| &i[axis] * stride + &r[axis] - 1);
            let inside = [down.clone(), across.clone(), side - 1 - &down, side - 1 - &across];
            let pixel = Expr::guard(&inside, x.read([&down, &across, &i[2]]), Expr::constant(0f32));
            weight.iter().fold(pixel, |pixel, weight| pixel * weight.read([&r[0], &r[1], &i[2]]))
        })
    }

    fn windowed(self, name: &str, cells: &Tensor) -> Self {
        let mut layers = self.rectified(name, cells, 8, "r0 r1");
        layers.tiles += &format!("unroll {0} r0; unroll {0} r1\n", cells.name());
        layers
    }

    fn depthwise(mut self, stride: i64) -> Self {
        let weight = self.weight(&[3.into(), 3.into(), self.last.shape()[2].clone()]);
        let sum = self.windows("depthwise_sum", stride, Reducer::Sum, Some(weight));
        self.windowed("depthwise", &sum)
    }

    fn pool(self) -> Self {
        let greatest = self.windows("greatest", 2, Reducer::Max, None);
        self.windowed("pool", &greatest)
    }

    /// Each pixel, divided by the root of the sum of its squares.
    fn norm(self) -> Self {
        let (x, shape) = (self.last.clone(), self.last.shape());
        let square = |i: &[Index], r: &[Index]| x.at(&[i, r].concat()) * x.at(&[i, r].concat());
        let squares =
            te::reduce("squares", &shape[..2], DType::F32, Reducer::Sum, &shape[2..], square);
        let scale = |i: &[Index]| Expr::constant(1f32) / squares.at(i).unary(UnaryOp::Sqrt);
        let scale = te::compute("scale", &shape[..2], DType::F32, scale);
        let norm = te::compute("norm", shape, DType::F32, |i| x.at(i) * scale.at(&i[..2]));
        let steps = "vectorize norm i2; compute_at scale norm i0; vectorize scale i1
                     compute_at squares norm i0; vectorize squares r0";
        self.then(norm, false, steps)
    }

    /// Steps that store each layer whole.
    pub fn apart(&self) -> String {
        let tasks = self.layers.iter().map(|(name, _)| format!("parallel {name} i0\n"));
        self.tiles.clone() + &tasks.collect::<String>()
    }

    /// Steps that take `bands` of rows through all the layers. The rows under a window slide.
    pub fn together(&self, bands: i64) -> String {
        let (last, rows) = (self.last.name(), self.last.shape()[0].ceil_div(bands));
        let mut steps = format!("{}split {last} i0 {rows}; parallel {last} i0o\n", self.tiles);
        for pair in self.layers.windows(2).rev() {
            let (name, slides) = (&pair[0].0, pair[1].1);
            steps += &format!("compute_at {name} {last} i0i\n");
            if slides {
                steps += &format!("store_at {name} {last} i0o\n");
            }
        }
        steps
    }

    /// Compiles the layers under the steps of a text.
    pub fn compile(&self, steps: &str, options: &Options) -> Result<Kernel, Error> {
        let computation = Computation::new(&self.inputs, std::slice::from_ref(&self.last));
        let mut schedule = Schedule::new(&computation)?;
        schedule.apply_text(steps)?;
        Kernel::compile(&schedule, options)
    }

    /// An image and weights. A kernel makes them, so they start on a cache line.
    pub fn samples(&self) -> Result<Vec<Array>, Error> {
        let like = |input: &Tensor| {
            te::compute(input.name(), input.shape(), DType::F32, |i| {
                let at = Expr::index(Index::flatten(i, input.shape()));
                (&at * &at % 211).cast(DType::F32) / 1000.0 - 0.1
            })
        };
        let samples: Vec<Tensor> = self.inputs.iter().map(like).collect();
        Kernel::compile(&Schedule::new(&Computation::new(&[], &samples))?, &Options::new())?
            .run(&[])
    }
}

/// Groups of layers as networks have them, where `side` is that of the largest image.
pub fn groups(side: i64) -> [(&'static str, Layers); 5] {
    let inverted = |side, [from, within, to]: [i64; 3], stride| {
        Layers::on(side, from).product("expand", within).depthwise(stride).product("project", to)
    };
    [
        ("expand, depthwise, project", inverted(side / 2, [32, 144, 32], 1)),
        ("the same, with a stride", inverted(side, [16, 96, 32], 2)),
        ("feed-forward", Layers::on(side / 2, 64).product("up", 256).product("down", 64)),
        ("convolution, pool", Layers::on(side, 147).product("conv", 64).pool()),
        ("norm, product", Layers::on(side / 2, 96).norm().product("dense", 288)),
    ]
}

/// Run with `cargo run --release --example fused_layers`.
pub fn main() -> Result<(), Error> {
    for threads in [1, 2] {
        let options = Options::new().threads(threads);
        for (name, layers) in groups(108) {
            let ways = [layers.apart(), layers.together(2), layers.together(9)];
            let kernels: Result<Vec<_>, _> =
                ways.iter().map(|steps| layers.compile(steps, &options)).collect();
            let (kernels, inputs) = (kernels?, layers.samples()?);
            let expected = kernels[0].run(&inputs)?;
            let (began, mut best) = (Instant::now(), [f64::MAX; 3]);
            while began.elapsed() < TIMING {
                for (kernel, best) in kernels.iter().zip(&mut best) {
                    assert!(kernel.run(&inputs)? == expected);
                    for _ in 0..4 {
                        let start = Instant::now();
                        kernel.run(&inputs)?;
                        *best = best.min(start.elapsed().as_secs_f64() * 1e3);
                    }
                }
            }
            let [apart, few, many] = best;
            println!(
                "{threads} threads: {apart:.3} ms apart; speed-up {:.2} in 2 bands, {:.2} in 9  {name}",
                apart / few,
                apart / many
            );
        }
    }
    Ok(())
}
