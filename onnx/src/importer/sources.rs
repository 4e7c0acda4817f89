//! Operands whose values must be known when importing.

use rustc_hash::FxHashSet;
use tenon_relay::ops::Measure;
use tenon_relay::{NodeId, Substitution, Value, specialize};
use tenon_te::Array;

use super::Importer;
use crate::error::Fault;
use crate::{Demand, ImportError};

impl Importer<'_> {
    /// What `value` is computed from, or nothing if it depends on a loop's variables.
    pub(crate) fn sources(&self, value: Value, node: &str) -> Option<Demand> {
        let mut demand = Demand { node: Some(node.to_owned()), ..Demand::default() };
        self.builder.with(|b| {
            let graph = b.graph();
            let (mut pending, mut seen) = (vec![value.id()], FxHashSet::<NodeId>::default());
            let mut bound = FxHashSet::default();
            while let Some(id) = pending.pop() {
                if !seen.insert(id) || self.given.contains_key(&id) {
                    continue;
                }
                let node = &graph[id];
                bound.extend(node.kind.binders());
                if let Some(position) =
                    self.parameters.iter().position(|&parameter| parameter == id)
                {
                    demand.values.insert(self.inputs[position].name.clone());
                    continue;
                }
                let symbols = match node.as_call() {
                    // A shape needs only the dimensions of its operand, and not the elements.
                    Some((op, operands)) if op.is::<Measure>() => graph[operands[0]].ty.symbols(),
                    call => {
                        pending.extend(node.kind.operands());
                        call.map_or_else(Vec::new, |(op, _)| op.symbols().to_vec())
                    }
                };
                for symbol in symbols {
                    match graph.definition(&symbol) {
                        Some(definer) if !self.parameters.contains(&definer) => {
                            pending.push(definer)
                        }
                        _ => drop(demand.dimensions.insert(symbol.name().to_owned())),
                    }
                }
            }
            let is_free = |id: &NodeId| {
                graph[*id].variable_name().is_some()
                    && !bound.contains(id)
                    && !self.parameters.contains(id)
            };
            (!seen.iter().any(is_free)).then_some(demand)
        })
    }

    /// Whether `value` may change from one pass of a loop to the next.
    pub(crate) fn varies(&self, value: Value) -> bool {
        value.to_array().is_none() && self.sources(value, "").is_none()
    }

    /// The value of an operand of `node`, or the [`Demand`] that would make it known.
    pub(crate) fn demand(&self, value: Value, node: &str) -> Result<Array, Fault> {
        self.builder.check()?;
        if let Some(array) = value.to_array() {
            return Ok(array);
        }
        let in_loop =
            "an operand that decides an axis or a rank changes from one iteration to the next";
        let demand = self.sources(value, node).ok_or_else(|| Fault::Here(in_loop.to_owned()))?;
        if !demand.is_empty() {
            return Err(ImportError::Demand(demand).into());
        }
        let parameters: Vec<NodeId> = self.given.keys().copied().collect();
        let mut module = self.builder.with(|b| b.clone().finish(&parameters, value.id()));
        if !parameters.is_empty() {
            module = specialize(&module, &self.given, &Substitution::default()).module;
        }
        self.environment.evaluate(module).map_err(Fault::Here)
    }
}
