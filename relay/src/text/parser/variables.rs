//! Names after `%` and `@`.
//!
//! TVM prints names raw, so `%conv.0` may be a variable or a field of `%conv`. Where a variable is
//! bound, its name runs as far as it can. Where one is used, the longest name in scope wins.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{Parse, Parser, fault, suggestion};
use crate::text::names::spelled;
use crate::{Error, NodeId, NodeKind, Type, TypeError, nearest_name};

/// No name that is written without quotes is longer, in bytes.
const LONGEST_NAME: usize = 4096;

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'a> Parser<'a> {
    /// The characters after the current token that could belong to a name.
    pub(super) fn raw_name(&self) -> &'a str {
        let rest = self.lexer.rest();
        let rest = &rest[..rest.floor_char_boundary(LONGEST_NAME)];
        let run = &rest[..rest
            .find(|c: char| c.is_whitespace() || ",;=()[]{}\"%".contains(c))
            .unwrap_or(rest.len())];
        &run[..run.find("/*").unwrap_or(run.len())]
    }

    /// Moves past the current token and `length` more bytes.
    fn skip_name(&mut self, length: usize) {
        self.lexer.jump_to(self.lexer.span.end + length);
    }

    /// The name in quotes directly after the current token, if there is one.
    pub(super) fn quoted_name(&mut self) -> Parse<Option<String>> {
        if !self.lexer.rest().starts_with('"') {
            return Ok(None);
        }
        let mut strings =
            serde_json::Deserializer::from_str(self.lexer.rest()).into_iter::<String>();
        let name = strings.next().and_then(Result::ok);
        let name = name.ok_or_else(|| fault("the quoted name is malformed", self.lexer.span))?;
        self.skip_name(strings.byte_offset());
        Ok(Some(name))
    }

    pub(super) fn global_name(&mut self) -> Parse<Arc<str>> {
        if !self.at("@") {
            return Err(self.expected("a name that starts with `@`"));
        }
        if let Some(name) = self.quoted_name()? {
            return Ok(name.into());
        }
        let name = self.raw_name();
        if name.is_empty() {
            return Err(self.expected("a name after `@`"));
        }
        self.skip_name(name.len());
        Ok(name.into())
    }

    /// Reads `%name`, and then `: type` if it follows. The variable is not in scope yet.
    pub(super) fn binder(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        if !self.at("%") {
            return Err(self.expected("a name that starts with `%`"));
        }
        let name = match self.quoted_name()? {
            Some(name) => name,
            None => self.unquoted_binder()?.to_owned(),
        };
        let variable = self.push(NodeKind::Variable(name.into()), start);
        if self.at("{") && self.lexer.peek() == "virtual_device" {
            self.verbatim()?;
        }
        if self.eat(":") {
            let ty = self.ty()?;
            self.parsed.source.annotations.insert(variable, ty);
        }
        Ok(variable)
    }

    fn unquoted_binder(&mut self) -> Parse<&'a str> {
        let run = self.raw_name();
        let opens_type = self.lexer.rest()[run.len()..].starts_with(['[', '(']);
        let is_type = |word: &str| {
            word.is_empty()
                || opens_type
                || tenon_te::DType::ALL.iter().any(|dtype| dtype.name() == word)
                || self.type_parameters.iter().any(|p| &**p == word)
        };
        let name =
            run.rsplit_once(':').filter(|(_, after)| is_type(after)).map_or(run, |(name, _)| name);
        if name.is_empty() {
            return Err(self.expected("a name after `%`"));
        }
        self.skip_name(name.len());
        Ok(name)
    }

    fn name_of(&self, variable: NodeId) -> Arc<str> {
        self.parsed.source.module.graph[variable].variable_name().unwrap_or_default().into()
    }

    /// Refuses variables that are bound together and share a name.
    pub(super) fn check_distinct(&self, variables: &[NodeId]) -> Parse<()> {
        let mut names = FxHashSet::default();
        let Some(&again) = variables.iter().find(|&&id| !names.insert(self.name_of(id))) else {
            return Ok(());
        };
        let message = format!("%{} is bound twice", spelled(&self.name_of(again)));
        let origin = self.parsed.source.module.graph[again].origin.clone();
        Err(Error::new(TypeError::Syntax(message), origin))
    }

    pub(super) fn enter(&mut self, variable: NodeId) {
        self.variables.entry(self.name_of(variable)).or_default().push(variable);
    }

    pub(super) fn leave(&mut self, variable: NodeId) {
        let name = self.name_of(variable);
        if let Some(shadowed) = self.variables.get_mut(&name)
            && let Some(position) = shadowed.iter().rposition(|&other| other == variable)
        {
            shadowed.remove(position);
        }
    }

    /// Reads something with `variables` in scope.
    pub(super) fn with_variables<T>(
        &mut self,
        variables: &[NodeId],
        read: impl FnOnce(&mut Self) -> T,
    ) -> T {
        variables.iter().for_each(|&variable| self.enter(variable));
        let result = read(self);
        variables.iter().for_each(|&variable| self.leave(variable));
        result
    }

    fn look_up(&mut self, name: &str) -> Option<NodeId> {
        if let Some(&variable) = self.variables.get(name).and_then(|shadowed| shadowed.last()) {
            return Some(variable);
        }
        let (_, ty): &(String, Type) = self.ambient?.iter().find(|(other, _)| other == name)?;
        let variable = self.push(NodeKind::Variable(name.into()), self.lexer.span.start);
        let ty = self.parsed.source.adopt(ty);
        self.parsed.source.annotations.insert(variable, ty);
        self.free_variables.push(variable);
        self.enter(variable);
        Some(variable)
    }

    /// Reads a use of a variable or of a graph binding.
    pub(super) fn local(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        if let Some(name) = self.quoted_name()? {
            return Ok(self.look_up(&name).unwrap_or_else(|| self.unbound(&name, start)));
        }
        let run = self.raw_name();
        let boundaries =
            run.char_indices().filter(|&(_, c)| !is_word_character(c)).map(|(at, _)| at);
        let lengths: Vec<usize> = boundaries.chain([run.len()]).collect();
        for &length in lengths.iter().rev() {
            let name = &run[..length];
            if let Some(node) =
                self.look_up(name).or_else(|| self.graph_bindings.get(name).copied())
            {
                self.skip_name(length);
                return Ok(node);
            }
        }
        self.skip_name(run.len());
        Ok(self.unbound(run, start))
    }

    fn unbound(&mut self, name: &str, start: usize) -> NodeId {
        let in_scope = self
            .variables
            .iter()
            .filter(|(_, shadowed)| !shadowed.is_empty())
            .map(|(name, _)| &**name);
        let mut names: Vec<&str> =
            in_scope.chain(self.ambient.into_iter().flatten().map(|(name, _)| &**name)).collect();
        names.sort_unstable();
        let message = format!(
            "%{} is not defined here{}",
            name.escape_debug(),
            suggestion(nearest_name(name, names), "%")
        );
        self.recover(fault(message, self.since(start)))
    }
}
