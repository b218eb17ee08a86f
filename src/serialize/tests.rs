use std::sync::Arc;

use super::*;
use crate::weights::{Storage, Weight};
use crate::wire::delegate::*;
use crate::wire::program::{ExecutionPlan, KernelTypes, TensorShapeDynamism};
use crate::{Array, DType, ErrorKind};

fn floats(values: &[f32]) -> Weight {
    Weight::from_array(Array::from_slice(&[values.len()], values).unwrap())
}

fn tensor(sizes: &[i64], dynamic: bool) -> Port {
    Port::Tensor { dtype: DType::F32, sizes: sizes.to_vec(), dynamic }
}

fn meta(dtype: DType, shape: &[usize]) -> TensorMeta {
    let dim = |&size| ShapeDim { value: size as i32, ..Default::default() };
    let shape = shape.iter().map(dim).collect();
    TensorMeta { shape, scalar_type: dtype.code().unwrap(), dim_order: Vec::new() }
}

/// A method that adds its first constant, of two floats, to its input.
pub(crate) fn adder(name: &str, constants: &[(&str, Weight)]) -> Method {
    let count = constants.len() as u32;
    let slot = |idx| vec![SlotVariant { idx, slot_type: SlotType::TensorSlot }];
    let add = AddNode { a: Tid(0), b: Tid(count), out: Tid(count + 1) };
    let metas = constants.iter().map(|(_, weight)| meta(weight.dtype(), weight.shape()));
    Method {
        name: name.into(),
        inputs: vec![tensor(&[3, 2], true)],
        outputs: vec![tensor(&[3, 2], true)],
        graph: MLXGraph {
            version: Some("1".into()),
            num_constant_tensors: count,
            num_input_tensors: 1,
            num_output_tensors: 1,
            instruction_chains: vec![InstructionChain {
                instructions: vec![Instruction { op: add.into() }],
            }],
            input_map: slot(count),
            output_map: slot(count + 1),
            tensor_meta: metas.chain(vec![meta(DType::F32, &[3, 2]); 2]).collect(),
            ..Default::default()
        },
        constants: constants.iter().map(|(name, data)| (name.to_string(), data.clone())).collect(),
    }
}

pub(crate) fn forward() -> Method {
    adder("forward", &[("bias", floats(&[1.0, 2.0]))])
}

pub(crate) fn bytes_of(methods: Vec<Method>) -> Vec<u8> {
    let (package, mut bytes) = (Package::new(methods).unwrap(), Vec::new());
    package.write(&mut bytes).unwrap();
    assert_eq!(package.byte_len(), bytes.len() as u64);
    bytes
}

/// The file of [`forward`] after changes that the writer would refuse.
pub(crate) fn damaged(change: impl FnOnce(&mut MLXGraph, &mut ExecutionPlan)) -> Vec<u8> {
    let whole = bytes_of(vec![forward()]);
    let file = PteFile::from_bytes(whole.clone()).unwrap();
    let (mut program, mut graph) = (file.program().clone(), graph_of(&file, 0));
    change(&mut graph, &mut program.execution_plan[0]);
    let mut segments = whole[header::u64_at(&whole, 24).unwrap() as usize..].to_vec();
    segments.resize(segments.len().next_multiple_of(super::segments::ALIGNMENT as usize), 0);
    let blob = header::wrap_graph(&graph.encode());
    (program.segments[1].offset, program.segments[1].size) =
        (segments.len() as u64, blob.len() as u64);
    segments.extend(blob);
    [
        header::wrap_program(
            &program.encode(),
            &[(0, Weight::from_bytes(DType::U8, &[segments.len()], segments.clone()).unwrap())],
        ),
        segments,
    ]
    .concat()
}

fn graph_of(file: &PteFile, method: usize) -> MLXGraph {
    file.delegate(&file.program().execution_plan[method].delegates[0]).unwrap()
}

fn keys_of(graph: &MLXGraph) -> Vec<&str> {
    graph.named_slots.iter().map(|slot| slot.name.as_str()).collect()
}

#[test]
fn a_saved_package_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.pte");
    crate::save_atomically(&path, |out| Package::new(vec![forward()])?.write(out)).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), bytes_of(vec![forward()]));

    let file = PteFile::open(&path).unwrap();
    let graph = graph_of(&file, 0);
    assert_eq!(keys_of(&graph), ["forward/bias"]);
    assert_eq!(MLXGraph { named_slots: Vec::new(), ..graph }, forward().graph);
    assert_eq!(file.named_data("forward/bias").unwrap(), [0, 0, 0x80, 0x3f, 0, 0, 0, 0x40]);
    assert_eq!(file.named_data_len("forward/bias").unwrap(), 8);
    assert!(file.named_data("bias").is_err());
}

#[test]
fn the_bare_blob_comes_with_its_named_data() {
    let package = Package::new(vec![forward()]).unwrap();
    let blob = package.blob("forward").unwrap();
    let graph = MLXGraph::decode(header::unwrap_graph(&blob).unwrap()).unwrap();
    let data: Vec<_> = package.named_data().collect();
    assert_eq!(data, [(keys_of(&graph)[0], &floats(&[1.0, 2.0]))]);
    assert!(package.blob("backward").is_err());
}

#[test]
fn fixed_ports_bypass_the_delegate_and_tensors_get_their_own_memory() {
    let mut method = forward();
    method.inputs.insert(0, Port::Fixed(Literal::Int(7)));
    method.outputs.push(Port::Fixed(Literal::None));
    let file = PteFile::from_bytes(bytes_of(vec![method])).unwrap();
    let plan = &file.program().execution_plan[0];
    assert_eq!((&plan.inputs[..], &plan.outputs[..]), (&[0, 1][..], &[2, 3][..]));
    let call = crate::wire::program::DelegateCall { args: vec![1, 2], ..Default::default() };
    assert_eq!(plan.chains[0].instructions[0].instr_args, Some(call.into()));
    let Some(KernelTypes::Tensor(output)) = &plan.values[2].val else { panic!("not a tensor") };
    assert_eq!(output.shape_dynamism, TensorShapeDynamism::DynamicBound);
    assert_eq!(output.allocation_info.as_ref().unwrap().memory_offset_low, 32);
    assert_eq!(plan.non_const_buffer_sizes, [0, 64]);
}

#[test]
fn equal_weights_are_stored_once_and_unequal_ones_never_merge() {
    // Each claims the same checksum, which only the bytes can disprove.
    let in_file = |bytes: [u8; 8]| {
        let mut file = tempfile::tempfile().unwrap();
        std::io::Write::write_all(&mut file, &bytes).unwrap();
        let crc32 = crc32fast::hash(&[0; 8]);
        let storage = Storage::in_file(Arc::new(file), 0, 8, Some(crc32), "entry");
        Weight::from_storage(storage, DType::F32, &[2], &[1], 0).unwrap()
    };
    let tied = in_file([0; 8]);
    let first = adder("f", &[("a", tied.clone()), ("b", tied), ("a", floats(&[1.0]))]);
    let second = adder("g", &[("copy", in_file([0; 8])), ("c", floats(&[1.0]))]);
    let file = PteFile::from_bytes(bytes_of(vec![first.clone(), second])).unwrap();
    assert_eq!(keys_of(&graph_of(&file, 0)), ["f/a", "f/a", "f/a#1"]);
    assert_eq!(keys_of(&graph_of(&file, 1)), ["f/a", "f/a#1"]);
    assert_eq!(file.program().named_data.len(), 2);

    // A multiple of the CRC's polynomial leaves the checksum as it is.
    let collision = in_file([0x41, 0x06, 0x71, 0xdb, 0x01, 0, 0, 0]);
    let package = Package::new(vec![first, adder("g", &[("other", collision)])]).unwrap();
    assert_eq!(package.named_data().len(), 3);
}

#[test]
fn offsets_pass_four_gibibytes() {
    /// Keeps the start of the stream, and then fails.
    struct Head(Vec<u8>);
    impl std::io::Write for Head {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            if self.0.is_empty() { self.0.write(bytes) } else { Ok(0) }
        }
        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
    let huge =
        Weight::from_storage(Storage::in_memory([0; 4]), DType::F32, &[5, 1 << 28], &[0; 2], 0);
    let method = adder("forward", &[("huge", huge.unwrap()), ("last", floats(&[1.0]))]);
    let (package, mut head) = (Package::new(vec![method]).unwrap(), Head(Vec::new()));
    assert_eq!(package.write(&mut head).unwrap_err().kind(), ErrorKind::Io);
    let segments = crate::wire::program::Program::decode(&head.0).unwrap().segments;
    assert_eq!((segments[2].size, segments[3].offset), (5 << 30, segments[2].offset + (5 << 30)));
    assert_eq!(package.byte_len(), head.0.len() as u64 + segments[3].offset + 4);
}

#[test]
fn what_the_runtime_would_refuse_is_refused() {
    let refusal = |change: fn(&mut Method)| {
        let mut method = forward();
        change(&mut method);
        let error = Package::new(vec![method]).unwrap_err();
        (error.kind(), error.to_string())
    };
    type Change = fn(&mut Method);
    let over_limit: [(Change, &str); 6] = [
        (|method| method.inputs[0] = tensor(&[1 << 31], true), "input 0: shape [2147483648]"),
        (|method| method.outputs[0] = tensor(&[1, 1 << 16, 1 << 15], false), "32-bit sizes"),
        (|method| method.inputs[0] = tensor(&[1; 17], false), "17 dimensions"),
        (|method| method.graph.num_temp_tensors = 999_998, "1000001 tensor slots"),
        (
            |method| {
                let sizes = vec![IntOrVid::Literal(1); 1_000_000];
                let op = ReshapeNode { shape: sizes, ..Default::default() }.into();
                method.graph.instruction_chains[0].instructions.push(Instruction { op });
            },
            "FlatBuffer tables",
        ),
        (
            |method| {
                method.graph.tensor_meta.push(meta(DType::F32, &[(1 << 30) + 1]));
                method.graph.mutable_buffer_map.push(SlotVariant { idx: 3, ..Default::default() });
            },
            "4 GiB",
        ),
    ];
    for (change, cause) in over_limit {
        let (kind, message) = refusal(change);
        assert!(kind == ErrorKind::Limit && message.contains(cause), "{message}");
    }
    assert_eq!(refusal(|method| method.constants[0].1 = floats(&[1.0])).0, ErrorKind::Internal);
    assert_eq!(refusal(|method| method.inputs.clear()).0, ErrorKind::Internal);
    assert!(Package::new(vec![forward(), forward()]).is_err());
}

#[test]
fn segments_and_keys_must_lie_in_the_file() {
    use crate::wire::program::Program;
    let whole = bytes_of(vec![forward()]);
    type Change = fn(&mut Program);
    let cases: [(Change, &str); 5] = [
        (|program| program.segments[1].offset = u64::MAX, "segment 1 ends past"),
        (|program| program.segments[1].size = u64::MAX, "segment 1 ends past"),
        (|program| program.segments[1].size = 1 << 20, "segment 1 ends past"),
        (|program| program.segments = vec![program.segments[1].clone(); 1000], "overlap"),
        (|program| program.named_data[0].segment_index = 99, "has no segment"),
    ];
    for (change, cause) in cases {
        let mut program = Program::decode(&whole).unwrap();
        program.segments.iter_mut().for_each(|segment| (segment.offset, segment.size) = (0, 100));
        change(&mut program);
        let file =
            [header::wrap_program(&program.encode(), &[(0, floats(&[0.0; 250]))]), vec![0; 1000]]
                .concat();
        let message = PteFile::from_bytes(file).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn other_files_are_named_for_what_they_are() {
    let message = |bytes: &[u8]| PteFile::from_bytes(bytes.to_vec()).unwrap_err().to_string();
    assert!(message(b"").contains("not a .pte file"));
    assert!(message(b"PK\x03\x04 and so on").contains("must be compiled first"));
    let whole = bytes_of(vec![forward()]);
    for len in 12..whole.len() {
        assert!(message(&whole[..len]).contains("truncated"), "{len}: {}", message(&whole[..len]));
    }
}

#[test]
fn large_weights_start_on_pages_of_either_file() {
    let (ones, twos) = (floats(&[1.0; 33_000]), floats(&[2.0; 33_000]));
    let constants = [("bias", floats(&[3.0, 4.0])), ("ones", ones), ("twos", twos)];
    let package = Package::new(vec![adder("forward", &constants)]).unwrap();
    let (mut pte, mut ptd, mut bare) = (Vec::new(), Vec::new(), Vec::new());
    let (program, weights) = package.split().unwrap();
    package.write(&mut pte).and(weights.write(&mut ptd)).and(program.write(&mut bare)).unwrap();
    assert_eq!(ptd.len() as u64, weights.byte_len());
    for (file, value) in [(&pte, 1f32), (&pte, 2.0), (&ptd, 1.0), (&ptd, 2.0)] {
        let start = file.chunks(4).position(|bytes| bytes == value.to_le_bytes()).unwrap();
        assert_eq!(4 * start % 16384, 0);
    }
    assert!(bare.len() < 4096 && bytes_of(vec![forward()]).len() < 4096);
}
