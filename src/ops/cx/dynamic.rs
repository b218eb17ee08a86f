//! Integers that are known only during a call, and checks on them.

use std::collections::HashSet;
use std::fmt::{self, Display};

use crate::base::size::Symbol;
use crate::ir::kinds::is_view;
use crate::ir::{Def, Input, Inst, Type};
use crate::ops::prelude::*;

/// The greatest magnitude of an integer read from a tensor or passed by the caller. The difference
/// of two still fits the runtime's 32 bits.
pub(crate) const MAX_INT: i64 = (1 << 30) - 1;

/// A check's message is cut here. It may quote the user, and is stored in the program.
const MAX_MESSAGE_CHARACTERS: usize = 400;

/// How many instructions before an op export's assertions about it are looked for.
const MAX_LOOK_BACK: usize = 1000;

/// The bound that an integer has passed. It displays as `under 1` or `over 64`.
#[derive(Clone, Copy)]
pub(crate) enum Past {
    Least(i64),
    Greatest(i64),
}

impl Display for Past {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Past::Least(bound) => write!(f, "under {bound}"),
            Past::Greatest(bound) => write!(f, "over {bound}"),
        }
    }
}

/// The message goes to the runtime's log, where it must stay one line of plain text.
fn one_line(message: impl Display) -> String {
    let (message, mut line) = (message.to_string(), String::new());
    let mut characters = message.chars();
    for character in characters.by_ref().take(MAX_MESSAGE_CHARACTERS) {
        match character {
            ' '..='~' => line.push(character),
            _ => line.extend(character.escape_debug()),
        }
    }
    line + if characters.next().is_some() { "..." } else { "" }
}

/// Proofs trust a symbol's bounds, so those are checked on a copy that has none.
pub(crate) fn unbounded(symbol: Symbol) -> Size {
    Symbol { min: i32::MIN.into(), max: i32::MAX.into(), ..symbol }.into()
}

impl Cx {
    /// Fails the call unless the truth value holds, or the compile if it never does. `what` is the
    /// message, so it says what is then wrong: "the cache is full".
    pub fn check(&self, truth: Size, what: impl Display) -> Result<()> {
        ensure!(truth != 0, invalid!("every call would fail: {}", one_line(what)));
        if !truth.known_ne(0) {
            self.program_mut().body.push(Inst::Check(truth, one_line(what).into()));
        }
        Ok(())
    }

    /// Gives a better message to the checks so far that fail when `start + count` passes `limit`.
    /// Export asserts that itself, in its own symbols, before the op that knows what it means.
    pub fn explain_overrun(&self, start: &Size, count: &Size, limit: &Size, what: &str) {
        // Export bounds the start as if the count were at least 2.
        let bounded = start.as_symbol().filter(|symbol| limit.known_le(symbol.max + 2));
        let truths =
            [Some((start + count).is_le(limit)), bounded.map(|own| unbounded(own).is_le(own.max))];
        for inst in self.program_mut().body.iter_mut().rev().take(MAX_LOOK_BACK) {
            if let Inst::Check(truth, message) = inst
                && truths.iter().flatten().any(|explained| explained == truth)
            {
                *message = what.into();
            }
        }
    }

    /// Fails the call unless a symbol that was just defined lies within its bounds.
    fn check_bounds(&self, symbol: Symbol, what: impl Fn(Past) -> String) -> Result<()> {
        let value = unbounded(symbol);
        self.check(value.is_ge(symbol.min), what(Past::Least(symbol.min)))?;
        self.check(value.is_le(symbol.max), what(Past::Greatest(symbol.max)))
    }

    pub fn new_symbol(&self, min: i64, max: i64) -> Symbol {
        self.program_mut().new_symbol(min.max(-MAX_INT), max.min(MAX_INT))
    }

    /// Reads the one element of an integer or bool tensor, which stalls the GPU. The caller knows
    /// that it lies within the bounds.
    pub fn read_int(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        let size = Size::from(self.new_symbol(min, max));
        if size.fixed().is_none() {
            // The node reads the low word of an int64, which within these bounds is all of it.
            let x = if self.dtype(x) == DType::I64 { x } else { self.cast(x, DType::I32)? };
            let out = self.program_mut().intern(size.clone());
            self.emit_all(node!(ItemIntNode { x, out }))?;
        }
        Ok(size)
    }

    /// As [`Cx::read_int`], but the call fails if the element lies outside the bounds.
    pub fn item(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        self.item_or(x, min, max, |past| format!("{} is {past}", self.name_of_element(x)))
    }

    fn name_of_element(&self, x: Tensor) -> String {
        let program = self.program();
        let viewed = |&x: &Tensor| match program.def(x) {
            Def::Node(node) if is_view(node) => node.inputs().first().copied(),
            _ => None,
        };
        let source = std::iter::successors(Some(x), viewed).last().unwrap_or(x);
        match program.boundary.input_names.get(&source) {
            Some(name) if program.ty(source).shape.is_empty() => name.to_string(),
            Some(name) => format!("an element of {name}"),
            None => "an integer read from a tensor".into(),
        }
    }

    /// As [`Cx::item`], with a message for each bound.
    pub fn item_or(
        &self,
        x: Tensor,
        min: i64,
        max: i64,
        what: impl Fn(Past) -> String,
    ) -> Result<Size> {
        let (least, greatest) = self.dtype(x).integer_range();
        let (min, max) = (min.max(least).max(-MAX_INT), max.min(greatest).min(MAX_INT));
        ensure!(min <= max, invalid!("no {} lies in the range recorded for it", self.dtype(x)));
        if let Some(known) = self.element_of_range(x) {
            self.check(known.is_ge(min), what(Past::Least(min)))?;
            return self.check(known.is_le(max), what(Past::Greatest(max))).map(|()| known);
        }
        if (min, max) == (least, greatest) {
            return self.read_int(x, min, max);
        }
        // A value past 32 bits must not wrap into the range.
        let clipped = match self.dtype(x).size() {
            4.. => self.clamp(x, Some((min - 1).max(least).into()), Some((max + 1).into()))?,
            _ => x,
        };
        let read = self.read_int(clipped, i64::MIN, i64::MAX)?;
        let symbol = Symbol { min, max, ..read.as_symbol().expect("its bounds differ") };
        self.check_bounds(symbol, what)?;
        Ok(symbol.into())
    }

    /// As [`Cx::item`], also for a float that holds a whole number.
    pub fn item_of_any_type(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        if !self.dtype(x).is_float() {
            return self.item(x, min, max);
        }
        // NaN and large values have no defined conversion.
        let past = (MAX_INT + 1) as f64;
        let safe = self.choose(self.lt(self.abs(x)?, past)?, x, past)?;
        self.item(self.cast(safe, DType::I32)?, min, max)
    }

    /// Adds an integer to the method's inputs, as a 0-d int64 tensor: ExecuTorch refuses a plain
    /// integer that differs from the one in the file.
    pub fn add_integer_input(&self, name: &str, min: i64, max: i64) -> Result<Size> {
        let x = self.add_input(name, Type::new(DType::I64, Shape::new()), &mut HashSet::new())?;
        self.item(x, min, max)
    }

    /// Has a tensor's axis define the one symbol of a linear size.
    pub fn measure(&self, x: Tensor, axis: usize, size: Size) -> Result<()> {
        let out = self.program_mut().intern(size);
        self.emit_all(node!(SymSizeNode { a: x, dim: axis as i32, out })).map(drop)
    }

    /// Adds a tensor to the method's inputs. Its sizes may use the `defined` symbols, and each
    /// axis may define one more. A call with other sizes fails.
    pub fn add_input(&self, name: &str, ty: Type, defined: &mut HashSet<Symbol>) -> Result<Tensor> {
        ty.dtype.code()?;
        let x = self.program_mut().add_value(ty.clone(), Def::Input);
        self.program_mut().inputs.push(Input::Tensor(x));
        self.program_mut().boundary.input_names.insert(x, name.into());
        // ExecuTorch checks a fixed shape, but only the rank and element count of a dynamic one.
        if ty.shape.iter().all(|size| size.fixed().is_some()) {
            return Ok(x);
        }
        for (axis, size) in ty.shape.into_iter().enumerate() {
            let place = format!("{name}: axis {axis}");
            let fresh = size.as_linear().filter(|(_, symbol, _)| !defined.contains(symbol));
            if let Some((scale, symbol, offset)) = fresh {
                self.measure(x, axis, size.clone())?;
                self.check_bounds(symbol, |past| {
                    let (Past::Least(bound) | Past::Greatest(bound)) = past;
                    let bound = bound.saturating_mul(scale).saturating_add(offset);
                    match matches!(past, Past::Least(_)) == (scale > 0) {
                        true => format!("{place} is {}", Past::Least(bound)),
                        false => format!("{place} is {}", Past::Greatest(bound)),
                    }
                })?;
                defined.insert(symbol);
                if scale == 1 {
                    continue;
                }
            }
            let mut known = true;
            size.for_each_symbol(&mut |symbol| known &= defined.contains(&symbol));
            ensure!(
                known,
                unsupported!("the size {size} of axis {axis} follows from no earlier axis")
            );
            let actual = Size::from(self.new_symbol(0, MAX_INT));
            self.measure(x, axis, actual.clone())?;
            let expected = match fresh {
                Some((scale, _, 0)) => format!("a multiple of {scale}"),
                Some((scale, _, offset)) => format!("{offset} plus a multiple of {scale}"),
                None => self.in_terms_of_inputs(&size),
            };
            self.check(actual.is_eq(size), format_args!("{place} is not {expected}"))?;
        }
        Ok(x)
    }

    /// A size as the caller knows it: `5`, or `2*x.shape[0] + 1`.
    pub fn in_terms_of_inputs(&self, size: &Size) -> String {
        let program = self.program();
        size.with_names(&|symbol| {
            let mut inputs = program.inputs.iter();
            let found = inputs.find_map(|input| {
                let Input::Tensor(x) = input else { return None };
                let mut axes = program.ty(*x).shape.iter().enumerate();
                let (axis, (scale, _, offset)) = axes.find_map(|(axis, size)| {
                    Some((axis, size.as_linear().filter(|(_, own, _)| own.id == symbol.id)?))
                })?;
                let axis = format!("{}.shape[{axis}]", program.boundary.input_names.get(x)?);
                let shifted = if offset == 0 { axis } else { format!("({axis} - {offset})") };
                Some(if scale == 1 { shifted } else { format!("({shifted} // {scale})") })
            });
            found.unwrap_or_else(|| "?".into())
        })
    }
}
