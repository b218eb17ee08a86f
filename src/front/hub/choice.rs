//! Picks one model among a repository's GGUF files.

use std::path::Path;

use crate::Result;
use crate::base::error::invalid;
use crate::front::checkpoint::gguf::parts;

/// The first file of each model. Projectors and importance matrices are no models.
pub(super) fn models<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<&'a str> {
    let is_model = |name: &&str| {
        let is_other = ["mmproj", "imatrix"].iter().any(|word| name.to_lowercase().contains(word));
        name.ends_with(".gguf") && !is_other && parts(Path::new(name))[0] == Path::new(name)
    };
    names.into_iter().map(String::as_str).filter(is_model).collect()
}

/// The files of the one model whose name ends in `tag`, such as `Q4_K_M`, or is `tag`.
pub(super) fn files(models: &[&str], tag: &str) -> Result<Vec<String>> {
    let wanted = tag.trim_end_matches(".gguf").to_lowercase();
    let matches = |name: &&&str| {
        let name = name.trim_end_matches(".gguf").to_lowercase();
        let stem = name.rsplit_once("-00001-of-").map_or(&*name, |(stem, _)| stem);
        let front = stem.strip_suffix(&wanted).or(name.strip_suffix(&wanted));
        front.is_some_and(|front| front.is_empty() || front.ends_with(['-', '.', '_', '/']))
    };
    match Vec::from_iter(models.iter().filter(matches))[..] {
        [only] => Ok(parts(Path::new(only))
            .iter()
            .map(|part| part.to_string_lossy().replace('\\', "/"))
            .collect()),
        [] => Err(invalid!("none of its GGUF files is {tag:?}; it has {models:?}")),
        ref several => Err(invalid!("{tag:?} could be any of {several:?}; give more of the name")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_names_one_model_and_all_its_parts() {
        let names = "m-Q4_K_M.gguf m-IQ4_NL.gguf mmproj-F16.gguf a.Q8_0.gguf b.Q8_0.gguf README.md \
            F16/m-F16-00001-of-00002.gguf F16/m-F16-00002-of-00002.gguf m-BF16.gguf";
        let names = Vec::from_iter(names.split_whitespace().map(String::from));
        let pick = |tag| files(&models(&names), tag).map_err(|error| error.to_string());
        assert_eq!(pick("q4_k_m").unwrap(), ["m-Q4_K_M.gguf"]);
        assert_eq!(pick("F16").unwrap(), names[6..8]);
        assert_eq!(pick("b.Q8_0.gguf").unwrap(), ["b.Q8_0.gguf"]);
        assert!(pick("Q8_0").unwrap_err().contains("could be any"));
        assert!(pick("Q4_NL").unwrap_err().contains("m-IQ4_NL.gguf"));
    }
}
