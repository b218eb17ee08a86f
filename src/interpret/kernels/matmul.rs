//! Matrix products. They read strided operands in place, add up in float32 and round once.

use ndarray::linalg::{general_mat_mul, general_mat_vec_mul};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder, ShapeError};

use super::index::out_of_range;
use super::{binary, view};
use crate::base::error::{ensure, internal, invalid};
use crate::interpret::layout::{Layout, broadcast_shapes, element_count};
use crate::interpret::tensor::Tensor;
use crate::{DType, Result};

/// A matrix that starts at the first of `values`, with the strides of its rows and columns.
pub struct Matrix<'a> {
    pub values: &'a [f32],
    pub strides: (usize, usize),
}

/// Writes the `[m, n]` product of `[m, k]` and `[k, n]` to rows that lie `row_stride` apart.
pub fn gemm(
    [m, k, n]: [usize; 3],
    a: Matrix,
    b: Matrix,
    product: &mut [f32],
    row_stride: usize,
) -> Result<()> {
    let misfit = |error: ShapeError| internal!("a matrix does not fit its storage: {error}");
    let a = ArrayView2::from_shape((m, k).strides(a.strides), a.values).map_err(misfit)?;
    let b = ArrayView2::from_shape((k, n).strides(b.strides), b.values).map_err(misfit)?;
    let shape = (m, n).strides((row_stride, 1));
    let mut product = ArrayViewMut2::from_shape(shape, product).map_err(misfit)?;
    if m == 1 && a.strides()[1] == 1 && b.strides()[0] == 1 {
        // Packing the weight costs more than using it once, as a decoder's step does.
        general_mat_vec_mul(1.0, &b.t(), &a.row(0), 0.0, &mut product.row_mut(0));
    } else {
        general_mat_mul(1.0, &a, &b, 0.0, &mut product);
    }
    Ok(())
}

/// The layouts of a tensor's batch axes and of its first matrix.
fn split_batch(x: &Tensor) -> Result<(Layout, Layout)> {
    ensure!(x.rank() >= 2, invalid!("needs matrices, not shape {:?}", x.shape()));
    let matrix = [x.rank() - 2, x.rank() - 1];
    Ok((x.layout.with_axes(&x.layout.other_axes(&matrix)), x.layout.with_axes(&matrix)))
}

fn batched_product(a: &Tensor, b: &Tensor, dtype: DType) -> Result<Tensor> {
    let forward = |x: &Tensor| if x.layout.is_reversed() { x.copied() } else { x.clone() };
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
        gemm([m, k, n], a, b, product, n)?;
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
    /// Stacks `product(matrix of a, index into b)`, each with `columns` columns, for every pair.
    pub fn products(
        &self,
        (a, b): (&Tensor, &Tensor),
        columns: usize,
        dtype: DType,
        product: &dyn Fn(&Tensor, usize) -> Result<Tensor>,
    ) -> Result<Tensor> {
        let (left, right) = (batch_indices(a, self.left)?, batch_indices(b, self.right)?);
        if let (true, (Some(only), None) | (None, Some(only))) =
            (self.sorted, (self.left, self.right))
        {
            ensure!(only.ints().is_sorted(), invalid!("indices declared sorted are not"));
        }
        let batch = broadcast_shapes(left.shape(), right.shape())?;
        let shape = [&batch[..], &[a.shape()[a.rank() - 2], columns]].concat();
        let mut values = Vec::with_capacity(element_count(&shape)?);
        let (left, right, a) = (left.broadcast(&batch)?, right.broadcast(&batch)?, matrices(a)?);
        for (&left, &right) in left.ints().iter().zip(&*right.ints()) {
            values.extend_from_slice(&product(&a[left as usize], right as usize)?.floats());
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
