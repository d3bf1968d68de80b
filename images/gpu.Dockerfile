# Dependencies only, for amd64 with CUDA. cloudrl sends the code with each submission.
ARG BASE_IMAGE=nvidia/cuda:12.9.1-runtime-ubuntu24.04
FROM ${BASE_IMAGE}

# For videos, scripts that ask git, packages such as Box2D, and --virtual-display.
ARG APT_PACKAGES="ffmpeg git make swig xvfb"
# Triton and torch.compile compile against Python's headers as they run.
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    ca-certificates g++ libegl1 libopengl0 python3 python3-dev python3-pip $APT_PACKAGES \
    && rm -rf /var/lib/apt/lists/*
RUN PIP_BREAK_SYSTEM_PACKAGES=1 python3 -m pip install --no-cache-dir uv

# Only the driver's folders: with the base's CUDA ahead of its own, pip's JAX falls back to the CPU.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib:/usr/local/nvidia/lib64

# EGL on the GPU. The host mounts NVIDIA's library for `graphics`, but not always the file that names it.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility,graphics
RUN echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "libEGL_nvidia.so.0"}}' \
    > /usr/share/glvnd/egl_vendor.d/10_nvidia.json

# Which build of PyTorch, where no lock or pin decides, such as cu128. Empty is the usual one.
ARG TORCH_BACKEND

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
