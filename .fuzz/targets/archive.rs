#![no_main]

aten_mlx_fuzz::fuzz!(targets::archive, edits::any);
