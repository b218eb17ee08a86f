//! Integers that are known only during a call, and checks on them.

use std::collections::HashSet;

use crate::ir::{Def, Input, Inst, Type};
use crate::ops::prelude::*;
use crate::size::Symbol;

/// The greatest magnitude of an integer read from a tensor or passed by the caller. The difference
/// of two still fits the runtime's 32 bits.
pub(crate) const MAX_INT: i64 = (1 << 30) - 1;

impl Cx {
    /// Fails the call unless the truth value holds, or the compile if it never does.
    pub fn check(&self, truth: Size, what: impl std::fmt::Display) -> Result<()> {
        ensure!(truth != 0, invalid!("{what} holds on no call"));
        if !truth.known_ne(0) {
            self.program_mut().body.push(Inst::Check(truth));
        }
        Ok(())
    }

    /// Fails the call unless a symbol that was just defined lies within its bounds.
    pub fn check_bounds(&self, symbol: Symbol) -> Result<()> {
        // Proofs trust a symbol's bounds, so the check is made on a twin that has none.
        let twin = Size::from(Symbol { min: i32::MIN.into(), max: i32::MAX.into(), ..symbol });
        self.check(twin.is_ge(symbol.min) * twin.is_le(symbol.max), "a size's range")
    }

    pub fn new_symbol(&self, min: i64, max: i64) -> Symbol {
        self.program_mut().new_symbol(min.max(-MAX_INT), max.min(MAX_INT))
    }

    /// Reads the one element of an integer or bool tensor, which stalls the GPU. The caller knows
    /// that it lies within the bounds.
    pub fn read_int(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        let size = Size::from(self.new_symbol(min, max));
        if size.fixed().is_none() {
            let (x, out) = (self.cast(x, DType::I32)?, self.program_mut().intern(size.clone()));
            self.emit_all(node!(ItemIntNode { x, out }))?;
        }
        Ok(size)
    }

    /// As [`Cx::read_int`], but the call fails if the element lies outside the bounds.
    pub fn item(&self, x: Tensor, min: i64, max: i64) -> Result<Size> {
        let (least, greatest) = self.dtype(x).integer_range();
        let (min, max) = (min.max(least).max(-MAX_INT), max.min(greatest).min(MAX_INT));
        ensure!(min <= max, invalid!("no {} lies in the range recorded for it", self.dtype(x)));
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
        self.check_bounds(symbol)?;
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
    pub fn add_integer_input(&self, min: i64, max: i64) -> Result<Size> {
        let x = self.add_input(Type::new(DType::I64, Shape::new()), &mut HashSet::new())?;
        self.item(x, min, max)
    }

    /// Has a tensor's axis define the one symbol of a linear size.
    pub fn measure(&self, x: Tensor, axis: usize, size: Size) -> Result<()> {
        let out = self.program_mut().intern(size);
        self.emit_all(node!(SymSizeNode { a: x, dim: axis as i32, out })).map(drop)
    }

    /// Adds a tensor to the method's inputs. Its sizes may use the `defined` symbols, and each
    /// axis may define one more. A call with other sizes fails.
    pub fn add_input(&self, ty: Type, defined: &mut HashSet<Symbol>) -> Result<Tensor> {
        ty.dtype.code()?;
        let x = self.program_mut().add_value(ty.clone(), Def::Input);
        self.program_mut().inputs.push(Input::Tensor(x));
        for (axis, size) in
            ty.shape.into_iter().enumerate().filter(|(_, size)| size.fixed().is_none())
        {
            if let Some((_, symbol, _)) =
                size.as_linear().filter(|(_, symbol, _)| !defined.contains(symbol))
            {
                self.measure(x, axis, size.clone())?;
                self.check_bounds(symbol)?;
                defined.insert(symbol);
                if size.as_linear().is_some_and(|(scale, ..)| scale == 1) {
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
            self.check(actual.is_eq(size), "an input's shape")?;
        }
        Ok(x)
    }
}
