//! Higher-order ops: branches, scans, loops, and the regions that only wrap other ops.

mod while_loop;

use std::cell::OnceCell;
use std::sync::Arc;

use super::driver::Site;
use super::prelude::*;
use crate::front::graph::Region;

pub(super) fn register(ops: &mut Registry) {
    ops.add("higher_order", "cond", cond);
    ops.add("higher_order", "scan", scan);
    ops.add("higher_order", "while_loop", while_loop::lower);
    ops.add("higher_order", "map_impl", map);
    ops.add("higher_order", "associative_scan", associative_scan);
    ops.add("higher_order", "wrap_with_set_grad_enabled", |_, args| inline(args, 1, 2));
    ops.add("higher_order", "invoke_subgraph", |_, args| inline(args, 0, 2));
    ops.add("higher_order", "hints_wrapper", |_, args| inline(args, 0, 1));
    ops.add("higher_order", "wrap_with_autocast", |_, args| {
        site(args)?.with_autocast(args.get("2")?, || inline(args, 4, 5))
    });
}

fn site<'a>(args: &Args<'a>) -> Result<Site<'a>> {
    args.site.ok_or_else(|| unsupported!("only an exported program can hold it"))
}

/// Runs the function at one position on the arguments from another on. The rest are settings that
/// leave the results as they are.
fn inline(args: &Args, function: usize, first_operand: usize) -> Result<Vec<Value>> {
    let is_operand = |name: &str| name.parse().is_ok_and(|at: usize| at >= first_operand);
    let operands = args.all().into_iter().filter(|(name, _)| is_operand(name));
    let region: Arc<Region> = args.get(&function.to_string())?;
    site(args)?.run(&region, operands.flat_map(|(_, value)| value.flatten()).collect())
}

fn cond(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    let operands: Vec<Value> = args.or("3", Vec::new())?;
    let kinds = OnceCell::new();
    let run = |function| {
        let results = site(args)?.run(&*args.get::<Arc<Region>>(function)?, operands.clone())?;
        kinds.get_or_init(|| results.clone());
        pack(cx, &results)
    };
    let results = cx.branch(args.value("0")?, || run("1"), || run("2"))?;
    unpack(cx, &kinds.into_inner().unwrap_or_default(), &results)
}

fn scan(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    ensure!(
        !matches!(args.opt("3")?, Some(Value::Int(_))),
        unsupported!("this form of scan is from an old PyTorch; export again with 2.8 or later")
    );
    steps(cx, args, &args.get::<Vec<Value>>("1")?, &args.get::<Vec<Value>>("2")?, "3")
}

fn map(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    steps(cx, args, &[], &args.get::<Vec<Value>>("1")?, "2")
}

/// Scans the op's function along axis 0. `shared` names the operands that every step gets.
fn steps(
    cx: &Cx,
    args: &Args,
    initial: &[Value],
    sequences: &[Value],
    shared: &str,
) -> Result<Vec<Value>> {
    let mut kinds = Vec::new();
    let (carried, outputs) =
        cx.scan(0, &pack(cx, initial)?, &pack(cx, sequences)?, |carried, rows| {
            let operands = [unpack(cx, initial, carried)?, unpack(cx, sequences, rows)?].concat();
            kinds = step(args, operands, shared)?;
            let parts = kinds.split_at_checked(initial.len());
            let (next, outputs) = parts.ok_or_else(|| invalid!("a step drops a carried value"))?;
            Ok((pack(cx, next)?, pack(cx, outputs)?))
        })?;
    unpack(cx, &kinds, &[carried, outputs].concat())
}

fn step(args: &Args, mut operands: Vec<Value>, shared: &str) -> Result<Vec<Value>> {
    operands.extend(args.or(shared, Vec::new())?);
    site(args)?.run(&*args.get::<Arc<Region>>("0")?, operands)
}

/// Combines from first to last. There is no neutral element, so the first row stands as it is.
fn associative_scan(cx: &Cx, args: &Args) -> Result<Vec<Value>> {
    let kinds: Vec<Value> = args.get("1")?;
    let mut sequences = pack(cx, &kinds)?;
    let initial = sequences.iter().map(|&x| cx.select(x, 0, 0)).collect::<Result<Vec<_>>>()?;
    let first = sequences.first().ok_or_else(|| invalid!("there is nothing to scan"))?;
    sequences.insert(0, cx.eq(cx.iota(cx.size(*first, 0), DType::I32)?, 0)?);
    let (_, outputs) = cx.scan(0, &initial, &sequences, |so_far, rows| {
        let (is_first, rows) = (rows[0], &rows[1..]);
        let operands = [unpack(cx, &kinds, so_far)?, unpack(cx, &kinds, rows)?].concat();
        let combined = pack(cx, &step(args, operands, "2")?)?;
        let next = rows.iter().zip(combined).map(|(&row, x)| cx.choose(is_first, row, x));
        let next = next.collect::<Result<Vec<_>>>()?;
        Ok((next.clone(), next))
    })?;
    unpack(cx, &kinds, &outputs)
}

/// Values as the tensors that can leave a region.
fn pack(cx: &Cx, values: &[Value]) -> Result<Vec<Tensor>> {
    let mut tensors = Vec::new();
    for value in values {
        match value {
            Value::None => {}
            Value::Complex(parts) => tensors.extend(pack(cx, &**parts)?),
            other => tensors.push(cx.to_tensor(other)?),
        }
    }
    Ok(tensors)
}

/// Undoes [`pack`], giving values of the same kinds as `kinds`.
fn unpack(cx: &Cx, kinds: &[Value], tensors: &[Tensor]) -> Result<Vec<Value>> {
    let mut tensors = tensors.iter().copied();
    let mut next = || tensors.next().ok_or_else(|| invalid!("a result is missing"));
    let restore = |kind: &Value| {
        Ok(match kind {
            Value::None => Value::None,
            Value::Complex(_) => Value::complex(next()?, next()?),
            Value::Bool(_) => Value::Bool(cx.item(next()?, 0, 1)?),
            Value::Int(_) => Value::Int(cx.item(next()?, i64::MIN, i64::MAX)?),
            Value::Float(_) | Value::DynamicFloat(_) => Value::DynamicFloat(next()?),
            _ => Value::Tensor(next()?),
        })
    };
    kinds.iter().map(restore).collect()
}
