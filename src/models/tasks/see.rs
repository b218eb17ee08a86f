//! The methods that ExecuTorch's `MultimodalRunner` calls.
//!
//! It hands the decoder, unread, what one of the other two gave. Each method loads its own copy of
//! a weight, so the embedding stays with the decoder, and `token_embedding` only passes tokens on.
//! An image's rows are wider, which tells them from a text's without a wait.

use std::sync::Arc;

use super::Chat;
use crate::base::error::{ensure, unsupported};
use crate::base::size::shape;
use crate::front::checkpoint::Checkpoint;
use crate::models::text_model::TextModel;
use crate::models::vision::{Family, Reader, Sight};
use crate::models::{Constants, Method, Model, Request, Role};
use crate::nn::{Call, Image, Images, Layer, Layers};
use crate::{Constant, DType, Ops, Result, Target};

pub(crate) const TOKEN_EMBEDDING: &str = "token_embedding";
pub(crate) const VISION_ENCODER: &str = "vision_encoder";
pub(crate) const TEXT_DECODER: &str = "text_decoder";

pub(in crate::models) struct See {
    chat: Chat,
    tower: Layers,
    stored: DType,
    size: [usize; 2],
    /// For each colour, a factor and then a term.
    scaling: [[f32; 3]; 2],
    image: Arc<Image>,
    /// Of an image's rows.
    width: usize,
    constants: Constants,
}

impl See {
    pub fn read(mut checkpoint: Checkpoint, size: Option<[usize; 2]>) -> Result<Self> {
        let family = Family::named(&checkpoint.config)?;
        let weights = Reader::take_weights(&mut checkpoint)?;
        let text = TextModel::read(&mut checkpoint, true)?;
        let reader = Reader::new(family, &checkpoint, &text, weights, size)?;
        let (Sight { size, tower, depths, image, placeholder, separator }, stored) =
            reader.load()?;
        let constants = [
            ("get_image_size", Constant::from(size.map(|side| side as i64))),
            ("get_image_tokens", (image.tokens.len() as i64).into()),
            ("get_image_placeholder", placeholder.into()),
            ("get_image_separator", separator.into()),
        ];
        let constants = constants.into_iter().map(|(name, value)| (name.into(), value)).collect();
        let (scaling, width) = (reader.scaling()?, 1 + depths * reader.hidden());
        let (chat, image) = (Chat::new(text, &checkpoint)?, image.into());
        Ok(Self { chat, tower, stored, size, scaling, image, width, constants })
    }

    fn encode(&self, b: &Ops, request: &Request) -> Result<()> {
        let (dtype, [height, width]) = (request.built_type(b, self.stored)?, self.size);
        let pixels =
            b.to(b.add_input("image", DType::U8, shape![1, 3, height, width])?, DType::F32)?;
        let [factors, terms] = self.scaling.map(|it| b.table(&[3, 1, 1], &it));
        let pixels = b.add(b.mul(pixels, factors?)?, terms?)?;
        b.add_output(self.image.rows(b, self.tower.forward(b, pixels, &Call::new(dtype))?)?)
    }

    fn decode(&self, b: &Ops, request: &Request) -> Result<()> {
        ensure!(
            b.target() >= Target::V1_4,
            unsupported!("Compiler::vision needs ExecuTorch 1.4 or later")
        );
        // An image is never cut, since its features may see each other.
        b.widen_chunk(self.image.tokens.len());
        let length = self.chat.length(b, request)?;
        ensure!(
            length.upper_bound() >= self.image.tokens.len() as i64,
            unsupported!(
                "an image takes {} tokens; raise Compiler::context, or lower Compiler::image_size",
                self.image.tokens.len()
            )
        );
        // Room for a whole context of an image's rows would take as much as a small model.
        b.leave_inputs_unplanned();
        let rows =
            b.add_input("embeddings", DType::F32, shape![1, &length, b.whole_length(self.width)])?;
        let images = Images { image: self.image.clone(), rows, width: self.width };
        let positions = b.add_input("cache_position", DType::I64, shape![length])?;
        self.chat.converse(b, request, [images.tokens(b)?, positions], Some(images))
    }
}

impl Model for See {
    fn methods(&self) -> Vec<Method> {
        let methods = [
            (TOKEN_EMBEDDING, Role::Exact),
            (VISION_ENCODER, Role::Tower),
            (TEXT_DECODER, Role::Language),
        ];
        methods.map(|(name, role)| Method { name: name.into(), role }).into()
    }

    fn build(&self, b: &Ops, method: &str, request: &Request) -> Result<()> {
        match method {
            TOKEN_EMBEDDING => {
                let length = b.whole_length(self.chat.context(request, 0)?);
                let tokens = b.add_input("input_ids", DType::I64, shape![1, length])?;
                b.add_output(b.unsqueeze(b.to(tokens, DType::F32)?, 2)?)
            }
            VISION_ENCODER => self.encode(b, request),
            // It is measured on text.
            _ if request.is_flat => self.chat.build(b, method, request),
            _ => self.decode(b, request),
        }
    }

    fn constants(&self, request: &Request) -> Constants {
        self.chat.constants(request).into_iter().chain(self.constants.clone()).collect()
    }

    fn vocabulary(&self) -> Option<usize> {
        self.chat.vocabulary()
    }
}
