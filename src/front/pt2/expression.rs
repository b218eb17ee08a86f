//! Turns sympy's `srepr` text, such as `Mul(Integer(2), Symbol('s0'))`, into a [`Size`].

use crate::base::error::{Result, ensure, invalid, over_limit};
use crate::base::size::{MAX_ATOMS, Size};

const MAX_DEPTH: usize = 200;
/// Past this a size counts as unknown, which keeps arithmetic on it cheap.
const MAX_TERMS: usize = 64;
/// The largest denominator tried for a floating-point scale.
pub(super) const MAX_DENOMINATOR: i64 = 1024;
/// How many sizes may be tried to show that a scale behaves as a fraction.
const MAX_TRIALS: i64 = 1 << 14;

/// The size that the text describes, or `None` if no integer expression does.
pub(super) fn parse(
    text: &str,
    symbol: &mut dyn FnMut(&str) -> Option<Size>,
) -> Result<Option<Size>> {
    let mut parser = Parser { rest: text, symbol };
    let value = parser.value(0)?;
    ensure!(parser.rest.trim().is_empty(), parser.malformed());
    Ok(value.integer())
}

#[derive(Clone)]
pub(super) enum Value<'t> {
    /// A number, or a truth value as 0 or 1.
    Exact(Fraction),
    /// A float that is near this fraction, and has the same floor and ceiling.
    Near(Fraction),
    /// A float constant that is no small multiple of a power of two.
    Float(f64),
    /// A value and the condition under which it applies.
    Case(Size, Size),
    Quoted(&'t str),
    Unknown,
}

#[derive(Clone)]
pub(super) struct Fraction {
    pub above: Size,
    pub below: Size,
}

impl From<Size> for Value<'_> {
    fn from(size: Size) -> Self {
        Self::Exact(Fraction { above: size, below: Size::ONE })
    }
}

impl Value<'_> {
    fn exact(&self) -> Option<&Fraction> {
        match self {
            Self::Exact(fraction) => Some(fraction),
            _ => None,
        }
    }

    pub fn integer(&self) -> Option<Size> {
        let Fraction { above, below } = self.exact()?;
        if *below == 1 {
            return Some(above.clone());
        }
        (above.modulo(below) == 0).then(|| above.floor_div(below))
    }

    pub fn float(value: f64) -> Self {
        let fraction = (0..=20).map(|bits| 1i64 << bits).find_map(|below| {
            let above = value * below as f64;
            (above.fract() == 0.0 && above.abs() < f64::from(1 << 22))
                .then(|| Fraction { above: (above as i64).into(), below: below.into() })
        });
        fraction.map_or(Self::Float(value), Self::Exact)
    }

    pub fn is_small(&self) -> bool {
        let small = |size: &Size| size.terms().len() <= MAX_TERMS && size.complexity() <= MAX_ATOMS;
        match self {
            Self::Exact(value) | Self::Near(value) => small(&value.above) && small(&value.below),
            _ => true,
        }
    }
}

struct Parser<'t, 's> {
    rest: &'t str,
    symbol: &'s mut dyn FnMut(&str) -> Option<Size>,
}

impl<'t> Parser<'t, '_> {
    fn value(&mut self, depth: usize) -> Result<Value<'t>> {
        ensure!(depth < MAX_DEPTH, over_limit!("a size expression nests over {MAX_DEPTH} deep"));
        if self.eat('\'') {
            let (quoted, rest) = self.rest.split_once('\'').ok_or_else(|| self.malformed())?;
            self.rest = rest;
            return Ok(Value::Quoted(quoted));
        }
        let end = self.rest.find(['(', ')', ',']).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        if !self.eat('(') {
            return Ok(match word.trim() {
                "true" | "True" => Size::ONE.into(),
                "false" | "False" => Size::ZERO.into(),
                word => word.parse::<i64>().map_or(Value::Unknown, |n| Size::from(n).into()),
            });
        }
        let mut operands = Vec::new();
        while !self.eat(')') {
            ensure!(operands.is_empty() || self.eat(','), self.malformed());
            ensure!(operands.len() < MAX_ATOMS, over_limit!("a size expression is too long"));
            operands.push(self.value(depth + 1)?);
        }
        let value = match (word, &operands[..]) {
            ("Symbol", [Value::Quoted(name), ..]) => (self.symbol)(name).map(Value::from),
            ("Float", [Value::Quoted(digits), ..]) => digits.parse().ok().map(Value::float),
            _ => apply(word, &operands),
        };
        Ok(value.filter(Value::is_small).unwrap_or(Value::Unknown))
    }

    fn eat(&mut self, expected: char) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    fn malformed(&self) -> crate::Error {
        invalid!(
            "a size expression is malformed at {:?}",
            self.rest.chars().take(20).collect::<String>()
        )
    }
}

pub(super) fn apply<'t>(function: &str, operands: &[Value<'t>]) -> Option<Value<'t>> {
    match (function, operands) {
        ("Integer" | "ToFloat" | "Identity", [value]) => Some(value.clone()),
        ("Add" | "Mul" | "Max" | "Min" | "And" | "Or", [first, rest @ ..]) => rest
            .iter()
            .try_fold(first.clone(), |a, b| combine(function, &a, b).filter(Value::is_small)),
        ("Rational", [a, b]) => Some(Value::Exact(a.exact()?.times(&b.exact()?.inverse()?)?)),
        ("IntTrueDiv" | "FloatTrueDiv", [a, Value::Float(b)]) => scale(a, 1.0 / b, &|n| n / b),
        ("IntTrueDiv" | "FloatTrueDiv", [a, b]) => {
            let quotient = a.exact()?.times(&b.exact()?.inverse()?)?;
            let is_exact = quotient.below.fixed().is_some_and(|below| below.count_ones() == 1);
            Some(if is_exact { Value::Exact(quotient) } else { Value::Near(quotient) })
        }
        ("Pow" | "PowByNatural" | "FloatPow", [base, exponent]) => {
            let exponent = exponent.integer()?.fixed().filter(|n| (-16..=16).contains(n))?;
            let base = if exponent < 0 { base.exact()?.inverse()? } else { base.exact()?.clone() };
            let one = Fraction { above: Size::ONE, below: Size::ONE };
            (0..exponent.abs()).try_fold(one, |power, _| power.times(&base)).map(Value::Exact)
        }
        ("floor" | "FloorToInt", [Value::Exact(x) | Value::Near(x)]) => {
            Some(x.above.floor_div(&x.below).into())
        }
        ("ceiling" | "CeilToInt", [Value::Exact(x) | Value::Near(x)]) => {
            Some(x.above.ceil_div(&x.below).into())
        }
        ("TruncToInt" | "TruncToFloat", [Value::Exact(x) | Value::Near(x)]) => {
            x.below.known_ge(0).then_some(())?;
            let (positive, negative) = (x.above.at_least(0), x.above.at_most(0));
            Some((positive.floor_div(&x.below) + negative.ceil_div(&x.below)).into())
        }
        ("RoundToInt", [Value::Exact(x)]) => {
            // Halves go to the even neighbour.
            let below = x.below.fixed().filter(|below| (1..1 << 30).contains(below))?;
            let raised = &x.above * 2 + below;
            let lands_on_odd = raised.modulo(4 * below).is_eq(2 * below);
            Some((raised.floor_div(2 * below) - lands_on_odd).into())
        }
        ("ExprCondPair", [value, when]) => Some(Value::Case(value.integer()?, when.integer()?)),
        ("Piecewise", [cases @ .., Value::Case(last, always)]) if *always == 1 => {
            cases.iter().rev().try_fold(last.clone().into(), |otherwise: Value, case| {
                let Value::Case(value, when) = case else { return None };
                Some(select(when, value, &otherwise.integer()?)?.into()).filter(Value::is_small)
            })
        }
        _ => {
            let operands: Option<Vec<Size>> = operands.iter().map(Value::integer).collect();
            apply_to_integers(function, &operands?).map(Value::from)
        }
    }
}

fn apply_to_integers(function: &str, operands: &[Size]) -> Option<Size> {
    let divides = matches!(function, "FloorDiv" | "CleanDiv" | "CeilDiv" | "Mod" | "PythonMod");
    Some(match (function, operands) {
        (_, [_, zero]) if divides && *zero == 0 => return None,
        ("FloorDiv" | "CleanDiv", [a, b]) => a.floor_div(b),
        ("CeilDiv", [a, b]) => a.ceil_div(b),
        ("Mod" | "PythonMod", [a, b]) => a.modulo(b),
        ("ModularIndexing", [a, b, c]) if *b != 0 && *c != 0 => a.floor_div(b).modulo(c),
        ("Abs", [a]) => a.at_least(-a),
        ("Not", [a]) => a.negated(),
        ("Equality", [a, b]) => a.is_eq(b),
        ("Unequality", [a, b]) => a.is_eq(b).negated(),
        ("GreaterThan", [a, b]) => a.is_ge(b),
        ("LessThan", [a, b]) => a.is_le(b),
        ("StrictGreaterThan", [a, b]) => a.is_le(b).negated(),
        ("StrictLessThan", [a, b]) => a.is_ge(b).negated(),
        ("Where", [when, a, b]) => select(when, a, b)?,
        _ => return None,
    })
}

fn combine<'t>(function: &str, a: &Value<'t>, b: &Value<'t>) -> Option<Value<'t>> {
    Some(match (function, a, b) {
        ("Mul", Value::Float(factor), other) | ("Mul", other, Value::Float(factor)) => {
            scale(other, *factor, &|n| n * factor)?
        }
        ("Mul", ..) => Value::Exact(a.exact()?.times(b.exact()?)?),
        ("Add", Value::Exact(a), Value::Exact(b)) => Value::Exact(Fraction {
            above: multiply(&a.above, &b.below)? + multiply(&b.above, &a.below)?,
            below: multiply(&a.below, &b.below)?,
        }),
        ("Max" | "Or", ..) => a.integer()?.at_least(b.integer()?).into(),
        ("Min" | "And", ..) => a.integer()?.at_most(b.integer()?).into(),
        _ => return None,
    })
}

/// Finds a fraction that rounds as `compute`, a scaling by about `factor`, does for every size.
///
/// Only where the fraction gives a whole number can the two differ: `0.29 * 100` is under 29.
fn scale<'t>(size: &Value, factor: f64, compute: &dyn Fn(f64) -> f64) -> Option<Value<'t>> {
    let size = size.integer()?;
    let (above, below) = (1..=MAX_DENOMINATOR).find_map(|below| {
        let above = (factor * below as f64).round();
        let is_close = (above / below as f64 - factor).abs() <= factor.abs() * 4.0 * f64::EPSILON;
        (is_close && above.abs() < f64::from(1 << 20)).then_some((above as i64, below))
    })?;
    let (first, last) = (size.bounds().0 / below, size.upper_bound() / below);
    (first > -MAX_TRIALS && last < MAX_TRIALS).then_some(())?;
    (first..=last)
        .all(|step| compute((step * below) as f64) == (step * above) as f64)
        .then(|| Value::Near(Fraction { above: size * above, below: below.into() }))
}

fn select(when: &Size, a: &Size, b: &Size) -> Option<Size> {
    Some(multiply(when, &(a - b))? + b)
}

/// The product, unless it is too long or a constant in it may have saturated.
pub(super) fn multiply(a: &Size, b: &Size) -> Option<Size> {
    (a.terms().len() * b.terms().len() <= MAX_TERMS).then_some(())?;
    let product = a * b;
    let fits = product.terms().iter().all(|term| term.coefficient.unsigned_abs() < 1 << 62);
    (fits && product.complexity() <= MAX_ATOMS).then_some(product)
}

impl Fraction {
    fn times(&self, other: &Self) -> Option<Self> {
        Some(Self {
            above: multiply(&self.above, &other.above)?,
            below: multiply(&self.below, &other.below)?,
        })
    }

    fn inverse(&self) -> Option<Self> {
        (self.above != 0).then(|| Self { above: self.below.clone(), below: self.above.clone() })
    }
}
