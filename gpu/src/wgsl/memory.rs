//! Buffers: where they are, and how an element is read and written.

use std::fmt::Write;

use tenon_te::{DType, Index, Tensor};

use super::{Emitted, Emitter, Unsupported, types};

/// A thread's own buffer with more elements would not stay in registers, or even near them.
const MOST_PRIVATE: i64 = 1024;

#[derive(Clone)]
pub(super) enum Memory {
    /// In the device's memory, as words of 32 bits, or of 64. Narrower elements share a word.
    Words(String),
    /// As `Words`, for narrower elements that threads write side by side.
    Atomic(String),
    /// In the device's memory, as elements of 16 bits.
    Halves(String),
    /// In a workgroup's or a thread's memory, as values. One that is shared has the number of the
    /// [divisions](Emitter::divided) around it.
    Values { name: String, shape: Vec<Index>, shared_within: Option<usize> },
}

impl Emitter<'_> {
    pub(super) fn declare_binding(
        &mut self,
        number: usize,
        buffer: &Tensor,
        is_written: bool,
    ) -> Emitted<()> {
        let (name, dtype) = (self.name(buffer.name()), buffer.dtype());
        self.require_type(dtype)?;
        let (memory, element) = match dtype.size() {
            2 if self.target.has_int16 => (Memory::Halves(name.clone()), "u16"),
            1 | 2 if is_written => (Memory::Atomic(name.clone()), "atomic<u32>"),
            _ => (Memory::Words(name.clone()), types::unsigned(dtype)),
        };
        let access = if is_written { "read_write" } else { "read" };
        let _ = writeln!(
            self.declarations,
            "@group(0) @binding({number}) var<storage, {access}> {name}: array<{element}>; // {dtype}"
        );
        self.buffers.insert(buffer.clone(), memory);
        Ok(())
    }

    /// Makes a buffer of a nest. The copies of an unrolled nest share one that is shared.
    pub(super) fn declare(&mut self, buffer: &Tensor, is_shared: bool) -> Emitted {
        if let Some(Memory::Values { name, shared_within: Some(_), .. }) = self.buffers.get(buffer)
        {
            return Ok(name.clone());
        }
        self.require_type(buffer.dtype())?;
        let extents: Option<Vec<i64>> = buffer.shape().iter().map(Index::upper_bound).collect();
        let mut extents = extents.ok_or_else(|| Unsupported::Unbounded(buffer.name().into()))?;
        let mut long = extents.iter_mut().filter(|extent| **extent > 1);
        // Shared memory has 32 banks, and threads that go down a column would all wait for one.
        if let (Some(row), Some(_)) = (long.next_back(), long.next()) {
            *row += if is_shared && *row % 16 == 0 { 4 } else { 0 };
        }
        let count = extents.iter().fold(1i64, |all, own| all.saturating_mul(*own.max(&1)));
        let (name, element) = (self.name(buffer.name()), types::name(buffer.dtype()));
        let declaration = format!("{name}: array<{element}, {count}>;");
        if is_shared {
            let bytes = count.saturating_mul(buffer.dtype().size().max(4) as i64);
            self.shared_bytes =
                self.shared_bytes.saturating_add(bytes.saturating_add(15) / 16 * 16);
            let _ = writeln!(self.declarations, "var<workgroup> {declaration}");
        } else {
            Unsupported::check("elements in a thread's own buffer", count, MOST_PRIVATE)?;
            self.line(format_args!("var {declaration}"))?;
        }
        let shape = extents.into_iter().map(Index::from).collect();
        let shared_within = is_shared.then_some(self.divisions);
        self.buffers
            .insert(buffer.clone(), Memory::Values { name: name.clone(), shape, shared_within });
        Ok(name)
    }

    /// Whether each thread would store another element of it here.
    pub(super) fn is_divided(&self, buffer: &Tensor) -> bool {
        match self.buffers[buffer] {
            Memory::Values { shared_within, .. } => shared_within < Some(self.divisions),
            _ => self.divisions > 0,
        }
    }

    /// The word that holds an element, and the place of the element's bits in it if it has others.
    fn locate(&mut self, buffer: &Tensor, at: &[Index]) -> Emitted<(String, Option<String>)> {
        let (name, offset, each) = match self.buffers[buffer].clone() {
            Memory::Values { name, shape, .. } => {
                // WGSL refuses a number that is out of range, even behind a guard that always fails.
                let last = shape.iter().product::<Index>() - 1;
                let offset = Index::flatten(at, &shape);
                (
                    name,
                    offset.as_const().map_or(offset.clone(), |_| offset.minimum(last).maximum(0)),
                    1,
                )
            }
            Memory::Halves(name) => (name, buffer.offset(at), 1),
            Memory::Words(name) | Memory::Atomic(name) => {
                (name, buffer.offset(at), (4 / buffer.dtype().size()).max(1))
            }
        };
        let offset = format!("u32({})", self.index(&offset)?);
        if each == 1 {
            return Ok((format!("{name}[{offset}]"), None));
        }
        let offset = self.named("j", &offset)?;
        let shift = format!("({offset} % {each}u * {}u)", 32 / each);
        Ok((format!("{name}[{offset} / {each}u]"), Some(shift)))
    }

    pub(super) fn load(&mut self, buffer: &Tensor, at: &[Index]) -> Emitted {
        let (word, shift) = self.locate(buffer, at)?;
        let word = match self.buffers[buffer] {
            Memory::Values { .. } => return Ok(word),
            Memory::Words(_) => word,
            Memory::Atomic(_) => format!("atomicLoad(&{word})"),
            Memory::Halves(_) => format!("u32({word})"),
        };
        let bits = shift.map_or(word.clone(), |shift| format!("({word} >> {shift})"));
        Ok(types::from_bits(buffer.dtype(), &bits))
    }

    pub(super) fn store(&mut self, buffer: &Tensor, at: &[Index], value: &str) -> Emitted<()> {
        let ((word, shift), dtype) = (self.locate(buffer, at)?, buffer.dtype());
        let bits = types::bits(dtype, value);
        let statement = match (&self.buffers[buffer], shift) {
            (Memory::Values { .. }, _) if dtype == DType::F16 => {
                format!("{word} = {};", types::from_bits(dtype, &bits))
            }
            (Memory::Values { .. }, _) => format!("{word} = {value};"),
            (Memory::Halves(_), _) => format!("{word} = u16({bits} & 0xffffu);"),
            (_, None) => format!("{word} = {bits};"),
            // No other thread changes this element's bits, so they can be flipped to what they should be.
            (_, Some(shift)) => format!(
                "atomicXor(&{word}, (((atomicLoad(&{word}) >> {shift}) ^ {bits}) & {:#x}u) << {shift});",
                (1u32 << (8 * dtype.size())) - 1
            ),
        };
        self.line(statement)
    }
}
