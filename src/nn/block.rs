//! The layers of a transformer, each added to its input.

use super::{Call, Layer, Norm};
use crate::{Ops, Result, Tensor};

/// `x + inner(before(x))`.
pub struct Residual {
    pub(crate) before: Option<Norm>,
    pub(crate) inner: Box<dyn Layer>,
    /// A norm on the inner layer's result.
    pub after: Option<Norm>,
    /// A factor on that.
    pub share: f64,
}

/// One layer of a transformer: its parts in order.
pub struct Block(pub Vec<Residual>);

impl Residual {
    /// With a norm before the inner layer, or `None`.
    pub fn new(before: impl Into<Option<Norm>>, inner: impl Layer + 'static) -> Self {
        Self { before: before.into(), inner: Box::new(inner), after: None, share: 1.0 }
    }
}

impl Layer for Residual {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let y = call.cut(b, self.inner.forward(b, self.before.forward(b, x, call)?, call)?)?;
        b.add(call.cut(b, x)?, b.scale(self.after.forward(b, y, call)?, self.share)?)
    }
}

impl Layer for Block {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        self.0.iter().try_fold(x, |x, part| part.forward(b, x, call))
    }
}
