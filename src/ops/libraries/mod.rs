//! The ops of torchvision and torchaudio.

mod bilinear;
mod deform;
mod lfilter;
mod nms;
mod roi;

use super::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    ops.add("torchvision", "nms", nms::lower);
    ops.add("torchvision", "roi_align", roi::align);
    ops.add("torchvision", "roi_pool", roi::pool);
    ops.add("torchvision", "deform_conv2d", deform::lower);
    ops.add("torchaudio", "_lfilter_core_loop", lfilter::lower);
}
