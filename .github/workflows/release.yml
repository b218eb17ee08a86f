# Builds the wheels, and runs the conformance suite on an Apple GPU if the runner has one.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-darwin }
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install the wheel and run it
        run: |
          pip install dist/*.whl
          aten-mlx verify examples/circle.pt2
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist

  conformance:
    needs: wheel
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: actions/download-artifact@v4
        with:
          name: wheel-aarch64-apple-darwin
          path: dist
      - run: pip install dist/*.whl executorch==1.6.0 mlx==0.32.0 pytest uv
      - id: gpu
        name: Look for a GPU
        run: |
          if python -c "import mlx.core as mx; mx.eval(mx.add(mx.ones(2), 1, stream=mx.gpu))"; then
            echo "found=true" >> "$GITHUB_OUTPUT"
          else
            echo "::warning::This runner has no Apple GPU, so nothing ran on Metal"
          fi
      - if: steps.gpu.outputs.found == 'true'
        run: |
          pytest python/tests
          uv run tools/conformance.py --runtime --cli "$(command -v aten-mlx)"

  attach:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [wheel, conformance]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/*.whl --draft --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
