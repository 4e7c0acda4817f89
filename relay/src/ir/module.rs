//! A whole program.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::{Function, Graph, NodeId, NodeKind, Type};

/// One way to make a value of a data type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Constructor {
    /// Its name, which is unique in the module.
    pub name: Arc<str>,
    /// The types of its fields.
    pub fields: Vec<Type>,
}

/// A declared data type.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct DataType {
    /// Its type parameters.
    pub parameters: Vec<Arc<str>>,
    /// Its constructors, in the order written.
    pub constructors: Vec<Constructor>,
}

/// Typed functions and data types that refer to each other by name.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Module {
    /// The nodes of all the functions.
    pub graph: Graph,
    /// Each function's node, by its name without `@`.
    pub functions: BTreeMap<Arc<str>, NodeId>,
    /// The data types by name.
    pub data_types: BTreeMap<Arc<str>, DataType>,
    /// Names for the tensors that `@main` returns, or none if it gives them no names.
    pub result_names: Vec<String>,
}

impl Module {
    /// The function of this name.
    pub fn function(&self, name: &str) -> Option<&Function> {
        self.graph[*self.functions.get(name)?].as_function()
    }

    /// The function that is run.
    pub fn main(&self) -> Option<&Function> {
        self.function("main")
    }

    /// If `@main` is called, gives it another name and makes a new one that only calls it. The parameters
    /// and the result of `@main` can then be changed without a thought for callers.
    #[doc(hidden)]
    pub fn set_entry_apart(&mut self) {
        let is_main = |kind: &NodeKind| matches!(kind, NodeKind::Global(name) if &**name == "main");
        let Some((call, _)) = self.graph.iter().find(|(_, node)| is_main(&node.kind)) else {
            return;
        };
        let Some(old) = self.main().cloned() else { return };
        let mut names = (1..).map(|number| Arc::<str>::from(format!("main_{number}")));
        let name = names.find(|name| !self.functions.contains_key(name)).expect("it has no end");
        let (graph, root) = (&mut self.graph, self.functions["main"]);
        graph.rename_global("main", &name, graph.len());
        let (ty, origin) = (graph[root].ty.clone(), graph[call].origin.clone());
        let callee = graph.push(NodeKind::Global(name.clone()), ty, origin);
        let mut like = |model: NodeId, kind: Option<NodeKind>| {
            let node = graph[model].clone();
            graph.push(kind.unwrap_or(node.kind), node.ty, node.origin)
        };
        let parameters: Vec<_> = old.parameters.iter().map(|&own| like(own, None)).collect();
        let body = like(old.body, Some(NodeKind::Apply(callee, parameters.clone())));
        let entry =
            like(root, Some(NodeKind::Function(Box::new(Function { parameters, body, ..old }))));
        self.functions.extend([(name, root), ("main".into(), entry)]);
    }

    /// The functions that `roots` can reach, each after those it names unless they name it back.
    pub(crate) fn callees_first<'a>(
        &self,
        roots: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Arc<str>> {
        let (mut order, mut entered) = (Vec::new(), FxHashSet::default());
        let mut stack: Vec<(Arc<str>, bool)> =
            roots.into_iter().map(|name| (name.into(), false)).collect();
        while let Some((name, finished)) = stack.pop() {
            let Some(&root) = self.functions.get(&name) else { continue };
            if finished {
                order.push(name);
            } else if entered.insert(name.clone()) {
                stack.push((name, true));
                for id in self.graph.reachable(&[root]) {
                    if let NodeKind::Global(callee) = &self.graph[id].kind {
                        stack.push((callee.clone(), false));
                    }
                }
            }
        }
        order
    }
}
