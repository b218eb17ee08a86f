#![no_main]

aten_mlx_fuzz::fuzz!(targets::model, edits::model);
