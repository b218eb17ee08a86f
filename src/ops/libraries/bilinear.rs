//! Reads images between their pixels.

use crate::base::size::shape;
use crate::ops::prelude::*;

/// Images as a row of channels for each pixel.
pub(super) struct Pixels {
    rows: Tensor,
    pub count: Size,
    /// Height and width.
    pub sizes: [Size; 2],
}

/// The two pixels around each position on an axis, with their weights.
pub(super) type Neighbours = [(Tensor, Tensor); 2];

impl Pixels {
    /// From `[images, channels, height, width]`.
    pub fn new(cx: &Cx, images: Tensor) -> Result<Self> {
        let [count, channels, height, width] = cx.dims(images)?;
        let last = cx.move_axis(cx.widen(images)?, 1, 3)?;
        let rows = cx.reshape(last, &shape![&count * &height * &width, channels])?;
        Ok(Self { rows, count, sizes: [height, width] })
    }

    /// The nearest pixel that there is, as an int32, whatever the float holds.
    pub fn within(cx: &Cx, position: Tensor, size: &Size) -> Result<Tensor> {
        cx.clamp(cx.cast(position, DType::I32)?, Some(0.into()), Some((size - 1).into()))
    }

    /// The three broadcast, and the channels are a further axis.
    pub fn at(&self, cx: &Cx, image: Tensor, y: Tensor, x: Tensor) -> Result<Tensor> {
        let line = cx.add(cx.mul(image, &self.sizes[0])?, y)?;
        cx.take(self.rows, 0, cx.add(cx.mul(line, &self.sizes[1])?, x)?)
    }

    /// `counts` says which of the two pixels around a position have a weight.
    pub fn around(
        &self,
        cx: &Cx,
        axis: usize,
        position: Tensor,
        counts: &dyn Fn(Tensor) -> Result<Tensor>,
    ) -> Result<Neighbours> {
        let below = cx.floor(position)?;
        let past = cx.sub(position, below)?;
        let neighbour = |pixel, weight| -> Result<_> {
            Ok((Self::within(cx, pixel, &self.sizes[axis])?, cx.choose(counts(pixel)?, weight, 0)?))
        };
        Ok([neighbour(below, cx.sub(1, past)?)?, neighbour(cx.add(below, 1)?, past)?])
    }

    pub fn blend(
        &self,
        cx: &Cx,
        image: Tensor,
        rows: Neighbours,
        columns: Neighbours,
    ) -> Result<Tensor> {
        let corner = |index: usize| {
            let ((y, down), (x, across)) = (rows[index / 2], columns[index % 2]);
            let weight = cx.mul(down, across)?;
            let (weight, values) =
                (cx.unsqueeze(weight, cx.rank(weight))?, self.at(cx, image, y, x)?);
            // A pixel that only stands in for one outside must not bring its NaN.
            cx.choose(cx.eq(weight, 0)?, 0, cx.mul(values, weight)?)
        };
        (1..4).try_fold(corner(0)?, |sum, index| cx.add(sum, corner(index)?))
    }
}
