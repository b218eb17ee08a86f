//! The runtime has no float64, so handlers build float32 in its place. What is constant is then
//! computed again in float64 and rounded once. Anything else stands only if it has a [`Fit`].

mod arithmetic;
mod constant;
mod fit;
mod rules;

use std::cell::RefCell;
use std::rc::Rc;

use foldhash::HashMap;

use self::constant::{Budget, Call, Constant, Operand, Way};
pub(in crate::ops) use self::fit::Fit;
use self::rules::{Question, short_name};
use super::Driver;
use crate::Error;
use crate::base::error::Setting;
use crate::front::graph::{Arg, Graph, Node, Recorded, ValueId};
use crate::ir::Role;
use crate::ops::FromValue;
use crate::ops::prelude::*;
use crate::weights::Weight;

pub(super) const FLOAT64_WARNING: &str =
    "as Compiler::narrow_float64 asks, the model's float64 values are computed in float32";

pub(in crate::ops) fn needs_float64() -> Error {
    unsupported!(
        "it computes in float64, which the MLX delegate lacks, and float32 could give another \
         result; compute it in float32 in the model, or use Compiler::narrow_float64 to accept that"
    )
}

pub(super) fn is_wide(dtype: DType) -> bool {
    dtype.on_device() != dtype
}

/// What is known of the values of a graph that has float64 in it.
pub(super) struct Float64<'a> {
    held: HashMap<ValueId, &'a Weight>,
    notes: RefCell<HashMap<ValueId, Note>>,
    budget: Budget,
}

#[derive(Clone)]
struct Note {
    /// As in PyTorch.
    dtype: DType,
    fit: Option<Fit>,
    constant: Option<Rc<Constant>>,
}

impl<'a> Float64<'a> {
    pub fn of(graph: &'a Graph) -> Option<Self> {
        let mut records = graph.values.iter().map(|value| &value.recorded);
        records.any(|it| matches!(it, Recorded::Tensor(record) if is_wide(record.dtype))).then(
            || {
                let held = graph.held().map(|(id, _, data)| (id, data)).collect();
                Self { held, notes: RefCell::default(), budget: Budget::default() }
            },
        )
    }
}

/// Follows one graph's values as its nodes are lowered.
#[derive(Clone, Copy)]
pub(super) struct Follower<'a> {
    driver: &'a Driver<'a>,
    known: &'a Float64<'a>,
}

impl Driver<'_> {
    pub(super) fn follower(&self) -> Option<Follower<'_>> {
        Some(Follower { driver: self, known: self.float64.as_ref()? })
    }

    /// Goes on in float32 where that is not proved right, if the user asked for it.
    pub(super) fn narrow(&self) -> Result<()> {
        ensure!(self.fallback.narrows_float64, needs_float64());
        self.cx.warn(Setting::NarrowFloat64.warning(FLOAT64_WARNING));
        Ok(())
    }

    /// A Python float that fills a tensor of integers is truncated, which shows its rounding.
    pub(super) fn admit_floats(&self, node: &Node, args: &Args, result: &Value) -> Result<()> {
        let is_rounded = |value: &Value| {
            matches!(value, Value::DynamicFloat(_)) && !self.floats.fit(value).is_exact
        };
        let gives_integers = || result.as_tensor().is_some_and(|x| !self.cx.dtype(x).is_float());
        match args.any(is_rounded) && gives_integers() && rules::keeps_values(node) {
            true => self.narrow(),
            false => Ok(()),
        }
    }
}

/// Whether it calls a function once, and gives its results.
fn is_wrapper(node: &Node) -> bool {
    let name = node.op.trim_start_matches("higher_order.");
    name.starts_with("wrap_with_") || rules::is_among(name, "invoke_subgraph hints_wrapper")
}

impl Follower<'_> {
    /// Tells a region what is known of its operands, which come last. A loop's may be anything.
    pub fn enter(self, node: &Node) {
        if is_wrapper(node) || &*node.op == "higher_order.cond" {
            let by_position = node.args.iter().filter(|(name, _)| name.parse::<usize>().is_ok());
            let operands: Vec<_> = by_position.flat_map(|(_, arg)| arg.items()).collect();
            for region in node.regions() {
                for (&param, operand) in region.params.iter().rev().zip(operands.iter().rev()) {
                    self.remember(param, self.note(operand));
                }
            }
        }
    }

    /// Folds, admits or refuses a node that has been lowered.
    pub fn settle(self, node: &Node) -> Result<()> {
        if let Some(region) = node.regions().next() {
            let results = region.results.iter().flat_map(Arg::items).filter(|_| is_wrapper(node));
            for (id, result) in node.results.iter().zip(results) {
                id.inspect(|&id| self.remember(id, self.note(result)));
            }
            return Ok(());
        }
        let name = short_name(&node.op);
        if rules::is_inquiry(name) {
            self.fold_item(node);
            return Ok(());
        }
        let is_wide = self.computes_in_float64(node);
        let way = match is_wide {
            false => Way::Narrow,
            true if rules::is_move(node) => Way::Bits,
            true => Way::Wide,
        };
        for (result, id) in node.results.iter().enumerate() {
            let Some(id) = *id else { continue };
            let Some(dtype) = self.result_dtype(id, is_wide) else { continue };
            let constant = self.constant(node, (result, id), dtype, way);
            let mut fit = None;
            if is_wide {
                fit = self.question(node, dtype).answer();
                if !fit.is_some_and(|fit| fit.is_exact || rules::keeps_values(node))
                    && let Some(constant) = &constant
                    && self.fold(id, constant)?
                {
                    fit = self.fit_of_constant(constant);
                }
                ensure!(fit.is_some(), needs_float64());
            }
            self.remember(id, Some(Note { dtype, fit, constant }));
        }
        // An assertion reads values and gives none.
        let is_decided = || self.operand_fits(node).iter().all(|(_, fit)| fit.is_exact);
        ensure!(!is_wide || !node.results.is_empty() || is_decided(), needs_float64());
        Ok(())
    }

    fn remember(self, id: ValueId, note: Option<Note>) {
        let mut notes = self.known.notes.borrow_mut();
        match note {
            Some(note) => notes.insert(id, note),
            None => notes.remove(&id),
        };
    }

    /// `None` unless it is a tensor.
    fn note(self, arg: &Arg) -> Option<Note> {
        let &Arg::Value(id) = arg else { return None };
        if let Some(note) = self.known.notes.borrow().get(&id) {
            return Some(note.clone());
        }
        let dtype = self.result_dtype(id, false)?;
        // A held tensor that some method writes has become a state.
        let is_stored = self.stand_in(id).is_some_and(|x| self.driver.cx.weight(x).is_some());
        let data = self.known.held.get(&id).filter(|_| is_stored);
        let note =
            Note { dtype, fit: None, constant: data.and_then(|data| Constant::stored(data)) };
        if note.constant.is_some() {
            self.remember(id, Some(note.clone()));
        }
        Some(note)
    }

    /// The tensor that a value is, or its real part.
    fn stand_in(self, id: ValueId) -> Option<Tensor> {
        match self.driver.argument(&Arg::Value(id)).ok()? {
            Value::Complex(parts) => parts[0].as_tensor(),
            value => value.as_tensor(),
        }
    }

    /// The functional form of an in-place op has no recorded type.
    fn result_dtype(self, id: ValueId, is_wide: bool) -> Option<DType> {
        let x = self.stand_in(id)?;
        let is_complex = matches!(self.driver.argument(&Arg::Value(id)), Ok(Value::Complex(_)));
        Some(self.driver.recorded_dtype(id).unwrap_or(match self.driver.cx.dtype(x) {
            _ if is_complex && is_wide => DType::Complex128,
            _ if is_complex => DType::Complex64,
            dtype if dtype.is_float() && is_wide => DType::F64,
            dtype => dtype,
        }))
    }

    /// Not if PyTorch itself narrows the operands first, as it does for a narrower floating result,
    /// and for a 0-d tensor beside a floating one that has axes.
    fn computes_in_float64(self, node: &Node) -> bool {
        let is_floating = |dtype: DType| dtype.is_float() || dtype.is_complex();
        let results = node.results.iter().flatten();
        let recorded: Vec<_> = results.filter_map(|&id| self.driver.recorded_dtype(id)).collect();
        if recorded.iter().any(|&dtype| is_floating(dtype)) {
            return recorded.into_iter().any(is_wide);
        }
        let name = short_name(&node.op);
        let (mut has_wide, mut has_narrow) = ([false; 2], false);
        for (arg_name, arg) in &node.args {
            for item in arg.items() {
                let (Some(note), &Arg::Value(id)) = (self.note(item), item) else { continue };
                let has_axes = self.stand_in(id).is_some_and(|x| self.driver.cx.rank(x) > 0);
                // An op that writes in place gives the type of what it writes.
                if !recorded.is_empty() && rules::is_template(name, arg_name) {
                    continue;
                }
                has_wide[usize::from(has_axes)] |= is_wide(note.dtype);
                has_narrow |= has_axes && is_floating(note.dtype) && !is_wide(note.dtype);
            }
        }
        has_wide[1] || has_wide[0] && !has_narrow
    }

    fn question(self, node: &Node, result: DType) -> Question<'_> {
        let mut notes = node.args.iter().filter_map(|(_, arg)| self.note(arg));
        let count = match node.arg("self") {
            Some(&Arg::Value(id)) => self.stand_in(id).map(|x| self.driver.cx.numel(x)),
            _ => None,
        };
        Question {
            node,
            operands: self.operand_fits(node),
            count: count.map_or(1.0, |count| count.upper_bound() as f64),
            is_complex: result.is_complex() || notes.any(|note| note.dtype.is_complex()),
            gives_floats: is_wide(result),
        }
    }

    fn operand_fits(self, node: &Node) -> Vec<(&str, Fit)> {
        let name = short_name(&node.op);
        let operands = node.args.iter().filter(|(arg, _)| rules::is_operand(name, arg));
        // The bounds of a slice are no values.
        let operands =
            operands.filter(|(arg, _)| name == "arange" || !rules::is_among(arg, "start end step"));
        let fit = |arg: &Arg| Fit::of_any(arg.items().into_iter().map(|item| self.fit(item)));
        operands.map(|(name, arg)| (&**name, fit(arg))).collect()
    }

    /// How well float32 holds a tensor or a number.
    pub fn fit(self, arg: &Arg) -> Fit {
        let Some(Note { dtype, fit, constant }) = self.note(arg) else {
            let value = self.driver.argument(arg).unwrap_or(Value::None);
            return self.driver.floats.fit(&value);
        };
        let of_values = || self.fit_of_constant(constant.as_ref()?);
        let known = if is_wide(dtype) { fit.or_else(of_values) } else { of_values() };
        // What follows a refused node is not refused for that reason.
        let is_refused = !self.driver.refusals.borrow().is_empty();
        known.unwrap_or(match is_wide(dtype) && !is_refused {
            true => Fit::ROUNDED,
            false => Fit::of_dtype(dtype),
        })
    }

    fn fit_of_constant(self, constant: &Constant) -> Option<Fit> {
        Some(Fit::of_any(constant.values(&self.known.budget)?.into_iter().map(Fit::of_number)))
    }

    fn constant(
        self,
        node: &Node,
        (result, id): (usize, ValueId),
        dtype: DType,
        way: Way,
    ) -> Option<Rc<Constant>> {
        let name = short_name(&node.op);
        let is_pure = node.op.starts_with("aten.") || name == "inplace.result";
        (is_pure && (!dtype.is_complex() || name == "polar")).then_some(())?;
        let read =
            node.args.iter().filter(|(arg, _)| way != Way::Wide || !rules::is_template(name, arg));
        let args = read.map(|(name, arg)| Some((name.clone(), self.operand(arg)?)));
        let call = Call { op: node.op.clone(), args: args.collect::<Option<_>>()?, result, way };
        Constant::computed(dtype, self.driver.cx.shape(self.stand_in(id)?), call)
    }

    fn operand(self, arg: &Arg) -> Option<Operand> {
        match (arg, self.note(arg)) {
            (Arg::List(items), _) => items
                .iter()
                .map(|item| self.operand(item))
                .collect::<Option<_>>()
                .map(Operand::List),
            (_, Some(note)) => {
                note.constant.filter(|_| !note.dtype.is_complex()).map(Operand::Tensor)
            }
            _ => self.driver.argument(arg).ok().map(Operand::Plain),
        }
    }

    /// Puts the constant, rounded, in place of what the handler built, if it can be computed.
    fn fold(self, id: ValueId, constant: &Constant) -> Result<bool> {
        let Some(array) = constant.array(&self.known.budget) else { return Ok(false) };
        let corner = |whole: &Value| {
            let mut x = Tensor::from_value(whole)?;
            for (axis, size) in constant.shape.iter().enumerate() {
                x = self.driver.cx.slice(x, axis, 0, size)?;
            }
            Ok::<_, Error>(Value::from(x))
        };
        let data = Weight::from_array(array.clone());
        let value = match self.driver.constant("table", &data, Role::Table)? {
            Value::Complex(parts) => Value::complex(corner(&parts[0])?, corner(&parts[1])?),
            whole => corner(&whole)?,
        };
        self.driver.set(id, self.driver.reconcile(id, value)?);
        Ok(true)
    }

    /// The element of a float64 constant is a Python float with all its digits.
    fn fold_item(self, node: &Node) {
        let is_item = rules::is_among(short_name(&node.op), "item _local_scalar_dense");
        if let (true, &[Some(id)]) = (is_item, &*node.results)
            && let Some(Note { dtype: DType::F64, constant: Some(constant), .. }) =
                node.arg("self").and_then(|arg| self.note(arg))
            && let Some(&[number]) = constant.values(&self.known.budget).as_deref()
        {
            self.driver.set(id, number.into());
        }
    }
}
