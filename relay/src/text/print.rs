//! Prints a module as TVM does: one operator call a line, each with its type in a comment.

use std::fmt::{self, Write};

use rustc_hash::{FxHashMap, FxHashSet};
use tenon_te::{Array, Var};

use super::legacy::LostAttributes;
use super::literal::literal;
use super::metadata::{CONSTANTS, Metadata};
use super::names::{UniqueNames, spelled};
use crate::types::may_be_equal;
use crate::{Graph, Loop, Module, NodeId, NodeKind, Op, Pattern, Scopes, Type};

/// Constants up to these sizes are printed in place. Integers may be shapes, which decide types.
const MOST_FLOATS_IN_PLACE: usize = 8;
const MOST_INTEGERS_IN_PLACE: usize = 64;

/// Indentation stops growing here, so that the text stays linear in the size of the graph.
const DEEPEST_INDENT: usize = 40;

/// The text without the metadata section, which is enough to type-check but not always to run.
impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Printer::print(self).text)
    }
}

/// The text without the metadata section, and the constants that it refers to, in order.
pub fn with_constants(module: &Module) -> (String, Vec<Array>) {
    let Printer { text, stored, .. } = Printer::print(module);
    (text, stored.iter().map_while(|&id| module.graph[id].as_constant().cloned()).collect())
}

/// The text with the metadata section, which holds the constants that are not printed in place.
pub fn with_metadata(module: &Module) -> String {
    let (text, stored) = with_constants(module);
    match &stored[..] {
        [] => text,
        constants => {
            let json = serde_json::to_string_pretty(&Metadata::of_constants(constants))
                .unwrap_or_default();
            format!("{text}\n#[metadata]\n{json}\n")
        }
    }
}

/// A call on operands that are already text. Attributes with their default values are left out.
pub fn call_text(op: &Op, operands: Vec<String>) -> String {
    if let Some(LostAttributes { operator, reference, .. }) = op.downcast_ref() {
        return format!("{operator}({})", [operands, vec![reference.clone()]].concat().join(", "));
    }
    let attributes = op.attributes().iter().zip(op.fields());
    let written = attributes.filter(|((key, value), field)| {
        field.default.as_ref() != Some(value) || super::legacy::default_has_changed(op.name(), key)
    });
    let pairs = written.map(|((key, value), _)| format!("{key}={value}"));
    format!("{}({})", op.name(), operands.into_iter().chain(pairs).collect::<Vec<_>>().join(", "))
}

/// Work that is left. Blocks nest as deeply as the graph does, so they are kept on a stack.
enum Task {
    /// Print the bindings of a scope or `let` body, and then this result.
    Result(NodeId, usize),
    /// Give this node a graph binding, unless it has one or belongs to another scope.
    Bind(NodeId, usize),
    /// Print a line with this node between a prefix and a suffix. Its operands have been bound.
    Line(NodeId, usize, LineStart),
    /// Close a block with this text.
    Close(String),
    /// Open a block with this text.
    Open(String),
}

/// What a node's line starts with.
enum LineStart {
    Nothing,
    Number,
    Let(NodeId),
}

struct Printer<'a> {
    graph: &'a Graph,
    text: String,
    indent: usize,
    unique: UniqueNames,
    /// How each variable and each node with a graph binding is referred to.
    names: FxHashMap<NodeId, String>,
    next_number: usize,
    /// The constants that are printed by reference, in the order of their numbers.
    stored: Vec<NodeId>,
    /// The names that some longer name starts with, followed by a dot as if it were a field.
    dotted_stems: FxHashSet<String>,
}

impl<'a> Printer<'a> {
    fn print(module: &'a Module) -> Self {
        let graph = &module.graph;
        let names = graph.iter().filter_map(|(_, node)| node.variable_name());
        let stems = names
            .flat_map(|name| name.match_indices('.').map(|(at, _)| format!("%{}", &name[..at])));
        let mut printer = Self {
            graph,
            text: format!("#[version = \"{}\"]\n", super::VERSION),
            indent: 0,
            unique: UniqueNames::default(),
            names: FxHashMap::default(),
            next_number: 0,
            stored: Vec::new(),
            dotted_stems: stems.collect(),
        };
        // Inputs are given by name, so theirs must not gain a counter.
        module
            .main()
            .into_iter()
            .flat_map(|main| &main.parameters)
            .for_each(|&id| drop(printer.mention(id)));
        for (name, data_type) in &module.data_types {
            printer.line(&format!("type {name}{} {{", type_parameters(&data_type.parameters)));
            for constructor in &data_type.constructors {
                let fields = constructor.fields.iter().map(Type::to_string).collect();
                printer.line(&format!("  {},", applied(&constructor.name, fields)));
            }
            printer.line("}\n");
        }
        for (position, (name, &root)) in module.functions.iter().enumerate() {
            printer.text.push_str(if position == 0 { "" } else { "\n" });
            printer.definition(name, root);
        }
        printer
    }

    fn line(&mut self, text: &str) {
        let _ = writeln!(self.text, "{:1$}{text}", "", 2 * self.indent.min(DEEPEST_INDENT));
    }

    fn definition(&mut self, name: &str, root: NodeId) {
        let (scopes, function) =
            match (Scopes::new(self.graph, root), self.graph[root].as_function()) {
                (Ok(scopes), Some(function)) => (scopes, function),
                _ => return self.line(&format!("// @{} is malformed", spelled(name))),
            };
        let mut uses: FxHashMap<NodeId, usize> = FxHashMap::default();
        for id in self.graph.reachable(&[root]) {
            self.graph
                .dependencies(id)
                .into_iter()
                .for_each(|operand| *uses.entry(operand).or_default() += 1);
        }
        let graph = self.graph;
        let is_let = |id: NodeId| matches!(graph[id].kind, NodeKind::Let { .. });
        // A result or the value of a `let` needs no number if nothing else uses it.
        let in_place =
            |id: NodeId, scope| uses.get(&id) == Some(&1) && scopes.home(id) == Some(scope);
        let line = |id: NodeId, scope, head: LineStart| -> Vec<Task> {
            let needs = match head {
                LineStart::Nothing | LineStart::Let(_) if !in_place(id, scope) => vec![id],
                _ if is_let(id) => Vec::new(),
                _ => scopes.prerequisites(id),
            };
            needs
                .into_iter()
                .map(|id| Task::Bind(id, scope))
                .chain([Task::Line(id, scope, head)])
                .collect()
        };
        let open_let = |id: NodeId, scope| {
            let NodeKind::Let { variable, value, body } = graph[id].kind else { return Vec::new() };
            line(value, scope, LineStart::Let(variable))
                .into_iter()
                .chain([Task::Result(body, scope)])
                .collect()
        };
        let header = format!("def @{}{} {{", spelled(name), self.signature(root));
        let mut bound = FxHashSet::default();
        let mut tasks =
            vec![Task::Close("}".into()), Task::Result(function.body, 1), Task::Open(header)];
        while let Some(task) = tasks.pop() {
            let next: Vec<Task> = match task {
                Task::Result(id, scope) if is_let(id) && in_place(id, scope) => open_let(id, scope),
                Task::Result(id, scope) => line(id, scope, LineStart::Nothing),
                Task::Bind(id, scope) => {
                    let is_leaf = matches!(
                        graph[id].kind,
                        NodeKind::Variable(_) | NodeKind::MissingConstant(_)
                    );
                    if is_leaf || scopes.home(id) != Some(scope) || !bound.insert(id) {
                        continue;
                    }
                    line(id, scope, LineStart::Number)
                }
                Task::Line(id, scope, head) => {
                    let is_named = !matches!(head, LineStart::Number) && !in_place(id, scope);
                    let mut tasks = self.node(id, &scopes, head, is_named);
                    if is_let(id) && !is_named {
                        tasks.splice(1..1, open_let(id, scope));
                    }
                    tasks
                }
                Task::Open(text) => {
                    self.line(&text);
                    self.indent += 1;
                    continue;
                }
                Task::Close(text) => {
                    self.indent -= 1;
                    if !text.is_empty() {
                        self.line(&text);
                    }
                    continue;
                }
            };
            tasks.extend(next.into_iter().rev());
        }
    }

    /// Prints a node that fits one line, or gives the tasks that print its blocks.
    fn node(&mut self, id: NodeId, scopes: &Scopes, head: LineStart, is_named: bool) -> Vec<Task> {
        let end = if matches!(head, LineStart::Nothing) { "" } else { ";" };
        let head = match head {
            LineStart::Nothing => String::new(),
            LineStart::Let(variable) => format!("let {} = ", self.let_binder(variable, id)),
            LineStart::Number => {
                self.names.insert(id, format!("%{}", self.next_number));
                self.next_number += 1;
                format!("{} = ", self.names[&id])
            }
        };
        let (graph, owned) = (self.graph, scopes.owned.get(&id).map_or(&[][..], Vec::as_slice));
        let result = |scope: usize| Task::Result(scopes.scopes[scope].result, scope);
        let close = |text: &str| Task::Close(format!("{text}{end}"));
        let text = match &graph[id].kind {
            _ if is_named => self.mention(id),
            NodeKind::Function(_) => {
                return vec![
                    Task::Open(format!("{head}fn {} {{", self.signature(id))),
                    result(owned[0]),
                    close("}"),
                ];
            }
            NodeKind::Loop(own) => {
                let open = Task::Open(format!("{head}{} {{", self.loop_header(own)));
                return vec![open, result(owned[0]), close("}")];
            }
            NodeKind::Let { .. } => return vec![Task::Open(format!("{head}(")), close(")")],
            NodeKind::If { condition, .. } => {
                let open = Task::Open(format!("{head}if ({}) {{", self.mention(*condition)));
                let between = [Task::Close(String::new()), Task::Open("} else {".into())];
                let [then, otherwise] = [0, 1].map(|nth| self.arm(id, scopes, owned[nth]));
                let arms = then.into_iter().chain(between).chain(otherwise);
                return [open].into_iter().chain(arms).chain([close("}")]).collect();
            }
            NodeKind::Match { subject, arms, complete } => {
                let keyword = if *complete { "match" } else { "match?" };
                let mut tasks =
                    vec![Task::Open(format!("{head}{keyword} ({}) {{", self.mention(*subject)))];
                for (arm, &scope) in arms.iter().zip(owned) {
                    let open = Task::Open(format!("{} => {{", self.pattern(&arm.pattern)));
                    tasks.push(open);
                    tasks.extend(self.arm(id, scopes, scope));
                    tasks.push(Task::Close("},".into()));
                }
                tasks.push(close("}"));
                return tasks;
            }
            _ => self.expression(id),
        };
        self.line(&format!("{head}{text}{end}"));
        Vec::new()
    }

    /// One arm of `choice`. Text whose arms have different numbers for an extent is refused, so those
    /// are hidden behind a `?`.
    fn arm(&mut self, choice: NodeId, scopes: &Scopes, scope: usize) -> Vec<Task> {
        let (graph, result) = (self.graph, |scope: usize| scopes.scopes[scope].result);
        let extents = |scope| graph[result(scope)].ty.tensors().into_iter().flat_map(|x| &x.shape);
        let clashes = |&other: &usize| !extents(scope).zip(extents(other)).all(may_be_equal);
        let block = Task::Result(result(scope), scope);
        if !scopes.owned[&choice].iter().any(clashes) {
            return vec![block];
        }
        let ty = graph[choice].ty.reopened(|dim| !dim.vars().iter().all(Var::is_named));
        let name = self.unique.take("arm");
        vec![
            Task::Open(format!("let %{name}: {ty} = (")),
            block,
            Task::Close(format!("); %{name}")),
        ]
    }

    /// A node that has no blocks.
    fn expression(&mut self, id: NodeId) -> String {
        let node = &self.graph[id];
        let mut operands: Vec<String> =
            node.kind.operands().into_iter().map(|x| self.mention(x)).collect();
        let text = match &node.kind {
            NodeKind::Call(op, _) => call_text(op, operands),
            NodeKind::Tuple(_) if operands.len() == 1 => format!("({},)", operands[0]),
            NodeKind::Tuple(_) => format!("({})", operands.join(", ")),
            NodeKind::Field(_, index) if self.dotted_stems.contains(&operands[0]) => {
                format!("({}).{index}", operands[0])
            }
            NodeKind::Field(_, index) => format!("{}.{index}", operands[0]),
            NodeKind::Apply(..) => format!("{}({})", operands.remove(0), operands.join(", ")),
            NodeKind::NewRef(_) => applied("ref", operands),
            NodeKind::ReadRef(_) => applied("ref_read", operands),
            NodeKind::WriteRef(..) => applied("ref_write", operands),
            _ => return self.mention(id),
        };
        format!("{text} /* ty={} */", node.ty)
    }

    /// How a node is written where it is used.
    fn mention(&mut self, id: NodeId) -> String {
        if let Some(name) = self.names.get(&id) {
            return name.clone();
        }
        let node = &self.graph[id];
        let fits = |array: &Array| {
            let most = if array.dtype().is_float() {
                MOST_FLOATS_IN_PLACE
            } else {
                MOST_INTEGERS_IN_PLACE
            };
            (1..=most).contains(&array.len())
        };
        let name = match &node.kind {
            NodeKind::Variable(name) => format!("%{}", spelled(&self.unique.take(name))),
            NodeKind::Global(name) => format!("@{}", spelled(name)),
            NodeKind::Constructor(name) => name.to_string(),
            NodeKind::Constant(array) if fits(array) => {
                format!("{} /* ty={} */", literal(array), node.ty)
            }
            _ => {
                self.stored.push(id);
                format!("meta[{CONSTANTS}][{}] /* ty={} */", self.stored.len() - 1, node.ty)
            }
        };
        self.names.insert(id, name.clone());
        name
    }

    fn loop_header(&mut self, own: &Loop) -> String {
        let limit = own.limit.map(|limit| format!(" < {}", self.mention(limit)));
        let mut header = format!("for ({}{}", self.mention(own.pass), limit.unwrap_or_default());
        for (&variable, &first) in own.variables.iter().zip(&own.initial) {
            let _ = write!(header, ", {} = {}", self.typed_binder(variable), self.mention(first));
        }
        match own.condition {
            Some(position) => {
                format!("{header}) while ({})", self.mention(own.variables[position]))
            }
            None => header + ")",
        }
    }

    fn typed_binder(&mut self, variable: NodeId) -> String {
        format!("{}: {}", self.mention(variable), self.graph[variable].ty)
    }

    /// A `?` reads back as a new symbol, so a type that has one is left to be inferred again.
    fn let_binder(&mut self, variable: NodeId, value: NodeId) -> String {
        let ty = &self.graph[variable].ty;
        let has_open_extent = !ty.symbols().iter().all(Var::is_named);
        let is_implied = *ty == self.graph[value].ty && (has_open_extent || !ty.is_first_order());
        if is_implied { self.mention(variable) } else { self.typed_binder(variable) }
    }

    fn signature(&mut self, id: NodeId) -> String {
        let node = &self.graph[id];
        let (Some(function), Type::Function(ty)) = (node.as_function(), &node.ty) else {
            return "()".to_owned();
        };
        let parameters = function.parameters.iter().map(|&parameter| self.typed_binder(parameter));
        let attributes = function.attributes.iter().map(|(key, value)| format!("{key}={value}"));
        let inside = parameters.chain(attributes).collect::<Vec<_>>().join(", ");
        format!("{}({inside}) -> {}", type_parameters(&ty.type_parameters), ty.result)
    }

    fn pattern(&mut self, pattern: &Pattern) -> String {
        let mut all =
            |fields: &[Pattern]| fields.iter().map(|field| self.pattern(field)).collect::<Vec<_>>();
        match pattern {
            Pattern::Wildcard => "_".to_owned(),
            Pattern::Constructor(name, fields) => applied(name, all(fields)),
            Pattern::Tuple(fields) => format!("({})", all(fields).join(", ")),
            Pattern::Variable(variable) => self.typed_binder(*variable),
        }
    }
}

fn applied(name: &str, arguments: Vec<String>) -> String {
    if arguments.is_empty() { name.to_owned() } else { format!("{name}({})", arguments.join(", ")) }
}

fn type_parameters(names: &[std::sync::Arc<str>]) -> String {
    if names.is_empty() { String::new() } else { format!("[{}]", names.join(", ")) }
}
