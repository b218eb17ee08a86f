//! Tries a compiled embedder, reranker, classifier or tagger on the interpreter.

mod program;
mod scores;
mod texts;

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use tokenizers::Encoding;

use self::program::{Program, Tower};
use self::scores::{Scoring, cosine};
use self::texts::{Texts, Tokens};
use crate::base::error::{Within, ensure, invalid, unsupported};
use crate::base::text::counted;
use crate::compile::folder::program_in;
use crate::front::companions::{self, Companions};
use crate::front::images::{self, Processor};
use crate::{Array, Result, Task};

const TOP_LABELS: usize = 5;
/// How many characters of a text are shown.
const SHOWN: usize = 72;

/// What an embedder, reranker, classifier or tagger makes of some texts or images. It displays as
/// lines for people. It needs the `generate` feature.
///
/// ```no_run
/// let texts = ["A cat sits.".into(), "A kitten rests.".into()];
/// print!("{}", aten_mlx::Trial::run("minilm", &texts, &[], None)?);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Trial {
    lines: Vec<String>,
    warnings: Vec<String>,
}

impl Trial {
    /// Runs a folder that [`Compiled::save_folder`](crate::Compiled::save_folder) wrote, on the
    /// [`Interpreter`](crate::Interpreter).
    ///
    /// The first input is the query, to which an embedder or reranker compares the others.
    /// `prompt_name` picks one of the model's prompts for every text.
    pub fn run(
        folder: impl AsRef<Path>,
        texts: &[String],
        images: &[PathBuf],
        prompt_name: Option<&str>,
    ) -> Result<Self> {
        let folder = folder.as_ref();
        let (program, files) = (Program::open(&program_in(folder)?)?, companions::read(folder)?);
        let mut session = Session { program, files, trial: Self::default() };
        session.run(folder, texts, images, prompt_name).within(|| folder.display())?;
        Ok(session.trial)
    }

    /// Which texts were cut.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn group(&mut self, heading: String, scores: impl IntoIterator<Item = (f64, String)>) {
        self.lines.push(heading);
        self.lines.extend(scores.into_iter().map(|(score, what)| format!("{score:9.4}  {what}")));
    }
}

impl Display for Trial {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        // Labels and texts must not reach a terminal as control codes.
        let mut lines = self.lines.iter();
        lines.try_for_each(|line| writeln!(f, "{}", line.replace(char::is_control, " ")))
    }
}

struct Session {
    program: Program,
    files: Companions,
    trial: Trial,
}

/// An input as it is shown, and the model's vector or logits for it.
type Answer = (String, Vec<f64>);

impl Session {
    fn run(
        &mut self,
        folder: &Path,
        texts: &[String],
        images: &[PathBuf],
        prompt_name: Option<&str>,
    ) -> Result<()> {
        let task = self.program.texts("get_task").pop().ok_or_else(|| {
            invalid!("it is no embedder or classifier; a language or speech model needs `aten-mlx generate`")
        })?;
        let task = task.parse().ok().filter(|task| *task != Task::Chat).ok_or_else(|| {
            unsupported!("its task {task:?} cannot be tried; call it with `aten-mlx run`")
        })?;
        let [reads, sees] = self.program.towers()?;
        ensure!(reads.is_some() || texts.is_empty(), invalid!("it takes images, not texts"));
        ensure!(sees.is_some() || images.is_empty(), invalid!("it takes texts, not images"));
        ensure!(texts.len() + images.len() > 0, invalid!("there is no text or image to try"));
        ensure!(prompt_name.is_none() || !texts.is_empty(), invalid!("a prompt needs a text"));
        ensure!(task != Task::Tag || images.is_empty(), unsupported!("only texts can be tagged"));
        let seen = match sees.filter(|_| !images.is_empty()) {
            Some(tower) => self.see(&tower, images)?,
            None => Vec::new(),
        };
        let mut read = Vec::new();
        if let Some(tower) = reads.filter(|_| !texts.is_empty()) {
            let limit = self.program.number("get_max_seq_len")?.map_or(usize::MAX, |n| n as usize);
            let mut reader = Texts::new(folder, &self.files, limit.min(tower.lengths()[1]))?;
            let prompts = reader.prompts(prompt_name, task == Task::Embed)?;
            for (index, text) in texts.iter().enumerate() {
                let prompt = &prompts[index.min(1)];
                if task == Task::Tag {
                    self.tag(&tower, &mut reader, prompt, text)?;
                    continue;
                }
                if task == Task::Classify && texts.len() > 1 && tower.width == Some(1) {
                    return self.rerank(&tower, &mut reader, prompt, texts);
                }
                let (_, mut rows) = self.read(&tower, &mut reader, prompt, &[text], 2)?;
                read.push((shown(text), rows.remove(0)));
            }
        }
        match task {
            Task::Embed if !read.is_empty() && !seen.is_empty() => self.match_up(&read, &seen),
            Task::Embed => {
                self.compare(&[read, seen].concat());
                Ok(())
            }
            _ => read.into_iter().chain(seen).try_for_each(|answer| self.classify(answer)),
        }
    }

    fn see(&mut self, tower: &Tower, paths: &[PathBuf]) -> Result<Vec<Answer>> {
        let processor = Processor::of(&self.files)?;
        // All are read before the slow calls, so that a bad one is refused at once.
        let prepare = |path: &PathBuf| {
            let pixels = images::read(path).and_then(|image| processor.pixel_values(image));
            pixels.within(|| format!("cannot use {}", path.display()))
        };
        let all = paths.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        let answer = |(path, pixels): (&PathBuf, Array)| {
            let mut rows = self.program.call(tower, 2, |_| Ok(pixels.clone()))?;
            Ok((path.display().to_string(), rows.remove(0)))
        };
        paths.iter().zip(all).map(answer).collect()
    }

    /// One call for a text or a pair, whose output has `rank` axes.
    fn read(
        &mut self,
        tower: &Tower,
        reader: &mut Texts,
        prompt: &str,
        texts: &[&str],
        rank: usize,
    ) -> Result<(Encoding, Vec<Vec<f64>>)> {
        let Tokens { encoding, prompt_length, whole } = reader.tokens(prompt, texts)?;
        let name = Vec::from_iter(texts.iter().map(|text| shown(text))).join(" with ");
        ensure!(!encoding.is_empty(), invalid!("{name} has no tokens"));
        if whole > encoding.len() {
            let kept = encoding.len();
            self.trial.warnings.push(format!("{name} has {whole} tokens, and is cut to {kept}"));
        }
        let length = encoding.len().max(tower.lengths()[0]);
        ensure!(
            length == encoding.len() || tower.takes("attention_mask"),
            unsupported!("it takes {length} tokens or more, and no mask to pad {name} with")
        );
        let rows = self.program.call(tower, rank, |input| {
            let (values, padding) = match input {
                "input_ids" => (encoding.get_ids(), reader.padding),
                "attention_mask" => (encoding.get_attention_mask(), 0),
                "token_type_ids" => (encoding.get_type_ids(), 0),
                _ => return Array::from_slice(&[], &[prompt_length as i64]),
            };
            let mut values = Vec::from_iter(values.iter().copied().map(i64::from));
            values.resize(length, padding.into());
            Array::from_slice(&[length], &values)
        })?;
        Ok((encoding, rows))
    }

    fn compare(&mut self, vectors: &[Answer]) {
        let Some(((name, first), others)) = vectors.split_first() else { return };
        if others.is_empty() {
            let (size, start) = (counted(first.len(), "number"), &first[..first.len().min(4)]);
            return self.trial.lines.push(format!("{name} is {size}, starting {start:.4?}"));
        }
        let scores = others.iter().map(|(name, other)| (cosine(first, other), name.clone()));
        self.trial.group(format!("cosine similarity to {name}"), scores);
    }

    /// SigLIP has a bias, and judges each text alone. CLIP chooses among them.
    fn match_up(&mut self, texts: &[Answer], images: &[Answer]) -> Result<()> {
        let scale = self.program.number("get_logit_scale")?;
        let bias = self.program.number("get_logit_bias")?;
        let scoring = match (scale, bias) {
            (None, _) => Scoring::Raw,
            (_, None) => Scoring::Softmax,
            _ => Scoring::Sigmoid,
        };
        for (name, image) in images {
            let cosines = Vec::from_iter(texts.iter().map(|(_, text)| cosine(image, text)));
            let logits = cosines.iter().map(|x| x * scale.unwrap_or(1.0) + bias.unwrap_or(0.0));
            let scores = scoring.ranked(&Vec::from_iter(logits)).into_iter();
            let line = |at: usize| format!("{} (cosine {:.4})", texts[at].0, cosines[at]);
            self.trial.group(name.clone(), scores.map(|(at, score)| (score, line(at))));
        }
        Ok(())
    }

    fn classify(&mut self, (name, logits): Answer) -> Result<()> {
        let labels = self.program.texts("get_labels");
        let top = Scoring::of(&self.files, logits.len())?.ranked(&logits).into_iter();
        self.trial.group(name, top.take(TOP_LABELS).map(|(id, score)| (score, label(&labels, id))));
        Ok(())
    }

    fn rerank(
        &mut self,
        tower: &Tower,
        reader: &mut Texts,
        prompt: &str,
        texts: &[String],
    ) -> Result<()> {
        let (scoring, mut scores) = (Scoring::of(&self.files, 1)?, Vec::new());
        for text in &texts[1..] {
            let (_, rows) = self.read(tower, reader, prompt, &[&texts[0], text], 2)?;
            scores.push((scoring.ranked(&rows[0])[0].1, shown(text)));
        }
        self.trial.group(format!("score for {}", shown(&texts[0])), scores);
        Ok(())
    }

    fn tag(&mut self, tower: &Tower, reader: &mut Texts, prompt: &str, text: &str) -> Result<()> {
        let (encoding, rows) = self.read(tower, reader, prompt, &[text], 3)?;
        let (labels, mut tags) = (self.program.texts("get_labels"), Vec::new());
        let pieces = encoding.get_ids().iter().zip(encoding.get_special_tokens_mask());
        for ((&piece, &is_added), logits) in pieces.zip(rows) {
            let (id, score) = Scoring::Softmax.ranked(&logits)[0];
            let label = label(&labels, id);
            if is_added == 0 && label != "O" {
                tags.push((score, format!("{label}  {}", reader.vocabulary.piece(piece)?.trim())));
            }
        }
        let none = if tags.is_empty() { ": nothing is tagged" } else { "" };
        self.trial.group(shown(text) + none, tags);
        Ok(())
    }
}

fn label(labels: &[String], id: usize) -> String {
    labels.get(id).cloned().unwrap_or_else(|| format!("LABEL_{id}"))
}

fn shown(text: &str) -> String {
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("\"{}...\"", &text[..end]),
        None => format!("\"{text}\""),
    }
}
