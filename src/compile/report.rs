//! What a compile says about itself, while it runs and afterwards.

use std::collections::BTreeMap;
use std::fmt::{self, Debug, Display, Formatter};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use crate::base::error::Setting;
use crate::base::text::{bytes, counted};
use crate::serialize::releases::oldest_release;
use crate::wire::delegate::MLXGraph;
use crate::{Fallback, Quantization, Target};

/// What went into a program, and what came out. It displays as one line for people.
///
/// ```
/// let compiled = aten_mlx::Compiler::new().compile("examples/circle.pt2")?;
/// let report = compiled.report();
/// println!("{} bytes, for ExecuTorch {} and later", report.file_bytes, report.oldest_release);
/// # Ok::<(), aten_mlx::Error>(())
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// How often the models and builders call each op, such as `aten.add.Tensor`.
    pub ops: BTreeMap<String, usize>,
    /// How many delegate nodes of each kind the program has, such as `Add`.
    pub nodes: BTreeMap<&'static str, usize>,
    /// Each call of an op that runs on the CPU, in order.
    pub fallbacks: Vec<Fallback>,
    /// The size of the `.pte` file with its weights inside.
    pub file_bytes: u64,
    /// The size of the weights, with equal ones counted once.
    pub weight_bytes: u64,
    /// The format that [`Compiler::bits`](crate::Compiler::bits) chose for each weight.
    pub formats: Vec<(String, Quantization)>,
    /// What the user should know, such as a bound that was chosen for them.
    pub warnings: Vec<String>,
    /// The oldest ExecuTorch release that knows every node, and runs the program rightly on Metal.
    pub oldest_release: Target,
    /// How long each stage took, over all methods. Weights are read and quantised later, as they
    /// are written.
    pub times: BTreeMap<Stage, Duration>,
    /// The options that warnings tell of.
    pub(crate) taken: Vec<Setting>,
}

impl Report {
    pub(crate) fn new() -> Self {
        Self {
            ops: BTreeMap::new(),
            nodes: BTreeMap::new(),
            fallbacks: Vec::new(),
            file_bytes: 0,
            weight_bytes: 0,
            formats: Vec::new(),
            warnings: Vec::new(),
            oldest_release: Target::V1_3,
            times: BTreeMap::new(),
            taken: Vec::new(),
        }
    }

    pub(crate) fn count_nodes(&mut self, graph: &MLXGraph) {
        for instruction in graph.instruction_chains.iter().flat_map(|chain| &chain.instructions) {
            *self.nodes.entry(instruction.op.name()).or_default() += 1;
        }
        self.oldest_release = self.oldest_release.max(oldest_release(graph));
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} as {}, {} with {} of weights, for ExecuTorch {} and later",
            counted(self.ops.values().sum(), "op"),
            counted(self.nodes.values().sum(), "node"),
            bytes(self.file_bytes),
            bytes(self.weight_bytes),
            self.oldest_release,
        )
    }
}

/// A step of a compile. Stages are ordered as they run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// Reading the archive's graph.
    Read,
    /// Turning in-place ops into values.
    Functionalize,
    /// Turning ops into delegate nodes.
    Lower,
    /// All the passes together.
    Passes,
    /// Assigning slots, finding equal weights and encoding.
    LayOut,
}

/// What [`Compiler::progress`](crate::Compiler::progress) is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// A stage starts. Each comes round again for each method, and may come twice in a row.
    Started(Stage),
    /// More of the output has been written.
    Written {
        /// How much so far.
        bytes: u64,
        /// How much in the end; the size of both files, if the weights have their own.
        total: u64,
    },
    /// More of an adapter's base has come from the Hub.
    Downloaded {
        /// How much so far.
        bytes: u64,
        /// How much the cache lacked.
        total: u64,
    },
    /// The model has been run further, to calibrate it or to sample a text. Each counts from 0.
    Measured {
        /// The work so far, in units that take about equal time.
        done: u64,
        /// The work in the end.
        total: u64,
    },
}

/// The user's progress callback, if there is one.
#[derive(Clone, Default)]
pub(crate) struct Observer(pub Option<Arc<dyn Fn(Progress) + Send + Sync>>);

impl Observer {
    pub(crate) fn tell(&self, progress: Progress) {
        if let Some(callback) = &self.0 {
            callback(progress);
        }
    }

    /// Tells of what is written to `out`, which follows `bytes` earlier ones.
    pub(crate) fn watch<W: Write>(&self, out: W, bytes: u64, total: u64) -> impl Write {
        Watched { observer: self, out, bytes, total }
    }
}

impl Debug for Observer {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observer").finish_non_exhaustive()
    }
}

struct Watched<'a, W> {
    observer: &'a Observer,
    out: W,
    bytes: u64,
    total: u64,
}

impl<W: Write> Write for Watched<'_, W> {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        let len = self.out.write(buffer)?;
        self.bytes += len as u64;
        self.observer.tell(Progress::Written { bytes: self.bytes, total: self.total });
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
