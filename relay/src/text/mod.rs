//! The text format, as TVM prints it, with a few additions: dimension expressions, tensor literals,
//! suffixes for every integer type, and quoted names.

mod items;
mod legacy;
mod lexer;
mod literal;
mod metadata;
mod names;
mod parser;
mod print;

use std::cmp::Ordering;

pub use items::{ItemKind, expects_more, items};
pub(crate) use lexer::{Lexer, Token};
pub(crate) use literal::Number;
pub use literal::{abridged, literal};
pub(crate) use parser::INFIX;
pub use print::{call_text, with_constants, with_metadata};

use tenon_te::Array;

use crate::infer::infer;
use crate::{Error, Module, Registry, Type, TypeError};

/// The version in the header.
const VERSION: &str = "0.0.5";

/// Reads and type-checks a module. A bare function or expression becomes `@main`.
///
/// ```
/// use tenon_relay::{Registry, text};
///
/// let module = text::parse("fn (%x: Tensor[(n, 1), int8]) { squeeze(%x, axis=1) }", &Registry::new());
/// assert!(module.unwrap().to_string().contains("-> Tensor[(n), int8]"));
/// ```
pub fn parse(text: &str, registry: &Registry) -> Result<Module, Vec<Error>> {
    typed(parser::parse(text, registry, None, &[])?)
}

/// Reads what [`with_constants`] gave.
pub fn parse_with_constants(
    text: &str,
    constants: &[Array],
    registry: &Registry,
) -> Result<Module, Vec<Error>> {
    typed(parser::parse(text, registry, None, constants)?)
}

/// The name of the function that [`parse_within`] makes of a bare expression.
pub const ENTRY: &str = "<entry>";

/// What a piece of text may use without defining it.
pub struct Surroundings<'a> {
    /// Where in the text the piece starts.
    pub start: usize,
    /// Functions and data types.
    pub module: &'a Module,
    /// Variables, for a bare expression.
    pub variables: &'a [(String, Type)],
}

/// Reads more of a module, and gives the whole. A function may be defined again, which does not
/// change those that used it. A bare expression becomes the function [`ENTRY`], whose parameters
/// are the variables that it uses.
pub fn parse_within(
    text: &str,
    registry: &Registry,
    around: &Surroundings,
) -> Result<Module, Vec<Error>> {
    typed(parser::parse(text, registry, Some(around), &[])?)
}

/// Whether more lines are needed to close the brackets and comments that `text` opens.
pub fn is_unfinished(text: &str) -> bool {
    Lexer::new(text).leaves_open()
}

/// Infers the types. Calls that old dumps meant differently are read as the header or the types say.
fn typed(parsed: parser::Parsed) -> Result<Module, Vec<Error>> {
    let parser::Parsed { source, old_readings, is_old, old_form } = parsed;
    let Some(&first) = old_readings.keys().min().filter(|_| !is_old) else {
        return infer(&source, &old_readings);
    };
    let fits = |reading: &Result<Module, _>| {
        let mut hints = old_readings.keys().filter_map(|id| Some((id, source.hints.get(id)?)));
        reading.as_ref().is_ok_and(|module| {
            hints.all(|(&id, hint)| module.graph[id].ty.to_string() == hint.to_string())
        })
    };
    let today = infer(&source, &Default::default());
    if old_form.is_none() && fits(&today) {
        return today;
    }
    let old = infer(&source, &old_readings);
    let merit = |reading: &Result<Module, _>| (reading.is_ok(), fits(reading));
    match (merit(&old).cmp(&merit(&today)), old_form) {
        (Ordering::Greater, _) => old,
        (Ordering::Equal, Some(_)) if old.is_err() => old,
        (Ordering::Equal, Some(form)) => {
            let message = format!(
                "this call is ambiguous: the text has {form}, as do old dumps, in which the second \
                 operand was transposed, and the types fit either way; write `transpose_b=True` or \
                 `transpose_b=False`"
            );
            let origin = &source.module.graph[first].origin;
            Err(vec![Error::from(TypeError::Syntax(message)).in_call("nn.batch_matmul", origin)])
        }
        _ => today,
    }
}
