//! The values of a running program.

use std::sync::{Arc, Mutex, PoisonError};

use tenon_relay::Type;
use tenon_te::{Array, Bindings};

use super::Program;

/// Any value. Cloning shares it.
#[derive(Clone)]
pub(crate) enum Value {
    Tensor(Array),
    Compound(Arc<Compound>),
}

/// A value that holds other values.
pub(crate) struct Compound {
    pub tag: Tag,
    pub fields: Vec<Value>,
}

/// What a [`Compound`] is.
pub(crate) enum Tag {
    Tuple,
    /// A value made by this constructor.
    Data(Arc<str>),
    /// This constructor, as a function.
    Constructor(Arc<str>),
    /// A function, whose fields are the values that it captured.
    Closure {
        program: Arc<Program>,
        function: usize,
        bindings: Bindings,
    },
    Ref(Mutex<Option<Value>>),
}

impl Value {
    pub(crate) fn compound(tag: Tag, fields: Vec<Value>) -> Self {
        Self::Compound(Arc::new(Compound { tag, fields }))
    }

    pub(crate) fn closure(
        program: Arc<Program>,
        function: usize,
        bindings: Bindings,
        captures: Vec<Value>,
    ) -> Self {
        Self::compound(Tag::Closure { program, function, bindings }, captures)
    }

    pub(crate) fn tag(&self) -> Option<&Tag> {
        match self {
            Self::Tensor(_) => None,
            Self::Compound(compound) => Some(&compound.tag),
        }
    }

    pub(crate) fn fields(&self) -> &[Value] {
        match self {
            Self::Tensor(_) => &[],
            Self::Compound(compound) => &compound.fields,
        }
    }

    /// Appends its tensors in order: those of a tuple, or of a value of a data type.
    pub(crate) fn flatten_into(&self, tensors: &mut Vec<Array>) {
        let mut pending = vec![self];
        while let Some(value) = pending.pop() {
            match (value, value.tag()) {
                (Self::Tensor(array), _) => tensors.push(array.clone()),
                (_, Some(Tag::Tuple | Tag::Data(_))) => pending.extend(value.fields().iter().rev()),
                _ => {}
            }
        }
    }

    /// The value of type `ty`, a tensor or a tuple, that is made of the next of `tensors`.
    pub(crate) fn assemble(ty: &Type, tensors: &mut impl Iterator<Item = Array>) -> Self {
        match ty {
            Type::Tensor(_) => {
                Self::Tensor(tensors.next().expect("there is one for each in the type"))
            }
            _ => Self::compound(
                Tag::Tuple,
                ty.parts().map(|part| Self::assemble(part, tensors)).collect(),
            ),
        }
    }
}

impl Compound {
    fn release(&mut self, into: &mut Vec<Value>) {
        into.append(&mut self.fields);
        if let Tag::Ref(cell) = &mut self.tag {
            into.extend(cell.get_mut().unwrap_or_else(PoisonError::into_inner).take());
        }
    }
}

/// A list may be a million cells long, which the default drop would follow by recursion.
impl Drop for Compound {
    fn drop(&mut self) {
        let mut pending = Vec::new();
        self.release(&mut pending);
        while let Some(value) = pending.pop() {
            if let Value::Compound(shared) = value
                && let Some(mut last) = Arc::into_inner(shared)
            {
                last.release(&mut pending);
            }
        }
    }
}
