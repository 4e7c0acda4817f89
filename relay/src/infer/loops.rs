//! The rule of a loop.

use rustc_hash::FxHashMap;
use tenon_te::Var;

use super::rules::has_unknown;
use super::{Inference, Progress, Untyped};
use crate::builder::loop_type;
use crate::operator::{Dimensions, ReadDimension};
use crate::{Dim, Known, Loop, NodeId, Type, TypeError, require};

pub(super) fn first_mentions(source: &Untyped) -> FxHashMap<Var, NodeId> {
    let mut first = FxHashMap::default();
    for (id, node) in source.module.graph.iter().rev() {
        let read = node.as_call().filter(|(op, _)| op.is::<ReadDimension>());
        let annotated = source.annotations.get(&id).into_iter().flat_map(Type::symbols);
        let symbols = annotated.chain(read.into_iter().flat_map(|(op, _)| op.symbols().to_vec()));
        first.extend(symbols.map(|symbol| (symbol, id)));
    }
    first
}

impl Inference<'_> {
    pub(super) fn repetition(&mut self, id: NodeId, own: &Loop) -> Result<Progress, TypeError> {
        for (&variable, &first) in own.variables.iter().zip(&own.initial) {
            self.expect(&self.ty(variable).clone(), first)?;
        }
        let kind = &self.graph[id].kind;
        let resolved = |part: NodeId| Ok((part, self.unknowns.resolve(self.ty(part))?));
        let parts = kind.operands().into_iter().chain(kind.binders()).map(resolved);
        let types = parts.collect::<Result<FxHashMap<NodeId, Type>, TypeError>>()?;
        if types.values().any(has_unknown) {
            return Ok(Progress::Waiting(None));
        }
        for (variable, next) in own.variables.iter().zip(types[&own.body].parts()) {
            let (name, ty) =
                (self.graph[*variable].variable_name().unwrap_or_default(), &types[variable]);
            require!(
                self.source.annotations.contains_key(variable)
                    || ty == next
                    || ty.join(next).is_none(),
                "the body turns %{name} from {ty} into {next}: annotate it, with `?` for each extent that changes"
            );
        }
        let given: Vec<Var> = own.initial.iter().flat_map(|first| types[first].symbols()).collect();
        let is_outer = |symbol: &Var| {
            given.contains(symbol)
                || self.first_mentions.get(symbol).is_some_and(|&at| at < own.pass)
        };
        let limit = own.limit.and_then(|limit| self.stated_dimension(limit));
        let ty = loop_type(own, |part| &types[&part], limit, is_outer)?;
        self.conclude(id, &ty)
    }

    /// The value of a node that is a number or a dimension.
    fn stated_dimension(&self, id: NodeId) -> Option<Dim> {
        match self.graph[id].as_call() {
            Some((op, _)) => op.downcast_ref::<Dimensions>()?.values.first().cloned(),
            None => Known::of(self.graph[id].as_constant()?)?.dims()?.pop(),
        }
    }
}
