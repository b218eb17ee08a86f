//! Computes sizes with the runtime's five integer nodes, each where it is first needed.

use foldhash::HashMap;
use indexmap::{IndexMap, IndexSet};

use crate::Result;
use crate::base::error::{ensure, internal, over_limit};
use crate::base::size::{Atom, Size, Symbol};
use crate::wire::{
    AddIntNode, FloorDivideIntNode, IntOrVid, ModIntNode, MultiplyIntNode, OpNode, SubtractIntNode,
    Tid, Vid,
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operator {
    Add,
    Subtract,
    Multiply,
    FloorDivide,
    Modulo,
}
use Operator::*;

/// A literal or a slot, in a form that can be a key.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Scalar {
    Literal(i64),
    Slot(Vid),
}

/// A slot that holds `scale * symbol + offset`.
#[derive(Clone, Copy)]
struct Definition {
    slot: Vid,
    scale: i64,
    offset: i64,
}

#[derive(Default)]
pub(super) struct Scalars {
    count: u32,
    symbols: HashMap<u32, Definition>,
    /// What has been computed on the way here, oldest first.
    sizes: IndexMap<Size, Scalar>,
    operations: IndexMap<(Operator, Scalar, Scalar), Vid>,
    /// The slot that each tensor was read into.
    reads: IndexMap<Tid, Vid>,
    checked: IndexSet<Size>,
}

/// What was known on entering a block.
pub(super) struct Scope(usize, usize, usize, usize);

impl Scalars {
    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn fresh(&mut self) -> Vid {
        self.count += 1;
        Vid(self.count - 1)
    }

    pub fn enter(&self) -> Scope {
        Scope(self.sizes.len(), self.operations.len(), self.reads.len(), self.checked.len())
    }

    /// Forgets what a block computed, since it may not have run.
    pub fn leave(&mut self, scope: Scope) {
        self.sizes.truncate(scope.0);
        self.operations.truncate(scope.1);
        self.reads.truncate(scope.2);
        self.checked.truncate(scope.3);
    }

    /// Notes that a truth holds from here on. Returns whether that is news.
    pub fn assume(&mut self, truth: &Size) -> bool {
        // Each layer of a model reads one position into a symbol of its own, so slots are compared.
        let in_slots = truth.substitute(&|symbol| {
            let Definition { slot, scale, offset } = *self.symbols.get(&symbol.id)?;
            let slot = Symbol { id: slot.0, min: i32::MIN.into(), max: i32::MAX.into() };
            Some((Size::from(slot) - offset).floor_div(scale))
        });
        in_slots.is_none_or(|truth| self.checked.insert(truth))
    }

    /// A slot for the caller to fill with a linear size, from which its symbol then follows.
    pub fn define(&mut self, size: &Size) -> Result<Vid> {
        let slot = self.fresh();
        self.define_in(slot, size)
    }

    /// As [`Scalars::define`] for the element of a tensor, or `None` if a slot holds that already.
    pub fn define_as_read(&mut self, x: Tid, size: &Size) -> Result<Option<Vid>> {
        if let Some(&slot) = self.reads.get(&x) {
            return self.define_in(slot, size).map(|_| None);
        }
        let slot = self.define(size)?;
        self.reads.insert(x, slot);
        Ok(Some(slot))
    }

    fn define_in(&mut self, slot: Vid, size: &Size) -> Result<Vid> {
        let (scale, symbol, offset) =
            size.as_linear().ok_or_else(|| internal!("{size} defines no symbol"))?;
        self.symbols.insert(symbol.id, Definition { slot, scale, offset });
        self.sizes.insert(size.clone(), Scalar::Slot(slot));
        Ok(slot)
    }

    pub fn operand(&mut self, size: &Size, chain: &mut Vec<OpNode>) -> Result<IntOrVid> {
        self.size(size, chain).and_then(to_operand)
    }

    pub fn in_slot(&mut self, size: &Size, chain: &mut Vec<OpNode>) -> Result<Vid> {
        match self.size(size, chain)? {
            Scalar::Slot(slot) => Ok(slot),
            literal => self.emit(Add, literal, Scalar::Literal(0), chain),
        }
    }

    fn size(&mut self, size: &Size, chain: &mut Vec<OpNode>) -> Result<Scalar> {
        if let Some(&known) = self.sizes.get(size) {
            return Ok(known);
        }
        let terms = size.terms();
        let (added, subtracted): (Vec<_>, Vec<_>) =
            terms.iter().partition(|term| term.coefficient > 0);
        let mut sum = Scalar::Literal(0);
        for (operator, terms) in [(Add, added), (Subtract, subtracted)] {
            for term in terms.into_iter().rev() {
                let mut product = Scalar::Literal(1);
                for atom in &term.factors {
                    let factor = self.atom(atom, chain)?;
                    product = self.apply(Multiply, product, factor, chain)?;
                }
                let magnitude = Scalar::Literal(term.coefficient.saturating_abs());
                product = self.apply(Multiply, product, magnitude, chain)?;
                sum = self.apply(operator, sum, product, chain)?;
            }
        }
        self.sizes.insert(size.clone(), sum);
        Ok(sum)
    }

    fn atom(&mut self, atom: &Atom, chain: &mut Vec<OpNode>) -> Result<Scalar> {
        match atom {
            Atom::Symbol(symbol) => {
                let undefined = || internal!("the size s{} is never defined", symbol.id);
                let Definition { slot, scale, offset } =
                    *self.symbols.get(&symbol.id).ok_or_else(undefined)?;
                let scaled =
                    self.apply(Subtract, Scalar::Slot(slot), Scalar::Literal(offset), chain)?;
                self.apply(FloorDivide, scaled, Scalar::Literal(scale), chain)
            }
            Atom::FloorDiv(a, b) | Atom::Mod(a, b) => {
                let operator = if matches!(atom, Atom::Mod(..)) { Modulo } else { FloorDivide };
                let (a, b) = (self.size(a, chain)?, self.size(b, chain)?);
                self.apply(operator, a, b, chain)
            }
            Atom::Overgrown { .. } => Err(over_limit!("{atom} cannot be computed")),
            Atom::NonNegative(a) => {
                let a = self.size(a, chain)?;
                let sign = self.sign(a, chain)?;
                self.apply(Add, sign, Scalar::Literal(1), chain)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let (a, b) = (self.size(a, chain)?, self.size(b, chain)?);
                let difference = self.apply(Subtract, a, b, chain)?;
                let sign = self.sign(difference, chain)?;
                let shortfall = self.apply(Multiply, difference, sign, chain)?;
                match atom {
                    Atom::Min(..) => self.apply(Subtract, b, shortfall, chain),
                    _ => self.apply(Add, a, shortfall, chain),
                }
            }
        }
    }

    /// -1 for a negative number and 0 for any other below 2^31 - 1: the runtime has no comparison.
    fn sign(&mut self, a: Scalar, chain: &mut Vec<OpNode>) -> Result<Scalar> {
        self.apply(FloorDivide, a, Scalar::Literal(i32::MAX.into()), chain)
    }

    fn apply(
        &mut self,
        operator: Operator,
        a: Scalar,
        b: Scalar,
        chain: &mut Vec<OpNode>,
    ) -> Result<Scalar> {
        Ok(match (operator, a, b) {
            (Add | Subtract, _, Scalar::Literal(0))
            | (Multiply | FloorDivide, _, Scalar::Literal(1)) => a,
            (Add, Scalar::Literal(0), _) | (Multiply, Scalar::Literal(1), _) => b,
            (Subtract, Scalar::Literal(a), Scalar::Literal(b)) => {
                Scalar::Literal(a.saturating_sub(b))
            }
            _ => Scalar::Slot(self.emit(operator, a, b, chain)?),
        })
    }

    fn emit(
        &mut self,
        operator: Operator,
        a: Scalar,
        b: Scalar,
        chain: &mut Vec<OpNode>,
    ) -> Result<Vid> {
        let key = (operator, a, b);
        if let Some(&known) = self.operations.get(&key) {
            return Ok(known);
        }
        let (a, b, out) = (to_operand(a)?, to_operand(b)?, self.fresh());
        chain.push(match operator {
            Add => AddIntNode { a, b, out }.into(),
            Subtract => SubtractIntNode { a, b, out }.into(),
            Multiply => MultiplyIntNode { a, b, out }.into(),
            FloorDivide => FloorDivideIntNode { a, b, out }.into(),
            Modulo => ModIntNode { a, b, out }.into(),
        });
        self.operations.insert(key, out);
        Ok(out)
    }
}

fn to_operand(scalar: Scalar) -> Result<IntOrVid> {
    match scalar {
        Scalar::Slot(slot) => Ok(IntOrVid::Vid(slot)),
        Scalar::Literal(value) => {
            ensure!(
                i32::try_from(value).is_ok(),
                over_limit!(
                    "arithmetic on sizes needs {value}, past the runtime's 32-bit integers"
                )
            );
            Ok(IntOrVid::Literal(value))
        }
    }
}
