# Builds the command and the wheel for Linux and macOS, on x86-64 and Arm, and classifies the example with each.
# A tag such as v0.1.0 publishes them as a GitHub release. A manual run only keeps them as artifacts.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          # A binary needs the C library that it was linked with, so these are the oldest runners.
          - { runner: ubuntu-24.04, target: x86_64-unknown-linux-gnu }
          - { runner: ubuntu-24.04-arm, target: aarch64-unknown-linux-gnu }
          - { runner: macos-15-intel, target: x86_64-apple-darwin }
          - { runner: macos-15, target: aarch64-apple-darwin }
    name: ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    env:
      RUSTUP_TOOLCHAIN: "1.95"
      TARGET: ${{ matrix.target }}
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Build the command
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
          cargo build --release --locked -p tosac-cli
          .github/archive target/release/tosac "$TARGET" dist
      - name: Match the tag with the version
        if: github.ref_type == 'tag'
        run: test "$(target/release/tosac --version)" = "tosac ${GITHUB_REF_NAME#v}"
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          rust-toolchain: ${{ env.RUSTUP_TOOLCHAIN }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - name: Classify the example with each
        run: |
          tar -xzf dist/*.tar.gz -C "$RUNNER_TEMP" --strip-components 1
          python -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install dist/*.whl
          cd examples/digits
          for tosac in "$RUNNER_TEMP/tosac" "$RUNNER_TEMP/venv/bin/tosac"; do
            "$tosac" check digits.tflite --target host --layers
            "$tosac" run digits.tflite --target host --input seven.png --labels labels.txt --top 1 | grep seven
          done
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  publish:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum tosac-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes tosac-* SHA256SUMS
