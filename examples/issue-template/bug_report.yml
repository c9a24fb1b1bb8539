# Copy this to .github/ISSUE_TEMPLATE/. Replace OWNER/REPOSITORY by the place where you publish envdoctor.pyz,
# and my-package by your distribution's name.
name: Bug report
description: Something fails, or gives a wrong result
body:
  - type: textarea
    id: problem
    attributes:
      label: What happened?
      description: Say what you ran, and paste the whole error as text.
    validations:
      required: true
  - type: textarea
    id: environment
    attributes:
      label: Your environment
      description: |
        Run this with the Python that fails, and paste all that it prints. It installs nothing, and masks private names.
        It may well show you the fix.

        ```sh
        curl -LO https://github.com/OWNER/REPOSITORY/releases/latest/download/envdoctor.pyz
        python envdoctor.pyz report --short --include my-package
        ```

        In a notebook, put `!` before each line.
    validations:
      required: true
