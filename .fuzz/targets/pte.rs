#![no_main]

aten_mlx_fuzz::fuzz!(targets::pte, edits::pte);
