//! Matrix products. They read strided operands in place, add up in float32 and round once.

use faer::{MatMut, MatRef};
use rayon::prelude::*;

use super::index::out_of_range;
use super::{binary, join, view};
use crate::base::error::{ensure, invalid};
use crate::base::products::multiply;
use crate::interpret::layout::{Layout, broadcast_shapes, element_count};
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

/// A product of fewer multiplications than this stays on one thread.
const LEAST_SHARED: usize = 1 << 18;

/// A matrix that starts at the first of `values`, with the strides of its rows and columns. One of
/// its axes has a stride of 1, or a single entry.
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub strides: (usize, usize),
}

impl<'a> Matrix<'a> {
    fn view(&self, rows: usize, columns: usize) -> MatRef<'a, f32> {
        let by_columns = MatRef::from_column_major_slice_with_stride;
        match self.strides {
            (down, across) if across == 1 || columns == 1 => {
                by_columns(self.values, columns, rows, down).transpose()
            }
            (_, across) => by_columns(self.values, rows, columns, across),
        }
    }
}

/// Writes the `[m, n]` product of `[m, k]` and `[k, n]` to rows that lie `row_stride` apart.
pub fn gemm([m, k, n]: [usize; 3], a: Matrix, b: Matrix, product: &mut [f32], row_stride: usize) {
    let (a, b) = (a.view(m, k), b.view(k, n));
    let product = MatMut::from_column_major_slice_with_stride_mut(product, n, m, row_stride);
    let part = |(product, b): (MatMut<f32>, MatRef<f32>)| multiply(product, a, b, 1.0);
    if (m * n).saturating_mul(k) < LEAST_SHARED {
        return part((product.transpose_mut(), b));
    }
    let width = n.div_ceil(rayon::current_num_threads()).next_multiple_of(16);
    product.transpose_mut().par_col_chunks_mut(width).zip(b.par_col_chunks(width)).for_each(part);
}

/// The layouts of a tensor's batch axes and of its first matrix.
fn split_batch(x: &Tensor) -> Result<(Layout, Layout)> {
    ensure!(x.rank() >= 2, invalid!("needs matrices, not shape {:?}", x.shape()));
    let matrix = [x.rank() - 2, x.rank() - 1];
    Ok((x.layout.with_axes(&x.layout.other_axes(&matrix)), x.layout.with_axes(&matrix)))
}

fn batched_product(a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let forward = |x: &Tensor| {
        let has_rows = x.layout.strides.iter().rev().take(2).any(|&stride| stride == 1);
        if has_rows && !x.layout.is_reversed() { x.clone() } else { x.copied() }
    };
    let (a, b) = (forward(a), forward(b));
    let ((a_batch, a_matrix), (b_batch, b_matrix)) = (split_batch(&a)?, split_batch(&b)?);
    let (m, k, n) = (a_matrix.shape[0], a_matrix.shape[1], b_matrix.shape[1]);
    ensure!(k == b_matrix.shape[0], invalid!("cannot multiply {:?} by {:?}", a.shape(), b.shape()));
    let batch = broadcast_shapes(&a_batch.shape, &b_batch.shape)?;
    let shape = [&batch[..], &[m, n]].concat();
    let mut product = vec![0.0; element_count(&shape)?];
    if product.is_empty() || k == 0 {
        return Ok(Tensor::from_floats(dtype, &shape, product));
    }
    if b.rank() == 2 && a.rank() > 2 {
        return batched_product(&a.reshape(&[a.len() / k, k])?, &b, dtype)?.reshape(&shape);
    }
    // Only an axis of size 1, whose stride is never used, can still have a negative one.
    let strides = |of: &Layout| (of.strides[0].unsigned_abs(), of.strides[1].unsigned_abs());
    let a_starts = a_batch.broadcast(&batch)?.positions();
    let starts = a_starts.into_iter().zip(b_batch.broadcast(&batch)?.positions());
    for ((a_start, b_start), product) in starts.zip(product.chunks_exact_mut(m * n)) {
        let a = Matrix { values: &a.float_storage()?[a_start..], strides: strides(&a_matrix) };
        let b = Matrix { values: &b.float_storage()?[b_start..], strides: strides(&b_matrix) };
        gemm([m, k, n], a, b, product, n);
    }
    Ok(Tensor::from_floats(dtype, &shape, product))
}

/// The dtype of a product, which has to be floating.
pub fn product_dtype(a: &Tensor, b: &Tensor) -> Result<DType> {
    let dtype = a.dtype.promote(b.dtype);
    ensure!(dtype.is_float(), invalid!("needs floating operands, not {dtype}"));
    Ok(dtype)
}

/// Broadcasts batch axes and takes vectors as NumPy's `matmul` does.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let dtype = product_dtype(a, b)?;
    match (a.rank(), b.rank()) {
        (_, 1) => view::squeeze(&matmul(a, &view::expand_dims(b, 1)?)?, &[-1]),
        (1, _) => view::squeeze(&matmul(&view::expand_dims(a, 0)?, b)?, &[-2]),
        _ => batched_product(&a.cast(dtype), &b.cast(dtype), dtype),
    }
}

/// `alpha * a @ b + beta * bias`. As on Metal, a NaN in the bias survives a `beta` of 0.
pub fn addmm(a: &Tensor, b: &Tensor, bias: &Tensor, alpha: f32, beta: f32) -> Result<Tensor> {
    let dtype = a.dtype.promote(b.dtype).promote(bias.dtype);
    ensure!(dtype.is_float(), invalid!("needs floating operands, not {dtype}"));
    let widened = |x: &Tensor| x.cast(dtype).cast(DType::F32);
    let scaled = |x: Tensor, factor: f32| match factor {
        1.0 => Ok(x),
        _ => binary::multiply(&x, &Tensor::scalar(DType::F32, factor)),
    };
    let product = scaled(matmul(&widened(a), &widened(b))?, alpha)?;
    let bias = scaled(widened(bias), beta)?.broadcast(product.shape())?;
    Ok(binary::add(&product, &bias)?.cast(dtype))
}

/// The matrices of a batch, in row-major order.
pub fn matrices(x: &Tensor) -> Result<Vec<Tensor>> {
    let (batch, matrix) = split_batch(x)?;
    let at = |offset| x.view(Layout { offset, ..matrix.clone() });
    Ok(batch.positions().into_iter().map(at).collect())
}

/// Indices into the flattened batch of `x`: the given ones, or else all in turn.
fn batch_indices(x: &Tensor, given: Option<&Tensor>) -> Result<Tensor> {
    let (batch, _) = split_batch(x)?;
    let Some(given) = given else {
        return Ok(Tensor::from_ints(DType::U32, &batch.shape, (0..batch.len() as i64).collect()));
    };
    ensure!(given.dtype.is_integer(), invalid!("cannot index with {}", given.dtype));
    match given.ints().iter().find(|&&index| !(0..batch.len() as i64).contains(&index)) {
        Some(&index) => Err(out_of_range(index, batch.len())),
        None => Ok(given.clone()),
    }
}

/// Which matrices of two batches are multiplied.
pub struct Pairing<'a> {
    pub left: Option<&'a Tensor>,
    pub right: Option<&'a Tensor>,
    /// A promise that the indices ascend, which the runtime trusts if only one side has any.
    pub sorted: bool,
}

impl Pairing<'_> {
    /// The shape of the batch, and for each of its places a matrix of `a` and one of `b`.
    pub fn pairs(&self, a: &Tensor, b: &Tensor) -> Result<(Vec<usize>, Vec<[usize; 2]>)> {
        let (left, right) = (batch_indices(a, self.left)?, batch_indices(b, self.right)?);
        if let (true, (Some(only), None) | (None, Some(only))) =
            (self.sorted, (self.left, self.right))
        {
            ensure!(only.ints().is_sorted(), invalid!("indices declared sorted are not"));
        }
        let batch = broadcast_shapes(left.shape(), right.shape())?;
        let (left, right) = (left.broadcast(&batch)?, right.broadcast(&batch)?);
        let (left, right) = (left.ints(), right.ints());
        Ok((batch, left.iter().zip(&*right).map(|(&a, &b)| [a as usize, b as usize]).collect()))
    }

    /// Stacks `product(rows of a, index into b)`, each with `columns` columns, for every pair. The
    /// matrices of `a` that meet one of `b` go to it together.
    pub fn products(
        &self,
        (a, b): (&Tensor, &Tensor),
        columns: usize,
        dtype: DType,
        product: &dyn Fn(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (batch, pairs) = self.pairs(a, b)?;
        let rows = a.shape()[a.rank() - 2];
        let shape = [&batch[..], &[rows, columns]].concat();
        let (mut values, len) = (vec![0.0; element_count(&shape)?], rows * columns);
        let (mut places, a) = (Vec::from_iter(0..pairs.len()), matrices(a)?);
        places.sort_by_key(|&place| pairs[place][1]);
        for places in places.chunk_by(|&one, &other| pairs[one][1] == pairs[other][1]) {
            let parts = Vec::from_iter(places.iter().map(|&place| a[pairs[place][0]].clone()));
            let results = product(&join::concatenate(&parts, 0)?, pairs[places[0]][1])?;
            for (&place, result) in places.iter().zip(results.floats().chunks_exact(len.max(1))) {
                values[place * len..][..len].copy_from_slice(result);
            }
        }
        Ok(Tensor::from_floats(dtype, &shape, values))
    }
}

/// Halves run as on Metal. The CPU back end throws on them.
pub fn gather_mm(a: &Tensor, b: &Tensor, pairing: &Pairing) -> Result<Tensor> {
    if pairing.left.is_none() && pairing.right.is_none() {
        return matmul(a, b);
    }
    let dtype = product_dtype(a, b)?;
    let experts = matrices(b)?;
    pairing.products((a, b), b.shape()[b.rank() - 1], dtype, &|a, i| matmul(a, &experts[i]))
}
