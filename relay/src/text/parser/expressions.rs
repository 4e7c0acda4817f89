//! Expressions other than operator calls.

use tenon_te::{Array, DType, Scalar};

use super::{Parse, Parser, Reference, fault};
use crate::limits::MAX_RANK;
use crate::ops::{Binary, BinaryKind};
use crate::text::lexer::Token;
use crate::text::literal::Number;
use crate::text::metadata::CONSTANTS;
use crate::{Arm, Function, NodeId, NodeKind, Pattern};

/// The infix operators, loosest first.
pub(crate) const INFIX: [&[(&str, BinaryKind)]; 4] = {
    use BinaryKind::*;
    [
        &[("==", Equal), ("!=", NotEqual)],
        &[("<", Less), ("<=", LessEqual), (">", Greater), (">=", GreaterEqual)],
        &[("+", Add), ("-", Subtract)],
        &[("*", Multiply), ("/", Divide)],
    ]
};

/// A `let` whose body is still being read.
struct OpenLet {
    variable: NodeId,
    value: NodeId,
    start: usize,
}

impl Parser<'_> {
    /// Bindings, and the expression that ends them.
    pub(super) fn sequence(&mut self) -> Parse<NodeId> {
        self.statements(false)
    }

    /// The value of a binding. TVM prints a `let` there without brackets, so the first expression
    /// that is not bound ends it.
    fn bound_value(&mut self) -> Parse<NodeId> {
        if self.at("let") { self.nested(|this| this.statements(true)) } else { self.expression() }
    }

    fn statements(&mut self, is_bound: bool) -> Parse<NodeId> {
        let mut lets = Vec::new();
        let result = loop {
            let restart = self.lexer.clone();
            let fault = match self.statement(&mut lets, is_bound) {
                Ok(Some(result)) => break Ok(result),
                Ok(None) => continue,
                Err(fault) if self.lexer.token == Token::End => break Err(fault),
                Err(fault) => fault,
            };
            let failed_at = std::mem::replace(&mut self.lexer, restart).span.start;
            let stand_in = self.recover(fault);
            if !self.skip_statement(failed_at) {
                break Ok(stand_in);
            }
        };
        lets.iter().rev().for_each(|open| self.leave(open.variable));
        let close = |body, OpenLet { variable, value, start }| {
            self.push(NodeKind::Let { variable, value, body }, start)
        };
        Ok(lets.into_iter().rev().fold(result?, close))
    }

    /// Moves from the start of a faulty statement to the start of the next, if the block has one.
    fn skip_statement(&mut self, failed_at: usize) -> bool {
        let mut braces = 0;
        while self.lexer.token != Token::End && !self.at_definition() {
            let is_past = self.lexer.span.start >= failed_at;
            match self.lexer.slice() {
                "}" if braces == 0 => return false,
                "}" => braces -= 1,
                "{" => braces += 1,
                ";" if braces == 0 && is_past => return self.eat(";"),
                _ => {}
            }
            self.lexer.advance();
        }
        false
    }

    /// Reads a binding, or else gives the expression that ends the sequence.
    fn statement(&mut self, lets: &mut Vec<OpenLet>, is_bound: bool) -> Parse<Option<NodeId>> {
        let start = self.lexer.span.start;
        if let Some(number) = self.graph_binding_number() {
            let value = self.bound_value();
            let stand_in =
                value.clone().unwrap_or_else(|_| self.push(NodeKind::Tuple(Vec::new()), start));
            self.graph_bindings.entry(number).or_insert(stand_in);
            value?;
        } else if self.eat("free_var") {
            let variable = self.binder()?;
            self.enter(variable);
            self.free_variables.push(variable);
        } else if self.eat("let") {
            let variable = self.binder()?;
            self.expect("=")?;
            let recursive = if self.at("fn") { &[variable][..] } else { &[] };
            let value = self.with_variables(recursive, Self::bound_value);
            self.enter(variable);
            lets.push(OpenLet { variable, value: value?, start });
        } else {
            let value = self.expression()?;
            let ends = |this: &Self| this.lexer.token == Token::End || this.at_definition();
            if is_bound || !self.eat(";") || ends(self) {
                return Ok(Some(value));
            }
            lets.push(OpenLet {
                variable: self.push(NodeKind::Variable("_".into()), start),
                value,
                start,
            });
            return Ok(None);
        }
        self.expect(";").map(|()| None)
    }

    pub(super) fn expression(&mut self) -> Parse<NodeId> {
        self.nested(|this| this.infix(0))
    }

    fn infix(&mut self, loosest: usize) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        let mut left = self.postfix()?;
        loop {
            let find = |level: usize| {
                Some((level, INFIX[level].iter().find(|(symbol, _)| self.at(symbol))?.1))
            };
            let Some((level, kind)) = (loosest..INFIX.len()).find_map(find) else {
                return Ok(left);
            };
            self.lexer.advance();
            let right = self.infix(level + 1)?;
            left = self.push(NodeKind::Call(Binary { kind }.into(), vec![left, right]), start);
        }
    }

    /// An atom with the calls and projections that follow it.
    fn postfix(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        let mut node = self.atom()?;
        loop {
            let kind = if self.eat("(") {
                let arguments = self.list(")", Self::sequence_or_attribute)?.into_iter().flatten();
                NodeKind::Apply(node, arguments.collect())
            } else if self.at(".") {
                let rest = self.lexer.rest();
                let digits =
                    &rest[..rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len())];
                let index = digits
                    .parse()
                    .map_err(|_| fault("expected a field's number after `.`", self.lexer.span))?;
                self.lexer.jump_to(self.lexer.span.end + digits.len());
                NodeKind::Field(node, index)
            } else {
                return Ok(node);
            };
            node = match kind {
                NodeKind::Apply(callee, none) if none.is_empty() && self.is_constructor(callee) => {
                    callee
                }
                kind => self.push(kind, start),
            };
        }
    }

    fn is_constructor(&self, id: NodeId) -> bool {
        matches!(self.parsed.source.module.graph[id].kind, NodeKind::Constructor(_))
    }

    /// An argument of a function. TVM may print notes among them, which mean nothing here.
    fn sequence_or_attribute(&mut self) -> Parse<Option<NodeId>> {
        if self.at_attribute() { self.attribute().map(|_| None) } else { self.argument().map(Some) }
    }

    /// An expression, which may start with bindings.
    pub(super) fn argument(&mut self) -> Parse<NodeId> {
        if self.at("let") { self.sequence() } else { self.infix(0) }
    }

    pub(super) fn block(&mut self) -> Parse<NodeId> {
        self.expect("{")?;
        let result = self.sequence()?;
        self.expect("}").map(|()| result)
    }

    fn atom(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        let kind = match (self.lexer.token, self.lexer.slice()) {
            (Token::Number, _) | (_, "True" | "False" | "[") => return self.tensor_literal(),
            (_, "%") => return self.local(),
            (_, "{") => return self.block(),
            (_, "(") => return self.bracketed(),
            (_, "meta") => return self.stored_constant(),
            (_, "if") => return self.conditional(),
            (_, "for") if !self.parsed.source.constructors.contains_key("for") => {
                self.repetition()?
            }
            (_, "match") => self.matching()?,
            (_, "fn") => return self.expect("fn").and_then(|()| self.function(start)),
            (_, "@") => {
                let name = self.global_name()?;
                self.references.push((Reference::Global(name.clone()), self.since(start)));
                NodeKind::Global(name)
            }
            (_, word @ ("ref" | "ref_read" | "ref_write")) => {
                self.lexer.advance();
                self.expect("(")?;
                match (word, &self.list(")", Self::argument)?[..]) {
                    ("ref", &[value]) => NodeKind::NewRef(value),
                    ("ref_read", &[cell]) => NodeKind::ReadRef(cell),
                    ("ref_write", &[cell, value]) => NodeKind::WriteRef(cell, value),
                    _ => {
                        return Err(fault(
                            format!("`{word}` has the wrong number of arguments"),
                            self.since(start),
                        ));
                    }
                }
            }
            (Token::Word, word) if !matches!(word, "def" | "type" | "let" | "else") => {
                return self.named();
            }
            (_, "-") => {
                return Err(fault(
                    "only a number takes a sign; use `negative(...)`",
                    self.lexer.span,
                ));
            }
            _ => return Err(self.expected("an expression")),
        };
        Ok(self.push(kind, start))
    }

    /// A tuple, or an expression in brackets.
    fn bracketed(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        self.expect("(")?;
        let mut fields = Vec::new();
        if !self.at(")") {
            let is_sequence = self.at("let") || self.at_graph_binding();
            fields.push(if is_sequence { self.sequence()? } else { self.expression()? });
            if self.eat(";") {
                let (variable, value) =
                    (self.push(NodeKind::Variable("_".into()), start), fields[0]);
                let body = self.sequence()?;
                fields[0] = self.push(NodeKind::Let { variable, value, body }, start);
            }
            if self.eat(")") {
                return Ok(fields[0]);
            }
            self.expect(",").map_err(|_| self.expected("`,` or `)`"))?;
        }
        fields.extend(self.list(")", Self::argument)?);
        Ok(self.push(NodeKind::Tuple(fields), start))
    }

    fn at_graph_binding(&mut self) -> bool {
        let before = self.lexer.clone();
        let found = self.graph_binding_number().is_some();
        self.lexer = before;
        found
    }

    fn conditional(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        self.expect("if")?;
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        let then = self.block()?;
        self.expect("else")?;
        let otherwise = if self.at("if") { self.nested(Self::conditional)? } else { self.block()? };
        Ok(self.push(NodeKind::If { condition, then, otherwise }, start))
    }

    fn matching(&mut self) -> Parse<NodeKind> {
        self.expect("match")?;
        let complete = !self.eat("?");
        let subject = self.expression()?;
        self.expect("{")?;
        let mut arms = Vec::new();
        while !self.eat("}") {
            let pattern = self.pattern()?;
            self.check_distinct(&pattern.variables())?;
            self.expect("=>")?;
            let body = self.with_variables(&pattern.variables(), |this| {
                this.nested(|this| if this.at("{") { this.block() } else { this.sequence() })
            })?;
            arms.push(Arm { pattern, body });
            self.eat(",");
        }
        Ok(NodeKind::Match { subject, arms, complete })
    }

    fn pattern(&mut self) -> Parse<Pattern> {
        if self.eat("_") {
            return Ok(Pattern::Wildcard);
        } else if self.at("%") {
            return self.binder().map(Pattern::Variable);
        } else if self.eat("(") {
            return self.list(")", Self::pattern).map(Pattern::Tuple);
        }
        let span = self.lexer.span;
        let name = self.expect_token(Token::Word, "a pattern")?;
        self.references.push((Reference::Constructor(name.into()), span));
        let fields = if self.eat("(") { self.list(")", Self::pattern)? } else { Vec::new() };
        Ok(Pattern::Constructor(name.into(), fields))
    }

    /// Everything after `fn` or `def @name`.
    pub(super) fn function(&mut self, start: usize) -> Parse<NodeId> {
        self.with_type_parameters(|this, type_parameters| {
            this.expect("(")?;
            let (mut parameters, mut attributes) = (Vec::new(), Vec::new());
            this.list(")", |this| match this.at("%") {
                true => this.binder().map(|parameter| parameters.push(parameter)),
                false => this.attribute().map(|attribute| attributes.push(attribute)),
            })?;
            this.check_distinct(&parameters)?;
            let result = if this.eat("->") { Some(this.ty()?) } else { None };
            let body = this.with_variables(&parameters, Self::block)?;
            let function = this.push(
                NodeKind::Function(Box::new(Function { parameters, body, attributes })),
                start,
            );
            this.parsed.source.annotations.extend(result.map(|ty| (function, ty)));
            this.parsed.source.type_parameters.insert(function, type_parameters);
            Ok(function)
        })
    }

    /// A scalar, or nested lists of scalars in square brackets.
    fn tensor_literal(&mut self) -> Parse<NodeId> {
        let (start, first) = (self.lexer.span.start, self.lexer.slice());
        let mut elements = Vec::new();
        let shape = self.literal_rows(&mut elements)?;
        let invalid = |message: String| fault(message, self.since(start));
        let dtype = match elements.first().map(|element| element.dtype()) {
            None => {
                return Err(invalid("an empty literal has no element type; use `zeros`".into()));
            }
            Some(DType::I32) if elements.iter().any(|element| element.dtype() == DType::I64) => {
                DType::I64
            }
            Some(dtype) => dtype,
        };
        let differs =
            |other: &DType| *other != dtype && (*other, dtype) != (DType::I32, DType::I64);
        if let Some(other) = elements.iter().map(|element| element.dtype()).find(differs) {
            return Err(invalid(format!(
                "a literal has one element type, but this has {dtype} and {other}"
            )));
        } else if shape.len() > MAX_RANK {
            return Err(invalid(format!(
                "a rank of {} is past the limit of {MAX_RANK}",
                shape.len()
            )));
        }
        let array = Array::from_fn(dtype, &shape, |position| elements[position])
            .map_err(|why| invalid(why.to_string()))?;
        let may_widen = shape.is_empty()
            && dtype == DType::I32
            && !first.contains('i')
            && self.lexer.type_comment.is_none();
        let constant = self.push(NodeKind::Constant(array), start);
        self.parsed.source.bare_integers.extend(may_widen.then_some(constant));
        Ok(constant)
    }

    /// Appends the elements of a literal, and gives its shape.
    fn literal_rows(&mut self, elements: &mut Vec<Scalar>) -> Parse<Vec<usize>> {
        let span = self.lexer.span;
        if self.eat("[") {
            let rows = self.list("]", |this| this.literal_rows(elements))?;
            let inner = rows.first().cloned().unwrap_or_default();
            if rows.iter().any(|row| *row != inner) {
                return Err(fault(
                    "the rows of this literal differ in shape",
                    self.since(span.start),
                ));
            }
            return Ok([vec![rows.len()], inner].concat());
        }
        if self.at("True") || self.at("False") {
            elements.push((self.lexer.advance() == "True").into());
        } else {
            let number = Number::new(self.expect_token(Token::Number, "a number")?);
            let commented = number.suffix.is_empty().then(|| self.commented_type()).flatten();
            let default =
                commented.and_then(|ty| Some(ty.as_tensor()?.dtype)).filter(|dtype| dtype.is_int());
            elements.push(number.scalar(default).map_err(|message| fault(message, span))?);
        }
        Ok(Vec::new())
    }

    /// `meta[relay.Constant][n]`.
    fn stored_constant(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        let (key, number) = self.meta_reference()?;
        let span = self.since(start);
        if key != CONSTANTS {
            return Err(fault(format!("only meta[{CONSTANTS}] can be used as a value"), span));
        }
        let constant = match self.constants.get(&number) {
            Some(&constant) => constant,
            None => {
                let stored = match self.given.get(number) {
                    Some(array) => Ok(Some(array.clone())),
                    None => self.metadata.constant(number),
                };
                let stored = stored
                    .map_err(|why| fault(format!("cannot read this constant: {why}"), span))?;
                self.push(
                    stored.map_or(NodeKind::MissingConstant(number), NodeKind::Constant),
                    start,
                )
            }
        };
        self.constants.insert(number, constant);
        if let Some(ty) = self.commented_type() {
            self.parsed.source.annotations.entry(constant).or_insert(ty);
        }
        Ok(constant)
    }
}
