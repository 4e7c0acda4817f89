//! Cuts typed input into the pieces that a REPL evaluates one after another.

use super::lexer::{Lexer, Token};

/// What a piece of input is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemKind {
    /// One or more functions and data types, which may refer to each other.
    Definitions,
    /// A `let` without its body, and without the `;`.
    Binding,
    /// An expression, with any graph bindings before it.
    Expression,
}

/// The pieces of `text`, in order.
pub fn items(text: &str) -> Vec<(ItemKind, &str)> {
    let mut lexer = Lexer::new(text);
    let mut items = Vec::new();
    while lexer.token != Token::End {
        let start = lexer.span.start;
        let is_definition =
            |lexer: &Lexer| matches!(lexer.slice(), "def" | "type" | "extern" | "#");
        let kind = match lexer.slice() {
            "let" => ItemKind::Binding,
            _ if is_definition(&lexer) => ItemKind::Definitions,
            _ => ItemKind::Expression,
        };
        let (mut open, mut end) = (0, text.len());
        while lexer.token != Token::End {
            let token_start = lexer.span.start;
            match (lexer.advance(), kind) {
                ("(" | "[" | "{", _) => open += 1,
                ("}", ItemKind::Definitions) if open == 1 && !is_definition(&lexer) => {
                    end = lexer.previous_end;
                    break;
                }
                (")" | "]" | "}", _) => open -= 1,
                (";", ItemKind::Binding) if open == 0 => {
                    end = token_start;
                    break;
                }
                _ => {}
            }
        }
        items.push((kind, &text[start..end]));
    }
    items
}

/// Whether Relay text needs more lines: it is inside brackets, ends with an operator, or lacks a
/// function's body, an `else`, or the expression that follows graph bindings.
pub fn expects_more(text: &str) -> bool {
    if super::is_unfinished(text) {
        return true;
    }
    let Some(&(kind, last)) = items(text).last() else { return false };
    let (mut lexer, mut open, mut outermost) = (Lexer::new(last), 0, Vec::new());
    while lexer.token != Token::End {
        let token = lexer.advance();
        open -= i32::from(matches!(token, ")" | "]" | "}"));
        outermost.extend((open == 0).then_some(token));
        open += i32::from(matches!(token, "(" | "[" | "{"));
    }
    let count = |word: &str| outermost.iter().filter(|&&token| token == word).count();
    match (kind, &outermost[..]) {
        (_, [.., "=" | "+" | "-" | "*" | "/" | "else"]) => true,
        (ItemKind::Definitions, [first, .., end]) => {
            matches!(*first, "def" | "type") && *end != "}"
        }
        (ItemKind::Expression, ["%", _, "=", .., ";"]) => true,
        (_, [.., "}"]) => count("if") > count("else"),
        _ => false,
    }
}
