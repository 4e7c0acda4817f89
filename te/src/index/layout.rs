//! Row-major layout: between coordinates and positions.

use super::{Atom, Index, IndexOp, Terms};

impl Index {
    /// The row-major position of `coordinates` in a tensor of `shape`.
    pub fn flatten(coordinates: &[Index], shape: &[Index]) -> Index {
        let axes = coordinates.iter().zip(shape);
        let with_known_strides = || {
            let (mut terms, mut constant, mut stride) = (Terms::new(), 0, 1i64);
            for (at, extent) in axes.clone().rev() {
                at.add_multiple(stride, &mut terms, &mut constant)?;
                stride = stride.checked_mul(extent.as_const()?)?;
            }
            Some(Index::from_terms(terms, constant))
        };
        let in_general = || axes.clone().fold(Index::ZERO, |sum, (at, extent)| sum * extent + at);
        with_known_strides().unwrap_or_else(in_general).recombined()
    }

    /// The coordinates of this row-major position in a tensor of `shape`.
    pub fn unflatten(&self, shape: &[Index]) -> Vec<Index> {
        let mut coordinates = vec![Index::ZERO; shape.len()];
        let mut outer = self.clone();
        // Its coordinate needs no remainder, so flattening undoes this whatever can be proved.
        let outermost = shape.iter().position(|extent| *extent != Index::ONE).unwrap_or(0);
        for (axis, extent) in shape.iter().enumerate().skip(outermost).rev() {
            if axis == outermost {
                coordinates[axis] = outer.clone();
            } else if *extent != Index::ZERO {
                coordinates[axis] = outer.modulo(extent);
                outer = outer.floor_div(extent);
            }
        }
        coordinates
    }

    /// The coordinates in shape `to` of the element that has `coordinates` in shape `from`.
    pub fn reshape(coordinates: &[Index], from: &[Index], to: &[Index]) -> Vec<Index> {
        // Axes are regrouped only as far as the shapes differ, which keeps divisions rare.
        let mut result = Vec::with_capacity(to.len());
        let mut start = 0;
        for end in 1..from.len() {
            let size: Index = from[start..end].iter().product();
            let unfilled = &to[result.len()..];
            let matching = (0..=unfilled.len()).find(|&n| size == unfilled[..n].iter().product());
            if let Some(count) = matching {
                let position = Index::flatten(&coordinates[start..end], &from[start..end]);
                result.extend(position.unflatten(&unfilled[..count]));
                start = end;
            }
        }
        let position = Index::flatten(&coordinates[start..], &from[start..]);
        result.extend(position.unflatten(&to[result.len()..]));
        result
    }

    fn without_remainders(&self) -> Index {
        let expanded = self.map_leaves(&mut |atom| {
            let Atom::Apply(IndexOp::Mod, args) = atom else { return None };
            let dividend = args.0.without_remainders();
            Some(&dividend - dividend.floor_div(&args.1) * &args.1)
        });
        expanded.unwrap_or_else(|| self.clone())
    }

    /// Turns `b * (a / b) + a % b` back into `a`.
    pub(crate) fn recombined(mut self) -> Index {
        fn compound_count(index: &Index) -> usize {
            let mut count = 0;
            index.visit_atoms(&mut |atom| count += usize::from(matches!(atom, Atom::Apply(..))));
            if index.has_overflowed() { usize::MAX } else { count }
        }
        if compound_count(&self) > 2 {
            // The parts of nested remainders cancel only when all of them are written out.
            let expanded = self.without_remainders();
            if compound_count(&expanded) == 0 {
                return expanded;
            }
        }
        loop {
            let simpler = self.terms().iter().flat_map(|term| &term.factors).find_map(|atom| {
                let Atom::Apply(IndexOp::Mod, args) = atom else { return None };
                let (multiplier, rest) = self.split_on(atom);
                let expanded = multiplier * (&args.0 - args.0.floor_div(&args.1) * &args.1) + rest;
                (compound_count(&expanded) < compound_count(&self)).then_some(expanded)
            });
            match simpler {
                Some(simpler) => self = simpler,
                None => return self,
            }
        }
    }
}
