//! Tokens, read on demand. Where a name ends depends on what is in scope, so the parser moves the
//! position itself after `%` and `@`.

use logos::Logos;

use crate::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Logos)]
pub(crate) enum Token {
    #[regex("[A-Za-z_][A-Za-z0-9_/]*(\\.[A-Za-z_][A-Za-z0-9_/]*)*")]
    Word,
    #[regex("-*[0-9]+(\\.[0-9]*)?([eE][-+]?[0-9]+)?([fiu][0-9]*|bf16|f[468]e[0-9]m[0-9][a-z]*)?")]
    #[regex("-?(inf|nan)(f(16|32|64)?|bf16|f8e[0-9]m[0-9][a-z]*)", priority = 20)]
    Number,
    #[regex("\"[^\"]*\"")]
    Text,
    #[regex("->|=>|==|!=|<=|>=|[-+*/%@#?.,:;=<>(){}\\[\\]]")]
    Symbol,
    /// A character that starts no token, or a comment or string that is never closed.
    Stray,
    End,
}

/// A position in the text, and the token there.
#[derive(Clone)]
pub(crate) struct Lexer<'a> {
    pub text: &'a str,
    pub token: Token,
    pub span: Span,
    /// Where the last token ended.
    pub previous_end: usize,
    /// The type in a `ty=` comment between the last token and this one.
    pub type_comment: Option<Span>,
}

impl<'a> Lexer<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        Self::at(text, 0)
    }

    pub(crate) fn at(text: &'a str, start: usize) -> Self {
        let mut lexer = Self {
            text,
            token: Token::End,
            span: Span::default(),
            previous_end: 0,
            type_comment: None,
        };
        lexer.jump_to(start);
        lexer
    }

    /// The current token's text.
    pub(crate) fn slice(&self) -> &'a str {
        &self.text[self.span.start..self.span.end]
    }

    /// Everything after the current token.
    pub(crate) fn rest(&self) -> &'a str {
        &self.text[self.span.end..]
    }

    /// Moves past the current token, and gives its text.
    pub(crate) fn advance(&mut self) -> &'a str {
        let slice = self.slice();
        self.jump_to(self.span.end);
        slice
    }

    /// The text of the token after the current one.
    pub(crate) fn peek(&self) -> &'a str {
        let mut ahead = self.clone();
        ahead.advance();
        ahead.slice()
    }

    /// Takes everything before `position` as read.
    pub(crate) fn jump_to(&mut self, position: usize) {
        (self.previous_end, self.type_comment) = (position, None);
        let start = self.skip_blanks(position);
        let mut tokens = Token::lexer(&self.text[start..]);
        let (token, length) = match tokens.next() {
            _ if self.text[start..].starts_with("/*") => (Token::Stray, self.text.len() - start),
            Some(Ok(token)) => (token, tokens.span().end),
            Some(Err(())) => {
                (Token::Stray, self.text[start..].chars().next().map_or(0, char::len_utf8))
            }
            None => (Token::End, 0),
        };
        (self.token, self.span) = (token, Span { start, end: start + length });
    }

    fn skip_blanks(&mut self, mut position: usize) -> usize {
        loop {
            let rest = self.text[position..]
                .trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}');
            position = self.text.len() - rest.len();
            if rest.starts_with("//") {
                position += rest.find(['\n', '\r']).unwrap_or(rest.len());
            } else if let Some(length) = comment_length(rest) {
                if rest.starts_with("/* ty=") && self.type_comment.is_none() {
                    self.type_comment =
                        Some(Span { start: position + "/* ty=".len(), end: position + length - 2 });
                }
                position += length;
            } else {
                return position;
            }
        }
    }

    pub(crate) fn leaves_open(mut self) -> bool {
        let mut open = 0;
        while self.token != Token::End {
            match self.advance() {
                "(" | "[" | "{" => open += 1,
                ")" | "]" | "}" => open -= 1,
                unclosed if unclosed.starts_with("/*") => return true,
                _ => {}
            }
        }
        open > 0
    }
}

/// The length of the comment that `text` starts with, if it starts with one that is closed.
fn comment_length(text: &str) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut depth, mut position) = (usize::from(text.starts_with("/*")), 2);
    while depth > 0 {
        match bytes.get(position..position + 2)? {
            b"/*" => (depth, position) = (depth + 1, position + 2),
            b"*/" if depth == 1 => return Some(position + 2),
            b"*/" => (depth, position) = (depth - 1, position + 2),
            _ => position += 1,
        }
    }
    None
}
