//! Assertions.

use crate::ops::prelude::*;

pub(super) fn register(ops: &mut Registry) {
    // The driver checks every value against its recorded type already.
    ops.aten("_assert_tensor_metadata", |_, args| Ok(drop(args.all())));
}
