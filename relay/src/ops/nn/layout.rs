//! Layouts such as `NHWC` and `NCHW16c`, which name the axes of a tensor.

use tenon_te::Index;

use crate::ops::permuted;
use crate::{Dim, TensorType, TypeError, Value, require};

/// How a tensor stores axes that an operator knows by their letters.
///
/// An operator works on *logical* axes in one fixed order, such as `NCHW`. In a layout they may
/// come in any order, and a number with a small letter is an inner block of the capital's axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    text: String,
    /// For each stored axis, its logical axis and, if it is a block, its extent.
    axes: Vec<(usize, Option<i64>)>,
    logical_rank: usize,
}

/// The letters of `rank` spatial axes.
pub(crate) fn spatial_letters(rank: usize) -> &'static str {
    &"DHW"[3usize.saturating_sub(rank)..]
}

impl Layout {
    /// The layout of data with `rank` spatial axes, logically `NCHW` or its like, which is the default.
    pub fn of_data(text: &Option<String>, rank: usize) -> Result<Layout, TypeError> {
        let logical = format!("NC{}", spatial_letters(rank));
        Layout::parse(text.as_ref().unwrap_or(&logical), &logical)
    }

    /// Reads `text` as an arrangement of the letters in `logical`.
    pub fn parse(text: &str, logical: &str) -> Result<Layout, TypeError> {
        let invalid =
            || TypeError::invalid(format!("layout {text:?} does not arrange the axes {logical}"));
        let mut axes: Vec<(usize, Option<i64>)> = Vec::new();
        for part in text.split_inclusive(|letter: char| !letter.is_ascii_digit()) {
            let letter = part.chars().next_back().ok_or_else(invalid)?;
            let axis = logical.find(letter.to_ascii_uppercase()).ok_or_else(invalid)?;
            let block = match &part[..part.len() - 1] {
                "" if letter.is_ascii_uppercase() => None,
                digits if letter.is_ascii_lowercase() => Some(
                    digits.parse::<std::num::NonZeroU16>().map_err(|_| invalid())?.get().into(),
                ),
                _ => return Err(invalid()),
            };
            if axes
                .iter()
                .any(|earlier| earlier.0 == axis && earlier.1.is_some() == block.is_some())
            {
                return Err(invalid());
            }
            axes.push((axis, block));
        }
        if axes.iter().filter(|(_, block)| block.is_none()).count() != logical.len() {
            return Err(invalid());
        }
        Ok(Layout { text: text.to_owned(), axes, logical_rank: logical.len() })
    }

    /// The layout of the same data with its axes in `order`, unless it has blocks.
    pub(super) fn transposed(&self, order: &[usize]) -> Option<Layout> {
        let letters: Vec<char> = self.text.chars().collect();
        (order.len() == self.logical_rank && letters.len() == order.len()).then(|| Layout {
            text: permuted(&letters, order).into_iter().collect(),
            axes: permuted(&self.axes, order),
            logical_rank: self.logical_rank,
        })
    }

    /// The layout as it is written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text, or nothing if the stored axes are just the logical ones.
    pub fn unless_logical(&self) -> Option<String> {
        let is_logical = self.axes.iter().enumerate().all(|(axis, &stored)| stored == (axis, None));
        (!is_logical).then(|| self.text.clone())
    }

    /// The stored axis that holds a logical one, or its outer part if it is blocked.
    pub fn position(&self, logical: usize) -> usize {
        self.axes.iter().position(|&axis| axis == (logical, None)).expect("every letter is present")
    }

    /// The extent of a logical axis's inner block: 1 if it has none.
    pub fn block(&self, logical: usize) -> i64 {
        self.axes.iter().find_map(|&(axis, block)| block.filter(|_| axis == logical)).unwrap_or(1)
    }

    /// Refuses a tensor that cannot be in this layout.
    pub fn check(&self, stored: &TensorType) -> Result<(), TypeError> {
        let fits = |((_, block), extent): (&(usize, Option<i64>), &Dim)| {
            block.is_none_or(|block| extent.as_const() == Some(block))
        };
        let all_fit =
            stored.rank() == self.axes.len() && self.axes.iter().zip(&stored.shape).all(fits);
        require!(
            all_fit,
            "{stored} does not have layout {}, of rank {}",
            self.text,
            self.axes.len()
        );
        Ok(())
    }

    /// The logical extents of a tensor that passed [`check`](Self::check).
    pub fn logical_shape(&self, stored: &[Dim]) -> Vec<Dim> {
        (0..self.logical_rank).map(|axis| &stored[self.position(axis)] * self.block(axis)).collect()
    }

    /// Logical extents, rounded up to whole blocks.
    pub(crate) fn whole_blocks(&self, logical: &[Dim]) -> Vec<Dim> {
        let whole =
            |(axis, extent): (usize, &Dim)| extent.ceil_div(self.block(axis)) * self.block(axis);
        logical.iter().enumerate().map(whole).collect()
    }

    /// The stored extents for logical ones, which the blocks must divide.
    pub fn stored_shape(&self, logical: &[Dim]) -> Result<Vec<Dim>, TypeError> {
        let extent = |&(axis, block): &(usize, Option<i64>)| match block {
            Some(block) => Ok(block.into()),
            None => logical[axis].exact_div(self.block(axis)).ok_or_else(|| {
                TypeError::invalid(format!(
                    "layout {} does not divide {}",
                    self.text, logical[axis]
                ))
            }),
        };
        self.axes.iter().map(extent).collect()
    }

    /// The logical coordinates of a stored element.
    pub fn logical_coordinates(&self, stored: &[Index]) -> Vec<Index> {
        let mut logical = vec![Index::ZERO; self.logical_rank];
        for (&(axis, block), at) in self.axes.iter().zip(stored) {
            logical[axis] =
                &logical[axis] + at * if block.is_some() { 1 } else { self.block(axis) };
        }
        logical
    }

    /// Where a logical element is stored.
    pub fn stored_coordinates(&self, logical: &[Index]) -> Vec<Index> {
        let coordinate = |&(axis, block): &(usize, Option<i64>)| match block {
            Some(block) => logical[axis].modulo(block),
            None => logical[axis].floor_div(self.block(axis)),
        };
        self.axes.iter().map(coordinate).collect()
    }

    /// The stored axes in logical order, each block after the rest of its axis.
    fn logical_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.axes.len()).collect();
        order.sort_by_key(|&position| self.axes[position]);
        order
    }

    /// Rearranges a tensor in this layout to the logical axes.
    pub fn to_logical<'f>(&self, stored: Value<'f>) -> Value<'f> {
        stored.transpose(&self.logical_order()).reshape(&self.logical_shape(&stored.shape()))
    }

    /// Rearranges a tensor with the logical axes to this layout.
    pub fn to_stored<'f>(&self, logical: Value<'f>) -> Result<Value<'f>, TypeError> {
        // After a fault, a value may have any rank.
        require!(
            logical.rank() == self.logical_rank,
            "{} has other axes than {}",
            logical.ty(),
            self.text
        );
        let (stored, order) = (self.stored_shape(&logical.shape())?, self.logical_order());
        let split: Vec<Dim> = order.iter().map(|&position| stored[position].clone()).collect();
        Ok(logical.reshape(&split).transpose(&crate::ops::inverse_permutation(&order)))
    }

    /// The stored positions of the spatial axes of data, none of which may be blocked.
    pub fn spatial_positions(&self) -> Result<Vec<usize>, TypeError> {
        let spatial = 2..self.logical_rank;
        require!(
            spatial.clone().all(|axis| self.block(axis) == 1),
            "layout {} splits a spatial axis",
            self.text
        );
        Ok(spatial.map(|axis| self.position(axis)).collect())
    }
}
