//! Gives random operators the seed that a program is compiled with.

use crate::ops::{Random, RandomKey};
use crate::{Graph, Module, NodeKind};

impl Module {
    /// The module with `seed` in each random operator that has none of its own, and whose key does not
    /// bring the run's seed already.
    #[doc(hidden)]
    pub fn seeded(&self, seed: i64) -> Module {
        let (mut graph, mut is_drawn) = (Graph::default(), Vec::<bool>::new());
        for (_, node) in self.graph.iter() {
            let (call, operands) = (node.as_call().map(|(op, _)| op), node.kind.operands());
            let has_drawn_key = operands.iter().any(|x| is_drawn.get(x.index()) == Some(&true));
            is_drawn.push(has_drawn_key || call.is_some_and(|op| op.is::<RandomKey>()));
            let kind = match call.and_then(|op| op.downcast_ref::<Random>()) {
                Some(op) if op.seed.is_none() && !has_drawn_key => NodeKind::Call(
                    Random { seed: Some(seed), ..op.clone() }.into(),
                    operands.to_vec(),
                ),
                _ => node.kind.clone(),
            };
            graph.push(kind, node.ty.clone(), node.origin.clone());
        }
        let Module { functions, data_types, result_names, .. } = self;
        Module {
            graph,
            functions: functions.clone(),
            data_types: data_types.clone(),
            result_names: result_names.clone(),
        }
    }
}
