#![no_main]

aten_mlx_fuzz::fuzz!(targets::text, edits::any);
