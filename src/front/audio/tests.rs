//! The files in `tests/audio` hold 0.2 s of 440 Hz, at 0.6 on the left and 0.4 on the right.

use std::f64::consts::TAU;
use std::fs;

use super::*;

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/audio").join(name)).unwrap()
}

fn read(bytes: &[u8]) -> Result<(Vec<f32>, Option<f64>)> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    let (mut recording, mut samples) = (Recording::open(file.path())?, Vec::new());
    recording.fill(&mut samples, usize::MAX)?;
    Ok((samples, recording.seconds()))
}

fn tone(hertz: f64, rate: u32, count: u32) -> Vec<f32> {
    let sample = |at| (TAU * hertz * f64::from(at) / f64::from(rate)).sin() as f32 / 2.0;
    (0..count).map(sample).collect()
}

/// The greatest distance, away from the ends.
fn distance(given: &[f32], wanted: &[f32]) -> f32 {
    (400..wanted.len() - 400).map(|at| (given[at] - wanted[at]).abs()).fold(0.0, f32::max)
}

/// One channel of 24 bits in 32, which may claim another length than its own.
fn wav(rate: u32, samples: &[f32], claim: Option<u32>) -> Vec<u8> {
    let length = claim.unwrap_or(4 * samples.len() as u32);
    let [riff, kind, format, data] =
        [b"RIFF", b"WAVE", b"fmt ", b"data"].map(|it| u32::from_le_bytes(*it));
    let header = [
        &[riff, length.saturating_add(60), kind, format, 40][..],
        &[0x1_fffe, rate, 4 * rate, 32 << 16 | 4, 24 << 16 | 22, 4],
        &[1, 0x10_0000, 0xaa00_0080, 0x719b_3800, data, length],
    ];
    let codes = samples.iter().map(|it| (((it * 8_388_608.0) as i32) << 8) as u32);
    header.concat().into_iter().chain(codes).flat_map(u32::to_le_bytes).collect()
}

#[test]
fn each_format_gives_its_tone_in_time() {
    let lossless = ["tone.flac", "alac.m4a", "tone.caf", "tone.aiff"].map(|name| (name, 1e-3));
    for (name, tolerance) in lossless.into_iter().chain([("tone.mp3", 0.04), ("tone.ogg", 0.04)]) {
        let (samples, seconds) = read(&fixture(name)).unwrap();
        assert!(distance(&samples, &tone(440.0, RATE, 3200)) < tolerance, "{name}");
        assert!(samples.len() == 3200 || name == "tone.mp3", "{name}: {}", samples.len());
        assert_eq!(seconds, Some(0.2), "{name}");
    }
    // AAC is the coarsest, and its encoder's first frame stays.
    let late = tone(440.0, 44_100, 8820);
    let wanted = read(&wav(44_100, &[&[0.0; 1024], &late[..]].concat(), None)).unwrap().0;
    assert!(distance(&read(&fixture("aac.m4a")).unwrap().0, &wanted) < 0.1);
}

#[test]
fn resampling_keeps_a_low_tone_and_drops_one_that_would_alias() {
    for rate in [8_000, 11_025, 44_100, 48_000, 96_000] {
        let samples = read(&wav(rate, &tone(440.0, rate, rate), None)).unwrap().0;
        assert_eq!(samples.len(), RATE as usize);
        assert!(distance(&samples, &tone(440.0, RATE, RATE)) < 1e-3, "{rate}");
    }
    let high = read(&wav(48_000, &tone(9_000.0, 48_000, 9600), None)).unwrap().0;
    assert!(distance(&high, &[0.0; 3200]) < 1e-3);
    assert_eq!(read(&wav(48_000, &[0.5], None)).unwrap().0.len(), 1);
}

#[test]
fn a_wav_of_unknown_length_is_read_to_its_end_unchanged() {
    let samples = Vec::from_iter((-2500..2500).map(|code| code as f32 / 4096.0));
    for claim in [None, Some(u32::MAX), Some(0x7fff_f000), Some(0x8000_0000)] {
        let seconds = claim.is_none().then_some(0.3125);
        assert_eq!(read(&wav(RATE, &samples, claim)).unwrap(), (samples.clone(), seconds));
    }
}

#[test]
fn it_reads_little_more_than_is_wanted() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, wav(48_000, &[0.0; 96_000], None)).unwrap();
    let mut samples = Vec::new();
    Recording::open(file.path()).unwrap().fill(&mut samples, 5000).unwrap();
    assert!((5000..7000).contains(&samples.len()));
}

#[test]
fn files_that_are_joined_lose_nothing() {
    for name in ["tone.mp3", "tone.ogg"] {
        assert!(read(&fixture(name).repeat(2)).unwrap().0.len() >= 6400, "{name}");
    }
}

#[test]
fn what_cannot_be_read_whole_is_refused() {
    let refused = |bytes: &[u8], cause: &str| {
        let error = read(bytes).map(|it| it.0.len()).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    };
    refused(&fixture("tone.opus"), "cannot decode Opus");
    refused(b"", "it is empty");
    refused(b"some words", "not a whole WAV");
    refused(&wav(RATE, &[], None), "holds no sound");
    refused(&wav(7, &[0.0], None), "7 samples a second");
    refused(&wav(RATE, &[0.0; 100], Some(800)), "cut short");
    for name in ["tone.flac", "tone.mp3", "tone.caf", "tone.aiff"] {
        let bytes = fixture(name);
        refused(&bytes[..bytes.len() * 3 / 4], "cut short");
    }
    let mut flac = fixture("tone.flac");
    let middle = flac.len() / 2;
    flac[middle] ^= 0xff;
    refused(&flac, "damaged");
}
