#!/usr/bin/env bash
# Prints the path of the Python release that .python-version names. Every pin has a wheel for it.
version=$(<"$(dirname "${BASH_SOURCE[0]}")/../.python-version")
probe='import sys, sysconfig
if "%d.%d" % sys.version_info[:2] != sys.argv[1] or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
print(sys._base_executable)'

for python in ${ACF_GATE_PYTHON:+"$ACF_GATE_PYTHON"} "python$version" python3 \
  "${RUNNER_TOOL_CACHE:-/opt/hostedtoolcache}/Python/$version".*/*/bin/python3 \
  "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version"*/bin/python3 \
  "$HOME/.local/share/uv/python/cpython-$version"*/bin/python3; do
  "$python" -I -c "$probe" "$version" 2>/dev/null && exit
done
echo "acf-gate needs Python $version: install it (\`uv python install $version\`), or set ACF_GATE_PYTHON to its path." >&2
exit 2
