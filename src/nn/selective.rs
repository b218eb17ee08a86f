//! Mamba 2's selective state space.

use super::recurrent::recur;
use super::state::when_single;
use super::{Call, TIME, split, split_heads};
use crate::base::size::shape;
use crate::front::checkpoint::Parameter;
use crate::ir::Role;
use crate::{DType, Ops, Result, Size, Tensor};

/// Within this layer the axes are batch, groups, the heads of each, and then these two.
const TOKENS: usize = 3;
const WIDTH: usize = 4;

/// Each token takes a step of `softplus(time + time_bias)`. A head's state decays by
/// `exp(-exp(log_decay) * step)`, gains the token's value for its key, and is asked its query.
pub(crate) struct StateSpace {
    /// How many heads keys and queries have.
    pub groups: usize,
    pub key_width: usize,
    pub value_width: usize,
    pub time_bias: Parameter,
    pub log_decay: Parameter,
    /// The share of each head's value that passes straight through.
    pub skip: Parameter,
}

impl StateSpace {
    /// `inputs` are values, keys and queries side by side. It gives float32 heads.
    pub fn forward(&self, b: &Ops, [inputs, time]: [Tensor; 2], call: &Call) -> Result<Tensor> {
        let (heads, keys) = (self.log_decay.shape()[0], self.groups * self.key_width);
        let [values, k, q] =
            split(b, b.to(inputs, DType::F32)?, [heads * self.value_width, keys, keys])?;
        let by_head = |x, width| {
            let x = split_heads(b, x, width)?;
            let each = b.size(x, 2)?.floor_div(self.groups);
            b.permute(b.regroup(x, 2..3, &shape![self.groups, each])?, &[0, 2, 3, 1, 4])
        };
        let wide = |parameter| b.weight(parameter, Role::Table, DType::F32);
        let step = b.softplus(b.add(time, wide(&self.time_bias)?)?)?;
        let logs = by_head(b.mul(step, b.neg(b.exp(wide(&self.log_decay)?)?)?)?, 1)?;
        let v = b.mul(by_head(values, self.value_width)?, by_head(step, 1)?)?;
        let tokens = [by_head(q, self.key_width)?, by_head(k, self.key_width)?, v, logs];
        let name = format!("{}.state", self.log_decay.name);
        let shape = shape![
            b.size(v, 0)?,
            self.groups,
            heads / self.groups,
            self.key_width,
            self.value_width
        ];
        let y = recur(b, call, name, DType::F32, shape, |state| {
            let length = b.size(inputs, TIME)?;
            let both =
                when_single(b, &length, || one(b, tokens, state), || many(b, tokens, state))?;
            Ok([both[0], both[1]])
        })?;
        let y = b.merge(b.permute(y, &[0, 3, 1, 2, 4])?, 2..4)?;
        b.add(
            y,
            b.mul(split_heads(b, values, self.value_width)?, b.unsqueeze(wide(&self.skip)?, 1)?)?,
        )
    }
}

fn turned(b: &Ops, x: Tensor) -> Result<Tensor> {
    b.transpose(x, TOKENS as i64, WIDTH as i64)
}

/// The outputs, and the next state.
fn one(b: &Ops, [q, k, v, logs]: [Tensor; 4], state: Tensor) -> Result<Vec<Tensor>> {
    let decay = b.exp(b.narrow(logs, TOKENS, 0, 1)?)?;
    let state = b.add(b.mul(state, decay)?, b.matmul(turned(b, k)?, v)?)?;
    Ok(vec![b.matmul(q, state)?, state])
}

/// As attention. Each decay is summed on its own, since a difference of long sums loses its digits.
fn many(b: &Ops, [q, k, v, logs]: [Tensor; 4], state: Tensor) -> Result<Vec<Tensor>> {
    let length = b.size(v, TOKENS)?;
    let columns = b.range(&Size::ZERO, &length)?;
    let rows = b.unsqueeze(columns, 1)?;
    // What is left at each row's token of what each column's wrote.
    let sums = b.running_sum(b.choose(b.gt(rows, columns)?, logs, 0.0)?, TOKENS)?;
    let between = b.choose(b.ge(rows, columns)?, b.exp(sums)?, 0.0)?;
    let since_start = b.exp(b.add(b.narrow(sums, WIDTH, 0, 1)?, b.narrow(logs, TOKENS, 0, 1)?)?)?;
    let own = b.matmul(b.mul(b.matmul(q, turned(b, k)?)?, between)?, v)?;
    let outputs = b.add(own, b.mul(b.matmul(q, state)?, since_start)?)?;
    let last = |x| b.narrow(x, TOKENS, &length - 1, &length);
    let written = b.matmul(turned(b, k)?, b.mul(v, turned(b, last(between)?)?)?)?;
    Ok(vec![outputs, b.add(b.mul(state, last(since_start)?)?, written)?])
}
