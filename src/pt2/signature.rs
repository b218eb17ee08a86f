//! Reads a program's inputs and outputs, and so the whole of it.

use std::cell::OnceCell;

use foldhash::HashMap;

use super::bounds::Sizes;
use super::convert::Converter;
use super::payload::Payloads;
use super::schema::{Argument, InputSpec, OutputSpec, Program};
use super::scope::Scope;
use super::torch_save::Stored;
use super::{ReadOptions, guards};
use crate::dtype::DType;
use crate::error::{Result, Within, ensure, invalid, unsupported};
use crate::graph::{Arg, Graph, Input, Node, Output, Recorded, TensorRecord, ValueId};
use crate::size::Size;
use crate::weights::{Storage, Weight};

/// A program whose inputs are defined, so that its nodes can be converted.
pub(super) struct Reader<'p> {
    program: &'p Program<'p>,
    pub converter: Converter,
    pub scope: Scope<'p>,
    inputs: Vec<Defined<'p>>,
    /// The inputs are the first values.
    input_count: usize,
}

enum Defined<'p> {
    Ready(Input),
    /// The data comes last, since another thread may still be listing it.
    Held {
        value: ValueId,
        name: &'p str,
    },
}

impl<'p> Reader<'p> {
    pub fn new(program: &'p Program<'p>, json: &Storage, options: &ReadOptions) -> Result<Self> {
        let (sizes, warning) = Sizes::new(program, options)?;
        let mut converter = Converter::new(json, sizes);
        let mut scope = Scope::new(&program.graph_module.graph);
        converter.graph.warnings.extend(warning);
        converter.graph.values.reserve(scope.source.tensor_values.len());
        let specs = program.graph_module.signature.input_specs.iter();
        let inputs =
            specs.map(|spec| define(&mut converter, &mut scope, spec)).collect::<Result<_>>()?;
        let input_count = converter.graph.values.len();
        Ok(Self { program, converter, scope, inputs, input_count })
    }

    pub fn finish(mut self, nodes: Vec<Node>, payloads: &Payloads) -> Result<Graph> {
        let outputs = self.outputs()?;
        let graph = self.converter.graph;
        let with_data = |defined| match defined {
            Defined::Ready(input) => Ok(input),
            Defined::Held { value, name } => Ok(match payloads.get(name)? {
                Stored::Subclass(class) => Input::Subclass { value, name: name.into(), class },
                Stored::Plain(data) => {
                    check_stored(&graph.value(value).recorded, &data)
                        .within(|| format!("{name:?}"))?;
                    Input::Held { value, name: name.into(), data }
                }
            }),
        };
        let inputs = self.inputs.into_iter().map(with_data).collect::<Result<_>>()?;
        let mut graph = Graph { inputs, nodes, outputs, ..graph };
        guards::read(self.program, &mut graph);
        Ok(graph)
    }

    fn outputs(&mut self) -> Result<Vec<Output>> {
        let module = &self.program.graph_module;
        let (results, specs) = (&module.graph.outputs, &module.signature.output_specs);
        ensure!(
            results.len() == specs.len(),
            invalid!("the graph has {} outputs and its signature {}", results.len(), specs.len())
        );
        let (held, mut outputs) = (OnceCell::new(), Vec::new());
        for (position, (result, spec)) in results.iter().zip(specs).enumerate() {
            outputs
                .extend(self.output(result, spec, &held).within(|| format!("output {position}"))?);
        }
        Ok(outputs)
    }

    /// By their names in the model.
    fn held(&self) -> HashMap<&'p str, ValueId> {
        let held = self.inputs.iter().filter_map(|defined| match *defined {
            Defined::Held { value, name } => Some((name, value)),
            Defined::Ready(_) => None,
        });
        held.collect()
    }

    fn output(
        &mut self,
        output: &'p Argument,
        spec: &OutputSpec,
        held: &OnceCell<HashMap<&'p str, ValueId>>,
    ) -> Result<Option<Output>> {
        let result = self.converter.argument(&self.scope, output)?;
        let (name, target) = match spec {
            OutputSpec::UserOutput(_) => return Ok(Some(Output::User(result))),
            OutputSpec::Token(_) => return Ok(None),
            OutputSpec::Gradient(_) => {
                return Err(unsupported!("this is a gradient; export the model for inference"));
            }
            OutputSpec::HeldMutation { name } => {
                (&**name, held.get_or_init(|| self.held()).get(&**name).copied())
            }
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

fn define<'p>(
    converter: &mut Converter,
    scope: &mut Scope,
    spec: &'p InputSpec,
) -> Result<Defined<'p>> {
    Ok(Defined::Ready(match spec {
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
            return Ok(Defined::Held { value, name });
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
    }))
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
