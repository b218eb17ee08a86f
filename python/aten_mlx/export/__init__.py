"""`python -m aten_mlx.export`, which compiles a model of transformers or timm by exporting it."""
