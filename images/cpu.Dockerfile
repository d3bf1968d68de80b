# Dependencies only, for amd64 and arm64. cloudrl sends the code with each submission.
ARG BASE_IMAGE=python:3.12-slim
FROM ${BASE_IMAGE}

# For videos, torch.compile and packages such as Box2D, scripts that ask git, EGL, and --virtual-display.
ARG APT_PACKAGES="ffmpeg g++ git libegl1 libopengl0 make swig xvfb"
RUN if [ -n "$APT_PACKAGES" ]; then apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends $APT_PACKAGES \
    && rm -rf /var/lib/apt/lists/*; fi
RUN python3 -m pip install --no-cache-dir uv

# Which build of PyTorch, where no lock or pin decides. The usual one brings gigabytes of CUDA.
ARG TORCH_BACKEND=cpu

# The environment, and any other Python that a project asks for, go where every user can read them.
ENV VIRTUAL_ENV=/opt/venv UV_PROJECT_ENVIRONMENT=/opt/venv UV_PYTHON_INSTALL_DIR=/opt/python \
    UV_LINK_MODE=copy PATH=/opt/venv/bin:$PATH

# Each pattern may match nothing; the Dockerfile is there because COPY needs one file.
COPY Dockerfile .python-version* pyproject.toml* uv.lock* uv.toml* requirements*.txt constraints*.txt /deps/

# `build.extras` and `build.groups` of cloudrl.yaml.
ARG EXTRAS
ARG DEPENDENCY_GROUPS

# From uv.lock, else pyproject.toml if it lists dependencies, else requirements.txt.
RUN --mount=type=cache,target=/root/.cache/uv set -e; cd /deps; uv venv /opt/venv; \
    for name in $EXTRAS; do set -- "$@" --extra "$name"; done; \
    for name in $DEPENDENCY_GROUPS; do set -- "$@" --group "$name"; done; \
    if [ -f uv.lock ]; then \
        case " $DEPENDENCY_GROUPS " in *" dev "*) ;; *) set -- "$@" --no-dev;; esac; \
        exec uv sync --frozen --no-install-workspace "$@"; fi; \
    if [ -f pyproject.toml ]; then listed=$(uv run --no-project --with tomli python -c \
        "import tomli; print(*tomli.load(open('pyproject.toml', 'rb')).get('project', {}).get('dependencies', []))"); fi; \
    if [ -n "$listed$EXTRAS" ]; then set -- "$@" -r pyproject.toml; fi; \
    if [ -z "$listed" ] && [ -f requirements.txt ]; then set -- "$@" -r requirements.txt; \
        # PyTorch's index has old copies of common packages, so look in every index, as pip does.
        if grep -qs '^ *--extra-index-url.*/whl' requirements*.txt; then set -- "$@" --index-strategy unsafe-best-match; fi; fi; \
    if [ $# = 0 ]; then exit; fi; \
    if [ -n "$TORCH_BACKEND" ] && ! grep -qs '^ *torch-backend' pyproject.toml uv.toml; then \
        if uv pip install --quiet --dry-run --torch-backend "$TORCH_BACKEND" "$@"; then set -- "$@" --torch-backend "$TORCH_BACKEND"; \
        else echo "That was with PyTorch's $TORCH_BACKEND wheels. Installing the project's files as they are." >&2; fi; fi; \
    uv pip install "$@"

# For cloudrl's runner. Whatever the project installed keeps its version.
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip freeze > /deps/installed.txt && uv pip install -c /deps/installed.txt boto3 pip

# Python compiles, since uv can hang at it under emulation. Packages hold files that never compile.
ARG UV_COMPILE_BYTECODE=1
RUN case "$UV_COMPILE_BYTECODE" in 0|false) ;; *) python -W ignore -m compileall -qq -j0 /opt/venv/lib || true;; esac

# `uv run` uses the environment as it is, and needs no home folder.
ENV UV_NO_SYNC=1 UV_NO_CACHE=1
RUN mkdir -p /app && chmod 1777 /app
WORKDIR /app
