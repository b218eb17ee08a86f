//! Changes a checkpoint's tensors as an adapter says. Only DoRA reads a weight.

use serde_json::json;

use super::{Adapter, Change, LowRank, Tensors, is_embedding};
use crate::base::error::{Within, ensure, invalid};
use crate::front::checkpoint::{Checkpoint, Parameter, mlx};
use crate::weights::Weight;
use crate::{DType, Result};

const HEAD: &str = "lm_head.weight";
const CLASSIFIERS: [&str; 3] = ["score.weight", "classifier.out_proj.weight", "classifier.weight"];
/// What goes with the codes of an MLX folder's weight.
const TABLES: [&str; 2] = ["scales", "biases"];

impl Adapter {
    /// It is merged into floats, unless it `stays_apart`. Beside codes it always does.
    pub fn apply(&self, base: &mut Checkpoint, stays_apart: bool) -> Result<()> {
        let applied = self.change_all(base, stays_apart);
        applied.within(|| format!("the adapter {}", self.folder.display()))?;
        base.files.extend(self.files.iter().cloned().chain([self.folder.as_path().into()]));
        base.use_tokenizer_of(&self.folder);
        Ok(())
    }

    fn change_all(&self, base: &mut Checkpoint, stays_apart: bool) -> Result<()> {
        // Its names and its order of rows are llama.cpp's.
        ensure!(
            !base.is_gguf,
            invalid!("it cannot be applied to a GGUF file; use the base's folder")
        );
        let tensors = &mut base.tensors;
        let embedding =
            tensors.keys().find(|name| is_embedding(name) && name.ends_with("weight")).cloned();
        let rows = |tensors: &Tensors| tensors.get(embedding.as_ref()?)?.shape().first().copied();
        let vocabulary = rows(tensors);
        let is_tied = embedding.as_ref().is_some_and(|name| self.untie(tensors, name));
        // GPT-2 stores its layers with their inputs first.
        let is_turned = tensors.values().any(|it| {
            it.name.ends_with("c_attn.weight")
                && matches!(*it.shape(), [from, to] if to == 3 * from)
        });
        for (wanted, change) in &self.changes {
            let name = match (find(tensors, wanted), change) {
                (Some(name), _) => name,
                (None, Change::Whole(_)) => wanted.clone(),
                (None, _) => {
                    return Err(invalid!(
                        "the base has no {wanted:?}; check that it is this adapter's"
                    ));
                }
            };
            let is_turned = is_turned && name.contains(".c_");
            let head = find(tensors, HEAD)
                .filter(|_| is_tied && is_embedding(&name) && matches!(change, Change::Rows(..)));
            for name in head.into_iter().chain([name]) {
                let changed = changed(tensors, &name, change, is_turned, stays_apart);
                let changed = changed.within(|| format!("it does not fit the base's {name:?}"))?;
                tensors.insert(name, changed);
            }
        }
        if let Some(count) = rows(tensors).filter(|&count| Some(count) != vocabulary) {
            let text = base.config.get_mut("text_config").and_then(|it| it.as_object_mut());
            text.into_iter().for_each(|text| drop(text.insert("vocab_size".into(), count.into())));
            base.config.insert("vocab_size".into(), count.into());
        }
        self.name_head(base);
        Ok(())
    }

    /// Gives a tied head its own tensor, if the two will differ. Says whether it was tied.
    fn untie(&self, tensors: &mut Tensors, embedding: &str) -> bool {
        if let Some(head) = find(tensors, HEAD) {
            return tensors[&head].data == tensors[embedding].data;
        }
        let parts = |(name, change): &(String, Change)| {
            name.ends_with(HEAD)
                || self.unties && is_embedding(name) && !matches!(change, Change::Rows(..))
        };
        for end in ["weight"].iter().chain(&TABLES).filter(|_| self.changes.iter().any(parts)) {
            let (from, to) = (sibling(embedding, end), sibling(HEAD, end));
            if let Some(tensor) = tensors.get(&from) {
                tensors.insert(to.clone(), Parameter { name: to.into(), ..tensor.clone() });
            }
        }
        true
    }

    /// The base's settings know nothing of a classifier that the adapter brings.
    fn name_head(&self, base: &mut Checkpoint) {
        let last = CLASSIFIERS.iter().find_map(|name| base.tensors.get(*name));
        let Some((head, &labels)) = self.head.zip(last.and_then(|it| it.data.shape().first()))
        else {
            return;
        };
        base.config.insert("architectures".into(), json!([head]));
        if base
            .config
            .get("id2label")
            .and_then(|it| it.as_object())
            .is_none_or(|it| it.len() != labels)
        {
            base.config.remove("id2label");
            base.config.insert("num_labels".into(), labels.into());
        }
    }
}

fn sibling(weight: &str, end: &str) -> String {
    format!("{}{end}", weight.strip_suffix("weight").unwrap_or(weight))
}

/// The base's name for a tensor. Classes wrap a model in different ways, so one name may only end
/// with the other; the nearest wins.
fn find(tensors: &Tensors, wanted: &str) -> Option<String> {
    fn parts(name: &str) -> impl Iterator<Item = &str> + Clone {
        name.rsplit('.').filter(|part| !["model", "transformer"].contains(part))
    }
    if tensors.contains_key(wanted) {
        return Some(wanted.into());
    }
    let plain = |name: &str| name.replace("vision_tower.vision_model.", "vision_tower.");
    let (wanted, end) = (plain(wanted), wanted.rsplit('.').nth(1)?);
    let distances = tensors.keys().filter(|name| name.contains(end)).filter_map(|name| {
        let (own, wanted) = (plain(name), parts(&wanted));
        let distance = parts(&own).count().abs_diff(wanted.clone().count());
        let is_match = distance <= 1 && parts(&own).zip(wanted).all(|(a, b)| a == b);
        is_match.then_some((distance, name))
    });
    distances.min().map(|(_, name)| name.clone())
}

fn changed(
    tensors: &mut Tensors,
    name: &str,
    change: &Change,
    is_turned: bool,
    stays_apart: bool,
) -> Result<Parameter> {
    let own = tensors.remove(name);
    let is_mlx =
        own.as_ref().is_some_and(|it| it.data.dtype() == DType::U32 && it.packing.is_none());
    let tables = TABLES.map(|end| is_mlx.then(|| tensors.remove(&sibling(name, end))).flatten());
    let meant =
        own.as_ref().and_then(Parameter::dtype).or(tables[0].as_ref().and_then(Parameter::dtype));
    let base = |width| match own.ok_or_else(|| invalid!("it is missing"))? {
        codes if is_mlx => mlx::packed(codes, tables, width),
        other => Ok(other),
    };
    match change {
        // Trainers keep these in float32, which must not widen the whole model.
        Change::Whole(data) => Ok(Parameter { meant, ..Parameter::new(name, data.clone()) }),
        Change::Add(term) => base(0).and_then(|it| Ok(it.holding(it.values()?.plus(term)?))),
        Change::Rows(tokens, rows) => with_rows(&base(rows.width())?, tokens, rows),
        Change::LowRank(change) => {
            let is_turned = is_turned || change.is_turned;
            let width = if is_turned { change.up.shape()[0] } else { change.down.width() };
            with_product(base(width)?, change, is_turned, stays_apart)
        }
    }
}

fn with_rows(base: &Parameter, tokens: &[usize], rows: &Weight) -> Result<Parameter> {
    let (old, new) = (base.values()?.cast(DType::F32)?, rows.cast(DType::F32)?);
    ensure!(
        old.shape().len() == 2 && new.shape() == [tokens.len(), old.width()],
        invalid!("{:?} are not the rows of {} tokens", new.shape(), tokens.len())
    );
    let (mut parts, mut next) = (Vec::new(), 0);
    for (token, place) in std::collections::BTreeMap::from_iter(tokens.iter().copied().zip(0..)) {
        parts.extend([old.slice(0, next, token - next)?, new.slice(0, place, 1)?]);
        next = token + 1;
    }
    parts.push(old.slice(0, next, old.shape()[0].saturating_sub(next))?);
    Ok(base.holding(Weight::concat(parts)?))
}

fn with_product(
    base: Parameter,
    change: &LowRank,
    is_turned: bool,
    stays_apart: bool,
) -> Result<Parameter> {
    let (shape, LowRank { up, down, scale, lengths, .. }) = (base.shape(), change);
    let (up, down) = (up.cast(DType::F32)?, down.cast(DType::F32)?);
    let up = up.scale(up.shape().len().saturating_sub(1), &vec![*scale; up.width()])?;
    let [up, down] =
        if is_turned { [down.permute(&[1, 0])?, up.permute(&[1, 0])?] } else { [up, down] };
    let is_convolution = shape.len() > up.shape().len();
    let mut layer = match is_convolution {
        true => base.holding(base.values()?.reshape(&up.rows_of(down.width()))?),
        false => base,
    };
    ensure!(
        layer.shape() == up.rows_of(down.width())
            && down
                .rows_of(1)
                .iter()
                .rev()
                .skip(1)
                .eq([up.width()].iter().chain(up.shape().iter().rev().skip(2)))
            && layer.extras.update.is_none(),
        invalid!("{:?} times {:?} is not {shape:?}", up.shape(), down.shape())
    );
    layer.extras.update = Some([up.clone(), down.clone()]);
    let mut is_merged = is_convolution || !stays_apart && layer.packing.is_none();
    if let Some(wanted) = lengths {
        let (values, axis) = (layer.values()?, usize::from(is_turned));
        let own = values.lengths(is_turned)?;
        let wanted = wanted.reshape(&[own.len()])?.floats(0..own.len())?;
        let factors = Vec::from_iter(wanted.iter().zip(own).map(|(wanted, own)| wanted / own));
        // Only a factor for each row can wait until after the product.
        is_merged |= is_turned;
        if is_merged {
            layer = layer.holding(values.scale(axis, &factors)?);
        } else {
            let new = Weight::of_floats(&up.rows_of(1), &factors)?;
            layer.extras.update = Some([up.times(&new)?, down]);
            layer.extras.factors =
                Some(layer.extras.factors.iter().try_fold(new, |new, old| new.times(old))?);
        }
    }
    if is_merged { Ok(layer.holding(layer.values()?.reshape(&shape)?)) } else { Ok(layer) }
}
