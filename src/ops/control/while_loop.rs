//! `torch.while_loop`, up to a bound that its counter proves or the user gives.

use std::sync::Arc;

use super::{pack, site, unpack};
use crate::front::graph::{Arg, DEFAULT_BOUND, Node, Region, split_overload};
use crate::ops::prelude::*;
use crate::wire::{FloatOrVid, OpNode};

/// A step for which the host waits takes at least microseconds.
const MAX_STEPS: i64 = 1 << 24;

pub(super) fn lower(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    let (condition, body): (Arc<Region>, Arc<Region>) = (args.get("0")?, args.get("1")?);
    let (carried, shared): (Vec<Value>, Vec<Value>) = (args.get("2")?, args.or("3", Vec::new())?);
    let operands = [&carried[..], &shared].concat();
    let counter = Counter { cx, condition: &condition, body: &body, operands: &operands };
    let proved = condition.results.first().and_then(|result| counter.steps(result));
    let bound = proved.filter(|&steps| steps <= MAX_STEPS).unwrap_or_else(|| {
        let bound = cx.settings.default_bound.unwrap_or(DEFAULT_BOUND).clamp(0, MAX_STEPS);
        if cx.settings.default_bound.is_none() {
            cx.warn(format!(
                "a while_loop is limited to {bound} steps; set another limit with \
                 Compiler::default_bound"
            ));
        }
        bound
    });
    let run = |region, values: &[Tensor]| {
        pack(
            cx,
            &site(args)?.run(region, [unpack(cx, &carried, values)?, shared.clone()].concat())?,
        )
    };
    let holds = |values: &[Tensor]| {
        run(&condition, values)?.pop().ok_or_else(|| invalid!("the condition gives nothing"))
    };
    let (last, is_unfinished) =
        cx.repeat_while(&bound.into(), &pack(cx, &carried)?, &holds, &|values| run(&body, values))?;
    if proved != Some(bound) {
        // The program holds this text, and a runtime prints it as it is.
        let overrun = format!(
            "a while_loop needs over {bound} steps; compile with a greater --default-bound"
        );
        cx.check_value(cx.not(is_unfinished)?, &overrun)?;
    }
    unpack(cx, &carried, &last)
}

/// Looks for `i < limit` in the condition, and `i + step` in the body.
struct Counter<'a> {
    cx: &'a Cx,
    condition: &'a Region,
    body: &'a Region,
    operands: &'a [Value],
}

/// The op that makes a value, without its module and overload, and its first two arguments.
fn maker<'a>(region: &'a Region, value: &Arg) -> Option<(&'a str, &'a Arg, &'a Arg)> {
    let Arg::Value(id) = value else { return None };
    let Node { op, args, .. } =
        region.nodes.iter().find(|node| node.results.contains(&Some(*id)))?;
    let [(_, first), (_, second)] = &args[..] else { return None };
    Some((
        split_overload(op).0.strip_prefix("aten.").or(op.strip_prefix("operator."))?,
        first,
        second,
    ))
}

fn position(region: &Region, value: &Arg) -> Option<usize> {
    region.params.iter().position(|param| matches!(value, Arg::Value(id) if id == param))
}

impl Counter<'_> {
    fn steps(&self, truth: &Arg) -> Option<i64> {
        let (op, left, right) = maker(self.condition, truth)?;
        if matches!(op, "logical_and" | "bitwise_and" | "__and__" | "and_") {
            return [left, right].into_iter().filter_map(|part| self.steps(part)).min();
        }
        let index = position(self.condition, left)?;
        let ("add", counter, &Arg::Int(step @ 1..)) =
            maker(self.body, self.body.results.get(index)?)?
        else {
            return None;
        };
        let past = match op {
            "lt" => self.limit(right)?,
            "le" => self.limit(right)?.checked_add(1)?,
            _ => return None,
        };
        let room = past.checked_sub(self.least(self.operands.get(index)?)?)?.max(0);
        // A counter that wrapped around would go on.
        let stays_exact = past.checked_add(step)? <= MAX_STEPS;
        (position(self.body, counter)? == index && stays_exact).then(|| (room + step - 1) / step)
    }

    /// The most that a number is which no step changes.
    fn limit(&self, value: &Arg) -> Option<i64> {
        if let Arg::Int(number) = value {
            return Some(*number);
        }
        let index = position(self.condition, value).filter(|&at| at >= self.body.results.len())?;
        match self.operands.get(index)? {
            Value::Int(size) => Some(size.upper_bound()),
            other => self.least(other),
        }
    }

    fn least(&self, value: &Value) -> Option<i64> {
        let x = match value {
            Value::Int(size) => return Some(size.bounds().0),
            other => other
                .as_tensor()
                .filter(|&x| matches!(self.cx.dtype(x), DType::I32 | DType::I64))?,
        };
        let number = match self.cx.node(x).as_deref() {
            Some(OpNode::Full(n)) if let FloatOrVid::Literal(number) = n.v => number,
            Some(OpNode::BroadcastTo(n)) => self.cx.program().number(n.x)?,
            _ => self.cx.program().number(x)?,
        };
        Some(number as i64)
    }
}
