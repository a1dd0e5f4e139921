# shellcheck shell=bash
# Sourced at the top of the checkout: makes .venv, and defines `provide`, which keeps tools in $tools.
tools=${FA_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/fa-cache-tests}
mkdir -p "$tools"
PATH=$PATH:/usr/sbin

# Runs a set-up step unless it has been completed before. A second caller waits for the first.
once() (
  name=$1
  shift
  exec 9>"$tools/$name.lock" && flock 9
  [ -e "$tools/$name.done" ] && return
  echo "setting up $name" >&2
  rm -rf "${tools:?}/$name"
  "$@" "$tools/$name" >"$tools/$name.log" 2>&1 || { cat "$tools/$name.log" >&2; return 1; }
  touch "$tools/$name.done"
)

environment() {  # environment PACKAGE... FOLDER
  python3 -m venv "${!#}" && "${!#}/bin/pip" install --no-compile "${@:1:$#-1}"
}

from_conda_forge() {  # from_conda_forge PACKAGE... FOLDER
  .venv/bin/python tests/support/conda_forge.py "$@"
}

from_npm() {  # from_npm PACKAGE FOLDER
  npm install --no-audit --no-fund --ignore-scripts --prefix "$2" "$1"
}

from_apt() (  # from_apt PROGRAM [PACKAGE...]: where no package is named, it has the program's name
  command -v "$1" >/dev/null && return
  exec 9>"$tools/apt.lock" && flock 9
  (($# == 1)) || shift
  echo "installing $*" >&2
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update && "${apt[@]}" install --no-install-recommends "$@" >/dev/null
)

python_for() {  # python_for CONDA-PLATFORM UV-PLATFORM FOLDER: with PyTorch and fa-cache's needs
  from_conda_forge --platform "$1" python=3.11 "$3" &&
    .venv/bin/uv pip install --no-cache --python-platform "$2" --python-version 3.11 \
      --target "$3/packages" torch==2.14.1 einops pip -r cmake/detail/requirements.txt
}

# Zig needs Wine 10, and ARM's PyTorch QEMU 10. This needs root, on Debian or with DEBIAN_MIRROR.
emulators() {  # emulators FOLDER
  mirror=${DEBIAN_MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' | grep -m1 '/debian/$')}
  debootstrap --variant=minbase trixie "$1" "$mirror" sid &&
    cp /etc/hosts /etc/resolv.conf "$1/etc/" &&
    chroot "$1" apt-get install -qq --no-install-recommends wine wine64 qemu-user libstdc++6-arm64-cross
}

provide() {  # provide PART...: installs each that is missing. `part` in support/machine.py names them.
  local part
  for part; do
    case $part in
      FA_TEST_TORCH_PYTHON) once torch-2.14.1 environment torch==2.14.1 einops ;;  # several GB
      FA_TEST_OLDEST_CMAKE) once cmake-3.25 environment 'cmake==3.25.*' ;;
      FA_TEST_OLDEST_GIT) once git-2.25 from_conda_forge git=2.25 ;;
      FA_TEST_ARM) once arm python_for linux-aarch64 aarch64-manylinux_2_28 ;;  # as many
      FA_TEST_EMULATORS) from_apt debootstrap && once emulators emulators ;;
      minio) once minio from_conda_forge minio-server ;;
      oras | rclone) once store-tools from_conda_forge oras rclone ;;
      FA_TEST_PEERS) once peers from_conda_forge ccache sccache curl zstd ;;
      actionlint) once actionlint from_conda_forge actionlint ;;
      azurite-blob) from_apt npm && once azurite from_npm azurite@3 ;;
      apache2) from_apt apache2 apache2-bin ;;
      hipcc) from_apt hipcc hipcc libamdhip64-dev rocm-device-libs ;;
      debootstrap | docker-registry | g++ | git | make | openssl | strace | unzip) from_apt "$part" ;;
    esac || return
  done
}

installed_part() { sed '/^\[tool\./,$d' "$1" 2>/dev/null; }  # all but the tools' settings
[ -x .venv/bin/python ] || python3 -m venv .venv
if [ "$(installed_part pyproject.toml)" != "$(installed_part .venv/pyproject.toml)" ]; then
  echo "setting up .venv" >&2
  { .venv/bin/pip install --upgrade 'pip>=25.1' && .venv/bin/pip install --editable '.[az,gs,hf,webdav]' --group dev; } \
    >.venv/install.log 2>&1 || { cat .venv/install.log >&2; exit 1; }
  cp pyproject.toml .venv/
fi
