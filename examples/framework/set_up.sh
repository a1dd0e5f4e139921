#!/usr/bin/env bash
# set_up.sh FOLDER [FORK_URL]: makes the example a repository with its two submodules, in
# FOLDER/framework. With no URL the fork is the small one in fork/, which compiles in seconds.
# fa-cache comes from this checkout, or from the URL in VENDOR_FROM.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
mkdir -p "$1/framework"
root=$(cd "$1" && pwd)
git() { command git -c user.name=Example -c user.email=example@example.invalid -c protocol.file.allow=always "$@"; }

for name in tiles fork; do
  cp -r "$here/$name" "$root/$name"
  git -C "$root/$name" init --quiet
  [ $name = tiles ] || git -C "$root/fork" submodule --quiet add "$root/tiles" csrc/tiles
  git -C "$root/$name" add --all
  git -C "$root/$name" commit --quiet --message "The $name"
done

cd "$root/framework"
cp "$here/CMakeLists.txt" "$here/main.cpp" .
git init --quiet
git submodule --quiet add "${2:-$root/fork}" third_party/flashattn
git submodule --quiet add "${VENDOR_FROM:-$(cd "$here/../.." && pwd)}" third_party/fa-cache
git add --all
git commit --quiet --message "The framework"
echo "now: cd $root/framework && cmake -B build -DFA_CACHE_ARCHS=90 && cmake --build build"
