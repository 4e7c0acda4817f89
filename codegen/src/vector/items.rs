//! A loop nest as stores of one vector each, which is what the vectorizer translates.

use std::sync::Arc;

use tenon_te::{Combiner, Expr, Index, Reducer, Stmt, Tensor, Var};

pub enum Item {
    Loop {
        var: Var,
        count: Index,
        body: Vec<Item>,
    },
    /// A buffer that nothing outside `body` sees.
    Local {
        buffer: Tensor,
        body: Vec<Item>,
    },
    Store(Store),
    /// Combines every lane of `partials` into `targets`. Each partial result has a place for each.
    Fold {
        targets: Vec<Place>,
        combine: Combine,
        partials: Vec<Vec<Place>>,
    },
    Prefetch {
        buffer: Tensor,
        offset: Index,
    },
}

/// Evaluates all the values, and then writes each to its place.
pub struct Store {
    pub places: Vec<Place>,
    pub values: Vec<Expr>,
    pub combine: Option<Combine>,
    pub lanes: Lanes,
}

/// How values join those that their places hold.
#[derive(Clone)]
pub enum Combine {
    One(Reducer),
    Several(Arc<Combiner>),
}

impl Combine {
    pub fn of(stmt: &Stmt) -> Option<Combine> {
        match stmt {
            Stmt::Store { combine, .. } => combine.map(Combine::One),
            Stmt::StoreAll { combiner, .. } => combiner.clone().map(Combine::Several),
            _ => None,
        }
    }

    pub fn identity(&self, targets: &[Place]) -> Vec<Expr> {
        match self {
            Combine::One(reducer) => {
                vec![Expr::constant(reducer.identity(targets[0].buffer.dtype()))]
            }
            Combine::Several(combiner) => {
                combiner.identity.iter().copied().map(Expr::constant).collect()
            }
        }
    }
}

/// The iterations of a vectorized loop that one vector holds.
#[derive(Clone)]
pub struct Lanes {
    /// Absent outside such a loop, where all lanes compute the same.
    pub var: Option<Var>,
    pub first: Index,
    /// How many lanes are in use. The first always is, unless the strip's accesses are all masked.
    pub active: Index,
    /// The extents of the loops around, any of which may be 0.
    pub extents: Vec<Index>,
}

/// The elements that a vector access touches.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Place {
    pub buffer: Tensor,
    pub offset: Index,
    pub stride: Index,
    pub active: Index,
}

impl Lanes {
    /// Those outside every vectorized loop.
    pub fn alike(count: i64) -> Lanes {
        Lanes { var: None, first: Index::ZERO, active: count.into(), extents: Vec::new() }
    }

    /// An index as its value in the first lane and its step from lane to lane.
    pub fn split(&self, index: &Index) -> Option<(Index, Index)> {
        let Some(var) = &self.var else { return Some((index.clone(), Index::ZERO)) };
        let (stride, rest) = index.linear_in(var)?;
        Some((rest + &stride * &self.first, stride))
    }

    pub fn place(&self, buffer: &Tensor, at: &[Index]) -> Option<Place> {
        let (offset, stride) =
            self.split(&buffer.offset(at)).filter(|own| !own.0.has_overflowed())?;
        let active = if stride == Index::ZERO { Index::ONE } else { self.active.clone() };
        Some(Place { buffer: buffer.clone(), offset, stride, active })
    }
}

impl Place {
    /// How many its elements take.
    pub fn registers(&self) -> usize {
        self.buffer.dtype().size().div_ceil(4)
    }

    pub fn is_disjoint(&self, other: &Place) -> bool {
        let ends_before = |a: &Place, b: &Place| {
            matches!(a.stride.as_const(), Some(0 | 1))
                && b.stride.is_nonnegative()
                && (&b.offset - &a.offset - &a.active).is_nonnegative()
        };
        self.buffer != other.buffer || ends_before(self, other) || ends_before(other, self)
    }
}

impl Item {
    pub fn visit<'a>(items: &'a [Item], visit: &mut dyn FnMut(&'a Item)) {
        for item in items {
            visit(item);
            if let Item::Loop { body, .. } | Item::Local { body, .. } = item {
                Item::visit(body, visit);
            }
        }
    }
}
