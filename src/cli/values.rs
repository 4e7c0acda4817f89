//! Values as Relay text, abridged when they are long.

use tenon_relay::{TensorType, text};
use tenon_runtime::{Tag, Value};

/// The most tensors and constructors that are shown of one value.
const MOST_PARTS: usize = 64;

/// A value with its long tensors abridged.
pub(super) fn abridged(value: &Value) -> String {
    let mut shown = String::new();
    write(value, &mut { MOST_PARTS }, &mut shown);
    shown
}

fn write(value: &Value, parts_left: &mut usize, shown: &mut String) {
    *parts_left = parts_left.saturating_sub(1);
    match (value, value.tag()) {
        _ if *parts_left == 0 => return shown.push_str("..."),
        (Value::Tensor(tensor), _) => {
            return shown.push_str(&text::abridged(&tensor.clone().into_array()));
        }
        (_, Some(Tag::Data(name) | Tag::Constructor(name))) => {
            shown.push_str(name);
            if value.fields().is_empty() {
                return;
            }
        }
        (_, Some(Tag::Tuple)) => {}
        (_, Some(Tag::Ref(_))) => return shown.push_str("<ref>"),
        _ => return shown.push_str("<function>"),
    }
    shown.push('(');
    for (position, field) in value.fields().iter().enumerate().take(MOST_PARTS) {
        shown.push_str(if position == 0 { "" } else { ", " });
        write(field, parts_left, shown);
    }
    let is_single = matches!(value.tag(), Some(Tag::Tuple)) && value.fields().len() == 1;
    shown.push_str(if is_single { ",)" } else { ")" });
}

/// A name with its control characters escaped, so that it stays on its line.
pub(super) fn plain(name: &str) -> String {
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    name.chars().map(escape).collect()
}

/// A line with a tensor's name, type and some of its elements.
pub(super) fn named_tensor(name: &str, array: &tenon_te::Array) -> String {
    format!("{}: {} = {}", plain(name), TensorType::of(array), text::abridged(array))
}
