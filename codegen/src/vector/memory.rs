//! Loads and stores, and keeping what was stored in registers.
//!
//! A load of what the block has just stored takes the stored value. A loop that only touches fixed,
//! disjoint places of a buffer carries them in registers, which is what makes a cached write with
//! unrolled and vectorized axes a register tile.

use rustc_hash::FxHashSet;
use tenon_te::{Expr, ExprKind, Index, Tensor, Var};

use super::Vectorizer;
use super::ir::{Access, Binary, Inst, Op, Stride, Value};
use super::strips::{Item, Place};

/// How many neighbouring strided loads one transposition serves.
const QUAD: i64 = 4;

impl Vectorizer<'_> {
    /// The first `active` lanes, unless those are all.
    pub(super) fn active_mask(&mut self, active: &Index) -> Option<Option<Value>> {
        if active.as_const() == Some(self.builder.target.lanes()) {
            return Some(None);
        }
        self.builder.lane_mask(&(active - 1), -1, &[]).map(Some)
    }

    fn access(&mut self, place: &Place, guard: Option<Value>, extents: &[Index]) -> Option<Access> {
        let dtype = place.buffer.dtype();
        if dtype.size() > 4 || (guard.is_some() && place.offset.reads_data()) {
            return None;
        }
        let address = self.builder.address(&place.buffer, &place.offset, extents)?;
        let stride = match place.stride.as_const() {
            Some(0) => return Some(Access { address, dtype, stride: Stride::Zero, mask: guard }),
            Some(1) => Stride::Unit,
            _ => Stride::Bytes(self.builder.scalar(&(&place.stride * dtype.size()), extents)?),
        };
        let active = self.active_mask(&place.active)?;
        Some(Access { address, dtype, stride, mask: self.builder.both(guard, active) })
    }

    /// The elements at `place`, in the lanes of `guard`. For a buffer that the block does not write,
    /// the other lanes are 0.
    pub(super) fn load(
        &mut self,
        place: &Place,
        guard: Option<Value>,
        extents: &[Index],
    ) -> Option<Value> {
        if !self.builder.written.contains(&place.buffer) {
            if let Some(transposed) =
                guard.is_none().then(|| self.transposed(place, extents)).flatten()
            {
                return Some(transposed);
            }
            let access = self.access(place, guard, extents)?;
            return Some(self.builder.stable_load(Op::Load(access)));
        }
        let whole = Place { active: self.builder.target.lanes().into(), ..place.clone() };
        if let Some(&(_, value)) =
            self.known.iter().find(|(known, _)| known == place || *known == whole)
        {
            return Some(value);
        }
        let access = self.access(place, guard, extents)?;
        self.loaded.insert(place.buffer.clone());
        let value = self.builder.in_place(Op::Load(access));
        self.known.extend(guard.is_none().then(|| (place.clone(), value)));
        Some(value)
    }

    pub(super) fn store(&mut self, place: &Place, value: Value, extents: &[Index]) -> Option<()> {
        if self.in_registers.contains(&place.buffer) {
            self.known.retain(|(known, _)| known != place);
        } else {
            let access = self.access(place, None, extents)?;
            self.builder.append(Inst::Store(access, value));
            self.known.retain(|(known, _)| known.is_disjoint(place));
        }
        // Past a few registers' worth, remembering only costs time and spills.
        if self.known.len() < 4 * self.builder.target.registers() as usize
            || self.in_registers.contains(&place.buffer)
        {
            self.known.push((place.clone(), value));
        }
        Some(())
    }

    /// Notes the strided places that `items` are certain to read.
    pub(super) fn strided_reads(&self, items: &[Item]) -> FxHashSet<Place> {
        let mut places = FxHashSet::default();
        for item in items {
            let Item::Store(store) = item else { continue };
            let (mut pending, mut seen) = (Vec::from_iter(&store.values), FxHashSet::default());
            while let Some(expr) = pending.pop() {
                match expr.kind() {
                    ExprKind::Guard(..) => {}
                    ExprKind::Read(buffer, at) if buffer.dtype().size() == 4 => {
                        let place = store.lanes.place(buffer, at);
                        places.extend(
                            place.filter(|place| !matches!(place.stride.as_const(), Some(0 | 1))),
                        );
                    }
                    _ => pending.extend(
                        expr.operands()
                            .into_iter()
                            .filter(|operand| seen.insert(operand.identity())),
                    ),
                }
            }
        }
        places
    }

    /// A strided load as a column of a 4 by 4 transposition, if its three neighbours are read too.
    fn transposed(&mut self, place: &Place, extents: &[Index]) -> Option<Value> {
        let lanes = self.builder.target.lanes();
        if !self.strided.contains(place) || place.active.as_const() != Some(lanes) {
            return None;
        }
        let is_read = |shift: i64| {
            self.strided.contains(&Place { offset: &place.offset + shift, ..place.clone() })
        };
        let column = (1..).take_while(|&back| is_read(-back)).count() as i64 % QUAD;
        if !(1..QUAD - column).all(is_read) {
            return None;
        }
        let mut rows = Vec::new();
        for row in 0..QUAD {
            let start = |lane: i64| &place.offset - column + &place.stride * lane;
            let lanes = (row..lanes).step_by(QUAD as usize);
            let addresses =
                lanes.map(|lane| self.builder.address(&place.buffer, &start(lane), extents));
            let quads = Op::LoadQuads(addresses.collect::<Option<_>>()?);
            rows.push(self.builder.stable_load(quads));
        }
        let half = |high: bool| if high { Binary::InterleaveHigh } else { Binary::InterleaveLow };
        let even = self.builder.binary(half(column >= 2), rows[0], rows[2]);
        let odd = self.builder.binary(half(column >= 2), rows[1], rows[3]);
        Some(self.builder.binary(half(column % 2 == 1), even, odd))
    }

    /// The places to carry through the loop over `var`, out of the buffers that it writes.
    pub(super) fn places_to_carry(
        &self,
        var: &Var,
        body: &[Item],
        runs: bool,
        written: &[Tensor],
    ) -> Vec<Place> {
        let (mut vars, mut accesses) = (vec![var], Vec::new());
        let mut candidates = written.to_vec();
        Item::visit(body, &mut |item| match item {
            Item::Loop { var, .. } => vars.push(var),
            Item::Local { buffer, .. } => candidates.retain(|candidate| candidate != buffer),
            Item::Fold { targets, .. } => accesses.extend_from_slice(targets),
            Item::Prefetch { .. } => {}
            Item::Store(store) => {
                accesses.extend_from_slice(&store.places);
                let reads = store.values.iter().flat_map(Expr::reads);
                for (buffer, at) in reads.filter(|(buffer, _)| written.contains(buffer)) {
                    // A place that is only read may be guarded, so it cannot be loaded early.
                    match store.lanes.place(&buffer, &at).filter(|place| accesses.contains(place)) {
                        Some(place) => accesses.push(place),
                        None => candidates.retain(|candidate| *candidate != buffer),
                    }
                }
            }
        });
        let mut carried = Vec::new();
        for buffer in candidates {
            let mut places: Vec<&Place> = Vec::new();
            for access in accesses.iter().filter(|access| access.buffer == buffer) {
                if !places.contains(&access) {
                    places.push(access);
                }
            }
            let is_fixed = |place: &&Place| {
                !vars.iter().any(|var| {
                    [&place.offset, &place.stride, &place.active]
                        .iter()
                        .any(|index| index.mentions(var))
                }) && ((runs && vars.len() == 1)
                    || self.known.iter().any(|(known, _)| known == *place))
            };
            let are_disjoint = || {
                places.iter().enumerate().all(|(n, a)| places[..n].iter().all(|b| a.is_disjoint(b)))
            };
            let fit = places.len() as i64 <= self.builder.target.registers();
            if self.in_registers.contains(&buffer)
                || (fit && places.iter().all(is_fixed) && are_disjoint())
            {
                carried.extend(places.into_iter().cloned());
            }
        }
        carried
    }
}
