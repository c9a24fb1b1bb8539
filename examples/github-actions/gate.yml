# Fails a pull request when envdoctor finds that its packages would fail on the target. The runner needs no GPU.
# Set the variable ENVDOCTOR_REPOSITORY to your copy of envdoctor (OWNER/NAME).
name: GPU gate
on: [push, pull_request]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.ENVDOCTOR_REPOSITORY }}
          path: .envdoctor-source
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install the project's packages
        run: python -m venv .venv && .venv/bin/pip install -r requirements.txt
      - name: Install envdoctor apart from them
        run: pipx install ./.envdoctor-source
      - name: Judge them for the target
        run: >-
          envdoctor check --python .venv --target-gpu H100 --target-driver 535
          --require device --require compile --format github
