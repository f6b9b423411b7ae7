name: dtype-lint
description: Check checkpoints for overflow, NaN and broken scales in the dtype that they will run in.
inputs:
  source:
    description: Folders, files, Hub repo ids or URLs, one per line. If empty, the config's `sources`, or else the whole repository.
    default: ""
  target:
    description: The dtypes to check for, separated by commas. If empty, the config's, or else the checkpoint's own.
    default: ""
  fail-on:
    description: The mildest result that fails the step. One of error (the default), warning or unproven.
    default: ""
  probe:
    description: Set to true to install torch, transformers and diffusers, and run real inputs.
    default: "false"
  args:
    description: Further options of `dtype-lint check`, quoted as in a shell.
    default: ""
  python:
    description: The Python to install into, 3.11 or newer.
    default: python3
outputs:
  exit-code:
    description: 1 if a result reached `fail-on`, 0 if none did, and 2 if the check could not be done.
    value: ${{ steps.check.outputs.exit-code }}
runs:
  using: composite
  steps:
    - name: Install dtype-lint
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRA: ${{ inputs.probe == 'true' && '[diffusers]' || '' }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/dtype-lint"
        [ "$RUNNER_OS" = Windows ] && scripts=Scripts || scripts=bin
        "$RUNNER_TEMP/dtype-lint/$scripts/python" -m pip install --quiet "$GITHUB_ACTION_PATH$EXTRA"
    - name: Check
      id: check
      shell: bash
      # Inputs go through the environment, so that none is ever read as shell code.
      env:
        SOURCE: ${{ inputs.source }}
        TARGET: ${{ inputs.target }}
        FAIL_ON: ${{ inputs.fail-on }}
        PROBE: ${{ inputs.probe }}
        ARGS: ${{ inputs.args }}
      run: |
        finish() { echo "exit-code=$1" >> "$GITHUB_OUTPUT"; exit "$1"; }
        refuse() { echo "::error title=dtype-lint::$1"; finish 2; }
        # Unlike the flag, this lets each file of -o take the format of its ending.
        export DTYPE_LINT_OUTPUT_FORMAT=github
        options=()
        [ -z "$TARGET" ] || options+=("--target=$TARGET")
        [ -z "$FAIL_ON" ] || options+=("--fail-on=$FAIL_ON")
        case "$PROBE" in
          true | True | TRUE) options+=(--probe) ;;
          false | False | FALSE | "") ;;
          *) refuse "The input probe must be true or false." ;;
        esac
        # An empty word stays, so that an unset variable is refused. The final -- ends the options.
        words=$(xargs printf '%s\n' <<< "$ARGS --") || refuse "The input args has a quote that is not closed."
        while IFS= read -r word; do options+=("$word"); done <<< "$words"
        while IFS= read -r line; do [ -z "$line" ] || options+=("$line"); done <<< "$SOURCE"
        [ "$RUNNER_OS" = Windows ] && scripts=Scripts || scripts=bin
        "$RUNNER_TEMP/dtype-lint/$scripts/dtype-lint" check "${options[@]}" || finish $?
        finish 0
