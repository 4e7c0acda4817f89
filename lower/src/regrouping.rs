//! What a reshape does to the axes: it cuts them into parts, and joins those in other groups.

use tenon_relay::Dim;

/// A stretch of an axis of one shape that lies within an axis of another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Part {
    pub extent: Dim,
    /// The axis that it belongs to before the reshape, and after it.
    pub from: usize,
    pub to: usize,
}

/// The parts that both shapes are made of, outermost first, and without those of extent 1. There are
/// none if two axes overlap unevenly, as those of `(2, 3)` and `(3, 2)` do.
pub(crate) fn parts(from: &[Dim], to: &[Dim]) -> Option<Vec<Part>> {
    let proper = |shape: &[Dim]| -> Vec<(usize, Dim)> {
        shape.iter().cloned().enumerate().filter(|(_, extent)| *extent != Dim::ONE).rev().collect()
    };
    if from.iter().chain(to).any(|extent| *extent == Dim::ZERO) {
        return None;
    }
    let (mut old, mut new, mut parts) = (proper(from), proper(to), Vec::new());
    while let Some((from, a)) = old.pop() {
        let (to, b) = new.pop()?;
        let extent = match (a.exact_div(&b), b.exact_div(&a)) {
            _ if a == b => a,
            (Some(rest), _) => {
                old.push((from, rest));
                b
            }
            (_, Some(rest)) => {
                new.push((to, rest));
                a
            }
            _ => return None,
        };
        parts.push(Part { extent, from, to });
    }
    new.is_empty().then_some(parts)
}

/// The positions of the parts, grouped by their `axis` and with the axes in this order.
pub(crate) fn in_order(parts: &[Part], axis: fn(&Part) -> usize, order: &[usize]) -> Vec<usize> {
    let of_axis = |&own: &usize| (0..parts.len()).filter(move |&part| axis(&parts[part]) == own);
    order.iter().flat_map(of_axis).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(from: &[i64], to: &[i64]) -> Option<Vec<(i64, usize, usize)>> {
        let [from, to] = [from, to].map(|own| own.iter().map(|&n| n.into()).collect::<Vec<_>>());
        let plain = |part: Part| (part.extent.as_const().unwrap(), part.from, part.to);
        Some(parts(&from, &to)?.into_iter().map(plain).collect())
    }

    #[test]
    fn axes_are_cut_where_either_shape_cuts_them() {
        assert_eq!(of(&[1, 6, 5], &[2, 1, 15]), Some(vec![(2, 1, 0), (3, 1, 2), (5, 2, 2)]));
        assert_eq!(of(&[2, 3], &[3, 2]), None);
        assert_eq!(of(&[0, 3], &[3, 0]), None);
    }
}
