# Shared by the checks against released commits. Source it from the repository's root.

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
releases=${STEPGRAPH_RELEASES:-$CARGO_TARGET_DIR/released}

mapfile -t commits < <(grep -Ev '^(#|$)' .ci/released/commits)
if ((${#commits[@]} == 0)); then
  echo "error: .ci/released/commits lists no commit" >&2
  exit 1
fi

# extract_source COMMIT: puts its files in $releases/COMMIT/source, unless they are there.
extract_source() {
  local source=$releases/$1/source
  if [[ -d $source ]]; then return; fi
  if ! git cat-file -e "$1^{commit}"; then
    echo "error: the released commit $1 is missing; in a shallow clone, run 'git fetch --unshallow'" >&2
    exit 1
  fi
  rm -rf "$source.part"
  mkdir -p "$source.part"
  git archive "$1" | tar --extract --touch --directory "$source.part"
  mv "$source.part" "$source"
}

# run_cargo WORKSPACE OUTPUT SUBCOMMAND ARGUMENT...: builds or documents a workspace into the folder
# OUTPUT, and reuses the dependencies that the main build has compiled.
#
# Its crates have the same names and versions as today's, and would overwrite them. Cargo keeps
# them apart if they have a workspace wrapper at a path of their own, so `env` stands in as one.
run_cargo() {
  local workspace=$1 output=$2
  mkdir -p "$output"
  ln -sf "$(command -v env)" "$output/env"
  RUSTC_WORKSPACE_WRAPPER=$output/env CARGO_BUILD_BUILD_DIR=$CARGO_TARGET_DIR \
    cargo "${@:3}" --workspace --manifest-path "$workspace/Cargo.toml" --target-dir "$output"
}
