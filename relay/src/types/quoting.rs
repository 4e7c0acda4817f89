//! Names that must be quoted to be read back.

/// Any text in double quotes, with the escapes of JSON.
pub(crate) fn quote(name: &str) -> String {
    // A name may be printed inside a comment, which it must neither close nor nest.
    serde_json::Value::from(name).to_string().replace('*', "\\u002a")
}

/// Whether a dimension's name can be written without quotes.
pub(crate) fn is_dimension_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !["min", "max", "meta", "None", "nullptr", "True", "False"].contains(&name)
        && !name.starts_with("inff")
        && !name.starts_with("nanf")
}
