//! The values of a running program.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use rustc_hash::FxHashSet;
use tenon_tensor::Array;

use crate::plan::Structure;
use crate::{Bindings, Program, View};

/// Any value. Cloning shares it.
#[derive(Clone)]
pub enum Value<'a> {
    /// A tensor.
    Tensor(View<'a>),
    /// Anything else.
    Compound(Arc<Compound<'a>>),
}

/// A value that holds other values.
pub struct Compound<'a> {
    tag: Tag<'a>,
    fields: Vec<Value<'a>>,
}

/// What kind of value something other than a tensor is.
pub enum Tag<'a> {
    /// A tuple.
    Tuple,
    /// A value made by this constructor.
    Data(Arc<str>),
    /// This constructor, as a function.
    Constructor(Arc<str>),
    /// A function, whose fields are the values that it captured.
    Closure {
        /// The program that it is in.
        program: Arc<Program>,
        /// Its number there.
        function: usize,
        /// The dimensions where it was made.
        bindings: Bindings,
    },
    /// A reference, with its content.
    Ref(Mutex<Option<Value<'a>>>),
}

impl<'a> Value<'a> {
    /// A value of this kind.
    pub fn compound(tag: Tag<'a>, fields: Vec<Self>) -> Self {
        Self::Compound(Arc::new(Compound { tag, fields }))
    }

    pub(crate) fn closure(
        program: Arc<Program>,
        function: usize,
        bindings: Bindings,
        captures: Vec<Self>,
    ) -> Self {
        Self::compound(Tag::Closure { program, function, bindings }, captures)
    }

    /// Its kind, unless it is a tensor.
    pub fn tag(&self) -> Option<&Tag<'a>> {
        match self {
            Self::Tensor(_) => None,
            Self::Compound(compound) => Some(&compound.tag),
        }
    }

    /// The values in it.
    pub fn fields(&self) -> &[Self] {
        match self {
            Self::Tensor(_) => &[],
            Self::Compound(compound) => &compound.fields,
        }
    }

    /// Its tensors in order: those of a tuple, or of a value of a data type.
    pub fn arrays(&self) -> Vec<Array> {
        self.views().into_iter().map(View::into_array).collect()
    }

    /// Its tensors in the same order, where they are.
    pub fn views(&self) -> Vec<View<'a>> {
        let mut tensors = Vec::new();
        self.clone().flatten_into(&mut tensors);
        tensors
    }

    /// Whether it has more than `most` values in it, where one that is shared counts each time.
    pub(crate) fn has_more_parts_than(&self, most: usize) -> bool {
        let (mut pending, mut count) = (vec![self], 0);
        while let Some(value) = pending.pop().filter(|_| count <= most) {
            if matches!(value.tag(), Some(Tag::Tuple | Tag::Data(_))) {
                count += value.fields().len();
                pending.extend(value.fields().iter().filter(|field| field.tag().is_some()));
            }
        }
        count > most
    }

    /// Whether it is a tensor that only a device has, or a tuple with one.
    pub(crate) fn is_partly_away(&self) -> bool {
        match self {
            Self::Tensor(tensor) => tensor.is_away(),
            _ => {
                matches!(self.tag(), Some(Tag::Tuple))
                    && self.fields().iter().any(Self::is_partly_away)
            }
        }
    }

    /// Every tensor that can be reached from it, through references and closures too.
    pub(crate) fn reachable(&self) -> Vec<View<'a>> {
        let (mut tensors, mut pending, mut seen) =
            (Vec::new(), vec![self.clone()], FxHashSet::default());
        while let Some(value) = pending.pop() {
            match value {
                Self::Tensor(tensor) => tensors.push(tensor),
                Self::Compound(compound) if seen.insert(Arc::as_ptr(&compound)) => {
                    pending.extend_from_slice(&compound.fields);
                    if let Tag::Ref(cell) = &compound.tag {
                        pending.extend(crate::lock(cell).clone());
                    }
                }
                Self::Compound(_) => {}
            }
        }
        tensors
    }

    /// Gives a value to each symbol of `structure` without one that its tensors determine.
    pub(crate) fn bind(&self, structure: &Structure, bindings: &mut Bindings) {
        match (structure, self) {
            (Structure::Tensor(ty), Self::Tensor(tensor)) => ty.bind(tensor.shape(), bindings),
            (Structure::Tuple(parts), _) => {
                self.fields()
                    .iter()
                    .zip(parts)
                    .for_each(|(field, part)| field.bind(part, bindings));
            }
            _ => {}
        }
    }

    /// The values in it. They are moved out if nothing else holds it.
    pub(crate) fn into_fields(self) -> Vec<Self> {
        let Self::Compound(mut compound) = self else { return Vec::new() };
        match Arc::get_mut(&mut compound) {
            Some(own) => std::mem::take(&mut own.fields),
            None => compound.fields.clone(),
        }
    }

    pub(crate) fn flatten_into(self, tensors: &mut Vec<View<'a>>) {
        let (mut next, mut pending) = (Some(self), Vec::new());
        while let Some(value) = next {
            match value {
                Self::Tensor(tensor) => tensors.push(tensor),
                _ if matches!(value.tag(), Some(Tag::Tuple | Tag::Data(_))) => {
                    pending.extend(value.into_fields().into_iter().rev());
                }
                _ => {}
            }
            next = pending.pop();
        }
    }

    /// The tensor or tuple that is made of the next of `tensors`.
    pub(crate) fn assemble(
        structure: &Structure,
        tensors: &mut impl Iterator<Item = View<'a>>,
    ) -> Self {
        let parts = match structure {
            Structure::Tensor(_) => {
                return Self::Tensor(tensors.next().expect("there is one for each in the type"));
            }
            Structure::Tuple(parts) => &parts[..],
            Structure::Opaque => &[],
        };
        Self::compound(Tag::Tuple, parts.iter().map(|part| Self::assemble(part, tensors)).collect())
    }
}

impl<'a> Compound<'a> {
    /// Drops its tensors, and hands over the other values in it.
    fn release(&mut self, into: &mut VecDeque<Arc<Compound<'a>>>) {
        let content = match &mut self.tag {
            Tag::Ref(cell) => cell.get_mut().unwrap_or_else(PoisonError::into_inner).take(),
            _ => None,
        };
        for value in self.fields.drain(..).chain(content) {
            if let Value::Compound(compound) = value {
                into.push_back(compound);
            }
        }
    }
}

/// A list may be a million cells long, which the default drop would follow by recursion. Going breadth
/// first, few of its values wait at a time, so it can be freed when memory has run out.
impl Drop for Compound<'_> {
    fn drop(&mut self) {
        let mut pending = VecDeque::new();
        self.release(&mut pending);
        while let Some(shared) = pending.pop_front() {
            if let Some(mut last) = Arc::into_inner(shared) {
                last.release(&mut pending);
            }
        }
    }
}
