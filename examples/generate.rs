//! Streams text from a language model that was exported with its cache, by `optimum` or `onnxruntime-genai`.
//!
//! ```sh
//! cargo run --release --example generate -- smollm2/ "The capital of France is" --temperature 0.7
//! ```

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use clap::Parser;
use rand::distr::{Distribution, weighted::WeightedIndex};
use tenon::{Array, Compiled, Model, Options, Registry, Request, Session};
use tokenizers::{DecodeOptions, EncodeOptions};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Parser)]
struct Arguments {
    /// An .onnx file, or the folder of a model.onnx. The tokenizer.json is beside it.
    model: PathBuf,
    #[arg(required_unless_present = "ids")]
    prompt: Option<String>,
    /// The prompt as an .npy vector of tokens.
    #[arg(long)]
    ids: Option<PathBuf>,
    /// The most tokens to write.
    #[arg(long, default_value_t = 100)]
    tokens: usize,
    /// Above 0, tokens are sampled.
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    #[arg(long)]
    threads: Option<usize>,
    /// Prints all the tokens and their times, instead of text.
    #[arg(long)]
    json: bool,
}

fn compile(path: &Path, mut options: Options) -> Result<Compiled> {
    // SAFETY: nothing changes the model's files while this runs. `Model::load` needs no such promise, but
    // keeps the weights as they were read beside their packed form.
    #[allow(unsafe_code)]
    let model = unsafe { Model::load_mapped(path, &Registry::new()) }?.with_last("logits", 1)?;
    for input in model.inputs().iter().filter(|input| input.name.starts_with("past_key_values")) {
        options = options.state(input.name.replace("past_key_values", "present"), &input.name);
    }
    Ok(model.into_compiled(&options)?)
}

/// The logits after `ids`, which follow the `seen` tokens that the session holds.
fn step(compiled: &Compiled, session: &mut Session, ids: &[i64], seen: usize) -> Result<Vec<f64>> {
    let row = |values: Vec<i64>| Array::from_vec(&[1, values.len()], values);
    let mut request = Request::new();
    for input in compiled.inputs() {
        let values = match &*input.name {
            "attention_mask" => vec![1; seen + ids.len()],
            "position_ids" => (seen as i64..).take(ids.len()).collect(),
            "input_ids" => ids.to_vec(),
            other => return Err(format!("the model has the unknown input {other:?}").into()),
        };
        request = request.input(&input.name, row(values)?);
    }
    let logits = &session.run(request)?["logits"];
    Ok((0..logits.len()).map(|token| logits.get(token).to_f64()).collect())
}

fn choose(logits: &[f64], temperature: f64) -> Result<usize> {
    let best =
        (0..logits.len()).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).ok_or("no logits")?;
    if temperature <= 0.0 {
        return Ok(best);
    }
    let weights = logits.iter().map(|logit| ((logit - logits[best]) / temperature).exp());
    Ok(WeightedIndex::new(weights)?.sample(&mut rand::rng()))
}

/// The tokens that end a text, if a file beside the model names them.
fn endings(model: &Path) -> Vec<i64> {
    let read = |name| {
        serde_json::from_slice::<serde_json::Value>(
            &std::fs::read(model.with_file_name(name)).ok()?,
        )
        .ok()
    };
    let config = read("generation_config.json")
        .or_else(|| Some(read("genai_config.json")?["model"].clone()));
    let ids = config.unwrap_or_default()["eos_token_id"].clone();
    ids.as_array().unwrap_or(&vec![ids.clone()]).iter().filter_map(|id| id.as_i64()).collect()
}

fn generate(arguments: Arguments) -> Result<()> {
    let path =
        if arguments.model.is_dir() { arguments.model.join("model.onnx") } else { arguments.model };
    let tokenizer = || tokenizers::from_file(path.with_file_name("tokenizer.json"));
    let mut ids: Vec<i64> = match (&arguments.ids, &arguments.prompt) {
        (Some(file), _) => tenon::files::read_npy(file)?.elements()?.to_vec(),
        (None, prompt) => {
            let encoded = tokenizer()?
                .encode(prompt.as_deref().unwrap_or_default(), &EncodeOptions::default());
            encoded.wait()?[0].ids().iter().map(|&id| id.into()).collect()
        }
    };
    if ids.is_empty() {
        return Err("the prompt is empty".into());
    }
    let stream = || {
        tokenizer().map(|own| {
            own.decode_stream(ids.iter().map(|&id| id as u32).collect(), DecodeOptions::default())
        })
    };
    let mut text = (!arguments.json).then(stream).transpose()?;
    let compiled = compile(
        &path,
        arguments.threads.map_or(Options::new(), |count| Options::new().threads(count)),
    )?;

    let (mut session, mut seen, endings) = (compiled.session(), 0, endings(&path));
    let (mut tokens, mut times) = (Vec::new(), Vec::new());
    while tokens.len() < arguments.tokens {
        let start = Instant::now();
        let token =
            choose(&step(&compiled, &mut session, &ids, seen)?, arguments.temperature)? as i64;
        times.push(start.elapsed().as_secs_f64() * 1e3);
        tokens.push(token);
        (seen, ids) = (seen + ids.len(), vec![token]);
        let Some(text) = &mut text else { continue };
        if endings.contains(&token) {
            break;
        }
        print!("{}", text.step(&[token as u32])?.unwrap_or_default());
        std::io::stdout().flush()?;
    }
    if let Some((prefill, others)) = times.split_first_mut().filter(|_| arguments.json) {
        others.sort_by(f64::total_cmp);
        let (median, compilations) = (others.get(others.len() / 2), compiled.compilations());
        print!(
            "{}",
            serde_json::json!({ "tokens": tokens, "prefill_ms": prefill, "token_ms": median, "compilations": compilations })
        );
    }
    println!();
    Ok(())
}

fn main() {
    if let Err(error) = generate(Arguments::parse()) {
        eprintln!("error: {error}");
        std::process::exit(1);
    }
}
