//! What an implementation builds on: the new graph, the target, and the layouts that values are held in.

use rustc_hash::FxHashSet;
use tenon_relay::limits::MAX_RANK;
use tenon_relay::ops::{Cast, Reshape, inverse_permutation, is_reshape, permuted};
use tenon_relay::{
    Builder, Dataflow, DataflowPattern, Dim, Error, Graph, Node, NodeId, Op, TensorType,
};
use tenon_te::schedules::estimate;
use tenon_te::{Array, DType, GpuTarget, Target};

use crate::choice::{Chooser, Planner, call_text};
use crate::constness::is_constant;
use crate::regrouping::{in_order, parts};

/// The graph that [`select`](crate::passes::select) is building.
pub(crate) struct Selection<'a> {
    builder: Builder,
    target: &'a Target,
    gpu: Option<&'a GpuTarget>,
    may_regroup: bool,
    has_state: bool,
    chooser: Chooser<'a>,
    source: &'a Dataflow,
    /// The node of `source` that is being implemented.
    current: Option<NodeId>,
    /// Whether each node depends on constants alone. It is filled as it is asked for.
    constant: Vec<bool>,
    /// The transposes that restore the order of axes which an implementation changed.
    restoring: FxHashSet<NodeId>,
    /// The reshapes of those that later operators are to work in front of.
    regrouping: FxHashSet<NodeId>,
}

impl<'a> Selection<'a> {
    pub fn new(
        source: &'a Dataflow,
        target: &'a Target,
        may_regroup: bool,
        chooser: Chooser<'a>,
    ) -> Self {
        let (builder, (current, constant, restoring, regrouping)) =
            (Builder::expanding(), Default::default());
        Self {
            builder,
            target,
            gpu: None,
            may_regroup,
            has_state: false,
            chooser,
            source,
            current,
            constant,
            restoring,
            regrouping,
        }
    }

    pub fn for_gpu(self, gpu: Option<&'a GpuTarget>) -> Self {
        Self { gpu, ..self }
    }

    pub fn with_state(self, has_state: bool) -> Self {
        Self { has_state, ..self }
    }

    /// The GPU that is compiled for, if one is.
    pub fn gpu(&self) -> Option<&'a GpuTarget> {
        self.gpu
    }

    /// Makes the nodes and the choices that follow those of this node of the source.
    pub fn begin(&mut self, id: NodeId) {
        self.current = Some(id);
        self.builder.set_origin(self.source.graph[id].origin.clone());
    }

    /// Whether the call that is being implemented has this shape.
    pub fn matches(&self, pattern: &DataflowPattern) -> bool {
        self.current.is_some_and(|id| pattern.matches(&self.source.graph, id).is_some())
    }

    pub fn planner(&self) -> Planner<'a> {
        let current = self.current.map(|id| &self.source.graph[id]);
        let call = current.and_then(Node::as_call).map_or_else(String::new, |(op, operands)| {
            call_text(op, operands.iter().map(|&operand| self.source.graph[operand].ty.to_string()))
        });
        let origin = current.map(|node| node.origin.clone()).unwrap_or_default();
        Planner { target: self.target, chooser: self.chooser, call, origin, is_streamed: false }
    }

    /// Where new nodes are made.
    pub fn builder(&mut self) -> &mut Builder {
        &mut self.builder
    }

    /// The nodes so far.
    pub fn graph(&self) -> &Graph {
        self.builder.graph()
    }

    /// The processor that is compiled for.
    pub fn target(&self) -> &Target {
        self.target
    }

    /// Whether an implementation may change rounding beyond the order of a sum.
    pub fn may_regroup(&self) -> bool {
        self.may_regroup
    }

    /// The type of an operand.
    pub fn tensor_type(&self, id: NodeId) -> TensorType {
        self.builder.graph().tensor_type(id).clone()
    }

    /// Whether a node is computed once, when compiling, so that rearranging it costs nothing later.
    pub fn is_constant(&mut self, id: NodeId) -> bool {
        for (_, node) in self.builder.graph().iter().skip(self.constant.len()) {
            self.constant.push(is_constant(node, &|operand| self.constant[operand.index()]));
        }
        self.constant[id.index()]
    }

    /// Whether the model has state. Most of its runs then read each weight for one row.
    pub fn has_state(&self) -> bool {
        self.has_state
    }

    /// The `float16` tensor that `id` only widens, or else `id`.
    pub fn before_widening(&self, id: NodeId) -> NodeId {
        let widened = |(op, operands): (&Op, &[NodeId])| {
            let from = self.graph()[*operands.first()?].ty.as_tensor()?.dtype;
            let types = (from, self.graph().tensor_type(id).dtype);
            (op.is::<Cast>() && types == (DType::F16, DType::F32)).then(|| operands[0])
        };
        self.builder.node(id).as_call().and_then(widened).unwrap_or(id)
    }

    /// The constant whose elements `id` has, in some order.
    pub fn rearranged_constant(&self, mut id: NodeId) -> Option<&Array> {
        loop {
            id = self.before_reshapes(id);
            match self.as_transpose(id) {
                Some((source, _)) => id = source,
                None => return self.builder.node(id).as_constant(),
            }
        }
    }

    /// The operand and the order of a transpose.
    fn as_transpose(&self, id: NodeId) -> Option<(NodeId, Vec<usize>)> {
        let (op, operands) = self.builder.node(id).as_call()?;
        let order = op.permutation(self.builder.ty(id).as_tensor()?.rank())?;
        Some((operands[0], order))
    }

    /// Whether `x` comes from a transpose that moves the last axis, as an image made of tokens does.
    pub fn has_turned_rows(&self, x: NodeId) -> bool {
        let transpose = self.as_transpose(self.before_reshapes(x));
        transpose.is_some_and(|(_, order)| order.last() != Some(&(order.len() - 1)))
    }

    /// `x` with its axes in `order`. A transpose of a transpose is one, or none.
    pub fn transposed(&mut self, x: NodeId, order: &[usize]) -> Result<NodeId, Error> {
        match self.transposed_through_reshape(x, order)? {
            Some(both) => Ok(both),
            None => self.transposed_directly(x, order),
        }
    }

    fn transposed_directly(&mut self, x: NodeId, order: &[usize]) -> Result<NodeId, Error> {
        let (source, order) = match self.as_transpose(x) {
            Some((source, inner)) => (source, order.iter().map(|&axis| inner[axis]).collect()),
            None => (x, order.to_vec()),
        };
        let shape = self.tensor_type(source).shape;
        if is_reshape(&shape, &order) {
            return self.builder.reshape(source, &permuted(&shape, &order));
        }
        self.builder.transpose(source, &order)
    }

    /// What `id` is a reshape of, or else `id`.
    pub fn before_reshapes(&self, mut id: NodeId) -> NodeId {
        while let Some((op, &[operand])) = self.builder.node(id).as_call()
            && op.is::<Reshape>()
        {
            id = operand;
        }
        id
    }

    /// One transpose for two that have a reshape between them, as where patches are folded.
    fn transposed_through_reshape(
        &mut self,
        x: NodeId,
        order: &[usize],
    ) -> Result<Option<NodeId>, Error> {
        let inner = Some(self.before_reshapes(x)).filter(|&inner| inner != x);
        let Some((inner, (source, first))) =
            inner.and_then(|own| Some((own, self.as_transpose(own)?)))
        else {
            return Ok(None);
        };
        let shape = self.tensor_type(x).shape;
        let parts = parts(&self.tensor_type(inner).shape, &shape);
        let Some(parts) = parts.filter(|own| own.len() <= MAX_RANK && !is_reshape(&shape, order))
        else {
            return Ok(None);
        };
        let stored = in_order(&parts, |part| part.from, &inverse_permutation(&first));
        let cut: Vec<_> = stored.iter().map(|&part| parts[part].extent.clone()).collect();
        let both =
            permuted(&inverse_permutation(&stored), &in_order(&parts, |part| part.to, order));
        let cut = self.builder.reshape(source, &cut)?;
        let moved = self.transposed(cut, &both)?;
        self.builder.reshape(moved, &permuted(&shape, order)).map(Some)
    }

    /// The value of which `held` is the [`transposed`](Self::transposed) form. Later operators work
    /// on `held` where they can.
    pub fn restored(&mut self, held: NodeId, order: &[usize]) -> Result<NodeId, Error> {
        // Merged with a transpose behind a reshape, it could no longer be told apart or cancelled.
        let restored = self.transposed_directly(held, &inverse_permutation(order))?;
        if restored != held && self.as_transpose(restored).is_some() {
            self.restoring.insert(restored);
        }
        Ok(restored)
    }

    /// Takes a transpose of the program's own as [restored](Self::restored), if it puts an image's channels first.
    pub fn hold_if_image(&mut self, x: NodeId) {
        let is_image = self.as_transpose(x).is_some_and(|(_, order)| order == [0, 3, 1, 2]);
        // Fewer channels would not fill a vector.
        let is_deep = || estimate(&self.tensor_type(x).shape[1]) >= self.target.lanes();
        if is_image && is_deep() && self.gpu.is_none() {
            self.restoring.insert(x);
        }
    }

    /// A [restored](Self::restored) value in another shape, which it is expected to leave again soon.
    pub fn regrouped(&mut self, restored: NodeId, shape: &[Dim]) -> Result<NodeId, Error> {
        let regrouped = self.builder.reshape(restored, shape)?;
        if self.held_order(regrouped).is_none() {
            self.regrouping.insert(regrouped);
        }
        Ok(regrouped)
    }

    /// The restored value that `x` was [regrouped](Self::regrouped) from.
    pub fn before_regrouping(&self, x: NodeId) -> Option<NodeId> {
        self.regrouping.contains(&x).then(|| self.before_reshapes(x))
    }

    /// The order of axes in which an implementation left `x`, if that is not its own.
    pub fn held_order(&self, x: NodeId) -> Option<Vec<usize>> {
        let (_, restore) = self.as_transpose(x).filter(|_| self.restoring.contains(&x))?;
        Some(inverse_permutation(&restore))
    }
}
