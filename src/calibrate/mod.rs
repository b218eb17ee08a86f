//! Quantises by running the model: it corrects each layer for the errors so far, and shares out a
//! budget of bits. See `docs/reference/quantization.md`.

mod budget;
mod correct;
pub(crate) mod divergence;
pub(crate) mod encoders;
mod groups;
mod meter;
mod observe;
mod survey;
mod tables;
pub(crate) mod texts;
mod walk;

use self::budget::Choice;
use self::groups::Group;
use self::meter::Meter;
use self::observe::{Parts, Seen};
use self::tables::{Spool, Tables};
use self::walk::{Frame, Walker};
use crate::base::quantization::Policy;
use crate::ops::Cx;
use crate::passes::{self, Candidate, Options, Tuned};
use crate::serialize::expected_footprint;
use crate::weights::{Quantized, Storage};
use crate::{Array, Quantization, Result};

/// The calls that a model is measured on.
pub(crate) struct Samples {
    pub calls: Vec<Vec<Array>>,
    /// A few more, on which the whole model runs once for each layer.
    pub trials: Vec<Vec<Array>>,
}

/// Is told how much of the work is done, and how much there is.
pub(crate) type Tell<'a> = &'a (dyn Fn(u64, u64) + Sync);

#[derive(Default)]
pub(crate) struct Outcome {
    pub tuned: Tuned,
    /// The format that the budget gave each weight.
    pub formats: Vec<(String, Quantization)>,
    pub warnings: Vec<String>,
}

struct Job<'a> {
    walker: &'a Walker<'a>,
    groups: &'a [Group],
    meter: Meter<'a>,
    /// Whether it chooses codes, and whether it chooses formats.
    corrects: bool,
    weighs: bool,
}

/// Takes a program as it was lowered. Weights that `options` has tuned already stay as they are.
/// With `is_language` it gives logits, and each call starts afresh.
pub(crate) fn run(
    cx: Cx,
    is_language: bool,
    options: &Options,
    samples: &Samples,
    corrects: bool,
    tell: Tell,
) -> Result<Outcome> {
    let (policy, quiet) = (&options.quantization, Options { dump: None, ..options.clone() });
    passes::run_until_quantizing(&cx, &quiet)?;
    let mut members = passes::isolate(&cx, options)?;
    members.retain(|(_, own)| !options.tuned.contains_key(own.rows.uncast()));
    if members.is_empty() {
        return Ok(Outcome::default());
    }
    let program = cx.finish().0;
    let (walker, mut groups) =
        (Walker::new(&program, is_language)?, groups::groups(&program, members));
    let fixed: Vec<_> = groups.iter_mut().map(|group| fixed_formats(group, policy)).collect();
    let (meter, weighs) = (Meter::new(&program, &groups, tell), policy.bits.is_some());
    let job = Job { walker: &walker, groups: &groups, meter, corrects, weighs };
    // A budget that is too small is refused before any of the work.
    job.formats(&fixed, &vec![1.0; groups.len()], policy)?;

    let frames = if corrects { walker.begin(&samples.calls)? } else { Vec::new() };
    let trials = if weighs { walker.begin(&samples.trials)? } else { Vec::new() };
    let surveyed = &frames[..frames.len().div_ceil(2)];
    job.plan(surveyed.len(), frames.len());
    let survey = job.survey(surveyed, &trials)?;
    let formats = job.formats(&fixed, &survey.costs, policy)?;
    let mut tables =
        if corrects { job.correct(frames, survey.moments, &formats)? } else { Tables::default() };
    job.meter.finish();

    let mut outcome = Outcome::default();
    for (group, formats) in groups.iter().zip(formats) {
        for ((table, own), format) in group.members.iter().zip(formats) {
            let (name, parts) = (&own.layer.names[0], tables.0.remove(table).map(|it| it.1));
            outcome.tuned.insert(own.rows.uncast().clone(), (format, parts));
            outcome.formats.extend(weighs.then(|| (name.clone(), format)));
            if corrects && group.sites.is_empty() && !own.layer.is_embedding {
                outcome.warnings.push(format!(
                    "{name} is not calibrated: only a branch, a loop or a batched product reads it"
                ));
            }
        }
    }
    Ok(outcome)
}

/// The format of each member, unless the policy leaves it to the budget.
fn fixed_formats(group: &mut Group, policy: &Policy) -> Vec<Option<Quantization>> {
    let fixed = |(_, own): &mut groups::Member| {
        let offers = [2, 8].map(|bits| Some(Quantization::affine(bits, 32)));
        let [low, high] = offers.map(|offer| own.choose(policy, offer).ok().flatten());
        low.filter(|_| low == high)
    };
    group.members.iter_mut().map(fixed).collect()
}

impl Job<'_> {
    fn formats(
        &self,
        fixed: &[Vec<Option<Quantization>>],
        costs: &[f64],
        policy: &Policy,
    ) -> Result<Vec<Vec<Quantization>>> {
        let with = |fixed: &[Option<Quantization>], free| {
            Vec::from_iter(fixed.iter().map(|own| own.unwrap_or(free)))
        };
        let Some(bits) = policy.bits else {
            return Ok(fixed
                .iter()
                .map(|fixed| fixed.iter().flatten().copied().collect())
                .collect());
        };
        let choices = self.groups.iter().zip(fixed).zip(costs).map(|((group, fixed), cost)| {
            let choice = |format| {
                let bytes = footprint(group, &with(fixed, format));
                Choice { format, bytes, loss: cost * budget::noise(format) }
            };
            // A width that fits no integer format has a fixed one.
            let width = if group.width().is_multiple_of(32) { group.width() } else { 32 };
            budget::formats(width).map(choice).collect()
        });
        let weights = self.groups.iter().map(Group::weight_count).sum();
        let shared = budget::share(&Vec::from_iter(choices), weights, bits)?;
        Ok(fixed.iter().zip(shared).map(|(fixed, free)| with(fixed, free)).collect())
    }

    /// Takes the original and the quantised model through the program together.
    fn correct(
        &self,
        mut exact: Vec<Frame>,
        moments: Vec<Option<correct::Moments>>,
        formats: &[Vec<Quantization>],
    ) -> Result<Tables> {
        let (spool, mut tables, mut frames) = (Spool::new()?, Tables::default(), exact.clone());
        let keep =
            |tables: &mut Tables, group: &Group, formats: &[Quantization], parts: Option<Parts>| {
                let mut parts = parts.into_iter().flatten();
                for ((table, own), &format) in group.members.iter().zip(formats) {
                    let quantized = match parts.next() {
                        Some(parts) => {
                            let [codes, scales, biases] = parts.map(|bytes| spool.keep(&bytes));
                            own.rows.finish()?;
                            Quantized::stored(&own.rows, format, [codes?, scales?, biases?])?
                        }
                        None => self.plain(own, format, |bytes| spool.keep(&bytes))?,
                    };
                    tables.0.insert(*table, (format, quantized));
                }
                Ok::<_, crate::Error>(())
            };
        let groups = self.groups.iter().zip(formats);
        for ((group, formats), moments) in
            groups.clone().zip(moments).filter(|it| !it.0.0.has_one_use)
        {
            let parts =
                moments.map(|moments| observe::quantize(group, formats, moments)).transpose()?;
            keep(&mut tables, group, formats, parts)?;
        }
        for (group, formats) in groups.filter(|(group, _)| group.has_one_use) {
            let (at, operand) = group.sites[0];
            self.walk(&mut exact, at, &Tables::default())?;
            self.walk(&mut frames, at, &tables)?;
            let seen = Seen { walker: self.walker, operand, frames: &frames, exact: Some(&exact) };
            keep(&mut tables, group, formats, Some(seen.quantize(group, formats)?))?;
        }
        Ok(tables)
    }

    /// Quantises a weight with no data, once, so that its rows can be read in any order.
    fn plain(
        &self,
        own: &Candidate,
        format: Quantization,
        keep: impl Fn(Vec<u8>) -> Result<Storage>,
    ) -> Result<Quantized> {
        let Quantized { codes, scales, biases } = own.quantize(format)?;
        let [codes, scales, biases] = [Some(codes), Some(scales), biases].map(|part| {
            keep(part.map(|part| part.read()).transpose()?.map_or(Vec::new(), Array::into_bytes))
        });
        Quantized::stored(&own.rows, format, [codes?, scales?, biases?])
    }
}

/// The bytes that a group takes in the file, with its members joined.
fn footprint(group: &Group, formats: &[Quantization]) -> u64 {
    let mut lens = [0; 3];
    for ((_, own), format) in group.members.iter().zip(formats) {
        let count: usize = own.layer.shape.iter().product();
        let scales = count / format.group_size() * format.scale_type(own.rows.dtype()).size();
        lens[0] += count / 8 * format.codes.bits();
        lens[1] += scales;
        lens[2] += if format.is_affine() { scales } else { 0 };
    }
    lens.into_iter().map(|len| expected_footprint(len as u64)).sum()
}
