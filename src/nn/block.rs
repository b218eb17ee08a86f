//! The layers of a transformer, each added to its input.

use super::{Call, Layer, Norm};
use crate::{Ops, Result, Tensor};

/// `x + share * after(inner(before(x)))`.
pub(crate) struct Residual {
    pub before: Option<Norm>,
    pub inner: Box<dyn Layer>,
    pub after: Option<Norm>,
    pub share: f64,
}

/// What mixes the tokens, and then what works on each alone.
pub(crate) struct Block(pub Vec<Residual>);

impl Residual {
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
