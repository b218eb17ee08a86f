//! Reads small archives that the tests build.
