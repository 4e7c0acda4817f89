//! The geometry of a sliding window, shared by every convolution and pool and by the importers.

use tenon_te::Index;

use crate::limits::MAX_ELEMENTS;
use crate::{Dim, Solver, TypeError, require};

/// How a window slides along one axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// The number of cells that it reads.
    pub size: Dim,
    /// How far it moves from one result to the next.
    pub stride: i64,
    /// The distance between the cells that it reads.
    pub dilation: i64,
    /// The padding before the first element.
    pub before: Dim,
    /// The padding after the last element.
    pub after: Dim,
}

impl Window {
    /// One window for each of `sizes`, from attributes as Relay writes them.
    ///
    /// An empty list is the default. One value serves every axis. `padding` may also give one value
    /// for each axis, or all the befores and then all the afters.
    pub fn for_each_axis(
        sizes: &[Dim],
        strides: &[i64],
        dilation: &[i64],
        padding: &[Dim],
    ) -> Result<Vec<Window>, TypeError> {
        let rank = sizes.len();
        let strides = per_axis("strides", strides, rank, 1)?;
        let dilation = per_axis("dilation", dilation, rank, 1)?;
        let padding = match padding.len() {
            both_ends if both_ends == 2 * rank => padding.to_vec(),
            _ => vec![per_axis("padding", padding, rank, Dim::ZERO)?; 2].concat(),
        };
        let in_range = |least: i64| move |value: &i64| (least..=MAX_ELEMENTS).contains(value);
        require!(strides.iter().all(in_range(1)), "strides must be positive, but are {strides:?}");
        require!(
            dilation.iter().all(in_range(1)),
            "dilation must be positive, but is {dilation:?}"
        );
        let numbers = |dims: &[Dim]| dims.iter().filter_map(Dim::as_const).collect::<Vec<_>>();
        require!(numbers(sizes).iter().all(in_range(1)), "a window cannot have size {sizes:?}");
        let cells = numbers(sizes).into_iter().fold(1, i64::saturating_mul);
        require!(cells <= MAX_ELEMENTS, "the window is past the limit of {MAX_ELEMENTS} elements");
        require!(numbers(&padding).iter().all(in_range(0)), "padding cannot be {padding:?}");
        let window = |axis: usize| Window {
            size: sizes[axis].clone(),
            stride: strides[axis],
            dilation: dilation[axis],
            before: padding[axis].clone(),
            after: padding[rank + axis].clone(),
        };
        Ok((0..rank).map(window).collect())
    }

    /// The `strides`, `dilation` and `padding` attributes that describe `windows` in full.
    pub fn attributes(windows: &[Window]) -> (Vec<i64>, Vec<i64>, Vec<Dim>) {
        let befores = windows.iter().map(|window| window.before.clone());
        (
            windows.iter().map(|window| window.stride).collect(),
            windows.iter().map(|window| window.dilation).collect(),
            befores.chain(windows.iter().map(|window| window.after.clone())).collect(),
        )
    }

    /// The distance from its first cell to its last, both included.
    pub fn span(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    /// How many places it has along an axis of `extent`. With `ceil`, one more may overhang the end.
    pub fn count(&self, extent: &Dim, ceil: bool) -> Dim {
        let slack = extent + &self.before + &self.after - self.span();
        (if ceil { slack.ceil_div(self.stride) } else { slack.floor_div(self.stride) }) + 1
    }

    /// [`count`](Self::count), for a relation: it must not be negative.
    pub fn checked_count(
        &self,
        solver: &mut Solver,
        extent: &Dim,
        ceil: bool,
    ) -> Result<Dim, TypeError> {
        let count = self.count(extent, ceil);
        let fault =
            format!("a window that spans {} does not fit an extent of {extent}", self.span());
        solver.require_non_negative(&count, &fault)?;
        Ok(count)
    }

    /// The extent that a transposed convolution makes of `extent`, before any output padding.
    pub fn transposed_count(&self, extent: &Dim) -> Dim {
        (extent - 1) * self.stride + self.span() - &self.before - &self.after
    }

    /// The element under cell `cell` of the window's place `place`. It may lie in the padding.
    pub fn source(&self, place: &Index, cell: &Index) -> Index {
        place * self.stride + cell * self.dilation - &self.before
    }

    /// The most places that have one element under one of their cells.
    pub fn taps(&self) -> Dim {
        if self.dilation == 1 { self.size.ceil_div(self.stride) } else { self.size.clone() }
    }

    /// The inverse of [`source`](Self::source): one of the [`taps`](Self::taps) of `element`, as a
    /// place and a cell. It exists only if the third index is at least 0, and the place may be any number.
    pub fn reaching(&self, element: &Index, tap: &Index) -> [Index; 3] {
        let at = element + &self.before;
        if self.dilation == 1 {
            let cell = at.modulo(self.stride) + tap * self.stride;
            [at.floor_div(self.stride) - tap, cell.clone(), &self.size - 1 - cell]
        } else {
            let start = at - tap * self.dilation;
            [start.floor_div(self.stride), tap.clone(), -start.modulo(self.stride)]
        }
    }

    /// How many cells of the window at `place` lie in `start..end`.
    pub fn cells_within(&self, place: &Index, start: &Index, end: &Index) -> Index {
        let first_cell_from =
            |bound: &Index| (bound - self.source(place, &Index::ZERO)).ceil_div(self.dilation);
        (first_cell_from(end).minimum(&self.size) - first_cell_from(start).maximum(0)).maximum(0)
    }

    /// The window with `total` padding split between its ends. An odd cell goes after, or before.
    pub fn with_padding(self, total: &Dim, odd_cell_after: bool) -> Window {
        let (smaller, larger) = (total.floor_div(2), total.ceil_div(2));
        let (before, after) = if odd_cell_after { (smaller, larger) } else { (larger, smaller) };
        Window { before, after, ..self }
    }

    /// The total padding that gives it `ceil(extent / stride)` places.
    pub fn padding_to_keep(&self, extent: &Dim) -> Dim {
        ((extent.ceil_div(self.stride) - 1) * self.stride + self.span() - extent).maximum(0)
    }
}

/// Expands a list attribute to one value for each of `rank` axes.
pub(crate) fn per_axis<T: Clone>(
    name: &str,
    values: &[T],
    rank: usize,
    default: T,
) -> Result<Vec<T>, TypeError> {
    match values {
        [] => Ok(vec![default; rank]),
        [only] => Ok(vec![only.clone(); rank]),
        _ if values.len() == rank => Ok(values.to_vec()),
        _ => Err(TypeError::invalid(format!(
            "{name} has {} values, but the window has {rank} axes",
            values.len()
        ))),
    }
}

/// Guard conditions that hold where each of `coordinates` lies inside its extent.
pub fn inside(coordinates: &[Index], extents: &[Dim]) -> Vec<Index> {
    coordinates.iter().zip(extents).flat_map(|(at, extent)| [at.clone(), extent - 1 - at]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn closed_forms_agree_with_counting() {
        for code in 0..7 * 3 * 3 * 3 * 3 {
            let [size, stride, dilation, pad] = [1, 3, 9, 27].map(|unit| code / unit % 3 + 1);
            let extent = code / 81 + 7;
            let padding = [Dim::from(pad - 1), Dim::from(3 - pad)];
            let window = &Window::for_each_axis(&[size.into()], &[stride], &[dilation], &padding)
                .unwrap()[0];
            let cell = |place: i64, cell: i64| place * stride + cell * dilation - (pad - 1);
            let places =
                (0..).take_while(|&place| cell(place, size - 1) < extent + 3 - pad).count();
            assert_eq!(window.count(&extent.into(), false), places.into());
            for place in 0..=places as i64 {
                let real = (0..size).filter(|&at| (0..extent).contains(&cell(place, at))).count();
                assert_eq!(
                    window.cells_within(&place.into(), &Index::ZERO, &extent.into()),
                    real.into()
                );
            }
            let same = window.clone().with_padding(&window.padding_to_keep(&extent.into()), true);
            assert_eq!(same.count(&extent.into(), false), Dim::from(extent).ceil_div(stride));
        }
    }
}
