//! Layers for a language model of your own: they load from a checkpoint, and build with [`Ops`].
//!
//! Give [`Compiler::decoder`](crate::Compiler::decoder) a function from a [`Reader`] to a
//! [`Decoder`]. This one is Llama:
//!
//! ```no_run
//! use aten_mlx::nn::{Decoder, Reader};
//!
//! fn llama(model: &Reader) -> aten_mlx::Result<Decoder> {
//!     let (rope, activation) = (model.rope()?, model.activation("hidden_act")?);
//!     model.decoder(|layer| {
//!         let attention = model.self_attention(layer, &rope, [false; 4])?;
//!         model.block(layer, attention, model.mlp(layer, activation, false)?)
//!     })
//! }
//!
//! aten_mlx::Compiler::new().decoder(llama).compile("checkpoint/")?.save_folder("app/")?;
//! # Ok::<(), aten_mlx::Error>(())
//! ```

mod attention;
mod block;
mod conversation;
pub(crate) mod decoder;
mod experts;
mod image;
mod linear;
mod lookahead;
mod lstm;
mod mel;
mod mlp;
mod norm;
mod padding;
mod patches;
mod recurrent;
mod relative;
mod rope;
mod selective;
pub(crate) mod settings;
mod state;
mod weights;

pub use self::attention::Attention;
pub(crate) use self::attention::{Heads, Projections};
pub use self::block::{Block, Residual};
pub(crate) use self::conversation::Conversation;
pub use self::decoder::{Decoder, Reader};
pub(crate) use self::experts::Experts;
pub(crate) use self::image::{Axes, Image, Images, Seen, TwoWay};
pub use self::linear::Linear;
pub(crate) use self::linear::{Convolution, Embedding};
pub(crate) use self::lstm::Lstm;
pub(crate) use self::mel::Mel;
pub use self::mlp::{Activation, GatedMlp};
pub(crate) use self::mlp::{FeedForward, Pair, soft_cap, swish};
pub use self::norm::Norm;
pub(crate) use self::norm::Normalize;
pub(crate) use self::padding::{Pooling, token_at};
pub(crate) use self::patches::{
    Patches, Taps, antialiased_taps, corner_taps, cubic_taps, resized_grid,
};
pub(crate) use self::recurrent::{CausalConvolution, DeltaRule};
pub(crate) use self::rope::ORIGINAL;
pub use self::rope::Rope;
pub(crate) use self::selective::StateSpace;
pub(crate) use self::state::State;
pub use self::weights::Weights;
pub(crate) use self::weights::{Tensors, left_over};
use crate::base::size::shape;
pub use crate::front::checkpoint::{Config, Parameter};
use crate::ir::Role;
use crate::{DType, Ops, Result, Size, Tensor};

/// The axis of tokens.
pub(crate) const TIME: usize = 1;

/// A part of a model, from `[batch, tokens, features]` to the same.
///
/// It is built once, and run on any part of a conversation, so it must treat each token alone. Only
/// [`Attention`] remembers earlier ones.
pub trait Layer {
    /// Adds its ops to the program.
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor>;
}

/// Layers of any kinds, one after another.
pub(crate) type Layers = Vec<Box<dyn Layer>>;

macro_rules! layers {
    ($($layer:expr),* $(,)?) => { vec![$(Box::new($layer) as Box<dyn Layer>),*] };
}
pub(crate) use layers;

/// A layer that is too small to have a name.
pub(crate) fn function(forward: impl Fn(&Ops, Tensor, &Call) -> Result<Tensor>) -> impl Layer {
    struct Function<F>(F);
    impl<F: Fn(&Ops, Tensor, &Call) -> Result<Tensor>> Layer for Function<F> {
        fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
            self.0(b, x, call)
        }
    }
    Function(forward)
}

/// What a layer is told of the call that it is built for. Hand it on to the layers inside.
#[derive(Clone, Copy)]
pub struct Call<'a> {
    /// The type that the model computes in.
    pub(crate) dtype: DType,
    pub(crate) tokens: Option<Tensor>,
    /// Without one, a call stands alone.
    pub(crate) state: Option<&'a State>,
    /// In a call that stands alone, which tokens are no padding.
    pub(crate) mask: Option<Tensor>,
    /// Whether, in such a call, a token sees no later one.
    pub(crate) is_causal: bool,
    /// What such a call's attention adds to its scores.
    pub(crate) score_bias: Option<Tensor>,
    /// Which of a pair of texts each token is of.
    pub(crate) types: Option<Tensor>,
    /// What cross attention attends to.
    pub(crate) source: Option<Tensor>,
    /// Within a mixture, each token's experts.
    pub(crate) experts: Option<Tensor>,
    /// How many of the last tokens are read from here on, unless it is all. A layer may drop the rest.
    pub(crate) rows: Option<&'a Size>,
}

impl Call<'_> {
    pub(crate) fn new(dtype: DType) -> Self {
        let (tokens, state, mask, is_causal, score_bias, types, source, experts, rows) =
            Default::default();
        Self { dtype, tokens, state, mask, is_causal, score_bias, types, source, experts, rows }
    }

    /// A tensor from [`Weights::tensor`], in the model's type. It is never quantised.
    pub fn table(&self, b: &Ops, parameter: &Parameter) -> Result<Tensor> {
        b.weight(parameter, Role::Table, self.dtype)
    }

    /// The image that the tokens are, if they are one.
    pub(crate) fn seen(&self) -> Option<&Seen> {
        self.state?.seen.as_ref()
    }

    /// The last tokens of `x`, whose results are read. [`Attention`] gives only those, so cut whatever
    /// you combine with its result.
    pub fn cut(&self, b: &Ops, x: Tensor) -> Result<Tensor> {
        let length = b.size(x, TIME)?;
        self.rows.map_or(Ok(x), |rows| b.narrow(x, TIME, &length - rows, length))
    }
}

/// Passes its input on if there is none.
impl<L: Layer> Layer for Option<L> {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        self.as_ref().map_or(Ok(x), |layer| layer.forward(b, x, call))
    }
}

impl Layer for Box<dyn Layer> {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        (**self).forward(b, x, call)
    }
}

/// One after another. An earlier one may need tokens that are not read in the end.
impl<L: Layer> Layer for [L] {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let Some((last, earlier)) = self.split_last() else { return Ok(x) };
        let whole = Call { rows: None, ..*call };
        last.forward(b, earlier.iter().try_fold(x, |x, layer| layer.forward(b, x, &whole))?, call)
    }
}

impl<L: Layer> Layer for Vec<L> {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        self[..].forward(b, x, call)
    }
}

/// Splits the last axis into heads of this width.
pub(crate) fn split_heads(b: &Ops, x: Tensor, width: usize) -> Result<Tensor> {
    let last = b.shape(x)?.len() - 1;
    b.regroup(x, last..last + 1, &shape![b.size(x, last)?.floor_div(width), width])
}

/// The last axis, cut into parts of these widths.
pub(crate) fn split<const N: usize>(b: &Ops, x: Tensor, widths: [usize; N]) -> Result<[Tensor; N]> {
    let (last, mut parts, mut start) = (b.shape(x)?.len() - 1, [x; N], 0);
    for (part, width) in parts.iter_mut().zip(widths) {
        *part = b.narrow(x, last, start, start + width)?;
        start += width;
    }
    Ok(parts)
}
