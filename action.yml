name: envdoctor
description: Fail when a lock file's torch cannot run on the target machines.
inputs:
  lock:
    description: The lock or requirements files, one a line.
    required: true
  gpu:
    description: The target GPUs, one a line. Without a GPU or a driver, the targets are those of pyproject.toml.
    default: ""
  driver:
    description: The target drivers, one a line.
    default: ""
  arguments:
    description: Further options of `envdoctor check-locks`, parted by white space.
    default: ""
runs:
  using: composite
  steps:
    - name: Install envdoctor beside the job's own Python
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/envdoctor"
        "$RUNNER_TEMP/envdoctor/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Judge the files
      shell: bash
      # The inputs reach the script as variables, so that none of them can become code.
      env:
        LOCK: ${{ inputs.lock }}
        GPU: ${{ inputs.gpu }}
        DRIVER: ${{ inputs.driver }}
        ARGUMENTS: ${{ inputs.arguments }}
      run: |
        words=()
        add() { while read -r line; do if [ -n "$line" ]; then words+=("$1$line"); fi; done <<< "$2"; }
        add "" "$LOCK"
        add --target-gpu= "$GPU"
        add --target-driver= "$DRIVER"
        set -f
        "$RUNNER_TEMP/envdoctor/bin/envdoctor" check-locks --format github "${words[@]}" $ARGUMENTS
