//! Reads a program's inputs and outputs, and so the whole of it.

use foldhash::HashMap;

use super::bounds::Sizes;
use super::convert::Converter;
use super::schema::{Argument, InputSpec, OutputSpec, Program};
use super::scope::Scope;
use super::torch_save::Stored;
use super::{ReadOptions, Weights, guards};
use crate::base::dtype::DType;
use crate::base::error::{Result, Setting, Within, ensure, invalid, unsupported};
use crate::base::size::Size;
use crate::front::graph::{Arg, Graph, Input, Output, Recorded, TensorRecord, ValueId};
use crate::weights::{Storage, Weight};

pub(super) fn read(
    program: &Program,
    json: (&Storage, &str),
    weights: &Weights,
    options: &ReadOptions,
) -> Result<Graph> {
    let (sizes, warning) = Sizes::new(program, options)?;
    let (mut converter, mut scope) =
        (Converter::new(json, sizes), Scope::new(&program.graph_module.graph));
    converter.graph.warnings.extend(warning.map(|it| Setting::DefaultBound.warning(it)));
    for spec in &program.graph_module.signature.input_specs {
        let input = define(&mut converter, &mut scope, spec, weights)?;
        converter.graph.inputs.push(input);
    }
    let input_count = converter.graph.values.len();
    converter.graph.nodes = converter.nodes(&mut scope)?;
    let mut reader = Reader { program, converter, scope, input_count };
    let outputs = reader.outputs()?;
    let mut graph = Graph { outputs, ..reader.converter.graph };
    guards::read(program, &mut graph)?;
    Ok(graph)
}

/// A program whose outputs are still to be read.
struct Reader<'p> {
    program: &'p Program<'p>,
    converter: Converter,
    scope: Scope<'p>,
    /// The inputs are the first values.
    input_count: usize,
}

impl<'p> Reader<'p> {
    fn outputs(&mut self) -> Result<Vec<Output>> {
        let module = &self.program.graph_module;
        let (results, specs) = (&module.graph.outputs, &module.signature.output_specs);
        ensure!(
            results.len() == specs.len(),
            invalid!("the graph has {} outputs and its signature {}", results.len(), specs.len())
        );
        let (held, mut outputs) = (self.held(), Vec::new());
        for (position, (result, spec)) in results.iter().zip(specs).enumerate() {
            outputs
                .extend(self.output(result, spec, &held).within(|| format!("output {position}"))?);
        }
        Ok(outputs)
    }

    /// By their names in the model.
    fn held(&self) -> HashMap<String, ValueId> {
        let held = self.converter.graph.inputs.iter().filter_map(|input| match input {
            Input::Held { value, name, .. } | Input::Subclass { value, name, .. } => {
                Some((name.clone(), *value))
            }
            Input::User(_) | Input::Frozen(_) => None,
        });
        held.collect()
    }

    fn output(
        &mut self,
        output: &'p Argument,
        spec: &OutputSpec,
        held: &HashMap<String, ValueId>,
    ) -> Result<Option<Output>> {
        let result = self.converter.argument(&self.scope, output)?;
        let (name, target) = match spec {
            OutputSpec::UserOutput(_) => return Ok(Some(Output::User(result))),
            OutputSpec::Token(_) => return Ok(None),
            OutputSpec::Gradient(_) => {
                return Err(unsupported!("this is a gradient; export the model for inference"));
            }
            OutputSpec::HeldMutation { name } => (&**name, held.get(&**name).copied()),
            OutputSpec::UserInputMutation { user_input_name: name } => {
                (&**name, self.scope.get(name).ok())
            }
        };
        let target = target.filter(|target| (target.0 as usize) < self.input_count);
        let target =
            target.ok_or_else(|| invalid!("it updates {name:?}, which is not an input"))?;
        let Arg::Value(value) = result else {
            return Err(invalid!("the new value of {name:?} is not a tensor"));
        };
        Ok(Some(Output::Update { target, value }))
    }
}

fn define(
    converter: &mut Converter,
    scope: &mut Scope,
    spec: &InputSpec,
    weights: &Weights,
) -> Result<Input> {
    Ok(match spec {
        InputSpec::UserInput { arg } | InputSpec::ConstantInput { value: arg } => {
            match (arg, arg.name()) {
                (Argument::AsTensor(_), Some(name)) => {
                    Input::User(converter.define_tensor(scope, name)?)
                }
                (_, Some(name)) => Input::User(converter.define_scalar(scope, name)?),
                (_, None) => Input::Frozen(converter.argument(scope, arg)?),
            }
        }
        InputSpec::Parameter { arg, name } | InputSpec::Held { arg, name } => {
            let value = converter.define_tensor(scope, &arg.name)?;
            if matches!(spec, InputSpec::Parameter { .. }) {
                converter.graph.parameters.insert(value);
            }
            match weights(name)? {
                Stored::Subclass(class) => Input::Subclass { value, name: name.to_string(), class },
                Stored::Plain(data) => {
                    check_stored(&converter.graph.value(value).recorded, &data)
                        .within(|| format!("{:?}", &**name))?;
                    Input::Held { value, name: name.to_string(), data }
                }
            }
        }
        // To PyTorch too, a token is an empty tensor.
        InputSpec::Token { arg } => {
            let record =
                TensorRecord { dtype: DType::F32, shape: vec![Some(Size::ZERO)], layout: None };
            let value =
                converter.define(scope, (*arg.name).into(), Recorded::Tensor(record.into()))?;
            let data =
                Weight::from_storage(Storage::in_memory(Vec::new()), DType::F32, &[0], &[1], 0)?;
            Input::Held { value, name: arg.name.to_string(), data }
        }
        InputSpec::CustomObj { custom_obj_name } => {
            return Err(super::custom_object(custom_obj_name));
        }
    })
}

fn check_stored(recorded: &Recorded, data: &Weight) -> Result<()> {
    let Recorded::Tensor(record) = recorded else { return Ok(()) };
    let TensorRecord { dtype, shape, .. } = &**record;
    let agrees = |(recorded, &stored): (&Option<Size>, &usize)| {
        recorded.as_ref().is_none_or(|recorded| !recorded.known_ne(stored))
    };
    ensure!(
        *dtype == data.dtype()
            && shape.len() == data.shape().len()
            && shape.iter().zip(data.shape()).all(agrees),
        invalid!(
            "it is stored as {} {:?}, but the graph takes {dtype} {:?}",
            data.dtype(),
            data.shape(),
            shape.iter().flatten().collect::<Vec<_>>()
        )
    );
    Ok(())
}
