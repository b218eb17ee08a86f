//! Python's floats have 64 bits and the runtime's 32, so `int(size * 0.7)` could come out one off.
//! A number that depends on one bounded size is therefore worked out here, for each of its values.

use std::cell::RefCell;
use std::collections::HashMap;

use super::integer;
use crate::base::size::Symbol;
use crate::ops::cx::MAX_INT;
use crate::ops::prelude::*;

const MAX_ENTRIES: i64 = 1 << 16;

/// What a number is at each value of a symbol, from the least on.
#[derive(Clone)]
pub(super) struct Table {
    symbol: Symbol,
    entries: Vec<f64>,
}

/// The exact values of the floats of a graph, by the tensors that hold them rounded.
#[derive(Default)]
pub(crate) struct Tables(RefCell<HashMap<Tensor, Table>>);

impl Table {
    /// `compute` of two operands, if they depend on one symbol and on nothing else.
    pub fn of(
        args: &Args,
        operands: [&Value; 2],
        compute: impl Fn(f64, f64) -> f64,
    ) -> Option<Self> {
        let tables = args.site?.tables().0.borrow();
        let mut symbols = Vec::new();
        for operand in operands {
            match operand {
                Value::DynamicFloat(x) => symbols.push(tables.get(x)?.symbol),
                Value::Float(_) => {}
                other => integer(other)?.for_each_symbol(&mut |symbol| symbols.push(symbol)),
            }
        }
        symbols.dedup();
        let [symbol] = *symbols else { return None };
        (symbol.max - symbol.min < MAX_ENTRIES).then_some(())?;
        let at = |operand: &Value, value: i64| match operand {
            Value::DynamicFloat(x) => Some(tables[x].entries[(value - symbol.min) as usize]),
            Value::Float(number) => Some(*number),
            other => Some(integer(other)?.evaluate(|_| value)? as f64),
        };
        let entry = |value| Some(compute(at(operands[0], value)?, at(operands[1], value)?));
        Some(Self { symbol, entries: (symbol.min..=symbol.max).map(entry).collect::<Option<_>>()? })
    }

    /// Notes that the tensor holds these values, rounded.
    pub fn describe(self, args: &Args, x: Tensor) {
        args.site.inspect(|site| _ = site.tables().0.borrow_mut().insert(x, self));
    }

    /// This call's entry in a table of whole numbers. One that is not an integer of the runtime's
    /// fails the call.
    pub fn look_up(&self, cx: &Cx) -> Result<Size> {
        let whole = |entry: &f64| (entry.abs() <= MAX_INT as f64).then_some(*entry as i32);
        let usable = || self.entries.iter().filter_map(whole).map(i64::from);
        let (min, max) = (usable().min().unwrap_or(0), usable().max().unwrap_or(0));
        let entries: Vec<i32> =
            self.entries.iter().map(|entry| whole(entry).unwrap_or(i32::MAX)).collect();
        let table = cx.constant(&[entries.len()], &entries)?;
        let entry = cx.select(table, 0, Size::from(self.symbol) - self.symbol.min)?;
        match usable().count() == entries.len() {
            true => cx.read_int(entry, min, max),
            false => cx.item(entry, min, max),
        }
    }
}
