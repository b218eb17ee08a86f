//! Lazy constants: a source of bytes and the transforms still to apply.
//!
//! A [`Weight`] is a small tree. Each node can produce any block of its own row-major bytes by
//! asking its children for blocks of theirs, so a tensor of any size streams in bounded memory and
//! on any number of threads. A new transform is one more [`Source`] with a `read_block`.

mod blocks;
mod cast;
mod checksum;
mod computed;
mod concat;
mod digest;
mod gather;
mod inflate;
mod quantize;
mod repack;
mod scale;
mod storage;
#[cfg(test)]
mod tests;
mod view;

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use crate::base::error::{ensure, invalid, over_limit};
use crate::{Array, DType, Result};
pub(crate) use blocks::Block;
pub(crate) use cast::cast_element;
pub(crate) use digest::Digests;
pub(crate) use quantize::{Factor, Grids, Inputs, Quantized};
pub(crate) use storage::Storage;
use view::{Base, View};

/// Bytes per block when streaming: small enough to stay in a core's cache.
const BLOCK_LEN: usize = 1 << 20;
/// Bytes per block when each block has to visit much of its source, as in a transposition.
const SCATTERED_BLOCK_LEN: usize = 16 << 20;
/// Reading recurses once per level of the tree.
const MAX_DEPTH: usize = 32;

/// A constant tensor whose elements are read only on demand. Cloning is cheap.
///
/// Two weights are equal when they apply the same transforms to the same [`Storage`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Weight(Arc<Node>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct Node {
    dtype: DType,
    shape: Vec<usize>,
    byte_len: usize,
    depth: usize,
    source: Source,
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Source {
    View(View),
    Cast(Weight),
    Repack(repack::Repack),
    Quantized(quantize::Part),
    Scaled(scale::Scaled),
    Concat(concat::Concat),
    Computed(computed::Computed),
}

impl Source {
    /// The weights that its bytes depend on.
    fn causes(&self) -> impl Iterator<Item = &Weight> {
        let part = if let Self::Quantized(part) = self { Some(part) } else { None };
        self.children().iter().chain(part.into_iter().flat_map(quantize::Part::guides))
    }

    /// The weights that this one is computed from.
    fn children(&self) -> &[Weight] {
        match self {
            Self::View(View { base: Base::Storage(_), .. }) => &[],
            Self::Repack(repack) => &repack.sources,
            Self::Computed(computed) => &computed.sources,
            Self::Concat(concat) => &concat.parts,
            Self::Scaled(scaled) => std::slice::from_ref(&scaled.source),
            Self::Quantized(part) => std::slice::from_ref(part.source()),
            Self::View(View { base: Base::Weight(child), .. }) | Self::Cast(child) => {
                std::slice::from_ref(child)
            }
        }
    }
}

impl Weight {
    fn new(dtype: DType, shape: &[usize], source: Source) -> Result<Self> {
        let byte_len = byte_len(dtype, shape)?;
        let depth = 1 + source.children().iter().map(|child| child.0.depth).max().unwrap_or(0);
        ensure!(
            depth <= MAX_DEPTH,
            over_limit!("a weight has more than {MAX_DEPTH} pending transforms")
        );
        Ok(Self(Arc::new(Node { dtype, shape: shape.to_vec(), byte_len, depth, source })))
    }

    /// A strided view of `storage`. `strides` and `offset` count elements.
    pub(crate) fn from_storage(
        storage: Storage,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<Self> {
        byte_len(dtype, shape)?;
        view::check_bounds(&storage, dtype, shape, strides, offset)?;
        let view = View::new(Base::Storage(storage), shape, strides.to_vec(), offset);
        Self::new(dtype, shape, Source::View(view))
    }

    /// Another view of the storage that this weight views.
    pub(crate) fn in_same_storage(
        &self,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        offset: usize,
    ) -> Result<Self> {
        let storage = self.storage().ok_or_else(|| invalid!("converted values have no storage"))?;
        ensure!(shape.len() == strides.len(), invalid!("{strides:?} are not strides of {shape:?}"));
        Self::from_storage(storage.clone(), dtype, shape, strides, offset)
    }

    /// The whole of `storage` in row-major order, which must fill the shape.
    pub(crate) fn dense(storage: Storage, dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(
            byte_len(dtype, shape)? as u64 == storage.len(),
            invalid!("{} bytes do not make a {dtype} tensor of shape {shape:?}", storage.len())
        );
        Self::new(dtype, shape, Source::View(View::dense(Base::Storage(storage), shape, 0)))
    }

    /// A weight of little-endian, row-major `bytes`, which must fill the shape.
    pub(crate) fn from_bytes(dtype: DType, shape: &[usize], bytes: Vec<u8>) -> Result<Self> {
        byte_len(dtype, shape)?;
        Array::new(dtype, shape, bytes).map(Self::from_array)
    }

    /// A vector of zeros, which takes no memory.
    pub(crate) fn zeros(dtype: DType, len: usize) -> Result<Self> {
        Self::from_bytes(dtype, &[1], vec![0; dtype.size()])?.repeat_each(0, len)
    }

    pub(crate) fn from_array(array: Array) -> Self {
        let (dtype, shape, byte_len) = (array.dtype(), array.shape().to_vec(), array.bytes().len());
        let view = View::dense(Base::Storage(Storage::in_memory(array.into_bytes())), &shape, 0);
        Self(Arc::new(Node { dtype, shape, byte_len, depth: 1, source: Source::View(view) }))
    }

    pub(crate) fn dtype(&self) -> DType {
        self.0.dtype
    }

    pub(crate) fn shape(&self) -> &[usize] {
        &self.0.shape
    }

    /// The longest run of transforms that are still to apply.
    pub(crate) fn depth(&self) -> usize {
        self.0.depth
    }

    /// The size of the dense tensor.
    pub(crate) fn byte_len(&self) -> usize {
        self.0.byte_len
    }

    /// For a stored tensor with elements: a key of its storage, and the bytes that it spans there.
    pub(crate) fn extent(&self) -> Option<((usize, u64), std::ops::Range<u64>)> {
        let Source::View(View { base: Base::Storage(storage), strides, offset }) = &self.0.source
        else {
            return None;
        };
        let reaches = self.shape().iter().zip(strides);
        let reach: Option<usize> =
            reaches.map(|(len, step)| Some(len.checked_sub(1)? * step)).sum();
        let (key, start) = storage.place();
        let byte = |element: usize| start + (element * self.dtype().size()) as u64;
        Some((key, byte(*offset)..byte(offset + reach? + 1)))
    }

    /// The same elements in row-major order, under another shape.
    pub(crate) fn reshape(&self, shape: &[usize]) -> Result<Self> {
        ensure!(
            byte_len(self.dtype(), shape)? == self.byte_len(),
            invalid!("cannot reshape a weight of shape {:?} to {shape:?}", self.shape())
        );
        if shape == self.shape() {
            return Ok(self.clone());
        }
        self.restride(shape, &|weight, view| {
            let reshaped = view.reshaped(weight.shape(), shape);
            reshaped.unwrap_or_else(|| View::dense(Base::Weight(weight.clone()), shape, 0))
        })
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this weight.
    pub(crate) fn permute(&self, order: &[usize]) -> Result<Self> {
        let rank = self.shape().len();
        ensure!(
            order.len() == rank && (0..rank).all(|axis| order.contains(&axis)),
            invalid!("{order:?} is not a permutation of {rank} axes")
        );
        if let Source::Scaled(scaled) = &self.0.source {
            return scaled.permute(order);
        }
        let pick = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect::<Vec<_>>();
        let shape = pick(self.shape());
        self.restride(&shape, &|_, view| {
            View::new(view.base, &shape, pick(&view.strides), view.offset)
        })
    }

    /// Keeps `len` positions of `axis`, from `start` on.
    pub(crate) fn slice(&self, axis: usize, start: usize, len: usize) -> Result<Self> {
        let mut shape = self.shape().to_vec();
        ensure!(
            shape.get(axis).is_some_and(|&dim| start <= dim && len <= dim - start),
            invalid!(
                "a weight of shape {shape:?} has no {len} positions from {start} on axis {axis}"
            )
        );
        shape[axis] = len;
        self.restride(&shape, &|_, view| {
            let skipped = if len == 0 { 0 } else { start * view.strides[axis] };
            View::new(view.base, &shape, view.strides, view.offset + skipped)
        })
    }

    /// Moves elements without changing them. This sinks below casts, where it joins the strides
    /// that are already there.
    fn restride(&self, shape: &[usize], change: &dyn Fn(&Self, View) -> View) -> Result<Self> {
        let source = match &self.0.source {
            Source::View(view) => Source::View(change(self, view.clone())),
            Source::Cast(child) => Source::Cast(child.restride(shape, change)?),
            _ => {
                Source::View(change(self, View::dense(Base::Weight(self.clone()), self.shape(), 0)))
            }
        };
        Self::new(self.dtype(), shape, source)
    }

    /// Converts the elements as `Tensor.to(dtype)` does.
    pub(crate) fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            return Ok(self.clone());
        }
        cast::check(self.dtype(), dtype)?;
        Self::new(dtype, self.shape(), Source::Cast(self.clone()))
    }

    /// Reads the whole tensor into memory, and verifies its checksums.
    pub(crate) fn read(&self) -> Result<Array> {
        let mut bytes = zeroed(self.byte_len() as u64)?;
        self.read_block(0, &mut bytes)?;
        self.finish()?;
        Array::new(self.dtype(), self.shape(), bytes)
    }

    /// A run of elements as float32. Trust it only after [`Weight::finish`].
    pub(crate) fn floats(&self, run: std::ops::Range<usize>) -> Result<Vec<f32>> {
        let mut bytes = vec![0; 4 * run.len()];
        self.cast(DType::F32)?.read_block(4 * run.start, &mut bytes)?;
        Ok(bytes.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
    }

    /// Whether every element is zero, bit for bit: -0.0 is not.
    pub(crate) fn is_all_zero(&self) -> Result<bool> {
        let mut buffer = Vec::new();
        for (start, len) in self.blocks() {
            buffer.resize(len, 0);
            self.read_block(start, &mut buffer)?;
            if buffer.iter().fold(0, |bits, byte| bits | byte) != 0 {
                return Ok(false);
            }
        }
        self.finish()?;
        Ok(true)
    }

    /// Whether the two dense tensors have the same bytes, whatever their types and shapes.
    pub(crate) fn same_bytes(&self, other: &Self) -> Result<bool> {
        if self == other || self.byte_len() != other.byte_len() {
            return Ok(self == other);
        }
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        let mut same = true;
        for (start, len) in self.blocks() {
            ours.resize(len, 0);
            theirs.resize(len, 0);
            self.read_block(start, &mut ours)?;
            other.read_block(start, &mut theirs)?;
            same = ours == theirs;
            if !same {
                break;
            }
        }
        self.finish()?;
        other.finish()?;
        Ok(same)
    }

    /// A digest of the transforms and of the sources' recorded checksums, which reads no file.
    /// Weights that share it very likely have the same bytes.
    pub(crate) fn fingerprint(&self) -> u64 {
        let state = foldhash::quality::FixedState::default();
        let mut hasher = state.build_hasher();
        self.hash_transform(&mut hasher);
        self.storage().into_iter().for_each(|storage| storage.fingerprint(&mut hasher));
        self.0.source.causes().for_each(|child| child.fingerprint().hash(&mut hasher));
        hasher.finish()
    }

    /// Hashes what decides the bytes, apart from the storage or weights that they come from.
    fn hash_transform(&self, hasher: &mut impl Hasher) {
        let (dtype, shape) = (self.dtype(), self.shape());
        (self.byte_len(), std::mem::discriminant(&self.0.source)).hash(hasher);
        match &self.0.source {
            Source::View(view) => (view.axes(shape), view.offset, dtype.size()).hash(hasher),
            Source::Repack(repack) => repack.step.hash(hasher),
            Source::Quantized(part) => part.hash_recipe(hasher),
            Source::Scaled(scaled) => (dtype, shape, scaled.axis, &scaled.factors).hash(hasher),
            Source::Computed(computed) => (computed.step, shape).hash(hasher),
            Source::Concat(_) => {}
            Source::Cast(child) => (child.dtype(), dtype).hash(hasher),
        }
    }

    /// Whether any of it comes from a file.
    pub(crate) fn reads_a_file(&self) -> bool {
        self.storage().is_some_and(Storage::is_in_a_file)
            || self.0.source.children().iter().any(Self::reads_a_file)
    }

    fn storage(&self) -> Option<&Storage> {
        match &self.0.source {
            Source::View(View { base: Base::Storage(storage), .. }) => Some(storage),
            _ => None,
        }
    }

    /// The start and length, in bytes, of the blocks in which this weight is best streamed.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let total = self.byte_len();
        let step = if self.is_scattered() { SCATTERED_BLOCK_LEN } else { BLOCK_LEN };
        (0..total).step_by(step).map(move |start| (start, step.min(total - start)))
    }

    fn is_scattered(&self) -> bool {
        let source = &self.0.source;
        matches!(source, Source::View(view) if view.is_scattered(self.dtype(), self.shape()))
            || !matches!(source, Source::Quantized(_))
                && source.children().iter().any(Self::is_scattered)
    }

    /// Fills `out` with the dense tensor's bytes from `start` on. Both count whole elements.
    ///
    /// Blocks may be read in any order and at once. Trust them only after [`Weight::finish`].
    pub(crate) fn read_block(&self, start: usize, out: &mut [u8]) -> Result<()> {
        let size = self.dtype().size();
        debug_assert!(start.is_multiple_of(size) && out.len().is_multiple_of(size));
        debug_assert!(start + out.len() <= self.byte_len());
        if out.is_empty() {
            return Ok(());
        }
        match &self.0.source {
            Source::View(view) => gather::read(view, self.shape(), size, start / size, out),
            Source::Quantized(part) => part.read(start, out),
            Source::Repack(repack) => repack.read(start, out),
            Source::Scaled(scaled) => scaled.read(start, out),
            Source::Computed(computed) => computed.read(start, out),
            Source::Concat(concat) => concat.read(start, out),
            Source::Cast(child) => cast::read(child, self.dtype(), start / size, out),
        }
    }

    /// Ends a pass over the blocks: verifies the sources' checksums and frees what reading cached.
    pub(crate) fn finish(&self) -> Result<()> {
        match &self.0.source {
            Source::View(View { base: Base::Storage(storage), .. }) => {
                storage.finish(self.byte_len() as u64)
            }
            Source::Quantized(part) => part.finish(),
            source => source.children().iter().try_for_each(Self::finish),
        }
    }
}

/// The size of a dense tensor. It counts empty axes as 1 for the check, so no stride overflows.
fn byte_len(dtype: DType, shape: &[usize]) -> Result<usize> {
    let size = shape.iter().try_fold(dtype.size(), |size, &dim| size.checked_mul(dim.max(1)));
    match size.filter(|&size| isize::try_from(size).is_ok()) {
        Some(size) => Ok(if shape.contains(&0) { 0 } else { size }),
        None => Err(over_limit!("the size of a {dtype} weight of shape {shape:?} overflows")),
    }
}

/// A buffer of `len` zeros, or an error where `vec!` would abort the process.
fn zeroed(len: u64) -> Result<Vec<u8>> {
    let fits = |&len: &usize| Vec::<u8>::new().try_reserve_exact(len).is_ok();
    let granted = usize::try_from(len).ok().filter(fits);
    granted.map(|len| vec![0; len]).ok_or_else(|| over_limit!("{len} bytes do not fit in memory"))
}
