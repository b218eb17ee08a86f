//! Python's floats have 64 bits and the runtime's 32, so `int(size * 0.7)` could come out one off.
//! A number that depends on bounded sizes is therefore worked out here, for each of their values.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::integer;
use crate::base::size::Symbol;
use crate::ops::cx::MAX_INT;
use crate::ops::driver::Fit;
use crate::ops::prelude::*;

/// A table this long is made wherever it improves on float32.
pub(super) const FEW_ENTRIES: i64 = 1 << 16;
/// One this long is made where nothing else is right. Two sizes at the default bound fit.
pub(super) const MAX_ENTRIES: i64 = 1 << 20;
const MAX_STEPS: usize = 64;

/// How Python computes a number from sizes.
#[derive(Clone)]
pub(super) enum Formula {
    Integer(Size),
    Float(f64),
    Step(fn(f64, f64) -> f64, Rc<[Formula; 2]>),
}

/// What is known of the floats of a graph, by the tensors that hold them rounded.
#[derive(Default)]
pub(crate) struct Floats(RefCell<HashMap<Tensor, (Fit, Option<Formula>)>>);

impl Floats {
    pub(super) fn describe(&self, x: Tensor, fit: Fit, formula: Option<Formula>) {
        self.0.borrow_mut().insert(x, (fit, formula));
    }

    /// How well float32 holds a number. A float with no description was read from such a tensor.
    pub(in crate::ops) fn fit(&self, value: &Value) -> Fit {
        match value {
            Value::Int(size) | Value::Bool(size) => Fit::of_integers(size.bounds()),
            Value::Float(number) => Fit::of_number(*number),
            Value::DynamicFloat(x) => self.0.borrow().get(x).map_or(Fit::EXACT, |known| known.0),
            Value::Complex(parts) => Fit::of_any(parts.iter().map(|part| self.fit(part))),
            _ => Fit::of_number(0.0),
        }
    }

    fn formula(&self, value: &Value) -> Option<Formula> {
        match value {
            Value::Float(number) => Some(Formula::Float(*number)),
            Value::DynamicFloat(x) => self.0.borrow().get(x)?.1.clone(),
            other => integer(other).cloned().map(Formula::Integer),
        }
    }
}

impl Formula {
    /// `compute` of two operands, if they depend on nothing but sizes.
    pub fn of(args: &Args, operands: [&Value; 2], compute: fn(f64, f64) -> f64) -> Option<Self> {
        let floats = args.site?.floats();
        let [a, b] = operands.map(|operand| floats.formula(operand));
        Some(Self::Step(compute, [a?, b?].into())).filter(|formula| formula.steps() <= MAX_STEPS)
    }

    fn steps(&self) -> usize {
        match self {
            Self::Step(_, operands) => 1 + operands.iter().map(Self::steps).sum::<usize>(),
            _ => 0,
        }
    }

    fn add_symbols(&self, symbols: &mut Vec<Symbol>) {
        match self {
            Self::Integer(size) => size.for_each_symbol(&mut |symbol| {
                if !symbols.contains(&symbol) {
                    symbols.push(symbol);
                }
            }),
            Self::Float(_) => {}
            Self::Step(_, operands) => operands.iter().for_each(|it| it.add_symbols(symbols)),
        }
    }

    fn at(&self, value_of: &impl Fn(Symbol) -> i64) -> Option<f64> {
        Some(match self {
            Self::Integer(size) => size.evaluate(value_of)? as f64,
            Self::Float(number) => *number,
            Self::Step(compute, operands) => {
                compute(operands[0].at(value_of)?, operands[1].at(value_of)?)
            }
        })
    }

    /// Its values, unless it has more than `most`.
    pub fn table(&self, most: i64) -> Option<Table> {
        let (mut symbols, mut strides, mut len) = (Vec::new(), Vec::new(), 1i64);
        self.add_symbols(&mut symbols);
        let mut position = Size::ZERO;
        for &symbol in &symbols {
            position = position + (Size::from(symbol) - symbol.min) * len;
            strides.push(len);
            len = len.checked_mul(symbol.max - symbol.min + 1).filter(|&len| len <= most)?;
        }
        let entry = |index: i64| {
            self.at(&|symbol| {
                let stride =
                    symbols.iter().position(|&own| own == symbol).map_or(1, |i| strides[i]);
                symbol.min + index / stride % (symbol.max - symbol.min + 1)
            })
        };
        Some(Table { position, entries: (0..len).map(entry).collect::<Option<_>>()? })
    }
}

/// What a number is on every possible call.
pub(super) struct Table {
    /// That of this call's entry.
    position: Size,
    entries: Vec<f64>,
}

impl Table {
    /// This call's entry, rounded once.
    pub fn float(&self, cx: &Cx) -> Result<(Tensor, Fit)> {
        let entries: Vec<f32> = self.entries.iter().map(|&entry| entry as f32).collect();
        let entry = cx.select(cx.constant(&[entries.len()], &entries)?, 0, &self.position)?;
        Ok((entry, Fit::of_any(self.entries.iter().copied().map(Fit::of_number))))
    }

    /// This call's entry in a table of whole numbers. One that is not an integer of the runtime's
    /// fails the call.
    pub fn integer(&self, cx: &Cx) -> Result<Size> {
        let whole = |entry: &f64| (entry.abs() <= MAX_INT as f64).then_some(*entry as i32);
        let usable = || self.entries.iter().filter_map(whole).map(i64::from);
        let (min, max) = (usable().min().unwrap_or(0), usable().max().unwrap_or(0));
        let entries: Vec<i32> =
            self.entries.iter().map(|entry| whole(entry).unwrap_or(i32::MAX)).collect();
        let entry = cx.select(cx.constant(&[entries.len()], &entries)?, 0, &self.position)?;
        match usable().count() == entries.len() {
            true => cx.read_int(entry, min, max),
            false => cx.item(entry, min, max),
        }
    }
}
