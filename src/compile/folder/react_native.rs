//! The programs of a folder, as React Native ExecuTorch wants them.

use super::PROGRAM;
use super::schema::{self, Shapes};
use crate::ir::Literal;
use crate::models::{FORWARD, SCHEMA};
use crate::serialize::{Package, Plan, PlanValue, Port};
use crate::{DType, Result, Size, Target};

/// The release that React Native ExecuTorch 0.10 has.
const RELEASE: Target = Target::V1_4;

/// The methods that may take a batch of texts or images, each with the file that takes one.
const SINGLES: [(&str, &str); 3] = [
    (FORWARD, "react_native.pte"),
    ("encode_text", "react_native_text.pte"),
    ("encode_image", "react_native_image.pte"),
];

/// A program whose sizes vary. It is kept as plans, since only a folder needs them laid out again.
#[derive(Clone, Debug)]
pub(crate) struct Varying {
    /// Those that have shapes come first, and then the constant methods.
    plans: Vec<Plan>,
    shapes: Vec<Shapes>,
    target: Target,
}

impl Varying {
    /// `None` if it has a schema already, or needs none.
    pub(in crate::compile) fn of(
        plans: &[Plan],
        shapes: Vec<Shapes>,
        target: Target,
    ) -> Option<Self> {
        (shapes.iter().any(Shapes::vary) && plans.iter().all(|plan| plan.name != SCHEMA))
            .then(|| Self { plans: plans.to_vec(), shapes, target })
    }

    /// By their files' names. The whole program is the last, if it can be described.
    pub(super) fn programs(&self) -> Result<Vec<(&'static str, Package)>> {
        // Each has a copy of the weights, which is of no use if React Native cannot load it.
        let singles = SINGLES.iter().filter(|_| self.target <= RELEASE);
        let singles = singles.filter_map(|&(method, file)| Some((file, self.single(method)?)));
        let whole = schema::method(self.plans.iter().zip(&self.shapes))
            .map(|schema| (PROGRAM, [&self.plans[..], &[schema]].concat()));
        singles.chain(whole).map(|(file, plans)| Ok((file, Package::new(plans)?))).collect()
    }

    /// The tasks call `forward`, and refuse it unless its batch is declared as exactly 1. The
    /// delegate takes that as it takes any other, so only the signature changes.
    fn single(&self, method: &str) -> Option<Vec<Plan>> {
        let (plan, shapes) = self.plans.iter().zip(&self.shapes).find(|it| it.0.name == method)?;
        takes_a_batch(plan, shapes).then_some(())?;
        let (mut plan, mut shapes) =
            (Plan { name: FORWARD.into(), ..plan.clone() }, shapes.clone());
        let ports = plan.inputs.iter().chain(&plan.outputs);
        for (&at, shape) in ports.zip(shapes.inputs.iter_mut().chain(&mut shapes.outputs)) {
            let PlanValue::Port(Port::Tensor { dtype, sizes, .. }) = &mut plan.values[at] else {
                return None;
            };
            (sizes[0], shape[0]) = (1, Size::ONE);
            // React Native cuts a text at the bound.
            if *dtype == DType::I64 {
                sizes[1] = sizes[1].min(self.usual_length(&shape[1]).unwrap_or(i64::MAX));
            }
        }
        let schema = schema::method([(&plan, &shapes)].into_iter())?;
        Some([plan, schema].into_iter().chain(self.named("get_labels").cloned()).collect())
    }

    fn usual_length(&self, length: &Size) -> Option<i64> {
        let plan = self.named("get_max_seq_len")?;
        match plan.values[*plan.outputs.first()?] {
            PlanValue::Port(Port::Fixed(Literal::Int(most))) => {
                Some(most.max(length.bounds().0).max(1))
            }
            _ => None,
        }
    }

    fn named(&self, name: &str) -> Option<&Plan> {
        self.plans.iter().find(|plan| plan.name == name)
    }
}

/// Whether it gives a row of floats for each of some images, or of some texts with their masks.
fn takes_a_batch(plan: &Plan, shapes: &Shapes) -> bool {
    let are = |ports: &[usize], wanted: DType| {
        ports.iter().all(|&at| {
            matches!(plan.values[at], PlanValue::Port(Port::Tensor { dtype, .. }) if dtype == wanted)
        })
    };
    let is_fixed = |sizes: &[Size]| sizes.iter().all(|size| size.fixed().is_some());
    let [rows] = &shapes.outputs[..] else { return false };
    let [batch, width] = &rows[..] else { return false };
    let takes = match &shapes.inputs[..] {
        [pixels] => {
            are(&plan.inputs, DType::F32)
                && matches!(&pixels[..], [own, colours, _, _] if own == batch && *colours == 3)
                && is_fixed(&pixels[2..])
        }
        [tokens, mask] => {
            are(&plan.inputs, DType::I64)
                && tokens == mask
                && matches!(&tokens[..], [own, length] if own == batch && length != batch && length.fixed().is_none())
        }
        _ => false,
    };
    let may_be_one = batch.as_symbol().is_some_and(|symbol| symbol.min <= 1);
    takes && may_be_one && width.fixed().is_some() && are(&plan.outputs, DType::F32)
}
