//! Mixtures of experts.

use super::{Activation, Call, GatedMlp, Layer, Linear, Norm, Pair, Weights};
use crate::base::error::{ensure, invalid};
use crate::front::checkpoint::Parameter;
use crate::{Ops, Result, Tensor};

type Choice = dyn Fn(&Ops, Tensor) -> Result<[Tensor; 2]>;

pub(crate) struct Experts {
    /// Gives a logit for each expert.
    router: Box<dyn Layer>,
    chosen: usize,
    /// Whether the softmax is over the chosen experts alone.
    pub is_normalized: bool,
    /// In place of that softmax: from the logits to the shares of the chosen experts, and their ids.
    pub choice: Option<Box<Choice>>,
    /// A factor on each expert's share.
    pub shares: Option<Parameter>,
    /// For the tokens that go to the experts, and not for the router.
    pub norm: Option<Norm>,
    /// Its linear layers are stacks.
    mlp: Box<dyn Layer>,
}

impl Weights {
    /// A stack of gated MLPs: in a tensor for each product, with or without gates joined to
    /// theirs, or in tensors for each expert.
    pub(crate) fn expert_mlps(
        &self,
        at: &str,
        [count, outer, inner]: [usize; 3],
        activation: Activation,
    ) -> Result<GatedMlp> {
        let stack = |name: &str, parts: &[&str], [from, to]: [usize; 2]| -> Result<Linear> {
            let (name, rows) = (format!("{at}.{name}"), [count, parts.len() * to]);
            let whole =
                [format!("{name}.weight"), name.clone()].into_iter().find(|it| self.has(it));
            let weight = if let Some(name) = whole {
                // Qwen3-VL's are published with their inputs first.
                let (usual, turned) = ([count, rows[1], from], [count, from, rows[1]]);
                match self.shape(&name).is_some_and(|own| own == turned && own != usual) {
                    true => self.matrix(&name, &turned)?.transposed()?,
                    false => self.matrix(&name, &usual)?,
                }
            } else {
                let names = (0..count).flat_map(|expert| {
                    parts.iter().map(move |part| format!("{at}.{expert}.{part}.weight"))
                });
                let each: Vec<_> =
                    names.map(|name| self.matrix(&name, &[to, from])).collect::<Result<_>>()?;
                Parameter::concat(&format!("{}{name}", self.prefix), &each)?.with_rows(&rows)?
            };
            Ok(Linear::new(weight, None))
        };
        let alone = |name, sizes| stack(name, &[name], sizes);
        let inputs = match self.has(&format!("{at}.gate_proj.weight")) {
            true => Pair::Apart([
                alone("gate_proj", [outer, inner])?,
                alone("up_proj", [outer, inner])?,
            ]),
            false => {
                Pair::Halves(stack("gate_up_proj", &["gate_proj", "up_proj"], [outer, inner])?)
            }
        };
        Ok(GatedMlp { inputs, activation, down: alone("down_proj", [inner, outer])? })
    }
}

impl Experts {
    pub fn new(router: impl Layer + 'static, chosen: usize, mlp: impl Layer + 'static) -> Self {
        let (router, mlp) = (Box::new(router), Box::new(mlp));
        Self { router, chosen, is_normalized: true, choice: None, shares: None, norm: None, mlp }
    }
}

impl Layer for Experts {
    fn forward(&self, b: &Ops, x: Tensor, call: &Call) -> Result<Tensor> {
        let logits = b.merge(self.router.forward(b, x, call)?, 0..2)?;
        let (chosen, count) = (self.chosen, b.size(logits, 1)?);
        ensure!(count.known_ge(chosen), invalid!("it chooses {chosen} of {count} experts"));
        let by_softmax = || {
            let [best, ids] = b.top_k(logits, chosen)?;
            Ok(match self.is_normalized {
                true => [b.softmax(best, 1)?, ids],
                false => [b.pick(b.softmax(logits, 1)?, ids, 1)?, ids],
            })
        };
        let [mut shares, ids] = self.choice.as_ref().map_or_else(by_softmax, |it| it(b, logits))?;
        if let Some(factors) = &self.shares {
            shares = b.mul(shares, b.rows(call.table(b, factors)?, ids)?)?;
        }
        let rows = b.unsqueeze(b.merge(self.norm.forward(b, x, call)?, 0..2)?, 1)?;
        let outputs = self.mlp.forward(b, rows, &Call { experts: Some(ids), ..*call })?;
        b.regroup(b.weighted_sum(outputs, shares)?, 0..1, &b.shape(x)?[..2])
    }
}
