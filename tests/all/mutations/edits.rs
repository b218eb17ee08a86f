//! Mutations that keep an input's syntax, so that most get past the parser's first check.

use std::ops::Range;
use std::sync::LazyLock;

use fastrand::Rng;

use super::bundle::{Entries, split_once};

/// Changes bytes without regard to their meaning.
pub type Blind = fn(&mut Vec<u8>, &mut Rng);
/// Changes an input of one kind, now and then blindly.
pub type Edit = fn(&mut Vec<u8>, &mut Rng, Blind);

const ARGUMENTS: &str = r#"{"as_none": true} | {"as_bool": true} | {"as_bool": false} | {"as_int": #}
    | {"as_ints": []} | {"as_ints": [#]} | {"as_ints": [#, #]} | {"as_ints": [#, #, #]}
    | {"as_float": #} | {"as_float": NaN} | {"as_float": -Infinity} | {"as_float": 1e-30}
    | {"as_floats": [#, 0.5]} | {"as_bools": [true]} | {"as_string": ""} | {"as_tensors": []}
    | {"as_scalar_type": #} | {"as_complex": {"real": #, "imag": 1}}"#;
const SIZES: &str = "Add(@, $) | Add(@, @) | Mul(@, $) | Mul(@, @) | Pow(@, $) | FloorDiv(@, $)
    | FloorDiv($, @) | CeilDiv(@, $) | Mod(@, $) | PythonMod($, @) | Max(@, $) | Min($, @) | Abs(@)
    | ModularIndexing(@, $, $) | FloorToInt(IntTrueDiv(@, $)) | TruncToInt(Rational(@, $)) | Not(@)
    | CeilToInt(Mul(Float('0.1'), @)) | RoundToInt(FloatTrueDiv(@, $)) | Equality(@, $) | $
    | FloorToInt(FloatTrueDiv(@, Float('#.3'))) | Where(StrictLessThan(@, $), $, @)
    | Piecewise(ExprCondPair(@, GreaterThan($, @)), ExprCondPair($, true))";
const LEAVES: &str = "Integer(#) | Integer(#) | Symbol('s0') | Symbol('s1') | Symbol('s2')";

/// A small integer, or one at the edge of a type.
fn number(rng: &mut Rng) -> i64 {
    let edge = match rng.u8(..8) {
        0..5 => return rng.i64(-2..14),
        5 => i64::MAX,
        6 => i32::MAX.into(),
        _ => 1 << rng.u8(4..63),
    };
    [edge, edge, edge - 1, edge.wrapping_add(1), -edge][rng.usize(..5)]
}

/// One of the forms between bars, with a number for each `#` and a size for each `$`.
fn fill(forms: &str, rng: &mut Rng) -> String {
    let form = rng.choice(forms.split('|').collect::<Vec<_>>()).unwrap().trim();
    let expand = |letter| match letter {
        '#' => number(rng).to_string(),
        '$' => fill(LEAVES, rng),
        other => other.into(),
    };
    form.chars().map(expand).collect()
}

/// Overwrites a byte or an aligned integer, or cuts a few bytes out.
pub fn binary(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let Some(at) = rng.choice(0..bytes.len()) else { return };
    match rng.u8(..8) {
        0 => drop(bytes.drain(at..bytes.len().min(at + rng.usize(1..9)))),
        1..4 => bytes[at] = rng.u8(..),
        _ => {
            let width = if rng.u8(..4) == 0 { 8 } else { 4 };
            let place = bytes[at - at % width..].iter_mut().take(width);
            place.zip(number(rng).to_le_bytes()).for_each(|(byte, new)| *byte = new);
        }
    }
}

/// Keeps to the header of a small GGUF file, and to its length, so that the tensors stay in place.
pub fn gguf(file: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    let (len, tensors) = (file.len(), file.split_off(file.len().min(4096)));
    blind(file, rng);
    file.resize(len - tensors.len(), 0);
    file.extend(tensors);
}

/// For an input whose syntax no edit here knows.
pub fn any(input: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    blind(input, rng);
}

/// Changes a word that is small but no offset, so is likely a slot, size, axis or node's tag.
pub fn pte(file: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    let graph = split_once(file, b"MLX0").filter(|_| rng.u8(..4) > 0);
    let start = graph.map_or(0, |(before, _)| before.len() / 4);
    let words = file.as_chunks_mut().0[start..].iter_mut().filter(|word| {
        let value = i32::from_le_bytes(**word);
        matches!(value, -3..300) && value % 4 != 0 || matches!(word, [0, 0, 0, 1..=255])
    });
    match rng.choice(words.collect::<Vec<_>>()).filter(|_| rng.u8(..4) > 0) {
        Some([0, 0, 0, byte]) => *byte = rng.u8(..150),
        Some(word) => *word = (number(rng) as i32).to_le_bytes(),
        None => blind(file, rng),
    }
}

/// Changes the JSON of a bundle.
pub fn model(bundle: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    let part = if rng.u8(..8) == 0 { "_config.json" } else { "models/" };
    in_entry(bundle, rng, part, |text, rng| json(text, rng, blind));
}

/// Changes a pickle of a bundle.
pub fn pickle(bundle: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    in_entry(bundle, rng, "data.pkl", |pickle, rng| {
        // BININT1 becomes LONG1.
        let integers = (1..pickle.len()).filter(|&at| pickle[at - 1] == b'K');
        match rng.choice(integers.collect::<Vec<_>>()).filter(|_| rng.u8(..3) == 0) {
            Some(at) => {
                pickle.splice(at - 1..=at, [0x8a, 8].into_iter().chain(number(rng).to_le_bytes()));
            }
            None => blind(pickle, rng),
        }
    });
}

/// Changes the header of what [`super::targets::safetensors`] takes.
pub fn safetensors(file: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    let Some((header, data)) = split_once(file, b"\n").filter(|_| rng.u8(..4) > 0) else {
        return blind(file, rng);
    };
    let mut header = header.to_vec();
    json(&mut header, rng, blind);
    *file = [&header[..], b"\n", data].concat();
}

/// Puts a part of a size expression inside another function, or replaces it.
pub fn expression(text: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    let (mut open, mut calls, mut word) = (Vec::new(), Vec::new(), 0);
    for (at, byte) in text.iter().enumerate() {
        match byte {
            b'(' => open.push(word),
            b')' => calls.extend(open.pop().map(|start| start..at + 1)),
            b',' => {}
            _ => continue,
        }
        word = at + 1;
    }
    let Some(call) = rng.choice(calls).filter(|_| rng.u8(..8) > 0) else { return blind(text, rng) };
    let new = fill(SIZES, rng).replace('@', &String::from_utf8_lossy(&text[call.clone()]));
    text.splice(call, new.into_bytes());
}

fn in_entry(
    bundle: &mut Vec<u8>,
    rng: &mut Rng,
    part: &str,
    edit: impl Fn(&mut Vec<u8>, &mut Rng),
) {
    let mut entries = Entries::from_bundle(bundle);
    let wanted = entries.0.iter_mut().filter(|(name, _)| name.contains(part));
    if let Some((_, bytes)) = rng.choice(wanted.collect::<Vec<_>>()) {
        edit(bytes, rng);
    }
    *bundle = entries.bundle();
}

/// A value in JSON text.
struct Place<'a> {
    /// The key of the value, or of the list that it is in.
    key: &'a str,
    is_item: bool,
    span: Range<usize>,
}

fn places(text: &str) -> Vec<Place<'_>> {
    let (bytes, mut at) = (text.as_bytes(), 0);
    let (mut found, mut open, mut key) = (Vec::new(), Vec::new(), "");
    while at < bytes.len() {
        let mut start = at;
        at += 1;
        match bytes[start] {
            b'{' | b'[' => {
                open.push((start, key));
                continue;
            }
            b'}' | b']' => (start, key) = open.pop().unwrap_or((start, key)),
            b'"' => {
                while at < bytes.len() && bytes[at] != b'"' {
                    at += 1 + usize::from(bytes[at] == b'\\');
                }
                at = bytes.len().min(at + 1);
                if bytes.get(at) == Some(&b':') {
                    key = &text[start..at];
                    continue;
                }
            }
            b'-' | b'0'..=b'9' | b'a'..=b'z' => {
                at += text[at..].find([',', ']', '}']).unwrap_or(0);
            }
            _ => continue,
        }
        let is_item = open.last().is_some_and(|&(start, _)| bytes[start] == b'[');
        found.push(Place { key: key.trim_matches('"'), is_item, span: start..at });
    }
    found
}

fn json(bytes: &mut Vec<u8>, rng: &mut Rng, blind: Blind) {
    match str::from_utf8(bytes).ok().and_then(|text| edited_json(text, rng)) {
        Some(text) => *bytes = text.into_bytes(),
        None => blind(bytes, rng),
    }
}

fn edited_json(text: &str, rng: &mut Rng) -> Option<String> {
    static OPS: LazyLock<Vec<String>> = LazyLock::new(aten_mlx::supported_ops);
    let places = places(text);
    // The arguments of nodes are few beside the recorded types, but lead to far more code.
    let nodes = places.iter().rfind(|place| place.key == "nodes").filter(|_| rng.bool());
    let within = nodes.map_or(0..text.len(), |nodes| nodes.span.clone());
    let pick = |rng: &mut Rng, fits: &dyn Fn(&Place) -> bool| {
        let all = places.iter().filter(|place| within.contains(&place.span.start) && fits(place));
        rng.choice(all.collect::<Vec<_>>())
    };
    let of = |place: &Place| &text[place.span.clone()];
    let is_number =
        |place: &Place| !matches!(place.key, "kind" | "layout") && of(place).parse::<f64>().is_ok();
    let is_list_of_sizes = |place: &Place| matches!(place.key, "sizes" | "shape") && !place.is_item;
    let (place, new) = match rng.u8(..20) {
        0..5 => (pick(rng, &is_number)?, number(rng).to_string()),
        // Recorded types stay true more often if a size or dtype changes everywhere.
        5..8 => {
            let (chosen, new) = (pick(rng, &is_number)?, number(rng).to_string());
            let (mut text, alike) = (text.to_owned(), |place: &&Place| {
                of(place) == of(chosen) && (place.key == "dtype") == (chosen.key == "dtype")
            });
            for place in places.iter().rev().filter(alike).filter(|place| is_number(place)) {
                text.replace_range(place.span.clone(), &new);
            }
            return Some(text);
        }
        8 => {
            let (old, new) = (pick(rng, &is_list_of_sizes)?, pick(rng, &is_list_of_sizes)?);
            return Some(text.replace(of(old), if rng.bool() { of(new) } else { "[]" }));
        }
        9..11 => (pick(rng, &|place| place.key == "arg")?, fill(ARGUMENTS, rng)),
        11 => {
            let op = rng.choice(OPS.iter())?;
            let overload = if op.matches('.').count() < 2 { ".default" } else { "" };
            (pick(rng, &|place| place.key == "target")?, format!("\"torch.ops.{op}{overload}\""))
        }
        12..15 => {
            let old = pick(rng, &|_| true)?;
            let new = pick(rng, &|new| (new.key, new.is_item) == (old.key, old.is_item))?;
            (old, of(new).into())
        }
        15 => {
            let item = pick(rng, &|place| place.is_item)?;
            (item, vec![of(item); if rng.bool() { 2 } else { rng.usize(3..20) }].join(", "))
        }
        16..18 => {
            let Range { start, end } = pick(rng, &|place| place.is_item)?.span;
            let (before, after) = (text[..start].trim_end(), &text[end..]);
            return Some(match after.strip_prefix(',') {
                Some(after) => [before, after].concat(),
                None => [before.trim_end_matches(','), after].concat(),
            });
        }
        18 => {
            let place = pick(rng, &|place| place.key == "expr_str")?;
            let mut new = of(place).trim_matches('"').as_bytes().to_vec();
            expression(&mut new, rng, binary);
            return Some(text.replace(of(place), &format!("\"{}\"", str::from_utf8(&new).ok()?)));
        }
        _ => return None,
    };
    Some([&text[..place.span.start], &new, &text[place.span.end..]].concat())
}
