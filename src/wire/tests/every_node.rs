//! Builds each node with a different value in every field, straight from the schema's layout and
//! without the encoder, and checks what the generated type makes of it.

use flatbuffers::{FlatBufferBuilder, UnionWIPOffset, WIPOffset, field_index_to_field_offset};

use super::pins::DELEGATE;
use crate::wire::*;

type Offset = WIPOffset<UnionWIPOffset>;

#[derive(Clone, Copy)]
enum Raw {
    Byte(u8),
    Word(u32),
    Long(u64),
    Offset(Offset),
}

#[derive(Default)]
struct Sample {
    builder: FlatBufferBuilder<'static>,
    last_number: u32,
}

impl Sample {
    fn table(&mut self, fields: &[(u16, Raw)]) -> Offset {
        let start = self.builder.start_table();
        for &(id, raw) in fields {
            let slot = field_index_to_field_offset(id);
            match raw {
                Raw::Byte(value) => self.builder.push_slot_always(slot, value),
                Raw::Word(value) => self.builder.push_slot_always(slot, value),
                Raw::Long(value) => self.builder.push_slot_always(slot, value),
                Raw::Offset(value) => self.builder.push_slot_always(slot, value),
            }
        }
        self.builder.end_table(start).as_union_value()
    }

    fn pair(&mut self, first: Raw, second: Raw) -> Raw {
        let builder = &mut self.builder;
        Raw::Offset(match (first, second) {
            (Raw::Byte(a), Raw::Byte(b)) => builder.create_vector(&[a, b]).as_union_value(),
            (Raw::Word(a), Raw::Word(b)) => builder.create_vector(&[a, b]).as_union_value(),
            (Raw::Offset(a), Raw::Offset(b)) => builder.create_vector(&[a, b]).as_union_value(),
            _ => panic!("no node has such a vector"),
        })
    }

    /// A new value of a type, and its text.
    fn value(&mut self, declared: &str, default: &str) -> (Raw, String) {
        if let Some(element) = declared.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            let (first, second) = (self.value(element, ""), self.value(element, ""));
            return (self.pair(first.0, second.0), format!("[{}, {}]", first.1, second.1));
        }
        self.last_number += 1;
        let n = self.last_number + 10;
        let mut choice = |fields: &[(u16, Raw)]| Raw::Offset(self.table(fields));
        match declared {
            "Tid" => (Raw::Word(n), format!("t{n}")),
            "Vid" => (Raw::Word(n), format!("v{n}")),
            "bool" if default == "default=1" => (Raw::Byte(0), "false".into()),
            "bool" => (Raw::Byte(1), "true".into()),
            "i8" => (Raw::Byte((n as u8).wrapping_neg()), format!("-{n}")),
            "i32" => (Raw::Word(n.wrapping_neg()), format!("-{n}")),
            "u32" => (Raw::Word(n), n.to_string()),
            "u64" => (Raw::Long(u64::from(n) << 40), (u64::from(n) << 40).to_string()),
            "f32" => (Raw::Word((n as f32).to_bits()), format!("{n}.0")),
            "IntOrVid" if n.is_multiple_of(2) => {
                (choice(&[(0, Raw::Long(n.into()))]), n.to_string())
            }
            "IntOrVid" => (choice(&[(1, Raw::Word(n)), (2, Raw::Byte(1))]), format!("v{n}")),
            "FloatOrVid" => (choice(&[(0, Raw::Long(f64::from(n).to_bits()))]), format!("{n}.0")),
            "VidOrTid" => (choice(&[(0, Raw::Word(n)), (2, Raw::Byte(1))]), format!("v{n}")),
            "IntOrVidOrTid" => (choice(&[(2, Raw::Word(n)), (3, Raw::Byte(2))]), format!("t{n}")),
            "string" => {
                let text = self.builder.create_string(&n.to_string());
                (Raw::Offset(text.as_union_value()), format!("\"{n}\""))
            }
            other => panic!("there is no sample of {other}"),
        }
    }

    /// An `MLXGraph` with one chain, which has the instruction twice.
    fn finish(mut self, tag: u8, fields: &[(u16, Raw)]) -> Vec<u8> {
        let node = Raw::Offset(self.table(fields));
        let instruction = Raw::Offset(self.table(&[(0, Raw::Byte(tag)), (1, node)]));
        let instructions = self.pair(instruction, instruction);
        let chain = self.table(&[(0, instructions)]);
        let chains = Raw::Offset(self.builder.create_vector(&[chain]).as_union_value());
        let root = self.table(&[(7, chains)]);
        self.builder.finish(root, None);
        self.builder.finished_data().to_vec()
    }
}

/// A decoded node, and the text that it should have before and after its name.
struct Case {
    node: OpNode,
    results: String,
    operands: String,
}

fn case(name: &str, tag: u8) -> Case {
    let (mut sample, mut fields) = (Sample::default(), Vec::new());
    let (mut results, mut operands) = (String::new(), String::new());
    let prefix = format!("{name}Node.");
    for line in DELEGATE.1.lines().filter_map(|line| line.strip_prefix(&prefix)) {
        let [field, id, declared, default] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        let (raw, text) = sample.value(declared, default);
        fields.push((id["id=".len()..].parse().unwrap(), raw));
        if name != "Scan" && matches!(field, "out" | "outs" | "outputs") {
            results = format!("{} = ", text.trim_matches(['[', ']']));
        } else {
            operands += &format!(" {field}={text}");
        }
    }
    let mut graph = MLXGraph::decode(&sample.finish(tag, &fields)).unwrap();
    let node = graph.instruction_chains.remove(0).instructions.remove(0).op;
    assert_eq!((node.name(), node.tag()), (name, tag));
    Case { node, results, operands }
}

fn cases() -> impl Iterator<Item = Case> {
    DELEGATE.1.lines().filter_map(|line| {
        let (name, tag) = line.strip_prefix("OpNode::")?.split_once("Node = ").unwrap();
        Some(case(name, tag.trim_end_matches("u8").parse().unwrap()))
    })
}

pub(super) fn graph_of_every_node() -> MLXGraph {
    super::graph_of(cases().map(|case| case.node))
}

/// The numbers of the slots in a text whose names start with `prefix`.
fn slots_in(text: &str, prefix: char) -> Vec<u32> {
    let words = text.split([' ', '=', ',', '[', ']']);
    words.filter_map(|word| word.strip_prefix(prefix)?.parse().ok()).collect()
}

/// Tensor inputs, tensor outputs, scalar inputs and scalar outputs.
fn visited(node: &OpNode) -> [Vec<u32>; 4] {
    let mut slots = [const { Vec::new() }; 4];
    node.for_each_input(&mut |tid| slots[0].push(tid.0));
    node.for_each_output(&mut |tid| slots[1].push(tid.0));
    node.for_each_vid_input(&mut |vid| slots[2].push(vid.0));
    slots[3].extend(node.vid_output().map(|vid| vid.0));
    slots
}

#[test]
fn every_field_is_read_from_its_place() {
    for Case { node, results, operands } in cases() {
        assert_eq!(node.to_string(), format!("{results}{}{operands}", node.name()));
    }
}

#[test]
fn every_node_round_trips() {
    let graph = graph_of_every_node();
    assert!(graph.instruction_chains[0].instructions.len() >= 137);
    let decoded = MLXGraph::decode(&graph.encode()).unwrap();
    assert_eq!(decoded, graph);
    assert_eq!(decoded.encode(), graph.encode());
}

#[test]
fn visitors_reach_every_slot_once() {
    for Case { mut node, results, operands } in cases() {
        let mut expected = [(&operands, 't'), (&results, 't'), (&operands, 'v'), (&results, 'v')]
            .map(|(text, prefix)| slots_in(text, prefix));
        assert_eq!(visited(&node), expected, "{node}");

        node.for_each_input_mut(&mut |tid| tid.0 += 100);
        node.for_each_output_mut(&mut |tid| tid.0 += 200);
        node.for_each_vid_input_mut(&mut |vid| vid.0 += 300);
        if let Some(vid) = node.vid_output_mut() {
            vid.0 += 400;
        }
        for (slots, shift) in expected.iter_mut().zip([100, 200, 300, 400]) {
            slots.iter_mut().for_each(|slot| *slot += shift);
        }
        assert_eq!(visited(&node), expected, "{node}");
    }
}
