//! Keeps an int8 or float8 weight packed where the graph casts it to multiply by it.

use super::Options;
use super::matching::Trail;
use super::rewrite::{Rewriter, rewrite};
use crate::ir::Tensor;
use crate::ops::{Cx, Packed};
use crate::weights::Weight;
use crate::wire::{AddmmNode, OpNode};
use crate::{Array, DType, Result};

/// The exponent of MLX's floating-point scales that stands for 1.
const UNIT_EXPONENT: u8 = 127;

pub(super) fn run(cx: &Cx, _: &Options) -> Result<()> {
    rewrite(cx, &mut |cx, node, out| match node {
        OpNode::Addmm(n) if n.alpha == 1.0 && n.beta == 1.0 && cx.rank(n.mat2) == 2 => {
            product(cx, n, out)
        }
        _ => Ok(None),
    })
}

fn product(cx: &Rewriter, n: &AddmmNode, out: Tensor) -> Result<Option<Tensor>> {
    let dtype = cx.dtype(out);
    let Trail { source, steps } = Trail::through(cx, n.mat2, |node| match node {
        OpNode::AsType(n) => [dtype, DType::F32].contains(&cx.dtype(n.out)),
        OpNode::Transpose(n) => n.perm == [1, 0],
        OpNode::Multiply(n) => cx.shape(n.a) == cx.shape(n.out),
        _ => false,
    });
    let is_bytes = |data: &Weight| {
        matches!(data.dtype(), DType::I8 | DType::F8E4M3) && data.shape().len() == 2
    };
    let Some(stored) = cx.weight(source).map(|data| data.uncast().clone()).filter(is_bytes) else {
        return Ok(None);
    };
    // A factor for each output can wait until after the product.
    let (mut rows, mut factors) = (stored.permute(&[1, 0])?, Vec::new());
    for step in &steps {
        match &*step.node {
            OpNode::Transpose(_) => {
                rows = rows.permute(&[1, 0])?;
                factors = factors
                    .into_iter()
                    .map(|factor| cx.transposed(factor))
                    .collect::<Result<_>>()?;
            }
            OpNode::Multiply(n) if cx.dtype(n.b).is_float() => factors.push(cx.with_rank(n.b, 2)?),
            OpNode::Multiply(_) => return Ok(None),
            _ => {}
        }
    }
    let group = [128, 64, 32].into_iter().find(|group| rows.shape()[1].is_multiple_of(*group));
    let Some(group) =
        group.filter(|_| rows.byte_len() > 0 && factors.iter().all(|&x| cx.size(x, 0) == 1))
    else {
        return Ok(None);
    };
    // Before the factors, a sum can be too great for float16.
    let wide = if dtype == DType::F16 && !factors.is_empty() { DType::F32 } else { dtype };
    let name = cx.program().constant(source).map_or("weight".into(), |it| it.name.clone());
    let values = cx.dequantize(packed(cx, &name, &rows, group, wide)?, wide)?;
    let mut product = cx.matmul(cx.cast(n.mat1, wide)?, cx.transposed(values)?)?;
    for factor in factors {
        product = cx.mul(product, cx.squeeze(factor, 0)?)?;
    }
    let product = cx.cast(product, dtype)?;
    n.bias.map_or(Ok(product), |bias| cx.add(product, bias)).map(Some)
}

fn packed(
    cx: &Cx,
    name: &str,
    rows: &Weight,
    group: usize,
    dtype: DType,
) -> Result<Packed<'static>> {
    let (count, width, is_integer) = (rows.shape()[0], rows.shape()[1], rows.dtype() == DType::I8);
    let (mode, group) = if is_integer { ("affine", group) } else { ("mxfp8", 32) };
    let add = |suffix, data: Weight| {
        cx.program_mut().add_constant(format!("{name}.{suffix}").into(), data)
    };
    let everywhere =
        |one: Weight| one.repeat_each(0, count * width / group)?.reshape(&[count, width / group]);
    let number = |value: f32| {
        everywhere(Weight::from_array(Array::from_slice(&[1], &[value])?).cast(dtype)?)
    };
    let (words, scales, biases) = match is_integer {
        true => (rows.pack_codes(8, 128)?, number(1.0)?, Some(number(-128.0)?)),
        false => {
            let exponent = Weight::from_bytes(DType::U8, &[1], vec![UNIT_EXPONENT])?;
            (rows.reinterpret(DType::U32, count * width / 4)?, everywhere(exponent)?, None)
        }
    };
    let codes = add("codes", words.reshape(&[count, width / 4])?);
    let (scales, biases) = (add("scales", scales), biases.map(|biases| add("biases", biases)));
    Ok(Packed { codes, scales, biases, mode, bits: 8, group_size: group as i32 })
}
