//! Norms of vectors, and those of matrices that need no singular values.

use super::{Reduction, in_dtype};
use crate::ops::prelude::*;

/// What `renorm` adds to a norm before dividing by it.
const RENORM_MARGIN: f64 = 1e-7;

pub(super) fn register(ops: &mut Registry) {
    ops.aten("linalg_vector_norm norm frobenius_norm", of_vectors);
    ops.aten("linalg_matrix_norm", of_matrices);
    ops.aten("linalg_norm", |cx, args| {
        let of_two_axes = Reduction::read(cx, args)?.axes.len() == 2;
        match args.opt::<Value>("ord")? {
            Some(_) if of_two_axes => of_matrices(cx, args),
            _ => of_vectors(cx, args),
        }
    });
    ops.aten("dist", |cx, args| {
        let difference = cx.sub(args.tensor("self")?, args.tensor("other")?)?;
        let axes: Vec<usize> = (0..cx.rank(difference)).collect();
        norm(cx, difference, args.or("p", 2.0)?, &axes, false)
    });
    ops.aten("renorm", renorm);
}

fn norm(cx: &Cx, x: Tensor, order: f64, axes: &[usize], keep: bool) -> Result<Tensor> {
    cx.float_dtype(x)?;
    cx.in_float32(x, |x| match order {
        0.0 => cx.sum(cx.truth(x)?, axes, keep),
        _ if cx.reduced_count(x, axes) == 1 => cx.sum(cx.abs(x)?, axes, keep),
        2.0 => cx.sqrt(cx.sum(cx.square(x)?, axes, keep)?),
        f64::INFINITY => cx.amax(cx.abs(x)?, axes, keep),
        f64::NEG_INFINITY => cx.amin(cx.abs(x)?, axes, keep),
        _ => cx.float_pow(cx.sum(cx.float_pow(cx.abs(x)?, order)?, axes, keep)?, 1.0 / order),
    })
}

fn of_vectors(cx: &Cx, args: &Args) -> Result<Tensor> {
    let Reduction { x, axes, keep } = Reduction::read(cx, args)?;
    let order = args.or("ord|p", 2.0)?;
    in_dtype(cx, args, x, |x| norm(cx, x, order, &axes, keep))
}

fn of_matrices(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, keep) = (args.tensor("self")?, args.or("keepdim", false)?);
    let rank = cx.rank_at_least(x, 2)?;
    let axes = args.axes("dim", rank)?.unwrap_or(vec![rank - 2, rank - 1]);
    let [rows, columns] = axes[..] else { return Err(invalid!("a matrix has two axes")) };
    let order = args.or("ord", Value::from("fro"))?;
    in_dtype(cx, args, x, |x| {
        let (summed, compared) = match (&order, order.fixed().map(f64::abs)) {
            (Value::Str(name), _) if &**name == "fro" => return norm(cx, x, 2.0, &axes, keep),
            (_, Some(1.0)) => (rows, columns),
            (_, Some(f64::INFINITY)) => (columns, rows),
            (Value::Str(_), _) | (_, Some(2.0)) => {
                return Err(unsupported!("it needs singular values, which the runtime lacks"));
            }
            _ => return Err(invalid!("matrices have no norm of this order")),
        };
        let sums = norm(cx, x, 1.0, &[summed], true)?;
        let extreme = match order.fixed() > Some(0.0) {
            true if cx.size(x, compared) == 0 => cx.sum(sums, &[compared], true)?,
            true => cx.amax(sums, &[compared], true)?,
            false => cx.amin(sums, &[compared], true)?,
        };
        cx.reshape(extreme, &cx.reduced_shape(x, &axes, keep))
    })
}

/// Shrinks each slice along `dim` whose norm is above `maxnorm`.
fn renorm(cx: &Cx, args: &Args) -> Result<Tensor> {
    let (x, order, limit) = (args.tensor("self")?, args.get("p")?, args.get::<f64>("maxnorm")?);
    let axis = args.axis("dim", cx.rank_at_least(x, 2)?)?;
    let others: Vec<usize> = (0..cx.rank(x)).filter(|&other| other != axis).collect();
    cx.in_float32(x, |x| {
        let norms = norm(cx, x, order, &others, true)?;
        let shrunk = cx.div(limit, cx.add(norms, RENORM_MARGIN)?)?;
        cx.mul(x, cx.choose(cx.gt(norms, limit)?, shrunk, 1)?)
    })
}
