//! Layers of neural networks.

mod attention;
mod conv;
mod norm;
mod pool;

use crate::ops::Registry;

pub(super) fn register(ops: &mut Registry) {
    attention::register(ops);
    conv::register(ops);
    norm::register(ops);
    pool::register(ops);
}
