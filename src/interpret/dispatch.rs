//! Hands each node's operands to its kernel.

use std::cmp::Ordering;

use super::kernels::conv::Window;
use super::kernels::matmul::Pairing;
use super::kernels::quantized::{Format, Quantized};
use super::kernels::reduce::Direction;
use super::kernels::{
    attention, binary, conv, create, fused, index, join, matmul, norm, random, reduce, scalar,
    sort, unary, view,
};
use super::slots::{Slots, saturate};
use super::tensor::Tensor;
use crate::base::error::{internal, unsupported};
use crate::wire::OpNode::{self, *};
use crate::wire::{IntOrVid, IntOrVidOrTid, Tid, VidOrTid};
use crate::{DType, Result};

/// The result of a node that writes a Vid.
pub fn integer(node: &OpNode, slots: &Slots) -> Result<i32> {
    let int = |operand| slots.int(operand).map(i64::from);
    scalar::to_int32(match node {
        AddInt(n) => int(n.a)? + int(n.b)?,
        SubtractInt(n) => int(n.a)? - int(n.b)?,
        MultiplyInt(n) => int(n.a)? * int(n.b)?,
        FloorDivideInt(n) => scalar::floor_divide(int(n.a)?, int(n.b)?)?,
        ModInt(n) => scalar::modulo(int(n.a)?, int(n.b)?)?,
        SymSize(n) => scalar::size(slots.tensor(n.a)?, n.dim)?,
        ItemInt(n) => scalar::item(slots.tensor(n.x)?)?,
        _ => return Err(internal!("{} gives no integer", node.name())),
    })
}

/// The results of a node that writes tensors and runs no chain.
pub fn tensors(node: &OpNode, slots: &Slots) -> Result<Vec<Tensor>> {
    match node {
        Noop(_) => Ok(Vec::new()),
        MetalKernel(n) => fused::run(n, slots),
        Split(n) => view::split(slots.tensor(n.x)?, &slots.ints(&n.sizes)?, n.axis, n.outs.len()),
        _ => Ok(vec![tensor(node, slots)?]),
    }
}

fn tensor(node: &OpNode, slots: &Slots) -> Result<Tensor> {
    let t = |tid| slots.tensor(tid);
    let maybe = |tid| slots.optional(tid);
    let int = |operand| slots.int(operand);
    let ints = |operands| slots.ints(operands);
    let dtype = |code: Option<i8>| code.map(DType::from_code).transpose();
    let float = |x, function: fn(f32) -> f32| Ok(unary::float(t(x)?, function));
    let pair = |a, b, kernel: fn(&Tensor, &Tensor) -> Result<Tensor>| kernel(t(a)?, t(b)?);
    let compare = |a, b, holds: fn(Ordering) -> bool| binary::compare(t(a)?, t(b)?, holds);
    let convolve = |x, w, groups, windows: &[Window]| conv::convolve(t(x)?, t(w)?, windows, groups);
    let quantized = |format: Result<Format>, [words, scales]: [Tid; 2], biases| {
        Quantized::new(format?, t(words)?, t(scales)?, maybe(biases)?)
    };
    let pairing = |left, right, sorted: bool, flag: Option<IntOrVid>| -> Result<Pairing> {
        let sorted = flag.map(int).transpose()?.map_or(sorted, |flag| flag != 0);
        Ok(Pairing { left: maybe(left)?, right: maybe(right)?, sorted })
    };
    match node {
        Exp(n) => float(n.x, f32::exp),
        Expm1(n) => float(n.x, f32::exp_m1),
        Log(n) => float(n.x, f32::ln),
        Log2(n) => float(n.x, f32::log2),
        Log10(n) => float(n.x, f32::log10),
        Log1p(n) => float(n.x, f32::ln_1p),
        Sqrt(n) => float(n.x, f32::sqrt),
        Rsqrt(n) => float(n.x, |x| x.sqrt().recip()),
        Reciprocal(n) => float(n.x, f32::recip),
        Erf(n) => float(n.x, libm::erff),
        Sin(n) => float(n.x, f32::sin),
        Cos(n) => float(n.x, f32::cos),
        Tan(n) => float(n.x, f32::tan),
        Arcsin(n) => float(n.x, f32::asin),
        Arccos(n) => float(n.x, f32::acos),
        Arctan(n) => float(n.x, f32::atan),
        Sinh(n) => float(n.x, f32::sinh),
        Cosh(n) => float(n.x, f32::cosh),
        Tanh(n) => float(n.x, f32::tanh),
        Arcsinh(n) => float(n.x, libm::asinhf),
        Arccosh(n) => float(n.x, libm::acoshf),
        Arctanh(n) => float(n.x, libm::atanhf),
        Floor(n) => Ok(unary::whole(t(n.x)?, f32::floor)),
        Ceil(n) => Ok(unary::whole(t(n.x)?, f32::ceil)),
        Trunc(n) => Ok(unary::whole(t(n.x)?, f32::trunc)),
        Abs(n) => t(n.x).map(unary::abs),
        Square(n) => t(n.x).map(unary::square),
        Sign(n) => t(n.x).map(unary::sign),
        Sigmoid(n) => t(n.x).map(unary::sigmoid),
        LogicalNot(n) => t(n.x).map(unary::logical_not),
        Neg(n) => unary::negate(t(n.x)?),
        BitwiseInvert(n) => unary::bitwise_invert(t(n.x)?),
        Silu(n) => unary::silu(t(n.x)?),
        Round(n) => unary::round(t(n.x)?, n.decimals),
        Gelu(n) => unary::gelu(t(n.x)?, &n.approximate),
        AsType(n) => Ok(t(n.x)?.cast(DType::from_code(n.scalar_type)?)),

        Add(n) => pair(n.a, n.b, binary::add),
        Subtract(n) => pair(n.a, n.b, binary::subtract),
        Multiply(n) => pair(n.a, n.b, binary::multiply),
        Divide(n) => pair(n.a, n.b, binary::divide),
        FloorDivide(n) => pair(n.a, n.b, binary::floor_divide),
        Remainder(n) => pair(n.a, n.b, binary::remainder),
        Power(n) => pair(n.a, n.b, binary::power),
        Maximum(n) => pair(n.a, n.b, binary::maximum),
        Minimum(n) => pair(n.a, n.b, binary::minimum),
        LogAddExp(n) => pair(n.a, n.b, binary::log_add_exp),
        NotEqual(n) => pair(n.a, n.b, binary::not_equal),
        Atan2(n) => binary::float(t(n.a)?, t(n.b)?, f32::atan2),
        Equal(n) => compare(n.a, n.b, Ordering::is_eq),
        Less(n) => compare(n.a, n.b, Ordering::is_lt),
        LessEqual(n) => compare(n.a, n.b, Ordering::is_le),
        Greater(n) => compare(n.a, n.b, Ordering::is_gt),
        GreaterEqual(n) => compare(n.a, n.b, Ordering::is_ge),
        LogicalAnd(n) => binary::logical(t(n.a)?, t(n.b)?, |a, b| a & b),
        LogicalOr(n) => binary::logical(t(n.a)?, t(n.b)?, |a, b| a | b),
        BitwiseAnd(n) => binary::integer(t(n.a)?, t(n.b)?, |a, b| a & b),
        BitwiseOr(n) => binary::integer(t(n.a)?, t(n.b)?, |a, b| a | b),
        BitwiseXor(n) => binary::integer(t(n.a)?, t(n.b)?, |a, b| a ^ b),
        Clip(n) => binary::clip(t(n.x)?, maybe(n.a_min)?, maybe(n.a_max)?),
        Where(n) => binary::select(t(n.condition)?, t(n.x)?, t(n.y)?),

        Sum(n) => reduce::sum(t(n.x)?, &n.axes, n.keepdims),
        Prod(n) => reduce::product(t(n.x)?, &n.axes, n.keepdims),
        Mean(n) => reduce::mean(t(n.x)?, &n.axes, n.keepdims),
        Max(n) => reduce::max(t(n.x)?, &n.axes, n.keepdims),
        Min(n) => reduce::min(t(n.x)?, &n.axes, n.keepdims),
        Any(n) => reduce::any(t(n.x)?, &n.axes, n.keepdims),
        All(n) => reduce::all(t(n.x)?, &n.axes, n.keepdims),
        LogSumExp(n) => reduce::log_sum_exp(t(n.x)?, &n.axes, n.keepdims),
        Var(n) => reduce::variance(t(n.x)?, &n.axes, n.keepdims, n.ddof),
        Std(n) => reduce::deviation(t(n.x)?, &n.axes, n.keepdims, n.ddof),
        Cumsum(n) => {
            let direction = Direction { reverse: n.reverse, inclusive: n.inclusive };
            reduce::cumsum(t(n.x)?, n.axis, direction)
        }
        Cummax(n) => reduce::cummax(t(n.x)?, n.axis),

        Argmax(n) => sort::arg_extreme(t(n.x)?, n.axis, n.keepdims, true),
        Argmin(n) => sort::arg_extreme(t(n.x)?, n.axis, n.keepdims, false),
        Sort(n) => sort::sort(t(n.x)?, n.axis, None),
        Argsort(n) => sort::argsort(t(n.x)?, n.axis, None),
        Partition(n) => sort::sort(t(n.x)?, n.axis, Some(int(n.kth)?)),
        ArgPartition(n) => sort::argsort(t(n.x)?, n.axis, Some(int(n.kth)?)),
        Median(n) => sort::median(t(n.x)?, &n.axes, n.keepdims),

        IdCopy(n) => t(n.x).cloned(),
        Contiguous(n) => t(n.x).map(Tensor::contiguous),
        Reshape(n) => view::reshape(t(n.x)?, &ints(&n.shape)?),
        BroadcastTo(n) => view::broadcast_to(t(n.x)?, &ints(&n.shape)?),
        ExpandDims(n) => view::expand_dims(t(n.x)?, n.axis),
        Squeeze(n) => view::squeeze(t(n.x)?, &n.dims),
        Transpose(n) => view::transpose(t(n.x)?, &n.perm),
        // No release that has this node misreads reversed views.
        Flip(n) => view::flip(t(n.x)?, &n.axes).map(|x| x.contiguous()),
        Slice(n) => {
            view::slice(t(n.x)?, int(n.axis)?, int(n.start)?.into(), int(n.stop)?.into(), n.step)
        }
        AsStrided(n) => view::as_strided(t(n.x)?, &ints(&n.shape)?, &ints(&n.strides)?, n.offset),
        Repeat(n) => view::repeat(t(n.x)?, int(n.repeats)?, n.axis),
        Tile(n) => view::tile(t(n.x)?, &ints(&n.reps)?),

        Concatenate(n) => join::concatenate(&slots.list(&n.tensors)?, n.axis),
        Stack(n) => join::stack(&slots.list(&n.tensors)?, n.axis),
        Roll(n) => join::roll(t(n.x)?, &ints(&n.shift)?, &n.axes),
        Pad(n) => join::pad(t(n.x)?, &ints(&n.pad_width)?, &n.mode, n.constant_value),
        SliceUpdate(n) => {
            let bounds = [int(n.start)?, int(n.stop)?];
            let mut target = t(n.dst)?.clone();
            join::slice_update(&mut target, t(n.update)?, int(n.axis)?, bounds, n.step)?;
            Ok(target)
        }
        IndexCopy(n) => join::index_copy(t(n.dst)?, t(n.update)?, t(n.indices)?, n.axis),

        Take(n) => match n.index {
            IntOrVidOrTid::Literal(index) => index::take_one(t(n.x)?, saturate(index), n.axis),
            IntOrVidOrTid::Vid(index) => index::take_one(t(n.x)?, slots.value(index)?, n.axis),
            IntOrVidOrTid::Tid(indices) => index::take(t(n.x)?, t(indices)?, n.axis),
        },
        TakeAlongAxis(n) => index::take_along_axis(t(n.x)?, t(n.indices)?, n.axis),
        Gather(n) => index::gather(t(n.x)?, &slots.list(&n.indices)?, &n.axes, &n.slice_sizes),
        ScatterAdd(n) => index::scatter_add(t(n.x)?, t(n.indices)?, t(n.updates)?, n.axis),

        Full(n) => {
            create::full(&ints(&n.shape)?, slots.float(n.v)?, DType::from_code(n.scalar_type)?)
        }
        FullLike(n) => {
            let x = t(n.x)?;
            create::fill(x.shape(), slots.float(n.v)?, dtype(n.scalar_type)?.unwrap_or(x.dtype))
        }
        ARange(n) => {
            let dtype = dtype(n.scalar_type)?.unwrap_or(DType::I32);
            create::arange(int(n.start)?, int(n.stop)?, int(n.step)?, dtype)
        }
        Tri(n) => create::tri(int(n.n)?, int(n.m)?, n.k, DType::from_code(n.scalar_type)?),
        Tril(n) => create::tril(t(n.x)?, n.k),
        Triu(n) => create::triu(t(n.x)?, n.k),
        RandomBits(n) => {
            let seed = n.seed.map(|seed| slots.value(seed)).transpose()?;
            random::bits(&ints(&n.shape)?, n.width, seed)
        }

        Softmax(n) => norm::softmax(t(n.x)?, n.axis, n.precise),
        RMSNorm(n) => norm::rms_norm(t(n.x)?, maybe(n.weight)?, n.eps),
        LayerNorm(n) => norm::layer_norm(t(n.x)?, maybe(n.weight)?, maybe(n.bias)?, n.eps),
        Sdpa(n) => {
            attention::attend([t(n.q)?, t(n.k)?, t(n.v)?], maybe(n.mask)?, n.scale, n.causal)
        }
        Rope(n) => {
            let offset = match n.offset {
                VidOrTid::Vid(vid) => {
                    &Tensor::from_ints(DType::I32, &[], vec![slots.value(vid)?.into()])
                }
                VidOrTid::Tid(tid) => t(tid)?,
            };
            attention::rope(n, t(n.x)?, offset, maybe(n.freqs)?)
        }

        Addmm(n) => match maybe(n.bias)? {
            Some(bias) => matmul::addmm(t(n.mat1)?, t(n.mat2)?, bias, n.alpha, n.beta),
            None => pair(n.mat1, n.mat2, matmul::matmul),
        },
        GatherMm(n) => {
            let pairs =
                pairing(n.lhs_indices, n.rhs_indices, n.sorted_indices, n.sorted_indices_flag);
            matmul::gather_mm(t(n.a)?, t(n.b)?, &pairs?)
        }
        Dequantize(n) => {
            let format = Format::new(&n.mode, n.bits, n.group_size);
            let weights = quantized(format, [n.w, n.scales], n.biases)?;
            weights.dequantize(maybe(n.global_scale)?, dtype(n.dtype)?)
        }
        QuantizedMatmul(n) => {
            let format = Format::new(&n.mode, n.bits, n.group_size);
            quantized(format, [n.w, n.scales], n.biases)?.multiply(t(n.x)?, n.transpose)
        }
        GatherQmm(n) => {
            let format = Format::new(&n.mode, n.bits, n.group_size);
            let weights = quantized(format, [n.w, n.scales], n.biases)?;
            let pairs =
                pairing(n.lhs_indices, n.rhs_indices, n.sorted_indices, n.sorted_indices_flag);
            weights.gather_multiply(t(n.x)?, n.transpose, &pairs?)
        }

        Conv1D(n) => convolve(n.x, n.w, n.groups, &[Window::new(n.stride, n.padding, n.dilation)]),
        Conv2D(n) => {
            let windows = [
                Window::new(n.stride_h, n.padding_h, n.dilation_h),
                Window::new(n.stride_w, n.padding_w, n.dilation_w),
            ];
            convolve(n.x, n.w, n.groups, &windows)
        }
        Conv3D(n) => {
            let windows = [
                Window::new(n.stride_d, n.padding_d, n.dilation_d),
                Window::new(n.stride_h, n.padding_h, n.dilation_h),
                Window::new(n.stride_w, n.padding_w, n.dilation_w),
            ];
            convolve(n.x, n.w, n.groups, &windows)
        }
        ConvTranspose1D(n) => {
            let windows =
                [Window::new(n.stride, n.padding, n.dilation).transposed(n.output_padding)];
            convolve(n.x, n.w, n.groups, &windows)
        }
        ConvTranspose2D(n) => {
            let windows = [
                Window::new(n.stride_h, n.padding_h, n.dilation_h).transposed(n.output_padding_h),
                Window::new(n.stride_w, n.padding_w, n.dilation_w).transposed(n.output_padding_w),
            ];
            convolve(n.x, n.w, n.groups, &windows)
        }
        ConvTranspose3D(n) => {
            let windows = [
                Window::new(n.stride_d, n.padding_d, n.dilation_d).transposed(n.output_padding_d),
                Window::new(n.stride_h, n.padding_h, n.dilation_h).transposed(n.output_padding_h),
                Window::new(n.stride_w, n.padding_w, n.dilation_w).transposed(n.output_padding_w),
            ];
            convolve(n.x, n.w, n.groups, &windows)
        }

        UpdateAndAttend(_) => Err(unsupported!("it needs the cache of a loaded method")),
        Noop(_) | MetalKernel(_) | Split(_) | If(_) | Scan(_) | AddInt(_) | SubtractInt(_)
        | MultiplyInt(_) | FloorDivideInt(_) | ModInt(_) | SymSize(_) | ItemInt(_) => {
            Err(unsupported!("{} does not compute a tensor from its operands alone", node.name()))
        }
    }
}
