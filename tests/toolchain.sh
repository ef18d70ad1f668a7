# shellcheck shell=bash
# Finds the tools that the tests and the viewer's build need, and installs what is missing into a cache.
# Source it from the repository's root.

cache=${HIGHWATER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/highwater}
wasm_target=wasm32-unknown-unknown
mkdir -p "$cache"

have() { command -v "$1" >/dev/null; }
say() { printf '\n== %s\n' "$*"; }
give_up() { printf '%s\n' "$*" >&2; exit 2; }

# from_conda FOLDER PACKAGE... installs conda-forge packages into a folder of the cache, once.
from_conda() {
  local folder=$cache/$1
  shift
  [ -e "$folder/.complete" ] && return
  have micromamba || return 1
  say "Installing $*"
  rm -rf "$folder"
  micromamba create --yes --quiet --prefix "$folder" --channel conda-forge "$@" && touch "$folder/.complete"
}

# Succeeds if the user's compiler has the wasm target, or if rustup can add it.
own_compiler_builds_wasm() {
  if [ -d "$(rustc --print target-libdir --target $wasm_target)" ]; then
    return 0
  fi
  # A second compiler in the cache means that rustup has failed before, so it is not tried again.
  if [ -e "$cache/wasm-rust/.complete" ]; then
    return 1
  fi
  timeout 120 rustup target add $wasm_target 2>/dev/null
}

# Sets wasm_path to a PATH on which cargo can build for wasm.
need_wasm() {
  wasm_path=$cache/tools/bin:$PATH
  if ! own_compiler_builds_wasm; then
    # Where rustup cannot download, use a second compiler: the wasm library must match its compiler exactly.
    from_conda wasm-rust rust=1.96.0 rust-std-$wasm_target=1.96.0 ||
      give_up "Rust's wasm target is missing. Run 'rustup target add $wasm_target', or install micromamba."
    wasm_path=$cache/wasm-rust/bin:$wasm_path
  fi

  local version
  version=$(sed -n 's/^wasm-bindgen = "=\(.*\)"/\1/p' Cargo.toml)
  if [ "$(PATH=$wasm_path wasm-bindgen --version 2>/dev/null)" != "wasm-bindgen $version" ]; then
    say "Installing wasm-bindgen $version"
    cargo install --quiet --debug --root "$cache/tools" --version "$version" wasm-bindgen-cli \
      --config 'profile.dev.debug=false'
  fi
}

# Runs a command with the wasm compiler. It has its own target folder, or two compilers would rebuild each other's work.
for_wasm() { PATH=$wasm_path CARGO_TARGET_DIR=$PWD/target/wasm "$@"; }

need_trunk() {
  PATH=$wasm_path have trunk && return
  wasm_path=$wasm_path:$cache/trunk/bin
  # Trunk does not build with the newest versions of its dependencies.
  from_conda trunk trunk=0.21.14 || cargo install --locked --debug --root "$cache/tools" --version 0.21.14 trunk
}

# Installs cargo-semver-checks into $cache/tools/bin. The version must be one that reads this compiler's rustdoc JSON.
need_semver_checks() {
  local version=0.51.0
  if [ "$("$cache/tools/bin/cargo-semver-checks" --version 2>/dev/null)" = "cargo-semver-checks $version" ]; then
    return
  fi
  say "Installing cargo-semver-checks $version"
  # Its own debug profile optimises every dependency, which makes the build many times slower.
  cargo install --quiet --locked --debug --root "$cache/tools" --version $version cargo-semver-checks \
    --config 'profile.dev.debug=false' --config 'profile.dev.package."*".opt-level=0'
}

need_node() {
  have node && return
  from_conda node nodejs || give_up "The wasm tests run in Node.js. Install it, or micromamba."
  wasm_path=$wasm_path:$cache/node/bin
}

need_node_tools() {
  local packages="eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1 typescript@7.1.2"
  local folder=$cache/node-tools
  if [ "$(cat "$folder/.complete" 2>/dev/null)" != "$packages" ]; then
    # shellcheck disable=SC2086
    PATH=$wasm_path npm install --silent --prefix "$folder" $packages && echo "$packages" >"$folder/.complete"
  fi
}

# Runs ESLint or TypeScript's checker.
node_tool() {
  local folder=$cache/node-tools
  NODE_PATH=$folder/node_modules PATH=$folder/node_modules/.bin:$wasm_path "$@"
}

# Installs uv, which fills an environment many times faster than pip.
need_uv() {
  local version=0.14.0
  uv=$cache/uv-$version/bin/uv
  [ -x "$uv" ] && return
  python3 -m venv "$cache/uv-$version" || give_up "The tests need Python 3.11 or later, with its venv module."
  "$cache/uv-$version/bin/pip" install --quiet --no-cache-dir uv==$version
}

# pip_setting SETTINGS NAME prints the value that counts, from the output of `pip config list`.
pip_setting() {
  local settings=$1
  local name=$2
  local section value
  for section in :env: install global; do
    value=$(sed -n "s/^$section\.$name='\(.*\)'$/\1/p" <<<"$settings")
    if [ -n "$value" ]; then
      # A list in a file has one entry on each line.
      echo "${value//\\n/ }"
      return
    fi
  done
}

# Runs `uv pip install` with the indexes, the certificates and the proxy that pip would use. uv reads none of them.
uv_install() (
  local settings value
  local options=(--index-strategy unsafe-best-match)
  settings=$("$(dirname "$uv")/pip" config list)
  for value in $(pip_setting "$settings" index-url); do options+=(--default-index "$value"); done
  for value in $(pip_setting "$settings" extra-index-url); do options+=(--index "$value"); done
  for value in $(pip_setting "$settings" trusted-host); do options+=(--allow-insecure-host "$value"); done
  for value in $(pip_setting "$settings" find-links); do
    # pip passes over a missing folder, where uv would fail.
    if [[ $value = *://* || -e $value ]]; then options+=(--find-links "$value"); fi
  done
  case $(pip_setting "$settings" no-index) in 1 | [Tt]rue | yes | on) options+=(--no-index) ;; esac
  value=$(pip_setting "$settings" cert)
  [ -z "$value" ] || export SSL_CERT_FILE=$value
  value=$(pip_setting "$settings" proxy)
  [ -z "$value" ] || export HTTP_PROXY=$value HTTPS_PROXY=$value
  # The environments link to the files in this cache, so it takes no room of its own.
  UV_HTTP_TIMEOUT=${UV_HTTP_TIMEOUT:-300} "$uv" pip install --cache-dir "$cache/uv-cache" "${options[@]}" "$@"
)

# from_pip FOLDER REQUIREMENTS [PYTHON] keeps a virtual environment in the cache, with the packages that the file lists.
from_pip() {
  local folder=$cache/$1
  local requirements=$2
  cmp -s "$requirements" "$folder/requirements.txt" && return
  say "Installing $requirements"
  need_uv
  [ -x "$folder/bin/python" ] || "$uv" venv --quiet --clear --python "${3:-$(dirname "$uv")/python}" "$folder"
  # Where Python may not write bytecode itself, each import of a framework would otherwise compile it again.
  uv_install --quiet --compile-bytecode --python "$folder/bin/python" --requirement "$requirements"
  cp "$requirements" "$folder/requirements.txt"
}

need_python() {
  python_bin=$cache/python/bin
  from_pip python tests/requirements.txt
}

need_frameworks() {
  frameworks_bin=$cache/frameworks/bin
  from_pip frameworks tests/frameworks/requirements.txt
  have java && return
  from_conda java openjdk=21 || give_up "Spark needs Java 17 or later. Install it, or micromamba."
  export JAVA_HOME=$cache/java/lib/jvm
}

# The oldest and the newest PyTorch that `record` supports, each with nothing but NumPy and pytest.
need_other_pytorches() {
  oldest_pytorch_bin=$cache/torch-oldest/bin
  newest_pytorch_bin=$cache/torch-newest/bin
  from_pip torch-oldest tests/frameworks/requirements-oldest.txt
  from_pip torch-newest tests/frameworks/requirements-newest.txt
}

# need_python_version VERSION makes the environment $cache/package-VERSION, for the tests of the Python package.
need_python_version() {
  local version=$1
  local python=python$version
  if ! "$python" -c '' 2>/dev/null; then
    from_conda "python-$version" "python=$version" ||
      give_up "The package's tests need Python $version. Put python$version on the PATH, or install micromamba."
    python=$cache/python-$version/bin/python
  fi
  from_pip "package-$version" tests/python/requirements.txt "$python"
}

# Makes the environment $cache/package-full, which has Jupyter and also sees the frameworks' packages.
need_full_package_environment() {
  local print_packages="import sysconfig; print(sysconfig.get_path('purelib'))"
  from_pip package-full tests/python/requirements-full.txt
  "$frameworks_bin/python" -c "$print_packages" >"$("$cache/package-full/bin/python" -c "$print_packages")/frameworks.pth"
}

# Makes cargo compile and link for glibc 2.28, unless this system's own is no newer.
need_manylinux_compilers() {
  local glibc machine platform=linux-64
  glibc=$(getconf GNU_LIBC_VERSION)
  [ "${glibc##*.}" -gt 28 ] || return 0
  machine=$(uname -m)
  [ "$machine" = x86_64 ] || platform=linux-$machine
  # Later compilers call functions that the C++ library of those systems lacks.
  from_conda manylinux "sysroot_$platform=2.28" "gxx_impl_$platform=12" ||
    give_up "A manylinux wheel needs micromamba, or a system with glibc 2.28. For this machine alone, run 'pip wheel .'."
  # This compiler would make each program look for its libraries in the cache.
  sed -i 's/ *%{!static:-rpath [^}]*}//' "$cache"/manylinux/lib/gcc/*/*/specs

  local tools=$cache/manylinux/bin/$machine-conda-linux-gnu
  export CC=$tools-gcc CXX=$tools-g++ AR=$tools-ar "CARGO_TARGET_${machine^^}_UNKNOWN_LINUX_GNU_LINKER=$tools-gcc"
}

# Sets CHROMIUM to the first browser on the PATH, unless it is set already.
find_chromium() {
  CHROMIUM=${CHROMIUM:-$(command -v chromium chromium-browser google-chrome | head -n 1 || true)}
}

# Exports CHROMIUM, the browser's path.
need_chromium() {
  find_chromium
  if [ -z "$CHROMIUM" ] && [ "$(id -u)" = 0 ] && have apt-get; then
    say "Installing Chromium"
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y chromium >/dev/null
    find_chromium
  fi
  [ -n "$CHROMIUM" ] ||
    give_up "The browser tests need Chromium. Install it (sudo apt-get install chromium), or set CHROMIUM to Chrome's path."
  export CHROMIUM
}

# Sets FIREFOX to the first Firefox on the PATH, unless it is set already.
find_firefox() {
  FIREFOX=${FIREFOX:-$(command -v firefox-esr firefox | head -n 1 || true)}
}

# Exports FIREFOX and GECKODRIVER, the paths of the browser and of the program through which Selenium drives it.
need_firefox() {
  find_firefox
  if [ -z "$FIREFOX" ] && [ "$(id -u)" = 0 ] && have apt-get; then
    say "Installing Firefox"
    apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y firefox-esr >/dev/null
    find_firefox
  fi
  [ -n "$FIREFOX" ] ||
    give_up "The browser tests need Firefox. Install it (sudo apt-get install firefox-esr), or set FIREFOX to its path."

  GECKODRIVER=${GECKODRIVER:-$(command -v geckodriver || true)}
  if [ -z "$GECKODRIVER" ]; then
    from_conda geckodriver geckodriver || give_up "The tests in Firefox need geckodriver. Install it, or micromamba."
    GECKODRIVER=$cache/geckodriver/bin/geckodriver
  fi
  export FIREFOX GECKODRIVER
}
