# shellcheck shell=bash
# What the other scripts share. It is sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/praxa
export root cache

say() { printf '%s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Usage: install_package APT_PACKAGE BREW_FORMULA
install_package() {
  local as_root=(env)
  [ "$(id -u)" = 0 ] || as_root=(sudo env)
  say "Installing $1."
  if have apt-get; then
    "${as_root[@]}" apt-get update -qq >&2
    # shellcheck disable=SC2086  # It may be several packages.
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq $1 >&2
  elif have brew; then
    brew install "$2" >&2
  else
    die "Neither apt-get nor Homebrew is here. Install $1 yourself, and run this again."
  fi
}

install_servers() {
  have cc || install_package build-essential gcc
  have curl || install_package curl curl
  [ -n "${PRAXA_NATS_SERVER:-}" ] || have nats-server || [ -x /usr/sbin/nats-server ] ||
    install_package nats-server nats-server
  [ -n "${PRAXA_POSTGRES_BIN:-}" ] || have initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ||
    compgen -G '/opt/homebrew/opt/postgresql*/bin/initdb' >/dev/null ||
    compgen -G '/usr/local/opt/postgresql*/bin/initdb' >/dev/null || install_package postgresql postgresql@17
}

install_node_modules() {
  ! cmp -s "$root/package.json" "$root/node_modules/installed" || return 0
  have npm || install_package 'nodejs npm' node
  npm install --silent --no-audit --no-fund --no-package-lock --prefix "$root"
  cp "$root/package.json" "$root/node_modules/installed"
}

# Usage: python_environment DIRECTORY PIP_ARGUMENT...    Makes it, unless it was made with the same arguments.
python_environment() {
  local directory=$1
  shift
  [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ] || return 0
  python3 -c 'import ensurepip' 2>/dev/null || install_package 'python3 python3-venv' python
  python3 -m venv --clear "$directory" && "$directory/bin/pip" install --quiet "$@" >&2 || return
  printf '%s' "$*" >"$directory/installed"
}

# Usage: conda_environment DIRECTORY PACKAGE...    Makes it from conda-forge, unless it was made with the same packages.
conda_environment() {
  local directory=$1 conda
  shift
  [ "$(cat "$directory/installed" 2>/dev/null)" != "$*" ] || return 0
  conda=$(command -v micromamba || command -v conda) || die "Installing $1 needs micromamba or conda."
  rm -rf "$directory"
  "$conda" create -q -y -p "$directory" --override-channels -c conda-forge "$@" >&2
  printf '%s' "$*" >"$directory/installed"
}

# Prints the folder of a PostgreSQL that has pgvector. It is outside the cache, since root runs it as nobody.
install_pgvector() {
  [ -d "$cache/pgvector" ] || ln -sfn "$(mktemp -d)" "$cache/pgvector"
  local place
  place=$(readlink "$cache/pgvector")
  chmod 755 "$place"
  conda_environment "$place/postgres" postgresql=18 pgvector=0.8.1
  printf '%s' "$place/postgres/bin"
}

# What tests/embedder.py runs on.
install_embedder() {
  python_environment "$cache/test-tools/embedder" huggingface_hub numpy safetensors 'tokenizers<1'
}

# With what the Python SDK imports, for its types.
install_linters() {
  python_environment "$cache/linters" ruff==0.17.8 mypy==2.5.0 schemathesis==4.32.5 datamodel-code-generator==0.117.0 \
    httpx 'pyjwt[crypto]' standardwebhooks
}

install_deploy_tools() {
  conda_environment "$cache/deploy-tools" kubernetes-helm=4.2.0 kubernetes-server=1.34.3 kubernetes-client=1.34.3 \
    etcd=3.4.16 docker-compose=5.5.1 buf=1.66.0 prometheus=2.34.0
}

free_port() { python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])'; }
