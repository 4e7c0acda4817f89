//! Operator calls and their attributes.

use super::{Parse, Parser, Reference, fault, suggestion};
use crate::text::legacy::{self, LostAttributes, Pairs};
use crate::text::lexer::Token;
use crate::text::literal::Number;
use crate::{
    AttributeType, AttributeValue, Definition, Error, Function, NodeId, NodeKind, Op, Origin, Span,
    TypeError,
};

/// What is between the brackets of a call.
#[derive(Default)]
struct Arguments<'a> {
    operands: Vec<NodeId>,
    attributes: Pairs,
    /// The key and number of a `meta[...]` that stands for all the attributes.
    stored: Option<(&'a str, usize)>,
}

impl<'a> Parser<'a> {
    /// Reads `%12 =`, if that comes next, and gives the digits.
    pub(super) fn graph_binding_number(&mut self) -> Option<&'a str> {
        let digits = self.at("%").then(|| self.raw_name())?;
        if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut ahead = self.lexer.clone();
        ahead.jump_to(ahead.span.end + digits.len());
        (ahead.advance() == "=").then(|| {
            self.lexer = ahead;
            digits
        })
    }

    /// Reads `meta[KEY][N]`.
    pub(super) fn meta_reference(&mut self) -> Parse<(&'a str, usize)> {
        self.expect("meta")?;
        self.expect("[")?;
        let key = self.expect_token(Token::Word, "a key such as `relay.Constant`")?;
        self.expect("]")?;
        self.expect("[")?;
        let number = self.lexer.slice().parse().map_err(|_| self.expected("an entry's number"))?;
        self.lexer.advance();
        self.expect("]").map(|()| (key, number))
    }

    /// An operator or a constructor, with the call of an operator.
    pub(super) fn named(&mut self) -> Parse<NodeId> {
        let (span, name) = (self.lexer.span, self.lexer.advance());
        let is_constructor = self.parsed.source.constructors.contains_key(name);
        let definition =
            self.registry.get(name).or_else(|| self.registry.get(legacy::current_name(name)));
        let definition = definition.filter(|_| !is_constructor);
        if is_constructor || !self.eat("(") {
            return match definition {
                Some(definition) => self.operator_as_function(definition, span),
                None => Ok(self.constructor_named(name, span)),
            };
        }
        let arguments = self.arguments()?;
        let call = match definition {
            Some(definition) => self.call(name, definition, arguments, span.start),
            None if arguments.attributes.is_empty()
                && arguments.stored.is_none()
                && !name.contains('.') =>
            {
                let constructor = self.constructor_named(name, span);
                let is_bare = arguments.operands.is_empty();
                Ok(if is_bare {
                    constructor
                } else {
                    self.push(NodeKind::Apply(constructor, arguments.operands), span.start)
                })
            }
            None => Err(fault(
                format!(
                    "there is no operator `{name}`{}",
                    suggestion(self.registry.nearest(name), "")
                ),
                span,
            )),
        };
        Ok(call.unwrap_or_else(|fault| self.recover(fault)))
    }

    fn constructor_named(&mut self, name: &str, span: Span) -> NodeId {
        self.references.push((Reference::Constructor(name.into()), span));
        self.push(NodeKind::Constructor(name.into()), span.start)
    }

    /// An operator that is named without being called is the function that calls it.
    fn operator_as_function(&mut self, definition: &Definition, span: Span) -> Parse<NodeId> {
        let required = definition.operands.split('[').next().unwrap_or_default();
        let names = required.split(", ").filter(|name| !name.is_empty());
        let parameters: Vec<_> =
            names.map(|name| self.push(NodeKind::Variable(name.into()), span.start)).collect();
        let arguments = Arguments { operands: parameters.clone(), ..Arguments::default() };
        let body = self.call(&definition.name, definition, arguments, span.start)?;
        Ok(self.push(
            NodeKind::Function(Box::new(Function { parameters, body, attributes: Vec::new() })),
            span.start,
        ))
    }

    fn arguments(&mut self) -> Parse<Arguments<'a>> {
        let mut arguments = Arguments::default();
        self.list(")", |this| {
            if this.at_attribute() {
                arguments.attributes.push(this.attribute()?);
            } else if this.at("meta") && this.lexer.rest().starts_with("[relay.attrs.") {
                arguments.stored = Some(this.meta_reference()?);
            } else {
                arguments.operands.push(this.argument()?);
            }
            Ok(())
        })?;
        Ok(arguments)
    }

    fn call(
        &mut self,
        name: &str,
        definition: &Definition,
        arguments: Arguments,
        start: usize,
    ) -> Parse<NodeId> {
        let Arguments { operands, mut attributes, stored } = arguments;
        let (hint, origin) = (self.commented_type(), Origin::Text(self.since(start)));
        let blame =
            |message: String| Error::from(TypeError::Syntax(message)).in_call(name, &origin);
        // A definition without fields has no use for what is stored, which may then be lost too.
        if let Some((key, number)) = stored.filter(|_| !definition.fields.is_empty()) {
            let reference = format!("meta[{key}][{number}]");
            let fields = self
                .metadata
                .attributes(key, number)
                .map_err(|why| blame(format!("cannot read {reference}: {why}")))?;
            let Some(fields) = fields else {
                let lost = format!(
                    "{reference} is not in a #[metadata] section, and the call has no `ty=` comment"
                );
                let op = LostAttributes {
                    operator: name.to_owned(),
                    reference,
                    result: hint.ok_or_else(|| blame(lost))?,
                };
                return Ok(self.push(NodeKind::Call(op.into(), operands), start));
            };
            attributes.extend(
                fields
                    .into_iter()
                    .filter(|(key, _)| definition.fields.iter().any(|field| field.name == key)),
            );
        }
        let strings = AttributeValue::Text(tenon_te::DType::Str.to_string());
        if attributes.iter().any(|(key, value)| key.ends_with("dtype") && *value == strings) {
            return Err(blame("Relay text has no tensors of strings".to_owned()));
        }
        legacy::update_attributes(name, &mut attributes, hint.as_ref());
        let instantiate = |attributes: &Pairs| {
            definition.instantiate(attributes).map_err(|why| blame(why.to_string()))
        };
        let old: Option<Op> =
            legacy::old_reading(name, &attributes).as_ref().map(instantiate).transpose()?;
        self.parsed.is_old |= old.is_some() && stored.is_some();
        self.parsed.old_form = self.parsed.old_form.or(legacy::old_form(name, operands.len()));
        let call = self.push(NodeKind::Call(instantiate(&attributes)?, operands), start);
        self.parsed.old_readings.extend(old.map(|op| (call, op)));
        self.parsed.source.hints.extend(hint.map(|ty| (call, ty)));
        Ok(call)
    }

    pub(super) fn at_attribute(&self) -> bool {
        self.lexer.token == Token::Word && self.lexer.peek() == "="
    }

    pub(super) fn attribute(&mut self) -> Parse<(String, AttributeValue)> {
        let key = self.expect_token(Token::Word, "a parameter or an attribute")?;
        self.expect("=")?;
        Ok((key.to_owned(), self.attribute_value()?))
    }

    fn attribute_value(&mut self) -> Parse<AttributeValue> {
        let (token, text) = (self.lexer.token, self.lexer.slice());
        let value = match (token, text) {
            (_, "None" | "nullptr") => AttributeValue::None,
            (_, "True" | "False") => AttributeValue::Bool(text == "True"),
            (Token::Text, _) => AttributeValue::Text(text[1..text.len() - 1].to_owned()),
            (Token::Number, _) if Number::new(text).integer().is_none() => {
                AttributeValue::Float(Number::new(text).float())
            }
            (_, "[") => {
                return self
                    .expect("[")
                    .and_then(|()| self.list("]", Self::attribute_value))
                    .map(AttributeValue::List);
            }
            (_, "(") => {
                // A tuple is a list, unless it turns out to be the start of a formula.
                let before = self.lexer.clone();
                self.lexer.advance();
                let items = self.list(")", |this| this.dimension().map(|dim| dim.to_value()))?;
                if self.at(",") || self.at(")") || self.at("]") {
                    return Ok(AttributeValue::List(items));
                }
                self.lexer = before;
                return Ok(self.dimension()?.to_value());
            }
            (Token::Word, "meta") => return self.stored_value(),
            (Token::Word, _) if self.lexer.peek() == "(" && !matches!(text, "min" | "max") => {
                return self.verbatim();
            }
            (Token::Number | Token::Word, _) | (_, "?") => return Ok(self.dimension()?.to_value()),
            (_, "{" | "'" | "%" | "@") => return self.verbatim(),
            _ => return Err(self.expected("a value")),
        };
        self.lexer.advance();
        Ok(value)
    }

    /// The number, string or list that a `meta[...]` stands for. Any other object stays as written.
    fn stored_value(&mut self) -> Parse<AttributeValue> {
        let before = self.lexer.clone();
        let reference = self.meta_reference().ok();
        let value = reference.and_then(|(key, number)| self.metadata.attribute(key, number));
        value.map(Ok).unwrap_or_else(|| {
            self.lexer = before;
            self.verbatim()
        })
    }

    /// Takes a value as it is written: up to a comma, or a bracket that it did not open.
    pub(super) fn verbatim(&mut self) -> Parse<AttributeValue> {
        let (start, mut open) = (self.lexer.span.start, 0);
        loop {
            match self.lexer.slice() {
                "" => return Err(self.expected("the end of the value")),
                "," | ")" | "]" | "}" if open == 0 => break,
                "(" | "[" | "{" => open += 1,
                ")" | "]" | "}" => open -= 1,
                _ => {}
            }
            if self.lexer.advance() == "}" && open == 0 {
                break;
            }
        }
        Ok(AttributeValue::Verbatim(self.lexer.text[start..self.lexer.previous_end].to_owned()))
    }
}
