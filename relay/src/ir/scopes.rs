//! Decides where each node of a function is evaluated.
//!
//! A graph has no blocks. A node belongs to the innermost arm or function that holds all its uses:
//!
//! ```text
//! %0 = exp(%x);                  used by both arms, so it is evaluated before the `if`
//! %1 = log(%x);                  used by one arm, so it is evaluated only there
//! if (%c) { %0 } else { add(%0, %1) }
//! ```
//!
//! But a node that was made before a loop began stays outside it, or it would be evaluated in every pass.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{Error, Graph, NodeId, NodeKind, TypeError};

/// The body of a function or a loop, or an arm.
pub struct Scope {
    parent: usize,
    depth: usize,
    /// For the innermost loop that it is in, its first node and the scope around it.
    in_loop: Option<(NodeId, usize)>,
    /// The scope of the function that it is in, which may be itself.
    pub function: usize,
    /// The node that gives its value.
    pub result: NodeId,
    /// The nodes of outer scopes that are used in this one or deeper, operands first.
    pub free: Vec<NodeId>,
}

/// The scopes of one top-level function. The first stands for the module around it.
pub struct Scopes<'a> {
    graph: &'a Graph,
    /// Each comes after the one around it.
    pub scopes: Vec<Scope>,
    /// The scopes that a function, loop, `if` or `match` owns, in order.
    pub owned: FxHashMap<NodeId, Vec<usize>>,
    homes: FxHashMap<NodeId, usize>,
    /// What each `let` and its variable stand for.
    values: FxHashMap<NodeId, NodeId>,
    /// How many times each node's value is needed.
    pub uses: FxHashMap<NodeId, usize>,
}

impl NodeKind {
    /// Whether the node is a value by itself, which is never computed or captured.
    #[doc(hidden)]
    pub fn is_immediate(&self) -> bool {
        matches!(self, Self::Constant(_) | Self::Global(_) | Self::Constructor(_))
    }
}

impl<'a> Scopes<'a> {
    /// Places the nodes of the function `root`.
    pub fn new(graph: &'a Graph, root: NodeId) -> Result<Self, Error> {
        let module = Scope {
            parent: 0,
            depth: 0,
            in_loop: None,
            function: 0,
            result: root,
            free: Vec::new(),
        };
        let mut this = Self {
            graph,
            scopes: vec![module],
            owned: FxHashMap::default(),
            homes: [(root, 0)].into_iter().collect(),
            values: FxHashMap::default(),
            uses: FxHashMap::default(),
        };
        let ids = graph.reachable(&[root]);
        let mut binders = Vec::new();
        for &id in ids.iter().rev() {
            this.place_operands(id, &mut binders);
        }
        for (variable, scope) in binders {
            let used_in = this.homes.insert(variable, scope).unwrap_or(scope);
            if this.common(used_in, scope) != scope {
                let node = &graph[variable];
                let name = node.variable_name().unwrap_or_default();
                return Err(Error::new(
                    TypeError::Invalid(format!("%{name} is used outside its scope")),
                    node.origin.clone(),
                ));
            }
        }
        this.find_values(&ids);
        this.find_uses(&ids);
        Ok(this)
    }

    /// The operands that are evaluated beside `id`, as opposed to inside one of its scopes.
    fn strict_operands(&self, id: NodeId) -> Vec<NodeId> {
        match &self.graph[id].kind {
            NodeKind::Function(_) => Vec::new(),
            NodeKind::Loop(own) => own.limit.iter().chain(&own.initial).copied().collect(),
            NodeKind::If { condition: only, .. } | NodeKind::Match { subject: only, .. } => {
                vec![*only]
            }
            // Dimensions come first, so that the work on its operands is not parted from it by theirs.
            kind => {
                let mut all = self.graph.dependencies(id).to_vec();
                all.rotate_left(kind.operands().len());
                all
            }
        }
    }

    /// What must have been evaluated before `id` is: its operands, and what its scopes use.
    pub fn prerequisites(&self, id: NodeId) -> Vec<NodeId> {
        let inner = self.owned.get(&id).into_iter().flatten();
        let free = inner.flat_map(|&scope| self.scopes[scope].free.iter().copied());
        self.strict_operands(id).into_iter().chain(free).collect()
    }

    /// Every user of `id` has been placed, so its own place is final.
    fn place_operands(&mut self, id: NodeId, binders: &mut Vec<(NodeId, usize)>) {
        let Some(&home) = self.homes.get(&id) else { return };
        let kind = &self.graph[id].kind;
        let inner = match kind {
            NodeKind::Function(function) => vec![(function.body, function.parameters.clone())],
            NodeKind::Loop(own) => vec![(own.body, kind.binders())],
            NodeKind::If { then, otherwise, .. } => {
                vec![(*then, Vec::new()), (*otherwise, Vec::new())]
            }
            NodeKind::Match { arms, .. } => {
                arms.iter().map(|arm| (arm.body, arm.pattern.variables())).collect()
            }
            NodeKind::Let { variable, .. } => {
                binders.push((*variable, home));
                Vec::new()
            }
            _ => Vec::new(),
        };
        for (result, variables) in inner {
            let (scope, outer) = (self.scopes.len(), &self.scopes[home]);
            let function =
                if matches!(kind, NodeKind::Function(_)) { scope } else { outer.function };
            let depth = outer.depth + 1;
            let in_loop = self.graph[id].as_loop().map(|own| (own.pass, home)).or(outer.in_loop);
            self.scopes.push(Scope {
                parent: home,
                depth,
                in_loop,
                function,
                result,
                free: Vec::new(),
            });
            self.owned.entry(id).or_default().push(scope);
            binders.extend(variables.into_iter().map(|variable| (variable, scope)));
            self.place(result, scope);
        }
        for operand in self.strict_operands(id) {
            self.place(operand, home);
        }
    }

    fn place(&mut self, id: NodeId, mut used_in: usize) {
        while let Some((first, around)) = self.scopes[used_in].in_loop
            && id < first
            && self.graph[id].variable_name().is_none()
        {
            used_in = around;
        }
        if !self.graph[id].kind.is_immediate() {
            let home = self.homes.get(&id).map_or(used_in, |&home| self.common(home, used_in));
            self.homes.insert(id, home);
        }
    }

    /// The innermost scope that holds both.
    fn common(&self, mut a: usize, mut b: usize) -> usize {
        while a != b {
            let deeper = if self.scopes[a].depth > self.scopes[b].depth { &mut a } else { &mut b };
            *deeper = self.scopes[*deeper].parent;
        }
        a
    }

    fn find_values(&mut self, ids: &[NodeId]) {
        for &id in ids {
            if let NodeKind::Let { variable, value, body } = self.graph[id].kind {
                self.values.insert(id, body);
                self.values.extend((self.resolve(value) != variable).then_some((variable, value)));
            }
        }
        // Earlier nodes are shortened first, so a long chain of `let` is never walked twice.
        for &id in ids {
            if self.values.contains_key(&id) {
                self.values.insert(id, self.resolve(id));
            }
        }
    }

    fn find_uses(&mut self, ids: &[NodeId]) {
        let mut needs: Vec<_> =
            (1..self.scopes.len()).map(|scope| (self.scopes[scope].result, scope)).collect();
        for &id in ids {
            let Some(&home) = self.homes.get(&id) else { continue };
            // A `let` has its value evaluated, but only the uses of its variable need that value.
            let unneeded = usize::from(matches!(self.graph[id].kind, NodeKind::Let { .. }));
            needs.extend(self.strict_operands(id).into_iter().skip(unneeded).map(|x| (x, home)));
        }
        for &(id, _) in &needs {
            *self.uses.entry(self.resolve(id)).or_default() += 1;
        }
        let mut noted = FxHashSet::default();
        for (id, mut scope) in needs {
            let Some(home) = self.home(id) else { continue };
            while scope != home && noted.insert((id, scope)) {
                self.scopes[scope].free.push(id);
                scope = self.scopes[scope].parent;
            }
        }
        self.scopes.iter_mut().for_each(|scope| scope.free.sort_unstable());
    }

    /// The scope in which a node is evaluated or bound. An immediate has none.
    pub fn home(&self, id: NodeId) -> Option<usize> {
        self.homes.get(&id).copied()
    }

    /// Whether a node is evaluated in the passes of a loop.
    pub(crate) fn is_in_loop(&self, id: NodeId) -> bool {
        self.home(id).is_some_and(|scope| self.scopes[scope].in_loop.is_some())
    }

    /// The node that computes the value of `id`: a `let` is its body, and its variable its value.
    pub fn resolve(&self, mut id: NodeId) -> NodeId {
        while let Some(&value) = self.values.get(&id) {
            id = value;
        }
        id
    }
}
