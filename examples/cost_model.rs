//! Compares the optimiser's estimates with the times of the kernels that they stand for.

use std::time::{Duration, Instant};

use tenon::{Array, DType, Error, Model, Options};

/// The shapes of `%x` and of the weight `%w`, and a call. `%y` is another input like `%x`.
#[rustfmt::skip]
const KERNELS: &[(&str, &str, &str)] = &[
    ("512, 512", "512, 512", "matmul(%x, %w)"),
    ("128, 384", "384, 1536", "nn.gelu(matmul(%x, %w))"),
    ("256, 512", "512, 32", "matmul(%x, %w)"),
    ("256, 32", "32, 512", "matmul(%x, %w)"),
    ("2048, 256", "256, 4", "matmul(%x, %w)"),
    ("1, 768", "768, 3072", "matmul(%x, %w)"),
    ("8, 1024", "1024, 1024", "matmul(%x, %w)"),
    ("384, 384", "1", "matmul(%x, %y)"),
    ("12, 128, 64", "1", "matmul(nn.softmax(matmul(%x, %y, transpose_b=True)), %y)"),
    ("1, 64, 56, 56", "64, 64, 3, 3", "nn.conv2d(%x, %w, padding=1)"),
    ("1, 256, 14, 14", "256, 256, 3, 3", "nn.conv2d(%x, %w, padding=1)"),
    ("1, 64, 56, 56", "128, 64, 3, 3", "nn.conv2d(%x, %w, padding=1, strides=2)"),
    ("1, 3, 224, 224", "64, 3, 7, 7", "nn.conv2d(%x, %w, padding=3, strides=2)"),
    ("1, 256, 28, 28", "512, 256, 1, 1", "nn.conv2d(%x, %w)"),
    ("1, 144, 56, 56", "144, 1, 3, 3", "nn.conv2d(%x, %w, padding=1, groups=144)"),
    ("1, 128, 1000", "128, 128, 5", "nn.conv1d(%x, %w, padding=2)"),
    ("1, 64, 112, 112", "1", "nn.max_pool2d(%x, pool_size=3, strides=2, padding=1)"),
    ("1, 256, 28, 28", "1", "nn.avg_pool2d(%x, pool_size=2, strides=2)"),
    ("256, 512", "1", "%x + %y"),
    ("2048, 1024", "1024", "nn.relu(%x * %w + %y)"),
    ("256, 512", "1", "tanh(%x)"),
    ("256, 512", "1", "nn.softmax(%x)"),
    ("256, 768", "768", "nn.layer_norm(%x, %w, %w)"),
    ("512, 512", "1", "sum(%x, axis=1)"),
    ("512, 512", "1", "mean(%x, axis=0)"),
    ("512, 512", "1", "transpose(%x)"),
    ("256, 512", "1", "concatenate((%x, %y), axis=1)"),
    ("1, 64, 40, 40", "1", "nn.upsampling(%x, scale_h=2f, scale_w=2f)"),
];

/// The estimated time of a kernel on one thread, and the least that was measured, in microseconds.
fn times(x: &str, weight: &str, call: &str) -> Result<(f64, f64), Error> {
    let (x, weight) = (format!("Tensor[({x}), float32]"), format!("Tensor[({weight}), float32]"));
    let model = Model::parse(&format!("fn (%x: {x}, %y: {x}, %w: {weight}) {{ {call} }}"))?;
    let mut inputs = Vec::new();
    for port in model.inputs() {
        let shape = port.ty.static_shape().unwrap_or_default();
        inputs.push(Array::from_fn(DType::F32, &shape, |at| ((at % 17) as f32 / 17.0).into())?);
    }
    let model = model.with_weights(&[("w".to_owned(), inputs.remove(2))])?;
    let options = Options::new().threads(1);
    let (estimate, compiled) = (model.explain(&options)?[0].cost_after, model.compile(&options)?);
    let (start, mut least) = (Instant::now(), Duration::MAX);
    while start.elapsed() < Duration::from_millis(200) {
        let start = Instant::now();
        compiled.run(&inputs)?;
        least = least.min(start.elapsed());
    }
    Ok((estimate / 1e3, least.as_secs_f64() * 1e6))
}

/// Run with `cargo run --release --example cost_model`.
pub fn main() -> Result<(), Error> {
    let mut errors = Vec::new();
    println!("estimate, µs  measured  ratio");
    for (x, weight, call) in KERNELS {
        let (estimate, measured) = times(x, weight, call)?;
        println!("{estimate:12.0}{measured:10.0}{:7.2}  {call} of ({x})", estimate / measured);
        errors.push((estimate / measured).max(measured / estimate));
    }
    errors.sort_by(f64::total_cmp);
    let [median, most, worst] = [5, 9, 10].map(|tenths| errors[(errors.len() - 1) * tenths / 10]);
    println!(
        "off by a factor of {median:.2} in the median, {most:.2} for nine in ten, {worst:.2} at worst"
    );
    Ok(())
}
