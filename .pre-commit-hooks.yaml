- id: envdoctor
  name: envdoctor
  description: Fail when a lock file's torch cannot run on the target machines.
  entry: envdoctor check-locks
  language: python
  files: (^|/)(uv\.lock|poetry\.lock|pixi\.lock|pylock(\.[^./]+)?\.toml|environment\.ya?ml|requirements\.txt)$
  require_serial: true
