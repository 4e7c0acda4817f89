//! One node, as its converter sees it.
//!
//! Like a [`Value`]'s methods, the accessors record a fault in the builder and return a stand-in,
//! so that a converter reads as the operator's definition and not as a list of checks.

use std::cell::Cell;

use tenon_relay::limits::MAX_ELEMENTS;
use tenon_relay::{Dim, Op, SharedBuilder, TypeError, Value};
use tenon_te::{Array, DType};

use crate::error::Fault;
use crate::item::Item;
use crate::proto::{AttributeProto, GraphProto, NodeProto, attribute_type};
use crate::scope::Scope;
use crate::strings::string_tensor;
use crate::{storage, tensor};

pub(crate) struct Node<'f> {
    pub builder: &'f SharedBuilder,
    pub scope: &'f Scope<'f>,
    /// The version of the operator's domain.
    pub opset: i64,
    pub proto: &'f NodeProto,
    /// Each with whether the converter has asked for it.
    inputs: Vec<(Item, Cell<bool>)>,
    pub attributes: Vec<(&'f str, &'f AttributeProto)>,
}

impl<'f> Node<'f> {
    pub fn new(
        scope: &'f Scope<'f>,
        proto: &'f NodeProto,
        opset: i64,
        inputs: Vec<Item>,
        attributes: Vec<(&'f str, &'f AttributeProto)>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|item| (item, Cell::new(false))).collect();
        Self { builder: scope.importer.builder, scope, opset, proto, inputs, attributes }
    }

    pub fn label(&self) -> &str {
        self.proto.label()
    }

    pub fn fail(&self, message: String) {
        self.builder.fail(TypeError::Invalid(message));
    }

    /// An operand that the converter never looked at would be silently ignored.
    pub fn require_all_inputs_read(&self) -> Result<(), Fault> {
        match self
            .inputs
            .iter()
            .position(|(item, read)| !read.get() && !matches!(item, Item::Nothing))
        {
            Some(position) => Err(Fault::Here(format!("its input {position} is not supported"))),
            None => Ok(()),
        }
    }

    pub fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub fn output_count(&self) -> usize {
        self.proto.output.len()
    }

    /// Whether the graph names this output.
    pub fn wants(&self, output: usize) -> bool {
        self.proto.output.get(output).is_some_and(|name| !name.is_empty())
    }

    pub fn item(&self, position: usize) -> Item {
        self.inputs.get(position).map_or(Item::Nothing, |(item, read)| {
            read.set(true);
            item.clone()
        })
    }

    pub fn optional(&self, position: usize) -> Option<Value<'f>> {
        match self.item(position) {
            Item::Tensor(id) => Some(self.builder.value(id)),
            Item::Nothing => None,
            Item::Map(..) => {
                self.fail(format!("its input {position} must be a tensor, but is a map"));
                None
            }
            Item::Sequence(_) | Item::Packed(_) | Item::Maps(..) | Item::Cases(..) => {
                self.fail(format!("its input {position} must be a tensor, but is a sequence"));
                None
            }
        }
    }

    pub fn input(&self, position: usize) -> Value<'f> {
        self.optional(position).unwrap_or_else(|| {
            self.fail(format!("its input {position} is missing"));
            self.builder.scalar(DType::F32, 0.0)
        })
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(&self) -> [Value<'f>; N] {
        std::array::from_fn(|position| self.input(position))
    }

    /// Every input from `first` on.
    pub fn inputs_from(&self, first: usize) -> Vec<Value<'f>> {
        (first..self.inputs.len()).map(|position| self.input(position)).collect()
    }

    /// The value of an operand, which decides an axis or a rank.
    pub fn demand(&self, value: Value) -> Result<Array, Fault> {
        self.scope.importer.demand(value, self.label())
    }

    /// The integers in such an operand.
    pub fn demand_integers(&self, value: Value) -> Result<Vec<i64>, Fault> {
        Ok(self.demand(value)?.scalars().map(|element| element.to_i64()).collect())
    }

    /// The one integer in such an operand.
    pub fn demand_integer(&self, value: Value) -> Result<i64, Fault> {
        Ok(self.demand(value.reshape(&[]))?.get(0).to_i64())
    }

    /// Integers as `int64`, of which one outside `0..end` is an error. It names them as `what`.
    pub fn below(&self, what: &str, values: Value<'f>, end: &Dim) -> Value<'f> {
        self.scope.importer.below(what, self.label(), values, end)
    }

    /// The length that an operand states, which cannot be 0.
    pub fn positive_length(&self, what: &str, stated: Value<'f>) -> Dim {
        let stated = stated.cast(DType::I64);
        let Some(known) = stated.known().and_then(|known| known.dims()?.pop()) else {
            return (self.below(&format!("{what} - 1"), stated - 1, &MAX_ELEMENTS.into()) + 1)
                .to_dim();
        };
        if known.as_const().is_some_and(|length| length < 1) {
            self.fail(format!("{what} must be positive, but is {known}"));
        }
        stated.to_dim()
    }

    /// A list whose length is a number, as it must be to decide a rank.
    pub fn with_known_length(&self, list: Value<'f>) -> Result<Value<'f>, Fault> {
        if list.size().as_const().is_some() {
            return Ok(list);
        }
        Ok(list.reshape(&[self.demand_integer(self.builder.dim(&list.size()))?.into()]))
    }

    /// The extents that an input lists.
    pub fn shape_in(&self, position: usize) -> Result<Vec<Dim>, Fault> {
        Ok(self.with_known_length(self.input(position))?.to_shape())
    }

    /// A list that older opsets give as an attribute, and newer ones as an input.
    pub fn list(&self, attribute: &str, input: usize) -> Option<Value<'f>> {
        let listed = self.ints(attribute).map(|list| self.builder.constant(Array::vector(list)));
        listed.or_else(|| self.optional(input))
    }

    /// Such a list, when it is of axes.
    pub fn demand_list(&self, attribute: &str, input: usize) -> Result<Option<Vec<i64>>, Fault> {
        match self.list(attribute, input) {
            Some(list) if list.size() == 0.into() => Ok(Some(Vec::new())),
            Some(list) if list.size() == Dim::ONE && self.scope.importer.varies(list) => {
                Err(Fault::VaryingAxis(input))
            }
            list => list.map(|list| self.demand_integers(list)).transpose(),
        }
    }

    /// The one axis that an input names.
    pub fn demand_axis(&self, input: usize) -> Result<i64, Fault> {
        match self.input(input) {
            axis if self.scope.importer.varies(axis) => Err(Fault::VaryingAxis(input)),
            axis => self.demand_integer(axis),
        }
    }

    fn attribute(&self, name: &str, kind: i32, expected: &str) -> Option<&'f AttributeProto> {
        let &(_, attribute) = self.attributes.iter().find(|(own, _)| *own == name)?;
        if ![kind, attribute_type::UNDEFINED].contains(&attribute.r#type) {
            self.fail(format!("its attribute {name:?} must be {expected}"));
        }
        Some(attribute)
    }

    /// The value of an attribute that has no default.
    pub fn required<T>(
        &self,
        name: &str,
        read: impl FnOnce(&Self, &str) -> Option<T>,
    ) -> Result<T, Fault> {
        read(self, name).ok_or_else(|| Fault::Here(format!("its attribute {name:?} is missing")))
    }

    pub fn int(&self, name: &str) -> Option<i64> {
        Some(self.attribute(name, attribute_type::INT, "an integer")?.i)
    }

    /// An integer that counts something, and so must be positive.
    pub fn count(&self, name: &str) -> Option<i64> {
        let count = self.int(name)?;
        let valid = count.clamp(1, i32::MAX.into());
        if count != valid {
            self.fail(format!("its attribute {name:?} cannot be {count}"));
        }
        Some(valid)
    }

    /// Whether an attribute that defaults to 0 is set.
    pub fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    pub fn float(&self, name: &str) -> Option<f64> {
        Some(self.attribute(name, attribute_type::FLOAT, "a float")?.f.into())
    }

    /// A float attribute. Its default is rounded to `float32`, as a stated value would be.
    pub fn float_or(&self, name: &str, default: f32) -> f64 {
        self.float(name).unwrap_or(default.into())
    }

    pub fn ints(&self, name: &str) -> Option<Vec<i64>> {
        Some(self.attribute(name, attribute_type::INTS, "a list of integers")?.ints.clone())
    }

    pub fn floats(&self, name: &str) -> Option<Vec<f32>> {
        Some(self.attribute(name, attribute_type::FLOATS, "a list of floats")?.floats.clone())
    }

    pub fn text(&self, name: &str) -> Option<String> {
        Some(
            String::from_utf8_lossy(&self.attribute(name, attribute_type::STRING, "a string")?.s)
                .into_owned(),
        )
    }

    pub fn texts(&self, name: &str) -> Option<Vec<String>> {
        let strings = &self.attribute(name, attribute_type::STRINGS, "a list of strings")?.strings;
        Some(strings.iter().map(|text| String::from_utf8_lossy(text).into_owned()).collect())
    }

    /// Whether any operand is a tensor of strings.
    pub fn takes_strings(&self) -> bool {
        let is_strings = |id| {
            self.builder.with(|b| b.ty(id).as_tensor().is_some_and(|ty| ty.dtype == DType::Str))
        };
        self.scope.importer.strings.is_some()
            && self
                .inputs
                .iter()
                .any(|(item, _)| matches!(*item, Item::Tensor(id) if is_strings(id)))
    }

    /// A tensor of strings that the file has in its attributes.
    pub fn strings_of(&self, shape: &[usize], texts: &[String]) -> Array {
        let number = |text: &String| {
            let found = self.scope.importer.strings.and_then(|(numbering, _)| numbering.find(text));
            found.unwrap_or_else(|| {
                self.fail(format!("the string {text:?} is not supported here"));
                0
            })
        };
        string_tensor(shape, texts.iter().map(number).collect())
    }

    /// A list of strings as a vector.
    pub fn strings(&self, name: &str) -> Option<Array> {
        self.texts(name).map(|texts| self.strings_of(&[texts.len()], &texts))
    }

    /// One string as a scalar.
    pub fn string(&self, name: &str) -> Option<Array> {
        self.text(name).map(|text| self.strings_of(&[], &[text]))
    }

    /// Calls one of the operators [on the host](crate::host).
    pub fn on_host(&self, op: impl Into<Op>, operands: &[Value<'f>]) -> Value<'f> {
        let Some((_, key)) = self.scope.importer.strings else {
            self.fail("strings are not supported here".into());
            return operands[0];
        };
        self.builder.value(key).apply_with(op, operands)
    }

    /// What the text of an attribute stands for. The first choice is the default.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> T {
        let Some(text) = self.text(name) else { return choices[0].1 };
        let chosen = choices.iter().find(|(word, _)| *word == text).unwrap_or_else(|| {
            let words: Vec<&str> = choices.iter().map(|(word, _)| *word).collect();
            self.fail(format!(
                "its attribute {name:?} is {text:?}, but only {words:?} are supported"
            ));
            &choices[0]
        });
        chosen.1
    }

    /// An attribute that holds the code of an element type, where 0 is none.
    pub fn dtype(&self, name: &str) -> Option<DType> {
        let code = self.int(name).filter(|&code| code != 0)?;
        storage::element_type(code).map_err(|fault| self.fail(fault.to_string())).ok()
    }

    pub fn tensor(&self, name: &str) -> Result<Option<Array>, Fault> {
        let proto = self
            .attribute(name, attribute_type::TENSOR, "a tensor")
            .and_then(|attribute| attribute.t.as_deref());
        Ok(proto.map(|proto| tensor::decode(proto, self.scope.importer.environment)).transpose()?)
    }

    pub fn sparse_tensor(&self, name: &str) -> Result<Option<Array>, Fault> {
        let attribute = self.attribute(name, attribute_type::SPARSE_TENSOR, "a sparse tensor");
        let proto = attribute.and_then(|attribute| attribute.sparse_tensor.as_deref());
        Ok(proto
            .map(|proto| tensor::decode_sparse(proto, self.scope.importer.environment))
            .transpose()?)
    }

    pub fn graph(&self, name: &str) -> Option<&'f GraphProto> {
        self.attribute(name, attribute_type::GRAPH, "a graph")?.g.as_deref()
    }
}
