# shellcheck shell=bash
# What the other scripts share. It is sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/praxa
# Root runs PostgreSQL as nobody, who cannot enter root's cache.
servers=$cache/servers
[ "$(id -u)" != 0 ] || servers=/var/cache/praxa/servers
export root cache servers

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
    "${as_root[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-upgrade $1 >&2
  elif have brew; then
    brew install "$2" >&2
  else
    die "Neither apt-get nor Homebrew is here. Install $1 yourself, and run this again."
  fi
}

# Unpacks Debian packages, which unlike installing them starts and enables no service. An empty suite is the machine's own.
# Usage: unpack_packages FOLDER SUITE PACKAGE...
unpack_packages() (
  folder=$1 suite=$2 work=$(mktemp -d)
  shift 2
  trap 'rm -rf "$work"' EXIT
  say "Unpacking $* into $folder."
  mkdir -p "$work/lists/partial" "$work/none" "$(dirname "$folder")"
  apt=(apt-get -qq -o "Dir::State::lists=$work/lists" -o "Dir::Cache=$work" -o APT::Sandbox::User=root)
  if [ -n "$suite" ]; then
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main" >"$work/sources.list"
    apt+=(-o "Dir::Etc::sourcelist=$work/sources.list" -o "Dir::Etc::sourceparts=$work/none")
  fi
  cd "$work" && "${apt[@]}" update >&2 && "${apt[@]}" download "$@" >&2 || exit
  rm -rf "$folder.part"
  for package in *.deb; do dpkg-deb --extract "$package" "$folder.part" || exit; done
  mv "$folder.part" "$folder"
)

# Empty on another distribution.
debian_mirror() {
  local suite
  grep -qx 'ID=debian' /etc/os-release || return 0
  suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # Other makers' sources have the same suite, but not its updates.
  # shellcheck disable=SC2016  # apt fills it in.
  apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' | awk -v suite="$suite" '
    $1 == suite "-updates" { best = $2 } $1 == suite && $2 ~ /\/debian\/$/ { other = $2 } END { print best ? best : other }'
}

# Prints the folder of PostgreSQL's programs, or fails.
find_postgres() {
  local folder
  for folder in "${PRAXA_POSTGRES_BIN:-}" {,"$servers/postgres"}/usr/lib/postgresql/*/bin /{opt/homebrew,usr/local}/opt/postgresql*/bin; do
    [ ! -x "$folder/initdb" ] || { echo "$folder" && return; }
  done
  have initdb && dirname "$(command -v initdb)"
}

install_postgres() {
  have apt-get || { install_package postgresql postgresql@17 && return; }
  # This also brings apt's lists up to date.
  install_package 'libpq5 tzdata' ''
  local server libraries
  server=$(apt-cache depends postgresql | sed -n 's/.*Depends: \(postgresql-[0-9]*\)$/\1/p')
  # LLVM is only for compiling queries, which is turned off.
  libraries=$(apt-cache depends "$server" | sed -n '/llvm/!s/.*Depends: \(lib.*\)/\1/p' | xargs)
  install_package "$libraries" ''
  unpack_packages "$servers/postgres" '' "$server"
}

install_servers() {
  have cc || install_package build-essential gcc
  have curl || install_package curl curl
  [ -n "${PRAXA_NATS_SERVER:-}" ] || "$root/scripts/newer-nats" >/dev/null
  find_postgres >/dev/null || install_postgres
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
