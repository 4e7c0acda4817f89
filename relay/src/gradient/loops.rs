//! The gradient of a loop is a loop over the same passes, from the last to the first.
//!
//! Each of its passes computes the forward one again from that one's carried tensors, which the
//! forward loop has stacked. It carries their gradients, and the sums of the gradients of what the
//! body takes from around it.

use tenon_te::DType;

use super::backward::{Adjoint, Adjoints, BackwardSweep, Values};
use crate::ops::{BinaryKind, IndexMode, Measure, MeasureKind, ReadDimension, Take};
use crate::{Error, Loop, NodeId, Pass};

impl BackwardSweep<'_> {
    pub(super) fn repetition(
        &mut self,
        (id, own): (NodeId, &Loop),
        adjoint: &Adjoint,
        values: &Values,
        adjoints: &mut Adjoints,
        depth: usize,
    ) -> Result<(), Error> {
        let (graph, scope, count) = (self.graph, self.scopes.owned[&id][0], own.variables.len());
        let history = &self.histories[&id];
        let (first, kept, varying) = (history.first, history.kept.clone(), history.varying.clone());
        let fields = self.b.flatten(&[values.of(id)])?;
        let shape = self
            .b
            .call(Measure { kind: MeasureKind::Shape, dtype: DType::I64 }, &[fields[first]])?;
        let passes = self.b.reshape(shape, &[])?;
        let last = self.b.binary_scalar(BinaryKind::Subtract, passes, 1.0)?;

        // Each tensor whose gradient is carried, as a node and a position among its tensors.
        let moving: Vec<usize> =
            (0..count).filter(|&at| self.active.contains(&own.variables[at])).collect();
        let free = self.scopes.scopes[scope].free.iter().filter(|free| self.active.contains(free));
        let floats = |&free: &NodeId| {
            let tensors = graph[free].ty.tensors().into_iter().enumerate();
            tensors.filter(|(_, ty)| ty.dtype.is_float()).map(move |(at, _)| (free, at))
        };
        let outer: Vec<(NodeId, usize)> = free.flat_map(floats).collect();
        let mut initial = Vec::new();
        for &at in &moving {
            initial.extend(self.or_zeros(fields[at], &[adjoint.get(at).copied().flatten()])?);
        }
        for &(free, at) in &outer {
            initial.push(self.or_zeros(values.of(free), &[])?[at]);
        }

        let mut open = self.b.open_loop(Some(passes), &initial);
        let (repeated, is_reached) = loop {
            let pass = self.b.subtract(last, open.pass)?;
            let mut inside = values.clone();
            inside.nodes.insert(own.pass, pass);
            for (&node, &stack) in kept.iter().zip(&fields[first + 1..]) {
                inside.nodes.insert(node, self.slice_of(stack, pass)?);
            }
            if !varying.is_empty() {
                let shorter = self.run_up_to((scope, own), pass, values)?;
                for (&variable, &shapes) in varying.iter().zip(&fields[first + 1 + kept.len()..]) {
                    let shape = self.slice_of(shapes, pass)?;
                    self.restore(own, variable, [shorter, shape], &mut inside)?;
                }
            }
            let inside = self.recompute(scope, inside)?;
            self.b.set_origin(graph[id].origin.clone());
            let given = self.b.flatten(&[inside.of(own.body)])?;
            let (of_carried, sums) = open.variables.split_at(moving.len());
            let mut seed: Adjoint = vec![None; given.len()];
            for (&at, &gradient) in moving.iter().zip(of_carried) {
                seed[at] = Some(self.b.shaped_like(gradient, given[at])?);
            }
            for (at, stack) in adjoint.iter().enumerate().skip(count) {
                let Some(stack) = *stack else { continue };
                let slice = self.slice_of(stack, pass)?;
                seed[at] = Some(self.b.shaped_like(slice, given[at])?);
            }
            let mut found = Adjoints::default();
            for (&(free, at), &sum) in outer.iter().zip(sums) {
                self.add(&mut found, free, at, &[Some(sum)])?;
            }
            let found = self.scope(scope, seed, found, &inside, depth + 1)?;

            self.b.set_origin(graph[id].origin.clone());
            let mut carried = Vec::new();
            for variable in moving.iter().map(|&at| own.variables[at]) {
                let value = inside.of(variable);
                let gradient =
                    self.or_zeros(value, found.get(&variable).map_or(&[], Vec::as_slice))?;
                carried.push(self.b.shaped_like(gradient[0], value)?);
            }
            for (&(free, at), &sum) in outer.iter().zip(sums) {
                carried.push(self.b.shaped_like(found[&free][at].unwrap_or(sum), sum)?);
            }
            let is_reached: Vec<bool> =
                carried[moving.len()..].iter().zip(sums).map(|(new, old)| new != old).collect();
            if let Some(repeated) =
                self.b.close_loop(&mut open, Pass { carried, ..Pass::default() })?
            {
                break (repeated, is_reached);
            }
        };
        let (of_carried, sums) = repeated.last.split_at(moving.len());
        for (first, &gradient) in moving.iter().map(|&at| own.initial[at]).zip(of_carried) {
            let gradient = self.b.shaped_like(gradient, values.of(first))?;
            self.add(adjoints, first, 0, &[Some(gradient)])?;
        }
        for ((&(free, at), &sum), is_reached) in outer.iter().zip(sums).zip(is_reached) {
            self.add(adjoints, free, at, &[is_reached.then_some(sum)])?;
        }
        Ok(())
    }

    fn slice_of(&mut self, stack: NodeId, pass: NodeId) -> Result<NodeId, Error> {
        self.b.call(Take { batch_dims: 0, axis: Some(0), mode: IndexMode::Fast }, &[stack, pass])
    }

    /// The same loop, which ends where `pass` would start. Tensors whose extents change cannot be
    /// stacked, so a gradient that needs more than their shapes runs this.
    fn run_up_to(
        &mut self,
        (scope, own): (usize, &Loop),
        pass: NodeId,
        outside: &Values,
    ) -> Result<NodeId, Error> {
        let mut again = outside.clone();
        for variable in [&own.pass].into_iter().chain(&own.variables) {
            let copy = self
                .b
                .variable("carried", self.graph[*variable].ty.substitute(&outside.dimensions));
            again.nodes.insert(*variable, copy);
        }
        // This loop stands inside one that reads the same dimensions, so it needs names of its own.
        for &id in &self.members[scope] {
            let read =
                self.graph[id].as_call().and_then(|(op, _)| op.downcast_ref::<ReadDimension>());
            if let Some(symbol) = read.and_then(|own| own.dimension.as_var()) {
                let stem = format!("extent_of_{}", id.index());
                again.dimensions.insert(symbol.clone(), self.b.unused_symbol(&stem).into());
            }
        }
        let again = self.recompute(scope, again)?;
        let all = |ids: &[NodeId]| ids.iter().map(|&id| again.of(id)).collect();
        self.b.repeat(Loop {
            pass: again.of(own.pass),
            limit: Some(pass),
            variables: all(&own.variables),
            initial: all(&own.initial),
            condition: None,
            body: again.of(own.body),
        })
    }

    /// Gives a variable whose extents change its `shape`, and its value from the `shorter` loop.
    fn restore(
        &mut self,
        own: &Loop,
        variable: NodeId,
        [shorter, shape]: [NodeId; 2],
        inside: &mut Values,
    ) -> Result<(), Error> {
        let at = own.variables.iter().take_while(|&&other| other != variable).count();
        let [ty, first] = [variable, own.initial[at]].map(|id| self.graph.tensor_type(id));
        for (axis, (extent, first)) in ty.shape.iter().zip(&first.shape).enumerate() {
            if let Some(symbol) = extent.as_var().filter(|_| extent != first) {
                let element = self.b.element(shape, axis)?;
                inside.dimensions.insert(symbol.clone(), self.b.read_dimension(element)?);
            }
        }
        let extents: Vec<_> =
            ty.shape.iter().map(|extent| inside.dimensions.apply(extent)).collect();
        let value = self.b.field(shorter, at)?;
        inside.nodes.insert(variable, self.b.reshape(value, &extents)?);
        Ok(())
    }
}
