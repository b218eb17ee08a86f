//! Reads a program's inputs and outputs, and so the whole of it.

use std::sync::Arc;

use foldhash::HashMap;

use super::ReadOptions;
use super::bounds::Sizes;
use super::convert::{Converter, Scope};
use super::payload::Payloads;
use super::schema::{Argument, InputSpec, OutputSpec, Program};
use super::torch_save::Stored;
use crate::dtype::DType;
use crate::error::{Result, Within, ensure, invalid, unsupported};
use crate::graph::{Arg, Graph, Input, Output, Recorded, TensorRecord, ValueId};
use crate::size::Size;
use crate::weights::{Storage, Weight};

pub(super) fn read_program<'p>(
    program: &'p Program<'p>,
    text: &'p Arc<String>,
    payloads: Payloads,
    options: &ReadOptions,
) -> Result<Graph> {
    let (source, signature) = (&program.graph_module.graph, &program.graph_module.signature);
    let (sizes, warning) = Sizes::new(program, options)?;
    let converter = Converter::new(text, sizes);
    let mut reader =
        Reader { converter, scope: Scope::new(source), payloads, held: HashMap::default() };
    let inputs =
        signature.input_specs.iter().map(|spec| reader.input(spec)).collect::<Result<_>>()?;
    let input_count = reader.converter.graph.values.len();
    let nodes = reader.converter.nodes(&mut reader.scope)?;
    ensure!(
        source.outputs.len() == signature.output_specs.len(),
        invalid!(
            "the graph has {} outputs and its signature {}",
            source.outputs.len(),
            signature.output_specs.len()
        )
    );
    let mut outputs = Vec::new();
    for (position, (output, spec)) in source.outputs.iter().zip(&signature.output_specs).enumerate()
    {
        outputs.extend(
            reader.output(output, spec, input_count).within(|| format!("output {position}"))?,
        );
    }
    let warnings = warning.into_iter().collect();
    Ok(Graph { inputs, nodes, outputs, warnings, ..reader.converter.graph })
}

struct Reader<'p> {
    converter: Converter<'p>,
    scope: Scope<'p>,
    payloads: Payloads,
    /// By their names in the model.
    held: HashMap<&'p str, ValueId>,
}

impl<'p> Reader<'p> {
    fn input(&mut self, spec: &'p InputSpec) -> Result<Input> {
        let Self { converter, scope, .. } = self;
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
                self.held.insert(name, value);
                let name = name.to_string();
                if matches!(spec, InputSpec::Parameter { .. }) {
                    converter.graph.parameters.push(name.as_str().into());
                }
                match self.payloads.get(&name)? {
                    Stored::Subclass(class) => Input::Subclass { value, name, class },
                    Stored::Plain(data) => {
                        check_stored(&converter.graph.value(value).recorded, &data)
                            .within(|| format!("{name:?}"))?;
                        Input::Held { value, name, data }
                    }
                }
            }
            // To PyTorch too, a token is an empty tensor.
            InputSpec::Token { arg } => {
                let record =
                    TensorRecord { dtype: DType::F32, shape: vec![Some(Size::ZERO)], layout: None };
                let value = converter.define(scope, &arg.name, Recorded::Tensor(record.into()))?;
                let data = Weight::from_storage(
                    Storage::in_memory(Vec::new()),
                    DType::F32,
                    &[0],
                    &[1],
                    0,
                )?;
                Input::Held { value, name: arg.name.to_string(), data }
            }
            InputSpec::CustomObj { custom_obj_name } => {
                return Err(super::custom_object(custom_obj_name));
            }
        })
    }

    /// The inputs are the first `input_count` values.
    fn output(
        &mut self,
        output: &'p Argument,
        spec: &OutputSpec,
        input_count: usize,
    ) -> Result<Option<Output>> {
        let result = self.converter.argument(&self.scope, output)?;
        let (name, target) = match spec {
            OutputSpec::UserOutput(_) => return Ok(Some(Output::User(result))),
            OutputSpec::Token(_) => return Ok(None),
            OutputSpec::Gradient(_) => {
                return Err(unsupported!("this is a gradient; export the model for inference"));
            }
            OutputSpec::HeldMutation { name } => (&**name, self.held.get(&**name).copied()),
            OutputSpec::UserInputMutation { user_input_name: name } => {
                (&**name, self.scope.get(name).ok())
            }
        };
        let target = target.filter(|target| (target.0 as usize) < input_count);
        let target =
            target.ok_or_else(|| invalid!("it updates {name:?}, which is not an input"))?;
        let Arg::Value(value) = result else {
            return Err(invalid!("the new value of {name:?} is not a tensor"));
        };
        Ok(Some(Output::Update { target, value }))
    }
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
