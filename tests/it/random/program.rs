//! A program in the making. Each call is run by the interpreter as it is added, so that its type and
//! its value are known, and one that is ill-typed or ill-conditioned is left out.

use std::collections::BTreeSet;
use std::fmt::{self, Write};
use std::rc::Rc;
use std::sync::LazyLock;

use tenon::{Array, Backend, DType, Error, Model, OptLevel, Options, Registry};
use tenon_relay::text::literal;

use super::rounding::{self, Rounding};

/// Keeps the interpreter quick.
const MOST_ELEMENTS: usize = 60_000;

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

pub fn parse(text: &str) -> Result<Model, Error> {
    Model::parse_with(text, &REGISTRY)
}

pub fn reference() -> Options {
    Options::new().backend(Backend::Interpreter).opt(OptLevel::None)
}

#[derive(PartialEq)]
pub enum Source {
    Input,
    Weight,
    Call(Rounding, String),
}

pub struct Node {
    pub number: usize,
    source: Source,
    pub operands: Vec<Value>,
    pub array: Array,
    /// How far each element may be off through rounding. Without it, the bits must be the same.
    pub slack: Option<Vec<f64>>,
}

/// A tensor of the program. It prints as the text that refers to it.
#[derive(Clone)]
pub struct Value(Rc<Node>);

impl std::ops::Deref for Value {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.source {
            Source::Weight if self.rank() == 0 => f.write_str(&literal(&self.array)),
            _ => write!(f, "%v{}", self.number),
        }
    }
}

impl Node {
    pub fn shape(&self) -> Vec<usize> {
        self.array.shape().to_vec()
    }

    pub fn rank(&self) -> usize {
        self.array.shape().len()
    }

    pub fn dtype(&self) -> DType {
        self.array.dtype()
    }

    pub fn call(&self) -> Option<(Rounding, &str)> {
        let Source::Call(rounding, text) = &self.source else { return None };
        Some((*rounding, text))
    }

    pub fn operator(&self) -> &str {
        self.call().and_then(|(_, text)| text.split('(').next()).unwrap_or_default()
    }

    pub fn admits(&self, found: &Array) -> Result<(), String> {
        rounding::admits(&self.array, self.slack.as_deref(), found)
            .map_err(|difference| format!("%v{}: {difference}", self.number))
    }
}

type Named = Vec<(String, Array)>;

/// How much of the equality of named extents is written. The compiler has to assume the rest.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Naming {
    #[default]
    Everywhere,
    /// Attributes have numbers.
    InInputs,
    /// Besides that, each input has names of its own.
    ForEachInput,
}

#[derive(Default)]
pub struct Program {
    pub values: Vec<Value>,
    pub results: Vec<Value>,
    /// The extents that are written as names. Such an extent is `<7>` in the text of a call.
    pub named: BTreeSet<usize>,
    pub naming: Naming,
    /// A call that reads an index out of range.
    pub failing_call: Option<Value>,
    /// It has special values where `--opt 2` is documented to treat them differently.
    pub spares_full_level: bool,
    /// The number of the next value.
    count: usize,
}

impl Program {
    fn node(
        &mut self,
        source: Source,
        operands: Vec<Value>,
        array: Array,
        slack: Option<Vec<f64>>,
    ) -> Value {
        self.count += 1;
        Value(Rc::new(Node { number: self.count, source, operands, array, slack }))
    }

    pub fn leaf(&mut self, source: Source, array: Array) -> Value {
        let value = self.node(source, Vec::new(), array, None);
        self.values.push(value.clone());
        value
    }

    /// The values that an expression reads, and the function of them that it is, if that has a type.
    fn function(&self, text: &str) -> Option<(Vec<Value>, Model)> {
        let numbers: Vec<usize> = text.split("%v").skip(1).map(leading_number).collect();
        let mut operands = self.values.clone();
        operands.retain(|value| numbers.contains(&value.number));
        let (parameters, body) =
            (declare(&operands, &BTreeSet::new()), spell(text, &BTreeSet::new()));
        Some((operands, parse(&format!("fn ({parameters}) {{ {body} }}")).ok()?))
    }

    /// Adds an expression that must have the value of `known`.
    pub fn restate(&mut self, known: &Value, text: String) -> Option<Value> {
        let (operands, _) = self.function(&text)?;
        let source = Source::Call(Rounding::Exact, text);
        let value = self.node(source, operands, known.array.clone(), known.slack.clone());
        self.values.push(value.clone());
        Some(value)
    }

    /// Adds one call, written in Relay text, whose result is a tensor.
    pub fn call(&mut self, rounding: Rounding, text: String) -> Option<Value> {
        let (operands, model) = self.function(&text)?;
        let size = model.outputs().first()?.ty.size().as_const();
        if size.is_some_and(|size| size as usize > MOST_ELEMENTS) {
            return None;
        }
        let compiled = model.compile(&reference()).ok()?;
        let arrays: Vec<Array> = operands.iter().map(|operand| operand.array.clone()).collect();
        let array = match compiled.run(&arrays) {
            Ok(mut results) => results.pop()?,
            Err(fault) => {
                if fault.to_string().contains("out of range for an axis") {
                    let unknown = Array::scalar(false);
                    self.failing_call =
                        Some(self.node(Source::Call(rounding, text), operands, unknown, None));
                }
                return None;
            }
        };
        // A score that overflows to NaN in one order and not in another would be hidden as a 0.
        if text.contains("zero_for_nan=True") && arrays[..2].iter().any(rounding::has_huge_values) {
            return None;
        }
        let run = |arrays: &[Array]| compiled.run(arrays).ok()?.pop();
        let slack = rounding::slack(rounding, &operands, &array, &run).ok()?;
        self.spares_full_level |=
            ["conv", "zero_for_nan=True"].iter().any(|word| text.contains(word))
                && arrays.iter().any(rounding::has_special_values);
        // A product of a product may be regrouped, and an infinite value may meet a weight of 0.
        self.spares_full_level |= ["matmul", "dense"].iter().any(|word| text.contains(word))
            && operands.iter().any(|x| x.call().is_some())
            && arrays.iter().any(rounding::has_infinity);
        // So may a sum of products, from which a common operand is taken out.
        let is_product = |x: &Value| {
            x.call().is_some() && ["matmul", "dense"].iter().any(|word| x.operator().contains(word))
        };
        self.spares_full_level |= ["add(", "subtract("].iter().any(|word| text.starts_with(word))
            && operands.iter().all(is_product)
            && arrays.iter().any(rounding::has_infinity);
        self.spares_full_level |=
            text.contains("attention") && arrays.iter().any(rounding::has_infinity);
        self.spares_full_level |= rounding::may_overflow(&arrays, &array);
        let value = self.node(Source::Call(rounding, text), operands, array, slack);
        self.values.push(value.clone());
        Some(value)
    }

    pub fn calls(&self) -> impl Iterator<Item = Value> {
        self.values.iter().filter(|value| value.call().is_some()).cloned()
    }

    /// The last result, and each earlier one that it does not read. Some of the others too, so that
    /// a value is both a result and an operand.
    pub fn ends(&self) -> Vec<Value> {
        let is_read = |result: &&Value| {
            self.results.iter().any(|other| {
                other.number != result.number
                    && needed(std::slice::from_ref(other)).iter().any(|x| x.number == result.number)
            })
        };
        self.results
            .iter()
            .filter(|result| result.number % 5 == 0 || !is_read(result))
            .cloned()
            .collect()
    }

    /// The text that computes `results`, its inputs, and its weights.
    pub fn text(&self, results: &[Value], with_names: bool) -> (String, Named, Named) {
        let values = needed(results);
        let having = |source: Source| -> Vec<Value> {
            values.iter().filter(|value| value.source == source).cloned().collect()
        };
        let (inputs, weights) = (having(Source::Input), having(Source::Weight));
        let mut named = self.named.clone();
        named.retain(|extent| {
            with_names && inputs.iter().any(|input| input.shape().contains(extent))
        });
        let declared = |input: &Value| {
            let own = |extent| Some(format!(" n{extent}_{}", input.number));
            let text = declare(std::slice::from_ref(input), &named).replace('(', "( ");
            if self.naming == Naming::ForEachInput {
                replace_numbered(&text, " n", own)
            } else {
                text
            }
        };
        let mut parameters: Vec<String> = inputs.iter().map(declared).collect();
        parameters.extend((!weights.is_empty()).then(|| declare(&weights, &BTreeSet::new())));
        named.retain(|_| self.naming == Naming::Everywhere);
        let mut text = format!("fn ({}) {{\n", parameters.join(", "));
        for value in &values {
            if let Some((_, call)) = value.call() {
                writeln!(text, "  let {value} = {};", spell(call, &named)).unwrap();
            }
        }
        let results: String = results.iter().map(|result| format!("{result},")).collect();
        writeln!(text, "  ({results})\n}}").unwrap();
        let arrays = |values: Vec<Value>| -> Named {
            values.iter().map(|value| (format!("v{}", value.number), value.array.clone())).collect()
        };
        (text, arrays(inputs), arrays(weights))
    }
}

/// `results` and all that they read, in order.
pub fn needed(results: &[Value]) -> Vec<Value> {
    let (mut found, mut pending) = (std::collections::BTreeMap::new(), results.to_vec());
    while let Some(value) = pending.pop() {
        if found.insert(value.number, value.clone()).is_none() {
            pending.extend(value.operands.iter().cloned());
        }
    }
    found.into_values().collect()
}

fn leading_number(text: &str) -> usize {
    text.split(|c: char| !c.is_ascii_digit()).next().and_then(|digits| digits.parse().ok()).unwrap()
}

/// Extents, as the text of a call has them.
pub fn extents(shape: &[usize]) -> String {
    shape.iter().map(|extent| format!("<{extent}>")).collect::<Vec<_>>().join(", ")
}

/// The text with each `prefix` that a number follows, and that number, replaced where `by` gives something.
fn replace_numbered(text: &str, prefix: &str, by: impl Fn(usize) -> Option<String>) -> String {
    let mut parts = text.split(prefix);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |done, part| {
        let rest = part.trim_start_matches(|c: char| c.is_ascii_digit());
        match part[..part.len() - rest.len()].parse().ok().and_then(&by) {
            Some(replacement) => done + &replacement + rest,
            None => done + prefix + part,
        }
    })
}

/// The text with other names for some values.
pub fn renamed(text: &str, name: impl Fn(usize) -> Option<String>) -> String {
    replace_numbered(text, "%v", name)
}

/// The text with a name or a number for each marked extent.
fn spell(text: &str, named: &BTreeSet<usize>) -> String {
    let extent = |n| Some(if named.contains(&n) { format!("n{n}") } else { n.to_string() });
    replace_numbered(text, "<", extent).replace('>', "")
}

fn declare(values: &[Value], named: &BTreeSet<usize>) -> String {
    let declared =
        |x: &Value| format!("%v{}: Tensor[({}), {}]", x.number, extents(&x.shape()), x.dtype());
    spell(&values.iter().map(declared).collect::<Vec<_>>().join(", "), named)
}
