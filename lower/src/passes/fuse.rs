//! Groups calls into kernels.
//!
//! ```text
//!   x   w                A group grows backwards from its result. A call joins when all its uses are
//!    \ /                 in the group, so nothing is computed twice. On the way back along operands
//!   conv   bias          of the result's own size, the first reduction or contraction becomes the
//!      \   /             anchor, and what lies between is its epilogue. What the anchor reads is its
//!       add   y -- exp   prologue, which a contraction takes only if it is a strided view.
//!         \       /
//!          multiply
//! ```

use rustc_hash::FxHashMap;
use tenon_relay::{Access, Dataflow, Dim, Fusion, Graph, NodeId, Op, TensorType, computation_of};
use tenon_te::schedules::is_affine_view;
use tenon_te::{Var, placeholder};

use super::Feeder;

/// Bounds on a group, which keep its expression shallow and its indices small.
const MOST_MEMBERS: usize = 48;
const MOST_INDEXING_MEMBERS: usize = 8;

/// The calls of one kernel.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Group {
    /// Operands first. Only the last is used outside the group.
    pub members: Vec<NodeId>,
    /// The member whose schedule the kernel follows.
    pub anchor: Option<NodeId>,
    /// The member in whose shape the result is computed. It has the result's size.
    pub space: NodeId,
    pub(super) feeder: Option<Feeder<NodeId>>,
}

impl Group {
    fn of(root: NodeId, op: &Op) -> Group {
        Group {
            members: vec![root],
            anchor: (op.fusion() > Fusion::Injective).then_some(root),
            space: root,
            feeder: None,
        }
    }

    /// The member whose value is the kernel's result.
    pub fn root(&self) -> NodeId {
        self.members[self.members.len() - 1]
    }

    /// The nodes that it reads, each once.
    pub fn inputs(&self, graph: &Graph) -> Vec<NodeId> {
        let mut seen: rustc_hash::FxHashSet<NodeId> = self.members.iter().copied().collect();
        let operands = self.members.iter().flat_map(|&member| graph[member].kind.operands());
        operands.filter(|&operand| seen.insert(operand)).collect()
    }
}

/// A kernel for each call that is not a view.
pub fn unfused(flow: &Dataflow) -> Vec<Group> {
    let calls = flow.graph.iter().filter_map(|(id, node)| Some((id, node.as_call()?.0)));
    calls.filter(|(_, op)| !op.is_view()).map(|(id, op)| Group::of(id, op)).collect()
}

/// How a group reads a node.
#[derive(Clone, Copy)]
struct Use {
    group: usize,
    /// Each element of the result reads the element at its own position.
    aligned: bool,
    /// Elements are read more than once, so computing them on the spot would multiply the work.
    repeated: bool,
    /// And they are read singly, so even widening them would.
    broadcast: bool,
    /// The coordinates have divisions in them.
    divided: bool,
    /// A coordinate comes from data, and is checked where it is used.
    looked_up: bool,
}

#[derive(Clone, Copy)]
enum Uses {
    None,
    Within(Use),
    /// By several groups, or in a way that needs the node in memory.
    Outside,
}

/// The groups, in an order in which they can run. A view that is in none needs no kernel.
pub fn fuse(flow: &Dataflow) -> Vec<Group> {
    let graph = &flow.graph;
    let follows_anchor = epilogue_candidates(flow);
    let follows_lookup = lookup_followers(graph);
    let mut uses = vec![Uses::None; graph.len()];
    flow.results.iter().for_each(|result| uses[result.index()] = Uses::Outside);
    let mut groups: Vec<Group> = Vec::new();
    let mut views = FxHashMap::default();
    for (id, node) in graph.iter().rev() {
        let joined = match (node.as_call(), uses[id.index()]) {
            (Some((op, operands)), Uses::Within(read)) if node.ty.as_tensor().is_some() => {
                let is_view =
                    op.fusion() <= Fusion::Injective && moves_linearly(graph, id, &mut views);
                let candidate = Candidate {
                    graph,
                    id,
                    op,
                    operands,
                    is_view,
                    follows_anchor: follows_anchor[id.index()],
                    follows_lookup: follows_lookup[id.index()],
                    ends_anchor: follows_anchor[groups[read.group].root().index()],
                };
                candidate.join(&mut groups[read.group], read).map(|read| (read, is_view))
            }
            _ => None,
        };
        let Some((op, operands)) =
            node.as_call().filter(|(op, _)| joined.is_some() || !op.is_view())
        else {
            node.kind.operands().iter().for_each(|operand| uses[operand.index()] = Uses::Outside);
            continue;
        };
        let (read, is_view) = joined.unwrap_or_else(|| {
            groups.push(Group::of(id, op));
            (
                Use {
                    group: groups.len() - 1,
                    aligned: true,
                    repeated: false,
                    broadcast: false,
                    divided: false,
                    looked_up: false,
                },
                false,
            )
        });
        for (position, &operand) in operands.iter().enumerate() {
            let of_operand = operand_use(graph, id, position, read, is_view);
            uses[operand.index()] = match (uses[operand.index()], of_operand) {
                (Uses::None, Some(new)) => Uses::Within(new),
                (Uses::Within(old), Some(new)) if old.group == new.group => Uses::Within(Use {
                    aligned: old.aligned && new.aligned,
                    repeated: old.repeated || new.repeated,
                    broadcast: old.broadcast || new.broadcast,
                    divided: old.divided || new.divided,
                    looked_up: old.looked_up || new.looked_up,
                    ..old
                }),
                _ => Uses::Outside,
            };
        }
    }
    groups.reverse();
    groups.into_iter().map(|group| without_leading_views(graph, group)).collect()
}

/// How the group reads an operand of its member `id`, unless that must be in memory.
fn operand_use(
    graph: &Graph,
    id: NodeId,
    position: usize,
    read: Use,
    is_view: bool,
) -> Option<Use> {
    let (op, operands) = graph[id].as_call()?;
    let (operand, result) = (graph[operands[position]].ty.as_tensor()?, graph[id].ty.as_tensor()?);
    let unaligned = Use { aligned: false, ..read };
    match (op.fusion(), op.access(position)) {
        (Fusion::Opaque, _) | (_, Access::Stored) => None,
        _ if op.is_view() => Some(Use {
            // Where two sizes are only assumed to be equal, coordinates cannot be traced from one to the other.
            aligned: read.aligned && operand.size() == result.size(),
            divided: read.divided || !is_view,
            ..read
        }),
        (_, Access::LookedUp) => Some(Use { repeated: true, looked_up: true, ..unaligned }),
        (_, Access::Broadcast) => Some(Use { repeated: true, broadcast: true, ..unaligned }),
        (Fusion::Contraction, _) | (_, Access::Repeated) => {
            Some(Use { repeated: true, ..unaligned })
        }
        (Fusion::Elementwise, _) if operand.size() == result.size() => Some(read),
        (Fusion::Elementwise, _) => Some(Use { repeated: true, ..unaligned }),
        _ => Some(unaligned),
    }
}

struct Candidate<'a> {
    graph: &'a Graph,
    id: NodeId,
    op: &'a Op,
    operands: &'a [NodeId],
    /// It only moves elements, linearly.
    is_view: bool,
    follows_anchor: bool,
    follows_lookup: bool,
    /// The group's result could be in the epilogue of a contraction.
    ends_anchor: bool,
}

impl Candidate<'_> {
    /// Adds the call to the group if that pays, and says how the group then reads it.
    fn join(&self, group: &mut Group, mut read: Use) -> Option<Use> {
        let indexing = group.members.iter().filter(|&&member| indexes(self.graph, member)).count();
        let is_turned = || group.members.iter().any(|&member| turns_rows(self.graph, member));
        let open_epilogue = read.aligned && group.anchor.is_none();
        // Work on 64-bit elements would keep the whole group out of the widest vectors.
        let is_wide =
            |id: NodeId| self.graph[id].ty.as_tensor().is_some_and(|ty| ty.dtype.size() > 4);
        let narrows = !is_wide(self.id) && self.operands.iter().any(|&operand| is_wide(operand));
        let pays = match self.op.fusion() {
            Fusion::Opaque => false,
            Fusion::Reduction | Fusion::Contraction => open_epilogue,
            _ if group.members.len() >= MOST_MEMBERS => false,
            _ if read.looked_up && !self.keeps_rows() => false,
            _ if read.broadcast && self.changes_type() => false,
            // Vectors must run along the rows that are looked up.
            _ if self.follows_lookup && is_turned() => false,
            // It is better off in its own anchor's registers.
            _ if self.follows_anchor && !open_epilogue && !self.op.is_view() => false,
            Fusion::Elementwise if !self.is_view => {
                !read.repeated && !narrows && (!read.divided || open_epilogue)
            }
            _ if indexing >= MOST_INDEXING_MEMBERS => false,
            // Tiles are transposed only when they are read with constant steps.
            _ if self.reads_in_parts() && is_turned() => false,
            // An anchor's tile would be copied for each way in which the parts can lie across it.
            _ if self.cuts_rows_often()
                && read.aligned
                && (self.ends_anchor || group.anchor.is_some()) =>
            {
                false
            }
            _ if self.op.is_view() => {
                (self.is_view && !read.divided) || (open_epilogue && !read.repeated)
            }
            // A transpose is tiled by the default schedule, but not inside an anchor's.
            _ if read.aligned && turns_rows(self.graph, self.id) => {
                group.anchor.is_none() && !read.divided
            }
            _ => {
                (self.is_view || !read.repeated)
                    && (!read.divided || open_epilogue)
                    && !(turns_rows(self.graph, self.id) && group.anchor.is_some())
            }
        };
        let reshapes = read.divided && !self.op.is_view();
        if !pays || (reshapes && !self.keeps_broadcasts_linear(group)) {
            return None;
        }
        if self.op.fusion() > Fusion::Injective {
            group.anchor = Some(self.id);
        }
        // The result is computed in the shape of the anchor, or else of the last member before a reshape.
        if group.anchor == Some(self.id) || reshapes {
            (group.space, read.divided) = (self.id, false);
        }
        group.members.insert(0, self.id);
        Some(read)
    }

    /// Whether vectors along the rows of this call's shape could read what the group broadcasts.
    fn keeps_broadcasts_linear(&self, group: &Group) -> bool {
        let own = self.graph.tensor_type(self.id);
        let axes: Vec<Var> = own.shape.iter().map(|extent| Var::axis("i", extent)).collect();
        let Some(along) = axes.iter().rfind(|axis| axis.extent() != Some(&Dim::ONE)) else {
            return true;
        };
        let coordinates: Vec<Dim> = axes.iter().map(Dim::from).collect();
        group.members.iter().all(|&member| {
            let result = self.graph.tensor_type(member);
            let is_linear = |operand: &NodeId| {
                let operand = self.graph.tensor_type(*operand);
                let at = Dim::reshape(&coordinates, &own.shape, &result.shape);
                let read = placeholder("operand", &operand.shape, operand.dtype).at_broadcast(&at);
                read.reads().iter().all(|(source, at)| source.offset(at).linear_in(along).is_some())
            };
            self.graph[member].as_call().is_none_or(|(op, operands)| {
                op.fusion() != Fusion::Elementwise
                    || op.is_view()
                    || result.size() != own.size()
                    || operands.iter().all(is_linear)
            })
        })
    }

    /// A cast that widens a narrow float counts as a view, since every read does that.
    fn changes_type(&self) -> bool {
        let dtype = |id: NodeId| self.graph[id].ty.as_tensor().map(|ty| ty.dtype);
        self.op.fusion() == Fusion::Elementwise
            && self.operands.iter().any(|&operand| dtype(operand) != dtype(self.id))
    }

    fn reads_in_parts(&self) -> bool {
        (0..self.operands.len()).any(|operand| self.op.access(operand) == Access::Part)
    }

    /// Whether each of its rows is made of more than two parts.
    fn cuts_rows_often(&self) -> bool {
        let row = |id: NodeId| self.graph.tensor_type(id).shape.last();
        self.reads_in_parts()
            && self.operands.iter().filter(|&&part| row(part) != row(self.id)).count() > 2
    }

    /// Whether whole rows can be looked up through it.
    fn keeps_rows(&self) -> bool {
        self.is_view && !self.op.is_view() && !turns_rows(self.graph, self.id)
    }
}

/// Whether a call adds to the arithmetic on indices. One that adds or drops axes of extent 1 does not.
fn indexes(graph: &Graph, id: NodeId) -> bool {
    let extents = |id: NodeId| graph.tensor_type(id).shape.iter().filter(|dim| **dim != Dim::ONE);
    graph[id].as_call().is_some_and(|(op, operands)| {
        op.fusion() == Fusion::Injective && !(op.is_view() && extents(id).eq(extents(operands[0])))
    })
}

/// Whether each node looks up whole rows, or is element-wise work on such a one of its own size.
fn lookup_followers(graph: &Graph) -> Vec<bool> {
    let mut follows = vec![false; graph.len()];
    for (id, node) in graph.iter() {
        let Some(((op, operands), result)) = node.as_call().zip(node.ty.as_tensor()) else {
            continue;
        };
        let is_passed_on = |operand: &NodeId| {
            follows[operand.index()] && graph.tensor_type(*operand).size() == result.size()
        };
        follows[id.index()] = if op.fusion() == Fusion::Elementwise || op.is_view() {
            operands.iter().any(is_passed_on)
        } else {
            op.access(0) == Access::LookedUp
                && graph.tensor_type(operands[0]).shape.last() == result.shape.last()
        };
    }
    follows
}

/// Whether a node is a transpose that moves the last axis.
fn turns_rows(graph: &Graph, id: NodeId) -> bool {
    let call = graph[id].as_call().zip(graph[id].ty.as_tensor());
    let order = call.and_then(|((op, _), result)| op.permutation(result.rank()));
    order.is_some_and(|order| order.last() != Some(&(order.len() - 1)))
}

/// Whether each node could be in the epilogue of a contraction.
fn epilogue_candidates(flow: &Dataflow) -> Vec<bool> {
    let graph = &flow.graph;
    let continues = |op: &Op| {
        op.fusion() == Fusion::Elementwise || (op.is_view() && op.fusion() != Fusion::Opaque)
    };
    let mut escapes = vec![false; graph.len()];
    flow.results.iter().for_each(|result| escapes[result.index()] = true);
    for (_, node) in
        graph.iter().filter(|(_, node)| !node.as_call().is_some_and(|(op, _)| continues(op)))
    {
        node.kind.operands().iter().for_each(|operand| escapes[operand.index()] = true);
    }
    let mut follows = vec![false; graph.len()];
    for (id, node) in graph.iter() {
        let Some((_, operands)) = node.as_call().filter(|(op, _)| continues(op)) else { continue };
        follows[id.index()] = operands.iter().any(|&operand| {
            let is_anchor =
                graph[operand].as_call().is_some_and(|(op, _)| op.fusion() == Fusion::Contraction);
            (is_anchor || follows[operand.index()])
                && !escapes[operand.index()]
                && graph.tensor_type(operand).size() == graph.tensor_type(id).size()
        });
    }
    follows
}

/// Whether a call of one operand only moves elements, by coordinates that are linear in its own.
fn moves_linearly(
    graph: &Graph,
    id: NodeId,
    known: &mut FxHashMap<(Op, TensorType), bool>,
) -> bool {
    let Some((op, &[operand])) = graph[id].as_call() else { return false };
    let (operand, result) = (graph.tensor_type(operand), graph.tensor_type(id));
    *known.entry((op.clone(), operand.clone())).or_insert_with(|| {
        let computation =
            computation_of(op, std::slice::from_ref(operand), std::slice::from_ref(result));
        computation.is_ok_and(|computation| is_affine_view(&computation.outputs[0]))
    })
}

/// A view of what is in memory costs nothing outside the kernel.
fn without_leading_views(graph: &Graph, mut group: Group) -> Group {
    let mut kept: Vec<NodeId> = Vec::new();
    for member in group.members {
        let is_leading = graph[member]
            .as_call()
            .is_some_and(|(op, operands)| op.is_view() && !kept.contains(&operands[0]));
        kept.extend((!is_leading).then_some(member));
    }
    group.members = kept;
    group
}
