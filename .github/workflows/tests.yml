name: tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.12"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: .ci/run

  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    env:
      PYTHONUTF8: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install --editable ".[test]"
      - name: A sound torch passes, by its files
        run: envdoctor check --quick --require import
      - name: A sound torch passes, when it is run
        run: envdoctor check --require import
      - name: The tests that need no Linux
        run: python -m pytest --numprocesses auto tests/windows_platform tests/signatures
      - name: The rest of the suite, much of which simulates machines with gcc and /proc
        continue-on-error: true
        timeout-minutes: 30
        run: >-
          python -m pytest --numprocesses auto --continue-on-collection-errors
          --ignore tests/windows_platform --ignore tests/signatures
