//! Parses a pickle into a description of its objects. Nothing is imported, called or built.

use std::collections::HashMap;
use std::sync::Arc;

use crate::base::error::{Error, Result, ensure, invalid, over_limit, unsupported};

/// A state dictionary takes about 25 opcodes a tensor.
const MAX_OPCODES: usize = 4_000_000;

/// Objects refer to each other by position, so cycles and depth cost nothing here.
#[derive(Clone, Copy)]
pub(super) struct Id(u32);

pub(super) enum Object {
    None,
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Arc<str>),
    /// Bytes or a huge integer.
    Opaque,
    /// A tuple, list or set.
    Sequence(Vec<Id>),
    /// Keys and values in turn.
    Dict(Vec<Id>),
    /// A class or function, as `module.name`.
    Global(Arc<str>),
    /// A call that Python would make.
    Call {
        callee: Id,
        args: Id,
        /// What Python would then set on the instance.
        state: Option<Id>,
    },
    /// Something that is kept outside the pickle.
    Persistent(Id),
}

pub(super) struct Pickle {
    objects: Vec<Object>,
    pub root: Id,
}

impl std::ops::Index<Id> for Pickle {
    type Output = Object;
    fn index(&self, id: Id) -> &Object {
        &self.objects[id.0 as usize]
    }
}

impl Pickle {
    pub fn parse(mut bytes: &[u8]) -> Result<Self> {
        Self::parse_first(&mut bytes)
    }

    /// The ids of all that is kept outside it.
    pub fn persistent(&self) -> impl Iterator<Item = Id> {
        self.objects
            .iter()
            .filter_map(|it| if let Object::Persistent(id) = it { Some(*id) } else { None })
    }

    /// Leaves what follows it.
    pub fn parse_first(bytes: &mut &[u8]) -> Result<Self> {
        let mut machine = Machine { rest: bytes, joinable: 4 * bytes.len(), ..Machine::default() };
        for _ in 0..MAX_OPCODES {
            match machine.array()? {
                [b'.'] => {
                    *bytes = machine.rest;
                    return Ok(Self { root: machine.pop()?, objects: machine.objects });
                }
                [opcode] => machine.step(opcode)?,
            }
        }
        Err(over_limit!("the pickle has over {MAX_OPCODES} opcodes"))
    }
}

#[derive(Default)]
struct Machine<'b> {
    rest: &'b [u8],
    objects: Vec<Object>,
    stack: Vec<Id>,
    marks: Vec<usize>,
    memo: HashMap<u32, Id>,
    /// How many bytes of names may still be put together from remembered strings.
    joinable: usize,
}

fn malformed(cause: &str) -> Error {
    invalid!("the pickle is malformed: {cause}")
}

impl<'b> Machine<'b> {
    fn step(&mut self, opcode: u8) -> Result<()> {
        let object = match opcode {
            b'N' => Object::None,
            0x88 | 0x89 => Object::Bool(opcode == 0x88), // NEWTRUE, NEWFALSE
            b'K' => Object::Int(self.unsigned(1)? as i64),
            b'M' => Object::Int(self.unsigned(2)? as i64),
            b'J' => Object::Int(i32::from_le_bytes(self.array()?).into()),
            0x8a => long(self.counted(1)?), // LONG1
            b'G' => Object::Float(f64::from_be_bytes(self.array()?)),
            b'X' => self.string(4)?,
            0x8c => self.string(1)?, // SHORT_BINUNICODE
            b'C' | b'U' => self.counted(1).map(|_| Object::Opaque)?,
            b'B' | b'T' => self.counted(4).map(|_| Object::Opaque)?,
            b')' | b']' | 0x8f => Object::Sequence(Vec::new()), // and EMPTY_SET
            b't' | b'l' | 0x91 => Object::Sequence(self.pop_marked()?), // and FROZENSET
            0x85..=0x87 => Object::Sequence(self.pop_many((opcode - 0x84).into())?), // TUPLE1..3
            b'}' => Object::Dict(Vec::new()),
            b'c' => Object::Global(format!("{}.{}", self.line()?, self.line()?).into()),
            0x93 => self.stack_global()?,
            b'R' | 0x81 => self.call()?, // and NEWOBJ
            b'Q' => Object::Persistent(self.pop()?),
            _ => return self.rearrange(opcode),
        };
        self.stack.push(Id(self.objects.len() as u32));
        self.objects.push(object);
        Ok(())
    }

    /// The opcodes that make no object.
    fn rearrange(&mut self, opcode: u8) -> Result<()> {
        match opcode {
            0x80 => drop(self.take(1)?), // PROTO
            0x95 => drop(self.take(8)?), // FRAME
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'b' => {
                let (built, top) = (self.pop()?, self.top()?);
                if let Object::Call { state, .. } = &mut self.objects[top.0 as usize] {
                    *state = Some(built);
                }
            }
            b'1' => drop(self.pop_marked()?),
            b'q' | b'r' | 0x94 => {
                let key = match opcode {
                    0x94 => self.memo.len() as u64, // MEMOIZE
                    _ => self.unsigned(if opcode == b'q' { 1 } else { 4 })?,
                };
                self.memo.insert(key as u32, self.top()?);
            }
            b'h' | b'j' => {
                let key = self.unsigned(if opcode == b'h' { 1 } else { 4 })? as u32;
                self.stack
                    .push(*self.memo.get(&key).ok_or_else(|| malformed("a reference dangles"))?);
            }
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let added = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_marked()?,
                };
                let top = self.top()?;
                if let Object::Sequence(items) | Object::Dict(items) =
                    &mut self.objects[top.0 as usize]
                {
                    items.extend(added);
                }
            }
            _ => {
                return Err(unsupported!(
                    "the pickle uses opcode {opcode:#04x}, which tensors do not need"
                ));
            }
        }
        Ok(())
    }

    fn call(&mut self) -> Result<Object> {
        let (args, callee) = (self.pop()?, self.pop()?);
        Ok(match &self.objects[callee.0 as usize] {
            Object::Global(name) if &**name == "collections.OrderedDict" => {
                Object::Dict(Vec::new())
            }
            _ => Object::Call { callee, args, state: None },
        })
    }

    fn stack_global(&mut self) -> Result<Object> {
        let (name, module) = (self.pop()?, self.pop()?);
        let (Object::Str(module), Object::Str(name)) =
            (&self.objects[module.0 as usize], &self.objects[name.0 as usize])
        else {
            return Err(malformed("a class has no name"));
        };
        let left = self.joinable.checked_sub(module.len() + name.len());
        self.joinable =
            left.ok_or_else(|| over_limit!("the pickle repeats long names too often"))?;
        Ok(Object::Global(format!("{module}.{name}").into()))
    }

    fn top(&self) -> Result<Id> {
        self.stack.last().copied().ok_or_else(|| malformed("its stack is empty"))
    }

    fn pop(&mut self) -> Result<Id> {
        self.stack.pop().ok_or_else(|| malformed("its stack is empty"))
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Id>> {
        ensure!(count <= self.stack.len(), malformed("its stack is empty"));
        Ok(self.stack.split_off(self.stack.len() - count))
    }

    fn pop_marked(&mut self) -> Result<Vec<Id>> {
        let mark = self.marks.pop().filter(|&mark| mark <= self.stack.len());
        Ok(self.stack.split_off(mark.ok_or_else(|| malformed("a mark is missing"))?))
    }

    fn take(&mut self, count: usize) -> Result<&'b [u8]> {
        self.rest.split_off(..count).ok_or_else(|| malformed("it ends early"))
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        bytes.copy_from_slice(self.take(N)?);
        Ok(bytes)
    }

    fn unsigned(&mut self, width: usize) -> Result<u64> {
        Ok(self.take(width)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count.
    fn counted(&mut self, width: usize) -> Result<&'b [u8]> {
        let count = self.unsigned(width)?;
        self.take(count as usize)
    }

    fn string(&mut self, width: usize) -> Result<Object> {
        Ok(Object::Str(String::from_utf8_lossy(self.counted(width)?).into()))
    }

    fn line(&mut self) -> Result<std::borrow::Cow<'b, str>> {
        let end = self.rest.iter().position(|&byte| byte == b'\n').unwrap_or(self.rest.len());
        Ok(String::from_utf8_lossy(&self.take(end + 1)?[..end]))
    }
}

/// A little-endian integer in two's complement.
fn long(bytes: &[u8]) -> Object {
    if bytes.len() > 8 {
        return Object::Opaque;
    }
    let sign = if bytes.last().is_some_and(|&byte| byte >= 0x80) { -1 } else { 0 };
    Object::Int(bytes.iter().rev().fold(sign, |value, &byte| value << 8 | i64::from(byte)))
}
