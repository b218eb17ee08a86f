//! Writes zips field by field, since libraries refuse to write the broken ones that tests need.

use std::io::Write;

use super::Entries;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Style {
    Stored,
    Deflated,
    Zip64,
}

/// Offsets of fields in an entry's record in the central directory.
pub(super) const FLAGS: usize = 8;
pub(super) const METHOD: usize = 10;
pub(super) const CRC: usize = 16;
pub(super) const COMPRESSED_LEN: usize = 20;
pub(super) const LEN: usize = 24;
pub(super) const OFFSET: usize = 42;
const NAME: usize = 46;

/// Little-endian integers, each of the given width.
fn fields(values: &[(usize, usize)]) -> Vec<u8> {
    let bytes = |&(value, width): &(usize, usize)| (value as u64).to_le_bytes()[..width].to_vec();
    values.iter().flat_map(bytes).collect()
}

pub(super) fn write(entries: &Entries, style: Style) -> Vec<u8> {
    let narrow = |value: usize| if style == Style::Zip64 { 0xffff_ffff } else { value };
    let (mut zip, mut directory) = (Vec::new(), Vec::new());
    for (name, bytes) in &entries.0 {
        let (method, data) = match style {
            Style::Deflated => (8, deflate(bytes)),
            _ => (0, bytes.clone()),
        };
        let extra = match style {
            Style::Zip64 => {
                fields(&[(1, 2), (24, 2), (bytes.len(), 8), (data.len(), 8), (zip.len(), 8)])
            }
            _ => Vec::new(),
        };
        let crc = crc32fast::hash(bytes) as usize;
        let mut header = fields(&[(45, 2), (0, 2), (method, 2), (0, 4), (crc, 4)]);
        header.extend(fields(&[(narrow(data.len()), 4), (narrow(bytes.len()), 4)]));
        header.extend(fields(&[(name.len(), 2), (extra.len(), 2)]));
        let place = fields(&[(0, 6), (0, 4), (narrow(zip.len()), 4)]);
        directory.extend([b"PK\x01\x02\x2d\0", &*header, &place, name.as_bytes(), &extra].concat());
        zip.extend([b"PK\x03\x04", &*header, name.as_bytes(), &extra, &data].concat());
    }
    let (count, start, len) = (entries.0.len(), zip.len(), directory.len());
    zip.extend(directory);
    if style == Style::Zip64 {
        zip.extend(b"PK\x06\x06");
        zip.extend(fields(&[(44, 8), (45, 2), (45, 2), (0, 8)]));
        zip.extend(fields(&[(count, 8), (count, 8), (len, 8), (start, 8)]));
        zip.extend(b"PK\x06\x07");
        zip.extend(fields(&[(0, 4), (start + len, 8), (1, 4)]));
    }
    zip.extend(b"PK\x05\x06");
    zip.extend(fields(&[(0, 4), (narrow(count), 2), (narrow(count), 2)]));
    zip.extend(fields(&[(narrow(len), 4), (narrow(start), 4), (0, 2)]));
    zip
}

fn deflate(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Overwrites a field of the named entry's record.
pub(super) fn patch(mut zip: Vec<u8>, name: &str, field: usize, value: &[u8]) -> Vec<u8> {
    let record = zip.windows(name.len()).rposition(|bytes| bytes == name.as_bytes());
    zip[record.unwrap() - NAME + field..][..value.len()].copy_from_slice(value);
    zip
}
