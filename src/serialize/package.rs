//! Lays methods out as a `.pte` file, and writes it.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use indexmap::IndexMap;

use super::named_data::NamedData;
use super::ptd::WeightsFile;
use super::{Method, Plan, PlanValue, Step, header, limits, plan, segments, stream};
use crate::base::error::{Within, ensure, invalid, over_limit};
use crate::weights::{Digests, Weight};
use crate::wire::delegate::{MLXGraph, NamedSlot, SlotType, SlotVariant};
use crate::wire::program::{self, DataSegment, Program, SubsegmentOffsets};
use crate::{DType, Result};

/// Methods that are checked and laid out, with their weights still unread.
///
/// The file is the program, the kernels' constants, the delegate blobs and then the named data. The
/// same methods always give the same bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Package {
    /// The file up to its first segment.
    head: Vec<u8>,
    /// Each segment's offset from the end of the head, and its data.
    segments: Vec<(u64, Weight)>,
    /// The segment of each method that has a blob, or `None` if it calls kernels.
    blobs: Vec<(String, Option<usize>)>,
    /// The segment of each key.
    keys: Vec<(String, usize)>,
}

impl Package {
    /// Reads only those weights that seem to be copies of each other.
    pub(crate) fn new(methods: Vec<impl Into<Plan>>) -> Result<Self> {
        let plans: Vec<Plan> = methods.into_iter().map(Into::into).collect();
        let mut package = Self::default();
        let constants = package.add_constants(&plans)?;
        let offsets = package.segments.iter().map(|(offset, _)| *offset).collect();
        let mut program = Program {
            constant_segment: Some(SubsegmentOffsets { segment_index: 0, offsets }),
            segments: vec![DataSegment { offset: 0, size: package.segments_len() }],
            ..Default::default()
        };
        // The file has one segment for all the constants.
        let number = |segment: usize| (segment - constants.len()) as u32;

        let (mut data, mut names) = (NamedData::default(), HashSet::new());
        for mut plan in plans {
            let name = plan.name.clone();
            ensure!(!name.contains('\0'), invalid!("the method name {name:?} contains a NUL"));
            ensure!(names.insert(name.clone()), invalid!("two methods are named {name:?}"));
            let built = package.add_blobs(&mut plan, &mut data).and_then(|blobs| {
                plan::build(&plan, &blobs.into_iter().map(number).collect::<Vec<_>>(), &constants)
            });
            program.execution_plan.push(built.within(|| format!("method {name:?}"))?);
        }
        for (key, weight) in data.entries {
            let segment = package.add_segment(weight)?;
            let entry =
                program::NamedData { key: Some(key.clone()), segment_index: number(segment) };
            program.named_data.push(entry);
            package.keys.push((key, segment));
        }
        for (offset, weight) in &package.segments[1 + constants.len()..] {
            program.segments.push(DataSegment { offset: *offset, size: weight.byte_len() as u64 });
        }
        limits::check_count(most_tables(&program), "FlatBuffer tables in its container")?;
        package.head = header::wrap_program(&program.encode(), &package.segments);
        Ok(package)
    }

    /// Adds the weights that kernels read, and numbers them.
    fn add_constants(&mut self, plans: &[Plan]) -> Result<IndexMap<Weight, u32>> {
        // Number 0 is reserved, and a file without it is taken for one in a retired format.
        self.add_segment(Weight::from_bytes(DType::U8, &[0], Vec::new())?)?;
        let mut numbers = IndexMap::new();
        for value in plans.iter().flat_map(|plan| &plan.values) {
            if let PlanValue::Constant(weight) = value
                && !numbers.contains_key(weight)
            {
                numbers.insert(weight.clone(), self.add_segment(weight.clone())? as u32);
            }
        }
        Ok(numbers)
    }

    /// Returns the segment of each delegate's blob.
    fn add_blobs(&mut self, plan: &mut Plan, data: &mut NamedData) -> Result<Vec<usize>> {
        let mut segments = Vec::new();
        for step in &mut plan.steps {
            if let Step::Delegate { method, .. } = step {
                segments.push(self.add_blob(method, data)?);
            }
        }
        let is_whole = |step: &Step| matches!(step, Step::Delegate { .. });
        if !plan.steps.iter().all(is_whole) {
            self.blobs.push((plan.name.clone(), None));
        } else if let [segment] = *segments {
            self.blobs.push((plan.name.clone(), Some(segment)));
        }
        Ok(segments)
    }

    /// Gives the method's constants their keys, and takes its graph to encode. Returns the blob's
    /// segment.
    fn add_blob(&mut self, method: &mut Method, data: &mut NamedData) -> Result<usize> {
        data.reserve(method.constants.len());
        method.graph.named_slots.reserve_exact(method.constants.len());
        for (idx, (name, weight)) in (0..).zip(&method.constants) {
            method.graph.named_slots.push(NamedSlot {
                name: data.add(&method.name, name, weight)?,
                slot: SlotVariant { idx, slot_type: SlotType::TensorSlot },
            });
        }
        limits::check_method(method)?;
        self.add_graph(std::mem::take(&mut method.graph))
    }

    fn add_graph(&mut self, graph: MLXGraph) -> Result<usize> {
        let encoded = graph.encode();
        drop(graph);
        let blob = header::wrap_graph(&encoded);
        self.add_segment(Weight::from_bytes(DType::U8, &[blob.len()], blob)?)
    }

    fn add_segment(&mut self, weight: Weight) -> Result<usize> {
        let offset = segments::next_offset(&self.segments, &weight);
        let end = offset.checked_add(weight.byte_len() as u64);
        ensure!(
            end.is_some_and(|end| i64::try_from(end).is_ok()),
            over_limit!("the weights are larger than a file can be")
        );
        self.segments.push((offset, weight));
        Ok(self.segments.len() - 1)
    }

    fn segments_len(&self) -> u64 {
        segments::end(&self.segments)
    }

    /// The size of the `.pte` file.
    pub(crate) fn byte_len(&self) -> u64 {
        self.head.len() as u64 + self.segments_len()
    }

    /// Streams the `.pte` file out in large writes. After an error, discard what was written.
    pub(crate) fn write(&self, out: &mut dyn Write) -> Result<()> {
        out.write_all(&self.head)?;
        stream::write(&self.segments, out)?;
        Ok(out.flush()?)
    }

    /// The same program without its named data, and the file that holds them.
    ///
    /// Each key gains its weight's digest, so that the runtime finds no data in another's file.
    pub(crate) fn split(&self) -> Result<(Self, WeightsFile)> {
        let (mut digests, mut keys) = (Digests::default(), HashMap::new());
        for (key, weight) in self.named_data() {
            keys.insert(key, format!("{key}@{:08x}", digests.of(weight)?));
        }
        let named_data = self.named_data().map(|(key, weight)| (keys[key].as_str(), weight));
        Ok((self.without(&keys)?, WeightsFile::new(named_data)))
    }

    /// The same, where the file holds the checkpoint's weights that `base` has, and nothing that
    /// depends on the program. The rest stays in the program.
    pub(crate) fn split_from(&self, base: &Self) -> Result<(Self, WeightsFile)> {
        let (mut digests, mut shared, mut keys) =
            (Digests::default(), IndexMap::new(), HashMap::new());
        for (key, weight) in base.named_data().filter(|(_, weight)| weight.reads_a_file()) {
            let (name, digest) = (key.split('#').next().unwrap_or(key), digests.of(weight)?);
            shared.insert((digest, weight.fingerprint()), (format!("{name}@{digest:08x}"), weight));
        }
        for (key, weight) in self.named_data() {
            let found = shared.get(&(digests.of(weight)?, weight.fingerprint()));
            keys.extend(found.map(|(name, _)| (key, name.clone())));
        }
        let named_data = shared.values().map(|(key, weight)| (key.as_str(), *weight));
        Ok((self.without(&keys)?, WeightsFile::new(named_data)))
    }

    /// Looks for the data of these keys outside the file, under other keys.
    fn without(&self, keys: &HashMap<&str, String>) -> Result<Self> {
        let mut program = Program::decode(&self.head)?;
        // After the constants' one segment come the blobs, and then the named data.
        let blob_count = program.segments.len() - 1 - self.keys.len();
        let kept = &self.segments[..self.segments.len() - self.keys.len()];
        let (constants, blobs) = kept.split_at(kept.len() - blob_count);
        let mut package = Self { segments: constants.to_vec(), ..Self::default() };
        program.named_data.clear();
        program.segments.truncate(1);
        for (_, blob) in blobs {
            let mut graph = MLXGraph::decode(header::unwrap_graph(blob.read()?.bytes())?)?;
            for named in &mut graph.named_slots {
                if named.slot.idx < graph.num_constant_tensors
                    && let Some(key) = keys.get(named.name.as_str())
                {
                    named.name.clone_from(key);
                }
            }
            package.add_graph(graph)?;
        }
        for (key, weight) in self.named_data().filter(|(key, _)| !keys.contains_key(key)) {
            let segment_index = (1 + package.add_segment(weight.clone())? - constants.len()) as u32;
            program.named_data.push(program::NamedData { key: Some(key.into()), segment_index });
        }
        for (offset, data) in &package.segments[constants.len()..] {
            program.segments.push(DataSegment { offset: *offset, size: data.byte_len() as u64 });
        }
        package.head = header::wrap_program(&program.encode(), &package.segments);
        Ok(package)
    }

    /// The bare `MLX0` blob of a method, for a container written elsewhere.
    pub(crate) fn blob(&self, method: &str) -> Result<Vec<u8>> {
        let found = self.blobs.iter().find(|(name, _)| name == method);
        let (_, segment) = found.ok_or_else(|| invalid!("no method {method:?} has a delegate"))?;
        let segment = segment
            .ok_or_else(|| invalid!("{method:?} runs ops on the CPU, so it is not one blob"))?;
        Ok(self.segments[segment].1.read()?.bytes().to_vec())
    }

    /// The data that the blobs look up, by key.
    pub(crate) fn named_data(&self) -> impl ExactSizeIterator<Item = (&str, &Weight)> {
        self.keys.iter().map(|(key, segment)| (key.as_str(), &self.segments[*segment].1))
    }
}

/// An upper bound on the tables of a program of ours: 3 for a value, 4 for an instruction, and 3
/// for the rest of a plan.
fn most_tables(program: &Program) -> u64 {
    let tables = |plan: &program::ExecutionPlan| {
        let instructions: usize = plan.chains.iter().map(|chain| chain.instructions.len()).sum();
        3 + 3 * plan.values.len() + 4 * instructions
    };
    let plans: usize = program.execution_plan.iter().map(tables).sum();
    (2 + plans + program.segments.len() + program.named_data.len()) as u64
}
