# Runs the tests on Apple silicon, and checks answers on its GPU if the runner has one.
name: macos

on:
  pull_request:
  workflow_dispatch:
  workflow_call:
    inputs:
      conformance:
        description: Also run the whole conformance suite on the GPU
        type: boolean
        default: false

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  RUSTUP_TOOLCHAIN: "1.95.0"

jobs:
  rust:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo test --locked

  python:
    runs-on: macos-15
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install . --requirement .ci/requirements.txt
      - run: pytest python/tests tools/opinfo tools/first_mac

  metal:
    runs-on: macos-15
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: pip install mlx uv
      - id: gpu
        name: Look for a GPU
        run: |
          if python -c "import mlx.core as mx; mx.eval(mx.add(mx.ones(2), 1, stream=mx.gpu))"; then
            echo "found=true" >> "$GITHUB_OUTPUT"
          else
            echo "::warning::This runner has no Apple GPU, so nothing ran on Metal"
            echo "**Not run:** this runner has no Apple GPU." >> "$GITHUB_STEP_SUMMARY"
          fi
      - if: steps.gpu.outputs.found == 'true'
        run: uv run tools/mac_check.py --rounds 3 | tee -a "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() && steps.gpu.outputs.found == 'true' && inputs.conformance }}
        run: uv run tools/conformance.py --runtime
