//! Turns a graph's inputs and outputs into the program's.

use super::Driver;
use crate::error::Within;
use crate::graph::{self, Recorded, ValueId};
use crate::ir::{Input, Literal, Output, Type};
use crate::ops::prelude::*;
use crate::size::Symbol;

impl Driver<'_> {
    pub(super) fn bind_inputs(&self) -> Result<()> {
        let mut defined = Vec::new();
        for input in &self.graph.inputs {
            match input {
                graph::Input::User(id) => {
                    let value = self.user_input(*id, &mut defined);
                    self.set(
                        *id,
                        value.within(|| format!("input {:?}", self.graph.value(*id).name))?,
                    );
                }
                graph::Input::Frozen(arg) => {
                    let literal = literal(&self.argument(arg)?).within(|| "an input")?;
                    self.cx.program_mut().inputs.push(Input::Fixed(literal));
                }
                graph::Input::Held { value, .. } | graph::Input::Subclass { value, .. }
                    if !self.liveness.is_read(*value) => {}
                graph::Input::Held { value, name, data } => {
                    data.dtype().code().within(|| format!("weight {name:?}"))?;
                    let constant =
                        self.cx.program_mut().add_constant(name.as_str().into(), data.clone());
                    self.set(*value, constant.into());
                }
                graph::Input::Subclass { name, class, .. } => {
                    return Err(unsupported!("the weight {name:?} is a {}", class.class));
                }
            }
        }
        Ok(())
    }

    fn user_input(&self, id: ValueId, defined: &mut Vec<Symbol>) -> Result<Value> {
        let Recorded::Tensor(record) = &self.graph.value(id).recorded else {
            return Err(unsupported!("only tensors can be passed"));
        };
        let shape = record.shape.iter().map(|size| Some(self.translate_freely(size.as_ref()?)));
        let shape: Option<Shape> = shape.collect();
        let shape =
            shape.ok_or_else(|| unsupported!("no integer expression describes its shape"))?;
        self.cx.add_input(Type::new(record.dtype, shape), defined).map(Value::from)
    }

    pub(super) fn bind_outputs(&self) -> Result<()> {
        for (position, output) in self.graph.outputs.iter().enumerate() {
            let output = match output {
                graph::Output::User(arg) => {
                    self.user_output(arg).within(|| format!("output {position}"))?
                }
                graph::Output::Update { target, .. } => {
                    return Err(unsupported!(
                        "the program writes {:?}",
                        self.graph.value(*target).name
                    ));
                }
            };
            self.cx.program_mut().outputs.push(output);
        }
        Ok(())
    }

    fn user_output(&self, arg: &graph::Arg) -> Result<Output> {
        if let graph::Arg::Value(id) = arg
            && let Recorded::Tensor(record) = &self.graph.value(*id).recorded
        {
            record.dtype.code().within(|| format!("{:?}", self.graph.value(*id).name))?;
        }
        Ok(match self.argument(arg)? {
            Value::Tensor(x) => Output::Tensor(x),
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
