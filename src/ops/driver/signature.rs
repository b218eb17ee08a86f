//! Turns a graph's inputs and outputs into the program's.

use std::collections::HashSet;

use super::Driver;
use crate::base::error::{Setting, Within};
use crate::base::size::Symbol;
use crate::front::graph::{self, DEFAULT_BOUND, Guard, Recorded, ValueId};
use crate::ir::{Input, Literal, Output, Role, Type};
use crate::ops::cx::MAX_INT;
use crate::ops::prelude::*;

impl Driver<'_> {
    pub(super) fn bind_inputs(&self) -> Result<()> {
        let mut defined = HashSet::new();
        self.graph.inputs.iter().try_for_each(|input| self.bind_input(input, &mut defined))
    }

    pub(super) fn bind_input(
        &self,
        input: &graph::Input,
        defined: &mut HashSet<Symbol>,
    ) -> Result<()> {
        match input {
            graph::Input::User(id) => {
                let value = self.user_input(*id, defined);
                self.set(*id, value.within(|| format!("input {:?}", self.graph.value(*id).name))?);
            }
            graph::Input::Frozen(arg) => {
                let literal = literal(&self.argument(arg)?).within(|| "an input")?;
                self.cx.program_mut().inputs.push(Input::Fixed(literal));
            }
            graph::Input::Held { value, .. } | graph::Input::Subclass { value, .. }
                if !self.liveness.is_read(*value) => {}
            graph::Input::Held { value, name, data } => {
                let is_parameter = self.graph.parameters.contains(value);
                let role = if is_parameter { Role::Parameter } else { Role::Table };
                let constant = self.constant(name, data, role);
                self.set(*value, constant.within(|| format!("weight {name:?}"))?);
            }
            graph::Input::Subclass { value, name, class } => {
                self.bind_subclass(*value, (name.clone(), class.clone()))
                    .within(|| format!("weight {name:?}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn check_guards(&self) -> Result<()> {
        for Guard { truth, text } in &self.graph.guards {
            let truth = self.translate(truth).ok_or_else(|| {
                unsupported!("export's guard {text:?} reads a size that the inputs do not settle")
            })?;
            self.cx.check(truth, format_args!("the inputs break export's guard {text}"))?;
        }
        Ok(())
    }

    fn user_input(&self, id: ValueId, defined: &mut HashSet<Symbol>) -> Result<Value> {
        let name = &self.graph.value(id).name;
        let record = match &self.graph.value(id).recorded {
            Recorded::Tensor(record) => record,
            Recorded::Int(recorded) => return self.integer_input(name, recorded, defined),
            Recorded::Unknown => {
                return Err(unsupported!("only tensors and integers can be passed"));
            }
        };
        let shape = record.shape.iter().map(|size| Some(self.translate_freely(size.as_ref()?)));
        let shape: Option<Shape> = shape.collect();
        let shape =
            shape.ok_or_else(|| unsupported!("no integer expression describes its shape"))?;
        let x = self.cx.add_input(name, Type::new(record.dtype, shape), defined)?;
        let reads_all = self.cx.notes().language.is_some() && self.reads_past_first(id);
        self.cx.as_language_input(x, reads_all).map(Value::from)
    }

    /// Whether the graph may read more of a vector than its size and its first element.
    fn reads_past_first(&self, vector: ValueId) -> bool {
        let mut readers = self.graph.nodes.iter().filter(|node| {
            self.liveness.needs(node) && node.args.iter().any(|(_, arg)| arg.names(vector))
        });
        readers.any(|node| {
            let is = |name, wanted| matches!(node.arg(name), Some(graph::Arg::Int(own)) if *own == wanted);
            match graph::split_overload(&node.op).0.trim_end_matches("_copy") {
                "aten.sym_size" | "aten._assert_tensor_metadata" => false,
                "aten.select" => !is("index", 0),
                "aten.slice" => !is("end", 1),
                _ => true,
            }
        })
    }

    fn integer_input(
        &self,
        name: &str,
        recorded: &Size,
        defined: &mut HashSet<Symbol>,
    ) -> Result<Value> {
        let (min, max) = recorded.bounds();
        let passed = self.cx.add_integer_input(name, min, max)?;
        match self.translate(recorded) {
            Some(known) => {
                let expected = self.cx.in_terms_of_inputs(&known);
                self.cx.check(passed.is_eq(known), format_args!("{name} is not {expected}"))?
            }
            None => _ = self.reconcile_size(recorded, &passed),
        }
        defined.extend(passed.as_symbol());
        Ok(passed.into())
    }

    /// ExecuTorch plans memory for an output at its bounds, so a size that depends on data and has
    /// none gets the default.
    fn bounded(&self, mut x: Tensor, position: usize) -> Result<Tensor> {
        for (axis, size) in self.cx.shape(x).into_iter().enumerate() {
            let tighten = |symbol: Symbol| {
                let (min, max) = (symbol.min.max(-MAX_INT / 2), symbol.max.min(MAX_INT / 2));
                Some(if min <= max { Symbol { min, max, ..symbol } } else { symbol }.into())
            };
            let tighter = size.substitute(&tighten).map(|size| size.upper_bound());
            if size.fixed().is_some()
                || tighter == Some(size.upper_bound()) && size.upper_bound() < MAX_INT
            {
                continue;
            }
            let bound =
                self.cx.settings.default_bound.unwrap_or(DEFAULT_BOUND).max(size.bounds().0);
            self.cx.warn(Setting::DefaultBound.warning(format!(
                "the size depends on data and has no upper bound, so axis {axis} of output \
                 {position} is limited to {bound}; set another with Compiler::default_bound, or \
                 state one with torch._check"
            )));
            self.cx.check(
                size.is_le(bound),
                format_args!("output {position}: axis {axis} is over {bound}"),
            )?;
            x = self.cx.slice(x, axis, 0, size.at_most(bound))?;
        }
        Ok(x)
    }

    pub(super) fn bind_outputs(&self) -> Result<()> {
        for (position, output) in self.graph.outputs.iter().enumerate() {
            let output = match output {
                graph::Output::User(arg) => {
                    self.user_output(arg, position).within(|| format!("output {position}"))?
                }
                graph::Output::Update { .. } => continue,
            };
            self.cx.program_mut().outputs.push(output);
        }
        Ok(())
    }

    pub(super) fn user_output(&self, arg: &graph::Arg, position: usize) -> Result<Output> {
        if let graph::Arg::Value(id) = arg
            && let Some(record) = self.graph.record(*id)
        {
            record.dtype.code().within(|| format!("{:?}", self.graph.value(*id).name))?;
        }
        Ok(match self.argument(arg)? {
            Value::Tensor(x) => Output::Tensor(self.bounded(x, position)?),
            Value::Int(size) if size.fixed().is_none() => Output::Int(size),
            other => Output::Fixed(literal(&other)?),
        })
    }
}

fn literal(value: &Value) -> Result<Literal> {
    let literal = match value {
        Value::None => Some(Literal::None),
        Value::Bool(truth) => truth.fixed().map(|truth| Literal::Bool(truth != 0)),
        Value::Int(size) => size.fixed().map(Literal::Int),
        Value::Float(number) => Some(Literal::Float(*number)),
        Value::Str(text) => Some(Literal::Str(text.to_string())),
        _ => None,
    };
    literal
        .ok_or_else(|| unsupported!("the MLX delegate cannot pass {}; use a tensor", value.kind()))
}
