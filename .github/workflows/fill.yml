# Fills a store from a matrix file, on one kind of runner. docs/filling.md shows how to call it.
name: Fill a flash-attention store

on:
  workflow_call:
    inputs:
      matrix:
        description: The matrix file, in the calling repository
        type: string
        required: true
      store:
        description: Such as oci://ghcr.io/OWNER/NAME or s3://bucket/prefix
        type: string
        required: true
      fa-cache:
        description: Where pip gets fa-cache, such as git+URL@ref
        type: string
        required: true
      platforms:
        description: In place of the matrix file's, such as "linux-x86_64 linux-aarch64 windows-x86_64"
        type: string
        default: ''
      runner:
        description: The runner's labels, as JSON. One compile can need over 8 GB of memory
        type: string
        default: '["ubuntu-24.04"]'
      install-cuda:
        description: Get nvcc and its GCC from conda-forge. Turn it off where the runner has its toolkits
        type: boolean
        default: true
      release:
        description: The tag of an existing GitHub release to upload the wheels to
        type: string
        default: ''
    secrets:
      AWS_ACCESS_KEY_ID:
        description: For an s3:// store
      AWS_SECRET_ACCESS_KEY:
        description: For an s3:// store
      REGISTRY_USERNAME:
        description: For an oci:// store that the workflow's own token cannot write to
      REGISTRY_PASSWORD:
        description: That user's password or token
      SIGNING_KEY:
        description: The text of a key file from `fa-cache keygen`

defaults:
  run:
    shell: bash

env:
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
  FA_CACHE_STORES: ${{ inputs.store }}
  GITHUB_TOKEN: ${{ github.token }} # for ghcr.io, where the caller must allow `packages: write`
  MATRIX: ${{ inputs.matrix }}
  PLATFORMS: ${{ inputs.platforms }}

jobs:
  plan:
    runs-on: ${{ fromJSON(inputs.runner) }}
    outputs:
      shards: ${{ steps.plan.outputs.shards }}
      wheels: ${{ steps.plan.outputs.wheels }}
    steps:
      - &checkout
        uses: actions/checkout@v6
      - &python
        uses: actions/setup-python@v6
        with:
          python-version: '3.12'
      - &install
        name: Install fa-cache
        env:
          FROM: ${{ inputs.fa-cache }}
        run: pip install "fa-cache[matrix] @ $FROM" -C fa.kernels=none
      - &secrets
        name: Give fa-cache the secrets
        env:
          REGISTRY_USERNAME: ${{ secrets.REGISTRY_USERNAME }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          umask 077
          if [ -n "$REGISTRY_PASSWORD" ]; then # as `docker login` would, which a runner may lack
            host=$(cut -d/ -f3 <<< "$FA_CACHE_STORES")
            if [ "$host" = docker.io ]; then host=index.docker.io; fi
            auth=$(printf %s "$REGISTRY_USERNAME:$REGISTRY_PASSWORD" | base64 -w0)
            printf '{"auths": {"%s": {"auth": "%s"}}}' "$host" "$auth" > "$RUNNER_TEMP/config.json"
            echo "DOCKER_CONFIG=$RUNNER_TEMP" >> "$GITHUB_ENV"
          fi
          if [ -n "$SIGNING_KEY" ]; then
            printenv SIGNING_KEY > "$RUNNER_TEMP/signing.key"
            echo "FA_CACHE_SIGNING_KEY=$RUNNER_TEMP/signing.key" >> "$GITHUB_ENV"
          fi
      - id: plan
        run: | # sed puts each warning on the run's summary page
          fa-cache matrix "$MATRIX" --platforms "$PLATFORMS" --github 2>&1 >> "$GITHUB_OUTPUT" |
            sed 's/^fa-cache: warning: /::warning::/'
          cat "$GITHUB_OUTPUT"

  shards:
    needs: plan
    if: needs.plan.outputs.shards != '[]'
    runs-on: ${{ fromJSON(inputs.runner) }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - *checkout
      - *python
      - *install
      - *secrets
      - &cuda
        name: Install nvcc
        if: inputs.install-cuda && matrix.vendor == 'cuda'
        uses: mamba-org/setup-micromamba@v3
        with:
          environment-name: cuda
          create-args: >-
            -c conda-forge cuda-nvcc=${{ matrix.toolkit }} cuda-cudart-static=${{ matrix.toolkit }}
      - &cuda-home
        name: Use that nvcc and its GCC # the runner's GCC 13 is too new for CUDA 12.3
        if: inputs.install-cuda && matrix.vendor == 'cuda'
        run: |
          cuda=$MAMBA_ROOT_PREFIX/envs/cuda
          echo "CUDA_HOME=$cuda" >> "$GITHUB_ENV"
          echo "CUDAHOSTCXX=$cuda/bin/$(uname -m)-conda-linux-gnu-g++" >> "$GITHUB_ENV"
      - run: fa-cache build --shard "$SHARD" --publish --time-limit 5.5h
        env:
          SHARD: ${{ matrix.shard }}
          FA_CACHE_PACKAGE: ${{ matrix.package }}
          FA_CACHE_SOURCE: ${{ matrix.source }}
          FA_CACHE_ARCHS: ${{ matrix.archs }}
          FA_CACHE_KERNELS: ${{ matrix.kernels }}
          FA_CACHE_TARGET: ${{ matrix.vendor }}=${{ matrix.toolkit }}

  wheels:
    needs: [plan, shards]
    if: ${{ !cancelled() && needs.plan.result == 'success' && needs.plan.outputs.wheels != '[]' }}
    runs-on: ${{ fromJSON(inputs.runner) }}
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.wheels) }}
    steps:
      - *checkout
      - *python
      - *install
      - *secrets
      - *cuda
      - *cuda-home
      - name: Build, import and publish
        run: fa-cache matrix "$MATRIX" --platforms "$PLATFORMS" --run --cell "$CELL" --out dist
        env:
          CELL: ${{ matrix.cell }}
      - if: inputs.release != '' && hashFiles('dist/*.whl') != ''
        run: gh release upload "$TAG" dist/*.whl --clobber
        env:
          TAG: ${{ inputs.release }}

  index:
    needs: [plan, shards, wheels]
    if: ${{ !cancelled() && needs.plan.result == 'success' }}
    runs-on: ${{ fromJSON(inputs.runner) }}
    steps:
      - *python
      - *install
      - *secrets
      - run: fa-cache index
