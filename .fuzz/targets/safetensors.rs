#![no_main]

aten_mlx_fuzz::fuzz!(targets::safetensors, edits::safetensors);
