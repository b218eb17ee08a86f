# Builds the wheels, and runs the macOS checks with the whole conformance suite.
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
          rust-toolchain: "1.95.0"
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

  macos:
    uses: ./.github/workflows/macos.yml
    with:
      conformance: true

  attach:
    if: startsWith(github.ref, 'refs/tags/')
    needs: [wheel, macos]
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
