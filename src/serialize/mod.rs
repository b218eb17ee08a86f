//! The delegate blob and the `.pte` file around it: writing and reading.

mod atomic;
mod header;
mod named_data;
mod stream;

pub use atomic::save_atomically;
