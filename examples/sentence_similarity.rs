//! Compares sentences by their MiniLM embeddings.
//!
//! It needs `onnx/model.onnx` and `vocab.txt` of `Xenova/all-MiniLM-L6-v2` on Hugging Face:
//!
//! ```sh
//! hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt --local-dir minilm
//! cargo run --release --example sentence_similarity -- minilm "A cat naps." "The kitten sleeps." "Rates rose."
//! ```
//!
//! The tokeniser here is enough for English without accents. The `tokenizers` crate has the whole one.

use std::collections::HashMap;
use std::error::Error;
use std::path::PathBuf;

use tenon::{Array, Compiled, Model, Options};

/// The model has this many positions.
const MOST_TOKENS: usize = 512;

/// WordPiece: each word is cut into the longest pieces that the vocabulary has.
fn tokens(sentence: &str, vocabulary: &HashMap<&str, i64>) -> Vec<i64> {
    let spaced = |c: char| {
        if c.is_ascii_punctuation() { format!(" {c} ") } else { c.to_lowercase().collect() }
    };
    let pieces = |word: &str| {
        let (mut ids, mut start) = (Vec::new(), 0);
        while start < word.len() {
            let piece = |end| {
                Some(format!("{}{}", if start == 0 { "" } else { "##" }, word.get(start..end)?))
            };
            let (end, id) = (start + 1..=word.len())
                .rev()
                .find_map(|end| Some((end, vocabulary.get(&*piece(end)?)?)))?;
            ids.push(*id);
            start = end;
        }
        Some(ids)
    };
    let text: String = sentence.chars().map(spaced).collect();
    let words =
        text.split_whitespace().flat_map(|word| pieces(word).unwrap_or(vec![vocabulary["[UNK]"]]));
    [vocabulary["[CLS]"]]
        .into_iter()
        .chain(words.take(MOST_TOKENS - 2))
        .chain([vocabulary["[SEP]"]])
        .collect()
}

/// The mean of the tokens' vectors, scaled to length 1.
fn embedding(model: &Compiled, ids: Vec<i64>) -> Result<ndarray::Array1<f32>, Box<dyn Error>> {
    let (shape, length) = ([1, ids.len()], ids.len());
    let results = model.run_named([
        ("input_ids", Array::from_vec(&shape, ids)?),
        ("attention_mask", Array::from_vec(&shape, vec![1i64; length])?),
        ("token_type_ids", Array::from_vec(&shape, vec![0i64; length])?),
    ])?;
    let vectors = results[0].to_ndarray::<f32>()?.into_dimensionality::<ndarray::Ix3>()?;
    let sum = vectors.sum_axis(ndarray::Axis(1)).row(0).to_owned();
    Ok(&sum / sum.dot(&sum).sqrt())
}

fn main() -> Result<(), Box<dyn Error>> {
    const USAGE: &str = "usage: sentence_similarity FOLDER SENTENCE OTHER...";
    let mut arguments = std::env::args().skip(1);
    let (folder, first) =
        (PathBuf::from(arguments.next().ok_or(USAGE)?), arguments.next().ok_or(USAGE)?);
    let words = std::fs::read_to_string(folder.join("vocab.txt"))?;
    let vocabulary = words.lines().zip(0..).collect();
    let model = Model::load(folder.join("onnx/model.onnx"))?.compile(&Options::new())?;

    let reference = embedding(&model, tokens(&first, &vocabulary))?;
    for sentence in arguments {
        println!(
            "{:.3}  {sentence}",
            reference.dot(&embedding(&model, tokens(&sentence, &vocabulary))?)
        );
    }
    Ok(())
}
