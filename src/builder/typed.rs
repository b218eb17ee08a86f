//! Typed methods for the common ops.

use super::{Arg, Ops, Tensor};
use crate::{DType, Result, Size};

/// A parameter has its name in the op's schema, unless another follows `as`.
macro_rules! typed {
    ($($(#[$doc:meta])* $method:ident($($name:ident $(as $key:literal)?: $ty:ty),*) = $op:expr;)*) => {
        impl Ops {$(
            $(#[$doc])*
            #[doc = concat!("Calls `", $op, "`.")]
            pub fn $method(&self, $($name: $ty),*) -> Result<Tensor> {
                self.call($op, [$(([$($key,)? stringify!($name)][0], $name.into())),*])
            }
        )*}
    };
}

macro_rules! unary {
    ($($method:ident)*) => {
        typed! {$($method(x as "self": Tensor) = concat!("aten.", stringify!($method));)*}
    };
}

macro_rules! binary {
    ($($method:ident)*) => {
        typed! {$(
            /// `other` is a tensor, a number or a size.
            $method(x as "self": Tensor, other: impl Into<Arg>) =
                concat!("aten.", stringify!($method), ".Tensor");
        )*}
    };
}

unary!(abs neg exp log sqrt rsqrt sin cos tanh sigmoid relu silu gelu isinf isnan bitwise_not);
binary!(add sub mul div lt le gt ge bitwise_and bitwise_or bitwise_xor);

typed! {
    /// Compares each element with a tensor, a number or a size.
    equal(x as "self": Tensor, other: impl Into<Arg>) = "aten.eq.Tensor";
    /// `x` where the condition holds, and `other` elsewhere.
    choose(condition: Tensor, x as "self": impl Into<Arg>, other: impl Into<Arg>) = "aten.where.self";
    /// Converts the elements.
    to(x as "self": Tensor, dtype: DType) = "aten.to.dtype";

    matmul(x as "self": Tensor, other: Tensor) = "aten.matmul";
    /// `weight` is `[outputs, inputs]`.
    linear(input: Tensor, weight: Tensor, bias: Option<Tensor>) = "aten.linear";
    embedding(weight: Tensor, indices: Tensor) = "aten.embedding";
    conv2d(input: Tensor, weight: Tensor, bias: Option<Tensor>, stride: [i64; 2], padding: [i64; 2]) =
        "aten.conv2d";
    rms_norm(input: Tensor, normalized_shape: &[usize], weight: Option<Tensor>, eps: f64) =
        "aten.rms_norm";
    layer_norm(
        input: Tensor, normalized_shape: &[usize], weight: Option<Tensor>, bias: Option<Tensor>, eps: f64
    ) = "aten.layer_norm";
    scaled_dot_product_attention(
        query: Tensor, key: Tensor, value: Tensor, attn_mask: Option<Tensor>, is_causal: bool
    ) = "aten.scaled_dot_product_attention";

    softmax(x as "self": Tensor, dim: i64) = "aten.softmax.int";
    sum(x as "self": Tensor, dim: &[i64], keepdim: bool) = "aten.sum.dim_IntList";
    mean(x as "self": Tensor, dim: &[i64], keepdim: bool) = "aten.mean.dim";
    argmax(x as "self": Tensor, dim: i64, keepdim: bool) = "aten.argmax";

    /// `shape` is a list of integers or sizes, of which one may be -1.
    reshape(x as "self": Tensor, shape: impl Into<Arg>) = "aten.reshape";
    permute(x as "self": Tensor, dims: &[i64]) = "aten.permute";
    transpose(x as "self": Tensor, dim0: i64, dim1: i64) = "aten.transpose.int";
    unsqueeze(x as "self": Tensor, dim: i64) = "aten.unsqueeze";
    squeeze(x as "self": Tensor, dim: i64) = "aten.squeeze.dim";
    /// Keeps one position of an axis, and drops the axis.
    select(x as "self": Tensor, dim: i64, index: Size) = "aten.select.int";
    slice(x as "self": Tensor, dim: i64, start: Size, end: Size) = "aten.slice.Tensor";
    cat(tensors: &[Tensor], dim: i64) = "aten.cat";
}
