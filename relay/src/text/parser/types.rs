//! Types and dimensions.

use std::sync::Arc;

use tenon_te::{DType, Var};

use super::{Parse, Parser, Reference, fault};
use crate::limits::MAX_DIMENSION_SIZE;
use crate::text::lexer::{Lexer, Token};
use crate::text::literal::Number;
use crate::types::formula_size;
use crate::{Dim, Error, FunctionType, Origin, TensorType, Type, TypeError};

/// A name without a width has 32 bits.
fn element_type(name: &str) -> Option<DType> {
    match name {
        "int" => Some(DType::I32),
        "uint" => Some(DType::U32),
        "float" => Some(DType::F32),
        _ => DType::from_name(name).filter(|&dtype| dtype != DType::Str),
    }
}

impl Parser<'_> {
    /// Whether the program has a data type of this name, perhaps further on.
    fn declares(&self, name: &str) -> bool {
        let declared = self.declared_types.get_or_init(|| {
            let (mut lexer, mut names) = (Lexer::new(self.program), Vec::new());
            while lexer.token != Token::End {
                if lexer.advance() == "type" {
                    names.push(lexer.slice());
                }
            }
            names
        });
        declared.contains(&name) || self.parsed.source.module.data_types.contains_key(name)
    }

    pub(super) fn ty(&mut self) -> Parse<Type> {
        let start = self.lexer.span.start;
        if self.eat("(") {
            return Ok(Type::tuple(self.list(")", Self::ty)?));
        }
        let name = self.expect_token(Token::Word, "a type")?;
        if let Some(parameter) = self.type_parameters.iter().find(|parameter| &***parameter == name)
        {
            return Ok(Type::Parameter(parameter.clone()));
        }
        match (
            name,
            element_type(name).filter(|dtype| dtype.name() == name || !self.declares(name)),
        ) {
            (_, Some(dtype)) => Ok(TensorType::scalar(dtype).into()),
            ("_", _) => Ok(self.parsed.source.unknown()),
            ("Tensor", _) => self.tensor_type(start),
            ("fn", _) => self.nested(Self::function_type),
            ("ref", _) => {
                self.expect("(")?;
                let content = self.nested(Self::ty)?;
                self.expect(")").map(|()| Type::Ref(Arc::new(content)))
            }
            _ => {
                let span = self.since(start);
                let arguments = if self.eat("[") { self.list("]", Self::ty)? } else { Vec::new() };
                self.references.push((Reference::DataType(name.into(), arguments.len()), span));
                Ok(Type::Data(name.into(), arguments.into()))
            }
        }
    }

    fn tensor_type(&mut self, start: usize) -> Parse<Type> {
        self.expect("[")?;
        self.expect("(")?;
        let shape = self.list(")", Self::dimension)?;
        self.expect(",")?;
        let dtype = element_type(self.lexer.slice());
        let dtype = dtype.ok_or_else(|| {
            self.expected("an element type that tenon supports, such as `float32`")
        })?;
        self.lexer.advance();
        self.expect("]")?;
        let tensor = TensorType { shape, dtype };
        tensor
            .check_limits()
            .map_err(|cause| Error::new(cause, Origin::Text(self.since(start))))?;
        Ok(tensor.into())
    }

    fn function_type(&mut self) -> Parse<Type> {
        self.with_type_parameters(|this, type_parameters| {
            this.expect("(")?;
            let parameters = this.list(")", Self::ty)?;
            this.expect("->")?;
            Ok(Type::Function(Arc::new(FunctionType {
                type_parameters,
                parameters,
                result: this.ty()?,
            })))
        })
    }

    /// `[A, B]`, or nothing.
    pub(super) fn type_parameter_list(&mut self) -> Parse<Vec<Arc<str>>> {
        if !self.eat("[") {
            return Ok(Vec::new());
        }
        self.list("]", |this| Ok(this.expect_token(Token::Word, "a type parameter")?.into()))
    }

    /// Reads type parameters if there are any, and then something in which they are in scope.
    pub(super) fn with_type_parameters<T>(
        &mut self,
        read: impl FnOnce(&mut Self, Vec<Arc<str>>) -> Parse<T>,
    ) -> Parse<T> {
        let (outer, parameters) = (self.type_parameters.len(), self.type_parameter_list()?);
        self.type_parameters.extend(parameters.iter().cloned());
        let result = read(self, parameters);
        self.type_parameters.truncate(outer);
        result
    }

    /// The type in a `ty=` comment after the last token, if it is made of tensors.
    pub(super) fn commented_type(&mut self) -> Option<Type> {
        let span = self.lexer.type_comment?;
        let inside = Lexer::new(&self.lexer.text[span.start..span.end]);
        let (outside, references) =
            (std::mem::replace(&mut self.lexer, inside), self.references.len());
        let ty = self.ty().ok();
        self.lexer = outside;
        self.references.truncate(references);
        ty.filter(Type::is_first_order)
    }

    pub(super) fn dimension(&mut self) -> Parse<Dim> {
        self.dimension_formula(["+", "-", "+"], |this| {
            this.dimension_formula(["*", "/", "%"], Self::dimension_atom)
        })
    }

    fn dimension_formula(
        &mut self,
        operators: [&str; 3],
        operand: fn(&mut Self) -> Parse<Dim>,
    ) -> Parse<Dim> {
        let start = self.lexer.span.start;
        let mut value = operand(self)?;
        loop {
            // In `n-1` the sign has become part of the number.
            let signed = self.lexer.token == Token::Number
                && self.lexer.slice().starts_with('-')
                && operators[0] == "+";
            if !signed && !operators.contains(&self.lexer.slice()) {
                return Ok(value);
            }
            let operator = if signed { "+" } else { self.lexer.advance() };
            let right = operand(self)?;
            value = match operator {
                "+" => value + right,
                "-" => value - right,
                "*" => value * right,
                _ if right.as_const().is_some_and(|divisor| divisor <= 0) => {
                    return Err(fault(
                        "a dimension can be divided only by a positive number",
                        self.since(start),
                    ));
                }
                "/" => value.floor_div(right),
                _ => value.modulo(right),
            };
            if formula_size(&value) > MAX_DIMENSION_SIZE {
                let limit =
                    TypeError::limit("the size of a dimension's formula", MAX_DIMENSION_SIZE);
                return Err(Error::new(limit, Origin::Text(self.since(start))));
            }
        }
    }

    fn dimension_atom(&mut self) -> Parse<Dim> {
        let span = self.lexer.span;
        match (self.lexer.token, self.lexer.slice()) {
            (Token::Number, token) => {
                let value =
                    Number::new(token).integer().and_then(|value| i64::try_from(value).ok());
                self.lexer.advance();
                Ok(value
                    .ok_or_else(|| {
                        fault("a dimension must be a whole number that fits 64 bits", span)
                    })?
                    .into())
            }
            (_, "?") => match self.quoted_name()? {
                Some(name) => Ok(Var::named(&name).into()),
                None => self.expect("?").map(|()| Var::fresh().into()),
            },
            (_, "(") => {
                self.lexer.advance();
                let inner = self.nested(Self::dimension)?;
                self.expect(")").map(|()| inner)
            }
            (_, "meta") => Ok(match self.meta_reference()? {
                ("tir.Any" | "Any", _) => Var::fresh(),
                (key, number) => Var::named(&format!("{}_{number}", key.replace('.', "_"))),
            }
            .into()),
            (_, name @ ("min" | "max")) => {
                self.lexer.advance();
                self.expect("(")?;
                match &self.list(")", Self::dimension)?[..] {
                    [a, b] => Ok(if name == "min" { a.minimum(b) } else { a.maximum(b) }),
                    _ => {
                        Err(fault(format!("`{name}` takes two dimensions"), self.since(span.start)))
                    }
                }
            }
            (Token::Word, name) => {
                // A slash is a name character, but in `n/2` it can only be a division.
                let name = name.split('/').next().unwrap_or(name);
                self.lexer.jump_to(span.start + name.len());
                Ok(Var::named(name).into())
            }
            _ => Err(self.expected("a dimension")),
        }
    }
}
