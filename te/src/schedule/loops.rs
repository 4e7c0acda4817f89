//! The steps that rearrange one stage's loops.

use rustc_hash::FxHashMap;

use super::Stage;
use crate::{Compute, Index, LoopKind, Var};

/// Factors stay far from overflowing an index.
const MAX_FACTOR: i64 = 1 << 24;
/// So does the product of the factors of nested splits.
const MAX_STRIDE: i64 = 1 << 36;
/// Each loop is a level of recursion in lowering and code generation.
const MAX_LOOPS: usize = 128;

/// One loop in the nest of a stage.
#[derive(Clone, Debug)]
pub(crate) struct Level {
    pub name: String,
    /// The most iterations, when the whole stage is computed.
    pub extent: Index,
    pub kind: LoopKind,
    /// Whether each iteration hands values to the next, as in a reduction or a scan.
    pub carries: bool,
}

impl Level {
    pub fn new(axis: &Var, carries: bool) -> Level {
        let extent = axis.extent().cloned().unwrap_or_default();
        Level { name: axis.name().to_owned(), extent, kind: LoopKind::Serial, carries }
    }
}

/// How loops came from other loops. Their ranges are left to lowering, since they depend on the part of
/// the stage that its consumer needs.
#[derive(Clone, Debug)]
pub(crate) enum Relation {
    Split { whole: String, outer: String, inner: String, factor: i64 },
    Fuse { outer: String, inner: String, whole: String },
}

pub(super) fn check_factor(factor: i64) -> Result<(), String> {
    if (1..=MAX_FACTOR).contains(&factor) {
        return Ok(());
    }
    Err(format!("the factor must be between 1 and {MAX_FACTOR}"))
}

impl Stage {
    pub fn find_loop(&self, name: &str) -> Result<usize, String> {
        self.loops.iter().position(|axis| axis.name == name).ok_or_else(|| {
            let names = crate::print::list(self.loops.iter().map(|axis| &axis.name));
            format!("`{}` has no loop `{name}`; it has [{names}]", self.name())
        })
    }

    fn find_serial_loop(&self, name: &str) -> Result<usize, String> {
        let position = self.find_loop(name)?;
        match self.loops[position].kind {
            LoopKind::Serial => Ok(position),
            kind if kind.is_bound() => Err(format!("`{name}` is already bound")),
            kind => Err(format!("`{name}` is already {}", format!("{kind:?}").to_lowercase())),
        }
    }

    /// The most that one iteration of a loop moves along an axis of the stage.
    fn stride(&self, name: &str) -> i64 {
        let mut strides = FxHashMap::<&str, i64>::default();
        for relation in &self.relations {
            let of = |name: &str| strides.get(name).copied().unwrap_or(1);
            match relation {
                Relation::Split { whole, outer, inner, factor } => {
                    strides.extend([(&**outer, of(whole) * factor), (inner, of(whole))]);
                }
                Relation::Fuse { outer, inner, whole } => {
                    strides.insert(whole, of(outer).max(of(inner)));
                }
            }
        }
        strides.get(name).copied().unwrap_or(1)
    }

    pub(super) fn split(&mut self, axis: &str, factor: i64) -> Result<(), String> {
        let position = self.find_serial_loop(axis)?;
        check_factor(factor)?;
        if self.stride(axis) * factor > MAX_STRIDE {
            return Err(format!(
                "the factors of nested splits may multiply to at most {MAX_STRIDE}"
            ));
        }
        if self.loops.len() >= MAX_LOOPS {
            return Err(format!("a stage may have at most {MAX_LOOPS} loops"));
        }
        let (outer, inner) = (self.new_name(format!("{axis}o")), self.new_name(format!("{axis}i")));
        let whole = &self.loops[position];
        let halves = [(&outer, whole.extent.ceil_div(factor)), (&inner, factor.into())]
            .map(|(name, extent)| Level { name: name.clone(), extent, ..*whole });
        self.loops.splice(position..=position, halves);
        self.relations.push(Relation::Split { whole: axis.to_owned(), outer, inner, factor });
        Ok(())
    }

    pub(super) fn tile(&mut self, axes: &[String; 2], factors: [i64; 2]) -> Result<(), String> {
        if axes[0] == axes[1] {
            return Err(format!("`{}` is listed twice", axes[0]));
        }
        let (mut outer, mut inner) = (Vec::new(), Vec::new());
        for (axis, factor) in axes.iter().zip(factors) {
            let position = self.find_loop(axis)?;
            self.split(axis, factor)?;
            outer.push(self.loops[position].name.clone());
            inner.push(self.loops[position + 1].name.clone());
        }
        self.reorder(&[outer, inner].concat())
    }

    pub(super) fn fuse(&mut self, outer: &str, inner: &str) -> Result<(), String> {
        let position = self.find_serial_loop(outer)?;
        if self.find_serial_loop(inner)? != position + 1 {
            return Err(format!("`{inner}` is not directly inside `{outer}`"));
        }
        if self.loops[position].carries != self.loops[position + 1].carries {
            return Err(match self.compute().and_then(Compute::as_scan) {
                Some(_) => "a loop along a scan fuses only with another".to_owned(),
                None => "a reduction loop fuses only with another".to_owned(),
            });
        }
        let whole = self.new_name(format!("{outer}_{inner}"));
        let extent = self.loops.remove(position + 1).extent * &self.loops[position].extent;
        self.loops[position].extent = extent;
        self.loops[position].name.clone_from(&whole);
        self.relations.push(Relation::Fuse { outer: outer.into(), inner: inner.into(), whole });
        Ok(())
    }

    /// `name`, with primes added while some loop has or had it.
    fn new_name(&self, mut name: String) -> String {
        let used = |name: &String| {
            self.relations.iter().any(|relation| {
                let (Relation::Split { whole, outer, inner, .. }
                | Relation::Fuse { outer, inner, whole }) = relation;
                [whole, outer, inner].contains(&name)
            })
        };
        while used(&name) {
            name.push('\'');
        }
        name
    }

    pub(super) fn reorder(&mut self, axes: &[String]) -> Result<(), String> {
        let order = axes.iter().map(|axis| self.find_loop(axis)).collect::<Result<Vec<_>, _>>()?;
        let mut places = order.clone();
        places.sort_unstable();
        if let Some(pair) = places.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("`{}` is listed twice", self.loops[pair[0]].name));
        }
        let before = self.loops.clone();
        for (place, from) in places.into_iter().zip(order) {
            self.loops[place] = before[from].clone();
        }
        Ok(())
    }

    pub(super) fn mark(&mut self, axis: &str, kind: LoopKind) -> Result<(), String> {
        let position = self.find_serial_loop(axis)?;
        self.loops[position].kind = kind;
        Ok(())
    }

    /// Whether the loops that carry values still visit their axes one by one, in row-major order.
    fn keeps_order(&self) -> bool {
        let axes = self.compute().map_or(&[][..], Compute::carrying_axes);
        let mut order: Vec<&str> = axes.iter().map(Var::name).collect();
        for relation in &self.relations {
            let (old, new): (Vec<&str>, Vec<&str>) = match relation {
                Relation::Split { whole, outer, inner, .. } => (vec![whole], vec![outer, inner]),
                Relation::Fuse { outer, inner, whole } => (vec![outer, inner], vec![whole]),
            };
            match order.iter().position(|name| *name == old[0]) {
                Some(at) if order[at..].starts_with(&old) => {
                    drop(order.splice(at..at + old.len(), new))
                }
                Some(_) => return false,
                None => {}
            }
        }
        let carrying = self.loops.iter().filter(|axis| axis.carries);
        carrying.clone().all(|axis| matches!(axis.kind, LoopKind::Serial | LoopKind::Unrolled))
            && carrying.map(|axis| axis.name.as_str()).eq(order)
    }

    /// The error for a step that would change the order of a stage's terms or steps, if that matters.
    pub(super) fn allow_regrouping(&self) -> Result<(), String> {
        self.ordered.as_ref().map_or(Ok(()), |why| Err(format!("in `{}`, {why}", self.name())))
    }

    /// The rules that a stage's loops keep after every step.
    pub(super) fn check_loops(&self) -> Result<(), String> {
        if self.ordered.is_some() && !self.keeps_order() {
            self.allow_regrouping()?;
        }
        let is_parallel = |axis: &&Level| axis.kind == LoopKind::Parallel;
        if let Some(axis) = self.loops.iter().filter(is_parallel).find(|axis| axis.carries) {
            return Err(format!(
                "`{}` is a reduction, so its threads would write the same element; `rfactor` it first",
                axis.name
            ));
        }
        if let Some(axis) = self.loops.iter().skip_while(is_parallel).find(is_parallel) {
            return Err(format!("the parallel loop `{}` is inside one that is not", axis.name));
        }
        if self.attachment.is_some() && self.loops.iter().any(|axis| is_parallel(&axis)) {
            return Err(format!(
                "`{}` cannot be both parallel and inside another stage",
                self.name()
            ));
        }
        let mut vectorized = self.loops.iter().filter(|axis| axis.kind == LoopKind::Vectorized);
        if let (Some(first), Some(second)) = (vectorized.next(), vectorized.next()) {
            return Err(format!(
                "`{}` and `{}` cannot both be vectorized",
                first.name, second.name
            ));
        }
        if let Some(axis) = &self.specialized {
            let (outside, inside) = self.loops.split_at(self.find_loop(axis)? + 1);
            if inside.iter().any(|axis| is_parallel(&axis))
                || outside.iter().any(|axis| axis.kind == LoopKind::Vectorized)
            {
                return Err(format!(
                    "the specialized loop `{axis}` must be inside the parallel loops and outside the vectorized one"
                ));
            }
        }
        self.prefetches.iter().try_for_each(|prefetch| self.find_loop(&prefetch.axis).map(drop))
    }
}
