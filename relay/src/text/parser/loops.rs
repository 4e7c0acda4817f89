//! `for (%pass < limit, %carried = first, ...) while (%carried) { ... }`.

use tenon_te::DType;

use super::{Parse, Parser, fault};
use crate::operator::Dimensions;
use crate::text::lexer::Token;
use crate::{Loop, NodeId, NodeKind, TensorType};

impl Parser<'_> {
    pub(super) fn repetition(&mut self) -> Parse<NodeKind> {
        self.expect("for")?;
        self.expect("(")?;
        let (span, counter) = (self.lexer.span, self.binder()?);
        if self.at("=") || self.parsed.source.annotations.contains_key(&counter) {
            let message =
                "a loop starts with the bare name of its counter, as in `for (%i < 10, ...)`";
            return Err(fault(message, span));
        }
        self.parsed.source.annotations.insert(counter, TensorType::scalar(DType::I64).into());
        let limit = self.eat("<").then(|| self.limit()).transpose()?;
        if !self.at(")") {
            self.expect(",").map_err(|_| self.expected("`<`, `,` or `)`"))?;
        }
        let carried = self.list(")", |this| {
            let variable = this.binder()?;
            this.expect("=")?;
            Ok((variable, this.expression()?))
        })?;
        let (written, initial): (Vec<_>, _) = carried.into_iter().unzip();
        // The first values are outside the loop, so they must come before its variables.
        let binders: Vec<_> =
            [counter].into_iter().chain(written).map(|id| self.moved_up(id)).collect();
        self.check_distinct(&binders)?;
        self.with_variables(&binders, |this| {
            let variables = binders[1..].to_vec();
            let condition = this.eat("while").then(|| this.condition(&variables)).transpose()?;
            let body = this.block()?;
            Ok(NodeKind::Loop(Box::new(Loop {
                pass: binders[0],
                limit,
                variables,
                initial,
                condition,
                body,
            })))
        })
    }

    /// An expression, or a formula that starts with the name of a dimension.
    fn limit(&mut self) -> Parse<NodeId> {
        let start = self.lexer.span.start;
        let is_name = self.lexer.token == Token::Word && !matches!(self.lexer.peek(), "(" | "[");
        if !is_name && !self.at("?") {
            return self.expression();
        }
        let value =
            Dimensions { values: vec![self.dimension()?], shape: Vec::new(), dtype: DType::I64 };
        Ok(self.push(NodeKind::Call(value.into(), Vec::new()), start))
    }

    fn condition(&mut self, variables: &[NodeId]) -> Parse<usize> {
        self.expect("(")?;
        let (start, named) = (self.lexer.span.start, self.expression()?);
        let position = variables.iter().position(|&variable| variable == named);
        let refused =
            || fault("`while` takes one of the loop's carried variables", self.since(start));
        let position = position.ok_or_else(refused)?;
        self.expect(")").map(|()| position)
    }

    /// A new node to take the place of a variable that nothing uses yet.
    fn moved_up(&mut self, variable: NodeId) -> NodeId {
        let source = &mut self.parsed.source;
        let node = source.module.graph[variable].clone();
        let moved = source.module.graph.push(node.kind, node.ty, node.origin);
        let annotation = source.annotations.remove(&variable);
        source.annotations.extend(annotation.map(|ty| (moved, ty)));
        moved
    }
}
