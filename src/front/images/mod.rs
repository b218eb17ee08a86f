//! Image files, and the pixel values that a model takes for them.

mod processor;

use std::fs;
use std::io::Cursor;
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Rgb, RgbImage};

pub(crate) use self::processor::{Processor, fitted};
use crate::base::error::{ensure, invalid, over_limit, reading, unsupported};
use crate::{Error, Result};

/// A phone's largest photographs have 50 to 110 million.
const MOST_PIXELS: u64 = 1 << 27;
const MOST_BYTES: u64 = 1 << 29;

/// The image as it is shown: upright, and on white where it is transparent.
pub(crate) fn read(path: &Path) -> Result<RgbImage> {
    let metadata = reading(path, Path::metadata)?;
    ensure!(metadata.is_file(), invalid!("it is not a file"));
    ensure!(metadata.len() <= MOST_BYTES, over_limit!("it is too large for an image"));
    let bytes = fs::read(path)?;
    let format = image::guess_format(&bytes).ok().filter(ImageFormat::reading_enabled);
    let format = format.ok_or_else(|| unsupported!("it is no JPEG, PNG or WebP image"))?;
    ensure!(
        format != ImageFormat::Jpeg || is_whole_jpeg(&bytes),
        invalid!("the image is damaged: its end is missing")
    );
    let reader = ImageReader::with_format(Cursor::new(&bytes), format);
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    let orientation = decoder.orientation().map_err(damaged)?;
    let mut image = DynamicImage::from_decoder(decoder).map_err(damaged)?;
    image.apply_orientation(orientation);
    if !image.color().has_alpha() {
        return Ok(image.into_rgb8());
    }
    let image = image.into_rgba8();
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue].map(|own| (255 - ((255 - own) * alpha + 127) / 255) as u8))
    }))
}

fn check_size(width: u32, height: u32) -> Result<()> {
    ensure!(
        (1..=MOST_PIXELS).contains(&(u64::from(width) * u64::from(height))),
        over_limit!("an image may have 1 to {MOST_PIXELS} pixels, not {width} by {height}")
    );
    Ok(())
}

fn damaged(error: ImageError) -> Error {
    invalid!("the image is damaged: {error}")
}

/// The decoder paints what a file lacks in grey. The headers are skipped, as a thumbnail in them has
/// an end of its own.
fn is_whole_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END: [u8; 2] = [0xff, 0xd9];
    let mut rest = &bytes[2..];
    while let &[0xff, marker @ 0xc0..=0xfe, high, low, ..] = rest
        && marker != START_OF_SCAN
    {
        rest = rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
    }
    rest.windows(2).any(|pair| pair == END)
}
