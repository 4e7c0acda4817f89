//! Reads a pattern or a rule.

use super::{
    CallForm, Condition, FAMILIES, Form, Helper, Kind, Pattern, PatternError, Reading, Variable,
    composites, conditions, functions,
};
use crate::text::{INFIX, Lexer, Number, Token};
use crate::{AttributeError, AttributeValue, Definition, Field, Registry, Span, nearest_name};

/// Bounds on a text, which keep its recursion shallow and the orders of its operands few.
const MOST_PARTS: usize = 128;
const MOST_COMMUTING_CALLS: usize = 8;

type Parse<T> = Result<T, PatternError>;

struct Parser<'a> {
    lexer: Lexer<'a>,
    registry: &'a Registry,
    reading: Reading,
    variables: Vec<(String, Kind)>,
    /// For each variable of an operator, those that it can be.
    operators: Vec<(Variable, Vec<Definition>)>,
    /// Whether this is the pattern, which binds variables, and not what uses them.
    binds: bool,
    parts: usize,
    commuting_calls: usize,
}

pub(super) fn parse(
    text: &str,
    registry: &Registry,
    reading: Reading,
    is_rule: bool,
) -> Parse<Pattern> {
    let mut parser = Parser {
        lexer: Lexer::new(text),
        registry,
        reading,
        variables: vec![("out".to_owned(), Kind::Tensor)],
        operators: Vec::new(),
        binds: true,
        parts: 0,
        commuting_calls: 0,
    };
    let shape = parser.expression(0)?;
    if is_rule && shape.as_call().is_none() {
        return Err(parser.fault("a rule's pattern must be a call", parser.since(0)));
    }
    parser.binds = false;
    let result =
        is_rule.then(|| parser.expect("=>").and_then(|()| parser.expression(0))).transpose()?;
    let mut conditions = Vec::new();
    while parser.eat(if conditions.is_empty() { "if" } else { "," }) {
        let is_negated = parser.eat("not");
        conditions
            .push(Condition { is_negated, test: parser.helper(conditions::ALL, "condition")? });
    }
    if parser.lexer.token != Token::End {
        return Err(parser.expected(if conditions.is_empty() {
            "`if` or the end"
        } else {
            "`,` or the end"
        }));
    }
    let (text, variables, matcher) = (text.to_owned(), parser.variables, Default::default());
    Ok(Pattern { text, reading, variables, shape, conditions, result, matcher })
}

fn suggestion(nearest: Option<String>) -> String {
    crate::spelling::suggestion(nearest, "")
}

impl Kind {
    fn sigil(self) -> &'static str {
        if self == Kind::Tensor { "%" } else { "?" }
    }

    fn noun(self) -> &'static str {
        match self {
            Kind::Tensor => "a tensor",
            Kind::Operator => "an operator",
            Kind::Attribute => "an attribute",
        }
    }
}

impl Parser<'_> {
    fn at(&self, text: &str) -> bool {
        self.lexer.slice() == text
    }

    fn eat(&mut self, text: &str) -> bool {
        self.at(text).then(|| self.lexer.advance()).is_some()
    }

    fn expect(&mut self, text: &str) -> Parse<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    fn fault(&self, message: impl ToString, span: Span) -> PatternError {
        let column = self.lexer.text[..span.start].chars().count() + 1;
        PatternError { message: message.to_string(), span, column }
    }

    fn expected(&self, what: &str) -> PatternError {
        let found = match self.lexer.token {
            Token::End => "the end of the text".to_owned(),
            _ => format!(
                "`{}`",
                self.lexer.slice().chars().take(40).collect::<String>().escape_debug()
            ),
        };
        self.fault(format!("expected {what}, but found {found}"), self.lexer.span)
    }

    fn since(&self, start: usize) -> Span {
        Span { start, end: self.lexer.previous_end.max(start) }
    }

    fn count_part(&mut self) -> Parse<()> {
        self.parts += 1;
        match self.parts {
            ..=MOST_PARTS => Ok(()),
            _ => Err(self.fault(format!("a rule has at most {MOST_PARTS} parts"), self.lexer.span)),
        }
    }

    /// Items with commas between them, up to and with a closing bracket.
    fn list(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Parse<()>) -> Parse<()> {
        while !self.eat(end) {
            item(self)?;
            if !self.at(end) && !self.eat(",") {
                return Err(self.expected(&format!("`,` or `{end}`")));
            }
        }
        Ok(())
    }

    /// A variable with its sigil. Only the pattern can bring in a new one.
    fn variable(&mut self, kind: Kind) -> Parse<Variable> {
        let (start, rest) = (self.lexer.span.start, self.lexer.rest());
        let length =
            rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len());
        if !self.at(kind.sigil()) || length == 0 {
            return Err(self.expected(&format!(
                "the variable of {}, `{}name`",
                kind.noun(),
                kind.sigil()
            )));
        }
        self.lexer.jump_to(self.lexer.span.end + length);
        let (name, span) = (&rest[..length], self.since(start));
        let written = &self.lexer.text[span.start..span.end];
        let is_it = |(own, other): &(String, Kind)| own == name && other.sigil() == kind.sigil();
        match self.variables.iter().position(is_it) {
            Some(super::OUT) if self.binds => {
                Err(self.fault("`%out` is what the whole pattern matches", span))
            }
            Some(known) if self.variables[known].1 == kind => Ok(known),
            Some(known) => {
                let own = self.variables[known].1.noun();
                Err(self
                    .fault(format!("`{written}` is {own}, but {} belongs here", kind.noun()), span))
            }
            None if self.binds => {
                self.variables.push((name.to_owned(), kind));
                Ok(self.variables.len() - 1)
            }
            None => Err(self.fault(format!("`{written}` is not in the pattern"), span)),
        }
    }

    fn expression(&mut self, loosest: usize) -> Parse<Form> {
        let start = self.lexer.span.start;
        let mut left = self.operand()?;
        loop {
            let find =
                |level: usize| Some((level, INFIX[level].iter().find(|own| self.at(own.0))?.1));
            let Some((level, kind)) = (loosest..INFIX.len()).find_map(find) else {
                return Ok(left);
            };
            let definitions = self.definitions(kind.keyword(), self.lexer.span)?;
            self.lexer.advance();
            let operands = vec![left, self.expression(level + 1)?];
            left =
                self.checked(CallForm { definitions, operands, ..CallForm::default() }, start)?;
        }
    }

    fn operand(&mut self) -> Parse<Form> {
        self.count_part()?;
        match (self.lexer.token, self.lexer.slice()) {
            (_, "%") => {
                let variable = self.variable(Kind::Tensor)?;
                match self.binds && self.eat("@") {
                    true => Ok(Form::Named(variable, self.operand()?.into())),
                    false => Ok(Form::Variable(variable)),
                }
            }
            (_, "(") => {
                self.lexer.advance();
                let inner = self.expression(0)?;
                self.expect(")").map(|()| inner)
            }
            (Token::Number, _) => Ok(Form::Number(Number::new(self.lexer.advance()).float())),
            (_, "True" | "False") => Ok(Form::Number(f64::from(self.lexer.advance() == "True"))),
            (Token::Word, name)
                if !self.binds && functions::ALL.iter().any(|own| own.name() == name) =>
            {
                self.function(Kind::Tensor)
            }
            (Token::Word, _) | (_, "?") => self.call(),
            _ => Err(self.expected("a tensor: `%name`, a number or a call")),
        }
    }

    /// The operator or the family of this name.
    fn definitions(&self, name: &str, span: Span) -> Parse<Vec<Definition>> {
        let family = FAMILIES.iter().find(|own| own.0 == name && self.registry.get(name).is_none());
        let definition = |name: &&str| {
            let unknown = || {
                let message = format!(
                    "there is no operator `{name}`{}",
                    suggestion(self.registry.nearest(name))
                );
                self.fault(message, span)
            };
            self.registry.get(name).cloned().ok_or_else(unknown)
        };
        family.map_or(&[name][..], |own| own.1).iter().map(definition).collect()
    }

    fn call(&mut self) -> Parse<Form> {
        let (start, mut call) = (self.lexer.span.start, CallForm::default());
        if self.at("?") {
            call.operator = Some(self.variable(Kind::Operator)?);
            if !self.at("(") && !self.at("@") {
                return Err(self.fault(
                    "a tensor is written `%name`; `?name` is an operator or an attribute",
                    self.since(start),
                ));
            }
        }
        call.is_open = call.operator.is_some();
        let mut has_name = call.operator.is_none() || (self.binds && self.eat("@"));
        while has_name {
            if self.lexer.token != Token::Word {
                return Err(self.expected("an operator"));
            }
            call.definitions.extend(self.definitions(self.lexer.slice(), self.lexer.span)?);
            self.lexer.advance();
            has_name = self.eat("|");
        }
        if let Some(variable) = call.operator {
            match self.operators.iter().find(|own| own.0 == variable) {
                Some((_, known)) if call.definitions.is_empty() => {
                    call.definitions.clone_from(known)
                }
                _ if call.definitions.is_empty() => {}
                _ => self.operators.push((variable, call.definitions.clone())),
            }
        }
        self.expect("(")?;
        self.list(")", |this| {
            if this.binds && this.eat(".") {
                call.is_open = true;
                return this.expect(".");
            } else if this.lexer.token != Token::Word || this.lexer.peek() != "=" {
                return this.expression(0).map(|operand| call.operands.push(operand));
            }
            let key = this.lexer.advance().to_owned();
            this.lexer.advance();
            this.attribute().map(|value| call.attributes.push((key, value)))
        })?;
        self.checked(call, start)
    }

    /// A call whose attributes and operands its operators can have.
    fn checked(&mut self, mut call: CallForm, start: usize) -> Parse<Form> {
        let span = self.since(start);
        if !self.binds && call.operator.is_none() && call.definitions.len() > 1 {
            return Err(self.fault(
                "a result must name one operator: bind it with `?f@`, and call `?f`",
                span,
            ));
        }
        call.commutes = self.binds && call.may_commute();
        self.commuting_calls += usize::from(call.commutes);
        if self.commuting_calls > MOST_COMMUTING_CALLS {
            return Err(self.fault(
                format!("a pattern has at most {MOST_COMMUTING_CALLS} commutative calls"),
                span,
            ));
        }
        let mut names = Vec::new();
        for definition in &call.definitions {
            let blame = |why: String| self.fault(format!("{}: {why}", definition.name), span);
            check_attributes(definition, &call).map_err(|why| blame(why.to_string()))?;
            names.push(match self.reading {
                Reading::BuiltInRule => definition.name.clone(),
                reading => composites::matched_name(
                    definition,
                    &call,
                    self.binds && reading == Reading::UsersRule,
                )
                .map_err(blame)?,
            });
        }
        Ok(Form::Call(CallForm { names, ..call }.into()))
    }

    fn attribute(&mut self) -> Parse<Form> {
        if self.at("?") {
            self.variable(Kind::Attribute).map(Form::Variable)
        } else if !self.binds && self.lexer.token == Token::Word && self.lexer.peek() == "(" {
            self.function(Kind::Attribute)
        } else {
            self.literal().map(Form::Literal)
        }
    }

    fn literal(&mut self) -> Parse<AttributeValue> {
        self.count_part()?;
        let value = match (self.lexer.token, self.lexer.slice()) {
            (_, "None") => AttributeValue::None,
            (_, word @ ("True" | "False")) => AttributeValue::Bool(word == "True"),
            (Token::Text, text) => AttributeValue::Text(text[1..text.len() - 1].to_owned()),
            (Token::Number, text) => match Number::new(text).integer().map(i64::try_from) {
                Some(Ok(whole)) => AttributeValue::Int(whole),
                _ => AttributeValue::Float(Number::new(text).float()),
            },
            (_, "[") => {
                self.lexer.advance();
                let mut items = Vec::new();
                self.list("]", |this| this.literal().map(|item| items.push(item)))?;
                return Ok(AttributeValue::List(items));
            }
            _ => return Err(self.expected("a value")),
        };
        self.lexer.advance();
        Ok(value)
    }

    fn function(&mut self, wanted: Kind) -> Parse<Form> {
        let span = self.lexer.span;
        match self.helper(functions::ALL, "function")? {
            Form::Helper(helper, _) if helper.gives != wanted => {
                let (name, own) = (helper.name(), helper.gives.noun());
                Err(self.fault(
                    format!("`{name}` gives {own}, but {} belongs here", wanted.noun()),
                    span,
                ))
            }
            form => Ok(form),
        }
    }

    fn helper(&mut self, table: &'static [Helper], what: &str) -> Parse<Form> {
        self.count_part()?;
        let (span, name) = (self.lexer.span, self.lexer.slice());
        if self.lexer.token != Token::Word {
            return Err(self.expected(&format!("a {what}")));
        }
        let Some(helper) = table.iter().find(|own| own.name() == name) else {
            let nearest = suggestion(nearest_name(name, table.iter().map(|own| own.name())));
            return Err(self.fault(format!("there is no {what} `{name}`{nearest}"), span));
        };
        self.lexer.advance();
        let mut arguments = Vec::new();
        let usage = |fault: PatternError| PatternError {
            message: format!("{}, in `{}`", fault.message, helper.usage),
            ..fault
        };
        for kind in helper.parameters() {
            self.expect(if arguments.is_empty() { "(" } else { "," }).map_err(usage)?;
            arguments.push(match kind {
                Kind::Attribute => self.attribute()?,
                _ => Form::Variable(self.variable(kind).map_err(usage)?),
            });
        }
        self.expect(")").map_err(usage).map(|()| Form::Helper(helper, arguments))
    }
}

fn check_attributes(definition: &Definition, call: &CallForm) -> Result<(), AttributeError> {
    let keys: Vec<&str> = definition.fields.iter().map(|field| field.name).collect();
    let written: Vec<_> =
        call.attributes.iter().map(|own| (own.0.clone(), AttributeValue::None)).collect();
    Field::check_keys(&keys, &written)?;
    let is_missing = |field: &&Field| {
        field.default.is_none() && !call.is_open && written.iter().all(|own| own.0 != field.name)
    };
    if let Some(field) = definition.fields.iter().find(is_missing) {
        return Err(AttributeError::Missing { key: field.name.to_owned() });
    }
    match definition.instantiate(&call.literals()) {
        Err(fault @ AttributeError::Value { .. }) => Err(fault),
        _ => Ok(()),
    }
}
