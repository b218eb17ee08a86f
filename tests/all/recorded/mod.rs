//! Runs the cases of `tests/ops` and `tests/programs` against PyTorch's recorded answers.

mod check;
mod compare;
pub mod fixture;

use std::path::{Path, PathBuf};
use std::{env, fs, panic};

use aten_mlx::Target;
use tempfile::TempDir;

pub use compare::difference;
use fixture::{Case, Entry, FAMILIES, Source, TOPICS};

#[test]
fn ops() {
    run_all(&FAMILIES);
}

#[test]
fn programs() {
    run_all(&TOPICS);
}

/// A program of `tests/programs`, as files that last as long as this value.
pub struct Program {
    case: &'static Case,
    folder: TempDir,
}

/// The program that the function `name` of `tests/programs/TOPIC.py` returns, as it was exported.
pub fn program(topic: &str, name: &str) -> Program {
    let source = TOPICS.iter().find(|source| source.name == topic).expect("no such topic");
    let entries = source.entries().unwrap_or_else(|problem| panic!("{problem}"));
    let entry = entries.iter().find(|entry| entry.name == name).expect("no such program");
    let case = entry.cases.first().unwrap_or_else(|| panic!("not recorded; {}", source.remedy()));
    let program = Program { case, folder: TempDir::new().unwrap() };
    case.write_pt2(&program.pt2());
    program
}

impl Program {
    /// The path of the archive.
    pub fn pt2(&self) -> PathBuf {
        self.folder.path().join("model.pt2")
    }

    /// The path of a safetensors file with the inputs and outputs of every call.
    #[cfg(feature = "cli")]
    pub fn io(&self) -> PathBuf {
        let path = self.folder.path().join("model.io.safetensors");
        self.case.write_io(&path);
        path
    }

    /// The exported program, as its archive holds it.
    pub fn json(&self) -> String {
        let found = self.case.files().find(|(name, _)| *name == "models/model.json");
        String::from_utf8(found.unwrap().1).unwrap()
    }

    /// The calls, with PyTorch's answers.
    pub fn examples(&self) -> Vec<aten_mlx::Example> {
        let arrays = |values: &[fixture::Value]| values.iter().map(fixture::Value::array).collect();
        let calls = self.case.calls.iter();
        calls
            .map(|call| aten_mlx::Example::new(arrays(&call.inputs), arrays(&call.outputs)))
            .collect()
    }

    /// A compiler with the program's options, unless it is meant to be refused.
    pub fn compiler(&self) -> Option<aten_mlx::Compiler> {
        self.case.refused.is_none().then(|| check::compiler(self.case, Target::default()))
    }

    /// Compares each call of a `.pte` file with PyTorch's answer.
    pub fn run(&self, pte: Vec<u8>) -> Result<(), String> {
        check::run_calls(self.case, pte, aten_mlx::Target::default())
    }

    /// The greatest difference between a `.pte` file's outputs and PyTorch's.
    pub fn error(&self, pte: Vec<u8>) -> f64 {
        let mut interpreter = aten_mlx::Interpreter::from_bytes(pte).unwrap();
        let mut errors = Vec::new();
        for call in &self.case.calls {
            let inputs: Vec<_> = call.inputs.iter().map(fixture::Value::array).collect();
            let outputs = interpreter.run("forward", &inputs).unwrap();
            for (got, want) in outputs.iter().zip(&call.outputs) {
                let (got, want) = (got.to_f64().unwrap(), want.array().to_f64().unwrap());
                errors.extend(got.iter().zip(want).map(|(got, want)| (got - want).abs()));
            }
        }
        errors.into_iter().max_by(f64::total_cmp).expect("it has no output")
    }

    /// The `.pte` file for the newest target.
    pub fn compile(&self) -> Vec<u8> {
        crate::support::bytes(&check::compile(self.case, &self.pt2(), Target::default()).unwrap())
    }
}

/// `ATEN_MLX_ONLY`: `FAMILY`, `FAMILY,FAMILY` or `FAMILY:TEXT`.
struct Filter {
    families: Vec<String>,
    text: String,
}

impl Filter {
    fn from_env() -> Self {
        let only = env::var("ATEN_MLX_ONLY").unwrap_or_default();
        let (families, text) = only.split_once(':').unwrap_or((&only, ""));
        let families: Vec<_> = families.split_terminator(',').map(String::from).collect();
        for name in &families {
            let exists = FAMILIES.iter().chain(&*TOPICS).any(|source| source.name == *name);
            assert!(exists, "ATEN_MLX_ONLY: no {name} in tests/ops or tests/programs");
        }
        Self { families, text: text.into() }
    }

    fn admits(&self, source: &Source) -> bool {
        self.families.is_empty() || self.families.contains(&source.name)
    }
}

/// Fails once, with every failure.
fn run_all(sources: &[Source]) {
    let filter = &Filter::from_env();
    let failures: Vec<String> = std::thread::scope(|scope| {
        let chosen = sources.iter().filter(|source| filter.admits(source));
        let threads: Vec<_> =
            chosen.map(|source| scope.spawn(move || run_source(source, &filter.text))).collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "\n{}\n\nfailing cases: {}", failures.join("\n"), failures.len());
}

fn run_source(source: &Source, text: &str) -> Vec<String> {
    let entries = match source.entries() {
        Ok(entries) => entries,
        Err(problem) => return vec![problem],
    };
    let chosen: Vec<_> = entries.iter().filter(|entry| entry.name.contains(text)).collect();
    if chosen.is_empty() {
        return vec![format!("{}: no case to run", source.path.display())];
    }
    let folder = TempDir::new().unwrap();
    let pt2 = folder.path().join("case.pt2");
    let mut failures = Vec::new();
    for entry in chosen {
        let mut fail = |label: &str, problem: String| {
            let place = format!("{}:{}: {}", source.path.display(), entry.line, entry.name);
            let label = if label.is_empty() { String::new() } else { format!("[{label}] ") };
            let problem = problem.replace(&format!("{}: ", pt2.display()), "");
            failures.push(format!("{place}\n    {label}{}", problem.replace('\n', "\n    ")));
        };
        if entry.cases.is_empty() {
            fail("", format!("PyTorch failed on it; {} to see why", source.remedy()));
        }
        for (index, case) in entry.cases.iter().enumerate() {
            if let Some(folder) = env::var_os("ATEN_MLX_DUMP") {
                dump(folder.as_ref(), source, entry, index);
            }
            case.write_pt2(&pt2);
            let outcome = panic::catch_unwind(|| check::check(case, &pt2));
            if let Err(problem) = outcome.unwrap_or_else(|_| Err("panicked; see above".into())) {
                fail(&case.label, problem);
            }
        }
    }
    failures
}

/// Writes a case for another runner, unless it ends in an error or needs a compiler option.
fn dump(folder: &Path, source: &Source, entry: &Entry, index: usize) {
    let case = &entry.cases[index];
    let fails = case.calls.iter().any(|call| call.fails.is_some());
    if case.refused.is_some() || fails || case.default_bound.is_some() {
        return;
    }
    let is_program = source.path.extension().is_some_and(|extension| extension == "py");
    let place = if is_program { entry.name.clone() } else { entry.line.to_string() };
    let name = format!("{}-{place}{}", source.name, if index == 0 { "" } else { "-core" });
    fs::create_dir_all(folder).unwrap();
    case.write_pt2(&folder.join(format!("{name}.pt2")));
    case.write_io(&folder.join(format!("{name}.io.safetensors")));
}
