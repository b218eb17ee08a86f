//! Writes segments as text or subtitles.

use super::windows::Segment;
use crate::front::audio::RATE;

/// How a [`Transcriber`](crate::Transcriber) writes what it hears.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TranscriptFormat {
    /// The words alone.
    Text,
    /// A line for each phrase, such as `[00:00:01.000 --> 00:00:02.500] Good morning.`
    Timestamps,
    /// SubRip subtitles.
    Srt,
    /// WebVTT subtitles.
    Vtt,
}

/// SubRip has no escapes, so a word joiner, which does not show, breaks up what would be markup.
const SRT_ESCAPES: [(&str, &str); 3] =
    [("<", "<\u{2060}"), ("{", "{\u{2060}"), ("-->", "--\u{2060}>")];
const VTT_ESCAPES: [(&str, &str); 3] = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;")];

pub(super) struct Transcript {
    format: TranscriptFormat,
    cues: usize,
}

impl Transcript {
    pub fn new(format: TranscriptFormat) -> Self {
        Self { format, cues: 0 }
    }

    pub fn header(&self) -> &'static str {
        if self.format == TranscriptFormat::Vtt { "WEBVTT\n\n" } else { "" }
    }

    pub fn entry(&mut self, Segment { span, text }: &Segment) -> String {
        // An empty line would end a cue.
        let words = text.split(|c: char| c == ' ' || c.is_control()).filter(|it| !it.is_empty());
        let line = Vec::from_iter(words).join(" ");
        let escaped = |escapes: [(&str, &str); 3]| {
            escapes.iter().fold(line.clone(), |line, (from, to)| line.replace(from, to))
        };
        let times = |mark| format!("{} --> {}", clock(span.start, mark), clock(span.end, mark));
        match self.format {
            TranscriptFormat::Text => text.clone(),
            _ if line.trim().is_empty() => String::new(),
            TranscriptFormat::Timestamps => format!("[{}] {line}\n", times('.')),
            TranscriptFormat::Srt => {
                self.cues += 1;
                format!("{}\n{}\n{}\n\n", self.cues, times(','), escaped(SRT_ESCAPES))
            }
            TranscriptFormat::Vtt => format!("{}\n{}\n\n", times('.'), escaped(VTT_ESCAPES)),
        }
    }
}

fn clock(sample: usize, decimal_mark: char) -> String {
    let millis = sample.div_ceil(RATE as usize / 1000);
    let (hours, minutes, seconds) = (millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    format!("{hours:02}:{minutes:02}:{seconds:02}{decimal_mark}{:03}", millis % 1000)
}

#[cfg(test)]
mod tests {
    use super::TranscriptFormat::*;
    use super::*;

    fn written(format: TranscriptFormat, texts: &[&str]) -> String {
        let mut transcript = Transcript::new(format);
        let header = transcript.header().to_owned();
        texts.iter().fold(header, |done, &text| {
            done + &transcript
                .entry(&Segment { span: 320..3723 * 16_000 + 8000, text: text.into() })
        })
    }

    #[test]
    fn cues_are_timed_and_counted_without_the_empty_ones() {
        let texts = [" One.", " ", " Two."];
        assert_eq!(written(Text, &texts), " One.  Two.");
        assert_eq!(written(Timestamps, &texts[..2]), "[00:00:00.020 --> 01:02:03.500] One.\n");
        let times = "00:00:00,020 --> 01:02:03,500";
        assert_eq!(written(Srt, &texts), format!("1\n{times}\nOne.\n\n2\n{times}\nTwo.\n\n"));
        assert_eq!(written(Vtt, &[]), "WEBVTT\n\n");
    }

    #[test]
    fn words_never_become_markup_or_another_cue() {
        let text = ["R&D\r\n\n<i> --> {\\an8}"];
        assert_eq!(
            written(Vtt, &text),
            "WEBVTT\n\n00:00:00.020 --> 01:02:03.500\nR&amp;D &lt;i&gt; --&gt; {\\an8}\n\n"
        );
        assert!(written(Srt, &text).ends_with("\nR&D <\u{2060}i> --\u{2060}> {\u{2060}\\an8}\n\n"));
    }
}
