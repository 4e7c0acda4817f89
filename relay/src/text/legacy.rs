//! What old or incomplete dumps write differently.

use crate::{
    AttributeError, AttributeValue, Attributes, Builder, Error, Field, NodeId, Operator, Solver,
    Type, TypeError,
};

pub(super) type Pairs = Vec<(String, AttributeValue)>;

/// Today's name for an operator.
pub(super) fn current_name(name: &str) -> &str {
    match name {
        "image.resize" => "image.resize2d",
        "scatter" | "scatter_add" => "scatter_elements",
        other => other,
    }
}

/// Rewrites the attributes of a call to `name` as today's operator takes them. `hint` is the type
/// in the call's comment.
pub(super) fn update_attributes(name: &str, attributes: &mut Pairs, hint: Option<&Type>) {
    let text = |text: &str| AttributeValue::Text(text.to_owned());
    match name {
        // TVM took the positions' type from that of the first extent, which tenon does not keep.
        "argmax" | "argmin" if attributes.iter().all(|(key, _)| key != "dtype") => {
            let hinted = hint.and_then(Type::as_tensor).filter(|ty| ty.dtype.is_int());
            attributes.extend(hinted.map(|ty| ("dtype".to_owned(), text(ty.dtype.name()))));
        }
        // TVM's Python passes nothing where it means `False`.
        "cumsum" | "cumprod" => {
            attributes.retain(|(key, value)| key != "exclusive" || *value != AttributeValue::None);
        }
        "scatter_add" => attributes.push(("reduction".to_owned(), text("add"))),
        "image.resize" => {
            for (_, method) in attributes.iter_mut().filter(|(key, _)| key == "method") {
                let renamed = [("bilinear", "linear"), ("bicubic", "cubic")];
                if let Some((_, new)) = renamed.into_iter().find(|(old, _)| *method == text(old)) {
                    *method = text(new);
                }
            }
            for (key, _) in attributes.iter_mut().filter(|(key, _)| key.starts_with("bicubic_")) {
                *key = key.replacen("bi", "", 1);
            }
            if attributes.iter().all(|(key, _)| key != "rounding_method") {
                attributes.push(("rounding_method".to_owned(), text("floor")));
            }
        }
        _ => {}
    }
}

/// Describes a call that TVM printed only before `nn.batch_matmul` had its transposes. People
/// write them too, so they do not date a text.
pub(super) fn old_form(name: &str, operand_count: usize) -> Option<&'static str> {
    match (name, operand_count) {
        ("image.resize", _) => Some("`image.resize`"),
        ("nn.pad", 1) => Some("`nn.pad` with one operand"),
        _ => None,
    }
}

/// Whether leaving an attribute out meant something else in old dumps than its default of today.
pub(super) fn default_has_changed(name: &str, key: &str) -> bool {
    (name, key) == ("nn.batch_matmul", "transpose_b")
}

/// The attributes that the call had in old dumps, if it does not say and they differ from today's.
pub(super) fn old_reading(name: &str, attributes: &Pairs) -> Option<Pairs> {
    let is_silent = attributes.iter().all(|(key, _)| !key.starts_with("transpose_"));
    let transposed = || {
        [attributes.clone(), vec![("transpose_b".to_owned(), AttributeValue::Bool(true))]].concat()
    };
    (name == "nn.batch_matmul" && is_silent).then(transposed)
}

/// A call whose attributes were in a metadata section that the file has lost. It has the type in
/// its `ty=` comment, and cannot be run.
#[derive(Debug)]
pub(super) struct LostAttributes {
    pub operator: String,
    /// The `meta[...]` reference, as written.
    pub reference: String,
    pub result: Type,
}

impl Attributes for LostAttributes {
    fn name(&self) -> &'static str {
        "meta"
    }

    fn fields(&self) -> Vec<Field> {
        Vec::new()
    }

    fn values(&self) -> Pairs {
        vec![(self.operator.clone(), AttributeValue::Verbatim(self.reference.clone()))]
    }

    fn declaration() -> (&'static str, Vec<Field>) {
        ("", Vec::new())
    }

    fn from_values(_: &str, _: &[(String, AttributeValue)]) -> Result<Self, AttributeError> {
        Err(AttributeError::Missing { key: "meta".to_owned() })
    }
}

impl Operator for LostAttributes {
    fn relation(&self, solver: &mut Solver) -> Result<Type, TypeError> {
        (0..solver.operand_count()).try_for_each(|operand| solver.operand(operand).map(drop))?;
        Ok(self.result.clone())
    }

    fn expand(&self, _: &mut Builder, _: &[NodeId]) -> Result<Option<NodeId>, Error> {
        let Self { operator, reference, .. } = self;
        let message = format!(
            "the attributes of {operator} are missing: no #[metadata] section holds {reference}"
        );
        Err(TypeError::Invalid(message).into())
    }
}
