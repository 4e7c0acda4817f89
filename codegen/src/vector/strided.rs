//! Strided loads as contiguous ones and shuffles.

use rustc_hash::FxHashSet;
use tenon_te::{ExprKind, Index};

use super::Vectorizer;
use super::ir::Width::W32;
use super::ir::{Access, Binary, Op, Stride, Value};
use super::items::{Item, Place};
use super::memory::Load;

/// How many neighbouring strided loads one transposition serves.
const QUAD: i64 = 4;
/// Past this stride, the vectors that hold the elements cost more than the elements one by one.
const LONGEST_STRIDE: i64 = 4;

impl<'a> Vectorizer<'a> {
    /// Picks elements that lie close together out of the vectors that cover them. Each of those starts
    /// where the last ended, so that none reaches past the elements, and no two have one in the same lane.
    pub(super) fn picked(
        &mut self,
        place: &Place,
        guard: Option<Value>,
        extents: &[Index],
        load: Load<'a>,
    ) -> Option<Value> {
        let (lanes, dtype) = (self.builder.lanes, place.buffer.dtype());
        let stride = place.stride.as_const().filter(|stride| !matches!(stride, 0 | 1))?;
        let (gap, last) = (stride.saturating_abs(), lanes - 1);
        if self.builder.width_if_held(dtype)? != W32
            || self.builder.block.lane != W32
            || gap > LONGEST_STRIDE.min(lanes / 2)
            || (gap > 1 && last % gap == 0)
            || (guard.is_some() && place.offset.reads_data())
        {
            return None;
        }
        // From a lane to its rank in memory, and back.
        let rank = |lane: i64| if stride < 0 { last - lane } else { lane };
        let cover = |lane: i64| (rank(lane) * gap / last).min(gap - 1);
        let position = |lane: i64| rank(lane) * gap - cover(lane) * last;
        let active = self.active_mask(&place.active)?;
        let mask = self.builder.both(guard, active);
        let mut merged = None;
        for number in 0..gap {
            let offset = &place.offset + stride.min(0) * last + number * last;
            let address = self.builder.address(&place.buffer, &offset, extents)?;
            let neighbours = |own: i64| {
                let distance = number * last + own;
                [distance / gap, (distance + gap - 1) / gap].map(|own| rank(own) as usize)
            };
            let mask = match mask {
                Some(mask) => Some(self.builder.mask_between(mask, &neighbours)?),
                None => None,
            };
            let access =
                Access { address, dtype, lane: W32, converts: false, stride: Stride::Unit, mask };
            let loaded = load(&mut self.builder, Op::Load(access));
            let own = (0..lanes).filter(|&lane| cover(lane) == number);
            let taken = own.fold(0, |taken, lane| taken | 1 << position(lane));
            merged =
                Some(merged.map_or(loaded, |merged| self.builder.blend(merged, loaded, taken)));
        }
        let order = self.builder.constant(W32, |lane| position(lane) as u64);
        Some(self.builder.binary(Binary::Permute, W32, order, merged?))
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
    pub(super) fn transposed(&mut self, place: &Place, extents: &[Index]) -> Option<Value> {
        let lanes = self.builder.lanes;
        if self.builder.block.lane != W32
            || !self.strided.contains(place)
            || place.active.as_const() != Some(lanes)
        {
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
        let even = self.builder.binary(half(column >= 2), W32, rows[0], rows[2]);
        let odd = self.builder.binary(half(column >= 2), W32, rows[1], rows[3]);
        Some(self.builder.binary(half(column % 2 == 1), W32, even, odd))
    }
}
