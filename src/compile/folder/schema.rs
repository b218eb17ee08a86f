//! The JSON of `get_model_schema`. Without it, React Native ExecuTorch takes every size for fixed.

use indexmap::IndexMap;
use serde_json::{Value as Json, json};

use crate::ir::{Input, Literal, Output, Program};
use crate::models::SCHEMA;
use crate::serialize::{Plan, PlanValue, Port};
use crate::{DType, Size};

/// The shape of each of a method's inputs and outputs, which is empty for what is no tensor. A plan
/// has only their upper bounds.
#[derive(Clone, Debug)]
pub(in crate::compile) struct Shapes {
    pub(super) inputs: Vec<Vec<Size>>,
    pub(super) outputs: Vec<Vec<Size>>,
}

impl Shapes {
    pub fn of(program: &Program) -> Self {
        let shape = |x| program.ty(x).shape.to_vec();
        let inputs = program.inputs.iter().map(|input| match *input {
            Input::Tensor(x) => shape(x),
            Input::Fixed(_) => Vec::new(),
        });
        // The caller sees neither shared buffers nor the new values of written inputs.
        let own = program.inputs.len() - program.boundary.shared_inputs.0.len();
        let is_given = |at: &usize| program.boundary.written_inputs.iter().all(|it| it.1 != *at);
        let outputs =
            (0..program.outputs.len()).filter(is_given).map(|at| match program.outputs[at] {
                Output::Tensor(x) => shape(x),
                _ => Vec::new(),
            });
        Self { inputs: inputs.take(own).collect(), outputs: outputs.collect() }
    }

    pub(super) fn vary(&self) -> bool {
        self.inputs.iter().chain(&self.outputs).flatten().any(|size| size.fixed().is_none())
    }
}

/// The constant method that describes these, unless one has a type that React Native lacks.
pub(super) fn method<'a>(methods: impl Iterator<Item = (&'a Plan, &'a Shapes)>) -> Option<Plan> {
    let specs = methods.map(|(plan, shapes)| Some((plan.name.clone(), spec(plan, shapes)?)));
    let text = Json::Object(specs.collect::<Option<_>>()?).to_string();
    let values = vec![PlanValue::Port(Port::Fixed(Literal::Str(text)))];
    Some(Plan { name: SCHEMA.into(), values, outputs: vec![0], ..Plan::default() })
}

fn spec(plan: &Plan, shapes: &Shapes) -> Option<Json> {
    let side = |ports: &[usize], shapes: &[Vec<Size>]| -> Option<Vec<Json>> {
        ports.iter().zip(shapes).map(|(&at, shape)| parameter(&plan.values[at], shape)).collect()
    };
    let (inputs, outputs) =
        (side(&plan.inputs, &shapes.inputs)?, side(&plan.outputs, &shapes.outputs)?);
    let tensors = shapes.inputs.iter().zip(&inputs).filter(|(_, it)| it["kind"] == "Tensor");
    let constraints = constraints(tensors.map(|(shape, _)| &shape[..]));
    Some(json!({"inputs": inputs, "outputs": outputs, "runtimeConstraints": constraints}))
}

fn parameter(value: &PlanValue, shape: &[Size]) -> Option<Json> {
    let PlanValue::Port(port) = value else { return None };
    let kind = match port {
        Port::Tensor { dtype, sizes, .. } => {
            let known = [DType::F32, DType::I64, DType::I32, DType::U8, DType::Bool];
            let axes = shape.iter().zip(sizes).map(|(size, &most)| axis(size, most));
            let (dtype, axes) = (known.contains(dtype).then_some(dtype)?, Vec::from_iter(axes));
            return Some(json!({"kind": "Tensor", "dtype": dtype.to_string(), "shape": axes}));
        }
        Port::Int | Port::Fixed(Literal::Int(_)) => "Int",
        Port::Fixed(Literal::None) => "None",
        Port::Fixed(Literal::Bool(_)) => "Bool",
        Port::Fixed(Literal::Float(_)) => "Double",
        Port::Fixed(Literal::Str(_)) => "String",
    };
    Some(json!({"kind": kind}))
}

fn axis(size: &Size, most: i64) -> Json {
    if size.fixed().is_some() {
        return json!({"kind": "constant", "value": most});
    }
    let step = size.as_linear().map_or(1, |(scale, ..)| scale.abs());
    // React Native has no empty tensors.
    let least = size.bounds().0;
    let least = if least > 0 { least } else { (least - 1).rem_euclid(step) + 1 };
    json!({"kind": "range", "range": {"min": least, "max": most, "step": step}})
}

/// Those among the inputs alone: React Native tests no other, and its tasks refuse any other.
fn constraints<'a>(inputs: impl Iterator<Item = &'a [Size]>) -> Vec<Json> {
    let mut places: IndexMap<&Size, Vec<Json>> = IndexMap::new();
    for (tensor, shape) in inputs.enumerate() {
        for (axis, size) in shape.iter().enumerate().filter(|(_, size)| size.fixed().is_none()) {
            let place = json!({"paramSide": "input", "tensorIdx": tensor, "dimIdx": axis});
            places.entry(size).or_default().push(place);
        }
    }
    let equal = places.values().filter(|all| all.len() > 1);
    let derived = places.iter().filter_map(|(size, own)| {
        let (scale, symbol, offset) = size.as_linear().filter(|_| size.as_symbol().is_none())?;
        let root = &places.get(&Size::from(symbol))?[0];
        let coefficients = [scale, offset];
        Some(json!({"kind": "linear", "dimLhs": own[0], "dimRhs": root, "coefficients": coefficients}))
    });
    equal.map(|all| json!({"kind": "equality", "dims": all})).chain(derived).collect()
}
