//! Quantises a group by the inputs that it is seen to get.

use super::correct::{Corrector, Moments};
use super::groups::{Group, Operand};
use super::walk::{Frame, Walker};
use crate::base::error::Within;
use crate::interpret::nodes::{Pairing, Value};
use crate::{DType, Quantization, Result};

/// The bytes of each member's codes, scales and biases.
pub(super) type Parts = Vec<[Vec<u8>; 3]>;

/// What a product is given in each call, and what the original model gives it if that differs.
pub(super) struct Seen<'a> {
    pub walker: &'a Walker<'a>,
    pub operand: Operand,
    pub frames: &'a [Frame],
    pub exact: Option<&'a [Frame]>,
}

impl Seen<'_> {
    pub fn add_to(&self, moments: &mut Moments) -> Result<()> {
        for (k, frame) in self.frames.iter().enumerate() {
            let input = |frame| self.walker.result(frame, self.operand.x);
            let exact = self.exact.map(|exact| input(&exact[k])).transpose()?;
            moments.add(&input(frame)?.floats(), exact.as_ref().map(Value::floats).as_deref());
        }
        Ok(())
    }

    pub fn quantize(&self, group: &Group, formats: &[Quantization]) -> Result<Parts> {
        let mut moments = Moments::new(group.width());
        let Some(routes) = self.operand.routes else {
            self.add_to(&mut moments)?;
            return quantize(group, formats, moments);
        };
        // The two models may choose different experts, so their rows cannot be compared. An expert
        // that is seldom chosen leans on what all of them get.
        Seen { exact: None, ..*self }.add_to(&mut moments)?;
        let pooled = moments.thinned(group.width() as f32 / 2.0);
        let shape = &group.members[0].1.layer.shape;
        let stack = Value::scalar(DType::F32, 0.0)
            .broadcast(&[&shape[..shape.len() - 2], &[1, 1]].concat())?;
        let mut routed = Vec::new();
        for frame in self.frames {
            let [left, right] =
                routes.map(|ids| ids.map(|x| self.walker.result(frame, x)).transpose());
            let (left, right) = (left?, right?);
            let pairing = Pairing { left: left.as_ref(), right: right.as_ref(), sorted: false };
            let x = self.walker.result(frame, self.operand.x)?.contiguous();
            routed.push((pairing.pairs(&x, &stack)?.1, x));
        }
        let mut parts = vec![Default::default(); formats.len()];
        for expert in 0..stack.len() {
            let (mut moments, mut rows) = (pooled.clone(), Vec::new());
            for (pairs, x) in &routed {
                let (values, len) = (x.floats(), x.shape()[x.rank() - 2] * group.width());
                for [matrix, _] in pairs.iter().filter(|pair| pair[1] == expert) {
                    rows.extend_from_slice(&values[matrix * len..][..len]);
                }
            }
            moments.add(&rows, None);
            append(group, formats, moments, expert, &mut parts)?;
        }
        Ok(parts)
    }
}

pub(super) fn quantize(group: &Group, formats: &[Quantization], moments: Moments) -> Result<Parts> {
    let mut parts = vec![Default::default(); formats.len()];
    append(group, formats, moments, 0, &mut parts).map(|()| parts)
}

/// Quantises one matrix of each member.
fn append(
    group: &Group,
    formats: &[Quantization],
    moments: Moments,
    matrix: usize,
    parts: &mut Parts,
) -> Result<()> {
    let is_embedding = group.members.iter().any(|(_, own)| own.layer.is_embedding);
    let corrector = Corrector::new(moments, is_embedding).within(|| group.name())?;
    for (((_, own), &format), parts) in group.members.iter().zip(formats).zip(parts) {
        let count = own.layer.shape[own.layer.shape.len() - 2];
        let rows = matrix * count..(matrix + 1) * count;
        corrector.quantize(&own.rows, rows, format, parts).within(|| &own.layer.names[0])?;
    }
    Ok(())
}
