//! Walks graphs, subgraphs and function bodies, and hands each node to its converter.

use std::ptr;

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_relay::limits::MAX_NODES;
use tenon_relay::{NodeId, TensorType, Value};
use tenon_te::{Array, DType};

use crate::domain::{domain_of, opset_of};
use crate::error::Fault;
use crate::importer::Importer;
use crate::inputs::weight_names;
use crate::item::Item;
use crate::node::Node;
use crate::proto::{AttributeProto, GraphProto, NodeProto, OperatorSetIdProto};
use crate::{ImportError, TensorError, order, tensor};

/// How deeply function calls and subgraphs may nest.
const MAX_DEPTH: usize = 64;

/// Hands a node to its converter.
type Convert<'a> = &'a dyn Fn(&Node) -> Result<Vec<Item>, Fault>;

/// The names that are visible in one graph or function body.
pub(crate) struct Scope<'a> {
    pub importer: &'a Importer<'a>,
    convert: Convert<'a>,
    /// The scope around a subgraph.
    outer: Option<&'a Scope<'a>>,
    names: FxHashMap<&'a str, Item>,
    opsets: &'a [OperatorSetIdProto],
    /// In a function's body, the attributes of its call.
    arguments: Vec<(&'a str, &'a AttributeProto)>,
    depth: usize,
    /// In a loop's body, an `int64` that differs from one iteration to the next.
    pub iteration: Option<NodeId>,
}

impl<'a> Scope<'a> {
    pub fn new(
        importer: &'a Importer<'a>,
        convert: Convert<'a>,
        opsets: &'a [OperatorSetIdProto],
    ) -> Self {
        Self {
            importer,
            convert,
            outer: None,
            names: FxHashMap::default(),
            opsets,
            arguments: Vec::new(),
            depth: 0,
            iteration: None,
        }
    }

    pub fn define(&mut self, name: &'a str, tensor: NodeId) {
        self.define_item(name, Item::Tensor(tensor));
    }

    pub fn define_item(&mut self, name: &'a str, item: Item) {
        self.names.insert(name, item);
    }

    /// A scope with no names yet, whose nodes go into the graph of another import.
    pub fn apart<'b>(&'b self, importer: &'b Importer<'b>) -> Result<Scope<'b>, Fault> {
        Ok(Scope { importer, arguments: self.arguments.clone(), iteration: None, ..self.nested()? })
    }

    fn lookup(&self, name: &str) -> Option<Item> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        if name.is_empty() {
            Some(Item::Nothing)
        } else {
            scopes.find_map(|scope| scope.names.get(name).cloned())
        }
    }

    fn nested(&self) -> Result<Scope<'_>, Fault> {
        if self.depth >= MAX_DEPTH {
            return Err(Fault::Here(format!(
                "functions and subgraphs nest past the limit of {MAX_DEPTH}"
            )));
        }
        Ok(Scope {
            depth: self.depth + 1,
            iteration: self.iteration,
            ..Scope::new(self.importer, self.convert, self.opsets)
        })
    }

    /// The outputs of a subgraph on these inputs. `iteration` counts the passes of a loop over it.
    pub fn subgraph(
        &self,
        graph: &GraphProto,
        inputs: Vec<Item>,
        iteration: Option<Value>,
    ) -> Result<Vec<Item>, Fault> {
        // Older files list a subgraph's initializers among its inputs, and nothing gives those.
        let weights = weight_names(graph);
        let names = graph.input.iter().map(|input| input.name.as_str());
        let names: Vec<&str> = names
            .filter(|name| graph.input.len() == inputs.len() || !weights.contains(name))
            .collect();
        if names.len() != inputs.len() {
            return Err(Fault::Here(format!(
                "its body has {} inputs, but needs {}",
                names.len(),
                inputs.len()
            )));
        }
        let mut inner =
            Scope { outer: Some(self), arguments: self.arguments.clone(), ..self.nested()? };
        if let Some(iteration) = iteration {
            let outer = self.iteration.map(|outer| self.importer.builder.value(outer));
            inner.iteration =
                Some(outer.map_or(iteration, |outer| outer * (1 << 24) + iteration).id());
        }
        inner.names.extend(names.into_iter().zip(inputs));
        Ok(inner.graph(graph)?)
    }

    /// The outputs of a graph whose inputs have been defined. An initializer is only a default for one.
    pub fn graph(&mut self, graph: &'a GraphProto) -> Result<Vec<Item>, ImportError> {
        let environment = self.importer.environment;
        let given: FxHashSet<&str> = self.names.keys().copied().collect();
        for dense in graph.initializer.iter().filter(|dense| !given.contains(&*dense.name)) {
            let earlier = self.importer.initializers.borrow().get(&ptr::from_ref(dense)).copied();
            if let Some(id) = earlier {
                self.define(&dense.name, id);
                continue;
            }
            let id = self.define_weight(&dense.name, tensor::decode(dense, environment))?;
            self.importer.initializers.borrow_mut().insert(dense, id);
        }
        for sparse in &graph.sparse_initializer {
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            if !given.contains(name) {
                self.define_weight(name, tensor::decode_sparse(sparse, environment))?;
            }
        }
        let earlier = self.importer.note_guesses();
        let outputs = self.body(&graph.node, graph.output.iter().map(|output| &output.name))?;
        Ok(self.importer.checking_guesses(earlier, outputs, self.depth == 0))
    }

    pub fn define_weight(
        &mut self,
        name: &'a str,
        value: Result<Array, TensorError>,
    ) -> Result<NodeId, ImportError> {
        let array = value.map_err(|cause| ImportError::Tensor { name: name.to_owned(), cause })?;
        TensorType::of(&array)
            .check_limits()
            .map_err(|fault| ImportError::Graph(format!("tensor {name:?}: {fault}")))?;
        self.importer.set_origin(name);
        let id = self.importer.constant(array).id();
        self.define(name, id);
        Ok(id)
    }

    fn body(
        &mut self,
        nodes: &'a [NodeProto],
        outputs: impl Iterator<Item = &'a String>,
    ) -> Result<Vec<Item>, ImportError> {
        for node in order::sorted(nodes)? {
            let results = self.node(node).map_err(|fault| match fault {
                Fault::Located(error) => error,
                cause => ImportError::Node {
                    node: node.label().to_owned(),
                    operator: node.op_type.clone(),
                    cause: cause.to_string(),
                },
            })?;
            self.names.extend(node.output.iter().map(String::as_str).zip(results));
            self.importer.note_guesses();
        }
        let undefined = |name| ImportError::Graph(format!("nothing defines the output {name:?}"));
        outputs.map(|name| self.lookup(name).ok_or_else(|| undefined(name))).collect()
    }

    fn node(&self, proto: &NodeProto) -> Result<Vec<Item>, Fault> {
        let undefined = |name| Fault::Here(format!("nothing defines its input {name:?}"));
        let inputs =
            proto.input.iter().map(|name| self.lookup(name).ok_or_else(|| undefined(name)));
        let inputs = inputs.collect::<Result<Vec<_>, _>>()?;
        let attributes = proto.attribute.iter().filter_map(|attribute| {
            let argument =
                || self.arguments.iter().find(|(name, _)| *name == attribute.ref_attr_name);
            Some((
                attribute.name.as_str(),
                if attribute.ref_attr_name.is_empty() { attribute } else { argument()?.1 },
            ))
        });
        let mut attributes: Vec<_> = attributes.collect();

        let results = if let Some(function) = self.importer.functions.called_by(proto) {
            self.count_conversion()?;
            let most = function.input.len();
            if proto.input.iter().skip(most).any(|name| !name.is_empty()) {
                return Err(Fault::Here(format!("its function takes only {most} input(s)")));
            }
            attributes.extend(
                function.attribute_proto.iter().map(|default| (default.name.as_str(), default)),
            );
            let mut inner =
                Scope { opsets: &function.opset_import, arguments: attributes, ..self.nested()? };
            let inputs = inputs.into_iter().chain(std::iter::repeat(Item::Nothing));
            inner.names.extend(function.input.iter().map(String::as_str).zip(inputs));
            inner.body(&function.node, function.output.iter())?
        } else {
            self.converted(proto, inputs, &attributes)?
        };
        match proto.output.iter().rposition(|name| !name.is_empty()) {
            Some(last) if last >= results.len() => {
                Err(Fault::Here(format!("its output {last} is not supported")))
            }
            _ => Ok(results),
        }
    }

    fn count_conversion(&self) -> Result<(), Fault> {
        let converted = &self.importer.converted;
        converted.set(converted.get() + 1);
        if converted.get() > MAX_NODES {
            return Err(Fault::Here(format!(
                "the number of nodes is past the limit of {MAX_NODES}"
            )));
        }
        Ok(())
    }

    /// Hands a node to its converter, once for each rank and each axis that its inputs may have.
    fn converted(
        &self,
        proto: &NodeProto,
        inputs: Vec<Item>,
        attributes: &[(&str, &AttributeProto)],
    ) -> Result<Vec<Item>, Fault> {
        let (importer @ Importer { builder, opsets, .. }, label) = (self.importer, proto.label());
        self.count_conversion()?;
        importer.set_origin(label);
        if let Some(Item::Cases(picked, cases)) =
            inputs.iter().find(|own| matches!(own, Item::Cases(..)))
        {
            return importer.by_cases(label, (builder.value(*picked), cases.len()), |case| {
                let settled = |input: &Item| match input {
                    Item::Cases(own, cases) if own == picked => cases[case].clone(),
                    other => other.clone(),
                };
                self.converted(proto, inputs.iter().map(settled).collect(), attributes)
            });
        }
        let opset = opset_of(domain_of(&proto.domain), self.opsets, opsets);
        let node = Node::new(self, proto, opset, inputs.clone(), attributes.to_vec());
        let results = (self.convert)(&node);
        if !matches!(results, Err(Fault::Located(_))) {
            builder.check()?;
        }
        let Err(Fault::VaryingAxis(input)) = results else {
            return results.and_then(|results| node.require_all_inputs_read().map(|()| results));
        };
        // An axis may also be one that the operator adds.
        let (axis, most) = (node.input(input), node.input(0).rank() as i64 + 1);
        let picked =
            node.below("the axis", axis.reshape(&[]).cast(DType::I64) + most, &(2 * most).into());
        importer.by_cases(label, (picked, 2 * most as usize), |case| {
            let mut inputs = inputs.clone();
            inputs[input] =
                builder.full(&axis.shape(), axis.dtype(), (case as i64 - most) as f64).into();
            self.converted(proto, inputs, attributes)
        })
    }
}
