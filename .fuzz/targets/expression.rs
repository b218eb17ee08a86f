#![no_main]

aten_mlx_fuzz::fuzz!(targets::expression, edits::expression);
