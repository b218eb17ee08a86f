//! Calls a program's methods by the names of their inputs.

use std::path::Path;

use crate::base::error::{ensure, invalid, unsupported};
use crate::tools::inspect::Value;
use crate::{Array, Inspection, Interpreter, Result};

const TEXT_INPUTS: [&str; 4] = ["input_ids", "attention_mask", "token_type_ids", "prompt_length"];
const IMAGE_INPUTS: [&str; 1] = ["pixel_values"];

pub(super) struct Program {
    inspection: Inspection,
    interpreter: Interpreter,
}

/// A method that takes texts, or images.
pub(super) struct Tower {
    method: String,
    inputs: Vec<Port>,
    /// The last axis of its first output.
    pub width: Option<usize>,
}

struct Port {
    name: String,
    dtype: String,
    least: Vec<usize>,
    most: Vec<usize>,
}

impl Program {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { inspection: Inspection::open(path)?, interpreter: Interpreter::open(path)? })
    }

    /// The texts that a constant method gives, or none if the program lacks it.
    pub fn texts(&self, method: &str) -> Vec<String> {
        self.interpreter.texts(method)
    }

    pub fn number(&mut self, method: &str) -> Result<Option<f64>> {
        let Some(_) = self.inspection.method(method) else { return Ok(None) };
        let outputs = self.interpreter.run(method, &[])?;
        Ok(outputs.first().map(Array::to_f64).transpose()?.and_then(|all| all.first().copied()))
    }

    /// That for texts and that for images, of which it has at least one.
    pub fn towers(&self) -> Result<[Option<Tower>; 2]> {
        let mut towers = [None, None];
        for name in ["forward", "encode_text", "encode_image"] {
            let Some(method) = self.inspection.method(name) else { continue };
            let inputs = Vec::from_iter(method.inputs.iter().filter_map(Port::of));
            let names = Vec::from_iter(inputs.iter().map(|input| &*input.name));
            let fits = |known: &&[&str]| {
                names.contains(&known[0]) && names.iter().all(|name| known.contains(name))
            };
            let kind =
                [&TEXT_INPUTS[..], &IMAGE_INPUTS].iter().position(fits).ok_or_else(|| {
                    unsupported!(
                        "its method {name:?} takes {names:?}, and only {TEXT_INPUTS:?} or \
                     {IMAGE_INPUTS:?} can be made of texts or images; call it with `aten-mlx run`"
                    )
                })?;
            let width = method.outputs.iter().find_map(Port::of).and_then(|mut it| it.most.pop());
            towers[kind] = Some(Tower { method: name.into(), inputs, width });
        }
        ensure!(
            towers.iter().any(Option::is_some),
            invalid!("it has none of the methods forward, encode_text and encode_image")
        );
        Ok(towers)
    }

    /// The first output for one text or image, as rows. `input` gives each input without its batch.
    pub fn call(
        &mut self,
        tower: &Tower,
        rank: usize,
        input: impl Fn(&str) -> Result<Array>,
    ) -> Result<Vec<Vec<f64>>> {
        let inputs = tower.inputs.iter().map(|port| port.batch_of(input(&port.name)?));
        let outputs = self.interpreter.run(&tower.method, &inputs.collect::<Result<Vec<_>>>()?)?;
        let output = outputs.first().ok_or_else(|| invalid!("the model gives nothing"))?;
        let (shape, values) = (output.shape(), output.to_f64()?);
        ensure!(
            shape.len() == rank && !values.is_empty(),
            unsupported!("the model gives {shape:?}, where its task has {rank} axes")
        );
        ensure!(values.iter().all(|x| x.is_finite()), invalid!("the model gives NaN or infinity"));
        Ok(values[..values.len() / shape[0]].chunks(shape[rank - 1]).map(Vec::from).collect())
    }
}

impl Tower {
    /// The fewest and the most tokens in a call.
    pub fn lengths(&self) -> [usize; 2] {
        let tokens = self.inputs.iter().find(|input| input.name == TEXT_INPUTS[0]);
        let lengths = tokens.and_then(|it| Some([*it.least.get(1)?, *it.most.get(1)?]));
        lengths.unwrap_or([1, usize::MAX])
    }

    pub fn takes(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| input.name == name)
    }
}

impl Port {
    fn of(value: &Value) -> Option<Self> {
        let Value::Tensor { name, dtype, least_sizes, sizes, .. } = value else { return None };
        let counts = |sizes: &[i32]| sizes.iter().map(|&size| size.max(1) as usize).collect();
        Some(Self {
            name: name.clone().unwrap_or_default(),
            dtype: dtype.clone(),
            least: counts(least_sizes.as_ref().unwrap_or(sizes)),
            most: counts(sizes),
        })
    }

    /// An export may want a batch of more than one, or narrower integers.
    fn batch_of(&self, mut one: Array) -> Result<Array> {
        if let Ok(numbers) = one.to_vec::<i64>() {
            let numbers = numbers.into_iter();
            one = match &*self.dtype {
                "int32" => {
                    Array::from_slice(one.shape(), &Vec::from_iter(numbers.map(|n| n as i32)))?
                }
                "bool" => Array::from_slice(one.shape(), &Vec::from_iter(numbers.map(|n| n != 0)))?,
                _ => one,
            };
        }
        let batch = self.least.first().copied().unwrap_or(1);
        Array::new(one.dtype(), &[&[batch], one.shape()].concat(), one.bytes().repeat(batch))
    }
}
