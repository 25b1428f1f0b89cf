# Builds the wheel and the sdist, and keeps them as artifacts. It publishes nothing.
name: Wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with: {init-shell: none}
      - run: ./dev wheel
      - uses: actions/upload-artifact@v4
        with: {name: dist, path: dist/, if-no-files-found: error}
