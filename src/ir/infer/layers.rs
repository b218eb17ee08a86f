//! Matrix products, convolutions, norms and attention.

use super::{Infer, broadcast_shapes, fit, unify};
use crate::base::error::{ensure, invalid, unsupported};
use crate::base::size::{Shape, Size, shape};
use crate::ir::{Tensor, Type};
use crate::wire::{OpNode, SdpaNode};
use crate::{DType, Result};

/// One spatial axis of a convolution: stride, padding, dilation, and output padding if transposed.
type Window = (i32, i32, i32, Option<i32>);

impl Infer<'_> {
    pub(super) fn layer(&self) -> Result<Option<Type>> {
        let ty = match self.node {
            OpNode::Addmm(n) => {
                let dtype = self.float_dtype([n.mat1, n.mat2].into_iter().chain(n.bias))?;
                self.require(n.bias.is_some() || n.alpha == 1.0, "ignores alpha without a bias")?;
                self.require(n.beta != 0.0, "multiplies a NaN in the bias by beta on Metal")?;
                let shape = self.product(&self.shape(n.mat1), &self.shape(n.mat2), None)?;
                n.bias.map_or(Ok(()), |bias| fit(&self.shape(bias), &shape))?;
                Type::new(dtype, shape)
            }
            OpNode::GatherMm(n) => {
                let indices = [n.lhs_indices, n.rhs_indices];
                let shape = self.product(&self.shape(n.a), &self.shape(n.b), Some(indices))?;
                Type::new(self.float_dtype([n.a, n.b])?, shape)
            }
            OpNode::QuantizedMatmul(n) => {
                let weight = self.unpacked_transpose(n.w, n.bits, n.transpose)?;
                let dtype = self.scaled_dtype(n.x, n.scales, n.biases)?;
                Type::new(dtype, self.product(&self.shape(n.x), &weight, None)?)
            }
            OpNode::GatherQmm(n) => {
                let weight = self.unpacked_transpose(n.w, n.bits, n.transpose)?;
                let indices = [n.lhs_indices, n.rhs_indices];
                let shape = self.product(&self.shape(n.x), &weight, Some(indices))?;
                Type::new(self.scaled_dtype(n.x, n.scales, n.biases)?, shape)
            }
            OpNode::Dequantize(n) => {
                self.require(n.dtype.is_some(), "needs its result's dtype")?;
                Type::new(DType::from_code(n.dtype.unwrap_or(0))?, self.unpacked(n.w, n.bits)?)
            }
            OpNode::RMSNorm(n) => self.normalized(n.x, [n.weight, None])?,
            OpNode::LayerNorm(n) => self.normalized(n.x, [n.weight, n.bias])?,
            OpNode::Rope(n) => {
                self.float_dtype([n.x])?;
                let shape = self.shape(n.x);
                let fits = shape.len() >= 3 && !shape[shape.len() - 1].known_lt(n.dims);
                ensure!(
                    fits && n.dims > 0 && n.dims % 2 == 0,
                    invalid!("cannot rotate {} features of a tensor of shape {shape:?}", n.dims)
                );
                self.ty(n.x)
            }
            OpNode::Sdpa(n) => self.attention(n)?,
            OpNode::UpdateAndAttend(n) => {
                let dtype = n.out_dtype.map_or(Ok(self.dtype(n.q)), DType::from_code)?;
                Type::new(dtype, self.attended(n.q, n.k, n.v)?)
            }
            _ => return self.convolution_node(),
        };
        Ok(Some(ty))
    }

    fn convolution_node(&self) -> Result<Option<Type>> {
        let (x, w, groups, windows): (_, _, _, &[Window]) = match self.node {
            OpNode::Conv1D(n) => (n.x, n.w, n.groups, &[(n.stride, n.padding, n.dilation, None)]),
            OpNode::Conv2D(n) => (
                n.x,
                n.w,
                n.groups,
                &[
                    (n.stride_h, n.padding_h, n.dilation_h, None),
                    (n.stride_w, n.padding_w, n.dilation_w, None),
                ],
            ),
            OpNode::Conv3D(n) => (
                n.x,
                n.w,
                n.groups,
                &[
                    (n.stride_d, n.padding_d, n.dilation_d, None),
                    (n.stride_h, n.padding_h, n.dilation_h, None),
                    (n.stride_w, n.padding_w, n.dilation_w, None),
                ],
            ),
            OpNode::ConvTranspose1D(n) => {
                (n.x, n.w, n.groups, &[(n.stride, n.padding, n.dilation, Some(n.output_padding))])
            }
            OpNode::ConvTranspose2D(n) => (
                n.x,
                n.w,
                n.groups,
                &[
                    (n.stride_h, n.padding_h, n.dilation_h, Some(n.output_padding_h)),
                    (n.stride_w, n.padding_w, n.dilation_w, Some(n.output_padding_w)),
                ],
            ),
            OpNode::ConvTranspose3D(n) => (
                n.x,
                n.w,
                n.groups,
                &[
                    (n.stride_d, n.padding_d, n.dilation_d, Some(n.output_padding_d)),
                    (n.stride_h, n.padding_h, n.dilation_h, Some(n.output_padding_h)),
                    (n.stride_w, n.padding_w, n.dilation_w, Some(n.output_padding_w)),
                ],
            ),
            _ => return Ok(None),
        };
        self.convolution(x, w, groups, windows).map(Some)
    }

    fn convolution(&self, x: Tensor, w: Tensor, groups: i32, windows: &[Window]) -> Result<Type> {
        let (input, weight, last) = (self.shape(x), self.shape(w), windows.len() + 1);
        self.require(input.len() == last + 1 && weight.len() == last + 1, "has a wrong rank")?;
        self.require(groups == 1 || windows.len() < 3, "throws on groups")?;
        ensure!(
            !input[last].known_ne(&weight[last] * groups),
            invalid!("{} channels do not fill {groups} groups of {}", input[last], weight[last])
        );
        let mut shape = shape![&input[0]];
        for (axis, &(stride, padding, dilation, output_padding)) in (1..).zip(windows) {
            let reach = (&weight[axis] - 1) * dilation;
            let trim = Size::from(padding) * 2;
            let size = match output_padding {
                None => (&input[axis] + trim - reach - 1).floor_div(stride) + 1,
                Some(extra) => {
                    self.require(reach.known_ge(padding), "crops its input, not its result")?;
                    (&input[axis] - 1) * stride - trim + reach + extra + 1
                }
            };
            ensure!(!size.known_lt(1), invalid!("the kernel is larger than the padded input"));
            shape.push(size);
        }
        shape.push(weight[0].clone());
        Ok(Type::new(self.float_dtype([x, w])?, shape))
    }

    /// The shape of `a @ b`. An index tensor takes the place of its operand's batch axes.
    fn product(
        &self,
        a: &[Size],
        b: &[Size],
        indices: Option<[Option<Tensor>; 2]>,
    ) -> Result<Shape> {
        self.require(a.len() >= 2 && b.len() >= 2, "needs matrices")?;
        let ((a_batch, left), (b_batch, right)) =
            (a.split_at(a.len() - 2), b.split_at(b.len() - 2));
        unify(&left[1], &right[0]).ok_or_else(|| invalid!("cannot multiply {a:?} by {b:?}"))?;
        let [a_index, b_index] = indices.unwrap_or_default();
        let batch = |index: Option<Tensor>, own: &[Size]| {
            index.map_or(Ok(own.into()), |index| self.index_shape(index))
        };
        let mut shape = broadcast_shapes(&batch(a_index, a_batch)?, &batch(b_index, b_batch)?)?;
        shape.extend([left[0].clone(), right[1].clone()]);
        Ok(shape)
    }

    fn unpacked(&self, w: Tensor, bits: i32) -> Result<Shape> {
        let mut shape = self.shape(w);
        let packed = self.dtype(w) == DType::U32 && shape.len() >= 2 && bits > 0;
        self.require(packed, "needs rows of uint32 words")?;
        let last = shape.len() - 1;
        shape[last] = (&shape[last] * 32).floor_div(bits);
        Ok(shape)
    }

    fn unpacked_transpose(&self, w: Tensor, bits: i32, transpose: bool) -> Result<Shape> {
        ensure!(
            transpose,
            unsupported!("MLX 0.32.0 misses columns of untransposed packed weights")
        );
        let mut shape = self.unpacked(w, bits)?;
        let last = shape.len() - 1;
        shape.swap(last - 1, last);
        Ok(shape)
    }

    /// Affine weights, which are those with biases, would promote the result with their scales.
    fn scaled_dtype(&self, x: Tensor, scales: Tensor, biases: Option<Tensor>) -> Result<DType> {
        self.float_dtype(
            [x].into_iter().chain(biases.into_iter().flat_map(|biases| [scales, biases])),
        )
    }

    fn normalized(&self, x: Tensor, affine: [Option<Tensor>; 2]) -> Result<Type> {
        self.float_dtype(affine.into_iter().flatten().chain([x]))?;
        let features = self.shape(x).pop();
        self.require(features.is_some(), "needs an axis")?;
        let expected = Type::new(self.dtype(x), Shape::from_iter(features));
        for parameter in affine.into_iter().flatten().map(|parameter| self.ty(parameter)) {
            ensure!(
                parameter.agrees_with(&expected),
                invalid!("a norm's {parameter} is not {expected}")
            );
        }
        Ok(self.ty(x))
    }

    fn attention(&self, n: &SdpaNode) -> Result<Type> {
        let dtype = self.float_dtype([n.q, n.k, n.v])?;
        let shape = self.attended(n.q, n.k, n.v)?;
        if let Some(mask) = n.mask {
            self.require(!n.causal, "throws on a causal mask and another")?;
            self.require([DType::Bool, dtype].contains(&self.dtype(mask)), "has mixed dtypes")?;
            fit(&self.shape(mask), &shape![&shape[0], &shape[1], &shape[2], &self.shape(n.k)[2]])?;
        }
        Ok(Type::new(dtype, shape))
    }

    fn attended(&self, q: Tensor, k: Tensor, v: Tensor) -> Result<Shape> {
        let (q, k, v) = (self.shape(q), self.shape(k), self.shape(v));
        let fits = [&q, &k, &v].iter().all(|shape| shape.len() == 4)
            && !(0..3).any(|axis| k[axis].known_ne(&v[axis]))
            && ![0, 3].iter().any(|&axis| q[axis].known_ne(&k[axis]))
            && !q[1].modulo(&k[1]).known_ne(0);
        ensure!(fits, invalid!("queries {q:?} cannot attend to keys {k:?} and values {v:?}"));
        Ok(shape![&q[0], &q[1], &q[2], &v[3]])
    }
}
