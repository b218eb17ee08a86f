//! Quantises a weight as it streams.
//!
//! Codes, scales and biases are three weights that share one job. Whichever is read first
//! quantises a chunk of the source, and leaves the other two their bytes, which are freed as they
//! are read. Codes come first in a file, so only scales and biases wait.

mod affine;
mod floating;
mod grids;
mod importance;
mod kernel;
#[cfg(test)]
mod tests;

use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use self::affine::Columns;
pub(crate) use self::grids::Grids;
pub(crate) use self::importance::{Factor, Inputs};
pub(super) use self::kernel::pack;
use self::kernel::{Float, Recipe};
use super::{Source, Weight};
use crate::base::error::{ensure, internal, invalid, over_limit};
use crate::{DType, Quantization, Result};

/// Weights per chunk: whole groups of any size, which stay in a core's cache.
const CHUNK: usize = 1 << 17;
/// Weights per chunk when each chunk has to visit much of its source.
const SCATTERED_CHUNK: usize = 1 << 20;
/// The most bytes of codes that are kept for a reader who has not yet asked for any.
const MAX_UNCLAIMED_CODES: usize = 4 << 20;
/// Bounds the table of chunks, whatever shape a file claims.
const MAX_WEIGHTS: u64 = 1 << 36;

const CODES: usize = 0;
const SCALES: usize = 1;
const BIASES: usize = 2;

/// A weight in MLX's packed form.
#[derive(Clone, Debug)]
pub(crate) struct Quantized {
    pub codes: Weight,
    pub scales: Weight,
    pub biases: Option<Weight>,
}

/// The codes, the scales or the biases of a job.
#[derive(Debug)]
pub(super) struct Part {
    job: Arc<Job>,
    index: usize,
}

#[derive(Debug)]
struct Job {
    name: String,
    source: Weight,
    recipe: Recipe,
    inputs: Inputs,
    /// Estimated when the first chunk is read.
    importance: Mutex<Option<Arc<[f32]>>>,
    chunk_weights: usize,
    /// Each part's bytes in a whole chunk.
    chunk_lens: [usize; 3],
    chunks: OnceLock<Vec<Mutex<[Waiting; 3]>>>,
    is_streaming_codes: AtomicBool,
}

/// One part's bytes of one chunk; empty if they are not at hand.
#[derive(Debug, Default)]
struct Waiting {
    bytes: Vec<u8>,
    served: usize,
}

impl Weight {
    /// Quantises groups along the last axis. Affine scales and biases get this weight's dtype.
    /// Errors in reading the result start with `name`.
    pub(crate) fn quantize(
        &self,
        name: &str,
        format: Quantization,
        inputs: Inputs,
    ) -> Result<Quantized> {
        let (codes, group) = (format.codes, format.group_size());
        ensure!(
            self.shape().last().is_some_and(|width| width % group == 0),
            internal!("{name}: {:?} does not divide into {format}", self.shape())
        );
        ensure!(
            (self.byte_len() / self.dtype().size()) as u64 <= MAX_WEIGHTS,
            over_limit!("{name} has more than {MAX_WEIGHTS} elements to quantise")
        );
        // Rounding to a half first would only add error and time.
        let source = match &self.0.source {
            Source::Cast(wide) if wide.dtype() == DType::F32 => wide.clone(),
            _ => self.clone(),
        };
        let recipe =
            Recipe { codes, group, input: float(source.dtype())?, output: float(self.dtype())? };
        let chunk_weights = if source.is_scattered() { SCATTERED_CHUNK } else { CHUNK };
        let scales_len = chunk_weights / group * format.scale_type(self.dtype()).size();
        let job = Arc::new(Job {
            name: name.into(),
            source,
            recipe,
            inputs,
            importance: Mutex::default(),
            chunk_weights,
            chunk_lens: [chunk_weights / 8 * codes.bits(), scales_len, scales_len],
            chunks: OnceLock::new(),
            is_streaming_codes: AtomicBool::new(false),
        });
        Quantized::of_parts(self, format, |index, dtype, shape| {
            Self::new(dtype, shape, Source::Quantized(Part { job: job.clone(), index }))
        })
    }
}

impl Quantized {
    fn of_parts(
        weight: &Weight,
        format: Quantization,
        make: impl Fn(usize, DType, &[usize]) -> Result<Weight>,
    ) -> Result<Self> {
        let (rows, width) = weight.shape().split_at(weight.shape().len() - 1);
        let part = |index, dtype, width| make(index, dtype, &[rows, &[width]].concat());
        let of_groups =
            |index| part(index, format.scale_type(weight.dtype()), width[0] / format.group_size());
        Ok(Self {
            codes: part(CODES, DType::U32, width[0] / 8 * format.codes.bits() / 4)?,
            scales: of_groups(SCALES)?,
            biases: format.is_affine().then(|| of_groups(BIASES)).transpose()?,
        })
    }
}

fn unfit(name: &str) -> crate::Error {
    invalid!(
        "cannot quantise {name}: it holds a NaN, an infinity or a value too large for the format"
    )
}

fn float(dtype: DType) -> Result<Float> {
    match dtype {
        DType::F32 => Ok(Float::F32),
        DType::F16 => Ok(Float::F16),
        DType::BF16 => Ok(Float::BF16),
        other => Err(internal!("cannot quantise a {other} weight")),
    }
}

impl Part {
    pub(super) fn source(&self) -> &Weight {
        &self.job.source
    }

    /// With the source, this decides the bytes.
    pub(super) fn recipe(&self) -> impl Hash + Eq {
        (self.job.recipe, &self.job.inputs, self.index)
    }

    /// As [`Self::recipe`], but the same in every process.
    pub(super) fn hash_recipe(&self, hasher: &mut impl Hasher) {
        (self.job.recipe, self.job.inputs.ignores_own_size, self.index).hash(hasher);
        for Factor { norm, heads, .. } in &self.job.inputs.factors {
            (norm.is_some(), heads).hash(hasher);
        }
    }

    /// The weights that steer its rounding.
    pub(super) fn guides(&self) -> impl Iterator<Item = &Weight> {
        self.job.inputs.factors.iter().flat_map(|it| [&it.rows].into_iter().chain(&it.norm))
    }

    pub(super) fn read(&self, mut start: usize, mut out: &mut [u8]) -> Result<()> {
        let (job, mut input) = (&self.job, Vec::new());
        job.is_streaming_codes.fetch_or(self.index == CODES, Relaxed);
        let chunk_len = job.chunk_lens[self.index];
        while !out.is_empty() {
            let (chunk, within) = (start / chunk_len, start % chunk_len);
            let (piece, rest) = out.split_at_mut(out.len().min(chunk_len - within));
            // A thread that wants the same chunk waits here rather than repeat the work.
            let mut parts = lock(&job.chunks()[chunk]);
            if parts[self.index].bytes.is_empty() {
                *parts = job.quantize(chunk, &mut input)?;
                let is_early = chunk * job.chunk_lens[CODES] < MAX_UNCLAIMED_CODES;
                if !(self.index == CODES || is_early || job.is_streaming_codes.load(Relaxed)) {
                    parts[CODES] = Waiting::default();
                }
            }
            let waiting = &mut parts[self.index];
            piece.copy_from_slice(&waiting.bytes[within..][..piece.len()]);
            waiting.served += piece.len();
            if waiting.served >= waiting.bytes.len() {
                *waiting = Waiting::default();
            }
            (start, out) = (start + piece.len(), rest);
        }
        Ok(())
    }

    /// Ends a pass, and verifies the source.
    pub(super) fn finish(&self) -> Result<()> {
        self.job.is_streaming_codes.fetch_and(self.index != CODES, Relaxed);
        self.job.source.finish()
    }
}

impl Job {
    fn chunks(&self) -> &[Mutex<[Waiting; 3]>] {
        let count = self.source.byte_len().div_ceil(self.input_len());
        self.chunks.get_or_init(|| (0..count).map(|_| Mutex::default()).collect())
    }

    fn importance(&self) -> Result<Arc<[f32]>> {
        Ok(match &mut *lock(&self.importance) {
            Some(known) => known.clone(),
            empty => empty.insert(importance::estimate(&self.source, &self.inputs)?.into()).clone(),
        })
    }

    fn input_len(&self) -> usize {
        self.chunk_weights * self.recipe.input.size()
    }

    fn quantize(&self, chunk: usize, input: &mut Vec<u8>) -> Result<[Waiting; 3]> {
        let start = chunk * self.input_len();
        let len = self.input_len().min(self.source.byte_len() - start);
        if input.len() != len {
            *input = vec![0; len];
        }
        self.source.read_block(start, input)?;
        let importance = self.importance()?;
        let next = chunk * self.chunk_weights % importance.len();
        let parts = kernel::quantize(self.recipe, input, Columns { importance: &importance, next });
        let parts = parts.ok_or_else(|| unfit(&self.name))?;
        Ok(parts.map(|bytes| Waiting { bytes, served: 0 }))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl PartialEq for Part {
    fn eq(&self, other: &Self) -> bool {
        self.recipe() == other.recipe() && self.source() == other.source()
    }
}

impl Eq for Part {}

impl Hash for Part {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (self.recipe(), self.source()).hash(hasher);
    }
}
