//! One operator, as its translation sees it.

use std::fmt::Display;

use tenon_tensor::{Array, DType};

use crate::blob::Blob;
use crate::graph::Graph;
use crate::net::{Argument, Operator};

pub(crate) struct Call<'g> {
    pub graph: &'g Graph<'g>,
    pub operator: &'g Operator,
    pub inputs: Vec<Blob<'g>>,
    /// For each output, whether it is used.
    pub wanted: &'g [bool],
}

/// Caffe2's element types, with their codes.
const TYPES: [(i64, &str, DType); 10] = [
    (1, "FLOAT", DType::F32),
    (2, "INT32", DType::I32),
    (5, "BOOL", DType::Bool),
    (6, "UINT8", DType::U8),
    (7, "INT8", DType::I8),
    (8, "UINT16", DType::U16),
    (9, "INT16", DType::I16),
    (10, "INT64", DType::I64),
    (12, "FLOAT16", DType::F16),
    (13, "DOUBLE", DType::F64),
];

impl<'g> Call<'g> {
    /// Records a fault, and gives a stand-in for the result.
    pub fn fail(&self, cause: impl Display) -> Blob<'g> {
        self.graph.fail(cause.to_string());
        Blob::absent(self.graph)
    }

    pub fn require(&self, holds: bool, cause: impl Display) {
        if !holds {
            self.fail(cause);
        }
    }

    pub fn input(&self, position: usize) -> Blob<'g> {
        self.optional(position).unwrap_or_else(|| self.fail(format!("it lacks input {position}")))
    }

    pub fn optional(&self, position: usize) -> Option<Blob<'g>> {
        self.inputs.get(position).copied()
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> [Blob<'g>; N] {
        std::array::from_fn(|position| self.input(position))
    }

    /// The integers of an input that decides an axis or a rank.
    pub fn constant_input(&self, position: usize) -> Option<Vec<i64>> {
        let known = self.optional(position)?.integers();
        self.require(
            known.is_some(),
            format_args!("its input {position} must be constant integers"),
        );
        known
    }

    /// Whether any output after the first is used.
    pub fn wants_more(&self) -> bool {
        self.wanted.iter().skip(1).any(|&wanted| wanted)
    }

    pub fn constant(&self, value: Array) -> Blob<'g> {
        Blob::constant(self.graph, value)
    }

    /// A constant that is named after the operator's result.
    pub fn weight(&self, value: Array) -> Blob<'g> {
        Blob::weight(self.graph, &self.operator.outputs[0], value)
    }

    pub fn list(&self, items: impl IntoIterator<Item = i64>) -> Blob<'g> {
        Blob::absent(self.graph).list(items)
    }

    pub fn has(&self, name: &str) -> bool {
        self.operator.argument(name).is_some()
    }

    /// An argument that `convert` takes, or else is not what is `expected`.
    pub fn argument<T>(
        &self,
        name: &str,
        expected: &str,
        convert: impl FnOnce(&'g Argument) -> Option<T>,
    ) -> Option<T> {
        let mut all = self.operator.arguments.iter().filter(|(own, _)| own == name);
        let (_, first) = all.next()?;
        self.require(
            all.all(|(_, other)| other == first),
            format_args!("its argument {name:?} has two values"),
        );
        let value = convert(first);
        self.require(value.is_some(), format_args!("its argument {name:?} must be {expected}"));
        value
    }

    /// An argument that has no default.
    pub fn required<T: Default>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Option<T>,
    ) -> T {
        self.require(self.has(name), format_args!("its argument {name:?} is missing"));
        read(self, name).unwrap_or_default()
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        self.argument(name, "an integer", |own| match own {
            Argument::Int(value) => Some(*value),
            _ => None,
        })
    }

    /// An integer that counts something, and so must be positive.
    pub fn count(&self, name: &str) -> Option<i64> {
        self.argument(name, "a positive integer of 32 bits", |own| match own {
            Argument::Int(value @ 1..=0x7fff_ffff) => Some(*value),
            _ => None,
        })
    }

    /// Whether an argument that defaults to 0 is set.
    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    pub fn float(&self, name: &str) -> Option<f32> {
        self.argument(name, "a float", |own| match own {
            Argument::Float(value) => Some(*value),
            Argument::Int(value) => Some(*value as f32),
            _ => None,
        })
    }

    pub fn float_or(&self, name: &str, default: f32) -> f32 {
        self.float(name).unwrap_or(default)
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        self.argument(name, "a list of integers", |own| match own {
            Argument::Ints(values) => Some(values.clone()),
            Argument::EmptyList => Some(Vec::new()),
            _ => None,
        })
    }

    pub fn floats(&self, name: &str) -> Option<Array> {
        self.argument(name, "a list of floats", |own| match own {
            Argument::Floats(values) => Some(values.clone()),
            Argument::EmptyList => Some(Array::vector(Vec::<f32>::new())),
            _ => None,
        })
    }

    /// A string that is one of these.
    pub fn choice(&self, name: &str, words: &[&'static str]) -> Option<&'static str> {
        self.argument(name, &format!("one of {words:?}"), |own| match own {
            Argument::Text(text) => words.iter().copied().find(|word| word.as_bytes() == text),
            _ => None,
        })
    }

    /// An element type, by its code or its name.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        self.argument(name, "a type of numbers or booleans", |own| {
            let found = TYPES.into_iter().find(|(code, word, _)| match own {
                Argument::Int(value) => value == code,
                Argument::Text(text) => text.eq_ignore_ascii_case(word.as_bytes()),
                _ => false,
            });
            found.map(|(.., dtype)| dtype)
        })
    }

    /// The axis of `x` that an argument names.
    pub fn axis(&self, x: Blob, name: &str, default: i64) -> i64 {
        x.axis(self.int(name).unwrap_or(default))
    }

    pub fn has_channels_last(&self) -> bool {
        self.choice("order", &["NCHW", "NHWC", "nchw", "nhwc"])
            .is_some_and(|order| order.eq_ignore_ascii_case("NHWC"))
    }

    pub fn channel_axis(&self, x: Blob) -> i64 {
        self.require(x.rank() >= 2, format_args!("{} has no axis of channels", x.ty()));
        if self.has_channels_last() { x.rank() - 1 } else { 1 }
    }

    /// An image or a filter in the operator's order, in ONNX's.
    pub fn channels_first(&self, x: Blob<'g>) -> Blob<'g> {
        match self.channel_axis(x) {
            1 => x,
            last => x.transpose([0, last].into_iter().chain(1..last)),
        }
    }

    /// An image in ONNX's order, in the operator's.
    pub fn own_order(&self, x: Blob<'g>) -> Blob<'g> {
        match self.channel_axis(x) {
            1 => x,
            last => x.transpose([0].into_iter().chain(2..=last).chain([1])),
        }
    }

    /// Refuses shapes that Caffe2 needs to be equal, and that ONNX might broadcast.
    pub fn require_same_shape(&self, a: Blob, b: Blob) {
        let agrees = |axis| a.extent(axis).zip(b.extent(axis)).is_none_or(|(a, b)| a == b);
        self.require(
            a.rank() == b.rank() && (0..a.rank()).all(agrees),
            format_args!("{} and {} must have one shape", a.ty(), b.ty()),
        );
    }

    /// `x`, which has a value for each of the `count` things that `what` names, as a vector.
    pub fn one_for_each(&self, what: &str, count: Option<i64>, x: Blob<'g>) -> Blob<'g> {
        if let Some((count, found)) = count.zip(x.count(0..x.rank())) {
            let cause = format_args!("there are {count} {what}, but {found} values for them");
            self.require(count == found, cause);
        }
        x.vector()
    }
}
