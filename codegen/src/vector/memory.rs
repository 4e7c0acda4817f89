//! Loads and stores, and keeping what was stored in registers.
//!
//! A load of what the block has just stored takes the stored value. A loop that only touches fixed,
//! disjoint places of a buffer carries them in registers, which is what makes a cached write with
//! unrolled and vectorized axes a register tile.

use tenon_te::{Expr, Index, Tensor, Var};

use super::builder::Builder;
use super::ir::{Access, Binary, Op, Stride, Unary, Value, Width};
use super::items::{Item, Place};
use super::{Vectorizer, registers_for};

pub(super) type Load<'a> = fn(&mut Builder<'a>, Op) -> Value;

impl<'a> Vectorizer<'a> {
    /// The first `active` lanes, unless those are all.
    pub(super) fn active_mask(&mut self, active: &Index) -> Option<Option<Value>> {
        if active.as_const() == Some(self.builder.lanes) {
            return Some(None);
        }
        self.builder.lane_mask(&(active - 1), -1, &[]).map(Some)
    }

    /// One for each register that is moved.
    fn accesses(
        &mut self,
        place: &Place,
        guard: Option<Value>,
        extents: &[Index],
    ) -> Option<Vec<Access>> {
        let (dtype, is_one) = (place.buffer.dtype(), place.stride == Index::ZERO);
        let lane = self.builder.width_if_held(dtype)?;
        if guard.is_some() && place.offset.reads_data() {
            return None;
        }
        let stride = match place.stride.as_const() {
            Some(0) => Stride::Zero,
            Some(1) => Stride::Unit,
            // More lanes would be moved one by one just the same.
            _ if lane < Width::W32 => return None,
            _ => Stride::Bytes(self.builder.scalar(&(&place.stride * dtype.size()), extents)?),
        };
        let active = if is_one { None } else { self.active_mask(&place.active)? };
        let mask = self.builder.both(guard, active).map(|mask| self.builder.mask_for(lane, mask));
        let count = if is_one && mask.is_none() { 1 } else { place.registers() };
        let access = |half: usize| {
            let offset = &place.offset + &place.stride * (half as i64 * self.builder.lanes / 2);
            let address = self.builder.address(&place.buffer, &offset, extents)?;
            let mask = mask.map(|mask| self.builder.halves(mask)[half]);
            Some(Access { address, dtype, lane, converts: false, stride, mask })
        };
        (0..count).map(access).collect()
    }

    /// The elements at `place`, from memory, where `load` adds each load to the block.
    fn moved(
        &mut self,
        place: &Place,
        guard: Option<Value>,
        extents: &[Index],
        load: Load<'a>,
    ) -> Option<Value> {
        if let Some(picked) = self.picked(place, guard, extents, load) {
            return Some(picked);
        }
        let accesses = self.accesses(place, guard, extents)?.into_iter();
        let own: Vec<Value> =
            accesses.map(|access| load(&mut self.builder, Op::Load(access))).collect();
        Some(self.builder.pair([own[0], own[own.len() - 1]]))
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
            let transposed = guard.is_none().then(|| self.transposed(place, extents)).flatten();
            return transposed.or_else(|| self.moved(place, guard, extents, Builder::stable_load));
        }
        let whole = Place { active: self.builder.lanes.into(), ..place.clone() };
        if let Some(&(_, value)) =
            self.known.iter().find(|(known, _)| known == place || *known == whole)
        {
            return Some(value);
        }
        let value = self.moved(place, guard, extents, Builder::in_place)?;
        self.loaded.insert(place.buffer.clone());
        self.known.extend(guard.is_none().then(|| (place.clone(), value)));
        Some(value)
    }

    pub(super) fn store(&mut self, place: &Place, value: Value, extents: &[Index]) -> Option<()> {
        if self.in_registers.contains(&place.buffer) {
            self.known.retain(|(known, _)| known != place);
        } else {
            let accesses = self.accesses(place, None, extents)?;
            for (access, half) in accesses.into_iter().zip(self.builder.halves(value)) {
                match *self.builder.block.op(half) {
                    Op::Unary(Unary::ToHalf, _, float) if access.can_convert() => {
                        self.builder.store(Access { converts: true, ..access }, float)
                    }
                    // The store drops the same bits.
                    Op::Binary(Binary::And, _, whole, kept)
                        if self.builder.splat_bits(access.lane, kept)
                            == Some(Width::of(access.dtype).all_ones()) =>
                    {
                        self.builder.store(access, whole)
                    }
                    _ => self.builder.store(access, half),
                }
            }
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
            let fit =
                registers_for(places.iter().copied()) as i64 <= self.builder.target.registers();
            if self.in_registers.contains(&buffer)
                || (fit && places.iter().all(is_fixed) && are_disjoint())
            {
                carried.extend(places.into_iter().cloned());
            }
        }
        carried
    }
}
