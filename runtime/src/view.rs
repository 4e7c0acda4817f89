//! Tensors that may be borrowed.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;
use tenon_tensor::{Array, ArrayError, DType, Element, Scalar, element_count};

use crate::RunError;
use crate::device::Resident;
use crate::slot::{Lent, Slot};

pub(crate) type Shape = SmallVec<[usize; 4]>;

/// A tensor that a run reads where it is: elements borrowed from the caller, or a shared [`Array`].
#[derive(Clone, Debug)]
pub struct View<'a>(Storage<'a>);

#[derive(Clone, Debug)]
enum Storage<'a> {
    Shared(Array),
    Borrowed {
        dtype: DType,
        shape: Shape,
        bytes: &'a [u8],
    },
    /// By this run, which may write over it once nothing else holds it.
    Made {
        dtype: DType,
        shape: Shape,
        bytes: Arc<Lent>,
    },
    /// It is on a device, or remembers its copy there. The processor's elements may be `held` apart.
    Placed {
        dtype: DType,
        shape: Shape,
        held: Option<Held<'a>>,
        resident: Arc<Resident>,
    },
}

#[derive(Clone, Debug)]
enum Held<'a> {
    Borrowed(&'a [u8]),
    Made(Arc<Lent>),
}

const FETCHED: &str = "a tensor is fetched before the processor reads it";

struct Owner(Arc<Lent>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.0.contents.bytes()
    }
}

fn check_size(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), ArrayError> {
    if element_count(shape).and_then(|count| count.checked_mul(dtype.size())) == Some(bytes.len()) {
        return Ok(());
    }
    Err(ArrayError::Size { dtype, shape: shape.to_vec(), bytes: bytes.len() })
}

impl<'a> View<'a> {
    /// Borrows `elements`, which are in row-major order.
    pub fn new<T: Element>(shape: &[usize], elements: &'a [T]) -> Result<Self, ArrayError> {
        let (dtype, bytes) = (T::DTYPE, bytemuck::cast_slice(elements));
        check_size(dtype, shape, bytes)?;
        Ok(Self(Storage::Borrowed { dtype, shape: shape.into(), bytes }))
    }

    /// Borrows little-endian `bytes`, which need no alignment. They are copied if they are not elements
    /// as kernels expect them, as where a `bool` is neither 0 nor 1.
    #[doc(hidden)]
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: &'a [u8]) -> Result<Self, ArrayError> {
        check_size(dtype, shape, bytes)?;
        let bits = if dtype == DType::Bool { 1 } else { dtype.bits() };
        if bits < 8 && bytes.iter().fold(0, |all, byte| all | byte) >> bits > 0 {
            return Array::from_bytes(dtype, shape, bytes.to_vec().into()).map(Self::from);
        }
        Ok(Self(Storage::Borrowed { dtype, shape: shape.into(), bytes }))
    }

    pub(crate) fn made(dtype: DType, shape: Shape, bytes: Arc<Lent>) -> Result<Self, ArrayError> {
        check_size(dtype, &shape, bytes.contents.bytes())?;
        Ok(Self(Storage::Made { dtype, shape, bytes }))
    }

    /// What stands for a tensor that has been taken away, or was never computed.
    pub(crate) fn blank() -> Self {
        Self(Storage::Borrowed { dtype: DType::U8, shape: [0][..].into(), bytes: &[] })
    }

    /// Its memory, if this run made it and nothing else holds it.
    pub(crate) fn as_own(&mut self) -> Option<&mut Slot> {
        let Storage::Made { bytes, .. } = &mut self.0 else { return None };
        let lent = Arc::get_mut(bytes)?;
        lent.mirror.take();
        Some(&mut lent.contents)
    }

    /// Whether a run made its elements, and nothing else holds them.
    #[doc(hidden)]
    pub fn is_sole_holder(&self) -> bool {
        matches!(&self.0, Storage::Made { bytes, .. } if Arc::strong_count(bytes) == 1)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        match &self.0 {
            Storage::Shared(array) => array.dtype(),
            Storage::Borrowed { dtype, .. }
            | Storage::Made { dtype, .. }
            | Storage::Placed { dtype, .. } => *dtype,
        }
    }

    /// The extents.
    pub fn shape(&self) -> &[usize] {
        match &self.0 {
            Storage::Shared(array) => array.shape(),
            Storage::Borrowed { shape, .. }
            | Storage::Made { shape, .. }
            | Storage::Placed { shape, .. } => shape,
        }
    }

    /// The elements, as little-endian bytes.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Shared(array) => array.bytes(),
            Storage::Borrowed { bytes, .. }
            | Storage::Placed { held: Some(Held::Borrowed(bytes)), .. } => bytes,
            Storage::Placed { held: None, resident, .. } => resident.host().expect(FETCHED),
            Storage::Made { bytes, .. } | Storage::Placed { held: Some(Held::Made(bytes)), .. } => {
                bytes.contents.bytes()
            }
        }
    }

    /// The same tensor as an array. Borrowed elements are copied.
    pub fn into_array(self) -> Array {
        let (dtype, shape, bytes) = match self.0 {
            Storage::Shared(array) => return array,
            Storage::Borrowed { dtype, shape, bytes }
            | Storage::Placed { dtype, shape, held: Some(Held::Borrowed(bytes)), .. } => {
                (dtype, shape, bytes.to_vec().into())
            }
            Storage::Placed { dtype, shape, held: None, resident } => {
                (dtype, shape, resident.host().expect(FETCHED).clone())
            }
            Storage::Made { dtype, shape, bytes }
            | Storage::Placed { dtype, shape, held: Some(Held::Made(bytes)), .. } => {
                (dtype, shape, Bytes::from_owner(Owner(bytes)))
            }
        };
        Array::from_bytes(dtype, &shape, bytes).expect("its size was checked")
    }

    pub(crate) fn scalars(&self) -> impl Iterator<Item = Scalar> {
        let dtype = self.dtype();
        self.bytes().chunks_exact(dtype.size()).map(move |element| {
            let mut bits = [0; 8];
            bits[..element.len()].copy_from_slice(element);
            Scalar::from_bits(dtype, u64::from_le_bytes(bits))
        })
    }

    /// Its first element, which stands for an extent.
    pub(crate) fn extent(&self) -> Result<i64, RunError> {
        self.fetch().map(|()| self.scalars().next().map_or(0, Scalar::to_i64))
    }

    /// Whether all its elements are true.
    pub(crate) fn holds(&self) -> Result<bool, RunError> {
        self.fetch().map(|()| self.bytes().iter().all(|&element| element != 0))
    }

    /// The same elements in another shape.
    pub(crate) fn reshaped(&self, shape: Shape) -> Result<Self, ArrayError> {
        match self.0 {
            Storage::Shared(ref array) => {
                Array::from_bytes(array.dtype(), &shape, array.bytes().clone()).map(Self::from)
            }
            Storage::Borrowed { dtype, bytes, .. } => {
                check_size(dtype, &shape, bytes)?;
                Ok(Self(Storage::Borrowed { dtype, shape, bytes }))
            }
            Storage::Made { dtype, ref bytes, .. } => Self::made(dtype, shape, bytes.clone()),
            Storage::Placed { dtype, ref held, ref resident, .. } => Ok(Self(Storage::Placed {
                dtype,
                shape,
                held: held.clone(),
                resident: resident.clone(),
            })),
        }
    }
}

/// What concerns a device.
impl<'a> View<'a> {
    pub(crate) fn placed(dtype: DType, shape: Shape, resident: Arc<Resident>) -> Self {
        Self(Storage::Placed { dtype, shape, held: None, resident })
    }

    /// The same tensor, which it and its clones upload at most once.
    pub(crate) fn mirrored(self) -> Self {
        let (dtype, shape) = (self.dtype(), self.shape().into());
        match self.0 {
            Storage::Placed { .. } => self,
            // The views that this is a clone of must find the copy too, in a loop's next pass.
            Storage::Made { bytes, .. } => {
                let length = bytes.contents.bytes().len();
                let resident =
                    bytes.mirror.get_or_init(|| Arc::new(Resident::borrowed(length))).clone();
                let resident = resident.downcast().expect("a mirror is a `Resident`");
                Self(Storage::Placed { dtype, shape, held: Some(Held::Made(bytes)), resident })
            }
            Storage::Borrowed { bytes, .. } => {
                let resident = Resident::borrowed(bytes.len()).into();
                Self(Storage::Placed { dtype, shape, held: Some(Held::Borrowed(bytes)), resident })
            }
            _ => Self::placed(
                dtype,
                shape,
                Resident::on_host(self.into_array().bytes().clone()).into(),
            ),
        }
    }

    /// The same bytes as a tensor of another type.
    pub(crate) fn retyped(self, dtype: DType, shape: Shape) -> Result<Self, ArrayError> {
        match self.0 {
            Storage::Placed { held, resident, .. } => {
                Ok(Self(Storage::Placed { dtype, shape, held, resident }))
            }
            _ => {
                Array::from_bytes(dtype, &shape, self.into_array().bytes().clone()).map(Self::from)
            }
        }
    }

    pub(crate) fn resident(&self) -> Option<&Arc<Resident>> {
        let Storage::Placed { resident, .. } = &self.0 else { return None };
        Some(resident)
    }

    /// Its elements, if only a device has them.
    pub(crate) fn away(&self) -> Option<&Resident> {
        let Storage::Placed { held: None, resident, .. } = &self.0 else { return None };
        resident.host().is_none().then_some(resident)
    }

    /// Makes its elements readable, if only a device has them.
    #[doc(hidden)]
    #[inline]
    pub fn fetch(&self) -> Result<(), RunError> {
        self.away().map_or(Ok(()), |resident| Resident::fetch(vec![resident]))
    }

    /// As [`fetch`](Self::fetch) on each, but waiting only once.
    pub(crate) fn fetch_all<'v>(all: impl IntoIterator<Item = &'v Self>) -> Result<(), RunError>
    where
        'a: 'v,
    {
        Resident::fetch(all.into_iter().filter_map(Self::away).collect())
    }

    /// Whether only a device has its elements.
    #[doc(hidden)]
    pub fn is_away(&self) -> bool {
        self.away().is_some()
    }

    /// The same tensor, where it is. Borrowed elements are copied.
    #[doc(hidden)]
    pub fn into_owned(self) -> View<'static> {
        match self.0 {
            Storage::Placed { dtype, shape, held: None, resident } => {
                View::placed(dtype, shape, resident)
            }
            Storage::Made { dtype, shape, bytes } => View(Storage::Made { dtype, shape, bytes }),
            _ => self.into_array().into(),
        }
    }
}

impl From<Array> for View<'_> {
    fn from(array: Array) -> Self {
        Self(Storage::Shared(array))
    }
}

impl From<&Array> for View<'_> {
    fn from(array: &Array) -> Self {
        array.clone().into()
    }
}
