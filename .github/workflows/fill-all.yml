# fill.yml on Linux x86-64 and on Linux ARM, which imports each wheel and can make native ones.
name: Fill a flash-attention store for every platform

on:
  workflow_call:
    inputs:
      matrix: { type: string, required: true }
      store: { type: string, required: true }
      fa-cache: { type: string, required: true }
      release: { type: string, default: '' }
      windows:
        description: Also make the wheel for Windows
        type: boolean
        default: false
    secrets:
      AWS_ACCESS_KEY_ID: { required: false }
      AWS_SECRET_ACCESS_KEY: { required: false }
      REGISTRY_USERNAME: { required: false }
      REGISTRY_PASSWORD: { required: false }
      SIGNING_KEY: { required: false }

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, platform: linux-x86_64 }
          - { runner: ubuntu-24.04-arm, platform: linux-aarch64 }
    uses: ./.github/workflows/fill.yml
    secrets: inherit
    with:
      runner: '["${{ matrix.runner }}"]'
      platforms: ${{ matrix.platform }}
      matrix: ${{ inputs.matrix }}
      store: ${{ inputs.store }}
      fa-cache: ${{ inputs.fa-cache }}
      release: ${{ inputs.release }}

  windows:
    if: ${{ !cancelled() && inputs.windows }}
    needs: linux # for its kernels
    uses: ./.github/workflows/fill.yml
    secrets: inherit
    with:
      platforms: windows-x86_64
      matrix: ${{ inputs.matrix }}
      store: ${{ inputs.store }}
      fa-cache: ${{ inputs.fa-cache }}
      release: ${{ inputs.release }}
