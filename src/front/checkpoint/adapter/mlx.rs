//! mlx-lm's settings and names.

use super::{Adapter, Change, LowRank, Tensors, is_embedding, partner};
use crate::Result;
use crate::base::error::{ensure, unsupported};
use crate::front::checkpoint::Config;

pub(super) fn read(adapter: &mut Adapter, settings: &Config, mut tensors: Tensors) -> Result<()> {
    let method = settings.or("fine_tune_type", String::from("lora"))?;
    ensure!(
        method == "lora" || method == "dora",
        unsupported!(
            "its fine_tune_type is {method:?}; save the whole model with mlx_lm.fuse, and compile that"
        )
    );
    let scale = Config::new(settings.get("lora_parameters")?).get("scale")?;
    let layers = tensors.keys().filter_map(|name| name.strip_suffix(".lora_a"));
    for at in Vec::from_iter(layers.map(String::from)) {
        let [a, b] = ["a", "b"].map(|part| partner(&mut tensors, format!("{at}.lora_{part}")));
        let (a, b, name) = (a?, b?, format!("{at}.weight"));
        let [up, down] = match a.shape().len() {
            3 => [b, a],
            _ if is_embedding(&name) => [a, b],
            _ => [b.permute(&[1, 0])?, a.permute(&[1, 0])?],
        };
        let lengths = tensors.remove(&format!("{at}.m")).map(|it| it.data);
        let change = LowRank { up, down, scale, lengths, is_turned: false };
        adapter.changes.push((name, Change::LowRank(change)));
    }
    adapter.changes.extend(tensors.into_iter().map(|(name, it)| (name, Change::Whole(it.data))));
    Ok(())
}
