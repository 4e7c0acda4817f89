//! The extent that two extents broadcast to, where data decides them.
//!
//! A relation takes two symbolic extents to be equal and goes on with one, which converters then write
//! into the attributes of later calls. If that one turns out to be 1, those are wrong. The file is
//! imported again when inputs' shapes show this, but data shows it too late.

use std::collections::BTreeSet;

use tenon_relay::{Dim, Value, broadcast_extent};

use super::Importer;

impl Importer<'_> {
    /// `result`, which is a broadcast of these shapes, with extents that hold whichever of them is 1.
    pub fn broadcast<'f>(&self, result: Value<'f>, shapes: &[Vec<Dim>]) -> Value<'f> {
        let mut shape = result.shape();
        for (back, extent) in shape.iter_mut().rev().enumerate() {
            let met = shapes.iter().filter_map(|own| own.iter().rev().nth(back));
            let met: BTreeSet<&Dim> = met.filter(|&own| *own != Dim::ONE).collect();
            if met.len() > 1
                && extent.as_const().is_none()
                && met.iter().any(|own| !self.follows_from_inputs(own))
            {
                *extent = self.joined(met);
            }
        }
        if shape == result.shape() { result } else { result.reshape(&shape) }
    }

    /// The same for the batches of a `product` of these two.
    pub fn batched<'f>(&self, product: Value<'f>, operands: [Value<'f>; 2]) -> Value<'f> {
        let batch = |x: Value| [x.dims_to(x.rank().saturating_sub(2)), vec![Dim::ONE; 2]].concat();
        self.broadcast(product, &operands.map(batch))
    }

    /// Extents that have met before give the same one again, so formulas do not grow along a chain.
    fn joined(&self, met: BTreeSet<&Dim>) -> Dim {
        let mut known = self.broadcasts.borrow_mut();
        let sources = |extent: &Dim| {
            let earlier = known.iter().find(|(_, joined)| *joined == extent);
            earlier.map_or_else(|| BTreeSet::from([extent.clone()]), |(sources, _)| sources.clone())
        };
        let all: BTreeSet<Dim> = met.iter().copied().flat_map(sources).collect();
        let join = || {
            let joined = met.into_iter().cloned().reduce(|a, b| broadcast_extent(&a, &b));
            self.builder.dim(&joined.unwrap_or(Dim::ONE)).to_dim()
        };
        known.entry(all).or_insert_with(join).clone()
    }
}
