//! Steps on a finished program, one file each.

mod anchor;
mod rewrite;

use crate::Result;
use crate::ops::Cx;

pub(crate) fn run(cx: &Cx) -> Result<()> {
    anchor::anchor_states(&mut cx.program_mut())
}
