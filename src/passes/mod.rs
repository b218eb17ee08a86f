//! Steps on a finished program, one file each.

mod anchor;

pub(crate) use self::anchor::anchor_states;
