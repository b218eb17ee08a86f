//! Joins weights along their first axis.

use super::{Source, Weight};
use crate::Result;
use crate::base::error::{ensure, internal, over_limit};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(super) struct Concat {
    pub parts: Vec<Weight>,
    /// The byte after each part's last.
    ends: Vec<usize>,
}

impl Weight {
    /// The rows of each part in turn. The parts agree in dtype and in every other axis.
    pub(crate) fn concat(parts: Vec<Self>) -> Result<Self> {
        let first = parts.first().filter(|first| !first.shape().is_empty());
        let first = first.ok_or_else(|| internal!("there are no rows to join"))?;
        let (dtype, mut shape) = (first.dtype(), first.shape().to_vec());
        let (mut ends, mut end) = (Vec::new(), 0usize);
        shape[0] = 0;
        for part in &parts {
            ensure!(
                part.dtype() == dtype && part.shape().get(1..) == Some(&shape[1..]),
                internal!("cannot join weights {:?} and {:?}", first.shape(), part.shape())
            );
            let sums = shape[0].checked_add(part.shape()[0]).zip(end.checked_add(part.byte_len()));
            (shape[0], end) =
                sums.ok_or_else(|| over_limit!("a joined weight's size overflows"))?;
            ends.push(end);
        }
        Self::new(dtype, &shape, Source::Concat(Concat { parts, ends }))
    }
}

impl Concat {
    pub(super) fn read(&self, mut start: usize, mut out: &mut [u8]) -> Result<()> {
        while !out.is_empty() {
            let index = self.ends.partition_point(|&end| end <= start);
            let (part, left) = (&self.parts[index], self.ends[index] - start);
            let (piece, rest) = out.split_at_mut(out.len().min(left));
            part.read_block(part.byte_len() - left, piece)?;
            (start, out) = (start + piece.len(), rest);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;

    #[test]
    fn a_block_may_span_parts() {
        let rows =
            |bytes: &[u8]| Weight::from_bytes(DType::U8, &[bytes.len() / 2, 2], bytes.into());
        let parts = [&[0, 1][..], &[], &[2, 3, 4, 5], &[6, 7]].map(|bytes| rows(bytes).unwrap());
        let joined = Weight::concat(parts.into()).unwrap();
        let mut block = [0; 6];
        joined.read_block(1, &mut block).unwrap();
        assert_eq!((joined.shape(), block), (&[4, 2][..], [1, 2, 3, 4, 5, 6]));
    }
}
