# Installs flash-attn in a GitHub workflow. docs/filling.md shows how to use it.
name: Install flash-attn with fa-cache
description: Install flash-attn for the job's Python and PyTorch, from a store instead of a compile

# An input that is left out comes from its FA_CACHE_ variable, or the repository's fa-cache.toml.
inputs:
  stores:
    description: The stores to try, such as oci://ghcr.io/OWNER/fa-cache
  archs:
    description: The GPU archs, such as 80;90. A runner with no GPU needs them
  package:
    description: flash-attn, or flash-attn-3 for FlashAttention-3
  source:
    description: A release, a checkout or git+URL@ref
  kernels:
    description: all, inference, or a filter such as fwd,bwd:128:bf16
  mode:
    description: require makes a miss fail the step
  publish:
    description: true sends whatever had to be built or imported to the first writable store
  python:
    description: The Python or environment to install for, if not the `python` on PATH
    default: python
  extras:
    description: The extras of fa-cache that the stores need, such as az
  token:
    description: The login for ghcr.io alone. For another registry, run docker/login-action first
    default: ${{ github.token }}

outputs:
  hit:
    description: true if nothing had to be compiled
    value: ${{ steps.install.outputs.hit }}
  version:
    description: The version of flash-attn that was installed
    value: ${{ steps.install.outputs.version }}

runs:
  using: composite
  steps:
    - id: install
      shell: bash
      env:
        INPUT_STORES: ${{ inputs.stores }}
        INPUT_ARCHS: ${{ inputs.archs }}
        INPUT_PACKAGE: ${{ inputs.package }}
        INPUT_SOURCE: ${{ inputs.source }}
        INPUT_KERNELS: ${{ inputs.kernels }}
        INPUT_MODE: ${{ inputs.mode }}
        INPUT_PUBLISH: ${{ inputs.publish }}
        INPUT_PYTHON: ${{ inputs.python }}
        INPUT_EXTRAS: ${{ inputs.extras }}
        GITHUB_TOKEN: ${{ inputs.token }}
      run: |
        for name in STORES ARCHS PACKAGE SOURCE KERNELS MODE PUBLISH; do
          input=INPUT_$name
          if [ -n "${!input}" ]; then export "FA_CACHE_$name=${!input}"; fi
        done

        # The tool gets an environment of its own, so that the job's gains only flash-attn.
        tool=$(mktemp -d "$RUNNER_TEMP/fa-cache.XXXXXX")
        python3 -m venv "$tool"
        FA_CACHE_KERNELS=none "$tool/bin/pip" install --quiet \
          "$GITHUB_ACTION_PATH${INPUT_EXTRAS:+[$INPUT_EXTRAS]}"
        "$tool/bin/fa-cache" install --python "$INPUT_PYTHON" --json > "$tool/result.json"

        "$tool/bin/python" - "$tool/result.json" >> "$GITHUB_OUTPUT" <<'END'
        import json, sys
        result = json.load(open(sys.argv[1]))
        print(f"hit={json.dumps(result['hit'])}\nversion={result['version']}")
        END
