name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    runs-on: ubuntu-latest
    outputs:
      steps: ${{ steps.list.outputs.steps }}
    steps:
      - uses: actions/checkout@v6
      - id: list
        env:
          FULL: ${{ (github.event_name == 'schedule' || github.event_name == 'workflow_dispatch') && '--full' || '' }}
        run: |
          steps=$(scripts/test --list ${FULL:+"$FULL"})
          echo "steps=$steps" >> "$GITHUB_OUTPUT"

  debian:
    needs: plan
    name: ${{ matrix.step.name }}
    strategy:
      fail-fast: false
      matrix:
        step: ${{ fromJSON(needs.plan.outputs.steps) }}
    runs-on: ubuntu-latest
    container:
      # The snapshots of the public API are this compiler's.
      image: rust:1.95-bookworm
      # The steps run as root, who can open the device whatever its mode.
      options: --init --device /dev/kvm
    timeout-minutes: 120
    env:
      STEP: ${{ matrix.step.name }}
      PERFCLOCK_CACHE: /var/cache/perfclock
      KERNELS: /var/cache/perfclock/v1/kernels
    steps:
      - uses: actions/checkout@v6
        with:
          # The install step clones the checkout, and cargo fetches from that clone.
          fetch-depth: 0
      - name: Trust the checkout, which belongs to the runner's user
        run: |
          git config --system --add safe.directory "$GITHUB_WORKSPACE"
          git config --system --add safe.directory "$GITHUB_WORKSPACE/.git"
      - run: rustup component add clippy rustfmt
      # The newest cache is restored. Kernels are named by content, so it is never wrong.
      - id: restored
        uses: actions/cache/restore@v5
        with:
          path: ${{ env.KERNELS }}
          key: kernels-${{ matrix.step.name }}:none
          restore-keys: "kernels-${{ matrix.step.name }}:"
      - run: scripts/test "$STEP"
      # A kernel's name covers its source, patches, config and compiler, so the names make the key.
      - id: built
        if: ${{ !cancelled() }}
        run: |
          mkdir -p "$KERNELS"
          names=$(find "$KERNELS" -name kernel.json | sort | sha256sum | cut -c 1-32)
          echo "key=kernels-$STEP:$names" >> "$GITHUB_OUTPUT"
      - if: ${{ !cancelled() && steps.built.outputs.key != steps.restored.outputs.cache-matched-key }}
        uses: actions/cache/save@v5
        with:
          path: ${{ env.KERNELS }}
          key: ${{ steps.built.outputs.key }}
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: results-${{ matrix.step.name }}
          path: target/artifacts

  # Without root or a container, and with the sources from kernel.org.
  ubuntu:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v6
      - name: Let the runner's user open /dev/kvm
        run: |
          echo 'KERNEL=="kvm", GROUP="kvm", MODE="0666", OPTIONS+="static_node=kvm"' |
            sudo tee /etc/udev/rules.d/99-kvm.rules
          sudo udevadm control --reload-rules
          sudo udevadm trigger --name-match=kvm
      - name: Allow user namespaces, in which the tests of shares make their mounts
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: rustup toolchain install 1.95 --profile minimal
      - run: .ci/run
      - if: always()
        uses: actions/upload-artifact@v6
        with:
          name: results-ubuntu
          path: target/artifacts
