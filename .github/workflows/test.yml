# Checked with actionlint. It has not been run.
name: test

on:
  push:
  pull_request:
  schedule:
    - cron: "17 4 * * 1" # Weekly, since a new release of a dependency can break code that has not changed.

permissions:
  contents: read

env:
  PYTHONUTF8: "1"

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - if: runner.os == 'Linux'
        run: make test
      # The slow tests send POSIX signals, set Linux's limits and need a C++ compiler.
      - if: runner.os != 'Linux'
        shell: bash
        run: |
          python -m pip install -e ".[test]"
          python -m pytest -n 2 --dist worksteal -m "not slow"
          filterbank fit --data.path data/chirps --model.n_filters 8 --model.events_per_second 100

  versions:
    strategy:
      fail-fast: false
      matrix:
        target: [newest, oldest]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: make ${{ matrix.target }}

  docs:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
      - run: make docs links
