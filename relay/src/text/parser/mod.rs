//! A recursive-descent parser. It recurses only into brackets, whose depth is limited; a sequence
//! of bindings is a loop. After a fault it skips to the next binding or definition and goes on.

mod calls;
mod expressions;
mod loops;
mod prelude;
mod types;
mod variables;

use std::cell::OnceCell;
use std::sync::Arc;

pub(crate) use expressions::INFIX;
use rustc_hash::FxHashMap;

use super::lexer::{Lexer, Token};
use super::metadata::Metadata;
use super::{Surroundings, VERSION};
use crate::infer::Untyped;
use crate::limits::{MAX_NESTING, MAX_NODES};
use crate::spelling::suggestion;
use crate::{
    Constructor, DataType, Error, Function, NodeId, NodeKind, Op, Origin, Registry, Span, Type,
    TypeError, nearest_name,
};

/// Reading stops after this many faults.
const MOST_FAULTS: usize = 20;

pub(super) struct Parsed {
    pub source: Untyped,
    /// For each call that meant something else in old dumps, what it meant.
    pub old_readings: FxHashMap<NodeId, Op>,
    /// Whether the header or the metadata shows that this is such a dump.
    pub is_old: bool,
    /// A call that suggests it.
    pub old_form: Option<&'static str>,
}

/// A name that may be defined later in the file.
enum Reference {
    Global(Arc<str>),
    Constructor(Arc<str>),
    /// With the number of type arguments given.
    DataType(Arc<str>, usize),
}

struct Parser<'a> {
    lexer: Lexer<'a>,
    registry: &'a Registry,
    metadata: Metadata,
    /// The constants that come beside the text, in place of those of a metadata section.
    given: &'a [tenon_te::Array],
    parsed: Parsed,
    faults: Vec<Error>,
    depth: usize,
    /// For each name, the variables in scope, innermost last.
    variables: FxHashMap<Arc<str>, Vec<NodeId>>,
    graph_bindings: FxHashMap<&'a str, NodeId>,
    /// The parameters of a bare expression.
    free_variables: Vec<NodeId>,
    /// Variables that a bare expression may use without declaring them.
    ambient: Option<&'a [(String, Type)]>,
    type_parameters: Vec<Arc<str>>,
    constants: FxHashMap<usize, NodeId>,
    references: Vec<(Reference, Span)>,
    /// The text from where reading began, and the names that follow `type` in it.
    program: &'a str,
    declared_types: OnceCell<Vec<&'a str>>,
    /// While a definition of the prelude is read, the use that called for it, which stands for its place.
    prelude_use: Option<Span>,
}

type Parse<T> = Result<T, Error>;

pub(super) fn parse(
    text: &str,
    registry: &Registry,
    around: Option<&Surroundings>,
    given: &[tenon_te::Array],
) -> Result<Parsed, Vec<Error>> {
    let start = around.map_or(0, |around| around.start);
    let (program, metadata) = split_metadata(text, start).map_err(|fault| vec![fault])?;
    let mut parser = Parser {
        lexer: Lexer::at(program, start),
        registry,
        metadata,
        given,
        parsed: Parsed {
            source: around.map(|around| Untyped::after(around.module)).unwrap_or_default(),
            old_readings: FxHashMap::default(),
            is_old: false,
            old_form: None,
        },
        faults: Vec::new(),
        depth: 0,
        variables: FxHashMap::default(),
        graph_bindings: FxHashMap::default(),
        free_variables: Vec::new(),
        ambient: around.map(|around| around.variables),
        type_parameters: Vec::new(),
        constants: FxHashMap::default(),
        references: Vec::new(),
        program: &program[start..],
        declared_types: OnceCell::new(),
        prelude_use: None,
    };
    parser.module();
    parser.add_prelude();
    parser.check_references();
    parser
        .faults
        .sort_by_key(|fault| if let Origin::Text(span) = fault.origin { span.start } else { 0 });
    parser.faults.truncate(MOST_FAULTS);
    if parser.faults.is_empty() { Ok(parser.parsed) } else { Err(parser.faults) }
}

fn fault(message: impl Into<String>, span: Span) -> Error {
    Error::new(TypeError::Syntax(message.into()), Origin::Text(span))
}

/// The program, and the metadata section that takes the rest of the file.
fn split_metadata(text: &str, start: usize) -> Parse<(&str, Metadata)> {
    const MARK: &str = "#[metadata]";
    if !text[start..].contains(MARK) {
        return Ok((text, Metadata::default()));
    }
    // The mark may also be in a comment, so it is looked for among the tokens.
    let mut lexer = Lexer::at(text, start);
    while lexer.token != Token::End && !text[lexer.span.start..].starts_with(MARK) {
        lexer.advance();
    }
    let start = lexer.span.start;
    let Some(json) = text[start..].strip_prefix(MARK) else {
        return Ok((text, Metadata::default()));
    };
    let span = Span { start, end: start + MARK.len() };
    let metadata = serde_json::from_str(json)
        .map_err(|why| fault(format!("the metadata section is malformed: {why}"), span))?;
    Ok((&text[..start], metadata))
}

impl<'a> Parser<'a> {
    fn at(&self, text: &str) -> bool {
        self.lexer.slice() == text
    }

    fn eat(&mut self, text: &str) -> bool {
        let found = self.at(text);
        if found {
            self.lexer.advance();
        }
        found
    }

    fn expect(&mut self, text: &str) -> Parse<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn expect_token(&mut self, token: Token, what: &str) -> Parse<&'a str> {
        if self.lexer.token == token { Ok(self.lexer.advance()) } else { Err(self.expected(what)) }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match (self.lexer.token, self.lexer.slice()) {
            (Token::End, _) => "the end of the text".to_owned(),
            (Token::Stray, "\"") => "a string that is never closed".to_owned(),
            (Token::Stray, slice) if slice.starts_with("/*") => {
                "a comment that is never closed".to_owned()
            }
            (_, slice) => {
                format!("`{}`", slice.chars().take(40).collect::<String>().escape_debug())
            }
        };
        // The blank lines that a text ends with show nothing.
        let end = self.lexer.previous_end;
        let span = if self.lexer.token == Token::End { self.since(end) } else { self.lexer.span };
        fault(format!("expected {what}, but found {found}"), span)
    }

    /// From `start` to the end of the last token read.
    fn since(&self, start: usize) -> Span {
        self.prelude_use.unwrap_or(Span { start, end: self.lexer.previous_end.max(start) })
    }

    fn push(&mut self, kind: NodeKind, start: usize) -> NodeId {
        let origin = Origin::Text(self.since(start));
        self.parsed.source.module.graph.push(kind, Type::Unknown(0), origin)
    }

    /// Records a fault, and gives a node to go on with in place of the faulty one.
    fn recover(&mut self, fault: Error) -> NodeId {
        if self.faults.last().is_none_or(|last| last.origin != fault.origin) {
            self.faults.push(fault);
        }
        if self.faults.len() >= MOST_FAULTS {
            self.lexer.jump_to(self.lexer.text.len());
        }
        self.push(NodeKind::Tuple(Vec::new()), self.lexer.span.start)
    }

    /// Reads something that is inside brackets.
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parse<T>) -> Parse<T> {
        let past = match (self.depth, self.parsed.source.module.graph.len()) {
            (MAX_NESTING.., _) => Some(TypeError::limit("the depth of nesting", MAX_NESTING)),
            (_, MAX_NODES..) => Some(TypeError::limit("the number of nodes", MAX_NODES)),
            _ => None,
        };
        if let Some(limit) = past {
            let origin = Origin::Text(self.lexer.span);
            self.lexer.jump_to(self.lexer.text.len());
            return Err(Error::new(limit, origin));
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    /// Items separated by commas, up to and including `close`. A last comma is allowed.
    fn list<T>(
        &mut self,
        close: &str,
        mut item: impl FnMut(&mut Self) -> Parse<T>,
    ) -> Parse<Vec<T>> {
        let mut items = Vec::new();
        while !self.eat(close) {
            items.push(self.nested(&mut item)?);
            if !self.eat(",") && !self.at(close) {
                return Err(self.expected(&format!("`,` or `{close}`")));
            }
        }
        Ok(items)
    }

    fn at_definition(&self) -> bool {
        matches!(self.lexer.slice(), "def" | "type" | "extern")
            && !self.lexer.text[..self.lexer.span.start].ends_with(['%', '@'])
    }

    fn module(&mut self) {
        if let Err(fault) = self.header() {
            self.recover(fault);
        }
        while self.lexer.token != Token::End {
            let start = self.lexer.span.start;
            let item = match self.lexer.slice() {
                "def" => self.definition(),
                "type" | "extern" => self.data_type(),
                _ => self.bare_program(),
            };
            let Err(fault) = item else { continue };
            self.recover(fault);
            while self.lexer.token != Token::End
                && (self.lexer.span.start == start || !self.at_definition())
            {
                self.lexer.advance();
            }
        }
    }

    fn header(&mut self) -> Parse<()> {
        const OLD: &str = "v0.0.4";
        if self.lexer.text[self.lexer.span.start..].starts_with(OLD) {
            self.parsed.is_old = true;
            self.lexer.jump_to(self.lexer.span.start + OLD.len());
        } else if self.eat("#") {
            ["[", "version", "="].into_iter().try_for_each(|token| self.expect(token))?;
            let span = self.lexer.span;
            let version = self.expect_token(Token::Text, "a version in quotes")?;
            self.expect("]")?;
            match version.trim_matches('"') {
                VERSION => {}
                "0.0.4" => self.parsed.is_old = true,
                other => {
                    let message = format!(
                        "the text has version {other:?}, and this tenon reads up to {VERSION:?}"
                    );
                    return Err(fault(message, span));
                }
            }
        }
        Ok(())
    }

    fn define(&mut self, name: Arc<str>, function: NodeId, span: Span) -> Parse<()> {
        let Untyped { module, typed, .. } = &mut self.parsed.source;
        if module.functions.get(&name).is_some_and(|earlier| earlier.index() < *typed) {
            module.shadow(&name, *typed);
        }
        match module.functions.insert(name.clone(), function) {
            None => Ok(()),
            Some(_) => Err(fault(format!("@{name} is defined twice"), span)),
        }
    }

    fn definition(&mut self) -> Parse<()> {
        let start = self.lexer.span.start;
        self.expect("def")?;
        let name = self.global_name()?;
        let span = self.since(start);
        // A definition sees no variable, and its name counts as defined even if its body is faulty.
        let (ambient, variables) = (self.ambient.take(), std::mem::take(&mut self.variables));
        let function = self.function(start);
        (self.ambient, self.variables) = (ambient, variables);
        let stand_in = self.push(NodeKind::Tuple(Vec::new()), start);
        self.define(name, *function.as_ref().unwrap_or(&stand_in), span)?;
        function.map(drop)
    }

    /// A function or an expression outside any definition.
    fn bare_program(&mut self) -> Parse<()> {
        let (start, first) = (self.lexer.span.start, self.lexer.span);
        let name = if self.ambient.is_some() { super::ENTRY } else { "main" };
        if self.parsed.source.module.functions.contains_key(name) {
            return Err(self.expected("`def`, `type` or the end of the text"));
        }
        let body = self.sequence()?;
        let parameters = std::mem::take(&mut self.free_variables);
        let is_function = self.parsed.source.module.graph[body].as_function().is_some();
        let function = match is_function && parameters.is_empty() && self.ambient.is_none() {
            true => body,
            false => self.push(
                NodeKind::Function(Box::new(Function { parameters, body, attributes: Vec::new() })),
                start,
            ),
        };
        self.define(name.into(), function, first)
    }

    fn data_type(&mut self) -> Parse<()> {
        let is_extern = self.eat("extern");
        self.expect("type")?;
        let span = self.lexer.span;
        let name: Arc<str> = self.expect_token(Token::Word, "a name for the type")?.into();
        let parameters = self.type_parameter_list()?;
        self.type_parameters.clone_from(&parameters);
        let constructors = match is_extern {
            true => Ok(Vec::new()),
            false => self.expect("{").and_then(|()| self.list("}", Self::constructor)),
        };
        self.type_parameters.clear();
        let constructors = constructors?;
        for (position, constructor) in constructors.iter().enumerate() {
            if self
                .parsed
                .source
                .constructors
                .insert(constructor.name.clone(), (name.clone(), position))
                .is_some()
            {
                self.faults.push(fault(
                    format!("the constructor {} is defined twice", constructor.name),
                    span,
                ));
            }
        }
        match self
            .parsed
            .source
            .module
            .data_types
            .insert(name.clone(), DataType { parameters, constructors })
        {
            None => Ok(()),
            Some(_) => Err(fault(format!("the type {name} is defined twice"), span)),
        }
    }

    fn constructor(&mut self) -> Parse<Constructor> {
        let name = self.expect_token(Token::Word, "a constructor")?.into();
        let fields = if self.eat("(") { self.list(")", Self::ty)? } else { Vec::new() };
        Ok(Constructor { name, fields })
    }

    fn check_references(&mut self) {
        let Untyped { module, constructors, .. } = &self.parsed.source;
        // Whatever follows a limit or the last fault reported has not been read.
        let complete = self.faults.len() < MOST_FAULTS
            && !self.faults.iter().any(|f| matches!(*f.cause, TypeError::Limit { .. }));
        let unresolved = |(reference, span): &(Reference, Span)| {
            let message = match reference {
                Reference::Global(name) if !module.functions.contains_key(name) => {
                    let nearest = nearest_name(name, module.functions.keys().map(|name| &**name));
                    format!("there is no function @{name}{}", suggestion(nearest, "@"))
                }
                Reference::Constructor(name) if !constructors.contains_key(name) => {
                    let nearest = nearest_name(name, constructors.keys().map(|name| &**name));
                    let nearest = nearest.or_else(|| self.registry.nearest(name));
                    format!(
                        "there is no operator or constructor `{name}`{}",
                        suggestion(nearest, "")
                    )
                }
                Reference::DataType(name, given) => {
                    match module.data_types.get(name).map(|ty| ty.parameters.len()) {
                        Some(takes) if takes == *given => return None,
                        Some(takes) => {
                            format!("{name} takes {takes} type argument(s), but was given {given}")
                        }
                        None => {
                            let built_in = tenon_te::DType::ALL
                                .iter()
                                .map(|dtype| dtype.name())
                                .chain(["Tensor"]);
                            let nearest = nearest_name(
                                name,
                                module.data_types.keys().map(|name| &**name).chain(built_in),
                            );
                            format!("there is no type `{name}`{}", suggestion(nearest, ""))
                        }
                    }
                }
                _ => return None,
            };
            Some(fault(message, *span))
        };
        let faults = self.references.iter().filter(|_| complete).filter_map(unresolved);
        let faults: Vec<_> = faults.take(MOST_FAULTS).collect();
        self.faults.extend(faults);
    }
}
