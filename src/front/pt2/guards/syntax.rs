//! Parses the Python in which export writes a guard, such as `(L['x'].size()[0] % 2) == 0`.

use std::ops::Range;

use super::inputs::{Inputs, Property, Step};
use crate::base::error::{Error, Result, ensure, invalid, over_limit, unsupported};
use crate::base::size::Size;

const MAX_DEPTH: usize = 100;
const MAX_BYTES: usize = 1 << 16;

#[derive(Clone)]
pub(super) enum Expr {
    /// Also a truth value.
    Int(Size),
    Float(f64),
    /// A function of two operands takes more from left to right.
    Apply(Function, Vec<Expr>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Function {
    Add,
    Multiply,
    Divide,
    FloorDivide,
    Modulo,
    Power,
    ShiftLeft,
    ShiftRight,
    BitAnd,
    BitOr,
    BitXor,
    Equal,
    Unequal,
    Less,
    AtMost,
    And,
    Or,
    Not,
    /// A condition, then the values where it holds and where it does not.
    Choose,
    Min,
    Max,
    Abs,
    Floor,
    Ceil,
    Truncate,
    Round,
    ToFloat,
    /// A position in [`MATH`].
    Math(usize),
}
use Function::*;

type OnFloat = fn(f64) -> f64;

pub(super) const MATH: [(&str, OnFloat); 13] = [
    ("sqrt", f64::sqrt),
    ("exp", f64::exp),
    ("log", f64::ln),
    ("log2", f64::log2),
    ("sin", f64::sin),
    ("cos", f64::cos),
    ("tan", f64::tan),
    ("sinh", f64::sinh),
    ("cosh", f64::cosh),
    ("tanh", f64::tanh),
    ("asin", f64::asin),
    ("acos", f64::acos),
    ("atan", f64::atan),
];

/// How tightly Python's operators bind.
const CHOICE: u8 = 0;
const NEGATION: u8 = 3;
const COMPARISON: u8 = 4;
const SIGN: u8 = 11;

/// A token comes before those that it starts with.
const OPERATORS: [(&str, u8, Function); 20] = [
    ("or", 1, Or),
    ("and", 2, And),
    ("<<", 8, ShiftLeft),
    (">>", 8, ShiftRight),
    ("==", COMPARISON, Equal),
    ("!=", COMPARISON, Unequal),
    ("<=", COMPARISON, AtMost),
    (">=", COMPARISON, AtMost),
    ("<", COMPARISON, Less),
    (">", COMPARISON, Less),
    ("|", 5, BitOr),
    ("^", 6, BitXor),
    ("&", 7, BitAnd),
    ("+", 9, Add),
    ("-", 9, Add),
    ("**", 12, Power),
    ("*", 10, Multiply),
    ("//", 10, FloorDivide),
    ("/", 10, Divide),
    ("%", 10, Modulo),
];

/// The guard, and its text with the inputs named as the method names them.
pub(super) fn parse(text: &str, inputs: &Inputs) -> Result<(Expr, String)> {
    ensure!(text.len() <= MAX_BYTES, over_limit!("it is over {MAX_BYTES} bytes long"));
    let mut parser = Parser { text, rest: text, inputs, names: Vec::new() };
    let guard = parser.expression(CHOICE, 0)?;
    ensure!(parser.rest.trim().is_empty(), parser.malformed());
    let (mut shown, mut copied) = (String::new(), 0);
    for (span, name) in &parser.names {
        shown.extend([&text[copied..span.start], name]);
        copied = span.end;
    }
    Ok((guard, shown + &text[copied..]))
}

struct Parser<'t> {
    text: &'t str,
    rest: &'t str,
    inputs: &'t Inputs<'t>,
    names: Vec<(Range<usize>, String)>,
}

impl Expr {
    pub fn visit(&self, visit: &mut dyn FnMut(&Expr)) {
        visit(self);
        if let Expr::Apply(_, operands) = self {
            operands.iter().for_each(|operand| operand.visit(visit));
        }
    }

    fn negative(self) -> Self {
        match self {
            Expr::Int(size) => Expr::Int(-size),
            Expr::Float(number) => Expr::Float(-number),
            other => Expr::Apply(Multiply, vec![Expr::Int((-1).into()), other]),
        }
    }
}

impl<'t> Parser<'t> {
    /// Reads operators that bind at least as tightly as `least`.
    fn expression(&mut self, least: u8, mut depth: usize) -> Result<Expr> {
        check_depth(depth)?;
        let mut left = self.operand(depth)?;
        let mut previous = None;
        while let Some((token, level, function)) = self.operator(least) {
            if level == COMPARISON {
                left = self.comparisons(left, (token, function), depth + 1)?;
                previous = None;
                continue;
            }
            let right =
                self.expression(if function == Power { SIGN } else { level + 1 }, depth + 1)?;
            let right = if token == "-" { right.negative() } else { right };
            match &mut left {
                // A long sum stays flat.
                Expr::Apply(_, operands) if previous == Some(function) => operands.push(right),
                _ => {
                    depth += 1;
                    check_depth(depth)?;
                    left = Expr::Apply(function, vec![left, right]);
                }
            }
            previous = Some(function);
        }
        if least == CHOICE && self.eat("if") {
            let condition = self.expression(CHOICE + 1, depth + 1)?;
            self.expect("else")?;
            left = Expr::Apply(Choose, vec![condition, left, self.expression(CHOICE, depth + 1)?]);
        }
        Ok(left)
    }

    fn operator(&mut self, least: u8) -> Option<(&'static str, u8, Function)> {
        let found = OPERATORS.into_iter().find(|(token, ..)| self.after(token).is_some());
        found.filter(|&(token, level, _)| level >= least && self.eat(token))
    }

    /// One comparison, or two as in `2 <= n < 8`. Longer chains would double the tree at each step.
    fn comparisons(&mut self, a: Expr, first: (&str, Function), depth: usize) -> Result<Expr> {
        let compare = |(token, function): (&str, Function), a, b| {
            Expr::Apply(function, if token.starts_with('>') { vec![b, a] } else { vec![a, b] })
        };
        let b = self.expression(COMPARISON + 1, depth)?;
        let Some((token, _, function)) = self.operator(COMPARISON) else {
            return Ok(compare(first, a, b));
        };
        let mut compares = false;
        b.visit(&mut |part| compares |= matches!(part, Expr::Apply(And, _)));
        let c = self.expression(COMPARISON + 1, depth)?;
        ensure!(!compares && self.operator(COMPARISON).is_none(), self.malformed());
        Ok(Expr::Apply(And, vec![compare(first, a, b.clone()), compare((token, function), b, c)]))
    }

    fn operand(&mut self, depth: usize) -> Result<Expr> {
        if self.eat("not") {
            return Ok(Expr::Apply(Not, vec![self.expression(NEGATION, depth + 1)?]));
        }
        if self.eat("-") {
            return Ok(self.expression(SIGN, depth + 1)?.negative());
        }
        if self.eat("(") {
            let inner = self.expression(CHOICE, depth + 1)?;
            return self.expect(")").map(|()| inner);
        }
        if self.rest.starts_with(|first: char| first.is_ascii_digit()) {
            return self.number();
        }
        let start = self.position();
        Ok(match self.take(|next| is_in_word(next) || next == '.') {
            "L" => self.input(start)?,
            "True" => Expr::Int(Size::ONE),
            "False" => Expr::Int(Size::ZERO),
            "inf" | "math.inf" => Expr::Float(f64::INFINITY),
            "nan" | "math.nan" => Expr::Float(f64::NAN),
            "math.pi" => Expr::Float(std::f64::consts::PI),
            "" => return Err(self.malformed()),
            name => self.call(name, depth)?,
        })
    }

    fn number(&mut self) -> Result<Expr> {
        let mut previous = ' ';
        let digits = self.take(|next| {
            let is_sign = matches!((previous, next), ('e' | 'E', '+' | '-'));
            previous = next;
            is_sign || next.is_ascii_digit() || matches!(next, '.' | 'e' | 'E')
        });
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            let whole = digits.parse::<i64>().map(|whole| Expr::Int(whole.into()));
            return whole.map_err(|_| over_limit!("an integer in it has over 64 bits"));
        }
        digits.parse().map(Expr::Float).map_err(|_| self.malformed())
    }

    fn call(&mut self, name: &str, depth: usize) -> Result<Expr> {
        let prefixes = ["math.", "torch.sym_", "torch._sym_"];
        let bare = prefixes.iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let (function, counts) = match bare {
            "min" => (Min, 2..=usize::MAX),
            "max" => (Max, 2..=usize::MAX),
            "abs" => (Abs, 1..=1),
            "floor" => (Floor, 1..=1),
            "ceil" => (Ceil, 1..=1),
            "trunc" | "int" => (Truncate, 1..=1),
            "round" => (Round, 1..=2),
            "float" => (ToFloat, 1..=1),
            "not" => (Not, 1..=1),
            "ite" => (Choose, 3..=3),
            _ => match MATH.iter().position(|(known, _)| *known == bare) {
                Some(position) => (Math(position), 1..=1),
                None => return Err(unsupported!("it uses an unknown name")),
            },
        };
        self.expect("(")?;
        let mut operands = vec![self.expression(CHOICE, depth + 1)?];
        while self.eat(",") {
            operands.push(self.expression(CHOICE, depth + 1)?);
        }
        ensure!(counts.contains(&operands.len()), self.malformed());
        self.expect(")").map(|()| Expr::Apply(function, operands))
    }

    /// What follows `L`: the way to an argument, then which of its numbers is meant.
    fn input(&mut self, start: usize) -> Result<Expr> {
        let (mut path, mut end) = (Vec::new(), self.position());
        let property = loop {
            if self.eat("[") {
                path.push(self.subscript()?);
            } else if self.eat(".") {
                let name = self.take(is_in_word);
                if self.eat("()") {
                    let property = self.property(name)?;
                    end = self.position();
                    break property;
                }
                path.push(Step::Key(name.into()));
            } else {
                break Property::Value;
            }
            end = self.position();
        };
        let (value, name) = self.inputs.read(&path, property)?;
        self.names.push((start..end, name));
        Ok(value)
    }

    fn property(&mut self, method: &str) -> Result<Property> {
        let of_axis = match method {
            "size" => Property::Size,
            "stride" => Property::Stride,
            "storage_offset" => return Ok(Property::Offset),
            _ => return Err(unsupported!("it calls an unknown method")),
        };
        self.expect("[")?;
        match self.subscript()? {
            Step::Index(axis @ 0..) => Ok(of_axis(axis as usize)),
            _ => Err(self.malformed()),
        }
    }

    /// What follows `[`.
    fn subscript(&mut self) -> Result<Step> {
        let step = match ['\'', '"'].into_iter().find(|&quote| self.rest.starts_with(quote)) {
            Some(quote) => Step::Key(self.string(quote)?),
            None => {
                let digits = self.take(|next| next.is_ascii_digit() || next == '-');
                Step::Index(digits.parse().map_err(|_| self.malformed())?)
            }
        };
        self.expect("]").map(|()| step)
    }

    fn string(&mut self, quote: char) -> Result<String> {
        let (mut characters, mut string) = (self.rest[1..].chars(), String::new());
        loop {
            string.push(match characters.next() {
                Some('\\') => match characters.next() {
                    Some('n') => '\n',
                    Some('t') => '\t',
                    Some(plain @ ('\\' | '\'' | '"')) => plain,
                    _ => return Err(self.malformed()),
                },
                Some(last) if last == quote => break,
                Some(other) => other,
                None => return Err(self.malformed()),
            });
        }
        self.rest = characters.as_str();
        Ok(string)
    }

    fn position(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn take(&mut self, mut belongs: impl FnMut(char) -> bool) -> &'t str {
        let end = self.rest.find(|next| !belongs(next)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at(end);
        self.rest = rest;
        taken
    }

    /// The text after the token, if that comes next and is not the start of a longer word.
    fn after(&self, token: &str) -> Option<&'t str> {
        let rest = self.rest.trim_start().strip_prefix(token)?;
        (!token.ends_with(is_in_word) || !rest.starts_with(is_in_word)).then_some(rest)
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.after(token).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) { Ok(()) } else { Err(self.malformed()) }
    }

    fn malformed(&self) -> Error {
        invalid!("it cannot be read past byte {}", self.position())
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn check_depth(depth: usize) -> Result<()> {
    ensure!(depth < MAX_DEPTH, over_limit!("it nests over {MAX_DEPTH} deep"));
    Ok(())
}
