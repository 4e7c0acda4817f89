//! The operators that need the text of strings. No kernel can do them, so they run on the host.
//!
//! The first operand of each is the key of the run's [table](crate::strings). It is an input of the
//! model, which keeps such a call from being evaluated before there is a run.

use std::borrow::Cow;
use std::collections::HashSet;

use tenon_relay::HostFunction;
use tenon_relay::ops::prelude::*;
use tenon_te::Array;

use crate::pattern::Pattern;
use crate::strings::{StringTable, string_tensor, with_table};

type Results = Result<Vec<Array>, String>;

fn on_host(
    work: impl Fn(&mut StringTable, &[Array]) -> Results + Send + Sync + 'static,
) -> Option<HostFunction> {
    Some(Box::new(move |operands| with_table(&operands[0], |table| work(table, &operands[1..]))))
}

/// The type of a result with an element for each string of the second operand.
fn for_each_string(solver: &mut Solver, dtype: DType) -> Result<TensorType, TypeError> {
    Ok(solver.tensor_where(1, "a tensor of strings", |x| x.dtype == DType::Str)?.with_dtype(dtype))
}

fn shaped<T: te::Element>(
    like: &Array,
    elements: impl Iterator<Item = T>,
) -> Result<Array, String> {
    Array::from_vec(like.shape(), elements.collect()).map_err(|fault| fault.to_string())
}

attributes! {
    /// Each string followed by the one at its place in another tensor.
    pub struct Join = "strings.join" {}
}

impl Operator for Join {
    fn relation(&self, solver: &mut Solver) -> Related {
        let (first, second) = (for_each_string(solver, DType::Str)?, solver.tensor(2)?);
        solver.same_dtype(&first, second)?;
        solver.unify_shapes(&first.shape, &second.shape, "the two shapes")?;
        Ok(first.into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        on_host(|table, operands| {
            let pairs = table.texts(&operands[0])?.into_iter().zip(table.texts(&operands[1])?);
            let joined = pairs.map(|(first, second)| table.number([first, second].concat()));
            Ok(vec![string_tensor(operands[0].shape(), joined.collect())])
        })
    }
}

attributes! {
    /// Whether the whole of each string matches a regular expression.
    pub struct FullMatch = "strings.full_match" {
        /// The expression.
        pattern: String,
    }
}

impl Operator for FullMatch {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(for_each_string(solver, DType::Bool)?.into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        let pattern = Pattern::new(&self.pattern);
        on_host(move |table, operands| {
            let (pattern, texts) = (pattern.as_ref()?, table.texts(&operands[0])?);
            Ok(vec![shaped(&operands[0], texts.iter().map(|text| pattern.matches_all_of(text)))?])
        })
    }
}

keywords! {
    /// What is done to letters.
    pub enum Case { Keep = "keep", Lower = "lower", Upper = "upper" }
}

impl Case {
    /// Each letter is changed by itself, and to one letter, as C's locales do it.
    fn apply(self, text: &str, only_ascii: bool) -> Cow<'_, str> {
        let upper = |letter: char| {
            let mut capitals = letter.to_uppercase();
            capitals.next().filter(|_| capitals.next().is_none()).unwrap_or(letter)
        };
        match (self, only_ascii || text.is_ascii()) {
            (Case::Keep, _) => text.into(),
            (Case::Lower, true) => text.to_ascii_lowercase().into(),
            (Case::Upper, true) => text.to_ascii_uppercase().into(),
            (Case::Lower, false) => {
                text.chars().flat_map(|own| own.to_lowercase().next()).collect()
            }
            (Case::Upper, false) => text.chars().map(upper).collect(),
        }
    }
}

attributes! {
    /// A pair: each string in another case, and whether it is none of some words.
    pub struct Normalize = "strings.normalize" {
        /// The case of the results.
        case: Case,
        /// The words.
        stop_words: Vec<String>,
        /// The case in which strings are compared with them.
        compared_in: Case,
        /// Whether only the letters of ASCII have a case.
        only_ascii: bool,
    }
}

impl Operator for Normalize {
    fn relation(&self, solver: &mut Solver) -> Related {
        let strings = for_each_string(solver, DType::Str)?;
        Ok(Type::tuple([strings.clone(), strings.with_dtype(DType::Bool)]))
    }

    fn on_host(&self) -> Option<HostFunction> {
        let Self { case, compared_in, only_ascii, .. } = *self;
        let compared = |word: &String| compared_in.apply(word, only_ascii).into_owned();
        let stop_words: HashSet<String> = self.stop_words.iter().map(compared).collect();
        on_host(move |table, operands| {
            let texts = table.texts(&operands[0])?;
            let changed = texts.iter().map(|text| table.number(case.apply(text, only_ascii)));
            let stays = texts.iter().map(|text| {
                stop_words.is_empty() || !stop_words.contains(&*compared_in.apply(text, only_ascii))
            });
            Ok(vec![
                string_tensor(operands[0].shape(), changed.collect()),
                shaped(&operands[0], stays)?,
            ])
        })
    }
}

/// A pair of `int64` tensors: the place of each string's list among the run's, and its length.
fn lists_type(solver: &mut Solver) -> Related {
    let places = for_each_string(solver, DType::I64)?;
    Ok(Type::tuple([places.clone(), places]))
}

fn lists(table: &mut StringTable, strings: &Array, parts: impl Fn(&str) -> Vec<&str>) -> Results {
    let first = table.lists.len();
    for text in table.texts(strings)? {
        let list = parts(&text).into_iter().map(|part| table.number(part)).collect();
        table.lists.push(list);
    }
    let places = (first..table.lists.len()).map(|place| place as i64);
    let lengths = table.lists[first..].iter().map(|list| list.len() as i64);
    Ok(vec![shaped(strings, places)?, shaped(strings, lengths)?])
}

attributes! {
    /// The lists of the parts between a delimiter, for [`Spread`].
    pub struct Split = "strings.split" {
        /// If it is empty, any run of white space.
        delimiter: String,
        /// The most cuts in one string.
        most_cuts: i64,
    }
}

impl Split {
    fn parts<'t>(&self, text: &'t str) -> Vec<&'t str> {
        let most = usize::try_from(self.most_cuts).unwrap_or(usize::MAX).saturating_add(1);
        if !self.delimiter.is_empty() {
            return text.splitn(most, &self.delimiter).collect();
        }
        let (mut parts, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let cut = rest.split_once(char::is_whitespace).filter(|_| parts.len() + 1 < most);
            let (part, after) = cut.unwrap_or((rest, ""));
            parts.push(part);
            rest = after.trim_start();
        }
        parts
    }
}

impl Operator for Split {
    fn relation(&self, solver: &mut Solver) -> Related {
        lists_type(solver)
    }

    fn on_host(&self) -> Option<HostFunction> {
        let split = self.clone();
        on_host(move |table, operands| lists(table, &operands[0], |text| split.parts(text)))
    }
}

attributes! {
    /// The lists of the tokens that regular expressions find, for [`Spread`].
    pub struct Tokenize = "strings.tokenize" {
        /// The expressions, which are applied one after another.
        patterns: Vec<String>,
        /// Whether they match what lies between tokens.
        separates: bool,
        /// The fewest characters in a token.
        shortest: i64,
        /// Whether each list gets a mark at its start and at its end.
        marks: bool,
    }
}

impl Tokenize {
    fn tokens<'t>(&self, pattern: &Pattern, text: &'t str) -> Vec<&'t str> {
        let shortest = self.shortest as usize;
        if !self.separates {
            return pattern.matches(text, shortest).into_iter().map(|span| &text[span]).collect();
        }
        let separators = pattern.matches(text, 1);
        let starts = [0].into_iter().chain(separators.iter().map(|span| span.end));
        let ends = separators.iter().map(|span| span.start).chain([text.len()]);
        let between = starts.zip(ends).map(|(start, end)| &text[start..end]);
        between.filter(|token| token.chars().count() >= shortest).collect()
    }
}

impl Operator for Tokenize {
    fn relation(&self, solver: &mut Solver) -> Related {
        lists_type(solver)
    }

    fn on_host(&self) -> Option<HostFunction> {
        let patterns: Result<Vec<_>, _> =
            self.patterns.iter().map(|own| Pattern::new(own)).collect();
        let own = self.clone();
        on_host(move |table, operands| {
            let patterns = patterns.as_ref()?;
            lists(table, &operands[0], |text| {
                let mut tokens = vec![text];
                for pattern in patterns {
                    tokens = tokens.iter().flat_map(|token| own.tokens(pattern, token)).collect();
                }
                if own.marks { [&["\u{2}"], &tokens[..], &["\u{3}"]].concat() } else { tokens }
            })
        })
    }
}

attributes! {
    /// Lays lists of strings along a new last axis. The third operand has the extent of that.
    pub struct Spread = "strings.spread" {
        /// What follows the end of a list.
        padding: String,
    }
}

impl Operator for Spread {
    fn relation(&self, solver: &mut Solver) -> Related {
        let shape = [&solver.tensor(1)?.shape[..], &solver.tensor_of_rank(2, 1)?.shape].concat();
        Ok(TensorType::new(shape, DType::Str).into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        let padding = self.padding.clone();
        on_host(move |table, operands| {
            let (padding, width, mut numbers) =
                (table.number(&*padding), operands[1].len(), Vec::new());
            let size = operands[0].len().saturating_mul(width);
            numbers
                .try_reserve_exact(size)
                .map_err(|_| format!("there is no memory for {size} strings"))?;
            for place in operands[0].scalars() {
                let list =
                    table.lists.get(place.to_i64() as usize).ok_or("there is no such list")?;
                numbers.extend(list.iter().copied().chain(std::iter::repeat(padding)).take(width));
            }
            Ok(vec![string_tensor(&[operands[0].shape(), &[width]].concat(), numbers)])
        })
    }
}

attributes! {
    /// The number that each string spells.
    pub struct Parse = "strings.parse" {
        /// Its type.
        dtype: DType,
    }
}

impl Operator for Parse {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(for_each_string(solver, self.dtype)?.into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        let dtype = self.dtype;
        let number = move |text: &str| {
            let digits = text.trim();
            let exact = match dtype {
                DType::F32 => digits.parse::<f32>().ok().map(Scalar::from),
                _ if dtype.is_int() => {
                    digits.parse::<i128>().ok().map(|own| Scalar::from(own as i64))
                }
                _ => None,
            };
            exact
                .or_else(|| digits.parse::<f64>().ok().map(Scalar::from))
                .ok_or_else(|| format!("{text:?} is not a number"))
        };
        on_host(move |table, operands| {
            let numbers: Result<Vec<_>, _> =
                table.texts(&operands[0])?.iter().map(|text| number(text)).collect();
            let numbers = numbers?;
            let array = Array::from_fn(dtype, operands[0].shape(), |position| numbers[position]);
            Ok(vec![array.map_err(|fault| fault.to_string())?])
        })
    }
}

attributes! {
    /// Each number as the shortest plain text that reads back to it.
    pub struct Format = "strings.format" {}
}

impl Operator for Format {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor(1)?.with_dtype(DType::Str).into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        let text = |number: Scalar| match number.dtype().arithmetic() {
            DType::F32 => number.get::<f32>().to_string().replace("inf", "INF"),
            DType::F64 => number.to_f64().to_string().replace("inf", "INF"),
            DType::Bool => number.to_i64().to_string(),
            _ => number.to_string(),
        };
        on_host(move |table, operands| {
            let numbers = operands[0].scalars().map(|number| table.number(text(number)));
            Ok(vec![string_tensor(operands[0].shape(), numbers.collect())])
        })
    }
}

attributes! {
    /// For each string, how many others of the tensor come before it, as `int64`.
    pub struct Order = "strings.order" {}
}

impl Operator for Order {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(for_each_string(solver, DType::I64)?.into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        on_host(|table, operands| {
            let texts = table.texts(&operands[0])?;
            let mut sorted = texts.clone();
            sorted.sort_unstable();
            let ranks =
                texts.iter().map(|text| sorted.partition_point(|other| other < text) as i64);
            Ok(vec![shaped(&operands[0], ranks)?])
        })
    }
}

attributes! {
    /// The 32-bit MurmurHash3 of each string's text, or of each number's bytes, as `uint32`.
    pub struct Hash = "strings.hash" {
        /// Its low 32 bits start the hash.
        seed: i64,
    }
}

fn murmur3(bytes: &[u8], seed: u32) -> u32 {
    let mut hash = seed;
    for block in bytes.chunks(4) {
        let word = block.iter().rev().fold(0, |word, &byte| word << 8 | u32::from(byte));
        hash ^= word.wrapping_mul(0xcc9e_2d51).rotate_left(15).wrapping_mul(0x1b87_3593);
        if block.len() == 4 {
            hash = hash.rotate_left(13).wrapping_mul(5).wrapping_add(0xe654_6b64);
        }
    }
    let mixed =
        |hash: u32, (shift, factor): (u32, u32)| (hash ^ hash >> shift).wrapping_mul(factor);
    [(16, 0x85eb_ca6b), (13, 0xc2b2_ae35), (16, 1)]
        .into_iter()
        .fold(hash ^ bytes.len() as u32, mixed)
}

impl Operator for Hash {
    fn relation(&self, solver: &mut Solver) -> Related {
        Ok(solver.tensor(1)?.with_dtype(DType::U32).into())
    }

    fn on_host(&self) -> Option<HostFunction> {
        let seed = self.seed as u32;
        on_host(move |table, operands| {
            let x = &operands[0];
            Ok(vec![match x.dtype() {
                DType::Str => {
                    shaped(x, table.texts(x)?.iter().map(|text| murmur3(text.as_bytes(), seed)))?
                }
                dtype => {
                    shaped(x, x.bytes().chunks(dtype.size()).map(|bytes| murmur3(bytes, seed)))?
                }
            }])
        })
    }
}
