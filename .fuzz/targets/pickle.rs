#![no_main]

aten_mlx_fuzz::fuzz!(targets::pickle, edits::pickle);
