#![no_main]

aten_mlx_fuzz::fuzz!(targets::gguf, edits::gguf);
